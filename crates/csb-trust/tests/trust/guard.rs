//! The sandbox's policy and guard (§5.4).

use std::time::Duration;

use csb_envelope::Code;
use csb_envelope::SandboxLevel::{self, Full, Isolated, Restricted};
use csb_trust::{Cause, Guard, Policy, SandboxPolicy, Trail};

use crate::world::NOW;

const SECOND: Duration = Duration::from_secs(1);

fn policy() -> SandboxPolicy {
    SandboxPolicy::default()
        .with_public("pub".parse().unwrap())
        .with_preset("tickets".parse().unwrap())
}

fn cause(
    policy: &SandboxPolicy,
    level: SandboxLevel,
    operation: &str,
    resource: &str,
) -> Option<Cause> {
    let mut guard = Guard::new(policy, level, NOW);
    let answer = guard.check(operation, resource, NOW);
    let entry = &guard.trail().entries()[0];
    assert_eq!(
        answer.err().map(|refusal| refusal.code()),
        entry.cause().map(|_| Code::SandboxRestriction)
    );
    entry.cause()
}

#[test]
fn the_protocols_json_is_the_default_policy() {
    let printed = r#"{ "sandbox_policy": { "default_level": "isolated", "auto_escalate": false,
        "resource_limits": { "max_memory_mb": 64, "max_time_seconds": 30, "max_api_calls": 100 },
        "forbidden_operations": [ "delete_identity", "modify_trust_anchors", "access_private_memory" ],
        "audit_required": true } }"#;
    assert_eq!(
        serde_json::from_str::<Policy>(printed).unwrap(),
        Policy::default()
    );
}

#[test]
fn toml_sets_some_members_and_refuses_misspelt_ones() {
    let text = "max_ttl_seconds = 60\n[sandbox_policy]\npublic_resources = ['pub/']\n\
                preset_resources = ['tickets']\nresource_limits.max_api_calls = 5";
    let expected = Policy::default()
        .with_max_ttl(Duration::from_secs(60))
        .with_sandbox(policy().with_max_api_calls(5));
    assert_eq!(toml::from_str::<Policy>(text).unwrap(), expected);
    assert_eq!(
        toml::from_str::<Policy>(&toml::to_string(&expected).unwrap()).unwrap(),
        expected
    );
    for (text, fault) in [
        ("max_hops = 1", "max_hops"),
        (
            "sandbox_policy.forbiden_operations = []",
            "forbiden_operations",
        ),
        (
            "sandbox_policy.resource_limits.max_memory = 1",
            "max_memory",
        ),
        (
            "sandbox_policy.auto_escalate = true",
            "promoting the domain",
        ),
        ("sandbox_policy.public_resources = ['a/../b']", "segment"),
    ] {
        assert!(
            toml::from_str::<Policy>(text)
                .unwrap_err()
                .message()
                .contains(fault),
            "{text}"
        );
    }
}

#[test]
fn each_level_reaches_its_own_resources() {
    for (operation, resource, expected) in [
        ("read", "pub/a", [true, true, true]),
        ("write", "pub/a", [false, false, true]),
        ("read", "tickets/1", [false, true, true]),
        ("write", "tickets", [false, true, true]),
        ("read", "public", [false, false, true]),
        ("read", "payroll", [false, false, true]),
    ] {
        let allowed = [Isolated, Restricted, Full]
            .map(|level| cause(&policy(), level, operation, resource).is_none());
        assert_eq!(allowed, expected, "{operation} {resource}");
    }
    assert_eq!(
        cause(
            &policy().with_read_operation("list"),
            Isolated,
            "list",
            "pub"
        ),
        None
    );
}

#[test]
fn forbidden_operations_hold_at_full_however_spelt_or_configured() {
    let policy: SandboxPolicy =
        toml::from_str("forbidden_operations = ['drop_table', 'purge，wipe']").unwrap();
    for operation in [
        "delete_identity",
        "modify_trust_anchors",
        "access_private_memory",
        "Delete-Identity ",
        "dropTable",
        "wipe",
    ] {
        assert_eq!(
            cause(&policy, Full, operation, "pub"),
            Some(Cause::Forbidden),
            "{operation}"
        );
    }
}

