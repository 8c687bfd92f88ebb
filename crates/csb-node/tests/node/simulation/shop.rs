//! Refunds under rules, budgets and approvals at one executor, beside the model in `books`.

use std::collections::BTreeSet;

use csb_envelope::{Code, InstructionId, Level, Timestamp};
use csb_node::{HostEventKind, Node, Report, Status};
use csb_sig::rules::{Amount, Approvers, Budget, Check, Rule, RuleSource};
use csb_sig::{Chain, Constraints, Identity, Order};

use super::books::{Books, Grant, Policy, Refund, Stage};
use super::facts::Facts;
use crate::budgets::staff::{Dice, answer, ask, delegate, member, terms_at};
use crate::refunds::{refund_of, refund_rule};
use crate::world::{DAY, HOUR, scopes, secs};

/// The Origin is 0, holders are 1 to 3, and 4 and 5 only approve.
const STAFF: usize = 6;

pub(super) struct Shop {
    dice: Dice,
    staff: Vec<Identity>,
    /// The chain that ends in each grant of the books.
    chains: Vec<Chain>,
    pub(super) books: Books,
}

fn units(cents: u32) -> f64 {
    f64::from(cents) / 100.0
}

impl Shop {
    pub(super) fn new(node: &Node, domain: &str, seed: u64) -> Self {
        let staff: Vec<_> = (0..STAFF).map(|number| member(domain, number)).collect();
        for member in &staff {
            node.pin(&member.document()).unwrap();
        }
        Self {
            dice: Dice(seed),
            staff,
            chains: Vec::new(),
            books: Books::default(),
        }
    }

    /// Does one thing, unless the clock is behind, and compares the balances.
    pub(super) fn step(&mut self, node: &Node, facts: &Facts) {
        let now = facts.latest;
        self.books.expire(now);
        if facts.now == now {
            _ = match self.dice.below(20) {
                _ if self.recent_grant(now).is_none() => self.grant(node, now),
                0..3 => self.grant(node, now),
                3..12 => self.refund(node, now),
                12..17 => self.answer(node, now),
                _ => self.report(node, now),
            };
        }
        for balance in node.budgets().of_grants(None, None).unwrap().0 {
            let RuleSource::Grant(name) = balance.source() else {
                panic!("{balance:?}");
            };
            let (spent, held) = self.books.taken(name.id().parse().unwrap(), now);
            let [spent, held] = [spent, held].map(|it| Amount::from_number(units(it)).unwrap());
            assert_eq!(balance.held(), held, "{balance:?}");
            assert!(
                balance.spent() == spent || (facts.now < now && balance.spent() > spent),
                "{balance:?}, not {spent}"
            );
        }
    }

    /// Checks a host event, if it is about a refund. Returns whether it is.
    pub(super) fn follow(
        &mut self,
        kind: HostEventKind,
        id: Option<InstructionId>,
        now: Timestamp,
    ) -> bool {
        self.books.expire(now);
        let Some(refund) = self.books.refunds.iter().find(|it| Some(it.id) == id) else {
            return false;
        };
        let expected = match refund.stage {
            Stage::Admitted(_) => HostEventKind::Admitted,
            Stage::Void => HostEventKind::Refused,
            Stage::Waiting => panic!("{refund:?} cannot be {kind:?}"),
        };
        assert_eq!(kind, expected, "{refund:?}");
        true
    }

    fn pick(&mut self, among: impl DoubleEndedIterator<Item = usize>) -> Option<usize> {
        let recent: Vec<_> = among.rev().take(4).collect();
        (!recent.is_empty()).then(|| self.dice.one_of(&recent))
    }

    fn recent_grant(&mut self, now: Timestamp) -> Option<usize> {
        let grants = &self.books.grants;
        let live = Vec::from_iter((0..grants.len()).filter(|at| now < grants[*at].expires_at));
        self.pick(live.into_iter())
    }

    fn recent_refund(&mut self, is_wanted: impl Fn(&Refund) -> bool) -> Option<usize> {
        let refunds = &self.books.refunds;
        let wanted = Vec::from_iter((0..refunds.len()).filter(|at| is_wanted(&refunds[*at])));
        self.pick(wanted.into_iter())
    }

    fn policy(&mut self, issuer: usize) -> Policy {
        let (dice, issuer) = (&mut self.dice, [issuer]);
        let (need, from) = dice.one_of(&[
            (1, &issuer[..]),
            (1, &[4, 2]),
            (2, &[4, 5, 2]),
            (2, &[4, 3]),
        ]);
        let per = dice.one_of(&[None, Some(secs(10)), Some(secs(700)), Some(DAY)]);
        Policy {
            free: dice.one_of(&[3, 5]),
            most: dice.one_of(&[7, 9]),
            from: from.into(),
            need,
            budget: dice
                .one_of(&[None, Some(930), Some(1230), Some(2000)])
                .map(|total| (total, per)),
        }
    }

    fn constraints(&self, policy: &Policy, issuer: usize) -> Constraints {
        let approvers = match policy.from == [issuer] {
            true => Approvers::new(),
            false => Approvers::any(
                policy.need,
                policy.from.iter().map(|it| self.staff[*it].did()),
            ),
        };
        let rule = |most| match policy.budget {
            Some(_) => refund_rule(most),
            None => Rule::new("refund")
                .with_other_args()
                .with_arg("amount", Check::new().max(most)),
        };
        let rules = Constraints::new()
            .with_rule(rule(policy.free))
            .with_rule(rule(policy.most).with_approval(approvers));
        policy
            .budget
            .into_iter()
            .fold(rules, |rules, (total, per)| {
                rules.with_budget(
                    "refunds",
                    per.into_iter().fold(Budget::new(units(total)), Budget::per),
                )
            })
    }

