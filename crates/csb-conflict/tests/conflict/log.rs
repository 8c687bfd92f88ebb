//! The log of §4.6, and what people are shown.

use csb_conflict::{ConflictId, ConflictLog, Event, Ruling, VoterLevel};
use csb_envelope::Code;
use serde_json::json;

use crate::scene::{SECOND, Scene, order};

fn decided_after_a_failed_vote() -> ConflictLog {
    let mut scene = Scene::new().with_roster(&[VoterLevel::L2; 3]);
    let (_, newcomer) = scene.tie();
    scene.vote("v0", &newcomer, &newcomer).unwrap();
    scene.wait(40 * SECOND);
    scene.events();
    scene.decide(&newcomer, &newcomer);
    match &scene.events()[0] {
        Event::Logged(log) => ConflictLog::clone(log),
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_json_has_the_protocols_members_and_reads_back() {
    let log = decided_after_a_failed_vote();
    let written = serde_json::to_value(&log).unwrap();
    let expected = json!({
        "id": log.conflict().id().to_string(),
        "type": "指令冲突",
        "level": "medium",
        "conflicting_agents": ["did:csb:home:agent:a", "did:csb:home:agent:b"],
        "resolution_method": "origin",
        "resolution_detail": log.detail(),
        "decision_chain": [
            "severity", "rule_001", "rule_002", "rule_003", "rule_004", "equivalence",
            "origin_precedent", "agent_consensus", "consensus_vote", "origin_escalation",
            "origin_decision",
        ],
        "timestamp": 1_800_000_040_000_u64,
        "resolved_by": "did:csb:home:origin:yilan",
        "archived_as_design_flaw": false,
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&written["conflict_log"][name], value, "{name}");
    }
    let read: ConflictLog = serde_json::from_str(&written.to_string()).unwrap();
    assert_eq!(read, log);
}

#[test]
fn the_text_tells_the_whole_story() {
    let log = decided_after_a_failed_vote();
    let expected = r#"ID: medium instruction conflict on "job": "stop" from did:csb:home:agent:b against "continue" from did:csb:home:agent:a
  severity: medium, as the two are opposed
  grantor rank: 0 hops and 1 grant against 0 hops and 1 grant
  level: execute against execute
  time: they arrived together
  scope: precise against precise
  equivalence: equivalent, so the auxiliary rules apply
  precedent: the Origin has not lately chosen either between these agents
  consensus: 1 of 2 agents against the newcomer
  vote: no quorum, as 1 of 3 voted, with weight 2 for the newcomer, 0 for the incumbent and 4 not cast
  escalation: the Origin is asked to decide by 2027-01-15T08:01:30Z
  decision: did:csb:home:origin:yilan decided; the newcomer prevails
2027-01-15T08:00:40Z: "stop" from did:csb:home:agent:b prevails over "continue" from did:csb:home:agent:a (decision: did:csb:home:origin:yilan decided)"#;
    let id = log.conflict().id().to_string();
    assert_eq!(log.to_string(), expected.replace("ID", &id));
}

#[test]
fn a_conflict_id_has_one_written_form() {
    let id = decided_after_a_failed_vote().conflict().id();
    assert_eq!(id.to_string().parse(), Ok(id));
    let plus = format!("conflict_+{}", "0".repeat(31));
    for text in ["", "conflict_", "conflict_12", &plus] {
        assert!(text.parse::<ConflictId>().is_err(), "{text}");
    }
}

#[test]
fn a_senders_text_is_escaped_and_cut() {
    let noisy = format!("\u{1b}[2J\n\u{202e}{}", "x".repeat(5000));
    let mut scene = Scene::new();
    scene.send(order("a", "set").on(&noisy).value(&*noisy));
    let low = scene.send(order("b", &noisy).on(&noisy));
    let high = scene.send(order("b", "set").on(&noisy).value(1).scopes(&["x"]));
    let Some(Event::DesignFlaw(flaw)) = scene.events().into_iter().nth(1) else {
        panic!()
    };
    for text in [
        low.ruling.explanation(),
        high.ruling.explanation(),
        flaw.to_string(),
    ] {
        assert!(!text.contains(['\u{1b}', '\n', '\u{202e}']), "{text}");
        assert!(text.len() < 600, "{text}");
    }
}

#[test]
fn everything_about_a_conflict_with_a_private_side_is_private() {
    for private_side in [0, 1] {
        let mut sides = [order("a", "continue"), order("b", "stop").scopes(&["x"])];
        sides[private_side].private = true;
        let mut scene = Scene::new();
        let [_, newcomer] = sides.map(|side| scene.send(side));
        scene.wait(60 * SECOND);
        scene.decide(&newcomer, &newcomer);
        let events = scene.events();
        assert_eq!(events.len(), 7);
        for event in events {
            assert!(event.is_private(), "{event:?}");
            assert_eq!(event.conflict_id(), Some(newcomer.conflict_id()));
        }
    }
}

#[test]
fn a_loser_learns_of_its_rival_only_if_local_and_neither_is_private() {
    let (go, stop) = (order("a", "continue"), order("b", "stop").grants(2));
    for (incumbent, newcomer, told) in [
        (go.clone(), stop.clone(), true),
        (go.clone().private(), stop.clone(), false),
        (go, stop.foreign("far", 1), false),
    ] {
        let mut scene = Scene::new();
        scene.send(incumbent);
        let Ruling::Lost { refusal, log, .. } = scene.send(newcomer).ruling else {
            panic!()
        };
        assert_eq!(refusal.code(), Code::ConflictLost);
        let reason = refusal.reason();
        assert!(reason.contains(&log.conflict().id().to_string()));
        assert_eq!(reason.contains("continue"), told, "{reason}");
        assert_eq!(reason.contains("agent:a"), told, "{reason}");
    }
}
