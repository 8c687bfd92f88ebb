//! A grant's constraints as sentences, for a person who does not program.
//!
//! They are made from the `RuleSet` that the evaluator uses, and never say less than it allows.

mod quoting;
mod values;

use std::collections::BTreeSet;

use csb_envelope::{Did, Language, Names, Refusal};

use super::rule_set::{Pattern, ReadApproval, ReadBudget, ReadRule, RuleSet, Spend};
use crate::Constraints;
use quoting::{name, quoted, visible};
use values::Note;

/// Formats the English or the Chinese, whichever `$words` is in.
macro_rules! say {
    ($words:expr, $english:literal, $chinese:literal) => {
        match $words.language {
            csb_envelope::Language::Chinese => format!($chinese),
            _ => format!($english),
        }
    };
}
use say;

impl Constraints {
    /// What they allow, in plain sentences: one item for each rule and budget, and a few that hold for all.
    ///
    /// No list or text is cut short. Whatever the grant's issuer wrote is quoted, with control,
    /// invisible and direction-changing characters escaped, so each item is one line. A principal
    /// is called by its alias in `names`, or else by its whole DID. The wording may change between releases.
    ///
    /// ```
    /// use csb_sig::Constraints;
    /// use csb_sig::envelope::{Language, Names};
    /// use csb_sig::rules::{Check, Rule};
    ///
    /// let refund = Rule::new("refund").with_arg("amount", Check::new().min(1).max(500));
    /// let sentences = Constraints::new().with_rule(refund).describe(Language::English, &Names::default());
    /// assert_eq!(sentences[0], r#"Rule 1: May "refund" on any resource when amount is from 1 to 500."#);
    /// ```
    pub fn describe(&self, language: Language, names: &Names) -> Vec<String> {
        let mut words = Words {
            language,
            names,
            notes: BTreeSet::new(),
        };
        match self.rule_set() {
            Ok(set) => words.rule_set(set),
            Err(mistake) => {
                let reason = visible(Refusal::from(mistake.clone()).reason());
                vec![say!(
                    words,
                    "It allows nothing, because its constraints are invalid: {reason}.",
                    "不允许任何操作，因为限制条件写得有误：{reason}。"
                )]
            }
        }
    }
}

struct Words<'a> {
    language: Language,
    names: &'a Names,
    /// What the operators that have been worded so far leave to be explained.
    notes: BTreeSet<Note>,
}

