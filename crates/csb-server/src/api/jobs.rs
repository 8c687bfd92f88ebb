//! What guards are doing for a caller's chains, and the text that the node has kept of it.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use csb_node::KeptText;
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
    let (items, next) =
        blocking::call(&api.node, move |node| node.view(&caller.did).jobs(after)).await?;
    Ok(Json(
        json!({"items": items, "next": next.map(|it| it.to_string())}),
    ))
}

/// Text that a seal hides gets the same answer as none.
pub(super) async fn text(State(api): State<Arc<Api>>, caller: Caller, id: Id) -> Answer<KeptText> {
    let id = id.parsed()?;
    let text = blocking::call(&api.node, move |node| node.view(&caller.did).text(id)).await?;
    text.map(Json).ok_or_else(|| {
        Failure::not_found(
            format!("no text of {id} is kept here for the caller"),
            "Text is kept for an instruction's chain, if the executor has `keep_text = true` under [memory].",
        )
    })
}
