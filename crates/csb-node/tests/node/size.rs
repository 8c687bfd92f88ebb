//! Large states: work is done in batches, answers are right meanwhile, and reading waits for no writer.

use std::collections::BTreeSet;
use std::path::Path;

use csb_envelope::{Code, Instruction, InstructionId, Level};
use csb_mem::EventKind;
use csb_node::{Block, DelegationStatus, Error, HostEventKind, Node, Report};
use csb_sig::{Chain, Terms};
use serde_json::json;
use tempfile::TempDir;

use crate::world::*;

/// More than the call that begins a review will finish.
pub(crate) const CROWD: usize = 1700;

fn on_disk(home: &Path) -> World {
    World::around(|builder| builder.create(home, EXECUTOR).unwrap())
}

pub(crate) fn crowd(
    world: &World,
    sender: &Node,
    chain: &Chain,
    count: usize,
) -> Vec<InstructionId> {
    let admit = |_| admitted(&world.send(sender, chain, world.order()));
    (0..count).map(admit).collect()
}

pub(crate) fn stopped(node: &Node) -> Vec<InstructionId> {
    let records = events_of(node, EventKind::Stopped).into_iter();
    records.filter_map(|event| event.instruction_id).collect()
}

#[test]
fn a_large_revocation_holds_at_once_and_its_stops_follow_in_batches() {
    let home = TempDir::new().unwrap();
    let mut world = on_disk(home.path());
    let (worker, rival) = (world.another("worker"), world.another("rival"));
    let root = terms(&world.agent).can_delegate();
    let root = world.origin.grant(root).unwrap();
    let mut ids = crowd(&world, &world.agent, &root, CROWD);
    let narrower = Terms::new(worker.did(), scopes("docs"), Level::Execute);
    let below = world.agent.delegate(&root, narrower).unwrap();
    let [last, incumbent] = [world.order(), world.order_to("continue")]
        .map(|order| admitted(&world.send(&worker, &below, order)));
    ids.extend([last, incumbent]);

    world.import(world.origin.revoke(&root).unwrap());

    let recorded = stopped(&world.executor).len();
    assert!((1..CROWD).contains(&recorded), "{recorded}");
    // The rest is in the store, and not in the process that took the revocation.
    world.executor = world.builder().open(home.path()).unwrap();
    let grants = world.executor.delegations().unwrap();
    let statuses: Vec<_> = grants.iter().map(|known| known.status()).collect();
    assert_eq!(statuses, [DelegationStatus::Revoked; 2]);
    refused(&world.executor.recheck(last), Code::Revoked);
    refused(&world.send(&worker, &below, world.order()), Code::Revoked);
    assert!(!stopped(&world.executor).contains(&incumbent));

    // The incumbent has no authority, so it meets no conflict and wins none.
    let verdict = world.send(&rival, &world.grant(&rival), world.order_to("stop"));
    admitted(&verdict);
    assert_eq!(verdict.conflict_id(), None);

    let mut recorded = stopped(&world.executor);
    recorded.sort();
    ids.sort();
    assert_eq!(recorded, ids);
    let (mut told, mut after) = (BTreeSet::new(), None);
    loop {
        let (page, next) = world.executor.events_after(after, 600).unwrap();
        assert!(page.iter().all(|it| it.kind() == HostEventKind::Revoked));
        told.extend(page.iter().filter_map(|event| event.instruction_id()));
        after = next;
        if after.is_none() {
            break;
        }
    }
    assert_eq!(Vec::from_iter(told), ids);
    assert_eq!(events_of(&world.executor, EventKind::Revoked).len(), 2);
}

#[test]
fn a_block_that_is_lifted_at_once_has_still_stopped_everything() {
    let world = World::new();
    let ids = crowd(&world, &world.agent, &world.grant(&world.agent), CROWD);
    let block = Block::Principal(world.agent.did().clone());

    world.executor.block(block.clone()).unwrap();
    assert!(stopped(&world.executor).len() < CROWD);
    world.executor.unblock(&block).unwrap();

    assert_eq!(stopped(&world.executor), ids);
}

