//! A memory with no database: what each event does to it, its retention, and its saved form.

use std::time::Duration;

use csb_mem::envelope::{DelegationRef, Did, Instruction, Level, Scopes, Timestamp};
use csb_mem::{
    AuditId, DataKey, DelegationStatus, Error, Event, EventKind, Memory, Policy, Query, SealLevel,
};
use serde_json::{Value, json};

pub(crate) const START: Timestamp = Timestamp::from_secs(1_800_000_000);
pub(crate) const DAY: Duration = Duration::from_secs(86_400);

pub(crate) fn did(name: &str) -> Did {
    let kind = if name == "suqing" { "origin" } else { "agent" };
    format!("did:csb:home:{kind}:{name}").parse().unwrap()
}

pub(crate) fn named(id: &str) -> DelegationRef {
    DelegationRef::new(did("suqing"), id)
}

pub(crate) fn grant(delegation: &DelegationRef, holder: &str, scope: &str) -> Event {
    let scopes = Scopes::new([scope]).unwrap();
    Event::granted(delegation, &did(holder), scopes, Level::Execute)
}

pub(crate) fn task() -> Instruction {
    Instruction::new("books/march", "close").unwrap()
}

/// The status and seal of `delegation`, if `reader` sees it.
fn seen(
    memory: &Memory,
    reader: &str,
    delegation: &DelegationRef,
    now: Timestamp,
) -> Option<String> {
    let found = memory.recall(&did(reader), now).delegation(delegation);
    found
        .unwrap()
        .map(|it| format!("{} {}", it.status, it.seal))
}

fn count(memory: &Memory, reader: &str, now: Timestamp) -> usize {
    let steps = memory.recall(&did(reader), now).steps(&Query::new());
    steps.unwrap().items.len()
}

/// A private delegation that lasts a day, and one passed on from it.
fn family() -> (Memory, DelegationRef, DelegationRef) {
    let (parent, child) = (named("top"), DelegationRef::new(did("baizhi"), "sub"));
    let mut memory = Memory::new(&did("exec"));
    let top = grant(&parent, "baizhi", "books").expiring_at(START + DAY);
    memory.record_private(START, top).unwrap();
    let sub = grant(&child, "moyu", "books").passing_on(&parent);
    memory.record(START, sub).unwrap();
    memory
        .record(START, Event::admitted(&child, &task()))
        .unwrap();
    memory
        .record(START, Event::completed(&child, &task()))
        .unwrap();
    (memory, parent, child)
}

#[test]
fn an_ending_seals_a_private_delegation_and_those_below_it() {
    for (ending, status) in [
        (Event::revoked as fn(&DelegationRef) -> Event, "revoked"),
        (|it| Event::new(EventKind::Revoked).under(it), "revoked"),
        (Event::expired, "expired"),
        (Event::used_up, "completed"),
    ] {
        let (mut memory, parent, child) = family();
        assert_eq!(
            seen(&memory, "moyu", &child, START).unwrap(),
            "active hot_private"
        );
        let counts = |memory: &Memory| {
            ["suqing", "baizhi", "moyu", "other"].map(|it| count(memory, it, START))
        };
        assert_eq!(counts(&memory), [4, 4, 3, 0]);

        memory.record(START, ending(&parent)).unwrap();
        assert_eq!(counts(&memory), [6, 0, 0, 0]);
        for delegation in [&parent, &child] {
            let expected = format!("{status} cold_private");
            assert_eq!(seen(&memory, "suqing", delegation, START), Some(expected));
        }
        assert_eq!(memory.verify(), Ok(memory.head()));
    }
}

