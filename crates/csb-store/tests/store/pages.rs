//! The working state's rows: in the journal's tail, and in the tree of pages under it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Barrier;
use std::thread;

use csb_envelope::Digest;
use csb_mem::{Event, EventKind, Policy};
use csb_store::{Error, Replica, Store};
use fastrand::Rng;

use crate::fixture::{Home, Notes, START};

type Map = BTreeMap<String, String>;

fn map(replica: &Replica<Notes>) -> Result<Map, Error> {
    replica.read(|notes| notes.map.iter().collect())
}

fn put(replica: &Replica<Notes>, rows: impl IntoIterator<Item = (String, String)>) {
    let put = |notes: &mut Notes| rows.into_iter().for_each(|(k, v)| notes.map.insert(k, v));
    replica.write(|notes, _| put(notes)).unwrap();
}

fn remove<'a>(replica: &Replica<Notes>, keys: impl Iterator<Item = &'a String>) {
    let remove = |notes: &mut Notes| keys.for_each(|key| notes.map.remove(key));
    replica.write(|notes, _| remove(notes)).unwrap();
}

/// Moves every row into the tree.
fn flush(replica: &Replica<Notes>) {
    replica.write(|_, it| it.begin_era_after(0)).unwrap();
}

/// A home whose tree has `count` rows of 200 bytes.
fn filled(count: usize) -> (Home, Map) {
    fill(Home::new(), count)
}

fn fill(home: Home, count: usize) -> (Home, Map) {
    let rows = (0..count).map(|n| (format!("{n:06}"), format!("{n:0190}")));
    let rows: Map = rows.collect();
    put(&home.replica, rows.clone());
    flush(&home.replica);
    (home, rows)
}

fn count_pages(home: &Home) -> u64 {
    home.number("SELECT count(*) FROM pages")
}

/// Whether `text` is in any page or commit, for someone who has the keys.
fn state_holds(home: &Home, text: &str) -> bool {
    let column =
        |name, table, key| home.numbers(&format!("SELECT {name} FROM {table} ORDER BY {key}"));
    let pages = column("id", "pages", "id").into_iter();
    let pages = pages.zip(column("version", "pages", "id"));
    let pages = pages.map(|(id, version)| format!("page {id} {version}"));
    let [steps, marks, sizes] = ["step", "mark", "size"].map(|it| column(it, "journal", "step"));
    let roots = home.blobs("csb.db", "SELECT root FROM journal ORDER BY step");
    let commits = roots.into_iter().enumerate().map(|(n, root)| {
        let root = Digest::from_bytes(root.try_into().unwrap());
        format!("journal {} {} {} {root}", steps[n], marks[n], sizes[n])
    });
    let mut sealed = home.blobs("csb.db", "SELECT sealed FROM pages ORDER BY id");
    sealed.extend(home.blobs("csb.db", "SELECT changes FROM journal ORDER BY step"));

    // A key holds each byte of its text plus one.
    let as_key: String = text.bytes().map(|byte| char::from(byte + 1)).collect();
    let keys = home.data_keys();
    pages.chain(commits).zip(sealed).any(|(context, sealed)| {
        let content = keys.open(context.as_bytes(), &sealed).unwrap();
        let content = String::from_utf8_lossy(&content);
        content.contains(text) || content.contains(&as_key)
    })
}

fn any_key(rng: &mut Rng) -> String {
    let number = rng.u32(..1500);
    // Long keys that differ only at their ends make the tree tall.
    let padding = match number % 100 {
        0 => 4200,
        1..=40 => 300,
        _ => 0,
    };
    format!("{}{}{number:04}", number / 500, "-".repeat(padding))
}

fn change(rng: &mut Rng, notes: &mut Notes, model: &mut Map, count: usize) {
    for _ in 0..count {
        let key = any_key(rng);
        let size = match rng.u8(..100) {
            0 => {
                let run = model.range(key..).take(rng.usize(..120));
                for key in run.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
                    notes.map.remove(&key);
                    model.remove(&key);
                }
                continue;
            }
            1..25 => {
                notes.map.remove(&key);
                model.remove(&key);
                continue;
            }
            25..29 => rng.usize(1900..9000),
            _ => rng.usize(..200),
        };
        let value = rng.alphabetic().to_string().repeat(size);
        notes.map.insert(key.clone(), value.clone());
        model.insert(key, value);
    }
}

