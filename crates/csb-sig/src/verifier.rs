use csb_envelope::{Code, Did, Envelope, Refusal, Timestamp};

use crate::{
    Authorized, Directory, Invocation, KeyStatement, Policy, ReplayGuard, Revocation, Revocations,
    Token, UseCounter, VerifiedChain,
};

/// Every check of DEL-006 in one call, for an executor that stays within its own domain.
///
/// Its memory of nonces, uses and revocations lasts only as long as it does. `csb-node` runs the
/// same steps with durable state, and adds retries, other domains and conflicts.
#[derive(Clone, Debug)]
pub struct Verifier {
    executor: Did,
    directory: Directory,
    replay: ReplayGuard,
    revocations: Revocations,
    uses: UseCounter,
}

impl Verifier {
    /// A verifier for `executor` that trusts nobody yet.
    pub fn new(executor: Did, policy: Policy) -> Self {
        Self {
            directory: Directory::new(executor.domain(), policy.clone()),
            replay: ReplayGuard::new(policy),
            revocations: Revocations::new(),
            uses: UseCounter::new(),
            executor,
        }
    }

    /// The keys that it trusts.
    pub fn directory_mut(&mut self) -> &mut Directory {
        &mut self.directory
    }

    /// Takes in a signed revocation.
    pub fn revoke(&mut self, token: &Token, now: Timestamp) -> Result<(), Refusal> {
        self.revocations
            .insert(Revocation::verify(token, &self.directory, now)?);
        Ok(())
    }

    /// Checks a request, and spends its nonce and a use of its grant.
    ///
    /// It first imports the key statements that came with the request, up to 16. A retry that is
    /// signed afresh passes again: compare [`id`](crate::VerifiedInvocation::id)s to run it once.
    pub fn verify(&mut self, envelope: &Envelope, now: Timestamp) -> Result<Authorized, Refusal> {
        let invocation = Invocation::read(envelope)?;
        for token in KeyStatement::carried(envelope)? {
            // One that fails changes nothing. If its key was needed, the key step says so.
            self.directory.import(&token, now).ok();
        }
        let directory = &self.directory;
        let invocation =
            invocation
                .authenticate(directory, now)?
                .verify(directory, &self.executor, now)?;
        let claims = invocation.claims();
        self.replay
            .consume(invocation.sender(), claims.nonce(), claims.issued_at(), now)?;
        let chain = VerifiedChain::verify(claims.chain(), directory, &self.executor, now)?;
        let authorized = chain.authorize(&invocation, directory, &self.revocations, now)?;
        if let Some(foreigner) = authorized
            .principals()
            .iter()
            .find(|did| !did.is_in(directory.domain()))
        {
            return Err(Refusal::new(
                Code::TrustInsufficient,
                format!("{foreigner} belongs to another domain"),
                "Use csb-node, or csb-trust, to accept instructions across domains.",
            ));
        }
        if let Some(last) = chain.links().last() {
            self.uses.check(last)?;
            self.uses.spend(last);
        }
        Ok(authorized)
    }

    /// Frees what is no longer needed. Call it now and then.
    pub fn prune(&mut self, now: Timestamp) {
        while self.replay.prune(now) {}
        while self.uses.prune(now) {}
    }
}
