//! Things that happen at one instant, late, or out of order.

use csb_envelope::{Code, Instruction, Level, Scope};
use csb_mem::EventKind;
use csb_node::{HostEventKind, ManualClock, Node, Report, Status};
use csb_sig::{Chain, Order};

use crate::domains::{Away, rule};
use crate::durability::{on_disk, restart};
use crate::world::*;

#[test]
fn an_instruction_that_expires_while_it_waits_for_the_lock_is_refused() {
    let (world, clock) = (World::new(), ManualClock::new(START));
    let (reader, step) = (clock.clone(), secs(2));
    let slow = move || {
        let now = csb_node::Clock::now(&reader);
        reader.advance(step);
        now
    };
    let executor = Node::builder()
        .with_clock(slow)
        .in_memory(EXECUTOR)
        .unwrap();
    clock.set(START);
    executor.pin(&world.origin.document().unwrap()).unwrap();
    let order = world.order().with_lifetime(secs(1));
    let message = world.origin.instruct(&Chain::new(), order).unwrap();
    clock.set(START);
    refused(&executor.admit(message), Code::Expired);
}

#[test]
fn a_request_is_as_old_as_it_was_when_it_began_to_arrive() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    let (slow, stale) = (world.message(&chain), world.message(&chain));
    world.clock.advance(secs(7));
    let signed_meanwhile = world.message(&chain);
    admitted(&world.executor.admit_since(START, &slow));
    admitted(&world.executor.admit_since(START, signed_meanwhile));
    refused(&world.executor.admit_since(START, slow), Code::Replayed);
    let late = world.executor.admit_since(START + secs(6), stale);
    refused(&late, Code::ClockSkew);
}

#[test]
fn a_jti_is_spent_for_as_long_as_its_grant_lives() {
    let (mut world, home) = on_disk();
    let send = |world: &World, chain: &Chain, text| {
        let order = world.order().with_jti("daily").with_text(text);
        world.send(&world.agent, chain, order)
    };
    let chain = world.grant(&world.agent);
    let id = admitted(&send(&world, &chain, "a"));
    world.executor.finish(id, Report::completed()).unwrap();
    for wait in [secs(75 * 60), secs(600), HOUR * 22] {
        world.clock.advance(wait);
        let retry = send(&world, &chain, "a");
        assert_eq!(
            (
                retry.first_status(),
                retry.instruction_id(),
                retry.principals().len()
            ),
            (Some(Status::Admitted), Some(id), 2)
        );
        refused(&send(&world, &chain, "b"), Code::Malformed);
        restart(&mut world, &home);
    }
    world.clock.advance(HOUR);
    admitted(&send(&world, &world.grant(&world.agent), "b"));
}

#[test]
fn an_origins_own_jti_is_spent_for_as_long_as_its_key_lives() {
    let world = World::new();
    let send = || world.send(&world.origin, &Chain::new(), world.order().with_jti("once"));
    admitted(&send());
    for _ in 0..3 {
        world.clock.advance(DAY * 29);
        assert_eq!(send().status(), Status::Duplicate);
    }
}

#[test]
fn no_quota_frees_a_jti() {
    let world = World::with_config("[quotas]\ninstructions = 1\nspent_ids = 2");
    let chain = world.grant(&world.agent);
    let send = |jti| world.send(&world.agent, &chain, world.order().with_jti(jti));
    for jti in ["a", "b", "c"] {
        admitted(&send(jti));
        world.clock.advance(secs(600));
    }
    refused(&send("d"), Code::RateLimit);
    assert_eq!(send("a").status(), Status::Duplicate);
}

#[test]
fn declining_a_mapping_counts_at_the_very_date_of_its_confirmation() {
    let world = World::new();
    let away = Away::trusted(&world);
    let [admin, ops]: [Scope; 2] = ["admin", "ops"].map(|name| name.parse().unwrap());
    let yes = world
        .origin
        .confirm_mapping(None, &away.domain, &admin, &ops)
        .unwrap();
    let no = world
        .origin
        .decline_mapping(None, &away.domain, &admin)
        .unwrap();
    world.import(&yes);
    let running = admitted(&away.send(&world, "admin"));
    world.import(&no);
    assert_eq!(world.take_events(), [(HostEventKind::Revoked, running)]);

    refused(&away.send(&world, "admin"), Code::ScopeViolation);
    for again in [yes, no] {
        assert!(!world.executor.import(again.as_str()).unwrap().changed());
    }
    assert_eq!(world.take_events(), []);
}

