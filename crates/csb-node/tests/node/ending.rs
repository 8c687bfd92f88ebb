//! Ending authority: a revocation, cap, removal or withdrawal holds, or fails and says so.

use std::time::Duration;

use csb_envelope::{Code, DelegationRef, Level};
use csb_node::{Config, HostEventKind, ManualClock, Node};
use csb_sig::{Caps, Chain, DidDocument, Identity, KeyStatement, Revocation, SecretKey};
use csb_trust::TrustedDomain;
use serde_json::json;

use crate::domains::Away;
use crate::durability::{on_disk, restart};
use crate::world::*;

/// Another Origin of the domain, which the executor has pinned, on a clock of its own.
pub(crate) fn second_origin(world: &World, ahead: Duration) -> (Node, ManualClock) {
    let clock = ManualClock::new(START);
    let builder = Node::builder().with_clock(clock.clone());
    let origin = builder.in_memory("did:csb:home:origin:second").unwrap();
    world.pin(&origin);
    clock.advance(ahead);
    (origin, clock)
}

fn name(issuer: &Node, chain: &Chain) -> DelegationRef {
    DelegationRef::new(issuer.did().clone(), chain.last().unwrap().id())
}

fn newest_kid(node: &Node) -> String {
    node.document().unwrap().keys().next().unwrap().0.into()
}

fn at_most(level: Level, node: &Node) -> DidDocument {
    let mut caps = Caps::default();
    caps.max_level = Some(level);
    node.document().unwrap().with_caps(caps)
}

#[test]
fn a_revocation_from_a_fast_clock_holds_even_once_every_key_has_expired_by_it() {
    for ahead in [secs(8), DAY * 100] {
        let world = World::new();
        let (origin, clock) = second_origin(&world, secs(0));
        let chain = origin.grant(terms(&world.agent)).unwrap();
        let id = admitted(&world.executor.admit(world.message(&chain)));
        clock.advance(ahead);
        world.import(origin.revoke(&chain).unwrap());
        assert_eq!(world.take_events(), [(HostEventKind::Revoked, id)]);
        refused(&world.executor.admit(world.message(&chain)), Code::Revoked);
    }
}

#[test]
fn a_revocation_after_an_unheard_rotation_holds_or_names_the_step() {
    let world = World::new();
    let (issued, held) = (world.grant(&world.agent), world.grant(&world.agent));
    world.origin.rotate_key().unwrap();
    world.import(world.origin.revoke(&issued).unwrap());
    refused(&world.executor.admit(world.message(&issued)), Code::Revoked);

    let rotation = world.agent.rotate_key().unwrap();
    let token = world.agent.revoke(&held).unwrap();
    let error = world.executor.import(token.as_str()).unwrap_err();
    assert_eq!(error.code(), Code::UnknownKey);
    assert!(
        error
            .to_string()
            .contains("then import the revocation again"),
        "{error}"
    );
    world.import(rotation.announcement().unwrap());
    world.import(&token);
    world.clock.advance(DAY * 100);
    assert!(!world.executor.import(token.as_str()).unwrap().changed());
}

#[test]
fn a_revocation_past_the_quota_keeps_its_grant_out_even_once_the_quota_is_raised() {
    let home = tempfile::tempdir().unwrap();
    let config: Config = "quotas.unseen_revocations = 1".parse().unwrap();
    let mut world =
        World::around(|builder| builder.with_config(config).create(&home, EXECUTOR).unwrap());
    world.import(world.origin.revoke(&world.grant(&world.agent)).unwrap());
    let lost = world.grant(&world.agent);
    let refusal = world
        .executor
        .import(world.origin.revoke(&lost).unwrap().as_str());
    assert_eq!(refusal.unwrap_err().code(), Code::RateLimit);
    refused(&world.executor.admit(world.message(&lost)), Code::RateLimit);

    restart(&mut world, &home);
    world.clock.advance(secs(6));
    refused(&world.executor.admit(world.message(&lost)), Code::RateLimit);
    admitted(
        &world
            .executor
            .admit(world.message(&world.grant(&world.agent))),
    );
}

#[test]
fn a_key_revocation_that_cannot_reach_a_successor_fails() {
    let world = World::new();
    let key = || SecretKey::from_bytes(&[7; 32]);
    let builder = world.builder().with_key(key());
    let origin = builder.in_memory("did:csb:home:origin:old").unwrap();
    world.pin(&origin);
    world.clock.advance(DAY * 85);
    world.import(origin.rotate_key().unwrap().announcement().unwrap());
    world.clock.advance(DAY * 5);

    let old = Identity::new(origin.did().clone(), key());
    let token = KeyStatement::revoke(&old, origin.did(), &old.public_key(), origin.now()).unwrap();
    for _ in 0..2 {
        let error = world.executor.import(token.as_str()).unwrap_err();
        assert!(error.to_string().contains(&newest_kid(&origin)), "{error}");
    }
    admitted(&world.send(&origin, &csb_sig::Chain::new(), world.order()));
}

