//! Tokens, key statements, DID documents and keys, against a directory.
#![no_main]

use std::sync::LazyLock;

use csb_envelope::{Code, Envelope};
use csb_fuzz::cast::{self, START};
use csb_fuzz::invariants::{accepted, check_storable, reparsed};
use csb_fuzz::mint::Mint;
use csb_fuzz::model::{self, ALIAS};
use csb_sig::{
    Chain, DidDocument, Directory, Grant, PlainToken, Policy, PublicKey, ReplayGuard, Revocation,
    SecretKey, Token, Verifier,
};
use serde_json::Value;

csb_fuzz::json_mutator!();

static DIRECTORY: LazyLock<Directory> = LazyLock::new(|| {
    let mut directory = cast::directory(Policy::default());
    directory
        .add_alias(ALIAS, cast::named("ruolan").unwrap().did().clone())
        .unwrap();
    directory
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut verifier = Verifier::new(cast::executor(), Policy::default());
    *verifier.directory_mut() = DIRECTORY.clone();
    let mut mint = Mint::default();
    let Ok(items) = serde_json::from_slice::<Vec<Value>>(data) else {
        accepted(PublicKey::from_der(data));
        accepted(SecretKey::from_der(data));
        let text = String::from_utf8_lossy(data);
        reparsed::<Token>(&text);
        return check_keys(&text, verifier.directory_mut());
    };
    for item in &items {
        let text = mint.text(item);
        check_keys(&text, verifier.directory_mut());
        if let Some(token) = reparsed::<Token>(&text) {
            check_token(&token, &mint, verifier.directory_mut());
        }
        if let Some(envelope) = accepted(text.parse::<Envelope>())
            && let Some(work) = accepted(verifier.verify(&envelope, START))
        {
            let authority = envelope.authority().unwrap();
            let tokens: Vec<_> = authority.grants().chain(authority.token()).collect();
            let claims = model::check_authority(&mint, &tokens);
            let (invocation, grants) = claims.split_last().unwrap();
            let deciding = model::deciding_rules(grants, invocation);
            model::check_parts(&deciding, invocation, work.invocation().parts());
            model::check_free_of(&deciding, &["spend", "approval"]);
            assert!(verifier.verify(&envelope, START).is_err());
        }
    }
});

fn check_keys(text: &str, directory: &mut Directory) {
    reparsed::<Chain>(text);
    accepted(PublicKey::from_pem(text));
    if let Some(key) = reparsed::<PublicKey>(text) {
        assert_eq!(PublicKey::from_jwk(&key.to_jwk()), Ok(key));
    }
    for key in [SecretKey::from_pem(text), SecretKey::from_jwk(text)]
        .into_iter()
        .filter_map(accepted)
    {
        assert_eq!(
            SecretKey::from_pem(&key.to_pem().unwrap())
                .unwrap()
                .public_key(),
            key.public_key()
        );
    }
    if let Some(document) = reparsed::<DidDocument>(text) {
        keeping_revocations(directory, |directory| {
            check_storable(&directory.pin(&document, START))
        });
    }
}

/// A token counts only as its own kind, and only if somebody signed these very bytes.
fn check_token(token: &Token, mint: &Mint, directory: &mut Directory) {
    let signer = || {
        mint.signed(token.as_str())
            .expect("a token that nobody signed")
            .by
    };
    if let Some(grant) = reparsed::<Grant>(token.as_str()) {
        assert_eq!(token.kind(), Some("grant"));
        check_storable(&grant);
    }
    if let Some(revocation) = accepted(Revocation::verify(token, directory, START)) {
        assert_eq!(
            (token.kind(), revocation.revoker()),
            (Some("revocation"), signer().did())
        );
        check_storable(&revocation);
    }
    let mut replay = ReplayGuard::new(Policy::default());
    let mut verify = || PlainToken::verify(token, directory, &mut replay, &cast::executor(), START);
    if let Some(plain) = accepted(verify()) {
        assert_eq!((token.kind(), plain.issuer()), (None, signer().did()));
        assert_eq!(verify().unwrap_err().code(), Code::Replayed);
    }
    keeping_revocations(directory, |directory| {
        if let Some(changed) = accepted(directory.import(token, START)).flatten() {
            let (by, whose) = (signer().did(), changed.did());
            let holds_key = changed
                .keys()
                .iter()
                .any(|record| *record.public_key() == signer().public_key());
            assert!(
                holds_key || by == whose || (by.is_origin() && whose.is_in(&by.domain())),
                "{by} changed {whose}"
            );
            check_storable(&changed);
            assert_eq!(directory.import(token, START).ok().flatten(), None);
        }
    });
}

/// No document or statement brings a revoked key back.
fn keeping_revocations(directory: &mut Directory, change: impl FnOnce(&mut Directory)) {
    let before = directory.clone();
    change(directory);
    for principal in before.principals() {
        for revoked in principal
            .keys()
            .iter()
            .filter(|record| record.revoked_at().is_some())
        {
            let records = directory.principal(principal.did()).unwrap().keys().iter();
            let same: Vec<_> = records
                .filter(|record| record.public_key() == revoked.public_key())
                .collect();
            assert!(!same.is_empty() && same.iter().all(|record| record.revoked_at().is_some()));
        }
    }
}
