//! The working state: all that a verdict depends on, held in memory and journalled by the store.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use csb_conflict::Arbiter;
use csb_envelope::{Code, Did, Digest, InstructionId, Timestamp};
use csb_push::Outbox;
use csb_sig::{
    Directory, KeyRecord, KeyRef, Principal, ReplayGuard, ReplayRow, Revocation, Revocations,
    UseCounter, UseRow,
};
use csb_trust::Trust;
use serde::{Deserialize, Serialize};

use crate::Config;
use crate::grants::Delegation;
use crate::host_events::StoredEvent;
use crate::resources::ResourceTable;
use crate::results::Sent;

mod event_queue;
mod settings;
mod spent;
mod table;
mod task;
mod timeline;

pub(crate) use event_queue::EventQueue;
pub(crate) use settings::Settings;
pub(crate) use spent::{SpentIds, SpentRow, Summary};
pub(crate) use table::{Row, Table, Timer};
pub(crate) use task::{Basis, Local, Outcome, Phase, Reliance, Signed, Task};
pub(crate) use timeline::Timeline;

#[derive(Debug)]
pub(crate) struct State {
    did: Did,
    config: Arc<Config>,
    /// `None` for a node in memory, which has no journal.
    changes: Option<Vec<Change>>,
    pub(crate) resources: ResourceTable,
    pub(crate) directory: Arc<Directory>,
    /// When each key that is not yet archived ends. An entry may be out of date, and is then skipped.
    pub(crate) key_ends: BTreeSet<(Timestamp, KeyRef)>,
    pub(crate) archived: BTreeSet<KeyRef>,
    pub(crate) replay: ReplayGuard,
    pub(crate) uses: UseCounter,
    pub(crate) revocations: Revocations,
    /// How many of `revocations` each principal has signed.
    pub(crate) revocations_by: HashMap<Did, usize>,
    pub(crate) unseen_revocations: HashMap<Did, usize>,
    pub(crate) grants: Table<Delegation>,
    pub(crate) tasks: Table<Task>,
    pub(crate) spent: SpentIds,
    pub(crate) sent: Table<Sent>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) tally: Tally,
    pub(crate) host_events: EventQueue,
    pub(crate) timeline: Timeline,
    /// The timeline as the journal has it. Most readings of the clock are not worth a commit.
    stored_timeline: Timeline,
    pub(crate) trust: Trust,
    pub(crate) arbiter: Arbiter,
    pub(crate) outbox: Outbox,
    /// When this replica last tidied up. It is not journalled, since tidying changes no verdict.
    pub(crate) last_chores: Timestamp,
}

/// Refusals that anyone could cause without end, counted for a while and then recorded as one.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) since: Option<Timestamp>,
    pub(crate) counts: BTreeMap<Code, u64>,
    /// How many stale messages of each sender have had a record of their own in this period.
    pub(crate) recorded: HashMap<Did, u32>,
}

/// The stored form of the state. A release must read every variant that an earlier one wrote.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Change {
    Principal(Box<Principal>),
    Alias(String, Option<Did>),
    KeyArchived(KeyRef),
    /// A key was archived too soon, and ends at this time.
    KeyReinstated(KeyRef, Timestamp),
    Nonce(ReplayRow),
    Use(UseRow),
    Revocation(Revocation),
    UnseenRevocations(Did, usize),
    Grant(Arc<Delegation>),
    GrantForgotten(Digest),
    Task(Arc<Task>),
    TaskPhase(InstructionId, Phase),
    TaskForgotten(InstructionId),
    Spent(SpentRow),
    /// The spent ids that were due to be forgotten by this time.
    SpentForgotten(Timestamp),
    Sent(Arc<Sent>),
    SentForgotten(InstructionId),
    Settings(Arc<Settings>),
    TallyFrom(Option<Timestamp>),
    TallyCount(Code, u64),
    TallyRecorded(Did, u32),
    HostEvent(Arc<StoredEvent>),
    HostEventGone(u64),
    Time(Timeline),
    Trust(Box<csb_trust::Change>),
    Conflict(Box<csb_conflict::Change>),
    Notice(Box<csb_push::Change>),
}

