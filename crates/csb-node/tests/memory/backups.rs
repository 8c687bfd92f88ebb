//! Backup and restore of a home that is in use.

mod ended;
mod erased;

use std::path::PathBuf;

use csb_envelope::Code;
use csb_node::{Error, Node, Restored};
use csb_store::{Checks, Query};

use crate::{Cast, terms};

impl Cast {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn back_up(&self, name: &str) {
        self.executor.backup(self.path(name)).unwrap();
    }

    pub(crate) fn restore(&self, name: &str) -> Result<Restored, Error> {
        let (_, restored) = self.builder().restore(self.path(name), self.path("home"))?;
        Ok(restored)
    }
}

#[test]
fn a_restore_under_a_running_node_undoes_no_revocation() {
    let cast = Cast::new();
    let (home, backup) = (
        cast.folder.path().join("home"),
        cast.folder.path().join("backup"),
    );
    let (kept, revoked) = (
        cast.grant(terms(&cast.ruolan, "docs")),
        cast.grant(terms(&cast.ruolan, "deploy")),
    );
    cast.admit(&cast.ruolan, &revoked, "ship", "web");
    let head = cast.executor.backup(&backup).unwrap();
    assert!(
        cast.executor
            .backup(&backup)
            .unwrap_err()
            .to_string()
            .contains("is not empty")
    );

    cast.admit(&cast.ruolan, &kept, "edit", "forgotten");
    cast.revoke(&revoked);
    let kid = cast.executor.rotate_key().unwrap().kid().to_owned();
    let found = || {
        cast.executor
            .recall(cast.yilan.did())
            .unwrap()
            .search("forgotten", &Query::new())
            .unwrap()
            .len()
    };
    assert_eq!(found(), 1);
    let later = cast.executor.ledger().head().unwrap();

    let (_, restored) = cast.builder().restore(&backup, &home).unwrap();
    assert_eq!(
        (restored.head, restored.reapplied, restored.warnings.len()),
        (head, 2, 0)
    );
    assert!(restored.replaced.unwrap().exists());
    assert_eq!(found(), 0);
    assert_eq!(
        cast.order(&cast.ruolan, &revoked, "ship", "api").code(),
        Some(Code::Revoked)
    );
    assert!(
        cast.order(&cast.ruolan, &kept, "edit", "readme")
            .admitted()
            .is_some()
    );
    assert_eq!(cast.executor.checkpoint().unwrap().token().kid(), kid);
    cast.executor
        .ledger()
        .audit(&Checks::new().since(head).deep())
        .unwrap();
    assert!(
        cast.executor
            .ledger()
            .audit(&Checks::new().since(later))
            .is_err()
    );
}

#[test]
fn a_backup_brings_back_a_lost_or_wrecked_home_and_overwrites_no_other() {
    let cast = Cast::new();
    let path = |name| cast.folder.path().join(name);
    std::fs::write(path("home").join("config.toml"), "language = 'zh'").unwrap();
    let head = cast.executor.backup(path("backup")).unwrap();

    let force = || {
        let before = std::fs::read(path("new/csb.db")).ok();
        let error = cast
            .builder()
            .restore(path("backup"), path("new"))
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("may come back") && error.contains("--force"),
            "{error}"
        );
        assert_eq!(std::fs::read(path("new/csb.db")).ok(), before);
        cast.builder()
            .force_restore(path("backup"), path("new"))
            .unwrap()
    };
    let (node, restored) = force();
    assert_eq!(
        (
            node.checkpoint().unwrap().head(),
            restored.replaced,
            node.config().language.as_str()
        ),
        (head, None, "zh")
    );
    drop(node);
    std::fs::write(path("new").join("csb.db"), "wrecked ".repeat(999)).unwrap();
    let (node, restored) = force();
    assert_eq!(
        (node.ledger().verify(), restored.warnings.len()),
        (Ok(head), 1)
    );

    let other = Node::create(path("other"), "did:csb:home:agent:other").unwrap();
    for (backup, home, fault) in [
        ("backup", "other", "another home"),
        ("home", "home", "the home itself"),
        ("nothing", "home", "no backup here"),
    ] {
        assert!(
            cast.builder()
                .restore(path(backup), path(home))
                .unwrap_err()
                .to_string()
                .contains(fault),
            "{fault}"
        );
    }
    assert_eq!(other.ledger().verify().unwrap().size(), 1);
    assert!(cast.yilan.backup(path("memory")).is_err());
}
