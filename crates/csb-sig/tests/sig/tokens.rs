//! The shape of a token, statements, and the plain token of §6.2.

use csb_envelope::{Code, Level, Refusal};
use csb_sig::{Authorized, PlainToken, Policy, ReplayGuard, Statement, Token};
use serde_json::{Value, json};

use crate::cast::*;

fn present(token: &str) -> Result<Authorized, Refusal> {
    check(&mut verifier(), &request(&[], token))
}

fn claims() -> Value {
    invocation(&origin(), json!({}))
}

fn with_header(changes: Value) -> Result<Authorized, Refusal> {
    let header = with(header(&origin()), changes);
    present(&sign_text(
        &origin(),
        &header.to_string(),
        &claims().to_string(),
    ))
}

#[test]
fn headers() {
    with_header(json!({"alg": "Ed25519", "extra": 1})).unwrap();
    with_header(json!({"x5t#S256": origin().public_key().thumbprint()})).unwrap();
    for (change, code, named) in [
        (json!({"alg": "none"}), Code::Malformed, "none"),
        (json!({"alg": "HS256"}), Code::Malformed, "HS256"),
        (json!({"alg": "eddsa"}), Code::Malformed, "alg"),
        (json!({"typ": null}), Code::Malformed, "typ"),
        (json!({"typ": "dpop+jwt"}), Code::Malformed, "typ"),
        (json!({"crit": []}), Code::Malformed, "crit"),
        (json!({"kid": null}), Code::Malformed, "kid"),
        (
            json!({"kid": ruolan().kid()}),
            Code::UnknownKey,
            ruolan().kid(),
        ),
        (
            json!({"x5t#S256": ruolan().public_key().thumbprint()}),
            Code::UnknownKey,
            "x5t#S256",
        ),
    ] {
        refused(with_header(change), code, &["invocation", named]);
    }
}

#[test]
fn a_key_inside_the_token_is_never_used() {
    let header = with(
        header(&origin()),
        json!({"jwk": ruolan().public_key().to_jwk()}),
    );
    let token = sign_text(&ruolan(), &header.to_string(), &claims().to_string());
    refused(present(&token), Code::BadSignature, &["invocation"]);
}

#[test]
fn a_token_has_one_spelling() {
    let token = sign(&origin(), &claims());
    let (unsigned, _) = token.rsplit_once('.').unwrap();
    let mut spare_bits = token.clone().into_bytes();
    *spare_bits.last_mut().unwrap() += 1;
    let spare_bits = String::from_utf8(spare_bits).unwrap();
    for text in [
        &format!("{token}=="),
        &format!("{token}\n"),
        &format!("{token}."),
        &spare_bits,
        unsigned,
        "",
    ] {
        refused(present(text), Code::Malformed, &["invocation"]);
    }
    refused(present(&format!("{unsigned}.")), Code::BadSignature, &[]);
}

