//! Gathers one delegation's evidence.

use std::collections::{BTreeSet, HashSet};

use csb_envelope::{DelegationRef, Digest, InstructionId};
use csb_mem::storage::{Field, Order, Thread};
use csb_mem::{
    AuditId, Bundle, Checkpoint, Event, EventKind, Exhibit, Life, Proof, Record, TreeHead,
};
use csb_sig::{Grant, Identity, Token};

use crate::error::{Failure, Fallible};
use crate::ledger::{self, Hashes};
use crate::views::Moment;
use crate::views::select::Selector;
use crate::{Error, Recall, journal};

impl Recall {
    /// One delegation's [`Bundle`], signed by `node`. `None` if the reader sees no such delegation,
    /// or may not read its content.
    ///
    /// A bundle is not encrypted, whatever the delegation's seal.
    pub fn bundle(
        &self,
        delegation: &DelegationRef,
        node: &Identity,
    ) -> Result<Option<Bundle>, Error> {
        self.gather(delegation, None, node)
    }

    /// The same with every other instruction withheld. Of their records, it has only the hashes.
    pub fn bundle_of_instruction(
        &self,
        (delegation, instruction): (&DelegationRef, InstructionId),
        node: &Identity,
    ) -> Result<Option<Bundle>, Error> {
        self.gather(delegation, Some(instruction), node)
    }

    fn gather(
        &self,
        delegation: &DelegationRef,
        only: Option<InstructionId>,
        node: &Identity,
    ) -> Result<Option<Bundle>, Error> {
        let gathered = self.store.view(|moment| {
            // The records of the keys that a bundle is checked with are among the first to go.
            moment.ledger.dropped().require_all()?;
            let head = journal::head(moment.ledger, moment.keys)?;
            Ok(self
                .exhibits(moment, (delegation, only), head)?
                .map(|exhibits| (head, exhibits)))
        })?;
        let sign = |(head, exhibits)| {
            Bundle::sign(
                node,
                delegation,
                &Checkpoint::sign(node, head, self.reader.now())?,
                exhibits,
            )
        };
        Ok(gathered.map(sign).transpose()?)
    }

    fn exhibits(
        &self,
        moment: &Moment<'_>,
        (delegation, only): (&DelegationRef, Option<InstructionId>),
        head: TreeHead,
    ) -> Fallible<Option<Vec<Exhibit>>> {
        // The node signs that the trail is whole, so it comes from the ledger and not from a view.
        let (mut trail, mut bytes) = (Vec::new(), 0);
        ledger::walk_back(
            moment.ledger,
            moment.keys,
            Thread::of(delegation),
            |record| {
                let Some(event) = record.event()? else {
                    return Ok(false);
                };
                bytes += record.payload().map_or(0, <[u8]>::len);

                trail.push((record, event));
                Ok(bytes <= Bundle::MAX_BYTES)
            },
        )?;
        trail.reverse();
        let mut life = Life::default();
        trail
            .iter()
            .for_each(|(record, event)| life.observe(record.leaf(), event));
        let granted_in = life.created.map(|id| first_term(&trail, id.record()));
        trail.retain(|(record, _)| Some(record.leaf().id()) >= granted_in);
        // A proof needs a record's exact bytes, so a bundle cannot leave its content out.
        let may_read = |(record, event): &(Record, Event)| {
            self.reader.may_read(record.leaf(), event, &life)
                && (event.kind == EventKind::Revoked || self.reader.may_read_content_of(event))
                && only.is_none_or(|only| event.instruction_id.is_none_or(|id| id == only))
        };
        if bytes > Bundle::MAX_BYTES && trail.first().is_some_and(may_read) {
            return Err(Error::Invalid("the delegation's records are over the 256 MiB that a bundle holds; page through its trail".into()).into());
        }
        if life.created.is_none() || !trail.first().is_some_and(may_read) {
            return Ok(None);
        }

        let prove = |record: &Record| {
            let leaf = record.leaf();
            let proof = Proof::inclusion(&mut Hashes(moment.ledger), leaf.id(), head.size())?;
            match proof.includes(leaf.id(), leaf.hash(), head) {
                true => Ok(proof),
                false => Err(Failure::from(csb_mem::Error::damaged(
                    leaf.id(),
                    "does not lead to the ledger's root",
                ))),
            }
        };
        let mut exhibits = Vec::new();
        for step @ (record, _) in &trail {
            exhibits.push(match may_read(step) {
                true => Exhibit::new(record, prove(record)?)?,
                false => Exhibit::sealed(record.leaf(), prove(record)?),
            });
        }
        let mut signers = BTreeSet::from([self.reader.node().to_string()]);
        signers.extend(trail.iter().flat_map(|(_, event)| issuers(event)));
        // An approver may sign under an alias.
        let answers = trail
            .iter()
            .filter(|(_, event)| event.kind == EventKind::Approval);
        signers.extend(answers.filter_map(|(_, event)| Some(event.actor.as_ref()?.to_string())));
        // There is one grant, unless its issuer has used the id again.
        let is_grant =
            |step: &&(Record, Event)| step.1.kind == EventKind::Granted && may_read(step);
        let (mut above, mut parents) = (Vec::new(), HashSet::new());
        for (_, granted) in trail.iter().filter(is_grant) {
            signers.extend(granted.chain.iter().map(ToString::to_string));
            if parents.insert(grant(granted).and_then(|grant| grant.parent())) {
                above.extend(ancestors(moment, granted)?);
            }
        }
        let events = above.iter().filter_map(|record| record.event().ok()?);
        let roots = events.chain(
            trail
                .iter()
                .filter(is_grant)
                .map(|(_, event)| event.clone()),
        );
        signers.extend(roots.filter_map(|event| Some(grant(&event)?.renewed_by()?.to_string())));
        let mut shown: BTreeSet<_> = trail.iter().map(|(record, _)| record.leaf().id()).collect();
        for record in above.iter().chain(&key_records(moment, signers)?) {
            if shown.insert(record.leaf().id()) {
                exhibits.push(Exhibit::new(record, prove(record)?)?);
            }
        }
        Ok(Some(exhibits))
    }
}

