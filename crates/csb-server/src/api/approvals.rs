//! What awaits approval, for those whom a rule names. Their answers come in by the import route.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use csb_sig::ApprovalRequest;
use serde_json::{Value, json};

use super::parameters::{Id, Parameters};
use super::{Answer, Api, Caller};
use crate::blocking;
use crate::failure::Failure;

pub(super) async fn list(
    State(api): State<Arc<Api>>,
    caller: Caller,
    mut parameters: Parameters,
) -> Answer<Value> {
    let after = parameters.take_cursor()?;
    parameters.end()?;
    let page = blocking::call(&api.node, move |node| {
        let approver = (!caller.is_node(node)).then_some(&caller.did);
        let (approvals, next) = node.approvals().waiting(approver, after)?;
        Ok(json!({"approvals": approvals, "next": next.map(|it| it.to_string())}))
    });
    Ok(Json(page.await?))
}

/// A request that does not name the caller gets the same answer as an unknown one.
pub(super) async fn one(
    State(api): State<Arc<Api>>,
    caller: Caller,
    id: Id,
) -> Answer<ApprovalRequest> {
    let id = id.parsed()?;
    let request = blocking::call(&api.node, move |node| node.approvals().find(id)).await?;
    let request = request.filter(|it| caller.is_node(&api.node) || it.names(&caller.did));
    request.map(Json).ok_or_else(|| {
        Failure::not_found(
            format!("{id} does not await the approval of {} here", caller.did),
            "List what waits. It may have been settled, or have expired.",
        )
    })
}
