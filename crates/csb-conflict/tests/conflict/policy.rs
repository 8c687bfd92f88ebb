//! Reading a policy.

use csb_conflict::{Policy, Rule, Stage, VoterLevel};

use crate::scene::{MINUTE, SECOND, Scene, at, order};

const SECTION_4_3_2: &str = r#""conflict_resolution": { "primary_rules": { "priority": ["grantor_type", "level", "timestamp"], "level_hierarchy": ["override", "execute", "request", "inform"], "newer_over_older": true, "precise_over_wildcard": true }, "auxiliary_rules": { "restriction_threshold": 1, "context_window_minutes": 30, "consensus_threshold": 0.6, "cooling_period_ms": 300000, "max_daily_origin_escalations": 3 }, "origin_failsafe": { "enabled": true, "decision_period_ms": 60000, "escalation_hook": "feishu | wecom | email", "auto_archive_design_flaw": true } }"#;
const SECTION_4_4: &str = r#""restriction_equivalence": { "level_diff_max": 1, "scope_overlap_ratio": 0.7, "permission_set_coverage": "包含关系+时间戳容差±5s", "authority_chain_length": "≤ 3 hops" }"#;
const SECTION_4_5: &str = r#""consensus_vote": { "enabled": true, "min_participants": 3, "quorum_ratio": 0.6, "timeout_ms": 30000, "weight_by_trust_level": true, "tiebreaker": "origin" }"#;

fn all_sections() -> String {
    format!("{{{SECTION_4_3_2}, {SECTION_4_4}, {SECTION_4_5}}}")
}

#[test]
fn the_protocols_own_json_is_the_default() {
    for section in [SECTION_4_3_2, SECTION_4_4, SECTION_4_5] {
        assert_eq!(format!("{{{section}}}").parse(), Ok(Policy::default()));
    }
    let saved_on_windows = format!("\u{feff}{}\r\n", all_sections());
    assert_eq!(saved_on_windows.parse(), Ok(Policy::default()));
    let hooks = ["feishu", "wecom", "email"];
    assert!(Policy::default().escalation_hooks().eq(hooks));
}

#[test]
fn no_printed_value_is_ignored() {
    let printed = all_sections();
    let switches = printed.match_indices("true").map(|(at, _)| {
        let mut text = printed.clone();
        text.replace_range(at..at + 4, "false");
        text
    });
    let values = [
        ("\"grantor_type\", \"level\"", "\"level\", \"grantor_type\""),
        ("\"request\", \"inform\"", "\"inform\", \"request\""),
        ("threshold\": 1", "threshold\": 0"),
        ("minutes\": 30", "minutes\": 31"),
        ("threshold\": 0.6", "threshold\": 0.8"),
        ("300000", "1"),
        ("escalations\": 3", "escalations\": 4"),
        ("60000", "1"),
        ("feishu | ", ""),
        ("max\": 1", "max\": 0"),
        ("0.7", "0.5"),
        ("±5s", "±6s"),
        ("3 hops", "2 hops"),
        ("participants\": 3", "participants\": 4"),
        ("ratio\": 0.6", "ratio\": 1"),
        ("30000,", "1,"),
    ];
    for text in switches.chain(values.map(|(old, new)| printed.replace(old, new))) {
        assert_ne!(text.parse::<Policy>().unwrap(), Policy::default(), "{text}");
    }
}

#[test]
fn the_periods_are_the_policys() {
    let text = all_sections()
        .replace("300000", "120000")
        .replace("60000", "7000")
        .replace("30000", "2000")
        .replace("±5s", "±20s");
    let mut scene = Scene::with_policy(&text).with_roster(&[VoterLevel::L1; 3]);
    scene.send(order("a", "continue"));
    scene.wait(20 * SECOND);
    let newcomer = scene.send(order("b", "stop"));
    scene.wait(2 * SECOND);
    let stage = scene.awaited(&newcomer).stage();
    assert!(matches!(stage, Stage::Escalated { until, .. } if until == at(29 * SECOND)));
    scene.withdraw(&newcomer);
    let stage = scene
        .send(order("b", "stop").scopes(&["x"]))
        .conflict()
        .stage();
    assert!(matches!(stage, Stage::Queued { until, .. } if until == at(22 * SECOND + 2 * MINUTE)));
}

#[test]
fn the_tables_of_actions_replace_the_defaults() {
    let policy = r#"{"opposites": [["lock", "unlock"]], "exclusive_actions": ["assign"]}"#;
    for (one, other, opposed) in [
        ("unlock", "lock", true),
        ("assign", "assign", true),
        ("continue", "stop", false),
        ("set", "set", false),
    ] {
        let mut scene = Scene::with_policy(policy);
        scene.send(order("a", one).value(1));
        let chain = scene.send(order("a", other).value(2)).chain();
        assert_eq!(chain.contains(&Rule::Time), opposed, "{one} and {other}");
    }
}

#[test]
fn toml_reads_as_json_does() {
    let toml = "opposites = [['a', 'b']]
        [restriction_equivalence]
        permission_set_coverage = 9
        authority_chain_length = 2";
    let json = r#"{"opposites": [["b", "a"]], "restriction_equivalence":
        {"permission_set_coverage": "包含关系 + 时间戳容差 ±9s", "authority_chain_length": "≤2 hops"}}"#;
    assert_eq!(toml::from_str::<Policy>(toml).ok(), json.parse().ok());
    assert!(json.parse::<Policy>().is_ok());
    let error = toml::from_str::<Policy>("[consensus_vote]\nquorum = 0.5").unwrap_err();
    assert!(error.to_string().contains("quorum_ratio"), "{error}");
}

#[test]
fn a_fault_is_named_with_its_place() {
    let printed = all_sections();
    for (old, new, expected) in [
        ("consensus_vote", "vote", "`vote`: there is no such setting"),
        (
            "cooling_period_ms",
            "cooling_ms",
            ".auxiliary_rules.cooling_ms`: there is no such setting",
        ),
        (
            "\"timestamp\"",
            "\"time\"",
            ".priority`: item 3: \"time\" is not a rule",
        ),
        ("\"timestamp\"", "\"level\"", "item 3 repeats"),
        (", \"inform\"", "", "\"inform\" is missing"),
        (
            "0.7",
            "70",
            ".scope_overlap_ratio`: it is not a number from 0 to 1",
        ),
        (
            "60000",
            "-1",
            ".decision_period_ms`: expected a whole number",
        ),
        ("60000", "0", ".decision_period_ms`: it is 0"),
        ("±5s", "±5m", ".permission_set_coverage`: expected"),
        ("≤ 3", "≥ 3", ".authority_chain_length`: expected"),
        ("\"origin\"", "\"coin\"", "\"coin\" cannot be honoured"),
        ("\"quorum_ratio\"", "\"enabled\"", "duplicate member"),
    ] {
        let refusal = printed.replace(old, new).parse::<Policy>().unwrap_err();
        assert!(refusal.reason().contains(expected), "{refusal}");
    }
    for pairs in [
        r#"[["a"]]"#,
        r#"[["a", "a"]]"#,
        r#"["a", "b"]"#,
        r#"[["a", ""]]"#,
    ] {
        let refusal = format!(r#"{{"opposites": {pairs}}}"#).parse::<Policy>();
        assert!(
            refusal
                .unwrap_err()
                .reason()
                .starts_with("`opposites`: item 1")
        );
    }
}
