use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use csb_envelope::json::{self, Members};
use csb_envelope::{Audience, Did, Digest, InstructionId, Language, Refusal, Timestamp};
use csb_sig::{Chain, DidDocument, Directory, Grant, PublicKey, Token, VerifiedChain};
use serde::Serialize;
use serde_json::json;

use super::invocation::Invocation;
use crate::checkpoint::check_statement;
use crate::storage::Thread;
use crate::{
    AuditId, Bundle, Checkpoint, Delegation, Error, Event, EventKind, Leaf, Life, Names, Reader,
    Step, TreeHead, TrustedKeys,
};

/// What a verified [`Bundle`] shows.
///
/// The grants and instructions are their signers' word. That they arrived, when, and what came of
/// them is the word of [`recorded_by`](Self::recorded_by).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Evidence {
    /// Who authorised whom to do what, and where that stood at `as_of`.
    pub delegation: Delegation,
    /// The node whose ledger it is.
    pub recorded_by: Did,
    /// When the node signed the checkpoint.
    pub as_of: Timestamp,
    /// The ledger's size and root then.
    pub head: TreeHead,
    /// What happened, oldest first.
    pub trail: Vec<Step>,
    /// The records of the trail that are proven to exist and are not shown, with their kinds
    /// where the node gives them.
    pub withheld: BTreeMap<AuditId, Option<EventKind>>,
    /// Principals who signed something here with a key that has since been revoked.
    pub revoked_signers: BTreeSet<Did>,
    /// Records on the node's word alone: with a token from outside the chain, which no trusted key
    /// could check, or about an instruction that no invocation here bears out. Never an admission.
    pub unchecked: BTreeSet<AuditId>,
}

impl Bundle {
    /// Checks the bundle with no node, network or clock.
    ///
    /// `keys` needs one key each, old or new, for the node and for the chain's signers. An
    /// Origin's key also stands for the agents that it endorsed.
    pub fn verify(&self, keys: &TrustedKeys) -> Result<Evidence, Error> {
        let mut records = Vec::new();
        for exhibit in &self.records {
            let record = exhibit.record()?;
            records.push((*record.leaf(), record.event()?));
        }
        let shown = || {
            records
                .iter()
                .filter_map(|(leaf, event)| Some((leaf, event.as_ref()?)))
        };
        let statements: Vec<Token> = shown()
            .filter(|(_, event)| event.kind == EventKind::Key)
            .flat_map(|(_, event)| event.tokens.iter().filter_map(|token| token.parse().ok()))
            .collect();
        let mut keys = keys.clone();
        keys.extend(&statements);

        let checkpoint = Checkpoint::verify(&token(&self.checkpoint, "checkpoint")?, &keys)?;
        let (thread, mut life) = (Thread::of(&self.delegation), Life::default());
        let (mut previous, mut trail, mut withheld) = (None, Vec::new(), BTreeMap::new());
        for (exhibit, (leaf, event)) in self.records.iter().zip(&records) {
            if !exhibit
                .proof
                .includes(leaf.id(), leaf.hash(), checkpoint.head())
            {
                return Err(Error::damaged(
                    leaf.id(),
                    "is not in the ledger that the checkpoint signs",
                ));
            }
            if leaf.thread() != Some(thread) {
                continue;
            }
            if previous.is_some() && leaf.previous() != previous {
                return Err(Error::damaged(
                    leaf.id(),
                    "does not follow the record before it: one was removed or moved",
                ));
            }
            previous = Some((leaf.id(), leaf.hash()));
            match event {
                Some(event) if event.delegations.last() != Some(&self.delegation) => {
                    return Err(Error::damaged(leaf.id(), "belongs to another delegation"));
                }
                Some(event) => {
                    life.observe(leaf, event);
                    trail.push((leaf, event));
                }
                None => drop(withheld.insert(leaf.id(), exhibit.withheld)),
            }
        }
        self.check_manifest(&checkpoint, &keys)?;

        let granted = trail
            .first()
            .filter(|(_, event)| event.kind == EventKind::Granted);
        let &(leaf, event) = granted.ok_or_else(no_grant)?;
        let node = checkpoint.signer();
        let mut signatures = Signatures {
            keys,
            node,
            taken_on: HashMap::new(),
            revoked: BTreeSet::new(),
            unchecked: BTreeSet::new(),
        };
        let grants: Grants<'_> = shown()
            .filter(|(_, event)| event.kind == EventKind::Granted)
            .filter_map(|(leaf, event)| Some((leaf.id(), event.tokens.first()?.as_str())))
            .map(|(id, text)| (Digest::of(text), (id, text)))
            .collect();
        // An issuer that uses an id twice must not spoil the evidence against it.
        let mut chains = HashSet::new();
        for (leaf, step) in trail
            .iter()
            .filter(|(_, step)| step.kind == EventKind::Granted)
        {
            signatures.check_chain(leaf, step, &grants)?;
            chains.insert(&step.chain);
        }
        for (leaf, step) in &trail {
            let chain = chains.get(&step.chain).copied().unwrap_or(&event.chain);
            signatures.check_record(leaf.id(), step, chain)?;
        }

        let origin = event.chain.first().ok_or_else(no_grant)?;
        let reader = Reader::new(origin, origin, checkpoint.signed_at());
        let names = Names::default();
        Ok(Evidence {
            delegation: reader.delegation(leaf, event, &life).ok_or_else(no_grant)?,
            recorded_by: node.clone(),
            as_of: checkpoint.signed_at(),
            head: checkpoint.head(),
            trail: trail
                .into_iter()
                .map(|(leaf, event)| Step::new(leaf, event.clone(), &names, Language::English))
                .collect(),
            withheld,
            revoked_signers: signatures.revoked,
            unchecked: signatures.unchecked,
        })
    }

