//! The mappings that instructions wait on, with what each answer would give, and those that are decided.

use std::collections::BTreeMap;

use csb_envelope::{Domain, Level, Mapped, Refusal, SandboxLevel, Scope, Scopes, Timestamp};
use csb_mem::Reader;
use serde::{Deserialize, Serialize};

use super::claimant::Claimant;
use crate::engine::state::State;
use crate::engine::state::instructions::Reliance;
use crate::engine::state::task::Task;

/// How many waiting instructions are looked at under one lock.
const BATCH: usize = 64;

/// The most questions, and the most instructions that one describes.
const MAX_QUESTIONS: usize = 200;
const MAX_DESCRIBED: usize = 5;

/// A foreign scope that waits for an Origin to say what it means here.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct MappingQuestion {
    /// The foreign domain.
    pub source_domain: Domain,
    /// Its name for the scope.
    pub scope: Scope,
    /// How many instructions wait on it.
    pub count: usize,
    /// When the first of them expires.
    pub deadline: Timestamp,
    /// The first five of them that the reader may see.
    pub waiting: Vec<Claimant>,
    /// Each local name that can be confirmed.
    pub targets: Vec<Target>,
}

/// One local name, and what confirming it would give.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Target {
    /// The local name.
    pub scope: Scope,
    /// What each of the question's `waiting` would get, in their order.
    pub gives: Vec<Given>,
}

/// What one instruction would get. A conflict may still hold it back.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
#[derive(Default)]
pub struct Given {
    /// Why it would be refused all the same.
    pub refusal: Option<Refusal>,
    /// Its level here. At `inform` nothing is run.
    pub level: Option<Level>,
    /// Its scopes here.
    pub scopes: Option<Scopes>,
    /// The sandbox that it would run in.
    pub sandbox: Option<SandboxLevel>,
    /// Whether it would still wait, for another mapping or for approval.
    pub still_waits: bool,
}

/// An Origin's standing answer on a foreign scope.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct DecidedMapping {
    /// The foreign domain.
    pub source_domain: Domain,
    /// Its name for the scope.
    pub scope: Scope,
    /// The local name that is confirmed. `None` if the scope is declined.
    pub target: Option<Scope>,
    /// The local names that the table in force would let an Origin confirm.
    pub targets: Vec<Scope>,
}

/// The questions that have been found so far.
pub(crate) type Found = BTreeMap<(Domain, Scope), MappingQuestion>;

impl State {
    /// Adds to `found` what a batch of the instructions after the one numbered `after` wait for. Returns
    /// the number to go on from, if more may follow.
    pub(crate) fn find_mapping_questions(
        &self,
        (found, after): (&mut Found, u64),
        reader: &Reader,
        now: Timestamp,
    ) -> Option<u64> {
        let (waiting, mut last) = (
            self.instructions
                .tagged(Reliance::Confirmation.tag(), after),
            None,
        );
        for (number, task) in waiting.take(BATCH) {
            last = Some(number);
            let open = (now < task.expires_at).then(|| self.unconfirmed(&task, now));
            for open in open.into_iter().flatten() {
                let key = (open.source_domain().clone(), open.scope().clone());
                if found.len() >= MAX_QUESTIONS && !found.contains_key(&key) {
                    continue;
                }
                let question = found.entry(key).or_insert_with(|| MappingQuestion {
                    source_domain: open.source_domain().clone(),
                    scope: open.scope().clone(),
                    count: 0,
                    deadline: Timestamp::MAX,
                    waiting: Vec::new(),
                    targets: Vec::from_iter(open.targets().iter().map(|scope| Target {
                        scope: scope.clone(),
                        gives: Vec::new(),
                    })),
                });
                self.add_waiting(question, &task, reader, now);
            }
        }
        last
    }

    fn add_waiting(
        &self,
        question: &mut MappingQuestion,
        task: &Task,
        reader: &Reader,
        now: Timestamp,
    ) {
        question.count += 1;
        question.deadline = question.deadline.min(task.expires_at);
        if question.waiting.len() >= MAX_DESCRIBED
            || !reader.may_read_delegation(task.principals(), task.private, false)
        {
            return;
        }
        question.waiting.push(self.claimant(task, reader, now));
        for Target { scope, gives } in &mut question.targets {
            gives.push(
                match self.if_confirmed(task, (&question.scope, scope), now) {
                    Ok(fresh) => Given {
                        refusal: None,
                        level: Some(fresh.task.local_level()),
                        scopes: fresh.task.local_scopes().cloned(),
                        sandbox: fresh.task.sandbox(),
                        still_waits: fresh.awaits_mapping || fresh.task.lacks_approvals(),
                    },
                    Err(refusal) => Given {
                        refusal: Some(refusal),
                        ..Given::default()
                    },
                },
            );
        }
    }

    /// The confirmations and declines under the tables in force.
    pub(crate) fn decided_mappings(&self, now: Timestamp) -> Vec<DecidedMapping> {
        let mut decided = Vec::new();
        for (source, in_force) in self.tables_in_force(now) {
            let confirmed = (in_force.confirmed.iter()).map(|it| (it.scope(), Some(it.target())));
            let table = self.trust.table_for(&source, now);
            for (scope, target) in confirmed.chain(in_force.declined.iter().map(|it| (it, None))) {
                decided.push(DecidedMapping {
                    source_domain: source.clone(),
                    scope: scope.clone(),
                    target: target.cloned(),
                    targets: match table.as_ref().map(|it| it.map(scope, &self.functions)) {
                        Some(Mapped::Matched(found)) => found.targets().into(),
                        Some(Mapped::Kept) => vec![scope.clone()],
                        _ => Vec::new(),
                    },
                });
            }
        }
        decided
    }
}
