//! The rows of `docs/samples/README.md`.

use csb_envelope::Code;
use csb_node::{ManualClock, Node};
use serde_json::json;

use crate::world::{EXECUTOR, START, refused, sample};

fn executor() -> Node {
    let node = Node::builder()
        .with_clock(ManualClock::new(START))
        .in_memory(EXECUTOR)
        .unwrap();
    for name in ["yilan", "ruolan", "axuan", "owner", "mingde"] {
        node.pin(&sample(&format!("signed/{name}.did.json")).parse().unwrap())
            .unwrap();
    }
    node
}

#[test]
fn the_local_message_is_admitted_once() {
    let node = executor();
    let verdict = node.admit(sample("signed/local.json"));
    let mut shown = json!(verdict);
    shown
        .as_object_mut()
        .unwrap()
        .retain(|name, _| !["reason", "next_step", "instruction_id"].contains(&name.as_str()));
    let expected = json!({
        "status": "admitted", "level": "execute", "scope": ["docs"], "code": null, "audit_id": "log_9",
        "grantor": "did:csb:home:origin:yilan",
        "chain": ["did:csb:home:origin:yilan", "did:csb:home:agent:ruolan", "did:csb:home:agent:axuan"],
        "cross_domain": false, "sandbox": null, "expires_at": 1_800_000_600_000_u64,
        "instruction": {"resource": "repo/docs/intro", "action": "update"},
    });
    assert_eq!(shown, expected);
    assert_eq!(verdict.admitted().unwrap().text(), "请更新协议 🌸");
    refused(&node.admit(sample("signed/local.json")), Code::Replayed);
}

#[test]
fn a_revocation_that_comes_first_ends_the_descendant() {
    let node = executor();
    node.import(&sample("signed/revocation.jwt")).unwrap();
    refused(&node.admit(sample("signed/local.json")), Code::Revoked);
}

#[test]
fn the_foreign_message_needs_a_declaration() {
    let verdict = executor().admit(sample("signed/foreign.json"));
    refused(&verdict, Code::TrustInsufficient);
    assert!(verdict.is_cross_domain());

    let node = executor();
    node.import(&sample("signed/mapping.json")).unwrap();
    node.import(&sample("signed/declaration.json")).unwrap();
    let verdict = json!(node.admit(sample("signed/foreign.json")));
    let got =
        ["status", "level", "scope", "cross_domain", "sandbox"].map(|name| verdict[name].clone());
    assert_eq!(
        json!(got),
        json!([
            "admitted",
            "request",
            ["protocol-management"],
            true,
            "isolated"
        ])
    );
}

#[test]
fn v08_messages_are_unsigned_or_malformed() {
    let node = executor();
    for name in [
        "a2a-tasks-send",
        "no-message-no-sender",
        "null-delegation-id",
        "text",
    ] {
        refused(
            &node.admit(sample(&format!("v0.8/{name}.json"))),
            Code::Unsigned,
        );
    }
    for name in ["unknown-level", "nested-scope-array"] {
        refused(
            &node.admit(sample(&format!("v0.8/{name}.json"))),
            Code::Malformed,
        );
    }
}

#[test]
fn what_the_official_clients_send_is_unsigned() {
    let node = executor();
    for client in [
        "js-0.3.14-wire-0.3",
        "js-1.3.0-wire-0.3",
        "js-1.3.0-wire-1.0",
        "python-0.3.26-wire-0.3",
        "python-1.4.1-wire-0.3",
        "python-1.4.1-wire-1.0",
    ] {
        refused(
            &node.admit(sample(&format!("a2a/{client}.json"))),
            Code::Unsigned,
        );
    }
}
