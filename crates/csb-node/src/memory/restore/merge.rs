//! A forced restore over a store that has parted from the backup, so that each has commits which
//! the other lacks. The backup's state stands, narrowed by the old store's.

use std::sync::Arc;

use csb_envelope::Did;
use csb_mem::{Event, EventKind, Leaf};
use csb_store::{Former, State as _};

use crate::state::{Change, Phase, Settings, State};
use crate::step::Step;
use crate::{Error, Node};

impl Node {
    /// Narrows this draft's state by `old`.
    pub(super) fn merge(&self, old: &State, former: &Former) -> Result<(), Error> {
        self.write(|step| {
            for change in old.snapshot() {
                step.narrow_by(change, old, former);
            }
            step.review_each(step.state.tasks.select(|task| task.phase.is_open()));
            Ok(())
        })
    }
}

impl Step<'_> {
    /// Takes what ends or narrows authority in `change`, a part of `old`.
    ///
    /// The match has no wildcard, so that whoever adds to the state decides what a restore keeps.
    fn narrow_by(&mut self, change: Change, old: &State, former: &Former) {
        let state = &mut *self.state;
        match change {
            // These only add to what is known.
            Change::Revocation(_)
            | Change::KeyArchived(_)
            | Change::Nonce(_)
            | Change::Spent(_) => state.change(change),
            Change::Time(theirs) => {
                if state.timeline.latest(self.now) < theirs.latest(self.now) {
                    state.change(change);
                }
            }
            Change::Principal(ref principal) => {
                let changed_in = |records| has_key_record(records, principal.did());
                if changed_in(&former.later) && !changed_in(&former.backup_only) {
                    state.change(change);
                }
            }
            Change::Settings(theirs) => {
                let mut ours = Settings::clone(&state.settings);
                // The Origin's signed word on mappings was imported again.
                let Settings {
                    blocks,
                    legacy_peers,
                    local_entries,
                    revocations_lost,
                    mappings_decided: _,
                    mappings_confirmed: _,
                    mappings_once_declined: _,
                    mappings_signed: _,
                    early_decisions: _,
                } = &*theirs;
                ours.blocks.extend(blocks.iter().cloned());
                ours.legacy_peers.retain(|peer| legacy_peers.contains(peer));
                (ours.local_entries).retain(|entry| local_entries.contains(entry));
                for (revoker, until) in revocations_lost {
                    let lost = ours.revocations_lost.entry(revoker.clone()).or_default();
                    *lost = (*until).max(*lost);
                }
                state.change(Change::Settings(Arc::new(ours)));
            }
            // A row of uses would replace a higher count, so each grant's are spent again.
            Change::Use(_) => {}
            Change::Grant(grant) => {
                let (name, link) = (grant.reference(), grant.links.last());
                for _ in state.uses.used(&name)..old.uses.used(&name) {
                    if let Some(row) = link.and_then(|link| state.uses.spend(link)) {
                        state.journal(Change::Use(row));
                    }
                }
            }
            Change::Task(mut task) => {
                // The backup may lack its grant, which says how long its `jti` stays spent.
                if let Some(row) = old.spent_row(&task) {
                    state.change(Change::Spent(row));
                }
                let is_unspent = |phase: &Phase| phase.is_pending() || *phase == Phase::Admitted;
                match state.tasks.find(&task.id) {
                    Some(ours) if ours.phase.is_open() && !is_unspent(&task.phase) => {
                        state.arbiter.withdraw(task.id, self.now);
                    }
                    None if !task.phase.is_pending() => {}
                    _ => return,
                }
                // The arbiter does not know it, so only its `jti` lives on.
                if task.phase.is_open() {
                    Arc::make_mut(&mut task).phase = Phase::Lapsed;
                }
                state.change(Change::Task(task));
            }
            // Their signed statements were imported again.
            Change::Trust(_) | Change::Conflict(_) => {}
            // These give no authority, and end none.
            Change::Alias(..)
            | Change::UnseenRevocations(..)
            | Change::Sent(_)
            | Change::TallyFrom(_)
            | Change::TallyCount(..)
            | Change::TallyRecorded(..)
            | Change::HostEvent(_)
            | Change::HostEventGone(_)
            | Change::Notice(_) => {}
            // A snapshot has none of these.
            Change::GrantForgotten(_)
            | Change::KeyReinstated(..)
            | Change::SpentForgotten(_)
            | Change::TaskPhase(..)
            | Change::TaskForgotten(_)
            | Change::SentForgotten(_) => {}
        }
    }
}

fn has_key_record(records: &[(Leaf, Event)], subject: &Did) -> bool {
    records.iter().any(|(_, event)| {
        event.kind == EventKind::Key && event.text("subject") == Some(subject.as_str())
    })
}