impl State {
    pub(crate) fn new(did: Did, config: Arc<Config>, is_journalled: bool) -> Self {
        let arbiter = Arbiter::new(did.clone(), config.conflicts.clone());
        Self {
            changes: is_journalled.then(Vec::new),
            resources: ResourceTable::new(&config.resources),
            directory: Arc::new(Directory::new(did.domain(), config.tokens.clone())),
            key_ends: BTreeSet::new(),
            archived: BTreeSet::new(),
            replay: ReplayGuard::new(config.tokens.clone()),
            uses: UseCounter::new(),
            revocations: Revocations::new(),
            revocations_by: HashMap::new(),
            unseen_revocations: HashMap::new(),
            grants: Table::new(),
            tasks: Table::new(),
            spent: SpentIds::default(),
            sent: Table::new(),
            settings: Arc::default(),
            tally: Tally::default(),
            host_events: EventQueue::default(),
            timeline: Timeline::default(),
            stored_timeline: Timeline::default(),
            trust: Trust::new(did.domain(), config.domains.clone()).with_journal(),
            arbiter: if is_journalled {
                arbiter.with_journal()
            } else {
                arbiter
            },
            outbox: Outbox::new(config.notices.policy().clone()).with_journal(),
            last_chores: Timestamp::default(),
            did,
            config,
        }
    }

    /// Builds every part anew around `config`, with all that it held. Returns false if that is the
    /// configuration already. The arbiter and the outbox must have no events waiting.
    pub(crate) fn reconfigure(&mut self, config: &Arc<Config>) -> bool {
        use csb_store::State as _;
        if Arc::ptr_eq(&self.config, config) {
            return false;
        }
        let mut fresh = Self::new(self.did.clone(), config.clone(), self.changes.is_some());
        self.snapshot().for_each(|change| fresh.apply(change));
        fresh.stored_timeline = self.stored_timeline;
        (self.take_changes().into_iter()).for_each(|change| fresh.journal(change));
        *self = fresh;
        true
    }

    /// Makes a change, and journals it.
    pub(crate) fn change(&mut self, change: Change) {
        self.journal(change.clone());
        csb_store::State::apply(self, change);
    }

    /// Journals a change that one of the parts has already made to itself.
    pub(crate) fn journal(&mut self, change: Change) {
        if let Some(changes) = &mut self.changes {
            changes.push(change);
        }
    }

    /// Journals the timeline if other processes need it. `has_records` says that the ledger grew.
    pub(crate) fn store_timeline(&mut self, has_records: bool) {
        let has_changes = self.changes.as_ref().is_some_and(|all| !all.is_empty());
        if (self.timeline).is_news(&self.stored_timeline, has_records || has_changes) {
            self.change(Change::Time(self.timeline));
        }
    }

    pub(crate) fn key_record(&self, key: &KeyRef) -> Option<&KeyRecord> {
        let mut records = self.directory.principal(key.owner())?.keys().iter();
        records.find(|record| record.reference(key.owner()) == *key)
    }

    fn put_principal(&mut self, principal: Principal) {
        for record in principal.keys() {
            let key = record.reference(principal.did());
            if !self.archived.contains(&key) {
                self.key_ends
                    .insert((record.revoked_at().unwrap_or(record.ends_at()), key));
            }
        }
        Arc::make_mut(&mut self.directory).restore(principal);
    }
}

impl csb_store::State for State {
    type Change = Change;

