//! What a node keeps of the grants and instructions that it signs itself.

use csb_envelope::{DelegationRef, Did, Quoted, Refusal};
use csb_mem::{Event, EventKind};
use csb_sig::{Chain, Link, Message};

use crate::engine::Engine;
use crate::engine::state::grants::Includes;
use crate::engine::state::sent::Sent;
use crate::engine::state::task::Task;

impl Engine<'_> {
    /// Records the grant that this node has signed as the last of `chain`. `chosen_id` is its id,
    /// unless that is random.
    pub(crate) fn record_issued(
        &mut self,
        links: &[Link],
        chain: &Chain,
        chosen_id: Option<&str>,
    ) -> Result<(), Refusal> {
        let Some(id) = chosen_id else {
            return self.record_signed(links, chain);
        };
        let (grants, name) = (
            &self.state.grants,
            DelegationRef::new(self.state.did.clone(), id),
        );
        // Another home, or a signer outside csb, may issue as the same principal.
        if grants.is_chosen(id) || grants.including(Includes::Last(&name)).next().is_some() {
            return Err(Refusal::malformed(
                format!(
                    "{} has already issued a grant called {}, and a revocation could not tell the two apart",
                    name.issuer(),
                    Quoted::new(id)
                ),
                "Choose a new id. To replace that grant, also name it with `--supersedes` (`Terms::superseding`).",
            ));
        }
        self.record_signed(links, chain)?;
        self.state.grants.choose(id.into());
        Ok(())
    }

    /// The same for a grant whose id needs no check.
    pub(crate) fn record_signed(&mut self, links: &[Link], chain: &Chain) -> Result<(), Refusal> {
        self.check_and_learn(links, chain)?;
        self.keep_signed(chain);
        Ok(())
    }

    /// Checks that nothing known here has ended `links`, the grants of `chain` that this node can
    /// verify, records the new ones, and ends those that they supersede.
    pub(crate) fn check_and_learn(&mut self, links: &[Link], chain: &Chain) -> Result<(), Refusal> {
        Link::standing(
            links,
            self.state.directory(),
            &self.state.revocations,
            self.now,
        )?;
        // The old grant stays if the new one is refused.
        self.learn_grants(links, chain)?;
        self.end_superseded(links);
        Ok(())
    }

    /// Records that this node sends `message` to `executor`, and keeps enough to check its result.
    pub(crate) fn record_sent(&mut self, message: &Message, executor: &Did) {
        let invocation = message.invocation();
        let (delegations, mut chain) =
            (invocation.chain().names(), invocation.chain().principals());
        if chain.is_empty() {
            chain.push(self.state.did.clone());
        }
        let is_foreign = chain.iter().any(|did| !did.is_in(&executor.domain()));
        let mut event = Event::new(EventKind::Sent)
            .by(&self.state.did)
            .with_token(invocation.as_str())
            .with_cause(invocation.caused_by())
            .with("executor", executor.as_str())
            .with(
                "grantee",
                invocation.chain().last().and_then(|it| it.grantee()),
            )
            .with(
                "msg_hash",
                invocation.msg_hash().map(|hash| hash.to_string()),
            )
            .with("expires_at", invocation.expires_at().as_millis());
        (event.delegations, event.chain, event.cross_domain) =
            (delegations.clone(), chain.clone(), is_foreign);
        (event.scope, event.level) = (Some(invocation.scopes().clone()), Some(invocation.level()));
        (event.instruction_id, event.instruction) =
            (Some(message.id()), invocation.instruction_to_record());

        let private = invocation.chain().is_private();
        let window = match is_foreign {
            true => Task::REPORT_WINDOW,
            false => self.state.config.quotas.retry_window,
        };
        let audit_id = self.record(event, private);
        self.state.sent.put(Sent {
            id: message.id(),
            executor: executor.clone(),
            msg_hash: invocation.msg_hash(),
            level: invocation.level(),
            delegations,
            chain,
            private,
            audit_id,
            forget_at: invocation.expires_at() + window,
            result: None,
            finished_late: false,
        });
    }
}
