//! The Origin's signed word on the mappings that a table does not make by itself (§2.4).

use std::sync::Arc;
use std::time::Duration;

use csb_envelope::{Code, Did, Digest, Domain, Quoted, Refusal, Scope, Timestamp, json};
use csb_mem::{Event, EventKind};
use csb_sig::{EarlyStatements, Statement, Token};
use csb_trust::{Confirmation, Unconfirmed};
use serde_json::json;

use crate::conflicts::check_origin;
use crate::state::{Change, Phase, Reliance, Settings, Task};
use crate::step::Step;
use crate::{Error, HostEventKind, Imported, Node};

pub(crate) const MAPPING_DECISION: &str = "mapping_decision";

const MILLISECOND: Duration = Duration::from_millis(1);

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
        let last = self.read(|state| state.settings.decided_or_signed(source, scope))?;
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
        self.write(|step| {
            let mut settings = Settings::clone(&step.state.settings);
            let dates = settings.mappings_signed.entry(source.clone()).or_default();
            dates.insert(scope.clone(), rank);
            step.state.change(Change::Settings(Arc::new(settings)));

            // An Origin's own home has a table only if it also executes. A decline needs none.
            let has_table = step.state.trust.table_for(source, step.now).is_some();
            if (has_table || target.is_none()) && executor_or_self == self.did() {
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

/// A `mapping_decision`, as signed.
struct Decision {
    source: Domain,
    scope: Scope,
    /// `None` declines.
    target: Option<Scope>,
    /// The date of a decision ahead of the signer's clock, which this one is to replace.
    replaces: Option<Timestamp>,
}

impl Decision {
    fn read(statement: &Statement<'_>) -> Result<Self, Refusal> {
        let members = statement.members();
        Ok(Self {
            source: members.required("source_domain", json::parsed)?,
            scope: members.required("source_scope", json::parsed)?,
            target: members.optional("target_scope", json::parsed)?,
            replaces: members.optional("replaces", json::millis)?,
        })
    }

    fn summary(&self, origin: &Did) -> String {
        let what = format!("the scope {} of {}", Quoted::new(&self.scope), self.source);
        match &self.target {
            Some(target) => format!("{origin} confirmed {what} as {}", Quoted::new(target)),
            None => format!("{origin} declined {what}"),
        }
    }
}

fn check_not_wildcard(scope: &Scope) -> Result<(), Refusal> {
    if !scope.is_wildcard() {
        return Ok(());
    }
    Err(Refusal::malformed(
        format!(
            "{} is a wildcard, so declining it stops nothing",
            Quoted::new(scope)
        ),
        "Decline each scope by name, or import a table with a `deny` rule for the prefix.",
    ))
}

impl Step<'_> {
    /// A decision with no `aud` counts throughout its signer's domain. Only the newest on a scope counts.
    pub(crate) fn take_mapping_decision(&mut self, token: &Token) -> Result<Imported, Refusal> {
        let mut statement =
            Statement::verify_any_date(token, MAPPING_DECISION, &self.state.directory, self.now)?;
        if statement.members().optional("aud", Ok)?.is_some() {
            statement = statement.addressed_to(&self.node.did)?;
        }
        let origin = statement.issuer();
        check_origin(origin, &self.node.did, "decide a mapping here")?;
        let decision = Decision::read(&statement)?;
        let Decision { source, scope, .. } = &decision;
        let imported = Imported::new(MAPPING_DECISION, decision.summary(origin));
        let Some(dated) = self.date_if_newest(token, &statement, &decision)? else {
            return Ok(self.warn_if_void(imported.unchanged(), &decision));
        };

        let (trust, functions) = (&mut self.state.trust, &self.node.functions);
        let mut waiting = Vec::new();
        if let Some(target) = &decision.target {
            trust.confirm(source, scope, target, functions, self.now)?;
        } else {
            let was_confirmed = trust.withdraw_confirmation(source, scope);
            waiting = self.waiting_on(source, scope);
            // A sender may ask for any scope, so only one that nobody has asked for is taken for a slip.
            if !was_confirmed && waiting.is_empty() {
                check_not_wildcard(scope).and_then(|()| scope.check_spelling())?;
            }
        }
        let event = Event::new(EventKind::Decision)
            .by(origin)
            .with("what", MAPPING_DECISION);
        self.record(event.with_token(token.as_str()), true);
        for task in waiting {
            let refusal = Refusal::new(
                Code::ScopeViolation,
                decision.summary(origin),
                "Ask for a scope that the executor's table maps.",
            );
            self.stop(&task, refusal, HostEventKind::Refused, None);
        }
        let mut settings = Settings::clone(&self.state.settings);
        let signer = decision.target.as_ref().map(|_| statement.key().clone());
        settings.decide(source, scope, signer, dated);
        self.state.change(Change::Settings(Arc::new(settings)));
        self.review([Reliance::Trust]);
        Ok(self.warn_if_void(imported, &decision))
    }

    /// The date to keep for `decision`, or `None` if a newer one on its scope counts. Only a
    /// confirmation is refused for being dated ahead.
    fn date_if_newest(
        &mut self,
        token: &Token,
        statement: &Statement<'_>,
        decision: &Decision,
    ) -> Result<Option<Timestamp>, Refusal> {
        let (digest, claimed) = (Digest::of(token.as_str()), statement.issued_at());
        let Decision { source, scope, .. } = decision;
        let decided = self.state.settings.decided(source, scope);
        let rank = self.state.settings.early_decisions.date_of(digest, claimed);
        let mut dated = rank;
        if rank > self.now + EarlyStatements::NEAR {
            let mut settings = Settings::clone(&self.state.settings);
            dated = settings.early_decisions.arrive(digest, claimed, self.now);
            self.state.change(Change::Settings(Arc::new(settings)));
        }

        if decision.target.is_none() {
            // Other signers date in whole seconds. Of two with one date, the one that declines counts.
            let takes_back = self.state.trust.confirmation(source, scope).is_some();
            let is_newest = decided < Some(rank) || (decided == Some(rank) && takes_back);
            // Where the last date is far ahead already, a confirmation must name the later one.
            let last = decided.unwrap_or_default();
            let is_far_ahead = last > self.now + EarlyStatements::NEAR;
            return Ok(is_newest.then(|| if is_far_ahead { rank } else { dated.max(last) }));
        }
        statement.check_begun(&self.state.directory, self.now)?;
        Ok(match decision.replaces {
            Some(replaced) if decided > Some(self.now) && decided <= Some(replaced) => {
                Some(replaced + MILLISECOND)
            }
            _ => (decided < Some(dated)).then_some(dated),
        })
    }

    fn waiting_on(&self, source: &Domain, scope: &Scope) -> Vec<Arc<Task>> {
        let mut waiting = self.state.tasks.tagged([Reliance::Trust]);
        waiting.retain(|task| {
            self.unconfirmed(task)
                .iter()
                .any(|open| (open.source_domain(), open.scope()) == (source, scope))
        });
        waiting
    }

    /// Says so if the scope does not stand as `decision` has it.
    fn warn_if_void(&self, imported: Imported, decision: &Decision) -> Imported {
        let trust = &self.state.trust;
        let table = trust.table_for(&decision.source, self.now);
        let confirmed = trust
            .confirmation(&decision.source, &decision.scope)
            .filter(|given| table.is_some_and(|table| table.digest() == given.table()));
        if confirmed.as_ref().map(Confirmation::target) == decision.target.as_ref() {
            return imported;
        }
        imported.with_warning(
            "it is not in force: it has lapsed or a newer decision counts, so the Origin must sign a new one".into(),
        )
    }

    /// Drops each confirmation whose key is discredited, and returns whether there were any. Its
    /// date stays, so that importing an older decision cannot restore it.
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
