//! Homes that are rebuilt from a key, and what the lists and exports say after a key or a pin has gone.

use csb_envelope::Code;
use csb_mem::{EventKind, Names};
use csb_sig::KeyStatement;

use super::*;
use crate::world::{DAY, START, World, admitted, events_of};

#[test]
fn a_rebuilt_agent_keeps_its_earlier_endorsement_with_the_name_and_end_of_its_key() {
    let world = World::new();
    let mut first = Member::new(world.builder(), "home:agent:first");
    first.rotate();
    let endorsement = world.origin.endorse(&first.document().unwrap()).unwrap();
    world.clock.advance(DAY * 10);
    let rebuilt = world
        .builder()
        .with_key(first.key.clone())
        .in_memory(first.did().as_str())
        .unwrap();
    pin(&rebuilt, &world.origin);
    assert!(rebuilt.import(endorsement.as_str()).unwrap().changed());
    assert!(!rebuilt.import(endorsement.as_str()).unwrap().changed());
    admitted(&world.send(&rebuilt, &world.grant(&rebuilt), world.order()));
    let directory = rebuilt.directory().unwrap();
    let key = directory
        .principal(first.did())
        .unwrap()
        .keys()
        .iter()
        .find(|it| it.kid() == first.kid);
    assert_eq!(key.unwrap().ends_at(), START + DAY * 90);
    assert!(rebuilt.rotate_key().unwrap().announcement().unwrap().kid() == first.kid);
}

#[test]
fn a_grant_whose_origin_is_unpinned_is_listed_with_that_obstacle() {
    let world = World::new();
    admitted(
        &world
            .executor
            .admit(world.message(&world.grant(&world.agent))),
    );
    let obstacle = || {
        world.executor.delegations().unwrap()[0]
            .obstacle()
            .map(|it| it.code())
    };
    assert_eq!(obstacle(), None);
    world.executor.unpin(world.origin.did()).unwrap();
    assert_eq!(obstacle(), Some(Code::UnknownKey));
    world.pin(&world.origin);
    assert_eq!(obstacle(), None);
}

#[test]
fn a_thiefs_rotation_is_not_exported_and_the_log_names_each_key_that_is_revoked() {
    let world = World::new();
    let (origin, victim) = (
        &world.origin,
        Member::new(world.builder(), "home:agent:victim"),
    );
    origin.endorse(&victim.document().unwrap()).unwrap();
    let thiefs = Identity::new(victim.did().clone(), SecretKey::generate().unwrap());
    let announcement = KeyStatement::announce(&victim.identity(), &thiefs, START).unwrap();
    origin.import(announcement.as_str()).unwrap();
    let is_exported = || {
        origin
            .introduction()
            .unwrap()
            .to_string()
            .contains(announcement.as_str())
    };
    assert!(is_exported());
    origin.revoke_key(victim.did(), &victim.kid).unwrap();
    assert!(!is_exported());

    let records = events_of(origin, EventKind::Key);
    let revoked = records
        .iter()
        .find(|it| it.text("what") == Some("revoked"))
        .unwrap();
    assert_eq!(
        revoked.sentence(&Names::default(), Default::default()),
        format!(
            "key: revoked {} {}, {}",
            victim.did(),
            victim.kid,
            thiefs.kid()
        )
    );
}

#[test]
fn a_node_signs_with_the_key_that_it_rotated_to_while_its_clock_was_behind() {
    let clock = csb_node::ManualClock::new(crate::world::START);
    let node = Node::builder()
        .with_clock(clock.clone())
        .in_memory("did:csb:home:origin:ann")
        .unwrap();
    clock.set(Timestamp::from_secs(crate::world::START.as_secs() - 60));
    let kid = node.rotate_key().unwrap().kid().to_owned();
    let chain = node
        .grant(crate::world::terms(&Domain::new().registry))
        .unwrap();
    assert_eq!(chain.grants()[0].kid(), kid);
}
