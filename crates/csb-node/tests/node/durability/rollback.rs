//! Stores that lose commits, and homes that are left half made.

use std::fs;
use std::path::Path;
use std::time::Duration;

use csb_envelope::Code;
use csb_node::Node;
use csb_store::Error::RolledBack;
use tempfile::TempDir;

use super::{on_disk, restart};
use crate::world::*;

/// A home with only these files of `home`, and no log.
fn copy_of(home: &Path, names: &[&str]) -> TempDir {
    let copy = TempDir::new().unwrap();
    for name in ["did", "store.key"].iter().chain(names) {
        fs::copy(home.join(name), copy.path().join(name)).unwrap();
    }
    copy
}

#[test]
fn an_idle_node_moves_its_log_into_the_main_file() {
    let (world, home) = on_disk();
    let chain = world.grant(&world.agent);
    world.import(world.origin.revoke(&chain).unwrap());
    let is_whole = |_| {
        std::thread::sleep(Duration::from_millis(50));
        let copy = copy_of(home.path(), &["csb.db"]);
        let code = |node: Node| node.admit(world.message(&chain)).code();
        world.builder().open(&copy).map(code) == Ok(Some(Code::Revoked))
    };
    assert!((0..400).any(is_whole));
}

#[test]
fn a_node_that_closes_moves_its_log_though_another_is_open() {
    let (world, home) = on_disk();
    let chain = world.grant(&world.agent);
    let command = world.builder().open(&home).unwrap();
    let revocation = world.origin.revoke(&chain).unwrap();
    command.import(revocation.as_str()).unwrap();
    let head = command.ledger().head().unwrap();
    drop(command);
    // The other node may be moving the log at this very moment, and is then left to finish.
    let is_whole = |_| {
        let copy = copy_of(home.path(), &["csb.db"]);
        Node::open(&copy).is_ok_and(|node| node.ledger().verify() == Ok(head))
    };
    assert!((0..400).any(is_whole));
}

#[test]
fn a_store_that_was_rolled_back_gives_no_authority_until_that_is_accepted() {
    let (mut world, home) = on_disk();
    let (kept, revoked) = (world.grant(&world.agent), world.grant(&world.agent));
    let live = admitted(&world.executor.admit(world.message(&revoked)));
    let older = TempDir::new().unwrap();
    world.executor.backup(&older).unwrap();
    let revocation = world.origin.revoke(&revoked).unwrap();
    world.import(&revocation);

    fs::copy(
        home.path().join("last-commit"),
        older.path().join("last-commit"),
    )
    .unwrap();
    // However far it grows, and across restarts.
    for round in 0..3 {
        restart(&mut world, &older);
        let node = &world.executor;
        let verdict = node.admit(world.message(&revoked));
        refused(&verdict, Code::Unavailable);
        assert!(verdict.to_string().contains("csb audit accept-rollback"));
        refused(&node.recheck(live), Code::Unavailable);
        assert_eq!(node.start(live).unwrap_err().code(), Code::Unavailable);
        assert_eq!(node.ledger().verify(), Err(RolledBack));
        assert_eq!(
            node.backup(home.path().join("laundered")),
            Err(RolledBack.into())
        );
        for number in 0..3 {
            world.another(&format!("n{round}{number}"));
        }
    }

    world.import(&revocation);
    assert_eq!(world.executor.accept_rollback(), Ok(true));
    assert_eq!(world.executor.accept_rollback(), Ok(false));
    restart(&mut world, &older);
    refused(
        &world.executor.admit(world.message(&revoked)),
        Code::Revoked,
    );
    admitted(&world.executor.admit(world.message(&kept)));
    world.executor.ledger().verify().unwrap();
}

#[test]
fn an_open_node_notices_the_loss_of_another_processs_commit() {
    let (world, home) = on_disk();
    let chain = world.grant(&world.agent);
    admitted(&world.executor.admit(world.message(&chain)));
    let twin = TempDir::new().unwrap();
    world.executor.backup(&twin).unwrap();
    let revocation = world.origin.revoke(&chain).unwrap();
    let other = world.builder().open(&twin).unwrap();
    other.import(revocation.as_str()).unwrap();
    fs::copy(
        twin.path().join("last-commit"),
        home.path().join("last-commit"),
    )
    .unwrap();
    refused(
        &world.executor.admit(world.message(&chain)),
        Code::Unavailable,
    );

    // A forced restore of the newer data is a way out too.
    let error = world.builder().restore(&twin, &home).unwrap_err();
    assert!(error.to_string().contains("rolled back"));
    world.builder().force_restore(&twin, &home).unwrap();
    refused(&world.executor.admit(world.message(&chain)), Code::Revoked);
}

#[test]
fn whatever_a_crash_leaves_of_the_witness_raises_no_alarm() {
    let (mut world, home) = on_disk();
    let (chain, witness) = (world.grant(&world.agent), home.path().join("last-commit"));
    let stale = fs::read(&witness).unwrap();
    let backup = TempDir::new().unwrap();
    world.executor.backup(&backup).unwrap();
    admitted(&world.executor.admit(world.message(&chain)));
    let before_the_restore = fs::read(&witness).unwrap();
    world.builder().restore(&backup, &home).unwrap();
    for left in [&stale, &before_the_restore, &stale[..40], &[0; 71], &[]] {
        fs::write(&witness, left).unwrap();
        restart(&mut world, &home);
        world.executor.ledger().verify().unwrap();
        admitted(&world.executor.admit(world.message(&chain)));
    }
}

#[test]
fn a_home_or_backup_that_was_left_unfinished_can_be_made_again() {
    let (world, whole) = on_disk();
    let unfinished = |marker| {
        let left = copy_of(whole.path(), &["csb.db", "last-commit"]);
        fs::rename(left.path().join("did"), left.path().join(marker)).unwrap();
        fs::write(left.path().join("config.toml"), "language = 'zh'").unwrap();
        assert!(Node::open(&left).is_err());
        left
    };
    let (home, backup) = (unfinished("did.creating"), unfinished("did.copying"));
    assert!(Node::create(&backup, EXECUTOR).is_err() && world.executor.backup(&home).is_err());

    Node::create(&home, "did:csb:home:agent:other").unwrap();
    world.executor.backup(&backup).unwrap();
    let found = [&home, &backup].map(|place| {
        let node = Node::open(place).unwrap();
        (
            node.ledger().verify().unwrap().size(),
            node.config().language.as_str(),
        )
    });
    assert_eq!(found, [(1, "zh"), (3, "en")]);
}
