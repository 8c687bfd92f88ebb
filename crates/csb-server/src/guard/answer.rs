use axum::body::{Bytes, to_bytes};
use axum::http::StatusCode;
use axum::response::Response;
use csb_envelope::Refusal;
use csb_mem::AuditId;
use csb_node::{Report, Verdict};

use super::agent::{Agent, MAX_ANSWER_BYTES, fault_in, no_answer};
use super::events;
use crate::upstream::Unreached;

/// The agent's answer: read whole, or a stream that has only begun.
pub(super) enum Answer {
    Whole(Response<Bytes>),
    Stream(Response),
    /// With the outcome, if that is known without an answer.
    None(Refusal, Option<Report>),
}

impl Answer {
    pub(super) async fn of(agent: Agent, call: String, verdict: Verdict) -> Self {
        let attempt = verdict.audit_id();
        let response = agent.instruct(call, verdict).await;
        if let Some(refusal) = fault_in(&response) {
            let report = match response.extensions().get::<Unreached>() {
                Some(Unreached) => Some(not_acted(attempt, &refusal)),
                None if response.status() == StatusCode::BAD_GATEWAY => None,
                None => Some(Report::failed(refusal.reason())),
            };
            return Self::None(refusal, report);
        }
        if events::is_stream(&response) {
            return Self::Stream(response);
        }
        let (head, body) = response.into_parts();
        match to_bytes(body, MAX_ANSWER_BYTES).await {
            Ok(bytes) => Self::Whole(Response::from_parts(head, bytes)),
            Err(_) => Self::None(no_answer(), None),
        }
    }
}

/// The report that nothing came of the verdict recorded as `attempt`, because of `refusal`.
pub(super) fn not_acted(attempt: Option<AuditId>, refusal: &Refusal) -> Report {
    (attempt.into_iter()).fold(Report::not_acted(refusal.reason()), Report::for_attempt)
}
