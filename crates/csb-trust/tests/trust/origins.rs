//! Origins of one domain that declare without having seen each other's declarations.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use csb_envelope::{Domain, Timestamp, json};
use csb_sig::{Directory, Identity};
use csb_table::{MemoryStorage, Storage, Tables};
use csb_trust::{Declaration, Policy, Trust, TrustedDomain, VerifiedDeclaration};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::world::*;

const NAMES: [&str; 3] = ["x", "y", "z"];

fn at(seconds: u64) -> Timestamp {
    NOW + Duration::from_secs(seconds)
}

/// An Origin and its own home.
#[derive(Clone)]
struct Signer {
    key: Arc<Identity>,
    home: Trust,
}

impl Signer {
    fn take(&mut self, declaration: &VerifiedDeclaration) {
        let _ = self.home.declare(declaration.clone());
    }

    fn signed(&mut self, declaration: &Declaration) -> VerifiedDeclaration {
        let verified = declaration.verify_any_date(&directory(&[&self.key]), NOW);
        let verified = verified.unwrap();
        self.take(&verified);
        verified
    }

    fn trust(&mut self, entry: TrustedDomain, second: u64) -> VerifiedDeclaration {
        self.signed(&self.home.sign_trust(&self.key, entry, at(second)).unwrap())
    }

    fn withdraw(&mut self, name: &str, second: u64) -> VerifiedDeclaration {
        let signed = (self.home).sign_withdrawal(&self.key, &domain(name), at(second));
        self.signed(&signed.unwrap())
    }

    /// Signs a list with no `complete_as_of`, as other software does.
    fn whole(&mut self, entries: &[TrustedDomain], second: u64) -> VerifiedDeclaration {
        self.signed(&Declaration::sign(&self.key, entries.to_vec(), at(second)).unwrap())
    }
}

fn signers() -> [Signer; 3] {
    ["a", "b", "c"].map(|name| Signer {
        key: Arc::new(identity(&format!("did:csb:home:origin:{name}"))),
        home: home(&[]),
    })
}

fn keys() -> Directory {
    let [a, b, c] = signers();
    directory(&[&a.key, &b.key, &c.key])
}

/// The domains that are trusted at second 100. The entries and the graph must agree on them.
fn trusted(trust: &Trust) -> Vec<&'static str> {
    let is_trusted = |name: &&str| {
        let (domain, now) = (domain(name), at(100));
        let is_trusted = trust.path_to(&domain, now).is_ok();
        let path = trust.graph().path_avoiding(&domain, None, now);
        assert_eq!(path.is_some(), is_trusted);
        is_trusted
    };
    NAMES.into_iter().filter(is_trusted).collect()
}

fn after(order: &[&VerifiedDeclaration]) -> Trust {
    let mut executor = stored_home();
    for &declaration in order {
        let _ = executor.declare(declaration.clone());
    }
    executor
}

/// Checks what is trusted after each order of `all`, and again after a replay of each.
#[track_caller]
fn assert_in_any_order(all: &[&VerifiedDeclaration], expected: &[&str]) {
    let mut orders = vec![Vec::new()];
    for place in 0..all.len() {
        let longer = |order: &Vec<usize>, at| [&order[..at], &[place], &order[at..]].concat();
        orders = (orders.iter())
            .flat_map(|order| (0..=place).map(move |at| longer(order, at)))
            .collect();
    }
    for order in orders {
        let mut executor = after(&order.iter().map(|&at| all[at]).collect::<Vec<_>>());
        assert_eq!(trusted(&executor), expected, "{order:?}");
        for &replayed in all {
            let _ = executor.declare(replayed.clone());
            assert_eq!(trusted(&executor), expected, "{order:?}, replayed");
        }
    }
}

#[test]
fn both_partners_stay_and_the_next_declaration_lists_both() {
    for second in [1, 2] {
        let [mut a, mut b, _] = signers();
        let (x, y) = (a.trust(direct("x"), 1), b.trust(direct("y"), second));
        assert_in_any_order(&[&x, &y], &["x", "y"]);

        let update = (b.home).import_declaration(x.declaration(), &keys(), at(3));
        assert_eq!(update.unwrap().added, [domain("x")]);
        a.take(&y);
        for signer in [&mut a, &mut b] {
            assert_in_any_order(&[&signer.trust(direct("z"), 3)], &NAMES);
        }
    }
}

