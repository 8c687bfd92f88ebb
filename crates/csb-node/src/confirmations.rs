//! The Origin's signed word on the mappings that a table does not make by itself (§2.4).

use std::sync::Arc;

use csb_envelope::{Code, Did, Domain, Mapped, Quoted, Refusal, Scope, json};
use csb_mem::{Event, EventKind};
use csb_sig::{Statement, Token};
use csb_trust::{Confirmation, Unconfirmed};
use serde_json::json;

use crate::conflicts::check_origin;
use crate::state::{Change, Phase, Reliance, Settings, Task};
use crate::step::Step;
use crate::{Error, HostEventKind, Imported, Node};

pub(crate) const MAPPING_DECISION: &str = "mapping_decision";

impl Node {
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

    /// Like [`confirm_mapping`](Self::confirm_mapping), but refuses the instructions that wait,
    /// and takes back any earlier confirmation.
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
        let claims = [
            ("aud", json!(executor)),
            ("source_domain", json!(source)),
            ("source_scope", json!(scope)),
            ("target_scope", json!(target)),
        ];
        let token = Statement::sign(&self.identity()?, MAPPING_DECISION, claims, self.now())?;
        self.write(|step| {
            // An Origin's own home has a table only if it also executes.
            let has_table = step.state.trust.table_for(source, step.now).is_some();
            if has_table && executor_or_self == self.did() {
                return step.take_mapping_decision(&token).map(drop);
            }
            step.note(EventKind::Decision, MAPPING_DECISION, |event| {
                event.with_token(token.as_str()).with("signed_only", true)
            });
            Ok(())
        })?;
        Ok(token)
    }
}

impl Step<'_> {
    /// A decision with no `aud` counts throughout its signer's domain. Only the newest on a scope counts.
    pub(crate) fn take_mapping_decision(&mut self, token: &Token) -> Result<Imported, Refusal> {
        let mut statement =
            Statement::verify(token, MAPPING_DECISION, &self.state.directory, self.now)?;
        if statement.members().optional("aud", Ok)?.is_some() {
            statement = statement.addressed_to(&self.node.did)?;
        }
        let (origin, dated, members) = (
            statement.issuer(),
            statement.issued_at(),
            statement.members(),
        );
        check_origin(origin, &self.node.did, "decide a mapping here")?;
        let source: Domain = members.required("source_domain", json::parsed)?;
        let scope: Scope = members.required("source_scope", json::parsed)?;
        let target: Option<Scope> = members.optional("target_scope", json::parsed)?;

        let what = format!("the scope {} of {source}", Quoted::new(&scope));
        let summary = target
            .as_ref()
            .map_or(format!("{origin} declined {what}"), |target| {
                format!("{origin} confirmed {what} as {}", Quoted::new(target))
            });
        let decided = self
            .state
            .settings
            .mappings_decided
            .get(&source)
            .and_then(|scopes| scopes.get(&scope));
        // Other signers date in whole seconds. Of two with one date, the one that declines counts.
        let is_it =
            |given: &Confirmation| (given.source_domain(), given.scope()) == (&source, &scope);
        let takes_back = target.is_none() && self.state.trust.confirmations().any(is_it);
        if decided > Some(&dated) || (decided == Some(&dated) && !takes_back) {
            let imported = Imported::new(MAPPING_DECISION, summary).unchanged();
            return Ok(self.warn_if_void(imported, &source, &scope, target.as_ref()));
        }
        match &target {
            Some(target) => {
                self.state
                    .trust
                    .confirm(&source, &scope, target, &self.node.functions, self.now)?
            }
            None => _ = self.state.trust.withdraw_confirmation(&source, &scope),
        }
        let event = Event::new(EventKind::Decision)
            .by(origin)
            .with("what", MAPPING_DECISION);
        self.record(event.with_token(token.as_str()), true);

        if target.is_none() {
            let waits_on_it = |task: &Task| {
                self.unconfirmed(task)
                    .iter()
                    .any(|open| (open.source_domain(), open.scope()) == (&source, &scope))
            };
            let mut waiting = self.state.tasks.tagged([Reliance::Trust]);
            waiting.retain(|task| waits_on_it(task));
            for task in waiting {
                let refusal = Refusal::new(
                    Code::ScopeViolation,
                    summary.clone(),
                    "Ask for a scope that the executor's table maps.",
                );
                self.stop(&task, refusal, HostEventKind::Refused, None);
            }
        }
        let mut settings = Settings::clone(&self.state.settings);
        let signers = settings
            .mappings_confirmed
            .entry(source.clone())
            .or_default();
        match target {
            Some(_) => signers.insert(scope.clone(), statement.key().clone()),
            None => signers.remove(&scope),
        };
        let dates = settings.mappings_decided.entry(source.clone()).or_default();
        dates.insert(scope.clone(), dated);
        self.state.change(Change::Settings(Arc::new(settings)));
        self.review([Reliance::Trust]);
        let imported = Imported::new(MAPPING_DECISION, summary);
        Ok(self.warn_if_void(imported, &source, &scope, target.as_ref()))
    }

    /// Says so if `scope` does not now stand as the decision for `target` has it.
    fn warn_if_void(
        &self,
        imported: Imported,
        source: &Domain,
        scope: &Scope,
        target: Option<&Scope>,
    ) -> Imported {
        let trust = &self.state.trust;
        let table = trust.table_for(source, self.now);
        let confirmed = trust
            .confirmation(source, scope)
            .filter(|given| table.is_some_and(|table| table.digest() == given.table()));
        let maps_by_itself = match table.map(|table| table.map(scope, &self.node.functions)) {
            Some(Mapped::Matched(found)) => !found.needs_confirmation(),
            other => matches!(other, Some(Mapped::Kept)),
        };
        let warning = if target.is_none() && maps_by_itself {
            "it stops nothing, since the table maps that scope without the Origin; import a table that denies it, or withdraw or block the domain"
        } else if confirmed.map(Confirmation::target) != target {
            "it is not in force: it has lapsed or a newer decision counts, so the Origin must sign a new one"
        } else {
            return imported;
        };
        imported.with_warning(warning.into())
    }

    /// Their dates stay, so that no older decision comes back. Returns whether there were any.
    pub(crate) fn drop_discredited_confirmations(&mut self) -> bool {
        let (mut settings, mut dropped) = (Settings::clone(&self.state.settings), Vec::new());
        for (source, signers) in &mut settings.mappings_confirmed {
            signers.retain(|scope, key| {
                let falls = self.state.directory.is_discredited(key);
                dropped.extend(falls.then(|| (source.clone(), scope.clone())));
                !falls
            });
        }
        if dropped.is_empty() {
            return false;
        }
        self.state.change(Change::Settings(Arc::new(settings)));
        for (source, scope) in dropped {
            if self.state.trust.withdraw_confirmation(&source, &scope) {
                self.note(EventKind::Trust, "confirmation_dropped", |event| {
                    event
                        .with("domain", source.as_str())
                        .with("source_scope", scope.as_str())
                });
            }
        }
        true
    }

    /// The mappings that `task` waits on.
    pub(crate) fn unconfirmed(&self, task: &Task) -> Vec<Unconfirmed> {
        let assessment = (task.phase == Phase::AwaitingMapping)
            .then(|| self.assess(task, self.links_of(task).ok()?).ok()?);
        assessment
            .flatten()
            .map(|assessment| assessment.unconfirmed().into())
            .unwrap_or_default()
    }
}
