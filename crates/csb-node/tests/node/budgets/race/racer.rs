//! One racer: this test's own program, run again with `CSB_RACER` set.
//!
//! It prints a line before and after each call, so the test knows what it was told and which call
//! a kill cut off.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::Sender;
use std::thread::{self, JoinHandle};
use std::{env, fs};

use csb_envelope::{Code, InstructionId};
use csb_mem::{AuditId, EventKind};
use csb_node::{Report, Status, Verdict};
use csb_sig::Chain;
use serde::{Deserialize, Serialize};

use super::{Counts, builder, count, number};
use crate::budgets::staff::{Dice, answer, ask, member};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) home: String,
    pub(super) racer: usize,
    pub(super) seed: u64,
    /// The turn to begin with, which a kill may have cut off.
    pub(super) turn: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Line {
    Calling {
        turn: u64,
        id: InstructionId,
        gives_back: bool,
    },
    Told {
        id: InstructionId,
        kind: EventKind,
        record: AuditId,
        amount: u64,
    },
    Returned {
        is_over_budget: bool,
    },
}

fn say(line: &Line) {
    println!("\n@{}", serde_json::to_string(line).unwrap());
}

pub(super) fn run_racer(job: &Job) {
    let node = builder().open(&job.home).unwrap();
    let chain = fs::read_to_string(format!("{}/chain-{}", job.home, job.racer)).unwrap();
    let chain: Chain = chain.parse().unwrap();
    let (owner, sender) = (member("home", 0), member("home", 2 + job.racer));
    for turn in job.turn.. {
        let jti = format!("{}-{}-{turn}", job.seed, job.racer);
        let id = InstructionId::new(sender.did(), &jti);
        let mut dice = Dice(jti.bytes().fold(0_u64, |sum, byte| {
            sum.wrapping_mul(257).wrapping_add(byte.into())
        }));
        let amount = 1 + u64::try_from(dice.below(1_400_000_000)).unwrap();
        let call = |gives_back| {
            say(&Line::Calling {
                turn,
                id,
                gives_back,
            })
        };
        let told = |kind, record| {
            say(&Line::Told {
                id,
                kind,
                record,
                amount,
            })
        };
        let tell = |verdict: &Verdict| match (verdict.status(), verdict.code()) {
            (Status::Admitted, _) => told(EventKind::Admitted, verdict.audit_id().unwrap()),
            (Status::Pending, _) => told(EventKind::Pending, verdict.audit_id().unwrap()),
            (Status::Duplicate, _) | (_, Some(Code::OverBudget | Code::Declined)) => {
                say(&Line::Returned {
                    is_over_budget: verdict.code() == Some(Code::OverBudget),
                });
            }
            _ => panic!("{verdict}"),
        };
        for _attempt in 0..2 {
            call(false);
            let mut verdict = ask(&node, &sender, &chain, &jti, number(amount));
            tell(&verdict);
            if verdict.status() == Status::Pending && dice.below(8) > 0 {
                call(false);
                answer(&node, &owner, id, dice.below(3) > 0).unwrap();
                verdict = node.recheck(id);
                tell(&verdict);
            }
            if verdict.admitted().is_none() || dice.below(4) > 0 {
                break;
            }
            call(true);
            let report = Report::not_acted("busy").for_attempt(verdict.audit_id().unwrap());
            told(EventKind::NotActed, node.finish(id, report).unwrap());
        }
    }
}

pub(super) struct Racer {
    pub(super) job: Job,
    pub(super) child: Child,
    lines: Option<JoinHandle<Vec<Line>>>,
}

impl Racer {
    /// `progress` hears of each line: whose it is, and whether it tells of a full budget.
    pub(super) fn start(job: Job, progress: Sender<(usize, bool)>) -> Self {
        let mut child = Command::new(env::current_exe().unwrap())
            .args([
                thread::current().name().unwrap(),
                "--exact",
                "--ignored",
                "--nocapture",
            ])
            .env("CSB_RACER", serde_json::to_string(&job).unwrap())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (output, racer) = (BufReader::new(child.stdout.take().unwrap()), job.racer);
        let lines = thread::spawn(move || {
            let parse = |text: String| serde_json::from_str(text.strip_prefix('@')?).ok();
            let tell = |line: &Line| {
                _ = progress.send((
                    racer,
                    matches!(
                        line,
                        Line::Returned {
                            is_over_budget: true
                        }
                    ),
                ))
            };
            output
                .lines()
                .map(Result::unwrap)
                .filter_map(parse)
                .inspect(tell)
                .collect()
        });
        Self {
            job,
            child,
            lines: Some(lines),
        }
    }

    /// Returns all that it printed.
    pub(super) fn kill(&mut self, counts: &mut Counts) -> Vec<Line> {
        self.child.kill().unwrap();
        assert_eq!(
            self.child.wait().unwrap().signal(),
            Some(9),
            "a racer failed"
        );
        let lines = self.lines.take().unwrap().join().unwrap();
        count(counts, "kills");
        if matches!(lines.last(), Some(Line::Calling { .. })) {
            count(counts, "kills in a call");
        }
        for line in &lines {
            if let Line::Calling { turn, .. } = line {
                self.job.turn = *turn;
            }
        }
        lines
    }
}

impl Drop for Racer {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
    }
}
