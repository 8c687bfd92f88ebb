use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use csb_envelope::{Code, Did, Refusal};
use csb_node::{Error, Node};

use super::Api;
use crate::failure::Failure;
use crate::{blocking, body};

/// The principal behind a request's bearer token.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) did: Did,
    /// Whether it is the node's own principal, or an [owner](csb_sig::Directory::is_owner) of its domain.
    pub(crate) is_host: bool,
    token: Arc<str>,
}

/// One of the node's checks of a bearer token.
pub(crate) type Authenticate = fn(&Node, &str) -> Result<Did, Error>;

/// A caller who may report outcomes and take the host's events.
pub(super) struct Host(pub(super) Caller);

impl Caller {
    pub(crate) async fn from_header(
        node: &Node,
        headers: &HeaderMap,
        name: &str,
        authenticate: Authenticate,
    ) -> Result<Self, Failure> {
        let value = headers.get(name).and_then(|value| value.to_str().ok());
        let token: Arc<str> = match value.and_then(|value| value.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim().into(),
            _ => {
                return Err(unauthorized(Refusal::new(
                    Code::Unsigned,
                    format!("the request has no bearer token in its `{name}` header"),
                    format!(
                        "Send `Bearer` and what `csb token --for {}` prints.",
                        node.did()
                    ),
                )));
            }
        };
        let presented = token.clone();
        let turn = body::turn_for_token(&token).await?;
        let did = blocking::call(node, move |node| {
            let _turn = turn;
            let (did, own) = (authenticate(node, &presented)?, node.did());
            let is_owner =
                did.is_origin() && did.is_in(&own.domain()) && node.directory()?.is_owner(&did);
            Ok((is_owner || did == *own, did))
        });
        let (is_host, did) = did.await.map_err(unauthorized)?;
        Ok(Self {
            did,
            is_host,
            token,
        })
    }

    /// Checks the token again, since a wait can outlast it or its key.
    pub(super) fn check(&self, node: &Node) -> Result<(), Error> {
        node.authenticate(&self.token).map(drop)
    }
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(head: &mut Parts, api: &Arc<Api>) -> Result<Self, Failure> {
        Self::from_header(
            &api.node,
            &head.headers,
            "authorization",
            Node::authenticate,
        )
        .await
    }
}

impl FromRequestParts<Arc<Api>> for Host {
    type Rejection = Failure;

    async fn from_request_parts(head: &mut Parts, api: &Arc<Api>) -> Result<Self, Failure> {
        let caller = Caller::from_request_parts(head, api).await?;
        if caller.is_host {
            return Ok(Self(caller));
        }
        Err(Failure::from(Refusal::new(
            Code::WrongHolder,
            format!(
                "only the host may use this route, and {} is not the host",
                caller.did
            ),
            "Use a token from the node's own home, or from an Origin of its domain.",
        )))
    }
}

pub(super) fn unauthorized(refusal: Refusal) -> Failure {
    match refusal.code() {
        Code::Unavailable => refusal.into(),
        _ => Failure(StatusCode::UNAUTHORIZED, refusal),
    }
}
