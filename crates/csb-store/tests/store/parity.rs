//! The store and csb-mem's own memory give the same answers for the same events.

use csb_envelope::{DelegationRef, Instruction, Level, Scopes, Timestamp};
use csb_mem::{Event, EventKind, Memory, Policy, Query, Reader};
use csb_store::Admin;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::fixture::{DAY, Home, START, did, named};

/// Forty days of delegations, with all that can happen to them.
fn busy_memory(rng: &mut Rng) -> Memory {
    let (mut memory, mut known) = (Memory::new(&did("exec")), Vec::new());
    let task = Instruction::new("docs/api", "edit").unwrap();
    for day in 0..40 {
        let at = START + day * DAY;
        let issuer = did(["yilan", "yilan", "second", "owner"][rng.usize(..4)]);
        let delegation = DelegationRef::new(issuer, &format!("del_{day}"));
        let holder = did(["ruolan", "mingde"][rng.usize(..2)]);
        let scopes = Scopes::new([["docs/*", "部署", "*"][rng.usize(..3)]]).unwrap();
        let grant = Event::granted(&delegation, &holder, scopes.clone(), Level::Execute)
            .expiring_at(at + rng.u32(1..60) * DAY)
            .superseding(rng.choice(&known).unwrap_or(&named("none")));
        match rng.bool() {
            true => memory.record_private(at, grant).unwrap(),
            false => memory.record(at, grant).unwrap(),
        };
        if rng.u8(..4) == 0 {
            let child = DelegationRef::new(holder, &format!("sub_{day}"));
            let grant = Event::granted(&child, &did("helper"), scopes, Level::Request);
            memory.record(at, grant.passing_on(&delegation)).unwrap();
            known.push(child);
        }
        known.push(delegation);
        let some = rng.choice(&known).unwrap();
        let event = match rng.u8(..6) {
            0 => Event::revoked(some),
            1 => Event::used_up(some),
            2 => Event::conflict(some, &task, "conflict_1"),
            3 => Event::completed(some, &task),
            4 => Event::new(EventKind::Tally),
            _ => Event::admitted(some, &task),
        };
        memory.record(at, event).unwrap();
    }
    memory.record_expiries(START + 40 * DAY).unwrap();
    memory
}

fn copy_from(memory: &Memory, first: usize, home: &Home) {
    let written = home.replica.write(|_, ledger| {
        for record in memory.records().skip(first) {
            let (leaf, event) = (record.leaf(), record.event().unwrap().unwrap());
            ledger.append(leaf.at(), event, leaf.is_private());
        }
    });
    written.unwrap();
}

/// An entry's id comes from its record's salt, which each of the two draws for itself.
fn without_salts(answers: Value) -> Value {
    match answers {
        Value::String(id) if id.starts_with("mem_del_") => {
            json!(id.parse::<csb_mem::EntryId>().unwrap().record())
        }
        Value::Array(items) => items.into_iter().map(without_salts).collect(),
        Value::Object(members) => (members.into_iter())
            .map(|(name, value)| (name, without_salts(value)))
            .collect(),
        other => other,
    }
}

macro_rules! answers {
    ($recall:expr, $query:expr) => {
        without_salts(json!([
            $recall.entries($query).unwrap(),
            $recall.delegations($query).unwrap(),
            $recall.steps($query).unwrap(),
            $recall.stats($query).unwrap(),
            $recall.search("ruolan 撤销 edit", $query).unwrap(),
        ]))
    };
}

fn compare(memory: &Memory, home: &Home, now: Timestamp) {
    for reader in ["yilan", "exec", "ruolan", "nobody", "owner"].map(did) {
        let small = memory.recall(&reader, now);
        let large = home.store.recall(Reader::new(&reader, &did("exec"), now));
        for text in [
            "limit=15",
            "limit=5&cursor=c30&grantor=yilan",
            "grantee=ruolan&status=active",
            "status=revoked&covering=docs/api&limit=5",
            "scope=部署&from=2027-01-25&to=2027-02-10",
            "event=conflict",
        ] {
            let query: &Query = &text.parse().unwrap();
            assert_eq!(
                answers!(small, query),
                answers!(large, query),
                "{reader} {text}"
            );
        }
    }
}

#[test]
fn a_memory_and_a_store_answer_and_erase_alike() {
    let (mut memory, home) = (busy_memory(&mut Rng::with_seed(14)), Home::new());
    copy_from(&memory, 0, &home);
    compare(&memory, &home, START + 40 * DAY);

    let (policy, copied) = (Policy::default(), memory.records().count());
    let later = START + 25 * DAY + policy.retention;
    memory.record_expiries(later).unwrap();
    copy_from(&memory, copied, &home);
    let erased = memory.erase_due(later).unwrap();
    assert!((10..copied as u64).contains(&erased), "{erased}");
    assert_eq!(Admin::of(&home.store).erase_due(&policy, later), Ok(erased));
    compare(&memory, &home, later);
}
