//! Trust in stored tables reads what a question needs, and sees what another process wrote.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use csb_envelope::{Level, Scopes};
use csb_table::{ByteRange, MemoryStorage, Storage, TableId, Tables};
use csb_trust::{Declared, Policy, Trust, TrustedDomain};
use serde_json::json;

use crate::world::*;

/// Counts the bytes that are read and written, and can be made to fail.
#[derive(Debug, Default)]
struct Metered {
    rows: MemoryStorage,
    bytes: AtomicUsize,
    is_failing: AtomicBool,
}

impl Metered {
    fn read<T>(&self, row: Option<T>, size: impl Fn(&T) -> usize) -> Option<T> {
        self.bytes.fetch_add(row.as_ref().map_or(0, size), Relaxed);
        row.filter(|_| !self.is_failing.load(Relaxed))
    }

    fn bytes_for(&self, call: impl FnOnce()) -> usize {
        self.bytes.store(0, Relaxed);
        call();
        self.bytes.load(Relaxed)
    }
}

impl Storage for Metered {
    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.read(self.rows.get(key), Vec::len)
    }

    fn first(&self, range: ByteRange<'_>) -> Option<(Vec<u8>, Vec<u8>)> {
        self.read(self.rows.first(range), |row| row.1.len())
    }

    fn last(&self, range: ByteRange<'_>) -> Option<(Vec<u8>, Vec<u8>)> {
        self.read(self.rows.last(range), |row| row.1.len())
    }

    fn set(&self, key: Vec<u8>, value: Option<Vec<u8>>) {
        self.bytes
            .fetch_add(value.as_ref().map_or(0, Vec::len), Relaxed);
        self.rows.set(key, value);
    }

    fn version(&self, table: TableId) -> u64 {
        self.rows.version(table)
    }

    fn report_bad_row(&self, table: TableId) {
        panic!("a bad row in {table:?}");
    }
}

fn open(storage: &Arc<Metered>) -> Trust {
    let tables = Tables::stored(storage.clone());
    Trust::in_tables(domain("home"), Policy::default(), &tables)
}

fn declare(trust: &mut Trust, from: &str, trusted: &[TrustedDomain], days: u32) {
    let declared = trust.declare(verified(from, trusted, NOW + days * DAY));
    assert_eq!(declared, Declared::Accepted);
}

/// `home` trusts `home0` to `home299`, and the first three of those trust 300 others each.
fn crowded() -> Arc<Metered> {
    let storage = Arc::default();
    for from in ["home", "home0", "home1", "home2"] {
        let separator = if from == "home" { "" } else { "-" };
        let trusted = (0..300).map(|n| direct(&format!("{from}{separator}{n}")));
        declare(&mut open(&storage), from, &trusted.collect::<Vec<_>>(), 0);
    }
    storage
}

fn hops(trust: &Trust, name: &str) -> Option<u8> {
    trust
        .path_to(&domain(name), NOW)
        .ok()
        .map(|path| path.hops())
}

#[test]
fn an_assessment_reads_only_what_it_needs() {
    let storage = crowded();
    let rules = [rule("docs", "wiki", "allow", true)];
    let mapping = table("m", "home7", &rules, "deny");
    open(&storage).import_table(mapping).unwrap();
    let ask = |trust: &Trust, name| assess(trust, &[name], Level::Execute, &["docs"]).unwrap();

    let before = storage.rows.operations();
    let trust = open(&storage);
    assert_eq!(ask(&trust, "home").hops(), 0);
    assert_eq!(storage.rows.operations(), before);

    let wiki = Scopes::new(["wiki"]).unwrap();
    let partner = storage.bytes_for(|| assert_eq!(ask(&trust, "home7").scopes(), Some(&wiki)));
    assert!(partner < 1000, "{partner}");

    let far = || assert_eq!(ask(&trust, "home1-7").hops(), 2);
    let first = storage.bytes_for(far);
    assert!(first < 4 * 300 * 50, "{first}");
    assert_eq!(storage.bytes_for(far), 0);
}