fn compare(rng: &mut Rng, notes: &Notes, model: &Map) {
    for _ in 0..6 {
        let mut keys = [any_key(rng), any_key(rng)];
        keys.sort();
        let [from, to] = keys;
        assert!(notes.map.get(&from).as_ref() == model.get(&from));
        let ours = || notes.map.range(from.clone()..=to.clone());
        let theirs = || model.range(from.clone()..=to.clone());
        let owned = |(key, value): (&String, &String)| (key.clone(), value.clone());
        assert!(ours().take(3).eq(theirs().take(3).map(owned)));
        assert!(ours().rev().take(3).eq(theirs().rev().take(3).map(owned)));
    }
}

#[test]
fn replicas_agree_with_a_map_through_reopenings_and_failed_commits() {
    let seed = std::env::var("CSB_TEST_SEED").map_or(1, |it| it.parse().unwrap());
    let (home, rng, mut model) = (Home::new(), &mut Rng::with_seed(seed), Map::new());
    let (mut replicas, behind) = ([home.another(), home.another()], home.another());
    assert_eq!(map(&behind), Ok(Map::new()));
    for round in 0..150 {
        let replica = &mut replicas[rng.usize(..2)];
        if rng.u8(..25) == 0 {
            *replica = home.another();
        }
        if round % 20 == 19 {
            home.spoil("INSERT ON journal", "true");
            let lost = replica.write(|notes, _| change(rng, notes, &mut model.clone(), 30));
            assert!(lost.is_err());
            home.mend("journal");
        }
        let count = if round == 70 { 1000 } else { rng.usize(..50) };
        let mut write = |notes: &mut Notes| {
            compare(rng, notes, &model);
            change(rng, notes, &mut model, count);
            compare(rng, notes, &model);
        };
        replica.write(|notes, _| write(notes)).unwrap();
    }
    for replica in [&behind, &replicas[0], &replicas[1], &home.another()] {
        assert!(map(replica).unwrap() == model);
    }
    home.store.verify().unwrap();

    remove(&behind, model.keys());
    flush(&behind);
    assert_eq!((map(&replicas[0]), count_pages(&home)), (Ok(Map::new()), 0));
}

#[test]
fn a_commit_writes_few_pages_and_the_journal_stays_short() {
    let (home, mut rows) = fill(Home::in_file(), 8000);
    let (rng, first) = (
        &mut Rng::with_seed(2),
        home.number("SELECT min(step) FROM journal"),
    );
    assert!(count_pages(&home) > 400);
    let (mut most, mut total) = (0, 0);
    for round in 0..150 {
        let mut changes = Map::from([(format!("queue {round:03}"), "x".repeat(8000))]);
        changes
            .extend((0..5).map(|_| (format!("{:06}", rng.u32(..8000)), format!("{round:0190}"))));
        put(&home.replica, changes.clone());
        rows.extend(changes);
        let written = home.number(
            "SELECT count(*) FROM pages
             WHERE version = (SELECT mark FROM journal ORDER BY step DESC LIMIT 1)",
        );
        (most, total) = (most.max(written), total + written);
    }
    assert!(total > 400 && most <= 24, "{most} {total}");
    assert!(home.number("SELECT min(step) FROM journal") > first + 30);
    assert!(home.number("SELECT sum(length(changes)) FROM journal") < 1 << 20);
    assert!(map(&home.another()).unwrap() == rows);
}

#[test]
fn opening_reads_only_the_tail_and_a_lookup_only_its_path() {
    let (home, rows) = filled(8000);
    put(&home.replica, [("recent".into(), "row".into())]);
    let get = |key: &str| home.another().read(|notes| notes.map.get(&key.into()));
    // The first page is the first leaf, and the branches are written after the leaves.
    home.sql("csb.db", "DELETE FROM pages WHERE id BETWEEN 2 AND 400");
    assert_eq!(get("000003"), Ok(rows.get("000003").cloned()));
    assert!(matches!(get("004000"), Err(Error::Damaged(_))));
    home.sql("csb.db", "DELETE FROM pages");
    assert_eq!(get("recent"), Ok(Some("row".into())));
}

