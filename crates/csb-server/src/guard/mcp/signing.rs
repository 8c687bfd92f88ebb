//! Signing a client's call, and keeping its `jti` until it has had a result.

use csb_envelope::{Envelope, McpCall, Refusal};
use csb_node::McpSigner;
use csb_sig::Message;

use super::rpc::{Answer, Members, Request};
use super::wording::verdict_in;
use crate::blocking;

pub(super) async fn sign(
    signer: &McpSigner,
    request: &Request,
    max_bytes: usize,
) -> Result<Message, Refusal> {
    let (own, method, params) = (
        signer.clone(),
        request.method.clone(),
        request.params.to_json(),
    );
    Envelope::check_length(max_bytes, params.get().len())?;
    blocking::call(signer.node(), move |_| {
        own.sign(&McpCall::parse(&method, params.get())?)
    })
    .await
}

/// Keeps the `jti` of `signed` for the next identical call, unless `answer` is that call's result.
pub(super) async fn settle(signer: &McpSigner, signed: Message, answer: Option<&Answer>) {
    let is_open = |answer: &Answer| match verdict_in(answer) {
        Some(verdict) => McpSigner::leaves_open(
            verdict.get("status").unwrap_or_default(),
            verdict.get("code"),
        ),
        // A guard that is busy turns a call away before it has read the `jti`.
        None => answer.status.is_some_and(|status| !status.is_success()),
    };
    if answer.is_none_or(is_open) {
        let own = signer.clone();
        _ = blocking::call(signer.node(), move |_| own.keep(&signed)).await;
    }
}

/// Leaves out of a page of `tools/list` what no arguments could get past the signer's grants.
pub(super) async fn hide_tools(signer: &McpSigner, page: &mut Members) {
    let (own, tools) = (
        signer.clone(),
        page.get::<Vec<Members>>("tools").unwrap_or_default(),
    );
    let allowed = blocking::call(signer.node(), move |_| {
        let mut allowed = Vec::new();
        for tool in tools {
            if own.may_call(&tool.get::<String>("name").unwrap_or_default())? {
                allowed.push(tool);
            }
        }
        Ok(allowed)
    });
    page.set("tools", &allowed.await.unwrap_or_default());
    if page.has("cacheScope") {
        page.set("cacheScope", &"private");
    }
}
