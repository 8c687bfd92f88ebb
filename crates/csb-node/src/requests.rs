//! What a server needs of a node: bearer tokens, subscribers' sessions, and rechecks in bulk.

use std::time::Duration;

use csb_envelope::{Code, Did, InstructionId, Refusal, json};
use csb_push::{Session, Store as _};
use csb_sig::{Statement, Token};
use serde_json::json;

use crate::delivery::Outlet;
use crate::{Error, Node, Verdict};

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
    /// A blocked principal, or one of a blocked domain, is refused.
    pub fn authenticate(&self, token: &str) -> Result<Did, Error> {
        let token: Token = token.parse()?;
        let (directory, has_blocks) =
            self.read(|state| (state.directory.clone(), !state.settings.blocks.is_empty()))?;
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
        // A step takes the store's write lock, which most readers can be spared.
        if has_blocks {
            self.write(|step| step.check_blocks(std::slice::from_ref(caller), &[]))?;
        }
        Ok(caller.clone())
    }

    /// [`recheck`](Self::recheck) for many instructions in one turn, in the order of `ids`.
    pub fn recheck_all(&self, ids: &[InstructionId]) -> Result<Vec<Verdict>, Error> {
        self.write_by_current_config(|step| {
            step.check_not_rolled_back()?;
            // A review must see each task once, or it would stop it twice.
            let distinct: std::collections::BTreeSet<_> = ids.iter().collect();
            let known = distinct.into_iter().filter_map(|id| step.task(*id).ok());
            step.review_each(known.collect());
            let verdict = |id: &InstructionId| {
                step.task(*id)
                    .map_or_else(Verdict::from, |task| Verdict::of(&task, None))
            };
            Ok(ids.iter().map(verdict).collect())
        })
    }

    /// The frames to send now to the subscriber of `session`. See [`Session::poll`].
    #[doc(hidden)]
    pub fn poll_session(&self, session: &mut Session) -> Result<Vec<String>, Error> {
        Outlet(self.clone()).read(|outbox, now| session.poll(outbox, now))
    }

    /// Takes a frame from the subscriber of `session`, and gives the reply. See [`Session::receive`].
    #[doc(hidden)]
    pub fn answer_session(&self, session: &mut Session, frame: &str) -> Result<String, Error> {
        session.receive(&Outlet(self.clone()), frame)
    }
}

/// A refusal that the host makes by itself, in a verdict's shape. The ledger has no record of it.
impl From<Refusal> for Verdict {
    fn from(refusal: Refusal) -> Self {
        Self::refused(refusal, None)
    }
}

fn bad_lifetime() -> Refusal {
    Refusal::malformed(
        "a bearer token lasts from a second to an hour",
        "Sign one whose `exp` is at most 3600 s after its `iat`.",
    )
}
