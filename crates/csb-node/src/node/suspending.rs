//! Signing suspensions and resumptions.

use csb_envelope::{Did, Refusal};
use csb_sig::{Resumption, Suspension, Token};

use crate::engine::statements::Came;
use crate::error::Error;
use crate::node::Node;

impl Node {
    /// Stops a principal of this Origin's domain, here at once, and wherever the result arrives.
    ///
    /// It covers `subject` as sender, link of a chain, approver, voter, API caller and executor. So all
    /// that it has delegated stops too, seen or not. Its open instructions stay stopped for good.
    pub fn suspend(&self, subject: &Did) -> Result<Token, Error> {
        let _span = tracing::info_span!("suspend", origin = %self.did(), %subject).entered();
        let token = Suspension::sign(&self.identity()?, subject, self.now())?;
        self.write(|engine| engine.take_suspension(&token, Came::Now))?;
        Ok(token)
    }

    /// Lifts the suspensions of `subject` that this Origin knows of, whoever signed them, up to 200.
    pub fn resume_principal(&self, subject: &Did) -> Result<Token, Error> {
        let standing = self.read(|state| state.suspensions.against(subject, state.directory()))?;
        let lifts = standing.iter().take(Resumption::MAX_LIFTED);
        let lifts: Vec<_> = lifts.map(Suspension::hash).collect();
        if lifts.is_empty() {
            return Err(Error::Refused(Refusal::malformed(
                format!("{subject} is not suspended, as far as this home knows"),
                "Check the name. If another Origin suspended it, sync or import that suspension first.",
            )));
        }
        let token = Resumption::sign(&self.identity()?, subject, &lifts, self.now())?;
        self.write_widening(|engine| engine.take_resumption(&token, Came::Now))?;
        Ok(token)
    }

    /// The suspensions in force here, in the order of their subjects.
    pub fn suspensions(&self) -> Result<Vec<Suspension>, Error> {
        self.read(|state| state.suspensions.in_force(state.directory()))
    }

    /// Signs this Origin's `earlier` suspensions again, after it has moved to a key that no announcement
    /// leads to. An executor that is given only the new key cannot check the old ones.
    pub(super) fn renew_suspensions(&self, mut earlier: Vec<Suspension>) -> Result<(), Error> {
        earlier.retain(|suspension| suspension.origin() == self.did());
        earlier.dedup_by(|one, other| one.subject() == other.subject());
        (earlier.iter()).try_for_each(|it| self.suspend(it.subject()).map(drop))
    }
}
