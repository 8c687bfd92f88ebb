//! What has ended stays ended across a restore.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use csb_envelope::Instruction;
use csb_envelope::{Code, Did};
use csb_mem::{DelegationStatus, TrustedKeys};
use csb_node::{Block, Node, Report, Status};
use csb_sig::Chain;
use csb_store::Checks;

use crate::{Cast, name, terms};

impl Cast {
    fn code(&self, holder: &Node, chain: &Chain) -> Option<Code> {
        self.order(holder, chain, "edit", "readme").code()
    }

    fn single_use(&self) -> Chain {
        let terms = terms(&self.ruolan, "docs").with_audience(self.executor.did());
        self.grant(terms.with_max_uses(1))
    }
}

#[test]
fn a_restore_that_fails_changes_nothing() {
    let cast = Cast::new();
    let chain = cast.grant(terms(&cast.ruolan, "docs"));
    cast.back_up("backup");
    cast.revoke(&chain);
    let head = cast.executor.ledger().head().unwrap();

    fs::write(cast.path("home/config.toml"), "langauge = 'zh'").unwrap();
    let error = cast.restore("backup").unwrap_err().to_string();
    assert!(error.contains("config.toml: line 1"), "{error}");
    fs::remove_file(cast.path("home/config.toml")).unwrap();
    assert_eq!(cast.executor.ledger().verify(), Ok(head));
    assert!(!cast.path("home/csb.db-replaced-1").exists());
    assert_eq!(cast.code(&cast.ruolan, &chain), Some(Code::Revoked));

    assert_eq!(cast.restore("backup").unwrap().reapplied, 1);
    assert_eq!(cast.code(&cast.ruolan, &chain), Some(Code::Revoked));
    assert!(!cast.path("home/csb.db-restoring").exists());
}

#[test]
fn blocks_unpins_uses_nonces_jtis_and_stops_survive_every_restore() {
    let cast = Cast::new();
    let (node, ruolan) = (&cast.executor, &cast.ruolan);
    let [kept, revoked, blocked] = [(); 3].map(|()| cast.grant(terms(ruolan, "docs")));
    let (spent, unpinned) = (cast.single_use(), cast.grant(terms(&cast.axuan, "docs")));
    node.danger_allow_legacy("peer", true).unwrap();
    let stopped = cast.order(ruolan, &revoked, "ship", "web");
    cast.back_up("monday");

    let order = || cast.order_for(&kept, "pay", "invoice").with_jti("job");
    let message = ruolan.instruct(&kept, order()).unwrap();
    let ran = node.admit(&message).instruction_id().unwrap();
    node.finish(ran, Report::completed()).unwrap();
    cast.back_up("tuesday");
    cast.admit(ruolan, &spent, "edit", "once");
    cast.revoke(&revoked);
    node.block(Block::Delegation(name(&blocked))).unwrap();
    node.unpin(cast.axuan.did()).unwrap();
    node.danger_allow_legacy("peer", false).unwrap();

    // The second backup has records that the first restore drops.
    for backup in ["monday", "tuesday", "monday"] {
        assert_eq!(cast.restore(backup).unwrap().warnings, [""; 0]);
        assert_eq!(node.admit(&message).code(), Some(Code::Replayed));
        assert_eq!(
            cast.send(ruolan, &kept, order()).status(),
            Status::Duplicate
        );
        assert_eq!(cast.code(ruolan, &spent), Some(Code::UsedUp));
        assert_eq!(cast.code(ruolan, &revoked), Some(Code::Revoked));
        assert_eq!(cast.code(ruolan, &blocked), Some(Code::Revoked));
        assert!(cast.code(&cast.axuan, &unpinned).is_some());
        assert!(node.legacy_peers().unwrap().is_empty());
        let stopped = node.recheck(stopped.instruction_id().unwrap());
        assert_eq!(stopped.code(), Some(Code::Revoked));
        assert_eq!(node.events().unwrap().len(), 1);

        // The ledger agrees, and no verdict names a record of something else.
        let recall = node.recall(cast.yilan.did()).unwrap();
        let status = |chain| recall.delegation(&name(chain)).unwrap().unwrap().status;
        assert_eq!(status(&revoked), DelegationStatus::Revoked);
        assert_eq!(status(&kept), DelegationStatus::Active);
        let record = recall.step(stopped.audit_id().unwrap()).unwrap().unwrap();
        assert_eq!(record.event.text("what"), Some("restored"));
        let keys = [node, ruolan, &cast.yilan].map(|signer| signer.document().unwrap());
        let keys = keys
            .iter()
            .fold(TrustedKeys::new(), TrustedKeys::with_document);
        let bundle = node.export(cast.yilan.did(), &name(&kept)).unwrap();
        bundle.unwrap().verify(&keys).unwrap();
        node.ledger().audit(&Checks::new().deep()).unwrap();
    }
    cast.revoke(&kept);
    let recall = node.recall(cast.yilan.did()).unwrap();
    let ended = recall.delegation(&name(&kept)).unwrap().unwrap();
    assert_eq!(ended.status, DelegationStatus::Revoked);
}

