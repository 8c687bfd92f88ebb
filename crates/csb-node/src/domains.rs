//! Trust in other domains: declarations, mapping tables and settings (DEL-005).

use std::time::Duration;

use csb_envelope::{Did, Domain, Level, MappingTable, Quoted, Refusal, Scopes, Timestamp};
use csb_mem::{Event, EventKind};
use csb_sig::Identity;
use csb_trust::{
    Assessment, ChainFacts, Declaration, Declared, DomainSettings, Trust, TrustUpdate,
    TrustedDomain,
};
use serde_json::json;

use crate::conflicts::check_origin;
use crate::state::Reliance;
use crate::step::Step;
use crate::{Error, Imported, Node};

impl Node {
    /// Declares, as an Origin, trust in one more domain, or new terms for one.
    ///
    /// The result lists every domain that this node has declared, and replaces the earlier
    /// declaration at each executor that [imports](Self::import) it. Of the other domains, it
    /// brings back none that another Origin has withdrawn.
    pub fn declare(&self, trusted: TrustedDomain) -> Result<Declaration, Error> {
        if self.did().is_in(trusted.domain()) {
            return Err(Error::Refused(Refusal::malformed(
                format!("{} is this node's own domain", trusted.domain()),
                "Name the other domain, whose agents are to instruct here.",
            )));
        }
        if let Some(id) = trusted.table_id().filter(|id| id.trim() != *id) {
            return Err(Error::Refused(Refusal::malformed(
                format!(
                    "the table id {} starts or ends with a space",
                    Quoted::new(id)
                ),
                "Remove the space.",
            )));
        }
        self.redeclare(|trust, origin, now| trust.sign_trust(origin, trusted, now))
    }

    /// Like [`declare`](Self::declare), leaving `domain` out. Wherever the result is imported, the
    /// domain stays out until an Origin declares that very domain again.
    pub fn withdraw(&self, domain: &Domain) -> Result<Declaration, Error> {
        self.redeclare(|trust, origin, now| trust.sign_withdrawal(origin, domain, now))
    }

    fn redeclare(
        &self,
        sign: impl FnOnce(&Trust, &Identity, Timestamp) -> Result<Declaration, Refusal>,
    ) -> Result<Declaration, Error> {
        check_origin(self.did(), self.did(), "declare trust")?;
        let identity = self.identity()?;
        // Signed under the lock, so that two changes at once cannot each drop the other.
        self.write(|step| {
            let declaration = sign(&step.state.trust, &identity, step.now)?;
            step.take_declaration(&declaration)?;
            Ok(declaration)
        })
    }

    /// Changes the operator's settings for a foreign domain, such as its sandbox level.
    pub fn configure_domain(
        &self,
        domain: &Domain,
        change: impl FnOnce(DomainSettings) -> DomainSettings,
    ) -> Result<DomainSettings, Error> {
        self.write(|step| {
            let settings = change(step.state.trust.settings(domain));
            step.state.trust.set_settings(domain, settings)?;
            step.change_trust("settings", domain, |event| {
                event.with("settings", json!(settings))
            });
            Ok(settings)
        })
    }

    /// What a chain from `domain` that asks for `scopes` at `level` would get here, and why.
    ///
    /// Where it would be refused, so is this call, with the same refusal.
    pub fn explain(
        &self,
        domain: &Domain,
        scopes: &Scopes,
        level: Level,
    ) -> Result<Assessment, Error> {
        self.write(|step| step.explain(domain, scopes, level))
    }
}

