//! The cost of a ruling while 100,000 other instructions are live.
//!
//! Each figure covers `submit` and draining its events and journal. The arbiter is put back
//! between rounds, outside the timing, so that every round meets the same load.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use csb_conflict::{Arbiter, Contender, Policy, Ruling};
use csb_envelope::{Did, Instruction, InstructionId, Level, Scopes, Timestamp};

criterion_group!(benches, rulings);
criterion_main!(benches);

const LIVE: u64 = 100_000;
const NOW: Timestamp = Timestamp::from_secs(1_800_000_000);

fn rulings(criterion: &mut Criterion) {
    let admitted = |ruling: &Ruling| matches!(ruling, Ruling::Admitted { .. });
    let lost = |ruling: &Ruling| matches!(ruling, Ruling::Lost { .. });
    let pending = |ruling: &Ruling| matches!(ruling, Ruling::Pending { .. });
    type Case = (
        &'static str,
        u64,
        &'static str,
        &'static str,
        u8,
        fn(&Ruling) -> bool,
    );
    let cases: [Case; 6] = [
        // Name, resources, the incumbents' action, the newcomer's action and grants, the outcome.
        ("overlap", LIVE, "continue", "update", 2, admitted),
        ("wins", LIVE, "continue", "stop", 1, admitted),
        ("loses", LIVE, "continue", "stop", 3, lost),
        ("escalates", LIVE, "continue", "stop", 2, pending),
        ("one_resource/overlap", 1, "update", "update", 2, admitted),
        ("one_resource/loses", 1, "continue", "stop", 3, lost),
    ];
    // With the default limit, all but the first escalations would only be queued.
    let policy: Policy = r#"{"limits": {"max_sources": 100000000}}"#.parse().unwrap();
    for (name, resources, standing, action, grants, expected) in cases {
        let incumbent = |n: u64| contender(&format!("a{}", n % 100), n, n % resources, standing, 2);
        let executor = "did:csb:home:agent:exec".parse().unwrap();
        let mut arbiter = Arbiter::new(executor, policy.clone()).with_journal();
        for n in 0..LIVE {
            let _admitted = rule(&mut arbiter, incumbent(n).1);
        }
        let mut round = 0;
        criterion.bench_function(&format!("ruling/{name}"), |bencher| {
            bencher.iter_custom(|rounds| {
                let mut spent = Duration::ZERO;
                for _ in 0..rounds {
                    round += 1;
                    // A prime stride, so that no round finds its rows in the cache from the last.
                    let n = round * 7919 % LIVE;
                    // A new sender each time is in no cooldown.
                    let sender = format!("b{round}");
                    let (id, newcomer) = contender(&sender, round, n % resources, action, grants);
                    let start = Instant::now();
                    let ruling = rule(&mut arbiter, newcomer);
                    let as_expected = expected(&ruling);
                    drop(ruling);
                    spent += start.elapsed();
                    assert!(as_expected);
                    arbiter.withdraw(id, NOW);
                    let (id, incumbent) = incumbent(n);
                    if arbiter.standing(id).is_none() {
                        let _admitted = rule(&mut arbiter, incumbent);
                    }
                    drain(&mut arbiter);
                }
                spent
            });
        });
        assert_eq!(arbiter.live().len() as u64, LIVE);
    }
}

fn rule(arbiter: &mut Arbiter, contender: Contender) -> Ruling {
    let ruling = arbiter.submit(contender, NOW).unwrap();
    drain(arbiter);
    ruling
}

fn drain(arbiter: &mut Arbiter) {
    while black_box(arbiter.poll_event()).is_some() {}
    black_box(arbiter.take_changes());
}

fn contender(
    sender: &str,
    jti: u64,
    resource: u64,
    action: &str,
    grants: u8,
) -> (InstructionId, Contender) {
    let origin: Did = "did:csb:home:origin:yilan".parse().unwrap();
    let sender: Did = format!("did:csb:home:agent:{sender}").parse().unwrap();
    let id = InstructionId::new(&sender, &jti.to_string());
    let instruction = Instruction::new(&format!("jobs/{resource}"), action).unwrap();
    let principals = [origin.clone(), sender.clone()];
    let expiry = NOW + Duration::from_secs(600);
    let contender = Contender::new(id, sender, origin, Level::Execute, instruction, expiry)
        .with_grants(grants)
        .with_scopes(Scopes::new(["jobs"]).unwrap())
        .with_principals(principals);
    (id, contender)
}
