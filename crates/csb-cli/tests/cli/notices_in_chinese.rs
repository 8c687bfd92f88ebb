//! An Origin who reads Chinese follows a conflict's notice to its end.

use crate::conflicts::Rivals;
use crate::world::{outcome, text};

#[test]
fn a_conflicts_notice_names_the_agents_and_its_command_settles_it() {
    let rivals = Rivals::new();
    let (executor, origin) = (&rivals.executor, &rivals.origin);
    executor.write("notices.toml", "language = 'ZH'");
    assert_eq!(executor.run("notices").ok().trim(), "没有通知");
    executor.run(&format!("alias 一澜 {}", origin.did)).ok();
    executor.run("alias 阿轩 did:csb:home:agent:axuan").ok();
    let [_, pending] = rivals.clash("--irreversible");

    let list = executor.run("notices --for 一澜").ok();
    let headline = "委托冲突：阿轩（stop）vs Agent ruolan（continue），需 Origin 裁决。";
    for words in ["接收方", "高", "委托冲突通知", "一澜", "待投递", headline] {
        assert!(list.contains(words), "{list}");
    }
    let id = executor.json("notices --for 一澜")[0]["id"].clone();
    let shown = executor.run(&format!("notices show {}", text(&id))).ok();
    let mut lines = shown
        .lines()
        .skip_while(|line| *line != "支持 阿轩（stop）：");
    let command = lines.nth(1).unwrap().strip_prefix("  csb ").unwrap();
    executor.import(origin.run(command).ok());
    assert_eq!(outcome(&executor.recheck(&pending)), "admitted");

    let ack = format!("notices ack {}", text(&id));
    assert_eq!(executor.run(&ack).ok().trim(), "已确认 1 条通知");
    executor.run(&ack).fails(1, "没有待投递的通知");
    // An agent cannot decide, so it is given no command.
    let hers = executor.json("notices --for 阿轩").to_string();
    assert!(
        hers.contains(headline) && !hers.contains("conflict decide"),
        "{hers}"
    );
}
