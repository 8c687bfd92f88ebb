//! Calls whose server has answered `input_required`. Each stays one instruction until its last round.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use csb_envelope::{Did, Digest, Envelope, McpCall};
use csb_node::Job;
use csb_sig::Grant;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::NoLine;
use crate::guard::gate::{State, Visit};
use crate::guard::mcp::rpc::{Members, Request};

const RESPONSES: &str = "inputResponses";
const STATE: &str = "requestState";

/// The last grant that a call came with, which is not yet verified. It only helps to find the question.
pub(super) type Sender = Option<String>;

/// The sender, the call without its input, and the `requestState` that must come back.
type Key = (Option<Did>, Digest, Option<Digest>);

#[derive(Default)]
pub(super) struct Inputs(Mutex<HashMap<Key, Vec<Question>>>);

/// What the server has asked about one call.
pub(super) struct Question {
    pub(super) job: Job,
    key: Key,
    asked: Vec<String>,
    is_answered: CancellationToken,
}

pub(super) fn sender_of(envelope: &Envelope) -> Sender {
    envelope.authority()?.grants().last().map(String::from)
}

pub(super) fn is_retry(request: &Request) -> bool {
    request.params.has(RESPONSES) || request.params.has(STATE)
}

pub(super) fn asks_for_input(result: &Members) -> bool {
    result.get("resultType") == Some("input_required")
}

/// `with_state` is the result that gives the state, or the params that bring it back.
fn key(request: &Request, sender: &Sender, with_state: &Members) -> Option<Key> {
    let mut params = request.params.clone();
    params.retain(|name| name != RESPONSES && name != STATE);
    let call = McpCall::parse(&request.method, params.to_json().get()).ok()?;
    let state = match with_state.has(STATE) {
        true => with_state.get::<Option<String>>(STATE)?,
        false => None,
    };
    let holder = sender
        .as_ref()
        .and_then(|grant| Some(grant.parse::<Grant>().ok()?.holder().clone()));
    Some((holder, call.digest(), state.map(Digest::of)))
}

impl Inputs {
    fn lock(&self) -> MutexGuard<'_, HashMap<Key, Vec<Question>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The latest open question that `request` answers. Nobody else can then answer it.
    pub(super) fn take(&self, request: &Request, sender: &Sender) -> Option<Question> {
        let key = is_retry(request).then(|| key(request, sender, &request.params))??;
        self.lock().get_mut(&key)?.pop()
    }

    pub(super) fn put_back(&self, question: Question) {
        let mut all = self.lock();
        if !question.is_answered.is_cancelled() {
            all.entry(question.key.clone()).or_default().push(question);
        }
    }

    /// Notes the question in `result` at once. The future records the call's end if no answer comes in time.
    pub(super) fn wait(
        self: Arc<Self>,
        mut visit: Visit<NoLine>,
        (request, sender): (&Request, Sender),
        result: &Members,
        limit: Duration,
        stopping: CancellationToken,
    ) -> impl Future<Output = ()> + use<> {
        let (key, is_answered) = (key(request, &sender, result), CancellationToken::new());
        if let Some(key) = key.clone() {
            let asked = result
                .get::<Members>("inputRequests")
                .unwrap_or_default()
                .names()
                .cloned()
                .collect();
            self.put_back(Question {
                job: visit.job(),
                key,
                asked,
                is_answered: is_answered.clone(),
            });
        }
        async move {
            let unanswered =
                State::Failed("the server asked for input, and the client brought none".into());
            let ending = tokio::select! {
                biased;
                () = is_answered.cancelled() => None,
                () = visit.until_stopped() => Some(State::Canceled),
                _ = stopping.run_until_cancelled(sleep(limit)) => Some(unanswered),
            };
            is_answered.cancel();
            key.inspect(|key| self.drop_answered(key));
            if let Some(ending) = ending {
                visit.record_answer(ending.into(), true).await;
            }
        }
    }

    fn drop_answered(&self, key: &Key) {
        let mut all = self.lock();
        let mut open = all.remove(key).unwrap_or_default();
        open.retain(|it| !it.is_answered.is_cancelled());
        if !open.is_empty() {
            all.insert(key.clone(), open);
        }
    }
}

impl Question {
    /// Closes the question, and leaves in a retry's `params` only the input that was asked for.
    pub(super) fn answer_with(self, params: &mut Members) {
        self.is_answered.cancel();
        if params
            .edit(RESPONSES, |all| {
                all.retain(|name| self.asked.iter().any(|it| it == name))
            })
            .is_none()
        {
            params.remove(RESPONSES);
        }
    }
}
