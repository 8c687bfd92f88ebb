//! `csb approvals`, `approve` and `decline` with no network, and what a shell host does next.

use serde_json::{Value, json};

use crate::shop::{Shop, says};
use crate::world::text;

#[test]
fn an_approval_is_carried_in_files_and_the_host_gets_the_instruction_alone() {
    let shop = Shop::new();
    let (owner, executor) = (&shop.owner, &shop.executor);
    let pending = executor.feed("admit -", shop.request("ord-7", 1200, ""));
    let waiting = shop.export();
    let id = text(&waiting["approvals"][0]["instruction_id"]);
    says(
        pending,
        1,
        &[
            "pending\n",
            &format!("csb approvals {id} --at {}", executor.did),
        ],
    );
    executor
        .run(&format!("content {id}"))
        .fails(1, "it is pending");
    assert_eq!(
        executor.json("approvals --for agent:ruolan")["approvals"],
        json!([])
    );
    executor
        .run(&format!("approve {id}"))
        .fails(1, "no rule names");

    let lines = [
        "asked by     Agent ruolan (did:csb:home:agent:ruolan)",
        "for          Origin yilan",
        "do NOT reach the agent",
        "\"please\"",
        "action       refund",
        "resource     shop/orders",
        "argument     amount = 1200",
        "argument     order = \"ord-7\"",
        "1200 from refunds (2000 in any 1day; grant may of Origin yilan)",
        "needs        the approval of Origin yilan (grant may of Origin yilan)\n",
        "nobody yet; 1 more needed [the executor's word]",
    ];
    says(owner.run("approvals --from waiting"), 0, &lines);
    let answer = owner.run(&format!("approve {id} --from waiting")).ok();
    assert_eq!(shop.standing(id), "pending");
    executor.import(answer);

    says(
        executor.run(&format!("recheck {id}")),
        0,
        &[r#"{"amount":1200,"order":"ord-7"}"#, "instruction alone"],
    );
    let alone = json!({"resource": "shop/orders", "action": "refund", "args": {"order": "ord-7", "amount": 1200}});
    assert_eq!(
        executor.json(&format!("content {id}")),
        json!([{"data": alone}])
    );
    assert_eq!(executor.run("approvals").ok(), "nothing awaits approval\n");
    executor
        .run(&format!("approvals {id}"))
        .fails(1, "does not await");
}

#[test]
fn an_id_alone_approves_only_what_was_first_shown_under_it() {
    let shop = Shop::new();
    let owner = &shop.owner;
    let id = shop.refund(600, "--jti same");
    let first = shop.export()["approvals"][0]["verified"]["hash"].clone();
    let approve = |options: &str| owner.run(&format!("approve {id} --from waiting {options}"));
    approve("").fails(1, &format!("csb approve {id} --hash {}", text(&first)));
    owner.run("approvals --from waiting").ok();
    shop.executor.import(
        owner
            .run(&format!("--json decline {id} --from waiting"))
            .ok(),
    );
    assert_eq!(shop.standing(&id), "declined");

    assert_eq!(shop.refund(1500, "--jti same"), id);
    let second = shop.export()["approvals"][0]["verified"]["hash"].clone();
    approve(&format!("--hash {}", text(&first))).fails(1, "not the request with that hash");
    says(
        owner.run("approvals --from waiting"),
        0,
        &["shown here before with another request"],
    );
    approve("").fails(1, "showed another request under that id");
    approve("--hash 9be1").fails(2, "all 32 hex digits");
    shop.executor
        .import(approve(&format!("--hash {}", text(&second))).ok());
    assert_eq!(shop.standing(&id), "admitted");
}

#[test]
fn a_request_that_does_not_verify_is_not_shown_and_cannot_be_approved() {
    let shop = Shop::new();
    let id = shop.refund(1200, "");
    let altered = shop.export().to_string().replace("please", "harmless");
    shop.world.save("altered", altered);
    let listed = says(
        shop.owner.run("approvals --from altered"),
        1,
        &["UNVERIFIED", "message_altered", "next step"],
    );
    assert!(
        ["harmless", "1200", "csb approve "]
            .iter()
            .all(|it| !listed.contains(it)),
        "{listed}"
    );
    let item = &shop.owner.run("--json approvals --from altered").json(1)["approvals"][0];
    assert_eq!(
        (&item["verified"], text(&item["refusal"]["code"])),
        (&Value::Null, "message_altered")
    );
    shop.owner
        .run(&format!("approve {id} --from altered"))
        .fails(1, "does not verify");
    shop.owner
        .run("approvals --from chain")
        .fails(1, "csb approvals --json");

    // The approver's own revocation counts, though the executor has not heard of it.
    shop.owner.run("revoke may").ok();
    says(
        shop.owner.run("approvals --from waiting"),
        1,
        &["UNVERIFIED", "revoked"],
    );
    shop.executor
        .import(shop.owner.run(&format!("decline {id} --from altered")).ok());
    assert_eq!(shop.standing(&id), "declined");
}

#[test]
fn every_argument_is_shown_whole_with_nothing_hidden_in_either_language() {
    let shop = Shop::with(&json!({"approval": {}, "text": true}));
    let long = "9".repeat(3000);
    let order = format!("订单\n\u{1b}[2J\u{202e}\u{200b}\u{3164}\u{e0041}{long}");
    let verdict = shop
        .executor
        .admit(shop.request(&order, 1200, "--irreversible"));
    let id = text(&verdict["instruction_id"]);
    // As Windows PowerShell saves it.
    let saved = format!("\u{feff}{}\r\n", shop.export());
    shop.world.save(
        "waiting",
        Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes)),
    );
    let escaped = format!(r#"order = "订单\n\u001b[2J\u202e\u200b\u3164\udb40\udc41{long}""#);
    says(
        shop.owner.run("approvals --from waiting"),
        0,
        &[
            &escaped,
            "these REACH the agent",
            "refund (cannot be undone)",
        ],
    );
    shop.owner.write("notices.toml", "language = \"zh\"");
    says(
        shop.owner.run("approvals --from waiting"),
        0,
        &[
            &escaped,
            "等待批准",
            "还需 1 人",
            "  参数         amount = 1200",
        ],
    );

    shop.executor
        .import(shop.owner.run(&format!("approve {id} --from waiting")).ok());
    assert_eq!(
        shop.executor.json(&format!("content {id}")),
        json!([{"text": "please"}])
    );
    shop.executor.run(&format!("start {id}")).ok();
    shop.executor
        .run(&format!("content {id}"))
        .fails(1, "--request");
}

#[test]
fn an_executor_that_is_an_approver_answers_in_its_own_home() {
    let shop = Shop::with(&json!({"approval": {"from": ["did:csb:home:agent:exec"]}}));
    let id = shop.refund(1200, "");
    let listed = says(shop.executor.run("approvals"), 0, &["to approve"]);
    assert!(!listed.contains("executor's word"), "{listed}");
    says(
        shop.executor.run(&format!("approve {id}")),
        0,
        &["is approved.", "admitted at execute"],
    );
}
