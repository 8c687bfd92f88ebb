//! The end of the ledger as one replica knows it, so that a commit need not ask a server for it.

use std::collections::HashMap;
use std::mem;

use csb_envelope::Digest;
use csb_mem::storage::{Keyring, Thread};
use csb_mem::{AuditId, EventKind, Frontier, Leaf, TreeHead};

use super::{Draft, Latest, finish, frontier, insert, links};
use crate::engine::{Ahead, Bulk, Commit, FreeKeys, Scan, Transaction};
use crate::error::Fallible;

/// A replica that is more than a page behind reads the tree's edge instead.
const LEAVES: Scan = Scan {
    sql: "SELECT position, leaf FROM ledger WHERE position > ?1 ORDER BY position",
    key: 0,
    page: 2048,
};

/// Fails if a thread has a record already. [`insert`] then gives each its position.
const CLAIM_THREADS: Bulk = Bulk {
    each: "INSERT INTO threads VALUES (?1, 0)",
    all: "INSERT INTO threads SELECT unnest(?1::bytea[]), 0",
};

/// The tree's right edge and, across a network, the latest record of each recent delegation.
#[derive(Debug, Default)]
pub(crate) struct Tail {
    tree: Frontier,
    /// True as of `tree`: it has seen every leaf since the oldest that it holds.
    recent: Recent,
}

impl Tail {
    pub(crate) fn size(&self) -> u64 {
        self.tree.size()
    }

    /// What [`catch_up`](Self::catch_up) reads, unless this replica has yet to find the end.
    pub(crate) fn ahead(&self) -> Option<Ahead<'static>> {
        (self.size() > 0).then(|| Ahead::scan(&LEAVES, self.size().into()))
    }

    /// Moves to `head`, which is the ledger's head in `transaction`.
    pub(crate) fn catch_up(&mut self, transaction: &Transaction, head: TreeHead) -> Fallible<()> {
        let behind = head.size().saturating_sub(self.size());
        if transaction.is_remote() && self.size() > 0 && (1..=LEAVES.page as u64).contains(&behind)
        {
            transaction.scan(&LEAVES, self.size().into(), Some(LEAVES.page), |row| {
                // A leaf that is edited or missing leads to another head, which is handled below.
                if let Some(leaf) = row.bytes(1).ok().and_then(|it| Leaf::from_bytes(&it)) {
                    let hash = leaf.hash();
                    self.tree.push(hash);
                    if let Some(thread) = leaf.thread() {
                        self.recent.insert(thread, (leaf.id(), hash));
                    }
                }
                Ok(())
            })?;
        }
        if self.tree.head() != head {
            *self = Self::default();
            self.tree = frontier(transaction, head)?;
        }
        Ok(())
    }

    /// Appends `drafts`, has `note_head` write the ledger's new head, and commits.
    ///
    /// `note_head` may run twice, with its first writes undone.
    pub(crate) fn commit(
        &mut self,
        transaction: Transaction,
        keys: &Keyring,
        drafts: &[Draft],
        mut note_head: impl FnMut(&Transaction, TreeHead) -> Fallible<()>,
    ) -> Fallible<Commit> {
        let (known, unknown) = self.threads_of(drafts);
        let is_remote = transaction.is_remote();
        // A delegation's first record is nearly always its grant, and a grant is recorded once.
        let seem_new = !unknown.is_empty() && unknown.values().all(|it| *it == EventKind::Granted);
        let (mut tree, mut latest) = Default::default();
        let mut write = |transaction: &Transaction, free_keys| {
            (tree, latest) = (self.tree.clone(), known.clone());
            if free_keys == FreeKeys::Guess {
                let rows = unknown.keys().map(|thread| [thread.as_bytes().into()]);
                transaction.execute_each(&CLAIM_THREADS, rows)?;
            } else {
                latest.extend(links(transaction, unknown.keys().copied())?);
            }
            insert(transaction, &finish(drafts, keys, &mut tree, &mut latest)?)?;
            note_head(transaction, tree.head())
        };
        let commit = if seem_new {
            transaction.commit_guessing(write)?
        } else {
            write(&transaction, FreeKeys::Ask)?;
            transaction.try_commit()?
        };
        self.tree = tree;
        if is_remote {
            for (thread, link) in latest {
                self.recent.insert(thread, link);
            }
        }
        Ok(commit)
    }

    /// The threads of `drafts`: the links of the recent ones, and the first event of each other.
    fn threads_of(&self, drafts: &[Draft]) -> (Latest, HashMap<Thread, EventKind>) {
        let (mut known, mut unknown) = (Latest::new(), HashMap::new());
        for draft in drafts {
            let Some(thread) = draft.thread() else {
                continue;
            };
            match self.recent.get(thread) {
                Some(link) => _ = known.insert(thread, link),
                None => _ = unknown.entry(thread).or_insert(draft.event.kind),
            }
        }
        (known, unknown)
    }
}

/// The links of the threads that were written last, in two generations: 5 MiB at most.
#[derive(Debug, Default)]
struct Recent {
    newer: Latest,
    older: Latest,
}

impl Recent {
    const GENERATION: usize = 25_000;

    fn get(&self, thread: Thread) -> Option<(AuditId, Digest)> {
        let link = self.newer.get(&thread).or_else(|| self.older.get(&thread));
        link.copied()
    }

    fn insert(&mut self, thread: Thread, link: (AuditId, Digest)) {
        if self.newer.len() == Self::GENERATION {
            self.older = mem::take(&mut self.newer);
        }
        self.newer.insert(thread, link);
    }
}
