//! The registry's side: what goes into its log, and who may read how much of it.

use csb_envelope::{Code, Did, Digest, Refusal, Timestamp};
use csb_sig::registry::{Head, Request};
use csb_sig::{Chain, Directory, KeyStatement, Link, Principal, Statement, Token};

use crate::engine::loggable::{Loggable, StatementKind};
use crate::engine::registry::wire::{self, FULL_PAGE_BYTES, MAX_PAGE};
use crate::engine::state::State;
use crate::engine::state::log::Entry;
use crate::engine::statements::{Came, screen};
use crate::engine::{Engine, wallet};

/// How many statements a principal may publish, in all, while it is suspended or blocked.
const MAX_WHILE_STOPPED: usize = 1000;

/// Checks that a principal of the registry's domain has signed `statement`, and says who. It needs no
/// step, so a forgery is refused with no lock held.
pub(crate) fn screen_published(
    statement: &Loggable,
    directory: &Directory,
    now: Timestamp,
) -> Result<Did, Refusal> {
    match statement {
        // A key statement that is no news is recognised before its signature is checked.
        Loggable::Token(kind, token) if kind.is_about_keys() => {
            if KeyStatement::evaluate(token, directory, now)?.is_none() {
                check_live(statement, directory, now)?;
            }
        }
        Loggable::Token(_, token) => screen(token, directory, now)?,
        Loggable::Declaration(_) => check_live(statement, directory, now)?,
    }
    let signer = statement.signer(directory);
    let signer = signer.filter(|signer| signer.is_in(directory.domain()));
    signer.ok_or_else(|| {
        Refusal::new(
            Code::TrustInsufficient,
            format!("its signer is not in {}", directory.domain()),
            "Publish it at the registry of its own domain, or give it to each executor's `csb import`.",
        )
    })
}

/// Checks a chain that is offered for its parties to pick up. A principal of the domain must have issued it.
pub(crate) fn screen_delivered(
    text: &str,
    directory: &Directory,
    now: Timestamp,
) -> Result<(Chain, Vec<Link>), Refusal> {
    let chain: Chain = text.parse()?;
    let links = wallet::screen(&chain, directory, now, directory.policy().clock_tolerance)?;
    match links
        .last()
        .filter(|last| last.issuer().is_in(directory.domain()))
    {
        Some(_) => Ok((chain, links)),
        None => Err(Refusal::new(
            Code::TrustInsufficient,
            format!("its issuer is not in {}", directory.domain()),
            "Give the chain to its holder's `csb import`.",
        )),
    }
}

fn check_live(statement: &Loggable, directory: &Directory, now: Timestamp) -> Result<(), Refusal> {
    match statement {
        Loggable::Token(kind, token) => {
            Statement::verify_any_date(token, &kind.to_string(), directory, now).map(drop)
        }
        Loggable::Declaration(declaration) => declaration.verify_any_date(directory, now).map(drop),
    }
}

/// A request that a principal of the domain has signed.
#[derive(Clone, Debug)]
pub(crate) struct Permit {
    pub(crate) request: Request,
    /// The last position that it may read.
    through: u64,
    /// Why it may not read the rest.
    pub(crate) stop: Option<Refusal>,
}

impl Permit {
    /// Whether its key is revoked. It may then come from a thief, and says nothing of the follower.
    pub(crate) fn has_fallen_key(&self) -> bool {
        (self.stop.as_ref()).is_some_and(|stop| stop.code() == Code::KeyRevoked)
    }

    /// Refuses a follower that is stopped, once it has read why.
    pub(crate) fn check_has_more(&self) -> Result<(), Refusal> {
        let stop = self
            .stop
            .clone()
            .filter(|_| self.through <= self.request.seen.size());
        stop.map_or(Ok(()), Err)
    }
}

/// A page of the log, before it is signed.
pub(crate) struct Unsigned {
    pub(crate) log: Head,
    pub(crate) page_head: Digest,
    pub(crate) entries: Vec<wire::Entry>,
    pub(crate) keys: Vec<wire::Entry>,
}

