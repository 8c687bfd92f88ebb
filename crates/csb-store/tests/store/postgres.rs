//! What is particular to PostgreSQL. The other modules run on it too.

use std::time::Duration;

use csb_mem::{EventKind, Policy};
use csb_store::{Admin, Checks, Error, Postgres, Query, Replica, Store};

use crate::fixture::{Home, Notes, START, event, notes};
use crate::meaning::toy;
use crate::server::Schema;
use crate::upkeep::while_writing;

/// Gives every table but `erasing` rows, and the ledger and `threads` several pages of them.
fn fill(home: &Home) {
    let write = |notes: &mut Notes, ledger: &mut csb_store::Appender| {
        for number in 0..2100 {
            notes.add(format!("{number:0200}"));
            ledger.append(
                START,
                event(EventKind::Granted, &number.to_string(), "ruolan", "docs"),
                number % 9 == 0,
            );
        }
    };
    home.replica.write(write).unwrap();
}

#[test]
fn a_url_that_cannot_be_honoured_is_refused_and_never_quoted() {
    for (url, fault) in [
        ("host=db password=hunter2", "does not start with"),
        ("postgres://csb:x@hunter2@db/csb", "%40"),
        ("postgres://db/csb?password=x@hunter2", "%40"),
        ("postgres://csb:hunter2/csb", "port or parameter"),
        (
            "postgres://db/csb?password=x&hunter2=y",
            "port or parameter",
        ),
        ("postgres://csb:hunter2@/csb", "names no host"),
        ("postgres://db?sslmode=hunter2", "unknown `sslmode`"),
        (
            "postgres://db?sslmode=require&sslrootcert=system",
            "use verify-full",
        ),
        ("postgres://db?sslrootcert=hunter2", "cannot be read"),
        ("postgres://db?sslrootcert=Cargo.toml", "no certificate"),
        ("postgres://db?sslcrl=hunter2", "`sslcrl`"),
    ] {
        let error = Postgres::new(url).unwrap_err().to_string();
        assert!(
            error.contains(fault) && !error.contains("hunter2"),
            "{url}: {error}"
        );
    }
    let sound =
        Postgres::new(" postgresql://csb:hunter2%40@db:5433/csb?sslmode=require\n").unwrap();
    assert!(!format!("{sound:?}").contains("hunter2"));
    for name in ["", "a\"; DROP", "pg_catalog", &"a".repeat(64)] {
        assert!(sound.clone().with_schema(name).is_err(), "{name}");
    }
}

#[test]
#[ignore = "needs .ci/postgres"]
fn a_store_goes_to_postgres_and_comes_back_whole_under_load() {
    let home = Home::in_file();
    fill(&home);
    let (head, schema) = (home.store.head().unwrap(), Schema::of(home.folder.path()));
    let earlier = home.path("earlier");
    Admin::of(&home.store).backup(&earlier).unwrap();
    let moved = Admin::of(&home.store)
        .move_to_postgres(&schema.place())
        .unwrap();
    assert_eq!(moved.head(), Ok(head));
    assert_eq!(
        home.replica.write(|notes, _| notes.add("late")),
        Err(Error::Moved)
    );
    assert_eq!(
        Store::open(&home.path("csb.db"), &home.key).unwrap_err(),
        Error::Moved
    );

    // The same store again, as after a move that was killed between its two commits.
    let again =
        Admin::of(&Store::open(&earlier, &home.key).unwrap()).move_to_postgres(&schema.place());
    assert_eq!(again.unwrap().head(), Ok(head));

    std::fs::remove_file(home.path("csb.db")).unwrap();
    let copied = while_writing(&home, || {
        Admin::of(&moved).backup(&home.path("backup")).unwrap()
    });
    let backup = Store::open(&home.path("backup"), &home.key).unwrap();
    assert_eq!(
        backup.audit(&Checks::new().since(head)).unwrap().head,
        copied
    );
    assert_eq!(
        notes(&Replica::new(backup, Notes::default())).len() as u64,
        copied.size()
    );
}

