//! The shape of a send as the agent gets it. It is written straight from the parts, since a tree
//! of their data could take over a hundred times their size.

use std::collections::BTreeMap;

use csb_envelope::json::{Lazy, Object};
use csb_envelope::{Code, Refusal, Scope};
use csb_node::Verdict;
use serde::Serialize;
use serde_json::Value;

/// The longest id that goes with an instruction that is forwarded alone.
const MAX_ID_BYTES: usize = 64;

/// The most bytes of scopes that go along with an instruction alone.
const MAX_SCOPE_BYTES: usize = 128;

/// The members of some metadata that are passed on.
pub(super) type Metadata = BTreeMap<String, Lazy<Value>>;

#[derive(Serialize)]
pub(super) struct Request<'a, P> {
    pub(super) jsonrpc: &'a str,
    pub(super) id: &'a Value,
    pub(super) method: &'a str,
    pub(super) params: Params<'a, P>,
}

#[derive(Serialize)]
pub(super) struct Params<'a, P> {
    pub(super) message: Message<'a, P>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) configuration: Option<&'a Object>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) metadata: Option<&'a Metadata>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Message<'a, P> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) kind: Option<&'a str>,
    pub(super) message_id: String,
    pub(super) role: &'a str,
    #[serde(flatten)]
    pub(super) ids: &'a Object,
    pub(super) parts: Vec<P>,
    pub(super) metadata: WithVerdict<'a>,
}

#[derive(Serialize)]
pub(super) struct WithVerdict<'a> {
    #[serde(flatten)]
    pub(super) passed: &'a Metadata,
    #[serde(flatten)]
    pub(super) verdict: BTreeMap<&'a str, &'a Verdict>,
}

/// The agent needs the ids of the call, the task and the context as they came, and no rule checks
/// them. So none may have room for a sentence.
pub(super) fn check_ids(ids: &Object, call: &Value) -> Result<(), Refusal> {
    let is_plain =
        |id: &str| id.len() <= MAX_ID_BYTES && id.bytes().all(|it| it.is_ascii_graphic());
    let mut all = ids
        .iter()
        .map(|(name, id)| (name.as_str(), id))
        .chain([("id", call)]);
    match all.find(|(_, id)| id.as_str().is_some_and(|id| !is_plain(id))) {
        None => Ok(()),
        Some((name, _)) => Err(Refusal::new(
            Code::ConstraintViolation,
            format!(
                "the agent gets the instruction alone, and the call's `{name}` could carry other words"
            ),
            format!(
                "Use an id of up to {MAX_ID_BYTES} ASCII characters with no space, such as a UUID."
            ),
        )),
    }
}

/// The verdict that the agent gets has the scopes, and under a wildcard the sender chooses their text.
pub(super) fn check_scopes(scopes: &[Scope]) -> Result<(), Refusal> {
    let has_gap =
        |scope: &Scope| (scope.as_str()).contains(|c: char| c.is_whitespace() || c.is_control());
    let length: usize = scopes.iter().map(|scope| scope.as_str().len()).sum();
    if length <= MAX_SCOPE_BYTES && !scopes.iter().any(has_gap) {
        return Ok(());
    }
    Err(Refusal::new(
        Code::ConstraintViolation,
        "the agent gets the instruction alone, and its scopes could carry other words",
        format!(
            "Ask only for the scopes that it needs: up to {MAX_SCOPE_BYTES} bytes in all, with no space."
        ),
    ))
}
