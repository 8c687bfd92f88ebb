//! What rules ask of an instruction here: those of its grants, and the executor's own.

use csb_envelope::json::{Object, Value};
use csb_envelope::{
    Code, Did, Digest, Domain, Envelope, Instruction, MESSAGE_BYTES_CEILING, McpCall, Refusal,
    Timestamp,
};
use csb_mem::Event;
use csb_sig::KeyRef;
use csb_sig::rules::{Allowance, Balance, Quorum, RuleSource};
use serde_json::json;

use crate::config::own_rules::is_named;
use crate::engine::standing::Localised;
use crate::engine::state::State;
use crate::engine::state::delegation::Delegation;
use crate::engine::state::duties::{Approvals, Spending};
use crate::engine::state::task::Task;

/// The facts about its rules that only the first record of an instruction holds.
pub(super) struct RulesRecord {
    /// The last grant's digest, since a renewal has the same id and may have other rules.
    grant: Option<Digest>,
    /// The time by which budgets were counted, if the clock has gone back.
    counted_at: Option<Timestamp>,
    /// For an MCP call, the number of each grant's deciding rule, which its abridged arguments do not show.
    deciding: Vec<usize>,
    own: Vec<Value>,
}

impl RulesRecord {
    pub(super) fn add_to(&self, event: Event) -> Event {
        event
            .with("grant", self.grant.map(|digest| digest.to_string()))
            .with(
                "deciding_rules",
                (!self.deciding.is_empty()).then(|| self.deciding.clone()),
            )
            .with("counted_at", self.counted_at.map(Timestamp::as_millis))
            .with(
                "own_rules",
                (!self.own.is_empty()).then(|| self.own.clone()),
            )
    }
}

impl State {
    /// Adds what the executor's own rules ask of an instruction that comes from or through `domains`.
    ///
    /// One that is `only_noted` must pass them. It takes nothing from their budgets and awaits nobody, or
    /// a domain that may run nothing here could use those up.
    pub(super) fn add_own_rules(
        &self,
        allowance: &mut Allowance,
        instruction: Option<&Instruction>,
        (principals, domains): (&[Did], &[Domain]),
        only_noted: bool,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        if self.config.policy.is_empty() {
            return Ok(());
        }
        let origins = || self.origins(now);
        let is_involved = |partner: &Domain| domains.iter().any(|domain| is_named(domain, partner));
        for (source, rules) in self.config.policy.all() {
            if !matches!(&source, RuleSource::Partner(partner) if !is_involved(partner)) {
                allowance.add_own(
                    (&source, rules),
                    instruction,
                    principals,
                    (&self.did, &origins),
                )?;
            }
        }
        if only_noted {
            allowance.waive_own();
        }
        Ok(())
    }

    /// Checks that the budgets have room for `allowance`, and that enough of its approvers can count.
    pub(super) fn check_affordable(
        &self,
        allowance: &Allowance,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        self.check_attainable(allowance.quorums())?;
        self.budgets.check(allowance.charges(), self.latest(now))
    }

    fn check_attainable(&self, quorums: &[Quorum]) -> Result<(), Refusal> {
        quorums.iter().try_for_each(|quorum| {
            let attainable = quorum.check_attainable(|did| !self.is_blocked(did));
            attainable.map_err(|refusal| refusal.within(quorum.source()))
        })
    }

    fn is_blocked(&self, did: &Did) -> bool {
        self.check_blocks(std::slice::from_ref(did), &[]).is_err()
    }

    /// Checks that the executor's own rules still allow an open task. While it is pending they must
    /// also ask no more than it was taken on with, and it loses the approvals that no longer count.
    pub(super) fn review_duties(
        &self,
        fresh: &mut Localised,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let (mut own, only_noted, task) =
            (Allowance::default(), fresh.is_only_noted(), &mut fresh.task);
        let call = self.waiting_call(task);
        self.add_own_rules(
            &mut own,
            call.as_ref()
                .map(McpCall::instruction)
                .or(task.instruction.as_ref()),
            (task.principals(), &fresh.domains),
            only_noted,
            now,
        )?;
        if !task.phase().is_pending() {
            return Ok(());
        }
        if !is_covered(&own, task) {
            return Err(Refusal::new(
                Code::ConstraintViolation,
                "the executor's own rules have changed while it waited, and now ask more of it",
                "Send it again.",
            ));
        }
        if let Some(approvals) = &mut task.approvals {
            let counts = |key: &KeyRef| {
                !self.is_blocked(key.owner()) && !self.directory().is_discredited(key)
            };
            approvals.given.retain(counts);
            self.check_attainable(&approvals.quorums)?;
        }
        Ok(())
    }

