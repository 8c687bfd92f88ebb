//! Finding in the ledger the statements that a store had before it had a log.

use csb_envelope::Timestamp;
use csb_mem::{Event, EventKind};

use crate::engine::Engine;
use crate::engine::loggable::Loggable;
use crate::engine::state::log::Recalled;

impl Engine<'_> {
    /// Logs what the domain's principals signed in some `records`, each with its date. Decisions are left
    /// out: each was handed to the executors that it was meant for.
    pub(crate) fn recall(&mut self, records: &[(Timestamp, Event)], recalled: Recalled) {
        let (directory, state) = (self.state.directory().clone(), &mut *self.state);
        for (at, event) in records {
            for statement in statements_in(event) {
                let signer = statement.signer(&directory);
                if let Some(signer) = signer.filter(|it| it.is_in(directory.domain())) {
                    state.log.append(&state.did, (&statement, &signer), *at);
                }
            }
        }
        if state.log.recalled() != Recalled::All {
            state.log.set_recalled(recalled);
        }
    }
}

fn statements_in(event: &Event) -> Vec<Loggable> {
    let texts = match (event.kind, event.text("what")) {
        (EventKind::Trust, Some("declaration")) => {
            Vec::from_iter(event.detail.get("declaration").map(ToString::to_string))
        }
        (EventKind::Revoked | EventKind::Key, _) => event.tokens.clone(),
        _ => Vec::new(),
    };
    texts.iter().filter_map(|text| text.parse().ok()).collect()
}
