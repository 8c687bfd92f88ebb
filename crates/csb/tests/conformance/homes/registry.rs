//! A stored home is older than the log of statements, and still hands on what it had.

use csb::registry::Address;
use csb::{Node, StatementKind};

use super::*;

#[test]
fn what_a_stored_home_had_taken_in_reaches_its_followers_and_not_its_peers_again() {
    for (stored, world, _home) in opened() {
        let (registry, notices) = (
            world.executor.registry().unwrap(),
            world.executor.notices().unwrap(),
        );
        let logged = world.executor.statements().newest(None, 1000).unwrap();
        let count = |kind| logged.iter().filter(|it| it.kind() == kind).count();
        assert!(count(StatementKind::Revocation) >= 2 * HALVES.len());
        assert_eq!(count(StatementKind::KeyRevocation), HALVES.len());
        assert_eq!(world.executor.notices().unwrap(), notices);

        let builder = Node::builder()
            .with_clock(world.clock.clone())
            .with_transport(registry);
        let follower = builder.in_memory("did:csb:home:agent:follower").unwrap();
        world.executor.pin(&follower.document().unwrap()).unwrap();
        for known in [&world.executor, &world.origin()] {
            follower.pin(&known.document().unwrap()).unwrap();
        }
        let synced = follower
            .follower()
            .follow(&Address::new("https://r.example").unwrap());
        assert_eq!(synced.unwrap().taken, logged.len());

        let facts = read_json(stored.join("facts.json"));
        for half in HALVES {
            let revoked = chain(&facts[half]["revoked"]);
            let holder = world.principal(revoked.last().unwrap().holder().as_str());
            follower.pin(&holder.document().unwrap()).unwrap();
            let order = Order::new(
                follower.did(),
                Scopes::new(["docs"]).unwrap(),
                Level::Execute,
            );
            let verdict = follower.admit(holder.instruct(&revoked, order.with_text("Go")).unwrap());
            assert_eq!(verdict.code(), Some(Code::Revoked), "{verdict}");
        }
    }
}
