//! One order of events among threads and replicas, whatever fails.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::thread;

use csb_mem::{AuditId, DataKey, Event, EventKind};
use csb_store::{Admin, Error, Query, Replica, Store};
use rusqlite::Connection;
use rusqlite::config::DbConfig;

use crate::fixture::{Home, Notes, START, event, named, notes};

/// Writes the next number, so a lost or repeated step shows.
fn count(replica: &Replica<Notes>) -> Result<AuditId, Error> {
    replica.write(|notes, ledger| {
        let number = notes.count();
        notes.add(number.to_string());
        ledger.append(
            START,
            event(EventKind::Admitted, "a", "ruolan", "docs").with("number", number),
            number % 2 == 0,
        )
    })
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

#[test]
fn threads_and_replicas_agree_and_reads_see_each_acknowledged_write() {
    let home = Home::new();
    let replicas = [home.another(), home.another()];
    thread::scope(|scope| {
        for replica in replicas.iter().cycle().take(6) {
            scope.spawn(|| {
                for _ in 0..15 {
                    let id = count(replica).unwrap();
                    assert!(
                        home.listed("yilan", Query::new().limit(100))
                            .contains(&id.position())
                    );
                }
            });
        }
    });
    assert_eq!(notes(&home.replica), numbers(90));
    for (record, number) in home.store.trail(&named("a")).unwrap().iter().zip(0..) {
        assert_eq!(record.event().unwrap().unwrap().detail["number"], number);
    }
    assert_eq!(home.store.verify().unwrap().size(), 90);
}

#[test]
fn a_store_in_memory_serves_threads_too() {
    let home = Home {
        store: Store::in_memory().unwrap(),
        ..Home::new()
    };
    let replica = Replica::new(home.store.clone(), Notes::default());
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..10 {
                    let id = count(&replica).unwrap();
                    assert!(home.recall("yilan").step(id).unwrap().is_some());
                    home.store.verify().unwrap();
                }
            });
        }
    });
    assert_eq!(notes(&replica), numbers(40));
}

#[test]
fn writers_that_arrive_together_share_a_commit() {
    let (home, start) = (Home::new(), Barrier::new(16));
    thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                start.wait();
                (0..20).for_each(|_| _ = count(&home.replica).unwrap());
            });
        }
    });
    assert_eq!(notes(&home.another()), numbers(320));
    assert!(home.blobs("csb.db", "SELECT root FROM journal").len() < 320);
}

#[test]
fn a_reader_and_a_hasty_writer_do_not_wait_for_another_process() {
    let home = Home::new();
    count(&home.replica).unwrap();
    let (other, (held, release)) = (home.another(), (Barrier::new(2), Barrier::new(2)));
    let hasty = || home.replica.try_write(|notes, _| notes.add("3"));
    thread::scope(|scope| {
        scope.spawn(|| {
            other.write(|notes, _| {
                notes.add("1");
                _ = (held.wait(), release.wait());
            })
        });
        held.wait();
        let alone = hasty();
        let patient = scope.spawn(|| count(&home.replica).unwrap());
        let beside: Vec<_> = (0..20)
            .map(|_| (hasty(), home.replica.read(Notes::count)))
            .collect();
        let was_waiting = !patient.is_finished();
        release.wait();
        assert_eq!((alone, was_waiting), (Ok(None), true));
        assert_eq!(beside, vec![(Ok(None), Ok(1)); 20]);
    });
    assert_eq!(hasty(), Ok(Some(())));
    assert_eq!(notes(&other), numbers(4));
}

#[test]
fn a_checked_read_sees_a_rollback_until_a_new_era_begins() {
    let home = Home::new();
    let store = Admin::of(&home.store).with_witness(&home.path("witness"));
    let replica = Replica::new(store, Notes::default());
    let check = || replica.read_checked(|notes, is_rolled_back| (notes.count(), is_rolled_back));
    count(&replica).unwrap();
    count(&replica).unwrap();
    assert_eq!(check(), Ok((2, false)));
    home.sql(
        "csb.db",
        "DELETE FROM journal WHERE size = 2; DELETE FROM ledger WHERE position = 2;
         UPDATE threads SET position = 1",
    );
    assert_eq!(check(), Ok((1, true)));
    replica.write(|_, it| it.begin_era_after(0)).unwrap();
    assert_eq!(check(), Ok((1, false)));
    assert_eq!(notes(&home.another()), numbers(1));
    replica.store().verify().unwrap();
}

