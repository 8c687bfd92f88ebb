//! Principals with seeded keys, who sign by hand and so skip the checks of a sender.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use csb_envelope::json::Value;
use csb_envelope::{Digest, Instruction, InstructionId, Level, Timestamp};
use csb_node::{Error, Node, Verdict};
use csb_sig::{Chain, Constraints, Identity, Policy, SecretKey, Terms};
use serde_json::json;

use crate::refunds::refund_of;
use crate::world::{DAY, HOUR, scopes};

/// One of a shop's staff in `domain`. Number 0 is its Origin.
pub(crate) fn member(domain: &str, number: usize) -> Identity {
    let role = if number == 0 { "origin" } else { "agent" };
    let did = format!("did:csb:{domain}:{role}:staff{number}");
    let key = SecretKey::from_bytes(Digest::of(&did).as_bytes());
    Identity::new(did.parse().unwrap(), key)
}

/// Terms that `holder` may pass on, for `executor` alone.
pub(crate) fn terms_at(executor: &Node, holder: &Identity, constraints: Constraints) -> Terms {
    Terms::new(holder.did(), scopes("docs"), Level::Execute)
        .with_audience(executor.did())
        .with_lifetime(7 * DAY)
        .with_constraints(constraints)
        .can_delegate()
}

pub(crate) fn delegate(chain: &Chain, issuer: &Identity, terms: &Terms, now: Timestamp) -> Chain {
    chain
        .delegate(issuer, terms, &Policy::default(), now)
        .unwrap()
}

/// What `executor` says to a refund that lives for an hour.
pub(crate) fn ask(
    executor: &Node,
    sender: &Identity,
    chain: &Chain,
    jti: &str,
    amount: impl Into<Value>,
) -> Verdict {
    executor.admit(message(executor, sender, chain, jti, &refund_of(amount)))
}

fn message(
    executor: &Node,
    sender: &Identity,
    chain: &Chain,
    jti: &str,
    asked: &Instruction,
) -> String {
    let (now, last) = (executor.now(), chain.last().unwrap());
    let nonce = Digest::of(SecretKey::generate().unwrap().public_key().to_string());
    let claims = json!({
        "csb_use": "invocation", "iss": sender.did(), "sub": sender.did(), "aud": executor.did(),
        "iat": now.as_secs(), "exp": (now + HOUR).as_secs(), "nonce": nonce, "scope": ["docs"],
        "level": "execute", "delegation_id": last.id(), "delegation_iss": last.issuer(), "jti": jti,
        "msg_hash": Digest::of(r#"[{"text":"go"}]"#), "instruction": asked,
    });
    let header = json!({"alg": "EdDSA", "typ": "JWT", "kid": sender.kid()});
    let signed = [header, claims]
        .map(|it| URL_SAFE_NO_PAD.encode(it.to_string()))
        .join(".");
    let signature = URL_SAFE_NO_PAD.encode(sender.sign(signed.as_bytes()).unwrap());
    let grants: Vec<_> = chain.grants().iter().map(|grant| grant.as_str()).collect();
    let authority = json!({"grants": grants, "token": format!("{signed}.{signature}")});
    json!({"message": {"text": "go"}, "authority": authority}).to_string()
}

/// Has `approver` approve or decline `id`, which must await approval.
pub(crate) fn answer(
    executor: &Node,
    approver: &Identity,
    id: InstructionId,
    approves: bool,
) -> Result<(), Error> {
    let (request, now) = (executor.approvals().find(id)?.unwrap(), executor.now());
    let token = match approves {
        true => executor
            .approvals()
            .verify(&request)?
            .approve(approver, now),
        false => request.decline(approver, now),
    };
    executor.import_signed(token?.as_str()).map(drop)
}

/// A seeded source of numbers.
pub(crate) struct Dice(pub(crate) u64);

impl Dice {
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0 = (self.0.wrapping_mul(6_364_136_223_846_793_005)).wrapping_add(1);
        usize::try_from(self.0 >> 33).unwrap() % bound
    }

    pub(crate) fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
