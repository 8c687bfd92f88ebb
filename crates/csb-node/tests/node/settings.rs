//! Settings in the shapes that the protocol prints, and as people type them.

use std::time::Duration;

use csb_envelope::{Language, Refusal, SandboxLevel};
use csb_node::{Config, Node};
use serde_json::{Value, json};

const DAY: Duration = Duration::from_secs(86_400);

/// One of each of the protocol's blocks, with other numbers than the defaults.
fn blocks() -> Value {
    json!({
        "conflict_resolution": {"origin_failsafe": {"escalation_hook": "email | wecom"}},
        "restriction_equivalence": {"authority_chain_length": "≤ 2 hops"},
        "consensus_vote": {"timeout_ms": 9000, "tiebreaker": "origin"},
        "sandbox_policy": {
            "default_level": "restricted", "auto_escalate": false,
            "resource_limits": {"max_api_calls": 7},
        },
        "cross_domain_jwt": {
            "max_ttl_seconds": 900, "hard_validate_scope": true, "include_origin": true,
            "include_nonce": true, "key_rotation_required": true,
        },
        "replay_protection": {
            "nonce": {
                "length": 32, "encoding": "base64url",
                "storage": "LRU cache (max 500 entries)", "ttl_seconds": 1200,
            },
            "timestamp": {"tolerance_ms": 2500, "require_sync": true, "sync_protocol": "PTP"},
            "strategy": "nonce_first + timestamp_second",
            "expired_nonce_action": "reject",
        },
        "key_lifecycle": {
            "key_type": "Ed25519",
            "rotation_policy": {
                "default_validity_days": 40, "grace_period_days": 4, "overlap_period_days": 0.5,
            },
            "revocation": {
                "method": "delegation_revoke | key_revocation_list",
                "propagation": "A2A broadcast to trust network",
            },
        },
        "seal": {"retention": {"hot_ttl_days": 12, "cold_retention_years": 4}},
        "max_chain_length": 2,
    })
}

fn read(text: &str) -> Config {
    text.parse().unwrap()
}

fn mistake(text: &str) -> Refusal {
    text.parse::<Config>().unwrap_err()
}

#[test]
fn every_block_of_settings_is_taken_as_printed() {
    let as_json = blocks().to_string();
    let as_toml = toml::to_string(&blocks()).unwrap();
    for config in [read(&as_json), read(&as_toml)] {
        let (tokens, domains) = (&config.tokens, &config.domains);
        assert_eq!(tokens.clock_tolerance, Duration::from_millis(2500));
        assert_eq!(tokens.nonce_lifetime, Duration::from_secs(1200));
        assert_eq!(tokens.nonce_capacity, 500);
        assert_eq!(tokens.key_lifetime, 40 * DAY);
        assert_eq!((tokens.key_grace, tokens.key_overlap), (4 * DAY, DAY / 2));
        assert_eq!((tokens.max_grants, domains.max_hops()), (2, 2));
        assert_eq!(domains.max_ttl(), Duration::from_secs(900));
        assert_eq!(domains.sandbox().default_level(), SandboxLevel::Restricted);
        assert_eq!(domains.sandbox().max_api_calls(), 7);
        assert_eq!(config.memory.hot_ttl, 12 * DAY);
        assert_eq!(config.memory.retention, 1461 * DAY);
        assert!(config.conflicts.escalation_hooks().eq(["email", "wecom"]));
    }
}

#[test]
fn each_crate_takes_its_own_blocks() {
    let (all, config) = (blocks(), read(&blocks().to_string()));
    let only = |names: &[&str]| {
        let members = names
            .iter()
            .map(|name| (name.to_string(), all[name].clone()));
        Value::Object(members.collect()).to_string()
    };
    let tokens = only(&["replay_protection", "key_lifecycle", "max_chain_length"]);
    assert_eq!(tokens.parse(), Ok(config.tokens));
    let domains = only(&["sandbox_policy", "cross_domain_jwt", "max_chain_length"]);
    assert_eq!(domains.parse(), Ok(config.domains));
    assert_eq!(only(&["seal"]).parse(), Ok(config.memory));
    let conflicts = [
        "conflict_resolution",
        "restriction_equivalence",
        "consensus_vote",
    ];
    assert_eq!(only(&conflicts).parse(), Ok(config.conflicts));
}

