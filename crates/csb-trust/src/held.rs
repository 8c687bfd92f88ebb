//! What counts of one domain's declarations, when several Origins sign them and they arrive in any order.
//!
//! For each trusted domain the latest choice counts: an entry's terms, or a withdrawal. The newest
//! declaration gives the list, and beside it stay the entries that its signer had not seen.

use std::collections::BTreeMap;
use std::time::Duration;

use csb_envelope::{Did, Domain, Timestamp};
use csb_sig::{EarlyStatements, KeyRef};
use serde::{Deserialize, Serialize};

use crate::declaration::Removals;
use crate::{Declaration, TrustedDomain, VerifiedDeclaration};

mod arrival;

/// The least by which one statement can follow another.
pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Held {
    /// The newest declaration, unless it was dropped.
    #[serde(with = "stored")]
    pub(crate) newest: Option<VerifiedDeclaration>,
    /// Its date, which outlives it, so that no older one comes back.
    pub(crate) issued_at: Timestamp,
    pub(crate) narrowing: Narrowing,
    /// The entries of other Origins that the newest's signer had not seen.
    #[serde(default)]
    kept: BTreeMap<Domain, Kept>,
    /// The choices that are overruled, beside those that an entry in force overrules.
    #[serde(default)]
    removals: Removals,
    /// The latest declaration of each other Origin, unless its list is whole.
    #[serde(default)]
    superseded: BTreeMap<Did, Declaration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Kept {
    entry: TrustedDomain,
    signer: KeyRef,
}

/// What a domain's other declarations have taken from its newest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Narrowing {
    /// The entries that count for less than they say, or with `None` for nothing.
    entries: BTreeMap<Domain, Option<TrustedDomain>>,
    /// Who last took trust from each domain. Only that Origin gives it back by an entry with no date.
    by: BTreeMap<Domain, Did>,
    /// The date to beat, where the newest has replaced a declaration that was dated ahead.
    outranks: Timestamp,
    /// The latest declaration to arrive before its date, and the date by which it is ordered.
    early: Option<(Timestamp, Declaration)>,
    early_dates: EarlyStatements,
}

impl Held {
    /// The date that a declaration must beat to become the newest.
    pub(crate) fn as_of(&self) -> Timestamp {
        self.issued_at.max(self.narrowing.outranks)
    }

    /// The entries as far as they count, expired or not, in the order of their domains.
    pub(crate) fn entries(&self) -> impl Iterator<Item = &TrustedDomain> {
        let listed = self.listed().iter();
        let listed = listed.filter_map(|entry| self.as_narrowed(entry));
        let mut all: Vec<_> = (listed.chain(self.kept.values().map(|it| &it.entry))).collect();
        all.sort_by_key(|entry| entry.domain());
        all.into_iter()
    }

    pub(crate) fn entry(&self, domain: &Domain) -> Option<&TrustedDomain> {
        match self.kept.get(domain) {
            Some(kept) => Some(&kept.entry),
            None => self.as_narrowed(self.newest.as_ref()?.declaration.entry_for(domain)?),
        }
    }

    /// The domains that the newest lists in vain.
    pub(crate) fn withheld(&self) -> impl Iterator<Item = &Domain> {
        let listed = self.listed().iter().map(TrustedDomain::domain);
        listed.filter(|domain| self.entry(domain).is_none())
    }

    /// The keys, each once, behind the entries that stay beside the newest.
    pub(crate) fn kept_signers(&self) -> Vec<KeyRef> {
        let mut signers = Vec::new();
        for Kept { signer, .. } in self.kept.values() {
            if !signers.contains(signer) {
                signers.push(signer.clone());
            }
        }
        signers
    }

    fn listed(&self) -> &[TrustedDomain] {
        (self.newest.as_ref()).map_or(&[], |it| it.declaration.trusted_domains())
    }

    fn as_narrowed<'a>(&'a self, listed: &'a TrustedDomain) -> Option<&'a TrustedDomain> {
        let narrowed = self.narrowing.entries.get(listed.domain());
        narrowed.map_or(Some(listed), Option::as_ref)
    }

    pub(crate) fn is_older_than(&self, declaration: &Declaration) -> bool {
        let is_first = self.newest.is_none() && self.as_of() == Timestamp::default();
        is_first || self.date_of(declaration) > self.as_of()
    }

    /// Whether the newest is dated far ahead, and `declaration` was signed to take its place.
    pub(crate) fn is_replaced_by(&self, declaration: &Declaration, now: Timestamp) -> bool {
        self.is_far_ahead(now) && declaration.replaces() >= Some(self.as_of())
    }

    pub(crate) fn is_far_ahead(&self, now: Timestamp) -> bool {
        self.as_of() > now + EarlyStatements::NEAR
    }

    fn date_of(&self, declaration: &Declaration) -> Timestamp {
        let dates = &self.narrowing.early_dates;
        dates.date_of(declaration.digest(), declaration.issued_at())
    }

    fn date_of_entry(&self, entry: &TrustedDomain) -> Timestamp {
        known_date(entry, self.issued_at).unwrap_or(self.issued_at)
    }

    fn complete_as_of(&self) -> Timestamp {
        self.removals.complete_as_of.unwrap_or(self.as_of())
    }