    /// The whole of an MCP call that has yet to start, if the executor has rules to check it by.
    fn waiting_call(&self, task: &Task) -> Option<McpCall> {
        let is_needed = task.is_call() && !self.config.policy.is_empty();
        let message = is_needed.then(|| self.contents.get(task.id))??;
        let envelope = Envelope::parse_up_to(MESSAGE_BYTES_CEILING, message.as_bytes());
        envelope.ok()?.call().cloned()
    }

    /// What the first record of `task` must add to its tokens, for an auditor to reach `allowance` again.
    pub(super) fn rules_record(
        &self,
        allowance: &Allowance,
        task: &Task,
        now: Timestamp,
    ) -> RulesRecord {
        let latest = self.latest(now);
        RulesRecord {
            grant: task
                .grant()
                .filter(|_| !allowance.deciding_rules().is_empty()),
            counted_at: (latest > now && !allowance.charges().is_empty()).then_some(latest),
            deciding: (allowance.deciding_rules().iter())
                .filter(|(source, _)| task.is_call() && matches!(source, RuleSource::Grant(_)))
                .map(|(_, number)| *number)
                .collect(),
            own: self.own_deciding_rules(allowance),
        }
    }

    /// The executor's own deciding rules in full, with the budgets that they spend.
    fn own_deciding_rules(&self, allowance: &Allowance) -> Vec<Value> {
        let entries = self.config.policy.all().filter_map(|(source, rules)| {
            let (_, number) = (allowance.deciding_rules().iter()).find(|(own, _)| *own == source)?;
            let claim = rules.as_json();
            let rule = claim.get("rules")?.get(number - 1)?;
            let charges = allowance.charges().iter().filter(|it| *it.source() == source);
            let budgets = Object::from_iter(charges.filter_map(|charge| {
                let budget = claim.get("budgets")?.get(charge.budget())?;
                Some((charge.budget().into(), budget.clone()))
            }));
            let quorum = allowance.quorums().iter().find(|it| *it.source() == source);
            Some(json!({"source": source, "number": number, "rule": rule, "budgets": budgets, "quorum": quorum}))
        });
        entries.collect()
    }

    /// How the executor's own budgets stand.
    pub(crate) fn own_balances(&self, now: Timestamp) -> Vec<Balance> {
        let all = self.config.policy.all();
        all.flat_map(|(source, rules)| self.balances(&source, rules, now))
            .collect()
    }

    /// How the budgets of the grant `known` stand, if this executor counts any.
    pub(crate) fn balances_of(&self, known: &Delegation, now: Timestamp) -> Vec<Balance> {
        self.balances(
            &RuleSource::Grant(known.reference()),
            known.grant().constraints(),
            now,
        )
    }

    pub(crate) fn balances(
        &self,
        source: &RuleSource,
        rules: &csb_sig::Constraints,
        now: Timestamp,
    ) -> Vec<Balance> {
        let here = rules
            .budgets()
            .filter(|(_, _, at)| at.is_none_or(|at| *at == self.did));
        here.map(|(name, limit, _)| self.budgets.balance(source, name, limit, self.latest(now)))
            .collect()
    }
}

/// Whether `task` already holds each charge of `allowance`, and awaits or has each of its quorums.
fn is_covered(allowance: &Allowance, task: &Task) -> bool {
    let held = task.charges();
    let awaited = task.approvals.as_ref().map_or(&[][..], |it| &it.quorums);
    let holds = |charge: &csb_sig::rules::Charge| {
        (held.iter()).any(|own| {
            own.shares_counter_with(charge)
                && own.amount() >= charge.amount()
                && own.limit().is_within(charge.limit())
        })
    };
    let awaits = |quorum: &Quorum| {
        let is_as_strict = |own: &Quorum| {
            own.need() >= quorum.need()
                && own
                    .approvers()
                    .all(|did| quorum.approvers().any(|it| it == did))
        };
        awaited.iter().any(is_as_strict)
    };
    allowance.charges().iter().all(holds)
        && allowance.quorums().iter().all(awaits)
        && (task.withholds_text || !allowance.withholds_text())
}

impl Task {
    /// Takes on what `allowance` asks. `invocation` gives the hash that approvals must name.
    pub(super) fn take_on(&mut self, allowance: &Allowance, invocation: impl FnOnce() -> Digest) {
        self.instruction =
            (self.instruction.as_ref()).map(|it| allowance.instruction_to_record(it));
        self.withholds_text = allowance.withholds_text();
        self.has_plain_conditions = allowance.has_plain_conditions();
        self.spending = (!allowance.charges().is_empty()).then(|| Spending {
            charges: allowance.charges().into(),
            spent_at: None,
        });
        self.approvals = (!allowance.quorums().is_empty()).then(|| {
            Box::new(Approvals {
                quorums: allowance.quorums().into(),
                invocation: invocation(),
                given: Vec::new(),
                arrival: None,
            })
        });
    }
}
