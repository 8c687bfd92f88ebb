//! Counts a trail's amounts again, with the executor's own counters.
//!
//! A budget is shared with delegations that a bundle does not show. Wherever the trail leaves a
//! doubt this counts less than the executor did, so a total that is passed here was passed.

use std::time::Duration;

use csb_envelope::Timestamp;
use csb_sig::rules::{Budgets, Charge, SpentAt};

use crate::{AuditId, Error, Leaf};

/// An executor dates anew what a clock has spent that was further ahead than this.
const CLOCK_SPREAD: Duration = Duration::from_secs(60);

/// One instruction's place among those that asked for an amount.
#[derive(Clone, Copy)]
pub(super) struct Ticket(usize);

#[derive(Default)]
pub(super) struct Spending {
    requests: Vec<Request>,
    steps: Vec<Step>,
}

struct Request {
    charges: Vec<Charge>,
    /// Where its windows ended when it was checked.
    counted_at: Timestamp,
    admitted: Option<AuditId>,
    spent_at: Option<SpentAt>,
}

struct Step {
    record: AuditId,
    at: Timestamp,
    ticket: Ticket,
    change: Change,
}

enum Change {
    Hold,
    Spend,
    GiveBack,
}

impl Spending {
    /// The executor checks `charges` once, on arrival, against windows that end at `counted_at`.
    pub(super) fn ask(&mut self, leaf: &Leaf, counted_at: Timestamp, charges: &[Charge]) -> Ticket {
        let ticket = Ticket(self.requests.len());
        self.requests.push(Request {
            charges: charges.into(),
            counted_at,
            admitted: None,
            spent_at: None,
        });
        self.note(leaf, ticket, Change::Hold);
        ticket
    }

    pub(super) fn admit(&mut self, ticket: Ticket, leaf: &Leaf) {
        if let Some(request) = self.requests.get_mut(ticket.0) {
            request.admitted = Some(leaf.id());
        }
        self.note(leaf, ticket, Change::Spend);
    }

    pub(super) fn give_back(&mut self, ticket: Ticket, leaf: &Leaf) {
        self.note(leaf, ticket, Change::GiveBack);
    }

    fn note(&mut self, leaf: &Leaf, ticket: Ticket, change: Change) {
        self.steps.push(Step {
            record: leaf.id(),
            at: leaf.at(),
            ticket,
            change,
        });
    }

    /// Fails at the first admission that did not fit, among those that arrived before `until`.
    pub(super) fn check(mut self, until: Option<AuditId>) -> Result<(), Error> {
        let mut budgets = Budgets::new();
        // A counter dates its spending only once it has met a window, which a renewal can add.
        for request in &self.requests {
            budgets.hold(&request.charges);
            budgets.release(&request.charges);
        }
        let dates = earliest_dates(&self.steps);
        let known = |(step, _): &(&Step, _)| until.is_none_or(|until| step.record < until);
        for (step, date) in self.steps.iter().zip(dates).take_while(known) {
            // The end of one that was never admitted may be withheld, so its hold is not counted.
            let request = self.requests.get_mut(step.ticket.0);
            let Some((admitted, request)) = request.and_then(|it| Some((it.admitted?, it))) else {
                continue;
            };
            let charges = &request.charges;
            match step.change {
                Change::Hold => {
                    budgets
                        .check(charges, request.counted_at)
                        .map_err(|refusal| {
                            let fault = format!(
                                "admits an instruction past a budget: {}",
                                refusal.reason()
                            );
                            Error::damaged(admitted, fault)
                        })?;
                    budgets.hold(charges);
                }
                Change::Spend => {
                    budgets.release(charges);
                    request.spent_at = Some(budgets.spend(charges, date));
                }
                Change::GiveBack => {
                    if let Some(spent_at) = request.spent_at {
                        budgets.refund(charges, spent_at);
                    }
                }
            }
        }
        Ok(())
    }
}

/// For each step, a date that the executor's own is not before. The dates never go back.
fn earliest_dates(steps: &[Step]) -> Vec<Timestamp> {
    let mut floor = Timestamp::MAX;
    let backwards = Vec::from_iter(steps.iter().rev().map(|step| {
        floor = floor.min(step.at);
        (step.at <= floor + CLOCK_SPREAD).then_some(floor)
    }));
    let mut date = Timestamp::default();
    let forwards = backwards.into_iter().rev().map(|own| {
        date = own.unwrap_or(date);
        date
    });
    forwards.collect()
}
