//! Unsigned v0.8 messages.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::world::{Run, World, items, outcome, sample, text};

const PEER: &str = "若兰 🌸";

/// The community module's request, dated now.
fn request() -> Value {
    let mut request: Value = serde_json::from_str(&sample("v0.8/a2a-tasks-send.json")).unwrap();
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_millis();
    request["params"]["authority"]["issued_at"] = json!(now);
    request["params"]["authority"]["expires_at"] = json!(now + 600_000);
    request
}

#[test]
fn an_unsigned_message_needs_the_list_the_mode_and_the_hosts_word() {
    let world = World::new();
    let executor = world.init("home:agent:exec");
    let admit_from = |peer: &str, request: &Value| {
        let mut command = executor.command("--json admit - --from");
        Run::of(command.arg(peer), request.to_string()).verdict()
    };
    let imported = executor.import(sample("v0.8/delegations.json"));
    assert!(
        text(&imported["warnings"][0]).contains("grantee"),
        "{imported}"
    );
    assert_eq!(outcome(&admit_from(PEER, &request())), "unsigned");

    executor.run_with("legacy allow", &[" 若兰 🌸 "]).ok();
    assert_eq!(executor.json("legacy list")["peers"], json!([PEER]));
    assert_eq!(outcome(&executor.admit(request().to_string())), "unsigned");
    assert_eq!(outcome(&admit_from("墨丘", &request())), "unsigned");
    let verdict = admit_from(PEER, &request());
    assert_eq!(
        (outcome(&verdict), text(&verdict["level"])),
        ("admitted", "execute")
    );

    let mut wider = request();
    wider["params"]["authority"]["scope"] = json!(["csb-protocol", "billing"]);
    assert_eq!(outcome(&admit_from(PEER, &wider)), "scope_violation");

    executor.run_with("legacy deny", &[PEER]).ok();
    assert_eq!(outcome(&admit_from(PEER, &request())), "unsigned");
}

#[test]
fn an_entry_can_be_forgotten() {
    let world = World::new();
    let executor = world.init("home:agent:exec");
    executor.import(sample("v0.8/delegations.json"));
    let count = || items(&executor.json("legacy list")["entries"]).len();
    let before = count();
    executor.run_with("legacy forget", &[PEER]).ok();
    assert_eq!(count(), before - 1);
    executor
        .run_with("legacy forget", &[PEER])
        .fails(1, "csb legacy list");
    executor
        .run_with("legacy allow", &[" "])
        .fails(2, "peer's name");
}
