//! The cache of verified grants saves signature work, and changes no verdict.

use csb_envelope::{Code, Envelope};
use csb_sig::{Chain, GrantCache, Invocation, Policy, VerifiedChain};

use crate::world::*;

/// A world whose executor has admitted `chain`, with the cache at this size.
fn warmed(cached_grants: usize) -> (World, Chain) {
    let world = World::with_config(&format!("[tokens]\ncached_grants = {cached_grants}"));
    let chain = world
        .origin
        .grant(terms(&world.agent).with_lifetime(DAY * 200))
        .unwrap();
    admitted(&world.executor.admit(world.message(&chain)));
    (world, chain)
}

#[test]
fn a_cached_grant_still_ends_every_way_that_a_grant_can() {
    type Ending = fn(&World, &Chain);
    let endings: [(Ending, Code); 5] = [
        (
            |world, chain| world.import(world.origin.revoke(chain).unwrap()),
            Code::Revoked,
        ),
        (
            |world, chain| {
                world.import(
                    world
                        .origin
                        .revoke_key(world.origin.did(), chain.last().unwrap().kid())
                        .unwrap(),
                )
            },
            Code::KeyRevoked,
        ),
        (
            |world, _| assert!(world.executor.unpin(world.origin.did()).unwrap()),
            Code::UnknownKey,
        ),
        (
            |world, _| {
                world.import(world.origin.rotate_key().unwrap().announcement().unwrap());
                world.clock.advance(DAY);
            },
            Code::KeyExpired,
        ),
        (
            |world, chain| {
                let other = csb_sig::SecretKey::from_bytes(&[9; 32]).public_key();
                let same_kid = csb_sig::DidDocument::new(
                    world.origin.did().clone(),
                    chain.last().unwrap().kid(),
                    other,
                );
                world.executor.pin(&same_kid).unwrap();
            },
            Code::BadSignature,
        ),
    ];
    for (end, code) in endings {
        for size in [0, 100] {
            let (world, chain) = warmed(size);
            end(&world, &chain);
            refused(&world.executor.admit(world.message(&chain)), code);
        }
    }
}

#[test]
fn a_cached_grant_expires_at_its_exp() {
    let world = World::new();
    let chain = world
        .origin
        .grant(terms(&world.agent).with_lifetime(secs(2)))
        .unwrap();
    admitted(&world.executor.admit(world.message(&chain)));
    let message = world.message(&chain);
    world.clock.advance(secs(2));
    refused(&world.executor.admit(message), Code::Expired);
}

#[test]
fn other_claims_under_a_cached_signature_are_refused() {
    let (world, cached) = warmed(100);
    let other = world.grant(&world.agent);
    let signature = |chain: &Chain| chain.to_string().rsplit('.').next().unwrap().to_owned();
    let forged = world
        .message(&other)
        .to_string()
        .replace(&signature(&other), &signature(&cached));
    refused(&world.executor.admit(forged), Code::BadSignature);
}

#[test]
fn the_cache_is_bounded_and_keeps_what_is_in_use() {
    let (world, hot) = warmed(0);
    let mut policy = Policy::default();
    policy.cached_grants = 10;
    let (cache, directory) = (
        GrantCache::new(&policy),
        world.executor.directory().unwrap(),
    );
    let remember = |chain: &Chain| {
        cache.remember(
            &VerifiedChain::verify(chain, &directory, world.executor.did(), START).unwrap(),
        )
    };
    for _ in 0..50 {
        remember(&hot);
        remember(&world.grant(&world.agent));
        assert!(cache.len() <= 10);
    }
    let envelope: Envelope = world.message(&hot).to_string().parse().unwrap();
    let read = Invocation::read_cached(&envelope, &cache).unwrap();
    assert!(std::ptr::eq(
        read.chain().last().unwrap().as_str(),
        hot.last().unwrap().as_str()
    ));
}

#[test]
#[cfg(feature = "precompute")]
fn a_busy_sender_earns_a_table_that_outlasts_changes_to_the_directory() {
    let world = World::with_config("[tokens]\nprecomputed_keys = 1");
    let chain = world.grant(&world.agent);
    for _ in 0..33 {
        admitted(&world.executor.admit(world.message(&chain)));
    }
    world.another("newcomer");
    let directory = world.executor.directory().unwrap();
    let keys = directory.principal(world.agent.did()).unwrap().keys();
    assert!(directory.is_precomputed(keys[0].public_key()));
}