#[test]
fn instructions_that_expire_together_are_ended_a_batch_at_a_time() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    let ids = crowd(&world, &world.agent, &chain, 100);
    for id in &ids {
        world.executor.start(*id).unwrap();
    }
    world.clock.advance(secs(601));

    admitted(&world.executor.admit(world.message(&chain)));
    assert!((1..=8).contains(&stopped(&world.executor).len()));
    refused(&world.executor.recheck(ids[99]), Code::Expired);

    assert!(world.executor.tick().unwrap() > world.executor.now());
    assert_eq!(stopped(&world.executor).len(), 100);
}

#[test]
fn grants_come_in_pages() {
    let world = World::new();
    let issue = |_| world.grant(&world.agent).last().unwrap().digest();
    let issued: Vec<_> = (0..5).map(issue).collect();

    let (first, next) = world.origin.delegations_after(None, 3).unwrap();
    let (rest, end) = world.origin.delegations_after(next, 2).unwrap();

    let listed = first.iter().chain(&rest).map(|it| it.grant().digest());
    assert_eq!((Vec::from_iter(listed), end), (issued, None));
}

#[test]
fn reading_and_refusing_junk_need_no_write_lock() {
    let home = TempDir::new().unwrap();
    let world = on_disk(home.path());
    let (chain, node) = (world.grant(&world.agent), &world.executor);
    let asked = Instruction::new("repo/docs", "edit").unwrap();
    let id = admitted(&world.send(&world.agent, &chain, world.order().with_instruction(asked)));
    admitted(&world.send(&world.agent, &chain, world.order().with_lifetime(secs(1))));
    let stranger = world
        .builder()
        .in_memory("did:csb:home:origin:who")
        .unwrap();
    let strangers = stranger.instruct(&Chain::new(), world.order()).unwrap();
    let revocation = world.origin.revoke(&chain).unwrap().to_string();
    let (signed, _) = revocation.rsplit_once('.').unwrap();
    let forged = format!("{signed}.{}", "A".repeat(86));
    // A timer is due as well.
    world.clock.advance(secs(2));

    let writer = rusqlite::Connection::open(home.path().join("csb.db")).unwrap();
    writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(node.events().unwrap().is_empty());
    assert_eq!(node.view(node.did()).delegations().unwrap().len(), 1);
    assert!(node.conflicts().unwrap().is_empty() && node.domains().unwrap().is_empty());
    node.notices().unwrap();
    admitted(&node.recheck(id));
    admitted(&node.recheck_all(&[id]).unwrap()[0]);
    refused(&node.admit("junk"), Code::Malformed);
    refused(&node.admit(strangers), Code::UnknownKey);
    assert!(matches!(
        node.import_signed(&forged),
        Err(Error::Refused(_))
    ));
    drop(writer);

    // The refusals are still counted, even by a process that then ends.
    let (reopened, clock) = (world.builder(), world.clock.clone());
    drop(world);
    clock.advance(secs(61));
    let node = reopened.open(home.path()).unwrap();
    node.tick().unwrap();
    let tally = events_of(&node, EventKind::Tally).pop().unwrap();
    assert_eq!(
        tally.detail["counts"],
        json!({"malformed": 1, "unknown_key": 1})
    );
}

#[test]
fn a_principal_that_is_pinned_again_at_once_has_still_lost_every_instruction() {
    let world = World::new();
    let ids = crowd(&world, &world.agent, &world.grant(&world.agent), CROWD);

    world.executor.unpin(world.agent.did()).unwrap();
    world.pin(&world.agent);

    assert_eq!(stopped(&world.executor), ids);
}

#[test]
fn what_expires_or_finishes_before_its_review_is_still_recorded_as_revoked() {
    let world = World::new();
    let worker = world.another("worker");
    let root = world
        .origin
        .grant(terms(&world.agent).can_delegate())
        .unwrap();
    let mut ids = crowd(&world, &world.agent, &root, CROWD);
    let brief = terms(&worker).with_lifetime(secs(300));
    let brief = world.agent.delegate(&root, brief).unwrap();
    ids.extend(crowd(&world, &worker, &brief, 1));
    let once = terms(&worker)
        .with_audience(world.executor.did())
        .with_max_uses(1);
    let once = world.agent.delegate(&root, once).unwrap();
    let last = crowd(&world, &worker, &once, 1)[0];
    ids.push(last);

    world.import(world.origin.revoke(&root).unwrap());
    world.executor.finish(last, Report::completed()).unwrap();
    world.clock.advance(secs(601));
    world.executor.tick().unwrap();

    assert_eq!(stopped(&world.executor).len(), ids.len());
    let ends = events_of(&world.executor, EventKind::Revoked);
    assert_eq!(ends.len(), 3);
    assert!(ends.iter().all(|end| end.tokens == ends[0].tokens));
}

