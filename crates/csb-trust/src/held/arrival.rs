//! What one more declaration does to what is held: as the newest, as a stale one, or before its date.

use csb_envelope::{Domain, Timestamp};

use super::{Held, MILLISECOND, chosen_at, known_date};
use crate::{Declaration, TrustedDomain, VerifiedDeclaration};

/// The most Origins, beside the newest's, whose latest declaration is remembered.
const MAX_SUPERSEDED: usize = 16;

impl Held {
    /// What is held once `new` is the newest.
    pub(crate) fn under_newer(&self, new: &VerifiedDeclaration) -> Self {
        let (declaration, signer) = (&new.declaration, new.signer.owner());
        let date = self.date_of(declaration);
        let replaces = declaration.replaces().filter(|_| date <= self.as_of());
        let mut next = self.successor();
        (next.newest, next.issued_at) = (Some(new.clone()), declaration.issued_at());
        next.kept.clear();
        next.narrowing.entries.clear();
        next.narrowing.outranks =
            replaces.map_or_else(Timestamp::default, |date| date + MILLISECOND);

        // Only a declaration that came before its date can have set this.
        let early_cut = Some(self.complete_as_of()).filter(|cut| *cut > self.as_of());
        for entry in declaration.trusted_domains() {
            let domain = entry.domain();
            let narrowed_by = self.narrowing.by.get(domain);
            let chosen = chosen_at(entry, declaration.issued_at()).map(|chosen| chosen.min(date));
            let is_on_purpose = match chosen {
                Some(chosen) => {
                    chosen > self.settled_at(domain) || (replaces.is_some() && chosen == date)
                }
                None => narrowed_by.is_none_or(|origin| origin == signer),
            };
            // A declaration that fell with its key withdrew nothing by falling.
            let is_untouched = self.newest.is_none()
                && narrowed_by.is_none()
                && self.removals.domains.get(domain).copied().max(early_cut)
                    < chosen.or(Some(date));
            let mut terms = if is_on_purpose || is_untouched {
                next.narrowing.by.remove(domain);
                Some(entry.clone())
            } else {
                self.entry(domain).map(|held| entry.narrowed_by(held))
            };
            if let Some((early_date, early)) = &self.narrowing.early
                && replaces.map_or_else(
                    || chosen.unwrap_or(date) <= decided_at(early, domain, *early_date),
                    |replaced| replaced < early.issued_at(),
                )
            {
                terms = terms.and_then(|terms| narrowed(&terms, early));
            }
            if terms.as_ref() != Some(entry) {
                next.narrowing.entries.insert(domain.clone(), terms);
            }
        }
        for held in self.entries().filter(|held| date < held.expires_at()) {
            let domain = held.domain();
            let is_unseen = known_date(held, self.issued_at).is_some_and(|chosen| {
                decided_at(declaration, domain, date) < chosen && chosen <= date
            });
            match self.keeper_of(domain) {
                Some(key) if is_unseen && key.owner() != signer => next.keep(held.clone(), key),
                _ if next.entry(domain).is_some_and(|terms| !terms.narrows(held)) => {}
                _ => next.narrowing.note_narrowed(domain, signer),
            }
        }

        if let Some(previous) = &self.newest {
            next.remember(previous);
        }
        next.superseded.remove(signer);
        if let Some(previous) = self.latest_from(signer) {
            next.retract(previous, declaration);
        }
        next.complete_to(match declaration.is_whole() || replaces.is_some() {
            true => next.as_of(),
            false => complete_as_of(declaration, date),
        });
        next.settle(self, declaration)
    }

    /// What is held once the older `stale` has been seen too.
    pub(crate) fn with_stale(&self, stale: &VerifiedDeclaration) -> Self {
        let declaration = &stale.declaration;
        let date = self.date_of(declaration);
        // An entry of unknown age may have been chosen since, and anyone can send an old declaration.
        let mut next = self.narrowed_where(stale, |entry| {
            known_date(entry, self.issued_at)
                .is_some_and(|chosen| chosen <= decided_at(declaration, entry.domain(), date))
        });
        let is_signers_latest = next.compare_with_signers_latest(stale);
        // One that came far ahead of its date has no sure place in the order.
        if is_signers_latest && !declaration.is_whole() && date == declaration.issued_at() {
            for entry in declaration.trusted_domains() {
                if let Some(terms) = self.unseen_terms(entry, date) {
                    next.keep(terms, &stale.signer);
                }
            }
            next.remember(stale);
        }
        next.complete_to(complete_as_of(declaration, date));
        next.settle(self, declaration)
    }

    /// What is held once `early` has arrived before its date. It gives nothing yet.
    pub(crate) fn with_early(&self, early: &VerifiedDeclaration, now: Timestamp) -> Self {
        let declaration = &early.declaration;
        let date = self.date_of(declaration);
        let mut next = self.narrowed_where(early, |entry| {
            chosen_at(entry, self.issued_at).unwrap_or(self.issued_at)
                <= decided_at(declaration, entry.domain(), date)
        });
        let claimed = declaration.issued_at();
        let date = (next.narrowing.early_dates).arrive(declaration.digest(), claimed, now);
        let is_later = |(known_date, known): &(Timestamp, Declaration)| {
            (date, claimed) > (*known_date, known.issued_at())
        };
        let mut other = Some((date, declaration.clone()));
        if next.narrowing.early.as_ref().is_none_or(is_later) {
            std::mem::swap(&mut next.narrowing.early, &mut other);
        }
        if let Some((date, other)) = other {
            next.forget_early(&other, date);
        }
        next.compare_with_signers_latest(early);
        next.settle(self, declaration)
    }

