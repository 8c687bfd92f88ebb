//! What a chain gets: level, scopes, sandbox and confirmations.

use std::time::Duration;

use csb_envelope::Level::{self, Execute, Inform, Override, Request};
use csb_envelope::SandboxLevel::{self, Full, Isolated, Restricted};
use csb_envelope::{Code, MappingFunctions, Refusal, Scopes};
use csb_trust::{Assessment, ChainFacts, Declared, DomainSettings, Trust};
use serde_json::json;

use crate::world::*;

/// `a`, `b` and `c` are 1, 2 and 3 hops away, with the same rules.
fn line() -> Trust {
    let mut trust = home(&[
        ("home", &[direct("a")]),
        ("a", &[direct("b")]),
        ("b", &[direct("c")]),
    ]);
    let rules = [
        rule("docs", "wiki", "allow", true),
        rule("notes", "wiki", "allow", true),
        rule("admin", "restricted-admin", "restrict", true),
        rule("ops", "restricted-ops", "restrict", true),
        rule("keys", "", "deny", true),
        rule("ask", "asked", "allow", false),
        rule("tie", "left", "allow", true),
        rule("tie", "right", "allow", true),
    ];
    for name in ["a", "b", "c"] {
        trust
            .import_table(table("m", name, &rules, "restrict"))
            .unwrap();
    }
    trust
}

fn set(trust: &mut Trust, names: &[&str], settings: DomainSettings) {
    for name in names {
        trust.set_settings(&domain(name), settings).unwrap();
    }
}

fn gets(trust: &Trust, domains: &[&str], level: Level, scopes: &[&str]) -> (Level, String) {
    let got = assess(trust, domains, level, scopes).unwrap();
    let names: Vec<_> = got
        .scopes()
        .into_iter()
        .flatten()
        .map(|scope| scope.as_str())
        .collect();
    (got.level(), names.join(" "))
}

fn confirm(trust: &mut Trust, scope: &str, target: &str) -> Result<(), Refusal> {
    let (scope, target) = (scope.parse().unwrap(), target.parse().unwrap());
    trust.confirm(&domain("a"), &scope, &target, &MappingFunctions::new(), NOW)
}

fn waits(trust: &Trust, scope: &str) -> bool {
    !assess(trust, &["a"], Execute, &[scope])
        .unwrap()
        .unconfirmed()
        .is_empty()
}

#[test]
fn a_local_chain_is_untouched() {
    let (principals, scopes) = (principals(&["home", "home"]), Scopes::new(["*"]).unwrap());
    let facts =
        ChainFacts::new(&principals, Override, &scopes, DAY).with_sandbox_hint(Some(Isolated));
    let got = home(&[])
        .assess(&facts, &MappingFunctions::new(), NOW)
        .unwrap();
    assert_eq!(
        (got.is_cross_domain(), got.hops(), got.sandbox()),
        (false, 0, None)
    );
    assert_eq!((got.level(), got.scopes()), (Override, Some(&scopes)));
    assert_eq!(
        assess(&home(&[]), &[], Inform, &["a"]).unwrap_err().code(),
        Code::Malformed
    );
}

#[test]
fn each_hop_costs_a_level_and_override_needs_the_operator() {
    let mut trust = line();
    let levels =
        |trust: &_, level| ["a", "b", "c"].map(|name| gets(trust, &[name], level, &["docs"]).0);
    assert_eq!(levels(&trust, Request), [Inform; 3]);
    assert_eq!(levels(&trust, Execute), [Request, Inform, Inform]);
    assert_eq!(levels(&trust, Override), [Request, Inform, Inform]);
    let allowed = DomainSettings::default().with_allow_override(true);
    set(&mut trust, &["a"], allowed);
    assert_eq!(gets(&trust, &["a", "b"], Override, &["docs"]).0, Inform);
    set(&mut trust, &["b", "c"], allowed);
    assert_eq!(levels(&trust, Override), [Execute, Request, Inform]);
}

