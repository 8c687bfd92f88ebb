//! `csb inspect` says grants and approvals in plain words.

use std::time::Duration;

use csb::rules::{Approvers, Budget, Check, Rule};
use csb::sig::{Identity, Policy};
use csb::{Chain, Constraints, Instruction, Level, Order, Scopes, SecretKey, Terms, Timestamp};
use serde_json::json;

use crate::world::{World, text};

const NOW: Timestamp = Timestamp::from_secs(1_800_000_000);
const SHOP: &str = "did:csb:acme:agent:shop";

fn identity(name: &str) -> Identity {
    let did = format!("did:csb:acme:{name}").parse().unwrap();
    Identity::new(did, SecretKey::from_bytes(&[7; 32]))
}

fn scopes() -> Scopes {
    Scopes::new(["orders"]).unwrap()
}

fn terms(holder: &str, constraints: Constraints) -> Terms {
    Terms::new(identity(holder).did(), scopes(), Level::Execute)
        .with_id(holder.replace(':', "-"))
        .with_audience(identity("agent:shop").did().clone())
        .with_constraints(constraints)
        .can_delegate()
}

fn chain() -> Chain {
    let refund = Rule::new("refund")
        .with_arg("amount", Check::new().min(1).max(500))
        .spending("refunds", "amount")
        .with_approval(Approvers::new());
    let refunds = Constraints::new().with_rule(refund).with_budget(
        "refunds",
        Budget::new(2000).per(Duration::from_secs(86_400)),
    );
    let root = Chain::grant(
        &identity("origin:owner"),
        &terms("agent:desk", refunds),
        NOW,
    );
    let child = terms("agent:intern", Constraints::new().max("args.amount", 50));
    (root.unwrap())
        .delegate(&identity("agent:desk"), &child, &Policy::default(), NOW)
        .unwrap()
}

fn request(words: &str) -> csb::Message {
    let refund = Instruction::new("orders", "refund").unwrap();
    Order::new(&SHOP.parse().unwrap(), scopes(), Level::Execute)
        .with_text(words)
        .with_instruction(refund.with_arg("amount", 5))
        .sign(&identity("agent:intern"), &chain(), NOW)
        .unwrap()
}

#[test]
fn each_grant_of_a_chain_or_request_is_said_with_no_home() {
    let world = World::new();
    let nobody = world.home("nobody");
    let expected = r#"

Grant 1, "agent-desk", to did:csb:acme:agent:desk:
  Rule 1: May "refund" on any resource when amount is from 1 to 500. It takes amount from the budget "refunds". It waits for approval by the grant's issuer.
  The budget "refunds": at most 2000 in any 24 hours, shared with sub-agents, counted at did:csb:acme:agent:shop.
  The first rule that fits decides. Whatever fits no rule is refused.

Grant 2, "agent-intern", to did:csb:acme:agent:intern:
  An instruction passes only when amount is at most 50.
  Nothing else is checked, not even the message's own text.
"#;
    // A grant that the sender only quotes is not its authority.
    let request = request(chain().last().unwrap().as_str()).to_string();
    for (file, grants) in [(chain().to_string(), ""), (request, "/authority/grants")] {
        let shown = nobody.feed("inspect -", &file).ok();
        assert!(shown.ends_with(expected), "{shown}");
        assert_eq!(shown.matches("\nGrant ").count(), 2, "{shown}");
        let opened = nobody.feed("--json inspect -", &file).json(0);
        assert_eq!(
            opened.pointer(grants).unwrap()[1]["in_words"][0],
            "An instruction passes only when amount is at most 50."
        );
    }
    assert!(!nobody.path.exists());
}

#[test]
fn the_home_lends_its_language_and_aliases_and_the_flag_comes_first() {
    let world = World::new();
    let (home, shop) = (
        world.init("acme:origin:owner"),
        world.init("acme:agent:shop"),
    );
    home.pin(&shop);
    home.run(&format!("alias 小店 {SHOP}")).ok();
    home.write("config.toml", "language = \"zh\"");
    world.save("grant", chain().grants()[0].as_str());
    assert_eq!(
        home.json("inspect grant")["in_words"][1],
        r#"预算 "refunds"：任意连续 24 小时内最多 2000，与下级智能体共用，由 "小店" 记账。"#
    );
    assert!(
        home.run("inspect grant --lang en")
            .ok()
            .contains("counted at \"小店\".")
    );
    let shown = world.home("nobody").run("inspect grant --lang zh").ok();
    assert!(shown.contains("\n授权 1（\"agent-desk\"）"), "{shown}");
    home.run("inspect grant --lang fr")
        .fails(2, "not a language");

    home.write("config.toml", "language = ");
    assert!(home.run("inspect grant").ok().contains("Rule 1: May"));
}

#[test]
fn an_approval_and_a_decline_are_told_apart() {
    let world = World::new();
    let nobody = world.home("nobody");
    let (owner, message) = (identity("origin:owner"), request("Please"));
    let (id, shop) = (message.id(), SHOP.parse().unwrap());
    let waiting = csb::ApprovalRequest::new(id, &shop, NOW, message.to_string());
    let mut directory = csb::sig::Directory::new(shop.domain(), Policy::default());
    for name in ["origin:owner", "agent:desk", "agent:intern"] {
        directory.pin(&identity(name).document(), NOW);
    }
    let approval = waiting
        .verify(&directory, NOW)
        .unwrap()
        .approve(&owner, NOW);
    for (token, verb, chinese) in [
        (approval.unwrap(), "approves", "批准了"),
        (waiting.decline(&owner, NOW).unwrap(), "declines", "拒绝了"),
    ] {
        let said = format!(
            "{} {verb} the instruction {id}, which waits at {SHOP}.",
            owner.did()
        );
        let shown = nobody.feed("inspect -", token.as_str()).ok();
        assert!(shown.starts_with("approval (not verified)\n"), "{shown}");
        assert!(shown.ends_with(&format!("  {said}\n")), "{shown}");
        let opened = |line| nobody.feed(line, token.as_str()).json(0);
        assert_eq!(opened("--json inspect -")["in_words"], json!([said]));
        assert!(text(&opened("--json inspect - --lang zh")["in_words"][0]).contains(chinese));
    }
}
