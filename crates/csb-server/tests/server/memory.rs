//! The routes of §7.2 and §7.4, and why a verdict was given.

use csb_envelope::{Instruction, InstructionId, Level, Scopes};
use csb_node::Node;
use csb_sig::{Chain, Order, Terms};
use serde_json::{Value, json};

use crate::world::{World, terms};

fn column(page: &Value, pointer: &str) -> Vec<Value> {
    let items = page["items"].as_array().unwrap_or_else(|| panic!("{page}"));
    items
        .iter()
        .map(|item| item.pointer(pointer).unwrap().clone())
        .collect()
}

fn admit_under(world: &World, chain: &Chain) -> Value {
    let message = world.sender.instruct(chain, world.order("Fix it")).unwrap();
    world.post("/v1/admit", None, message).1
}

#[test]
fn the_protocols_own_queries_are_answered() {
    let world = World::alone();
    world
        .executor
        .add_alias("若兰", world.sender.did())
        .unwrap();
    admit_under(&world, &world.chain);
    let get = |path: &str| world.get(path, Some(&world.sender)).1;
    let (id, ruolan) = (world.chain.last().unwrap().id(), "%E8%8B%A5%E5%85%B0");

    let all = column(&get("/v1/memory?tag=delegation"), "/id");
    assert!(!all.is_empty());
    for (filter, is_met) in [
        ("grantor=yilan", true),
        (&format!("grantee={ruolan}"), true),
        ("grantee=yilan", false),
        ("scope=docs", true),
        ("scope=billing", false),
        ("from=1800000000000&to=2027-01-15T16:00:00+08:00", true),
        ("from=1800000000001", false),
        ("q=docs", true),
        ("q=zebra", false),
    ] {
        let found = column(&get(&format!("/v1/memory?tag=delegation&{filter}")), "/id");
        assert_eq!(found.len(), if is_met { all.len() } else { 0 }, "{filter}");
    }
    assert_eq!(
        get(&format!("/v1/memory/{}", all[0].as_str().unwrap()))["id"],
        all[0]
    );
    let active = format!("/v1/delegation?grantee={ruolan}&status=active");
    assert_eq!(column(&get(&active), "/delegation_id"), [id]);

    world.revoke();
    assert_eq!(get(&active)["items"], json!([]));
    assert_eq!(get(&format!("/v1/delegation/{id}"))["status"], "revoked");
    assert_eq!(get("/v1/delegation/stats")["by_status"]["revoked"], 1);
    let first = get(&format!("/v1/delegation/{id}/audit?limit=2"));
    assert_eq!(column(&first, "/event/kind"), ["granted", "admitted"]);
    let rest = get(&format!(
        "/v1/delegation/{id}/audit?cursor={}",
        first["next"].as_str().unwrap()
    ));
    assert!(column(&rest, "/event/kind").contains(&json!("revoked")));
}

#[test]
fn a_delegation_lists_its_conflicts() {
    let world = World::alone();
    let (_, verdict) = world.post("/v1/admit", None, world.contested());
    let path = format!(
        "/v1/delegation/{}/conflicts",
        world.chain.last().unwrap().id()
    );
    let (_, page) = world.get(&path, Some(&world.origin));
    assert_eq!(
        column(&page, "/event/detail/conflict_id").first(),
        Some(&verdict["conflict_id"])
    );
}

#[test]
fn a_mistaken_query_is_refused_rather_than_widened() {
    let world = World::alone();
    for query in [
        "grantie=x",
        "status=alive",
        "limit=0",
        "limit=x",
        "from=today",
        "cursor=9",
        "q=a&q=b",
    ] {
        let (status, answer) = world.get(&format!("/v1/memory?{query}"), Some(&world.origin));
        assert_eq!(
            (status, &answer["error"]["code"]),
            (400, &json!("malformed")),
            "{query}"
        );
    }
}

#[test]
fn a_verdict_is_explained_by_its_record_and_its_grants() {
    let world = World::alone();
    world.revoke();
    let verdict = admit_under(&world, &world.chain);
    let path = format!("/v1/verdict/{}", verdict["audit_id"].as_str().unwrap());
    let (_, why) = world.get(&path, Some(&world.sender));
    assert_eq!(
        why["record"]["event"]["detail"]["reason"],
        verdict["reason"]
    );
    assert_eq!(why["grants"][0]["status"], "revoked");
    assert_eq!(why["timeline"], json!([why["record"]]));
}

#[test]
fn what_a_seal_hides_looks_absent_on_every_route() {
    let world = World::alone();
    let chain = world.origin.grant(terms(&world.sender).private()).unwrap();
    let (verdict, id) = (admit_under(&world, &chain), chain.last().unwrap().id());
    let paths = [
        format!("/v1/delegation/{id}"),
        format!("/v1/delegation/{id}/audit"),
        format!("/v1/delegation/{id}/conflicts"),
        format!("/v1/verdict/{}", verdict["audit_id"].as_str().unwrap()),
        format!(
            "/v1/instruction/{}",
            verdict["instruction_id"].as_str().unwrap()
        ),
    ];
    let check = |reader: &Node, may_read: bool| {
        let get = |path: &str| world.get(path, Some(reader));
        for path in &paths {
            assert_eq!(
                get(path).0,
                if may_read { 200 } else { 404 },
                "{path} for {}",
                reader.did()
            );
        }
        for path in ["/v1/memory", "/v1/memory?q=docs", "/v1/delegation"] {
            assert_eq!(get(path).1["items"] != json!([]), may_read, "{path}");
        }
        assert_eq!(
            get("/v1/delegation/stats").1["delegations"],
            u8::from(may_read)
        );
    };
    for party in [&world.origin, &world.sender, &world.executor] {
        check(party, true);
    }
    for other in [
        "home:agent:stranger",
        "home:origin:other",
        "away:origin:owner",
    ] {
        check(&world.meet(other), false);
    }
}

