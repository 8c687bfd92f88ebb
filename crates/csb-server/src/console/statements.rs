//! The page's view of the home's statements, and of where each has arrived.

use csb_envelope::{Timestamp, json};
use csb_node::{Delivery, Error, Logged, Node, Receiver, StatementKind};
use csb_sig::Token;
use serde::Serialize;

use super::remote::Problem;

/// How many of the log's latest statements are looked at, and how many older ones that have not arrived at each receiver.
const SHOWN: usize = 200;

#[derive(Serialize)]
pub(super) struct Statement {
    /// Its position in the log.
    id: u64,
    kind: String,
    claims: json::Object,
    token: String,
    signed_at: Timestamp,
    deliveries: Vec<Arrival>,
}

#[derive(Serialize)]
struct Arrival {
    /// Its place in the console's list, or `None` for the registry.
    executor: Option<usize>,
    arrived: bool,
    problem: Option<Problem>,
    warnings: Vec<String>,
}

impl Arrival {
    fn of(executor: Option<usize>, delivery: Delivery) -> Self {
        let (warnings, problem) = match delivery {
            Delivery::Applied(warnings) => (Some(warnings), None),
            Delivery::Due(problem) => (None, problem),
            Delivery::Refused(refusal) => (None, Some(refusal)),
            _ => (None, None),
        };
        Self {
            executor,
            arrived: warnings.is_some(),
            problem: problem.map(Problem::recalled),
            warnings: warnings.unwrap_or_default(),
        }
    }
}

/// What the Origin has revoked, suspended or decided of late, and all else that has not arrived, newest first.
pub(super) fn latest(node: &Node, receivers: &[Receiver]) -> Result<Vec<Statement>, Error> {
    let mut logged = node.statements().newest(None, SHOWN)?;
    for receiver in receivers.iter().chain(&node.follower().receiver()?) {
        logged.extend(node.statements().due(receiver, 0, SHOWN)?);
        logged.extend(node.statements().refused(receiver, SHOWN)?);
    }
    logged.sort_by_key(|it| std::cmp::Reverse(it.position()));
    logged.dedup_by_key(|it| it.position());

    let is_an_act = |it: &Logged| {
        use StatementKind::{Decision, MappingDecision, Resumption, Revocation, Suspension};
        it.signer() == node.did()
            && matches!(
                it.kind(),
                Decision | MappingDecision | Resumption | Revocation | Suspension
            )
    };
    let statements = with_arrivals(node, receivers, &logged)?
        .into_iter()
        .zip(&logged);
    let shown = statements
        .filter(|(it, logged)| is_an_act(logged) || it.deliveries.iter().any(|at| !at.arrived));
    Ok(shown.map(|(statement, _)| statement).collect())
}

/// Each of `logged`, with how it stands at each of `receivers` and at the home's registry.
pub(super) fn with_arrivals(
    node: &Node,
    receivers: &[Receiver],
    logged: &[Logged],
) -> Result<Vec<Statement>, Error> {
    let mut statements: Vec<_> = logged.iter().map(Statement::of).collect();
    let positions: Vec<_> = logged.iter().map(Logged::position).collect();
    let registry = node.follower().receiver()?.map(|registry| (None, registry));
    let executors = receivers
        .iter()
        .cloned()
        .enumerate()
        .map(|(seat, it)| (Some(seat), it));
    for (executor, receiver) in executors.chain(registry) {
        let deliveries = node.statements().deliveries(&receiver, &positions)?;
        for (statement, delivery) in statements.iter_mut().zip(deliveries) {
            statement
                .deliveries
                .extend(delivery.map(|it| Arrival::of(executor, it)));
        }
    }
    Ok(statements)
}

impl Statement {
    /// A decision for the home itself, which goes nowhere and is in no log.
    pub(super) fn unlogged(token: &Token, now: Timestamp) -> Self {
        Self {
            id: 0,
            kind: token.kind().unwrap_or_default().into(),
            claims: token.claims().clone(),
            token: token.to_string(),
            signed_at: now,
            deliveries: Vec::new(),
        }
    }

    /// The executors where it has arrived.
    pub(super) fn arrived_at(&self) -> impl Iterator<Item = usize> {
        let arrived = self.deliveries.iter().filter(|at| at.arrived);
        arrived.filter_map(|at| at.executor)
    }

    fn of(logged: &Logged) -> Self {
        Self {
            id: logged.position(),
            kind: logged.kind().to_string(),
            claims: logged
                .token()
                .map(|token| token.claims().clone())
                .unwrap_or_default(),
            token: logged.text().into(),
            signed_at: logged.at(),
            deliveries: Vec::new(),
        }
    }
}
