//! The Merkle tree of RFC 9162 §2.1.
//!
//! Each record is stored with one more hash: that of the largest perfect subtree which ends at
//! it. Every other node of the tree can be had from those, so the tree needs no table of its own.

use csb_envelope::Digest;
use serde::{Deserialize, Serialize};

/// The right edge of a growing tree: all that is needed to append a leaf and to compute the root.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frontier {
    size: u64,
    /// One perfect subtree for each set bit of `size`, largest first.
    peaks: Vec<Digest>,
}

impl Frontier {
    /// The empty tree.
    pub fn new() -> Self {
        Self::default()
    }

    /// The tree of `size` leaves. `subtree` gives what [`push`](Self::push) returned for the
    /// leaf at a position, counted from 1.
    pub fn resume<E>(size: u64, subtree: impl FnMut(u64) -> Result<Digest, E>) -> Result<Self, E> {
        let ends = (0..u64::BITS)
            .rev()
            .filter(|bit| size >> bit & 1 == 1)
            .map(|bit| size >> bit << bit);
        Ok(Self {
            size,
            peaks: ends.map(subtree).collect::<Result<_, E>>()?,
        })
    }

    /// Appends a leaf hash. Returns the hash of the largest perfect subtree that ends at it.
    pub fn push(&mut self, leaf_hash: Digest) -> Digest {
        let kept = self
            .peaks
            .len()
            .saturating_sub(self.size.trailing_ones() as usize);
        let subtree = self
            .peaks
            .drain(kept..)
            .rev()
            .fold(leaf_hash, |right, left| node_hash(&left, &right));
        self.peaks.push(subtree);
        self.size += 1;
        subtree
    }

    /// What [`push`](Self::push) returned for the leaf at `position`, if that is on the tree's edge.
    ///
    /// A ledger that has dropped its oldest records makes proofs of later ones with these hashes.
    pub fn subtree(&self, position: u64) -> Option<Digest> {
        let bit = position.trailing_zeros();
        let is_on_edge = self.size.checked_shr(bit)? == position >> bit;
        let peak = self.peaks.get(position.count_ones() as usize - 1);
        peak.copied().filter(|_| is_on_edge)
    }

    /// How many leaves the tree has.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The tree's size and root.
    pub fn head(&self) -> TreeHead {
        let root = self
            .peaks
            .iter()
            .rev()
            .copied()
            .reduce(|right, left| node_hash(&left, &right));
        TreeHead::new(self.size, root.unwrap_or_else(|| Digest::of([])))
    }
}

/// A tree's size and root hash, which together fix every record in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeHead {
    size: u64,
    root: Digest,
}

impl TreeHead {
    /// The head of a tree with `size` leaves and this `root`.
    pub fn new(size: u64, root: Digest) -> Self {
        Self { size, root }
    }

    /// How many records it covers.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The Merkle tree hash.
    pub fn root(&self) -> Digest {
        self.root
    }
}

pub(crate) fn leaf_hash(leaf: &[u8]) -> Digest {
    Digest::of_all(&[&[0], leaf])
}

pub(crate) fn node_hash(left: &Digest, right: &Digest) -> Digest {
    Digest::of_all(&[&[1], left.as_bytes(), right.as_bytes()])
}