#[test]
fn a_partner_stays_though_the_declaration_that_added_it_never_arrives() {
    let [mut a, mut b, _] = signers();
    a.trust(direct("x"), 1);
    let (y, z) = (b.trust(direct("y"), 2), a.trust(direct("z"), 3));
    assert_in_any_order(&[&y, &z], &NAMES);
}

#[test]
fn an_origin_withdraws_a_partner_that_it_never_saw() {
    let [mut a, mut b, _] = signers();
    let (x, withdrawal) = (a.trust(direct("x"), 1), b.withdraw("x", 2));
    let (y, z) = (b.trust(direct("y"), 3), a.trust(direct("z"), 4));
    assert_in_any_order(&[&x, &withdrawal, &z], &["z"]);
    assert_in_any_order(&[&x, &y, &z], &["y", "z"]);
}

#[test]
fn repeating_an_old_withdrawal_spares_a_partner_that_was_declared_again() {
    let [mut a, mut b, _] = signers();
    let withdrawal = a.withdraw("x", 1);
    b.take(&withdrawal);
    let (x, y) = (a.trust(direct("x"), 2), b.trust(direct("y"), 3));
    assert_in_any_order(&[&withdrawal, &x, &y], &["x", "y"]);
}

#[test]
fn trust_that_was_cut_short_does_not_return_once_it_has_expired() {
    let [mut a, mut b, _] = signers();
    let x = a.trust(direct("x"), 1);
    b.take(&x);
    let short = a.trust(TrustedDomain::new(domain("x"), at(5)), 2);
    let (y, z) = (a.trust(direct("y"), 6), b.trust(direct("z"), 7));
    assert_in_any_order(&[&x, &short, &z], &["z"]);
    assert_in_any_order(&[&x, &y, &z], &["y", "z"]);
}

#[test]
fn an_origin_withdraws_what_it_listed_and_now_leaves_out() {
    let [mut a, mut b, _] = signers();
    let mut rebuilt = a.clone();
    let x = a.trust(direct("x"), 1);
    b.take(&x);
    let (y, z) = (rebuilt.trust(direct("y"), 2), b.trust(direct("z"), 3));
    assert_in_any_order(&[&x, &y, &z], &["y", "z"]);
}

#[test]
fn a_whole_list_withdraws_all_that_it_leaves_out_and_keeps_nothing_beside_a_newer_one() {
    let [mut a, mut b, mut c] = signers();
    let x = a.trust(direct("x"), 1);
    let whole = b.whole(&[direct("y").with_declared_at(at(2))], 2);
    assert_in_any_order(&[&x, &whole], &["y"]);
    assert_in_any_order(&[&x, &whole, &c.trust(direct("z"), 3)], &["z"]);
    // Its signer's next declaration carries the withdrawal to those who missed it.
    assert_in_any_order(&[&x, &b.trust(direct("z"), 3)], &["y", "z"]);
}

#[test]
fn a_declaration_dated_ahead_withdraws_only_what_it_names() {
    for ahead in [60, 3600] {
        let [mut a, mut b, mut c] = signers();
        let (x, y) = (a.trust(direct("x"), 1), a.trust(direct("y"), 2));
        let early = [b.withdraw("y", ahead), c.trust(direct("z"), ahead + 1)];
        for order in [
            [&x, &y, &early[0], &early[1]],
            [&early[0], &early[1], &y, &x],
        ] {
            let mut executor = stored_home();
            for it in order {
                (executor.import_declaration(it.declaration(), &keys(), at(3))).unwrap();
            }
            assert_eq!(trusted(&executor), ["x"]);
        }
    }
}

