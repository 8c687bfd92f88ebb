//! `csb memory`, as people who read the protocol in Chinese use it.

use crate::world::{World, items, text};

#[test]
fn a_display_name_finds_all_that_happens_under_its_grant() {
    let (_world, origin, sender, executor) = World::with_trio();
    let chain = origin.grant(&sender, "--name 白芷🌿");
    executor.admit(sender.instruct(&executor, &chain, ""));
    origin.feed("revoke --chain -", &chain).ok();
    for (home, events) in [
        (&origin, ["revoked", "created"]),
        (&executor, ["executed", "created"]),
    ] {
        let page = home.json("memory list --grantee 白芷");
        let found = items(&page["items"]).iter();
        assert_eq!(
            Vec::from_iter(found.map(|it| &it["metadata"]["event"])),
            events
        );
    }
}

#[test]
fn memory_is_asked_with_display_names_and_chinese_words() {
    let world = World::new();
    let origin = world.init("home:origin:suqing");
    let grant = "grant did:csb:home:agent:baizhi --scope 账目 --name";
    origin.run_with(grant, &["白芷 🌿"]).ok();
    for (filter, count) in [
        ("--grantor origin:suqing --grantee 白芷 --status 活跃", 1),
        ("--status 已撤销", 0),
        ("--status ACTIVE --event 委托创建 --from 1h", 1),
        ("--to 1h", 0),
    ] {
        let page = origin.json(&format!("memory list --tag delegation {filter}"));
        assert_eq!(items(&page["items"]).len(), count, "{filter}");
    }
    let hits = origin.json("memory search 白芷在财务组有哪些权限？");
    assert_eq!(hits[0]["metadata"]["delegation_type"], "范围委托");
}

#[test]
fn a_scope_is_found_as_it_is_stored_and_a_list_that_finds_nothing_gets_advice() {
    let world = World::new();
    let origin = world.init("home:origin:suqing");
    let grant = r#"grant did:csb:home:agent:baizhi --scope "账目，报表" --scope "books*""#;
    origin.run(&format!("{grant} --scope a,b")).ok();
    for option in ["--scope", "--covering"] {
        for scope in ["账目，报表", "books*"] {
            let found = origin.run(&format!("memory list {option} {scope}"));
            assert!(
                found.out.contains(scope) && found.err.is_empty(),
                "{found:?}"
            );
        }
    }
    for asks in ["list", "delegations", "stats", "search baizhi"] {
        let run = origin.run(&format!("memory {asks} --scope a,b"));
        run.warns("repeat --scope");
    }
    origin.run("audit log --scope a,b").warns("repeat --scope");
    assert_eq!(origin.run("memory list --scope c").err, "");
    let page = origin.json("memory list --scope a --scope b");
    assert_eq!(items(&page["items"]).len(), 1);
}

#[test]
fn headings_and_statuses_are_in_the_language_of_the_entries() {
    let world = World::new();
    let origin = world.init("home:origin:suqing");
    origin
        .run("grant did:csb:home:agent:baizhi --scope 账目")
        .ok();
    let stats = origin.json("memory stats");
    let entry = origin.json("memory list")["items"][0].clone();
    let show = format!("memory show {}", text(&entry["id"]));
    let id = text(&entry["metadata"]["delegation_id"]);
    let (delegation, trail) = (
        format!("memory delegation {id}"),
        format!("audit trail {id}"),
    );
    origin.write("config.toml", "language = 'zh'");
    for (line, chinese, english) in [
        ("memory list", "状态 活跃", "STATUS active"),
        ("memory list --status 已撤销", "没有记忆条目", "entries"),
        ("memory search 账目", "得分 活跃", "SCORE active"),
        (
            "memory delegations",
            "范围 执行级 活跃",
            "SCOPE execute active",
        ),
        (
            "memory stats",
            "数量 已过期 公热 委托创建",
            "COUNT expired hot_public created",
        ),
        (
            &show,
            "状态 活跃 决策 公热",
            "status active decision hot_public",
        ),
        (&delegation, "级别 执行级 活跃", "level execute active"),
        (&trail, "记录 内容", "RECORD WHAT"),
    ] {
        for (option, said, unsaid) in [("", chinese, english), (" --lang en", english, chinese)] {
            let out = origin.run(&format!("{line}{option}")).ok();
            let has = |word| out.split([' ', '\n', ',', '，']).any(|it| it == word);
            assert!(said.split(' ').all(has), "{out}");
            assert!(!unsaid.split(' ').any(has), "{out}");
        }
    }
    assert_eq!(origin.json("memory stats"), stats);
}
