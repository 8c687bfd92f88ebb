//! The message that is kept for the approvers.

use csb_envelope::{Code, Envelope, InstructionId};
use csb_node::{Node, Verdict};
use csb_sig::rules::{Approvers, Rule};
use csb_sig::{Chain, Constraints};
use serde_json::{Value, json};

use super::trio;
use crate::durability::{on_disk, restart};
use crate::refunds::refund_policy;
use crate::world::*;

/// A grant under which any `post` needs approval, and its text reaches the host.
fn posting(world: &World) -> Chain {
    let rule = Rule::new("post")
        .with_text()
        .with_approval(Approvers::new());
    world.grant_under(Constraints::new().with_rule(rule))
}

fn post(world: &World, chain: &Chain, text: &str) -> Verdict {
    world.send(&world.agent, chain, world.order_to("post").with_text(text))
}

fn pages(world: &World, approver: Option<&Node>) -> Vec<Vec<InstructionId>> {
    let (mut pages, mut after) = (Vec::new(), None);
    loop {
        let (page, next) = world
            .executor
            .approvals()
            .waiting(approver.map(Node::did), after)
            .unwrap();
        pages.push(page.iter().map(|it| it.instruction_id).collect());
        after = next;
        if after.is_none() {
            return pages;
        }
    }
}

#[test]
fn a_large_message_is_encrypted_on_disk_and_comes_back_whole() {
    let (mut world, home) = on_disk();
    let (chain, secret) = (posting(&world), "DE89370400440532013000");
    let text = secret.repeat((3 << 20) / secret.len());
    let id = pending(&post(&world, &chain, &text));
    let (mut folders, mut bytes) = (vec![home.path().to_owned()], 0);
    while let Some(folder) = folders.pop() {
        for path in std::fs::read_dir(folder)
            .unwrap()
            .map(|it| it.unwrap().path())
        {
            if path.is_dir() {
                folders.push(path);
                continue;
            }
            let content = std::fs::read(&path).unwrap();
            assert!(
                !String::from_utf8_lossy(&content).contains(secret),
                "{path:?}"
            );
            bytes += content.len();
        }
    }
    assert!(bytes > text.len());

    restart(&mut world, &home);
    world.approve(&world.origin, id).unwrap();
    assert!(
        world
            .executor
            .recheck(id)
            .admitted()
            .unwrap()
            .text()
            .ends_with(&text)
    );
}

#[test]
fn only_what_is_signed_is_kept() {
    let world = World::new();
    let order = world
        .order_to("post")
        .with_task_id("task-7")
        .with_context_id("context-9");
    let message = world.agent.instruct(&posting(&world), order).unwrap();
    let mut body: Value = serde_json::from_slice(message.as_ref()).unwrap();
    let inner = ["/params/message", "/message"]
        .into_iter()
        .find(|it| body.pointer(it).is_some());
    body.pointer_mut(inner.unwrap()).unwrap()["metadata"]["note"] = json!("unsigned words");
    let id = pending(&world.executor.admit(body.to_string()));

    let request = world.executor.approvals().find(id).unwrap().unwrap();
    assert!(!request.message.contains("unsigned words"));
    let kept = Envelope::parse(request.message.as_bytes()).unwrap();
    assert_eq!(
        (kept.task_id(), kept.context_id()),
        (Some("task-7"), Some("context-9"))
    );
    assert_eq!(kept.parts(), message.envelope().parts());
    world.approve(&world.origin, id).unwrap();
}

#[test]
fn an_executor_cannot_misdescribe_a_request() {
    let world = World::new();
    let chain = posting(&world);
    let [id, other] = ["pay 10", "pay 20"].map(|text| pending(&post(&world, &chain, text)));
    world.approval(&world.origin, id);
    let request = world.executor.approvals().find(id).unwrap().unwrap();
    let (mut reworded, mut renamed) = (request.clone(), request.clone());
    reworded.message = request.message.replace("pay 10", "pay 1");
    renamed.instruction_id = other;
    for lie in [reworded, renamed] {
        assert_eq!(
            world.origin.approvals().verify(&lie).unwrap_err().code(),
            Code::MessageAltered
        );
    }
}

#[test]
fn the_senders_text_is_shown_to_approvers_and_reaches_the_host_only_under_text() {
    let world = World::new();
    let text = "请更新协议 🌸";
    let refunds = world.grant_under(refund_policy(Approvers::new()));
    let verdicts = [
        world.refund(&refunds, 900),
        world.send(&world.agent, &posting(&world), world.order_to("post")),
    ];
    for (verdict, has_text) in verdicts.iter().zip([false, true]) {
        let id = pending(verdict);
        assert!(
            world
                .executor
                .approvals()
                .find(id)
                .unwrap()
                .unwrap()
                .message
                .contains(text)
        );
        world.approve(&world.origin, id).unwrap();
        let given = || {
            world
                .executor
                .recheck(id)
                .admitted()
                .unwrap()
                .text()
                .contains(text)
        };
        assert_eq!(given(), has_text);
        world.executor.start(id).unwrap();
        assert!(!given());
    }
}

#[test]
fn a_senders_room_comes_back_when_a_message_is_settled_or_started() {
    let world = World::with_config("[quotas]\nkept_messages = 1\nkept_bytes = 20000");
    let chain = posting(&world);
    refused(&post(&world, &chain, &"x".repeat(20_000)), Code::RateLimit);
    let ends: [fn(&World, InstructionId); 4] = [
        |world, id| drop(world.decline(&world.origin, id).unwrap()),
        |world, _| world.clock.advance(DAY),
        |world, id| {
            world.approve(&world.origin, id).unwrap();
            world.executor.start(id).unwrap();
        },
        |world, id| {
            world.approve(&world.origin, id).unwrap();
            world.clock.advance(DAY);
        },
    ];
    for end in ends {
        let id = pending(&post(&world, &chain, "one"));
        refused(&post(&world, &chain, "two"), Code::RateLimit);
        end(&world, id);
    }
    pending(&post(&world, &chain, "three"));

    // What needs no approval is not kept, and a refusal holds no amount.
    let refunds = world.grant_under(refund_policy(Approvers::new()));
    refused(&world.refund(&refunds, 900), Code::RateLimit);
    admitted(&world.refund(&refunds, 500));
    assert_eq!(world.left(&refunds), "1500");
}

#[test]
fn each_approver_pages_through_what_names_it() {
    let world = World::new();
    let (([a, b, _], refunds), chain) = (trio(&world), posting(&world));
    let posts = Vec::from_iter((0..101).map(|_| pending(&post(&world, &chain, "hi"))));
    let refund = pending(&world.refund(&refunds, 900));
    assert_eq!(
        pages(&world, Some(&world.origin)),
        [&posts[..100], &posts[100..]]
    );
    assert_eq!(
        pages(&world, None).concat(),
        [&posts[..], &[refund]].concat()
    );
    assert_eq!(pages(&world, Some(&world.agent)).concat(), []);
    for approver in [&a, &b] {
        assert_eq!(pages(&world, Some(&a)), [[refund]]);
        world.approve(approver, refund).unwrap();
    }
    assert_eq!(pages(&world, Some(&a)).concat(), []);
}
