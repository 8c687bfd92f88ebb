//! Ten agents, two owners and a partner, through 400 days.
//!
//! After the first day, everything inside the domain goes through the registry. The partner gets only
//! what messages carry.

use csb_envelope::Code;
use csb_mem::TrustedKeys;
use csb_sig::rules::{Budget, Rule};
use csb_sig::{Constraints, Renewing, Terms};
use csb_store::Checks;
use csb_trust::TrustedDomain;

use super::*;
use crate::domains::rule;
use crate::world::{DAY, HOUR, START, admitted, refused, terms};

const DAYS: u32 = 400;
const THEFT: u32 = 130;
const DISMISSAL: u32 = 170;
const HANDOVER: u32 = 200;
/// The heir does nothing until some days into the overlap.
const TAKEOVER: u32 = 204;

struct Company {
    domain: Domain,
    heir: Member,
    renewer: Member,
    /// Each holds a grant from the Origin, and passes part of it to the hand with its number.
    leads: Vec<Member>,
    hands: Vec<Member>,
    executors: Vec<Member>,
    partner: Partner,
    /// Authority that has ended, with the key that could still sign under it.
    ended: Vec<(Identity, Chain)>,
}

struct Partner {
    origin: Member,
    agent: Member,
    executor: Member,
    chain: Chain,
}

fn trust(origin: &Node, executors: &[&Node], other: &Node) {
    let (own, theirs) = (origin.did().domain(), other.did().domain());
    let declaration = origin
        .declare(TrustedDomain::new(theirs.clone(), START + DAY * 500))
        .unwrap();
    let rules = [rule("docs", "docs", "allow", true)];
    let table =
        json!({"scope_mapping": {"source_domain": theirs, "target_domain": own, "rules": rules}});
    for executor in executors {
        executor
            .pin_domain(&theirs, &other.introduction().unwrap())
            .unwrap();
        executor.import(&json!(declaration).to_string()).unwrap();
        executor.import(&table.to_string()).unwrap();
    }
}

impl Company {
    fn on_its_first_day() -> Self {
        let domain = Domain::new();
        let team = |role: &str| {
            Vec::from_iter((0..3).map(|n| Member::agent(&domain, &format!("{role}{n}"))))
        };
        let (leads, hands, executors) = (team("lead"), team("hand"), team("executor"));
        let (renewer, origin) = (Member::agent(&domain, "renewer"), &domain.origin);
        let abroad = |name: &str| Member::new(domain.builder(name), &format!("away:{name}"));
        let (owner, agent, executor) = (
            abroad("origin:owner"),
            abroad("agent:buyer"),
            abroad("agent:shop"),
        );
        [&agent, &executor].iter().for_each(|it| pin(it, &owner));
        agent
            .import(owner.endorse(&agent.document().unwrap()).unwrap().as_str())
            .unwrap();
        trust(&owner, &[&executor], origin);
        trust(origin, &[&executors[0]], &owner);

        let renewing = Renewing::until(START + DAY * 450);
        let lasting = |holder: &Node| terms(holder).with_lifetime(DAY * 3);
        for (lead, hand) in leads.iter().zip(&hands) {
            let terms = lasting(lead)
                .can_delegate()
                .with_renewing(renewing.clone().by(renewer.did()));
            let terms = terms
                .with_audience(origin.did().domain())
                .with_audience(executor.did());
            origin.grant(terms).unwrap();
            sync_all([origin, lead]);
            let held = lead.wallet().held().unwrap().remove(0);
            lead.delegate(
                &held,
                lasting(hand).can_delegate().with_renewing(renewing.clone()),
            )
            .unwrap();
        }
        // The renewer also holds a grant whose 300 uses must last through every renewal, and the handover.
        let budget = Constraints::new().with_budget("calls", Budget::new(300));
        let counted = budget.with_rule(Rule::new("count").costing("calls", 1));
        let counted = lasting(&renewer)
            .with_audience(executors[1].did())
            .with_constraints(counted);
        origin
            .grant(counted.with_renewing(renewing.clone().by(renewer.did())))
            .unwrap();
        let chain = owner
            .grant(
                lasting(&agent)
                    .with_audience(executors[0].did())
                    .with_renewing(renewing),
            )
            .unwrap();
        Self {
            heir: Member::origin(&domain, origin, "bo", None),
            partner: Partner {
                origin: owner,
                agent,
                executor,
                chain,
            },
            ended: Vec::new(),
            domain,
            renewer,
            leads,
            hands,
            executors,
        }
    }

