//! Signing declarations, and taking them in.

use std::sync::Arc;
use std::time::Duration;

use csb_envelope::json::Object;
use csb_envelope::{Code, Domain, Quoted, Refusal, Timestamp};
use csb_sig::{Directory, Identity, KeyRef};
use serde_json::json;

use crate::decision::check_origin;
use crate::declaration::Removals;
use crate::held::Held;
use crate::{
    Declaration, DeclarationDraft, Declared, Trust, TrustUpdate, TrustedDomain, VerifiedDeclaration,
};

impl Trust {
    /// Verifies a declaration of any domain, takes it in, and says what changed.
    ///
    /// What it withdraws or narrows holds at once, even if it is dated ahead or is not the newest,
    /// and until an Origin chooses new terms for that domain. One that is dated ahead gives nothing.
    /// What two Origins declare without having seen each other's declaration counts in either order.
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
            (before.with_early(&verified, now), None)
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
    ///
    /// With a domain's newest declaration all its trust falls, and with an older one the entries
    /// that stayed from it.
    pub fn drop_declarations(&mut self, mut unwanted: impl FnMut(&KeyRef) -> bool) -> Vec<Domain> {
        let signers = self.declarations.signers();
        let fallen: Vec<_> = signers.filter(|(_, key)| unwanted(key)).collect();
        for (domain, key) in &fallen {
            let before = self.declarations.held(domain);
            self.store(domain, &before, before.without(key));
        }
        let mut dropped: Vec<_> = fallen.into_iter().map(|(domain, _)| domain).collect();
        dropped.dedup();
        dropped
    }

    /// Signs the local domain's next declaration: the domains that it trusts now, and `trusted`.
    pub fn sign_trust(
        &self,
        origin: &Identity,
        trusted: TrustedDomain,
        now: Timestamp,
    ) -> Result<Declaration, Refusal> {
        self.check_declarable(&trusted)?;
        self.sign_next(origin, Object::new(), now, |held, issued_at| {
            let mut entries = others(held, trusted.domain(), now);
            entries.push(trusted.with_declared_at(issued_at));
            entries
        })
    }

    /// Signs the local domain's next declaration, with the list that a person wrote in `draft`.
    ///
    /// So that none is cut off by mistake, a draft is refused unless it lists every domain that is
    /// trusted now. An entry that has expired is refused too.
    pub fn sign_draft(
        &self,
        origin: &Identity,
        draft: &DeclarationDraft,
        now: Timestamp,
    ) -> Result<Declaration, Refusal> {
        let local = &self.local;
        check_origin(origin.did(), local, "declare trust")?;
        if draft.domain != *local {
            return Err(Refusal::malformed(
                format!(
                    "`from_domain` is {}, and this domain is {local}",
                    draft.domain
                ),
                format!("Write \"{local}\" there, or have an Origin of that domain sign it."),
            ));
        }
        for entry in &draft.trusted {
            self.check_declarable(entry)?;
            check_unexpired(entry, now)?;
        }
        let place =
            |domain: &Domain| (draft.trusted).binary_search_by(|entry| entry.domain().cmp(domain));
        let held = self.declarations.held(local);
        let mut current = held.entries().filter(|entry| now < entry.expires_at());
        if let Some(left_out) = current.find(|entry| place(entry.domain()).is_err()) {
            return Err(Refusal::malformed(
                format!(
                    "`trusted_domains` leaves out {}, which is trusted now",
                    left_out.domain()
                ),
                format!(
                    "Add {} to the list, or withdraw that domain first.",
                    left_out.to_json()
                ),
            ));
        }
        self.sign_next(origin, draft.names.clone(), now, |held, issued_at| {
            let chosen_now = |entry: &TrustedDomain| entry.clone().with_declared_at(issued_at);
            let mut entries: Vec<_> = draft.trusted.iter().map(chosen_now).collect();
            // Terms that are only repeated keep their date, and so undo no other Origin's withdrawal.
            for repeated in held.to_repeat() {
                let listed = place(repeated.domain())
                    .ok()
                    .and_then(|at| entries.get_mut(at));
                if let Some(listed) = listed.filter(|listed| listed.has_terms_of(&repeated)) {
                    *listed = repeated;
                }
            }
            entries
        })
    }

