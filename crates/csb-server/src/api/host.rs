//! What the executor's host does after a verdict: recheck, start, finish, and take its events.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use csb_envelope::json::{self, Members};
use csb_envelope::{Code, Refusal};
use csb_node::registry::Follower;
use csb_node::{Error, HostEvent, Node, Report, Verdict};
use serde_json::{Value, json};

use super::caller::Host;
use super::parameters::{Id, Parameters, check_members, number};
use super::waiting::{Batch, List};
use super::{Answer, Api, Caller};
use crate::failure::Failure;
use crate::{blocking, body};

/// A sender may ask too, since that is how it learns the end of a wait.
pub(super) async fn recheck(
    State(api): State<Arc<Api>>,
    caller: Caller,
    id: Id,
) -> Answer<Verdict> {
    Ok(Json(standing(&api, &caller, &id).await?))
}

pub(super) async fn result(State(api): State<Arc<Api>>, caller: Caller, id: Id) -> Answer<Value> {
    _ = standing(&api, &caller, &id).await?;
    let id = id.parsed()?;
    let token = blocking::call(&api.node, move |node| node.result(id)).await?;
    Ok(Json(json!({"token": token.as_str()})))
}

/// What to act on, for a host that no longer has the message of an instruction that waited.
pub(super) async fn content(
    State(api): State<Arc<Api>>,
    Host(host): Host,
    id: Id,
) -> Answer<Value> {
    let verdict = still_to_act_on(&api, &host, &id).await?;
    let admitted = verdict.admitted().ok_or_else(|| {
        out_of_turn(verdict.refusal().cloned().unwrap_or_else(|| {
            Refusal::malformed(
                format!("it is {verdict}"),
                "Wait for its event, and ask again.",
            )
        }))
    })?;
    match admitted.parts() {
        [] => Err(out_of_turn(Refusal::malformed(
            "the node keeps a message's parts only from its need of approval until its start",
            "Read them before you start it, or use the message that it came in.",
        ))),
        parts => Ok(Json(
            json!({"parts": parts, "instruction_only": admitted.is_instruction_only()}),
        )),
    }
}

/// An instruction that a seal hides gets the same answer as an unknown one.
async fn standing(api: &Api, caller: &Caller, id: &Id) -> Result<Verdict, Failure> {
    let id = id.parsed()?;
    let verdict = blocking::verdict(&api.node, move |node| node.recheck(id)).await;
    let may_see = caller.may_see(&api.node, verdict.principals(), verdict.audit_id());
    match verdict.refusal() {
        Some(refusal) if blocking::is_outage(&verdict) => Err(refusal.clone().into()),
        _ if verdict.instruction_id().is_some() && may_see => Ok(verdict),
        _ => Err(Failure::not_found(
            format!("{id} is not known here, or ended long ago"),
            "Use the `instruction_id` of a verdict from this node.",
        )),
    }
}

/// The node refuses what follows `not_acted` as `unavailable`, which must not read as an outage.
async fn still_to_act_on(api: &Api, host: &Caller, id: &Id) -> Result<Verdict, Failure> {
    let verdict = standing(api, host, id).await?;
    match verdict.refusal() {
        Some(refusal) if verdict.is_finished() && refusal.code() == Code::Unavailable => {
            Err(Failure(StatusCode::CONFLICT, refusal.clone()))
        }
        _ => Ok(verdict),
    }
}

pub(super) async fn start(State(api): State<Arc<Api>>, Host(host): Host, id: Id) -> Answer<Value> {
    _ = still_to_act_on(&api, &host, &id).await?;
    let id = id.parsed()?;
    let started = blocking::call(&api.node, move |node| node.start(id)).await;
    Ok(Json(json!({"audit_id": started.map_err(out_of_turn)?})))
}

pub(super) async fn finish(
    State(api): State<Arc<Api>>,
    Host(host): Host,
    id: Id,
    request: Request,
) -> Answer<Value> {
    match still_to_act_on(&api, &host, &id).await {
        // Only the node's own principal gets this far with no word from the registry, and it sees all.
        Err(Failure(_, refusal))
            if Follower::is_out_of_touch(&refusal) && host.did == *api.node.did() => {}
        standing => _ = standing?,
    }
    let id = id.parsed()?;
    let report = read_report(&body::read(request.into_body()).await?)?;
    let finished = blocking::call(&api.node, move |node| node.finish(id, report)).await;
    Ok(Json(json!({"audit_id": finished.map_err(out_of_turn)?})))
}

fn read_report(bytes: &[u8]) -> Result<Report, Refusal> {
    const SHAPE: &str = r#"Send {"outcome":"completed"}, or "failed" or "not_acted" with a "reason". An "output" and an "attempt" are optional."#;
    let object = json::parse_object(bytes)?;
    let members = Members::of(&object);
    check_members(
        &object,
        "a report",
        &["outcome", "reason", "output", "attempt"],
        SHAPE,
    )?;
    let report = match (
        members.required("outcome", json::text)?,
        members.optional("reason", json::text)?,
    ) {
        ("completed", None) => Report::completed(),
        ("failed", Some(reason)) => Report::failed(reason),
        ("not_acted", Some(reason)) => Report::not_acted(reason),
        _ => {
            return Err(Refusal::malformed(
                "the report is neither a completion, nor another outcome with its reason",
                SHAPE,
            ));
        }
    };
    let attempt = members.optional("attempt", json::parsed)?;
    let report = attempt.into_iter().fold(report, Report::for_attempt);
    let output = members.optional("output", json::text)?;
    Ok(output.into_iter().fold(report, Report::with_output))
}

fn out_of_turn(refusal: Refusal) -> Failure {
    match refusal.code() {
        Code::Unavailable => refusal.into(),
        _ => Failure(StatusCode::CONFLICT, refusal),
    }
}

pub(super) async fn events(
    State(api): State<Arc<Api>>,
    Host(host): Host,
    parameters: Parameters,
) -> Result<Response, Failure> {
    api.wait_for::<Events>(host, parameters).await
}

struct Events;

impl List for Events {
    type Item = HostEvent;
    type Cursor = u64;

    const GROWS_AT_THE_END: bool = true;

    fn read(
        node: &Node,
        host: &Caller,
        after: Option<u64>,
        limit: usize,
    ) -> Result<Batch<Self>, Error> {
        let ((events, next), mut visible) = (node.events_after(after, limit)?, Vec::new());
        for event in events {
            let is_visible = host.may_see_event(node, &event)?;
            visible.extend(is_visible.then_some(event));
        }
        Ok((visible, next))
    }
}

pub(super) async fn acknowledge(
    State(api): State<Arc<Api>>,
    Host(host): Host,
    Id(id): Id,
) -> Answer<Value> {
    let id: u64 = number(&id)?;
    let was_waiting = blocking::call(&api.node, move |node| {
        let (visible, _) = Events::read(node, &host, id.checked_sub(1), 1)?;
        let is_visible = visible.iter().any(|event| event.id() == id);
        Ok(is_visible && node.ack_event(id)?)
    });
    Ok(Json(json!({"was_waiting": was_waiting.await?})))
}
