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
    /// One sync. The refusal says why some statement is still not in the registry's log.
    pub(super) fn publish_and_read(self) -> Result<(Synced, Option<Refusal>), Error> {
        let _span = tracing::debug_span!("sync", follower = %self.0.did()).entered();
        let (address, progress) = self.require_following()?;
        let route = Route::Registry(progress.era);
        let (mut accepted, mut refused) = (Vec::new(), Vec::new());
        let sent = self.publish(&address, &route, &mut accepted, &mut refused);
        if let Err(Error::Refused(problem)) = &sent {
            self.note_problem(progress.era, problem)?;
        }
        // A registry that takes no statement may still have news.
        let taken = match sent {
            Err(unreachable) if unreachable.code() == Code::Unavailable => Err(unreachable),
            sent => self
                .read_to_the_end()
                .and_then(|taken| sent.map(|()| taken)),
        };
        let taken = taken.map_err(|error| match error {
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
        };
        Ok((synced, self.first_missing(&refused)?))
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
            let mut bytes = 0;
            let fits = |statement: &&Logged| {
                let is_first = bytes == 0;
                bytes += statement.text().len() + 3;
                is_first || bytes <= PUBLISHED_BYTES
            };
            let texts: Vec<_> = due.iter().take_while(fits).map(Logged::text).collect();
            if texts.is_empty() {
                return Ok(());
            }
            let body = json!({"statements": texts});
            let wire::Published { refusals } = self.call(address, Call::Publish, &body)?;
            if refusals.is_empty() || refusals.len() > texts.len() {
                return Err(unreadable("it does not answer for the statements").into());
            }
            for (statement, refusal) in due.iter().zip(refusals) {
                after = statement.position();
                match refusal.as_ref().map(super::transport::relay) {
                    Some(refusal) => {
                        self.note_refusal(route, after, &refusal)?;
                        refused.push((after, refusal));
                    }
                    None => accepted.push(after),
                }
            }
        }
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
