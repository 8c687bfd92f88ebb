//! Revocations and blocks, and what they do to running instructions.

use csb_envelope::{Code, DelegationRef};
use csb_mem::EventKind;
use csb_node::{Block, DelegationStatus, HostEventKind, Node};
use csb_sig::Chain;

use crate::world::*;

/// Origin, agent, helper: the root chain, the helper, and the helper's chain.
fn two_links(world: &World) -> (Chain, Node, Chain) {
    let helper = world.another("axuan");
    let root = world
        .origin
        .grant(terms(&world.agent).can_delegate())
        .unwrap();
    let chain = world.agent.delegate(&root, terms(&helper)).unwrap();
    (root, helper, chain)
}

fn statuses(node: &Node) -> Vec<DelegationStatus> {
    node.delegations()
        .unwrap()
        .iter()
        .map(|known| known.status())
        .collect()
}

#[test]
fn revoking_the_root_stops_a_descendants_running_instruction() {
    let world = World::new();
    let (root, helper, chain) = two_links(&world);
    let id = admitted(&world.send(&helper, &chain, world.order()));
    world.executor.start(id).unwrap();

    let revocation = world.origin.revoke(&root).unwrap();
    world.import(&revocation);
    assert_eq!(world.take_events(), [(HostEventKind::Revoked, id)]);
    refused(&world.executor.recheck(id), Code::Revoked);
    refused(&world.send(&helper, &chain, world.order()), Code::Revoked);
    assert_eq!(statuses(&world.executor), [DelegationStatus::Revoked; 2]);
    assert!(
        !world
            .executor
            .import(revocation.as_str())
            .unwrap()
            .changed()
    );
    assert_eq!(events_of(&world.executor, EventKind::Revoked).len(), 2);
}

#[test]
fn every_party_can_end_the_last_link_and_that_leaves_the_root() {
    for party in 0..3 {
        let world = World::new();
        let (root, helper, chain) = two_links(&world);
        let id = admitted(&world.send(&helper, &chain, world.order()));
        let message = helper.instruct(&chain, world.order()).unwrap();
        world.import(
            [&world.origin, &world.agent, &helper][party]
                .revoke(&chain)
                .unwrap(),
        );
        refused(&world.executor.recheck(id), Code::Revoked);
        refused(&world.executor.admit(message), Code::Revoked);
        admitted(&world.executor.admit(world.message(&root)));
    }
}

#[test]
fn an_outsiders_revocation_neither_counts_nor_undoes_one() {
    let world = World::new();
    let (chain, outsider) = (world.grant(&world.agent), world.another("outsider"));
    admitted(&world.executor.admit(world.message(&chain)));
    assert_eq!(
        outsider.revoke(&chain).unwrap_err().code(),
        Code::WrongHolder
    );

    let name = world.executor.delegations().unwrap()[0].reference();
    let void = outsider.revoke_by_id(&name).unwrap();
    for _ in 0..2 {
        let refusal = world.executor.import(void.as_str()).unwrap_err();
        assert_eq!(refusal.code(), Code::WrongHolder);
    }
    admitted(&world.executor.admit(world.message(&chain)));
    assert!(
        world
            .executor
            .ledger()
            .trail(&name)
            .unwrap()
            .iter()
            .all(|record| record.event().unwrap().unwrap().kind != EventKind::Revoked)
    );

    world.import(world.origin.revoke(&chain).unwrap());
    world.import(
        outsider
            .revoke_unseen(&DelegationRef::new(outsider.did().clone(), name.id()))
            .unwrap(),
    );
    refused(&world.executor.admit(world.message(&chain)), Code::Revoked);
}

#[test]
fn a_holder_below_cannot_revoke_the_grant_above() {
    let world = World::new();
    let (root, helper, _) = two_links(&world);
    let name = DelegationRef::new(world.origin.did().clone(), root.last().unwrap().id());
    world.import(helper.revoke_by_id(&name).unwrap());
    admitted(&world.executor.admit(world.message(&root)));
}

#[test]
fn a_sender_that_knows_of_a_revocation_does_not_sign() {
    let world = World::new();
    world.agent.pin(&world.origin.document().unwrap()).unwrap();
    let chain = world.grant(&world.agent);
    world
        .agent
        .import(world.origin.revoke(&chain).unwrap().as_str())
        .unwrap();
    assert_eq!(
        world
            .agent
            .instruct(&chain, world.order())
            .unwrap_err()
            .code(),
        Code::Revoked
    );
}

