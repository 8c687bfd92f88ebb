//! The shapes that DEL-006 prints, with data of our own.

use csb_envelope::{Code, Digest, Level, Refusal};
use csb_sig::{
    Chain, DidDocument, Identity, KeyStatement, PlainToken, Policy, ReplayGuard, pasted,
};
use serde_json::{Value, json};

use crate::cast::*;

/// §6.5.
fn document(kid: &str, key: &str) -> Value {
    let (did, id) = (ruolan().did().clone(), format!("{}#{kid}", ruolan().did()));
    json!({
        "@context": "https://www.w3.org/ns/did/v1", "id": did,
        "verificationMethod": [{
            "id": id, "type": "Ed25519VerificationKey2020", "controller": did, "publicKeyMultibase": key,
        }],
        "authentication": [id], "assertionMethod": [id],
        "delegation": {"canDelegate": true, "maxScope": ["docs"], "maxLevel": "execute", "boundToDomain": "did:csb:home"},
    })
}

fn read(document: &Value) -> Result<DidDocument, Refusal> {
    document.to_string().parse()
}

#[test]
fn a_document_works_with_each_form_of_kid_and_rotates_to_the_next() {
    for (kid, next) in [
        ("key-1", "key-2"),
        ("key_mei_001", "key_mei_002"),
        ("9b07e4aa_003", "51c0ffee_004"),
    ] {
        let (mut verifier, agent) = (pinning(&[origin()]), ruolan().with_kid(kid));
        let document = read(&document(kid, &agent.public_key().to_string())).unwrap();
        verifier.directory_mut().pin(&document, NOW);
        let chain = Chain::grant(&origin(), &terms(&agent), NOW).unwrap();
        let sent = send(&mut verifier, &agent, &chain, NOW).unwrap();
        assert_eq!(sent.invocation().key().kid(), kid);

        let new = identity("home:agent:ruolan", 9).with_kid(next);
        let unknown = send(&mut verifier, &new, &chain, NOW).unwrap_err();
        assert!(unknown.next_step().contains("what follows #"), "{unknown}");
        let announcement = KeyStatement::announce(&agent, &new, NOW).unwrap();
        verifier.import(&announcement, NOW).unwrap();
        for signer in [&agent, &new] {
            send(&mut verifier, signer, &chain, NOW).unwrap();
        }
    }
}

#[test]
fn a_hashed_kid_finds_its_key_whatever_the_document_calls_it() {
    let (mut verifier, agent) = (pinning(&[origin()]), ruolan());
    let document = read(&document("key-1", &agent.public_key().to_string())).unwrap();
    verifier.directory_mut().pin(&document, NOW);
    let chain = Chain::grant(&origin(), &terms(&agent), NOW).unwrap();
    let sent = send(&mut verifier, &agent, &chain, NOW).unwrap();
    assert_eq!(sent.invocation().key().kid(), "key-1");

    let other = identity("home:agent:ruolan", 9);
    refused(
        send(&mut verifier, &other, &chain, NOW),
        Code::UnknownKey,
        &[other.kid()],
    );
    let forger = other.with_kid(agent.kid());
    refused(
        send(&mut verifier, &forger, &chain, NOW),
        Code::BadSignature,
        &[],
    );
    let revocation = KeyStatement::revoke(&agent, agent.did(), &agent.public_key(), NOW);
    verifier.import(&revocation.unwrap(), NOW).unwrap();
    refused(
        send(&mut verifier, &agent, &chain, NOW),
        Code::KeyRevoked,
        &[],
    );
}

#[test]
fn a_placeholder_for_a_key_says_what_goes_there() {
    let refusal = read(&document("key-1", "z6Mkw...your_key_here")).unwrap_err();
    assert!(
        refusal
            .reason()
            .contains("`publicKeyMultibase`: the public key is a placeholder")
    );
    assert!(refusal.next_step().contains("`csb did`"), "{refusal}");
}

#[test]
fn an_edited_document_is_taken_where_it_can_mean_one_thing() {
    let key = ruolan().public_key().to_string();
    let mut clean = document("key-1", &key);
    clean["delegation"]["canDelegate"] = false.into();
    clean["verificationMethod"][0]["expires_at"] = 1_900_000_000_000_u64.into();
    let mut edited = document("key-1 ", &format!(" {key}"));
    edited["delegation"]["canDelegate"] = "FALSE".into();
    edited["delegation"]["maxLevel"] = "Execute ".into();
    edited["verificationMethod"][0]["expires_at"] = "1900000000000".into();
    assert_eq!(read(&edited).unwrap(), read(&clean).unwrap());
    edited["delegation"]["canDelegate"] = "perhaps".into();
    refused(read(&edited), Code::Malformed, &["canDelegate"]);
}

fn payload() -> Value {
    json!({
        "delegation_id": "del_wiki_20270115_004", "grantor": "梅", "grantee": "小舟 ⛵",
        "scope": ["docs"], "level": "execute", "domain": "did:csb:home", "iat": T, "exp": T + 86_400,
        "nonce": "some_nonce_xyz_789", "aud": "did:csb:home",
    })
}

#[test]
fn the_signed_object_is_refused_with_what_to_write() {
    let inner = json!({"header": header(&ruolan()), "payload": payload(), "signature": "signature_goes_here"});
    let text = format!("```json\n{:#}\n```", json!({"delegation_message": inner}));
    for refusal in [
        text.parse::<Chain>().unwrap_err(),
        text.parse::<DidDocument>().unwrap_err(),
        pasted::token(&text).unwrap_err(),
    ] {
        assert!(refusal.reason().contains("§6.1.2"), "{refusal}");
        assert!(refusal.next_step().contains("`csb grant HOLDER --id"));
    }
}

#[test]
fn its_payload_passes_the_seven_steps_as_a_jwt_with_names_and_a_key_hash() {
    let signer: Identity = ruolan().with_kid("key_zhou_001");
    let mut verifier = pinning(std::slice::from_ref(&signer));
    let directory = verifier.directory_mut();
    directory
        .add_alias("小舟 ⛵", signer.did().clone())
        .unwrap();
    let hash = Digest::of(signer.public_key().as_bytes());
    let header = with(header(&signer), json!({"x5t#S256": hash})).to_string();
    let claims = with(payload(), json!({"iss": "小舟 ⛵", "sub": "梅"}));
    let text = sign_text(&signer, &header, &claims.to_string());

    let mut replay = ReplayGuard::new(Policy::default());
    let token = text.parse().unwrap();
    let mut verify = || PlainToken::verify(&token, directory, &mut replay, &executor(), NOW);
    let plain = verify().unwrap();
    assert_eq!(
        (plain.issuer(), plain.subject(), plain.level()),
        (signer.did(), "梅", Level::Execute)
    );
    refused(verify(), Code::Replayed, &[]);

    let as_grant = text.parse::<Chain>().unwrap_err();
    assert!(as_grant.next_step().contains("`csb grant`"), "{as_grant}");
}

#[test]
fn a_keys_date_in_seconds_is_refused_before_it_can_end_the_key() {
    for name in ["created_at", "expires_at"] {
        let mut document = document("key-1", &ruolan().public_key().to_string());
        document["verificationMethod"][0][name] = NOW.as_secs().into();
        let refusal = read(&document).unwrap_err();
        assert!(refusal.reason().contains("like seconds"), "{refusal}");
        document["verificationMethod"][0][name] = NOW.as_millis().to_string().into();
        assert!(read(&document).is_ok());
    }
}