    /// Proofs show that a record is there. Only this shows that the last ones were not left out.
    fn check_manifest(&self, checkpoint: &Checkpoint, keys: &TrustedKeys) -> Result<(), Error> {
        let manifest = token(&self.manifest, "manifest")?;
        let signer = check_statement(&manifest, Self::MANIFEST, keys)?;
        let signed = Members::of(manifest.claims()).required("contents", json::parsed);
        if signer == *checkpoint.signer() && signed == Ok(self.contents()?) {
            return Ok(());
        }
        Err(Error::unproven(
            "the bundle is not what its node signed: records were added, removed or withheld",
        ))
    }
}

/// Each grant that a bundle shows, by its hash, with its record.
type Grants<'a> = HashMap<Digest, (AuditId, &'a str)>;

/// Checks the tokens in the records, and that the records say what the tokens do.
struct Signatures<'a> {
    keys: TrustedKeys,
    node: &'a Did,
    /// The invocation of each instruction so far, and the kind of record that held it.
    taken_on: HashMap<InstructionId, (Invocation, EventKind)>,
    revoked: BTreeSet<Did>,
    unchecked: BTreeSet<AuditId>,
}

impl Signatures<'_> {
    /// Runs the executor's own chain check, as of the moment when the grant was recorded.
    fn check_chain(&mut self, leaf: &Leaf, event: &Event, shown: &Grants<'_>) -> Result<(), Error> {
        let mut policy = csb_sig::Policy::default();
        (policy.max_grants, policy.clock_tolerance) = (usize::MAX, Duration::from_secs(3600));
        let mut directory = Directory::new(self.node.domain(), policy);
        let mut methods: BTreeMap<&Did, BTreeMap<String, PublicKey>> = BTreeMap::new();
        let (mut grants, mut next) = (Vec::new(), event.tokens.first().map(Digest::of));
        for delegation in event.delegations.iter().rev() {
            let &(id, text) = next.and_then(|digest| shown.get(&digest)).ok_or_else(|| {
                Error::unproven(format_args!(
                    "the bundle does not hold the grant {delegation}"
                ))
            })?;
            let (grant, issuer) = (
                text.parse::<Grant>()
                    .map_err(|refusal| fault(id, &refusal))?,
                delegation.issuer(),
            );
            let key = self.signer(
                id,
                issuer,
                &text.parse().map_err(|refusal| fault(id, &refusal))?,
            )?;
            methods
                .entry(issuer)
                .or_default()
                .insert(grant.kid().into(), key);
            if !grant.issuer().starts_with("did:") {
                directory
                    .add_alias(grant.issuer(), issuer.clone())
                    .map_err(|refusal| fault(id, &refusal))?;
            }
            next = grant.parent();
            grants.push(grant);
        }

        let chain: Chain = grants.into_iter().rev().collect();
        let grant = chain.last().ok_or_else(no_grant)?;
        let mut verify = || {
            for (did, keys) in &methods {
                directory.pin(&document(did, keys)?, leaf.at());
            }
            let executor = match grant.audience().first() {
                Some(Audience::Domain(domain)) => format!("{domain}:agent:any").parse()?,
                Some(Audience::Principal(did)) => did.clone(),
                None => self.node.clone(),
            };
            VerifiedChain::verify(&chain, &directory, &executor, leaf.at())
        };
        let verified = verify().map_err(|refusal| fault(leaf.id(), &refusal))?;

        let holders = chain.grants().iter().map(Grant::holder);
        let number = |name: &str| event.detail.get(name).and_then(json::Value::as_u64);
        let agrees = verified
            .links()
            .iter()
            .map(|link| link.delegation())
            .eq(event.delegations.iter().cloned())
            && std::iter::once(grant.grantor())
                .chain(holders)
                .eq(&event.chain)
            && event.scope.as_ref() == Some(grant.scopes())
            && event.level == Some(grant.level())
            && number("max_uses") == grant.max_uses()
            && number("expires_at").is_none_or(|at| at <= grant.expires_at().as_millis());
        if agrees {
            Ok(())
        } else {
            Err(Error::damaged(
                leaf.id(),
                "does not say what its grant does",
            ))
        }
    }

    /// Holds a record to its own invocation, or to the one that its instruction came with.
    fn check_record(&mut self, id: AuditId, event: &Event, chain: &[Did]) -> Result<(), Error> {
        use EventKind::{Admitted, Pending, Sent};
        let takes_on = matches!(event.kind, Sent | Admitted | Pending);
        let own = self.check_tokens(id, event, chain)?;
        let earlier = event.instruction_id.and_then(|id| self.taken_on.get(&id));
        let is_pending = earlier.is_some_and(|(_, held_by)| *held_by == Pending);
        let may_inherit = !takes_on || is_pending;
        let is_borne_out = own.is_some()
            || earlier.is_some_and(|(invocation, _)| {
                may_inherit && invocation.bears_out(event, chain, self.node)
            });
        if takes_on && !is_borne_out {
            let fault = "has no invocation by the holder that says the same";
            return Err(Error::damaged(id, fault));
        }
        let tells_of_one = event.instruction.is_some()
            || (event.instruction_id.is_some() && event.scope.is_some());
        if tells_of_one && !is_borne_out {
            self.unchecked.insert(id);
        }
        // A node that instructs itself may send a retry while the first is pending.
        let is_retry = event.kind == Sent && is_pending;
        if let Some((instruction, own)) = event
            .instruction_id
            .zip(own)
            .filter(|_| takes_on && !is_retry)
        {
            self.taken_on.insert(instruction, (own, event.kind));
        }
        Ok(())
    }

    /// Returns the record's invocation, if it has one that a trusted key signed.
    fn check_tokens(
        &mut self,
        id: AuditId,
        event: &Event,
        chain: &[Did],
    ) -> Result<Option<Invocation>, Error> {
        let mut own = None;
        for text in &event.tokens {
            let token: Token = text.parse().map_err(|refusal| fault(id, &refusal))?;
            // An `iss` that is an alias means something only to the node, which says who it was.
            let named = Members::of(token.claims())
                .required("iss", json::parsed::<Did>)
                .ok();
            let issuer = named.as_ref().or(event.actor.as_ref());
            let Some(issuer) = issuer.filter(|did| chain.contains(did) || self.keys.knows(did))
            else {
                self.unchecked.insert(id);
                continue;
            };
            self.signer(id, issuer, &token)?;
            if token.kind() == Some("invocation") {
                let invocation =
                    Invocation::read(&token, issuer).map_err(|refusal| fault(id, &refusal))?;
                if !invocation.bears_out(event, chain, self.node) {
                    return Err(Error::damaged(id, "does not say what its invocation does"));
                }
                own = Some(invocation);
            }
        }
        Ok(own)
    }

    fn signer(&mut self, id: AuditId, owner: &Did, token: &Token) -> Result<PublicKey, Error> {
        let Some(known) = self.keys.signer(owner, token) else {
            return Err(Error::unproven(match self.keys.knows(owner) {
                true => format!("record {id} has a token that no trusted key of {owner} signed"),
                false => format!(
                    "record {id} has a token signed by {owner}, whose key was not given; add that DID document"
                ),
            }));
        };
        self.revoked.extend(known.revoked.then(|| owner.clone()));
        Ok(known.key)
    }
}

fn document(did: &Did, keys: &BTreeMap<String, PublicKey>) -> Result<DidDocument, Refusal> {
    let methods = keys
        .iter()
        .map(|(kid, key)| json!({"id": format!("#{kid}"), "publicKeyMultibase": key.to_string()}));
    let document = json!({
        "id": did,
        "verificationMethod": methods.collect::<Vec<_>>(),
        "assertionMethod": keys.keys().map(|kid| format!("#{kid}")).collect::<Vec<_>>(),
    });
    DidDocument::from_json(json::object(&document)?)
}

fn token(text: &str, name: &str) -> Result<Token, Error> {
    text.parse().map_err(|refusal: Refusal| {
        Error::unproven(format_args!(
            "the {name} cannot be read: {}",
            refusal.reason()
        ))
    })
}

fn fault(id: AuditId, refusal: &Refusal) -> Error {
    Error::damaged(
        id,
        format!("has a token that does not hold: {}", refusal.reason()),
    )
}

fn no_grant() -> Error {
    Error::unproven("the bundle does not begin with its delegation's grant")
}
