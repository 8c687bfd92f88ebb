//! Declarations as people write them, in the shape of §5.2.3.

use csb_envelope::{Level, Refusal};
use csb_trust::{Declaration, DeclarationDraft, Trust, TrustLevel};
use serde_json::{Value, json};

use crate::world::*;

fn written() -> Value {
    json!({"trust_declaration": {
        "from_domain": "did:csb:home", "from_agent": "青禾 🌱", "trust_anchor": "店主",
        "trusted_domains": [{
            "domain_id": "did:csb:away", "trust_level": "direct", "scope_mapping": "ref:names-7",
            "max_delegation_hops": 2, "expires_at": NOW + DAY,
        }],
        "signature": {"algorithm": "Ed25519", "value": "to_be_signed", "key_id": "key_qinghe_004"},
    }})
}

fn with_entry(member: &str, value: Value) -> Value {
    let mut file = written();
    file["trust_declaration"]["trusted_domains"][0][member] = value;
    file
}

fn sign(trust: &Trust, file: &Value) -> Result<Declaration, Refusal> {
    let draft: DeclarationDraft = file.to_string().parse()?;
    trust.sign_draft(&origin("home"), &draft, NOW)
}

#[test]
fn the_origin_signs_a_draft_with_its_names_and_terms() {
    let (mut trust, origin) = (home(&[]), origin("home").with_kid("key_qinghe_004"));
    let draft = written().to_string().parse().unwrap();
    let signed = json!(trust.sign_draft(&origin, &draft, NOW).unwrap());
    let inner = &signed["trust_declaration"];
    assert_eq!(inner["from_agent"], "青禾 🌱");
    assert_eq!(inner["trust_anchor"], "店主");
    assert_eq!(inner["signature"]["key_id"], "key_qinghe_004");

    let declaration: Declaration = signed.to_string().parse().unwrap();
    let entry = direct("away").with_table_id("names-7").with_max_hops(2);
    assert_eq!(declaration.trusted_domains(), [entry.with_declared_at(NOW)]);
    let update = trust.import_declaration(&declaration, &directory(&[&origin]), NOW);
    assert_eq!(update.unwrap().added, [domain("away")]);
}

#[test]
fn importing_a_draft_says_how_to_sign_it() {
    let mut unsigned = written();
    unsigned["trust_declaration"]["signature"] = Value::Null;
    let mut undated = json!(sign(&home(&[]), &written()).unwrap());
    undated["trust_declaration"]["issued_at"] = Value::Null;
    for (file, member) in [
        (written(), "`value`"),
        (unsigned, "`signature`"),
        (undated, "`issued_at`"),
    ] {
        let refusal = file.to_string().parse::<Declaration>().unwrap_err();
        assert!(refusal.reason().contains(member), "{refusal}");
        assert!(refusal.next_step().contains("domain declare --from"));
    }
}

#[test]
fn what_can_mean_only_one_thing_is_taken() {
    let trust = home(&[]);
    let plain = sign(&trust, &written()).unwrap();
    for (member, value) in [
        ("domain_id", json!(" did:csb:away ")),
        ("trust_level", json!("Direct ")),
        ("scope_mapping", json!("names-7")),
        ("scope_mapping", json!("REF： names-7")),
        ("max_delegation_hops", json!("2")),
        ("expires_at", json!((NOW + DAY).as_millis().to_string())),
        ("expires_at", json!((NOW + DAY).to_string())),
    ] {
        assert_eq!(sign(&trust, &with_entry(member, value)).unwrap(), plain);
    }
}

#[test]
fn a_fault_in_a_draft_names_its_member() {
    let mut foreign = written();
    foreign["trust_declaration"]["from_domain"] = json!("did:csb:other");
    for (file, words) in [
        (
            with_entry("trust_level", json!("direct | mutual")),
            "`trust_level`: \"direct | mutual\" lists choices",
        ),
        (
            with_entry("expires_at", json!(1_650_000_000_000_u64)),
            "`expires_at` of did:csb:away is 2022",
        ),
        (
            with_entry("expires_at", json!((NOW + DAY).as_secs())),
            "is 1970",
        ),
        (with_entry("max_hops", json!(1)), "\"max_hops\" is unknown"),
        (
            with_entry("scope_mapping", json!("ref:")),
            "`scope_mapping`",
        ),
        (with_entry("domain_id", json!("did:csb:home")), "own domain"),
        (foreign, "`from_domain` is did:csb:other"),
    ] {
        let refusal = sign(&home(&[]), &file).unwrap_err();
        assert!(refusal.reason().contains(words), "{refusal}");
    }
}

#[test]
fn a_draft_withdraws_nobody_and_redates_only_new_terms() {
    let old = direct("old").with_declared_at(NOW - DAY);
    let trust = home(&[("home", std::slice::from_ref(&old))]);
    let refusal = sign(&trust, &written()).unwrap_err();
    assert!(refusal.reason().contains("leaves out did:csb:old"));

    let mut file = written();
    let entries = file["trust_declaration"]["trusted_domains"].as_array_mut();
    entries.unwrap().push(json!(direct("old")));
    let signed = sign(&trust, &file).unwrap();
    let [new, repeated] = signed.trusted_domains() else {
        panic!("{signed:?}");
    };
    assert_eq!(new.declared_at(), Some(signed.issued_at()));
    assert_eq!(*repeated, old);
}

#[test]
fn a_reference_to_another_table_gives_nothing_and_says_why() {
    let rules = [rule("docs", "wiki", "allow", true)];
    for (entry, level) in [
        (direct("away"), Level::Request),
        (direct("away").with_table_id("names-7"), Level::Inform),
    ] {
        let mut trust = home(&[("home", &[entry])]);
        assert_eq!(trust.table_warning(&domain("away"), NOW), None);
        let table = table("other", "away", &rules, "restrict");
        trust.import_table(table).unwrap();
        let got = assess(&trust, &["away"], Level::Execute, &["docs"]).unwrap();
        assert_eq!(got.level(), level);
        let says_why = got.steps().join(" ").contains(r#"with "id": "names-7""#);
        assert_eq!(says_why, level == Level::Inform);
    }
}

#[test]
fn direct_and_mutual_trust_reach_the_threshold_for_approval() {
    for (level, is_approved) in [
        (TrustLevel::Direct, true),
        (TrustLevel::Mutual, true),
        (TrustLevel::Indirect, false),
    ] {
        let file = with_entry("trust_level", json!(level));
        let (mut trust, directory) = (home(&[]), directory(&[&origin("home")]));
        let signed = sign(&trust, &file).unwrap();
        trust.import_declaration(&signed, &directory, NOW).unwrap();
        let rules = [rule("docs", "wiki", "allow", true)];
        let table = table("names-7", "away", &rules, "restrict");
        trust.import_table(table).unwrap();
        let got = assess(&trust, &["away"], Level::Execute, &["docs"]).unwrap();
        assert_eq!(got.is_auto_approved(), is_approved);
    }
}
