//! Reading the log of statements, and handing it to executors that the host reaches itself.

use csb_envelope::{Code, DelegationRef, Did, Digest, Refusal, json};
use csb_mem::AuditId;
use csb_sig::{Statement, pasted};
use csb_trust::Declaration;
use serde_json::json;

use crate::engine::handing_on::Logged;
use crate::engine::imported::Imported;
use crate::engine::loggable::Loggable;
use crate::engine::state::log::Recalled;
use crate::engine::state::receivers::{Delivery, Receiver, Route};
use crate::error::Error;
use crate::node::Node;

/// The `csb_use` of a node's word that it has applied a statement.
const ARRIVAL: &str = "arrival";

/// How many of the ledger's records one commit searches.
const RECALLED_PER_STEP: usize = 256;

/// A node's log of statements, from [`Node::statements`].
///
/// The log has each revocation, suspension, resumption, key statement, declaration and decision that
/// the node signs, and those of its domain that it imports. Each receiver has a cursor in it. The node
/// feeds its [registry](Node::follower) and its `peers` itself. For any other executor:
///
/// 1. Ask what is [`due`](Self::due), and hand each statement over, in order.
/// 2. [`note`](Self::note) what the executor made of it.
#[derive(Clone, Copy, Debug)]
pub struct Statements<'a>(&'a Node);

impl Node {
    /// The statements that this node hands on.
    pub fn statements(&self) -> Statements<'_> {
        Statements(self)
    }
}

