//! An invocation counts only under the grant that its sender meant.

use std::collections::BTreeMap;

use csb_envelope::json::Value;
use csb_envelope::{Code, Level};
use csb_mem::EventKind;
use csb_node::{Block, Node};
use csb_sig::{Chain, Identity, Message, Order, SecretKey, Statement, Token};
use serde_json::json;

use crate::world::*;

/// A principal whose tokens a test can rewrite.
fn signer(world: &World, did: &str) -> (Node, Identity) {
    let key = SecretKey::generate().unwrap();
    let node = world
        .builder()
        .with_key(key.clone())
        .in_memory(did)
        .unwrap();
    world.pin(&node);
    let identity = Identity::new(node.did().clone(), key);
    (node, identity)
}

fn rewritten(token: &str, signer: &Identity, changes: Value) -> String {
    let token: Token = token.parse().unwrap();
    let claims = token.claims().iter().chain(changes.as_object().unwrap());
    let claims: BTreeMap<_, _> = claims
        .map(|(name, value)| (name.as_str(), value.clone()))
        .collect();
    let signed = Statement::sign(signer, token.kind().unwrap(), claims, START);
    signed.unwrap().to_string()
}

fn first(chain: &Chain) -> &str {
    chain.grants()[0].as_str()
}

#[test]
fn an_origins_message_does_not_become_its_own_by_losing_its_grants() {
    let world = World::new();
    let chain = world.grant(&world.origin);
    let message = world.origin.instruct(&chain, world.order()).unwrap();
    world.import(world.origin.revoke(&chain).unwrap());
    let stripped = message.to_string().replace("\"grants\"", "\"other\"");
    refused(&world.executor.admit(stripped), Code::BrokenChain);
}

#[test]
fn another_issuers_grant_of_the_same_id_cannot_stand_in() {
    let world = World::new();
    let (holder, holders_key) = signer(&world, "did:csb:home:agent:holder");
    let (other, others_key) = signer(&world, "did:csb:home:origin:other");
    let meant = world.grant(&holder);
    let id = json!({"delegation_id": meant.last().unwrap().id()});
    let namesake = rewritten(
        first(&other.grant(terms(&holder)).unwrap()),
        &others_key,
        id,
    );
    let message = || holder.instruct(&meant, world.order()).unwrap();
    let without_issuer = |message: Message| {
        let token = message.invocation().as_str();
        let bare = rewritten(token, &holders_key, json!({"delegation_iss": null}));
        message.to_string().replace(token, &bare)
    };

    admitted(&world.executor.admit(without_issuer(message())));
    for text in [message().to_string(), without_issuer(message())] {
        let swapped = text.replace(first(&meant), &namesake);
        refused(&world.executor.admit(swapped), Code::BrokenChain);
    }
    admitted(&world.executor.admit(message()));
}

#[test]
fn an_exp_in_milliseconds_is_refused() {
    let world = World::new();
    let (origin, key) = signer(&world, "did:csb:home:origin:other");
    let exp = json!({"exp": (START + HOUR).as_millis()});
    let chain = origin.grant(terms(&world.agent)).unwrap();
    let grant = rewritten(first(&chain), &key, exp.clone());
    let own = origin.instruct(&Chain::new(), world.order()).unwrap();
    let token = own.invocation().as_str();
    for text in [
        world
            .message(&chain)
            .to_string()
            .replace(first(&chain), &grant),
        own.to_string().replace(token, &rewritten(token, &key, exp)),
    ] {
        let verdict = world.executor.admit(text);
        refused(&verdict, Code::Malformed);
        assert!(verdict.next_step().contains("seconds"), "{verdict}");
    }
    assert!(world.executor.delegations().unwrap().is_empty());
}

#[test]
fn a_blocked_principal_stores_no_grant_and_few_refusals() {
    let world = World::new();
    let block = Block::Principal(world.agent.did().clone());
    world.executor.block(block).unwrap();
    for _ in 0..30 {
        let message = world.message(&world.grant(&world.agent));
        refused(&world.executor.admit(message), Code::Revoked);
    }
    assert!(world.executor.delegations().unwrap().is_empty());
    assert_eq!(events_of(&world.executor, EventKind::Granted), []);
    assert_eq!(events_of(&world.executor, EventKind::Refused).len(), 10);
}

#[test]
fn a_blocked_principals_retries_get_few_records_too() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    let send = || world.send(&world.agent, &chain, world.order().with_jti("a"));
    admitted(&send());
    world
        .executor
        .block(Block::Principal(world.agent.did().clone()))
        .unwrap();
    (0..30).for_each(|_| assert!(send().admitted().is_none()));
    assert_eq!(events_of(&world.executor, EventKind::Duplicate).len(), 10);
}

#[test]
fn the_holder_of_a_revoked_grant_stores_no_children() {
    let world = World::new();
    let root = world
        .origin
        .grant(terms(&world.agent).can_delegate())
        .unwrap();
    world.import(world.origin.revoke(&root).unwrap());
    for _ in 0..3 {
        let child = world.agent.delegate(&root, terms(&world.agent)).unwrap();
        let order = Order::new(world.executor.did(), scopes("docs"), Level::Execute);
        refused(
            &world.send(&world.agent, &child, order.with_text("go")),
            Code::Revoked,
        );
    }
    assert_eq!(world.executor.delegations().unwrap().len(), 1);
}
