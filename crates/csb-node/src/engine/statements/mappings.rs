//! The Origin's signed word on the mappings that a table does not make by itself (§2.4).

use std::time::Duration;

use csb_envelope::{Code, Did, Digest, Domain, Quoted, Refusal, Scope, Timestamp, json};
use csb_mem::{Event, EventKind};
use csb_sig::{EarlyStatements, Statement, Token};
use csb_trust::Confirmation;

use crate::engine::Engine;
use crate::engine::imported::Imported;
use crate::engine::state::State;
use crate::engine::state::instructions::Reliance;
use crate::engine::state::reviews::Subject;
use crate::engine::statements::choices::check_origin;

pub(crate) const MAPPING_DECISION: &str = "mapping_decision";

/// The least by which one decision can follow another.
pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);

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

pub(crate) fn check_not_wildcard(scope: &Scope) -> Result<(), Refusal> {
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

impl Engine<'_> {
    /// A decision with no `aud` counts throughout its signer's domain. Only the newest on a scope counts.
    pub(crate) fn take_mapping_decision(&mut self, token: &Token) -> Result<Imported, Refusal> {
        let mut statement =
            Statement::verify_any_date(token, MAPPING_DECISION, self.state.directory(), self.now)?;
        if statement.members().optional("aud", Ok)?.is_some() {
            statement = statement.addressed_to(&self.state.did)?;
        }
        let origin = statement.issuer();
        check_origin(origin, &self.state.did, "decide a mapping here")?;
        let decision = Decision::read(&statement)?;
        let Decision { source, scope, .. } = &decision;
        let imported = Imported::new(MAPPING_DECISION, decision.summary(origin));
        let Some(dated) = self.date_if_newest(token, &statement, &decision)? else {
            return Ok(self.warn_if_void(imported.unchanged(), &decision));
        };

        let State {
            trust, functions, ..
        } = &mut *self.state;
        let mut declined = None;
        if let Some(target) = &decision.target {
            trust.confirm(source, scope, target, functions, self.now)?;
        } else {
            let was_confirmed = trust.withdraw_confirmation(source, scope);
            let mut waiting = self.state.instructions.tagged(Reliance::Mapping.tag(), 0);
            let asks_for_it =
                |(_, task)| self.state.awaits_mapping_of(&task, source, scope, self.now);
            // A sender may ask for any scope, so only one that nobody has asked for is taken for a slip.
            if let Err(slip) = check_not_wildcard(scope).and_then(|()| scope.check_spelling())
                && !was_confirmed
                && !waiting.any(asks_for_it)
            {
                return Err(slip);
            }
            declined = Some(Subject::Declined {
                source: source.clone(),
                scope: scope.clone(),
                refusal: Refusal::new(
                    Code::ScopeViolation,
                    decision.summary(origin),
                    "Ask for a scope that the executor's table maps.",
                ),
                through: self.state.instructions.last_number(),
            });
        }
        let event = Event::new(EventKind::Decision)
            .by(origin)
            .with("what", MAPPING_DECISION);
        self.record(event.with_token(token.as_str()), true);
        let signer = decision.target.as_ref().map(|_| statement.key().clone());
        self.state
            .settings
            .edit(|settings| settings.decide(source, scope, signer, dated));
        self.review(
            declined
                .into_iter()
                .chain([Subject::Instructions(Reliance::Trust.tag())]),
        );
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
        let decided = self.state.settings().decided(source, scope);
        let rank = self
            .state
            .settings()
            .early_decisions
            .date_of(digest, claimed);
        let mut dated = rank;
        if rank > self.now + EarlyStatements::NEAR {
            dated = self
                .state
                .settings
                .edit(|settings| settings.early_decisions.arrive(digest, claimed, self.now));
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
        statement.check_begun(self.state.directory(), self.now)?;
        Ok(match decision.replaces {
            Some(replaced) if decided > Some(self.now) && decided <= Some(replaced) => {
                Some(replaced + MILLISECOND)
            }
            _ => (decided < Some(dated)).then_some(dated),
        })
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
        let (directory, mut dropped) = (self.state.directory().clone(), Vec::new());
        self.state.settings.edit(|settings| {
            for (source, signers) in &mut settings.mappings_confirmed {
                signers.retain(|scope, key| {
                    let falls = directory.is_discredited(key);
                    dropped.extend(falls.then(|| (source.clone(), scope.clone())));
                    !falls
                });
            }
        });
        if dropped.is_empty() {
            return false;
        }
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
}
