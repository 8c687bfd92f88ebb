//! Retention, rotation of the data key, backup and restore.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use csb_mem::{AuditId, DataKey, Event, EventKind, Policy};
use csb_store::{Admin, Checks, Error, Query, Store};

use crate::fixture::{DAY, Home, START, event, named, notes, restore};

#[test]
fn retention_erases_whole_delegations_and_every_proof_still_holds() {
    let (home, policy) = (Home::new(), Policy::default());
    home.write(
        START,
        Event::new(EventKind::Key).with("subject", "kept-key"),
        false,
    );
    home.write(
        START,
        Event::new(EventKind::Refused).with("reason", "loose-refusal"),
        false,
    );
    for (id, private) in [
        ("ancient", false),
        ("hushed", true),
        ("lasting", false),
        ("recent", false),
    ] {
        home.write(START, event(EventKind::Granted, id, "ruolan", id), private);
    }
    home.write(
        START + DAY,
        event(EventKind::Revoked, "ancient", "ruolan", "ancient"),
        false,
    );
    home.write(
        START + DAY,
        event(EventKind::Expired, "hushed", "ruolan", "hushed"),
        true,
    );
    home.write(
        START + 2 * DAY,
        event(EventKind::Completed, "ancient", "ruolan", "ancient"),
        false,
    );
    home.write(
        START + 9 * DAY,
        event(EventKind::Expired, "recent", "ruolan", "recent"),
        false,
    );
    let (before, sealed) = (
        home.store.head().unwrap(),
        home.blobs("csb.db", "SELECT payload FROM ledger WHERE position = 4")
            .remove(0),
    );

    let due = START + DAY + policy.retention;
    assert_eq!(
        Admin::of(&home.store).erase_due(&policy, START + 400 * DAY),
        Ok(0)
    );
    assert_eq!(
        Admin::of(&home.store).erase_due(&policy, due - Duration::from_millis(1)),
        Ok(1)
    );
    assert!(home.holds("ancient") && home.holds(&sealed));
    assert_eq!(Admin::of(&home.store).erase_due(&policy, due), Ok(5));
    assert_eq!(Admin::of(&home.store).erase_due(&policy, due), Ok(0));
    assert!(
        !home.holds("ancient")
            && !home.holds("loose-refusal")
            && !home.holds(&sealed)
            && home.holds("kept-key")
    );

    for _ in 0..2 {
        assert_eq!(
            home.store
                .audit(&Checks::new().since(before).deep())
                .unwrap()
                .erased,
            6
        );
        assert_eq!(home.listed("yilan", Query::new()), [10, 6, 5]);
        assert_eq!(
            home.recall("yilan")
                .stats(&Query::new())
                .unwrap()
                .delegations,
            2
        );
        assert_eq!(home.recall("yilan").delegation(&named("ancient")), Ok(None));
        home.store.rebuild().unwrap();
    }
    let leaf = *home.store.record(AuditId::new(3)).unwrap().unwrap().leaf();
    assert!(
        home.store
            .prove_inclusion(leaf.id(), before)
            .unwrap()
            .includes(leaf.id(), leaf.hash(), before)
    );

    // A replica that was open all along goes on, also in an erased delegation's trail.
    home.write(
        due,
        event(EventKind::Granted, "ancient", "ruolan", "again"),
        false,
    );
    assert_eq!(
        Admin::of(&home.store).erase_due(&policy, due + 5 * policy.retention),
        Ok(2)
    );
    assert_eq!(home.listed("yilan", Query::new()), [13, 5]);
    home.store.audit(&Checks::new().deep()).unwrap();
    home.sql(
        "csb.db",
        "UPDATE ledger SET payload = NULL WHERE position = 5",
    );
    assert!(
        home.store
            .verify()
            .unwrap_err()
            .to_string()
            .contains("log_5 was edited: its payload is gone")
    );
}

#[test]
fn an_erasure_that_is_cut_short_verifies_and_is_finished_later() {
    let (home, policy) = (Home::new(), Policy::default());
    let kinds = [EventKind::Granted]
        .into_iter()
        .chain([EventKind::Admitted; 600])
        .chain([EventKind::Expired]);
    home.replica
        .write(|_, ledger| {
            kinds.for_each(|kind| {
                _ = ledger.append(START, event(kind, "a", "ruolan", "docs"), false)
            })
        })
        .unwrap();
    home.spoil("UPDATE ON ledger", "old.position > 550");
    assert!(
        Admin::of(&home.store)
            .erase_due(&policy, START + policy.retention)
            .is_err()
    );
    assert_eq!(home.store.audit(&Checks::new().deep()).unwrap().erased, 512);
    assert_eq!(home.listed("yilan", Query::new()), [0; 0]);
    assert_eq!(home.recall("yilan").step(AuditId::new(600)), Ok(None));

    home.mend("ledger");
    Admin::of(&home.store).erase_due(&policy, START).unwrap();
    assert_eq!(home.store.audit(&Checks::new().deep()).unwrap().erased, 602);
}

