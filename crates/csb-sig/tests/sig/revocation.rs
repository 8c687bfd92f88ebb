//! Who can end a delegation, and what ends with it.

use csb_envelope::{Code, DelegationRef, Refusal};
use csb_sig::{Authorized, Identity, KeyStatement, Revocation, Revocations, Verifier};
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
    let nameless = with(claims.clone(), json!({"delegation_iss": null}));
    refused(
        verifier.revoke(&token(&origin(), &nameless), NOW),
        Code::Malformed,
        &[],
    );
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

#[test]
fn strangers_who_revoke_a_grant_do_not_slow_its_check() {
    let directory = verifier().directory_mut().clone();
    let storage = std::sync::Arc::new(csb_table::MemoryStorage::default());
    let open = || Revocations::in_tables(&csb_table::Tables::stored(storage.clone()));
    let chain = csb_sig::Chain::grant(&origin(), &terms(&ruolan()), NOW).unwrap();
    let links = [csb_sig::Link::verify(chain.last().unwrap(), &directory, NOW).unwrap()];
    let revoke = |revoker: &str| {
        let row =
            json!({"delegation": links[0].delegation(), "revoker": revoker, "revoked_at": NOW});
        assert!(open().insert(serde_json::from_value(row).unwrap()));
    };
    let check = || {
        let before = storage.operations();
        let outcome = csb_sig::Link::standing(&links, &directory, &open(), NOW);
        (outcome.is_ok(), storage.operations() - before)
    };
    assert_eq!(check(), (true, 1));
    (0..100).for_each(|n| revoke(&format!("did:csb:home:agent:{n}")));
    assert_eq!(check(), (true, 4));
    revoke(ruolan().did().as_str());
    assert_eq!(check(), (false, 4));
}

#[test]
fn a_revocation_counts_however_far_ahead_it_is_dated() {
    for dates in [
        json!({"iat": T + 8}),
        json!({"iat": T * 2}),
        json!({"nbf": T + 3600}),
    ] {
        let claims = json!({
            "csb_use": "revocation", "iss": origin().did(), "iat": T,
            "delegation_id": "to-ruolan", "delegation_iss": origin().did(),
        });
        let mut verifier = verifier();
        verifier
            .revoke(&token(&origin(), &with(claims, dates)), NOW)
            .unwrap();
        refused(at_depth(&verifier, 1), Code::Revoked, &[]);
    }
}

#[test]
fn an_ended_key_revokes_the_grants_that_it_signed_and_no_others() {
    let (mut verifier, new) = (verifier(), identity("home:origin:yilan", 11));
    let announcement = KeyStatement::announce(&origin(), &new, NOW).unwrap();
    verifier.directory_mut().import(&announcement, NOW).unwrap();
    let mut revoke = |issuer: Identity, id| {
        let delegation = DelegationRef::new(issuer.did().clone(), id);
        let token = Revocation::sign(&origin(), &delegation, NOW).unwrap();
        verifier.revoke(&token, NOW + 2 * DAY)
    };
    refused(revoke(ruolan(), "to-axuan"), Code::KeyExpired, &[]);
    revoke(origin(), "to-ruolan").unwrap();

    // With the clock set back, the old key is live again and its grant stays revoked.
    refused(at_depth(&verifier, 1), Code::Revoked, &[]);
    let namesake = grant(&new, &ruolan(), None, json!({}));
    invoke_at(&mut verifier, &[&namesake], &ruolan(), json!({})).unwrap();
}
