//! The files of `docs/samples`, which other implementations made.

use std::fs;

use csb_envelope::{Code, Envelope, Level, Refusal, Timestamp, json};
use csb_sig::{Authorized, DidDocument, Verifier};
use serde_json::json;

use crate::cast::*;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/samples");

fn sample(name: &str) -> String {
    fs::read_to_string(format!("{SAMPLES}/{name}")).unwrap()
}

fn pinned() -> Verifier {
    let mut verifier = pinning(&[]);
    for name in ["yilan", "ruolan", "axuan", "owner", "mingde"] {
        let document = sample(&format!("signed/{name}.did.json")).parse().unwrap();
        verifier.directory_mut().pin(&document, NOW);
    }
    verifier
}

fn admit(verifier: &mut Verifier, name: &str, now: Timestamp) -> Result<Authorized, Refusal> {
    verifier.verify(&sample(name).parse::<Envelope>()?, now)
}

#[test]
fn the_local_instruction_passes_once() {
    let mut verifier = pinned();
    let authorized = admit(&mut verifier, "signed/local.json", NOW).unwrap();
    let names: Vec<_> = authorized.principals().iter().map(|did| did.id()).collect();
    assert_eq!(names, ["yilan", "ruolan", "axuan"]);
    assert_eq!(authorized.links()[0].grant().grantee(), Some("若兰 🌸"));
    assert_eq!(authorized.expires_at(), NOW + 600 * SECOND);
    let invocation = authorized.invocation();
    assert_eq!(invocation.claims().level(), Level::Execute);
    assert_eq!(invocation.claims().scopes(), &scopes(&["docs"]));
    assert_eq!(invocation.parts()[0].as_text(), Some("请更新协议 🌸"));
    refused(
        admit(&mut verifier, "signed/local.json", NOW),
        Code::Replayed,
        &["axuan"],
    );
}

#[test]
fn the_revocation_ends_it() {
    let mut verifier = pinned();
    let revocation = sample("signed/revocation.jwt").trim().parse().unwrap();
    verifier.revoke(&revocation, NOW).unwrap();
    refused(
        admit(&mut verifier, "signed/local.json", NOW),
        Code::Revoked,
        &["grant 1", "yilan"],
    );
}

#[test]
fn the_foreign_instruction_needs_trust() {
    refused(
        admit(&mut pinned(), "signed/foreign.json", NOW),
        Code::TrustInsufficient,
        &["did:csb:away"],
    );
}

#[test]
fn the_declaration_is_signed_by_the_local_origin() {
    use base64::Engine;
    let file = json::parse_object(sample("signed/declaration.json").as_bytes()).unwrap();
    let signature = &file["trust_declaration"]["signature"];
    let signed = json::canonical(&with(
        file["trust_declaration"].clone(),
        json!({"signature": null}),
    ))
    .unwrap();
    let value = base64::engine::general_purpose::STANDARD
        .decode(signature["value"].as_str().unwrap())
        .unwrap();
    let directory = pinned().directory_mut().clone();
    let verify = |domain: &str, signed: &[u8]| {
        directory.verify_origin(
            &domain.parse().unwrap(),
            signature["key_id"].as_str().unwrap(),
            signed,
            &value,
            NOW,
        )
    };
    assert_eq!(
        verify("did:csb:home", &signed).unwrap().owner(),
        origin().did()
    );
    refused(verify("did:csb:home", b"{}"), Code::BadSignature, &[]);
    refused(
        verify("did:csb:away", &signed),
        Code::UnknownKey,
        &["did:csb:away"],
    );
}

#[test]
fn our_documents_are_the_samples() {
    for identity in [
        origin(),
        ruolan(),
        axuan(),
        stranger(),
        identity("away:agent:mingde", 5),
    ] {
        let text = sample(&format!("signed/{}.did.json", identity.did().id()));
        assert_eq!(text.parse::<DidDocument>(), Ok(identity.document()));
        assert_eq!(
            json::parse_object(text.as_bytes()),
            Ok(identity.document().to_json())
        );
    }
}

#[test]
fn no_unsigned_sample_has_authority() {
    let mut seen = 0;
    for folder in ["v0.8", "a2a"] {
        for file in fs::read_dir(format!("{SAMPLES}/{folder}")).unwrap() {
            let name = file.unwrap().file_name().into_string().unwrap();
            let (code, named) = match name.as_str() {
                "delegations.json" => continue,
                "unknown-level.json" => (Code::Malformed, "INFORM"),
                "nested-scope-array.json" => (Code::Malformed, "`scope`"),
                _ => (Code::Unsigned, "no signed invocation"),
            };
            let issued_at = Timestamp::from_millis(1_798_212_048_722);
            refused(
                admit(&mut pinned(), &format!("{folder}/{name}"), issued_at),
                code,
                &[named],
            );
            seen += 1;
        }
    }
    assert_eq!(seen, 12);
}
