//! The newest chain of each grant that this node holds, has issued, or may renew or revoke. A registry
//! has those of its whole domain, to hand to each party.

use std::sync::Arc;
use std::time::Duration;

use csb_envelope::{DelegationRef, Did, Timestamp};
use csb_sig::{Chain, Grant};
use csb_table::{Part, Single, Table};
use serde::{Deserialize, Serialize};

use crate::engine::state::counts::Counts;

/// How long a grant that has lapsed can still be renewed by its id.
const KEPT_AFTER_END: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_PARTIES: usize = 6;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Kept {
    pub(crate) newest: Chain,
    /// The last that this node signed as its issuer. Only this is renewed unasked, since `newest`
    /// may come from a thief of the node's key.
    pub(crate) issued_here: Option<Chain>,
    /// Its number when it first came, which renewals leave as it is.
    pub(crate) first_number: u64,
    number: u64,
    forget_at: Timestamp,
}

/// What a reader needs of a row to tell whether it is theirs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Label {
    pub(crate) name: DelegationRef,
    /// Its issuer, its holder, and any renewer, and then the latest that it had before.
    pub(crate) parties: Vec<Did>,
    /// Its Origin, if it is a root grant.
    pub(crate) root_of: Option<Did>,
    pub(crate) is_private: bool,
    pub(crate) is_signed_here: bool,
}

/// How far this node has got with the registry of one era.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursors {
    pub(crate) era: u64,
    /// The last of the registry's numbers that it has been through.
    pub(crate) taken: u64,
    /// The last of its own numbers that it has offered.
    pub(crate) offered: u64,
}

#[derive(Debug)]
pub(crate) struct Chains {
    rows: Table<DelegationRef, Arc<Kept>>,
    /// By a number that is new whenever the row changes. It keeps up with the clock, so that a store
    /// which is put back does not give a reader's number out again.
    labels: Table<u64, Label>,
    last_number: Single<u64>,
    last_signed: Single<u64>,
    held: Table<DelegationRef>,
    to_forget: Table<(Timestamp, DelegationRef)>,
    by_issuer: Counts<Did>,
    cursors: Single<Cursors>,
    /// Whether it has the grants that the node issued before it had a wallet.
    pub(crate) is_complete: Single<bool>,
}

impl Chains {
    pub(super) fn new(part: Part<'_>) -> Self {
        Self {
            rows: part.table(0),
            labels: part.table(1),
            last_number: part.single(2),
            last_signed: part.single(3),
            held: part.table(4),
            to_forget: part.table(5),
            by_issuer: Counts::new(part.table(6)),
            cursors: part.single(7),
            is_complete: part.single(8),
        }
    }

    pub(crate) fn get(&self, name: &DelegationRef) -> Option<Arc<Kept>> {
        self.rows.get(name)
    }

    /// Those that this node holds.
    pub(crate) fn held(&self) -> impl Iterator<Item = Arc<Kept>> {
        self.held.iter().filter_map(|(name, ())| self.get(&name))
    }

    /// The rows that have changed since `number`, in that order.
    pub(crate) fn after(&self, number: u64) -> impl Iterator<Item = (u64, Label)> {
        self.labels.range(number.saturating_add(1)..)
    }

    pub(crate) fn last_number(&self) -> u64 {
        self.last_number.get()
    }

    pub(crate) fn count_of(&self, issuer: &Did) -> usize {
        self.by_issuer.get(issuer)
    }

    /// Makes `newest` the newest of its name, at the node `own`.
    pub(crate) fn put(&mut self, own: &Did, newest: &Chain, is_signed_here: bool, now: Timestamp) {
        let Some(mut label) = Label::of(newest, is_signed_here) else {
            return;
        };
        let (name, number) = (
            label.name.clone(),
            now.as_millis().max(self.last_number() + 1),
        );
        let earlier = self.get(&name).and_then(|old| self.labels.get(&old.number));
        // A renewer that has been replaced must hear of that.
        for party in earlier.into_iter().flat_map(|it| it.parties) {
            if !label.parties.contains(&party) && label.parties.len() < MAX_PARTIES {
                label.parties.push(party);
            }
        }
        let old = self.remove(&name);
        let is_issued_here = is_signed_here && label.parties.first() == Some(own);
        let issued_here = old.as_ref().and_then(|old| old.issued_here.clone());
        let issued_here = is_issued_here.then(|| newest.clone()).or(issued_here);
        let last_chance = [newest]
            .into_iter()
            .chain(&issued_here)
            .map(last_chance)
            .max();
        let kept = Kept {
            newest: newest.clone(),
            forget_at: last_chance.unwrap_or_default() + KEPT_AFTER_END,
            issued_here,
            first_number: old.map_or(number, |old| old.first_number),
            number,
        };
        if newest.last().map(Grant::holder) == Some(own) {
            self.held.insert(name.clone(), ());
        }
        if is_signed_here {
            self.last_signed.set(number);
        }
        self.by_issuer.increment(name.issuer().clone());
        self.to_forget.insert((kept.forget_at, name.clone()), ());
        self.last_number.set(number);
        self.labels.insert(number, label);
        self.rows.insert(name, Arc::new(kept));
    }

