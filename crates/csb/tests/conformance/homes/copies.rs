//! The backups and PostgreSQL dumps in `tests/homes/`, which every later release must open.

use std::path::{Path, PathBuf};

use csb::store::Checks;
use csb::{ManualClock, Node};
use tempfile::TempDir;

use super::{
    HALVES, NOW, World, assert_within, copy_files, observe, refuses_what_it_refused, stored_homes,
};
use crate::read_json;

#[cfg(feature = "postgres")]
pub(super) const URL: &str = "CSB_TEST_POSTGRES_URL";
#[cfg(feature = "postgres")]
pub(super) const SCHEMA: &str = "csb_stored";

#[test]
fn each_backup_opens_and_restores_whole() {
    for stored in stored_copies() {
        let (backup, home) = (copy(&stored.join("backup")), TempDir::new().unwrap());
        let builder = Node::builder().with_clock(ManualClock::new(NOW));
        builder.force_restore(&backup, &home).unwrap();
        assert_whole(&stored, &World::open(&home));
        assert_whole(&stored, &World::open(&backup));
    }
}

#[cfg(feature = "postgres")]
mod postgres {
    use super::*;

    #[test]
    #[ignore = "needs .ci/postgres"]
    fn each_dump_loads_and_opens_whole() {
        for stored in stored_copies() {
            assert_whole(&stored, &World::open(&load_dump(&stored)));
        }
    }
}

/// Loads the dump in `stored` afresh, and returns a home for it.
#[cfg(feature = "postgres")]
pub(super) fn load_dump(stored: &Path) -> TempDir {
    let load = std::process::Command::new("psql")
        .args(["--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--command"])
        .arg(format!("DROP SCHEMA IF EXISTS {SCHEMA} CASCADE"))
        .arg("--file")
        .arg(stored.join("dump.sql"))
        .arg(std::env::var(URL).unwrap())
        .output()
        .unwrap();
    assert!(load.status.success(), "{load:?}");
    copy(&stored.join("replica"))
}

pub(super) fn assert_whole(stored: &Path, world: &World) {
    let expected = read_json(stored.join("observed.json"));
    assert_within(&expected, &observe(world), &stored.display().to_string());
    refuses_what_it_refused(world, HALVES[0], &read_json(stored.join("facts.json")));
    let audit = world.executor.ledger().audit(&Checks::new().deep());
    assert!(audit.unwrap().erased > 0);
}

pub(super) fn stored_copies() -> Vec<PathBuf> {
    let folders = stored_homes().into_iter().map(|home| home.join("copies"));
    let copies: Vec<_> = folders.filter(|folder| folder.exists()).collect();
    assert!(!copies.is_empty());
    copies
}

pub(super) fn copy(stored: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    copy_files(stored, copy.path());
    copy
}