#[test]
fn whoever_finds_an_ended_key_cannot_use_up_the_quota_or_revoke_a_newer_grant() {
    let world = World::with_config("quotas.unseen_revocations = 2");
    let key = || SecretKey::from_bytes(&[7; 32]);
    let origin = world
        .builder()
        .with_key(key())
        .in_memory("did:csb:home:origin:old")
        .unwrap();
    world.pin(&origin);
    world.import(origin.rotate_key().unwrap().announcement().unwrap());
    world.clock.advance(DAY * 2);

    let (found, now) = (Identity::new(origin.did().clone(), key()), origin.now());
    for id in ["a", "b", "c"] {
        let token = Revocation::sign(&found, &DelegationRef::new(origin.did().clone(), id), now);
        assert_eq!(
            world.executor.import(token.unwrap().as_str()).is_ok(),
            id == "a"
        );
    }

    let chain = origin.grant(terms(&world.agent)).unwrap();
    admitted(&world.executor.admit(world.message(&chain)));
    let token = Revocation::sign(&found, &name(&origin, &chain), now).unwrap();
    assert_eq!(
        world.executor.import(token.as_str()).unwrap_err().code(),
        Code::KeyExpired
    );
    admitted(&world.executor.admit(world.message(&chain)));
    world.import(origin.revoke(&chain).unwrap());
    refused(&world.executor.admit(world.message(&chain)), Code::Revoked);
}

#[test]
fn grants_that_are_not_one_chain_are_not_revoked() {
    let world = World::new();
    let root = world
        .origin
        .grant(terms(&world.agent).can_delegate())
        .unwrap();
    let chain = world
        .agent
        .delegate(&root, terms(&world.another("axuan")))
        .unwrap();
    let appended = format!("{root}\n{}", world.grant(&world.agent))
        .parse()
        .unwrap();
    let reversed = chain.grants().iter().rev().cloned().collect();
    let headless = chain.last().into_iter().cloned().collect();
    for wrong in [appended, reversed, headless] {
        assert_eq!(
            world.origin.revoke(&wrong).unwrap_err().code(),
            Code::BrokenChain
        );
    }

    // The Origin has not seen the grant below its own, and neither has the executor.
    let token = world
        .origin
        .revoke_by_id(&name(&world.agent, &chain))
        .unwrap();
    let import = || world.executor.import(token.as_str()).unwrap().changed();
    assert_eq!([import(), import()], [true, false]);
}

#[test]
fn a_mistyped_id_or_another_origins_grant_fails_at_the_signer_and_at_import() {
    let world = World::new();
    let (chain, (second, _)) = (world.grant(&world.agent), second_origin(&world, secs(0)));
    let typo = DelegationRef::new(world.origin.did().clone(), "del_typo");
    assert_eq!(
        world.origin.revoke_by_id(&typo).unwrap_err().code(),
        Code::Malformed
    );
    let name = name(&world.origin, &chain);
    assert_eq!(
        second.revoke_by_id(&name).unwrap_err().code(),
        Code::WrongHolder
    );

    let token = second.revoke_unseen(&name).unwrap();
    for _before_and_after_the_grant_is_seen in 0..2 {
        let refusal = world.executor.import(token.as_str()).unwrap_err();
        assert_eq!(refusal.code(), Code::WrongHolder);
        admitted(&world.executor.admit(world.message(&chain)));
    }
}

#[test]
fn revoking_a_stolen_key_stops_the_thief_who_rotated_it() {
    for by_origin in [false, true] {
        let world = World::new();
        let twin = || {
            let builder = world.builder().with_key(SecretKey::from_bytes(&[7; 32]));
            builder.in_memory("did:csb:home:agent:robbed").unwrap()
        };
        let (owner, thief) = (twin(), twin());
        world.pin(&owner);
        world.origin.pin(&owner.document().unwrap()).unwrap();
        let (stolen, chain) = (newest_kid(&owner), world.grant(&owner));
        let rotation = thief.rotate_key().unwrap();
        let id = admitted(&world.send(&thief, &chain, world.order()));
        let first = thief.revoke_key(thief.did(), &stolen).unwrap();
        world.import(&first);
        // Hearing of the thief's key does not make it the owner's own.
        owner
            .import(rotation.announcement().unwrap().as_str())
            .unwrap();

        let revoker = if by_origin { &world.origin } else { &owner };
        let token = revoker.revoke_key(owner.did(), &stolen).unwrap();
        let imported = world.executor.import(token.as_str()).unwrap();
        assert!(imported.to_string().contains(rotation.kid()), "{imported}");
        assert_eq!(world.take_events(), [(HostEventKind::Revoked, id)]);
        refused(&world.send(&thief, &chain, world.order()), Code::KeyRevoked);
    }
}

#[test]
fn an_owner_that_revokes_its_old_key_keeps_its_new_ones() {
    let world = World::new();
    let (old, chain) = (newest_kid(&world.agent), world.grant(&world.agent));
    world.agent.rotate_key().unwrap();
    world.agent.rotate_key().unwrap();
    world.import(world.agent.revoke_key(world.agent.did(), &old).unwrap());
    admitted(&world.executor.admit(world.message(&chain)));
}