#[test]
fn an_expiry_counts_before_it_is_recorded() {
    let (mut memory, parent, child) = family();
    let end = START + DAY;
    assert_eq!(count(&memory, "moyu", end - Duration::from_millis(1)), 3);
    assert_eq!(count(&memory, "moyu", end), 0);
    assert_eq!(
        seen(&memory, "suqing", &child, end).unwrap(),
        "expired cold_private"
    );

    let mut revoked_late = memory.clone();
    revoked_late.record(end, Event::revoked(&parent)).unwrap();
    for delegation in [&parent, &child] {
        assert_eq!(
            seen(&revoked_late, "suqing", delegation, end).unwrap(),
            "expired cold_private"
        );
    }

    assert_eq!(memory.record_expiries(end), Ok(2));
    assert_eq!(memory.record_expiries(end), Ok(0));
    let stats = memory
        .recall(&did("suqing"), end)
        .stats(&Query::new())
        .unwrap();
    assert_eq!(json!(stats)["by_event"]["expired"], 2);
    assert_eq!(stats.by_seal[&SealLevel::ColdPrivate], 2);
}

#[test]
fn an_event_that_could_not_have_its_effect_is_refused() {
    let (mut memory, parent, child) = family();
    memory.record(START, Event::revoked(&child)).unwrap();
    let (head, of_moyu) = (memory.head(), DelegationRef::new(did("moyu"), "next"));
    let deep = (0..200).fold(json!(0), |inner, _| json!([inner]));
    for (event, cause) in [
        (Event::new(EventKind::Revoked), "has no `delegations`"),
        (Event::revoked(&named("typo")), "no grant of"),
        (
            Event::new(EventKind::Granted).under(&named("bare")),
            "`Event::granted`",
        ),
        (
            grant(&parent, "moyu", "books"),
            "recorded already, and is active",
        ),
        (
            grant(&child, "moyu", "books"),
            "recorded already, and is revoked",
        ),
        (
            grant(&of_moyu, "x", "books").passing_on(&child),
            "which is revoked",
        ),
        (
            grant(&of_moyu, "x", "books").passing_on(&parent),
            "does not hold",
        ),
        (
            grant(&of_moyu, "x", "books").passing_on(&named("typo")),
            "record that first",
        ),
        (Event::new(EventKind::Erased), "`erase_due`"),
        (
            Event::admitted(&parent, &task()).with_custom("deep", deep),
            "nest too deeply",
        ),
    ] {
        let error = memory.record(START, event).unwrap_err();
        assert!(
            matches!(&error, Error::Invalid(it) if it.contains(cause)),
            "{error}"
        );
    }
    assert_eq!(memory.verify(), Ok(head));
}

#[test]
fn an_entry_links_to_what_it_supersedes_unless_that_is_sealed() {
    let mut memory = Memory::new(&did("exec"));
    let (open, hushed) = (named("open"), named("hushed"));
    memory.record(START, grant(&open, "baizhi", "a")).unwrap();
    memory
        .record_private(START, grant(&hushed, "baizhi", "a"))
        .unwrap();
    for (id, earlier) in [("after_open", &open), ("after_hushed", &hushed)] {
        let event = grant(&named(id), "moyu", "a").superseding(earlier);
        let event = event.extending("mem_vow_7").with_custom("ticket", 88);
        memory.record(START, event).unwrap();
    }
    let entry = |reader, id| -> Value {
        let recall = memory.recall(&did(reader), START);
        json!(
            recall
                .entries(&Query::new().delegation_id(id))
                .unwrap()
                .items[0]
        )
    };
    let supersedes = |id| json!({"target_id": id, "relation": "supersedes", "weight": 0.7});
    let extends = json!({"target_id": "mem_vow_7", "relation": "extends", "weight": 0.9});
    assert_eq!(
        entry("moyu", "after_hushed")["links"],
        json!([extends, supersedes("hushed")])
    );
    assert_eq!(
        entry("moyu", "after_hushed")["metadata"]["custom"],
        json!({"ticket": 88})
    );
    assert_eq!(
        entry("other", "after_open")["links"],
        json!([supersedes("open")])
    );
    assert_eq!(entry("other", "after_hushed")["links"], json!([]));

    let steps = memory
        .recall(&did("other"), START)
        .steps(&Query::new())
        .unwrap();
    let all = json!([steps, entry("other", "after_hushed")]).to_string();
    assert!(
        !all.contains("\"hushed") && !all.contains("ticket"),
        "{all}"
    );
}

