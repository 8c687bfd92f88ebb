//! Homes: restarts, several nodes on one, and storage that fails.

mod rollback;

use std::path::Path;

use csb_envelope::{Code, Instruction};
use csb_node::{Error, HostEventKind, Node, Status};
use tempfile::TempDir;

use crate::world::*;

pub(crate) fn on_disk() -> (World, TempDir) {
    let home = tempfile::tempdir().unwrap();
    (
        World::around(|builder| builder.create(home.path(), EXECUTOR).unwrap()),
        home,
    )
}

pub(crate) fn restart(world: &mut World, home: &TempDir) {
    world.executor = world.builder().open(home.path()).unwrap();
}

fn sql(home: &Path, statement: &str) {
    rusqlite::Connection::open(home.join("csb.db"))
        .unwrap()
        .execute_batch(statement)
        .unwrap();
}

#[test]
fn nonces_jtis_uses_and_events_survive_a_restart() {
    let (mut world, home) = on_disk();
    let chain = world.grant_uses(1);
    let message = world.message(&chain);
    let id = admitted(&world.executor.admit(&message));

    restart(&mut world, &home);
    refused(&world.executor.admit(&message), Code::Replayed);
    assert_eq!(
        world
            .send(&world.agent, &chain, world.order().with_jti(message.jti()))
            .status(),
        Status::Duplicate
    );
    refused(&world.executor.admit(world.message(&chain)), Code::UsedUp);
    world.import(world.origin.revoke(&chain).unwrap());

    restart(&mut world, &home);
    assert_eq!(world.take_events(), [(HostEventKind::Revoked, id)]);
    restart(&mut world, &home);
    assert_eq!(world.take_events(), []);
}

#[test]
fn everything_survives_its_move_from_the_journal_into_pages() {
    let (mut world, home) = on_disk();
    let (chain, revoked) = (world.grant(&world.agent), world.grant(&world.agent));
    let first = world
        .agent
        .instruct(&chain, world.order_to("continue"))
        .unwrap();
    let id = admitted(&world.executor.admit(&first));
    let stopped = admitted(&world.executor.admit(world.message(&revoked)));
    world.import(world.origin.revoke(&revoked).unwrap());
    world.executor.add_alias("若兰", world.agent.did()).unwrap();
    let lagging = world.builder().open(home.path()).unwrap();

    let bulky = Instruction::new("bulk", "update")
        .unwrap()
        .with_arg("pad", "x".repeat(8000));
    for _ in 0..160 {
        admitted(&world.send(
            &world.agent,
            &chain,
            world.order().with_instruction(bulky.clone()),
        ));
    }
    let oldest: u64 = rusqlite::Connection::open(home.path().join("csb.db"))
        .unwrap()
        .query_row("SELECT min(step) FROM journal", [], |row| row.get(0))
        .unwrap();
    assert!(oldest > 10, "the journal still starts at {oldest}");

    restart(&mut world, &home);
    for node in [&world.executor, &lagging] {
        refused(&node.admit(&first), Code::Replayed);
        refused(&node.admit(world.message(&revoked)), Code::Revoked);
        admitted(&node.recheck(id));
        assert!(node.directory().unwrap().resolve("若兰").is_ok());
    }
    admitted(&world.send(&world.agent, &chain, world.order_to("stop")));
    assert_eq!(
        world.take_events(),
        [
            (HostEventKind::Revoked, stopped),
            (HostEventKind::Superseded, id)
        ]
    );
    world.executor.ledger().verify().unwrap();
}

#[test]
fn a_nonce_outlives_overflow_a_restart_and_a_clock_that_steps_back() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(
        home.path().join("config.toml"),
        "[tokens]\nnonce_capacity = 5",
    )
    .unwrap();
    let mut world = World::around(|builder| builder.create(home.path(), EXECUTOR).unwrap());
    let chain = world.grant(&world.agent);
    let message = world.message(&chain);
    admitted(&world.executor.admit(&message));
    for wait in [0, 7200] {
        world.clock.advance(secs(wait));
        (0..10).for_each(|_| _ = admitted(&world.executor.admit(world.message(&chain))));
        restart(&mut world, &home);
        world.clock.set(START);
        refused(&world.executor.admit(&message), Code::Replayed);
    }
}

#[test]
fn a_replay_is_refused_after_ten_thousand_and_one_fresh_nonces() {
    let world = World::new();
    let identity = csb_sig::Identity::new(
        "did:csb:home:origin:busy".parse().unwrap(),
        csb_sig::SecretKey::from_bytes(&[7; 32]),
    );
    world.executor.pin(&identity.document()).unwrap();
    let sign = || {
        world
            .order()
            .sign(&identity, &csb_sig::Chain::new(), START)
            .unwrap()
    };
    let first = sign();
    admitted(&world.executor.admit(&first));
    (0..10_001).for_each(|_| _ = admitted(&world.executor.admit(sign())));
    refused(&world.executor.admit(&first), Code::Replayed);
}

#[test]
fn nodes_on_one_home_see_each_others_pins_and_revocations_at_once() {
    let (world, home) = on_disk();
    let other = world.builder().open(home.path()).unwrap();
    let newcomer = world.another("late");
    let chain = world.grant(&newcomer);
    let id = admitted(&other.admit(newcomer.instruct(&chain, world.order()).unwrap()));
    world.import(world.origin.revoke(&chain).unwrap());
    refused(&other.recheck(id), Code::Revoked);

    let document = newcomer.document().unwrap();
    let message = newcomer
        .instruct(&world.grant(&newcomer), world.order())
        .unwrap();
    world.import(
        newcomer
            .revoke_key(newcomer.did(), document.keys().next().unwrap().0)
            .unwrap(),
    );
    refused(&other.admit(message), Code::KeyRevoked);
}

