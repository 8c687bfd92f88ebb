//! The WebAssembly runner. Its clock gains a second each time that it is read.

use std::cell::Cell;
use std::time::Duration;

use csb_envelope::{Code, Refusal, SandboxLevel};
use csb_trust::{Cause, Guard, SandboxPolicy, Trail, WasmTask};

use crate::world::NOW;

const PRELUDE: &str = r#"
    (import "csb" "read" (func $read (param i32 i32) (result i32)))
    (import "csb" "call" (func $call (param i32 i32 i32 i32 i32 i32) (result i32)))
    (import "csb" "output" (func $output (param i32 i32)))
    (memory (export "memory") 1)
    (data (i32.const 0) "read" "pub/a" "delete_identity" "\ff")
    (func $fetch (param $len i32) (result i32)
        (call $call (i32.const 0) (i32.const 4) (i32.const 4) (i32.const 5) (i32.const 100) (local.get $len)))
    (func $forbidden
        (drop (call $call (i32.const 9) (i32.const 15) (i32.const 4) (i32.const 5) (i32.const 0) (i32.const 0))))
    (func $spin (loop (br 0)))
    (func $hog (loop (drop (memory.grow (i32.const 256))) (br 0)))"#;

struct Run {
    result: Result<Vec<u8>, Refusal>,
    trail: Trail,
    host_calls: usize,
}

