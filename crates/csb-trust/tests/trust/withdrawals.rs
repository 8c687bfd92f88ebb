//! What a declaration takes away stays away, across Origins, orders and clocks.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use csb_envelope::{Code, MappingFunctions, Timestamp, json};
use csb_sig::Identity;
use csb_trust::{Declaration, Trust, TrustUpdate, TrustedDomain};
use serde_json::{Value, json};

use crate::world::*;

fn at(seconds: u64) -> Timestamp {
    NOW + Duration::from_secs(seconds)
}

fn second() -> Identity {
    identity("did:csb:home:origin:second")
}

fn take(trust: &mut Trust, declaration: &Declaration, now: Timestamp) -> TrustUpdate {
    let directory = directory(&[&origin("home"), &second()]);
    trust
        .import_declaration(declaration, &directory, now)
        .unwrap()
}

fn trusted(trust: &Trust) -> Vec<&'static str> {
    let is_trusted = |name: &&str| trust.path_to(&domain(name), NOW).is_ok();
    ["away", "other"].into_iter().filter(is_trusted).collect()
}

/// An Origin's own home.
struct Signer(Identity, Trust);

impl Signer {
    fn trust(&mut self, entry: TrustedDomain, now: Timestamp) -> Declaration {
        let declaration = self.1.sign_trust(&self.0, entry, now).unwrap();
        take(&mut self.1, &declaration, now);
        declaration
    }

    fn withdraw(&mut self, now: Timestamp) -> Declaration {
        let declaration = self
            .1
            .sign_withdrawal(&self.0, &domain("away"), now)
            .unwrap();
        take(&mut self.1, &declaration, now);
        declaration
    }
}

/// Two Origins and an executor, which all hold the first Origin's trust in `away`.
fn cast() -> (Signer, Signer, Trust) {
    let mut first = Signer(origin("home"), home(&[]));
    first.trust(direct("away"), NOW);
    let known = first.1.clone();
    (first, Signer(second(), known.clone()), known)
}

#[test]
fn a_withdrawal_holds_in_either_order_until_that_domain_is_declared_again() {
    let (mut a, mut b, start) = cast();
    let (withdrawal, other) = (a.withdraw(at(1)), b.trust(direct("other"), at(2)));
    let (repeated, again) = (
        b.trust(direct("other"), at(3)),
        b.trust(direct("away"), at(4)),
    );
    for order in [[&withdrawal, &other], [&other, &withdrawal]] {
        // The second executor never saw the domain trusted.
        for mut executor in [start.clone(), stored_home()] {
            for declaration in order.into_iter().chain([&repeated]) {
                take(&mut executor, declaration, at(9));
            }
            assert_eq!(trusted(&executor), ["other"]);
            for declaration in [&again, &withdrawal] {
                take(&mut executor, declaration, at(9));
                assert_eq!(trusted(&executor), ["away", "other"]);
            }
        }
    }
}

#[test]
fn narrowed_terms_hold_and_an_import_says_what_changed() {
    let (mut a, mut b, mut executor) = cast();
    let shorter = TrustedDomain::new(domain("away"), at(60));
    let update = take(&mut executor, &a.trust(shorter, at(1)), at(1));
    assert_eq!(
        update.to_string(),
        "did:csb:home changes its terms for did:csb:away"
    );
    let update = take(&mut executor, &b.trust(direct("other"), at(2)), at(2));
    assert_eq!(update.to_string(), "did:csb:home now trusts did:csb:other");
    assert_eq!(update.withheld, [domain("away")]);
    assert_eq!(
        executor.path_to(&domain("away"), NOW).unwrap().expires_at(),
        at(60)
    );
}

#[test]
fn with_undated_entries_only_the_origin_that_withdrew_gives_trust_back() {
    let (a, b, mut executor) = (origin("home"), second(), stored_home());
    let steps: [(_, &[&str], &[&str]); 5] = [
        (&a, &["away"], &["away"]),
        (&a, &[], &[]),
        (&b, &["away", "other"], &["other"]),
        (&b, &["away", "other"], &["other"]),
        (&a, &["away", "other"], &["away", "other"]),
    ];
    for ((signer, listed, expected), second) in steps.into_iter().zip(0..) {
        let entries = listed.iter().map(|name| direct(name));
        take(
            &mut executor,
            &Declaration::sign(signer, entries, at(second)).unwrap(),
            at(9),
        );
        assert_eq!(trusted(&executor), expected, "step {second}");
    }
}

