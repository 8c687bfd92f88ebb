//! A node's keys: rotation, overlap, grace, revocation and archive.

use std::sync::Arc;

use csb_envelope::Code;
use csb_mem::EventKind;
use csb_node::{DelegationStatus, HostEventKind};
use csb_push::Kind;
use csb_sig::SecretKey;

use crate::world::*;

#[test]
fn a_rotation_lists_the_grants_that_end_with_the_old_key() {
    let world = World::new();
    let long = world
        .origin
        .grant(terms(&world.agent).with_lifetime(DAY * 30))
        .unwrap();
    world
        .origin
        .grant(terms(&world.agent).with_lifetime(HOUR))
        .unwrap();
    let rotation = world.origin.rotate_key().unwrap();
    assert!(rotation.kid().ends_with("_002"));
    assert_eq!(
        rotation
            .reissue()
            .iter()
            .map(|known| known.grant())
            .collect::<Vec<_>>(),
        [long.last().unwrap()]
    );

    let fresh = world
        .origin
        .grant(terms(&world.agent).with_lifetime(DAY * 30))
        .unwrap();
    refused(
        &world.executor.admit(world.message(&fresh)),
        Code::UnknownKey,
    );
    world.import(rotation.announcement().unwrap());
    admitted(&world.executor.admit(world.message(&long)));

    world.clock.advance(DAY);
    refused(
        &world.executor.admit(world.message(&long)),
        Code::KeyExpired,
    );
    admitted(&world.executor.admit(world.message(&fresh)));
    let archived = events_of(&world.executor, EventKind::Key)
        .into_iter()
        .filter(|event| event.detail["what"] == "archived");
    assert_eq!(
        archived
            .map(|event| event.detail["kid"].clone())
            .collect::<Vec<_>>(),
        [long.last().unwrap().kid()]
    );
}

#[test]
fn a_rotating_origin_is_told_whom_to_endorse_again() {
    let world = World::new();
    world
        .origin
        .endorse(&world.agent.document().unwrap())
        .unwrap();
    assert_eq!(
        world.origin.rotate_key().unwrap().reendorse(),
        [world.agent.did().clone()]
    );
}

#[test]
fn a_senders_announcement_travels_with_its_messages() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    world.agent.rotate_key().unwrap();
    world.agent.rotate_key().unwrap();
    admitted(&world.executor.admit(world.message(&chain)));
}

#[test]
fn a_false_document_hides_no_true_one_behind_it() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    let impostor = world
        .builder()
        .in_memory(world.origin.did().as_str())
        .unwrap();
    let forged = impostor.endorse(&world.agent.document().unwrap()).unwrap();
    world.agent.rotate_key().unwrap();
    for _ in 0..2 {
        let order = world.order().with_documents([forged.as_str()]);
        admitted(&world.send(&world.agent, &chain, order));
    }
    let directory = world.executor.directory().unwrap();
    assert_eq!(
        directory
            .principal(world.agent.did())
            .unwrap()
            .endorsed_by(),
        None
    );
}

#[test]
fn an_origin_revokes_an_agents_key_and_pinning_does_not_revive_it() {
    let world = World::new();
    let (chain, document) = (world.grant(&world.agent), world.agent.document().unwrap());
    let id = admitted(&world.executor.admit(world.message(&chain)));
    world.origin.pin(&document).unwrap();
    world.import(
        world
            .origin
            .revoke_key(world.agent.did(), document.keys().next().unwrap().0)
            .unwrap(),
    );
    assert_eq!(world.take_events(), [(HostEventKind::Revoked, id)]);
    world.executor.pin(&document).unwrap();
    refused(
        &world.executor.admit(world.message(&chain)),
        Code::KeyRevoked,
    );
}

#[test]
fn after_revoking_its_only_key_a_node_starts_afresh() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    admitted(&world.executor.admit(world.message(&chain)));
    world.import(
        world
            .origin
            .revoke_key(world.origin.did(), chain.last().unwrap().kid())
            .unwrap(),
    );
    assert_eq!(
        world.executor.delegations().unwrap()[0].status(),
        DelegationStatus::Revoked
    );
    assert_eq!(
        world.origin.grant(terms(&world.agent)).unwrap_err().code(),
        Code::KeyExpired
    );

    assert!(world.origin.rotate_key().unwrap().announcement().is_none());
    world.pin(&world.origin);
    admitted(
        &world
            .executor
            .admit(world.message(&world.grant(&world.agent))),
    );
    refused(
        &world.executor.admit(world.message(&chain)),
        Code::KeyRevoked,
    );
}

#[test]
fn a_key_is_reminded_of_in_its_last_week_and_ends_after_ninety_days() {
    let world = World::new();
    let reminders = || {
        world
            .origin
            .notices()
            .unwrap()
            .iter()
            .filter(|held| held.notice().kind() == Kind::KeyRotationReminder)
            .count()
    };
    world.clock.advance(DAY * 82);
    assert_eq!(reminders(), 0);
    world.clock.advance(DAY);
    assert_eq!(reminders(), 1);
    world.clock.advance(DAY * 7);
    assert_eq!(
        world.origin.grant(terms(&world.agent)).unwrap_err().code(),
        Code::KeyExpired
    );
}

#[test]
fn unpinning_stops_what_the_principal_started() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    let id = admitted(&world.executor.admit(world.message(&chain)));
    assert!(world.executor.unpin(world.origin.did()).unwrap());
    refused(&world.executor.recheck(id), Code::UnknownKey);
    world.pin(&world.origin);
    admitted(&world.executor.admit(world.message(&chain)));
}

#[test]
fn a_home_with_an_outside_signer_stores_no_key() {
    let (world, home) = (World::new(), tempfile::tempdir().unwrap());
    let kms = Arc::new(SecretKey::generate().unwrap());
    let origin = world
        .builder()
        .with_signer(kms.clone())
        .create(home.path(), "did:csb:home:origin:kms")
        .unwrap();
    world.pin(&origin);
    assert_eq!(home.path().join("keys").read_dir().unwrap().count(), 0);

    assert!(
        world
            .builder()
            .open(home.path())
            .unwrap()
            .grant(terms(&world.agent))
            .is_err()
    );
    let reopened = world.builder().with_signer(kms).open(home.path()).unwrap();
    admitted(
        &world
            .executor
            .admit(world.message(&reopened.grant(terms(&world.agent)).unwrap())),
    );
}

#[test]
fn a_key_that_another_process_rotated_in_is_used_at_once() {
    let (world, home) = (World::new(), tempfile::tempdir().unwrap());
    let first = world
        .builder()
        .create(home.path(), "did:csb:home:origin:two")
        .unwrap();
    let rotation = world
        .builder()
        .open(home.path())
        .unwrap()
        .rotate_key()
        .unwrap();
    assert_eq!(
        first
            .grant(terms(&world.agent))
            .unwrap()
            .last()
            .unwrap()
            .kid(),
        rotation.kid()
    );
}

#[test]
fn a_node_cannot_pin_its_own_keys_away() {
    let world = World::new();
    let twin = world
        .builder()
        .in_memory(world.origin.did().as_str())
        .unwrap();
    assert_eq!(
        world
            .origin
            .pin(&twin.document().unwrap())
            .unwrap_err()
            .code(),
        Code::Malformed
    );
    world.origin.pin(&world.origin.document().unwrap()).unwrap();
    admitted(
        &world
            .executor
            .admit(world.message(&world.grant(&world.agent))),
    );
}
