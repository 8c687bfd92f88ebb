//! What may they do: the grants, and what is left of them.

use std::collections::BTreeSet;
use std::time::Duration;

use csb_envelope::Code;
use csb_node::Block;
use serde_json::{Value, json};

use crate::world::*;

fn all(page: &Page, query: Value) -> Value {
    page.all("grants", query).into()
}

#[test]
fn a_sub_grant_is_bound_by_its_parent_and_can_be_revoked_alone() {
    let world = World::new();
    let a = world.serve("a");
    let root = world.grant_payments(&a.node);
    let child = world
        .ruolan
        .delegate(&root, terms(&world.mingde, "bank").can_delegate())
        .unwrap();
    let grandchild = world
        .mingde
        .delegate(&child, terms(&world.ruolan, "bank"))
        .unwrap();
    pay(&world.ruolan, &grandchild, &a.node, 400);
    let page = world.console([a.named()]);

    let shown = page
        .all("grants", json!({"named": reference(&child)}))
        .remove(0);
    let rules = shown["above"][0]["terms"]["rules"].to_string();
    assert!(
        rules.contains("from 1 to 500") && !rules.contains("did:"),
        "{rules}"
    );
    assert_eq!(
        shown["places"][0]["standing"]["balances"][0]["left"],
        "1600"
    );
    let below = all(&page, json!({"below": reference(&child)}));
    assert_eq!(
        each(&below, "/is_verified"),
        json!([false]),
        "the home has not pinned mingde"
    );

    page.arrivals(&page.revoke(&child), "/has_arrived", json!([true]));
    let held = all(
        &page,
        json!({"agent": world.ruolan.did(), "with_ended": true}),
    );
    let ended = BTreeSet::from_iter(held.as_array().unwrap().iter().map(|it| {
        (
            it["principals"].as_array().unwrap().len(),
            it["ended"].as_str(),
        )
    }));
    assert_eq!(
        ended,
        BTreeSet::from([(2, None), (3, Some("revoked")), (4, Some("revoked"))])
    );
    assert_eq!(
        a.node.recheck(pay(&world.ruolan, &root, &a.node, 1)).code(),
        None::<Code>
    );
}

#[test]
fn what_is_left_outlasts_a_launch_with_the_executor_down() {
    let world = World::new();
    let a = world.serve("a");
    let limited = terms(&world.ruolan, "docs")
        .with_audience(a.node.did())
        .with_max_uses(3);
    let (chain, page) = (
        world.origin.grant(limited).unwrap(),
        world.console([a.named()]),
    );
    for spent in 1..=3 {
        submit(&world.ruolan, &chain, &a.node, "edit");
        page.until("grants", json!({"language": "en"}), |it| {
            it["items"][0]["places"][0]["standing"]["uses"] == spent
        });
    }
    drop(page);
    a.forge(502, "");
    let grant = world
        .console([a.named()])
        .all("grants", json!({}))
        .remove(0);
    assert_eq!(
        (&grant["ended"], &grant["places"][0]["is_old"]),
        (&json!("used_up"), &json!(true))
    );
}

#[test]
fn a_grant_says_why_it_cannot_work_at_an_executor_that_has_never_seen_it() {
    let world = World::new();
    let (a, stranger) = (world.serve("a"), world.node("home:agent:stranger"));
    a.node
        .block(Block::Principal(world.mingde.did().clone()))
        .unwrap();
    for holder in [&stranger, &world.mingde, &world.ruolan] {
        world.clock.advance(Duration::from_secs(1));
        world.grant(holder, "docs");
    }
    let grants = all(&world.console([a.named()]), json!({}));
    assert_eq!(
        each(&grants, "/places/0/standing/obstacle"),
        json!([null, "blocked", "unknown_holder"])
    );
}

#[test]
fn a_private_grant_is_not_shown_to_an_executor_that_it_does_not_name() {
    let world = World::new();
    let a = world.serve("a");
    world
        .origin
        .grant(terms(&world.ruolan, "docs").private())
        .unwrap();
    assert_eq!(
        each(&all(&world.console([a.named()]), json!({})), "/places"),
        json!([[]])
    );
}

#[test]
fn an_agents_filter_is_exact_and_has_all_that_it_passed_on() {
    let world = World::new();
    let (a, bot) = (world.serve("a"), world.node("home:agent:bot-1"));
    pin(&a.node, &[&bot]);
    let root = world.grant(&bot, "docs");
    world.grant(&world.node("home:agent:bot-10"), "docs");
    submit(
        &world.mingde,
        &bot.delegate(&root, terms(&world.mingde, "docs")).unwrap(),
        &a.node,
        "edit",
    );
    let grants = all(&world.console([a.named()]), json!({"agent": bot.did()}));
    assert_eq!(
        each(&grants, "/terms/holder"),
        json!([bot.did(), world.mingde.did()])
    );
}

#[test]
fn many_sub_grants_fold_under_their_parent_and_are_all_reachable() {
    let world = World::new();
    let (a, root) = (world.serve("a"), world.grant(&world.ruolan, "docs"));
    let order = csb_sig::Order::new(
        a.node.did(),
        root.last().unwrap().scopes().clone(),
        csb_envelope::Level::Inform,
    );
    for _ in 0..1050 {
        let child = world
            .ruolan
            .delegate(&root, terms(&world.mingde, "docs"))
            .unwrap();
        assert_eq!(
            send(&world.mingde, &child, &a.node, order.clone()).refusal(),
            None
        );
    }
    let page = world.console([a.named()]);
    assert_eq!(page.all("grants", json!({})).len(), 1);
    let below = page.all("grants", json!({"below": reference(&root)}));
    assert_eq!(
        BTreeSet::from_iter(below.iter().map(|it| it["digest"].to_string())).len(),
        1050
    );
}
