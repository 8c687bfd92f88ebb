//! What instructions and grants keep in memory, measured by counting allocations.
//!
//! It is a program of its own, since counting slows every allocation.
#![cfg(test)]

use allocation_counter::measure;
use csb_envelope::{Instruction, Level, Scopes, Timestamp};
use csb_sig::{Chain, Constraints, Grant, Identity, SecretKey, Terms};
use serde_json::{Value, json};

/// 11 KB of the JSON that takes the most memory as a tree.
fn nested() -> Vec<Value> {
    vec![(0..50).fold(json!(0), |inner, _| json!({"": inner})); 43]
}

/// The bytes that what `make` returns keeps on the heap.
fn kept<T>(make: impl FnOnce() -> T) -> usize {
    let mut made = None;
    let bytes = measure(|| made = Some(make())).bytes_current;
    bytes.try_into().unwrap()
}

#[test]
fn an_instruction_keeps_little_more_than_its_text_even_once_read() {
    let claim = json!({"resource": "r", "action": "set", "args": {"a": nested()}});
    let text = claim.to_string();
    let read = |instruction: Instruction| {
        assert_eq!(instruction.args()["a"], claim["args"]["a"]);
        assert_eq!(instruction.arg("a").unwrap(), claim["args"]["a"]);
        assert_eq!(json!(instruction), claim);
        instruction
    };
    let sizes = [
        kept(|| read(Instruction::from_json(&claim).unwrap())),
        kept(|| read(serde_json::from_str(&text).unwrap())),
        kept(|| {
            read(
                Instruction::new("r", "set")
                    .unwrap()
                    .with_arg("a", nested()),
            )
        }),
    ];
    assert!(text.len() > 10_000);
    assert!(
        sizes.iter().all(|size| *size < text.len() + 100),
        "{sizes:?}"
    );

    let instruction = Instruction::from_json(&claim).unwrap();
    let copies = || _ = (instruction.clone(), instruction.without_args());
    assert_eq!(measure(copies).count_total, 0);
}

#[test]
fn a_grant_with_a_nested_one_of_keeps_under_three_times_its_text_even_once_checked() {
    let did = "did:csb:acme:origin:owner".parse().unwrap();
    let origin = Identity::new(did, SecretKey::generate().unwrap());
    let terms = Terms::new(origin.did(), Scopes::new(["docs"]).unwrap(), Level::Execute)
        .with_constraints(Constraints::new().one_of("args.a", nested()));
    let chain = Chain::grant(&origin, &terms, Timestamp::from_secs(1_800_000_000));
    let text = chain.unwrap().to_string();
    let asked = Instruction::new("r", "set").unwrap();
    let asked = asked.with_arg("a", nested().remove(0));
    let size = kept(|| {
        let grant: Grant = text.parse().unwrap();
        grant.constraints().check(Some(&asked)).unwrap();
        assert_eq!(grant.constraints().as_json().len(), 1);
        grant
    });
    assert!(size < 3 * text.len(), "{size} for {}", text.len());
}
