//! Records, the auditor and sealing.

use csb_envelope::{DelegationRef, Digest, Timestamp};
use csb_mem::storage::{Erasure, Keyring};
use csb_mem::{AuditId, Auditor, DataKey, Error, Event, EventKind, Frontier, Leaf, Record};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

fn ledger(events: &[Event]) -> Vec<Record> {
    let mut records: Vec<Record> = Vec::new();
    for (event, position) in events.iter().zip(1..) {
        let same = |record: &&Record| {
            !event.delegations.is_empty()
                && record.event().unwrap().unwrap().delegations == event.delegations
        };
        let previous = records
            .iter()
            .rfind(same)
            .map(|record| (record.leaf().id(), record.leaf().hash()));
        records.push(
            Record::new(
                AuditId::new(position),
                Timestamp::from_secs(position),
                event,
                false,
                previous,
            )
            .unwrap(),
        );
    }
    records
}

fn audit(records: &[Record]) -> Result<(), String> {
    let (mut auditor, mut tree) = (Auditor::new(), Frontier::new());
    let checked = records
        .iter()
        .try_for_each(|record| auditor.check(record, tree.push(record.leaf().hash())));
    checked
        .and_then(|()| auditor.finish(tree.head()))
        .map_err(|fault| fault.to_string())
}

fn under(id: &str) -> Event {
    let mut event = Event::new(EventKind::Admitted).with("secret", "payroll");
    event.delegations = vec![DelegationRef::new(
        "did:csb:home:origin:yilan".parse().unwrap(),
        id,
    )];
    event
}

fn erased(record: &Record) -> Record {
    Record::from_parts(*record.leaf(), None).unwrap()
}

#[test]
fn a_payload_holds_the_json_of_its_event_byte_for_byte() {
    let did = "did:csb:home:agent:%E8%8B%A5";
    for text in ["", "plain", "\"", "\\", "\n", "\u{1f}", " \u{7f}\u{2028}🌸"] {
        let whole = json!({
            "actor": did, "delegations": [{"issuer": did, "id": text}, {"issuer": did, "id": "d"}],
            "chain": [did, did], "scope": [format!("s{text}")], "level": "execute",
            "instruction_id": format!("ins_{:032x}", 255), "cross_domain": true,
            "instruction": {"resource": "r", "action": text, "args": {text: 1.0}},
            "tokens": [text, text.repeat(40)], "detail": {text: [text]},
        });
        let members = whole.as_object().unwrap().iter();
        let alone = members.map(|(name, value)| json!({name: value}));
        for mut written in alone.chain([whole.clone(), json!({})]) {
            written["kind"] = "admitted".into();
            let event: Event = serde_json::from_value(written.clone()).unwrap();
            assert_eq!(json!(event), written);
            let expected = serde_json::to_vec(&event).unwrap();
            assert_eq!(ledger(&[event])[0].payload().unwrap()[16..], expected);
        }
    }
}

#[test]
fn a_leaf_tells_nothing_of_its_payload() {
    let [a, b] = [(); 2].map(|()| ledger(&[under("a")]).remove(0));
    assert_ne!(a.leaf().hash(), b.leaf().hash());
    assert_eq!(a.leaf().to_bytes().len(), 106);
    assert_eq!(Leaf::from_bytes(&a.leaf().to_bytes()), Some(*a.leaf()));
    assert!(Record::from_parts(*a.leaf(), b.payload().map(Into::into)).is_err());
    assert!(!format!("{a:?}").contains("payload"));
}

#[test]
fn a_broken_link_within_a_delegation_is_named() {
    let mut records = ledger(&[under("a"), under("b"), under("a")]);
    assert_eq!(audit(&records), Ok(()));
    let first = (AuditId::new(1), records[0].leaf().hash());
    for previous in [
        None,
        Some((first.0, Digest::of("other"))),
        Some((AuditId::new(2), first.1)),
    ] {
        records[2] = Record::new(
            AuditId::new(3),
            Timestamp::default(),
            &under("a"),
            false,
            previous,
        )
        .unwrap();
        assert_eq!(
            audit(&records).unwrap_err(),
            "record log_3 does not follow its delegation's previous record"
        );
    }
}

#[test]
fn only_a_recorded_erasure_excuses_a_missing_payload() {
    let erasure: Erasure = [2, 1].map(AuditId::new).into_iter().collect();
    let mut records = ledger(&[under("a"), under("a"), under("b"), erasure.to_event()]);
    assert_eq!(Erasure::of(&records[3]), Ok(Some(erasure)));
    records[0] = erased(&records[0]);
    assert_eq!(audit(&records), Ok(()));

    let mut tampered = records.clone();
    tampered[2] = erased(&records[2]);
    assert!(
        audit(&tampered)
            .unwrap_err()
            .starts_with("record log_3 was edited: its payload is gone")
    );
    records[3] = erased(&records[3]);
    assert!(
        audit(&records)
            .unwrap_err()
            .starts_with("record log_4 was edited")
    );
}

#[test]
fn an_erasure_cannot_list_what_comes_after_it() {
    let ahead: Erasure = [1, u64::MAX].map(AuditId::new).into_iter().collect();
    assert!(audit(&ledger(&[under("a"), ahead.to_event()])).is_err());
}

#[test]
fn sealed_bytes_open_only_with_their_key_and_context() {
    let [old, new] = [(); 2].map(|()| DataKey::generate().unwrap());
    let before = Keyring::from_iter([(1, old.clone())]);
    let during = Keyring::from_iter([(1, old.clone()), (2, new.clone())]);
    let sealed = before.seal(b"log_1 private", b"payroll").unwrap();
    assert_ne!(sealed, before.seal(b"log_1 private", b"payroll").unwrap());
    assert_eq!(during.open(b"log_1 private", &sealed).unwrap(), b"payroll");
    assert!(before.is_current(&sealed) && !during.is_current(&sealed));

    assert_eq!(
        before.open(b"log_2 private", &sealed),
        Err(Error::Unsealable)
    );
    assert_eq!(
        Keyring::from_iter([(1, new.clone())]).open(b"log_1 private", &sealed),
        Err(Error::Unsealable)
    );
    for at in 0..sealed.len() {
        let mut altered = sealed.clone();
        altered[at] ^= 1;
        assert!(before.open(b"log_1 private", &altered).is_err());
        assert!(before.open(b"log_1 private", &sealed[..at]).is_err());
    }
    assert_ne!(
        old.index_key().unwrap().blind(&[b"docs"]),
        new.index_key().unwrap().blind(&[b"docs"])
    );
    assert_eq!(format!("{old:?}"), "DataKey(..)");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_altered_leaf_is_refused_or_has_another_hash(at in 0..106_usize, mask in 1..=255_u8) {
        let leaf = *ledger(&[under("a"), under("a")])[1].leaf();
        let mut bytes = leaf.to_bytes();
        bytes[at] ^= mask;
        prop_assert!(Leaf::from_bytes(&bytes).is_none_or(|altered| altered.hash() != leaf.hash()));
    }

    #[test]
    fn an_erasure_is_the_set_that_it_was_made_from(positions in prop::collection::vec(1..60_u64, 0..40)) {
        let erasure: Erasure = positions.iter().copied().map(AuditId::new).collect();
        let expected: Vec<_> = (0..62).filter(|at| positions.contains(at)).map(AuditId::new).collect();
        prop_assert_eq!(&erasure.ids().collect::<Vec<_>>(), &expected);
        prop_assert!((0..62).map(AuditId::new).all(|id| erasure.contains(id) == expected.contains(&id)));
    }
}