#[test]
fn a_path_cannot_climb_out_of_its_prefix() {
    let long = format!("pub/{}", "x".repeat(Guard::MAX_NAME_BYTES));
    for resource in [
        "pub/../keys",
        "pub/%2e%2E/keys",
        "pub/a%2f..%2f..",
        "pub/%252e%252e/keys",
        "pub/a\\..\\..\\keys",
        "pub/..;/keys",
        "pub/.\t./keys",
        "pub/%c0%ae%c0%ae/keys",
        "pub//keys",
        "",
        &long,
    ] {
        assert_eq!(
            cause(&policy(), Restricted, "read", resource),
            Some(Cause::BadName),
            "{resource}"
        );
    }
    for resource in [
        "pub/协议.md",
        "pub/a%20b",
        "pub/100%.txt",
        "pub/.config",
        "pub/v1..v2/",
    ] {
        assert_eq!(
            cause(&policy(), Isolated, "read", resource),
            None,
            "{resource}"
        );
    }
}

#[test]
fn the_call_after_the_hundredth_stops_the_task_and_refused_calls_count() {
    let mut guard = Guard::new(&policy(), Isolated, NOW);
    assert!(guard.check("read", "keys", NOW).is_err());
    assert!((0..99).all(|_| guard.check("read", "pub", NOW).is_ok()));
    let refusal = guard.check("read", "pub", NOW).unwrap_err();
    assert!(refusal.reason().contains("100 calls"));
    assert_eq!(guard.check("read", "pub", NOW), Err(refusal));
    let trail = guard.into_trail();
    assert_eq!(
        (trail.calls(), trail.refused(), trail.entries().len()),
        (102, 3, 101)
    );
    assert_eq!(trail.stopped(), Some(Cause::CallLimit));
}

#[test]
fn time_ends_at_thirty_seconds_and_stays_ended() {
    let mut guard = Guard::new(&policy(), Full, NOW);
    assert!(
        guard
            .check("read", "pub", NOW + Duration::from_millis(29_999))
            .is_ok()
    );
    assert!(guard.check("read", "pub", NOW + SECOND * 30).is_err());
    assert!(guard.check("read", "pub", NOW).is_err());
    assert_eq!(guard.trail().stopped(), Some(Cause::TimeLimit));
}

#[test]
fn a_clock_that_steps_back_buys_no_time() {
    let mut guard = Guard::new(&policy(), Full, NOW);
    assert_eq!(guard.time_left(NOW + SECOND * 20), Ok(SECOND * 10));
    let earlier = NOW - SECOND * 3600;
    assert_eq!(guard.time_left(earlier), Ok(SECOND * 10));
    assert!(guard.time_left(earlier + SECOND * 10).is_err());
}

#[test]
fn the_host_can_shorten_or_end_a_task() {
    let mut guard = Guard::new(&policy(), Full, NOW)
        .with_deadline(NOW + SECOND)
        .with_deadline(NOW + SECOND * 99);
    assert_eq!(guard.time_left(NOW), Ok(SECOND));
    let refusal = guard.stop(Cause::Cancelled, "the grant was revoked", NOW);
    assert_eq!(guard.stop(Cause::Trap, "later", NOW), refusal);
    assert_eq!(guard.check("read", "pub", NOW), Err(refusal));
    assert_eq!(guard.trail().stopped(), Some(Cause::Cancelled));
}

#[test]
fn the_trail_is_bounded_and_allowed_calls_hide_no_refusal() {
    let mut guard = Guard::new(&policy().with_max_api_calls(2000), Isolated, NOW);
    for resource in [
        format!("pub/{}", "x".repeat(1000)),
        "keys".into(),
        "pub".into(),
    ] {
        (0..1000).for_each(|_| drop(guard.check("read", &resource, NOW)));
    }
    let trail = guard.into_trail();
    let listed = |cause| {
        trail
            .entries()
            .iter()
            .filter(|entry| entry.cause() == cause)
            .count()
    };
    assert_eq!(
        [None, Some(Cause::OutOfReach), Some(Cause::CallLimit)].map(listed),
        [256, 256, 1]
    );
    assert_eq!((trail.calls(), trail.refused()), (3000, 2000));
    assert_eq!(trail.entries()[0].resource().unwrap().len(), 256);
    assert_eq!(
        serde_json::from_str::<Trail>(&serde_json::to_string(&trail).unwrap()).unwrap(),
        trail
    );
}

#[test]
fn without_required_audit_only_refusals_are_listed() {
    let mut guard = Guard::new(
        &toml::from_str("audit_required = false").unwrap(),
        Full,
        NOW,
    );
    assert!(
        guard.check("read", "a", NOW).is_ok() && guard.check("delete_identity", "a", NOW).is_err()
    );
    assert_eq!(
        (guard.trail().calls(), guard.trail().entries().len()),
        (2, 1)
    );
}
