//! How a waiting task passes from one instruction to the next.
//!
//! The agent may refuse the next message, or take long to answer it. So that message only claims
//! the turn, and the earlier instruction holds on until the claim is settled.

use std::sync::Arc;

use csb_envelope::InstructionId;
use tokio::sync::watch;

/// One instruction's hold on its task, for as long as it is followed.
#[derive(Debug)]
pub(super) struct Turn {
    instruction: InstructionId,
    claims: watch::Sender<Claims>,
}

#[derive(Debug, Default)]
struct Claims {
    open: usize,
    is_taken: bool,
}

/// A later message's claim on a turn. Dropping it gives the turn back.
pub(super) struct Claim(Arc<Turn>);

impl Turn {
    pub(super) fn new(instruction: InstructionId) -> Arc<Self> {
        Arc::new(Self {
            instruction,
            claims: watch::Sender::default(),
        })
    }

    pub(super) fn claim(self: Arc<Self>) -> Claim {
        self.claims.send_modify(|claims| claims.open += 1);
        Claim(self)
    }

    /// Whether the task belongs to a later instruction already.
    pub(super) fn is_taken_now(&self) -> bool {
        self.claims.borrow().is_taken
    }

    /// The same, once no claim is undecided.
    pub(super) async fn is_taken(&self) -> bool {
        let mut claims = self.claims.subscribe();
        let settled = claims.wait_for(|claims| claims.is_taken || claims.open == 0);
        settled.await.is_ok_and(|claims| claims.is_taken)
    }
}

impl Claim {
    /// Takes the turn for good, and gives the instruction whose work is thereby done.
    pub(super) fn take(self) -> InstructionId {
        self.0.claims.send_modify(|claims| claims.is_taken = true);
        self.0.instruction
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.claims.send_modify(|claims| claims.open -= 1);
    }
}
