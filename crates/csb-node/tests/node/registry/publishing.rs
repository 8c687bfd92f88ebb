//! What goes into the registry's log, and what a home does with a statement that does not.

use csb_envelope::{Code, DelegationRef, Did};
use csb_node::registry::Call;
use csb_node::{Config, Delivery, ManualClock, Node, Receiver, StatementKind};
use csb_sig::registry::{Head, Request};
use csb_sig::{Identity, SecretKey, Token};
use csb_trust::TrustedDomain;
use serde_json::{Value, json};

use super::domain::*;
use crate::conflicts::tie;
use crate::domains::scope;
use crate::world::*;

fn call(domain: &Domain, call: Call, body: Value) -> Result<Value, Code> {
    let answer = domain
        .registry
        .registry()
        .unwrap()
        .answer(call, body.to_string().as_bytes());
    answer
        .map(|json| serde_json::from_slice(&json).unwrap())
        .map_err(|error| error.code())
}

/// The code of each refusal.
fn publish(domain: &Domain, statements: &[&str]) -> Value {
    let answer = call(domain, Call::Publish, json!({"statements": statements})).unwrap();
    Value::from_iter(
        answer["refusals"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["code"].clone()),
    )
}

fn revocation_by(node: &Node, id: &str) -> Token {
    node.revoke_unseen(&DelegationRef::new(node.did().clone(), id))
        .unwrap()
}

#[test]
fn only_what_the_domains_principals_have_signed_is_published() {
    let domain = Domain::new();
    let agent = domain.agent("a");
    let [stranger, foreign] = ["home:agent:stranger", "away:origin:o"].map(|name| {
        domain
            .builder("")
            .in_memory(&format!("did:csb:{name}"))
            .unwrap()
    });
    pin(&domain.registry, &foreign);
    let size = || domain.registry.registry().unwrap().size().unwrap();
    let (before, good) = (size(), revocation_by(&agent, "d"));
    let signature = |token: &Token| token.as_str().rsplit('.').next().unwrap().to_owned();
    let forged = |token: &Token| {
        token.as_str().replace(
            &signature(token),
            &signature(&revocation_by(&stranger, "d")),
        )
    };
    let stale = domain
        .origin
        .statements()
        .at(1)
        .unwrap()
        .unwrap()
        .token()
        .unwrap();

    let by_others = [&stranger, &foreign].map(|node| revocation_by(node, "d"));
    let by_others = publish(&domain, &by_others.each_ref().map(Token::as_str));
    assert_eq!(by_others, json!(["unknown_key", "trust_insufficient"]));
    let bearer = agent.bearer_token(domain.registry.did(), HOUR).unwrap();
    let junk = [
        &forged(&good),
        &forged(&stale),
        bearer.as_str(),
        "{}",
        good.as_str(),
    ];
    assert_eq!(
        publish(&domain, &junk),
        json!(["bad_signature", "bad_signature", "malformed", "malformed"])
    );
    assert_eq!(size(), before);

    assert_eq!(publish(&domain, &[good.as_str(); 2]), json!([null, null]));
    assert_eq!(publish(&domain, &[good.as_str()]), json!([null]));
    assert_eq!(size(), before + 1);
    let too_many = json!({"statements": vec![good.as_str(); 129]});
    assert_eq!(call(&domain, Call::Publish, too_many), Err(Code::TooLarge));
}

#[test]
fn only_the_domains_principals_read() {
    let domain = Domain::new();
    let read_as = |did: &str, is_known: bool, audience: &Did, now| {
        let identity = Identity::new(did.parse().unwrap(), SecretKey::generate().unwrap());
        if is_known {
            domain.registry.pin(&identity.document()).unwrap();
        }
        let (_, token) = Request::sign(
            &identity,
            audience,
            (Head::default(), vec![]),
            (secs(0), HOUR),
            None,
            now,
        )
        .unwrap();
        call(&domain, Call::Read, json!({"request": token.as_str()})).map(drop)
    };
    let (registry, agent) = (domain.registry.did(), "did:csb:home:agent:a");
    assert_eq!(
        read_as(agent, false, registry, START),
        Err(Code::UnknownKey)
    );
    assert_eq!(
        read_as("did:csb:away:origin:o", true, registry, START),
        Err(Code::TrustInsufficient)
    );
    assert_eq!(
        read_as(agent, true, domain.origin.did(), START),
        Err(Code::WrongAudience)
    );
    assert_eq!(
        read_as(agent, true, registry, START - secs(301)),
        Err(Code::ClockSkew)
    );
    assert_eq!(read_as(agent, true, registry, START + secs(60)), Ok(()));
    domain
        .registry
        .block(csb_node::Block::Principal(agent.parse().unwrap()))
        .unwrap();
    assert_eq!(read_as(agent, true, registry, START), Err(Code::Revoked));
    for junk in [
        json!([]),
        json!({}),
        json!({"request": 1}),
        json!({"request": "a.b.c"}),
    ] {
        assert_eq!(call(&domain, Call::Read, junk), Err(Code::Malformed));
    }
}