    /// Signs a declaration that may give trust. `entries` gets what is held, and the new date.
    fn sign_next(
        &self,
        origin: &Identity,
        mut members: Object,
        now: Timestamp,
        entries: impl FnOnce(&Held, Timestamp) -> Vec<TrustedDomain>,
    ) -> Result<Declaration, Refusal> {
        let held = self.declarations.held(&self.local);
        // Executors take no trust from a declaration dated far ahead, so this one goes back to `now`.
        let replaces = held.is_far_ahead(now).then(|| held.as_of());
        let issued_at = replaces.map_or(held.next_issued_at(now), |_| now);
        members.extend(replaces.map(|date| ("replaces".into(), json!(date))));
        let entries = entries(&held, issued_at);
        let removals = held.removals_beside(&entries);
        sign_with_removals(origin, entries, &removals, issued_at, members)
    }

    fn check_declarable(&self, trusted: &TrustedDomain) -> Result<(), Refusal> {
        if *trusted.domain() == self.local {
            return Err(Refusal::malformed(
                format!("{} is the Origin's own domain", self.local),
                "Name the other domain, whose agents are to instruct here.",
            ));
        }
        match trusted.table_id().filter(|id| id.trim() != *id) {
            Some(id) => Err(Refusal::malformed(
                format!(
                    "the table id {} starts or ends with a space",
                    Quoted::new(id)
                ),
                "Remove the space.",
            )),
            None => Ok(()),
        }
    }

    /// Signs the local domain's next declaration: the domains that it trusts now, but for `domain`.
    pub fn sign_withdrawal(
        &self,
        origin: &Identity,
        domain: &Domain,
        now: Timestamp,
    ) -> Result<Declaration, Refusal> {
        let held = self.declarations.held(&self.local);
        let (entries, issued_at) = (others(&held, domain, now), held.next_issued_at(now));
        let mut removals = held.removals_beside(&entries);
        removals.note(domain, issued_at);
        sign_with_removals(origin, entries, &removals, issued_at, Object::new())
    }

    /// The local domain's entries as far as they count, expired or not. Beside the newest
    /// declaration, another may have added, withdrawn or narrowed some.
    pub fn local_entries(&self) -> Vec<TrustedDomain> {
        let held = self.declarations.held(&self.local);
        held.entries().cloned().collect()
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
        return (held.under_newer(new), Declared::Accepted);
    }
    let newest = held.as_of();
    (held.with_stale(new), Declared::Stale { newest })
}

/// If `removals` do not fit, the list is signed as a whole one, which withdraws no less.
fn sign_with_removals(
    origin: &Identity,
    entries: Vec<TrustedDomain>,
    removals: &Removals,
    issued_at: Timestamp,
    members: Object,
) -> Result<Declaration, Refusal> {
    let mut all = removals.to_members(issued_at);
    all.extend(members.clone());
    match Declaration::sign_with(origin, entries.iter().cloned(), issued_at, all) {
        Err(refusal) if refusal.code() == Code::TooLarge => {
            Declaration::sign_with(origin, entries, issued_at, members)
        }
        signed => signed,
    }
}

fn check_unexpired(entry: &TrustedDomain, now: Timestamp) -> Result<(), Refusal> {
    let (domain, end) = (entry.domain(), entry.expires_at());
    if now < end {
        return Ok(());
    }
    let example = Timestamp::from_secs(now.as_secs()) + Duration::from_secs(30 * 86_400);
    Err(Refusal::malformed(
        format!("the `expires_at` of {domain} is {end}, which has passed"),
        format!(
            "Write a later time, as text or in milliseconds, not seconds. In 30 days it is {}, or \"{example}\".",
            example.as_millis()
        ),
    ))
}

/// The unexpired entries of `held` for every domain but `domain`.
fn others(held: &Held, domain: &Domain, now: Timestamp) -> Vec<TrustedDomain> {
    held.to_repeat()
        .filter(|other| other.domain() != domain && now < other.expires_at())
        .collect()
}
