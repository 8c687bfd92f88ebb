use std::sync::Arc;

use csb_envelope::{Code, Did, Domain, Envelope, Refusal, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::namesakes::Namesakes;
use crate::{
    Authorized, Directory, Grant, Invocation, KeyRevoked, KeyStatement, Link, Policy, Principal,
    ReplayGuard, Resumption, Revocation, Revocations, Suspension, Suspensions, Token, UseCounter,
    UseRow, VerifiedChain, VerifiedInvocation,
};

/// Every check of DEL-006, for an executor that stays within its own domain. It needs no database.
///
/// 1. Pin each Origin's document in the [directory](Self::directory_mut).
/// 2. [`verify`](Self::verify) each request, and run only what it returns.
/// 3. [`import`](Self::import) each revocation and key statement as it arrives.
/// 4. [`recheck`](Self::recheck) running work after that, and before any step that cannot be undone.
/// 5. Store a [`snapshot`](Self::snapshot) whenever the [`revision`](Self::revision) has changed,
///    before acting, and [`restore`](Self::restore) it at start-up.
///
/// It counts no budget and awaits no approval, so it refuses an instruction whose deciding
/// [rule](crate::rules) has either.
///
/// Without step 5, a restart forgets revocations, key changes, spent uses and nonces. A revoked or
/// used-up grant then works again.
#[derive(Clone, Debug)]
pub struct Verifier {
    executor: Did,
    directory: Directory,
    replay: ReplayGuard,
    revocations: Revocations,
    suspensions: Suspensions,
    uses: UseCounter,
    namesakes: Namesakes,
    revision: u64,
    /// An invocation of this date or earlier may have passed before a restart.
    restart_floor: Option<Timestamp>,
}

/// What must outlast a restart. Its JSON is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Snapshot {
    executor: Did,
    revision: u64,
    principals: Vec<Principal>,
    aliases: Vec<(String, Did)>,
    revocations: Vec<Revocation>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    suspensions: Vec<Suspension>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    resumptions: Vec<Resumption>,
    uses: Vec<UseRow>,
}

impl Verifier {
    /// A verifier for `executor` that trusts nobody yet.
    pub fn new(executor: Did, policy: Policy) -> Self {
        Self {
            directory: Directory::new(executor.domain(), policy.clone()),
            replay: ReplayGuard::new(policy),
            revocations: Revocations::new(),
            suspensions: Suspensions::new(),
            uses: UseCounter::new(),
            namesakes: Namesakes::default(),
            revision: 0,
            restart_floor: None,
            executor,
        }
    }

    /// The keys that it trusts.
    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    /// The keys that it trusts, to pin, unpin or name a principal.
    pub fn directory_mut(&mut self) -> &mut Directory {
        self.revision += 1;
        &mut self.directory
    }

    /// Takes in a revocation, a [`Suspension`], a [`Resumption`], a [`KeyStatement`], or a grant that
    /// [supersedes](crate::Terms::superseding) another. Each proves itself, so anyone may bring it.
    pub fn import(&mut self, token: &Token, now: Timestamp) -> Result<(), Refusal> {
        match token.kind() {
            Some(Revocation::KIND) => return self.revoke(token, now),
            Some(Suspension::KIND) => {
                let suspension = Suspension::verify(token, &self.directory, now)?;
                self.revision += u64::from(self.suspensions.suspend(suspension));
                return Ok(());
            }
            Some(Resumption::KIND) => {
                let resumption = Resumption::verify(token, &self.directory, now)?;
                self.revision += u64::from(self.suspensions.resume(&resumption));
                return Ok(());
            }
            _ => {}
        }
        if KeyStatement::of(token).is_some() {
            return self.take_key_statement(token, now);
        }
        let grant = token.as_str().parse::<Grant>().ok();
        match grant.as_ref().and_then(Grant::supersedes) {
            Some(revocation) => self.revoke(revocation, now),
            None => Err(Refusal::malformed(
                "the token is not a revocation, a suspension, a resumption, a key statement or a grant that supersedes another",
                "A grant travels with its holder's request. Give that request to `verify`.",
            )),
        }
    }

