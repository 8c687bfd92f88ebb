//! The way of a send, from its verdict to the moment that the agent may have it.

use std::sync::Arc;

use axum::response::Response;
use csb_envelope::{Carrier, Code, InstructionId, Level, Refusal, SandboxLevel, Scope};
use csb_node::{Admitted, Report, Status, Verdict};
use tokio::sync::oneshot;

use super::Guard;
use super::agent::{Agent, no_answer};
use super::answer::not_acted;
use super::call::Call;
use super::follow_up::FollowUp;
use super::reply::Fault;
use super::run::Run;
use crate::blocking;
use crate::body::Received;
use crate::server::Seat;

/// The least that a held message counts for, in KiB, so that their number is bounded too.
const LEAST_HELD_KIB: usize = 128;

impl Guard {
    /// The work is a task of its own. A caller who hangs up must not leave an instruction
    /// admitted and never run, since each retry of it is a duplicate.
    pub(super) async fn instruct(
        self: Arc<Self>,
        agent: Agent,
        call: Call,
        carrier: Carrier,
        request: Received,
        mut seat: Option<Seat>,
    ) -> Response {
        let (caller, answer) = oneshot::channel();
        let reply = call.reply.clone();
        self.jobs.clone().spawn(async move {
            match self.clear(&agent, &call, carrier, request, &mut seat).await {
                Ok((id, verdict, forwarded, follow_up)) => {
                    let run = Run::new(&self, agent, call.reply, id, verdict, follow_up);
                    run.carry_out(forwarded, caller, seat).await;
                    self.release_events(id).await;
                }
                Err(response) => _ = caller.send(response),
            }
        });
        answer
            .await
            .unwrap_or_else(|_| reply.error(Fault::Agent, &no_answer()))
    }

    /// The call for the agent, once the instruction is admitted and started. Else, the answer.
    async fn clear(
        &self,
        agent: &Agent,
        call: &Call,
        carrier: Carrier,
        request: Received,
        seat: &mut Option<Seat>,
    ) -> Result<(InstructionId, Verdict, String, Option<FollowUp>), Response> {
        let refuse = |refusal: Refusal, id| call.reply.verdict(&refusal.into(), id, None);
        let ids = call.signed_ids().map_err(|refusal| refuse(refusal, None))?;
        let bytes = request.bytes().clone();
        let mut verdict = self.metrics.admit(&self.node, request).await;
        // The sender is known by now, so a message that is held leaves the room for strangers.
        let pending = (verdict.instruction_id()).filter(|_| verdict.status() == Status::Pending);
        let pending = pending.map(|id| (id, bytes.to_vec()));
        drop(bytes);
        if let Some((id, request)) = pending {
            *seat = None;
            let held = self.hold(id, &verdict, request).await;
            self.release_events(id).await;
            verdict = held.map_err(|refusal| refuse(refusal, Some(id)))?;
        }
        if !self.forwards_unchecked_parts {
            verdict = verdict.without_unchecked_parts();
        }
        let Some(admitted) = verdict.admitted() else {
            let repeated = verdict.first_status().and(verdict.instruction_id());
            let first = repeated.and_then(|id| self.tasks.id_for(id));
            return Err(call.reply.verdict(&verdict, None, first.as_deref()));
        };
        let (id, only_informs) = (admitted.id(), admitted.level() == Level::Inform);
        if only_informs && !self.agent_obeys_verdict {
            return Err(call.reply.verdict(&verdict, None, None));
        }

        let prepared = async {
            self.check_reach(admitted)?;
            let forwarded = call.with_verdict(carrier, (admitted, ids), &verdict)?;
            let task = ids.get("taskId").and_then(|id| id.as_str());
            let follow_up = self.follow_up(agent, call, task, &verdict).await?;
            Ok::<_, Refusal>((forwarded, follow_up))
        };
        match prepared.await {
            Ok((forwarded, follow_up)) => {
                if !only_informs {
                    let started = blocking::call(&self.node, move |node| node.start(id)).await;
                    started.map_err(|refusal| refuse(not_started(refusal), Some(id)))?;
                }
                Ok((id, verdict, forwarded, follow_up))
            }
            Err(refusal) => {
                self.finish(id, not_acted(verdict.audit_id(), &refusal))
                    .await;
                Err(refuse(refusal, Some(id)))
            }
        }
    }

