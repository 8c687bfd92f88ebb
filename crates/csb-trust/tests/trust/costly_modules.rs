//! Modules that are shaped to make compiling costly.

use csb_envelope::SandboxLevel;
use csb_trust::{Cause, Guard, SandboxPolicy, WasmTask};

use crate::world::NOW;

const I32: u8 = 0x7f;
const GET: [u8; 2] = [0x20, 0];
const END: u8 = 0x0b;
const UNREACHABLE: u8 = 0;

fn leb(mut number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number.to_le_bytes()[0] | 0x80);
        number >>= 7;
    }
    bytes.push(number.to_le_bytes()[0]);
    bytes
}

fn list(count: usize, item: &[u8]) -> Vec<u8> {
    [leb(count), item.repeat(count)].concat()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&leb(bytes.len()), bytes].concat()
}

fn section(id: u8, bytes: &[u8]) -> Vec<u8> {
    [vec![id], sized(bytes)].concat()
}

fn func_type(params: usize, results: usize) -> Vec<u8> {
    [vec![0x60], list(params, &[I32]), list(results, &[I32])].concat()
}

fn module(sections: &[Vec<u8>]) -> Vec<u8> {
    [b"\0asm\x01\0\0\0".into(), sections.concat()].concat()
}

/// An empty `run`, and `count` functions of type `ty` that are never called.
///
/// Type 0 takes one value, type 1 gives 32, and type 2 takes and gives 32.
fn functions(count: usize, ty: u8, locals: usize, code: &[&[u8]]) -> Vec<u8> {
    let types = [
        vec![3],
        func_type(1, 0),
        func_type(0, 32),
        func_type(32, 32),
    ];
    let body = [
        vec![1],
        leb(locals),
        vec![I32],
        code.concat(),
        vec![UNREACHABLE, END],
    ];
    let bodies = sized(&body.concat()).repeat(count);
    module(&[
        section(1, &types.concat()),
        section(3, &[leb(count + 1), vec![0], vec![ty; count]].concat()),
        section(7, b"\x01\x03run\0\0"),
        section(10, &[leb(count + 1), vec![2, 0, END], bodies].concat()),
    ])
}

fn function(code: &[&[u8]]) -> Vec<u8> {
    functions(1, 0, 1, code)
}

/// `count` times `br_if`, in a block with 32 results.
fn wide_branches(count: usize) -> Vec<u8> {
    let branches = [0x20, 0, 0x0d, 0].repeat(count);
    function(&[&[0x02, 1], &GET.repeat(33), &branches, &[UNREACHABLE, END]])
}

fn br_table(targets: usize) -> Vec<u8> {
    [&GET[..], &[0x0e], &list(targets, &[0]), &[1]].concat()
}

fn run(module: &[u8]) -> Result<(), String> {
    let mut guard = Guard::new(&SandboxPolicy::default(), SandboxLevel::Isolated, NOW);
    let outcome = WasmTask::new(module).run(&mut guard, || NOW, |_| None);
    outcome.map(drop).map_err(|refusal| {
        assert_eq!(guard.trail().stopped(), Some(Cause::BadModule));
        refusal.reason().into()
    })
}

#[test]
fn a_module_that_would_be_costly_to_compile_is_refused() {
    let values = GET.repeat(32);
    let wide = |code: &[u8]| functions(1, 2, 1, &[&values, &code.repeat(10_000)]);
    let under_blocks = [0x20, 0, 0x02, 0x40, END].repeat(5000);
    let elements = [vec![1, 1, 0], list(300_001, &[0])].concat();
    let over_budget = [
        ("br_if", wide_branches(250_000)),
        ("br_if to the body", wide(&[0x20, 0, 0x0d, 0])),
        ("return", wide(&[0x0f])),
        ("call", wide(&[0x10, 1])),
        ("return_call", wide(&[0x12, 1])),
        ("loop", wide(&[0x03, 2, END])),
        ("if", wide(&[0x20, 0, 0x04, 2, END])),
        (
            "wide br_table",
            functions(1, 2, 1, &[&[0x02, 1], &values, &br_table(10_000)]),
        ),
        (
            "long br_table",
            function(&[&[0x02, 0x40], &br_table(110_000).repeat(3)]),
        ),
        ("locals", functions(400, 0, 29_000, &[&[1; 40]])),
        ("a tall stack", function(&[&under_blocks])),
        ("elements", module(&[section(9, &elements)])),
    ];
    let others = [
        ("nested blocks", function(&[&[0x02, 0x40].repeat(10_000)])),
        (
            "types",
            module(&[section(1, &list(10_001, &func_type(0, 0)))]),
        ),
        ("imports", module(&[section(2, &leb(1_000_000))])),
        ("exports", module(&[section(7, &leb(1_000_000))])),
        (
            "32 parameters",
            module(&[section(1, &list(1, &func_type(1000, 0)))]),
        ),
    ];
    let over_budget = over_budget.map(|(shape, module)| (shape, module, "more than 300000"));
    let others = others.map(|(shape, module)| (shape, module, shape));
    for (shape, module, cause) in over_budget.into_iter().chain(others) {
        let reason = run(&module).unwrap_err();
        assert!(
            reason.contains("too costly") && reason.contains(cause),
            "{shape}: {reason}"
        );
    }
}

#[test]
fn the_same_shapes_run_at_an_ordinary_size() {
    assert_eq!(run(&wide_branches(1000)), Ok(()));
    let switch = function(&[&[0x02, 0x40].repeat(2000), &br_table(2000), &[END; 2000]]);
    assert_eq!(run(&switch), Ok(()));
    assert_eq!(run(&functions(1000, 0, 200, &[&[1; 40]])), Ok(()));
}
