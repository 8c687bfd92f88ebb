//! What a `Verifier` does beside checking one request.

use csb_envelope::{Code, DelegationRef, Digest};
use csb_sig::{Chain, KeyStatement, Policy, Resumption, Revocation, Suspension, Verifier};
use serde_json::json;

use crate::cast::*;

#[test]
fn a_recheck_follows_expiry_keys_and_caps() {
    let mut verifier = verifier();
    let chain = Chain::grant(&origin(), &terms(&ruolan()), NOW).unwrap();
    let work = send(&mut verifier, &ruolan(), &chain, NOW).unwrap();
    let end = NOW + 600 * SECOND;
    assert_eq!(verifier.recheck(&work, end - MS), Ok(end));
    refused(
        verifier.recheck(&work, end),
        Code::Expired,
        &["instruction"],
    );

    let mut capped = verifier.clone();
    let caps = json!({"delegation": {"maxLevel": "request"}});
    let document = with(ruolan().document().to_json().into(), caps);
    capped
        .directory_mut()
        .pin(&document.to_string().parse().unwrap(), NOW);
    refused(capped.recheck(&work, NOW), Code::LevelExceeded, &["ruolan"]);

    let revocation = KeyStatement::revoke(&origin(), ruolan().did(), &ruolan().public_key(), NOW);
    verifier.import(&revocation.unwrap(), NOW).unwrap();
    refused(verifier.recheck(&work, NOW), Code::KeyRevoked, &["ruolan"]);
}

#[test]
fn a_suspension_stops_running_work_and_outlasts_a_restart_as_its_resumption_does() {
    let mut verifier = verifier();
    let chain = Chain::grant(&origin(), &terms(&ruolan()), NOW).unwrap();
    let work = send(&mut verifier, &ruolan(), &chain, NOW).unwrap();
    let restarted = |verifier: &Verifier| {
        Verifier::restore(&verifier.snapshot(), Policy::default(), NOW).unwrap()
    };
    let suspension = Suspension::sign(&origin(), ruolan().did(), NOW).unwrap();
    verifier.import(&suspension, NOW).unwrap();
    refused(verifier.recheck(&work, NOW), Code::Revoked, &["suspended"]);

    let (mut verifier, later) = (restarted(&verifier), NOW + 6 * SECOND);
    refused(
        send(&mut verifier, &ruolan(), &chain, later),
        Code::Revoked,
        &["suspended"],
    );
    let lifts = [Digest::of(suspension.as_str())];
    verifier
        .import(
            &Resumption::sign(&origin(), ruolan().did(), &lifts, NOW).unwrap(),
            NOW,
        )
        .unwrap();
    send(&mut restarted(&verifier), &ruolan(), &chain, later).unwrap();
}

#[test]
fn a_snapshot_keeps_all_but_the_nonces_and_nothing_passes_twice() {
    let mut verifier = verifier();
    verifier
        .directory_mut()
        .add_alias("小舟", ruolan().did().clone())
        .unwrap();
    let issue = |terms| Chain::grant(&origin(), &terms, NOW).unwrap();
    let (plain, revoked) = (
        issue(terms(&ruolan())),
        issue(terms(&ruolan()).with_id("r")),
    );
    let once = issue(terms(&ruolan()).with_audience(executor()).with_max_uses(1));

    let before = verifier.revision();
    let ahead = order().sign(&ruolan(), &plain, NOW + 5 * SECOND).unwrap();
    verifier.verify(ahead.envelope(), NOW).unwrap();
    assert_eq!(verifier.revision(), before);
    send(&mut verifier, &ruolan(), &once, NOW).unwrap();
    assert_eq!(verifier.revision(), before + 1);
    let name = DelegationRef::new(origin().did().clone(), "r");
    let revocation = Revocation::sign(&origin(), &name, NOW).unwrap();
    for _ in 0..2 {
        verifier.import(&revocation, NOW).unwrap();
        assert_eq!(verifier.revision(), before + 2);
    }

    let snapshot = verifier.snapshot();
    let mut restored = Verifier::restore(&snapshot, Policy::default(), NOW).unwrap();
    assert_eq!(restored.snapshot(), snapshot);
    assert_eq!(
        &restored.directory().resolve("小舟").unwrap(),
        ruolan().did()
    );
    let later = NOW + 6 * SECOND;
    refused(
        restored.verify(ahead.envelope(), later),
        Code::Replayed,
        &["restarted"],
    );
    send(&mut restored, &ruolan(), &plain, later).unwrap();
    refused(
        send(&mut restored, &ruolan(), &once, later),
        Code::UsedUp,
        &[],
    );
    refused(
        send(&mut restored, &ruolan(), &revoked, later),
        Code::Revoked,
        &[],
    );

    let cut = snapshot.trim_end_matches('}');
    refused(
        Verifier::restore(cut, Policy::default(), NOW),
        Code::Malformed,
        &["snapshot"],
    );
}

#[test]
fn an_invocation_must_say_which_of_two_namesakes_it_means() {
    let (mut verifier, agent) = (verifier(), ruolan());
    let direct = root(json!({}));
    let above = grant(&origin(), &axuan(), None, json!({}));
    let indirect = grant(&axuan(), &agent, Some(&above), json!({}));
    invoke_at(&mut verifier, &[&direct], &agent, json!({})).unwrap();
    let unnamed = json!({"nonce": "another-nonce-0001"});
    let outcome = invoke_at(&mut verifier, &[&above, &indirect], &agent, unnamed);
    refused(outcome, Code::BrokenChain, &["two issuers"]);
    let named = json!({"nonce": "another-nonce-0002", "delegation_iss": axuan().did()});
    invoke_at(&mut verifier, &[&above, &indirect], &agent, named).unwrap();
}

#[test]
fn a_key_revocation_that_leaves_a_successor_working_says_so() {
    let (mut verifier, old) = (verifier(), ruolan());
    let new = identity("home:agent:ruolan", 9);
    let rotated_at = NOW + 85 * DAY;
    let announcement = KeyStatement::announce(&old, &new, rotated_at).unwrap();
    verifier.import(&announcement, rotated_at).unwrap();
    let late = NOW + 91 * DAY;
    let revocation = KeyStatement::revoke(&old, old.did(), &old.public_key(), late).unwrap();
    refused(
        verifier.import(&revocation, late),
        Code::KeyExpired,
        &[new.kid()],
    );
}

#[test]
fn a_revoked_chain_adds_nothing_to_what_must_be_stored() {
    let mut verifier = verifier();
    let name = |id| DelegationRef::new(origin().did().clone(), id);
    let terms = terms(&ruolan()).with_id("new").superseding(name("old"));
    let chain = Chain::grant(&origin(), &terms, NOW).unwrap();
    let revocation = Revocation::sign(&origin(), &name("new"), NOW).unwrap();
    verifier.import(&revocation, NOW).unwrap();
    let before = verifier.revision();
    let outcome = send(&mut verifier, &ruolan(), &chain, NOW);
    refused(outcome, Code::Revoked, &[]);
    assert_eq!(verifier.revision(), before);
}
