//! Sentences in Chinese and English, and the names that people give to sides.

use csb_conflict::{ConflictLog, Event, Step, VoterLevel, Wording};
use csb_envelope::{Language, Names};

use crate::scene::{SECOND, Scene, agent, order, yilan};

fn names() -> Names {
    let (a, b) = (agent("a"), agent("b"));
    Names::from_iter([("若兰", &a), ("阿轩", &b), ("一澜", &yilan())])
}

#[test]
fn a_whole_story_reads_in_chinese_after_it_was_stored() {
    let mut scene = Scene::new().with_roster(&[VoterLevel::L2; 3]);
    scene.send(order("a", "继续"));
    scene.wait(1500);
    let newcomer = scene.send(order("b", "停止"));
    scene.vote("v0", &newcomer, &newcomer).unwrap();
    scene.wait(30 * SECOND);
    scene.events();
    scene.decide(&newcomer, &newcomer);
    let Event::Logged(log) = &scene.events()[0] else {
        panic!()
    };
    let log: ConflictLog = serde_json::from_value(log.to_json()).unwrap();
    let names = names();
    let wording = Wording::new(Language::Chinese, &names);
    let mut lines = vec![wording.conflict(log.conflict())];
    lines.extend(log.conflict().steps().iter().map(|step| wording.step(step)));
    lines.push(wording.outcome(&log));
    let expected = "「job」上的指令冲突（中）：阿轩 的「停止」与 若兰 的「继续」
等级判定：中，因为两条指令的要求相反
优先级规则：双方相同（本域，1 级委托）
权限规则：双方相同（execute）
时间规则：到达时间仅相差 1.5 秒，不分先后
范围规则：双方相同（精确 scope）
限制程度判定：限制程度相当，适用辅助规则
上下文判定：Origin 最近没有在这些 Agent 之间作过裁决
共识检测：2 个 Agent 中有 1 个反对新指令
共识投票：未达法定票数，3 名投票者中 1 名已投票，按权重计新指令得 2，原指令得 0，未投 4
Origin 兜底：已提请 Origin 在 2027-01-15T08:01:31.5Z 前作出兜底裁决
兜底裁决：由 一澜 作出；新指令胜出
Origin 裁决：阿轩 的「停止」胜出，若兰 的「继续」不再生效（兜底裁决：由 一澜 作出）";
    assert_eq!(lines.join("\n"), expected);
    assert_eq!(
        Wording::new(Language::English, &names).outcome(&log),
        r#""停止" from 阿轩 prevails over "继续" from 若兰 (decision: 一澜 decided)"#
    );
}

#[test]
fn a_step_with_only_english_text_still_reads() {
    let stored =
        r#"{"rule": "rule_002", "favours": "newcomer", "detail": "execute against request"}"#;
    let step: Step = serde_json::from_str(stored).unwrap();
    let told = Wording::new(Language::Chinese, &names()).step(&step);
    assert_eq!(told, "权限规则：execute against request；新指令胜出");
}

#[test]
fn no_sender_passes_for_another_or_breaks_a_line() {
    let names = names();
    let wording = Wording::new(Language::Chinese, &names);
    for impostor in [agent("若兰"), agent("x%0Ay")] {
        assert_eq!(wording.name(&impostor), impostor.as_str());
    }
    let mut scene = Scene::new();
    scene.send(order("c", "continue").on("x」\n"));
    let foreign = scene.send(order("c", "stop").on("x」\n").foreign("far", 1));
    assert_eq!(
        wording.conflict(foreign.conflict()),
        r#""x」\n"上的指令冲突（中）：did:csb:far:agent:c 的「stop」与 c 的「continue」"#
    );
}

#[test]
fn a_side_is_found_by_what_a_person_would_type() {
    let mut scene = Scene::new();
    let incumbent = scene.send(order("a", "continue").irreversible());
    scene.send(order("c", "continue").irreversible());
    let newcomer = scene.send(order("b", "stop"));
    let called = |typed: &str| {
        let side = newcomer.conflict().side_called(typed, &names());
        side.map(|side| side.id())
    };
    for typed in ["停止", " STOP", "阿轩", "b", "新指令", "Newcomer"] {
        assert_eq!(called(typed), Ok(newcomer.id), "{typed}");
    }
    for typed in ["若兰", agent("a").as_str(), &incumbent.id.to_string()] {
        assert_eq!(called(typed), Ok(incumbent.id), "{typed}");
    }
    for (typed, fault) in [("继续", "more than one side"), ("一澜", "no side")] {
        let refusal = called(typed).unwrap_err();
        assert!(refusal.reason().contains(fault), "{refusal}");
        assert!(refusal.next_step().contains(&incumbent.id.to_string()));
    }
}
