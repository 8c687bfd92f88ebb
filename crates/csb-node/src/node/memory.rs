//! What the node remembers, and the evidence that it can give (DEL-007).

use std::sync::atomic::Ordering;

use csb_mem::{Bundle, Checkpoint, Names, TrustedKeys};
use csb_store::Recall;

use crate::engine::erasure::Progress;
use std::time::Duration;

use csb_envelope::{DelegationRef, Did, Refusal, Timestamp};
use csb_mem::Reader;
use csb_sig::Token;

use crate::error::Error;
use crate::node::Node;

/// How often [`Node::tick`] looks for payloads whose time is up.
const RETENTION_PERIOD: Duration = Duration::from_secs(3600);

impl Node {
    /// The node's memory as `reader` may see it: entries, delegations, trails, stats and search.
    ///
    /// The caller makes sure who `reader` is. The answer keeps this moment's time and aliases, so
    /// ask again for each request; that is also what records the grants that have since expired.
    pub fn recall(&self, reader: &Did) -> Result<Recall, Error> {
        self.record_endings()?;
        let (directory, now) = (self.directory()?, self.now());
        let reader = Reader::new(reader, self.did(), now)
            .with_names(directory.aliases().collect::<Names>())
            .with_policy(self.config().memory.clone())
            .with_language(self.config().language);
        Ok(self.ledger().recall(reader))
    }

    /// One delegation's evidence, for a third party to [verify](Bundle::verify) offline. `None` if
    /// `reader` sees no such delegation.
    ///
    /// A bundle is not encrypted, even if the delegation is private.
    pub fn export(
        &self,
        reader: &Did,
        delegation: &DelegationRef,
    ) -> Result<Option<Bundle>, Error> {
        Ok(self.recall(reader)?.bundle(delegation, &self.identity()?)?)
    }

    /// Signs the ledger's size and root. Keep it where this node's operator cannot change it.
    pub fn checkpoint(&self) -> Result<Checkpoint, Error> {
        let checkpoint = Checkpoint::sign(&self.identity()?, self.ledger().head()?, self.now());
        Ok(checkpoint?)
    }

    /// Reads a checkpoint that this node signed, with its present key or an earlier one.
    ///
    /// Give its head to [`Checks::since`](csb_store::Checks::since) to hold the ledger to it.
    pub fn read_checkpoint(&self, token: &Token) -> Result<Checkpoint, Error> {
        if token.kind() != Some(Checkpoint::KIND)
            || token
                .claims()
                .get("iss")
                .is_none_or(|iss| iss != self.did().as_str())
        {
            let reason = format!("the token is not a checkpoint of {}", self.did());
            return Err(Refusal::malformed(reason, "Use a checkpoint that this node made.").into());
        }
        let keys = TrustedKeys::new().with_principal(&self.own_principal()?);
        Ok(Checkpoint::verify(token, &keys)?)
    }

    /// Erases the payloads whose retention has run out, and returns how many.
    ///
    /// It takes the clock at its word. [`tick`](Self::tick), which erases once an hour, first makes
    /// sure that the clock has not just leapt ahead.
    pub fn erase_due(&self) -> Result<u64, Error> {
        self.finish_due_work()?;
        self.erase_due_by(self.now())
    }

    fn erase_due_by(&self, time: Timestamp) -> Result<u64, Error> {
        // The operator may have lengthened the retention, or be in the middle of doing so.
        self.0.config.refresh()?;
        let (replica, policy) = (&self.0.replica, &self.config().memory);
        let mut progress = Progress::default();
        Ok(replica.erase_due(policy, time, |stored, erased| {
            stored.state.erase(erased, &mut progress)
        })?)
    }

    /// A failure to erase must not stop the other timers, and the next hour tries again.
    pub(crate) fn erase_from_time_to_time(&self) -> Result<(), Error> {
        let horizon = self.read(|state| state.time.timeline().horizon(self.now()))?;
        let period = horizon.as_secs() / RETENTION_PERIOD.as_secs();
        if self.0.retention_period.swap(period, Ordering::Relaxed) != period
            && let Err(failure) = self.erase_due_by(horizon)
        {
            tracing::warn!(%failure, "could not erase what retention has ended");
        }
        Ok(())
    }
}
