//! Following a domain's registry (§5.1).
//!
//! `exchange` reads the log, `publishing` adds to it, `chains` carries grants, and `background` keeps doing
//! all that. `http` carries the calls by default.

pub(crate) mod background;
mod chains;
mod exchange;
#[cfg(feature = "follow")]
mod http;
mod publishing;
pub(crate) mod transport;

use std::time::Duration;

use csb_envelope::{Code, Did, Refusal, Timestamp};
use csb_sig::Principal;
use serde::Serialize;
use serde_json::json;

use self::background::Syncing;
use crate::engine::registry::address::Address;
use crate::engine::registry::standing::{FollowerReport, OUT_OF_TOUCH};
use crate::engine::registry::wire::{self, Call};
use crate::engine::state::following::Progress;
use crate::engine::state::receivers::{Receiver, Route};
use crate::error::Error;
use crate::node::Node;

/// The most pages of followers that are read, so that a registry cannot keep its caller for ever.
const MAX_FOLLOWER_PAGES: usize = 100;

/// A node as a follower of its domain's registry, from [`Node::follower`].
///
/// 1. [`follow`](Self::follow) the registry, once. A home remembers it.
/// 2. After each start, [`keep_in_sync`](Self::keep_in_sync). A [dispatcher](Node::dispatch) does that too.
///
/// The node's verdicts are `unavailable` until it has caught up, and after
/// [`max_silence`](crate::RegistryPolicy::max_silence) with no word. No verdict makes a call.
#[derive(Clone, Copy, Debug)]
pub struct Follower<'a>(&'a Node);

/// What [`Follower::sync`] or [`Follower::follow`] did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Synced {
    /// The registry.
    pub registry: Did,
    /// How many statements it was sent, and accepted.
    pub published: usize,
    /// How many were read from it.
    pub taken: usize,
    /// How many grants or renewals were picked up.
    pub grants: usize,
    /// How many its log has.
    pub size: u64,
    /// What the operator should know.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

/// How a node stands with its registry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FollowStatus {
    /// The registry.
    pub registry: Did,
    /// Where it is.
    pub url: String,
    /// How many of its statements the node has taken in.
    pub size: u64,
    /// When the node last had the whole log.
    pub heard_at: Option<Timestamp>,
    /// Whether that is less than `max_silence` ago.
    pub is_in_touch: bool,
    /// How many of the node's statements the registry has yet to show in its log.
    pub unsent: usize,
    /// How many of the registry's statements wait because their signers' keys do not count here.
    pub unverified: usize,
    /// Why the last call failed.
    pub problem: Option<Refusal>,
}

impl Node {
    /// This node as a follower of its domain's registry.
    pub fn follower(&self) -> Follower<'_> {
        Follower(self)
    }
}

