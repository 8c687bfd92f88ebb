//! Levels, scopes, DIDs, resources, times and refusals.

use std::time::Duration;

use csb_envelope::{
    Audience, Code, DelegationKind, Did, Digest, Domain, Instruction, InstructionId, Level, Quoted,
    Resource, Scope, Scopes, Timestamp,
};
use serde_json::json;

use crate::refused;

#[test]
fn levels_are_ordered_and_spelt_exactly() {
    assert_eq!(
        json!(Level::ALL),
        json!(["inform", "request", "execute", "override"])
    );
    assert!(Level::ALL.is_sorted());
    assert_eq!(
        [0, 1, 2, 3, 255].map(|steps| Level::Override.lowered(steps).distance(Level::Inform)),
        [3, 2, 1, 0, 0]
    );
    refused("Execute".parse::<Level>(), Code::Malformed, "Execute");
}

#[test]
fn codes_have_their_shared_names() {
    let names = "malformed too_large unsigned unknown_key key_expired key_revoked bad_signature \
        wrong_audience clock_skew expired message_altered replayed untrusted_root broken_chain \
        wrong_holder chain_limit revoked used_up scope_violation level_exceeded constraint_violation over_budget declined \
        trust_insufficient sandbox_restriction conflict_lost rate_limit unavailable";
    assert_eq!(
        json!(Code::ALL),
        json!(names.split(' ').collect::<Vec<_>>())
    );
}

#[test]
fn a_wildcard_needs_a_separator() {
    let covers = |a: &str, b: &str| a.parse::<Scope>().unwrap().covers(&b.parse().unwrap());
    for (a, b) in [
        ("a", "a"),
        ("*", "a"),
        ("*", "*"),
        ("a-*", "a-b"),
        ("a:*", "a:b"),
        ("a.*", "a.b.c"),
        ("文/*", "文/🌸/*"),
        ("a*", "a*"),
    ] {
        assert!(covers(a, b), "{a} covers {b}");
    }
    for (a, b) in [
        ("a", "A"),
        ("a", "a/b"),
        ("a*", "ab"),
        ("a_*", "a_b"),
        ("a/*", "a"),
        ("a/*", "ab/c"),
        ("a/*", "*"),
        ("*/b", "a/b"),
        ("a/**", "a/b"),
    ] {
        assert!(!covers(a, b), "{a} does not cover {b}");
    }
}

#[test]
fn a_list_has_1_to_256_scopes_and_each_must_be_covered() {
    let scopes = |names: &[&str]| Scopes::new(names);
    scopes(&["a"; 256]).unwrap();
    refused(scopes(&["a"; 257]), Code::TooLarge, "256");
    refused(scopes(&[]), Code::Malformed, "empty");
    refused(scopes(&["a", ""]), Code::Malformed, "empty");
    assert!(serde_json::from_str::<Scopes>("[]").is_err());
    let (held, asked) = (
        scopes(&["docs"]).unwrap(),
        scopes(&["docs", "admin"]).unwrap(),
    );
    assert_eq!(held.first_uncovered(&asked).unwrap().as_str(), "admin");

    let all = scopes(&["docs", "*"]).unwrap();
    assert_eq!(DelegationKind::of(&all, None), DelegationKind::Global);
    assert_eq!(DelegationKind::of(&all, Some(1)), DelegationKind::SingleUse);
    assert_eq!(DelegationKind::of(&held, Some(2)), DelegationKind::Scoped);
}

#[test]
fn dids_are_percent_encoded_and_then_compare_bytewise() {
    let did = |text: &str| text.parse::<Did>().unwrap();
    let ruolan = did("did:csb:origin:agent:若兰");
    assert_eq!(ruolan, did("did:csb:origin:agent:%E8%8B%A5%E5%85%B0"));
    assert_ne!(ruolan, did("did:csb:origin:agent:%e8%8b%a5%e5%85%b0"));
    assert_eq!(
        (ruolan.is_origin(), ruolan.domain().name()),
        (false, "origin")
    );
    assert!(did("did:csb:a:origin:agent").is_origin());

    let covers = |a: &str| {
        a.parse::<Audience>()
            .unwrap()
            .covers(&ruolan.clone().into())
    };
    assert!(covers("did:csb:origin") && covers(ruolan.as_str()));
    assert!(!covers("did:csb:orig") && !covers("did:csb:Origin"));
    assert!(!Audience::from(&ruolan).covers(&ruolan.domain().into()));
}

