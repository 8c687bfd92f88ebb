//! A stored table answers as a `BTreeMap` does.

#![allow(clippy::unwrap_used, reason = "a test may panic")]

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use csb_envelope::{DelegationRef, Timestamp};
use csb_table::{MemoryStorage, Storage, Table, Tables};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

type Key = (Option<DelegationRef>, Reverse<u64>, Timestamp);

fn key() -> impl Strategy<Value = Key> {
    let name = ("[ab]{1,2}", "[a\0é\u{10ffff}]{0,2}").prop_map(|(agent, id)| {
        DelegationRef::new(format!("did:csb:x:agent:{agent}").parse().unwrap(), &id)
    });
    let number = prop_oneof![0..2_u64, 255..257_u64];
    (proptest::option::of(name), number.clone(), number)
        .prop_map(|(name, n, at)| (name, Reverse(n), Timestamp::from_millis(at)))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_table_agrees_with_a_map(
        steps in proptest::collection::vec((key(), proptest::option::of("a{0,200}")), 0..60),
        ends in (key(), key()),
    ) {
        let storage = Arc::new(MemoryStorage::default());
        for (tables, is_stored) in [(Tables::in_memory(), false), (Tables::stored(storage.clone()), true)] {
            let part = tables.part(b'X');
            part.single(1).set(7_u8);
            part.single(3).set(7_u8);
            let (mut table, mut map): (Table<Key, String>, _) = (part.table(2), BTreeMap::new());
            // On a storage, every third change comes through another handle, as a replica's would.
            let mut other = part.table(2);
            for (number, (key, value)) in steps.clone().into_iter().enumerate() {
                prop_assert_eq!(table.get(&key), map.get(&key).cloned());
                prop_assert_eq!(table.first(), map.clone().pop_first());
                let table = if is_stored && number % 3 == 0 { &mut other } else { &mut table };
                match value {
                    Some(value) => {
                        let version = table.version();
                        table.insert(key.clone(), value.clone());
                        map.insert(key, value);
                        prop_assert_ne!(table.version(), version);
                    }
                    None => prop_assert_eq!(table.take(&key), map.remove(&key)),
                }
            }
            prop_assert!(steps.iter().all(|(key, _)| table.get(key).as_ref() == map.get(key)));
            prop_assert!(table.iter().eq(map.clone()));
            map.retain(|key, _| (&ends.0..=&ends.1).contains(&key));
            let range = table.range(ends.0.clone()..=ends.1.clone());
            prop_assert!(range.rev().eq(map.into_iter().rev()));
        }
        prop_assert!(!storage.has_bad_row());
    }
}

#[test]
fn a_row_of_another_form_is_reported() {
    let storage = Arc::new(MemoryStorage::default());
    storage.set(vec![b'X', 1, 9], Some(b"\"nine\"".into()));
    let numbers: Table<u8, u64> = Tables::stored(storage.clone()).part(b'X').table(1);

    assert_eq!(numbers.get(&9), None);
    assert!(storage.has_bad_row());
}
