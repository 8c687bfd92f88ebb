//! Records on their way into the ledger.

use std::borrow::Cow;
use std::collections::HashMap;

use csb_envelope::{Digest, Timestamp};
use csb_mem::storage::{Keyring, Recorder, Thread};
use csb_mem::{AuditId, Event, Frontier, Leaf};

use super::context;
use crate::error::Fallible;

/// A record that is yet to be written.
#[derive(Debug)]
pub(crate) struct Draft {
    pub(crate) at: Timestamp,
    pub(crate) event: Event,
    pub(crate) private: bool,
}

/// A record as it is stored.
#[derive(Debug)]
pub(crate) struct Finished<'a> {
    pub(crate) leaf: Leaf,
    pub(crate) subtree: Digest,
    pub(crate) payload: Cow<'a, [u8]>,
}

/// The id and hash of each delegation's latest record.
pub(super) type Latest = HashMap<Thread, (AuditId, Digest)>;

impl Draft {
    pub(super) fn thread(&self) -> Option<Thread> {
        self.event.delegations.last().map(Thread::of)
    }

    /// Makes it the next leaf of `tree`, and returns that leaf's hash too. `latest` gives the id and
    /// hash of its delegation's latest record.
    pub(crate) fn finish<'a>(
        &self,
        recorder: &'a mut Recorder,
        keys: &Keyring,
        tree: &mut Frontier,
        latest: impl FnOnce(Thread) -> Option<(AuditId, Digest)>,
    ) -> Fallible<(Finished<'a>, Digest)> {
        let id = AuditId::new(tree.size() + 1);
        let (leaf, payload) = recorder.write(id, self.at, &self.event, self.private, latest)?;
        let payload = if self.private {
            keys.seal(&context(id), payload)?.into()
        } else {
            payload.into()
        };
        let hash = leaf.hash();
        let record = Finished {
            leaf,
            subtree: tree.push(hash),
            payload,
        };
        Ok((record, hash))
    }
}

/// Makes `drafts` the next leaves of `tree`, and the latest of their delegations.
pub(super) fn finish(
    drafts: &[Draft],
    keys: &Keyring,
    tree: &mut Frontier,
    latest: &mut Latest,
) -> Fallible<Vec<Finished<'static>>> {
    let mut recorder = Recorder::default();
    let finish = |draft: &Draft| {
        let link = |thread| latest.get(&thread).copied();
        let (record, hash) = draft.finish(&mut recorder, keys, tree, link)?;
        let leaf = record.leaf;
        latest.extend(leaf.thread().map(|thread| (thread, (leaf.id(), hash))));
        Ok(Finished {
            leaf,
            subtree: record.subtree,
            payload: record.payload.into_owned().into(),
        })
    };
    drafts.iter().map(finish).collect()
}
