//! The sending side: granting, delegating and instructing.

use std::sync::Arc;

use csb_envelope::{Did, Refusal};
use csb_mem::{Event, EventKind};
use csb_sig::{Chain, Directory, KeyStatement, Link, Message, Order, Terms};

use crate::grants::lineage;
use crate::results::Sent;
use crate::state::Change;
use crate::step::Step;
use crate::{Error, Node};

impl Node {
    /// Grants authority as an Origin. Hand the chain to its holder; it is not secret.
    pub fn grant(&self, terms: Terms) -> Result<Chain, Error> {
        self.delegate(&Chain::new(), terms)
    }

    /// Passes on part of the authority in `chain`, which this node holds.
    ///
    /// Terms that are wider than the chain in any way are an error, never clamped.
    pub fn delegate(&self, chain: &Chain, terms: Terms) -> Result<Chain, Error> {
        let _span = tracing::info_span!("grant", issuer = %self.did()).entered();
        let chain = chain.delegate(&self.identity()?, &terms, &self.config().tokens, self.now())?;
        let links = self.verifiable(&self.last_seen_directory(), &chain);
        self.write(|step| step.vouch(&links, &chain))?;
        Ok(chain)
    }

    /// Signs `order` under `chain`, ready to send within 5 s.
    ///
    /// An Origin that instructs in its own right passes an empty chain. The endorsed documents and
    /// key announcements that this node has for the chain's principals go along with it.
    pub fn instruct(&self, chain: &Chain, order: Order) -> Result<Message, Error> {
        let _span =
            tracing::info_span!("instruct", sender = %self.did(), executor = %order.executor())
                .entered();
        let (identity, directory) = (self.identity()?, self.last_seen_directory());
        let (delegations, mut principals) = lineage(chain.grants());
        if principals.is_empty() {
            principals.push(self.did().clone());
        }
        let executor = order.executor().clone();
        let order = order.with_documents(self.documents_of(&directory, &principals));
        let links = self.verifiable(&directory, chain);
        let message = order.sign(&identity, chain, self.now())?;

        let invocation = message.invocation();
        let mut event = Event::new(EventKind::Sent)
            .by(self.did())
            .with_token(invocation.as_str());
        event.cross_domain = principals.iter().any(|did| !did.is_in(&executor.domain()));
        (event.delegations, event.chain) = (delegations, principals);
        (event.scope, event.level) = (Some(invocation.scopes().clone()), Some(invocation.level()));
        (event.instruction_id, event.instruction) =
            (Some(message.id()), invocation.instruction().cloned());
        let event = event
            .with("executor", executor.as_str())
            .with(
                "msg_hash",
                invocation.msg_hash().map(|hash| hash.to_string()),
            )
            .with("expires_at", invocation.expires_at().as_millis());
        self.write(|step| {
            step.vouch(&links, chain)?;
            let audit_id = step.record(event.clone(), chain.is_private());
            step.state.change(Change::Sent(Arc::new(Sent::new(
                &message,
                executor,
                &event,
                audit_id,
                self.config(),
            ))));
            Ok(())
        })?;
        Ok(message)
    }

    /// The `documents` that a signer outside csb should send with this node's instructions under
    /// `chain`: the endorsements and key announcements of the chain's principals, and its own.
    pub fn documents_for(&self, chain: &Chain) -> Result<Vec<String>, Error> {
        let (_, mut principals) = lineage(chain.grants());
        principals.retain(|did| did != self.did());
        principals.push(self.did().clone());
        Ok(self.documents_of(&*self.directory()?, &principals))
    }

    fn documents_of(&self, directory: &Directory, principals: &[Did]) -> Vec<String> {
        let known = principals.iter().filter_map(|did| directory.principal(did));
        let all = known.flat_map(|principal| principal.introductions(self.now()));
        all.take(KeyStatement::MAX_CARRIED)
            .map(String::from)
            .collect()
    }

    /// The grants of `chain` whose keys this node knows. A sender need not have pinned them all.
    fn verifiable(&self, directory: &Directory, chain: &Chain) -> Vec<Link> {
        chain
            .grants()
            .iter()
            .filter_map(|grant| Link::verify(grant, directory, self.now()).ok())
            .collect()
    }
}

impl Step<'_> {
    /// Checks that nothing known here has ended `links`, and records the new ones.
    fn vouch(&mut self, links: &[Link], chain: &Chain) -> Result<(), Refusal> {
        Link::standing(
            links,
            &self.state.directory,
            &self.state.revocations,
            self.now,
        )?;
        self.learn_grants(links, chain)
    }
}