#[test]
fn a_chain_is_as_far_as_its_farthest_principal() {
    let trust = line();
    let hops = |domains: &[_]| assess(&trust, domains, Execute, &["docs"]).map(|got| got.hops());
    assert_eq!(hops(&["a", "a", "a", "a"]), Ok(1));
    assert_eq!(hops(&["a", "home"]), Ok(1));
    assert_eq!(hops(&["home", "b", "home"]), Ok(2));
    assert_eq!(
        hops(&["a", "stranger", "a"]).unwrap_err().code(),
        Code::TrustInsufficient
    );
}

#[test]
fn a_local_root_keeps_its_names_but_pays_for_distance() {
    let trust = line();
    assert_eq!(
        gets(&trust, &["home", "a"], Execute, &["keys", "x/*"]),
        (Request, "keys x/*".into())
    );
    assert_eq!(
        assess(&trust, &["home", "a"], Execute, &["keys"])
            .unwrap()
            .sandbox(),
        Some(Isolated)
    );
}

#[test]
fn scopes_map_together_or_not_at_all() {
    let mut trust = line();
    set(
        &mut trust,
        &["a"],
        DomainSettings::default().with_allow_override(true),
    );
    let from_a = |scopes: &[_]| gets(&trust, &["a"], Override, scopes);
    assert_eq!(from_a(&["docs", "notes"]), (Execute, "wiki".into()));
    assert_eq!(
        from_a(&["admin", "ops", "docs"]),
        (Request, "restricted-admin restricted-ops wiki".into())
    );
    assert_eq!(from_a(&["docs", "other"]), (Inform, String::new()));
    assert_eq!(from_a(&["*"]), (Inform, String::new()));
    assert_eq!(
        assess(&trust, &["a"], Execute, &["ask", "other"])
            .unwrap()
            .unconfirmed(),
        []
    );
    let denied = assess(&trust, &["a"], Execute, &["other", "ask", "keys"]).unwrap_err();
    assert_eq!(denied.code(), Code::ScopeViolation);
    assert!(denied.reason().contains("rule 5"), "{denied}");
}

#[test]
fn only_the_executors_table_for_the_source_domain_counts() {
    let mut trust = home(&[
        (
            "home",
            &[
                direct("a").with_table_id("named"),
                direct("x").with_table_id("named"),
            ],
        ),
        ("a", &[direct("b").with_table_id("old")]),
    ]);
    for (id, source) in [
        ("named", "a"),
        ("other", "a"),
        ("other", "x"),
        ("old", "b"),
        ("new", "b"),
    ] {
        trust
            .import_table(table(
                id,
                source,
                &[rule("docs", id, "allow", true)],
                "deny",
            ))
            .unwrap();
    }
    let scope = |trust: &_, name| gets(trust, &[name], Execute, &["docs"]).1;
    assert_eq!(
        ["a", "x", "b"].map(|name| scope(&trust, name)),
        ["named", "", "new"]
    );
    assert!(trust.remove_table(&domain("b"), "new"));
    assert_eq!(scope(&trust, "b"), "old");

    let theirs = r#"{"id": "m", "source_domain": "home", "target_domain": "a", "rules": []}"#;
    assert_eq!(
        trust
            .import_table(theirs.parse().unwrap())
            .unwrap_err()
            .code(),
        Code::WrongAudience
    );
}

#[test]
fn a_default_of_allow_keeps_the_name() {
    let mut trust = line();
    trust.import_table(table("m", "a", &[], "allow")).unwrap();
    assert_eq!(
        gets(&trust, &["a"], Execute, &["other"]),
        (Request, "other".into())
    );
    assert!(
        !assess(&trust, &["a"], Execute, &["other"])
            .unwrap()
            .is_auto_approved()
    );
}

#[test]
fn only_direct_trust_with_allow_and_auto_map_is_auto_approved() {
    let mut trust = line();
    confirm(&mut trust, "ask", "asked").unwrap();
    let approved = |domains: &[_], scope| {
        assess(&trust, domains, Execute, &["docs", scope])
            .unwrap()
            .is_auto_approved()
    };
    assert!(approved(&["a"], "notes"));
    assert!(!approved(&["b"], "notes") && !approved(&["home", "a"], "notes"));
    assert!(
        ["admin", "ask", "tie", "other"]
            .iter()
            .all(|scope| !approved(&["a"], scope))
    );
}

