//! Which registry this node follows, and how far it has got.

use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use csb_envelope::{Did, Digest, Refusal, Timestamp};
use csb_sig::registry::Head;
use csb_table::{Part, Single, Table};
use serde::{Deserialize, Serialize};

use crate::engine::registry::address::Address;
use crate::engine::registry::wire;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// `None` while the node follows no registry.
    pub(crate) registry: Option<Did>,
    /// It grows whenever the node starts on a log from its beginning.
    pub(crate) era: u64,
    /// All that has been taken in.
    pub(crate) seen: Head,
    /// The longest log that the registry has signed.
    pub(crate) signed: Head,
    /// When the last request was made that left the node with the whole log. Whatever the registry
    /// had by then holds here, however long the answer took.
    pub(crate) heard_at: Option<Timestamp>,
    /// How far the clock then was behind the latest time that it had read.
    pub(crate) set_back: Duration,
    /// How many such requests there have been, in any era. A process that has just started waits for
    /// this to change.
    pub(crate) words: u64,
    /// Why the last request failed.
    pub(crate) problem: Option<Refusal>,
}

/// Who a statement claims to be from. A declaration names no principal.
pub(crate) type Claimed = Option<Did>;

#[derive(Debug)]
pub(crate) struct Following {
    row: Single<Progress>,
    /// The row as of one version, since every verdict reads it.
    loaded: (Progress, Option<u64>),
    pub(crate) address: Single<Option<Address>>,
    /// Where this node serves its API, as its requests tell the domain's Origins.
    pub(crate) own_url: Single<Option<String>>,
    /// The registry's hash at each size, by era.
    heads: Table<(u64, u64), Digest>,
    /// The entries whose signers' keys did not count here, by era and position. A pin may change that.
    parked: Table<(Claimed, u64, u64), wire::Entry>,
    parked_places: Table<(u64, u64)>,
    parked_count: Single<usize>,
    /// The signers whose parked entries must be tried again, each with the last one that has been.
    retries: Table<Claimed, (u64, u64)>,
}

impl Following {
    pub(super) fn new(part: Part<'_>) -> Self {
        Self {
            row: part.single(0),
            loaded: Default::default(),
            address: part.single(1),
            own_url: part.single(7),
            heads: part.table(2),
            parked: part.table(3),
            parked_count: part.single(4),
            retries: part.table(5),
            parked_places: part.table(6),
        }
    }

    pub(super) fn refresh(&mut self) {
        let version = Some(self.row.version());
        if self.loaded.1 != version {
            self.loaded = (self.row.get(), version);
        }
    }

    pub(crate) fn progress(&self) -> &Progress {
        &self.loaded.0
    }

    /// The era, while the node follows a registry.
    pub(crate) fn era(&self) -> Option<u64> {
        (self.progress().registry.as_ref()).map(|_| self.progress().era)
    }

    pub(crate) fn edit(&mut self, edit: impl FnOnce(&mut Progress)) {
        edit(&mut self.loaded.0);
        self.row.set(self.loaded.0.clone());
        self.loaded.1 = Some(self.row.version());
    }

    /// Follows `registry` from the beginning of its log, or with `None` follows nobody.
    pub(crate) fn start_over(&mut self, registry: Option<(Did, Address)>) {
        let (registry, address) = registry.unzip();
        self.address.set(address);
        self.edit(|progress| {
            *progress = Progress {
                registry,
                era: progress.era + 1,
                words: progress.words,
                ..Progress::default()
            }
        });
    }

    /// Moves past one entry of the registry's log, which leaves that with `head`.
    pub(crate) fn advance(&mut self, head: Head) {
        let era = self.progress().era;
        self.heads.insert((era, head.size()), head.hash());
        self.edit(|progress| progress.seen = head);
    }

    /// The head that the registry's log had at `size`, if this node has got that far.
    pub(crate) fn head_at(&self, size: u64) -> Option<Head> {
        let hash = || self.heads.get(&(self.progress().era, size));
        match size {
            0 => Some(Head::default()),
            _ => Some(Head::new(size, hash()?)),
        }
    }

    pub(crate) fn park(&mut self, signer: Claimed, position: u64, entry: wire::Entry) {
        let era = self.progress().era;
        self.parked.insert((signer, era, position), entry);
        self.parked_places.insert((era, position), ());
        self.parked_count.set(self.count_parked() + 1);
    }

    pub(crate) fn unpark(&mut self, parked: &Parked) {
        let (era, position) = parked.place;
        self.parked.remove(&(parked.signer.clone(), era, position));
        self.parked_places.remove(&parked.place);
        self.parked_count.set(self.count_parked().saturating_sub(1));
    }

    pub(crate) fn count_parked(&self) -> usize {
        self.parked_count.get()
    }

    /// The positions of the entries that are parked in `era`, newest first.
    pub(crate) fn parked_in(&self, era: u64) -> impl Iterator<Item = u64> {
        let places = self.parked_places.range((era, 0)..=(era, u64::MAX));
        places.rev().map(|((_, position), ())| position)
    }

    /// The latest parked entry that claims to be from `signer`.
    pub(crate) fn last_parked_of(&self, signer: &Did) -> Option<wire::Entry> {
        let place = |position| (Some(signer.clone()), self.progress().era, position);
        Some(self.parked.range(place(0)..=place(u64::MAX)).next_back()?.1)
    }

    /// Has the entries tried again that a change to the keys of `did` may let count. An Origin's keys
    /// stand behind its agents' too.
    pub(crate) fn retry_after_change_to(&mut self, did: &Did) {
        let next = |from| Some(self.parked.range((from, Unbounded)).next()?.0.0);
        let after = |signer: &Claimed| next(Excluded((signer.clone(), u64::MAX, u64::MAX)));
        let signers: Vec<_> = match did.is_origin() {
            true => std::iter::successors(next(Unbounded), after).collect(),
            false => Vec::from_iter(
                next(Excluded((Some(did.clone()), 0, 0))).filter(|it| it.as_ref() == Some(did)),
            ),
        };
        for signer in signers {
            self.retries.insert(signer, (0, 0));
        }
    }

    pub(crate) fn has_retries(&self) -> bool {
        self.progress().era > 0 && self.retries.first().is_some()
    }

    /// The next entry to try again. It stays the next until it is [passed](Self::pass).
    pub(crate) fn next_retry(&mut self) -> Option<Parked> {
        while let Some((signer, (era, position))) = self.retries.first() {
            let from = Excluded((signer.clone(), era, position));
            match self.parked.range((from, Unbounded)).next() {
                Some(((next, era, position), entry)) if next == signer => {
                    return Some(Parked {
                        signer,
                        place: (era, position),
                        entry,
                    });
                }
                _ => self.retries.remove(&signer),
            }
        }
        None
    }

    pub(crate) fn pass(&mut self, parked: &Parked) {
        self.retries.insert(parked.signer.clone(), parked.place);
    }
}

/// A parked entry, with its era and its position.
pub(crate) struct Parked {
    signer: Claimed,
    pub(crate) place: (u64, u64),
    pub(crate) entry: wire::Entry,
}
