//! Other domains: introductions, declarations, settings and mappings (DEL-005).

use std::collections::BTreeMap;

use csb_envelope::{Did, Domain, Level, Quoted, Refusal, Scope, Scopes, Timestamp};
use csb_mem::EventKind;
use csb_sig::{Identity, Statement, Token};
use csb_trust::{Assessment, Declaration, DomainSettings, Trust, TrustedDomain, Unconfirmed};
use serde_json::json;

use crate::engine::domain_view::DomainView;
use crate::engine::imported::Imported;
use crate::engine::introduction::Introduction;
use crate::engine::statements::choices::check_origin;
use crate::engine::statements::mappings::{MAPPING_DECISION, MILLISECOND, check_not_wildcard};
use crate::error::Error;
use crate::node::Node;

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
        self.write_widening(|engine| {
            let declaration = sign(&engine.state.trust, &identity, engine.now)?;
            engine.take_declaration(&declaration)?;
            Ok(declaration)
        })
    }

    /// Changes the operator's settings for a foreign domain, such as its sandbox level.
    pub fn configure_domain(
        &self,
        domain: &Domain,
        change: impl FnOnce(DomainSettings) -> DomainSettings,
    ) -> Result<DomainSettings, Error> {
        self.write_widening(|engine| {
            let settings = change(engine.state.trust.settings(domain));
            engine.state.trust.set_settings(domain, settings)?;
            engine.follow_trust_change("settings", domain, |event| {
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
        Ok(self.read(|state| state.explain(domain, scopes, level, self.now()))??)
    }

    /// Signs this Origin's word that `source`'s `scope` means `target` here, for `executor` to
    /// [import](Self::import). The instructions that wait on it then go ahead.
    ///
    /// With no `executor`, it counts at any executor of this domain that anyone hands it to.
    pub fn confirm_mapping(
        &self,
        executor: Option<&Did>,
        source: &Domain,
        scope: &Scope,
        target: &Scope,
    ) -> Result<Token, Error> {
        self.decide_mapping(executor, source, scope, Some(target))
    }

    /// Like [`confirm_mapping`](Self::confirm_mapping), but stops the instructions that wait
    /// or rest on the mapping. The scope does not map again until the Origin confirms it.
    pub fn decline_mapping(
        &self,
        executor: Option<&Did>,
        source: &Domain,
        scope: &Scope,
    ) -> Result<Token, Error> {
        self.decide_mapping(executor, source, scope, None)
    }

    fn decide_mapping(
        &self,
        executor: Option<&Did>,
        source: &Domain,
        scope: &Scope,
        target: Option<&Scope>,
    ) -> Result<Token, Error> {
        let executor_or_self = executor.unwrap_or(self.did());
        check_origin(self.did(), executor_or_self, "decide a mapping")?;
        target.map_or_else(|| check_not_wildcard(scope), |_| Ok(()))?;
        // This home's clock may have gone back since the last decision. A decline counts at any
        // date, so it is dated after that one. A confirmation cannot be, so it names that date.
        let last = self.read(|state| state.settings().decided_or_signed(source, scope))?;
        let now = self.now();
        let ahead = last.filter(|date| *date > now);
        let rank = ahead.map_or(now, |date| date + MILLISECOND);
        let (dated, replaces) = match target {
            Some(_) => (now, ahead),
            None => (rank, None),
        };
        let claims = [
            ("aud", json!(executor)),
            ("source_domain", json!(source)),
            ("source_scope", json!(scope)),
            ("target_scope", json!(target)),
            ("replaces", json!(replaces)),
        ];
        let token = Statement::sign(&self.identity()?, MAPPING_DECISION, claims, dated)?;
        self.write_widening(|engine| {
            engine.state.settings.edit(|settings| {
                let dates = settings.mappings_signed.entry(source.clone()).or_default();
                dates.insert(scope.clone(), rank);
            });

            // An Origin's own home has a table only if it also executes. A decline needs none.
            let has_table = engine.state.trust.table_for(source, engine.now).is_some();
            if (has_table || target.is_none()) && executor_or_self == self.did() {
                return engine.take_mapping_decision(&token).map(drop);
            }
            engine.note(EventKind::Decision, MAPPING_DECISION, |event| {
                event.with_token(token.as_str()).with("signed_only", true)
            });
            Ok(())
        })?;
        Ok(token)
    }

    /// Every foreign domain that this node has a key, declaration, table, setting or block for.
    pub fn domains(&self) -> Result<Vec<DomainView>, Error> {
        let unconfirmed = self.unconfirmed_mappings()?;
        let survey = self.read(|state| state.survey(self.now()))?;
        Ok(survey
            .known
            .iter()
            .map(|domain| survey.view_of(domain, &unconfirmed))
            .collect())
    }

    /// One of [`domains`](Self::domains), if it is among them.
    #[doc(hidden)]
    pub fn domain(&self, domain: &Domain) -> Result<Option<DomainView>, Error> {
        let unconfirmed = self.unconfirmed_mappings()?;
        let survey = self.read(|state| state.survey(self.now()))?;
        Ok(survey
            .known
            .get(domain)
            .map(|domain| survey.view_of(domain, &unconfirmed)))
    }

    /// The mappings that pending instructions wait on, by domain.
    #[doc(hidden)]
    pub fn unconfirmed_mappings(&self) -> Result<Vec<Unconfirmed>, Error> {
        self.catch_up()?;
        let (mut distinct, mut next) = (BTreeMap::new(), Some(0));
        while let Some(after) = next {
            let (found, rest) = self.read(|state| state.unconfirmed_after(after, self.now()))?;
            for open in found {
                let key = (open.source_domain().clone(), open.scope().clone());
                distinct.entry(key).or_insert(open);
            }
            next = rest;
        }
        Ok(distinct.into_values().collect())
    }

    /// Introduces this node's domain, as far as this node knows it.
    ///
    /// Agents that were pinned here rather than [endorsed](Self::endorse) are left out, since no
    /// other domain could check their documents.
    pub fn introduction(&self) -> Result<Introduction, Error> {
        Ok(self.read(|state| Introduction::of(state, self.now()))??)
    }

    /// Pins the Origins of `introduction`, and takes in what they have signed.
    ///
    /// The caller names the `domain` that it expects, so that a partner's file cannot pin an
    /// Origin of some other domain, such as this one. The operator's caps and removals hold: an
    /// Origin that was [unpinned](Self::unpin) is skipped, until its own document is pinned.
    pub fn pin_domain(
        &self,
        domain: &Domain,
        introduction: &Introduction,
    ) -> Result<Imported, Error> {
        self.write_widening(|engine| engine.pin_domain(domain, introduction))
    }
}
