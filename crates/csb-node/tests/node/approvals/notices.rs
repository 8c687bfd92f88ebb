//! Who hears of a wait, and for how long.

use csb_node::{Block, Node};
use csb_push::{Kind, Notice, Priority};
use csb_sig::Constraints;
use csb_sig::rules::{Approvers, Rule};
use serde_json::json;

use super::rechecks::foreign_refund;
use super::trio;
use crate::domains::Away;
use crate::refunds::{refund_of, refund_policy};
use crate::world::*;

fn told(world: &World, recipient: &Node, kind: Kind) -> Vec<Notice> {
    let held = world.executor.poll_notices(recipient.did()).unwrap();
    let notices = held.iter().map(|held| held.notice().clone());
    notices.filter(|notice| notice.kind() == kind).collect()
}

pub(super) fn requests(world: &World, approver: &Node) -> Vec<Notice> {
    told(world, approver, Kind::ApprovalRequested)
}

#[test]
fn an_approver_with_no_channel_polls_for_the_request_and_its_commands() {
    let world = World::new();
    world.executor.add_alias("若兰", world.agent.did()).unwrap();
    let id = pending(&world.refund(&world.grant_under(refund_policy(Approvers::new())), 900));
    let notice = &requests(&world, &world.origin)[0];
    let commands =
        ["approvals", "approve", "decline"].map(|verb| format!("csb {verb} {id} --at {EXECUTOR}"));
    assert_eq!(notice.priority(), Priority::High);
    assert!(notice.text().starts_with("若兰 ") && notice.text().ends_with(&commands.join("\n  ")));
    assert_eq!(
        json!(notice.data()),
        json!({"instruction_id": id, "sender": world.agent.did(), "instruction": refund_of(900),
               "expires_at": START + DAY, "commands": commands})
    );
}

#[test]
fn an_approver_in_another_domain_polls_for_it_and_is_told_no_alias() {
    let world = World::new();
    let away = Away::trusted(&world);
    pending(&foreign_refund(&world, &away, "csb-protocol"));
    world.executor.add_alias("外援", away.agent.did()).unwrap();
    pending(&foreign_refund(&world, &away, "csb-protocol"));
    let text = requests(&world, &away.origin)[1].text().to_owned();
    assert!(
        text.starts_with("Agent mingde ") && text.contains("amount: 900"),
        "{text}"
    );
}

#[test]
fn a_private_request_has_ids_only() {
    let world = World::new();
    let private = terms(&world.agent)
        .with_audience(world.executor.did())
        .private();
    let chain = world
        .origin
        .grant(private.with_constraints(refund_policy(Approvers::new())));
    let id = pending(&world.refund(&chain.unwrap(), 900));
    let json = json!(requests(&world, &world.origin)).to_string();
    assert!(json.contains(&format!("csb approve {id}")));
    assert!(
        ["refund", "shop", "ord-7", "amount"]
            .iter()
            .all(|word| !json.contains(word))
    );
}

#[test]
fn only_those_whose_answer_is_needed_are_asked() {
    let world = World::new();
    let (approvers, chain) = trio(&world);
    let asked = || approvers.each_ref().map(|it| requests(&world, it).len());
    let id = pending(&world.refund(&chain, 900));
    assert_eq!(asked(), [1, 1, 1]);
    world.approve(&approvers[0], id).unwrap();
    assert_eq!(asked(), [0, 1, 1]);
    world.approve(&approvers[1], id).unwrap();
    assert_eq!(asked(), [0, 0, 0]);

    world
        .executor
        .block(Block::Principal(approvers[2].did().clone()))
        .unwrap();
    pending(&world.refund(&chain, 900));
    assert_eq!(asked(), [1, 1, 0]);
    world.import(world.origin.revoke(&chain).unwrap());
    assert_eq!(asked(), [0, 0, 0]);
}

#[test]
fn the_sender_hears_of_a_decline_or_an_expiry_and_a_reused_jti_asks_anew() {
    let world = World::new();
    let chain = world.grant_under(refund_policy(Approvers::new()));
    let send = || {
        world.send(
            &world.agent,
            &chain,
            world.refund_order(900).with_jti("one"),
        )
    };
    let mut ids = Vec::new();
    for declines in [true, false] {
        let id = pending(&send());
        assert_eq!(send().status(), csb_node::Status::Duplicate);
        ids.extend(requests(&world, &world.origin).iter().map(Notice::id));
        match declines {
            true => drop(world.decline(&world.origin, id).unwrap()),
            false => world.clock.advance(DAY),
        }
        world.executor.tick().unwrap();
        assert!(requests(&world, &world.origin).is_empty());
        let result = &told(&world, &world.agent, Kind::TaskResult)[0];
        assert_eq!(
            (result.priority(), &result.data()["status"]),
            (Priority::Medium, &json!("refused"))
        );
        assert!(
            world
                .executor
                .ack_notice(result.id(), world.agent.did())
                .unwrap()
        );
    }
    assert!(ids.len() == 2 && ids[0] != ids[1]);
}

#[test]
fn an_agent_and_its_sub_agents_share_one_ration() {
    let world = World::new();
    let rules = || Constraints::new().with_rule(Rule::new("post").with_approval(Approvers::new()));
    let (root, sub, other) = (
        world.grant_under(rules()),
        world.another("sub"),
        world.another("other"),
    );
    let below = world
        .agent
        .delegate(&root, terms(&sub).with_audience(world.executor.did()))
        .unwrap();
    let apart = terms(&other)
        .with_audience(world.executor.did())
        .with_constraints(rules());
    let apart = world.origin.grant(apart).unwrap();
    for (sender, chain, count) in [
        (&world.agent, &root, 19),
        (&sub, &below, 3),
        (&other, &apart, 1),
    ] {
        for _ in 0..count {
            pending(&world.send(sender, chain, world.order_to("post")));
        }
    }
    let notices = requests(&world, &world.origin);
    let high = notices.iter().filter(|it| it.priority() == Priority::High);
    assert_eq!((high.count(), notices.len()), (21, 23));
}
