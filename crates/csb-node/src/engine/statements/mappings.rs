//! Taking in the Origin's signed decisions on mappings (§2.4), and stopping what they decline.

use csb_envelope::{Code, Digest, Refusal};
use csb_mem::{Event, EventKind};
use csb_sig::Token;
use csb_trust::{MappingDecision, VerifiedDecision};

use crate::engine::Engine;
use crate::engine::imported::Imported;
use crate::engine::state::State;
use crate::engine::state::instructions::Reliance;
use crate::engine::state::reviews::Subject;
use crate::engine::statements::Came;

pub(crate) const MAPPING_DECISION: &str = MappingDecision::KIND;

impl Engine<'_> {
    pub(crate) fn take_mapping_decision(
        &mut self,
        token: &Token,
        came: Came,
    ) -> Result<Imported, Refusal> {
        let (directory, at) = self.keys_for(token, came);
        let verified = VerifiedDecision::verify(token, &self.state.did, &directory, at)?;
        let is_awaited =
            verified.decision().check_spelling().is_err() && self.is_awaited(verified.decision());
        let verified = verified.with_awaited(is_awaited);
        let State {
            trust, functions, ..
        } = &mut *self.state;
        let decided = trust.decide(&verified, functions, self.now)?;

        let mut imported = Imported::new(MAPPING_DECISION, verified.to_string());
        if !decided.is_in_force {
            imported = imported.with_warning(
                "it is not in force: it has lapsed or a newer decision counts, so the Origin must sign a new one".into(),
            );
        }
        if !decided.is_new {
            return Ok(imported.unchanged());
        }
        (self.state.counted_choices).insert(Digest::of(token.as_str()), ());
        let event = Event::new(EventKind::Decision)
            .by(verified.signer().owner())
            .with("what", MAPPING_DECISION);
        self.record(event.with_token(token.as_str()), true);
        let decision = verified.decision();
        let declined = decision.target().is_none().then(|| Subject::Declined {
            source: decision.source_domain().clone(),
            scope: decision.scope().clone(),
            refusal: Refusal::new(
                Code::ScopeViolation,
                verified.to_string(),
                "Ask for a scope that the executor's table maps.",
            ),
            through: self.state.instructions.last_number(),
        });
        let reliant = Subject::Instructions(Reliance::Trust.tag());
        self.review(declined.into_iter().chain([reliant]));
        Ok(imported)
    }

    /// Whether a pending instruction waits for `decision`.
    fn is_awaited(&self, decision: &MappingDecision) -> bool {
        let (source, scope) = (decision.source_domain(), decision.scope());
        let mut waiting = self
            .state
            .instructions
            .tagged(Reliance::Confirmation.tag(), 0);
        waiting.any(|(_, task)| self.state.awaits_mapping_of(&task, source, scope, self.now))
    }

    /// Moves the history of decisions from an older store's settings to the trust's own tables.
    pub(crate) fn move_earlier_decisions(&mut self) {
        if !self.state.settings().earlier_decisions.is_empty() {
            let settings = &mut self.state.settings;
            let earlier = settings.edit(|settings| std::mem::take(&mut settings.earlier_decisions));
            self.state.trust.apply_decisions(earlier);
        }
    }
}