impl Statements<'_> {
    /// Up to `limit` statements, newest first, from the end of the log or from just `before` a position.
    pub fn newest(self, before: Option<u64>, limit: usize) -> Result<Vec<Logged>, Error> {
        self.recall()?;
        self.0.read(|state| {
            let entries = state.log.before(before.unwrap_or(u64::MAX)).take(limit);
            entries.map(|(at, entry)| state.logged(at, entry)).collect()
        })
    }

    /// The statement at `position`.
    pub fn at(self, position: u64) -> Result<Option<Logged>, Error> {
        (self.0).read(|state| Some(state.logged(position, state.log.get(position)?)))
    }

    /// The log's entry for a token or a declaration. The text may be wrapped or quoted, as for an import.
    pub fn find(self, statement: &str) -> Result<Option<Logged>, Error> {
        let text = pasted::content(statement);
        let id = match text.contains('{') {
            true => text.parse::<Declaration>()?.digest(),
            false => pasted::token(&text)?.as_str().parse::<Loggable>()?.id(),
        };
        self.with_hash(id)
    }

    /// The log's entry for the token whose text has this hash.
    pub fn with_hash(self, id: Digest) -> Result<Option<Logged>, Error> {
        self.recall()?;
        let position = self.0.read(|state| state.log.position_of(id))?;
        position.map_or(Ok(None), |position| self.at(position))
    }

    /// Up to `limit` of the statements that `receiver` has yet to apply, in order, from `after` a position.
    pub fn due(self, receiver: &Receiver, after: u64, limit: usize) -> Result<Vec<Logged>, Error> {
        self.due_on(&receiver.0, after, limit)
    }

    /// The same, from the newest back.
    pub fn latest_due(self, receiver: &Receiver, limit: usize) -> Result<Vec<Logged>, Error> {
        self.queue_for(&receiver.0)?;
        self.0.read(|state| {
            let due = state.receivers.due(&receiver.0, 0).rev().take(limit);
            due.filter_map(|(at, _)| Some(state.logged(at, state.log.get(at)?)))
                .collect()
        })
    }

    /// Up to `limit` of the statements that `receiver` has refused for good within a key's lifetime, newest first.
    pub fn refused(self, receiver: &Receiver, limit: usize) -> Result<Vec<Logged>, Error> {
        let since = self.0.now() - self.0.config().tokens.key_lifetime;
        self.0.read(|state| {
            let positions = state.receivers.refused(&receiver.0).take(limit);
            let refused = positions.filter_map(|at| Some(state.logged(at, state.log.get(at)?)));
            refused.filter(|it| since < it.at()).collect()
        })
    }

    /// Notes that `receiver` has applied the statement at `position` and gave these warnings, or why it has not.
    ///
    /// The statement stays due if time, a pin or a new endorsement may yet let it in.
    pub fn note(
        self,
        receiver: &Receiver,
        position: u64,
        outcome: Result<Vec<String>, Refusal>,
    ) -> Result<(), Error> {
        self.0.write(|engine| {
            engine.note_delivery(&receiver.0, position, outcome);
            Ok(())
        })
    }

    /// How each of `positions` stands at `receiver`. It is `None` for a statement that is not for it.
    pub fn deliveries(
        self,
        receiver: &Receiver,
        positions: &[u64],
    ) -> Result<Vec<Option<Delivery>>, Error> {
        self.queue_for(&receiver.0)?;
        self.0.read(|state| {
            let delivery = |position: &u64| state.delivery(&receiver.0, *position);
            positions.iter().map(delivery).collect()
        })
    }

    /// Signs that this node has applied the statement that it has just `imported`, for a sender who gave `nonce`.
    pub fn confirm(self, imported: Imported, nonce: &str) -> Result<Imported, Error> {
        let (node, now) = (self.0, self.0.now());
        let claims = [
            ("nonce", nonce.into()),
            ("statement_hash", json!(imported.statement_hash())),
        ];
        let word = Statement::sign(&node.identity()?, ARRIVAL, claims, now)?;
        let documents = node.directory()?.documents_for([node.did()], now);
        Ok(imported.with_word(word.to_string(), documents))
    }

    /// Checks that `word`, which came with `documents`, is the word of `executor` that it has applied
    /// `statement`, in answer to `nonce`. The code is `unknown_key` if this node lacks that executor's key.
    pub fn check_arrival(
        self,
        (word, documents): (&str, &[String]),
        executor: &Did,
        (statement, nonce): (&str, &str),
    ) -> Result<(), Error> {
        let (word, directory, now) = (word.parse()?, self.0.directory()?, self.0.now());
        let directory = directory.with_documents(documents, now);
        let signed = Statement::verify_any_date(&word, ARRIVAL, &directory, now)?;
        let members = signed.members();
        if signed.issuer() == executor
            && members.required("nonce", json::text)? == nonce
            && members.required("statement_hash", json::parsed) == Ok(Digest::of(statement))
        {
            return Ok(());
        }
        let reason = format!("the answer is not the word of {executor} on this statement");
        Err(Refusal::new(
            Code::BadSignature,
            reason,
            "Check who answers at its address.",
        )
        .into())
    }

    /// Whether this node has signed a revocation of `delegation`.
    pub fn has_revoked(self, delegation: &DelegationRef) -> Result<bool, Error> {
        self.0
            .read(|state| state.revocations.has_one_by(&state.did, delegation))
    }

    pub(super) fn due_on(
        self,
        route: &Route,
        after: u64,
        limit: usize,
    ) -> Result<Vec<Logged>, Error> {
        self.queue_for(route)?;
        self.0.read(|state| {
            let due = state.receivers.due(route, after).take(limit);
            due.filter_map(|(at, _)| Some(state.logged(at, state.log.get(at)?)))
                .collect()
        })
    }

    fn queue_for(self, route: &Route) -> Result<(), Error> {
        self.recall()?;
        while self.0.read(|state| state.has_unqueued(route))? {
            self.0.write(|engine| {
                engine.queue_for(route);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Logs the statements of a store that is older than its log. That reads the whole ledger, once.
    ///
    /// Syncing, dispatching to peers and reading the log all do it first.
    pub fn recall(self) -> Result<(), Error> {
        while let Recalled::Through(last) = self.0.read(|state| state.log.recalled())? {
            let records = (self.0.ledger()).records(AuditId::new(last + 1), RECALLED_PER_STEP)?;
            let recalled = match records.get(RECALLED_PER_STEP - 1) {
                Some(record) => Recalled::Through(record.leaf().id().position()),
                None => Recalled::All,
            };
            let mut events = Vec::new();
            for record in &records {
                events.extend(record.event()?.map(|event| (record.leaf().at(), event)));
            }
            self.0.write(|engine| {
                engine.recall(&events, recalled);
                Ok(())
            })?;
        }
        Ok(())
    }
}
