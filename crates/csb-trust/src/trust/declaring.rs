//! Signing declarations, and taking them in.

use std::sync::Arc;

use csb_envelope::{Domain, Refusal, Timestamp};
use csb_sig::{Directory, Identity, KeyRef};

use crate::held::Held;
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
        let before = self.declarations.held(declaration.domain());
        // One that directly follows the newest is no further ahead than what is held already.
        let is_early = declaration.check_begun(directory, now).is_err()
            && declaration.issued_at() > before.next_issued_at(now);
        let (after, declared) = if is_early {
            let narrowing = before.with_early(&verified, now);
            (before.with_narrowing(narrowing), None)
        } else {
            let replaces = before.is_replaced_by(declaration, now);
            let (after, declared) = outcome(&before, &verified, replaces);
            (after, Some(declared))
        };
        let after = self.store(declaration.domain(), &before, after);
        Ok(TrustUpdate::between(&before, &after, verified, declared))
    }

    /// Like [`import_declaration`](Self::import_declaration), for one that is verified already.
    pub fn declare(&mut self, verified: VerifiedDeclaration) -> Declared {
        let domain = verified.declaration.domain();
        let before = self.declarations.held(domain);
        let (after, declared) = outcome(&before, &verified, false);
        self.store(domain, &before, after);
        declared
    }

    /// Drops the declarations whose signing key `unwanted` picks, such as one that is revoked, and
    /// returns their domains. Only a newer declaration takes the place of one.
    pub fn drop_declarations(&mut self, mut unwanted: impl FnMut(&KeyRef) -> bool) -> Vec<Domain> {
        let signers = self.declarations.signers();
        let dropped: Vec<_> = signers
            .filter_map(|(domain, signer)| unwanted(&signer).then_some(domain))
            .collect();
        for domain in &dropped {
            let before = self.declarations.held(domain);
            let mut after = Held::clone(&before);
            after.newest = None;
            self.store(domain, &before, after);
        }
        dropped
    }

    /// Signs the local domain's next declaration: the domains that it trusts now, and `trusted`.
    pub fn sign_trust(
        &self,
        origin: &Identity,
        trusted: TrustedDomain,
        now: Timestamp,
    ) -> Result<Declaration, Refusal> {
        let held = self.declarations.held(&self.local);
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
        let held = self.declarations.held(&self.local);
        Declaration::sign(origin, others(&held, domain, now), held.next_issued_at(now))
    }

    /// The date for the local domain's next declaration: `now`, unless that would be stale.
    pub fn next_issued_at(&self, now: Timestamp) -> Timestamp {
        self.declarations.held(&self.local).next_issued_at(now)
    }

    fn store(&mut self, domain: &Domain, before: &Held, after: Held) -> Arc<Held> {
        let after = Arc::new(after);
        if *after != *before {
            let changed = self.changed_own_entries(domain, before, &after);
            self.lapsing(&changed, |trust| {
                trust.declarations.put(domain, &after, &changed)
            });
        }
        after
    }
}

/// What is held once `new` is taken in. It becomes the newest if it is newer, or `replaces` that.
fn outcome(held: &Held, new: &VerifiedDeclaration, replaces: bool) -> (Held, Declared) {
    if replaces || held.is_older_than(&new.declaration) {
        let after = Held::new(new.clone(), held.under_newer(new));
        return (after, Declared::Accepted);
    }
    let newest = held.as_of();
    (
        held.with_narrowing(held.with_stale(new)),
        Declared::Stale { newest },
    )
}

/// The unexpired entries of `held` for every domain but `domain`.
fn others(held: &Held, domain: &Domain, now: Timestamp) -> Vec<TrustedDomain> {
    held.to_repeat()
        .filter(|other| other.domain() != domain && now < other.expires_at())
        .collect()
}