#[test]
fn a_large_row_is_not_rewritten_for_its_neighbours() {
    let (home, large) = (Home::new(), "x".repeat(400_000));
    put(&home.replica, [("m".into(), large.clone())]);
    let version = || home.number("SELECT version FROM pages WHERE length(sealed) > 400000");
    let before = version();
    put(
        &home.replica,
        ["l", "n"].map(|key| (key.into(), key.into())),
    );
    flush(&home.replica);
    assert_eq!((version(), count_pages(&home)), (before, 2));
    assert!(map(&home.another()).unwrap()["m"] == large);
    put(&home.replica, [("m".into(), "small".into())]);
    flush(&home.replica);
    assert_eq!(count_pages(&home), 1);
}

#[test]
fn sparse_pages_are_merged() {
    let (home, mut rows) = filled(1000);
    assert!(count_pages(&home) > 50);
    // Each flush leaves one row in leaves whose neighbours it does not touch.
    let keys: Vec<_> = rows.keys().cloned().collect();
    for turn in 0..4 {
        let runs = keys.chunks(20).skip(turn).step_by(4);
        let gone: BTreeSet<_> = runs.flat_map(|run| &run[1..]).collect();
        remove(&home.replica, gone.iter().copied());
        rows.retain(|key, _| !gone.contains(key));
        flush(&home.replica);
    }
    assert!(count_pages(&home) <= 10, "{}", count_pages(&home));
    assert_eq!(map(&home.another()), Ok(rows));
}

#[test]
fn a_row_that_another_replica_puts_among_removed_ones_is_found() {
    let (home, rows) = filled(300);
    remove(&home.replica, rows.keys().take(250));
    let other = home.another();
    let first = || other.read(|notes| notes.map.first().unwrap().0).unwrap();
    assert_eq!(first(), "000250");
    // The second is heavy enough to go straight to the tree.
    for (key, size) in [("000100", 1), ("000050", 400_000)] {
        put(&home.replica, [(key.into(), "x".repeat(size))]);
        assert_eq!(first(), key);
    }
}

#[test]
fn a_table_has_a_new_version_only_when_it_may_have_changed() {
    let (home, mut seen) = (Home::new(), BTreeSet::new());
    let other = home.another();
    let mut is_new = || seen.insert(home.replica.read(|notes| notes.refreshed).unwrap());
    assert!(is_new());
    for size in [1, 400_000, 400_000, 400_000] {
        other.write(|notes, _| notes.add("x".repeat(size))).unwrap();
    }
    assert!(!is_new());
    for (writer, size) in [(&home.replica, 1), (&other, 2), (&other, 400_000)] {
        put(writer, [("key".into(), "x".repeat(size))]);
        assert!(is_new() && !is_new());
    }
    flush(&other);
    assert!(is_new());
}

#[test]
fn a_page_that_is_removed_edited_swapped_or_put_back_is_damage() {
    let cases = [
        (
            "DELETE FROM pages WHERE id = 2",
            "page 2 of its working state was removed",
        ),
        (
            "UPDATE pages SET sealed = zeroblob(99) WHERE id = 2",
            "page 2 of its working state was edited",
        ),
        (
            "UPDATE pages SET sealed = (SELECT sealed FROM pages WHERE id = 3) WHERE id = 2",
            "page 2 of its working state was edited",
        ),
        (
            "DELETE FROM pages WHERE id = 2; INSERT INTO pages SELECT * FROM older WHERE id = 2",
            "page 2 of its working state was replaced",
        ),
        (
            "UPDATE pages SET sealed = (SELECT sealed FROM older WHERE id = 2) WHERE id = 2",
            "page 2 of its working state was edited",
        ),
        (
            "DELETE FROM pages; INSERT INTO pages SELECT * FROM older",
            "was replaced",
        ),
    ];
    for (sql, fault) in cases {
        let (home, rows) = filled(100);
        home.sql("csb.db", "CREATE TABLE older AS SELECT * FROM pages");
        put(
            &home.replica,
            rows.into_iter()
                .map(|(key, it)| (key, it.replace('0', "x"))),
        );
        flush(&home.replica);
        home.sql("csb.db", sql);

        let step = home.number("SELECT max(step) FROM journal");
        let written = home.another().write(|notes, _| {
            let count = notes.map.iter().count();
            notes.map.insert("count".into(), count.to_string());
        });
        for found in [
            written,
            map(&home.another()).map(drop),
            home.store.verify().map(drop),
        ] {
            assert!(
                matches!(&found, Err(Error::Damaged(text)) if text.contains(fault)),
                "{sql}: {found:?}"
            );
        }
        assert_eq!(home.number("SELECT max(step) FROM journal"), step);
    }
    let (home, _) = filled(100);
    home.sql(
        "csb.db",
        "INSERT INTO pages SELECT 99, version, sealed FROM pages WHERE id = 1",
    );
    assert!(matches!(home.store.verify(), Err(Error::Damaged(it)) if it.contains("no part of")));
}

