//! Trust in other domains: declarations, mapping tables and settings (DEL-005).

use csb_envelope::{Domain, MappingTable, Quoted, Refusal};
use csb_mem::{Event, EventKind};
use csb_trust::{Declaration, Declared, Dropped, TrustUpdate};
use serde_json::json;

use crate::engine::Engine;
use crate::engine::imported::Imported;
use crate::engine::loggable::Loggable;
use crate::engine::state::instructions::Reliance;
use crate::engine::statements::Came;

impl Engine<'_> {
    pub(crate) fn take_declaration(
        &mut self,
        declaration: &Declaration,
        came: Came,
    ) -> Result<Imported, Refusal> {
        let (domain, directory) = (declaration.domain(), self.state.directory().clone());
        let statement = Loggable::Declaration(declaration.clone());
        let at = self.time_to_judge(&statement, came);
        let update = self
            .state
            .trust
            .import_declaration(declaration, &directory, at)?;
        let mut imported = Imported::new("trust_declaration", update.to_string());
        if update.declared == Some(Declared::Accepted) || update.changes_trust() {
            self.note(EventKind::Trust, "declaration", |event| {
                let event = event.by(update.verified.signer().owner());
                let event = event.with("domain", domain.as_str());
                event.with("declaration", json!(declaration))
            });
            self.review_reliant(match domain == self.state.trust.local_domain() {
                true => Reliance::Trust,
                false => Reliance::IndirectTrust,
            });
            if domain == self.state.trust.local_domain() {
                self.remind_of_trust();
                self.log(&statement, update.verified.signer().owner(), came);
            }
        } else {
            imported = imported.unchanged();
            // It may name a withdrawal that only another follower has a use for.
            if domain == self.state.trust.local_domain() && update.declared.is_some() {
                self.log(&statement, update.verified.signer().owner(), came);
            }
            if update.declared.is_none() && !update.withheld.is_empty() {
                declaration.check_begun(self.state.directory(), self.now)?;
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
            Some(Declared::Stale { newest, .. }) if newest > dated && update.added.is_empty() => warnings.push(format!(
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
        if domain == self.state.trust.local_domain() {
            let sources = update.added.iter().chain(&update.changed);
            warnings.extend(sources.filter_map(|it| self.state.trust.table_warning(it, self.now)));
        }
        warnings
    }

    pub(crate) fn take_table(&mut self, table: &MappingTable) -> Result<Imported, Refusal> {
        let (source, id) = (table.source_domain(), Quoted::new(table.id()));
        let earlier = self.state.trust.table_for(source, self.now);
        self.state.trust.import_table(table.clone())?;
        self.follow_trust_change("scope_mapping", source, |event| {
            event.with("table", json!(table))
        });

        let mut warnings = table.warnings();
        let functions = table.rules().iter().filter_map(|rule| rule.function());
        let missing = functions.filter(|name| !self.state.functions.contains(name));
        warnings.extend(missing.map(|name| {
            format!(
                "no function {} is registered in this process, so its rule denies",
                Quoted::new(name)
            )
        }));
        let mut summary = format!("took the mapping table {id} for {source}");
        let named = self.state.trust.named_table(source, self.now);
        if let Some(named) = named.filter(|named| named != table.id()) {
            warnings.push(format!(
                "it is not in force: the declaration names another table for {source}; give this one the `id` {}, or declare that domain again with the table {id}",
                Quoted::new(&named)
            ));
        } else if let Some(earlier) = earlier.filter(|earlier| **earlier != *table) {
            summary += &format!(
                ", in place of all the rules of the earlier {}",
                Quoted::new(earlier.id())
            );
        }
        let imported = Imported::new("scope_mapping", summary);
        Ok(warnings.into_iter().fold(imported, Imported::with_warning))
    }

    /// Drops the declarations and confirmations whose key is discredited. Returns whether there
    /// were any, and leaves it to the caller to review the instructions.
    pub(crate) fn drop_discredited_trust(&mut self) -> bool {
        let directory = self.state.directory().clone();
        let dropped = self.state.trust.drop_discredited(&directory);
        for domain in &dropped.declarations {
            self.note(EventKind::Trust, "declaration_dropped", |event| {
                event.with("domain", domain.as_str())
            });
        }
        for (source, scope) in &dropped.confirmations {
            self.note(EventKind::Trust, "confirmation_dropped", |event| {
                let event = event.with("domain", source.as_str());
                event.with("source_scope", scope.as_str())
            });
        }
        if dropped
            .declarations
            .contains(self.state.trust.local_domain())
        {
            self.remind_of_trust();
        }
        dropped != Dropped::default()
    }

    /// Records a change to the trust in `domain`, and reviews the instructions from other domains.
    pub(crate) fn follow_trust_change(
        &mut self,
        what: &str,
        domain: &Domain,
        describe: impl FnOnce(Event) -> Event,
    ) {
        self.note(EventKind::Trust, what, |event| {
            describe(event.with("domain", domain.as_str()))
        });
        self.review_reliant(Reliance::Trust);
    }
}