#[test]
#[ignore = "needs .ci/postgres"]
fn a_damaged_store_is_not_moved() {
    let home = Home::in_file();
    home.write(
        START,
        event(EventKind::Granted, "a", "ruolan", "docs"),
        false,
    );
    home.sql("csb.db", "UPDATE ledger SET payload = NULL");
    let schema = Schema::of(home.folder.path());
    assert!(matches!(
        Admin::of(&home.store).move_to_postgres(&schema.place()),
        Err(Error::Damaged(_))
    ));
    home.store.head().unwrap();
    let error = schema.open(&home.path("views"), &home.key).unwrap_err();
    assert!(error.to_string().contains("holds no csb store"), "{error}");
}

#[test]
#[ignore = "needs .ci/postgres"]
fn a_newer_format_is_refused_with_every_row_untouched() {
    let home = Home::new();
    let schema = Schema::of(home.folder.path());
    schema.sql("UPDATE format SET version = 99");
    for outcome in [
        home.replica.write(|notes, _| notes.add("note")),
        home.store.rotate_data_key(START).map(drop),
        schema.open(&home.path("views"), &home.key).map(drop),
    ] {
        assert!(matches!(outcome, Err(Error::NewerFormat { found: 99, .. })));
    }
    assert!(Store::create_postgres(&schema.place(), &home.path("views"), &home.key).is_err());
    assert_eq!(
        schema
            .blobs("SELECT root FROM journal UNION ALL SELECT sealed FROM data_keys")
            .len(),
        2
    );
}

#[test]
#[ignore = "needs .ci/postgres"]
fn a_lock_that_is_kept_stops_writers_for_a_while_and_readers_not_at_all() {
    let home = Home::new();
    let schema = Schema::of(home.folder.path());
    let hasty = schema.place().with_timeout(Duration::from_secs(3)).unwrap();
    let store = Store::open_postgres(&hasty, &home.path("views"), &home.key).unwrap();
    let (replica, mut holder) = (Replica::new(store, Notes::default()), schema.client());
    holder
        .batch_execute("BEGIN; LOCK format IN EXCLUSIVE MODE")
        .unwrap();
    assert!(matches!(
        replica.write(|notes, _| notes.add("lost")),
        Err(Error::Unavailable(_))
    ));
    assert!(notes(&replica).is_empty());
    holder.batch_execute("COMMIT").unwrap();
    replica.write(|notes, _| notes.add("kept")).unwrap();
    assert_eq!(notes(&home.replica), ["kept"]);
}

#[test]
#[ignore = "needs .ci/postgres"]
fn the_views_of_another_machine_follow_rotation_and_erasure() {
    let (home, policy) = (Home::new(), Policy::default());
    let other = Schema::of(home.folder.path())
        .open(&home.path("other-views"), &home.key)
        .unwrap();
    for id in ["kept", "ended"] {
        home.write(START, event(EventKind::Granted, id, "ruolan", "docs"), true);
    }
    assert_eq!(home.store.embed(&toy("toy")), Ok(2));
    std::thread::scope(|scope| {
        let third = Schema::of(home.folder.path())
            .open(&home.path("third-views"), &home.key)
            .unwrap();
        scope.spawn(move || third.rotate_data_key(START).unwrap());
        other.rotate_data_key(START).unwrap();
    });
    assert_eq!(home.store.embed(&toy("toy")), Ok(2));

    home.write(
        START,
        event(EventKind::Revoked, "ended", "ruolan", "docs"),
        true,
    );
    assert_eq!(
        Admin::of(&other).erase_due(&policy, START + policy.retention),
        Ok(2)
    );
    assert_eq!(home.listed("yilan", Query::new()), [1]);
    home.store.audit(&Checks::new().deep()).unwrap();
}
