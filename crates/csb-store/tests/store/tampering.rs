//! Each way of changing the files is caught, and named.

use csb_mem::{AuditId, EventKind, TreeHead};
use csb_store::{Checks, Error, Query, Store};

use crate::fixture::{Home, START, event};

/// Records 1 to 6, of which 2 and 5 are private. The views cover them all.
fn home() -> Home {
    filled(Home::new())
}

fn filled(home: Home) -> Home {
    for kind in [EventKind::Granted, EventKind::Revoked] {
        for id in ["a", "b", "c"] {
            home.write(START, event(kind, id, "ruolan", "docs"), id == "b");
        }
    }
    home.store.index().unwrap();
    assert_eq!(home.store.audit(&Checks::new().deep()).unwrap().indexed, 6);
    home
}

#[test]
fn tampering_with_the_ledger_is_named() {
    let cases = [
        (
            "UPDATE ledger SET payload = CAST(substr(payload, 1, 30) || 'X' || substr(payload, 32) AS BLOB) WHERE position = 3",
            "record log_3 was edited",
        ),
        (
            "UPDATE ledger SET payload = zeroblob(99) WHERE position = 2",
            "record log_2 was edited",
        ),
        (
            "UPDATE ledger SET payload = (SELECT payload FROM ledger WHERE position = 2) WHERE position = 5",
            "record log_5 was edited",
        ),
        (
            "UPDATE ledger SET payload = NULL WHERE position = 4",
            "record log_4 was edited: its payload is gone",
        ),
        (
            "UPDATE ledger SET leaf = unhex(substr(hex(leaf), 1, 34) || 'FF' || substr(hex(leaf), 37)) WHERE position = 3",
            "record log_3 was edited",
        ),
        (
            "UPDATE ledger SET leaf = zeroblob(1) WHERE position = 1",
            "record log_1 was edited or removed",
        ),
        (
            "UPDATE ledger SET subtree = zeroblob(32) WHERE position = 4",
            "record log_4 was edited",
        ),
        (
            "DELETE FROM ledger WHERE position = 3",
            "record log_3 was removed",
        ),
        (
            "DELETE FROM ledger WHERE position > 4",
            "record log_5 was removed",
        ),
        ("DELETE FROM ledger", "record log_1 was removed"),
        (
            "UPDATE ledger SET position = position + 10 WHERE position IN (3, 4); UPDATE ledger SET position = 17 - position WHERE position > 10",
            "record log_3 was moved: log_4 stands in its place",
        ),
        (
            "INSERT INTO ledger SELECT 7, leaf, subtree, payload FROM ledger WHERE position = 6",
            "record log_7 was moved",
        ),
        (
            "DELETE FROM journal WHERE size = 6",
            "record log_6 is not one that the node committed",
        ),
        (
            "DELETE FROM ledger WHERE position = 6; UPDATE journal SET size = 5 WHERE size = 6",
            "step 7 of its journal was edited",
        ),
        (
            "DELETE FROM journal WHERE step = 3",
            "step 3 of its journal was removed",
        ),
        (
            "UPDATE journal SET changes = zeroblob(60) WHERE step = 2",
            "step 2 of its journal was edited",
        ),
        (
            "UPDATE threads SET position = 1 WHERE position = 4",
            "record log_1 is not the latest",
        ),
        (
            "DELETE FROM threads WHERE position = 5",
            "record log_5 is its delegation's latest",
        ),
        ("DELETE FROM data_keys", "its data keys were removed"),
        ("DROP TABLE ledger", "ledger"),
    ];
    for (sql, fault) in cases {
        let home = home();
        home.sql("csb.db", sql);
        let found = home.store.verify();
        assert!(
            matches!(&found, Err(Error::Damaged(text)) if text.contains(fault)),
            "{sql}: {found:?}"
        );
    }
}