#[test]
fn a_withdrawal_from_a_fast_clock_holds_against_what_that_clock_signed_before() {
    for ahead in [8, 3600] {
        let (mut a, _, mut executor) = cast();
        let (earlier, withdrawal) = (
            a.trust(direct("away"), at(ahead)),
            a.withdraw(at(ahead + 1)),
        );
        assert_eq!(take(&mut executor, &earlier, at(1)).declared, None);
        assert_eq!(
            take(&mut executor, &withdrawal, at(2)).withdrawn,
            [domain("away")]
        );
        take(&mut executor, &earlier, at(ahead + 60));
        assert_eq!(trusted(&executor), [""; 0]);
    }
}

#[test]
fn a_withdrawal_dated_far_ahead_locks_nobody_out() {
    let (mut a, _, mut executor) = cast();
    let withdrawal = a.withdraw(NOW + 80 * DAY);
    for round in [10, 20] {
        // With its clock put right, the Origin withdraws afresh in the second round.
        let withdrawal = if round == 10 {
            withdrawal.clone()
        } else {
            a.withdraw(at(round))
        };
        take(&mut executor, &withdrawal, at(round));
        assert_eq!((trusted(&a.1), trusted(&executor)), (vec![], vec![]));
        for declaration in [a.trust(direct("away"), at(round + 1)), withdrawal] {
            take(&mut executor, &declaration, at(round + 2));
            assert_eq!(
                (trusted(&a.1), trusted(&executor)),
                (vec!["away"], vec!["away"])
            );
        }
    }
}

#[test]
fn a_misspelt_or_misplaced_limit_is_named_and_a_stored_one_still_opens() {
    let signed = |change: &dyn Fn(&mut Value)| {
        let whole = Declaration::sign(&origin("home"), [direct("away")], NOW).unwrap();
        let mut inner = json!(whole)["trust_declaration"].take();
        let mut signature = inner.as_object_mut().unwrap().remove("signature").unwrap();
        change(&mut inner);
        let bytes = origin("home")
            .sign(&json::canonical(&inner).unwrap())
            .unwrap();
        signature["value"] = STANDARD.encode(bytes).into();
        inner["signature"] = signature;
        let stored: Declaration = serde_json::from_value(inner).unwrap();
        stored.verify(&directory(&[&origin("home")]), NOW)
    };
    signed(&|inner| inner["trusted_domains"][0]["note"] = "a partner".into()).unwrap();
    for name in [
        "max_hops",
        "maxDelegationHops",
        "scope_mappings",
        "expiresAt",
        "revoked",
    ] {
        let refusal = signed(&|inner| inner["trusted_domains"][0][name] = 1.into()).unwrap_err();
        assert_eq!(refusal.code(), Code::Malformed);
        assert!(refusal.reason().contains(name), "{refusal}");
    }
    let refusal = signed(&|inner| inner["expires_at"] = 1.into()).unwrap_err();
    assert!(refusal.reason().contains("expires_at"), "{refusal}");
}

#[test]
fn a_confirmation_does_not_count_again_when_its_table_is_back() {
    let named = |id: &str| table(id, "away", &[rule("ask", "asked", "allow", false)], "deny");
    type Switch<'a> = &'a dyn Fn(&mut Trust, &str, u64);
    let switches: [Switch<'_>; 2] = [
        &|trust, id, _| trust.import_table(named(id)).unwrap(),
        &|trust, id, second| {
            _ = trust.declare(verified(
                "home",
                &[direct("away").with_table_id(id)],
                at(second),
            ))
        },
    ];
    for switch in switches {
        let mut trust = stored_home();
        let _ = trust.declare(verified("home", &[direct("away")], NOW));
        for id in ["second", "first"] {
            trust.import_table(named(id)).unwrap();
        }
        let (scope, target) = ("ask".parse().unwrap(), "asked".parse().unwrap());
        trust
            .confirm(
                &domain("away"),
                &scope,
                &target,
                &MappingFunctions::new(),
                NOW,
            )
            .unwrap();
        switch(&mut trust, "first", 1);
        assert_eq!(trust.confirmations().count(), 1);
        switch(&mut trust, "second", 2);
        switch(&mut trust, "first", 3);
        assert_eq!(trust.confirmations().count(), 0);
    }
}