impl Words<'_> {
    fn pick(&self, english: &'static str, chinese: &'static str) -> &'static str {
        match self.language {
            Language::Chinese => chinese,
            _ => english,
        }
    }

    fn rule_set(&mut self, set: &RuleSet) -> Vec<String> {
        let mut all = Vec::from_iter(set.always.iter().map(|always| self.always(always)));
        let closing = match set.rules.as_deref() {
            Some([]) => {
                let nothing = self.pick(
                    "It allows nothing, because its list of rules is empty.",
                    "不允许任何操作，因为规则列表是空的。",
                );
                return vec![nothing.into()];
            }
            Some(rules) => {
                for (rule, number) in rules.iter().zip(1..) {
                    all.push(self.rule(number, rule, &set.budgets));
                }
                for (place, budget) in set.budgets.iter().enumerate() {
                    let mut spends = rules.iter().flat_map(|rule| &rule.spends);
                    all.push(self.budget(budget, spends.any(|(spent, _)| *spent == place)));
                }
                self.pick(
                    "The first rule that fits decides. Whatever fits no rule is refused.",
                    "以第一条符合的规则为准；不符合任何规则的指令一律拒绝。",
                )
            }
            None if all.is_empty() => self.pick(
                "It has no rules, so it allows any instruction within its scope and level.",
                "没有设置规则：授权范围和级别之内的任何指令都允许。",
            ),
            None => self.pick(
                "Nothing else is checked, not even the message's own text.",
                "其余内容（包括消息正文）一概不检查。",
            ),
        };
        all.push(closing.into());
        all.extend(self.notes.iter().map(|note| self.note(*note).into()));
        all
    }

    fn always(&mut self, pattern: &Pattern) -> String {
        let clauses = self.clauses(pattern);
        let clauses = self.all_of(&clauses);
        say!(
            self,
            "An instruction passes only when {clauses}.",
            "每条指令都必须满足：{clauses}。"
        )
    }

    /// One clause for each part of an instruction that `pattern` limits.
    fn clauses(&mut self, pattern: &Pattern) -> Vec<String> {
        let action = Some((self.pick("the action", "操作"), &pattern.action));
        let resource =
            (pattern.resource.as_ref()).map(|it| (self.pick("the resource", "资源"), it));
        let own = action.into_iter().chain(resource);
        let own = own.filter(|(_, operators)| !operators.all.is_empty());
        let mut clauses = Vec::from_iter(own.map(|(subject, it)| self.clause(subject, it)));
        clauses.extend(self.members(&pattern.args));
        clauses
    }

    fn rule(&mut self, number: usize, rule: &ReadRule, budgets: &[ReadBudget]) -> String {
        let actions = match &rule.actions {
            Some(actions) => {
                let actions = self.any_of(actions.iter().map(|action| quoted(action)));
                say!(self, "{actions}", " {actions}")
            }
            None => say!(
                self,
                "do anything that no other rule names,",
                "其他规则未提到的任何操作"
            ),
        };
        let may = match rule.pattern.resource {
            Some(_) => say!(self, "May {actions}", "可以执行{actions}"),
            None => say!(
                self,
                "May {actions} on any resource",
                "可以对任何资源执行{actions}"
            ),
        };
        let (clauses, args) = (self.clauses(&rule.pattern), &rule.pattern.args);
        let when = match self.all_of(&clauses) {
            clauses if clauses.is_empty() => clauses,
            clauses => say!(self, " when {clauses}", "，条件是：{clauses}"),
        };
        let mut all = vec![say!(
            self,
            "Rule {number}: {may}{when}.",
            "规则 {number}：{may}{when}。"
        )];
        if args.protected.is_some() {
            all.push(say!(
                self,
                "Any other argument passes unchecked.",
                "可以附带任何其他参数，不作检查。"
            ));
        } else if args.listed.is_empty() {
            all.push(say!(self, "It may have no arguments.", "不能带参数。"));
        }
        if rule.passes_text {
            all.push(say!(
                self,
                "The message's own text and files reach the executor unchecked.",
                "消息正文和附件会不经检查地交给执行方。"
            ));
        }
        for (place, spend) in &rule.spends {
            all.extend(budgets.get(*place).map(|budget| self.spend(spend, budget)));
        }
        all.extend(rule.approval.iter().map(|it| self.approval(it)));
        all.join(self.pick(" ", ""))
    }

    fn spend(&self, spend: &Spend, budget: &ReadBudget) -> String {
        let budget = quoted(&budget.name);
        match spend {
            Spend::Argument(argument) => {
                let argument = name(argument);
                say!(
                    self,
                    "It takes {argument} from the budget {budget}.",
                    "按 {argument} 的数额从预算 {budget} 中扣除。"
                )
            }
            Spend::Fixed(amount) => say!(
                self,
                "Each use takes {amount} from the budget {budget}.",
                "每次从预算 {budget} 中扣除 {amount}。"
            ),
        }
    }

    fn approval(&self, approval: &ReadApproval) -> String {
        let Some(from) = &approval.from else {
            return say!(
                self,
                "It waits for approval by the grant's issuer.",
                "须经授权的签发者批准后才会执行。"
            );
        };
        let need = approval.need;
        let named = self.listed(from.iter().map(|did| self.principal(did)), (" and ", "、"));
        let who = match from.len() {
            1 => say!(self, "{named}", "{named} "),
            count if count == need => say!(self, "all of {named}", "{named} 全部"),
            _ => say!(self, "any {need} of {named}", "{named} 中的任意 {need} 位"),
        };
        say!(
            self,
            "It waits for approval by {who}.",
            "须经 {who}批准后才会执行。"
        )
    }

    fn budget(&self, budget: &ReadBudget, is_spent: bool) -> String {
        let (name, total) = (quoted(&budget.name), budget.limit.total());
        let Some(at) = budget.at.as_ref().map(|at| self.principal(at)) else {
            let most = self.most(budget);
            return say!(
                self,
                "The budget {name}: {most}, shared with sub-agents. It names no executor to count it, which a signed grant must, or it allows nothing.",
                "预算 {name}：{most}，与下级智能体共用。尚未指定记账的执行方；已签发的授权若不指定，则不允许任何操作。"
            );
        };
        if !is_spent {
            return say!(
                self,
                "The budget {name} of {total} limits nothing, because no rule takes from it.",
                "预算 {name}（{total}）不起限制作用，因为没有规则从中扣除。"
            );
        }
        let most = self.most(budget);
        say!(
            self,
            "The budget {name}: {most}, shared with sub-agents, counted at {at}.",
            "预算 {name}：{most}，与下级智能体共用，由 {at} 记账。"
        )
    }

    fn most(&self, budget: &ReadBudget) -> String {
        let total = budget.limit.total();
        let Some(seconds) = budget.limit.per().map(|window| window.as_secs()) else {
            return say!(self, "at most {total} in all", "总共最多 {total}");
        };
        // "In any day" would be read as a day of the calendar.
        let (count, unit) = match seconds {
            86_401.. if seconds % 86_400 == 0 => (seconds / 86_400, self.pick("day", "天")),
            _ if seconds % 3600 == 0 => (seconds / 3600, self.pick("hour", "小时")),
            _ if seconds % 60 == 0 => (seconds / 60, self.pick("minute", "分钟")),
            _ => (seconds, self.pick("second", "秒")),
        };
        let window = match count {
            1 => say!(self, "one {unit}", "1 {unit}"),
            _ => say!(self, "{count} {unit}s", "{count} {unit}"),
        };
        say!(
            self,
            "at most {total} in any {window}",
            "任意连续 {window}内最多 {total}"
        )
    }

    /// The last segment of a DID is not enough: another domain can have a principal of that name.
    fn principal(&self, did: &Did) -> String {
        self.names.alias(did).map_or_else(|| did.to_string(), name)
    }

    fn all_of(&self, clauses: &[String]) -> String {
        clauses.join(self.pick(" and ", "，且 "))
    }

    fn any_of(&self, items: impl Iterator<Item = String>) -> String {
        self.listed(items, (" or ", " 或 "))
    }

    fn listed(
        &self,
        items: impl Iterator<Item = String>,
        (english, chinese): (&'static str, &'static str),
    ) -> String {
        let mut items = Vec::from_iter(items);
        let last = items.pop().unwrap_or_default();
        match items.is_empty() {
            true => last,
            false => items.join(self.pick(", ", "、")) + self.pick(english, chinese) + &last,
        }
    }
}
