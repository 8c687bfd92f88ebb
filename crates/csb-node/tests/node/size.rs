//! Large states: work is done in batches, answers are right meanwhile, and reading waits for no writer.

use std::collections::BTreeSet;
use std::path::Path;

use csb_envelope::{Code, Instruction, InstructionId, Level};
use csb_mem::EventKind;
use csb_node::{Block, DelegationStatus, Error, HostEventKind, Node};
use csb_sig::{Chain, Terms};
use serde_json::json;
use tempfile::TempDir;

use crate::world::*;

/// More than the call that begins a review will finish.
const CROWD: usize = 1700;

fn on_disk(home: &Path) -> World {
    World::around(|builder| builder.create(home, EXECUTOR).unwrap())
}

fn crowd(world: &World, sender: &Node, chain: &Chain, count: usize) -> Vec<InstructionId> {
    let admit = |_| admitted(&world.send(sender, chain, world.order()));
    (0..count).map(admit).collect()
}

fn stopped(node: &Node) -> Vec<InstructionId> {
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
