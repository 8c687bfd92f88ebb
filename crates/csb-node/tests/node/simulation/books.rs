//! Rules, budgets and approvals as a list of refunds in whole cents, with nothing summed in advance.

use std::collections::BTreeSet;
use std::time::Duration;

use csb_envelope::{InstructionId, Timestamp};

#[derive(Default)]
pub(super) struct Books {
    pub(super) grants: Vec<Grant>,
    pub(super) refunds: Vec<Refund>,
    pub(super) seen: BTreeSet<&'static str>,
}

#[derive(Clone)]
pub(super) struct Grant {
    /// Its grants, root first and itself last. The holder of the nth is the nth of the staff.
    pub(super) path: Vec<usize>,
    /// The grant whose id it has.
    pub(super) counter: usize,
    pub(super) expires_at: Timestamp,
    pub(super) policy: Policy,
}

/// Up to `free` whole units, or up to `most` with the approval of `need` of `from`.
#[derive(Clone)]
pub(super) struct Policy {
    pub(super) free: u32,
    pub(super) most: u32,
    pub(super) from: Vec<usize>,
    pub(super) need: usize,
    pub(super) budget: Option<(u32, Option<Duration>)>,
}

#[derive(Debug)]
pub(super) struct Refund {
    pub(super) id: InstructionId,
    pub(super) jti: String,
    pub(super) grant: usize,
    pub(super) cents: u32,
    pub(super) expires_at: Timestamp,
    pub(super) approved_by: BTreeSet<usize>,
    pub(super) stage: Stage,
    pub(super) is_reported: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Waiting,
    Admitted(Timestamp),
    Void,
}

impl Books {
    fn chain(&self, refund: &Refund) -> Vec<&Grant> {
        let path = &self.grants[refund.grant].path;
        path.iter().map(|at| &self.grants[*at]).collect()
    }

    /// Each grant that asks for approval of `refund`, with those whose approval counts there.
    fn quorums(&self, refund: &Refund) -> Vec<(&Policy, BTreeSet<usize>)> {
        let chain = self.chain(refund);
        let asking = chain
            .iter()
            .filter(|it| refund.cents > it.policy.free * 100);
        asking
            .map(|grant| {
                let (holders, from) = (grant.path.len()..=chain.len(), grant.policy.from.iter());
                (
                    &grant.policy,
                    from.copied().filter(|it| !holders.contains(it)).collect(),
                )
            })
            .collect()
    }

    pub(super) fn named(&self, refund: &Refund) -> Vec<usize> {
        self.quorums(refund)
            .iter()
            .flat_map(|(policy, _)| policy.from.clone())
            .collect()
    }

    fn sum(&self, counter: usize, counts: impl Fn(Stage) -> bool) -> u32 {
        let is_charged = |refund| self.chain(refund).iter().any(|it| it.counter == counter);
        let counted = self
            .refunds
            .iter()
            .filter(|it| counts(it.stage) && is_charged(it));
        counted.map(|it| it.cents).sum()
    }

    /// What is spent in the window that ends `now`, and what is held.
    pub(super) fn taken(&self, counter: usize, now: Timestamp) -> (u32, u32) {
        let (_, per) = self.grants[counter].policy.budget.unwrap();
        let is_spent = |stage| matches!(stage, Stage::Admitted(at) if at <= now && per.is_none_or(|per| now < at + per));
        (
            self.sum(counter, is_spent),
            self.sum(counter, |stage| stage == Stage::Waiting),
        )
    }

