//! A stored home is older than the log of statements, and still hands on what it had.

use csb::registry::Address;
use csb::{Node, StatementKind};

use super::*;

#[test]
fn what_a_stored_home_had_taken_in_reaches_its_followers() {
    for (stored, world, _home) in opened() {
        let registry = world.executor.registry().unwrap();
        let logged = world.executor.statements().newest(None, 1000).unwrap();
        let count = |kind| logged.iter().filter(|it| it.kind() == kind).count();
        assert!(count(StatementKind::Revocation) >= 2 * HALVES.len());
        assert_eq!(count(StatementKind::KeyRevocation), HALVES.len());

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

#[test]
fn a_peer_that_is_added_to_a_stored_home_is_sent_its_revocations() {
    for (_, world, home) in opened() {
        let peer = "did:csb:home:agent:added";
        std::fs::write(
            home.path().join("notices.toml"),
            format!("peers = [\"{peer}\"]\n[[recipients]]\ndid = \"{peer}\""),
        )
        .unwrap();
        let node = Node::builder()
            .with_clock(world.clock.clone())
            .open(home.path())
            .unwrap();
        drop(node.dispatch().unwrap());
        let (held, _) = node
            .notices_after(Some(&peer.parse().unwrap()), None, 100)
            .unwrap();
        let revocations = held
            .iter()
            .filter(|it| it.notice().kind() == csb::push::Kind::Revocation);
        assert!(revocations.count() >= HALVES.len());
    }
}