#[test]
fn duplicate_members_are_refused_and_spacing_is_not() {
    let (header, claims) = (header(&origin()).to_string(), claims());
    present(&sign_text(&origin(), &header, &format!("{claims:#}"))).unwrap();
    let twice = claims
        .to_string()
        .replacen('{', r#"{"\u006cevel":"inform","#, 1);
    refused(
        present(&sign_text(&origin(), &header, &twice)),
        Code::Malformed,
        &["duplicate", "level"],
    );
    let twice = header.replacen('{', r#"{"alg":"none","#, 1);
    refused(
        present(&sign_text(&origin(), &twice, &claims.to_string())),
        Code::Malformed,
        &["duplicate", "alg"],
    );
}

#[test]
fn each_missing_or_mistyped_claim_is_named() {
    let shared = [
        "iss",
        "sub",
        "aud",
        "iat",
        "exp",
        "nonce",
        "scope",
        "level",
        "delegation_id",
    ];
    for wrong in [json!(null), json!(true), json!([]), json!({}), json!("")] {
        for name in shared.iter().chain(&["jti"]) {
            refused(
                under(json!({}), json!({*name: wrong})),
                Code::Malformed,
                &["invocation", name],
            );
        }
        for name in shared.iter().chain(&["grantor", "domain"]) {
            refused(
                under(json!({*name: wrong}), json!({})),
                Code::Malformed,
                &["grant 1", name],
            );
        }
    }
    for name in [
        "nbf",
        "parent",
        "can_delegate",
        "max_uses",
        "private",
        "constraints",
        "grantee",
        "csb_use",
    ] {
        refused(
            under(json!({name: [1]}), json!({})),
            Code::Malformed,
            &["grant 1", name],
        );
    }
    for name in ["msg_hash", "instruction", "task_id", "context_id"] {
        refused(under(json!({}), json!({name: 1})), Code::Malformed, &[name]);
    }
    under(json!({"unknown": [1]}), json!({"unknown": {}})).unwrap();
}

#[test]
fn a_nonce_has_16_to_128_characters() {
    let nonce = |length| under(json!({}), json!({"nonce": "n".repeat(length)}));
    nonce(16).unwrap();
    nonce(128).unwrap();
    refused(nonce(15), Code::Malformed, &["15 characters"]);
    refused(nonce(129), Code::Malformed, &["129 characters"]);
}

#[test]
fn a_token_has_at_most_16_kib() {
    let padded = |(spaces, pad): (usize, usize)| {
        let header = format!("{}{}", header(&origin()), " ".repeat(spaces));
        sign_text(
            &origin(),
            &header,
            &format!("{}{}", claims(), " ".repeat(pad)),
        )
    };
    let near = (Token::MAX_BYTES - padded((0, 0)).len()) * 3 / 4;
    let sized = |length| {
        let pads = (0..3).flat_map(|spaces| (near - 4..near + 4).map(move |pad| (spaces, pad)));
        pads.map(padded)
            .find(|token| token.len() == length)
            .unwrap()
    };
    present(&sized(16_384)).unwrap();
    refused(present(&sized(16_385)), Code::TooLarge, &["16385", "16384"]);
}

#[test]
fn a_token_has_at_most_256_scopes() {
    let list = |count| json!({"scope": vec!["docs"; count]});
    under(list(256), list(256)).unwrap();
    refused(
        under(list(257), json!({})),
        Code::TooLarge,
        &["grant 1", "256"],
    );
    refused(
        under(json!({}), list(257)),
        Code::TooLarge,
        &["invocation", "256"],
    );
}

#[test]
fn no_kind_passes_for_another() {
    let grant = root(json!({}));
    refused(present(&grant), Code::Malformed, &["csb_use", "grant"]);
    for kind in [json!("invocation"), json!("revocation"), json!(null)] {
        refused(
            under(json!({"csb_use": kind}), json!({})),
            Code::Malformed,
            &["grant 1", "csb_use"],
        );
    }
    refused(
        under(json!({}), json!({"csb_use": null})),
        Code::Unsigned,
        &["plain"],
    );
    let (mut verifier, grant) = (verifier(), grant.parse().unwrap());
    refused(verifier.revoke(&grant, NOW), Code::Malformed, &["csb_use"]);
    refused(
        verifier.directory_mut().import(&grant, NOW),
        Code::Malformed,
        &[],
    );
    let mut guard = ReplayGuard::new(Policy::default());
    refused(
        PlainToken::verify(
            &grant,
            verifier.directory_mut(),
            &mut guard,
            &executor(),
            NOW,
        ),
        Code::Malformed,
        &["csb_use"],
    );
}

#[test]
fn a_statement_keeps_its_kind_issuer_audience_and_milliseconds() {
    let directory = verifier().directory_mut().clone();
    let claims = [("aud", json!(executor())), ("iss", json!(origin().did()))];
    let at = NOW + 123 * MS;
    let token = Statement::sign(&ruolan(), "ballot", claims, at).unwrap();
    let verify = |kind, now| Statement::verify(&token, kind, &directory, now);
    let statement = verify("ballot", at - 5 * SECOND).unwrap();
    assert_eq!(
        (statement.issuer(), statement.issued_at()),
        (ruolan().did(), at)
    );
    statement.clone().addressed_to(&executor()).unwrap();
    refused(
        statement.addressed_to(axuan().did()),
        Code::WrongAudience,
        &["axuan"],
    );
    refused(
        verify("ballot", at - 5001 * MS),
        Code::ClockSkew,
        &["5.001 s"],
    );
    refused(
        verify("request", at),
        Code::Malformed,
        &["ballot", "request"],
    );
}

#[test]
fn the_plain_token_follows_the_seven_steps() {
    let directory = verifier().directory_mut().clone();
    let mut guard = ReplayGuard::new(Policy::default());
    let mut verify =
        |token: &Token, now| PlainToken::verify(token, &directory, &mut guard, &executor(), now);
    let plain = |issuer, lifetime| {
        PlainToken::sign(
            &issuer,
            axuan().did(),
            executor().domain(),
            &scopes(&["docs"]),
            Level::Request,
            lifetime,
            NOW,
        )
        .unwrap()
    };
    let good = plain(ruolan(), DAY);
    assert_eq!(good.kind(), None);
    refused(
        verify(&plain(identity("home:agent:new", 9), DAY), NOW),
        Code::UnknownKey,
        &["agent:new"],
    );
    let forger = identity("home:agent:ruolan", 9).with_kid(ruolan().kid());
    refused(verify(&plain(forger, DAY), NOW), Code::BadSignature, &[]);
    refused(verify(&good, NOW + 6 * SECOND), Code::ClockSkew, &["6 s"]);
    refused(verify(&good, NOW - 6 * SECOND), Code::ClockSkew, &["6 s"]);
    refused(
        verify(&plain(ruolan(), SECOND), NOW + SECOND),
        Code::Expired,
        &[],
    );
    let elsewhere = with(good.claims().clone().into(), json!({"aud": "did:csb:away"}));
    refused(
        verify(&token(&ruolan(), &elsewhere), NOW),
        Code::WrongAudience,
        &["exec"],
    );
    let verified = verify(&good, NOW).unwrap();
    assert_eq!(
        (verified.issuer(), verified.subject()),
        (ruolan().did(), axuan().did().as_str())
    );
    assert_eq!(
        (verified.level(), verified.expires_at()),
        (Level::Request, NOW + DAY)
    );
    refused(verify(&good, NOW), Code::Replayed, &[]);
}
