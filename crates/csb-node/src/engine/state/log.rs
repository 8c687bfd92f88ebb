//! The statements that this node has signed or taken in, in one order, to hand on. At a registry, it
//! is the domain's log.

use std::sync::Arc;

use csb_envelope::{Did, Digest, Timestamp};
use csb_sig::registry::Head;
use csb_table::{Part, Single, Table};
use serde::{Deserialize, Serialize};

use crate::engine::loggable::{Loggable, StatementKind};

/// One statement. Its position in the log counts from 1.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// When it arrived: here, or at the registry that it came from.
    pub(crate) at: Timestamp,
    pub(crate) kind: StatementKind,
    pub(crate) signer: Did,
    pub(crate) text: Arc<str>,
    /// The hash of the log up to and with it.
    head: Digest,
    /// The [era](super::following::Progress::era) in which a registry's log had it, and its position there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    registered: Option<(u64, u64)>,
}

impl Entry {
    /// Its position in the log of the registry that is followed in `era`.
    pub(crate) fn registered_in(&self, era: u64) -> Option<u64> {
        self.registered.filter(|it| it.0 == era).map(|it| it.1)
    }
}

/// How much of the ledger has been searched for statements that are older than the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Recalled {
    Through(u64),
    All,
}

#[derive(Debug)]
pub(crate) struct Log {
    entries: Table<u64, Entry>,
    positions: Table<Digest, u64>,
    head: Single<Head>,
    /// The statements on the keys of this node and of its domain's Origins. A follower needs those
    /// before it can check this node's word.
    anchors: Table<u64>,
    /// The position of each principal's last suspension or key revocation.
    last_stops: Table<Did, u64>,
    recalled: Single<Option<Recalled>>,
    /// Up to which position this node has signed again the revocations of each Origin that it follows.
    pub(crate) repeated: Table<Did, u64>,
    /// Where a registry has the statements that were read from it and are not in this log. One may come by another way later.
    registered_ahead: Table<Digest, (u64, u64)>,
}

impl Log {
    pub(super) fn new(part: Part<'_>) -> Self {
        Self {
            entries: part.table(0),
            positions: part.table(1),
            head: part.single(2),
            anchors: part.table(3),
            last_stops: part.table(4),
            recalled: part.single(5),
            registered_ahead: part.table(6),
            repeated: part.table(7),
        }
    }

    pub(crate) fn head(&self) -> Head {
        self.head.get()
    }

    /// The head that the log had at `size`, if it has been that long.
    pub(crate) fn head_at(&self, size: u64) -> Option<Head> {
        match size {
            0 => Some(Head::default()),
            _ => Some(Head::new(size, self.entries.get(&size)?.head)),
        }
    }

    pub(crate) fn get(&self, position: u64) -> Option<Entry> {
        self.entries.get(&position)
    }

    /// The position of the statement with this [id](Loggable::id).
    pub(crate) fn position_of(&self, id: Digest) -> Option<u64> {
        self.positions.get(&id)
    }

    pub(crate) fn after(&self, position: u64) -> impl Iterator<Item = (u64, Entry)> {
        self.entries.range(position.saturating_add(1)..)
    }

    /// The entries before `position`, newest first.
    pub(crate) fn before(&self, position: u64) -> impl Iterator<Item = (u64, Entry)> {
        self.entries.range(..position).rev()
    }

    pub(crate) fn anchors_after(&self, position: u64) -> impl Iterator<Item = Entry> {
        let anchors = self.anchors.range(position.saturating_add(1)..);
        anchors.filter_map(|(position, ())| self.get(position))
    }

    pub(crate) fn last_stop_of(&self, did: &Did) -> u64 {
        self.last_stops.get(did).unwrap_or(0)
    }

    /// Adds `statement` to the log of the node `own`. Returns false if it was there already.
    pub(crate) fn append(
        &mut self,
        own: &Did,
        (statement, signer): (&Loggable, &Did),
        at: Timestamp,
    ) -> bool {
        use StatementKind::{KeyRevocation, Suspension};
        if self.positions.contains(&statement.id()) {
            return false;
        }
        let (text, kind) = (statement.text(), statement.kind());
        let head = self.head().followed_by(at, &text);
        let (position, subject) = (head.size(), statement.subject(signer));
        if kind.is_about_keys() && (subject.is_origin() || subject == *own) {
            self.anchors.insert(position, ());
        }
        if matches!(kind, KeyRevocation | Suspension) {
            self.last_stops.insert(subject, position);
        }
        let entry = Entry {
            at,
            kind,
            signer: signer.clone(),
            text,
            head: head.hash(),
            registered: self.registered_ahead.take(&statement.id()),
        };
        self.entries.insert(position, entry);
        self.positions.insert(statement.id(), position);
        self.head.set(head);
        true
    }

    /// Notes that the registry of `era` has the statement `id` at the position `there`. Returns its position here.
    pub(crate) fn mark_registered(&mut self, id: Digest, (era, there): (u64, u64)) -> Option<u64> {
        let Some(position) = self.position_of(id) else {
            self.registered_ahead.insert(id, (era, there));
            return None;
        };
        let mut entry = self.get(position)?;
        entry.registered = Some((era, entry.registered_in(era).unwrap_or(there)));
        self.entries.insert(position, entry);
        Some(position)
    }

    pub(crate) fn recalled(&self) -> Recalled {
        self.recalled.get().unwrap_or(Recalled::Through(0))
    }

    pub(crate) fn set_recalled(&mut self, recalled: Recalled) {
        self.recalled.set(Some(recalled));
    }
}
