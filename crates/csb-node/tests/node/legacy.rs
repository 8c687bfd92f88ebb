//! Unsigned v0.8 messages.

use csb_envelope::{Code, Domain, Level, SandboxLevel, Timestamp};
use csb_node::{Block, HostEventKind, Verdict};
use serde_json::{Value, json};

use crate::world::*;

const RUOLAN: &str = "若兰 🌸";

fn world() -> World {
    let world = World::new();
    world.clock.set(Timestamp::from_millis(1_798_212_048_722));
    let imported = world
        .executor
        .import(&sample("v0.8/delegations.json"))
        .unwrap();
    assert!(
        matches!(imported.warnings(), [only] if only.contains("entry 4") && only.contains("del_1798212048721_1a350667"))
    );
    world
}

fn send(world: &World, peer: &str, changes: Value) -> Verdict {
    let mut request: Value = sample("v0.8/a2a-tasks-send.json").parse().unwrap();
    request["params"]["authority"]
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    world.executor.admit_from(peer, request.to_string())
}

#[test]
fn it_takes_both_the_operators_switch_and_the_hosts_word() {
    let world = world();
    assert_eq!(world.executor.local_entries().unwrap().len(), 3);
    refused(&send(&world, RUOLAN, json!({})), Code::Unsigned);
    world.executor.danger_allow_legacy(RUOLAN, true).unwrap();
    refused(
        &world.executor.admit(sample("v0.8/a2a-tasks-send.json")),
        Code::Unsigned,
    );
    refused(
        &world
            .executor
            .admit_from(RUOLAN, sample("v0.8/no-message-no-sender.json")),
        Code::Unsigned,
    );

    let verdict = send(&world, RUOLAN, json!({}));
    assert_eq!(
        (verdict.level(), &json!(verdict)["chain"]),
        (Level::Execute, &json!(["一澜", RUOLAN]))
    );
    assert!(verdict.admitted().unwrap().is_legacy());
}

#[test]
fn each_part_of_the_entry_is_checked() {
    let world = world();
    world.executor.danger_allow_legacy(RUOLAN, true).unwrap();
    world.executor.danger_allow_legacy("墨丘", true).unwrap();
    refused(&send(&world, "墨丘", json!({})), Code::UntrustedRoot);
    for (changes, code) in [
        (json!({"delegated_by": "用户"}), Code::UntrustedRoot),
        (json!({"delegation_id": "del_other"}), Code::UntrustedRoot),
        (
            json!({"scope": ["csb-protocol", "admin"]}),
            Code::ScopeViolation,
        ),
        (json!({"level": "override"}), Code::LevelExceeded),
        (json!({"expires_at": 1_798_212_048_722_u64}), Code::Expired),
        (json!({"issued_at": 1_798_212_148_722_u64}), Code::ClockSkew),
        (json!({"token": "a.b.c"}), Code::Malformed),
    ] {
        refused(&send(&world, RUOLAN, changes), code);
    }
    admitted(&send(&world, RUOLAN, json!({"delegation_id": null})));
}

#[test]
fn a_newer_identity_file_replaces_an_agents_entries() {
    let world = world();
    world.executor.danger_allow_legacy("helper", true).unwrap();
    let import = |scope| {
        world.executor.import(&json!({"delegations": [{"agent": "helper", "scope": [scope], "level": "override"}]}).to_string()).unwrap()
    };
    import("*");
    refused(
        &send(&world, "helper", json!({"level": "override"})),
        Code::LevelExceeded,
    );
    let id = admitted(&send(&world, "helper", json!({})));
    import("docs");
    assert_eq!(world.take_events(), [(HostEventKind::Revoked, id)]);
    refused(&send(&world, "helper", json!({})), Code::ScopeViolation);
}

#[test]
fn a_peer_may_be_named_by_its_did_and_is_then_blockable() {
    let world = world();
    let did = world.agent.did();
    world.executor.add_alias(RUOLAN, did).unwrap();
    world.executor.danger_allow_legacy(RUOLAN, true).unwrap();
    admitted(&send(&world, did.as_str(), json!({})));
    world.executor.block(Block::Principal(did.clone())).unwrap();
    refused(&send(&world, RUOLAN, json!({})), Code::Revoked);
    assert_eq!(world.executor.remove_local_entries(RUOLAN).unwrap(), 1);
}

#[test]
fn another_domains_message_keeps_its_sandbox_and_its_block() {
    let world = world();
    world.executor.danger_allow_legacy(RUOLAN, true).unwrap();
    let send = |block: Value| {
        let mut request: Value = sample("v0.8/a2a-tasks-send.json").parse().unwrap();
        request["params"]["message"]["cross_domain"] = block;
        world.executor.admit_from(RUOLAN, request.to_string())
    };
    let sandbox = |block| send(block).admitted().unwrap().sandbox();
    let away: Domain = "did:csb:away".parse().unwrap();
    assert_eq!(sandbox(json!(null)), None);
    assert_eq!(
        sandbox(json!({"sandbox_level": "restricted"})),
        Some(SandboxLevel::Restricted)
    );
    let loosest = json!({"source_domain": away, "sandbox_level": "full"});
    assert_eq!(sandbox(loosest.clone()), Some(SandboxLevel::Isolated));

    let running = admitted(&send(loosest.clone()));
    world.executor.block(Block::Domain(away.clone())).unwrap();
    refused(&world.executor.recheck(running), Code::TrustInsufficient);
    refused(&send(loosest), Code::TrustInsufficient);
    refused(
        &send(json!({"trust_chain": [{"domain": away}]})),
        Code::TrustInsufficient,
    );

    // A peer that is known to be foreign gains nothing by leaving the block out.
    let foreigner = "did:csb:far:agent:ruolan".parse().unwrap();
    world.executor.add_alias(RUOLAN, &foreigner).unwrap();
    assert_eq!(sandbox(json!(null)), Some(SandboxLevel::Isolated));
}

#[test]
fn no_message_takes_an_earlier_ones_id_after_a_restore() {
    let ((world, home), backup) = (crate::durability::on_disk(), tempfile::tempdir().unwrap());
    let entry = json!({"delegations": [{"agent": "helper", "scope": ["*"], "level": "execute"}]});
    world.executor.import(&entry.to_string()).unwrap();
    world.executor.danger_allow_legacy("helper", true).unwrap();
    let send = || admitted(&send(&world, "helper", json!({"expires_at": null})));
    world.executor.backup(&backup).unwrap();
    let before = [send(), send(), send()];
    world.builder().restore(&backup, &home).unwrap();
    assert!(!before.contains(&send()));
}