#[test]
fn retention_erases_a_delegation_whole_and_proofs_still_hold() {
    let (mut memory, parent, _) = family();
    memory
        .record(START, grant(&named("lasting"), "moyu", "a"))
        .unwrap();
    memory.record(START, Event::new(EventKind::Key)).unwrap();
    let (before, due) = (memory.head(), START + DAY + Policy::default().retention);
    assert_eq!(memory.erase_due(due - Duration::from_millis(1)), Ok(0));
    assert_eq!(memory.erase_due(due), Ok(4));
    assert_eq!(memory.erase_due(due), Ok(0));

    let key = DataKey::generate().unwrap();
    let loaded = Memory::load(&memory.save(&key).unwrap(), &key).unwrap();
    for memory in [&memory, &loaded] {
        assert_eq!(seen(memory, "suqing", &parent, due), None);
        assert_eq!(count(memory, "suqing", due), 3);
        let recall = memory.recall(&did("suqing"), due);
        assert_eq!(recall.search("books", &Query::new()), Ok(Vec::new()));
        let (head, first) = (memory.verify().unwrap(), memory.records().next().unwrap());
        assert_eq!(first.payload(), None);
        let proof = memory.prove_inclusion(AuditId::new(1)).unwrap();
        assert!(proof.includes(AuditId::new(1), first.leaf().hash(), head));
        assert!(
            memory
                .prove_consistency(before.size())
                .unwrap()
                .extends(before, head)
        );
    }
}

#[test]
fn a_saved_memory_is_encrypted_and_goes_on_as_it_was() {
    let ((memory, parent, child), key) = (family(), DataKey::generate().unwrap());
    let saved = memory.save(&key).unwrap();
    assert!(!String::from_utf8_lossy(&saved).contains("books"));

    let mut loaded = Memory::load(&saved, &key).unwrap();
    assert_eq!(loaded.head(), memory.head());
    loaded.record(START, Event::revoked(&parent)).unwrap();
    let found = loaded.recall(&did("suqing"), START).delegation(&child);
    assert_eq!(found.unwrap().unwrap().status, DelegationStatus::Revoked);
    assert_eq!(count(&loaded, "other", START), 0);
    loaded.verify().unwrap();

    let mut edited = saved.clone();
    edited[100] ^= 1;
    let other = DataKey::generate().unwrap();
    for (bytes, key) in [
        (&edited[..], &key),
        (&saved[..saved.len() - 1], &key),
        (&saved, &other),
    ] {
        assert_eq!(Memory::load(bytes, key).unwrap_err(), Error::Unsealable);
    }
    assert!(matches!(Memory::load(b"{}", &key), Err(Error::Invalid(_))));
}

#[test]
fn a_revocation_that_ends_nothing_is_private_unless_its_delegation_is_known_to_be_public() {
    let (mut memory, parent, child) = family();
    let (public, unknown) = (named("public"), named("unknown"));
    memory.record(START, grant(&public, "moyu", "a")).unwrap();
    memory.record(START, Event::revoked(&parent)).unwrap();
    for (delegation, shown) in [(&parent, 0), (&child, 0), (&unknown, 0), (&public, 1)] {
        let repeated = Event::ineffective_revocation(delegation, "a.b.c");
        for event in [repeated.clone(), repeated.under(delegation)] {
            let before = count(&memory, "other", START);
            memory.record(START, event).unwrap();
            let is_private = memory.records().next_back().unwrap().leaf().is_private();
            assert_eq!(is_private, shown == 0, "{delegation}");
            assert_eq!(count(&memory, "other", START), before + shown);
        }
    }

    // Such a record does not decide the seal of a grant that comes after it.
    memory.record(START, grant(&unknown, "moyu", "a")).unwrap();
    let seal = seen(&memory, "other", &unknown, START);
    assert_eq!(seal.as_deref(), Some("active hot_public"));
}
