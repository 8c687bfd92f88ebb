//! How a grant gets from its issuer, through the registry, to its other parties.

use std::sync::{Arc, Mutex};

use csb_envelope::Code;
use csb_mem::EventKind;
use csb_node::registry::Call;
use csb_sig::Renewal;

use super::*;
use crate::registry::domain::{REGISTRY, sync_fails};
use crate::world::{DAY, HOUR, START, admitted, events_of, terms};

fn held(node: &Node) -> Vec<Chain> {
    node.wallet().held().unwrap()
}

fn offer(domain: &Domain, chain: &Chain) -> Value {
    let body = json!({"chains": [chain.to_string()]}).to_string();
    let answer = domain
        .registry
        .registry()
        .unwrap()
        .answer(Call::Deliver, body.as_bytes());
    serde_json::from_slice::<Value>(&answer.unwrap()).unwrap()["refusals"][0]["code"].clone()
}

#[test]
fn a_grant_reaches_its_holder_and_no_other_follower_or_ledger() {
    let domain = Domain::new();
    let (holder, other) = (Member::agent(&domain, "a"), Member::agent(&domain, "b"));
    let chain = domain.origin.grant(terms(&holder).private()).unwrap();
    sync(&domain.origin);
    assert_eq!(
        (sync(&holder).grants, sync(&holder).grants, held(&holder)),
        (1, 0, vec![chain.clone()])
    );

    let heard = Arc::new(Mutex::new(String::new()));
    let record = heard.clone();
    domain.wire().on_answer = Some(Box::new(move |_, answer| {
        record.lock().unwrap().push_str(&answer.to_string())
    }));
    sync(&other);
    let heard = heard.lock().unwrap();
    assert!(heard.contains("word") && !heard.contains(&chain.to_string()));
    assert_eq!(events_of(&domain.registry, EventKind::Granted), []);
}

#[test]
fn a_grant_that_was_signed_offline_or_before_its_holder_joined_still_arrives() {
    let domain = Domain::new();
    let late = Member::new(domain.builder("late"), "home:agent:late");
    domain.wire().cut.insert("origin:yilan".into());
    let chain = domain.origin.grant(terms(&late)).unwrap();
    sync_fails(&domain.origin, Code::Unavailable, "no route");
    domain.wire().cut.clear();
    domain.join(late.node.clone());
    assert_eq!(held(&late), [chain]);
}

#[test]
fn many_grants_come_in_pages() {
    let domain = Domain::new();
    let (first, last) = (Member::agent(&domain, "a"), Member::agent(&domain, "b"));
    for _ in 0..1100 {
        domain.origin.grant(terms(&first)).unwrap();
    }
    let chain = domain.origin.grant(terms(&last)).unwrap();
    sync(&domain.origin);
    assert_eq!(
        (sync(&first).grants, sync(&last).grants, held(&last)),
        (1100, 1, vec![chain])
    );
}

#[test]
fn neither_a_forgery_nor_an_old_chain_takes_the_place_of_the_newest() {
    let domain = Domain::new();
    let (holder, origin) = (Member::agent(&domain, "a"), &domain.origin);
    let first = origin.grant(terms(&holder)).unwrap();
    let newest = origin
        .wallet()
        .renew(&first, Renewal::new().with_lifetime(DAY * 2))
        .unwrap();
    sync(origin);
    let posing = Identity::new(origin.did().clone(), holder.key.clone())
        .with_kid(domain.identity(origin).kid());
    let forged = altered(
        &first,
        &posing,
        &json!({"scope": ["*"]}),
        START + HOUR / 3600,
    );
    let ahead = altered(&first, &domain.identity(origin), &json!({}), START + HOUR);
    let codes = [&first, &forged, &ahead].map(|chain| offer(&domain, chain));
    assert_eq!(
        codes,
        [Value::Null, json!("bad_signature"), json!("clock_skew")]
    );
    sync(&holder);

    let again = [first, forged].map(|chain| chain.to_string());
    domain.wire().on_answer = Some(Box::new(move |_, answer| {
        answer["grants"]["chains"] = json!(again)
    }));
    assert_eq!((sync(&holder).grants, held(&holder)), (0, vec![newest]));
}

#[test]
fn a_holder_takes_the_shortest_chain_that_covers_the_order() {
    let domain = Domain::new();
    let [holder, peer, executor] = ["a", "b", "c"].map(|id| Member::agent(&domain, id));
    let origin = &domain.origin;
    fails(
        holder.instruct(&Chain::new(), order_for(&executor)),
        Code::UntrustedRoot,
    );
    origin
        .grant(csb_sig::Terms::new(
            holder.did(),
            scopes("mail"),
            Level::Execute,
        ))
        .unwrap();
    sync_all([origin, &holder]);
    fails(
        holder.instruct(&Chain::new(), order_for(&executor)),
        Code::ScopeViolation,
    );

    let direct = domain.grant(&holder);
    peer.delegate(&domain.grant(&peer), terms(&holder)).unwrap();
    sync_all([origin, &peer, &holder, &executor]);
    assert_eq!(ask(&holder, &executor).principals().len(), 2);
    origin.revoke(&direct).unwrap();
    sync_all([origin, &holder]);
    assert_eq!(ask(&holder, &executor).principals().len(), 3);
}

#[test]
fn a_registry_that_was_put_back_gets_its_chains_again_when_their_issuer_follows_again() {
    let mut domain = Domain::new();
    let (holder, executor) = (Member::agent(&domain, "a"), Member::agent(&domain, "b"));
    let backup = domain.copy(&domain.registry, "backup");
    domain.grant(&holder);
    sync(&domain.origin);
    domain.serve(domain.put_back(&backup, REGISTRY, "second"));
    for node in [&domain.origin, &holder, &executor] {
        node.follower().follow(&address()).unwrap();
    }
    admitted(&ask(&holder, &executor));
}