    fn agents(&mut self) -> impl Iterator<Item = &mut Member> {
        let teams = [&mut self.leads, &mut self.hands, &mut self.executors];
        teams.into_iter().flatten().chain([&mut self.renewer])
    }

    /// The Origin in office.
    fn head(&self, day: u32) -> &Node {
        if day <= HANDOVER {
            &self.domain.origin
        } else {
            &self.heir
        }
    }

    /// Each key moves on every 60 days, on a day of its own.
    fn rotate_keys(&mut self, day: u32) {
        let mut turns = (0..).map(|turn| day % 60 == 3 * turn + 5);
        for agent in self.agents().filter(|_| turns.next().unwrap()) {
            agent.rotate();
            renew_due(agent);
        }
        if turns.next().unwrap() {
            self.domain.registry.rotate_key().unwrap();
        }
        if turns.next().unwrap() && day < HANDOVER {
            self.domain.origin.rotate_key().unwrap();
            renew_due(&self.domain.origin);
        }
        if turns.next().unwrap() {
            self.heir.rotate();
            renew_due(&self.heir);
        }
        let Partner {
            origin,
            agent,
            executor,
            ..
        } = &mut self.partner;
        if turns.next().unwrap() {
            let announcement = origin.rotate();
            [&*agent, &*executor]
                .iter()
                .for_each(|it| _ = it.import(announcement.as_str()).unwrap());
            agent.rotate();
            executor.rotate();
        }
    }

    fn have_incidents(&mut self, day: u32) {
        match day {
            THEFT => {
                let (stolen, lead) = (self.leads[0].clone(), &mut self.leads[0]);
                let held = lead.wallet().held().unwrap().remove(0);
                let thief =
                    Identity::worker(&lead.did().domain(), SecretKey::generate().unwrap()).unwrap();
                let loot = Terms::for_worker(scopes("docs"), Level::Execute)
                    .with_worker_key(thief.public_key());
                let policy = csb_sig::Policy::default();
                let loot = held
                    .delegate(
                        &stolen.identity(),
                        &loot.with_lifetime(DAY),
                        &policy,
                        lead.now(),
                    )
                    .unwrap();
                sync(&self.executors[0]);
                admitted(&force(&thief, &loot, &self.executors[0]));
                lead.rotate();
                renew_due(lead);
                lead.revoke_key(lead.did(), &stolen.kid).unwrap();
                self.ended
                    .extend([(stolen.identity(), held), (thief, loot)]);
            }
            DISMISSAL => {
                let (hand, origin) = (self.hands.pop().unwrap(), &self.domain.origin);
                let held = hand.wallet().held().unwrap().remove(0);
                origin.revoke(&held).unwrap();
                sync(origin);
                self.ended.push((hand.identity(), held));
            }
            HANDOVER => {
                let (origin, leaver) = (
                    &self.domain.origin,
                    self.domain.identity(&self.domain.origin),
                );
                sync(origin);
                origin
                    .origins()
                    .hand_over(self.heir.did(), DAY * 7)
                    .unwrap();
                sync(origin);
                let parting =
                    Chain::grant(&leaver, &terms(&self.hands[0]), origin.now() + HOUR).unwrap();
                self.ended
                    .extend([(self.hands[0].identity(), parting), (leaver, Chain::new())]);
            }
            TAKEOVER => assert_eq!(renew_due(&self.heir), 4),
            _ => {}
        }
    }

    fn renew(&mut self) -> usize {
        let renewed = [&self.renewer]
            .into_iter()
            .chain(&self.leads)
            .map(|it| renew_due(it))
            .sum();
        let Partner { origin, agent, .. } = &self.partner;
        for chain in origin.wallet().renew_due().unwrap().chains {
            agent.import(&chain.to_string()).unwrap();
        }
        sync_all(self.hands.iter().chain(&self.executors).map(|it| &it.node));
        renewed
    }