    fn reset(&mut self) {
        *self = Self::new(
            self.did.clone(),
            self.config.clone(),
            self.changes.is_some(),
        );
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Principal(principal) => self.put_principal(*principal),
            Change::Alias(name, did) => {
                let directory = Arc::make_mut(&mut self.directory);
                directory.remove_alias(&name);
                // It was accepted when it was first added.
                did.map(|did| directory.add_alias(&name, did));
            }
            Change::KeyArchived(key) => _ = self.archived.insert(key),
            Change::KeyReinstated(key, ends_at) => {
                self.archived.remove(&key);
                self.key_ends.insert((ends_at, key));
            }
            Change::Nonce(row) => self.replay.restore(row),
            Change::Use(row) => self.uses.restore(row),
            Change::Revocation(revocation) => {
                let count = self.revocations_by.entry(revocation.revoker().clone());
                *count.or_default() += usize::from(self.revocations.insert(revocation));
            }
            Change::UnseenRevocations(did, count) => _ = self.unseen_revocations.insert(did, count),
            Change::Grant(grant) => self.grants.put(grant),
            Change::GrantForgotten(digest) => _ = self.grants.remove(&digest),
            Change::Task(task) => self.tasks.put(task),
            Change::TaskPhase(id, phase) => {
                if let Some(mut task) = self.tasks.remove(&id) {
                    Arc::make_mut(&mut task).phase = phase;
                    self.tasks.put(task);
                }
            }
            Change::TaskForgotten(id) => _ = self.tasks.remove(&id),
            Change::Spent(row) => self.spent.put(row),
            Change::SpentForgotten(horizon) => self.spent.forget(horizon),
            Change::Sent(sent) => self.sent.put(sent),
            Change::SentForgotten(id) => _ = self.sent.remove(&id),
            Change::Settings(settings) => self.settings = settings,
            Change::TallyFrom(since) => {
                self.tally = Tally {
                    since,
                    ..Tally::default()
                }
            }
            Change::TallyCount(code, count) => _ = self.tally.counts.insert(code, count),
            Change::TallyRecorded(did, count) => _ = self.tally.recorded.insert(did, count),
            Change::HostEvent(event) => self.host_events.put(event),
            Change::HostEventGone(id) => self.host_events.remove(id),
            Change::Time(timeline) => (self.timeline, self.stored_timeline) = (timeline, timeline),
            Change::Trust(change) => self.trust.apply(*change),
            Change::Conflict(change) => self.arbiter.apply(*change),
            Change::Notice(change) => self.outbox.apply(*change),
        }
    }

    fn take_changes(&mut self) -> Vec<Change> {
        let mut changes = self
            .changes
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default();
        changes.extend(
            self.trust
                .take_changes()
                .into_iter()
                .map(Box::new)
                .map(Change::Trust),
        );
        changes.extend(
            self.arbiter
                .take_changes()
                .into_iter()
                .map(Box::new)
                .map(Change::Conflict),
        );
        changes.extend(
            self.outbox
                .take_changes()
                .into_iter()
                .map(Box::new)
                .map(Change::Notice),
        );
        changes
    }

    fn snapshot(&self) -> impl Iterator<Item = Change> {
        let (directory, tally) = (&self.directory, &self.tally);
        let singles = [
            Change::Settings(self.settings.clone()),
            Change::TallyFrom(tally.since),
            Change::HostEventGone(self.host_events.last_id()),
            Change::Time(self.timeline),
        ];
        singles
            .into_iter()
            .chain(
                tally
                    .counts
                    .iter()
                    .map(|(code, count)| Change::TallyCount(*code, *count)),
            )
            .chain(
                tally
                    .recorded
                    .iter()
                    .map(|(did, count)| Change::TallyRecorded(did.clone(), *count)),
            )
            .chain(self.archived.iter().cloned().map(Change::KeyArchived))
            .chain(
                directory
                    .principals()
                    .cloned()
                    .map(Box::new)
                    .map(Change::Principal),
            )
            .chain(
                directory
                    .aliases()
                    .map(|(name, did)| Change::Alias(name.into(), Some(did.clone()))),
            )
            .chain(self.replay.rows().map(Change::Nonce))
            .chain(self.uses.rows().map(Change::Use))
            .chain(self.revocations.iter().map(Change::Revocation))
            .chain(
                self.unseen_revocations
                    .iter()
                    .map(|(did, count)| Change::UnseenRevocations(did.clone(), *count)),
            )
            .chain(self.grants.iter().cloned().map(Change::Grant))
            .chain(self.tasks.iter().cloned().map(Change::Task))
            .chain(self.spent.rows().map(Change::Spent))
            .chain(self.sent.iter().cloned().map(Change::Sent))
            .chain(self.host_events.iter().cloned().map(Change::HostEvent))
            .chain(self.trust.snapshot().map(Box::new).map(Change::Trust))
            .chain(self.arbiter.snapshot().map(Box::new).map(Change::Conflict))
            .chain(self.outbox.snapshot().map(Box::new).map(Change::Notice))
    }
}
