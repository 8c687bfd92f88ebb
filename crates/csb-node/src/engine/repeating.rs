//! Which revocations an Origin signs again, for homes that will never know the key that first signed them.

use csb_envelope::{DelegationRef, Did};
use csb_sig::{Handover, Token};

use crate::engine::handing_on::QUEUED_PER_STEP;
use crate::engine::loggable::{Loggable, StatementKind};
use crate::engine::state::State;
use crate::engine::state::log::Entry;

impl State {
    /// Those of `origin` in the next batch of the log, and where that batch ends, if there is one.
    pub(crate) fn revocations_to_repeat(&self, origin: &Did) -> (Vec<Token>, Option<u64>) {
        let batch = self.log.after(self.log.repeated.get(origin).unwrap_or(0));
        let batch: Vec<_> = batch.take(QUEUED_PER_STEP).collect();
        let signed = batch.iter().filter(|(_, entry)| entry.signer == *origin);
        (
            signed.filter_map(|(_, it)| self.to_repeat(it)).collect(),
            batch.last().map(|(last, _)| *last),
        )
    }

    fn to_repeat(&self, entry: &Entry) -> Option<Token> {
        let statement: Loggable = entry.text.parse().ok()?;
        let is_needed = match entry.kind {
            StatementKind::KeyRevocation => statement.subject(&entry.signer) != entry.signer,
            StatementKind::Revocation => self.ends_anothers_grant(&statement, &entry.signer)?,
            _ => false,
        };
        // A key that revokes itself is logged under any name that it gives.
        let (key, token) = (statement.key(self.directory())?, statement.token()?);
        let is_its_word =
            || entry.at < key.ends_at() && token.check_signature(key.public_key()).is_ok();
        (is_needed && is_its_word()).then(|| token.clone())
    }

    /// A grant that `origin` signed needs no revocation where its key is unknown. One that was inherited from it does.
    fn ends_anothers_grant(&self, revocation: &Loggable, origin: &Did) -> Option<bool> {
        let directory = self.directory();
        let issuer = directory
            .resolve_exact(revocation.claim("delegation_iss")?)
            .ok()?;
        let left_at = directory
            .principal(origin)?
            .handover()
            .map(Handover::signed_at);
        if issuer != *origin && left_at.is_none_or(|at| revocation.issued_at() <= Some(at)) {
            return Some(true);
        }
        let chain = self.chain_named(&DelegationRef::new(
            issuer,
            revocation.claim("delegation_id")?,
        ))?;
        Some(
            chain.last()?.issuer() != origin.as_str()
                && self.revocations.check_names(&chain, directory).is_err(),
        )
    }
}