impl Follower<'_> {
    /// Follows the registry at `address` from now on, and syncs with it.
    ///
    /// The node must trust the registry's key, by a pin or by its Origin's endorsement, and the registry
    /// must know the node's. If either does not, nothing changes. If the registry's log does not go on from
    /// what the node has seen, the node starts from its beginning, and offers it all that the node has.
    pub fn follow(self, address: &Address) -> Result<Synced, Error> {
        let node = self.0;
        let wire::Name { registry } = self.call(address, Call::Name, &json!({}))?;
        self.check_may_follow(&registry)?;
        let before = node.read(|state| state.following.progress().clone())?;
        let afresh = Progress {
            registry: Some(registry.clone()),
            ..Progress::default()
        };
        let mut warnings = Vec::new();
        let goes_on = before.registry == afresh.registry
            && match self.probe(address, &before) {
                Err(Error::Refused(diverged)) if diverged.code() == Code::BrokenChain => {
                    let reason = diverged.reason();
                    warnings.push(format!(
                        "{reason}, so this home has read it again from the start"
                    ));
                    false
                }
                probed => probed.map(|()| true)?,
            };
        if !goes_on {
            self.probe(address, &afresh)?;
        }
        node.write(|engine| {
            engine.follow(&registry, address, goes_on);
            Ok(())
        })?;
        let (mut synced, unsent) = self.publish_and_read()?;
        warnings.extend(unsent.map(|refusal| refusal.to_string()));
        synced.warnings = warnings;
        Ok(synced)
    }

    fn check_may_follow(self, registry: &Did) -> Result<(), Refusal> {
        let own = self.0.did();
        if registry == own {
            return Err(Refusal::malformed(
                format!("that registry is {own} itself"),
                "A registry's own home has every statement already, and follows nothing.",
            ));
        }
        if !registry.is_in(&own.domain()) {
            return Err(Refusal::new(
                Code::TrustInsufficient,
                format!(
                    "that is the registry of {}, and this home is in {}",
                    registry.domain(),
                    own.domain()
                ),
                "Follow the registry of this home's own domain.",
            ));
        }
        Ok(())
    }

    /// Stops following, and returns the registry that was followed. What has been taken in stays.
    ///
    /// From then on a revocation holds here only once it is imported.
    pub fn unfollow(self) -> Result<Option<Did>, Error> {
        self.0.write(|engine| Ok(engine.unfollow()))
    }

    /// Sends what is unsent and takes what is new, once. It succeeds only if both are done, and gives
    /// `None` if the node follows no registry.
    pub fn sync(self) -> Result<Option<Synced>, Error> {
        if self.0.read(|state| state.following.era())?.is_none() {
            return Ok(None);
        }
        match self.publish_and_read()? {
            (synced, None) => Ok(Some(synced)),
            (_, Some(unsent)) => Err(unsent.into()),
        }
    }

    /// Syncs all the time, on two threads, until the result and any other like it are dropped.
    ///
    /// A statement arrives as soon as the registry has it. A verdict that is asked for during the first
    /// sync waits for that, for up to 10 s. The node need not follow a registry yet.
    pub fn keep_in_sync(self) -> Result<Syncing, Error> {
        Syncing::of(self.0)
    }

    /// Lets this process give verdicts without a sync of its own, for as long as the last word that any
    /// process had is within `max_silence`. A command that runs once calls it when its sync has failed.
    pub fn rely_on_last_word(self) {
        self.0.0.contact.forget_start();
    }

    /// Tells the domain's Origins, with each request from now on, that this node serves its API at `url`.
    /// Their consoles find it by that. Returns whether it is news.
    pub fn advertise(self, url: &str) -> Result<bool, Error> {
        let url = Some(url.trim_end_matches('/').to_owned());
        if self.0.read(|state| state.following.own_url.get() == url)? {
            return Ok(false);
        }
        self.0.write(|engine| {
            engine.state.following.own_url.set(url.clone());
            Ok(true)
        })
    }

    /// Where the node's registry is, if it follows one.
    pub fn address(self) -> Result<Option<Address>, Error> {
        Ok(self.following()?.map(|(address, _)| address))
    }

    /// How the node stands with its registry, by what is stored. `None` if it follows none.
    pub fn status(self) -> Result<Option<FollowStatus>, Error> {
        self.0.read(|state| {
            let (following, now) = (&state.following, self.0.now());
            let progress = following.progress();
            Some(FollowStatus {
                registry: progress.registry.clone()?,
                url: following.address.get()?.url().into(),
                size: progress.seen.size(),
                heard_at: progress.heard_at,
                is_in_touch: state.check_in_touch(None, now).is_ok(),
                unsent: state.receivers.count_due(&Route::Registry(progress.era)),
                unverified: following.count_parked(),
                problem: progress.problem.clone(),
            })
        })
    }

    /// The registry as a receiver of the node's [statements](Node::statements), if the node follows one.
    pub fn receiver(self) -> Result<Option<Receiver>, Error> {
        let era = self.0.read(|state| state.following.era())?;
        Ok(era.map(|era| Receiver(Route::Registry(era))))
    }

    /// How far each of the domain's followers has got, by its own signed word.
    ///
    /// An Origin asks its registry, and then catches up itself, so that it can tell who was given
    /// another log. A node that follows none gives its own followers, if it is a registry.
    /// A follower that is unpinned here is left out.
    pub fn others(self) -> Result<Vec<FollowerReport>, Error> {
        let node = self.0;
        let (following, mut requests, mut after) = (self.following()?, Vec::new(), None);
        for _ in 0..MAX_FOLLOWER_PAGES {
            let page = match &following {
                Some((address, progress)) => {
                    let (_, mut body) = self.ask(progress, Duration::ZERO)?;
                    body.insert("after".into(), json!(after));
                    self.call(address, Call::Followers, &body.into())?
                }
                None => node.read(|state| state.followers_after(after))?,
            };
            requests.extend(page.requests);
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        let registry = following.and_then(|(_, progress)| progress.registry);
        if registry.is_some() {
            self.read_to_the_end()?;
        }
        let (registry, mut reports) = (registry.as_ref().unwrap_or(node.did()), Vec::new());
        for request in &requests {
            reports.extend(node.read(|state| state.follower_of(registry, request, node.now()))?);
        }
        let directory = node.directory()?;
        let is_retired = |did| directory.principal(did).is_some_and(Principal::is_unpinned);
        let reports = reports
            .iter()
            .filter(|it| it.did != *node.did() && !is_retired(&it.did));
        Ok(reports.cloned().collect())
    }

    /// Whether any node has ever followed this one as its registry.
    pub fn is_followed(self) -> Result<bool, Error> {
        self.0.read(|state| state.followers.first().is_some())
    }

    /// Whether `refusal` says that a node lacks word from its registry. Its reason is then fit for anyone to read.
    pub fn is_out_of_touch(refusal: &Refusal) -> bool {
        refusal.code() == Code::Unavailable && refusal.next_step() == OUT_OF_TOUCH
    }
}