#[test]
fn a_lost_answer_loses_no_statement_and_repeats_none() {
    let domain = Domain::new();
    revocation_by(&domain.origin, "d");
    domain.wire().loses_answer_after = Some(0);
    sync_fails(&domain.origin, Code::Unavailable, "no route");
    let origin = domain.open("origin:yilan");
    assert_eq!(origin.follower().status().unwrap().unwrap().unsent, 1);
    assert_eq!(sync(&origin).size, 2);
    assert_eq!(origin.follower().status().unwrap().unwrap().unsent, 0);
}

#[test]
fn a_revocation_is_published_whatever_its_date_and_though_its_key_has_ended() {
    let domain = Domain::new();
    let (agent, executor) = (domain.agent("a"), domain.agent("b"));
    let chain = domain.grant(&agent);
    domain.clock.advance(DAY * 400);
    let ahead = domain.open("origin:yilan").revoke(&chain).unwrap();
    domain.clock.set(START);
    assert_eq!(publish(&domain, &[ahead.as_str()]), json!([null]));
    sync(&executor);
    refused(&send(&agent, &chain, &executor), Code::Revoked);

    // With its only key revoked, a home can sign no request, and must still get that out.

    let kid = crate::world::newest_kid(&agent);
    agent.revoke_key(agent.did(), &kid).unwrap();
    sync_fails(
        &agent,
        Code::KeyExpired,
        "took 1 statement(s), but gave no signed word",
    );
    sync(&executor);
    let directory = executor.directory().unwrap();
    assert!(
        directory.principal(agent.did()).unwrap().keys()[0]
            .revoked_at()
            .is_some()
    );
}

#[test]
fn a_refused_statement_holds_up_no_other_and_is_offered_for_as_long_as_that_can_help() {
    let domain = Domain::new();
    let (relay, other) = (domain.agent("a"), domain.create("origin:other"));
    pin(&relay, &other);
    relay.import(revocation_by(&other, "d").as_str()).unwrap();
    revocation_by(&relay, "d");
    sync_fails(
        &relay,
        Code::UnknownKey,
        "1 statement(s) are not in the registry's log, first a revocation by did:csb:home:origin:other",
    );
    assert_eq!(sync(&domain.origin).taken, 1);
    pin(&domain.registry, &other);
    assert_eq!(sync(&relay).published, 1);

    let late = other.suspend(domain.registry.did()).unwrap();
    relay.import(late.as_str()).unwrap();
    domain
        .registry
        .import(other.rotate_key().unwrap().announcement().unwrap().as_str())
        .unwrap();
    domain.clock.advance(DAY * 2);
    sync_fails(&relay, Code::KeyExpired, "first a suspension");
    sync(&relay);
    let position = relay
        .statements()
        .find(late.as_str())
        .unwrap()
        .unwrap()
        .position();
    let registry = relay.follower().receiver().unwrap().unwrap();
    let delivery = relay
        .statements()
        .deliveries(&registry, &[position])
        .unwrap()
        .remove(0);
    assert!(
        matches!(delivery, Some(Delivery::Refused(_))),
        "{delivery:?}"
    );
}

#[test]
fn a_decision_reaches_its_executor_alone_and_a_declaration_reaches_all() {
    let domain = Domain::new();
    let world = domain.world(domain.agent("ruolan"), domain.agent("exec"));
    let (tie, away) = (
        tie(&world),
        "did:csb:away".parse::<csb_envelope::Domain>().unwrap(),
    );
    let decision = domain
        .origin
        .decide(world.executor.did(), tie.conflict, tie.newcomer)
        .unwrap();
    domain
        .origin
        .declare(TrustedDomain::new(away.clone(), START + DAY))
        .unwrap();
    let decline = domain
        .origin
        .decline_mapping(Some(world.executor.did()), &away, &scope("pay"))
        .unwrap();
    assert_eq!(sync(&domain.origin).published, 3);

    sync(&world.agent);
    sync(&world.executor);
    admitted(&world.executor.recheck(tie.newcomer));
    for node in [&world.agent, &world.executor] {
        assert!(
            node.explain(&away, &scopes("docs"), csb_envelope::Level::Execute)
                .is_ok()
        );
    }
    assert_eq!(
        events_of(&world.agent, csb_mem::EventKind::Decision).len(),
        0
    );

    // Importing twice succeeds, even once the conflict is settled and the key has ended.
    let declaration = domain
        .origin
        .statements()
        .newest(None, 2)
        .unwrap()
        .remove(1);
    for wait in [secs(0), DAY * 91] {
        domain.clock.advance(wait);
        for again in [decision.as_str(), decline.as_str(), declaration.text()] {
            assert!(!world.executor.import_signed(again).unwrap().changed());
        }
    }
}

