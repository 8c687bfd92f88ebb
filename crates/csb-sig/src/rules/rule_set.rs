//! The evaluator: which rule of one grant decides an instruction, and what that rule asks.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use csb_envelope::json::Raw;
use csb_envelope::{Code, Did, Instruction, Quoted, Refusal};

use super::compared::Compared;
use super::glob::has_gap;
use super::operators::{Absence, Cause, Fields, Miss, Operators, Subject, brief_list};
use super::spelling::fold;
use super::{Amount, Limit};

/// A grant's `constraints`, read once.
#[derive(Debug, Default)]
pub(crate) struct RuleSet {
    /// The constraints outside `rules`, as one more rule that every instruction must meet.
    pub(super) always: Option<Pattern>,
    pub(super) rules: Option<Box<[ReadRule]>>,
    pub(super) budgets: Box<[ReadBudget]>,
    /// The [folded](fold) name of each action that a rule names, sorted. `"*"` matches none of them.
    pub(super) named: Box<[String]>,
}

#[derive(Debug)]
pub(super) struct ReadRule {
    /// `None` for `"*"`.
    pub(super) actions: Option<Box<[Box<str>]>>,
    pub(super) pattern: Pattern,
    pub(super) passes_text: bool,
    /// Each with its budget's place in [`RuleSet::budgets`].
    pub(super) spends: Box<[(usize, Spend)]>,
    pub(super) approval: Option<ReadApproval>,
}

/// What an instruction must look like.
#[derive(Debug, Default)]
pub(super) struct Pattern {
    /// `None` passes any resource with no white space or control character.
    pub(super) resource: Option<Operators>,
    pub(super) action: Operators,
    pub(super) args: Fields,
}

#[derive(Debug)]
pub(super) enum Spend {
    Argument(Box<str>),
    Fixed(Amount),
}

#[derive(Debug)]
pub(super) struct ReadApproval {
    /// Distinct. `None` stands for whoever set the rule.
    pub(super) from: Option<Vec<Did>>,
    pub(super) need: usize,
}

#[derive(Debug)]
pub(super) struct ReadBudget {
    pub(super) name: Arc<str>,
    pub(super) limit: Limit,
    /// Only a grant that is yet to be signed, or the executor's own rules, may leave it out.
    pub(super) at: Option<Did>,
}

/// An instruction, with its arguments read once for all the grants of its chain.
pub(super) struct Asked<'a> {
    instruction: &'a Instruction,
    args: Vec<(Cow<'a, str>, Subject<'a>)>,
    /// Each argument's folded name and place, in that order. Only a rule that lets others pass needs it.
    by_fold: OnceCell<Vec<(String, usize)>>,
}

impl<'a> Asked<'a> {
    pub(super) fn new(instruction: &'a Instruction, args: Raw<'a>) -> Self {
        Self {
            instruction,
            args: Subject::members(args).collect(),
            by_fold: OnceCell::new(),
        }
    }

    pub(super) fn is_confidential(&self) -> bool {
        self.instruction.is_confidential()
    }

    fn absence(&self) -> Absence {
        match self.instruction.is_abridged() {
            true => Absence::NotRecorded,
            false => Absence::NotSent,
        }
    }

    fn args(&self) -> impl Iterator<Item = (Cow<'_, str>, Subject<'_>)> {
        (self.args.iter()).map(|(name, value)| (Cow::Borrowed(&**name), *value))
    }

    /// The arguments whose names fold to `folded`.
    fn args_like<'b>(
        &'b self,
        folded: &'b str,
    ) -> impl Iterator<Item = (Cow<'b, str>, Subject<'b>)> {
        let all = self.by_fold.get_or_init(|| {
            let mut all = Vec::from_iter(self.args.iter().map(|(name, _)| fold(name)).zip(0..));
            all.sort();
            all
        });
        let from_first = all
            .iter()
            .skip(all.partition_point(|(own, _)| **own < *folded));
        from_first
            .take_while(move |(own, _)| own == folded)
            .filter_map(|(_, place)| self.args.get(*place))
            .map(|(name, value)| (Cow::Borrowed(&**name), *value))
    }
}

impl RuleSet {
    pub(crate) fn budgets(&self) -> impl Iterator<Item = (&str, Limit, Option<&Did>)> {
        (self.budgets.iter()).map(|budget| (&*budget.name, budget.limit, budget.at.as_ref()))
    }

