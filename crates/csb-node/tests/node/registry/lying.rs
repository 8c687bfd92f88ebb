//! A registry that rolls back, forks or withholds, and whoever is on the way to it.

use csb_envelope::{Code, Digest};
use csb_mem::EventKind;
use csb_node::Node;
use csb_node::registry::{Call, FollowerState};
use csb_sig::registry::{Head, Request, Word};
use csb_sig::{Identity, SecretKey, Statement, Suspension, Token};
use serde_json::{Value, json};

use super::domain::*;
use crate::budgets::staff::Dice;
use crate::world::*;

/// Checks that `follower` gets no word for this cause, and so admits nothing once `max_silence` is over.
#[track_caller]
fn fails_closed(domain: &Domain, follower: &Node, code: Code, words: &str) {
    domain.clock.advance(secs(300));
    sync_fails(follower, code, words);
    let status = follower.follower().status().unwrap().unwrap();
    assert_eq!(
        (status.is_in_touch, status.problem.unwrap().code()),
        (false, code)
    );
    refused(
        &send(&domain.origin, &Default::default(), follower),
        Code::Unavailable,
    );
}

/// Has `registry` sign a log that goes on from the follower's head with `statements`, whatever they are.
fn append_anything(domain: &Domain, registry: Identity, statements: Vec<String>) {
    let (directory, did) = (
        domain.registry.directory().unwrap(),
        domain.registry.did().clone(),
    );
    let (asked, clock) = (std::sync::mpsc::channel(), domain.clock.clone());
    let mut left = Some(statements);
    domain.wire().on_request = Some(Box::new(move |_, body| {
        asked.0.send(body["request"].clone()).unwrap()
    }));
    domain.wire().on_answer = Some(Box::new(move |_, page| {
        let token: Token = asked.1.recv().unwrap().as_str().unwrap().parse().unwrap();
        let (request, now) = (
            Request::recall(&token, &did, &directory).unwrap(),
            csb_node::Clock::now(&clock),
        );
        let statements = left.take().unwrap_or_default();
        let head = statements
            .iter()
            .fold(request.seen, |head, it| Head::followed_by(head, now, it));
        let word = Word::sign(&registry, &request, (head, head.hash()), now).unwrap();
        let entries = Value::from_iter(
            statements
                .iter()
                .map(|it| json!({"at": now, "statement": it})),
        );
        *page = json!({"word": word.as_str(), "entries": entries, "keys": []});
    }));
}

#[test]
fn a_rollback_is_detected_and_following_again_gives_the_registry_back_what_it_lost() {
    let mut domain = Domain::new();
    let (sender, executor, away) = (domain.sender(), domain.agent("a"), domain.agent("b"));
    let backup = domain.copy(&domain.registry, "backup");
    let revoked = domain.revoked_grant(&sender);
    sync(&executor);
    domain.serve(domain.put_back(&backup, REGISTRY, "older"));

    fails_closed(
        &domain,
        &executor,
        Code::BrokenChain,
        "gone back from 5 statements to 4",
    );
    let settings = events_of(&executor, EventKind::Setting);
    assert_eq!(
        settings.last().unwrap().text("what"),
        Some("registry_diverged")
    );

    let synced = executor.follower().follow(&address()).unwrap();
    assert!(synced.published > 0 && synced.warnings[0].contains("from the start"));
    sync(&away);
    refused(&send(&sender, &revoked, &executor), Code::Revoked);
    refused(&send(&sender, &revoked, &away), Code::Revoked);
}

#[test]
fn an_ordinary_restore_keeps_the_log_so_no_follower_notices() {
    let mut domain = Domain::new();
    let (sender, executor) = (domain.agent("a"), domain.agent("b"));
    let backup = domain.copy(&domain.registry, "backup");
    let revoked = domain.revoked_grant(&sender);
    domain.serve(
        domain
            .builder("")
            .restore(backup, domain.home(REGISTRY))
            .unwrap()
            .0,
    );
    assert_eq!(sync(&domain.origin).size, 4);
    sync(&executor);
    refused(&send(&sender, &revoked, &executor), Code::Revoked);
}

