//! What the deciding rules of a chain, and any of the executor's own, ask of the executor.

use std::fmt;
use std::sync::Arc;

use csb_envelope::{Code, DelegationRef, Did, Domain, Instruction, Quoted, Refusal};
use serde::{Deserialize, Serialize};

use super::compared::Compared;
use super::rule_set::{Asked, RuleSet, violation};
use super::{Amount, Limit, Quorum};
use crate::{Chain, Constraints, Grant};

/// Who set some rules, and so whose budgets they spend.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RuleSource {
    /// The issuer of this grant.
    Grant(DelegationRef),
    /// The executor's operator, for everyone.
    Executor,
    /// The executor's operator, for this partner domain.
    Partner(Domain),
}

impl fmt::Display for RuleSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Grant(name) => write!(f, "the grant {}", Quoted::new(name.id())),
            Self::Executor => f.write_str("the executor's own rules"),
            Self::Partner(domain) => write!(f, "the executor's rules for {domain}"),
        }
    }
}

/// An amount that an instruction takes from one budget.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Charge {
    pub(super) source: RuleSource,
    pub(super) budget: Arc<str>,
    pub(super) amount: Amount,
    #[serde(flatten)]
    pub(super) limit: Limit,
}

impl Charge {
    /// Whose budget it is.
    pub fn source(&self) -> &RuleSource {
        &self.source
    }

    /// The budget's name.
    pub fn budget(&self) -> &str {
        &self.budget
    }

    /// How much is taken.
    pub fn amount(&self) -> Amount {
        self.amount
    }

    /// How much the budget has in all.
    pub fn limit(&self) -> Limit {
        self.limit
    }

    /// Whether both are counted together.
    pub fn shares_counter_with(&self, other: &Self) -> bool {
        self.budget == other.budget && self.source == other.source
    }
}

/// The terms on which rules allow an instruction. It may run only once its
/// [`charges`](Self::charges) are made and its [`quorums`](Self::quorums) are met.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Allowance {
    deciding: Vec<(RuleSource, usize)>,
    charges: Vec<Charge>,
    quorums: Vec<Quorum>,
    withholds_text: bool,
    has_plain_conditions: bool,
    /// Empty unless the instruction is confidential.
    compared: Compared,
}

/// The principals that one set of rules stands between.
struct Parties<'a> {
    executor: &'a Did,
    /// Whether the rules are the executor's own, whose budgets need no `at`.
    are_own: bool,
    /// The rule that decided, by the record of an abridged instruction.
    recorded: Option<usize>,
    /// Who approves if a rule names nobody.
    setters: &'a dyn Fn() -> Vec<Did>,
    /// Whether an approver does not count, given whether the rule names it.
    is_barred: &'a dyn Fn(&Did, bool) -> bool,
}

impl Allowance {
    pub(crate) fn of_chain(
        chain: &Chain,
        instruction: Option<&Instruction>,
        executor: &Did,
        recorded: &[usize],
    ) -> Result<Self, Refusal> {
        let mut allowance = Self::default();
        if (chain.grants().iter()).all(|grant| grant.constraints().is_empty()) {
            return Ok(allowance);
        }
        let mut from_here = chain.grants();
        let mut issuer = chain.grants().first().map(Grant::grantor);
        with_asked(instruction, |asked| {
            chain.each(|grant| {
                let (setter, holders) = (issuer.unwrap_or(grant.grantor()), from_here);
                let parties = Parties {
                    executor,
                    are_own: false,
                    recorded: recorded.get(allowance.deciding.len()).copied(),
                    setters: &|| vec![setter.clone()],
                    is_barred: &|did, _| holders.iter().any(|grant| grant.holder() == did),
                };
                let source = || RuleSource::Grant(grant.name_under(setter));
                allowance.add(grant.constraints(), source, asked, &parties)?;
                (issuer, from_here) = (Some(grant.holder()), holders.get(1..).unwrap_or_default());
                Ok(())
            })
        })?;
        Ok(allowance)
    }

    /// Applies an executor's own `rules` too.
    ///
    /// `principals` are those of the chain, Origin first. `origins` approve where a rule names
    /// nobody. No holder counts, and a sender that a rule names does not count either.
    pub fn add_own(
        &mut self,
        (source, rules): (&RuleSource, &Constraints),
        instruction: Option<&Instruction>,
        principals: &[Did],
        (executor, origins): (&Did, &dyn Fn() -> Vec<Did>),
    ) -> Result<(), Refusal> {
        let holders = principals.get(1..).unwrap_or_default();
        let parties = Parties {
            executor,
            are_own: true,
            recorded: None,
            setters: origins,
            is_barred: &|did, is_named| {
                holders.contains(did) || (is_named && principals.last() == Some(did))
            },
        };
        with_asked(instruction, |asked| {
            self.add(rules, || source.clone(), asked, &parties)
        })
        .map_err(|refusal| refusal.within(source))
    }

    /// Drops the charges and quorums of the executor's own rules, for an instruction that will run nothing.
    pub fn waive_own(&mut self) {
        let is_of_grant = |source: &RuleSource| matches!(source, RuleSource::Grant(_));
        self.deciding.retain(|(source, _)| is_of_grant(source));
        self.charges.retain(|charge| is_of_grant(&charge.source));
        self.quorums.retain(|quorum| is_of_grant(&quorum.source));
    }