#[test]
fn no_caller_is_told_of_a_commit_in_which_a_read_failed() {
    let (home, rows) = filled(100);
    home.sql("csb.db", "DELETE FROM pages WHERE id = 2");
    let (replica, start) = (home.another(), Barrier::new(6));
    let write = |key: String| {
        let written = replica.write(|notes, _| notes.map.insert(key.clone(), "new".into()));
        written.ok().map(|()| key)
    };
    let acknowledged: BTreeSet<String> = thread::scope(|scope| {
        scope.spawn(|| {
            start.wait();
            (0..30).for_each(|_| assert!(map(&replica).is_err()));
        });
        let run = |writer| {
            let (start, write) = (&start, &write);
            scope.spawn(move || {
                start.wait();
                let keys = (0..20).map(|n| format!("new {writer} {n}"));
                keys.filter_map(write).collect::<Vec<_>>()
            })
        };
        let writers: Vec<_> = (0..5).map(run).collect();
        writers
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect()
    });
    let new = |notes: &Notes| notes.map.range("new".to_owned()..).map(|it| it.0).collect();
    assert_eq!(home.another().read(new), Ok(acknowledged));
    assert_eq!(
        replica.read(|it| it.map.first()),
        Ok(rows.into_iter().next())
    );
}

#[test]
fn erasure_resumes_and_leaves_no_key_or_value_in_a_page_or_a_commit() {
    let (home, policy) = (Home::new(), Policy::default());
    let secret = |n| {
        (
            format!("{:04} secret {n}", n / 40),
            format!("secret {n:0190}"),
        )
    };
    let kept: Map = (0..50)
        .map(|n| (format!("{n:04} z"), "kept".into()))
        .collect();
    put(&home.replica, (0..1900).map(secret).chain(kept.clone()));
    put(&home.replica, (1900..2000).map(secret));
    home.write(START, Event::new(EventKind::Refused), false);
    assert!(state_holds(&home, "secret"));

    let erase = || {
        home.replica
            .erase_due(&policy, START + policy.retention, |notes, erased| {
                assert_eq!(erased.cutoff(), START);
                let secrets = notes.map.iter().filter(|(_, value)| value != "kept");
                let keys: Vec<_> = secrets.take(700).collect();
                keys.iter().for_each(|(key, _)| notes.map.remove(key));
                !keys.is_empty()
            })
    };
    home.spoil("DELETE ON journal", "true");
    assert!(erase().is_err());
    home.mend("journal");
    erase().unwrap();
    assert!(!state_holds(&home, "secret") && state_holds(&home, "kept"));
    assert_eq!(map(&home.another()), Ok(kept));
    assert_eq!(home.store.audit(&Default::default()).unwrap().erased, 1);
}

#[test]
fn rotation_reseals_every_page() {
    let (home, rows) = filled(6000);
    let old = home.blobs("csb.db", "SELECT sealed FROM pages WHERE id = 300");
    assert_eq!(home.store.rotate_data_key(START), Ok(2));
    assert!(!home.holds(&old[0][..64]));
    home.store.verify().unwrap();
    assert!(map(&home.another()).unwrap() == rows);
}

#[test]
fn a_draft_takes_the_rows_of_another_store_and_keeps_none_of_its_own() {
    let ((source, mut rows), draft) = (filled(6000), Home::new());
    remove(&source.replica, rows.split_off("005990").keys());
    put(&draft.replica, [("own".into(), "secret".into())]);
    let step = source.number("SELECT max(step) FROM journal");
    draft.replica.copy_state_from(&source.another()).unwrap();
    assert!(map(&draft.another()).unwrap() == rows);
    assert!(!state_holds(&draft, "secret"));
    assert_eq!(source.number("SELECT max(step) FROM journal"), step);
    draft.store.verify().unwrap();

    let empty = Replica::new(Store::in_memory().unwrap(), Notes::default());
    draft.replica.copy_state_from(&empty).unwrap();
    assert_eq!(
        (map(&draft.replica), count_pages(&draft)),
        (Ok(Map::new()), 0)
    );
}
