//! The principals of the tests, and a peer that signs by hand and so skips every issuing check.

use std::fmt::Debug;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use csb_envelope::{Code, Did, Digest, Envelope, Level, Refusal, Scopes, Timestamp};
use csb_sig::{Authorized, Chain, Identity, Order, Policy, SecretKey, Terms, Token, Verifier};
use serde_json::{Value, json};

pub(crate) const T: u64 = 1_800_000_000;
pub(crate) const NOW: Timestamp = Timestamp::from_secs(T);
pub(crate) const MS: Duration = Duration::from_millis(1);
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const DAY: Duration = Duration::from_secs(86_400);

pub(crate) fn identity(name: &str, seed: u8) -> Identity {
    let did = format!("did:csb:{name}").parse().unwrap();
    Identity::new(did, SecretKey::from_bytes(&[seed; 32]))
}

pub(crate) fn origin() -> Identity {
    identity("home:origin:yilan", 1)
}

pub(crate) fn ruolan() -> Identity {
    identity("home:agent:ruolan", 2)
}

pub(crate) fn axuan() -> Identity {
    identity("home:agent:axuan", 3)
}

pub(crate) fn stranger() -> Identity {
    identity("away:origin:owner", 4)
}

pub(crate) fn moqiu() -> Identity {
    identity("home:agent:moqiu", 6)
}

pub(crate) fn executor() -> Did {
    "did:csb:home:agent:exec".parse().unwrap()
}

/// An executor that has pinned all five of the above.
pub(crate) fn verifier() -> Verifier {
    pinning(&[origin(), ruolan(), axuan(), stranger(), moqiu()])
}

pub(crate) fn pinning(known: &[Identity]) -> Verifier {
    let mut verifier = Verifier::new(executor(), Policy::default());
    for identity in known {
        verifier.directory_mut().pin(&identity.document(), NOW);
    }
    verifier
}

pub(crate) fn scopes(names: &[&str]) -> Scopes {
    Scopes::new(names).unwrap()
}

pub(crate) fn terms(holder: &Identity) -> Terms {
    Terms::new(holder.did(), scopes(&["docs"]), Level::Execute)
}

pub(crate) fn order() -> Order {
    Order::new(&executor(), scopes(&["docs"]), Level::Execute).with_text("go")
}

pub(crate) fn send(
    verifier: &mut Verifier,
    sender: &Identity,
    chain: &Chain,
    now: Timestamp,
) -> Result<Authorized, Refusal> {
    verifier.verify(order().sign(sender, chain, now).unwrap().envelope(), now)
}

/// Asserts the code, and that the reason names each of `named`.
#[track_caller]
pub(crate) fn refused<T: Debug>(outcome: Result<T, Refusal>, code: Code, named: &[&str]) {
    let refusal = outcome.unwrap_err();
    assert_eq!(refusal.code(), code, "{refusal}");
    for name in named {
        assert!(refusal.reason().contains(name), "no {name} in: {refusal}");
    }
    assert!(refusal.next_step().ends_with('.'), "{refusal}");
}

pub(crate) fn b64(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

pub(crate) fn header(signer: &Identity) -> Value {
    json!({"alg": "EdDSA", "typ": "JWT", "kid": signer.kid()})
}

pub(crate) fn sign_text(signer: &Identity, header: &str, claims: &str) -> String {
    let signed = format!("{}.{}", b64(header), b64(claims));
    format!("{signed}.{}", b64(signer.sign(signed.as_bytes()).unwrap()))
}

pub(crate) fn sign(signer: &Identity, claims: &Value) -> String {
    sign_text(signer, &header(signer).to_string(), &claims.to_string())
}

pub(crate) fn token(signer: &Identity, claims: &Value) -> Token {
    sign(signer, claims).parse().unwrap()
}

/// `base` with the members of `changes`, where `null` removes one.
pub(crate) fn with(mut base: Value, changes: Value) -> Value {
    let members = base.as_object_mut().unwrap();
    members.extend(changes.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    base
}

/// A grant of `docs` at `execute` for an hour, whose id is `to-<holder>`.
pub(crate) fn grant(
    issuer: &Identity,
    holder: &Identity,
    parent: Option<&str>,
    changes: Value,
) -> String {
    let claims = json!({
        "csb_use": "grant", "iss": issuer.did(), "sub": holder.did(), "aud": "did:csb:home",
        "iat": T - 60, "exp": T + 3600, "nonce": "0123456789abcdef", "scope": ["docs"],
        "level": "execute", "delegation_id": format!("to-{}", holder.did().id()),
        "grantor": "did:csb:home:origin:yilan", "domain": "did:csb:home", "can_delegate": true,
        "parent": parent.map(Digest::of),
    });
    sign(issuer, &with(claims, changes))
}

pub(crate) fn root(changes: Value) -> String {
    grant(&origin(), &ruolan(), None, changes)
}

/// The claims of an invocation of the text `go`, under the grant `to-<sender>`.
pub(crate) fn invocation(sender: &Identity, changes: Value) -> Value {
    let grant = (!sender.did().is_origin()).then(|| format!("to-{}", sender.did().id()));
    let claims = json!({
        "csb_use": "invocation", "iss": sender.did(), "sub": sender.did(), "aud": executor(),
        "iat": T, "exp": T + 600, "nonce": "0123456789abcdef", "scope": ["docs"],
        "level": "execute", "delegation_id": grant, "jti": "one",
        "msg_hash": Digest::of(r#"[{"text":"go"}]"#),
    });
    with(claims, changes)
}

pub(crate) fn request(grants: &[&str], token: &str) -> Value {
    json!({"message": {"text": "go"}, "authority": {"grants": grants, "token": token}})
}

pub(crate) fn check(verifier: &mut Verifier, request: &Value) -> Result<Authorized, Refusal> {
    verifier.verify(&request.to_string().parse::<Envelope>()?, NOW)
}

pub(crate) fn invoke_at(
    verifier: &mut Verifier,
    grants: &[&str],
    sender: &Identity,
    changes: Value,
) -> Result<Authorized, Refusal> {
    check(
        verifier,
        &request(grants, &sign(sender, &invocation(sender, changes))),
    )
}

/// What a fresh executor makes of a hand-signed invocation.
pub(crate) fn invoke(
    grants: &[&str],
    sender: &Identity,
    changes: Value,
) -> Result<Authorized, Refusal> {
    invoke_at(&mut verifier(), grants, sender, changes)
}

/// The same, by ruolan under one root grant.
pub(crate) fn under(grant_changes: Value, changes: Value) -> Result<Authorized, Refusal> {
    invoke(&[&root(grant_changes)], &ruolan(), changes)
}