    /// Makes a root, renews one, or makes a child, whose rules may be wider than its parent's.
    fn grant(&mut self, node: &Node, now: Timestamp) -> Option<()> {
        let number = self.chains.len();
        let other = self
            .recent_grant(now)
            .map(|at| self.books.grants[at].clone());
        let root = Grant {
            path: vec![number],
            counter: number,
            expires_at: now + 2 * DAY,
            policy: self.policy(0),
        };
        let grant = match (other, self.dice.below(6)) {
            (Some(parent), 0..4) if parent.path.len() < 3 => Grant {
                policy: self.policy(parent.path.len()),
                path: [parent.path, vec![number]].concat(),
                expires_at: parent.expires_at,
                ..root
            },
            (Some(other), 4) => {
                let old = self.books.grants[other.path[0]].clone();
                Grant {
                    counter: old.counter,
                    policy: old.policy,
                    ..root
                }
            }
            _ => root,
        };
        let holder = grant.path.len();
        let parent = grant
            .path
            .iter()
            .rev()
            .nth(1)
            .map_or(Chain::new(), |at| self.chains[*at].clone());
        let terms = terms_at(
            node,
            &self.staff[holder],
            self.constraints(&grant.policy, holder - 1),
        )
        .with_id(grant.counter.to_string())
        .with_lifetime(grant.expires_at.since(now));
        self.chains
            .push(delegate(&parent, &self.staff[holder - 1], &terms, now));
        self.books.grants.push(grant);
        Some(())
    }

    /// Sends a new refund, or an earlier one again.
    fn refund(&mut self, node: &Node, now: Timestamp) -> Option<()> {
        let again = self.recent_refund(|it| now < it.expires_at && it.stage == Stage::Void);
        let again = again.or(self.recent_refund(|it| now < it.expires_at));
        let (jti, grant, cents) = match again.filter(|_| self.dice.below(5) == 0) {
            Some(at) => {
                let first = &self.books.refunds[at];
                (first.jti.clone(), first.grant, first.cents)
            }
            None => (
                self.dice.0.to_string(),
                self.recent_grant(now)?,
                self.dice
                    .one_of(&[10, 20, 299, 300, 301, 410, 500, 615, 700, 701, 900]),
            ),
        };
        let path = self.books.grants[grant].path.clone();
        let sender = &self.staff[path.len()];
        let order = Order::new(node.did(), scopes("docs"), Level::Execute)
            .with_instruction(refund_of(units(cents)));
        let parent = path.iter().rev().nth(1);
        let parent_refuses =
            parent.is_some_and(|at| node.dry_run(&self.chains[*at], &order).is_err());

        let verdict = ask(node, sender, &self.chains[grant], &jti, units(cents));
        let expected = self.books.ask(
            Refund {
                id: InstructionId::new(sender.did(), &jti),
                jti,
                grant,
                cents,
                expires_at: self.books.grants[grant].expires_at.min(now + HOUR),
                approved_by: BTreeSet::new(),
                stage: Stage::Waiting,
                is_reported: false,
            },
            now,
        );
        let outcome = verdict
            .code()
            .map_or(verdict.status().to_string(), |code| code.to_string());
        assert_eq!(outcome, expected, "{verdict}");
        assert!(!parent_refuses || !matches!(verdict.status(), Status::Admitted | Status::Pending));
        Some(())
    }

    fn answer(&mut self, node: &Node, now: Timestamp) -> Option<()> {
        let at = self.recent_refund(|it| it.stage == Stage::Waiting)?;
        let named = self.books.named(&self.books.refunds[at]);
        let approver = match self.dice.below(8) {
            0 => self.dice.below(STAFF),
            _ => self.dice.one_of(&named),
        };
        let (id, approves) = (self.books.refunds[at].id, self.dice.below(5) > 0);
        assert!(node.start(id).is_err());
        let outcome = answer(node, &self.staff[approver], id, approves).map_err(|it| it.code());
        let counts = self.books.answer(at, approver, approves, now);
        assert_eq!(
            outcome,
            if counts {
                Ok(())
            } else {
                Err(Code::WrongHolder)
            }
        );
        let status = match self.books.refunds[at].stage {
            Stage::Waiting => Status::Pending,
            Stage::Admitted(_) => Status::Admitted,
            Stage::Void => Status::Refused,
        };
        assert_eq!(node.recheck(id).status(), status);
        Some(())
    }

    fn report(&mut self, node: &Node, now: Timestamp) -> Option<()> {
        let at = self.recent_refund(|it| {
            matches!(it.stage, Stage::Admitted(_)) && !it.is_reported && now < it.expires_at
        })?;
        let has_acted = self.dice.below(3) == 0;
        let report = if has_acted {
            Report::failed
        } else {
            Report::not_acted
        };
        let id = self.books.refunds[at].id;
        let attempt = node.recheck(id).audit_id().unwrap();
        node.finish(id, report("error").for_attempt(attempt))
            .unwrap();
        self.books.report(at, has_acted);
        Some(())
    }
}
