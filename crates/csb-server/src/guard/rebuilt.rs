//! The shape of a send as the agent gets it. It is written straight from the parts, since a tree
//! of their data could take over a hundred times their size.

use std::collections::BTreeMap;

use csb_envelope::json::{Lazy, Object};
use csb_node::Verdict;
use serde::Serialize;
use serde_json::Value;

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
