//! A declaration that a person wrote, and the names under which a partner is shown.

use serde_json::{Value, json};

use crate::world::{World, outcome, text};

#[test]
fn a_written_declaration_is_signed_and_the_partner_is_shown_by_its_mapped_names() {
    let world = World::new();
    let (origin, executor) = (world.init("home:origin:o"), world.init("home:agent:x"));
    let (owner, sender) = (world.init("away:origin:店主"), world.init("away:agent:a"));
    for known in [&origin, &owner, &sender] {
        executor.pin(known);
    }
    let chain = owner.grant(&sender, "--at did:csb:home");
    let written = |level: &str, expires_at: Value| {
        let file = json!({"trust_declaration": {
            "from_domain": "did:csb:home", "from_agent": "青禾 🌱", "trust_anchor": "掌柜",
            "trusted_domains": [{"domain_id": "did:csb:away", "trust_level": level,
                "scope_mapping": "ref:names-7", "max_delegation_hops": 2, "expires_at": expires_at}],
            "signature": {"algorithm": "Ed25519", "value": "to_be_signed", "key_id": "key_qinghe_004"},
        }});
        file.to_string()
    };
    let table = |id: &str| {
        let file = json!({"scope_mapping": {
            "id": id, "source_domain": "did:csb:away", "target_domain": "did:csb:home",
            "rules": [{"source_scope": "docs", "target_scope": "wiki", "translation": "exact",
                       "effect": "allow", "auto_map": true}],
        }});
        file.to_string()
    };

    let (past, sign) = (json!(1_650_000_000_000_u64), "domain declare --from -");
    let unedited = written("direct | mutual", past.clone());
    (executor.feed("import -", &unedited)).fails(1, "csb domain declare --from");
    origin.feed(sign, &unedited).fails(1, "Choose one of");
    (origin.feed(sign, written("direct", past))).fails(1, "In 30 days it is");
    let edited = written("Direct", json!("2999-01-01T00:00:00Z"));
    executor.feed(sign, &edited).fails(1, "is not an Origin");
    let declaration = origin.feed(sign, &edited).ok();

    let refused = executor.admit(sender.instruct(&executor, &chain, ""));
    assert_eq!(outcome(&refused), "trust_insufficient");
    let record = executor.run(&format!("audit show {}", text(&refused["audit_id"])));
    assert!(record.ok().contains("did:a@away"));

    executor.import(table("other"));
    (executor.feed("import -", declaration)).warns(r#"import the table with "id": "names-7""#);
    executor.import(table("names-7"));
    let verdict = executor.admit(sender.instruct(&executor, &chain, ""));
    assert_eq!(verdict["scope"], json!(["wiki"]));
    assert_eq!(verdict["identity"], "did:a@away");
    assert_eq!(verdict["origin_identity"], "origin:店主@away");
    for line in [
        format!("recheck {}", text(&verdict["instruction_id"])),
        format!("audit show {}", text(&verdict["audit_id"])),
        "domain explain did:csb:away docs".into(),
    ] {
        let shown = executor.run(&line).ok();
        let has_both = shown.contains("did:a@away") && shown.contains("origin:店主@away");
        assert!(has_both, "{shown}");
    }
}