    /// The deciding rule and its number, from 1. `None` if there are no `rules` and the rest passes.
    ///
    /// What an abridged instruction has left may also pass an earlier rule, so its record says which was `recorded`.
    pub(super) fn decide(
        &self,
        asked: Option<&Asked<'_>>,
        recorded: Option<usize>,
    ) -> Result<Option<(usize, &ReadRule)>, Refusal> {
        let Some(asked) = asked else {
            let mut fields = self.always.iter().flat_map(Pattern::fields);
            return Err(violation(match fields.find(|(_, it)| !it.all.is_empty()) {
                Some((field, _)) => Miss::from(Cause::Missing).within(field).reason(false),
                None => "the invocation has no `instruction` for the rules to check".into(),
            }));
        };
        if let Some(always) = &self.always {
            always
                .check(asked)
                .map_err(|miss| violation(miss.reason(asked.is_confidential())))?;
        }
        let Some(rules) = &self.rules else {
            return Ok(None);
        };

        let action = asked.instruction.action();
        let (mut first_miss, mut is_unnamed, mut tried) = (None, None, 0);
        for (rule, number) in rules.iter().zip(1..) {
            let is_for_action = match &rule.actions {
                Some(actions) => actions.iter().any(|name| **name == *action),
                None => *is_unnamed
                    .get_or_insert_with(|| self.named.binary_search(&fold(action)).is_err()),
            };
            if is_for_action && recorded.is_none_or(|only| only == number) {
                match rule.pattern.check(asked) {
                    Ok(()) => return Ok(Some((number, rule))),
                    Err(miss) => _ = first_miss.get_or_insert((number, miss)),
                }
                tried += 1;
            }
        }
        Err(violation(match first_miss {
            Some((number, miss)) if tried > 1 => format!(
                "rule {number}: {}; no later rule allows it either",
                miss.reason(asked.is_confidential())
            ),
            Some((number, miss)) => {
                format!("rule {number}: {}", miss.reason(asked.is_confidential()))
            }
            None => no_rule_for(action, rules),
        }))
    }

    /// Notes the arguments that the conditions beside the rules, and the deciding `rule`, look into.
    pub(super) fn note_compared(&self, rule: Option<&ReadRule>, compared: &mut Compared) {
        for pattern in self.always.iter().chain(rule.map(|rule| &rule.pattern)) {
            compared.add_fields(&pattern.args);
        }
        for (_, spend) in rule.iter().flat_map(|rule| &rule.spends) {
            if let Spend::Argument(name) = spend {
                compared.add_spent(name);
            }
        }
    }
}

fn no_rule_for(action: &str, rules: &[ReadRule]) -> String {
    let mut names: Vec<&str> = Vec::new();
    for name in rules.iter().flat_map(|rule| rule.actions.iter().flatten()) {
        if names.len() <= 8 && !names.contains(&&**name) {
            names.push(name);
        }
    }
    format!(
        "no rule allows the action {}; the rules name {}",
        Quoted::new(action),
        brief_list(names.into_iter().map(Into::into))
    )
}

impl Pattern {
    /// Each field by its name outside `rules`, such as `args.amount`.
    pub(super) fn fields(&self) -> impl Iterator<Item = (String, &Operators)> {
        let args = (self.args.listed.iter()).map(|(name, it)| (format!("args.{name}"), it));
        let resource = (self.resource.iter()).map(|operators| ("resource".into(), operators));
        std::iter::once(("action".into(), &self.action))
            .chain(args)
            .chain(resource)
    }

    fn check<'a>(&'a self, asked: &'a Asked<'_>) -> Result<(), Miss<'a>> {
        let (resource, absence) = (asked.instruction.resource().as_str(), asked.absence());
        let outcome = match &self.resource {
            Some(operators) => operators.check(Subject::Text(resource), absence),
            None if has_gap(resource) => Err(Cause::HasGap(resource).into()),
            None => Ok(()),
        };
        outcome.map_err(|miss| miss.within("resource"))?;
        let action = Subject::Text(asked.instruction.action());
        (self.action.check(action, absence)).map_err(|miss| miss.within("action"))?;
        let outcome = match &self.args.protected {
            Some(names) => (self.args).check(
                || names.iter().flat_map(|name| asked.args_like(name)),
                absence,
            ),
            None => self.args.check(|| asked.args(), absence),
        };
        outcome.map_err(|miss| miss.within("args"))
    }
}

impl Spend {
    pub(super) fn amount(&self, asked: &Asked<'_>) -> Result<Amount, Refusal> {
        let name = match self {
            Self::Fixed(amount) => return Ok(*amount),
            Self::Argument(name) => name,
        };
        let value = asked
            .args()
            .find_map(|(own, value)| (*own == **name).then_some(value));
        let amount = value
            .and_then(Subject::number)
            .and_then(Amount::from_number);
        amount.ok_or_else(|| {
            violation(format!(
                "{} is {}, and must be a number of at least 0 with at most 9 decimals",
                Quoted::new(&format!("args.{name}")),
                match value {
                    None => "missing".into(),
                    Some(_) if asked.is_confidential() => "no amount".into(),
                    Some(value) => value.brief(),
                }
            ))
        })
    }
}

pub(super) fn violation(reason: String) -> Refusal {
    Refusal::new(
        Code::ConstraintViolation,
        reason,
        "Send an `instruction` that meets those limits, or ask for wider ones.",
    )
}