    /// Every honest sender sends. Returns a worker, and its chain.
    fn work(&self, day: u32) -> (Identity, Chain) {
        let executor = &self.executors[day as usize % 3];
        let head = self
            .head(day.saturating_sub(TAKEOVER - HANDOVER - 1))
            .did()
            .as_str();
        for sender in self.leads.iter().chain(&self.hands) {
            let verdict = ask(sender, executor);
            assert_eq!(
                verdict.admitted().map(|it| it.grantor()),
                Some(head),
                "day {day}: {verdict}"
            );
        }
        let (parent, short) = (
            &self.hands[day as usize % 2],
            Terms::for_worker(scopes("docs"), Level::Execute),
        );
        let held = parent.wallet().held().unwrap().remove(0);
        let worker = parent.spawn(&held, short.clone()).unwrap();
        let cause = admitted(&ask(&worker, executor));
        let Partner {
            agent,
            executor: shop,
            chain,
            ..
        } = &self.partner;
        let verdict = shop.admit(
            worker
                .instruct(&Chain::new(), order_for(shop).caused_by(cause))
                .unwrap(),
        );
        assert_eq!(
            (verdict.level(), verdict.caused_by()),
            (Level::Request, Some(cause)),
            "day {day}: {verdict}"
        );
        let verdict = self.executors[0].admit(
            agent
                .instruct(chain, order_for(&self.executors[0]))
                .unwrap(),
        );
        assert_eq!(verdict.level(), Level::Request, "day {day}: {verdict}");

        let count = order_for(&self.executors[1])
            .with_instruction(csb_envelope::Instruction::new("r", "count").unwrap());
        let verdict = self.executors[1].admit(self.renewer.instruct(&Chain::new(), count).unwrap());
        assert_eq!(
            verdict.code(),
            (day > 300).then_some(Code::OverBudget),
            "day {day}: {verdict}"
        );

        let spare =
            Identity::worker(&parent.did().domain(), SecretKey::generate().unwrap()).unwrap();
        let chain = parent
            .delegate(&held, short.with_worker_key(spare.public_key()))
            .unwrap();
        admitted(&force(&spare, &chain, executor));
        (spare, chain)
    }
}

#[test]
#[ignore = "takes two minutes; `.ci/run release` runs it"]
fn a_domain_runs_for_400_days_with_nothing_copied_or_pinned_after_the_first() {
    let mut company = Company::on_its_first_day();
    company.renew();
    let first = company.leads[1].wallet().held().unwrap().remove(0);
    let mut yesterdays = None;
    for day in 1..=DAYS {
        company.domain.clock.advance(DAY);
        company.rotate_keys(day);
        company.have_incidents(day);
        let renewed = company.renew();
        assert!(renewed >= 2, "day {day}: {renewed}");
        let worker = company.work(day);
        company.domain.clock.advance(HOUR / 60);

        let executor = &company.executors[day as usize % 3];
        if let Some((worker, chain)) = yesterdays.replace(worker) {
            assert!(
                force(&worker, &chain, executor).refusal().is_some(),
                "day {day}"
            );
        }
        if day == 3 {
            refused(
                &force(&company.leads[1].identity(), &first, executor),
                Code::Expired,
            );
        }
        for (signer, chain) in &company.ended {
            let verdict = force(signer, chain, executor);
            assert!(verdict.refusal().is_some(), "day {day}: {verdict}");
        }
    }

    let (executor, heir) = (&company.executors[1], &company.heir);
    executor.ledger().audit(&Checks::new()).unwrap();
    let directory = executor.directory().unwrap();
    let known = |did| directory.principal(did).unwrap();
    let owners = [executor.did(), heir.did(), company.domain.origin.did()];
    let keys = owners
        .into_iter()
        .map(known)
        .fold(TrustedKeys::new(), TrustedKeys::with_principal);
    let name = company.renewer.wallet().held().unwrap()[0]
        .names()
        .remove(0);
    let evidence = executor
        .export(executor.did(), &name)
        .unwrap()
        .unwrap()
        .verify(&keys)
        .unwrap();
    assert_eq!(
        evidence
            .instructions
            .iter()
            .filter(|it| it.admitted.is_some())
            .count(),
        300
    );
}
