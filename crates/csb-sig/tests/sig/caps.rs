//! Whose caps and removals hold, and limits that are mistyped.

use csb_envelope::{Code, Refusal, Timestamp};
use csb_sig::{Authorized, Chain, DidDocument, Identity, KeyStatement, Token, Verifier};
use serde_json::{Value, json};

use crate::cast::*;

fn document(owner: &Identity, changes: Value) -> Result<DidDocument, Refusal> {
    with(owner.document().to_json().into(), changes)
        .to_string()
        .parse()
}

fn capped(caps: Value) -> DidDocument {
    document(&ruolan(), json!({"delegation": caps})).unwrap()
}

fn endorse(
    verifier: &mut Verifier,
    by: &Identity,
    document: &DidDocument,
    at: Timestamp,
) -> Result<(), Refusal> {
    let token = KeyStatement::endorse(by, document, at).unwrap();
    verifier.directory_mut().import(&token, NOW).map(drop)
}

fn act(verifier: &mut Verifier, agent: &Identity) -> Result<Authorized, Refusal> {
    send(
        verifier,
        agent,
        &Chain::grant(&origin(), &terms(agent), NOW).unwrap(),
        NOW,
    )
}

/// Takes from ruolan's record all that 0.1.0 did not store.
fn as_0_1_0(verifier: &mut Verifier) {
    let mut stored = json!(verifier.directory_mut().principal(ruolan().did()));
    stored
        .as_object_mut()
        .unwrap()
        .remove("caps_by_setter")
        .unwrap();
    for key in stored["keys"].as_array_mut().unwrap() {
        key.as_object_mut().unwrap().remove("removed");
    }
    verifier
        .directory_mut()
        .restore(serde_json::from_value(stored).unwrap());
}

const HOMES: [fn(&mut Verifier); 2] = [|_| {}, as_0_1_0];

#[test]
fn the_operators_caps_hold_until_the_operator_changes_them() {
    for home in HOMES {
        let mut verifier = verifier();
        verifier
            .directory_mut()
            .pin(&capped(json!({"maxLevel": "request"})), NOW);
        home(&mut verifier);
        for (caps, at) in [
            (json!({}), NOW + MS),
            (json!({"maxLevel": "override"}), NOW + SECOND),
        ] {
            endorse(&mut verifier, &origin(), &capped(caps), at).unwrap();
            refused(
                act(&mut verifier, &ruolan()),
                Code::LevelExceeded,
                &["request"],
            );
        }
        verifier.directory_mut().pin(&ruolan().document(), NOW);
        act(&mut verifier, &ruolan()).unwrap();
    }
}

#[test]
fn the_operators_removals_hold_until_the_operator_pins_again() {
    let other = identity("home:agent:ruolan", 12);
    for home in HOMES {
        let mut unpinned = verifier();
        unpinned.directory_mut().unpin(ruolan().did(), NOW).unwrap();
        home(&mut unpinned);
        for agent in [ruolan(), other.clone()] {
            let outcome = endorse(&mut unpinned, &origin(), &agent.document(), NOW + SECOND);
            refused(outcome, Code::UnknownKey, &["unpinned"]);
            refused(act(&mut unpinned, &agent), Code::UnknownKey, &[]);
        }
        unpinned.directory_mut().pin(&ruolan().document(), NOW);
        act(&mut unpinned, &ruolan()).unwrap();

        let mut replaced = verifier();
        replaced.directory_mut().pin(&other.document(), NOW);
        home(&mut replaced);
        let outcome = endorse(&mut replaced, &origin(), &ruolan().document(), NOW + SECOND);
        refused(outcome, Code::UnknownKey, &["these keys"]);
        let back = KeyStatement::announce(&other, &ruolan(), NOW).unwrap();
        replaced.directory_mut().import(&back, NOW).unwrap();
        refused(act(&mut replaced, &ruolan()), Code::UnknownKey, &[]);
    }
}

#[test]
fn an_origins_caps_hold_until_that_origin_changes_them() {
    let (second, low) = (
        identity("home:origin:second", 13),
        capped(json!({"maxLevel": "request"})),
    );
    for home in HOMES {
        let mut verifier = pinning(&[origin(), second.clone()]);
        endorse(&mut verifier, &origin(), &low, NOW).unwrap();
        home(&mut verifier);
        endorse(&mut verifier, &second, &ruolan().document(), NOW + MS).unwrap();
        verifier.directory_mut().pin(&ruolan().document(), NOW);
        refused(act(&mut verifier, &ruolan()), Code::LevelExceeded, &[]);
        endorse(&mut verifier, &origin(), &ruolan().document(), NOW + SECOND).unwrap();
        endorse(&mut verifier, &origin(), &low, NOW).unwrap();
        act(&mut verifier, &ruolan()).unwrap();
    }

    let mut pinned_since = verifier();
    endorse(&mut pinned_since, &origin(), &low, NOW - HOUR).unwrap();
    refused(act(&mut pinned_since, &ruolan()), Code::LevelExceeded, &[]);
}

