//! A node whose store has lost commits: it gives no authority until the operator accepts the loss.

use csb_envelope::Refusal;
use csb_mem::EventKind;

use crate::step::Step;
use crate::{Error, Node};

impl Node {
    /// Puts a store that was [rolled back](csb_store::Error::RolledBack) in service again, as it
    /// is. Returns false if it was not rolled back.
    ///
    /// **Whatever ended in the lost commits comes back**, so first import recent revocations again.
    pub fn accept_rollback(&self) -> Result<bool, Error> {
        let era = self.ledger().witnessed_era()?;
        let accepted = self.write(|step| {
            let is_rolled_back = step.ledger.is_rolled_back();
            if is_rolled_back {
                step.note(EventKind::Setting, "rollback_accepted", |it| it);
                step.ledger.begin_era_after(era);
            }
            Ok(is_rolled_back)
        })?;
        if accepted {
            self.ledger().rebuild()?;
        }
        Ok(accepted)
    }
}

impl Step<'_> {
    /// A store that has lost commits may have lost revocations, so it gives no authority.
    pub(crate) fn check_not_rolled_back(&self) -> Result<(), Refusal> {
        if !self.ledger.is_rolled_back() {
            return Ok(());
        }
        Err(Error::from(csb_store::Error::RolledBack).into_refusal())
    }
}