#[test]
fn racing_nodes_admit_a_single_use_grant_once() {
    let (world, home) = on_disk();
    let chain = world.grant_uses(1);
    let nodes = [
        world.executor.clone(),
        world.builder().open(home.path()).unwrap(),
    ];
    let messages: Vec<_> = (0..16).map(|_| world.message(&chain)).collect();
    let codes: Vec<_> = std::thread::scope(|threads| {
        let racers = messages.iter().zip(nodes.iter().cycle());
        let all: Vec<_> = racers
            .map(|(message, node)| threads.spawn(move || node.admit(message).code()))
            .collect();
        all.into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    assert_eq!(codes.iter().filter(|code| code.is_none()).count(), 1);
    assert_eq!(
        codes
            .iter()
            .filter(|code| **code == Some(Code::UsedUp))
            .count(),
        15
    );
    world.executor.ledger().verify().unwrap();
}

#[test]
fn a_failed_commit_is_unavailable_and_spends_nothing() {
    let (world, home) = on_disk();
    let chain = world.grant_uses(1);
    let message = world.message(&chain);
    sql(
        home.path(),
        "CREATE TRIGGER full BEFORE INSERT ON journal BEGIN SELECT raise(ABORT, 'disk full'); END",
    );
    let verdict = world.executor.admit(&message);
    refused(&verdict, Code::Unavailable);
    assert_eq!(verdict.audit_id(), None);

    sql(home.path(), "DROP TRIGGER full");
    admitted(&world.executor.admit(&message));
    assert_eq!(world.executor.ledger().verify().unwrap().size(), 5);
}

#[test]
fn a_home_is_never_overwritten_and_must_exist() {
    let (world, home) = on_disk();
    assert!(matches!(
        Node::create(home.path(), "did:csb:x:agent:y"),
        Err(Error::Home { .. })
    ));
    assert_eq!(
        world
            .builder()
            .open(home.path())
            .unwrap()
            .document()
            .unwrap(),
        world.executor.document().unwrap()
    );
    assert!(
        Node::open(home.path().join("missing"))
            .unwrap_err()
            .to_string()
            .contains("csb init")
    );
    assert_eq!(
        Node::create(home.path().join("new"), "nonsense")
            .unwrap_err()
            .code(),
        Code::Malformed
    );
    assert!(!home.path().join("new").exists());
}

#[test]
fn a_store_that_a_newer_release_takes_over_is_refused() {
    let (world, home) = on_disk();
    sql(home.path(), "PRAGMA user_version = 99");
    refused(
        &world
            .executor
            .admit(world.message(&world.grant(&world.agent))),
        Code::Unavailable,
    );
    assert!(matches!(
        Node::open(home.path()),
        Err(Error::Store(csb_store::Error::NewerFormat {
            found: 99,
            ..
        }))
    ));
}

#[test]
fn a_private_delegation_leaves_no_plaintext_even_when_refused_or_stripped() {
    let (world, home) = on_disk();
    let secret = scopes("merger-talks");
    let chain = world
        .origin
        .grant(
            csb_sig::Terms::new(
                world.agent.did(),
                secret.clone(),
                csb_envelope::Level::Execute,
            )
            .private(),
        )
        .unwrap();
    let order = |action| {
        csb_sig::Order::new(
            world.executor.did(),
            secret.clone(),
            csb_envelope::Level::Execute,
        )
        .with_instruction(Instruction::new("vault/acquisition", action).unwrap())
    };
    let message = world.agent.instruct(&chain, order("start")).unwrap();
    admitted(&world.executor.admit(&message));
    refused(&world.executor.admit(&message), Code::Replayed);
    admitted(&world.send(&world.agent, &chain, order("stop")));
    let stripped = world
        .agent
        .instruct(&chain, order("start"))
        .unwrap()
        .to_string()
        .replace("\"grants\"", "\"other\"");
    refused(&world.executor.admit(stripped), Code::BrokenChain);
    world.import(world.origin.revoke(&chain).unwrap());

    let files = home
        .path()
        .read_dir()
        .unwrap()
        .filter_map(|entry| std::fs::read(entry.unwrap().path()).ok());
    let text = String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>()).into_owned();
    assert!(text.contains("did:csb:home:agent:ruolan"));
    for secret in ["merger-talks", "vault/acquisition", "eyJ"] {
        assert!(!text.contains(secret), "{secret}");
    }
    assert!(
        !serde_json::json!(world.executor.notices().unwrap())
            .to_string()
            .contains("acquisition")
    );
}

#[cfg(unix)]
#[test]
fn a_shared_directory_is_not_made_a_home() {
    use std::os::unix::fs::PermissionsExt;
    let shared = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&shared, std::fs::Permissions::from_mode(0o1777)).unwrap();
    assert!(
        Node::create(&shared, EXECUTOR)
            .unwrap_err()
            .to_string()
            .contains("shared")
    );
    assert_eq!(
        shared.path().metadata().unwrap().permissions().mode() & 0o7777,
        0o1777
    );
}