#[test]
fn an_edited_view_cannot_bring_erasure_forward() {
    let (home, policy) = (Home::new(), Policy::default());
    home.write(
        START,
        event(EventKind::Granted, "a", "ruolan", "docs"),
        false,
    );
    home.store.index().unwrap();
    home.sql("csb.db-views", "DELETE FROM lives");
    assert_eq!(
        Admin::of(&home.store).erase_due(&policy, START + 2 * policy.retention),
        Ok(0)
    );
}

/// Runs `job` while another replica keeps committing private records.
pub(crate) fn while_writing<T>(home: &Home, job: impl FnOnce() -> T) -> T {
    let (other, is_done) = (home.another(), AtomicBool::new(false));
    let write = || {
        other.write(|notes, ledger| {
            notes.add("note");
            ledger.append(
                START,
                event(EventKind::Admitted, "a", "ruolan", "payroll"),
                true,
            )
        })
    };
    write().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::SeqCst) {
                write().unwrap();
                thread::sleep(Duration::from_millis(2));
            }
            write().unwrap();
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(job));
        is_done.store(true, Ordering::SeqCst);
        outcome.unwrap()
    })
}

#[test]
fn rotation_destroys_the_old_key_and_open_replicas_go_on() {
    let home = Home::new();
    let records = (0..600).map(|_| event(EventKind::Admitted, "a", "ruolan", "payroll"));
    home.replica
        .write(|_, ledger| records.for_each(|event| _ = ledger.append(START, event, true)))
        .unwrap();
    home.store.index().unwrap();
    let before = home.store.head().unwrap();
    let old = home.blobs(
        "csb.db",
        "SELECT sealed FROM data_keys UNION ALL SELECT payload FROM ledger WHERE position = 300",
    );
    let terms = || home.blobs("csb.db-views", "SELECT CAST(key AS BLOB) FROM postings");
    let old_terms = terms();

    assert_eq!(
        while_writing(&home, || home.store.rotate_data_key(START)),
        Ok(2)
    );
    assert_eq!(home.reopen().rotate_data_key(START), Ok(3));
    assert_eq!(
        home.blobs("csb.db", "SELECT sealed FROM data_keys").len(),
        1
    );
    assert!(old.iter().all(|bytes| !home.holds(bytes)));
    assert!(terms().iter().all(|term| !old_terms.contains(term)));

    let size = home
        .store
        .audit(&Checks::new().since(before).deep())
        .unwrap()
        .head
        .size();
    assert_eq!(
        home.recall("ruolan")
            .stats(&Query::new().scope("payroll"))
            .unwrap()
            .entries,
        size - 2
    );
    assert_eq!(notes(&home.replica).len() as u64, size - 602);
    assert_eq!(notes(&home.another()), notes(&home.replica));
}

#[test]
fn a_rotation_that_is_cut_short_loses_nothing() {
    let home = Home::new();
    home.write(
        START,
        event(EventKind::Granted, "a", "ruolan", "payroll"),
        true,
    );
    home.spoil("UPDATE ON journal", "true");
    assert!(home.store.rotate_data_key(START).is_err());
    home.store.verify().unwrap();
    assert_eq!(home.listed("ruolan", Query::new().scope("payroll")), [1]);
    home.mend("journal");
    assert_eq!(home.store.rotate_data_key(START), Ok(3));
    home.store.verify().unwrap();
}

