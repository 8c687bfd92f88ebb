//! With `keep_text`, the owner can later read what was asked and answered.

use std::time::Duration;

use csb_envelope::{Carrier, Part};
use csb_node::{Config, KeptText, Report};
use csb_server::Upstream;
use csb_sig::rules::Approvers;
use serde_json::{Value, json};

use crate::refunds::policy;
use crate::world::{World, rpc, verdict};

fn keeping(more: &str) -> World {
    let config: Config = format!("memory.keep_text = true\n{more}").parse().unwrap();
    World::configured(Some(config), |server, guard, url| {
        server.with_upstream(Upstream::new(url).unwrap(), guard)
    })
}

fn text(world: &World, jti: &str) -> Value {
    let (status, text) = world.get(
        &format!("/v1/instruction/{}/text", world.id(jti)),
        Some(&world.origin),
    );
    if status == 404 { Value::Null } else { text }
}

#[test]
fn nothing_is_kept_by_default() {
    let world = World::proxy();
    world.call(&world.sign(world.order("Fix it").with_jti("one")));
    assert_eq!(text(&world, "one"), Value::Null);
}

#[test]
fn the_chain_and_the_origin_read_what_was_said_and_nobody_else_does() {
    let world = keeping("");
    let order = world
        .order("修好它")
        .with_part(Part::raw(b"abc").with_filename("a.png"));
    world.call(&world.sign(order.with_jti("one")));
    let kept = text(&world, "one");
    assert_eq!(
        (&kept["asked"], &kept["answered"]),
        (&json!("修好它\n[file: a.png]"), &json!("The work\nDone."))
    );
    let readers = [
        &world.sender,
        &world.executor,
        &world.meet("home:agent:stranger"),
        &world.meet("home:origin:other"),
    ];
    let reads = |reader: &csb_node::Node| {
        world
            .executor
            .view(reader.did())
            .text(world.id("one"))
            .unwrap()
            .is_some()
    };
    assert_eq!(readers.map(reads), [true, true, false, false]);
    for file in std::fs::read_dir(world.home.path()).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(!bytes.windows(8).any(|it| it == b"The work"));
    }
}

#[test]
fn answers_are_kept_from_streams_messages_and_other_hosts() {
    let world = keeping("");
    let events = world.stream(
        &world.sign(
            world
                .order("Fix it")
                .with_jti("stream")
                .with_carrier(Carrier::A2a10Stream),
        ),
    );
    world.agent.finish();
    assert_eq!(events.count(), 2);
    world.call(&world.sign(world.order("chat").with_jti("chat")));
    _ = world
        .executor
        .admit(world.sign(world.order("Hi").with_jti("own")).to_string());
    world
        .executor
        .finish(world.id("own"), Report::completed().with_output("By hand"))
        .unwrap();
    let answers = ["stream", "chat", "own"].map(|jti| text(&world, jti)["answered"].take());
    assert!(answers[0].as_str().unwrap().ends_with("Done."));
    assert_eq!(answers[1..], ["Hello", "By hand"]);
}

#[test]
fn a_task_that_says_nothing_has_no_answer() {
    let world = keeping("");
    world.call(&world.sign(world.order("fail").with_jti("one")));
    let kept = text(&world, "one");
    assert_eq!(
        (&kept["asked"], &kept["answered"]),
        (&json!("fail"), &Value::Null)
    );
}

#[test]
fn text_that_the_agent_never_got_is_marked() {
    let world = keeping("").under(policy(Approvers::new()));
    world.call(&world.sign(world.refund_order(5).with_jti("one")));
    let kept = text(&world, "one");
    assert_eq!(
        (&kept["asked"], &kept["instruction_only"]),
        (&json!("Refund everything"), &json!(true))
    );
}

#[test]
fn each_text_and_all_together_are_bounded() {
    let world = keeping("quotas.text_bytes = 150_000");
    for jti in ["one", "two", "three"] {
        world.call(&world.sign(world.order(&"长".repeat(30_000)).with_jti(jti)));
    }
    let kept = text(&world, "three");
    assert_eq!(
        (kept["asked"].as_str().unwrap().len(), &kept["is_cut"]),
        (KeptText::MAX_BYTES - 1, &json!(true))
    );
    assert_eq!(
        ["one", "two"].map(|jti| text(&world, jti).is_null()),
        [true, false]
    );
}

#[test]
fn retention_erases_the_text_and_the_job_and_frees_no_conversation() {
    let world = keeping("memory.retention = '2d'");
    world.call(&world.sign(world.order("Fix it").with_jti("one")));
    for (hours, is_kept) in [(47, true), (26, false)] {
        world.clock.advance(Duration::from_secs(hours * 3600));
        world.executor.erase_due().unwrap();
        assert_eq!(text(&world, "one").is_object(), is_kept);
        assert_eq!(
            world
                .executor
                .jobs()
                .find(world.id("one"))
                .unwrap()
                .is_some(),
            is_kept
        );
        assert_eq!(
            world.call_as(&world.sender, &rpc("GetTask", json!({"id": "t1"})))["result"]
                .is_object(),
            is_kept
        );
    }
    let stranger = world.meet("home:agent:stranger");
    let answer = world.call(&world.sign_as(&stranger, world.order("Hi").with_context_id("c1")));
    assert_eq!(verdict(&answer)["code"], "wrong_holder");
}