#[test]
fn waiting_for_a_mapping_does_not_make_an_instruction_the_newer() {
    let (mut world, home) = on_disk();
    let away = Away::trusted(&world);
    let rules = [
        rule("slow", "docs", "allow", false),
        rule("fast", "docs", "allow", true),
    ];
    away.map(&world, serde_json::json!(rules));
    let send = |scope, action| {
        let order = Order::new(world.executor.did(), scopes(scope), Level::Execute)
            .with_text("go")
            .with_instruction(Instruction::new("repo", action).unwrap());
        world.send(&away.agent, &away.chain, order)
    };
    let earlier = pending(&send("slow", "continue"));
    let later = admitted(&send("fast", "stop"));

    restart(&mut world, &home);
    let [slow, docs]: [Scope; 2] = ["slow", "docs"].map(|name| name.parse().unwrap());
    world.import(
        world
            .origin
            .confirm_mapping(None, &away.domain, &slow, &docs)
            .unwrap(),
    );
    assert_eq!(world.take_events(), [(HostEventKind::Refused, earlier)]);
    refused(&world.executor.recheck(earlier), Code::ConflictLost);
    admitted(&world.executor.recheck(later));
}

#[test]
fn a_public_record_does_not_name_a_private_neighbour() {
    let world = World::new();
    let private = world.origin.grant(terms(&world.agent).private()).unwrap();
    let hidden = admitted(&world.send(&world.agent, &private, world.order_to("update")));
    admitted(&world.send(
        &world.agent,
        &world.grant(&world.agent),
        world.order_to("read"),
    ));
    let public = events_of(&world.executor, EventKind::Admitted)
        .pop()
        .unwrap();
    assert!(
        !serde_json::json!(public.detail)
            .to_string()
            .contains(&hidden.to_string())
    );
}

#[test]
fn refusals_are_tallied_after_the_clock_steps_back() {
    let world = World::new();
    world.clock.advance(DAY * 30);
    refused(&world.executor.admit("{"), Code::Malformed);
    world.clock.set(START + DAY * 30 - secs(3));
    world.executor.tick().unwrap();
    assert_eq!(events_of(&world.executor, EventKind::Tally).len(), 0);

    world.clock.set(START);
    refused(&world.executor.admit("{"), Code::Malformed);
    world.clock.advance(secs(60));
    let next = world.executor.tick().unwrap();
    assert_eq!(events_of(&world.executor, EventKind::Tally).len(), 2);
    assert_eq!(next, START + secs(60 + 600));
}

#[test]
fn a_newcomer_that_ended_with_its_key_displaces_nobody() {
    let (mut world, home) = on_disk();
    let (rival, above) = (world.another("rival"), world.another("above"));
    let long = |action| world.order_to(action).with_lifetime(DAY * 3);
    let lasting = |holder| {
        world
            .origin
            .grant(terms(holder).with_lifetime(DAY * 3).can_delegate())
            .unwrap()
    };
    let under = above
        .delegate(&lasting(&above), terms(&rival).with_lifetime(DAY * 3))
        .unwrap();
    let bystander = admitted(&world.send(&rival, &under, long("continue")));
    let brief = long("continue").with_lifetime(DAY * 2);
    admitted(&world.send(&rival, &lasting(&rival), brief));
    let newcomer = pending(&world.send(&world.agent, &lasting(&world.agent), long("stop")));
    world.import(world.agent.rotate_key().unwrap().announcement().unwrap());

    restart(&mut world, &home);
    let conflict = world.executor.conflicts().unwrap().remove(0);
    assert_eq!(conflict.newcomer().expires_at(), START + DAY);
    // One late tick sees both the newcomer's end and its rival's.
    world.clock.advance(DAY * 2);
    admitted(&world.executor.recheck(bystander));
    refused(&world.executor.recheck(newcomer), Code::Expired);
}

#[test]
fn a_conflict_shows_when_its_incumbent_now_ends() {
    let world = World::new();
    let rival = world.another("rival");
    let send = |sender, action| {
        let chain = world
            .origin
            .grant(terms(sender).with_lifetime(DAY * 3))
            .unwrap();
        world.send(
            sender,
            &chain,
            world.order_to(action).with_lifetime(DAY * 3),
        )
    };
    admitted(&send(&rival, "continue"));
    let newcomer = pending(&send(&world.agent, "stop"));
    world.import(rival.rotate_key().unwrap().announcement().unwrap());
    let conflict = world.executor.conflicts().unwrap().remove(0);
    let incumbent = conflict.incumbents().next().unwrap();
    assert_eq!(incumbent.expires_at(), START + DAY);
    world.clock.advance(DAY);
    admitted(&world.executor.recheck(newcomer));
}
