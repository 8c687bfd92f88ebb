//! What an order would get here, with nothing signed, spent or recorded.

use csb_envelope::{Code, Level, Refusal, Timestamp};
use csb_sig::rules::{Allowance, Balance, Charge, Quorum, RuleSource};
use csb_sig::{Chain, Link, Order, VerifiedChain};
use csb_trust::ChainFacts;
use serde::{Deserialize, Serialize};

use crate::engine::state::State;
use crate::engine::verdict::Awaits;

/// What an order that passes every check would take and wait for. See [`Node::dry_run`](crate::Node::dry_run).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct DryRun {
    /// The level that it would have here.
    pub level: Level,
    /// What it would be pending for. It is empty if it would be admitted at once.
    pub awaits: Vec<Awaits>,
    /// Each set of rules that applies, with the number of the rule that would decide, from 1.
    pub rules: Vec<(RuleSource, usize)>,
    /// What it would take from budgets.
    pub charges: Vec<Charge>,
    /// How the budget of each of those charges stands now.
    pub balances: Vec<Balance>,
    /// The approvals that it would need.
    pub quorums: Vec<Quorum>,
    /// Whether the host would get the instruction alone, and none of the message's own parts.
    pub instruction_only: bool,
}

impl State {
    pub(crate) fn dry_run(
        &self,
        chain: &Chain,
        order: &Order,
        now: Timestamp,
    ) -> Result<DryRun, Refusal> {
        let principals = chain.principals();
        let (Some(grantor), Some(sender), true) = (
            principals.first(),
            principals.last(),
            *order.executor() == self.did,
        ) else {
            return Err(Refusal::new(
                Code::WrongAudience,
                format!("a dry run needs a grant, and an order to {}", self.did),
                "Give the holder's chain, and ask the executor that the order is for.",
            ));
        };
        let (directory, (scopes, level)) = (self.directory(), order.reach());
        let verified = VerifiedChain::verify(chain, directory, &self.did, now)?;
        let links = verified.links();
        Link::standing(links, directory, &self.revocations, self.latest(now))?;
        let mut allowance = order.check_under(chain, now)?;
        // A sender that is unknown here may bring its endorsement with the message.
        if directory.principal(sender).is_some() {
            directory.check_caps(sender, grantor, (scopes, level))?;
        }
        self.check_blocks(&principals, links)?;
        self.check_may_execute()?;
        links.last().map_or(Ok(()), |last| self.uses.check(last))?;

        let lifetime = order.lifetime_under(chain, &allowance);
        let facts = ChainFacts::new(&principals, level, scopes, lifetime).with_grants(links);
        let assessment = self.assess_facts(facts, now)?;
        self.resources.check_listed(order.instruction())?;
        if let Some(scopes) = assessment.scopes() {
            self.resources.check_scopes(order.instruction(), scopes)?;
        }
        self.add_own_rules(
            &mut allowance,
            order.instruction(),
            (&principals, assessment.domains()),
            assessment.level() == Level::Inform && assessment.unconfirmed().is_empty(),
            now,
        )?;
        self.check_affordable(&allowance, now)?;
        Ok(self.describe(
            &allowance,
            assessment.level(),
            !assessment.unconfirmed().is_empty(),
            now,
        ))
    }

    fn describe(
        &self,
        allowance: &Allowance,
        level: Level,
        awaits_mapping: bool,
        now: Timestamp,
    ) -> DryRun {
        let balance = |it: &Charge| {
            self.budgets
                .balance(it.source(), it.budget(), it.limit(), self.latest(now))
        };
        let awaits = [
            awaits_mapping.then_some(Awaits::Mapping),
            (!allowance.quorums().is_empty()).then_some(Awaits::Approval),
        ];
        DryRun {
            level,
            awaits: awaits.into_iter().flatten().collect(),
            rules: allowance.deciding_rules().into(),
            charges: allowance.charges().into(),
            balances: allowance.charges().iter().map(balance).collect(),
            quorums: allowance.quorums().into(),
            instruction_only: allowance.withholds_text(),
        }
    }
}
