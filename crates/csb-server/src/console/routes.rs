//! What the page asks of the console.
//!
//! A route that signs takes every claim from the page's request, and none from what an executor
//! last said, which may have changed since the person looked.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use csb_conflict::ConflictId;
use csb_envelope::{Code, DelegationRef, Did, Domain, InstructionId, Language, Refusal, Scope};
use csb_mem::Names;
use csb_sig::Constraints;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::desk::Desk;
use super::draft::Draft;
use super::statements::Statement;
use super::{timeline, tree};
use crate::failure::Failure;

/// The longest body holds the terms of a grant, which has at most 16 KiB once it is signed.
const MAX_BODY_BYTES: usize = 64 << 10;

type Shared = State<Arc<Desk>>;
type Answer<T = Value> = Result<Json<T>, Failure>;

pub(super) fn router(desk: Arc<Desk>) -> Router {
    Router::new()
        .route("/view", post(view))
        .route("/refresh", post(refresh))
        .route("/timeline", post(timeline))
        .route("/describe", post(describe))
        .route("/identify", post(identify))
        .route("/review", post(review))
        .route("/grant", post(grant))
        .route("/revoke", post(revoke))
        .route("/decide", post(decide))
        .route("/map", post(map))
        .route("/retry", post(retry))
        .with_state(desk)
}

async fn view(State(desk): Shared) -> Answer {
    let view = desk.at_home(|node, desk| desk.board().view(node));
    Ok(Json(view.await?))
}

async fn refresh(State(desk): Shared) -> Answer {
    desk.refresh().await;
    Ok(Json(json!({})))
}

#[derive(Deserialize)]
struct Told {
    #[serde(flatten)]
    delegation: DelegationRef,
    language: Language,
}

async fn timeline(State(desk): Shared, body: Body) -> Answer {
    let Told {
        delegation,
        language,
    } = read(body).await?;
    Ok(Json(timeline::gather(&desk, delegation, language).await?))
}

#[derive(Deserialize)]
struct Conditions {
    constraints: String,
    language: Language,
}

/// Asked for one grant at a time, since sentences for every grant would swell the view. They give
/// whole DIDs, as all terms do.
async fn describe(body: Body) -> Answer<Vec<String>> {
    let Conditions {
        constraints,
        language,
    } = read(body).await?;
    let claim = csb_envelope::json::parse_object(constraints.as_bytes())?;
    Ok(Json(
        Constraints::from_json(&claim)?.describe(language, &Names::default()),
    ))
}

#[derive(Deserialize)]
struct Identification {
    executor: usize,
    did: Did,
}

async fn identify(State(desk): Shared, body: Body) -> Answer {
    let Identification { executor, did } = read(body).await?;
    desk.board().identify(executor, did, desk.origin())?;
    Ok(Json(json!({})))
}

async fn review(State(desk): Shared, body: Body) -> Answer {
    let draft: Draft = read(body).await?;
    let chain = desk.at_home(|node, _| draft.rehearse(node)).await?;
    Ok(Json(json!(chain.last().map(tree::terms))))
}

async fn grant(State(desk): Shared, body: Body) -> Answer {
    let draft: Draft = read(body).await?;
    let chain = desk.at_home(|node, _| draft.sign(node)).await?;
    Ok(Json(json!({"token": chain.last()})))
}

/// A revocation only takes authority away, so it goes to every executor, identified or not.
async fn revoke(State(desk): Shared, body: Body) -> Answer<Statement> {
    let delegation: DelegationRef = read(body).await?;
    let token = desk
        .at_home(move |node, _| node.revoke_by_id(&delegation))
        .await?;
    Ok(Json(desk.issue(token).await?))
}

#[derive(Deserialize)]
struct Decision {
    executor: Did,
    conflict: ConflictId,
    side: InstructionId,
}

async fn decide(State(desk): Shared, body: Body) -> Answer<Statement> {
    let Decision {
        executor,
        conflict,
        side,
    } = read(body).await?;
    desk.board().check_seated(&executor, desk.origin())?;
    let token = desk
        .at_home(move |node, _| node.decide(&executor, conflict, side))
        .await?;
    Ok(Json(desk.issue(token).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Mapping {
    executor: Did,
    source_domain: Domain,
    scope: Scope,
    /// `None` declines.
    target: Option<Scope>,
}

async fn map(State(desk): Shared, body: Body) -> Answer<Statement> {
    let Mapping {
        executor,
        source_domain,
        scope,
        target,
    } = read(body).await?;
    desk.board().check_seated(&executor, desk.origin())?;
    let signing = desk.at_home(move |node, _| match target {
        Some(target) => node.confirm_mapping(Some(&executor), &source_domain, &scope, &target),
        None => node.decline_mapping(Some(&executor), &source_domain, &scope),
    });
    Ok(Json(desk.issue(signing.await?).await?))
}

#[derive(Deserialize)]
struct Retry {
    id: u64,
}

async fn retry(State(desk): Shared, body: Body) -> Answer<Statement> {
    let Retry { id } = read(body).await?;
    Ok(Json(desk.send(id).await?))
}

async fn read<T: DeserializeOwned>(body: Body) -> Result<T, Refusal> {
    let bytes = crate::body::read(body).await?;
    if bytes.len() > MAX_BODY_BYTES {
        let reason = format!("the body is over the limit of {MAX_BODY_BYTES} bytes");
        return Err(Refusal::new(
            Code::TooLarge,
            reason,
            "Shorten it, and try again.",
        ));
    }
    serde_json::from_slice(&bytes)
        .map_err(|error| Refusal::malformed(error.to_string(), "Correct it, and try again."))
}
