use csb_envelope::Timestamp;
use csb_mem::{AuditId, Event, EventKind};
use csb_store::Appender;

use crate::node::Shared;
use crate::state::State;

/// One turn at the node's state. All that it does commits together, or not at all.
pub(crate) struct Step<'a> {
    pub(crate) node: &'a Shared,
    pub(crate) now: Timestamp,
    pub(crate) state: &'a mut State,
    pub(crate) ledger: &'a mut Appender,
}

impl Step<'_> {
    /// Records something about a delegation, which is sealed if it or the whole node is private.
    pub(crate) fn record(&mut self, event: Event, private: bool) -> AuditId {
        self.ledger
            .append(self.now, event, private || self.node.config.private)
    }

    /// Records a change of set-up, such as a pin or a block.
    pub(crate) fn note(
        &mut self,
        kind: EventKind,
        what: &str,
        describe: impl FnOnce(Event) -> Event,
    ) {
        self.record(
            describe(Event::new(kind).by(&self.node.did).with("what", what)),
            false,
        );
    }

    /// Puts a changed configuration in force, and stops the instructions that it does not allow.
    pub(crate) fn follow_config(&mut self) {
        if self.state.reconfigure(self.node.config.latest()) {
            self.review_each(self.state.tasks.select(|task| task.phase.is_open()));
        }
    }

    /// Acts on what the arbiter and the outbox have to say. Rulings raise notices, so they go first.
    pub(crate) fn drain(&mut self) {
        self.follow_rulings();
        while let Some(event) = self.state.outbox.poll_event() {
            self.follow_delivery(event);
        }
    }
}
