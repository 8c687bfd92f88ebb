//! Foreign instructions in their sandboxes, and what the ledger says of them.

use csb_envelope::Code;
use csb_mem::EventKind;
use csb_node::{Report, Sandbox};
use csb_trust::Cause;
use serde_json::Value;

use crate::domains::Away;
use crate::world::*;

fn sandboxed() -> (World, Away, Sandbox) {
    let world =
        World::with_config("[domains.sandbox_policy]\npublic_resources = [\"docs/public\"]");
    let away = Away::trusted(&world);
    let sandbox = world
        .executor
        .sandbox(admitted(&away.send(&world, "csb-protocol")))
        .unwrap();
    (world, away, sandbox)
}

fn audited_trail(world: &World) -> Value {
    events_of(&world.executor, EventKind::Sandboxed)[0].detail["trail"].clone()
}

fn calls_in(sandbox: &Sandbox) -> Vec<(Option<&str>, Option<Cause>)> {
    let entries = sandbox.trail().entries().iter();
    entries
        .map(|entry| (entry.operation(), entry.cause()))
        .collect()
}

#[test]
fn the_guard_meters_and_its_trail_is_audited() {
    let (world, _, mut sandbox) = sandboxed();
    assert_eq!(sandbox.check("read", "docs/public/intro"), Ok(()));
    for (operation, resource) in [
        ("write", "docs/public/intro"),
        ("read", "docs/payroll"),
        ("delete_identity", "docs/public"),
    ] {
        assert_eq!(
            sandbox.check(operation, resource).unwrap_err().code(),
            Code::SandboxRestriction
        );
    }
    world.clock.advance(secs(10));
    assert_eq!(sandbox.time_left(), Ok(secs(20)));
    world.clock.advance(secs(20));
    assert_eq!(
        sandbox
            .check("read", "docs/public/intro")
            .unwrap_err()
            .code(),
        Code::SandboxRestriction
    );
    sandbox.finish(Report::failed("out of time")).unwrap();
    assert!(
        audited_trail(&world)
            .to_string()
            .contains("delete_identity")
    );
}

#[test]
fn an_instruction_gets_one_sandbox_and_dropping_it_fails_the_instruction() {
    let (world, _, sandbox) = sandboxed();
    let id = events_of(&world.executor, EventKind::Started)[0]
        .instruction_id
        .unwrap();
    assert_eq!(
        world.executor.sandbox(id).unwrap_err().code(),
        Code::Replayed
    );
    drop(sandbox);
    assert_eq!(events_of(&world.executor, EventKind::Failed).len(), 1);
    assert_eq!(audited_trail(&world)["level"], "isolated");
}

#[test]
fn a_revocation_stops_the_next_operation() {
    let (world, away, mut sandbox) = sandboxed();
    world.import(away.origin.revoke(&away.chain).unwrap());
    assert_eq!(
        sandbox
            .check("read", "docs/public/intro")
            .unwrap_err()
            .code(),
        Code::Revoked
    );
    assert_eq!(sandbox.trail().stopped(), Some(Cause::Cancelled));
    assert_eq!(calls_in(&sandbox), [(Some("read"), Some(Cause::Cancelled))]);
}

#[cfg(feature = "wasm")]
#[test]
fn a_revocation_ends_a_running_module_whatever_it_does_next() {
    for (next, last_call) in [
        ("(call $read)", Some("read")),
        ("(loop (br 0))", None),
        ("", None),
    ] {
        let module = format!(
            r#"(module
            (import "csb" "call" (func $call (param i32 i32 i32 i32 i32 i32) (result i32)))
            (memory (export "memory") 1) (data (i32.const 0) "readdocs/public")
            (func $read (drop (call $call (i32.const 0) (i32.const 4) (i32.const 4) (i32.const 11) (i32.const 0) (i32.const 0))))
            (func (export "run") (param i32) (call $read) {next}))"#
        );
        let (world, away, mut sandbox) = sandboxed();
        let mut calls = 0;
        let outcome = sandbox.run(
            csb_trust::WasmTask::new(&wat::parse_str(module).unwrap()),
            |_| {
                calls += 1;
                assert_eq!(events_of(&world.executor, EventKind::SandboxCall).len(), 1);
                world.import(away.origin.revoke(&away.chain).unwrap());
                world.clock.advance(secs(next.contains("loop").into()));
                Some(Vec::new())
            },
        );
        assert_eq!((calls, outcome.unwrap_err().code()), (1, Code::Revoked));
        assert_eq!(
            calls_in(&sandbox),
            [(Some("read"), None), (last_call, Some(Cause::Cancelled))]
        );
    }
}

#[test]
fn a_crash_loses_no_call() {
    let (world, _, mut sandbox) = sandboxed();
    sandbox.check("read", "docs/public/intro").unwrap();
    sandbox.check("read", "docs/payroll").unwrap_err();
    std::mem::forget(sandbox);
    let calls = events_of(&world.executor, EventKind::SandboxCall);
    let told = |at: usize, name| calls[at].detail["call"][name].as_str();
    assert_eq!(calls.len(), 2);
    assert_eq!(
        (told(0, "resource"), told(0, "cause")),
        (Some("docs/public/intro"), None)
    );
    assert_eq!(told(1, "cause"), Some("out_of_reach"));
}
