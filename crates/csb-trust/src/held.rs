//! What counts of one domain's declarations, when several Origins sign them and they arrive in any order.
//!
//! The newest declaration gives the list. Every other can only take away from it: an entry counts
//! no further than a declaration allows that was made after the entry's terms were chosen.

use std::collections::BTreeMap;
use std::time::Duration;

use csb_envelope::{Did, Domain, Timestamp};
use csb_sig::EarlyStatements;
use serde::{Deserialize, Serialize};

use crate::{Declaration, TrustedDomain, VerifiedDeclaration};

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
    /// `newest` in force, as far as `narrowing` lets it.
    pub(crate) fn new(newest: VerifiedDeclaration, narrowing: Narrowing) -> Self {
        Self {
            issued_at: newest.declaration.issued_at(),
            newest: Some(newest),
            narrowing,
        }
    }

    pub(crate) fn with_narrowing(&self, narrowing: Narrowing) -> Self {
        Self {
            newest: self.newest.clone(),
            issued_at: self.issued_at,
            narrowing,
        }
    }

    /// The date that a declaration must beat to become the newest.
    pub(crate) fn as_of(&self) -> Timestamp {
        self.issued_at.max(self.narrowing.outranks)
    }

    /// The entries as far as they count, expired or not, in the order of their domains.
    pub(crate) fn entries(&self) -> impl Iterator<Item = &TrustedDomain> {
        let listed = self.newest.iter();
        listed
            .flat_map(|held| held.declaration.trusted_domains())
            .filter_map(|entry| self.in_force(entry))
    }

    pub(crate) fn entry(&self, domain: &Domain) -> Option<&TrustedDomain> {
        self.in_force(self.newest.as_ref()?.declaration.entry_for(domain)?)
    }

    pub(crate) fn in_force<'a>(&'a self, entry: &'a TrustedDomain) -> Option<&'a TrustedDomain> {
        let narrowed = self.narrowing.entries.get(entry.domain());
        narrowed.map_or(Some(entry), Option::as_ref)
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

    /// The narrowing that holds once `new` is the newest.
    pub(crate) fn under_newer(&self, new: &VerifiedDeclaration) -> Narrowing {
        let (declaration, signer) = (&new.declaration, new.signer.owner());
        let date = self.date_of(declaration);
        let replaces = declaration.replaces().filter(|_| date <= self.as_of());
        let mut next = self.narrowing.clone();
        next.entries.clear();
        next.outranks = replaces.map_or_else(Timestamp::default, |date| date + MILLISECOND);

        for entry in declaration.trusted_domains() {
            let domain = entry.domain();
            let narrowed_by = self.narrowing.by.get(domain);
            let chosen = chosen_at(entry, declaration.issued_at()).map(|chosen| chosen.min(date));
            let is_on_purpose = match chosen {
                Some(chosen) => chosen > self.as_of() || (replaces.is_some() && chosen == date),
                None => narrowed_by.is_none_or(|origin| origin == signer),
            };
            // A declaration that fell with its key withdrew nothing by falling.
            let mut terms = if is_on_purpose || (self.newest.is_none() && narrowed_by.is_none()) {
                next.by.remove(domain);
                Some(entry.clone())
            } else {
                self.entry(domain).map(|held| entry.narrowed_by(held))
            };
            if let Some((early_date, early)) = &self.narrowing.early
                && replaces.map_or(chosen.unwrap_or(date) <= *early_date, |replaced| {
                    replaced < early.issued_at()
                })
            {
                terms = terms.and_then(|terms| narrowed(&terms, early));
            }
            if terms.as_ref() != Some(entry) {
                next.entries.insert(domain.clone(), terms);
            }
        }
        for held in self.entries().filter(|held| date < held.expires_at()) {
            let listed = declaration.entry_for(held.domain());
            let is_narrowed = |entry: &TrustedDomain| {
                let terms = next.entries.get(entry.domain());
                terms
                    .map_or(Some(entry), Option::as_ref)
                    .is_none_or(|terms| terms.narrows(held))
            };
            if listed.is_none_or(is_narrowed) {
                next.note_narrowed(held.domain(), signer);
            }
        }
        next
    }

    /// The narrowing that holds once the older `stale` has been seen too.
    pub(crate) fn with_stale(&self, stale: &VerifiedDeclaration) -> Narrowing {
        let date = self.date_of(&stale.declaration);
        // An entry of unknown age may have been chosen since, and anyone can send an old declaration.
        self.narrowed_where(stale, |entry| {
            chosen_at(entry, self.issued_at)
                .is_some_and(|chosen| Timestamp::default() < chosen && chosen <= date)
        })
    }

    /// The narrowing that holds once `early` has arrived before its date. It gives nothing yet.
    pub(crate) fn with_early(&self, early: &VerifiedDeclaration, now: Timestamp) -> Narrowing {
        let declaration = &early.declaration;
        let date = self.date_of(declaration);
        let mut next = self.narrowed_where(early, |entry| {
            chosen_at(entry, self.issued_at).unwrap_or(self.issued_at) <= date
        });
        let claimed = declaration.issued_at();
        let date = next.early_dates.arrive(declaration.digest(), claimed, now);
        let is_later = |(known_date, known): &(Timestamp, Declaration)| {
            (date, claimed) > (*known_date, known.issued_at())
        };
        if next.early.as_ref().is_none_or(is_later) {
            next.early = Some((date, declaration.clone()));
        }
        next
    }

    fn narrowed_where(
        &self,
        other: &VerifiedDeclaration,
        is_earlier: impl Fn(&TrustedDomain) -> bool,
    ) -> Narrowing {
        let mut next = self.narrowing.clone();
        for entry in self.entries().filter(|entry| is_earlier(entry)) {
            let terms = narrowed(entry, &other.declaration);
            if terms.as_ref().is_none_or(|terms| terms.narrows(entry)) {
                next.entries.insert(entry.domain().clone(), terms);
                next.note_narrowed(entry.domain(), other.signer.owner());
            }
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

/// As much of `entry` as `other` allows.
fn narrowed(entry: &TrustedDomain, other: &Declaration) -> Option<TrustedDomain> {
    Some(entry.narrowed_by(other.entry_for(entry.domain())?))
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
