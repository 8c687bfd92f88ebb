use csb_envelope::{InstructionId, Refusal, SandboxLevel};
use csb_mem::{AuditId, EventKind};
use csb_trust::{Cause, Guard, Trail};
use serde_json::json;

use crate::{Error, Node, Report};

/// The guard of one running instruction (§5.4). The host asks it before each operation.
///
/// It only answers questions: it cannot stop code that does not ask. Its trail goes into the
/// ledger when it is finished. If it is dropped instead, the instruction is recorded as failed.
#[derive(Debug)]
#[must_use = "dropping a sandbox fails its instruction"]
pub struct Sandbox {
    node: Node,
    id: InstructionId,
    guard: Guard,
    is_finished: bool,
}

impl Node {
    /// [Starts](Self::start) an instruction in its sandbox. A local one gets a `full` sandbox.
    ///
    /// An instruction starts once, so it cannot get a fresh budget of time or calls.
    pub fn sandbox(&self, id: InstructionId) -> Result<Sandbox, Error> {
        let (task, _) = self.write(|step| step.start(id))?;
        let level = task.sandbox().unwrap_or(SandboxLevel::Full);
        Ok(Sandbox {
            guard: Guard::new(self.config().domains.sandbox(), level, self.now())
                .with_deadline(task.expires_at),
            node: self.clone(),
            id,
            is_finished: false,
        })
    }
}

impl Sandbox {
    /// Whether the task may do `operation` to `resource` now.
    ///
    /// It rechecks the instruction too, so a revocation or a block stops the very next operation.
    pub fn check(&mut self, operation: &str, resource: &str) -> Result<(), Refusal> {
        if let Some(refusal) = self.node.recheck(self.id).refusal() {
            return Err(self.cancel(refusal));
        }
        self.guard.check(operation, resource, self.node.now())
    }

    /// Runs a WebAssembly task with its memory and deadline enforced, and returns its output.
    ///
    /// `host` gets only the calls that [`check`](Self::check) would allow.
    #[cfg(feature = "wasm")]
    pub fn run(
        &mut self,
        task: csb_trust::WasmTask<'_>,
        mut host: impl FnMut(csb_trust::HostCall<'_>) -> Option<Vec<u8>>,
    ) -> Result<Vec<u8>, Refusal> {
        let (node, id) = (&self.node, self.id);
        let mut ended = node.recheck(id).refusal().cloned();
        if let Some(refusal) = &ended {
            return Err(self.cancel(refusal));
        }
        let output = task.run(
            &mut self.guard,
            || node.now(),
            |call| {
                ended = ended.take().or_else(|| node.recheck(id).refusal().cloned());
                ended.is_none().then(|| host(call)).flatten()
            },
        );
        ended.map_or(output, |refusal| Err(self.cancel(&refusal)))
    }

    fn cancel(&mut self, refusal: &Refusal) -> Refusal {
        self.guard
            .stop(Cause::Cancelled, refusal.reason(), self.node.now());
        refusal.clone()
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
        self.node.write(|step| {
            let task = step.task(self.id)?;
            let event = step
                .event_about(EventKind::Sandboxed, &task)
                .with("trail", json!(trail));
            Ok(step.record(event, task.private))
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