#[test]
fn other_names_are_not_dids() {
    for text in [
        "",
        "若兰",
        "did:csb:a",
        "did:csb:a:若兰",
        "did:csb:a:user:b",
        "did:csb::agent:b",
        "did:csb:a:agent:",
        "did:csb:a:agent:b:origin:c",
        "did:csb:a:agent:b#k",
        "did:csb:a:agent:b c",
        "did:csb:a:agent:%E",
        "did:ruolan@b",
    ] {
        refused(text.parse::<Did>(), Code::Malformed, text);
    }
    refused(
        "did:csb:a:agent:b".parse::<Domain>(),
        Code::Malformed,
        "domain",
    );
    let sized = |length: usize| format!("did:csb:{}", "a".repeat(length - 8)).parse::<Domain>();
    sized(512).unwrap();
    refused(sized(513), Code::Malformed, "did:csb:aaa");
}

#[test]
fn one_resource_has_one_name() {
    let resource = |text: &str| text.parse::<Resource>();
    for (text, name) in [
        ("a/b/", "a/b"),
        ("/", "/"),
        ("a/...", "a/..."),
        ("https://h/a/", "https://h/a"),
        ("file:///a", "file:///a"),
    ] {
        assert_eq!(resource(text).unwrap().as_str(), name);
    }
    for text in [
        "",
        ".",
        "a/../b",
        "a/./",
        "a//b",
        "a//",
        "//a",
        "https://",
        "https:///a",
        "https://h//a",
        "a/b://c",
    ] {
        refused(resource(text), Code::Malformed, text);
    }
    let within = |a, b| resource(a).unwrap().is_within(&resource(b).unwrap());
    assert!(within("a/b", "a/") && within("a", "a") && within("/a", "/"));
    assert!(!within("ab", "a") && !within("a", "a/b"));
}

#[test]
fn an_instruction_round_trips() {
    let instruction = Instruction::new("a/", "停止")
        .unwrap()
        .with_arg("n", 1)
        .irreversible();
    let claim = json!({"resource": "a", "action": "停止", "args": {"n": 1}, "irreversible": true});
    assert_eq!(json!(instruction), claim);
    assert_eq!(Instruction::from_json(&claim), Ok(instruction));
    for (name, wrong) in [
        ("action", json!("")),
        ("resource", json!(null)),
        ("args", json!([])),
        ("args", json!({"n": u64::MAX})),
        ("irreversible", json!("no")),
    ] {
        let mut claim = claim.clone();
        claim[name] = wrong;
        refused(Instruction::from_json(&claim), Code::Malformed, name);
    }
}

#[test]
fn an_instructions_id_belongs_to_its_sender() {
    let id = |sender: &str, jti| InstructionId::new(&sender.parse().unwrap(), jti);
    let own = id("did:csb:a:agent:b", "c1");
    assert_eq!(
        own.to_string(),
        format!(
            "ins_{}",
            hex::encode(&Digest::of("did:csb:a:agent:b\0c1").as_bytes()[..16])
        )
    );
    assert_eq!(own.to_string().parse(), Ok(own));
    assert_ne!(own, id("did:csb:a:agent:bc", "1"));
    refused("ins_00".parse::<InstructionId>(), Code::Malformed, "ins_00");
}

#[test]
fn a_digest_has_one_spelling() {
    let text = "47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU";
    assert_eq!(Digest::of("").to_string(), text);
    assert_eq!(text.parse(), Ok(Digest::of("")));
    for other in [
        &format!("{text}="),
        &format!("{text}A"),
        &text.replace("FU", "FV"),
        text.split_at(40).0,
    ] {
        refused(other.parse::<Digest>(), Code::Malformed, "SHA-256");
    }
}

#[test]
fn times_convert_and_saturate() {
    let time = Timestamp::from_millis(1_800_000_000_250);
    assert_eq!(time.to_string(), "2027-01-15T08:00:00.25Z");
    assert_eq!("2027-01-15T16:00:00.250+08:00".parse(), Ok(time));
    assert_eq!(Timestamp::from_secs_f64(1_800_000_000.25), Some(time));
    assert_eq!(
        [-1.0, f64::NAN, 1e300].map(Timestamp::from_secs_f64),
        [None, None, Some(Timestamp::MAX)]
    );
    assert_eq!(
        (time + Duration::MAX).to_string(),
        "9999-12-31T23:59:59.999Z"
    );
    assert_eq!((time - Duration::MAX).since(time), Duration::ZERO);
    refused(
        "2027-01-15".parse::<Timestamp>(),
        Code::Malformed,
        "RFC 3339",
    );
}

#[test]
fn quoted_text_is_short_and_inert() {
    assert_eq!(
        Quoted::new("若兰 🌸\n\u{1b}[2J\u{202e}").to_string(),
        r#""若兰 🌸\n\u{1b}[2J\u{202e}""#
    );
    assert_eq!(
        Quoted::new(&"🌸".repeat(97)).to_string(),
        format!("\"{}\"…", "🌸".repeat(96))
    );
}