#[test]
fn the_events_of_a_private_delegation_are_sealed_too() {
    let world = World::alone();
    let chain = world.origin.grant(terms(&world.sender).private()).unwrap();
    admit_under(&world, &chain);
    world.post("/v1/import", None, world.origin.revoke(&chain).unwrap());
    let events = |reader| world.get("/v1/events", Some(reader)).1;
    let event = &events(&world.executor)[0];
    assert_eq!(&events(&world.origin)[0], event);
    let other = world.meet("home:origin:other");
    assert_eq!(events(&other), json!([]));

    let path = format!("/v1/events/{}/ack", event["id"]);
    let was_waiting = |host| world.post(&path, Some(host), "").1["was_waiting"].clone();
    assert_eq!([&other, &world.origin].map(was_waiting), [false, true]);
}

#[test]
fn an_origin_cannot_start_or_finish_what_a_seal_hides() {
    let world = World::alone();
    let other = world.meet("home:origin:other");
    let chain = world.origin.grant(terms(&world.sender).private()).unwrap();
    let id = InstructionId::new(world.sender.did(), "sealed");
    let report = |host| {
        ["start", "finish"].map(|step| {
            let path = format!("/v1/instruction/{id}/{step}");
            world.post(&path, Some(host), json!({"outcome": "completed"}))
        })
    };
    let absent = report(&other);
    let order = world.order("Fix it").with_jti("sealed");
    world.post(
        "/v1/admit",
        None,
        world.sender.instruct(&chain, order).unwrap(),
    );
    assert_eq!(report(&other), absent);
    assert_eq!(report(&world.origin).map(|(status, _)| status), [200, 200]);
}

#[test]
fn a_private_design_flaw_is_for_readers_of_every_side() {
    for (is_private, has_one_origin, expected) in [
        (false, false, [true, true, true]),
        (true, true, [true, true, false]),
        (true, false, [true, false, false]),
    ] {
        let world = World::alone();
        let (other, rival) = (
            world.meet("home:origin:other"),
            world.meet("home:agent:rival"),
        );
        let second = if has_one_origin {
            &world.origin
        } else {
            &other
        };
        for (origin, holder, scope, action) in [
            (&world.origin, &world.sender, "hr", "start"),
            (second, &rival, "pay", "stop"),
        ] {
            let scopes = Scopes::new([scope]).unwrap();
            let terms = Terms::new(holder.did(), scopes.clone(), Level::Execute);
            let chain = origin.grant(if is_private { terms.private() } else { terms });
            let order = Order::new(world.executor.did(), scopes, Level::Execute)
                .with_text(action)
                .with_instruction(Instruction::new("merger", action).unwrap());
            world.post(
                "/v1/admit",
                None,
                holder.instruct(&chain.unwrap(), order).unwrap(),
            );
        }
        let sees_flaw = |reader| {
            let events = world.get("/v1/events", Some(reader)).1;
            events.to_string().contains("design_flaw")
        };
        assert_eq!(
            [&world.executor, &world.origin, &other].map(sees_flaw),
            expected
        );
    }
}

#[test]
fn no_route_gives_a_stranger_anothers_arguments() {
    let world = World::alone();
    let (stranger, other) = (
        world.meet("home:agent:stranger"),
        world.meet("home:origin:other"),
    );
    let set = |account: &str| {
        let instruction = Instruction::new("payee", "set").unwrap();
        world
            .order("Pay")
            .with_instruction(instruction.with_arg("account", account))
    };
    let verdict = world
        .post("/v1/admit", None, world.sign(set("6222-0001")))
        .1;
    let rival = world
        .post("/v1/admit", None, world.sign_as(&stranger, set("own")))
        .1;
    assert_eq!(rival["status"], "pending");
    let text = |name: &str| verdict[name].as_str().unwrap();
    let grant = world.chain.last().unwrap();
    let paths = [
        format!("/v1/verdict/{}", text("audit_id")),
        format!("/v1/instruction/{}", text("instruction_id")),
        format!("/v1/delegation/{}/audit", grant.id()),
        format!("/v1/delegation/{}/conflicts", grant.id()),
        format!(
            "/v1/origin/trail?issuer={}&delegation_id={}",
            grant.issuer(),
            grant.id()
        ),
        "/v1/origin".into(),
        "/v1/memory".into(),
        "/v1/memory?q=payee".into(),
        "/v1/events".into(),
        "/v1/notices".into(),
    ];
    for path in paths {
        let sees = |caller| {
            world
                .get(&path, Some(caller))
                .1
                .to_string()
                .contains("6222-0001")
        };
        assert_eq!(
            [&world.origin, &stranger, &other].map(sees),
            [true, false, false],
            "{path}"
        );
    }
}
