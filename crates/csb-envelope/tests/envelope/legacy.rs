//! Unsigned v0.8 messages, judged by a trust list.

use csb_envelope::{Code, LegacyCheck, LegacyClaim, Level, Refusal, Timestamp, TrustList};
use serde_json::{Value, json};

use crate::{read, refused};

const NOW: Timestamp = Timestamp::from_millis(1_000_000);

fn list() -> TrustList {
    let file = json!({"delegations": [
        {"id": "d1", "grantor": "青山", "grantee": "白云", "scope": ["docs/*"], "level": "override"},
        {"id": "d2", "grantor": "青山", "grantee": "白云", "scope": ["ops"], "level": "request", "expiresAt": 1_000_500},
        {"id": "d3", "grantor": "青山", "grantee": "白云", "scope": ["old"], "level": "request", "expiresAt": 9},
    ]});
    file.to_string().parse().unwrap()
}

/// The covering entry's id and the instruction's end, for a sound header with these `changes`.
fn judge(check: LegacyCheck<'_>, changes: Value) -> Result<(String, u64), Refusal> {
    let mut header = json!({"delegated_by": "青山", "scope": ["docs/a"], "level": "request"});
    (header.as_object_mut().unwrap()).extend(changes.as_object().unwrap().clone());
    let request = read(&json!({"message": {"text": "请校对"}, "authority": header}))?;
    let list = list();
    let (entry, ends) = check.judge(&LegacyClaim::of(&request).unwrap(), list.entries())?;
    Ok((entry.id().unwrap().into(), ends.as_millis()))
}

#[test]
fn one_entry_must_cover_the_whole_claim() {
    let check = LegacyCheck::new("白云", NOW);
    assert_eq!(judge(check, json!({})), Ok(("d1".into(), 1_600_000)));
    assert_eq!(
        judge(check, json!({"scope": ["ops"]})),
        Ok(("d2".into(), 1_000_500))
    );
    for (changes, code) in [
        (json!({"scope": ["docs/a", "ops"]}), Code::ScopeViolation),
        (json!({"level": "override"}), Code::LevelExceeded),
        (json!({"scope": ["old"]}), Code::Expired),
        (json!({"expires_at": 1_000_000}), Code::Expired),
        (json!({"issued_at": 1_006_000}), Code::ClockSkew),
        (json!({"delegated_by": "明月"}), Code::UntrustedRoot),
        (json!({"delegation_id": "d9"}), Code::UntrustedRoot),
    ] {
        refused(judge(check, changes), code, "");
    }
}

#[test]
fn a_host_adds_its_aliases_and_its_blocks() {
    let check = LegacyCheck::new("baiyun", NOW);
    refused(judge(check, json!({})), Code::UntrustedRoot, "baiyun");
    let same = |listed: &str, given: &str| listed == given || (listed, given) == ("白云", "baiyun");
    let check = check.with_same_name(&same);
    assert_eq!(judge(check, json!({})).unwrap().0, "d1");
    let blocked = check.with_entry_check(&|_| Err(Refusal::new(Code::Revoked, "blocked", "Ask.")));
    refused(judge(blocked, json!({})), Code::Revoked, "blocked");
}

#[test]
fn a_message_with_a_token_has_no_legacy_claim() {
    let header = json!({"scope": ["docs"], "level": "request", "token": "a.b.c"});
    let request = read(&json!({"message": {"text": "x"}, "authority": header})).unwrap();
    assert!(LegacyClaim::of(&request).is_none());
}

#[test]
fn an_edited_list_is_read_as_meant_and_replaces_entries_by_id() {
    let entry = json!({"id": "d2 ", "grantee": " 清风", "scope": ["ops "], "level": "Execute", "expiresAt": "77"});
    let newer: TrustList = format!("\u{feff}{}", json!({"trusts": [entry]}))
        .parse()
        .unwrap();
    let mut kept = list().entries().to_vec();
    newer.merge_into(&mut kept);
    let ids: Vec<_> = kept.iter().filter_map(|entry| entry.id()).collect();
    assert_eq!(ids, ["d1", "d3", "d2"]);
    let new = &kept[2];
    assert_eq!((new.grantee(), new.level()), ("清风", Level::Execute));
    assert_eq!(new.scopes().as_slice(), ["ops".parse().unwrap()]);
    assert_eq!(new.expires_at(), Some(Timestamp::from_millis(77)));
}
