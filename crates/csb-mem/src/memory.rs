mod recording;
mod saving;
mod view;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use csb_envelope::{Did, Digest, Language, Timestamp};

use self::view::{Moment, Postings};
use crate::storage::{Erasure, Order, Retention, Thread, View};
use crate::{
    AuditId, Auditor, Error, Event, EventKind, Frontier, Life, Names, Policy, Proof, Reader,
    Recall, Record, Tree, TreeHead,
};

/// One principal's memory of delegations, held in RAM with no database (DEL-007).
///
/// 1. [`record`](Self::record) each [`Event`] as it happens.
/// 2. [`recall`](Self::recall) answers each reader's queries, under the seals.
/// 3. From time to time, call [`record_expiries`](Self::record_expiries) and
///    [`erase_due`](Self::erase_due).
/// 4. [`save`](Self::save) gives encrypted bytes to keep, and [`load`](Self::load) checks and reads
///    them.
///
/// It believes what it is told, and checks no signature. A query looks at the records in turn, and
/// saving writes them all, so it suits tens of thousands of records. `csb-store` keeps millions.
#[derive(Clone)]
pub struct Memory {
    node: Did,
    names: Arc<Names>,
    language: Language,
    policy: Policy,
    /// Each record in order, with what the tree returned for its leaf.
    records: Vec<(Record, Digest)>,
    tree: Frontier,
    trails: HashMap<Thread, Trail>,
    postings: Postings,
}

/// What is known of one delegation. An erasure leaves only `latest`.
#[derive(Clone, Default)]
struct Trail {
    life: Life,
    is_private: bool,
    /// The id and hash that its next record links to.
    latest: Option<(AuditId, Digest)>,
    records: Vec<AuditId>,
    /// The delegations that were passed on from it, directly or not.
    below: Vec<Thread>,
}

impl Memory {
    /// An empty memory that `node` keeps. Only principals of that domain can read it.
    pub fn new(node: &Did) -> Self {
        Self {
            node: node.clone(),
            names: Arc::default(),
            language: Language::default(),
            policy: Policy::default(),
            records: Vec::new(),
            tree: Frontier::new(),
            trails: HashMap::new(),
            postings: Postings::default(),
        }
    }

    /// Uses these aliases in sentences and queries.
    #[must_use]
    pub fn with_names(mut self, names: impl Into<Arc<Names>>) -> Self {
        self.names = names.into();
        self
    }

    /// Writes sentences in `language`.
    #[must_use]
    pub fn with_language(mut self, language: Language) -> Self {
        self.language = language;
        self
    }

    /// Uses these numbers for seals and retention.
    #[must_use]
    pub fn with_policy(mut self, policy: Policy) -> Self {
        self.policy = policy;
        self
    }