#[test]
fn a_carried_endorsement_lifts_neither_a_pinned_cap_nor_an_unpinning() {
    let (mut world, home) = on_disk();
    let chain = world.grant(&world.agent);
    world.agent.pin(&world.origin.document().unwrap()).unwrap();
    let endorse = |world: &World| {
        world.clock.advance(secs(1));
        let token = world
            .origin
            .endorse(&world.agent.document().unwrap())
            .unwrap();
        world.agent.import(token.as_str()).unwrap();
        world.executor.admit(world.message(&chain))
    };
    world
        .executor
        .pin(&at_most(Level::Request, &world.agent))
        .unwrap();
    refused(&endorse(&world), Code::LevelExceeded);
    restart(&mut world, &home);
    refused(&endorse(&world), Code::LevelExceeded);
    world.executor.unpin(world.agent.did()).unwrap();
    refused(&endorse(&world), Code::UnknownKey);
}

#[test]
fn an_origins_caps_stay_until_it_changes_them() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    world.import(
        world
            .origin
            .endorse(&at_most(Level::Request, &world.agent))
            .unwrap(),
    );
    world.import(world.origin.rotate_key().unwrap().announcement().unwrap());
    for document in [
        world.agent.document().unwrap(),
        at_most(Level::Override, &world.agent),
    ] {
        world.import(world.origin.endorse(&document).unwrap());
        refused(
            &world.executor.admit(world.message(&chain)),
            Code::LevelExceeded,
        );
    }
    let document = world.agent.document().unwrap();
    world.import(
        world
            .origin
            .endorse_with_caps(&document, |_| Caps::default())
            .unwrap(),
    );
    admitted(&world.executor.admit(world.message(&chain)));
}

#[test]
fn pinning_an_introduction_again_keeps_the_operators_caps_and_removals() {
    let world = World::new();
    let away = Away::trusted(&world);
    let pin_again = || {
        world.clock.advance(secs(1));
        away.origin
            .endorse(&away.agent.document().unwrap())
            .unwrap();
        world
            .executor
            .pin_domain(&away.domain, &away.origin.introduction().unwrap())
    };
    world
        .executor
        .pin(&at_most(Level::Request, &away.origin))
        .unwrap();
    pin_again().unwrap();
    refused(&away.send(&world, "csb-protocol"), Code::LevelExceeded);

    world.pin(&away.origin);
    admitted(&away.send(&world, "csb-protocol"));
    world.executor.unpin(away.agent.did()).unwrap();
    assert!(pin_again().unwrap().warnings()[0].contains("unpinned"));
    refused(&away.send(&world, "csb-protocol"), Code::UnknownKey);
    world.executor.unpin(away.origin.did()).unwrap();
    assert_eq!(pin_again().unwrap_err().code(), Code::UnknownKey);
}

#[test]
fn another_origins_declaration_does_not_undo_a_withdrawal() {
    let (mut world, home) = on_disk();
    let (away, (second, _)) = (Away::trusted(&world), second_origin(&world, secs(2)));
    let trust = |domain: &str| TrustedDomain::new(domain.parse().unwrap(), START + DAY);
    second
        .pin_domain(
            &world.origin.did().domain(),
            &world.origin.introduction().unwrap(),
        )
        .unwrap();
    world.clock.advance(secs(1));
    let withdrawal = json!(world.origin.withdraw(&away.domain).unwrap());
    let imported = world.executor.import(&withdrawal.to_string()).unwrap();
    assert_eq!(
        imported.to_string(),
        "did:csb:home withdraws its trust in did:csb:away"
    );

    restart(&mut world, &home);
    let other = json!(second.declare(trust("did:csb:other")).unwrap());
    let imported = world.executor.import(&other.to_string()).unwrap();
    assert_eq!(
        imported.to_string(),
        "did:csb:home now trusts did:csb:other"
    );
    assert!(imported.warnings()[0].contains("did:csb:away"));
    refused(&away.send(&world, "csb-protocol"), Code::TrustInsufficient);

    world.import(json!(second.declare(trust("did:csb:away")).unwrap()));
    admitted(&away.send(&world, "csb-protocol"));
}

#[test]
fn a_declaration_from_a_fast_clock_takes_trust_away_and_gives_none() {
    let world = World::new();
    let (away, (fast, _)) = (Away::trusted(&world), second_origin(&world, secs(8)));
    let id = admitted(&away.send(&world, "csb-protocol"));
    world.import(json!(fast.withdraw(&away.domain).unwrap()));
    assert_eq!(world.take_events(), [(HostEventKind::Revoked, id)]);

    let again = json!(
        fast.declare(TrustedDomain::new(away.domain.clone(), START + DAY))
            .unwrap()
    );
    assert_eq!(
        world
            .executor
            .import(&again.to_string())
            .unwrap_err()
            .code(),
        Code::ClockSkew
    );
    refused(&away.send(&world, "csb-protocol"), Code::TrustInsufficient);
    world.clock.advance(secs(8));
    world.import(again);
    admitted(&away.send(&world, "csb-protocol"));
}
