//! Scope mapping tables (§2.4).
#![cfg(test)]

use csb_envelope::{Code, Mapped, MappingFunctions, MappingTable, Refusal};
use serde_json::{Value, json};

fn rule(source: &str, target: &str, translation: &str, effect: &str) -> Value {
    json!({"source_scope": source, "target_scope": target, "translation": translation,
           "effect": effect, "auto_map": true})
}

fn with(mut value: Value, member: &str, content: Value) -> Value {
    value[member] = content;
    value
}

fn written(rules: &[Value], default: &str) -> Value {
    json!({"id": "m", "source_domain": "domain-a", "target_domain": "domain-b",
           "rules": rules, "default_effect": default})
}

fn parse(inner: Value) -> Result<MappingTable, Refusal> {
    json!({"scope_mapping": inner}).to_string().parse()
}

fn table(rules: &[Value], default: &str) -> MappingTable {
    parse(written(rules, default)).unwrap()
}

fn outcome(table: &MappingTable, scope: &str, functions: &MappingFunctions) -> String {
    match table.map(&scope.parse().unwrap(), functions) {
        Mapped::Matched(found) => {
            let targets: Vec<_> = found.targets().iter().map(|t| t.as_str()).collect();
            let flag = |on, text| if on { text } else { "" };
            format!(
                "{}{}{}",
                targets.join("|"),
                flag(found.is_restricted(), " restricted"),
                flag(found.needs_confirmation(), " unconfirmed"),
            )
        }
        Mapped::Kept => "(kept)".into(),
        Mapped::Unmapped => "(unmapped)".into(),
        Mapped::Denied(refusal) => {
            assert_eq!(refusal.code(), Code::ScopeViolation);
            "(denied)".into()
        }
    }
}

#[track_caller]
fn assert_maps(table: &MappingTable, cases: &[(&str, &str)]) {
    for (scope, expected) in cases {
        assert_eq!(
            outcome(table, scope, &MappingFunctions::new()),
            *expected,
            "{scope}"
        );
    }
}

#[test]
fn the_sample_reads_maps_and_writes_back_unchanged() {
    let text = include_str!("../../../docs/samples/signed/mapping.json");
    let table: MappingTable = text.parse().unwrap();
    assert_maps(
        &table,
        &[
            ("csb-protocol", "protocol-management"),
            ("csb-protocol-x", "(unmapped)"),
        ],
    );
    assert_eq!(table.warnings(), [""; 0]);
    let value = serde_json::to_value(&table).unwrap();
    assert_eq!(value, serde_json::from_str::<Value>(text).unwrap());
    assert_eq!(
        serde_json::from_value::<MappingTable>(value).unwrap(),
        table
    );
}

#[test]
fn spelling_and_defaults_do_not_change_the_digest() {
    let terse: MappingTable =
        r#"{"rules": [], "id": "m", "source_domain": "did:csb:domain-a", "target_domain": "domain-b"}"#
            .parse()
            .unwrap();
    assert_eq!(terse.digest(), table(&[], "restrict").digest());
    assert_ne!(terse.digest(), table(&[], "deny").digest());
}

#[test]
fn a_prefix_continues_only_at_a_separator() {
    let rules = [
        rule("csb", "a", "prefix", "allow"),
        rule("文档/", "b", "prefix", "allow"),
    ];
    let table = table(&rules, "restrict");
    for scope in ["csb", "csb-x", "csb:x", "csb.x", "csb/x/y"] {
        assert_maps(&table, &[(scope, "a")]);
    }
    for scope in ["csbx", "csb_x", "CSB", "cs", "x-csb", "文档", "文档库/x"] {
        assert_maps(&table, &[(scope, "(unmapped)")]);
    }
    assert_maps(&table, &[("文档/", "b"), ("文档/协议", "b")]);
}

#[test]
fn deny_wins_then_exact_then_the_longest_prefix_in_any_order() {
    let mut rules = vec![
        rule("a", "short", "prefix", "allow"),
        rule("a/b", "long", "prefix", "restrict"),
        rule("a/b", "exact", "exact", "allow"),
        rule("a/secret", "", "prefix", "deny"),
        rule("a/secret/open", "open", "exact", "allow"),
    ];
    for _ in 0..rules.len() {
        rules.rotate_left(1);
        let cases = [
            ("a/x", "short"),
            ("a/b/c", "long restricted"),
            ("a/b", "exact"),
            ("a/secret/open", "(denied)"),
        ];
        assert_maps(&table(&rules, "allow"), &cases);
    }
}

