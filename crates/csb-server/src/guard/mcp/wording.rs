//! The answers that the proxy gives by itself, in words for a model and for the person behind it.

use csb_envelope::{Code, MCP_VERDICT_KEY, McpCall};
use csb_node::{Awaits, Status, Verdict};
use serde_json::json;

use super::Proxy;
use super::link::Trouble;
use super::rpc::{Answer, INTERNAL_ERROR, Members, Request};

/// The JSON-RPC code of a call that is refused or must wait. MCP leaves this range to applications.
const NOT_ADMITTED: i64 = -31000;

/// What an answer to a request must look like.
#[derive(Clone, Copy)]
pub(super) struct Form {
    /// A model reads a tool's error result, and may never see a JSON-RPC error.
    pub(super) is_for_model: bool,
    is_modern: bool,
}

impl Form {
    pub(super) fn of(request: &Request) -> Self {
        Self {
            is_for_model: request.method == McpCall::TOOL,
            is_modern: request.version().is_some(),
        }
    }

    fn error(self, code: i64, text: &str) -> Answer {
        if !self.is_for_model {
            return Answer::error(code, text);
        }
        let mut result =
            Members::of(&json!({"content": [{"type": "text", "text": text}], "isError": true}));
        if self.is_modern {
            result.set("resultType", &"complete");
        }
        Ok(result).into()
    }

    /// The answer to a call that the server does not get.
    pub(super) fn not_run(self, verdict: &Verdict, proxy: &Proxy) -> Answer {
        let reason = verdict.reason();
        let text = match (verdict.status(), verdict.code()) {
            (_, Some(code)) => format!("csb refused this call, and it did not run ({code}): {reason}. {}", advice(code, verdict)),
            (Status::Pending, _) => waiting(verdict, proxy),
            (Status::Duplicate, _) => "csb did not run this call, because the same call has already gone to the server once, \
                and its result did not reach you. Check what that one did. To run it a second time, call again.".into(),
            _ => "csb did not run this call: its authority only lets it inform.".into(),
        };
        with_verdict(self.error(NOT_ADMITTED, &text), &written(verdict))
    }

    /// The answer to a call that has lost its authority at the server.
    pub(super) fn stopped(self, verdict: &Verdict) -> Answer {
        let (code, reason) = (verdict.code().unwrap_or(Code::Revoked), verdict.reason());
        let text = format!(
            "csb stopped this call ({code}): {reason}. The server was told to cancel, and may have done part of it."
        );
        with_verdict(self.error(NOT_ADMITTED, &text), &written(verdict))
    }

    pub(super) fn failed(self, trouble: &Trouble) -> Answer {
        let fate = match trouble.may_have_run {
            true => "It may have run, in whole or in part, so check before you try again.",
            false => "It did not run.",
        };
        self.error(
            INTERNAL_ERROR,
            &format!("csb got no answer to this call: {}. {fate}", trouble.reason),
        )
    }
}

/// Puts `verdict` where [`verdict_in`] finds it, in place of any that the server has written.
pub(super) fn with_verdict(mut answer: Answer, verdict: &Members) -> Answer {
    match &mut answer.outcome {
        Ok(result) => result.set_in_meta(MCP_VERDICT_KEY, verdict),
        Err(error) if !error.has("data") => error.set("data", &json!({MCP_VERDICT_KEY: verdict})),
        Err(error) => _ = error.edit("data", |data| data.set(MCP_VERDICT_KEY, verdict)),
    }
    answer
}

/// A verdict's JSON without its `instruction`, which would repeat the call's arguments.
pub(super) fn written(verdict: &Verdict) -> Members {
    let mut members = Members::of(&verdict.clone().without_content());
    members.remove("instruction");
    members
}

pub(super) fn verdict_in(answer: &Answer) -> Option<Members> {
    match &answer.outcome {
        Ok(result) => result.meta().get(MCP_VERDICT_KEY),
        Err(error) => error.get::<Members>("data")?.get(MCP_VERDICT_KEY),
    }
}

fn advice(code: Code, verdict: &Verdict) -> &str {
    match code {
        Code::ConstraintViolation => {
            "Call again within those limits, or ask the user to widen them."
        }
        Code::TooLarge => "Send less in one call, or ask the user to raise `quotas.message_bytes`.",
        Code::Unsigned => "The client must sign its calls, as `csb mcp sign` does.",
        Code::Declined | Code::Revoked => "Do not try another way to do it. Tell the user.",
        _ => verdict.next_step(),
    }
}

/// The text has no link or token, since the model reads it too. Only an approver's own key can answer.
fn waiting(verdict: &Verdict, proxy: &Proxy) -> String {
    let how = verdict.instruction_id().filter(|_| verdict.awaits().contains(&Awaits::Approval)).map(|id| {
        let command = match &proxy.approval_command {
            Some(command) => command(id),
            None => format!("csb approve {id} --at {}", proxy.node.did()),
        };
        format!(" Only a person may approve it, so do not try to yourself. Tell the user that they can, in their own terminal, with: {command}\n")
    });
    format!(
        "csb is holding this call, and it has not run: {}.{} Once that is settled, make exactly the same call again, and it will run once.",
        verdict.reason(),
        how.unwrap_or_default()
    )
}
