//! SQLite's write-ahead log, behind a long reader and under steady commits.

use std::thread;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use crate::fixture::{Home, START, event};

const MIB: u64 = 1 << 20;

fn log_bytes(home: &Home) -> u64 {
    std::fs::metadata(home.path("csb.db-wal")).unwrap().len()
}

fn commit(home: &Home, bytes: usize) {
    let event = event(csb_mem::EventKind::Admitted, "a", "ruolan", "docs");
    home.write(START, event.with("text", "x".repeat(bytes)), false);
}

/// Grows the log past 17 MiB behind a reader, which then ends.
fn behind_a_long_reader() -> Home {
    let home = Home::in_file();
    let reader = Connection::open(home.path("csb.db")).unwrap();
    reader.execute_batch("BEGIN").unwrap();
    let count = |row: &rusqlite::Row<'_>| row.get::<_, u64>(0);
    _ = reader.query_row("SELECT count(*) FROM ledger", [], count);
    let ballast = "CREATE TABLE ballast AS SELECT zeroblob(17 << 20)";
    home.sql("csb.db", ballast);
    commit(&home, 1);
    assert!(log_bytes(&home) > 17 * MIB);
    home
}

/// The flusher has a thread of its own, so a test can only wait for it.
fn until(mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_done() {
        assert!(Instant::now() < deadline, "the log was not let go");
    }
}

#[test]
fn an_idle_log_is_cut_back_once_a_long_reader_ends() {
    let home = behind_a_long_reader();
    until(|| {
        thread::sleep(Duration::from_millis(5));
        log_bytes(&home) == 0
    });
    assert_eq!(home.store.verify().unwrap().size(), 1);
}

#[test]
fn a_busy_log_is_cut_back_once_a_long_reader_ends() {
    let home = behind_a_long_reader();
    until(|| {
        commit(&home, 1);
        log_bytes(&home) < MIB
    });
    home.store.verify().unwrap();
}

#[test]
fn the_log_starts_over_though_commits_never_pause() {
    let home = Home::in_file();
    let watcher = Connection::open(home.path("csb.db")).unwrap();
    let mut longest = 0;
    until(|| {
        commit(&home, 100_000);
        let pages = watcher.query_row("PRAGMA wal_checkpoint(NOOP)", [], |row| row.get(1));
        let pages: i64 = pages.unwrap();
        longest = longest.max(pages);
        (0..longest).contains(&pages)
    });
    home.store.verify().unwrap();
}

#[test]
fn an_audit_of_a_long_ledger_does_not_hold_one_moment_throughout() {
    let home = Home::in_file();
    let tally = || csb_mem::Event::new(csb_mem::EventKind::Tally);
    let fill = |_: &mut _, ledger: &mut csb_store::Appender| {
        (0..4100).for_each(|_| _ = ledger.append(START, tally(), false));
    };
    home.replica.write(fill).unwrap();
    let (writer, once) = (home.another(), std::sync::Once::new());
    let store = home.store.with_progress(move |_| {
        let write = || writer.write(|_, ledger| ledger.append(START, tally(), false));
        once.call_once(|| _ = write().unwrap());
    });
    assert_eq!(store.verify().unwrap().size(), 4101);

    home.sql(
        "csb.db",
        "UPDATE ledger SET payload = x'00' WHERE position = 7",
    );
    let fault = store.verify().unwrap_err().to_string();
    assert!(fault.contains("log_7 was edited"), "{fault}");
}