#[test]
fn the_default_decides_the_rest_and_a_wildcard_never_maps() {
    let rules = [
        rule("docs", "local", "prefix", "allow"),
        rule("keys", "", "prefix", "deny"),
    ];
    for (default, plain, wildcard) in [
        ("restrict", "(unmapped)", "(unmapped)"),
        ("allow", "(kept)", "(unmapped)"),
        ("deny", "(denied)", "(denied)"),
    ] {
        let cases = [
            ("other", plain),
            ("*", wildcard),
            ("docs/*", wildcard),
            ("keys/*", "(denied)"),
        ];
        assert_maps(&table(&rules, default), &cases);
    }
}

#[test]
fn auto_map_false_or_absent_needs_confirmation() {
    for auto_map in [json!(false), Value::Null] {
        let rules = [with(rule("a", "b", "exact", "allow"), "auto_map", auto_map)];
        assert_maps(&table(&rules, "deny"), &[("a", "b unconfirmed")]);
    }
}

#[test]
fn disagreeing_ties_restrict_and_are_reported_by_position() {
    let rules = [
        rule("a", "x", "exact", "allow"),
        rule("b", "x", "prefix", "allow"),
        rule("c", "x", "exact", "allow"),
        rule("a", "y", "exact", "allow"),
        rule("b", "x", "prefix", "restrict"),
        rule("c", "x", "exact", "allow"),
    ];
    let table = table(&rules, "restrict");
    let cases = [
        ("a", "x|y restricted unconfirmed"),
        ("b-1", "x restricted unconfirmed"),
        ("c", "x"),
    ];
    assert_maps(&table, &cases);
    for (scope, is_disputed) in [("a", true), ("b", true), ("c", false)] {
        let mapped = table.map(&scope.parse().unwrap(), &MappingFunctions::new());
        assert!(matches!(mapped, Mapped::Matched(found) if found.is_disputed() == is_disputed));
    }
    let warnings = table.warnings();
    assert_eq!(warnings.len(), 2);
    assert!(warnings[0].starts_with("Rule 4 contradicts rule 1"));
    assert!(warnings[1].starts_with("Rule 5 contradicts rule 2"));
}

#[test]
fn a_rule_that_a_deny_hides_and_a_default_of_allow_are_warned_of() {
    let rules = [
        rule("a/b", "x", "exact", "allow"),
        rule("a", "", "prefix", "deny"),
        rule("c", "x", "prefix", "allow"),
        rule("c", "", "exact", "deny"),
        rule("a/c", "x", "prefix", "allow"),
        rule("c", "x", "exact", "allow"),
    ];
    let warnings = table(&rules, "allow").warnings();
    assert_eq!(warnings.len(), 4, "{warnings:?}");
    assert!(warnings[0].starts_with("Rule 1 contradicts rule 2"));
    assert!(warnings[1].starts_with("Rule 5 contradicts rule 2"));
    assert!(warnings[2].starts_with("Rule 6 contradicts rule 4"));
    assert!(warnings[3].starts_with("`default_effect` is allow"));
}

#[test]
fn a_custom_function_is_bounded_by_its_rule_and_a_missing_one_denies() {
    let rules = [
        with(
            rule("team", "project/*", "custom", "allow"),
            "function",
            json!("teams"),
        ),
        rule("team-lead", "lead", "exact", "allow"),
        rule("other", "x", "exact", "allow"),
    ];
    let table = table(&rules, "restrict");
    assert_maps(
        &table,
        &[
            ("team-red", "(denied)"),
            ("team-lead", "(denied)"),
            ("other", "x"),
        ],
    );

    let functions = MappingFunctions::new().with("teams", |domain, scope| {
        match scope.as_str().strip_prefix("team-")? {
            "root" => "admin".parse().ok(),
            "all" => "project/*".parse().ok(),
            team => format!("project/{}/{team}", domain.name()).parse().ok(),
        }
    });
    for (scope, expected) in [
        ("team-red", "project/domain-a/red"),
        ("team-lead", "lead"),
        ("team", "(unmapped)"),
        ("team-*", "(unmapped)"),
        ("team-root", "(denied)"),
        ("team-all", "(denied)"),
    ] {
        assert_eq!(outcome(&table, scope, &functions), expected, "{scope}");
    }
}