    /// Checks `constraints` as [`Constraints::check`] does.
    pub(crate) fn check_alone(
        constraints: &Constraints,
        instruction: Option<&Instruction>,
    ) -> Result<(), Refusal> {
        if constraints.is_empty() {
            return Ok(());
        }
        match with_asked(instruction, |asked| valid(constraints)?.decide(asked, None))? {
            Some((number, rule)) if !rule.spends.is_empty() || rule.approval.is_some() => {
                Err(needs_state(format_args!("rule {number}")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn may_allow(constraints: &Constraints, instruction: &Instruction) -> bool {
        let any_args = instruction.abridged_to(&Default::default());
        constraints.is_empty()
            || with_asked(Some(&any_args), |asked| {
                valid(constraints)?.decide(asked, None)
            })
            .is_ok()
    }

    fn add(
        &mut self,
        constraints: &Constraints,
        source: impl FnOnce() -> RuleSource,
        asked: Option<&Asked<'_>>,
        parties: &Parties<'_>,
    ) -> Result<(), Refusal> {
        if constraints.is_empty() {
            return Ok(());
        }
        let set = valid(constraints)?;
        if !parties.are_own && set.budgets.iter().any(|budget| budget.at.is_none()) {
            return Err(violation(
                "a budget has no `at`, to say who counts it".into(),
            ));
        }
        let decided = set.decide(asked, parties.recorded)?;
        if asked.is_some_and(Asked::is_confidential) {
            set.note_compared(decided.map(|(_, rule)| rule), &mut self.compared);
        }
        let Some(((number, rule), asked)) = decided.zip(asked) else {
            self.has_plain_conditions = true;
            return Ok(());
        };
        let (source, in_rule) = (source(), |it: Refusal| {
            it.within(format_args!("rule {number}"))
        });
        for (budget, spend) in
            (rule.spends.iter()).filter_map(|(at, it)| Some((set.budgets.get(*at)?, it)))
        {
            if let Some(at) = budget.at.as_ref().filter(|at| *at != parties.executor) {
                let (name, here) = (Quoted::new(&budget.name), parties.executor);
                return Err(in_rule(violation(format!(
                    "the budget {name} is counted at {at}, not at {here}"
                ))));
            }
            self.add_charge(Charge {
                source: source.clone(),
                budget: budget.name.clone(),
                amount: spend.amount(asked).map_err(in_rule)?,
                limit: budget.limit,
            });
        }
        if let Some(approval) = &rule.approval {
            let from = approval.from.clone().unwrap_or_else(parties.setters);
            let barred =
                (from.iter()).filter(|did| (parties.is_barred)(did, approval.from.is_some()));
            let quorum = Quorum {
                source: source.clone(),
                barred: barred.cloned().collect(),
                from,
                need: approval.need,
            };
            quorum.check_attainable(|_| true).map_err(in_rule)?;
            self.quorums.push(quorum);
        }
        self.withholds_text |= !rule.passes_text;
        self.deciding.push((source, number));
        Ok(())
    }

    /// Two grants of a chain can share a counter. It is charged once, with the larger amount, and
    /// both their limits hold.
    fn add_charge(&mut self, mut charge: Charge) {
        for earlier in &mut self.charges {
            if earlier.shares_counter_with(&charge) {
                charge.amount = charge.amount.max(earlier.amount);
                earlier.amount = charge.amount;
            }
        }
        if !self.charges.contains(&charge) {
            self.charges.push(charge);
        }
    }

    /// The number, from 1, of the rule that decided in each set of rules. The root grant's is first.
    pub fn deciding_rules(&self) -> &[(RuleSource, usize)] {
        &self.deciding
    }

    /// What it takes from budgets: all of these, or none.
    pub fn charges(&self) -> &[Charge] {
        &self.charges
    }

    /// The approvals that it needs: all of these.
    pub fn quorums(&self) -> &[Quorum] {
        &self.quorums
    }

    /// Whether the host gets the instruction alone, because a deciding rule does not say `text`.
    pub fn withholds_text(&self) -> bool {
        self.withholds_text
    }

    /// Whether some of the constraints have no rules. They check the instruction, and say nothing of the text.
    pub fn has_plain_conditions(&self) -> bool {
        self.has_plain_conditions
    }

    /// The allowed `instruction` as records and notices may have it. A [confidential](Instruction::is_confidential)
    /// one keeps only the values that the deciding rules compare or spend, up to 8 KiB of each argument.
    pub fn instruction_to_record(&self, instruction: &Instruction) -> Instruction {
        match instruction.is_confidential() {
            true => self.compared.abridge(instruction),
            false => instruction.clone(),
        }
    }

    /// Checks that the instruction can run with no budget counted and no approval awaited.
    pub fn check_needs_no_state(&self) -> Result<(), Refusal> {
        let sources = self.charges.iter().map(Charge::source);
        match sources
            .chain(self.quorums.iter().map(Quorum::source))
            .next()
        {
            Some(source) => Err(needs_state(format_args!("the deciding rule of {source}"))),
            None => Ok(()),
        }
    }
}

fn with_asked<T>(
    instruction: Option<&Instruction>,
    check: impl FnOnce(Option<&Asked<'_>>) -> T,
) -> T {
    let args = instruction.map(Instruction::args_document);
    let asked = (instruction.zip(args.as_ref())).map(|(it, args)| Asked::new(it, args.root()));
    check(asked.as_ref())
}

/// Constraints with a mistake anywhere allow nothing.
fn valid(constraints: &Constraints) -> Result<&RuleSet, Refusal> {
    constraints.rule_set().map_err(|mistake| {
        Refusal::new(
            Code::ConstraintViolation,
            Refusal::from(mistake.clone()).reason(),
            "Have those limits written again, as `csb grant --policy` checks them.",
        )
    })
}

fn needs_state(rule: fmt::Arguments<'_>) -> Refusal {
    Refusal::new(
        Code::ConstraintViolation,
        format!("{rule} has `spend` or `approval`, and this check keeps no state"),
        "Send it to an executor that runs a csb node, which counts budgets and awaits approvals.",
    )
}