#[test]
fn a_fork_is_detected_by_whoever_meets_both_logs_and_by_the_origin() {
    let mut domain = Domain::new();
    let (sender, victim, both) = (domain.sender(), domain.agent("a"), domain.agent("b"));
    let twin = domain.put_back(&domain.copy(&domain.registry, "backup"), REGISTRY, "twin");
    let revoked = domain.revoked_grant(&sender);
    sync(&both);

    // The victim is shown a log that is longer, and lacks the revocation.
    let honest = domain.registry.clone();
    domain.serve(twin);
    for _ in 0..2 {
        victim.revoke(&domain.grant(&victim)).unwrap();
        sync(&victim);
    }
    admitted(&send(&sender, &revoked, &victim));
    fails_closed(&domain, &both, Code::BrokenChain, "forked");

    domain.serve(honest);
    fails_closed(&domain, &victim, Code::BrokenChain, "gone back");
    let reports = domain.origin.follower().others().unwrap();
    let statement = domain
        .origin
        .statements()
        .newest(None, 1)
        .unwrap()
        .remove(0);
    assert_eq!(
        (reports[0].state, reports[0].has(&statement)),
        (FollowerState::Forked, false)
    );
}

#[test]
fn entries_that_are_left_out_changed_or_redated_are_no_word() {
    type Lie = fn(&mut Vec<Value>);
    let lies: [Lie; 5] = [
        |entries| entries.clear(),
        |entries| _ = entries.remove(0),
        |entries| entries.reverse(),
        |entries| entries[0]["at"] = json!(0),
        |entries| entries.push(entries[0].clone()),
    ];
    for lie in lies {
        let domain = Domain::new();
        let executor = domain.agent("a");
        (0..2).for_each(|_| _ = domain.revoked_grant(&executor));
        domain.wire().on_answer = Some(Box::new(move |_, page| {
            lie(page["entries"].as_array_mut().unwrap())
        }));
        fails_closed(&domain, &executor, Code::BrokenChain, "forked");
        assert_eq!(executor.follower().status().unwrap().unwrap().size, 2);
    }
}

#[test]
fn a_registry_that_signs_a_longer_log_than_it_hands_over_gives_no_word() {
    let domain = Domain::new();
    let executor = domain.agent("a");
    let (registry, directory) = (
        domain.identity(&domain.registry),
        domain.registry.directory().unwrap(),
    );
    let (asked, answer) = std::sync::mpsc::channel();
    domain.wire().on_request = Some(Box::new(move |_, body| {
        asked.send(body["request"].clone()).unwrap()
    }));
    domain.wire().on_answer = Some(Box::new(move |_, page| {
        let token: Token = answer.recv().unwrap().as_str().unwrap().parse().unwrap();
        let request = Request::recall(&token, registry.did(), &directory).unwrap();
        let heads = (Head::new(9, Digest::of("more")), request.seen.hash());
        page["word"] = Word::sign(&registry, &request, heads, START)
            .unwrap()
            .as_str()
            .into();
    }));
    fails_closed(
        &domain,
        &executor,
        Code::Unavailable,
        "withholds those after number 2",
    );
}

#[test]
fn a_statement_that_the_registry_takes_and_leaves_out_stays_unsent() {
    let domain = Domain::new();
    domain
        .origin
        .revoke(&domain.grant(&domain.registry))
        .unwrap();
    domain.wire().on_request = Some(Box::new(|call, body| {
        if call == Call::Publish {
            body["statements"] = json!([]);
        }
    }));
    domain.wire().on_answer = Some(Box::new(|call, answer| {
        if call == Call::Publish {
            answer["refusals"] = json!([null]);
        }
    }));
    sync_fails(
        &domain.origin,
        Code::Unavailable,
        "said that it took it, and has left it out",
    );
    assert_eq!(
        domain.origin.follower().status().unwrap().unwrap().unsent,
        1
    );

    (domain.wire().on_request, domain.wire().on_answer) = (None, None);
    assert_eq!(sync(&domain.origin).published, 1);
}