#[test]
fn a_custom_rule_without_a_function_name_calls_its_source_scope() {
    let functions = MappingFunctions::new().with("ops", |_, scope| {
        scope.as_str().ends_with("prod").then(|| scope.clone())
    });
    assert!(functions.contains("ops") && !functions.contains("ops-prod"));
    for target in ["", "ops-*"] {
        let table = table(&[rule("ops", target, "custom", "deny")], "allow");
        assert_eq!(outcome(&table, "ops-prod", &functions), "(denied)");
        assert_eq!(outcome(&table, "ops-test", &functions), "(kept)");
    }
}

#[test]
fn a_faulty_rule_is_refused_with_its_position_and_the_fault() {
    let good = rule("a", "b", "exact", "allow");
    for (member, content, fault) in [
        ("efect", json!("deny"), "\"efect\" is not a known member"),
        ("effect", json!("alow"), "\"alow\" is not a mapping effect"),
        ("effect", Value::Null, "`effect` is missing"),
        (
            "translation",
            json!("Prefx"),
            "\"Prefx\" is not a translation",
        ),
        ("auto_map", json!(1), "expected true or false"),
        ("source_scope", json!(""), "a scope is empty"),
        ("source_scope", json!("docs/*"), "a wildcard never maps"),
        ("target_scope", json!("*"), "a wildcard never maps"),
        ("target_scope", Value::Null, "`target_scope` is missing"),
        ("function", json!("f"), "its translation is exact"),
    ] {
        let rules = [good.clone(), with(good.clone(), member, content)];
        let refusal = parse(written(&rules, "restrict")).unwrap_err();
        assert_eq!(refusal.code(), Code::Malformed);
        assert!(refusal.reason().starts_with("rule 2: "), "{refusal}");
        assert!(refusal.reason().contains(fault), "{refusal}");
    }
}

#[test]
fn a_faulty_table_is_refused() {
    for (member, content, fault) in [
        ("default_efect", json!("deny"), "default_efect"),
        ("default_effect", json!("block"), "`default_effect`"),
        ("id", json!(" "), "`id`: it is empty"),
        (
            "source_domain",
            json!("did:csb:a:origin:o"),
            "`source_domain`",
        ),
        ("source_domain", json!("domain-b"), "to itself"),
    ] {
        let refusal = parse(with(written(&[], "deny"), member, content)).unwrap_err();
        assert!(refusal.reason().contains(fault), "{refusal}");
    }
    let misplaced = json!({"scope_mapping": written(&[], "allow"), "default_effect": "deny"});
    assert!(misplaced.to_string().parse::<MappingTable>().is_err());
    let mut rules = vec![rule("a", "b", "exact", "allow"); MappingTable::MAX_RULES];
    parse(written(&rules, "deny")).unwrap();
    rules.push(json!({}));
    assert_eq!(
        parse(written(&rules, "deny")).unwrap_err().code(),
        Code::TooLarge
    );
}

const MISTYPED: [&str; 8] = [
    "handbook-keys*",
    "handbook-keys＊",
    "handbook-keys\u{200b}",
    "handbook- keys",
    "payroll, handbook-keys",
    "payroll、handbook-keys",
    "payroll；handbook-keys",
    "handbook-*-old",
];

#[test]
fn a_mistyped_scope_is_refused_with_its_position() {
    for typed in MISTYPED.into_iter().chain(["cafe\u{301}"]) {
        for wrong in [
            rule(typed, "x", "prefix", "deny"),
            rule("x", typed, "exact", "allow"),
        ] {
            let rules = [rule("handbook", "docs", "prefix", "allow"), wrong];
            let refusal = parse(written(&rules, "restrict")).unwrap_err();
            assert_eq!(refusal.code(), Code::Malformed);
            assert!(refusal.reason().starts_with("rule 2"), "{refusal}");
        }
    }
    table(&[rule("read only", "只读 🌸", "exact", "allow")], "deny");
}

