use std::sync::Arc;

use csb_envelope::{
    Code, Digest, Domain, Mapped, MappingFunctions, MappingTable, Quoted, Refusal, Scope, Timestamp,
};
use csb_table::{Table, Tables};

use crate::decisions::Decisions;
use crate::declarations::Declarations;
use crate::held::Held;
use crate::mappings::Mappings;
use crate::{
    Assessment, ChainFacts, Confirmation, DomainSettings, Policy, VerifiedDeclaration, assess,
};

mod change;
mod deciding;
mod declaring;
mod paths;

pub use change::{Change, EarlierDecisions};
pub use deciding::{Decided, Dropped};
pub use paths::TrustGraph;

/// Everything that one domain knows about others (DEL-005), and so what their chains get there.
///
/// It holds each domain's newest declaration, the mapping tables, the operator's settings and the
/// Origin's decisions on mappings. A method that returns an error has given and taken no authority.
#[derive(Clone, Debug)]
pub struct Trust {
    local: Domain,
    policy: Policy,
    declarations: Declarations,
    mappings: Mappings,
    decisions: Decisions,
    settings: Table<Domain, DomainSettings>,
}

/// What [`Trust::declare`] did with a declaration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a stale declaration may give no trust"]
#[expect(clippy::exhaustive_enums, reason = "a host must handle every outcome")]
pub enum Declared {
    /// It has become its domain's newest.
    Accepted,
    /// It is no newer than one already seen, so it gave only what the signers of newer ones had
    /// not seen. What it withdrew is withdrawn.
    #[non_exhaustive]
    Stale {
        /// The date of the newest that was seen.
        newest: Timestamp,
    },
}

impl Trust {
    /// The view from `local`, in memory, which trusts nobody yet.
    pub fn new(local: Domain, policy: Policy) -> Self {
        Self::in_tables(local, policy, &Tables::in_memory())
    }

    /// The view from `local` that is in `tables`, under the letter `t`. The policy may differ from
    /// one opening to the next, but `local` must not.
    pub fn in_tables(local: Domain, policy: Policy, tables: &Tables) -> Self {
        let part = tables.part(b't');
        Self {
            local,
            policy,
            declarations: Declarations::in_tables(part),
            mappings: Mappings::in_tables(part),
            decisions: Decisions::in_tables(part),
            settings: part.table(8),
        }
    }

    /// What a verified chain gets here at `now`, and why. It changes nothing, so call it again to
    /// recheck an instruction that is running.
    ///
    /// It refuses with `trust_insufficient` (no path, or too long a lifetime), `chain_limit` (only
    /// paths past a limit) or `scope_violation` (the table denies a scope).
    pub fn assess(
        &self,
        chain: &ChainFacts<'_>,
        functions: &MappingFunctions,
        now: Timestamp,
    ) -> Result<Assessment, Refusal> {
        assess::chain(self, chain, functions, now)
    }

    /// Takes a mapping table, in place of any with the same source domain and id. A confirmation
    /// lapses for good once another table is in force. Show the operator the table's
    /// [`warnings`](MappingTable::warnings).
    pub fn import_table(&mut self, table: MappingTable) -> Result<(), Refusal> {
        if table.target_domain() != &self.local {
            return Err(Refusal::new(
                Code::WrongAudience,
                format!(
                    "the mapping table {} is for {}, and this domain is {}",
                    Quoted::new(table.id()),
                    table.target_domain(),
                    self.local,
                ),
                "Make `target_domain` this domain and `source_domain` the foreign one.",
            ));
        }
        let source = table.source_domain().clone();
        if self.mappings.find(&source, None) != Some(table.digest()) {
            self.lapsing(&[&source], |trust| trust.mappings.put(Arc::new(table)));
        }
        Ok(())
    }

    /// Removes a table and its confirmations. Returns whether there was one.
    pub fn remove_table(&mut self, source: &Domain, id: &str) -> bool {
        let found = self.mappings.find(source, Some(id)).is_some();
        if found {
            self.lapsing(&[source], |trust| trust.mappings.retire(source, id, None));
        }
        found
    }

    /// Replaces the operator's settings for a foreign domain.
    pub fn set_settings(
        &mut self,
        domain: &Domain,
        settings: DomainSettings,
    ) -> Result<(), Refusal> {
        if domain == &self.local {
            return Err(Refusal::malformed(
                format!("{domain} is this domain, which is never sandboxed or lowered"),
                "Name a foreign domain.",
            ));
        }
        if self.settings(domain) != settings {
            self.put_settings(domain.clone(), settings);
        }
        Ok(())
    }

    /// Records the Origin's decision that `source`'s `scope` maps to `target`, which must be a
    /// name that the table in force gives it.
    ///
    /// It checks no signature, and is for a host that has asked the Origin itself. Give a signed
    /// decision to [`decide`](Self::decide).
    ///
    /// It settles `auto_map: false` and a disagreeing tie, which stays restricted, and lifts a
    /// [decline](Self::declined).
    pub fn confirm(
        &mut self,
        source: &Domain,
        scope: &Scope,
        target: &Scope,
        functions: &MappingFunctions,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let refusal = |reason| {
            let next_step =
                "Confirm a mapping that the table gives, or import a table that gives this one.";
            Refusal::new(Code::ScopeViolation, reason, next_step)
        };
        let table = self
            .table_for(source, now)
            .ok_or_else(|| refusal(format!("no mapping table is in force for {source}")))?;
        match table.map(scope, functions) {
            Mapped::Matched(found) if found.targets().contains(target) => {}
            Mapped::Kept if scope == target => {}
            Mapped::Denied(denial) => return Err(denial),
            _ => {
                return Err(refusal(format!(
                    "no rule of the mapping table {} maps {} to {}",
                    Quoted::new(table.id()),
                    Quoted::new(scope),
                    Quoted::new(target),
                )));
            }
        }
        self.mappings
            .confirm(Confirmation::new(&table, scope, target));
        Ok(())
    }

