//! Who can end a delegation, and what ends with it.

use csb_envelope::{Code, DelegationRef, Refusal};
use csb_sig::{Authorized, Identity, Revocation, Revocations, Verifier};
use serde_json::json;

use crate::cast::*;

fn revoke(verifier: &mut Verifier, revoker: &Identity, issuer: &Identity, id: &str) {
    let delegation = DelegationRef::new(issuer.did().clone(), id);
    verifier
        .revoke(&Revocation::sign(revoker, &delegation, NOW).unwrap(), NOW)
        .unwrap();
}

/// Sends under the first `depth` grants of yilan → ruolan → axuan → moqiu.
fn at_depth(verifier: &Verifier, depth: usize) -> Result<Authorized, Refusal> {
    let first = root(json!({}));
    let second = grant(&ruolan(), &axuan(), Some(&first), json!({}));
    let third = grant(&axuan(), &moqiu(), Some(&second), json!({}));
    let sender = &[ruolan(), axuan(), moqiu()][depth - 1];
    invoke_at(
        &mut verifier.clone(),
        &[first.as_str(), &second, &third][..depth],
        sender,
        json!({}),
    )
}

#[test]
fn the_issuer_the_holder_or_anyone_above_ends_a_grant_and_its_descendants() {
    for revoker in [origin(), ruolan(), axuan()] {
        let mut verifier = verifier();
        revoke(&mut verifier, &revoker, &ruolan(), "to-axuan");
        at_depth(&verifier, 1).unwrap();
        for depth in [2, 3] {
            refused(
                at_depth(&verifier, depth),
                Code::Revoked,
                &["grant 2", "to-axuan", revoker.did().as_str()],
            );
        }
    }
}

#[test]
fn nobody_else_does() {
    let mut verifier = verifier();
    revoke(&mut verifier, &moqiu(), &ruolan(), "to-axuan");
    revoke(&mut verifier, &stranger(), &ruolan(), "to-axuan");
    revoke(&mut verifier, &axuan(), &origin(), "to-ruolan");
    // The same id, but under another issuer.
    revoke(&mut verifier, &origin(), &origin(), "to-axuan");
    at_depth(&verifier, 3).unwrap();
}

#[test]
fn other_revocations_neither_block_nor_undo_one() {
    let mut verifier = verifier();
    revoke(&mut verifier, &stranger(), &origin(), "to-ruolan");
    revoke(&mut verifier, &origin(), &origin(), "to-ruolan");
    revoke(&mut verifier, &moqiu(), &origin(), "to-ruolan");
    revoke(&mut verifier, &stranger(), &stranger(), "to-ruolan");
    revoke(&mut verifier, &origin(), &origin(), "another");
    verifier.prune(NOW + 1000 * DAY);
    refused(at_depth(&verifier, 3), Code::Revoked, &["grant 1", "yilan"]);
}

#[test]
fn a_revocation_is_authenticated_and_never_expires() {
    let claims = json!({
        "csb_use": "revocation", "iss": origin().did(), "iat": T - 99, "exp": T - 9,
        "delegation_id": "to-ruolan", "delegation_iss": origin().did(),
    });
    let mut verifier = verifier();
    refused(
        verifier.revoke(&token(&axuan().with_kid(origin().kid()), &claims), NOW),
        Code::BadSignature,
        &[],
    );
    for (change, code) in [
        (json!({"iat": T + 6}), Code::ClockSkew),
        (json!({"delegation_iss": null}), Code::Malformed),
    ] {
        refused(
            verifier.revoke(&token(&origin(), &with(claims.clone(), change)), NOW),
            code,
            &[],
        );
    }
    at_depth(&verifier, 1).unwrap();
    let token = token(&origin(), &claims);
    verifier.revoke(&token, NOW).unwrap();
    refused(at_depth(&verifier, 1), Code::Revoked, &[]);

    let revocation = Revocation::verify(&token, verifier.directory_mut(), NOW).unwrap();
    let mut set = Revocations::new();
    assert!(set.insert(serde_json::from_value(json!(revocation)).unwrap()));
    assert!(!set.insert(revocation));
    assert_eq!(set.iter().count(), 1);
}