    /// Terms for `domain` that were chosen by this date get no more than it has now.
    fn settled_at(&self, domain: &Domain) -> Timestamp {
        let held = self.entry(domain).map(|entry| self.date_of_entry(entry));
        let removed = self.removals.date_of(domain).max(self.complete_as_of());
        removed.max(held.unwrap_or_default())
    }

    /// The key behind the entry for `domain`, if that entry can outlast the newest.
    fn keeper_of(&self, domain: &Domain) -> Option<&KeyRef> {
        let newest = self.newest.as_ref().filter(|it| !it.declaration.is_whole());
        let kept = self.kept.get(domain).map(|kept| &kept.signer);
        kept.or(newest.map(|it| &it.signer))
    }

    fn latest_from(&self, origin: &Did) -> Option<&Declaration> {
        let newest = (self.newest.as_ref()).filter(|it| it.signer.owner() == origin);
        (newest.map(|it| &it.declaration)).or_else(|| self.superseded.get(origin))
    }

    fn complete_to(&mut self, date: Timestamp) {
        self.removals.complete_as_of = Some(self.complete_as_of().max(date));
    }

    /// Puts `entry` in force, in place of any that the newest has for its domain.
    fn keep(&mut self, entry: TrustedDomain, signer: &KeyRef) {
        let (domain, signer) = (entry.domain().clone(), signer.clone());
        self.narrow(&domain, None);
        self.kept.insert(domain, Kept { entry, signer });
    }

    /// Lowers the entry for `domain` to `terms`, or to nothing.
    fn narrow(&mut self, domain: &Domain, terms: Option<TrustedDomain>) {
        if let Some(kept) = self.kept.remove(domain) {
            (self.kept).extend(terms.map(|entry| (domain.clone(), Kept { entry, ..kept })));
        } else if self.entry(domain).is_some() {
            self.narrowing.entries.insert(domain.clone(), terms);
        }
    }

    /// What is held without all that `key` signed. With the newest, every entry falls.
    pub(crate) fn without(&self, key: &KeyRef) -> Self {
        let mut next = self.clone();
        if self.newest.as_ref().is_some_and(|it| it.signer == *key) {
            next.newest = None;
            next.kept.clear();
            next.complete_to(self.as_of());
        }
        for (domain, kept) in self.kept.iter().filter(|(_, kept)| kept.signer == *key) {
            next.kept.remove(domain);
            // The terms that it overruled stay so, but another Origin may vouch for these.
            (next.removals).note(domain, self.date_of_entry(&kept.entry) - MILLISECOND);
        }
        next
    }

    /// The entries for the domain's next declaration to repeat, each with its date.
    pub(crate) fn to_repeat(&self) -> impl Iterator<Item = TrustedDomain> {
        self.entries().map(|entry| {
            let chosen = chosen_at(entry, self.issued_at).unwrap_or_default();
            entry.clone().with_declared_at(chosen)
        })
    }

    /// What the domain's next declaration, which has the entries `listed`, says is withdrawn.
    pub(crate) fn removals_beside(&self, listed: &[TrustedDomain]) -> Removals {
        let mut removals = self.removals.clone();
        removals.complete_as_of = Some(self.complete_as_of());
        // An entry that has expired may have cut short one that another Origin still repeats.
        for entry in self.entries() {
            removals.note(entry.domain(), self.date_of_entry(entry));
        }
        for entry in listed {
            removals.domains.remove(entry.domain());
        }
        removals.trim();
        removals
    }

    /// The date for the domain's next declaration: `now`, unless that would be stale.
    pub(crate) fn next_issued_at(&self, now: Timestamp) -> Timestamp {
        now.max(self.as_of() + MILLISECOND)
    }
}

impl Narrowing {
    fn note_narrowed(&mut self, domain: &Domain, origin: &Did) {
        if self.by.len() < Declaration::MAX_DOMAINS || self.by.contains_key(domain) {
            self.by.insert(domain.clone(), origin.clone());
        }
    }
}

/// When `entry`'s terms were chosen. A date after its declaration's came from a wrong clock, and
/// counts as long ago.
fn chosen_at(entry: &TrustedDomain, issued_at: Timestamp) -> Option<Timestamp> {
    let date = entry.declared_at()?;
    Some(if date <= issued_at {
        date
    } else {
        Timestamp::default()
    })
}

/// The same, unless that is long ago or not known.
fn known_date(entry: &TrustedDomain, issued_at: Timestamp) -> Option<Timestamp> {
    chosen_at(entry, issued_at).filter(|chosen| *chosen > Timestamp::default())
}

/// Reading a [`VerifiedDeclaration`] checks no signature, so the type has no public serde form.
mod stored {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::VerifiedDeclaration;

    pub(super) fn serialize<S: Serializer>(
        newest: &Option<VerifiedDeclaration>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let parts = newest.as_ref().map(|it| (&it.declaration, &it.signer));
        parts.serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<VerifiedDeclaration>, D::Error> {
        let parts = Option::deserialize(deserializer)?;
        Ok(parts.map(|(declaration, signer)| VerifiedDeclaration {
            declaration,
            signer,
        }))
    }
}
