//! The statements that the Origin has signed, and where each has arrived.

use csb_envelope::{DelegationRef, Digest, Timestamp, json};
use csb_mem::{AuditId, EventKind};
use csb_node::{Delegation, Error, Node};
use csb_sig::{Revocation, Token};
use csb_store::Query;
use serde::Serialize;

use super::remote::Problem;

/// Oldest first. Executors are known by their place in the console's list.
#[derive(Default)]
pub(super) struct Outbox(Vec<Statement>);

#[derive(Clone, Serialize)]
pub(super) struct Statement {
    /// Two revocations of one delegation share it.
    pub(super) id: Digest,
    kind: String,
    claims: json::Object,
    token: String,
    signed_at: Timestamp,
    deliveries: Vec<Delivery>,
    #[serde(skip)]
    revokes: Option<DelegationRef>,
}

#[derive(Clone, Serialize)]
struct Delivery {
    executor: usize,
    arrived: bool,
    problem: Option<Problem>,
    warnings: Vec<String>,
}

impl Outbox {
    /// Adds what has just been signed, in place of an earlier statement to the same effect.
    pub(super) fn put(&mut self, statement: Statement) {
        self.0.retain(|earlier| earlier.id != statement.id);
        self.0.push(statement);
    }

    /// Adds a statement from the ledger, unless it is here already.
    pub(super) fn recover(&mut self, statement: Statement) {
        if self.find(statement.id).is_none() {
            self.0.push(statement);
        }
    }

    pub(super) fn find(&self, id: Digest) -> Option<&Statement> {
        self.0.iter().find(|statement| statement.id == id)
    }

    pub(super) fn newest_first(&self) -> impl Iterator<Item = &Statement> {
        self.0.iter().rev()
    }

    pub(super) fn revoked(&self) -> impl Iterator<Item = &DelegationRef> {
        self.0
            .iter()
            .filter_map(|statement| statement.revokes.as_ref())
    }

    /// What to send `executor` without being asked. What it has refused waits for the person. A
    /// decision counts only once, so one that has had no answer yet is left to its first attempt.
    pub(super) fn due_at(&self, executor: usize) -> Vec<Statement> {
        let is_due = |statement: &&Statement| {
            statement.undelivered().any(|delivery| {
                let problem = delivery.problem.as_ref();
                delivery.executor == executor
                    && problem.map_or(statement.revokes.is_some(), Problem::may_pass)
            })
        };
        self.newest_first().filter(is_due).cloned().collect()
    }

    pub(super) fn note(
        &mut self,
        id: Digest,
        executor: usize,
        outcome: Result<Vec<String>, Problem>,
    ) {
        let statement = self.0.iter_mut().find(|statement| statement.id == id);
        let mut deliveries = statement
            .into_iter()
            .flat_map(|statement| &mut statement.deliveries);
        if let Some(delivery) =
            deliveries.find(|delivery| delivery.executor == executor && !delivery.arrived)
        {
            delivery.arrived = outcome.is_ok();
            delivery.problem = outcome.map(|warnings| delivery.warnings = warnings).err();
        }
    }
}

impl Statement {
    pub(super) fn new(
        token: &Token,
        signed_at: Timestamp,
        executors: impl IntoIterator<Item = usize>,
    ) -> Self {
        let revokes = revoked_by(token);
        let unsent = |executor| Delivery {
            executor,
            arrived: false,
            problem: None,
            warnings: Vec::new(),
        };
        Self {
            id: revokes.as_ref().map_or_else(
                || Digest::of(token.as_str()),
                |ended| Digest::of(format!("{} {}", ended.issuer(), ended.id())),
            ),
            kind: token.kind().unwrap_or_default().into(),
            claims: token.claims().clone(),
            token: token.as_str().into(),
            signed_at,
            deliveries: executors.into_iter().map(unsent).collect(),
            revokes,
        }
    }

    pub(super) fn token(&self) -> &str {
        &self.token
    }

    /// The executors where it has not arrived.
    pub(super) fn missing_at(&self) -> impl Iterator<Item = usize> {
        self.undelivered().map(|delivery| delivery.executor)
    }

    fn undelivered(&self) -> impl Iterator<Item = &Delivery> {
        self.deliveries.iter().filter(|delivery| !delivery.arrived)
    }
}

/// The Origin's revocations in its ledger after the record `seen`, oldest first, which is how they
/// outlive a launch and how those from `csb revoke` are found. A grant ends no later than its
/// root, so one that is older than every unexpired grant can no longer matter.
pub(super) fn revocations(
    node: &Node,
    grants: &[Delegation],
    seen: Option<AuditId>,
) -> Result<Vec<(AuditId, Timestamp, Token)>, Error> {
    let unexpired = grants
        .iter()
        .map(Delegation::grant)
        .filter(|grant| node.now() < grant.expires_at());
    let Some(since) = unexpired.map(|grant| grant.issued_at()).min() else {
        return Ok(Vec::new());
    };
    let (recall, mut found) = (node.recall(node.did())?, Vec::new());
    let mut query = Some(Query::new().kind(EventKind::Revoked).since(since));
    while let Some(asked) = query {
        let page = recall.steps(&asked)?;
        query = page.next.map(|next| asked.after(next));
        for step in page.items {
            if Some(step.audit_id) <= seen {
                query = None;
            } else if step.event.actor.as_ref() == Some(node.did()) {
                let tokens = step
                    .event
                    .tokens
                    .iter()
                    .filter_map(|token| token.parse().ok());
                let own = tokens.filter(|token| revoked_by(token).is_some());
                found.extend(own.map(|token| (step.audit_id, step.timestamp, token)));
            }
        }
    }
    found.reverse();
    Ok(found)
}

fn revoked_by(token: &Token) -> Option<DelegationRef> {
    let claim = |name| token.claims().get(name)?.as_str();
    let ended = DelegationRef::new(
        claim("delegation_iss")?.parse().ok()?,
        claim("delegation_id")?,
    );
    (token.kind() == Some(Revocation::KIND)).then_some(ended)
}
