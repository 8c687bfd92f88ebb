//! The working state as formats 1 and 2 of the store kept it: a list of changes to replay.

use std::collections::HashMap;
use std::sync::Arc;

use csb_envelope::{Code, Did, Digest, InstructionId, Timestamp};
use csb_sig::{KeyRef, Link, Principal, ReplayRow, Revocation, UseRow};
use serde::Deserialize;

use crate::engine::state::State;
use crate::engine::state::delegation::Delegation;
use crate::engine::state::host_events::StoredEvent;
use crate::engine::state::instructions::{SpentId, Summary};
use crate::engine::state::sent::Sent;
use crate::engine::state::settings::Settings;
use crate::engine::state::tally::Refusals;
use crate::engine::state::task::{Phase, Task};
use crate::engine::state::timeline::Timeline;

/// One stored change. Every variant that a release has written must stay readable.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Change {
    Principal(Box<Principal>),
    Alias(String, Option<Did>),
    KeyArchived(KeyRef),
    KeyReinstated(KeyRef, Timestamp),
    Nonce(ReplayRow),
    Use(UseRow),
    Revocation(Revocation),
    UnseenRevocations(Did, usize),
    Grant(Box<GrantWithChain>),
    GrantForgotten(Digest),
    Task(Box<Task>),
    TaskPhase(InstructionId, Phase),
    TaskForgotten(InstructionId),
    Spent {
        sender: Did,
        until: Timestamp,
        ids: Vec<(InstructionId, Summary)>,
    },
    SpentForgotten(Timestamp),
    Sent(Box<Sent>),
    SentForgotten(InstructionId),
    Settings(Box<Settings>),
    TallyFrom(Option<Timestamp>),
    TallyCount(Code, u64),
    TallyRecorded(Did, u32),
    HostEvent(Box<StoredEvent>),
    HostEventGone(u64),
    Time(Timeline),
    Trust(Box<csb_trust::Change>),
    Conflict(Box<csb_conflict::Change>),
    Notice(Box<csb_push::Change>),
}

/// A grant with a copy of its whole chain, root first and itself last.
#[derive(Debug, Deserialize)]
pub(crate) struct GrantWithChain {
    links: Vec<Link>,
    #[serde(flatten)]
    known: Delegation,
}

/// Replays changes into a state's tables.
#[derive(Debug, Default)]
pub(crate) struct Upgrade {
    /// A snapshot has the grants in no order, so they are held back and numbered by their dates.
    grants: HashMap<Digest, Delegation>,
}

impl Upgrade {
    pub(crate) fn replay(&mut self, state: &mut State, change: Change) {
        match change {
            Change::Principal(principal) => state.keys.put(*principal),
            Change::Alias(name, did) => {
                state.keys.remove_alias(&name);
                // It was accepted when it was first added.
                did.map(|did| state.keys.add_alias(&name, &did));
            }
            Change::KeyArchived(key) => state.keys.archive(key),
            Change::KeyReinstated(key, ends_at) => state.keys.reinstate(key, ends_at),
            Change::Nonce(row) => state.nonces.restore(row),
            Change::Use(row) => state.uses.restore(row),
            Change::Revocation(revocation) => state.add_revocation(revocation),
            Change::UnseenRevocations(did, count) => state.unseen_revocations_by.set(did, count),
            Change::Grant(grant) => {
                let GrantWithChain {
                    mut links,
                    mut known,
                } = *grant;
                links.pop();
                known.above = links.iter().map(|link| link.grant().digest()).collect();
                self.grants.insert(known.digest(), known);
            }
            Change::GrantForgotten(digest) => _ = self.grants.remove(&digest),
            Change::Task(task) => state.instructions.add(&task),
            Change::TaskPhase(id, phase) => {
                if let Some(task) = state.instructions.find(id) {
                    state.instructions.update(&task.in_phase(phase));
                }
            }
            Change::TaskForgotten(id) => state.instructions.remove(id),
            Change::Spent { sender, until, ids } => {
                for (id, summary) in ids {
                    state.instructions.spend(SpentId {
                        id,
                        sender: sender.clone(),
                        until,
                        summary,
                    });
                }
            }
            Change::SpentForgotten(horizon) => while state.instructions.forget_spent_id(horizon) {},
            Change::Sent(sent) => state.sent.put(*sent),
            Change::SentForgotten(id) => state.sent.remove(id),
            Change::Settings(stored) => state.settings.edit(|settings| *settings = *stored),
            Change::TallyFrom(since) => state.tally.edit(|period| {
                *period = Refusals {
                    since,
                    ..Refusals::default()
                }
            }),
            Change::TallyCount(code, count) => state
                .tally
                .edit(|period| _ = period.counts.insert(code, count)),
            Change::TallyRecorded(did, count) => state.tally.set_recorded(did, count),
            Change::HostEvent(event) => state.host_events.put(*event),
            Change::HostEventGone(id) => {
                state.host_events.remove(id);
                state.host_events.retire_id(id);
            }
            Change::Time(timeline) => state.time.store(timeline),
            Change::Trust(change) => state.trust.apply(*change),
            Change::Conflict(change) => state.arbiter.apply(*change),
            Change::Notice(change) => state.outbox.apply(*change),
        }
    }

    /// Stores what was held back.
    pub(crate) fn finish(self, state: &mut State) {
        let mut grants: Vec<_> = self.grants.into_values().collect();
        grants.sort_by_key(|known| {
            (
                known.grant().issued_at(),
                known.lineage.len(),
                known.digest(),
            )
        });
        for known in grants {
            state.grants.put(Arc::new(known));
        }
    }
}