    /// The one outcome that `refund` may have.
    pub(super) fn ask(&mut self, refund: Refund, now: Timestamp) -> &'static str {
        let first = self.refunds.iter().find(|it| it.id == refund.id);
        let (chain, quorums) = (self.chain(&refund), self.quorums(&refund));
        let is_too_much = |grant: &&Grant| refund.cents > grant.policy.most * 100;
        let is_full = |grant: &&&Grant| {
            grant.policy.budget.is_some_and(|(total, _)| {
                let (spent, held) = self.taken(grant.counter, now);
                spent + held + refund.cents > total
            })
        };
        let is_refilled = |grant: &&Grant| {
            let ever = self.sum(grant.counter, |stage| stage != Stage::Void);
            grant
                .policy
                .budget
                .is_some_and(|(total, _)| ever + refund.cents > total)
        };
        let (outcome, path) = if first.is_some_and(|it| it.stage != Stage::Void) {
            ("duplicate", "refund:duplicate")
        } else if chain.last().is_some_and(is_too_much) {
            ("constraint_violation", "rule:own")
        } else if chain.iter().any(is_too_much) {
            ("constraint_violation", "rule:parents")
        } else if quorums
            .iter()
            .any(|(policy, able)| able.len() < policy.need)
        {
            ("constraint_violation", "approval:unattainable")
        } else if let Some(full) = chain.iter().rfind(is_full) {
            let path = match full.policy.budget {
                _ if full.path.len() < chain.len() => "full:parents",
                _ if full.path.last() != Some(&full.counter) => "full:renewed",
                Some((_, Some(_))) => "full:window",
                _ => "full:for-good",
            };
            ("over_budget", path)
        } else if !quorums.is_empty() {
            ("pending", "refund:pending")
        } else if first.is_some_and(|it| it.is_reported) {
            ("admitted", "refund:retried")
        } else if chain.iter().any(is_refilled) {
            ("admitted", "refund:next-window")
        } else {
            ("admitted", "refund:admitted")
        };
        self.seen.insert(path);
        if matches!(outcome, "pending" | "admitted") {
            self.refunds.retain(|it| it.id != refund.id);
            self.refunds.push(refund);
            self.admit_if_approved(self.refunds.len() - 1, now);
        }
        outcome
    }

    fn admit_if_approved(&mut self, at: usize, now: Timestamp) -> bool {
        let refund = &self.refunds[at];
        let is_met = |(policy, able): &(&Policy, BTreeSet<usize>)| {
            able.intersection(&refund.approved_by).count() >= policy.need
        };
        if !self.quorums(refund).iter().all(is_met) {
            return false;
        }
        self.refunds[at].stage = Stage::Admitted(now);
        // The fullest window ends at an admission, and no approval checks the budget again.
        for grant in self.chain(&self.refunds[at]) {
            if let Some((total, _)) = grant.policy.budget {
                assert!(self.taken(grant.counter, now).0 <= total);
            }
        }
        true
    }

    /// Whether the answer counts.
    pub(super) fn answer(
        &mut self,
        at: usize,
        approver: usize,
        approves: bool,
        now: Timestamp,
    ) -> bool {
        let refund = &self.refunds[at];
        let counts = match approves {
            true => self
                .quorums(refund)
                .iter()
                .any(|(_, able)| able.contains(&approver)),
            false => self.named(refund).contains(&approver),
        };
        let path = if !counts {
            "approval:not-counted"
        } else if !approves {
            self.refunds[at].stage = Stage::Void;
            "approval:declined"
        } else if !self.refunds[at].approved_by.insert(approver) {
            "approval:repeated"
        } else if !self.admit_if_approved(at, now) {
            "approval:too-few"
        } else if self.refunds[at].approved_by.len() > 1 {
            "approval:several"
        } else {
            "approval:one"
        };
        self.seen.insert(path);
        counts
    }

    pub(super) fn report(&mut self, at: usize, has_acted: bool) {
        self.refunds[at].is_reported = true;
        if !has_acted {
            self.refunds[at].stage = Stage::Void;
        }
        self.seen.insert(if has_acted {
            "refund:failed"
        } else {
            "refund:not-acted"
        });
    }

    /// What waits past its time is refused, and a clock that comes back does not undo that.
    pub(super) fn expire(&mut self, now: Timestamp) {
        for refund in &mut self.refunds {
            if refund.stage == Stage::Waiting && refund.expires_at <= now {
                refund.stage = Stage::Void;
                self.seen.insert("approval:expired");
            }
        }
    }
}