    /// Takes in a signed revocation.
    pub fn revoke(&mut self, token: &Token, now: Timestamp) -> Result<(), Refusal> {
        let revocation = self.revocations.verify(token, &self.directory, now)?;
        self.add_revocation(revocation);
        Ok(())
    }

    fn add_revocation(&mut self, revocation: Revocation) {
        self.revision += u64::from(self.revocations.insert(revocation));
    }

    fn take_key_statement(&mut self, token: &Token, now: Timestamp) -> Result<(), Refusal> {
        self.revision += u64::from(self.directory.import(token, now)?.is_some());
        KeyRevoked::check_complete(token, &self.directory, now)
    }

    /// Checks a request, and spends its nonce and a use of its grant.
    ///
    /// It first imports the key statements that came with the request, up to 16, and it ends the
    /// grants that a live chain in it supersedes. Both hold even if the request is then refused.
    ///
    /// A retry that is signed afresh passes again: compare [`id`](VerifiedInvocation::id)s to run it once.
    pub fn verify(&mut self, envelope: &Envelope, now: Timestamp) -> Result<Authorized, Refusal> {
        let domain = self.executor.domain();
        let verified = self.verify_with(envelope, now, |it| check_local(it, &domain));
        verified.map(|(authorized, ())| authorized)
    }

    /// Like [`verify`](Self::verify), for an executor that accepts chains from other domains.
    ///
    /// A foreign chain's level and scopes are those of its own domain. `assess` must say what they
    /// get here, as csb-trust's `Trust::assess` does. If it refuses, no use of the grant is spent.
    pub fn verify_with<T>(
        &mut self,
        envelope: &Envelope,
        now: Timestamp,
        assess: impl FnOnce(&Authorized) -> Result<T, Refusal>,
    ) -> Result<(Authorized, T), Refusal> {
        let invocation = Invocation::read(envelope)?;
        for token in KeyStatement::carried(envelope)? {
            // If one fails and its key was needed, the key step says so.
            _ = self.take_key_statement(&token, now);
        }
        let invocation = self.check_fresh(&invocation, now)?;
        let grants = invocation.claims().chain();
        let chain = VerifiedChain::verify(grants, &self.directory, &self.executor, now)?;
        let issuers = self.learn_from(&chain, now);
        let authorized = chain.authorize(&invocation, &self.directory, &self.revocations, now)?;
        authorized.check_unambiguous(issuers)?;
        self.check_not_suspended(&authorized)?;
        let terms = assess(&authorized)?;
        chain
            .links()
            .last()
            .map_or(Ok(()), |last| self.spend(last))?;
        Ok((authorized, terms))
    }

    /// Takes in what `chain` supersedes, and returns the issuers that share its last grant's id.
    ///
    /// A chain that has ended teaches nothing, or its holder could go on filling the memory.
    fn learn_from(&mut self, chain: &VerifiedChain, now: Timestamp) -> Vec<Did> {
        let mut issuers = Vec::new();
        if Link::standing(chain.links(), &self.directory, &self.revocations, now).is_ok() {
            for revocation in chain.revocations() {
                self.add_revocation(revocation.clone());
            }
            for link in chain.links() {
                issuers = self.namesakes.add(link).collect();
            }
        }
        issuers
    }

    /// The invocation's own checks, up to its nonce.
    fn check_fresh(
        &mut self,
        invocation: &Arc<Invocation>,
        now: Timestamp,
    ) -> Result<VerifiedInvocation, Refusal> {
        let signed = invocation.authenticate(&self.directory, now)?;
        let verified = signed.verify(&self.directory, &self.executor, now)?;
        let issued_at = invocation.issued_at();
        if let Some(floor) = self.restart_floor.filter(|floor| issued_at <= *floor) {
            return Err(Refusal::new(
                Code::Replayed,
                format!("the executor has restarted, and has forgotten the nonces up to {floor}"),
                "Sign again after that time, with the same `jti`.",
            ));
        }
        self.replay
            .consume(verified.account(), invocation.nonce(), issued_at, now)?;
        Ok(verified)
    }

