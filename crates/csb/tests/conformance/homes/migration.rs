//! The first write to a released store migrates it. A kill at any moment of that loses nothing.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, thread};

use csb::{ManualClock, Node};
use tempfile::TempDir;

use super::copies::{assert_whole, copy, stored_copies};
use super::{NOW, World};

/// Set in the process that is killed, to the home that it migrates.
const HOME: &str = "CSB_TEST_MIGRATING_HOME";

const KILLS: u32 = 12;

#[test]
#[ignore = "slow; .ci/crashes runs it"]
fn a_killed_migration_loses_nothing() {
    kill_migrations(|stored| copy(&stored.join("backup")));
}

#[cfg(feature = "postgres")]
mod postgres {
    #[test]
    #[ignore = "needs .ci/postgres"]
    fn a_killed_migration_loses_nothing() {
        super::kill_migrations(crate::homes::copies::load_dump);
    }
}

/// Runs the calling test again as a process that migrates a home from `released`, and kills that.
fn kill_migrations(released: fn(&Path) -> TempDir) {
    if let Some(home) = env::var_os(HOME) {
        let builder = Node::builder().with_clock(ManualClock::new(NOW));
        let node = builder.open(home).unwrap();
        println!("\nopened");
        node.tick().unwrap();
        return println!("migrated");
    }
    for stored in stored_copies() {
        let mut whole_time = None;
        // The first run is not cut short, and says how long a migration takes.
        for kill in 0..=KILLS {
            let home = released(&stored);
            let mut migrating = Command::new(env::current_exe().unwrap())
                .args(["--ignored", "--nocapture", "--exact"])
                .arg(thread::current().name().unwrap())
                .env(HOME, home.path())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let mut lines = BufReader::new(migrating.stdout.take().unwrap()).lines();
            let mut wait_for = |word| assert!(lines.any(|line| line.unwrap() == word));
            wait_for("opened");
            let began = Instant::now();
            match whole_time {
                Some(time) => thread::sleep(time * (kill - 1) / KILLS),
                None => wait_for("migrated"),
            }
            whole_time.get_or_insert(began.elapsed());
            migrating.kill().unwrap();
            migrating.wait().unwrap();
            assert_whole(&stored, &World::open(&home));
        }
    }
}