impl Step<'_> {
    pub(crate) fn take_declaration(
        &mut self,
        declaration: &Declaration,
    ) -> Result<Imported, Refusal> {
        let (domain, state) = (declaration.domain(), &mut *self.state);
        let update = state
            .trust
            .import_declaration(declaration, &state.directory, self.now)?;
        let mut imported = Imported::new("trust_declaration", update.to_string());
        if update.declared == Some(Declared::Accepted) || update.changes_trust() {
            self.note(EventKind::Trust, "declaration", |event| {
                let event = event.by(update.verified.signer().owner());
                let event = event.with("domain", domain.as_str());
                event.with("declaration", json!(declaration))
            });
            self.review([match domain == self.state.trust.local_domain() {
                true => Reliance::Trust,
                false => Reliance::IndirectTrust,
            }]);
        } else {
            imported = imported.unchanged();
            if update.declared.is_none() && !update.withheld.is_empty() {
                declaration.check_begun(&self.state.directory, self.now)?;
            }
        }
        let warnings = self.declaration_warnings(&update).into_iter();
        Ok(warnings.fold(imported, Imported::with_warning))
    }

    /// Where what is in force differs from what the declaration says.
    fn declaration_warnings(&self, update: &TrustUpdate) -> Vec<String> {
        let declaration = update.verified.declaration();
        let (domain, dated) = (declaration.domain(), declaration.issued_at());
        let mut warnings = Vec::new();
        match update.declared {
            None => warnings.push(format!(
                "it is dated {dated}, ahead of this clock, so only what it takes away counts; correct the clock that is wrong"
            )),
            Some(Declared::Stale { .. }) if self.state.trust.declaration(domain).is_none() => {
                warnings.push(format!(
                    "it is not in force: the declaration of {domain} fell with the key that signed it, so its Origin must sign a new one"
                ));
            }
            Some(Declared::Stale { newest, .. }) if newest > dated => warnings.push(format!(
                "a newer declaration of {domain}, from {newest}, stays in force"
            )),
            Some(_) => warnings.extend(update.withheld_names().map(|names| {
                format!(
                    "another declaration has withdrawn or narrowed the trust in {names}, and that holds; to undo it, an Origin must declare each such domain again"
                )
            })),
        }
        if update.declared == Some(Declared::Accepted) {
            let entries = declaration.trusted_domains().iter();
            let expired = entries.filter(|entry| entry.expires_at() <= self.now);
            warnings.extend(expired.map(|entry| {
                format!(
                    "its trust in {} expired at {}",
                    entry.domain(),
                    entry.expires_at()
                )
            }));
        }
        warnings
    }

    pub(crate) fn take_table(&mut self, table: &MappingTable) -> Result<Imported, Refusal> {
        let (source, id) = (table.source_domain(), Quoted::new(table.id()));
        self.state.trust.import_table(table.clone())?;
        self.change_trust("scope_mapping", source, |event| {
            event.with("table", json!(table))
        });

        let mut warnings = table.warnings();
        let functions = table.rules().iter().filter_map(|rule| rule.function());
        let missing = functions.filter(|name| !self.node.functions.contains(name));
        warnings.extend(missing.map(|name| {
            format!(
                "no function {} is registered in this process, so its rule denies",
                Quoted::new(name)
            )
        }));
        if self.state.trust.table_for(source, self.now).as_deref() != Some(table) {
            warnings.push(format!(
                "it is not in force: the declaration names another table for {source}"
            ));
        }
        let imported = Imported::new(
            "scope_mapping",
            format!("took the mapping table {id} for {source}"),
        );
        Ok(warnings.into_iter().fold(imported, Imported::with_warning))
    }

    /// Drops the declarations and confirmations whose key is discredited. Returns whether there
    /// were any, and leaves it to the caller to review the instructions.
    pub(crate) fn drop_discredited_trust(&mut self) -> bool {
        let directory = self.state.directory.clone();
        let dropped = self
            .state
            .trust
            .drop_declarations(|signer| directory.is_discredited(signer));
        for domain in &dropped {
            self.note(EventKind::Trust, "declaration_dropped", |event| {
                event.with("domain", domain.as_str())
            });
        }
        self.drop_discredited_confirmations() || !dropped.is_empty()
    }

    fn explain(
        &self,
        domain: &Domain,
        scopes: &Scopes,
        level: Level,
    ) -> Result<Assessment, Refusal> {
        let origin: [Did; 1] = [format!("{domain}:origin:any").parse()?];
        self.check_blocks(&origin, &[])?;
        self.assess_facts(ChainFacts::new(&origin, level, scopes, Duration::ZERO))
    }

    fn change_trust(&mut self, what: &str, domain: &Domain, describe: impl FnOnce(Event) -> Event) {
        self.note(EventKind::Trust, what, |event| {
            describe(event.with("domain", domain.as_str()))
        });
        self.review([Reliance::Trust]);
    }
}