    /// Notes that the grant `name` has ended for good.
    pub(crate) fn end(&mut self, name: &DelegationRef, now: Timestamp) {
        let forget_at = now + KEPT_AFTER_END;
        if let Some(old) = self.get(name).filter(|it| forget_at < it.forget_at) {
            self.to_forget.remove(&(old.forget_at, name.clone()));
            self.to_forget.insert((forget_at, name.clone()), ());
            self.rows.insert(
                name.clone(),
                Arc::new(Kept {
                    forget_at,
                    ..Kept::clone(&old)
                }),
            );
        }
    }

    /// Takes the issuer's later word from `old`, a store of the node `own` that has parted from this one.
    pub(crate) fn catch_up_with(&mut self, old: &Self, own: &Did, now: Timestamp) {
        let date = |chain: &Chain| chain.last().map(Grant::issued_at);
        for (name, theirs) in old.rows.iter() {
            let ours = self
                .get(&name)
                .and_then(|it| date(it.issued_here.as_ref()?));
            if let Some(later) = theirs.issued_here.as_ref().filter(|it| date(it) > ours) {
                self.put(own, later, true, now);
            }
        }
    }

    fn remove(&mut self, name: &DelegationRef) -> Option<Arc<Kept>> {
        let old = self.rows.take(name)?;
        self.labels.remove(&old.number);
        self.held.remove(name);
        self.to_forget.remove(&(old.forget_at, name.clone()));
        self.by_issuer.decrement(name.issuer().clone());
        Some(old)
    }

    pub(crate) fn next_to_forget(&self) -> Option<Timestamp> {
        self.to_forget.first().map(|((at, _), ())| at)
    }

    /// Forgets one row whose time has passed by `horizon`, if there is one.
    pub(crate) fn forget_one(&mut self, horizon: Timestamp) -> Option<()> {
        let ((_, name), ()) = self
            .to_forget
            .first()
            .filter(|((at, _), ())| *at <= horizon)?;
        self.remove(&name).map(drop)
    }

    pub(crate) fn cursors(&self, era: u64) -> Cursors {
        let stored = Some(self.cursors.get()).filter(|it| it.era == era);
        stored.unwrap_or(Cursors {
            era,
            taken: 0,
            offered: 0,
        })
    }

    pub(crate) fn move_cursors(&mut self, era: u64, change: impl FnOnce(&mut Cursors)) {
        let mut cursors = self.cursors(era);
        change(&mut cursors);
        if cursors != self.cursors.get() {
            self.cursors.set(cursors);
        }
    }

    /// Whether this node has signed a chain that it has yet to offer to the registry of `era`.
    pub(crate) fn has_unoffered(&self, era: u64) -> bool {
        self.cursors(era).offered < self.last_signed.get()
    }
}

/// When the last grant of `chain` expires, if its mandate is used to the full.
pub(crate) fn last_chance(chain: &Chain) -> Timestamp {
    let until = |grant: &Grant| {
        grant
            .mandate()
            .map(|it| it.until())
            .max(Some(grant.expires_at()))
    };
    chain.last().and_then(until).unwrap_or_default()
}

impl Label {
    pub(crate) fn of(chain: &Chain, is_signed_here: bool) -> Option<Self> {
        let (grant, mut principals) = (chain.last()?, chain.principals());
        let mut parties = principals.split_off(principals.len().saturating_sub(2));
        parties.extend(grant.mandate().map(|it| it.renewer().clone()));
        Some(Self {
            name: chain.names().pop()?,
            root_of: grant.parent().is_none().then(|| grant.grantor().clone()),
            is_private: chain.is_private(),
            is_signed_here,
            parties,
        })
    }
}