#[test]
fn caps_with_nothing_in_common_allow_nothing() {
    for (pinned, endorsed) in [("docs", "deploy"), ("deploy", "docs")] {
        let mut verifier = verifier();
        verifier
            .directory_mut()
            .pin(&capped(json!({"maxScope": [pinned]})), NOW);
        endorse(
            &mut verifier,
            &origin(),
            &capped(json!({"maxScope": [endorsed]})),
            NOW,
        )
        .unwrap();
        refused(act(&mut verifier, &ruolan()), Code::ScopeViolation, &[]);
    }
    let caps = |names: Value| capped(json!({"maxScope": names})).caps().clone();
    let both = caps(json!(["a/*", "b/x", "c"])).narrowed_by(&caps(json!(["a/x", "b/*", "d"])));
    assert_eq!(both.max_scope, Some(scopes(&["b/x", "a/x"])));
}

fn with_method(changes: Value) -> Result<DidDocument, Refusal> {
    let method = with(
        ruolan().document().to_json()["verificationMethod"][0].clone(),
        changes,
    );
    document(&ruolan(), json!({"verificationMethod": [method]}))
}

#[test]
fn a_misspelt_or_misplaced_limit_is_named() {
    let caps = json!({"maxLevel": "inform"});
    for name in [
        "delegations",
        "Delegation",
        "delegation ",
        "delgation",
        "caps",
        "policy",
    ] {
        refused(
            document(&ruolan(), json!({name: caps})),
            Code::Malformed,
            &[name],
        );
    }
    for name in [
        "maxLevel",
        "max_scope",
        "revoked_at",
        "expires",
        "deactivated",
    ] {
        refused(
            document(&ruolan(), json!({name: 1})),
            Code::Malformed,
            &[name],
        );
    }
    for name in [
        "revokedAt",
        "Revoked",
        "revocationDate",
        "revked_at",
        "expiresAt",
        "expiry",
        "exp",
        "validUntil",
        "createdAt",
        "delegation",
        "canDelegate",
        "ｅｘｐｉｒｅｓ",
    ] {
        refused(
            with_method(json!({name: 1})),
            Code::Malformed,
            &[name, "verificationMethod"],
        );
    }
    let jwk = with(ruolan().public_key().to_jwk().into(), json!({"exp": T}));
    let dated_jwk = json!({"publicKeyMultibase": null, "publicKeyJwk": jwk});
    refused(with_method(dated_jwk), Code::Malformed, &["exp"]);
}

#[test]
fn ordinary_w3c_members_still_load() {
    let members = json!({
        "@context": ["https://www.w3.org/ns/did/v1", {"expires": "sec:expiration"}],
        "controller": origin().did(), "alsoKnownAs": ["https://example.com/ruolan"],
        "capabilityDelegation": ["#k"], "capabilityInvocation": ["#k"], "keyAgreement": [],
        "service": [{"id": "#s", "type": "RevocationList", "serviceEndpoint": {"scope": "x"}}],
        "created": "2026-01-01T00:00:00Z", "updated": "2026-01-01T00:00:00Z", "deactivated": false,
        "proof": {"created": "2026-01-01T00:00:00Z"}, "name": "若兰", "description": "an agent",
    });
    assert_eq!(document(&ruolan(), members), Ok(ruolan().document()));
}

#[test]
fn a_mistyped_scope_is_refused_as_a_cap_but_a_signed_one_still_opens() {
    for scope in ["docs*", "docs, wiki", "cafe\u{301}"] {
        let changes = json!({"delegation": {"maxScope": [scope]}});
        refused(
            document(&ruolan(), changes.clone()),
            Code::Malformed,
            &["maxScope"],
        );
        let claims = json!({
            "csb_use": "endorsed_document", "iss": origin().did(), "iat": T, "sub": ruolan().did(),
            "document": with(ruolan().document().to_json().into(), changes),
        });
        let (mut verifier, signed): (_, Token) = (verifier(), token(&origin(), &claims));
        verifier.directory_mut().import(&signed, NOW).unwrap();
        refused(act(&mut verifier, &ruolan()), Code::ScopeViolation, &[]);
    }
}