    /// Waits for the final verdict, which comes at the latest when the instruction expires.
    async fn hold(
        &self,
        id: InstructionId,
        pending: &Verdict,
        request: Vec<u8>,
    ) -> Result<Verdict, Refusal> {
        let given_up = |code, why: &str| {
            let reason =
                format!("the instruction awaits a decision, and will not run because {why}");
            Refusal::new(code, reason, "Send it later, with a new `jti`.")
        };
        let weight = u32::try_from((request.len() >> 10).max(LEAST_HELD_KIB)).unwrap_or(u32::MAX);
        let _room = (self.held.try_acquire_many(weight))
            .map_err(|_| given_up(Code::RateLimit, "too many others are held"))?;
        let mut standing = self.watcher.watch(id, pending);
        let settled = self
            .stopping
            .run_until_cancelled(standing.leaves(Status::Pending))
            .await;
        let settled =
            settled.ok_or_else(|| given_up(Code::Unavailable, "the server is stopping"))?;
        if settled.admitted().is_none() {
            return Ok(settled);
        }
        let resumed = blocking::verdict(&self.node, move |node| node.resume(id, request)).await;
        match resumed.refusal() {
            Some(refusal) => Err(not_started(refusal.clone())),
            None => Ok(resumed),
        }
    }

    /// What an agent that never reads the verdict would fail to check.
    fn check_reach(&self, admitted: &Admitted) -> Result<(), Refusal> {
        let is_global = admitted.scopes().iter().any(Scope::is_global);
        if self.scopes.is_empty() && !self.allows_any_scope && !is_global {
            return Err(Refusal::new(
                Code::ScopeViolation,
                "this agent's guard names no scope, so it needs the scope *, which the instruction lacks",
                "Ask the agent's operator to name its scope with `Guard::require_scope`.",
            ));
        }
        let held = |needed| admitted.scopes().iter().any(|scope| scope.covers(needed));
        if let Some(missing) = self.scopes.iter().find(|needed| !held(needed)) {
            return Err(Refusal::new(
                Code::ScopeViolation,
                format!("this agent needs the scope {missing}, which the instruction lacks"),
                "Send a new instruction with that scope, under a grant that covers it.",
            ));
        }
        match admitted.sandbox() {
            Some(level) if level != SandboxLevel::Full && !self.agent_obeys_verdict => {
                Err(Refusal::new(
                    Code::SandboxRestriction,
                    format!(
                        "the instruction must run in the sandbox `{level}`, and this agent has none"
                    ),
                    "Ask the executor's operator to promote your domain to `full`.",
                ))
            }
            _ => Ok(()),
        }
    }

    /// With no other host to acknowledge them, they would fill the sender's quota.
    async fn release_events(&self, id: InstructionId) {
        _ = blocking::call(&self.node, move |node| node.release_events(id)).await;
    }

    pub(super) async fn finish(&self, id: InstructionId, report: Report) {
        // The host may have reported on it first, through the API.
        if let Err(refusal) = blocking::call(&self.node, move |node| node.finish(id, report)).await
        {
            tracing::debug!(%id, code = %refusal.code(), "an outcome was not recorded");
        }
    }
}

/// Once an instruction is admitted, a retry under its `jti` would be a duplicate.
fn not_started(refusal: Refusal) -> Refusal {
    if refusal.code() != Code::Unavailable {
        return refusal;
    }
    Refusal::new(
        Code::Unavailable,
        refusal.reason(),
        "It has not run. Send it later, with a new `jti`.",
    )
}