#[test]
fn an_entry_that_stayed_falls_with_its_key_and_brings_back_no_wider_terms() {
    let [mut a, mut b, mut c] = signers();
    let wide = c.trust(direct("x"), 1);
    let narrow = a.trust(direct("x").with_max_hops(1), 2);
    let y = b.trust(direct("y"), 3);
    for order in [[&narrow, &y], [&y, &narrow]] {
        let mut executor = after(&order);
        let dropped = executor.drop_declarations(|key| key == narrow.signer());
        assert_eq!(dropped, [domain("home")]);
        for replayed in [&narrow, &wide] {
            let _ = executor.declare(replayed.clone());
            assert_eq!(trusted(&executor), ["y"]);
        }

        let mut executor = after(&order);
        executor.drop_declarations(|key| key == y.signer());
        assert_eq!(executor.local_entries(), []);
    }
}

#[test]
fn a_withdrawal_holds_after_it_is_too_old_to_be_named() {
    let [mut a, mut b, _] = signers();
    let x = a.trust(direct("x"), 1);
    b.withdraw("x", 2);
    let many = (0..300).map(|n| TrustedDomain::new(domain(&format!("d{n}")), at(4)));
    let draft = json!({"from_domain": "home", "trusted_domains": many.collect::<Vec<_>>()});
    let draft = draft.to_string().parse().unwrap();
    b.signed(&b.home.sign_draft(&b.key, &draft, at(3)).unwrap());
    let y = b.trust(direct("y"), 5);
    let inner = &json!(y.declaration())["trust_declaration"];
    assert_eq!(inner["removed_domains"], json!([]));
    assert_eq!(inner["complete_as_of"], json!(at(3)));
    assert_in_any_order(&[&x, &y], &["y"]);
}

#[test]
fn a_row_of_an_earlier_format_loads_and_gives_nothing_back() {
    let [mut a, mut b, _] = signers();
    let (x, y) = (a.trust(direct("x"), 1), b.whole(&[direct("y")], 2));
    let storage = Arc::new(MemoryStorage::default());
    let open = || {
        let tables = Tables::stored(storage.clone());
        Trust::in_tables(domain("home"), Policy::default(), &tables)
    };
    let _ = open().declare(y);
    let everything = (std::ops::Bound::Unbounded, std::ops::Bound::Unbounded);
    let (key, row) = storage.first(everything).unwrap();
    let mut row: Value = serde_json::from_slice(&row).unwrap();
    for member in ["kept", "removals", "superseded"] {
        row.as_object_mut().unwrap().remove(member).unwrap();
    }
    storage.set(key, Some(row.to_string().into()));

    let mut executor = open();
    let _ = executor.declare(x);
    assert_eq!(trusted(&executor), ["y"]);
    assert_eq!(executor.local_entries(), [direct("y")]);
}

#[test]
fn faulty_removals_are_refused_on_import_and_a_signed_declaration_serves_as_a_draft() {
    let [mut a, ..] = signers();
    a.withdraw("y", 1);
    let signed = json!(a.trust(direct("x"), 2).declaration());
    let draft = signed.to_string().parse().unwrap();
    let again = json!(a.home.sign_draft(&a.key, &draft, at(3)).unwrap());
    assert_eq!(
        again["trust_declaration"]["removed_domains"],
        json!([{"domain_id": "did:csb:y", "removed_at": at(1)}])
    );

    for (pointer, value, fault) in [
        ("/complete_as_of", json!("today"), "complete_as_of"),
        ("/removed_domains/0", json!("did:csb:y"), "removed_domains"),
        ("/removed_domains/0/removed_at", json!(null), "removed_at"),
        ("/removed_domains/0/domain_id", json!("did:csb:x"), "both"),
    ] {
        let mut inner = signed["trust_declaration"].clone();
        let mut signature = inner.as_object_mut().unwrap().remove("signature").unwrap();
        *inner.pointer_mut(pointer).unwrap() = value;
        let bytes = a.key.sign(&json::canonical(&inner).unwrap()).unwrap();
        signature["value"] = STANDARD.encode(bytes).into();
        inner["signature"] = signature;
        let stored: Declaration = serde_json::from_value(inner).unwrap();
        let refusal = stored.verify(&keys(), at(3)).unwrap_err();
        assert!(refusal.reason().contains(fault), "{refusal}");
    }
}

