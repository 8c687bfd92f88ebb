//! Settings in the shapes of §8.2, and as people type them.

use csb_envelope::Language;
use csb_push::{Config, ConfigError, Conflict, Draft, Outbox, Policy};
use serde_json::{Value, json};

use crate::fixture::*;

fn read(json: Value) -> Result<Config, ConfigError> {
    Config::from_json(json.as_object().unwrap())
}

#[test]
fn the_blocks_set_the_lead_the_retries_and_the_decision_chain() {
    let blocks = json!({
        "push_delegation_expiry": {
            "trigger": "委托到期前 12h", "channel": "批量通道（MEDIUM）", "retry": 2,
            "content": "委托 del_9 将于 12h 后过期", "target": "受托 Agent + Origin",
        },
        "push_conflict_notification": {
            "trigger": "检测到不可调和的委托冲突", "channel": "实时通道 (high)",
            "content": "甲与乙冲突", "target": "Origin+关联Agent",
            "include_decision_chain": false, "retry": "指数退避，最多 5 次",
        },
        "push_cross_domain_request": {
            "trigger": "收到跨域委托申请", "channel": "MEDIUM", "content": "来自域 did:csb:east",
            "target": "目标域管理员", "auto_approve_threshold": "信任等级 ≥ Direct",
        },
    });
    assert!(Config::BLOCKS.iter().all(|name| blocks[name].is_object()));
    let config = read(blocks).unwrap();
    let mut policy = Policy::default();
    (
        policy.reminder_lead,
        policy.medium_retries,
        policy.high_retries,
    ) = (12 * HOUR, 2, 5);
    assert_eq!(config.policy(), &policy);

    let draft = Draft::conflict(&Conflict::new("c", []).with_decision_chain(["a tie"]));
    for (config, has_chain) in [(config, false), (Config::default(), true)] {
        let mut outbox = Outbox::default();
        outbox.tell(&draft, [&ann()], &config, T0);
        let told = json!(outbox.poll(&ann()).next().unwrap()).to_string();
        assert_eq!(told.contains("a tie"), has_chain);
    }
}

#[test]
fn a_member_that_cannot_be_honoured_is_named() {
    for (block, member, value, advice) in [
        (0, "trigger", json!("委托到期后 1h"), "委托到期前 12h"),
        (0, "trigger", json!("委托到期前 30M"), "委托到期前 12h"),
        (
            0,
            "channel",
            json!("实时通道（HIGH）"),
            "批量通道（MEDIUM）",
        ),
        (0, "target", json!("Origin"), "受托 Agent + Origin"),
        (0, "retry", json!(-1), "a number"),
        (1, "retry", json!("固定间隔，最多 7 次"), "指数退避"),
        (1, "include_decision_chain", json!("maybe"), "true or false"),
        (
            2,
            "auto_approve_threshold",
            json!("信任等级 >= indirect"),
            ">= direct",
        ),
    ] {
        let block = Config::BLOCKS[block];
        let error = read(json!({ block: { member: value } }))
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(&format!("`{block}.{member}`")), "{error}");
        assert!(error.contains(advice), "{error}");
    }
    let both =
        |count| format!("policy.high_retries = {count}\npush_conflict_notification.retry = 4");
    assert_eq!(both(4).parse::<Config>().unwrap().policy().high_retries, 4);
    let error = both(9).parse::<Config>().unwrap_err().to_string();
    assert!(error.starts_with("line 2") && error.contains("`policy.high_retries` disagree"));
}

#[test]
fn text_that_can_mean_only_one_thing_is_taken() {
    let config: Config = r#"
        language = " ZH "
        peers = "did:csb:home:agent:bob"
        policy = { medium_retries = "4", capacity = 50.0, keep = "48H " }
        websocket = { listen = "192.0.2.1:7411", danger_allow_plaintext = "TRUE" }
        channels.ops = { type = "Feishu", url_env = " URL" }
        channels.mail = { type = "EMAIL", host = "h", from = "a@b.c", tls = "STARTTLS", port = "25" }
        recipients = [{ did = "did:csb:home:agent:ann", channels = ["OPS", "WebSocket"], secret_env = "S" }]
    "#
    .parse()
    .unwrap();
    let policy = config.policy();
    assert_eq!(
        (policy.medium_retries, policy.capacity, policy.keep),
        (4, 50, 48 * HOUR)
    );
    assert_eq!(
        (config.language(), config.peers()),
        (Language::Chinese, &[agent("bob")][..])
    );
    assert_eq!(config.recipients().next().unwrap().1, ["ops", "websocket"]);
}

#[test]
fn the_hosts_language_counts_unless_the_file_names_one() {
    for (file, language) in [
        ("", Language::Chinese),
        ("language = 'en'", Language::English),
    ] {
        let config = file
            .parse::<Config>()
            .unwrap()
            .or_language(Language::Chinese);
        assert_eq!(config.language_of(&ann()), language);
    }
}

#[test]
fn a_mark_from_a_chinese_keyboard_is_named() {
    for file in [
        "language = “zh”",
        "language ＝ 'zh'",
        "language\u{a0}= 'zh'",
    ] {
        let error = file.parse::<Config>().unwrap_err().to_string();
        assert!(error.ends_with("Retype it in ASCII."), "{error}");
    }
}
