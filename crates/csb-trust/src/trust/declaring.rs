//! Signing declarations, and taking them in.

use csb_envelope::{Domain, Refusal, Timestamp};
use csb_sig::{Directory, Identity};

use crate::change::Row;
use crate::held::{Held, Narrowing};
use crate::{Declaration, Declared, Trust, TrustUpdate, TrustedDomain, VerifiedDeclaration};

impl Trust {
    /// Verifies a declaration of any domain, takes it in, and says what changed.
    ///
    /// What it withdraws or narrows holds at once, even if it is dated ahead or is not the newest,
    /// and until an Origin chooses new terms for that domain. One that is dated ahead gives nothing.
    pub fn import_declaration(
        &mut self,
        declaration: &Declaration,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<TrustUpdate, Refusal> {
        let verified = declaration.verify_any_date(directory, now)?;
        let before = self.held(declaration.domain());
        // One that directly follows the newest is no further ahead than what is held already.
        let is_early = declaration.check_begun(directory, now).is_err()
            && declaration.issued_at() > before.next_issued_at(now);
        let declared = if is_early {
            self.store(&verified, false, before.with_early(&verified, now));
            None
        } else if before.is_replaced_by(declaration, now) {
            self.store(&verified, true, before.under_newer(&verified));
            Some(Declared::Accepted)
        } else {
            Some(self.declare(verified.clone()))
        };
        let after = self.held(declaration.domain());
        Ok(TrustUpdate::between(&before, &after, verified, declared))
    }

    /// Like [`import_declaration`](Self::import_declaration), for one that is verified already.
    pub fn declare(&mut self, verified: VerifiedDeclaration) -> Declared {
        let held = self.held(verified.declaration.domain());
        if held.is_older_than(&verified.declaration) {
            self.store(&verified, true, held.under_newer(&verified));
            return Declared::Accepted;
        }
        self.store(&verified, false, held.with_stale(&verified));
        Declared::Stale {
            newest: held.as_of(),
        }
    }

    /// Drops the declarations that `unwanted` picks, such as those whose key is revoked, and
    /// returns their domains. Only a newer declaration takes the place of one.
    pub fn drop_declarations(
        &mut self,
        mut unwanted: impl FnMut(&VerifiedDeclaration) -> bool,
    ) -> Vec<Domain> {
        let dropped: Vec<_> = self
            .declarations()
            .filter(|held| unwanted(held))
            .map(|held| held.declaration.clone())
            .collect();
        if !dropped.is_empty() {
            self.commit_and_lapse(dropped.iter().map(|old| Row::DeclarationDropped {
                domain: old.domain().clone(),
                issued_at: old.issued_at(),
            }));
        }
        dropped.iter().map(|old| old.domain().clone()).collect()
    }

    /// Signs the local domain's next declaration: the domains that it trusts now, and `trusted`.
    pub fn sign_trust(
        &self,
        origin: &Identity,
        trusted: TrustedDomain,
        now: Timestamp,
    ) -> Result<Declaration, Refusal> {
        let held = self.held(&self.local);
        // Executors take no trust from a declaration dated far ahead, so this one goes back to `now`.
        let replaces = held.is_far_ahead(now).then(|| held.as_of());
        let issued_at = replaces.map_or(held.next_issued_at(now), |_| now);
        let mut entries = others(&held, trusted.domain(), now);
        entries.push(trusted.with_declared_at(issued_at));
        Declaration::sign_replacing(origin, entries, issued_at, replaces)
    }

    /// Signs the local domain's next declaration: the domains that it trusts now, but for `domain`.
    pub fn sign_withdrawal(
        &self,
        origin: &Identity,
        domain: &Domain,
        now: Timestamp,
    ) -> Result<Declaration, Refusal> {
        let held = self.held(&self.local);
        Declaration::sign(origin, others(&held, domain, now), held.next_issued_at(now))
    }

    /// The date for the local domain's next declaration: `now`, unless that would be stale.
    pub fn next_issued_at(&self, now: Timestamp) -> Timestamp {
        self.held(&self.local).next_issued_at(now)
    }

    fn held(&self, domain: &Domain) -> Held {
        self.declarations.get(domain).cloned().unwrap_or_default()
    }

    fn store(&mut self, verified: &VerifiedDeclaration, is_newest: bool, narrowing: Narrowing) {
        let domain = verified.declaration.domain().clone();
        let is_local = domain == self.local;
        let newest = is_newest.then(|| Row::Declaration {
            declaration: verified.declaration.clone(),
            signer: verified.signer.clone(),
        });
        let narrowing = (narrowing != self.held(&domain).narrowing).then(|| Row::Narrowing {
            domain,
            narrowing: narrowing.into(),
        });
        let rows = newest.into_iter().chain(narrowing);
        match is_local {
            true => self.commit_and_lapse(rows),
            false => rows.for_each(|row| self.commit(row)),
        }
    }
}

/// The unexpired entries of `held` for every domain but `domain`.
fn others(held: &Held, domain: &Domain, now: Timestamp) -> Vec<TrustedDomain> {
    held.to_repeat()
        .filter(|other| other.domain() != domain && now < other.expires_at())
        .collect()
}
