//! Chosen ids, and grants that replace others.

use csb_envelope::{Code, DelegationRef};
use csb_mem::{DelegationStatus, EventKind};
use csb_node::{Error, HostEventKind, Node};
use csb_sig::Chain;
use serde_json::json;

use crate::world::*;

fn name(issuer: &Node, id: &str) -> DelegationRef {
    DelegationRef::new(issuer.did().clone(), id)
}

#[track_caller]
fn fails(outcome: Result<Chain, Error>, code: Code, words: &str) {
    let Err(Error::Refused(refusal)) = outcome else {
        panic!("{outcome:?}");
    };
    assert_eq!(refusal.code(), code, "{refusal}");
    assert!(refusal.reason().contains(words), "{refusal}");
}

fn statuses(node: &Node) -> Vec<DelegationStatus> {
    let (known, _) = node.delegations_after(None, 10).unwrap();
    known.iter().map(|known| known.status()).collect()
}

#[test]
fn an_id_is_used_once_even_after_its_grant_is_forgotten() {
    let world = World::new();
    let issue = || {
        world
            .origin
            .grant(terms(&world.agent).with_id("del_wiki_1"))
    };
    assert_eq!(issue().unwrap().last().unwrap().id(), "del_wiki_1");
    fails(
        issue(),
        Code::Malformed,
        "already issued a grant called \"del_wiki_1\"",
    );
    for _ in 0..80 {
        world.clock.advance(HOUR);
        world.origin.tick().unwrap();
    }
    assert_eq!(statuses(&world.origin), []);
    fails(issue(), Code::Malformed, "already issued");
}

#[test]
fn the_issuer_revokes_the_old_grant_in_the_same_step_or_not_at_all() {
    let world = World::new();
    let (origin, agent) = (&world.origin, &world.agent);
    origin.grant(terms(agent).with_id("wide")).unwrap();
    origin.grant(terms(agent).with_id("taken")).unwrap();
    let replace = |id, old| origin.grant(terms(agent).with_id(id).superseding(name(origin, old)));
    fails(replace("taken", "wide"), Code::Malformed, "already issued");
    fails(
        replace("narrow", "wdie"),
        Code::Malformed,
        "no grant of its own",
    );
    assert_eq!(statuses(origin), [DelegationStatus::Active; 2]);

    replace("narrow", "wide").unwrap();
    let (active, revoked) = (DelegationStatus::Active, DelegationStatus::Revoked);
    assert_eq!(statuses(origin), [revoked, active, active]);
    let granted = events_of(origin, EventKind::Granted);
    let links: Vec<_> = granted
        .iter()
        .map(|event| event.detail.get("supersedes"))
        .collect();
    assert_eq!(links, [None, None, Some(&json!(name(origin, "wide")))]);

    let recall = origin.recall(origin.did()).unwrap();
    let entries = recall.entries(&csb_store::Query::new().delegation_id("narrow"));
    let links = json!(entries.unwrap().items[0])["links"].clone();
    let link = links.as_array().unwrap().last().unwrap();
    assert_eq!(
        [&link["relation"], &link["target_id"]],
        ["supersedes", "wide"]
    );
}

#[test]
fn an_executor_ends_the_old_grant_however_it_sees_the_new_one() {
    for by_import in [false, true] {
        let world = World::new();
        let (origin, agent) = (&world.origin, &world.agent);
        let wide = origin.grant(terms(agent).with_id("wide")).unwrap();
        let running = admitted(&world.send(agent, &wide, world.order_to("continue")));
        let held_back = world.message(&wide);
        let narrow = origin
            .grant(terms(agent).superseding(name(origin, "wide")))
            .unwrap();
        if by_import {
            world.import(format!("```\n{narrow}\n```"));
            refused(&world.executor.recheck(running), Code::Revoked);
        }
        let verdict = world.send(agent, &narrow, world.order_to("stop"));
        admitted(&verdict);
        assert_eq!(verdict.conflict_id(), None);
        assert_eq!(world.take_events(), [(HostEventKind::Revoked, running)]);
        refused(&world.executor.admit(held_back), Code::Revoked);

        admitted(&world.executor.admit(world.message(&narrow)));
        assert_eq!(
            events_of(&world.executor, EventKind::Revoked)
                .iter()
                .filter(|it| it.instruction_id.is_none())
                .count(),
            1
        );
        let granted = events_of(&world.executor, EventKind::Granted);
        assert_eq!(granted[1].detail["supersedes"], json!(name(origin, "wide")));
    }
}

#[test]
fn an_outsider_supersedes_nothing_and_gets_no_link() {
    let world = World::new();
    let (origin, outsider) = (&world.origin, world.another("axuan"));
    let victim = origin.grant(terms(&world.agent).with_id("victim")).unwrap();
    admitted(&world.executor.admit(world.message(&victim)));
    let own = origin.grant(terms(&outsider).can_delegate()).unwrap();
    let grab = || terms(&outsider).superseding(name(origin, "victim"));

    // Its home has not seen that grant, so it cannot tell that the revocation ends nothing.
    let chain = outsider.delegate(&own, grab()).unwrap();
    admitted(&world.send(&outsider, &chain, world.order()));
    admitted(&world.executor.admit(world.message(&victim)));
    let granted = events_of(&world.executor, EventKind::Granted);
    assert_eq!(granted.len(), 3);
    assert!(
        granted
            .iter()
            .all(|event| !event.detail.contains_key("supersedes"))
    );

    let own = origin.grant(terms(&world.executor).can_delegate()).unwrap();
    fails(
        world.executor.delegate(&own, grab()),
        Code::WrongHolder,
        "not a party",
    );
}
