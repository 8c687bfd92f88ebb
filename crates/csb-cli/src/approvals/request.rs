//! One request: what its executor says, and what of that this home has verified.

use std::fmt;
use std::str::FromStr;

use anyhow::Result;
use csb::rules::Quorum;
use csb::{ApprovalRequest, Code, Did, Node, Refusal, VerifiedRequest};
use serde_json::{Value, json};

use super::Via;

pub(super) struct Request<'a> {
    pub(super) via: Via<'a>,
    pub(super) said: ApprovalRequest,
    pub(super) checked: Result<VerifiedRequest, Refusal>,
}

/// The start of an invocation's hash. A sender could look for two invocations that share it, so it
/// has 128 bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Hash(u128);

impl<'a> Request<'a> {
    pub(super) fn verify(said: ApprovalRequest, via: Via<'a>, node: &Node) -> Result<Self> {
        let checked = match via {
            Via::Executor(place) if place.did != said.executor => Err(Refusal::new(
                Code::WrongAudience,
                format!(
                    "{} passed on a request that waits at {}",
                    place.did, said.executor
                ),
                "Ask that executor itself, and tell the operator of this one.",
            )),
            _ => match node.approvals().verify(&said) {
                Err(csb::Error::Refused(refusal)) => Err(refusal),
                verified => Ok(verified?),
            },
        };
        Ok(Self { via, said, checked })
    }

    /// Who it came from.
    pub(super) fn executor(&self) -> &Did {
        match self.via {
            Via::Executor(place) => &place.did,
            Via::File(_) => &self.said.executor,
        }
    }

    pub(super) fn hash(&self) -> Option<Hash> {
        let (_, digest) = self.checked.as_ref().ok()?.answered();
        Some(Hash(u128::from_be_bytes(digest.prefix())))
    }

    /// The approvals that it needs, each with whether a signed grant asks for it.
    pub(super) fn quorums(&self) -> Vec<(&Quorum, bool)> {
        let signed = (self.checked.as_ref()).map_or(&[][..], |it| it.allowance().quorums());
        let others = self.said.quorums.iter().filter(|it| !signed.contains(it));
        (signed.iter().map(|it| (it, true)))
            .chain(others.map(|it| (it, false)))
            .collect()
    }

    /// How many more approvals `quorum` needs, by the executor's word.
    pub(super) fn missing(&self, quorum: &Quorum) -> usize {
        let given = quorum
            .approvers()
            .filter(|did| self.said.approved_by.contains(did));
        quorum.need().saturating_sub(given.count())
    }

    /// Whether an approval by `did` would count.
    pub(super) fn counts(&self, did: &Did) -> bool {
        (self.quorums().iter()).any(|(quorum, _)| quorum.approvers().any(|it| it == did))
    }

    /// `verified` holds only what signatures prove, and `request` is the executor's word.
    pub(super) fn to_json(&self, is_replaced: bool) -> Value {
        let verified = self.checked.as_ref().ok().map(|verified| {
            let (authorized, allowance) = (verified.authorized(), verified.allowance());
            let claims = authorized.invocation().claims();
            let (task_id, context_id) = verified.task_and_context();
            json!({
                "hash": self.hash().map(|hash| hash.to_string()),
                "sender": authorized.invocation().sender(), "grantor": authorized.grantor(),
                "chain": authorized.principals(), "scope": claims.scopes(), "level": claims.level(),
                "instruction": claims.instruction(), "parts": verified.senders_parts(),
                "instruction_only": allowance.withholds_text(), "charges": allowance.charges(),
                "quorums": allowance.quorums(), "expires_at": authorized.expires_at(),
                "task_id": task_id, "context_id": context_id,
            })
        });
        let missing = self
            .quorums()
            .into_iter()
            .map(|(it, _)| self.missing(it))
            .max();
        json!({
            "instruction_id": self.said.instruction_id, "executor": self.executor(),
            "verified": verified, "refusal": self.checked.as_ref().err(), "replaced": is_replaced,
            "missing": missing, "request": self.said,
        })
    }
}

impl FromStr for Hash {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Some(text.trim())
            .filter(|text| text.len() == 32 && text.bytes().all(|it| it.is_ascii_hexdigit()))
            .and_then(|digits| u128::from_str_radix(digits, 16).ok())
            .map(Self)
            .ok_or("give all 32 hex digits that `csb approvals` shows")
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}