#[test]
fn a_stored_table_with_a_mistyped_limit_loads_and_denies() {
    for typed in MISTYPED {
        for effect in ["deny", "restrict"] {
            let rules = [
                rule("handbook", "docs", "prefix", "allow"),
                rule("wiki", "docs", "prefix", "allow"),
                rule(typed, "keys", "prefix", effect),
            ];
            let stored = serde_json::from_value(written(&rules, "restrict")).unwrap();
            assert_maps(
                &stored,
                &[("handbook-keys-root", "(denied)"), ("wiki", "docs")],
            );
        }
    }
}

#[test]
fn a_rule_matches_in_either_normal_form() {
    let forms = ["docs/caf\u{e9}", "docs/cafe\u{301}"];
    for (typed, translation) in forms
        .into_iter()
        .flat_map(|typed| [(typed, "exact"), (typed, "prefix")])
    {
        let rules = [
            rule("docs", "docs", "prefix", "allow"),
            rule(typed, "", translation, "deny"),
        ];
        let stored = serde_json::from_value(written(&rules, "restrict")).unwrap();
        assert_maps(&stored, &forms.map(|asked| (asked, "(denied)")));
    }
}

#[test]
fn a_table_with_no_id_is_called_after_its_domains() {
    let mut inner = written(&[rule("a", "b", "exact", "allow")], "restrict");
    inner.as_object_mut().unwrap().remove("id");
    let unnamed = parse(inner.clone()).unwrap();
    assert_eq!(unnamed.id(), "domain-a-to-domain-b");
    assert_eq!(
        parse(with(inner, "id", json!(unnamed.id()))).unwrap(),
        unnamed
    );
    assert_eq!(
        serde_json::from_value::<MappingTable>(json!(unnamed)).unwrap(),
        unnamed
    );
}

#[test]
fn a_typed_table_is_the_same_table() {
    let typed = json!({"id": " m", "source_domain": "domain-a ", "target_domain": " did:csb:domain-b",
        "rules": [with(rule("a ", " b", "EXACT", "Allow "), "auto_map", json!("TRUE"))],
        "default_effect": "DENY"});
    assert_eq!(
        format!("\u{feff}{typed}").parse(),
        Ok(table(&[rule("a", "b", "exact", "allow")], "deny"))
    );
}

#[test]
fn a_pasted_list_of_choices_is_refused_with_the_choices() {
    for (pasted, member, choices) in [
        (
            rule("a", "b", "exact | prefix | custom", "allow"),
            "`translation`",
            "exact, prefix, custom",
        ),
        (
            rule("a", "b", "exact", "allow | restrict | deny"),
            "`effect`",
            "allow, restrict, deny",
        ),
    ] {
        let refusal = parse(written(&[pasted], "restrict")).unwrap_err();
        assert!(
            refusal.reason().starts_with(&format!("rule 1: {member}")),
            "{refusal}"
        );
        assert_eq!(refusal.next_step(), format!("Choose one of {choices}."));
    }
}

#[test]
fn restrict_as_a_translation_is_an_exact_match_that_restricts() {
    let meant = table(&[rule("boss", "desk", "exact", "restrict")], "deny");
    let listed = rule("boss", "desk", "restrict", "restrict");
    assert_eq!(
        table(&[with(listed.clone(), "effect", Value::Null)], "deny"),
        meant
    );
    assert_eq!(table(&[listed], "deny"), meant);
    assert_maps(
        &meant,
        &[("boss", "desk restricted"), ("boss-x", "(denied)")],
    );
    for effect in ["allow", "deny"] {
        let refusal = parse(written(&[rule("a", "b", "restrict", effect)], "deny")).unwrap_err();
        assert!(refusal.reason().contains("but its `effect`"), "{refusal}");
    }
}

#[test]
fn a_stored_rule_for_a_list_still_maps_a_scope_that_was_signed_so() {
    let rules = [rule("文档、部署", "docs", "exact", "restrict")];
    let stored = serde_json::from_value(written(&rules, "allow")).unwrap();
    assert_maps(
        &stored,
        &[("文档、部署", "docs restricted"), ("部署", "(denied)")],
    );
}
