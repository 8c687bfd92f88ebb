//! Entries, their sentences and their seals.

use std::time::Duration;

use csb_envelope::{DelegationRef, Did, Instruction, Language, Level, Scopes, Timestamp};
use csb_mem::{
    AuditId, DelegationStatus, EntryId, Event, EventKind, Leaf, Life, Names, Reader, Record,
    Trigger,
};
use serde_json::json;

const START: Timestamp = Timestamp::from_secs(1_800_000_000);
const DAY: Duration = Duration::from_secs(86_400);

fn did(name: &str) -> Did {
    format!("did:csb:{name}").parse().unwrap()
}

fn event(kind: EventKind) -> Event {
    let origin = did("home:origin:yilan");
    let mut event = Event::new(kind).by(&origin);
    event.delegations = vec![DelegationRef::new(origin.clone(), "del_1")];
    event.chain = vec![origin, did("home:agent:ruolan")];
    (event.scope, event.level) = (Scopes::new(["csb-protocol"]).ok(), Some(Level::Execute));
    event
}

fn leaf(event: &Event, at: Timestamp, private: bool) -> Leaf {
    *Record::new(AuditId::new(42), at, event, private, None)
        .unwrap()
        .leaf()
}

fn life(events: &[Event]) -> Life {
    let mut life = Life::default();
    events
        .iter()
        .for_each(|event| life.observe(&leaf(event, START, false), event));
    life
}

fn reader(name: &str, now: Timestamp) -> Reader {
    Reader::new(&did(name), &did("home:agent:exec"), now)
}

fn revoked() -> Event {
    event(EventKind::Revoked)
}

#[test]
fn an_entry_has_the_protocols_shape() {
    let granted = event(EventKind::Granted).with("kind", "scoped");
    let leaf = leaf(&granted, START, false);
    let names: Names = [("一澜", &granted.chain[0]), ("若兰 🌸", &granted.chain[1])]
        .into_iter()
        .collect();
    let reader = reader("home:agent:other", START)
        .with_names(names)
        .with_language(Language::Chinese);
    let entry = reader
        .entry(&leaf, &granted, &life(std::slice::from_ref(&granted)))
        .unwrap();
    assert!(entry.id.to_string().starts_with("mem_del_1800000000000_"));
    assert_eq!(entry.id.to_string().parse(), Ok(entry.id));
    assert_eq!(
        json!(entry),
        json!({
            "id": entry.id, "type": "decision", "priority": "high", "source": "delegation", "level": "hot",
            "content": "一澜授权若兰 🌸在 csb-protocol 范围内行使执行级权限。",
            "tags": ["delegation", "csb-protocol", "origin-delegation", "level:execute", "event:created"],
            "timestamp": 1_800_000_000_000_u64,
            "metadata": {
                "delegation_id": "del_1", "issuer": "did:csb:home:origin:yilan", "grantor": "did:csb:home:origin:yilan",
                "grantee": "did:csb:home:agent:ruolan", "scope": ["csb-protocol"], "delegation_type": "范围委托",
                "status": "active", "event": "created", "cross_domain": false, "domain": "did:csb:home", "audit_ref": "log_42",
            },
            "links": [],
            "seal": {
                "level": "hot_public",
                "access_control": {"readers": ["did:csb:home"], "encrypted": false, "encryption_alg": null},
                "retention": {"hot_ttl_days": 30, "cold_retention_years": 3},
            },
        })
    );
    for bad in [
        "",
        "mem_del_1_",
        "mem_del_1_若兰若兰",
        "mem_del_x_000000001",
        "log_1",
    ] {
        assert!(bad.parse::<EntryId>().is_err(), "{bad}");
    }
}

#[test]
fn the_seven_events_have_the_protocols_types_and_priorities() {
    let mut foreign = event(EventKind::Admitted);
    foreign.cross_domain = true;
    let expected = [
        (event(EventKind::Granted), "created decision high"),
        (event(EventKind::Admitted), "executed event medium"),
        (event(EventKind::Completed), "completed event low"),
        (event(EventKind::Conflict), "conflict lesson high"),
        (revoked(), "revoked decision high"),
        (event(EventKind::Expired), "expired event low"),
        (foreign, "cross_domain decision high"),
    ];
    for (event, words) in expected {
        let trigger = Trigger::of(&event).unwrap();
        assert_eq!(
            format!("{trigger} {} {}", trigger.kind(), trigger.priority()),
            words
        );
    }
    let delegation = &revoked().delegations[0];
    let ineffective = Event::ineffective_revocation(delegation, "a.b.c").under(delegation);
    assert_eq!(Trigger::of(&ineffective), None);
    assert_eq!(Trigger::of(&event(EventKind::Refused)), None);
    assert_eq!(Trigger::of(&Event::new(EventKind::Admitted)), None);
}

#[test]
fn each_seal_admits_its_readers_and_no_others() {
    let granted = event(EventKind::Granted);
    let (active, ended) = (
        life(std::slice::from_ref(&granted)),
        life(&[granted.clone(), revoked()]),
    );
    let everyone = [
        "home:origin:yilan",
        "home:agent:ruolan",
        "home:agent:exec",
        "home:agent:other",
        "home:origin:second",
        "away:origin:yilan",
    ];
    let just_before = START + 30 * DAY - Duration::from_millis(1);
    let cases = [
        (false, active, START + 99 * DAY, "hot_public hot", 5),
        (false, ended, just_before, "hot_public hot", 5),
        (false, ended, START + 30 * DAY, "cold_public warm", 5),
        (true, active, START, "hot_private hot", 3),
        (true, ended, START, "cold_private cold", 1),
    ];
    for (private, life, now, seal, count) in cases {
        let leaf = leaf(&granted, START, private);
        let readers: Vec<_> = everyone
            .into_iter()
            .filter(|name| reader(name, now).entry(&leaf, &granted, &life).is_some())
            .collect();
        assert_eq!(readers, everyone[..count], "{seal}");
        let entry = reader(everyone[0], now)
            .entry(&leaf, &granted, &life)
            .unwrap();
        assert_eq!(format!("{} {}", entry.seal.level(), entry.level), seal);
        assert_eq!(entry.seal.readers().len(), if private { count } else { 1 });
    }
}