#[test]
fn a_principal_cannot_fill_the_log_with_what_changes_nothing() {
    let mut domain = Domain::new();
    let agent = domain.agent("a");
    let config: Config = "quotas.statements = 2".parse().unwrap();
    domain.serve(
        domain
            .builder("")
            .with_config(config)
            .open(domain.home(REGISTRY))
            .unwrap(),
    );
    let again = [(); 4].map(|()| {
        domain.clock.advance(secs(1));
        revocation_by(&agent, "d")
    });
    assert_eq!(
        publish(&domain, &again.each_ref().map(Token::as_str)),
        json!([null, null, null, "rate_limit"])
    );
    assert_eq!(
        publish(&domain, &[revocation_by(&agent, "e").as_str()]),
        json!([null])
    );
}

#[test]
fn each_receiver_is_sent_what_concerns_it() {
    use StatementKind::*;
    let world = World::with_config("");
    let (origin, executor) = (&world.origin, world.executor.did());
    origin.endorse(&world.agent.document().unwrap()).unwrap();
    origin.revoke(&world.grant(&world.agent)).unwrap();
    origin.suspend(world.agent.did()).unwrap();
    origin
        .decline_mapping(
            Some(executor),
            &"did:csb:away".parse().unwrap(),
            &scope("pay"),
        )
        .unwrap();
    origin.rotate_key().unwrap();
    let due = |receiver: Receiver| {
        Vec::from_iter(
            origin
                .statements()
                .due(&receiver, 0, 9)
                .unwrap()
                .iter()
                .map(|it| it.kind()),
        )
    };
    let named = |did: &str| Receiver::executor(&did.parse().unwrap());

    assert_eq!(
        due(named(EXECUTOR)),
        [
            EndorsedDocument,
            Revocation,
            Suspension,
            MappingDecision,
            KeyAnnouncement
        ]
    );
    assert_eq!(
        due(named("did:csb:home:agent:other")),
        [EndorsedDocument, Revocation, Suspension, KeyAnnouncement]
    );
    for outsider in [
        named("did:csb:away:agent:a"),
        Receiver::unnamed("https://a.example"),
    ] {
        assert_eq!(due(outsider), [Revocation, Suspension, KeyAnnouncement]);
    }
    origin
        .statements()
        .note(&named(EXECUTOR), 2, Ok(Vec::new()))
        .unwrap();
    assert_eq!(due(named(EXECUTOR)).len(), 4);

    // A receiver that comes after the old key's end could check none of the others.
    world.clock.advance(DAY * 2);
    assert_eq!(
        due(named("did:csb:home:agent:late")),
        [Suspension, KeyAnnouncement]
    );
}

#[test]
fn a_suspended_principal_may_revoke_and_may_not_fill_the_log() {
    let domain = Domain::new();
    let agent = domain.agent("a");
    domain.origin.suspend(agent.did()).unwrap();
    sync(&domain.origin);
    let size = || domain.registry.registry().unwrap().size().unwrap();
    let before = size();
    (0..1001).for_each(|number| _ = revocation_by(&agent, &format!("d{number}")));
    sync_fails(&agent, Code::Revoked, "took 1000 statement(s)");
    assert_eq!(size(), before + 1000);

    domain.origin.resume_principal(agent.did()).unwrap();
    sync(&domain.origin);
    sync(&agent);
    assert_eq!(size(), before + 1002);
}

#[test]
fn a_decision_counts_at_an_executor_whose_clock_is_behind() {
    let domain = Domain::new();
    let executor = domain.builder("").with_clock(ManualClock::new(START));
    let world = domain.world(
        domain.agent("ruolan"),
        domain.join(executor.in_memory("did:csb:home:agent:exec").unwrap()),
    );
    let tie = tie(&world);
    domain.clock.advance(secs(60));
    domain
        .origin
        .decide(world.executor.did(), tie.conflict, tie.newcomer)
        .unwrap();
    sync(&domain.origin);
    sync(&world.executor);
    admitted(&world.executor.recheck(tie.newcomer));
}

#[test]
fn a_statement_that_was_passed_over_and_then_imported_is_known_to_be_published() {
    let domain = Domain::new();
    let slow = ManualClock::new(START);
    let executor = domain.builder("").with_clock(slow.clone());
    let executor = domain.join(executor.in_memory("did:csb:home:agent:slow").unwrap());
    domain.clock.advance(secs(60));
    let newcomer = domain.create("agent:new");
    let endorsement = domain
        .origin
        .endorse(&newcomer.document().unwrap())
        .unwrap();
    sync(&domain.origin);
    sync(&executor);

    slow.advance(secs(60));
    executor.import(endorsement.as_str()).unwrap();
    assert_eq!(sync(&executor).published, 0);
}