#[test]
fn a_small_declaration_costs_little_beside_large_ones_and_every_replica_sees_it() {
    let storage = crowded();
    let (mut writer, reader) = (open(&storage), open(&storage));
    assert_eq!(hops(&reader, "new"), None);
    let earlier = reader.graph();
    let bytes = storage.bytes_for(|| {
        declare(&mut writer, "home9", &[direct("new")], 0);
        assert_eq!(hops(&reader, "new"), Some(2));
        declare(&mut writer, "home9", &[], 1);
        assert_eq!(hops(&reader, "new"), None);
    });
    assert!(bytes < 6000, "{bytes}");

    writer.drop_declarations(|key| key.owner() == origin("home1").did());
    assert_eq!(hops(&reader, "home1-7"), None);
    assert_eq!(reader.graph().listed_domains().count(), 3 * 300);
    assert!(
        earlier
            .path_avoiding(&domain("home1-7"), None, NOW)
            .is_some()
    );
}

#[test]
fn a_search_during_a_storage_failure_leaves_nothing_behind() {
    let storage = Arc::default();
    let mut trust = open(&storage);
    declare(&mut trust, "home", &[direct("a")], 0);
    declare(&mut trust, "a", &[direct("b")], 0);
    storage.is_failing.store(true, Relaxed);
    assert_eq!(hops(&trust, "b"), None);
    storage.is_failing.store(false, Relaxed);
    assert_eq!(hops(&trust, "b"), Some(2));
}

#[test]
fn copies_in_memory_go_their_own_ways() {
    let mut one = home(&[("home", &[direct("a")])]);
    assert_eq!(hops(&one, "b"), None);
    let mut other = one.clone();
    declare(&mut one, "a", &[direct("b")], 0);
    declare(&mut other, "a", &[direct("c")], 0);
    assert_eq!((hops(&one, "b"), hops(&one, "c")), (Some(2), None));
    assert_eq!((hops(&other, "b"), hops(&other, "c")), (None, Some(2)));
}

#[test]
fn each_change_of_an_older_journal_is_applied() {
    let storage = Arc::default();
    let apply = |change| {
        open(&storage).apply(serde_json::from_value(change).unwrap());
        open(&storage)
    };
    let a = domain("a");
    let own = verified("home", &[direct("a"), direct("b")], NOW);
    apply(json!({"declaration": {"declaration": own.declaration(), "signer": own.signer()}}));
    let narrowing = json!({"entries": {"did:csb:b": null}});
    let trust = apply(json!({"narrowing": {"domain": domain("home"), "narrowing": narrowing}}));
    assert_eq!((hops(&trust, "a"), hops(&trust, "b")), (Some(1), None));

    let mapping = table("m", "a", &[rule("docs", "wiki", "allow", false)], "deny");
    apply(json!({"table": mapping}));
    let given =
        json!({"source_domain": a, "scope": "docs", "target": "wiki", "table": mapping.digest()});
    let trust = apply(json!({"confirmation": given}));
    let assessment = assess(&trust, &["a"], Level::Execute, &["docs"]).unwrap();
    assert_eq!(assessment.scopes(), Some(&Scopes::new(["wiki"]).unwrap()));
    let trust = apply(json!({"confirmation_removed": {"domain": a, "scope": "docs"}}));
    assert_eq!(trust.confirmations().count(), 0);
    let trust = apply(json!({"table_removed": {"domain": a, "id": "m"}}));
    assert_eq!(trust.tables().count(), 0);
    let trust = apply(json!({"settings": {"domain": a, "settings": {"cap_grants": true}}}));
    assert!(trust.settings(&a).caps_grants());

    let mut trust =
        apply(json!({"declaration_dropped": {"domain": domain("home"), "issued_at": NOW}}));
    assert_ne!(trust.declare(own), Declared::Accepted);
    assert_eq!(hops(&trust, "a"), None);
}
