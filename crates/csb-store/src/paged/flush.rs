//! How a commit moves changes from the overlay into the tree.
//!
//! Once the journal's tail weighs [`SWEEP_BYTES`], a sweep begins. Each commit then flushes the next
//! changes in order of key, so that neighbours share pages. When the sweep has passed the last key,
//! the tree holds every commit from before the sweep, and those leave the tail.

use csb_mem::storage::Keyring;

use super::Rows;
use super::overlay::weight;
use crate::earlier;
use crate::engine::Transaction;
use crate::entries::Entries;
use crate::error::Fallible;
use crate::journal::{self, Changes, Cursor, Effects, Layout, Sweep};
use crate::span::Span;
use crate::tree::{Change, PAGE_BYTES, Pages};

/// A sweep also ends before the tail has gained this much more. So the tail's usual weight is one
/// to two times this, and its greatest is three times.
const SWEEP_BYTES: u64 = 320 << 10;

/// However heavy commits are, replicas that take turns can follow each other.
const MIN_COMMITS_KEPT: u64 = 32;

/// How soon a commit's changes must leave the journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pace {
    /// Soon enough to keep the tail short.
    #[default]
    Steady,
    /// As soon as short commits allow.
    Hurried,
    /// In this commit, which also deletes every earlier one.
    AtOnce,
}

impl Pace {
    /// How many leaves a commit of a sweep may flush, however little the commit adds.
    fn leaves(self) -> usize {
        match self {
            Self::Steady => 8,
            Self::Hurried => 32,
            Self::AtOnce => usize::MAX,
        }
    }

    /// The first step that the journal must still have after the commit at `step`.
    fn oldest(self, layout: &Layout, step: u64) -> u64 {
        match self {
            Self::Steady => (layout.oldest + 16)
                .min(layout.kept)
                .min(step.saturating_sub(MIN_COMMITS_KEPT)),
            Self::Hurried => (layout.oldest + 128).min(layout.kept),
            Self::AtOnce => step,
        }
    }
}

impl Rows {
    /// Writes the pages of the commit after `latest`, and returns the rest for the journal.
    ///
    /// A store of an earlier format is migrated, for which `pace` must be [`Pace::AtOnce`].
    pub(crate) fn flush(
        &mut self,
        transaction: &Transaction,
        keys: &Keyring,
        latest: &Cursor,
        pace: Pace,
    ) -> Fallible<Effects> {
        if latest.layout.is_none() {
            earlier::replace_tables(transaction)?;
        }
        let mut effects = latest.next()?;
        effects.layout.root = self.root;
        let added = self.overlay.uncommitted().map(weight).sum();
        effects.layout.add_to_tail(added);
        let added = added + journal::COMMIT_BYTES;

        // A commit as heavy as a sweep goes straight to the tree, with all that came before it.
        let is_direct = pace == Pace::AtOnce || added >= SWEEP_BYTES;
        effects.changes = if is_direct {
            Changes::Direct(self.overlay.uncommitted_tables())
        } else {
            let mut rows = Entries::default();
            for (key, value) in self.overlay.uncommitted() {
                rows.push(key, value.into());
            }
            Changes::Rows(rows)
        };
        self.overlay.mark_committed();

        let layout = &mut effects.layout;
        let is_due = pace == Pace::Hurried || layout.tail_bytes >= SWEEP_BYTES;
        let sweep = layout.sweep.take().filter(|_| !is_direct);
        let begin = || (is_direct || is_due).then(|| Sweep::beginning_at(latest.step + 1));
        if let Some(sweep) = sweep.or_else(begin) {
            effects.flushed_from = Some(sweep.next.clone());
            let pace = if is_direct { Pace::AtOnce } else { pace };
            let pages = Pages {
                transaction,
                keys,
                cache: &mut self.cache,
            };
            let changes = self.overlay.range(Span::new(&sweep.next, None));
            advance(pages, changes, layout, sweep, (added, pace), effects.mark)?;
        }
        if let Some(span) = effects.flushed_span() {
            self.overlay.forget(span);
        }
        self.root = effects.layout.root;

        let oldest = pace.oldest(&effects.layout, latest.step + 1);
        journal::delete_before(transaction, &mut effects.layout, oldest)?;
        Ok(effects)
    }
}

/// Flushes the first of `ahead`, the changes that `sweep` has not passed.
///
/// A commit that uses some part of the weight that is left to the sweep flushes at least that part
/// of those changes, so the sweep ends in time.
fn advance<'a>(
    mut pages: Pages<'_>,
    ahead: impl Iterator<Item = Change<'a>> + Clone,
    layout: &mut Layout,
    mut sweep: Sweep,
    (added, pace): (u64, Pace),
    version: u64,
) -> Fallible<()> {
    let left = SWEEP_BYTES.saturating_sub(sweep.bytes) + added;
    let share = (ahead.clone().count() as u64 * added).div_ceil(left);
    let share = usize::try_from(share).unwrap_or(usize::MAX);
    let leaves = share.max(pace.leaves());

    let mut room = leaves.saturating_mul(PAGE_BYTES) as u64;
    let fits = |&(index, change): &(usize, _)| {
        room = room.saturating_sub(weight(change));
        room > 0 || index < share
    };
    let changes = ahead.clone().enumerate().take_while(fits);
    let mut changes: Vec<_> = changes.map(|(_, change)| change).collect();
    changes.truncate(pages.prepare(layout.root, &changes, leaves)?);
    layout.root = pages.apply(layout.root, &changes, version, &mut layout.last_page)?;

    match ahead.clone().nth(changes.len()) {
        Some((next, _)) => {
            sweep.next = next.into();
            layout.sweep = Some(sweep);
        }
        None => layout.end(&sweep),
    }
    Ok(())
}
