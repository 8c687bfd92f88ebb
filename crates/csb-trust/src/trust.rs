use std::collections::BTreeMap;
use std::sync::Arc;

use csb_envelope::{
    Code, Domain, Mapped, MappingFunctions, MappingTable, Quoted, Refusal, Scope, Timestamp,
};

use crate::change::Row;
use crate::graph::{Found, Graph, Search};
use crate::held::{Held, Narrowing};
use crate::tables::Tables;
use crate::{
    Assessment, ChainFacts, Change, Confirmation, DomainSettings, Policy, TrustPath, TrustedDomain,
    VerifiedDeclaration, assess,
};

mod declaring;

/// Everything that one domain knows about others (DEL-005), and so what their chains get there.
///
/// It holds each domain's newest declaration, the mapping tables, the operator's settings and the
/// Origin's confirmations. A method that returns an error has changed nothing.
#[derive(Clone, Debug)]
pub struct Trust {
    local: Domain,
    policy: Policy,
    declarations: BTreeMap<Domain, Held>,
    graph: Graph,
    tables: Tables,
    settings: BTreeMap<Domain, DomainSettings>,
    changes: Option<Vec<Change>>,
}

/// What [`Trust::declare`] did with a declaration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a stale declaration gives no trust"]
#[expect(clippy::exhaustive_enums, reason = "a host must handle every outcome")]
pub enum Declared {
    /// It has become its domain's newest.
    Accepted,
    /// It is no newer than one already seen, so it gave nothing. What it withdrew is withdrawn.
    #[non_exhaustive]
    Stale {
        /// The date of the newest that was seen.
        newest: Timestamp,
    },
}

impl Trust {
    /// The view from `local`, which trusts nobody yet.
    pub fn new(local: Domain, policy: Policy) -> Self {
        Self {
            local,
            policy,
            declarations: BTreeMap::new(),
            graph: Graph::default(),
            tables: Tables::default(),
            settings: BTreeMap::new(),
            changes: None,
        }
    }

    /// Keeps every later change for [`take_changes`](Self::take_changes).
    #[must_use]
    pub fn with_journal(mut self) -> Self {
        self.changes.get_or_insert_default();
        self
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

    /// The shortest path of unexpired declarations from the local domain to `domain` that keeps
    /// to every hop limit.
    pub fn path_to(&self, domain: &Domain, now: Timestamp) -> Result<TrustPath, Refusal> {
        self.path_avoiding(domain, None, now)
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
        if self.tables.find(table.source_domain(), None) != Some(&table) {
            self.commit_and_lapse([Row::Table(Arc::new(table))]);
        }
        Ok(())
    }

    /// Removes a table and its confirmations. Returns whether there was one.
    pub fn remove_table(&mut self, source: &Domain, id: &str) -> bool {
        let found = self.tables.find(source, Some(id)).is_some();
        if found {
            self.commit_and_lapse([Row::TableRemoved {
                domain: source.clone(),
                id: id.into(),
            }]);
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
            self.commit(Row::Settings {
                domain: domain.clone(),
                settings,
            });
        }
        Ok(())
    }

    /// Records the Origin's decision that `source`'s `scope` maps to `target`, which must be a
    /// name that the table in force gives it. The caller has checked that the Origin decided so.
    ///
    /// It settles `auto_map: false` and a disagreeing tie, which stays restricted, and lifts a
    /// [decline](ChainFacts::with_declined).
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
        self.commit(Row::Confirmation(Confirmation::new(table, scope, target)));
        Ok(())
    }