#[test]
fn an_unconfirmed_mapping_gives_nothing_until_the_origin_confirms() {
    let mut trust = line();
    assert_eq!(
        gets(&trust, &["a"], Execute, &["docs", "ask"]),
        (Inform, String::new())
    );
    assert_eq!(
        confirm(&mut trust, "ask", "root").unwrap_err().code(),
        Code::ScopeViolation
    );
    assert_eq!(
        confirm(&mut trust, "keys", "keys").unwrap_err().code(),
        Code::ScopeViolation
    );
    confirm(&mut trust, "ask", "asked").unwrap();
    assert_eq!(
        gets(&trust, &["a"], Execute, &["docs", "ask"]),
        (Request, "wiki asked".into())
    );
    assert_eq!(gets(&trust, &["b"], Execute, &["ask"]).1, "");
    assert!(trust.withdraw_confirmation(&domain("a"), &"ask".parse().unwrap()));
    assert!(waits(&trust, "ask"));
}

#[test]
fn the_origin_settles_a_tie_which_stays_restricted() {
    let mut trust = line();
    let open = assess(&trust, &["a"], Execute, &["tie", "tie"]).unwrap();
    let [question] = open.unconfirmed() else {
        panic!("{open:?}")
    };
    assert_eq!(
        question.targets(),
        Scopes::new(["left", "right"]).unwrap().as_slice()
    );
    confirm(&mut trust, "tie", "right").unwrap();
    assert_eq!(
        gets(&trust, &["a"], Execute, &["tie"]),
        (Inform, "right".into())
    );
}

#[test]
fn a_confirmation_lapses_for_good_when_the_table_changes() {
    let mut trust = line();
    let original = trust.table_for(&domain("a"), NOW).unwrap();
    confirm(&mut trust, "ask", "asked").unwrap();
    trust.import_table((*original).clone()).unwrap();
    assert!(!waits(&trust, "ask"));
    let asking = [rule("ask", "asked", "allow", false)];
    trust
        .import_table(table("second", "a", &asking, "deny"))
        .unwrap();
    assert!(waits(&trust, "ask"));
    trust
        .import_table(table("m", "a", &asking, "deny"))
        .unwrap();
    trust.import_table((*original).clone()).unwrap();
    assert!(waits(&trust, "ask"));
    assert_eq!(trust.confirmations().count(), 0);
}

#[test]
fn a_confirmation_does_not_follow_a_function_that_changes_its_answer() {
    let mut trust = line();
    let mut custom = rule("team", "p/*", "allow", false);
    custom["translation"] = json!("custom");
    trust
        .import_table(table("m", "a", &[custom], "deny"))
        .unwrap();
    let giving =
        |name: &'static str| MappingFunctions::new().with("team", move |_, _| name.parse().ok());
    let (principals, scopes) = (principals(&["a"]), Scopes::new(["team"]).unwrap());
    trust
        .confirm(
            &domain("a"),
            &scopes.as_slice()[0],
            &"p/1".parse().unwrap(),
            &giving("p/1"),
            NOW,
        )
        .unwrap();
    let facts = ChainFacts::new(&principals, Execute, &scopes, TTL);
    assert_eq!(
        trust.assess(&facts, &giving("p/1"), NOW).unwrap().level(),
        Request
    );
    assert_eq!(
        trust
            .assess(&facts, &giving("p/2"), NOW)
            .unwrap()
            .unconfirmed()
            .len(),
        1
    );
}

