//! Bearer tokens, with which a principal calls a node's API.

use std::sync::Arc;
use std::time::Duration;

use csb_envelope::json::{self, Members};
use csb_envelope::{Code, Did, Refusal};
use csb_sig::{DidDocument, Directory, Statement, Token};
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
        let caller = self.caller_in(&*self.directory_in_touch()?, &token.parse()?)?;
        self.check_in_touch_for(&caller).map(|()| caller)
    }

    fn directory_in_touch(&self) -> Result<Arc<Directory>, Error> {
        self.0.contact.await_first_sync();
        self.directory()
    }

    /// Like [`authenticate`](Self::authenticate), for a caller who asks about a guard's work. That may
    /// be a worker, while the grant that binds its key counts here.
    pub(super) fn authenticate_for_jobs(
        &self,
        token: &str,
        only_stops: bool,
    ) -> Result<Did, Error> {
        let token: Token = token.parse()?;
        let mut directory = match only_stops {
            true => self.directory()?,
            false => self.directory_in_touch()?,
        };
        let claimed = Members::of(token.claims())
            .required("iss", json::parsed::<Did>)
            .ok();
        if let Some(worker) = claimed.filter(Did::is_worker)
            && let Some(key) = self.read(|state| state.key_of_worker(&worker, self.now()))??
        {
            let mut alone = Directory::new(worker.domain(), directory.policy().clone());
            alone.pin(&DidDocument::new(worker, token.kid(), key), self.now());
            directory = Arc::new(alone);
        }
        let caller = self.caller_in(&directory, &token)?;
        if !only_stops {
            self.check_in_touch_for(&caller)?;
        }
        Ok(caller)
    }

    fn check_in_touch_for(&self, caller: &Did) -> Result<(), Error> {
        if caller != self.did() {
            let at_start = self.0.contact.words_at_start();
            self.read(|state| state.check_in_touch(at_start, self.now()))??;
        }
        Ok(())
    }

    fn caller_in(&self, directory: &Directory, token: &Token) -> Result<Did, Error> {
        let now = self.now();
        let statement =
            Statement::verify(token, REQUEST, directory, now)?.addressed_to(self.did())?;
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