#[test]
fn nothing_that_commits_during_a_restore_is_lost() {
    let (cast, is_done) = (Cast::new(), AtomicBool::new(false));
    cast.back_up("backup");
    let blocked = std::thread::scope(|scope| {
        let blocker = scope.spawn(|| {
            let numbers = (0..).take_while(|_| !is_done.load(Ordering::SeqCst));
            let block = |number| {
                let did: Did = format!("did:csb:home:agent:n{number}").parse().unwrap();
                cast.executor.block(Block::Principal(did)).unwrap();
                std::thread::sleep(std::time::Duration::from_millis(2));
            };
            numbers.map(block).count()
        });
        let outcomes = [(); 2].map(|()| cast.restore("backup"));
        is_done.store(true, Ordering::SeqCst);
        assert_eq!(outcomes.map(|outcome| outcome.err()), [None, None]);
        blocker.join().unwrap()
    });
    assert_eq!(cast.executor.blocks().unwrap().len(), blocked);
    cast.executor.ledger().verify().unwrap();
}

#[test]
fn a_store_whose_state_is_damaged_needs_force_and_gives_its_revocations() {
    restore_after("UPDATE journal SET changes = x'00' WHERE step = 2", 0);
}

#[test]
fn a_damaged_page_needs_force_too_though_opening_does_not_read_it() {
    // A value this large has a page of its own, and only an instruction's arguments are as large.
    let sql = "UPDATE pages SET sealed = x'00' WHERE length(sealed) > 9000";
    restore_after(sql, 40);
}

/// Revokes a grant after a backup and so many `large` instructions, and restores after `damage`.
fn restore_after(damage: &str, large: usize) {
    let cast = Cast::new();
    let chain = cast.grant(terms(&cast.ruolan, "docs"));
    cast.back_up("backup");
    for _ in 0..large {
        let asked = Instruction::new("readme", "edit")
            .unwrap()
            .with_arg("pad", "x".repeat(9000));
        let order = cast
            .order_for(&chain, "edit", "readme")
            .with_instruction(asked);
        let message = cast.ruolan.instruct(&chain, order).unwrap();
        assert!(cast.executor.admit(message).admitted().is_some());
    }
    cast.revoke(&chain);
    let store = rusqlite::Connection::open(cast.path("home/csb.db")).unwrap();
    assert!(store.execute(damage, []).unwrap() > 0);

    let error = cast.restore("backup").unwrap_err().to_string();
    assert!(
        error.contains("may come back") && error.contains("--force"),
        "{error}"
    );
    let (_, restored) = cast
        .builder()
        .force_restore(cast.path("backup"), cast.path("home"))
        .unwrap();
    assert_eq!((restored.reapplied, restored.warnings.len()), (1, 1));
    assert_eq!(cast.code(&cast.ruolan, &chain), Some(Code::Revoked));
}

#[test]
fn a_store_that_has_parted_from_the_backup_narrows_it() {
    let mut cast = Cast::new();
    let [early, late, blocked] = [(); 3].map(|()| cast.grant(terms(&cast.ruolan, "docs")));
    let (spent, unpinned) = (cast.single_use(), cast.grant(terms(&cast.axuan, "docs")));
    cast.back_up("twin");
    cast.revoke(&early);
    cast.back_up("backup");

    cast.executor = cast.builder().open(cast.path("twin")).unwrap();
    let order = cast.order_for(&spent, "pay", "invoice").with_jti("job");
    let message = cast.ruolan.instruct(&spent, order.clone()).unwrap();
    assert!(cast.executor.admit(&message).admitted().is_some());
    cast.revoke(&late);
    cast.executor
        .block(Block::Delegation(name(&blocked)))
        .unwrap();
    cast.executor.unpin(cast.axuan.did()).unwrap();

    let (backup, twin) = (cast.path("backup"), cast.path("twin"));
    let error = cast.builder().restore(&backup, &twin).unwrap_err();
    assert!(error.to_string().contains("did not grow from this backup"));
    cast.builder().force_restore(&backup, &twin).unwrap();
    for chain in [&early, &late, &blocked] {
        assert_eq!(cast.code(&cast.ruolan, chain), Some(Code::Revoked));
    }
    assert_eq!(cast.executor.admit(&message).code(), Some(Code::Replayed));
    assert_eq!(
        cast.send(&cast.ruolan, &spent, order.clone()).status(),
        Status::Duplicate
    );
    cast.clock.advance(std::time::Duration::from_secs(75 * 60));
    assert_eq!(
        cast.send(&cast.ruolan, &spent, order).status(),
        Status::Duplicate
    );
    assert_eq!(cast.code(&cast.ruolan, &spent), Some(Code::UsedUp));
    assert!(cast.code(&cast.axuan, &unpinned).is_some());
}

#[test]
fn a_wiped_private_key_stays_wiped() {
    let cast = Cast::new();
    let node = &cast.executor;
    let kid = node.checkpoint().unwrap().token().kid().to_owned();
    cast.back_up("backup");
    node.rotate_key().unwrap();
    node.revoke_key(node.did(), &kid).unwrap();
    cast.restore("backup").unwrap();
    assert_eq!(fs::read_dir(cast.path("home/keys")).unwrap().count(), 1);
}