    /// Takes back a confirmation. Returns whether there was one.
    pub fn withdraw_confirmation(&mut self, source: &Domain, scope: &Scope) -> bool {
        let found = self.confirmation(source, scope).is_some();
        if found {
            self.commit(Row::ConfirmationRemoved {
                domain: source.clone(),
                scope: scope.clone(),
            });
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

    /// The newest declaration of `domain`, unless it was dropped.
    pub fn declaration(&self, domain: &Domain) -> Option<&VerifiedDeclaration> {
        self.declarations.get(domain)?.newest.as_ref()
    }

    /// Each domain's newest declaration, in the order of the domains.
    pub fn declarations(&self) -> impl Iterator<Item = &VerifiedDeclaration> {
        self.declarations
            .values()
            .filter_map(|held| held.newest.as_ref())
    }

    /// The table that counts for `source` at `now`: the one that the local declaration names for
    /// it or, where that names none, its newest.
    pub fn table_for(&self, source: &Domain, now: Timestamp) -> Option<&MappingTable> {
        self.tables.find(source, self.named_table(source, now))
    }

    /// Every table, by source domain and then oldest first.
    pub fn tables(&self) -> impl Iterator<Item = &MappingTable> {
        self.tables.all().map(Arc::as_ref)
    }

    /// The operator's settings for `domain`.
    pub fn settings(&self, domain: &Domain) -> DomainSettings {
        self.settings.get(domain).copied().unwrap_or_default()
    }

    /// Every domain whose settings are not the default.
    pub fn all_settings(&self) -> impl Iterator<Item = (&Domain, DomainSettings)> {
        self.settings
            .iter()
            .map(|(domain, settings)| (domain, *settings))
    }

    /// The Origin's confirmation for `source`'s `scope`.
    pub fn confirmation(&self, source: &Domain, scope: &Scope) -> Option<&Confirmation> {
        self.tables.confirmation(source, scope)
    }

    /// Every confirmation that has not lapsed, by domain and scope.
    pub fn confirmations(&self) -> impl Iterator<Item = &Confirmation> {
        self.tables.confirmations()
    }

    /// The changes since the last call, if [`with_journal`](Self::with_journal) is on.
    pub fn take_changes(&mut self) -> Vec<Change> {
        self.changes
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default()
    }

    /// Replays another replica's change, without recording it.
    pub fn apply(&mut self, change: Change) {
        match change.0 {
            Row::Declaration {
                declaration,
                signer,
            } => self.hold(declaration.domain().clone(), |held| {
                held.issued_at = declaration.issued_at();
                held.newest = Some(VerifiedDeclaration {
                    declaration,
                    signer,
                });
            }),
            Row::DeclarationDropped { domain, issued_at } => self.hold(domain, |held| {
                (held.newest, held.issued_at) = (None, issued_at);
            }),
            Row::Narrowing { domain, narrowing } => {
                self.hold(domain, |held| held.narrowing = *narrowing);
            }
            Row::Table(table) => self.tables.put(table),
            Row::TableRemoved { domain, id } => self.tables.retire(&domain, &id, None),
            Row::Settings { domain, settings } if settings == DomainSettings::default() => {
                self.settings.remove(&domain);
            }
            Row::Settings { domain, settings } => {
                self.settings.insert(domain, settings);
            }
            Row::Confirmation(confirmation) => self.tables.confirm(confirmation),
            Row::ConfirmationRemoved { domain, scope } => self.tables.unconfirm(domain, scope),
        }
    }

    /// The changes that, applied in order, rebuild this state in a new `Trust`.
    pub fn snapshot(&self) -> impl Iterator<Item = Change> {
        let declarations = self.declarations.iter().flat_map(|(domain, held)| {
            let newest = match held.newest.clone() {
                Some(VerifiedDeclaration {
                    declaration,
                    signer,
                }) => Row::Declaration {
                    declaration,
                    signer,
                },
                None => Row::DeclarationDropped {
                    domain: domain.clone(),
                    issued_at: held.issued_at,
                },
            };
            let narrowing = (held.narrowing != Narrowing::default()).then(|| Row::Narrowing {
                domain: domain.clone(),
                narrowing: held.narrowing.clone().into(),
            });
            std::iter::once(newest).chain(narrowing)
        });
        let settings = self.all_settings().map(|(domain, settings)| Row::Settings {
            domain: domain.clone(),
            settings,
        });
        declarations
            .chain(self.tables.all().cloned().map(Row::Table))
            .chain(self.confirmations().cloned().map(Row::Confirmation))
            .chain(settings)
            .map(Change)
    }

    /// Like [`path_to`](Self::path_to), with no way to or through a `blocked` domain.
    #[doc(hidden)]
    pub fn path_avoiding(
        &self,
        domain: &Domain,
        blocked: Option<&dyn Fn(&Domain) -> bool>,
        now: Timestamp,
    ) -> Result<TrustPath, Refusal> {
        let (local, max_hops) = (&self.local, self.policy.max_hops());
        let search = Search {
            from: local,
            to: domain,
            now,
            blocked,
        };
        let found = self.graph.search(&search, max_hops);
        if let Some(Found::Path(path)) = found {
            return Ok(path);
        }
        if let Some(Found::TooFar) = found {
            return Err(Refusal::new(
                Code::ChainLimit,
                format!(
                    "every path of trust from {local} to {domain} is longer than {max_hops} hops \
                     or than a declaration's `max_delegation_hops`"
                ),
                "Ask the executor's Origin to declare direct trust in that domain.",
            ));
        }
        let reason = match self.own_entry(domain) {
            _ if blocked.is_some_and(|blocked| blocked(domain)) => {
                format!("{local} has blocked {domain}")
            }
            Some(entry) => format!(
                "the trust of {local} in {domain} expired at {}",
                entry.expires_at()
            ),
            None => format!("no path of unexpired declarations leads from {local} to {domain}"),
        };
        Err(Refusal::new(
            Code::TrustInsufficient,
            reason,
            "Ask the executor's Origin to declare trust in that domain.",
        ))
    }

    /// Only the local declaration can name a table. What other domains name is their own affair.
    pub(crate) fn named_table(&self, source: &Domain, now: Timestamp) -> Option<&str> {
        self.own_entry(source)
            .filter(|entry| now < entry.expires_at())?
            .table_id()
    }

    fn own_entry(&self, domain: &Domain) -> Option<&TrustedDomain> {
        self.declarations.get(&self.local)?.entry(domain)
    }

    fn commit(&mut self, row: Row) {
        let change = Change(row);
        if let Some(changes) = &mut self.changes {
            changes.push(change.clone());
        }
        self.apply(change);
    }

    /// Removes each confirmation whose table is not in force, so that none counts again when its
    /// table is back. A table that the declaration names is its own, even once the entry has expired.
    fn lapse_confirmations(&mut self) {
        let has_lapsed = |given: &&Confirmation| {
            let table = self.table_for(given.source_domain(), Timestamp::default());
            table.map(MappingTable::digest) != Some(given.table())
        };
        let lapsed: Vec<_> = self.confirmations().filter(has_lapsed).cloned().collect();
        for given in lapsed {
            self.withdraw_confirmation(given.source_domain(), given.scope());
        }
    }

    /// Commits `rows`, which may put another table in force.
    fn commit_and_lapse(&mut self, rows: impl IntoIterator<Item = Row>) {
        self.lapse_confirmations();
        rows.into_iter().for_each(|row| self.commit(row));
        self.lapse_confirmations();
    }

    /// Changes what is held of `domain`'s declarations, and keeps the graph in step.
    fn hold(&mut self, domain: Domain, change: impl FnOnce(&mut Held)) {
        let held = self.declarations.entry(domain.clone()).or_default();
        if held.newest.is_some() {
            self.graph.unlink(&domain, held.entries());
        }
        change(held);
        if held.newest.is_some() {
            self.graph.link(&domain, held.entries());
        }
    }
}