    fn spend(&mut self, last: &Link) -> Result<(), Refusal> {
        self.uses.check(last)?;
        self.revision += u64::from(self.uses.spend(last).is_some());
        Ok(())
    }

    /// Checks that work which [`verify`](Self::verify) allowed may go on, and says until when.
    ///
    /// It fails once the instruction has expired, a grant, key or cap behind it has gone, or one of
    /// its principals is suspended. It checks no signature and spends nothing.
    pub fn recheck(&self, work: &Authorized, now: Timestamp) -> Result<Timestamp, Refusal> {
        let ends_at = work.recheck(&self.directory, &self.revocations, now)?;
        self.check_not_suspended(work).map(|()| ends_at)
    }

    fn check_not_suspended(&self, work: &Authorized) -> Result<(), Refusal> {
        let renewers = work
            .links()
            .iter()
            .filter_map(|link| link.grant().renewed_by());
        let principals = work
            .principals()
            .iter()
            .chain(renewers)
            .chain([&self.executor]);
        self.suspensions.check(principals, &self.directory)
    }

    /// A number that grows whenever the [`snapshot`](Self::snapshot) must be stored again.
    ///
    /// An ordinary request leaves it as it is. One that spends a limited use or brings news does not.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Its keys, aliases, revocations, suspensions and spent uses, as JSON. Its size grows with those.
    ///
    /// It holds no secret. Whoever can write it decides whom the executor trusts, so store it as
    /// you store configuration, and replace it in one step, such as by renaming a file.
    pub fn snapshot(&self) -> String {
        let aliases = self.directory.aliases();
        let snapshot = Snapshot {
            executor: self.executor.clone(),
            revision: self.revision,
            principals: self.directory.principals().cloned().collect(),
            aliases: aliases
                .map(|(name, did)| (name.into(), did.clone()))
                .collect(),
            revocations: self.revocations.iter().collect(),
            suspensions: self.suspensions.suspensions().collect(),
            resumptions: self.suspensions.resumptions().collect(),
            uses: self.uses.rows().collect(),
        };
        json!(snapshot).to_string()
    }

    /// The verifier that wrote `snapshot`, starting again at `now`.
    ///
    /// A snapshot has no nonces. So every invocation that could have passed before `now` is refused
    /// as `replayed`: those dated up to [`Policy::clock_tolerance`] after it.
    pub fn restore(snapshot: &str, policy: Policy, now: Timestamp) -> Result<Self, Refusal> {
        let snapshot: Snapshot = serde_json::from_str(snapshot).map_err(|error| {
            Refusal::malformed(
                format!("the snapshot cannot be read: {error}"),
                "Give the whole text that `Verifier::snapshot` returned. A new verifier would forget every revocation.",
            )
        })?;
        let mut verifier = Self {
            revision: snapshot.revision,
            restart_floor: Some(now + policy.clock_tolerance),
            ..Self::new(snapshot.executor, policy)
        };
        for principal in snapshot.principals {
            verifier.directory.restore(principal);
        }
        for (name, did) in snapshot.aliases {
            verifier.directory.add_alias(&name, did)?;
        }
        for revocation in snapshot.revocations {
            verifier.revocations.insert(revocation);
        }
        for suspension in snapshot.suspensions {
            verifier.suspensions.suspend(suspension);
        }
        for resumption in &snapshot.resumptions {
            verifier.suspensions.resume(resumption);
        }
        for row in snapshot.uses {
            verifier.uses.restore(row);
        }
        Ok(verifier)
    }

    /// Frees what is no longer needed. Call it now and then.
    ///
    /// The counts of limited uses stay, since a grant can be renewed at any time.
    pub fn prune(&mut self, now: Timestamp) {
        while self.replay.prune(now) {}
        self.namesakes.prune(now);
    }
}

fn check_local(authorized: &Authorized, domain: &Domain) -> Result<(), Refusal> {
    match authorized.principals().iter().find(|it| !it.is_in(domain)) {
        Some(foreigner) => Err(Refusal::new(
            Code::TrustInsufficient,
            format!("{foreigner} belongs to another domain"),
            "Use csb-node, or csb-trust, to accept instructions across domains.",
        )),
        None => Ok(()),
    }
}
