use std::collections::{BTreeMap, HashSet};

use csb_envelope::json::{self, Members};
use csb_envelope::{Digest, Language, Refusal};
use csb_sig::Token;

use super::Evidence;
use super::allowances::Rulebook;
use super::answer::RevokedKeys;
use super::instructions::Instructions;
use super::signatures::{Grants, Signatures, no_grant};
use crate::checkpoint::check_statement;
use crate::storage::Thread;
use crate::{Bundle, Checkpoint, Error, EventKind, Life, Names, Reader, Step, TrustedKeys};

impl Bundle {
    /// Checks the bundle with no node, network or clock.
    ///
    /// `keys` needs one key each, old or new, for the node, the chain's signers and the approvers. An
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
        let mut signatures = Signatures::new(keys, node);
        let grants: Grants<'_> = shown()
            .filter(|(_, event)| event.kind == EventKind::Granted)
            .filter_map(|(leaf, event)| Some((leaf.id(), event.tokens.first()?.as_str())))
            .map(|(id, text)| (Digest::of(text), (id, text)))
            .collect();
        // An issuer that uses an id twice must not spoil the evidence against it.
        let (mut chains, mut rulebook) = (HashSet::new(), Rulebook::new(node));
        for (leaf, step) in trail
            .iter()
            .filter(|(_, step)| step.kind == EventKind::Granted)
        {
            rulebook.add(
                leaf.id(),
                step,
                signatures.check_chain(leaf, step, &grants)?,
            );
            chains.insert(&step.chain);
        }
        let mut instructions = Instructions::new(rulebook, RevokedKeys::of(shown()));
        for (leaf, step) in &trail {
            let chain = chains.get(&step.chain).copied().unwrap_or(&event.chain);
            let signed = signatures.check_record(leaf.id(), step, chain)?;
            instructions.observe(leaf, step, signed)?;
        }
        let may_give_back = |kind: &Option<_>| kind.is_none_or(|it| it == EventKind::NotActed);
        let first_gap = withheld.iter().find(|(_, kind)| may_give_back(kind));
        let instructions = instructions.finish(first_gap.map(|(id, _)| *id))?;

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
            instructions,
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

fn token(text: &str, name: &str) -> Result<Token, Error> {
    text.parse().map_err(|refusal: Refusal| {
        Error::unproven(format_args!(
            "the {name} cannot be read: {}",
            refusal.reason()
        ))
    })
}
