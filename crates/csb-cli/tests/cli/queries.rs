//! `csb memory`, as people who read the protocol in Chinese use it.

use crate::world::{World, items};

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
