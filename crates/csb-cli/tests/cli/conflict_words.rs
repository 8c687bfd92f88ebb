//! An Origin who reads Chinese follows a conflict from its list to its log.

use serde_json::json;

use crate::conflicts::Rivals;
use crate::world::{outcome, text};

fn in_chinese() -> Rivals {
    let rivals = Rivals::new();
    for home in [&rivals.origin, &rivals.executor] {
        home.write("notices.toml", "language = \"zh\"");
    }
    for (name, id) in [("若兰", "ruolan"), ("阿轩", "axuan")] {
        let line = format!("alias {name} did:csb:home:agent:{id}");
        rivals.executor.run(&line).ok();
    }
    rivals
}

#[test]
fn show_tells_the_story_and_ends_with_the_command_that_decides() {
    let rivals = in_chinese();
    let executor = &rivals.executor;
    assert_eq!(executor.run("conflict list").ok(), "没有冲突\n");
    let [_, stop] = rivals.clash("--irreversible");
    assert!(executor.run("conflict list").ok().contains("兜底裁决"));
    let show = format!("conflict show {}", text(&stop["conflict_id"]));
    let story = executor.run(&show).ok();
    for words in ["指令冲突（高）：阿轩 的「stop」与 若兰", "原指令不可逆"] {
        assert!(story.contains(words), "{story}");
    }
    let command = story.lines().last().unwrap().trim().strip_prefix("csb ");
    let signed = rivals.origin.run(command.unwrap());
    assert!(signed.err.contains("已签署"), "{signed:?}");
    executor.import(signed.ok());
    assert_eq!(outcome(&executor.recheck(&stop)), "admitted");
    assert!(executor.run(&show).ok().contains("阿轩 的「stop」胜出"));

    let log = executor.json(&show);
    let expected = json!({
        "id": stop["conflict_id"],
        "type": "指令冲突",
        "level": "high",
        "conflicting_agents": ["did:csb:home:agent:axuan", "did:csb:home:agent:ruolan"],
        "resolution_method": "origin",
        "decision_chain": ["severity", "origin_escalation", "origin_decision"],
        "resolved_by": rivals.origin.did,
        "archived_as_design_flaw": false,
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&log["conflict_log"][name], value, "{name}");
    }
    assert!(log["conflict_log"]["timestamp"].is_u64());
    executor.write("notices.toml", "language = \"en\"");
    assert_eq!(executor.json(&show), log);
}

#[test]
fn a_side_is_named_in_words_only_where_the_conflict_is_at_hand() {
    let rivals = in_chinese();
    let (origin, executor) = (&rivals.origin, &rivals.executor);
    let [_, stop] = rivals.clash("--irreversible");
    let id = text(&stop["conflict_id"]);
    let shown = executor.json(&format!("conflict show {id}")).to_string();
    let decide = |id: &str, side| format!("conflict decide {id} {side} --at {}", executor.did);
    origin.run(&decide(id, "停止")).fails(1, "--from");
    let with_file = |id, side| origin.feed(&(decide(id, side) + " --from -"), &shown);
    with_file(id, "删除").fails(1, text(&stop["instruction_id"]));
    let other = format!("conflict_{}", "0".repeat(32));
    with_file(&other, "停止").fails(1, "is about");
    executor.import(with_file(id, "停止").ok());
    assert_eq!(outcome(&executor.recheck(&stop)), "admitted");
}