#[test]
fn only_a_revocation_of_an_unseen_grant_is_ever_refused() {
    let world = World::with_config("[quotas]\nunseen_revocations = 1");
    let seen = world.grant(&world.agent);
    admitted(&world.executor.admit(world.message(&seen)));
    let revoke = |chain: &Chain| {
        world
            .executor
            .import(world.origin.revoke(chain).unwrap().as_str())
    };
    revoke(&world.grant(&world.agent)).unwrap();
    assert_eq!(
        revoke(&world.grant(&world.agent)).unwrap_err().code(),
        Code::RateLimit
    );
    revoke(&seen).unwrap();
    refused(&world.executor.admit(world.message(&seen)), Code::Revoked);
}

#[test]
fn a_principal_past_its_quota_of_revocations_can_revoke_but_gets_no_new_grant() {
    let world = World::with_config("quotas.revocations = 1");
    let seen = [(); 3].map(|()| world.grant(&world.agent));
    for chain in &seen {
        admitted(&world.executor.admit(world.message(chain)));
    }
    let messages = seen.each_ref().map(|chain| world.message(chain));
    for (chain, message) in seen.iter().zip(&messages).take(2) {
        world.import(world.agent.revoke(chain).unwrap());
        refused(&world.executor.admit(message), Code::Revoked);
    }
    admitted(&world.executor.admit(&messages[2]));
    let new = world.grant(&world.agent);
    refused(&world.executor.admit(world.message(&new)), Code::RateLimit);

    // A holder cannot use up its issuer's quota.
    let other = world.another("other");
    admitted(&world.send(&other, &world.grant(&other), world.order()));
}

#[test]
fn a_block_stops_a_chain_until_it_is_lifted() {
    let world = World::new();
    let (root, helper, chain) = two_links(&world);
    let name = DelegationRef::new(world.origin.did().clone(), root.last().unwrap().id());
    for block in [
        Block::Delegation(name),
        Block::Principal(world.agent.did().clone()),
    ] {
        let id = admitted(&world.send(&helper, &chain, world.order()));
        world.executor.block(block.clone()).unwrap();
        assert_eq!(world.take_events(), [(HostEventKind::Revoked, id)]);
        refused(&world.send(&helper, &chain, world.order()), Code::Revoked);
        assert_eq!(
            world.executor.blocks().unwrap(),
            std::slice::from_ref(&block)
        );
        assert!(world.executor.unblock(&block).unwrap());
        refused(&world.executor.recheck(id), Code::Revoked);
    }
    admitted(&world.send(&helper, &chain, world.order()));
}

#[test]
fn a_peer_cannot_import_what_only_the_operator_may() {
    let node = World::new().executor;
    for file in [
        "signed/mapping.json",
        "v0.8/delegations.json",
        "signed/owner.did.json",
    ] {
        assert_eq!(
            node.import_signed(&sample(file)).unwrap_err().code(),
            Code::Malformed,
            "{file}"
        );
    }
    assert_eq!(
        node.import(&sample("signed/owner.did.json"))
            .unwrap_err()
            .code(),
        Code::Malformed
    );
    assert!(node.local_entries().unwrap().is_empty() && node.domains().unwrap().is_empty());
}

#[test]
fn a_statement_that_was_folded_in_a_mail_still_imports() {
    let world = World::new();
    let token = world
        .origin
        .revoke(&world.grant(&world.agent))
        .unwrap()
        .to_string();
    let lines: Vec<_> = token
        .as_bytes()
        .chunks(76)
        .map(|line| str::from_utf8(line).unwrap())
        .collect();
    world.import(format!("  {}\r\n", lines.join("\r\n")));
}

#[test]
fn the_revocation_of_an_unseen_grant_is_sealed() {
    let world = World::new();
    let chain = world.origin.grant(terms(&world.agent).private()).unwrap();
    world.import(world.agent.revoke(&chain).unwrap());
    for node in [&world.agent, &world.executor] {
        let last = csb_mem::AuditId::new(node.ledger().head().unwrap().size());
        let record = node.ledger().record(last).unwrap().unwrap();
        assert_eq!(
            record.event().unwrap().unwrap().kind,
            csb_mem::EventKind::Revoked
        );
        assert!(record.leaf().is_private());
    }
}