#[test]
fn an_old_answer_or_another_agents_is_no_word() {
    let domain = Domain::new();
    let executor = domain.agent("a");
    let mut first = None;
    domain.wire().on_answer = Some(Box::new(move |_, page| {
        *page = first.get_or_insert(page.clone()).clone()
    }));
    sync(&executor);
    fails_closed(&domain, &executor, Code::Replayed, "an earlier request");

    domain.wire().on_answer = None;
    let impostor = domain.join(domain.create("agent:impostor"));
    sync(&executor);
    append_anything(&domain, domain.identity(&impostor), Vec::new());
    fails_closed(
        &domain,
        &executor,
        Code::WrongHolder,
        "answered in place of",
    );
}

#[test]
fn a_registry_can_add_nothing_that_it_could_not_have_imported() {
    let domain = Domain::new();
    let (sender, executor) = (domain.agent("a"), domain.agent("b"));
    let (registry, old) = (
        domain.identity(&domain.registry),
        domain.identity(&domain.origin),
    );
    domain.origin.rotate_key().unwrap();
    for node in [&domain.registry, &sender, &executor] {
        domain.origin.endorse(&node.document().unwrap()).unwrap();
    }
    domain.origin.revoke_key(old.did(), old.kid()).unwrap();
    sync(&domain.origin);
    sync(&executor);

    let impostor = Identity::new(old.did().clone(), SecretKey::generate().unwrap());
    let by_registry = Statement::sign(
        &registry,
        "suspension",
        [("sub", json!(sender.did()))],
        START,
    );
    let forged = [&impostor, &old].map(|origin| Suspension::sign(origin, sender.did(), START));
    let lies = forged
        .into_iter()
        .chain([by_registry])
        .map(|it| it.unwrap().to_string());
    append_anything(
        &domain,
        registry,
        lies.chain(["junk".into(), "{}".into()]).collect(),
    );
    assert_eq!(sync(&executor).taken, 5);
    admitted(&send(&sender, &domain.grant(&sender), &executor));
    assert_eq!(executor.suspensions(), Ok(Vec::new()));
}

#[test]
fn an_origins_statement_of_an_unknown_kind_is_not_passed_over() {
    let domain = Domain::new();
    let executor = domain.agent("a");
    let future = Statement::sign(&domain.identity(&domain.origin), "lockdown", [], START).unwrap();
    append_anything(
        &domain,
        domain.identity(&domain.registry),
        vec![future.to_string()],
    );
    fails_closed(&domain, &executor, Code::Malformed, "Upgrade csb");
}

/// Replaces some value within `json` by one of another shape or size.
fn garble(json: &mut Value, dice: &mut Dice) {
    let mut within: Vec<_> = match json {
        Value::Object(members) => members.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    if !within.is_empty() && dice.below(8) > 0 {
        let picked = dice.below(within.len());
        return garble(within[picked], dice);
    }
    let text = json.as_str().unwrap_or("{é");
    let cut = String::from_iter(text.chars().take(dice.below(text.len() + 1)));
    let many = vec![json.clone(); 1 + dice.below(200)];
    let others = [
        json!(null),
        json!(u64::MAX),
        json!(-1),
        json!({}),
        json!([]),
        json!(cut),
        json!(many),
    ];
    *json = others[dice.below(others.len())].clone();
}

#[test]
fn a_garbled_call_or_answer_gives_no_false_word_and_harms_no_later_sync() {
    let domain = Domain::new();
    let (sender, executor) = (domain.sender(), domain.agent("a"));
    for seed in 0..150 {
        let revoked = domain.revoked_grant(&sender);
        let given_up = domain.grant(&executor);
        let own = executor.revoke(&given_up).unwrap();
        let (mut dice, target) = (
            Dice(seed),
            [Call::Read, Call::Publish][usize::from(seed % 2 == 1)],
        );
        let tamper = Box::new(move |call, json: &mut Value| {
            if call == target {
                garble(json, &mut dice);
            }
        });
        match seed % 4 < 2 {
            true => domain.wire().on_request = Some(tamper),
            false => domain.wire().on_answer = Some(tamper),
        }
        if executor.follower().sync().is_ok() {
            refused(&send(&sender, &revoked, &executor), Code::Revoked);
        }

        domain.wire().on_request = None;
        domain.wire().on_answer = None;
        sync(&executor);
        refused(&send(&sender, &revoked, &executor), Code::Revoked);
        let published = domain.registry.statements().find(own.as_str()).unwrap();
        assert!(published.is_some(), "seed {seed}");
    }
}
