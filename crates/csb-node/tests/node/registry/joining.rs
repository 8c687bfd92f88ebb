//! Who may follow, and that a follower which comes late ends as the others did.

use csb_envelope::{Code, DelegationRef};
use csb_node::Node;
use csb_node::registry::{Address, FollowerState};
use csb_sig::registry::{Head, Request};
use serde_json::json;

use super::domain::*;
use crate::world::*;

#[track_caller]
fn cannot_follow(node: &Node, code: Code, words: &str) {
    let error = node.follower().follow(&address()).unwrap_err();
    assert!(
        error.code() == code && error.to_string().contains(words),
        "{error}"
    );
    assert_eq!(node.follower().status(), Ok(None));
}

#[test]
fn each_side_must_know_the_others_key() {
    let domain = Domain::new();
    let agent = domain.create("agent:a");
    pin(&agent, &domain.origin);
    cannot_follow(
        &agent,
        Code::UnknownKey,
        "no DID document is known for did:csb:home:agent:a",
    );

    let agent = domain.create("agent:b");
    pin(&domain.registry, &agent);
    cannot_follow(
        &agent,
        Code::UnknownKey,
        "the word of did:csb:home:agent:registry does not count here",
    );
    pin(&agent, &domain.registry);
    agent.follower().follow(&address()).unwrap();
}

#[test]
fn an_agent_may_bring_its_own_endorsement() {
    let domain = Domain::new();
    let agent = domain.create("agent:a");
    pin(&agent, &domain.origin);
    let endorsement = domain.origin.endorse(&agent.document().unwrap()).unwrap();
    agent.import(endorsement.as_str()).unwrap();
    assert_eq!(agent.follower().follow(&address()).unwrap().size, 2);
}

#[test]
fn a_registry_follows_nobody_and_nobody_follows_another_domains() {
    let domain = Domain::new();
    cannot_follow(&domain.registry, Code::Malformed, "itself");
    assert!(domain.origin.registry().is_err());

    let foreign = domain
        .builder("")
        .in_memory("did:csb:away:origin:o")
        .unwrap();
    pin(&foreign, &domain.registry);
    pin(&domain.registry, &foreign);
    cannot_follow(
        &foreign,
        Code::TrustInsufficient,
        "the registry of did:csb:home",
    );
}

#[test]
fn an_address_is_read_as_people_type_it() {
    for typed in ["https://r.example/csb", " HTTPS://R.example:443/csb/ \n"] {
        assert_eq!(Address::new(typed).unwrap().url(), "https://r.example/csb");
    }
    for local in [
        "http://localhost:1",
        "http://127.0.0.2",
        "http://[::1]:8470",
    ] {
        assert_eq!(Address::new(local).unwrap().url(), local);
    }
    for (typed, words) in [
        ("http://r.example", "unencrypted"),
        ("http://localhost.r.example", "unencrypted"),
        ("r.example:8470", "not an https or http URL"),
        ("https://me:hunter2@r.example", "user name"),
    ] {
        let error = Address::new(typed).unwrap_err().to_string();
        assert!(
            error.contains(words) && !error.contains("hunter2"),
            "{error}"
        );
    }
    assert!(Address::danger_allow_plaintext("http://r.example").is_ok());
}

#[test]
fn a_follower_that_was_away_across_rotations_and_one_that_joins_later_miss_nothing() {
    let domain = Domain::new();
    let [stopped, sender, away] = ["stopped", "sender", "away"].map(|id| domain.agent(id));
    domain.origin.suspend(stopped.did()).unwrap();
    for _ in 0..3 {
        domain.clock.advance(DAY * 28);
        for node in [&domain.origin, &domain.registry, &sender] {
            node.rotate_key().unwrap();
            node.follower().sync().unwrap();
        }
    }
    domain.clock.advance(DAY * 2);

    sync(&away);
    for executor in [away, domain.agent("late")] {
        admitted(&send(&sender, &domain.grant(&sender), &executor));
        refused(
            &send(&stopped, &domain.grant(&stopped), &executor),
            Code::Revoked,
        );
        assert_eq!(executor.follower().status().unwrap().unwrap().unverified, 0);
    }
}

#[test]
fn what_an_old_key_signed_offline_counts_at_a_follower_that_pinned_a_later_document() {
    let domain = Domain::new();
    let (stopped, stolen) = (domain.agent("stopped"), domain.agent("stolen"));
    let new = domain.create("agent:new");
    domain.origin.endorse(&new.document().unwrap()).unwrap();
    domain.origin.suspend(stopped.did()).unwrap();
    let kid = crate::world::newest_kid(&stolen);
    domain.origin.revoke_key(stolen.did(), &kid).unwrap();
    domain.origin.rotate_key().unwrap();
    domain.clock.advance(DAY * 3);

    let late = domain.agent("late");
    admitted(&send(&new, &domain.grant(&new), &late));
    refused(
        &send(&stopped, &domain.grant(&stopped), &late),
        Code::Revoked,
    );
    refused(
        &send(&stolen, &domain.grant(&stolen), &late),
        Code::KeyRevoked,
    );
}

