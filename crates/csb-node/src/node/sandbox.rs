use std::time::Duration;

use csb_envelope::{InstructionId, Refusal, SandboxLevel};
use csb_mem::{AuditId, EventKind};
use csb_trust::{Guard, Trail};
use serde_json::json;

use crate::engine::report::Report;
use crate::error::Error;
use crate::node::Node;

/// The guard of one running instruction (§5.4). The host asks it before each operation.
///
/// It only answers questions: it cannot stop code that does not ask. Each call that its trail lists
/// is in the ledger before it is answered, and the whole trail is recorded when it is finished. If
/// it is dropped instead, the instruction is recorded as failed.
#[derive(Debug)]
#[must_use = "dropping a sandbox fails its instruction"]
pub struct Sandbox {
    node: Node,
    id: InstructionId,
    guard: Guard,
    /// How many entries of the trail are in the ledger.
    recorded: usize,
    is_finished: bool,
}

impl Node {
    /// [Starts](Self::start) an instruction in its sandbox. A local one gets a `full` sandbox.
    ///
    /// An instruction starts once, so it cannot get a fresh budget of time or calls.
    pub fn sandbox(&self, id: InstructionId) -> Result<Sandbox, Error> {
        let (task, _) = self.write_by_current_config(|engine| engine.start(id))?;
        let level = task.sandbox().unwrap_or(SandboxLevel::Full);
        Ok(Sandbox {
            guard: Guard::new(self.config().domains.sandbox(), level, self.now())
                .with_deadline(task.expires_at),
            node: self.clone(),
            id,
            recorded: 0,
            is_finished: false,
        })
    }

    /// Records the entries of `trail` after the first `recorded`, so that a crash loses none.
    fn record_calls(
        &self,
        id: InstructionId,
        trail: &Trail,
        recorded: &mut usize,
    ) -> Result<(), Refusal> {
        let entries = trail.entries().get(*recorded..).unwrap_or_default();
        if entries.is_empty() {
            return Ok(());
        }
        let written = self.write(|engine| {
            let task = engine.state.task(id)?;
            for entry in entries {
                let event = engine.state.event_about(EventKind::SandboxCall, &task);
                engine.record(event.with("call", json!(entry)), task.private);
            }
            Ok(())
        });
        written.map_err(Error::into_refusal)?;
        *recorded += entries.len();
        Ok(())
    }
}

impl Sandbox {
    /// Whether the task may do `operation` to `resource` now.
    ///
    /// It rechecks the instruction too, so a revocation or a block stops the very next operation.
    pub fn check(&mut self, operation: &str, resource: &str) -> Result<(), Refusal> {
        let (standing, now) = (self.node.recheck(self.id), self.node.now());
        let answer = match standing.refusal() {
            Some(refusal) => {
                (self.guard).cancel_call(operation, resource, refusal.reason(), now);
                Err(refusal.clone())
            }
            None => self.guard.check(operation, resource, now),
        };
        let recorded = (self.node).record_calls(self.id, self.guard.trail(), &mut self.recorded);
        answer.and(recorded)
    }

    /// The time until the task's deadline, as a timeout for the host's own work. It costs no call,
    /// and is refused once the task has stopped or its time is up.
    pub fn time_left(&mut self) -> Result<Duration, Refusal> {
        self.guard.time_left(self.node.now())
    }

    /// Runs a WebAssembly task with its memory and deadline enforced, and returns its output.
    ///
    /// `host` gets only the calls that [`check`](Self::check) would allow. A revocation or a
    /// block ends the module at its next call or within 100 ms, and its output is withheld.
    #[cfg(feature = "wasm")]
    pub fn run(
        &mut self,
        task: csb_trust::WasmTask<'_>,
        mut host: impl FnMut(csb_trust::HostCall<'_>) -> Option<Vec<u8>>,
    ) -> Result<Vec<u8>, Refusal> {
        let (node, id, mut ended) = (&self.node, self.id, None);
        let lapse = || {
            ended = node.recheck(id).refusal().cloned();
            ended.as_ref().map(|refusal| refusal.reason().into())
        };
        let recorded = &mut self.recorded;
        let serve = |call: csb_trust::HostCall<'_>| {
            node.record_calls(id, call.trail, recorded).ok()?;
            host(call)
        };
        let output = task.run_watched(&mut self.guard, || node.now(), lapse, serve);
        let recorded = node.record_calls(id, self.guard.trail(), &mut self.recorded);
        let output = output.and_then(|output| recorded.map(|()| output));
        ended.map_or(output, Err)
    }

    /// What the task has asked for so far.
    pub fn trail(&self) -> &Trail {
        self.guard.trail()
    }

    /// Records the trail, and then how the instruction ended.
    pub fn finish(mut self, report: Report) -> Result<AuditId, Error> {
        self.close(report)
    }

    fn close(&mut self, report: Report) -> Result<AuditId, Error> {
        self.is_finished = true;
        let trail = self.guard.trail();
        self.node.write(|engine| {
            let task = engine.state.task(self.id)?;
            let event = engine
                .state
                .event_about(EventKind::Sandboxed, &task)
                .with("trail", json!(trail));
            Ok(engine.record(event, task.private))
        })?;
        self.node.finish(self.id, report)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if !self.is_finished
            && let Err(error) = self.close(Report::failed("the host dropped the sandbox"))
        {
            tracing::error!(id = %self.id, %error, "could not record a sandbox's trail");
        }
    }
}