#[test]
fn a_view_that_disagrees_is_named_and_can_be_rebuilt() {
    let cases = [
        (
            "DELETE FROM postings WHERE value = x'03000600'",
            "the `postings` table leaves record log_3 out",
        ),
        (
            "UPDATE postings SET value = x'010004000600' WHERE value = x'01000400'",
            "the `postings` table lists record log_6 under a term",
        ),
        (
            "INSERT INTO postings VALUES (7, 0, x'0200')",
            "lists record log_2 under a term that it does not have",
        ),
        (
            "UPDATE lives SET value = CAST(replace(CAST(value AS TEXT), 'revoked', 'expired') AS BLOB) WHERE slot = 2",
            "misstates the status of the delegation that begins at record log_2",
        ),
        (
            "DELETE FROM lives WHERE slot = 3",
            "the delegation that begins at record log_3",
        ),
        (
            "UPDATE times SET value = substr(value, 1, 40)",
            "misstates the time of record log_5",
        ),
        ("DELETE FROM spans", "the `spans` table misstates"),
        (
            "UPDATE coverage SET size = 4",
            "the `coverage` table was edited",
        ),
        ("DROP TABLE postings", "no such table"),
    ];
    for (sql, fault) in cases {
        let home = home();
        home.sql("csb.db-views", sql);
        let found = home.store.verify();
        assert!(
            matches!(&found, Err(Error::ViewDamaged(text)) if text.contains(fault)),
            "{sql}: {found:?}"
        );
        home.store.rebuild().unwrap();
        assert_eq!(home.store.audit(&Checks::new().deep()).unwrap().indexed, 6);
        assert_eq!(home.listed("yilan", Query::new()), [6, 5, 4, 3, 2, 1]);
    }
}

#[test]
fn later_indexing_does_not_launder_an_edit() {
    let home = home();
    home.sql(
        "csb.db-views",
        "UPDATE postings SET value = x'01000400' WHERE value = x'0100030004000600'",
    );
    home.write(
        START,
        event(EventKind::Granted, "d", "ruolan", "docs"),
        false,
    );
    home.store.index().unwrap();
    assert!(matches!(home.store.verify(), Err(Error::ViewDamaged(text)) if text.contains("log_3")));
}

#[test]
fn views_that_are_lost_or_unreadable_are_made_again() {
    for is_lost in [true, false] {
        let Home {
            folder,
            key,
            store,
            replica,
        } = filled(Home::in_file());
        drop((store, replica));
        let views = folder.path().join("csb.db-views");
        let store = Store::open(&folder.path().join("csb.db"), &key).unwrap();
        if is_lost {
            std::fs::remove_file(&views).unwrap();
            assert_eq!(store.audit(&Checks::new()).unwrap().indexed, 0);
            assert!(!views.exists());
            store.index().unwrap();
        } else {
            std::fs::write(&views, "not a database ".repeat(999)).unwrap();
            assert!(matches!(store.verify(), Err(Error::ViewDamaged(_))));
            assert!(matches!(store.index(), Err(Error::ViewDamaged(_))));
            store.rebuild().unwrap();
        }
        assert_eq!(store.audit(&Checks::new().deep()).unwrap().indexed, 6);
    }
}

#[test]
fn a_clean_cut_or_a_rewritten_history_shows_against_a_checkpoint() {
    let home = home();
    let (kept, fault) = (home.store.head().unwrap(), |head| {
        home.store
            .audit(&Checks::new().since(head))
            .unwrap_err()
            .to_string()
    });
    home.write(
        START,
        event(EventKind::Granted, "d", "ruolan", "docs"),
        false,
    );
    let latest = home.store.head().unwrap();
    home.store.index().unwrap();
    assert!(
        home.store
            .audit(&Checks::new().since(latest).since(kept))
            .is_ok()
    );
    assert!(
        home.store
            .prove_consistency(kept.size(), latest)
            .unwrap()
            .extends(kept, latest)
    );

    home.sql("csb.db", "DELETE FROM ledger WHERE position = 7; DELETE FROM threads WHERE position = 7; DELETE FROM journal WHERE size = 7");
    // The views remember, and a query does not wipe that out.
    assert!(matches!(
        home.recall("yilan").entries(&Query::new()),
        Err(Error::ViewDamaged(_))
    ));
    assert!(
        home.store
            .verify()
            .unwrap_err()
            .to_string()
            .contains("cut, rewritten or replaced")
    );
    home.store.rebuild().unwrap();
    assert_eq!(home.store.verify(), Ok(kept));
    assert!(fault(latest).contains("its tail was cut from record log_7 on"));

    for _ in 0..2 {
        home.write(
            START,
            event(EventKind::Granted, "forged", "ruolan", "docs"),
            false,
        );
        assert!(fault(latest).contains("history was rewritten at or before record log_7"));
    }
    assert!(home.store.audit(&Checks::new().since(kept)).is_ok());
    assert!(home.store.prove_inclusion(AuditId::new(1), latest).is_err());
    assert!(fault(TreeHead::new(0, latest.root())).contains("rewritten"));
}

#[test]
fn nothing_is_appended_to_a_ledger_that_has_lost_its_tail() {
    let home = home();
    home.sql("csb.db", "DELETE FROM ledger WHERE position = 6");
    let written = home.another().write(|_, ledger| {
        ledger.append(START, event(EventKind::Granted, "d", "x", "docs"), false)
    });
    assert!(matches!(written, Err(Error::Damaged(_))));
}
