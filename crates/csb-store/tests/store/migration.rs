//! Stores of formats 1 and 2, whose working state is a snapshot and a journal in JSON.

use csb_mem::{Event, EventKind, Policy};
use csb_store::{Admin, Error, Replica, Store};

use crate::fixture::{Home, Notes, START, notes, restore};

const NOTES: [&str; 5] = ["a", "b", "c", "d", "e"];

/// Gives `home` one record, and [`NOTES`] as format 1 stored them.
fn in_format_1(home: Home) -> Home {
    home.write(START, Event::new(EventKind::Refused), false);
    let (head, keys) = (home.store.head().unwrap(), home.data_keys());
    let hex = |bytes: &[u8]| {
        let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        format!("unhex('{digits}')")
    };
    let seal =
        |context: &str, json: &str| hex(&keys.seal(context.as_bytes(), json.as_bytes()).unwrap());
    let mut sql = String::from(
        "DROP TABLE pages; DELETE FROM journal;
         CREATE TABLE snapshot (part BIGINT PRIMARY KEY, step BIGINT, last BIGINT, changes BYTEA);",
    );
    for (part, last, json) in [(0, false, r#"["a","b"]"#), (1, true, r#"["c"]"#)] {
        let sealed = seal(&format!("snapshot 7 {part} {last}"), json);
        sql += &format!(
            "INSERT INTO snapshot VALUES ({part}, 7, {}, {sealed});",
            u8::from(last)
        );
    }
    for (step, json) in [
        (6, r#"["b"]"#),
        (7, r#"["c"]"#),
        (8, r#"["d","e"]"#),
        (9, "[]"),
    ] {
        let sealed = seal(&format!("journal {step} 5 1 {}", head.root()), json);
        let root = hex(head.root().as_bytes());
        sql += &format!("INSERT INTO journal VALUES ({step}, 5, 1, {root}, {sealed});");
    }
    sql += if home.path("csb.db").exists() {
        "PRAGMA user_version = 1"
    } else {
        "UPDATE format SET version = 1"
    };
    home.sql("csb.db", &sql);
    home
}

fn format(home: &Home) -> u64 {
    if home.path("csb.db").exists() {
        home.number("SELECT user_version FROM pragma_user_version")
    } else {
        home.number("SELECT version FROM format")
    }
}

fn assert_whole(store: &Store) {
    let replica = Replica::new(store.clone(), Notes::default());
    assert_eq!(notes(&replica), NOTES);
    let upgraded = replica.read(|notes| notes.map.get(&"upgraded".into()));
    assert_eq!(upgraded, Ok(Some("5".into())));
    store.verify().unwrap();
}

#[test]
fn an_earlier_store_is_read_as_it_is_and_migrated_by_its_first_write() {
    let home = in_format_1(Home::new());
    let reader = home.another();
    assert_eq!(notes(&reader), NOTES);
    assert_whole(&home.store);
    assert_eq!(
        (format(&home), home.number("SELECT max(step) FROM journal")),
        (1, 9)
    );

    home.replica.write(|_, _| ()).unwrap();
    assert_eq!(
        (format(&home), home.numbers("SELECT step FROM journal")),
        (3, vec![10])
    );
    assert_whole(&home.reopen());
    reader.write(|notes, _| notes.add("f")).unwrap();
    assert_eq!(notes(&home.replica), ["a", "b", "c", "d", "e", "f"]);
}

#[test]
fn a_migration_that_fails_halfway_leaves_the_earlier_store_whole() {
    let home = in_format_1(Home::new());
    home.spoil("INSERT ON journal", "true");
    assert!(home.replica.write(|notes, _| notes.add("lost")).is_err());
    home.mend("journal");
    assert_eq!(
        (format(&home), home.number("SELECT count(*) FROM snapshot")),
        (1, 2)
    );
    assert_whole(&home.reopen());

    // A state that cannot read the changes must not take their place.
    let blind = Replica::new(home.reopen(), ());
    assert!(matches!(blind.write(|_, _| ()), Err(Error::Damaged(_))));
    home.replica.write(|_, _| ()).unwrap();
    assert_eq!(format(&home), 3);
    assert_whole(&home.reopen());
}

#[test]
fn damage_to_an_earlier_store_is_named_and_never_migrated() {
    for (sql, fault) in [
        (
            "DELETE FROM snapshot WHERE last = 1",
            "its snapshot was cut short",
        ),
        (
            "DELETE FROM snapshot WHERE last = 0",
            "its snapshot was edited",
        ),
        ("DELETE FROM snapshot", "step 1 of its journal was removed"),
        (
            "DELETE FROM journal WHERE step = 8",
            "step 8 of its journal was removed",
        ),
        (
            "DELETE FROM journal WHERE step > 6",
            "step 7 of its journal was removed",
        ),
    ] {
        let home = in_format_1(Home::new());
        home.sql("csb.db", sql);
        for found in [
            home.store.verify().map(drop),
            home.another().write(|_, _| ()),
        ] {
            assert!(
                matches!(&found, Err(Error::Damaged(text)) if text.contains(fault)),
                "{sql}: {found:?}"
            );
        }
        assert_eq!(format(&home), 1);
    }
}

#[test]
fn upkeep_leaves_an_earlier_store_in_its_format() {
    let (home, policy) = (in_format_1(Home::new()), Policy::default());
    assert_eq!(notes(&home.replica), NOTES);
    assert_eq!(home.store.rotate_data_key(START), Ok(2));
    assert_eq!(
        Admin::of(&home.store).erase_due(&policy, START + policy.retention),
        Ok(1)
    );
    Admin::of(&home.store).backup(&home.path("backup")).unwrap();
    assert_eq!(format(&home), 1);
    assert_whole(&home.store);
    assert_eq!(notes(&home.replica), NOTES);

    let backup = Store::open(&home.path("backup"), &home.key).unwrap();
    assert_whole(&backup);
    Replica::new(backup.clone(), Notes::default())
        .write(|_, _| ())
        .unwrap();
    assert_whole(&backup);
}

#[test]
fn a_restore_changes_neither_an_earlier_backup_nor_the_store_that_it_replaces() {
    let (home, policy) = (in_format_1(Home::in_file()), Policy::default());
    Admin::of(&home.store).backup(&home.path("backup")).unwrap();
    let before = std::fs::read(home.path("backup")).unwrap();
    let backup = Store::open(&home.path("backup"), &home.key).unwrap();
    restore(&backup, &home.path("csb.db"), &home.key).unwrap();
    assert_eq!(format(&home), 1);

    let (_, replaced) = Admin::of(&home.store)
        .restore_from(
            &backup,
            START,
            |_| false,
            |it| {
                let former = Replica::new(it.former.unwrap().store, Notes::default());
                let draft = Replica::new(it.draft, Notes::default());
                draft.copy_state_from(&former)?;
                draft.write(|_, ledger| ledger.begin_era_after(it.former_era))
            },
        )
        .unwrap();
    assert_eq!(format(&home), 3);
    assert_whole(&home.store);
    drop(backup);
    assert!(std::fs::read(home.path("backup")).unwrap() == before);

    let replaced = Store::open(&replaced.unwrap(), &home.key).unwrap();
    home.store.rotate_data_key(START).unwrap();
    assert_whole(&replaced);
    Admin::of(&home.store)
        .erase_due(&policy, START + policy.retention)
        .unwrap();
    replaced.verify().unwrap();
    assert!(notes(&Replica::new(replaced, Notes::default())).is_empty());
}

#[cfg(feature = "postgres")]
#[test]
#[ignore = "needs .ci/postgres"]
fn an_earlier_store_is_moved_to_postgres_and_migrated_there() {
    let home = in_format_1(Home::in_file());
    let schema = crate::server::Schema::of(home.folder.path());
    let moved = Admin::of(&home.store)
        .move_to_postgres(&schema.place())
        .unwrap();
    assert_whole(&moved);
    Replica::new(moved.clone(), Notes::default())
        .write(|_, _| ())
        .unwrap();
    assert_eq!(schema.blobs("SELECT sealed FROM pages").len(), 1);
    assert_whole(&moved);
}
