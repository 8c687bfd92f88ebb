//! Other domains: introductions, declarations, settings and mappings (DEL-005).

use std::collections::BTreeMap;

use csb_envelope::{Did, Domain, Level, Refusal, Scope, Scopes, Timestamp};
use csb_mem::EventKind;
use csb_sig::{Identity, Token};
use csb_trust::{
    Assessment, Declaration, DeclarationDraft, DomainSettings, Introduction, MappingDecision,
    Trust, TrustedDomain, Unconfirmed,
};
use serde_json::json;

use crate::engine::domain_view::DomainView;
use crate::engine::imported::Imported;
use crate::engine::statements::Came;
use crate::error::Error;
use crate::node::Node;

impl Node {
    /// Declares, as an Origin, trust in one more domain, or new terms for one.
    ///
    /// The result lists every domain that this node has declared, and counts at each executor that
    /// [imports](Self::import) it. What another Origin has declared unseen stays. Of the other domains, it
    /// brings back none that another Origin has withdrawn.
    pub fn declare(&self, trusted: TrustedDomain) -> Result<Declaration, Error> {
        self.redeclare(|trust, origin, now| trust.sign_trust(origin, trusted, now))
    }

    /// Like [`declare`](Self::declare), for a whole list that a person wrote in §5.2.3's shape.
    ///
    /// It is refused unless it lists every domain that is trusted now, so it withdraws none.
    pub fn declare_draft(&self, draft: &DeclarationDraft) -> Result<Declaration, Error> {
        self.redeclare(|trust, origin, now| trust.sign_draft(origin, draft, now))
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
        let identity = self.identity()?;
        // Signed under the lock, so that two changes at once cannot each drop the other.
        self.write_widening(|engine| {
            let declaration = sign(&engine.state.trust, &identity, engine.now)?;
            engine.take_declaration(&declaration, Came::Now)?;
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
        self.decide_mapping(executor, MappingDecision::confirm(source, scope, target))
    }

    /// Like [`confirm_mapping`](Self::confirm_mapping), but stops the instructions that wait
    /// or rest on the mapping. The scope does not map again until the Origin confirms it.
    pub fn decline_mapping(
        &self,
        executor: Option<&Did>,
        source: &Domain,
        scope: &Scope,
    ) -> Result<Token, Error> {
        self.decide_mapping(executor, MappingDecision::decline(source, scope))
    }

    fn decide_mapping(
        &self,
        executor: Option<&Did>,
        decision: MappingDecision,
    ) -> Result<Token, Error> {
        let (identity, decision) = (self.identity()?, decision.with_executor(executor));
        let is_for_this_node = executor.is_none_or(|executor| executor == self.did());
        self.write_widening(|engine| {
            let trust = &mut engine.state.trust;
            let token = trust.sign_decision(&identity, &decision, engine.now)?;
            // An Origin's own home has a table only if it also executes. A decline needs none.
            let has_table = trust
                .table_for(decision.source_domain(), engine.now)
                .is_some();
            if is_for_this_node && (has_table || decision.target().is_none()) {
                engine.take_mapping_decision(&token, Came::Now)?;
            } else {
                engine.note(EventKind::Decision, MappingDecision::KIND, |event| {
                    event.with_token(token.as_str()).with("signed_only", true)
                });
            }
            if executor != Some(self.did()) {
                engine.log_token(&token, self.did(), Came::Now);
            }
            Ok(token)
        })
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

    /// One of [`domains`](Self::domains), if it is among them. It searches for that one path alone.
    pub fn domain(&self, domain: &Domain) -> Result<Option<DomainView>, Error> {
        let unconfirmed = self.unconfirmed_mappings()?;
        let survey = self.read(|state| state.survey(self.now()))?;
        Ok(survey
            .known
            .get(domain)
            .map(|domain| survey.view_of(domain, &unconfirmed)))
    }

    /// The mappings that pending instructions wait on, by domain. An Origin settles each with
    /// [`confirm_mapping`](Self::confirm_mapping) or [`decline_mapping`](Self::decline_mapping).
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
        Ok(self.read(|state| Introduction::of(state.directory(), &state.trust, self.now()))??)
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