#[test]
fn a_write_that_fails_or_panics_leaves_nothing() {
    let home = Home::new();
    count(&home.replica).unwrap();
    let attempt = |note: &'static str| {
        home.replica.write(|notes, ledger| {
            notes.add(note);
            ledger.append(START, Event::new(EventKind::Setting), false);
            assert_ne!(note, "panic");
        })
    };
    assert!(matches!(attempt("unwritable"), Err(Error::Damaged(_))));
    assert!(catch_unwind(AssertUnwindSafe(|| attempt("panic"))).is_err());
    home.spoil("INSERT ON journal", "true");
    assert!(attempt("refused by the database").is_err());
    home.mend("journal");

    assert_eq!(count(&home.replica), Ok(AuditId::new(2)));
    assert_eq!(notes(&home.replica), numbers(2));
    assert_eq!(home.store.verify().unwrap().size(), 2);
}

#[test]
fn no_writer_is_told_of_a_commit_that_a_neighbour_spoilt() {
    let home = Home::new();
    let write = |note: String| {
        let attempt = || {
            home.replica.write(|notes, _| {
                notes.add(&note);
                assert!(!note.starts_with('0'));
            })
        };
        matches!(catch_unwind(AssertUnwindSafe(attempt)), Ok(Ok(()))).then_some(note)
    };
    let mut acknowledged: Vec<String> = thread::scope(|scope| {
        let run = |writer| {
            scope.spawn(move || {
                (0..20)
                    .filter_map(|n| write(format!("{writer} {n}")))
                    .collect::<Vec<_>>()
            })
        };
        (0..6)
            .map(run)
            .collect::<Vec<_>>()
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    });
    let mut stored = notes(&home.another());
    stored.sort();
    acknowledged.sort();
    assert_eq!(stored, acknowledged);
}

#[test]
fn a_newer_format_is_refused_with_every_byte_untouched() {
    for left_in_the_log in [false, true] {
        let Home {
            folder,
            key,
            store,
            replica,
        } = Home::in_file();
        count(&replica).unwrap();
        let (path, backup) = (folder.path().join("csb.db"), folder.path().join("backup"));
        Admin::of(&store).backup(&backup).unwrap();
        let newer = Connection::open(&path).unwrap();
        newer
            .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, left_in_the_log)
            .unwrap();
        newer.pragma_update(None, "user_version", 99).unwrap();
        assert!(matches!(
            count(&replica),
            Err(Error::NewerFormat { found: 99, .. })
        ));
        assert!(matches!(store.head(), Err(Error::NewerFormat { .. })));
        drop((store, replica));
        drop(newer);

        let bytes = || {
            ["csb.db", "csb.db-wal", "csb.db-views"]
                .map(|name| std::fs::read(folder.path().join(name)).ok())
        };
        let before = bytes();
        assert_eq!(before[1].is_some(), left_in_the_log);
        assert!(matches!(
            Store::open(&path, &key),
            Err(Error::NewerFormat {
                found: 99,
                supported: 3,
                ..
            })
        ));
        assert!(matches!(
            crate::fixture::restore(&Store::open(&backup, &key).unwrap(), &path, &key),
            Err(Error::NewerFormat { .. })
        ));
        assert!(before == bytes());
    }
}

#[test]
fn only_a_store_opens_and_only_with_its_key() {
    let home = Home::in_file();
    assert_eq!(
        Store::open(&home.path("csb.db"), &DataKey::generate().unwrap()).unwrap_err(),
        Error::WrongKey
    );
    assert!(Store::create(&home.path("csb.db"), &home.key).is_err());
    assert!(matches!(
        Store::open(&home.path("missing"), &home.key),
        Err(Error::Unavailable(_))
    ));
    assert!(!home.path("missing").exists());
    for content in ["", &"not a database ".repeat(100)] {
        std::fs::write(home.path("other"), content).unwrap();
        assert!(matches!(
            Store::open(&home.path("other"), &home.key),
            Err(Error::Damaged(_))
        ));
    }
}

#[cfg(unix)]
#[test]
fn only_the_owner_can_read_the_files() {
    use std::os::unix::fs::PermissionsExt;
    let home = Home::new();
    count(&home.replica).unwrap();
    home.store.index().unwrap();
    Admin::of(&home.store).backup(&home.path("backup")).unwrap();
    for file in std::fs::read_dir(home.folder.path())
        .unwrap()
        .map(Result::unwrap)
    {
        assert_eq!(
            file.metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{file:?}"
        );
    }
}

#[test]
fn a_commit_does_not_wait_for_the_views() {
    let home = Home::new();
    home.store.index().unwrap();
    let views = Connection::open(home.path("csb.db-views")).unwrap();
    views.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(count(&home.replica), Ok(AuditId::new(1)));
}
