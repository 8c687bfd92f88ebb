//! Offering the registry what is due, and reading back that it has it.

use csb_envelope::{Code, Refusal};
use serde_json::json;

use super::exchange::unreadable;
use super::{Follower, Synced};
use crate::engine::handing_on::Logged;
use crate::engine::registry::address::Address;
use crate::engine::registry::wire::{self, Call, MAX_PUBLISHED};
use crate::engine::state::receivers::{Delivery, Route};
use crate::error::Error;

/// A server always lets in a body of up to 32 KiB, whatever its load.
const PUBLISHED_BYTES: usize = 30 << 10;

impl Follower<'_> {
    /// One sync. The refusal says why the registry still lacks some statement or chain.
    pub(super) fn publish_and_read(self) -> Result<(Synced, Option<Refusal>), Error> {
        let _span = tracing::debug_span!("sync", follower = %self.0.did()).entered();
        let (address, progress) = self.require_following()?;
        let route = Route::Registry(progress.era);
        let (mut accepted, mut refused) = (Vec::new(), Vec::new());
        // A chain may rest on a key that one of the statements announces.
        let sent =
            (self.publish(&address, &route, &mut accepted, &mut refused)).and_then(|()| match self
                .deliver(&address, progress.era)
            {
                // That must not keep a revocation out.
                Err(Error::Refused(undelivered)) => Ok(Some(undelivered)),
                delivered => delivered,
            });
        if let Err(Error::Refused(problem)) = &sent {
            self.note_problem(progress.era, problem)?;
        }
        // A registry that takes no statement may still have news.
        let taken = match sent {
            Err(unreachable) if unreachable.code() == Code::Unavailable => Err(unreachable),
            sent => self
                .read_to_the_end()
                .and_then(|taken| sent.map(|undelivered| (taken, undelivered))),
        };
        let ((taken, grants), undelivered) = taken.map_err(|error| match error {
            Error::Refused(refusal) if !accepted.is_empty() => refusal
                .within(format_args!("the registry says that it took {} statement(s), but gave no signed word of that", accepted.len()))
                .into(),
            error => error,
        })?;

        let published = accepted.len();
        for position in accepted {
            if let Some(Delivery::Due(_)) = self
                .0
                .read(|state| state.receivers.delivery(&route, position))?
            {
                self.note_refusal(&route, position, &withheld())?;
                refused.push((position, withheld()));
            }
        }
        let (_, progress) = self.require_following()?;
        let synced = Synced {
            registry: progress.registry.unwrap_or_else(|| self.0.did().clone()),
            size: progress.seen.size(),
            warnings: Vec::new(),
            published,
            taken,
            grants,
        };
        Ok((synced, self.first_missing(&refused)?.or(undelivered)))
    }

    /// Offers each statement that is due, once, and notes the positions that are `accepted` and `refused`.
    fn publish(
        self,
        address: &Address,
        route: &Route,
        accepted: &mut Vec<u64>,
        refused: &mut Vec<(u64, Refusal)>,
    ) -> Result<(), Error> {
        let mut after = 0;
        loop {
            let due = self.0.statements().due_on(route, after, MAX_PUBLISHED)?;
            if due.is_empty() {
                return Ok(());
            }
            let refusals = self.offer(
                address,
                (Call::Publish, "statements"),
                due.iter().map(Logged::text),
            )?;
            for (statement, refusal) in due.iter().zip(refusals) {
                after = statement.position();
                match refusal {
                    Some(refusal) => {
                        self.note_refusal(route, after, &refusal)?;
                        refused.push((after, refusal));
                    }
                    None => accepted.push(after),
                }
            }
        }
    }

    /// Offers as many of `texts` as fit in one `call`, as its `member`. Returns the refusals of the first few.
    pub(super) fn offer<'t>(
        self,
        address: &Address,
        (call, member): (Call, &str),
        texts: impl Iterator<Item = &'t str>,
    ) -> Result<Vec<Option<Refusal>>, Error> {
        let mut bytes = 0;
        let fits = |text: &&str| {
            let is_first = bytes == 0;
            bytes += text.len() + 3;
            is_first || bytes <= PUBLISHED_BYTES
        };
        let texts: Vec<_> = texts.take_while(fits).collect();
        let wire::Published { refusals } = self.call(address, call, &json!({member: texts}))?;
        if refusals.is_empty() || refusals.len() > texts.len() {
            return Err(unreadable(&format!("it does not answer for the {member}")).into());
        }
        Ok(refusals
            .iter()
            .map(|it| it.as_ref().map(super::transport::relay))
            .collect())
    }

    fn note_refusal(self, route: &Route, position: u64, refusal: &Refusal) -> Result<(), Error> {
        self.0.write(|engine| {
            engine.note_delivery(route, position, Err(refusal.clone()));
            Ok(())
        })
    }

    /// One refusal that speaks for all of `refused`, but for those that the log has turned out to have.
    fn first_missing(self, refused: &[(u64, Refusal)]) -> Result<Option<Refusal>, Error> {
        let mut missing = Vec::new();
        for (position, refusal) in refused {
            let statement = self.0.statements().at(*position)?;
            missing.extend(
                statement
                    .filter(|it| it.registry_position().is_none())
                    .zip(Some(refusal)),
            );
        }
        Ok(missing.first().map(|(first, refusal)| {
            (*refusal).clone().within(format_args!(
                "{} statement(s) are not in the registry's log, first a {} by {}",
                missing.len(),
                first.kind(),
                first.signer()
            ))
        }))
    }
}

fn withheld() -> Refusal {
    Refusal::new(
        Code::Unavailable,
        "the registry said that it took it, and has left it out",
        "Tell the registry's operator. Meanwhile give it to each executor's `csb import`.",
    )
}
