//! What the node remembers, and the evidence that it can give (DEL-007).

use csb_envelope::{DelegationRef, Did, Refusal};
use csb_mem::{Bundle, Checkpoint, Names, Reader, TrustedKeys};
use csb_sig::Token;
use csb_store::Recall;

use crate::error::Error;
use crate::node::Node;

impl Node {
    /// The node's memory as `reader` may see it: entries, delegations, trails, stats and search.
    ///
    /// The caller makes sure who `reader` is. The answer keeps this moment's time and aliases, so
    /// ask again for each request; that is also what records the grants that have since expired.
    pub fn recall(&self, reader: &Did) -> Result<Recall, Error> {
        self.record_endings()?;
        let (directory, now) = (self.directory()?, self.now());
        let reader = Reader::new(reader, self.did(), now)
            .ranked_by(&directory)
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
}