#[test]
fn a_local_origin_stands_in_for_a_foreign_one() {
    let mut granted = event(EventKind::Granted);
    granted.chain = vec![did("away:origin:owner"), did("away:agent:mingde")];
    let (leaf, ended) = (
        leaf(&granted, START, true),
        life(&[granted.clone(), revoked()]),
    );
    let may_read = |name| reader(name, START).may_read(&leaf, &granted, &ended);
    assert!(
        may_read("home:origin:yilan")
            && !may_read("home:agent:exec")
            && !may_read("away:origin:owner")
    );
}

#[test]
fn an_event_of_an_ending_kind_ends_its_delegation_and_seals_it() {
    let granted = event(EventKind::Granted);
    for (kind, status) in [
        (EventKind::Revoked, DelegationStatus::Revoked),
        (EventKind::Expired, DelegationStatus::Expired),
        (EventKind::Completed, DelegationStatus::Completed),
    ] {
        let life = life(&[granted.clone(), Event::new(kind)]);
        assert_eq!(life.status(), status);
        let holder = reader("home:agent:ruolan", START);
        assert!(!holder.may_read(&leaf(&granted, START, true), &granted, &life));
    }
}

#[test]
fn the_records_that_nodes_have_stored_keep_their_meaning() {
    let (origin, instruction) = ("did:csb:home:origin:yilan", format!("ins_{:032}", 7));
    let ineffective = json!({"delegation_id": "del_1", "delegation_iss": origin});
    for (stored, ending) in [
        (
            json!({"kind": "revoked", "tokens": ["a.b.c"], "detail": ineffective}),
            None,
        ),
        (
            json!({"kind": "completed", "instruction_id": instruction}),
            None,
        ),
        (
            json!({"kind": "failed", "instruction_id": instruction}),
            None,
        ),
        (
            json!({"kind": "revoked", "chain": [origin], "tokens": ["a.b.c"], "detail": {"status": "revoked"}}),
            Some(DelegationStatus::Revoked),
        ),
        (
            json!({"kind": "completed", "chain": [origin], "detail": {"status": "completed"}}),
            Some(DelegationStatus::Completed),
        ),
    ] {
        let event: Event = serde_json::from_value(stored).unwrap();
        assert_eq!(event.ending(), ending, "{event:?}");
    }
}

#[test]
fn a_reused_id_hides_no_live_grant() {
    let granted = || event(EventKind::Granted);
    let task = Instruction::new("docs", "edit").unwrap();
    assert_eq!(
        life(&[granted(), granted(), revoked()]).status(),
        DelegationStatus::Active
    );
    assert_eq!(
        life(&[granted(), granted(), revoked(), revoked()]).status(),
        DelegationStatus::Revoked
    );
    assert_eq!(
        life(&[granted(), revoked(), granted()]).status(),
        DelegationStatus::Active
    );
    assert_eq!(
        life(&[granted(), event(EventKind::Completed).about(&task)]).status(),
        DelegationStatus::Active
    );
}

#[test]
fn an_expiry_that_is_recorded_late_dates_from_when_it_happened() {
    let mut life = life(&[event(EventKind::Granted).with("expires_at", (START + DAY).as_millis())]);
    let expired = event(EventKind::Expired);
    life.observe(&leaf(&expired, START + 400 * DAY, false), &expired);
    assert_eq!(life.ended, Some((DelegationStatus::Expired, START + DAY)));
}

#[test]
fn sentences_are_short_and_safe_to_print_whatever_others_wrote() {
    for kind in EventKind::ALL {
        let mut hostile = event(*kind)
            .with("grantee", "yilan\n\u{202e}")
            .with("what", "\x07")
            .with("code", "\r");
        hostile.chain[1] = did("home:agent:%1B%5B2J");
        hostile.scope =
            Scopes::new((0..256).map(|n| format!("\x1b[{n}m{}", "长".repeat(5000)))).ok();
        hostile.instruction = Instruction::new("a\u{9b}b", "do\u{2028}it").ok();
        for language in Language::ALL {
            for event in [&hostile, &Event::new(*kind)] {
                let sentence = event.sentence(&Names::default(), *language);
                assert!((1..1200).contains(&sentence.chars().count()), "{kind}");
                assert!(
                    !sentence
                        .contains(|c: char| c.is_control() || matches!(c, '\u{202e}' | '\u{2028}')),
                    "{sentence:?}"
                );
            }
        }
    }
}

#[test]
fn sentences_claim_no_more_than_the_record_shows() {
    let english = |event: Event| event.sentence(&Names::default(), Language::English);
    assert_eq!(
        english(event(EventKind::Granted).with("grantee", "yilan")),
        "yilan granted yilan (ruolan) permission in csb-protocol at level execute."
    );
    assert_eq!(
        english(revoked()),
        "yilan's delegation to ruolan in csb-protocol was revoked."
    );
    assert!(english(revoked().with_token("a.b.c")).ends_with("was revoked by yilan."));
}