#[test]
fn it_also_counts_at_a_follower_that_heard_of_the_rotation_first() {
    let domain = Domain::new();
    let (stopped, executor) = (domain.sender(), domain.agent("a"));
    domain.origin.suspend(stopped.did()).unwrap();
    let rotation = domain.origin.rotate_key().unwrap();
    executor
        .import(rotation.announcement().unwrap().as_str())
        .unwrap();
    domain.clock.advance(DAY * 3);

    sync(&domain.origin);
    sync(&executor);
    refused(
        &send(&stopped, &domain.grant(&stopped), &executor),
        Code::Revoked,
    );
}

#[test]
fn an_origins_key_revocation_reaches_those_whom_it_shuts_out_and_its_suspensions_outlast_it() {
    let domain = Domain::new();
    let [stopped, sender, early] = ["stopped", "sender", "early"].map(|id| domain.agent(id));
    let chain = domain.grant(&sender);
    let running = admitted(&send(&sender, &chain, &early));
    domain.origin.suspend(stopped.did()).unwrap();
    domain.origin.rotate_key().unwrap();
    domain
        .origin
        .revoke_key(domain.origin.did(), chain.last().unwrap().kid())
        .unwrap();

    // That key endorsed the registry and every agent.
    sync_fails(&domain.origin, Code::KeyRevoked, "endorse the registry");
    sync_fails(&early, Code::KeyRevoked, "is revoked");
    refused(&early.recheck(running), Code::KeyRevoked);

    for node in [&domain.registry, &stopped, &sender, &early] {
        domain.origin.endorse(&node.document().unwrap()).unwrap();
    }
    let late = domain.agent("late");
    sync(&early);
    for executor in [early, late] {
        admitted(&send(&sender, &domain.grant(&sender), &executor));
        refused(
            &send(&stopped, &domain.grant(&stopped), &executor),
            Code::Revoked,
        );
    }
}

#[test]
fn a_registry_whose_key_is_revoked_says_so_and_serves_again_with_a_new_one() {
    let domain = Domain::new();
    let (follower, registry) = (domain.agent("a"), domain.registry.did());
    let kid = crate::world::newest_kid(&domain.registry);
    domain.origin.revoke_key(registry, &kid).unwrap();
    sync_fails(&domain.origin, Code::KeyExpired, "no key to sign with");
    sync_fails(&follower, Code::KeyExpired, "no key to sign with");
    let directory = follower.directory().unwrap();
    assert!(
        directory.principal(registry).unwrap().keys()[0]
            .revoked_at()
            .is_some()
    );

    domain.clock.advance(secs(1));
    domain.registry.rotate_key().unwrap();
    domain
        .origin
        .endorse(&domain.registry.document().unwrap())
        .unwrap();
    sync(&domain.origin);
    sync(&follower);
}

#[test]
fn a_statement_waits_for_its_signers_key_and_counts_before_that_signers_grants_do() {
    let domain = Domain::new();
    let (sender, executor) = (domain.agent("a"), domain.agent("b"));
    let other = domain.create("origin:other");
    pin(&domain.registry, &other);
    pin(&other, &domain.origin);
    other.follower().follow(&address()).unwrap();
    // More than one step tries again, and one of them rests on another.
    let chains = [(); 40].map(|()| other.grant(terms(&sender)).unwrap());
    chains
        .iter()
        .for_each(|chain| _ = other.revoke(chain).unwrap());
    let helper = domain.create("agent:helper");
    other.endorse(&helper.document().unwrap()).unwrap();
    sync(&other);
    let given_up = domain.grant(&helper);
    domain
        .registry
        .import(helper.revoke(&given_up).unwrap().as_str())
        .unwrap();

    sync(&executor);
    assert_eq!(
        executor.follower().status().unwrap().unwrap().unverified,
        42
    );
    let has_arrived = || {
        let reports = domain.origin.follower().others().unwrap();
        let latest = domain
            .registry
            .statements()
            .newest(None, 3)
            .unwrap()
            .remove(2);
        reports
            .iter()
            .any(|it| it.did == *executor.did() && it.has(&latest))
    };
    assert!(!has_arrived());
    pin(&executor, &other);
    sync(&executor);
    assert!(has_arrived());
    refused(&send(&sender, &chains[39], &executor), Code::Revoked);
    refused(&send(&helper, &given_up, &executor), Code::Revoked);
    assert_eq!(executor.follower().status().unwrap().unwrap().unverified, 0);
}