impl State {
    /// Says who has signed `token`, if that is a principal of this domain, and how much of the log it may read.
    ///
    /// One that is suspended, or whose key has fallen, reads up to the statement that did so. It then
    /// stops at once, and not only after its `max_silence`.
    pub(crate) fn permit(
        &self,
        token: &Token,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<Permit, Refusal> {
        let (request, stop) = match Request::verify(token, &self.did, directory, now) {
            Ok(request) => {
                let standing = self.suspensions.check([&request.follower], directory);
                (request, standing.err())
            }
            Err(fallen) if fallen.code() == Code::KeyRevoked => {
                let request = Request::recall(token, &self.did, directory)?;
                request.check_fresh(now)?;
                (request, Some(fallen))
            }
            Err(refusal) => return Err(refusal),
        };
        let follower = &request.follower;
        self.check_operators_blocks(std::slice::from_ref(follower), [])?;
        let through = stop.as_ref().map_or(u64::MAX, |stop| {
            let endorser = directory
                .principal(follower)
                .and_then(Principal::endorsed_by);
            let stopped = endorser
                .filter(|_| stop.code() == Code::KeyRevoked)
                .into_iter()
                .chain([follower]);
            stopped.fold(0, |last, did| last.max(self.log.last_stop_of(did)))
        });
        Ok(Permit {
            request,
            through,
            stop,
        })
    }

    /// The entries that follow what the permit's follower has seen.
    pub(crate) fn page_for(&self, permit: &Permit) -> Unsigned {
        let (log, after) = (self.log.head(), permit.request.seen.size());
        let allowed = self.log.after(after).take(MAX_PAGE);
        let allowed = allowed.take_while(|(position, _)| *position <= permit.through);
        let entries = up_to_a_page(allowed.map(|(_, entry)| entry));
        let page_head = self.log.head_at(after.saturating_add(entries.len() as u64));
        Unsigned {
            page_head: page_head.unwrap_or(log).hash(),
            keys: up_to_a_page(self.log.anchors_after(after)),
            entries,
            log,
        }
    }

    /// The latest request of each follower after `after`.
    pub(crate) fn followers_after(&self, after: Option<Did>) -> wire::Followers {
        use std::ops::Bound::{Excluded, Unbounded};
        let from = after.map_or(Unbounded, Excluded);
        let rows: Vec<_> = (self.followers.range((from, Unbounded)).take(MAX_PAGE)).collect();
        wire::Followers {
            next: rows.get(MAX_PAGE - 1).map(|(did, _)| did.clone()),
            requests: rows.into_iter().map(|(_, (_, token))| token).collect(),
        }
    }
}

fn up_to_a_page(entries: impl Iterator<Item = Entry>) -> Vec<wire::Entry> {
    let mut bytes = 0;
    let page = entries.map_while(|entry| {
        let has_room = bytes < FULL_PAGE_BYTES;
        bytes += entry.text.len();
        has_room.then_some(wire::Entry {
            at: entry.at,
            statement: entry.text,
        })
    });
    page.collect()
}

impl Engine<'_> {
    /// Takes in a statement that has passed [`screen_published`], and adds it to the log.
    ///
    /// An agent that is suspended or blocked may still revoke, since its grants may come back. It may not fill the log.
    pub(crate) fn publish(&mut self, statement: &Loggable, signer: &Did) -> Result<(), Refusal> {
        let state = &*self.state;
        if state.log.position_of(statement.id()).is_some() {
            return Ok(());
        }
        let is_stopped = !signer.is_origin()
            && state
                .check_blocks(std::slice::from_ref(signer), &[])
                .is_err();
        if is_stopped && state.published_while_stopped.get(signer) >= MAX_WHILE_STOPPED {
            return Err(Refusal::new(
                Code::RateLimit,
                format!(
                    "{signer} has published {MAX_WHILE_STOPPED} statements while it was suspended or blocked"
                ),
                "Offer it again once it has been resumed.",
            ));
        }
        self.take_and_log(statement, signer)?;
        if is_stopped {
            self.state.published_while_stopped.increment(signer.clone());
        }
        Ok(())
    }

    /// A statement that changes nothing here is logged too, since it may be for another node, or be news there.
    fn take_and_log(&mut self, statement: &Loggable, signer: &Did) -> Result<(), Refusal> {
        use StatementKind::{AddedOrigin, Decision, EndorsedDocument, MappingDecision, Revocation};
        let outcome = match statement.is_for(&self.state.did) {
            true => self.take_loggable(statement, Came::Now).map(drop),
            false => Ok(()),
        };
        if self.state.log.position_of(statement.id()).is_some() {
            return Ok(());
        }
        let kind = statement.kind();
        match outcome {
            // Another executor may have the conflict or the table, or know another grant by that id.
            Err(_) if kind.is_decision() => {}
            Err(refusal) if kind == Revocation && refusal.code() == Code::WrongHolder => {}
            outcome => outcome?,
        }
        check_live(statement, self.state.directory(), self.now)?;
        if matches!(
            kind,
            Decision | MappingDecision | EndorsedDocument | AddedOrigin
        ) && !signer.is_origin()
        {
            return Err(Refusal::new(
                Code::UntrustedRoot,
                format!("{signer} is no Origin, so its `{kind}` counts nowhere"),
                "Have an Origin sign it.",
            ));
        }
        let subject = statement.subject(signer);
        if matches!(kind, EndorsedDocument | AddedOrigin)
            && !self.state.directory().governs(signer, &subject)
        {
            return Err(Refusal::new(
                Code::UntrustedRoot,
                format!("{signer} has no say over {subject}"),
                "Have an Origin above that principal sign it.",
            ));
        }
        let count = self.state.relayed_by.get(signer);
        if count >= self.state.config.quotas.statements {
            return Err(Refusal::new(
                Code::RateLimit,
                format!("{signer} has published {count} statements that changed nothing here"),
                "Have the registry's operator raise `quotas.statements`.",
            ));
        }
        self.state.relayed_by.increment(signer.clone());
        self.log(statement, signer, Came::Now);
        Ok(())
    }

    /// Keeps a follower's `token`, unless it has made a later request.
    pub(crate) fn note_follower(&mut self, request: &Request, token: &Token) {
        let (follower, dated) = (&request.follower, request.issued_at);
        let is_later = |(last, _): &(Timestamp, _)| dated < *last && *last <= self.now;
        if !(self.state.followers.get(follower).as_ref()).is_some_and(is_later) {
            let latest = (dated, token.as_str().into());
            self.state.followers.insert(follower.clone(), latest);
        }
    }
}