#[test]
fn a_backup_taken_under_load_is_one_moment_and_restores_under_open_replicas() {
    let home = Home::in_file();
    let head = while_writing(&home, || {
        Admin::of(&home.store).backup(&home.path("backup")).unwrap()
    });
    assert!(matches!(
        Admin::of(&home.store).backup(&home.path("backup")),
        Err(Error::Invalid(_))
    ));
    let backup = Store::open(&home.path("backup"), &home.key).unwrap();
    assert_eq!(backup.verify(), Ok(head));
    assert!(notes(&home.replica).len() as u64 > head.size());

    assert_eq!(restore(&backup, &home.path("csb.db"), &home.key), Ok(head));
    assert_eq!(notes(&home.replica).len() as u64, head.size());
    let id = home.write(
        START,
        event(EventKind::Granted, "after", "ruolan", "docs"),
        true,
    );
    assert_eq!(id.position(), head.size() + 1);
    assert_eq!(home.listed("yilan", Query::new().limit(1)), [id.position()]);
    home.store.audit(&Checks::new().since(head).deep()).unwrap();
}

#[test]
fn a_restore_replaces_a_wrecked_store_and_never_a_sound_one_with_a_bad_backup() {
    let home = Home::in_file();
    home.write(
        START,
        event(EventKind::Granted, "a", "ruolan", "docs"),
        false,
    );
    let head = Admin::of(&home.store).backup(&home.path("backup")).unwrap();
    let backup = Store::open(&home.path("backup"), &home.key).unwrap();
    std::fs::write(home.path("wrecked"), "not a database ".repeat(999)).unwrap();
    for name in ["wrecked", "missing"] {
        assert_eq!(restore(&backup, &home.path(name), &home.key), Ok(head));
        assert_eq!(
            Store::open(&home.path(name), &home.key).unwrap().verify(),
            Ok(head)
        );
    }

    let live = home.path("csb.db");
    home.write(
        START,
        event(EventKind::Revoked, "a", "ruolan", "docs"),
        false,
    );
    assert!(matches!(
        restore(&home.store, &live, &home.key),
        Err(Error::Invalid(_))
    ));
    assert_eq!(
        restore(&backup, &live, &DataKey::generate().unwrap()),
        Err(Error::WrongKey)
    );
    home.sql("backup", "UPDATE ledger SET payload = NULL");
    assert!(matches!(
        restore(&backup, &live, &home.key),
        Err(Error::Damaged(_))
    ));
    assert_eq!(home.store.verify().unwrap().size(), 2);
}

#[test]
fn long_jobs_tell_their_progress_to_the_end() {
    let (home, told) = (Home::new(), Arc::new(Mutex::new(Vec::new())));
    home.write(
        START,
        event(EventKind::Granted, "a", "ruolan", "docs"),
        false,
    );
    let log = told.clone();
    let store = home
        .store
        .with_progress(move |progress| log.lock().unwrap().push(progress));
    store.index().unwrap();
    store.verify().unwrap();
    let finished: Vec<_> = told
        .lock()
        .unwrap()
        .iter()
        .filter(|progress| progress.done == progress.total)
        .map(|progress| progress.stage)
        .collect();
    assert_eq!(
        finished,
        ["indexing", "checking the ledger", "checking the views"]
    );
}

/// Runs `job` beside a reader of `file` that outlasts it, and again once the reader has gone.
fn only_without_a_reader(home: &Home, file: &str, job: impl Fn() -> Result<(), Error>) {
    home.store.index().unwrap();
    let reader = rusqlite::Connection::open(home.path(file)).unwrap();
    reader
        .execute_batch("BEGIN; SELECT * FROM sqlite_schema")
        .unwrap();
    let error = job().unwrap_err().to_string();
    assert!(error.contains("keeps the old data"), "{error}");
    reader.execute_batch("COMMIT").unwrap();
    job().unwrap();
}

#[test]
fn rotation_and_erasure_say_done_only_when_no_file_has_the_old_data() {
    let rotation = || {
        let home = Home::in_file();
        let old = home
            .blobs("csb.db", "SELECT sealed FROM data_keys")
            .remove(0);
        only_without_a_reader(&home, "csb.db", || {
            home.store.rotate_data_key(START).map(drop)
        });
        assert!(!home.holds(old));
    };
    let erasure = |file| {
        let (home, policy) = (Home::in_file(), Policy::default());
        home.write(
            START,
            Event::new(EventKind::Refused).with("reason", "ancient"),
            false,
        );
        let erase = || {
            Admin::of(&home.store)
                .erase_due(&policy, START + policy.retention)
                .map(drop)
        };
        only_without_a_reader(&home, file, erase);
        assert!(!home.holds("ancient"));
    };
    // Each waits for its reader, so they wait together.
    thread::scope(|scope| {
        scope.spawn(rotation);
        scope.spawn(|| erasure("csb.db"));
        erasure("csb.db-views");
    });
}