#[test]
fn a_revoked_newcomer_is_not_ruled_on_while_its_review_is_unfinished() {
    let world = World::new();
    let (holder, chain) = (world.another("holder"), world.grant(&world.agent));
    let holders = world.grant(&holder);
    let set = |value: u8| {
        let asked = Instruction::new("repo/docs", "set").unwrap();
        world
            .order()
            .with_instruction(asked.with_arg("value", value).irreversible())
    };
    let incumbent = admitted(&world.send(&holder, &holders, set(1)));
    crowd(&world, &world.agent, &chain, CROWD);
    let waiter = pending(&world.send(&world.agent, &chain, set(2)));

    world.import(world.origin.revoke(&chain).unwrap());
    world
        .executor
        .finish(incumbent, Report::completed())
        .unwrap();
    let about_waiter = |kind| {
        let records = events_of(&world.executor, kind).into_iter();
        records
            .filter(|it| it.instruction_id == Some(waiter))
            .count()
    };
    assert_eq!(about_waiter(EventKind::Conflict), 1);

    world.executor.tick().unwrap();
    refused(&world.executor.recheck(waiter), Code::Revoked);
    assert_eq!(about_waiter(EventKind::Admitted), 0);
}

#[test]
fn a_brief_leap_leaves_no_instruction_live_outside_the_arbiter() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    let order = |number: usize, action| {
        let asked = Instruction::new(&format!("repo/{number}"), action).unwrap();
        world.order().with_instruction(asked)
    };
    for number in 0..20 {
        admitted(&world.send(&world.agent, &chain, order(number, "continue")));
    }

    world.clock.advance(HOUR);
    world.executor.ack_event(0).unwrap();
    world.clock.set(START + secs(1));

    for number in 0..20 {
        let verdict = world.send(&world.agent, &chain, order(number, "stop"));
        assert!(verdict.conflict_id().is_some(), "{number}: {verdict}");
    }
}

#[test]
fn what_expired_while_the_node_was_only_read_stays_expired_when_the_clock_goes_back() {
    let world = World::new();
    world.let_ten_minutes_pass();
    let chain = world.grant(&world.agent);
    let [brief, lasting] = [30, 600].map(|life| {
        admitted(&world.send(
            &world.agent,
            &chain,
            world.order().with_lifetime(secs(life)),
        ))
    });
    for _ in 0..12 {
        world.clock.advance(secs(5));
        admitted(&world.executor.recheck(lasting));
    }

    world.clock.set(START + secs(610));

    refused(&world.executor.recheck(brief), Code::Expired);
    admitted(&world.executor.recheck(lasting));
}

#[test]
fn a_use_comes_back_though_other_timers_are_ahead_of_the_refund() {
    let world = World::new();
    let holder = world.another("holder");
    let set = |value: u8, life| {
        let asked = Instruction::new("repo/docs", "set").unwrap();
        let order = world.order().with_lifetime(secs(life));
        order.with_instruction(asked.with_arg("value", value).irreversible())
    };
    let holders = world.grant(&holder);
    admitted(&world.send(&holder, &holders, set(1, 3600)));
    for number in 0..40 {
        let asked = Instruction::new(&format!("repo/{number}"), "set").unwrap();
        let order = |value: u8| {
            world
                .order()
                .with_instruction(asked.clone().with_arg("value", value).irreversible())
        };
        let sender = world.another(&format!("a{number}"));
        admitted(&world.send(&holder, &holders, order(1).with_lifetime(HOUR)));
        pending(&world.send(
            &sender,
            &world.grant(&sender),
            order(2).with_lifetime(secs(5)),
        ));
    }
    let once = world.grant_uses(1);
    pending(&world.send(&world.agent, &once, set(2, 6)));

    world.clock.advance(secs(7));

    admitted(&world.executor.admit(world.message(&once)));
}
