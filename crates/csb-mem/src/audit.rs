use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;

use csb_envelope::Digest;

use crate::storage::{Erasure, Thread};
use crate::{AuditId, Error, Frontier, Leaf, Record, TreeHead};

/// Checks a ledger from its first record to its last, and names the first record at fault.
///
/// It keeps 24 bytes for each delegation and a bit for each erased record.
#[derive(Debug, Default)]
pub struct Auditor {
    tree: Frontier,
    /// A randomly keyed hash of each delegation's latest id and leaf hash.
    last: HashMap<Thread, u64>,
    /// The records that have no payload and that no erasure has listed yet, 64 to a word.
    unexplained: BTreeMap<u64, u64>,
    erased: u64,
    /// How many records came before the first that it sees.
    skipped: u64,
}

impl Auditor {
    /// An auditor that has seen no record.
    pub fn new() -> Self {
        Self::default()
    }

    /// An auditor for a ledger that has dropped its oldest records, whose edge was `tree`.
    ///
    /// It checks only the later records. [`finish`](Self::finish) still fails unless `tree` and
    /// those records together give the root that it is shown.
    pub fn after(tree: Frontier) -> Self {
        Self {
            skipped: tree.size(),
            tree,
            ..Self::default()
        }
    }

    /// Checks the next record, and the `subtree` hash that was stored with it.
    pub fn check(&mut self, record: &Record, subtree: Digest) -> Result<(), Error> {
        let (leaf, expected) = (record.leaf(), AuditId::new(self.tree.size() + 1));
        if leaf.id() != expected {
            return Err(Error::damaged(
                expected,
                format!("was removed or moved: {} stands in its place", leaf.id()),
            ));
        }
        let hash = leaf.hash();
        if self.tree.push(hash) != subtree {
            return Err(Error::damaged(
                expected,
                "was edited: it does not match its place in the tree",
            ));
        }
        let link = self.link((expected, hash));
        let before = leaf
            .thread()
            .and_then(|thread| self.last.insert(thread, link));
        let previous = leaf
            .previous()
            .filter(|(id, _)| id.position() > self.skipped);
        if before != previous.map(|previous| self.link(previous)) {
            return Err(Error::damaged(
                expected,
                "does not follow its delegation's previous record",
            ));
        }
        if record.payload().is_none() {
            let position = expected.position();
            *self.unexplained.entry(position / 64).or_default() |= 1 << (position % 64);
            self.erased += 1;
        }
        for id in Erasure::of(record)?.iter().flat_map(Erasure::ids) {
            if let Some(word) = self.unexplained.get_mut(&(id.position() / 64)) {
                *word &= !(1 << (id.position() % 64));
            }
        }
        Ok(())
    }

    fn link(&self, to: (AuditId, Digest)) -> u64 {
        self.last.hasher().hash_one(to)
    }

    /// The size and root of what it has seen, to compare with a checkpoint's.
    pub fn head(&self) -> TreeHead {
        self.tree.head()
    }

    /// How many delegations it has seen.
    pub fn threads(&self) -> u64 {
        self.last.len() as u64
    }

    /// How many records had no payload.
    pub fn erased(&self) -> u64 {
        self.erased
    }

    /// Whether `leaf` is the latest that it has seen of `thread`. A store checks its table of
    /// each delegation's latest record with this.
    pub fn is_latest(&self, thread: Thread, leaf: &Leaf) -> bool {
        self.last.get(&thread) == Some(&self.link((leaf.id(), leaf.hash())))
    }

    /// Checks that the records seen are exactly those that `head` covers, and that an [`Erasure`]
    /// accounts for each missing payload.
    pub fn finish(&self, head: TreeHead) -> Result<(), Error> {
        let seen = self.tree.size();
        if seen < head.size() {
            let fault = format!(
                "was removed: the ledger had {} records and has {seen}",
                head.size()
            );
            Err(Error::damaged(AuditId::new(seen + 1), fault))
        } else if seen > head.size() {
            Err(Error::damaged(
                AuditId::new(head.size() + 1),
                "is not one that the node committed",
            ))
        } else if self.tree.head() != head {
            Err(Error::damaged(
                AuditId::new(seen),
                "or one before it was rewritten: the root has changed",
            ))
        } else if let Some((index, word)) = self.unexplained.iter().find(|(_, word)| **word != 0) {
            Err(Error::damaged(
                AuditId::new(index * 64 + u64::from(word.trailing_zeros())),
                "was edited: its payload is gone, and retention did not erase it",
            ))
        } else {
            Ok(())
        }
    }
}