    /// Takes back a confirmation. Returns whether there was one.
    pub fn withdraw_confirmation(&mut self, source: &Domain, scope: &Scope) -> bool {
        let found = self.confirmation(source, scope).is_some();
        if found {
            self.mappings.unconfirm(source, scope);
        }
        found
    }

    /// The domain whose view this is.
    pub fn local_domain(&self) -> &Domain {
        &self.local
    }

    /// The numbers in force.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The newest declaration of `domain`, unless it was dropped. Entries of another Origin that its
    /// signer had not seen may be in force beside it.
    pub fn declaration(&self, domain: &Domain) -> Option<VerifiedDeclaration> {
        self.declarations.held(domain).newest.clone()
    }

    /// Each domain's newest declaration, in the order of the domains.
    pub fn declarations(&self) -> impl Iterator<Item = VerifiedDeclaration> {
        let all = self.declarations.all();
        all.filter_map(|(_, held)| held.newest.clone())
    }

    /// The table that counts for `source` at `now`: the one that the local declaration names for
    /// it or, where that names none, its newest.
    pub fn table_for(&self, source: &Domain, now: Timestamp) -> Option<Arc<MappingTable>> {
        self.mappings.table(self.digest_for(source, now)?)
    }

    /// A warning for the operator, if `source` has a table here but the local declaration names
    /// one that is missing. The warning is a clause, and says what to do.
    pub fn table_warning(&self, source: &Domain, now: Timestamp) -> Option<String> {
        let named = self.named_table(source, now)?;
        if self.mappings.find(source, Some(&named)).is_some() {
            return None;
        }
        let newest = self.mappings.table(self.mappings.find(source, None)?)?;
        let (named, newest) = (Quoted::new(&named), Quoted::new(newest.id()));
        Some(format!(
            "no table is in force for {source}: the declaration names {named}, and the table here is {newest}; \
             import the table with \"id\": {named}, or declare the domain again with no `scope_mapping`"
        ))
    }

    /// Every table, by source domain and then oldest first.
    pub fn tables(&self) -> impl Iterator<Item = Arc<MappingTable>> {
        self.mappings.all()
    }

    /// The operator's settings for `domain`.
    pub fn settings(&self, domain: &Domain) -> DomainSettings {
        self.settings.get(domain).unwrap_or_default()
    }

    /// Every domain whose settings are not the default.
    pub fn all_settings(&self) -> impl Iterator<Item = (Domain, DomainSettings)> {
        self.settings.iter()
    }

    /// The Origin's confirmation for `source`'s `scope`.
    pub fn confirmation(&self, source: &Domain, scope: &Scope) -> Option<Confirmation> {
        self.mappings.confirmation(source, scope)
    }

    /// Every confirmation that has not lapsed, by domain and scope.
    pub fn confirmations(&self) -> impl Iterator<Item = Confirmation> {
        self.mappings.confirmations().into_iter()
    }

    /// The id of the table that the local declaration names for `source`, imported or not.
    /// What other domains name is their own affair.
    pub fn named_table(&self, source: &Domain, now: Timestamp) -> Option<String> {
        let entry = self.declarations.own_entry(source)?;
        let id = entry.table_id().filter(|_| now < entry.expires_at());
        id.map(Into::into)
    }

    fn digest_for(&self, source: &Domain, now: Timestamp) -> Option<Digest> {
        let id = self.named_table(source, now);
        self.mappings.find(source, id.as_deref())
    }

    fn put_settings(&mut self, domain: Domain, settings: DomainSettings) {
        if settings == DomainSettings::default() {
            self.settings.remove(&domain);
        } else {
            self.settings.insert(domain, settings);
        }
    }

    /// Makes a `change` that may put other tables in force for `sources`.
    fn lapsing(&mut self, sources: &[&Domain], change: impl FnOnce(&mut Self)) {
        sources
            .iter()
            .for_each(|source| self.lapse_confirmations(source));
        change(self);
        sources
            .iter()
            .for_each(|source| self.lapse_confirmations(source));
    }

    /// Removes each confirmation whose table is not in force, so that none counts again when its
    /// table is back. A table that the declaration names is its own, even once the entry has expired.
    fn lapse_confirmations(&mut self, source: &Domain) {
        let given = self.mappings.confirmations_for(source);
        if given.is_empty() {
            return;
        }
        let in_force = self.digest_for(source, Timestamp::default());
        for lapsed in given.iter().filter(|given| Some(given.table()) != in_force) {
            self.withdraw_confirmation(source, lapsed.scope());
        }
    }

    /// The domains for which the local declaration says something else, if `domain` is the local one.
    fn changed_own_entries<'a>(
        &self,
        domain: &Domain,
        before: &'a Held,
        after: &'a Held,
    ) -> Vec<&'a Domain> {
        if *domain != self.local {
            return Vec::new();
        }
        let gone = before
            .entries()
            .filter(|old| after.entry(old.domain()).is_none());
        let new = after
            .entries()
            .filter(|new| before.entry(new.domain()) != Some(new));
        gone.chain(new).map(|entry| entry.domain()).collect()
    }
}
