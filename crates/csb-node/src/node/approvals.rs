//! Listing what awaits approval, and answering it.

use csb_envelope::{Code, Did, InstructionId, Refusal};
use csb_mem::{Event, EventKind};
use csb_sig::{ApprovalRequest, Token, VerifiedRequest};

use crate::engine::statements::approvals::with_answer;
use crate::error::Error;
use crate::node::Node;

/// The most requests on a page.
const MAX_REQUESTS: usize = 100;

/// A page ends with the message that takes it past this many bytes.
const MAX_PAGE_BYTES: usize = 4 << 20;

/// A node's approvals, from [`Node::approvals`].
///
/// 1. The executor lists what is [`waiting`](Self::waiting), and hands that to an approver.
/// 2. The approver's own node [verifies](Self::verify) each request, and shows what will run.
/// 3. It signs an [approval](Self::approve) or a [refusal](Self::decline).
/// 4. The executor [imports](Node::import_signed) that answer. The verdict comes as a [host event](Node::events).
#[derive(Clone, Copy, Debug)]
pub struct Approvals<'a>(&'a Node);

impl Node {
    /// What awaits approval here, and this principal's answers to such requests anywhere.
    pub fn approvals(&self) -> Approvals<'_> {
        Approvals(self)
    }
}

impl Approvals<'_> {
    /// A page of what awaits approval at this executor, oldest first, and the cursor of the next page
    /// if more may follow. `after` is such a cursor.
    ///
    /// A request holds the whole message, even under a private grant. So name the `approver` that is
    /// to see the page. `None` lists all, for the operator.
    pub fn waiting(
        self,
        approver: Option<&Did>,
        after: Option<u64>,
    ) -> Result<(Vec<ApprovalRequest>, Option<u64>), Error> {
        let now = self.0.now();
        self.0.read(|state| {
            let mut tasks = state
                .awaiting_approval(approver, after.unwrap_or(0))
                .peekable();
            let (mut page, mut bytes, mut last) = (Vec::new(), 0, None);
            for (number, task) in tasks.by_ref().take(MAX_REQUESTS) {
                last = Some(number);
                let request = state.approval_request(&task, now);
                bytes += request.as_ref().map_or(0, |it| it.message.len());
                page.extend(request);
                if bytes > MAX_PAGE_BYTES {
                    break;
                }
            }
            (page, tasks.peek().and(last))
        })
    }

    /// The request of the instruction `id`, if it awaits approval at this executor. Show it only to
    /// the operator, and to those whom it [names](ApprovalRequest::names).
    pub fn find(self, id: InstructionId) -> Result<Option<ApprovalRequest>, Error> {
        let now = self.0.now();
        self.0
            .read(|state| state.approval_request(&state.instructions.find(id)?, now))
    }

    /// Checks `request` by this node's own keys and revocations, so that no executor can misdescribe it.
    pub fn verify(self, request: &ApprovalRequest) -> Result<VerifiedRequest, Error> {
        let (directory, now) = (self.0.directory()?, self.0.now());
        let verified = request.verify(&directory, now)?;
        self.0
            .read(|state| verified.check_unrevoked(&state.revocations, state.directory()))??;
        Ok(verified)
    }

    /// Signs this principal's approval, for the request's executor to [import](Node::import_signed).
    pub fn approve(self, request: &VerifiedRequest) -> Result<Token, Error> {
        let token = request.approve(&self.0.identity()?, self.0.now())?;
        let invocation = request.authorized().invocation();
        let is_private = invocation.claims().chain().is_private();
        self.keep(
            invocation.executor(),
            invocation.id(),
            true,
            token,
            is_private,
        )
    }

    /// Signs this principal's refusal, for the request's executor to [import](Node::import_signed).
    pub fn decline(self, request: &ApprovalRequest) -> Result<Token, Error> {
        if !request.names(self.0.did()) {
            let reason = format!(
                "no rule names {} as an approver of {}",
                self.0.did(),
                request.instruction_id
            );
            return Err(Refusal::new(
                Code::WrongHolder,
                reason,
                "Answer from the home of an approver.",
            )
            .into());
        }
        let token = request.decline(&self.0.identity()?, self.0.now())?;
        // The request is not verified, so its grants may have been swapped for public ones.
        self.keep(
            &request.executor,
            request.instruction_id,
            false,
            token,
            true,
        )
    }

    /// Records an answer that this node has signed, and counts it if this node is the executor.
    fn keep(
        self,
        executor: &Did,
        id: InstructionId,
        approves: bool,
        token: Token,
        is_private: bool,
    ) -> Result<Token, Error> {
        let own = self.0.did();
        self.0.write_by_current_config(|engine| {
            if executor == own {
                return engine.take_approval(&token).map(drop);
            }
            let event = Event::new(EventKind::Approval).with("executor", executor.as_str());
            engine.record(with_answer(event, own, id, approves, &token), is_private);
            Ok(())
        })?;
        Ok(token)
    }
}