    /// The memory as `reader` may see it at `now`. The caller makes sure who `reader` is.
    pub fn recall(
        &self,
        reader: &Did,
        now: Timestamp,
    ) -> Recall<impl View<Error = Error> + use<'_>> {
        let reader = Reader::new(reader, &self.node, now)
            .with_names(self.names.clone())
            .with_language(self.language)
            .with_policy(self.policy.clone());
        Recall::new(reader, Moment { memory: self, now })
    }

    /// Erases the payloads whose retention has run out, and returns how many. It cannot be undone.
    ///
    /// The leaves stay, so every proof still holds, and the erasure is itself a record. What was
    /// saved earlier is not touched.
    pub fn erase_due(&mut self, now: Timestamp) -> Result<u64, Error> {
        let retention = Retention::new(&self.policy, now)?;
        let (moment, mut due) = (Moment { memory: self, now }, Vec::new());
        for id in moment.find(retention.candidates(), Order::Ascending, None, usize::MAX)? {
            let record = moment.load(id)?;
            if record.is_some_and(|(leaf, event, _)| retention.is_record_due(&leaf, &event)) {
                due.push(id);
            }
        }
        let mut ended = HashSet::new();
        for (thread, trail) in &self.trails {
            if let Some(latest) = trail.records.last().and_then(|id| self.get(*id))
                && retention.is_delegation_due(&trail.life.at(now), latest.leaf().at())
            {
                due.extend(&trail.records);
                ended.insert(*thread);
            }
        }
        if due.is_empty() {
            return Ok(0);
        }

        let erasure: Erasure = due.iter().copied().collect();
        self.append(now, &erasure.to_event(), false)?;
        for (record, _) in &mut self.records {
            if erasure.contains(record.leaf().id()) {
                *record = Record::from_parts(*record.leaf(), None)?;
            }
        }
        for (thread, trail) in &mut self.trails {
            trail.below.retain(|below| !ended.contains(below));
            if ended.contains(thread) {
                *trail = Trail {
                    latest: trail.latest,
                    ..Trail::default()
                };
            }
        }
        self.postings.remove(&erasure);
        Ok(due.len() as u64)
    }

    /// Every record, oldest first, with no seal applied. They are for whoever keeps the memory.
    pub fn records(&self) -> impl DoubleEndedIterator<Item = &Record> {
        self.records.iter().map(|(record, _)| record)
    }

    /// The size and root of the Merkle tree. Kept somewhere else, or signed as a
    /// [`Checkpoint`](crate::Checkpoint), it shows later whether the memory has only grown.
    pub fn head(&self) -> TreeHead {
        self.tree.head()
    }

    /// Checks every record's hashes and its link to its delegation's previous record (§7.4.1), and
    /// that retention accounts for each missing payload. Returns the [`head`](Self::head).
    pub fn verify(&self) -> Result<TreeHead, Error> {
        let mut auditor = Auditor::new();
        for (record, subtree) in &self.records {
            auditor.check(record, *subtree)?;
        }
        auditor.finish(self.head())?;
        Ok(self.head())
    }

    /// Proves that the record `id` is under the present head. [`Proof::includes`] checks that.
    pub fn prove_inclusion(&self, id: AuditId) -> Result<Proof, Error> {
        Proof::inclusion(&mut Hashes(self), id, self.tree.size())
    }

    /// Proves that the memory has only grown from its first `earlier` records to the present head.
    /// [`Proof::extends`] checks that.
    pub fn prove_consistency(&self, earlier: u64) -> Result<Proof, Error> {
        Proof::consistency(&mut Hashes(self), earlier, self.tree.size())
    }

    fn get(&self, id: AuditId) -> Option<&Record> {
        self.row(id.position()).map(|(record, _)| record)
    }

    fn row(&self, position: u64) -> Option<&(Record, Digest)> {
        let index = usize::try_from(position.checked_sub(1)?).ok()?;
        self.records.get(index)
    }

    /// Adds the next record to the tree, to its delegation's trail and to the index.
    fn keep(&mut self, record: Record, event: Option<&Event>) {
        let (leaf, hash) = (*record.leaf(), record.leaf().hash());
        self.records.push((record, self.tree.push(hash)));
        if let Some(event) = event {
            self.postings.add(&leaf, event);
        }
        let Some(thread) = leaf.thread() else {
            return;
        };
        let trail = self.trails.entry(thread).or_default();
        trail.latest = Some((leaf.id(), hash));
        let Some(event) = event else {
            return;
        };
        // A revocation that comes before its grant is private whatever that grant will be.
        trail.is_private |=
            leaf.is_private() && trail.life.created.is_none() && !event.is_ineffective_revocation();
        trail.records.push(leaf.id());
        trail.life.observe(&leaf, event);
        if event.kind == EventKind::Granted {
            for above in event.delegations.iter().rev().skip(1) {
                let above = self.trails.entry(Thread::of(above)).or_default();
                above.below.push(thread);
            }
        }
    }
}

/// Leaves out the records, which may be private.
impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory")
            .field("node", &self.node)
            .field("head", &self.head())
            .finish_non_exhaustive()
    }
}

struct Hashes<'a>(&'a Memory);

impl Hashes<'_> {
    fn row(&self, position: u64) -> Result<&(Record, Digest), Error> {
        let absent = || Error::damaged(AuditId::new(position), "was removed");
        self.0.row(position).ok_or_else(absent)
    }
}

impl Tree for Hashes<'_> {
    type Error = Error;

    fn leaf(&mut self, position: u64) -> Result<Digest, Error> {
        Ok(self.row(position)?.0.leaf().hash())
    }

    fn subtree(&mut self, position: u64) -> Result<Digest, Error> {
        Ok(self.row(position)?.1)
    }
}