fn module(extra: &str, body: &str) -> Vec<u8> {
    let text =
        format!(r#"(module {PRELUDE} {extra} (func (export "run") (param $len i32) {body}))"#);
    wat::parse_str(text).unwrap()
}

fn policy() -> SandboxPolicy {
    SandboxPolicy::default().with_public("pub".parse().unwrap())
}

fn run_with(policy: &SandboxPolicy, level: SandboxLevel, module: &[u8]) -> Run {
    let (mut guard, mut now, mut host_calls) = (Guard::new(policy, level, NOW), NOW, 0);
    let clock = || {
        now = now + Duration::from_secs(1);
        now
    };
    let result = WasmTask::new(module)
        .with_input(b"hello")
        .run(&mut guard, clock, |call| {
            host_calls += 1;
            let reply = [
                call.operation.as_bytes(),
                call.resource.as_bytes(),
                call.data,
            ]
            .join(&b' ');
            (!call.data.is_empty()).then_some(reply)
        });
    Run {
        result,
        trail: guard.into_trail(),
        host_calls,
    }
}

fn run(module: &[u8]) -> Run {
    run_with(&policy(), SandboxLevel::Isolated, module)
}

#[track_caller]
fn assert_stopped(run: &Run, cause: Cause) {
    let refusal = run.result.as_ref().unwrap_err();
    assert_eq!(
        (refusal.code(), run.trail.stopped()),
        (Code::SandboxRestriction, Some(cause)),
        "{refusal}"
    );
    let last = run.trail.entries().last().unwrap();
    assert_eq!(
        (last.cause(), last.reason()),
        (Some(cause), Some(refusal.reason()))
    );
}

#[test]
fn a_task_reads_its_input_calls_the_host_and_returns() {
    let run = run(&module(
        "",
        "
        (drop (call $read (i32.const 100) (local.get $len)))
        (call $output (i32.const 200) (call $read (i32.const 200) (call $fetch (local.get $len))))",
    ));
    assert_eq!(run.result.unwrap(), b"read pub/a hello");
    assert_eq!((run.trail.calls(), run.trail.stopped()), (1, None));
    assert_eq!(run.trail.entries()[0].resource(), Some("pub/a"));
}

#[test]
fn a_host_failure_is_minus_one_and_the_task_goes_on() {
    let run = run(&module(
        "",
        "
        (i32.store (i32.const 200) (call $fetch (i32.const 0)))
        (call $output (i32.const 200) (i32.const 4))",
    ));
    assert_eq!(run.result.unwrap(), (-1_i32).to_le_bytes());
}

#[test]
fn a_spinning_module_is_stopped_at_the_deadline() {
    for body in [
        "(call $spin)",
        "(loop (call $output (i32.const 0) (i32.const 60000)) (br 0))",
        "(loop (memory.fill (i32.const 0) (i32.const 0) (i32.const 65536)) (br 0))",
    ] {
        let run = run(&module("", body));
        assert_stopped(&run, Cause::TimeLimit);
        assert_eq!(run.trail.entries()[0].at(), NOW + Duration::from_secs(30));
    }
}

#[test]
fn a_memory_hog_is_stopped() {
    for (extra, body) in [
        ("", "(call $hog)"),
        ("", "(drop (memory.grow (i32.const 1024)))"),
        ("(table 100000000 funcref)", ""),
        (
            "(table $t 0 funcref)",
            "(drop (table.grow $t (ref.null func) (i32.const 100000000)))",
        ),
        (
            "(table 5000000 funcref)",
            "(drop (memory.grow (i32.const 512)))",
        ),
        ("(func $deep (call $deep))", "(call $deep)"),
        (
            "",
            "(drop (memory.grow (i32.const 100))) (call $output (i32.const 0) (i32.const 5000000))",
        ),
    ] {
        assert_stopped(&run(&module(extra, body)), Cause::MemoryLimit);
    }
    assert_stopped(
        &run(&wat::parse_str("(module (memory 1025))").unwrap()),
        Cause::MemoryLimit,
    );
}

#[test]
fn exactly_the_limit_is_allowed_though_growing_takes_several_slices() {
    let run = run(&module(
        "",
        "
        (i32.store (i32.const 200) (memory.grow (i32.const 1023)))
        (i32.store (i32.const 204) (memory.size))
        (call $output (i32.const 200) (i32.const 8))",
    ));
    assert_eq!(
        run.result.unwrap(),
        [1_u32, 1024].map(u32::to_le_bytes).concat()
    );
}

#[test]
fn a_forbidden_call_never_reaches_the_host_even_at_full() {
    let module = module("", "(call $forbidden) (drop (call $fetch (i32.const 0)))");
    let run = run_with(&policy(), SandboxLevel::Full, &module);
    assert_stopped(&run, Cause::Forbidden);
    assert_eq!(run.trail.entries()[0].operation(), Some("delete_identity"));
    assert_eq!(
        (run.host_calls, run.trail.calls(), run.trail.refused()),
        (0, 1, 1)
    );
}

#[test]
fn the_level_and_the_call_limit_hold() {
    let module = module("", "(loop (drop (call $fetch (i32.const 0))) (br 0))");
    assert_stopped(
        &run_with(&SandboxPolicy::default(), SandboxLevel::Isolated, &module),
        Cause::OutOfReach,
    );
    let run = run_with(
        &policy().with_max_time(Duration::from_secs(9999)),
        SandboxLevel::Isolated,
        &module,
    );
    assert_stopped(&run, Cause::CallLimit);
    assert_eq!(run.host_calls, 100);
}

#[test]
fn the_start_function_is_held_to_the_same_limits() {
    let start = |body: &str| run(&module(&format!("(func $start {body}) (start $start)"), ""));
    assert_stopped(&start("(call $spin)"), Cause::TimeLimit);
    assert_stopped(
        &start("(drop (memory.grow (i32.const 2000)))"),
        Cause::MemoryLimit,
    );
    assert_stopped(&start("(call $forbidden)"), Cause::Forbidden);
    assert_eq!(
        start("(call $output (i32.const 0) (i32.const 4))")
            .result
            .unwrap(),
        b"read"
    );
}

#[test]
fn a_host_that_overruns_the_deadline_ends_the_task() {
    let (mut guard, now) = (
        Guard::new(&policy(), SandboxLevel::Isolated, NOW),
        Cell::new(NOW),
    );
    let module = module("", "(drop (call $fetch (i32.const 0)))");
    let result = WasmTask::new(&module).run(
        &mut guard,
        || now.get(),
        |call| {
            now.set(now.get() + call.time_left);
            Some(Vec::new())
        },
    );
    assert!(result.is_err());
    assert_eq!(guard.trail().stopped(), Some(Cause::TimeLimit));
}

#[test]
fn a_module_that_does_not_fit_is_refused() {
    let wasi = r#"(module (import "wasi_snapshot_preview1" "proc_exit" (func (param i32))))"#;
    let no_memory = r#"(module (import "csb" "output" (func $o (param i32 i32)))
        (func (export "run") (param i32) (call $o (i32.const 0) (i32.const 0))))"#;
    let ill_typed = r#"(module (func (export "run") (param i32) (drop (i32.add))))"#;
    for text in [
        wasi,
        no_memory,
        ill_typed,
        "(module)",
        "(module (memory 1) (memory 1))",
    ] {
        assert_stopped(&run(&wat::parse_str(text).unwrap()), Cause::BadModule);
    }
    assert_stopped(&run(b"(module)"), Cause::BadModule);
    let oversized = run(&vec![0; WasmTask::MAX_MODULE_BYTES + 1]);
    assert!(
        oversized
            .result
            .unwrap_err()
            .reason()
            .contains("larger than")
    );
}

#[test]
fn a_crash_or_a_bad_pointer_is_audited() {
    let call = |name| {
        format!(
            "(drop (call $call {name} (i32.const 4) (i32.const 5) (i32.const 0) (i32.const 0)))"
        )
    };
    for (body, cause) in [
        ("unreachable".into(), Cause::Trap),
        (
            "(call $output (i32.const -1) (i32.const 2))".into(),
            Cause::Trap,
        ),
        (
            "(drop (call $read (i32.const 65535) (i32.const -1)))".into(),
            Cause::Trap,
        ),
        (call("(i32.const 65535) (i32.const 2)"), Cause::Trap),
        (call("(i32.const 24) (i32.const 1)"), Cause::BadName),
    ] {
        assert_stopped(&run(&module("", &body)), cause);
    }
}