/// The record of the first grant in `trail` that the one in `latest` renews. An executor that was idle
/// between two renewals saw the grant end, and its evidence must not begin anew there.
fn first_term(trail: &[(Record, Event)], latest: AuditId) -> AuditId {
    let granted = trail
        .iter()
        .rev()
        .filter(|(record, event)| event.kind == EventKind::Granted && record.leaf().id() <= latest);
    let mut terms = granted.map(|(record, event)| (record.leaf().id(), grant(event)));
    let Some((_, Some(last))) = terms.next() else {
        return latest;
    };
    let is_renewed = |it: &Grant| *it != last && it.has_terms_of(&last);
    let earlier = terms.take_while(|(_, grant)| grant.as_ref().is_some_and(is_renewed));
    earlier.last().map_or(latest, |(id, _)| id)
}

fn grant(event: &Event) -> Option<Grant> {
    event.tokens.first()?.parse().ok()
}

/// The records of the grants above `granted`, each found by the hash that its child names.
fn ancestors(moment: &Moment<'_>, granted: &Event) -> Fallible<Vec<Record>> {
    let mut parent: Option<Digest> = grant(granted).and_then(|grant| grant.parent());
    let mut found = Vec::new();
    for above in granted.delegations.iter().rev().skip(1) {
        let terms = [
            Selector::either(Field::Thread, Thread::of(above).as_bytes()),
            Selector::either(Field::Kind, EventKind::Granted.as_str()),
        ];
        let mut candidates = records(moment, Selector::All(terms.into()))?.into_iter();
        let is_parent = |(record, event)| {
            Some((
                record,
                grant(&event).filter(|grant| Some(grant.digest()) == parent)?,
            ))
        };
        let (record, grant) = candidates.find_map(is_parent).ok_or_else(|| {
            Error::Invalid(format!("the grant above it, {above}, is not in the ledger or has been erased, so no bundle can prove it"))
        })?;
        parent = grant.parent();
        found.push(record);
    }
    Ok(found)
}

/// The key records of `subjects`, and of whoever signed the statements in those.
fn key_records(moment: &Moment<'_>, mut subjects: BTreeSet<String>) -> Fallible<Vec<Record>> {
    let (mut waiting, mut found): (Vec<_>, _) = (subjects.iter().cloned().collect(), Vec::new());
    while let Some(subject) = waiting.pop() {
        let terms = [
            Selector::either(Field::Subject, subject),
            Selector::either(Field::Kind, EventKind::Key.as_str()),
        ];
        for (record, event) in records(moment, Selector::All(terms.into()))? {
            waiting.extend(issuers(&event).filter(|issuer| subjects.insert(issuer.clone())));
            found.extend(
                (event.kind == EventKind::Key && event.delegations.is_empty()).then_some(record),
            );
        }
    }
    Ok(found)
}

fn issuers(event: &Event) -> impl Iterator<Item = String> {
    let issuer = |token: &String| {
        Some(
            token
                .parse::<Token>()
                .ok()?
                .claims()
                .get("iss")?
                .as_str()?
                .to_owned(),
        )
    };
    event.tokens.iter().filter_map(issuer)
}

fn records(moment: &Moment<'_>, selector: Selector) -> Fallible<Vec<(Record, Event)>> {
    let read = |id: AuditId| {
        let record =
            ledger::record(moment.ledger, moment.keys, id)?.ok_or_else(|| ledger::removed(id))?;
        Ok(record.event()?.map(|event| (record, event)))
    };
    let ids = selector.take(&moment.rows, Order::Ascending, None, usize::MAX)?;
    ids.into_iter()
        .filter_map(|id| read(id).transpose())
        .collect()
}