#[test]
fn a_value_that_cannot_be_honoured_is_named() {
    for (pointer, value) in [
        ("/consensus_vote/tiebreaker", json!("coin")),
        ("/sandbox_policy/auto_escalate", json!(true)),
        ("/cross_domain_jwt/hard_validate_scope", json!(false)),
        ("/cross_domain_jwt/include_origin", json!(false)),
        ("/cross_domain_jwt/include_nonce", json!("no")),
        ("/cross_domain_jwt/key_rotation_required", json!(false)),
        ("/replay_protection/nonce/length", json!(8)),
        ("/replay_protection/nonce/encoding", json!("hex")),
        ("/replay_protection/nonce/storage", json!("redis")),
        ("/replay_protection/timestamp/require_sync", json!(false)),
        ("/replay_protection/strategy", json!("nonce_only")),
        ("/replay_protection/expired_nonce_action", json!("warn")),
        ("/key_lifecycle/key_type", json!("RSA")),
        ("/key_lifecycle/revocation/method", json!("ocsp")),
        ("/key_lifecycle/revocation/propagation", json!("none")),
        ("/seal/retention/hot_ttl_days", json!(0.5)),
        ("/seal/retention/cold_retention_years", json!(-1)),
        ("/max_chain_length", json!(null)),
    ] {
        let mut file = blocks();
        *file.pointer_mut(pointer).unwrap() = value;
        let refusal = mistake(&file.to_string());
        let place = format!(
            "line 1: `{}`: ",
            pointer.trim_start_matches('/').replace('/', ".")
        );
        assert!(refusal.reason().starts_with(&place), "{refusal}");
    }
    let entrys_seal = r#"{"seal": {"access_control": {"readers": ["agent:a"]}}}"#;
    assert!(mistake(entrys_seal).next_step().contains("`retention`"));
}

#[test]
fn a_setting_is_read_as_people_type_it() {
    for text in [
        "language = 'zh'\nprivate = true\n[tokens]\nmax_grants = 2",
        "language = 'ZH'\nprivate = 'TRUE'\n[tokens]\nmax_grants = '2'",
        "Language = 'zh-CN'\nprivate = 'yes'\n[Tokens]\nmax-grants = ' ２ '",
        "language = '中文'\nprivate = true\nmax_grants = 2.0",
        "language = 'zh'\nprivate = true\nmax_grants = '02'",
        "\u{feff}language = 'zh_CN.UTF-8'\r\nprivate = true\r\ntokens.max_chain_length = 2\r\n",
    ] {
        let config = read(text);
        assert_eq!(
            (config.language, config.private, config.tokens.max_grants),
            (Language::Chinese, true, 2),
            "{text}"
        );
    }
    assert_eq!(read("language = 'EN'").language, Language::English);
    for text in ["hot_ttl_days = 9", "memory.retention.hot_ttl_days = '9'"] {
        assert_eq!(read(text).memory.hot_ttl, 9 * DAY);
    }
    let level = read("[sandbox_policy]\ndefault_level = 'FULL'").domains;
    assert_eq!(level.sandbox().default_level(), SandboxLevel::Full);
}

#[test]
fn a_mistake_has_its_line_its_name_and_a_next_step() {
    for (text, reason, next_step) in [
        (
            "[tokens]\nmax_grant = 2",
            "line 2: `tokens.max_grant`: there is no such setting",
            "Write `max_grants`",
        ),
        (
            "[tokens]\n\nlanguage = 'zh'",
            "line 3: `tokens.language`: there is no",
            "Move it to the top",
        ),
        (
            "[tokens]\nhot_ttl_days = 3",
            "line 2: `tokens.hot_ttl_days`",
            "Move it into the table `memory`",
        ),
        ("\ntokens = 3", "line 2: `tokens`: it is one", "table"),
        ("[private]", "line 1: `private`: it is a table", "one value"),
        ("resources = 'a'", "line 1: `resources`: it is", "table"),
        ("language = 'zh-TW'", "line 1: `language`", "Simplified"),
        ("max_grants = '1,000'", "line 1: `max_grants`", "number"),
        ("max_grants = inf", "line 1: `max_grants`", "number"),
        ("max_delegation_hops = 256", "line 1: `max_del", "0 to 255"),
        ("```toml\nprivate = true", "line 1: ", "code fence"),
        ("language = “zh”", "line 1: ", "ASCII"),
        (
            "private = true\n{\"a\": 1}",
            "line 2: ",
            "`csb import --settings`",
        ),
        ("[push_delegation_expiry]", "line 1: `push_", "notices.toml"),
        (
            "hot_ttl_days = 2\n[memory]\nhot_ttl = '3d'",
            "line 1: `hot_ttl_days`: `memory.hot_ttl` gives the same setting another value",
            "Remove one",
        ),
    ] {
        let refusal = mistake(text);
        assert!(refusal.reason().starts_with(reason), "{refusal}");
        assert!(refusal.next_step().contains(next_step), "{refusal}");
    }
    let agreeing = read("hot_ttl_days = 3\n[memory]\nhot_ttl = '3d'");
    assert_eq!(agreeing.memory.hot_ttl, 3 * DAY);
}

#[test]
fn a_node_says_where_settings_go() {
    let node = Node::in_memory("did:csb:home:agent:exec").unwrap();
    let error = node.import(&blocks().to_string()).unwrap_err();
    assert!(error.to_string().contains("as a `Config`"), "{error}");
}