/// An Origin, the earlier declarations that it imports first, a domain, and the hop limit that it
/// declares. With no limit, it withdraws the domain.
type Step = (usize, u8, usize, Option<u8>);

fn histories() -> impl Strategy<Value = (Vec<Step>, Vec<Vec<usize>>)> {
    let seen = (any::<u8>(), any::<u8>()).prop_map(|(a, b)| a & b);
    let step = (
        0..3_usize,
        seen,
        0..3_usize,
        prop::option::weighted(0.7, 1..4_u8),
    );
    let order = Just((0..8).chain(0..8).collect::<Vec<usize>>()).prop_shuffle();
    (
        prop::collection::vec(step, 8),
        prop::collection::vec(order, 6),
    )
}

/// The declarations of `steps`, 10 s apart. Each comes with the steps that its signer knew of, as
/// bits. The steps in `whole` are signed as whole lists.
fn play(steps: &[Step], whole: u8) -> Vec<(VerifiedDeclaration, u8)> {
    let (mut signers, mut known) = (signers(), [0_u8; 3]);
    let mut signed: Vec<(_, u8)> = Vec::new();
    for (step, &(who, seen, name, hops)) in steps.iter().enumerate() {
        let (signer, name, second) = (&mut signers[who], NAMES[name], 10 * step as u64);
        for earlier in (0..step).filter(|earlier| seen >> earlier & 1 == 1) {
            signer.take(&signed[earlier].0);
            known[who] |= signed[earlier].1;
        }
        known[who] |= 1 << step;
        let before = signer.clone();
        let mut declaration = match hops {
            Some(hops) => signer.trust(direct(name).with_max_hops(hops), second),
            None => signer.withdraw(name, second),
        };
        if whole >> step & 1 == 1 {
            *signer = before;
            declaration = signer.whole(declaration.declaration().trusted_domains(), second);
        }
        signed.push((declaration, known[who]));
    }
    signed
}

/// The hop limit of each domain that the steps in `heard` leave trusted.
fn last_choices(steps: &[Step], heard: u8) -> BTreeMap<Domain, u8> {
    let steps = steps
        .iter()
        .enumerate()
        .filter(|(step, _)| heard >> step & 1 == 1);
    let last: BTreeMap<_, _> = steps.map(|(_, &(.., name, hops))| (name, hops)).collect();
    let trusted = |(name, hops): (usize, Option<u8>)| Some((domain(NAMES[name]), hops?));
    last.into_iter().filter_map(trusted).collect()
}

fn limits(trust: &Trust) -> Vec<(Domain, u8)> {
    let entries = trust.local_entries().into_iter();
    entries
        .map(|it| (it.domain().clone(), it.max_hops()))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_last_choice_for_each_domain_counts_in_any_order((steps, orders) in histories()) {
        let signed = play(&steps, 0);
        for order in orders {
            let (mut executor, mut heard) = (home(&[]), 0);
            for arrived in order {
                let _ = executor.declare(signed[arrived].0.clone());
                heard |= signed[arrived].1;
                prop_assert_eq!(limits(&executor), Vec::from_iter(last_choices(&steps, heard)));
            }
        }
    }

    #[test]
    fn whole_lists_and_a_slow_clock_give_no_more_than_the_last_choice(
        (steps, orders) in histories(),
        whole in any::<(u8, u8)>(),
        pace in 1..12_u64,
    ) {
        let (signed, keys) = (play(&steps, whole.0 & whole.1), keys());
        for order in orders.iter().take(2) {
            let (mut executor, mut heard) = (home(&[]), 0);
            for (&arrived, tick) in order.iter().zip(0..) {
                let declaration = signed[arrived].0.declaration();
                executor.import_declaration(declaration, &keys, at(tick * pace)).unwrap();
                heard |= 1 << arrived;
                if heard == u8::MAX {
                    let allowed = last_choices(&steps, heard);
                    for (domain, hops) in limits(&executor) {
                        prop_assert!(Some(&hops) <= allowed.get(&domain), "{domain}");
                    }
                }
            }
        }
    }
}
