//! Reminders of the end of a default grant, and of trust in another domain.

use std::time::Duration;

use csb_envelope::Domain;
use csb_mem::EventKind;
use csb_node::Node;
use csb_push::{Kind, Notice};
use csb_trust::TrustedDomain;
use serde_json::json;

use crate::world::*;

fn held(node: &Node, kind: Kind) -> Vec<Notice> {
    let all = node.notices().unwrap().into_iter();
    all.map(|held| held.notice().clone())
        .filter(|notice| notice.kind() == kind)
        .collect()
}

fn domain(name: &str) -> Domain {
    format!("did:csb:{name}").parse().unwrap()
}

fn declare(world: &World, trusted: TrustedDomain) {
    world.import(json!(world.origin.declare(trusted).unwrap()));
}

fn withdraw(world: &World, name: &str) {
    world.import(json!(world.origin.withdraw(&domain(name)).unwrap()));
}

#[test]
fn a_default_grant_is_reminded_of_by_its_issuer_and_its_executor_under_one_id() {
    for lifetime in [None, Some(HOUR)] {
        let world = World::new();
        world.clock.advance(Duration::from_millis(1789));
        let chain = match lifetime {
            Some(hour) => world
                .origin
                .grant(terms(&world.agent).with_lifetime(hour))
                .unwrap(),
            None => world.grant(&world.agent),
        };
        admitted(&world.executor.admit(world.message(&chain)));
        world
            .executor
            .add_alias("一澜", world.origin.did())
            .unwrap();
        let (quarter, end) = (
            lifetime.unwrap_or(DAY) / 4,
            chain.last().unwrap().expires_at(),
        );
        let both = || [&world.origin, &world.executor].map(|node| held(node, Kind::ExpiryReminder));

        world.clock.set(end - quarter - secs(1));
        assert_eq!(both(), [[], []]);
        world.clock.set(end - quarter);
        let [at_issuer, at_executor] = both();
        let recipients: Vec<_> = at_issuer.iter().map(Notice::recipient).collect();
        assert_eq!(recipients, [world.agent.did(), world.origin.did()]);
        assert!(
            at_issuer
                .iter()
                .map(Notice::id)
                .eq(at_executor.iter().map(Notice::id))
        );
        let (text, left) = (at_executor[0].text(), lifetime.map_or("6h", |_| "15min"));
        assert!(text.contains(&format!("expires in {left},")), "{text}");
        assert!(text.contains("from 一澜."), "{text}");

        world.clock.set(end);
        assert_eq!(both(), [[], []]);
        assert_eq!(events_of(&world.origin, EventKind::Notice).len(), 0);
    }
}

#[test]
fn the_origin_is_reminded_of_trust_that_is_neither_renewed_nor_withdrawn() {
    let world = World::new();
    let trust = |name, days| TrustedDomain::new(domain(name), START + DAY * days);
    declare(
        &world,
        trust("east", 30).with_max_hops(1).with_table_id("t1"),
    );
    for name in ["west", "north"] {
        declare(&world, trust(name, 30));
    }
    world.clock.advance(DAY);
    withdraw(&world, "north");
    let both = || [&world.origin, &world.executor].map(|node| held(node, Kind::TrustReminder));
    world.clock.set(START + DAY * 29 - secs(1));
    assert_eq!(both(), [[], []]);

    world.clock.set(START + DAY * 29 + HOUR * 12);
    assert_eq!(both().map(|notices| notices.len()), [1, 1]);
    declare(&world, trust("west", 60));
    for notices in both() {
        let [notice] = &notices[..] else {
            panic!("{notices:?}")
        };
        assert_eq!(notice.recipient(), world.origin.did());
        let text = notice.text();
        assert!(
            text.starts_with("The trust in did:csb:east expires in 12h,"),
            "{text}"
        );
        let renewal =
            "csb domain declare did:csb:east --for 30d --trust direct --max-hops 1 --table=t1";
        assert!(text.ends_with(renewal), "{text}");
    }

    // One that has been read does not come again with the next declaration.
    let id = held(&world.origin, Kind::TrustReminder)[0].id();
    assert!(world.origin.ack_notice(id, world.origin.did()).unwrap());
    declare(&world, trust("south", 60));
    assert_eq!(both().map(|notices| notices.len()), [0, 1]);
    withdraw(&world, "east");
    assert_eq!(both(), [[], []]);
}
