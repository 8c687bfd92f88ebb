//! Bearer tokens, with which a principal calls a node's API.

use std::time::Duration;

use csb_envelope::{Code, Did, Refusal, json};
use csb_sig::{Statement, Token};
use serde_json::json;

use crate::error::Error;
use crate::node::Node;

const REQUEST: &str = "request";

/// A bearer token can be replayed by whoever sees it, so its life is short.
const MAX_LIFETIME: Duration = Duration::from_secs(3600);

impl Node {
    /// Signs a bearer token with which this principal calls the API of the node `audience`.
    ///
    /// It lasts at least a second and at most an hour. Keep it as secret as a password.
    pub fn bearer_token(&self, audience: &Did, lifetime: Duration) -> Result<Token, Error> {
        if !(Duration::from_secs(1)..=MAX_LIFETIME).contains(&lifetime) {
            return Err(bad_lifetime().into());
        }
        let now = self.now();
        let claims = [
            ("aud", json!(audience)),
            ("exp", json!((now + lifetime).as_secs())),
        ];
        Ok(Statement::sign(&self.identity()?, REQUEST, claims, now)?)
    }

    /// The principal behind a bearer token that is addressed to this node and is still good.
    ///
    /// A principal that is blocked or suspended, or is of a blocked domain, is refused. So is everyone
    /// while the node lacks word from its [registry](Self::follower). Only a block shuts out the node's own
    /// principal, whose host must still hear of stops and report on its work.
    pub fn authenticate(&self, token: &str) -> Result<Did, Error> {
        self.0.contact.await_first_sync();
        let caller = self.authenticate_to_stop(token)?;
        if caller != *self.did() {
            let at_start = self.0.contact.words_at_start();
            self.read(|state| state.check_in_touch(at_start, self.now()))??;
        }
        Ok(caller)
    }

    /// Like [`authenticate`](Self::authenticate), for a caller who only stops work. That needs no word from a registry.
    pub fn authenticate_to_stop(&self, token: &str) -> Result<Did, Error> {
        let token: Token = token.parse()?;
        let directory = self.directory()?;
        let now = self.now();
        let statement =
            Statement::verify(&token, REQUEST, &directory, now)?.addressed_to(self.did())?;
        let expires_at = statement.members().required("exp", json::seconds)?;
        if expires_at.since(statement.issued_at()) > MAX_LIFETIME {
            return Err(bad_lifetime().into());
        }
        if expires_at <= now {
            let reason = format!("the bearer token expired at {expires_at}");
            return Err(Refusal::new(Code::Expired, reason, "Sign a new one.").into());
        }
        let caller = statement.issuer();
        let callers = std::slice::from_ref(caller);
        self.read(|state| match caller == self.did() {
            true => state.check_operators_blocks(callers, []),
            false => state.check_blocks(callers, &[]),
        })??;
        Ok(caller.clone())
    }
}

fn bad_lifetime() -> Refusal {
    Refusal::malformed(
        "a bearer token lasts from a second to an hour",
        "Sign one whose `exp` is at most 3600 s after its `iat`.",
    )
}
