//! The sending side: granting, delegating and instructing.

use csb_envelope::{Did, Timestamp};
use csb_sig::{Chain, Directory, Grant, Link, Message, Order, Terms};

use crate::engine::state::delegation::Delegation;
use crate::error::Error;
use crate::node::Node;

/// How many grants are read under one lock.
pub(super) const GRANTS_PER_LOCK: usize = 256;

impl Node {
    /// Grants authority as an Origin. The chain is not secret. Hand it to its holder, or let that
    /// pick it up from the [registry](Self::follower).
    pub fn grant(&self, terms: Terms) -> Result<Chain, Error> {
        self.delegate(&Chain::new(), terms)
    }

    /// Passes on part of the authority in `chain`, which this node holds.
    ///
    /// Terms that are wider than the chain in any way are an error, never clamped. So is an
    /// [id](Terms::with_id) that this node has used before.
    ///
    /// A grant that the terms [supersede](Terms::superseding) is revoked in the same commit, as by
    /// [`revoke_by_id`](Self::revoke_by_id). An executor ends it when it gets that revocation as a
    /// peer, [imports](Self::import) the new chain, or sees an instruction under the new chain.
    pub fn delegate(&self, chain: &Chain, terms: Terms) -> Result<Chain, Error> {
        let _span = tracing::info_span!("grant", issuer = %self.did()).entered();
        if let Some(old) = terms.supersedes() {
            self.check_may_revoke(old)?;
        }
        let chain = self.wallet().newest(chain)?;
        if chain.last().is_none() {
            self.directory()?
                .check_in_office(self.did(), Timestamp::MAX)?;
        }
        let chain = chain.delegate(&self.identity()?, &terms, &self.config().tokens, self.now())?;
        let links = self.verifiable(&self.last_seen_directory(), &chain);
        self.write(|engine| engine.record_issued(&links, &chain, terms.id()))?;
        Ok(chain)
    }

    /// Signs `order` under `chain`, ready to send within 5 s.
    ///
    /// It signs under the newest renewal of `chain` that the [wallet](Self::wallet) has. With an empty chain,
    /// an Origin instructs in its own right, and an agent under the first chain there that covers the order.
    ///
    /// The endorsed documents and
    /// key announcements that this node has for the chain's principals go along with it.
    pub fn instruct(&self, chain: &Chain, order: Order) -> Result<Message, Error> {
        let _span =
            tracing::info_span!("instruct", sender = %self.did(), executor = %order.executor())
                .entered();
        let (identity, directory) = (self.identity()?, self.last_seen_directory());
        let chain = &match chain.last().is_none() && !self.did().is_origin() {
            true => self
                .wallet()
                .choose(|held| order.check_under(held, self.now()).map(|_| held.clone()))?,
            false => self.wallet().newest(chain)?,
        };
        let principals = self.signers_of(chain);
        let executor = order.executor().clone();
        let order = order.with_documents(directory.documents_for(&principals, self.now()));
        let links = self.verifiable(&directory, chain);
        let message = order.sign(&identity, chain, self.now())?;

        self.write(|engine| {
            engine.check_and_learn(&links, chain)?;
            engine.record_sent(&message, &executor);
            Ok(())
        })?;
        Ok(message)
    }

    /// The grants that this node has issued or verified, oldest first.
    ///
    /// It holds them all in memory. [`delegations_after`](Self::delegations_after) gives a page.
    pub fn delegations(&self) -> Result<Vec<Delegation>, Error> {
        let (mut all, _) = self.delegations_after(None, usize::MAX)?;
        all.sort_by_key(|known| (known.grant().issued_at(), known.lineage.len()));
        Ok(all)
    }

    /// Up to `limit` of [`delegations`](Self::delegations), in the order that this node learnt of them,
    /// and the cursor of the next page if more follow. `after` is such a cursor.
    pub fn delegations_after(
        &self,
        after: Option<u64>,
        limit: usize,
    ) -> Result<(Vec<Delegation>, Option<u64>), Error> {
        // The answer does not depend on timers, but a clock that has come back reinstates grants.
        self.catch_up_for(1)?;
        let (mut page, mut next, limit) = (Vec::new(), Some(after.unwrap_or(0)), limit.max(1));
        while let Some(after) = next.filter(|_| page.len() < limit) {
            let wanted = GRANTS_PER_LOCK.min(limit - page.len());
            let (found, rest) =
                self.read(|state| state.delegations_after(after, wanted, self.now()))?;
            page.extend(found);
            next = rest;
        }
        Ok((page, next))
    }

    /// The `documents` that a signer outside csb should send with this node's instructions under
    /// `chain`: the endorsements and key announcements of the chain's principals, and its own.
    pub fn documents_for(&self, chain: &Chain) -> Result<Vec<String>, Error> {
        Ok(self
            .directory()?
            .documents_for(&self.signers_of(chain), self.now()))
    }

    /// Those whose keys an executor needs for this node's instruction under `chain`.
    pub(super) fn signers_of(&self, chain: &Chain) -> Vec<Did> {
        let mut signers = chain.principals();
        signers.extend(chain.grants().iter().filter_map(Grant::renewed_by).cloned());
        signers.retain(|did| did != self.did());
        signers.push(self.did().clone());
        signers
    }

    /// The grants of `chain` whose keys this node knows. A sender need not have pinned them all.
    pub(super) fn verifiable(&self, directory: &Directory, chain: &Chain) -> Vec<Link> {
        chain
            .grants()
            .iter()
            .filter_map(|grant| Link::verify(grant, directory, self.now()).ok())
            .collect()
    }
}