    /// Records what `other` takes away, since only the latest early declaration is remembered.
    fn forget_early(&mut self, other: &Declaration, date: Timestamp) {
        let Some((_, latest)) = self.narrowing.early.clone().filter(|it| it.1 != *other) else {
            return;
        };
        for entry in latest.trusted_domains() {
            if narrowed(entry, other).is_none_or(|terms| terms.narrows(entry)) {
                (self.removals).note(entry.domain(), decided_at(other, entry.domain(), date));
            }
        }
        if !latest.is_whole() {
            self.complete_to(complete_as_of(other, date));
        }
    }

    /// A copy whose `complete_as_of` no longer moves with the newest's date.
    fn successor(&self) -> Self {
        let mut next = self.clone();
        next.complete_to(Timestamp::default());
        next
    }

    fn narrowed_where(
        &self,
        other: &VerifiedDeclaration,
        is_earlier: impl Fn(&TrustedDomain) -> bool,
    ) -> Self {
        let mut next = self.successor();
        for entry in self.entries().filter(|entry| is_earlier(entry)) {
            let terms = narrowed(entry, &other.declaration);
            if terms.as_ref().is_none_or(|terms| terms.narrows(entry)) {
                next.narrow(entry.domain(), terms);
                (next.narrowing).note_narrowed(entry.domain(), other.signer.owner());
            }
        }
        next
    }

    /// What `entry` of a stale declaration dated `date` gives, if nothing held has overruled it.
    fn unseen_terms(&self, entry: &TrustedDomain, date: Timestamp) -> Option<TrustedDomain> {
        let (domain, chosen) = (entry.domain(), known_date(entry, date)?);
        if chosen <= self.settled_at(domain) || entry.expires_at() <= self.issued_at {
            return None;
        }
        match &self.narrowing.early {
            Some((date, early)) if chosen <= decided_at(early, domain, *date) => {
                narrowed(entry, early)
            }
            _ => Some(entry.clone()),
        }
    }

    /// Returns whether `other` follows all that is known from its signer. Either way, what the
    /// signer listed and then left out is withdrawn.
    fn compare_with_signers_latest(&mut self, other: &VerifiedDeclaration) -> bool {
        let Some(latest) = self.latest_from(other.signer.owner()).cloned() else {
            return true;
        };
        let other = &other.declaration;
        let follows = self.date_of(other) > self.date_of(&latest)
            && latest.replaces() < Some(other.issued_at());
        match follows {
            true => self.retract(&latest, other),
            false => self.retract(other, &latest),
        }
        follows
    }

    /// Withdraws what one Origin listed in `older` and left out of `newer`.
    fn retract(&mut self, older: &Declaration, newer: &Declaration) {
        if older.is_whole() || newer.is_whole() {
            return;
        }
        let listed = older.trusted_domains().iter().map(TrustedDomain::domain);
        for domain in listed.filter(|domain| newer.entry_for(domain).is_none()) {
            let date = decided_at(older, domain, self.date_of(older));
            let chosen = (self.entry(domain)).and_then(|held| known_date(held, self.issued_at));
            if chosen.is_some_and(|chosen| chosen <= date) {
                self.narrow(domain, None);
            }
            self.removals.note(domain, date);
        }
    }

    /// Notes `latest` as its signer's latest declaration.
    fn remember(&mut self, latest: &VerifiedDeclaration) {
        let (declaration, signer) = (&latest.declaration, latest.signer.owner());
        if declaration.is_whole() {
            self.superseded.remove(signer);
        } else if self.superseded.len() < MAX_SUPERSEDED || self.superseded.contains_key(signer) {
            self.superseded.insert(signer.clone(), declaration.clone());
        } else {
            self.complete_to(declaration.issued_at());
        }
    }

    /// Records the choices that `declaration` has overruled, so that none of them counts later.
    fn settle(mut self, before: &Self, declaration: &Declaration) -> Self {
        let date = self.date_of(declaration);
        let mut removals = self.removals.clone();
        for gone in (before.entries()).filter(|old| self.entry(old.domain()).is_none()) {
            removals.note(gone.domain(), before.date_of_entry(gone));
        }
        if !declaration.is_whole() {
            for domain in declaration.removals().domains.keys() {
                removals.note(domain, decided_at(declaration, domain, date));
            }
            for entry in declaration.trusted_domains() {
                let chosen = known_date(entry, declaration.issued_at()).unwrap_or_default();
                removals.note(entry.domain(), chosen.min(date) - MILLISECOND);
            }
        }
        // An entry in force overrules all earlier choices by itself.
        removals.domains.retain(|domain, date| {
            let held = self.entry(domain);
            held.and_then(|held| known_date(held, self.issued_at)) <= Some(*date)
        });
        removals.trim();
        self.removals = removals;
        self
    }
}

/// The date up to which `declaration`, ordered at `date`, overrules the choices for every domain.
fn complete_as_of(declaration: &Declaration, date: Timestamp) -> Timestamp {
    let claimed = declaration.removals().complete_as_of;
    claimed.unwrap_or(date).min(date)
}

/// The same for `domain`. Its signer had seen no later choice, and so says nothing about one.
fn decided_at(declaration: &Declaration, domain: &Domain, date: Timestamp) -> Timestamp {
    let own = match declaration.entry_for(domain) {
        Some(entry) => known_date(entry, declaration.issued_at()).unwrap_or(date),
        None => declaration.removals().date_of(domain),
    };
    own.min(date).max(complete_as_of(declaration, date))
}

/// As much of `entry` as `other` allows.
fn narrowed(entry: &TrustedDomain, other: &Declaration) -> Option<TrustedDomain> {
    Some(entry.narrowed_by(other.entry_for(entry.domain())?))
}
