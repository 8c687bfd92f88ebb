//! What did my agents do: one entry for each piece of work.

use std::time::Duration;

use csb_envelope::{Code, Instruction};
use csb_mem::{Bundle, TrustedKeys};
use csb_node::{Intake, Report, Submission};
use serde_json::{Value, json};

use crate::world::*;

fn all(page: &Page, query: Value) -> Value {
    page.all("timeline", query).into()
}

#[test]
fn work_below_a_grant_has_its_sender_its_text_its_amount_and_its_end() {
    let world = World::new();
    let a = world.serve_with("a", "memory.keep_text = true");
    let root = world.grant_payments(&a.node);
    let child = world
        .ruolan
        .delegate(&root, terms(&world.mingde, "bank"))
        .unwrap();
    let [paid, failed] = [400, 30].map(|amount| pay(&world.mingde, &child, &a.node, amount));
    a.node
        .finish(paid, Report::completed().with_answer("Sent"))
        .unwrap();
    a.node
        .finish(failed, Report::failed("no such account"))
        .unwrap();
    pay(&world.mingde, &child, &a.node, 9000);
    submit(
        &world.ruolan,
        &world.grant(&world.ruolan, "docs"),
        &a.node,
        "edit",
    );

    let page = world.console([a.named()]);
    let work = all(&page, json!({"under": reference(&root)}));
    assert_eq!(
        each(&work, "/outcome"),
        json!(["refused", "failed", "completed"])
    );
    assert_eq!(
        each(&work, "/sender"),
        json!([world.mingde.did(); 3].to_vec())
    );
    assert_eq!(each(&work, "/charges/0/amount"), json!([null, "30", "400"]));
    assert_eq!(
        each(&work, "/text/asked"),
        json!([null, "Invoice 30", "Invoice 400"])
    );
    assert_eq!(
        (&work[0]["code"], &work[1]["reason"]),
        (&json!("over_budget"), &json!("no such account"))
    );

    let line = json!({"executor": a.node.did(), "grant": work[2]["grant"], "instruction_id": paid});
    let bundle: Bundle = page.call("evidence", line).to_string().parse().unwrap();
    let parties = [&world.origin, &world.ruolan, &world.mingde, &a.node];
    let keys = parties.iter().fold(TrustedKeys::new(), |keys, it| {
        keys.with_document(&it.document().unwrap())
    });
    let shown = bundle.verify(&keys).unwrap().instructions;
    assert_eq!(
        Vec::from_iter(shown.iter().map(|it| it.instruction_id)),
        [paid]
    );
}

#[test]
fn each_attempt_has_one_entry_with_its_true_end() {
    let world = World::new();
    let (a, chain) = (world.serve("a"), world.grant(&world.ruolan, "docs"));
    let order = |action| {
        order(&chain, &a.node, Instruction::new(action, "write").unwrap()).with_jti(action)
    };
    let admit = |action| {
        send(&world.ruolan, &chain, &a.node, order(action))
            .instruction_id()
            .unwrap()
    };
    let mut intake = Intake::new("agent");
    intake.danger_any_scope = true;
    let guard = |action| {
        let message = world.ruolan.instruct(&chain, order(action)).unwrap();
        a.node
            .jobs()
            .admit(
                &intake,
                message.envelope(),
                Submission::new(a.node.now(), ""),
            )
            .1
            .unwrap()
    };

    a.node
        .finish(admit("again"), Report::not_acted("no line"))
        .unwrap();
    a.node.finish(admit("again"), Report::completed()).unwrap();
    admit("again");
    let [late, cut, silent] = ["late", "cut", "silent"].map(guard);
    let unstarted = admit("unstarted");
    a.node
        .import(world.origin.revoke(&chain).unwrap().as_str())
        .unwrap();
    a.node
        .jobs()
        .finish(&late, None, Report::completed(), None)
        .unwrap();
    a.node
        .jobs()
        .finish(&cut, None, Report::failed("its stream broke"), None)
        .unwrap();

    let page = world.console([a.named()]);
    let work = all(&page, json!({}));
    assert_eq!(
        each(&work, "/asked/resource"),
        json!(["unstarted", "silent", "cut", "late", "again", "again"])
    );
    assert_eq!(
        each(&work, "/outcome"),
        json!([
            "stop_unconfirmed",
            "stop_unconfirmed",
            "stopped",
            "completed",
            "completed",
            "not_acted"
        ])
    );
    assert_eq!(
        each(&work, "/code"),
        json!(["revoked", "revoked", "revoked", "revoked", null, null])
    );
    assert_eq!(
        each(
            &all(&page, json!({"only": "unconfirmed"})),
            "/instruction_id"
        ),
        json!([unstarted, silent.id()])
    );
    assert_eq!(
        all(&page, json!({"only": "stopped"}))
            .as_array()
            .unwrap()
            .len(),
        3
    );
}