#[test]
fn the_sandbox_is_the_tightest_of_promotion_distance_mapping_and_hint() {
    let sandbox = |trust: &Trust, domains: &[_], scope, hint: Option<SandboxLevel>| {
        let (principals, scopes) = (principals(domains), Scopes::new([scope]).unwrap());
        let facts = ChainFacts::new(&principals, Execute, &scopes, TTL).with_sandbox_hint(hint);
        trust
            .assess(&facts, &MappingFunctions::new(), NOW)
            .unwrap()
            .sandbox()
            .unwrap()
    };
    let (mut trust, promoted) = (line(), DomainSettings::default().with_sandbox(Full));
    assert_eq!(sandbox(&trust, &["a"], "docs", Some(Full)), Isolated);
    set(&mut trust, &["a"], promoted);
    assert_eq!(sandbox(&trust, &["a", "b"], "docs", None), Isolated);
    set(&mut trust, &["b", "c"], promoted);
    assert_eq!(
        ["a", "b", "c"].map(|name| sandbox(&trust, &[name], "docs", None)),
        [Full, Restricted, Isolated]
    );
    assert_eq!(sandbox(&trust, &["a"], "admin", None), Restricted);
    assert_eq!(sandbox(&trust, &["a"], "docs", Some(Isolated)), Isolated);
    assert!(trust.set_settings(&domain("home"), promoted).is_err());
}

#[test]
fn the_hour_caps_the_invocation_and_optionally_grants() {
    let (principals, scopes) = (principals(&["a", "a"]), Scopes::new(["docs"]).unwrap());
    let hour = Duration::from_secs(3600);
    let over = hour + Duration::from_millis(1);
    let facts = |lifetime| ChainFacts::new(&principals, Execute, &scopes, lifetime);
    let code = |trust: &Trust, facts| {
        trust
            .assess(&facts, &MappingFunctions::new(), NOW)
            .err()
            .map(|refusal| refusal.code())
    };
    let (mut trust, refused) = (line(), Some(Code::TrustInsufficient));
    assert_eq!(code(&trust, facts(hour).with_longest_grant(DAY)), None);
    assert_eq!(code(&trust, facts(over)), refused);
    set(
        &mut trust,
        &["a"],
        DomainSettings::default().with_cap_grants(true),
    );
    assert_eq!(code(&trust, facts(hour).with_longest_grant(hour)), None);
    assert_eq!(code(&trust, facts(hour).with_longest_grant(over)), refused);
    assert_eq!(code(&trust, facts(hour)), refused);
    let grantless = ChainFacts::new(&principals[..1], Execute, &scopes, hour);
    assert_eq!(code(&trust, grantless), None);
}

#[test]
fn a_recheck_sees_a_withdrawal() {
    let mut trust = line();
    assert!(assess(&trust, &["b"], Execute, &["docs"]).is_ok());
    assert_eq!(
        trust.declare(verified("a", &[], NOW + TTL)),
        Declared::Accepted
    );
    assert_eq!(
        assess(&trust, &["b"], Execute, &["docs"])
            .unwrap_err()
            .code(),
        Code::TrustInsufficient
    );
}

#[test]
fn the_steps_explain_the_outcome() {
    let mut trust = line();
    set(
        &mut trust,
        &["a"],
        DomainSettings::default().with_sandbox(Full),
    );
    let got: Assessment = assess(&trust, &["a"], Override, &["admin"]).unwrap();
    assert_eq!(
        serde_json::to_value(got).unwrap(),
        json!({
            "cross_domain": true, "hops": 1, "level": "inform", "scope": ["restricted-admin"],
            "sandbox": "restricted", "unconfirmed": [], "auto_approved": false, "trusted_until": NOW + DAY,
            "steps": [
                "did:csb:a is 1 hop away: did:csb:home trusts did:csb:a, until 2027-01-16T08:00:00Z.",
                "The operator does not allow override from did:csb:a, so it becomes execute.",
                "Being 1 hop away lowers execute to request.",
                "The mapping table \"m\" applies.",
                "Rule 3 maps \"admin\" to \"restricted-admin\", with the effect restrict.",
                "A restricted mapping lowers request to inform.",
                "The operator has set the sandbox of did:csb:a to full.",
                "A restricted mapping tightens the sandbox to restricted.",
            ],
        })
    );
    let hostile = assess(&trust, &["a"], Execute, &["\u{1b}[2J\n"]).unwrap();
    assert!(!hostile.steps().concat().contains(char::is_control));
}
