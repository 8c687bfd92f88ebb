//! Requests that were carried in a file.

use std::path::Path;

use anyhow::Result;
use csb::sig::pasted;
use csb::{ApprovalRequest, Refusal};
use serde::Deserialize;
use serde_json::Value;

use crate::input;

const MAX_BYTES: usize = 64 << 20;

/// Reads what `csb approvals --json` printed, one item of it, or the HTTP API's answer.
///
/// Only each item's `request` is read. The rest is what another home made of that.
pub(super) fn read(path: &Path) -> Result<Vec<ApprovalRequest>> {
    let bytes = input::bulk(
        path,
        MAX_BYTES,
        "Save one request, with `csb approvals ID --json`.",
    )?;
    let unreadable = |fault: &dyn std::fmt::Display| {
        Refusal::malformed(
            format!(
                "{} is not a list of what awaits approval: {fault}",
                input::name(path)
            ),
            "Give what `csb approvals --json` prints at the executor.",
        )
    };
    let (text, _, is_garbled) = encoding_rs::UTF_8.decode(&bytes);
    if is_garbled {
        return Err(unreadable(&"it is not Unicode text").into());
    }
    let file: Value =
        serde_json::from_str(&pasted::content(&text)).map_err(|it| unreadable(&it))?;
    let items = match file.get("approvals").unwrap_or(&file) {
        Value::Array(items) => items.as_slice(),
        item => std::slice::from_ref(item),
    };
    let request = |item: &Value| {
        ApprovalRequest::deserialize(item.get("request").unwrap_or(item))
            .map_err(|it| unreadable(&it))
    };
    Ok(items.iter().map(request).collect::<Result<_, _>>()?)
}