#[test]
fn the_last_use_that_fails_is_failed_and_its_grant_is_used_up() {
    let world = World::new();
    let a = world.serve("a");
    let chain = world
        .origin
        .grant(
            terms(&world.ruolan, "docs")
                .with_audience(a.node.did())
                .with_max_uses(1),
        )
        .unwrap();
    let id = instruct(&world.ruolan, &chain, &a.node, "edit")
        .instruction_id()
        .unwrap();
    a.node.finish(id, Report::failed("disk full")).unwrap();

    let page = world.console([a.named()]);
    assert_eq!(each(&all(&page, json!({})), "/outcome"), json!(["failed"]));
    assert_eq!(all(&page, json!({"only": "completed"})), json!([]));
    assert_eq!(page.all("grants", json!({}))[0]["ended"], "used_up");
    let entries = a
        .node
        .recall(world.origin.did())
        .unwrap()
        .entries(&Default::default())
        .unwrap();
    assert!(
        entries.items[0].content.ends_with("is used up."),
        "{}",
        entries.items[0].content
    );
}

#[test]
fn history_outlasts_its_grants_in_pages_across_executors_with_repeats_folded() {
    let world = World::new();
    let (executors, root) = (
        [world.serve("a"), world.serve("b")],
        world.grant(&world.ruolan, "docs"),
    );
    let child = world
        .ruolan
        .delegate(&root, terms(&world.mingde, "docs"))
        .unwrap();
    let first_day = world.origin.now();
    for number in 0..41 {
        world.clock.advance(Duration::from_secs(1));
        submit(
            &world.mingde,
            &child,
            &executors[usize::from(number % 5 == 0)].node,
            &format!("edit-{number}"),
        );
    }
    world.clock.advance(Duration::from_secs(3600));
    executors[0]
        .node
        .import(world.origin.revoke(&root).unwrap().as_str())
        .unwrap();
    for _ in 0..105 {
        assert_eq!(
            instruct(&world.mingde, &child, &executors[0].node, "retry").code(),
            Some(Code::Revoked)
        );
    }
    world.clock.advance(Duration::from_secs(3 * 86_400));

    let page = world.console(executors.iter().map(Served::named));
    let work = page.all("timeline", json!({"agent": world.mingde.did()}));
    assert_eq!(
        (&work[0]["repeats"], &work[0]["asked"]["action"]),
        (&json!(105), &json!("retry"))
    );
    let actions = Vec::from_iter((0..41).rev().map(|number| format!("edit-{number}")));
    assert_eq!(each(&work[1..].into(), "/asked/action"), json!(actions));
    let early = json!({"from": first_day, "until": first_day + Duration::from_secs(7), "agent": world.ruolan.did()});
    assert_eq!(page.all("timeline", early).len(), 7);
}

#[test]
fn a_try_at_the_wrong_executor_or_under_anothers_grant_is_shown_under_its_agent() {
    let world = World::new();
    let (a, b) = (world.serve("a"), world.serve("b"));
    let (own, anothers) = (
        world.grant(&world.mingde, "docs"),
        world.grant(&world.ruolan, "docs"),
    );
    let asked = |chain| order(chain, &a.node, Instruction::new("rollout", "edit").unwrap());
    assert_eq!(
        b.node
            .admit(world.mingde.instruct(&own, asked(&own)).unwrap())
            .code(),
        Some(Code::WrongAudience)
    );
    world.clock.advance(Duration::from_secs(1));
    let mut stolen = world
        .mingde
        .instruct(&own, asked(&own))
        .unwrap()
        .to_string();
    stolen = stolen.replace(
        own.last().unwrap().as_str(),
        anothers.last().unwrap().as_str(),
    );
    let code = a.node.admit(stolen).code().unwrap();

    let page = world.console([a.named(), b.named()]);
    let work = all(&page, json!({"agent": world.mingde.did()}));
    assert_eq!(each(&work, "/code"), json!([code, "wrong_audience"]));
    assert_eq!(all(&page, json!({"agent": world.ruolan.did()})), json!([]));
}

#[test]
fn another_origins_work_shows_no_content_and_its_private_work_nothing() {
    let world = World::new();
    let (a, other) = (
        world.serve_with("a", "memory.keep_text = true"),
        world.node("home:origin:other"),
    );
    pin(&a.node, &[&other]);
    for terms in [
        terms(&world.ruolan, "bank"),
        terms(&world.ruolan, "bank").private(),
    ] {
        pay(&world.ruolan, &other.grant(terms).unwrap(), &a.node, 777);
    }
    let page = world.console([a.named()]);
    let work = all(&page, json!({}));
    assert_eq!(each(&work, "/is_withheld"), json!([true]));
    assert_eq!(
        (&work[0]["asked"]["args"], &work[0]["text"]),
        (&json!([]), &Value::Null)
    );
    assert_eq!(page.all("grants", json!({})).len(), 0);
    let line = json!({"executor": a.node.did(), "grant": work[0]["grant"], "instruction_id": work[0]["instruction_id"]});
    assert!(page.refused("evidence", line).contains("that you may read"));
}

#[test]
fn work_that_expires_with_no_report_is_not_called_stopped() {
    let world = World::new();
    let a = world.serve("a");
    submit(
        &world.ruolan,
        &world.grant(&world.ruolan, "docs"),
        &a.node,
        "edit",
    );
    world.clock.advance(Duration::from_secs(3600));
    a.node.tick().unwrap();
    let work = all(&world.console([a.named()]), json!({"only": "open"}));
    assert_eq!(each(&work, "/outcome"), json!(["unreported"]));
}
