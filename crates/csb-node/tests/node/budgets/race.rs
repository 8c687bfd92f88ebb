//! Eight processes race on one budget, and are killed at random.
#![cfg(unix)]

mod racer;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use csb_envelope::{Code, InstructionId};
use csb_mem::{AuditId, EventKind};
use csb_node::{Builder, ManualClock, Node};
use csb_sig::rules::{Amount, Approvers, Budget};
use csb_sig::{Chain, Constraints};
use csb_store::Checks;
use tempfile::TempDir;

use self::racer::{Job, Line, Racer, run_racer};
use super::staff::{Dice, ask, delegate, member, terms_at};
use crate::refunds::refund_rule;
use crate::world::{EXECUTOR, START, admitted, events, refused, secs};

const RACERS: usize = 8;

/// In billionths, as every sum here is.
const TOTAL: u64 = 80_500_000_001;

/// A round goes on until the budget has refused so many, and so many racers were killed.
const REFUSALS: usize = 40;
const KILLS: usize = 20;

#[test]
#[ignore = "run by .ci/crashes"]
fn killed_processes_never_overspend_on_sqlite() {
    race(|_| {});
}

#[cfg(feature = "postgres")]
mod postgres {
    #[test]
    #[ignore = "needs .ci/postgres"]
    fn killed_processes_never_overspend() {
        super::race(|home| {
            let name = home.file_name().unwrap().to_str().unwrap();
            let database = csb_node::Database::new()
                .with_url_env("CSB_TEST_POSTGRES_URL")
                .with_schema(&name.replace('.', "race").to_lowercase());
            super::builder()
                .move_to_postgres(home, &database, drop)
                .unwrap();
        });
    }
}

/// `CSB_RACE_SECONDS` says for how long new rounds begin, each on a new home.
fn race(prepare: fn(&Path)) {
    if let Ok(job) = env::var("CSB_RACER") {
        return run_racer(&serde_json::from_str(&job).unwrap());
    }
    let seconds = env::var("CSB_RACE_SECONDS").map_or(5, |text| text.parse().unwrap());
    let (end, mut counts) = (Instant::now() + secs(seconds), Counts::new());
    for seed in 1.. {
        round(prepare, seed, &mut counts);
        if Instant::now() >= end {
            break;
        }
    }
    println!("{counts:#?}");
    for name in [
        "kills in a call",
        "Admitted",
        "Pending",
        "Approval",
        "NotActed",
        "over_budget",
    ] {
        assert!(counts.contains_key(name), "never saw {name}");
    }
}

type Counts = BTreeMap<String, usize>;

fn count(counts: &mut Counts, name: &str) {
    *counts.entry(name.into()).or_default() += 1;
}

/// Time stands still, so that a busy machine makes no message stale.
fn builder() -> Builder {
    Node::builder().with_clock(ManualClock::new(START))
}

fn number(billionths: u64) -> f64 {
    format!("{billionths}e-9").parse().unwrap()
}

/// A home where a lead has the budget, and shares it with a sub-agent for each racer.
fn open_shop(home: &Path) -> Chain {
    let node = builder().create(home, EXECUTOR).unwrap();
    let staff: Vec<_> = (0..2 + RACERS).map(|it| member("home", it)).collect();
    for member in &staff {
        node.pin(&member.document()).unwrap();
    }
    let policy = Constraints::new()
        .with_rule(refund_rule(1))
        .with_rule(refund_rule(100).with_approval(Approvers::new()))
        .with_budget("refunds", Budget::new(number(TOTAL)));
    let root = delegate(
        &Chain::new(),
        &staff[0],
        &terms_at(&node, &staff[1], policy),
        START,
    );
    for (racer, holder) in staff[2..].iter().enumerate() {
        let chain = delegate(
            &root,
            &staff[1],
            &terms_at(&node, holder, Constraints::new()),
            START,
        );
        fs::write(home.join(format!("chain-{racer}")), chain.to_string()).unwrap();
    }
    root
}

