//! Random queries, against reading the whole ledger.

use std::collections::HashMap;
use std::time::Duration;

use csb_envelope::DelegationRef;
use csb_mem::{AuditId, DelegationStatus, Entry, EventKind, Life, Trigger};
use csb_store::{Checks, Query};
use fastrand::Rng;

use crate::fixture::{Home, START, did, event};

const HOLDERS: [&str; 3] = ["ruolan", "axuan", "moqiu"];
const SCOPES: [&str; 4] = ["docs", "docs/*", "deploy", "*"];

/// Three blocks of records under a clock that jumps about, indexed at odd moments.
fn busy_home(rng: &mut Rng) -> Home {
    let home = Home::new();
    let mut position = 0;
    while position < 8300 {
        let count = rng.u64(1..1500);
        let records = (position..position + count).map(|position| {
            // Most records belong to no delegation, which spreads the rest over the blocks cheaply.
            let at = START + Duration::from_secs(position + rng.u64(..600));
            if rng.u8(..10) > 0 {
                return (at, csb_mem::Event::new(EventKind::Tally), rng.bool());
            }
            let number = usize::try_from(position / 150).unwrap() + rng.usize(..25);
            let kinds = [
                EventKind::Granted,
                EventKind::Admitted,
                EventKind::Admitted,
                EventKind::Completed,
                EventKind::Refused,
                EventKind::Revoked,
                EventKind::Expired,
            ];
            let mut event = event(
                kinds[rng.usize(..7)],
                &number.to_string(),
                HOLDERS[number % 3],
                SCOPES[number % 4],
            );
            let root = did(["yilan", "yilan", "second", "owner", "yilan"][number % 5]);
            (event.delegations[0], event.chain[0]) =
                (DelegationRef::new(root.clone(), &number.to_string()), root);
            (at, event, number % 7 < 3 || rng.u8(..20) == 0)
        });
        let records: Vec<_> = records.collect();
        home.replica
            .write(|_, ledger| {
                records
                    .into_iter()
                    .for_each(|(at, event, private)| _ = ledger.append(at, event, private))
            })
            .unwrap();
        home.store.index().unwrap();
        position += count;
    }
    home
}

#[test]
fn queries_agree_with_reading_the_whole_ledger() {
    let rng = &mut Rng::with_seed(7);
    let home = busy_home(rng);
    home.store.audit(&Checks::new().deep()).unwrap();

    // Each record with the index of its life.
    let (mut lives, mut current, mut records) = (vec![Life::default()], HashMap::new(), Vec::new());
    for record in home.store.records(AuditId::new(1), usize::MAX).unwrap() {
        let (leaf, event) = (*record.leaf(), record.event().unwrap().unwrap());
        let Some(thread) = leaf.thread() else {
            continue;
        };
        let index = current.entry(thread).or_insert(0);
        let mut life = lives[*index];
        life.observe(&leaf, &event);
        if life != lives[*index] && (*index == 0 || life.created != lives[*index].created) {
            *index = lives.len();
            lives.push(life);
        }
        lives[*index] = life;
        records.push((leaf, event, *index));
    }

    for round in 0..60 {
        let name = ["yilan", "second", "exec", "ruolan", "nobody", "owner"][round % 6];
        let recall = home.recall(name);
        let mut expected: Vec<Entry> = records
            .iter()
            .filter_map(|(leaf, event, life)| recall.reader().entry(leaf, event, &lives[*life]))
            .collect();
        let mut query = Query::new();
        for turn in 0..rng.u8(..4) {
            let (holder, scope, status) = (
                HOLDERS[rng.usize(..3)],
                SCOPES[rng.usize(..4)],
                DelegationStatus::ALL[rng.usize(..4)],
            );
            let (from, to) = (
                START + Duration::from_secs(rng.u64(..6000)),
                START + Duration::from_secs(rng.u64(3000..9000)),
            );
            let wanted = "docs/api".parse().unwrap();
            let keep: Box<dyn Fn(&Entry) -> bool>;
            (query, keep) = match rng.u8(..if turn == 0 { 8 } else { 5 }) {
                0 => (
                    query.grantee(holder),
                    Box::new(|entry: &Entry| entry.metadata.grantee == Some(did(holder)))
                        as Box<dyn Fn(&Entry) -> bool>,
                ),
                1 => (
                    query.scope(scope),
                    Box::new(|entry: &Entry| entry.metadata.scope[0].as_str() == scope) as _,
                ),
                2 => (
                    query.status(status),
                    Box::new(|entry: &Entry| entry.metadata.status == status) as _,
                ),
                3 => (
                    query.grantor(did("yilan").as_str()),
                    Box::new(|entry: &Entry| entry.metadata.grantor == did("yilan")) as _,
                ),
                4 => (
                    query.covering(&wanted),
                    Box::new(|entry: &Entry| entry.metadata.scope[0].covers(&wanted)) as _,
                ),
                _ => (
                    query.since(from).until(to),
                    Box::new(|entry: &Entry| (from..=to).contains(&entry.timestamp)) as _,
                ),
            };
            expected.retain(keep);
        }

        let stats = recall.stats(&query).unwrap();
        let count = |trigger| {
            expected
                .iter()
                .filter(|entry| entry.metadata.event == trigger)
                .count() as u64
        };
        assert_eq!(
            (stats.entries, stats.by_event[&Trigger::Executed]),
            (expected.len() as u64, count(Trigger::Executed)),
            "{query:?}"
        );
        if rng.bool() {
            query = query.oldest_first();
        } else {
            expected.reverse();
        }
        let (limit, mut found) = (rng.usize(20..200), Vec::new());
        let mut page = recall.entries(&query.clone().limit(limit)).unwrap();
        while let Some(cursor) = page.next {
            assert_eq!(page.items.len(), limit);
            found.append(&mut page.items);
            page = recall
                .entries(
                    &query
                        .clone()
                        .limit(limit)
                        .after(cursor.to_string().parse().unwrap()),
                )
                .unwrap();
            assert!(!page.items.is_empty());
        }
        found.append(&mut page.items);
        assert!(
            found == expected,
            "{name} {query:?}: {} for {}",
            found.len(),
            expected.len()
        );
    }
}