#[test]
fn a_follower_that_lacks_its_origins_new_key_has_no_word_until_that_is_pinned() {
    let domain = Domain::new();
    let (sender, executor) = (domain.agent("a"), domain.agent("b"));
    let old = domain.grant(&sender);

    domain.clock.advance(secs(1));
    let renewed = domain
        .builder("")
        .in_memory(domain.origin.did().as_str())
        .unwrap();
    pin(&domain.registry, &renewed);
    for node in [&domain.registry, &sender, &executor] {
        renewed.endorse(&node.document().unwrap()).unwrap();
    }
    renewed.follower().follow(&address()).unwrap();

    sync_fails(&executor, Code::UnknownKey, "newer key");
    domain.clock.advance(secs(300));
    refused(&send(&sender, &old, &executor), Code::Unavailable);
    pin(&executor, &renewed);
    sync(&executor);
    admitted(&send(
        &sender,
        &renewed.grant(terms(&sender)).unwrap(),
        &executor,
    ));
}

#[test]
fn an_origin_that_is_unpinned_may_rotate_and_stops_no_follower() {
    let domain = Domain::new();
    let (executor, other) = (domain.agent("a"), domain.create("origin:other"));
    for node in [&domain.registry, &executor] {
        pin(node, &other);
    }
    pin(&other, &domain.origin);
    other.follower().follow(&address()).unwrap();
    executor.unpin(other.did()).unwrap();
    domain.clock.advance(secs(1));
    other.rotate_key().unwrap();
    other
        .suspend(&"did:csb:home:agent:b".parse().unwrap())
        .unwrap();
    sync(&other);
    assert_eq!(sync(&executor).taken, 2);
}

#[test]
fn a_late_joiner_is_not_stopped_by_an_origins_earlier_key() {
    let domain = Domain::new();
    let first = domain.identity(&domain.origin);
    domain
        .origin
        .revoke_key(domain.origin.did(), first.kid())
        .unwrap();
    domain.clock.advance(secs(1));
    domain.origin.rotate_key().unwrap();
    domain.clock.advance(secs(1));
    _ = domain.origin.follower().sync();
    pin(&domain.registry, &domain.origin);
    domain
        .origin
        .endorse(&domain.registry.document().unwrap())
        .unwrap();
    assert!(
        domain
            .agent("late")
            .follower()
            .status()
            .unwrap()
            .unwrap()
            .is_in_touch
    );
}

#[test]
fn reading_under_a_new_key_does_not_shut_out_what_the_old_one_signed() {
    let domain = Domain::new();
    let (sender, executor) = (domain.agent("a"), domain.agent("b"));
    domain.origin.suspend(sender.did()).unwrap();
    domain.origin.rotate_key().unwrap();
    domain.clock.advance(DAY * 2);

    assert_eq!(
        domain
            .origin
            .follower()
            .follow(&address())
            .unwrap()
            .published,
        2
    );
    sync(&executor);
    refused(
        &send(&sender, &domain.grant(&sender), &executor),
        Code::Revoked,
    );
}

#[test]
fn a_revocation_that_is_refused_for_its_endorsers_key_goes_in_after_a_new_endorsement() {
    let domain = Domain::new();
    let agent = domain.agent("a");
    let first = domain.grant(&agent);
    domain.origin.rotate_key().unwrap();
    domain
        .origin
        .revoke_key(domain.origin.did(), first.last().unwrap().kid())
        .unwrap();
    domain
        .origin
        .endorse(&domain.registry.document().unwrap())
        .unwrap();
    sync(&domain.origin);

    let given = DelegationRef::new(agent.did().clone(), "d");
    let revocation = agent.revoke_unseen(&given).unwrap();
    sync_fails(&agent, Code::KeyRevoked, "revoked");
    domain.origin.endorse(&agent.document().unwrap()).unwrap();
    sync(&domain.origin);
    assert_eq!(sync(&agent).published, 1);
    assert!(
        domain
            .registry
            .statements()
            .find(revocation.as_str())
            .unwrap()
            .is_some()
    );
}

#[test]
fn a_stolen_key_that_is_revoked_cannot_speak_for_its_follower() {
    let domain = Domain::new();
    let agent = domain.join(domain.create("agent:a"));
    let stolen = domain.identity(&agent);
    agent.rotate_key().unwrap();
    agent.revoke_key(agent.did(), stolen.kid()).unwrap();
    sync(&agent);

    domain.clock.advance(secs(1));
    let (seen, times) = ((Head::default(), vec![]), (secs(0), HOUR));
    let (_, request) = Request::sign(
        &stolen,
        domain.registry.did(),
        seen,
        times,
        None,
        agent.now(),
    )
    .unwrap();
    let body = json!({"request": request.as_str()}).to_string();
    domain
        .registry
        .registry()
        .unwrap()
        .accept(body.as_bytes())
        .unwrap();
    assert_eq!(
        domain.origin.follower().others().unwrap()[0].state,
        FollowerState::Current
    );
}