fn round(prepare: fn(&Path), seed: u64, counts: &mut Counts) {
    let home = TempDir::new().unwrap();
    let root = open_shop(home.path());
    prepare(home.path());

    let ((progress, heard), mut dice) = (channel(), Dice(seed));
    let job = |racer| Job {
        home: home.path().to_str().unwrap().into(),
        racer,
        seed,
        turn: 0,
    };
    let mut racers: Vec<_> = (0..RACERS)
        .map(|racer| Racer::start(job(racer), progress.clone()))
        .collect();
    let (mut runs, mut refusals) = (Vec::new(), 0);
    while refusals < REFUSALS || runs.len() < KILLS {
        // It kills whoever spoke last or, to be sure of hitting the one with the lock, all.
        let mut victim = 0;
        for _ in 0..=dice.below(40) {
            let (racer, is_over_budget) = heard.recv_timeout(secs(120)).unwrap();
            (victim, refusals) = (racer, refusals + usize::from(is_over_budget));
        }
        thread::sleep(Duration::from_micros(dice.below(8000).try_into().unwrap()));
        let victims = match dice.below(8) {
            0 => &mut racers[..],
            _ => &mut racers[victim..=victim],
        };
        victims
            .iter_mut()
            .for_each(|racer| racer.child.kill().unwrap());
        for racer in victims {
            runs.push(racer.kill(counts));
            *racer = Racer::start(racer.job.clone(), progress.clone());
        }
        refusals += heard
            .try_iter()
            .filter(|(_, is_over_budget)| *is_over_budget)
            .count();
    }
    runs.extend(racers.iter_mut().map(|racer| racer.kill(counts)));

    let node = builder().open(&home).unwrap();
    node.ledger().audit(&Checks::new()).unwrap();
    let (spent, held) = replay_ledger(&node, counts);
    check_what_was_told(&node, &runs, counts);
    let balance = &node.budgets().of(&root).unwrap()[0];
    let exactly = |sum| Amount::from_number(number(sum)).unwrap();
    assert_eq!(
        (balance.spent(), balance.held()),
        (exactly(spent), exactly(held))
    );

    // What is left can be spent to the last billionth, and no more.
    let (lead, mut left) = (member("home", 1), TOTAL - spent - held);
    while left > 0 {
        let amount = left.min(1_000_000_000);
        admitted(&ask(&node, &lead, &root, &left.to_string(), number(amount)));
        left -= amount;
    }
    refused(&ask(&node, &lead, &root, "more", 1e-9), Code::OverBudget);
    count(counts, "rounds");
}

/// Checks that no record passes the total, and that none refuses what fitted. Returns the spent and the held.
fn replay_ledger(node: &Node, counts: &mut Counts) -> (u64, u64) {
    let (mut spent, mut held) = (HashMap::new(), HashMap::new());
    let sum = |amounts: &HashMap<InstructionId, u64>| amounts.values().sum::<u64>();
    for event in events(node) {
        let Some(id) = event.instruction_id else {
            continue;
        };
        let amount = || {
            let amount = event.instruction.as_ref().unwrap().arg("amount").unwrap();
            let digits = format!("{:.9}", amount.as_f64().unwrap()).replace('.', "");
            digits.parse::<u64>().unwrap()
        };
        match (event.kind, event.text("code")) {
            (EventKind::Pending, _) => assert_eq!(held.insert(id, amount()), None),
            (EventKind::Admitted, _) => {
                assert_eq!(held.remove(&id).is_some(), amount() > 1_000_000_000);
                assert_eq!(spent.insert(id, amount()), None, "{id} ran twice");
            }
            (EventKind::NotActed, _) => assert!(spent.remove(&id).is_some()),
            (EventKind::Refused, Some("declined")) => assert!(held.remove(&id).is_some()),
            (EventKind::Refused, Some("over_budget")) => {
                assert!(sum(&spent) + sum(&held) + amount() > TOTAL)
            }
            (EventKind::Approval | EventKind::Duplicate, _) => {}
            _ => panic!("{event:?}"),
        }
        assert!(sum(&spent) + sum(&held) <= TOTAL, "overspent by {event:?}");
        count(
            counts,
            event.text("code").unwrap_or(&format!("{:?}", event.kind)),
        );
    }
    (sum(&spent), sum(&held))
}

/// The ledger has all that a racer was told, and nothing else but what a kill cut off.
fn check_what_was_told(node: &Node, runs: &[Vec<Line>], counts: &mut Counts) {
    let records = node.ledger().records(AuditId::new(1), usize::MAX).unwrap();
    let mut untold: HashMap<_, _> = (records.iter())
        .map(|it| (it.leaf().id(), it.event().unwrap().unwrap()))
        .filter(|(_, it)| {
            matches!(
                it.kind,
                EventKind::Admitted | EventKind::Pending | EventKind::NotActed
            )
        })
        .collect();
    let mut may_run: HashMap<_, &u64> = HashMap::new();
    for line in runs.iter().flatten() {
        match line {
            Line::Told {
                id,
                kind,
                record,
                amount,
            } => {
                let event = untold
                    .remove(record)
                    .unwrap_or_else(|| panic!("lost {line:?}"));
                assert_eq!((event.kind, event.instruction_id), (*kind, Some(*id)));
                may_run.extend((*kind == EventKind::Admitted).then_some((id, amount)));
            }
            Line::Calling {
                id,
                gives_back: true,
                ..
            } => _ = may_run.remove(id),
            _ => {}
        }
    }
    assert!(may_run.into_values().sum::<u64>() <= TOTAL);
    let cut_off: HashSet<_> = (runs.iter())
        .filter_map(|lines| match lines.last()? {
            Line::Calling { id, .. } => Some(*id),
            _ => None,
        })
        .collect();
    for event in untold.values() {
        assert!(
            cut_off.contains(&event.instruction_id.unwrap()),
            "{event:?}"
        );
        count(counts, "kills between a commit and its answer");
    }
}
