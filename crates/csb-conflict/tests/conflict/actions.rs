//! One action, however it is written.

use csb_conflict::{Policy, Rule, Severity, VoterLevel};

use crate::scene::{MINUTE, Scene, order};

fn are_opposed(policy: &str, one: &str, other: &str) -> bool {
    let mut scene = Scene::with_policy(policy);
    scene.send(order("a", one).value(1));
    scene.send(order("b", other).value(2)).conflict().severity() > Severity::Low
}

#[test]
fn opposites_fold_case_width_space_and_language() {
    for (one, other, expected) in [
        ("创建", "删除", true),
        ("继续", "stop", true),
        ("Continue", "Stop", true),
        ("繼續", "ＳＴＯＰ", true),
        (" start\n", "停\u{3000}止\u{200b}", true),
        ("啟用", "disable", true),
        ("批准", "拒绝", true),
        ("允许", "拒絕", true),
        ("设置", "SET", true),
        ("继续", "终止", true),
        ("继续", "中止", true),
        ("start", "Abort", true),
        ("继续", "暂停", true),
        ("恢复", "pause", true),
        ("resume", "halt", true),
        ("「继续」", "「停止」", true),
        ("“继续”", "停止！", true),
        ("\"continue\"", "stop.", true),
        ("暂停", "停止", false),
        ("恢复", "继续", false),
        ("停止", "Stop", false),
        ("创建", "停止", false),
        ("continue", "stopped", false),
    ] {
        assert_eq!(are_opposed("{}", one, other), expected, "{one} {other}");
        assert_eq!(are_opposed("{}", other, one), expected, "{other} {one}");
    }
}

#[test]
fn an_operators_table_replaces_the_pairs_and_keeps_the_synonyms() {
    let policy = r#"{"opposites": [["Lock ", "解锁"], ["继续", "pause"]],
        "exclusive_actions": ["Assign", "設定"]}"#;
    for (one, other, expected) in [
        ("LOCK", "解锁", true),
        ("continue", "Pause", true),
        ("assign", "ASSIGN", true),
        ("set", "设置", true),
        ("继续", "停止", false),
    ] {
        assert_eq!(are_opposed(policy, one, other), expected, "{one} {other}");
    }
}

#[test]
fn a_pair_of_two_spellings_has_no_effect_and_one_of_two_equal_strings_is_refused() {
    let policy = r#"{"opposites": [["continue", "继续"], ["start", "Start"], ["a", "b"]]}"#;
    assert_eq!(
        policy.parse::<Policy>(),
        r#"{"opposites": [["a", "b"]]}"#.parse()
    );
    assert!(!are_opposed(policy, "continue", "继续"));
    let refusal = r#"{"opposites": [["stop", "stop"]]}"#.parse::<Policy>();
    assert!(
        refusal
            .unwrap_err()
            .reason()
            .contains("not two different actions")
    );
}

#[test]
fn one_value_set_in_two_languages_is_no_conflict() {
    let mut scene = Scene::new();
    scene.send(order("a", "set").value(1));
    assert_eq!(scene.send(order("b", "设置").value(1)).status(), "admitted");
}

#[test]
fn a_loser_gains_nothing_by_respelling() {
    let mut scene = Scene::new();
    let (incumbent, newcomer) = scene.tie();
    let repeat = scene.send(order("c", "停止").on("JOB"));
    assert_eq!(repeat.conflict_id(), newcomer.conflict_id());
    scene.decide(&newcomer, &incumbent);
    assert_eq!(scene.standing(&repeat), None);
    let again = scene.send(order("b", " Stop").on("j%6Fb"));
    assert_eq!(again.outcome(), ("lost", Rule::Upheld));

    scene.withdraw(&incumbent);
    scene.wait(MINUTE);
    scene.send(order("b", "停止"));
    let next = scene.send(order("a", "继续"));
    assert_eq!(next.outcome(), ("admitted", Rule::OriginPrecedent));
}

#[test]
fn agents_agree_across_languages() {
    let mut scene = Scene::new();
    scene.send(order("a", "stop"));
    scene.send(order("b", "停止"));
    let newcomer = scene.send(order("c", "Continue"));
    assert_eq!(newcomer.outcome(), ("lost", Rule::AgentConsensus));
}

#[test]
fn a_typed_voter_level_needs_no_exact_spelling() {
    for typed in ["L2", " l2 ", "2", "Ｌ２"] {
        assert_eq!(typed.parse(), Ok(VoterLevel::L2));
    }
    assert!("L4".parse::<VoterLevel>().is_err());
}
