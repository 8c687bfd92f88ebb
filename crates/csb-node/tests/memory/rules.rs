//! What a node remembers and proves of rules, budgets and approvals.

mod honest;
mod lying;
mod records;

use csb_envelope::{Did, Digest, Instruction, InstructionId};
use csb_mem::{Evidence, TrustedKeys};
use csb_node::{Config, Report, Verdict};
use csb_sig::rules::{Approvers, Budget, Check, Rule};
use csb_sig::{Approval, Chain, Constraints, Identity, Order, SecretKey, Terms, Token};

use crate::bundles::{check, keys};
use crate::{Cast, DAY, name, terms};

/// A cast with an owner who grants, and three approvers. The executor has pinned them all.
struct Shop {
    cast: Cast,
    owner: Identity,
    staff: [Identity; 3],
}

/// An instruction that is pending, and the hash of its invocation.
type Held = (InstructionId, Digest);

fn identity(name: &str) -> Identity {
    let did = format!("did:csb:home:{name}").parse().unwrap();
    Identity::new(did, SecretKey::generate().unwrap())
}

fn refund_rule(most: u32) -> Rule {
    Rule::new("refund")
        .with_arg("amount", Check::new().max(most))
        .spending("refunds", "amount")
}

/// Up to 500 at once and `total` a day. From there to 1,500, `approvers` are asked.
fn policy(total: u32, approvers: Approvers) -> Constraints {
    Constraints::new()
        .with_rule(refund_rule(500))
        .with_rule(refund_rule(1500).with_approval(approvers))
        .with_budget("refunds", Budget::new(total).per(DAY))
}

fn refund_of(amount: u32) -> Instruction {
    Instruction::new("orders", "refund")
        .unwrap()
        .with_arg("amount", amount)
}

impl Shop {
    fn new() -> Self {
        let (cast, owner) = (Cast::new(), identity("origin:owner"));
        let staff = ["agent:ann", "agent:bo", "agent:cy"].map(identity);
        for known in staff.iter().chain([&owner]) {
            cast.executor.pin(&known.document()).unwrap();
        }
        Self { cast, owner, staff }
    }

    fn with_own_rules(mut self, rules: Constraints) -> Self {
        let mut config = Config::default();
        config.policy.everyone = rules;
        let home = self.cast.folder.path().join("home");
        self.cast.executor = self.cast.builder().with_config(config).open(home).unwrap();
        self
    }

    /// Two of the first two approvers and the holder, who does not count.
    fn two_approvers(&self) -> Approvers {
        Approvers::any(
            2,
            [
                self.staff[0].did(),
                self.staff[1].did(),
                self.cast.ruolan.did(),
            ],
        )
    }

    /// Each grant that has these terms renews the others.
    fn terms(&self, constraints: Constraints) -> Terms {
        let terms = terms(&self.cast.ruolan, "shop").with_id("refunds");
        let terms = terms.with_audience(self.cast.executor.did());
        terms.with_lifetime(7 * DAY).with_constraints(constraints)
    }

    fn sign(&self, terms: Terms) -> Chain {
        Chain::grant(&self.owner, &terms, self.cast.executor.now()).unwrap()
    }

    fn grant(&self, constraints: Constraints) -> Chain {
        self.sign(self.terms(constraints))
    }

    fn order(&self, chain: &Chain, amount: u32) -> Order {
        self.cast
            .order_for(chain, "refund", "orders")
            .with_instruction(refund_of(amount))
    }

    fn refund(&self, chain: &Chain, amount: u32) -> Verdict {
        self.cast
            .send(&self.cast.ruolan, chain, self.order(chain, amount))
    }

    #[track_caller]
    fn admit(&self, chain: &Chain, amount: u32) -> InstructionId {
        let verdict = self.refund(chain, amount);
        assert!(verdict.admitted().is_some(), "{verdict}");
        verdict.instruction_id().unwrap()
    }

    #[track_caller]
    fn hold_order(&self, chain: &Chain, order: Order) -> Held {
        let message = self.cast.ruolan.instruct(chain, order).unwrap();
        let verdict = self.cast.executor.admit(&message);
        assert_eq!(verdict.status().to_string(), "pending", "{verdict}");
        (message.id(), message.invocation().digest())
    }

    #[track_caller]
    fn hold(&self, chain: &Chain, amount: u32) -> Held {
        self.hold_order(chain, self.order(chain, amount))
    }

    fn answer_for(&self, executor: &Did, approver: &Identity, held: Held, approves: bool) -> Token {
        Approval::sign(approver, executor, held, approves, self.cast.executor.now()).unwrap()
    }

    fn answer(&self, approver: &Identity, held: Held, approves: bool) {
        let token = self.answer_for(self.cast.executor.did(), approver, held, approves);
        self.cast.executor.import_signed(token.as_str()).unwrap();
    }

    fn not_acted(&self, id: InstructionId) {
        let node = &self.cast.executor;
        let attempt = node.recheck(id).audit_id().unwrap();
        node.finish(
            id,
            Report::not_acted("the till was shut").for_attempt(attempt),
        )
        .unwrap();
    }

    fn revoke_key(&self, approver: &Identity) {
        let (yilan, document) = (&self.cast.yilan, approver.document());
        yilan.pin(&document).unwrap();
        let revocation = yilan.revoke_key(approver.did(), document.keys().next().unwrap().0);
        self.cast
            .executor
            .import_signed(revocation.unwrap().as_str())
            .unwrap();
    }

    fn keys(&self) -> TrustedKeys {
        let Cast {
            yilan,
            ruolan,
            axuan,
            executor,
            ..
        } = &self.cast;
        let others = self.staff.iter().chain([&self.owner]);
        others.fold(keys([yilan, ruolan, axuan, executor]), |keys, it| {
            keys.with_document(&it.document())
        })
    }

    fn export(&self, chain: &Chain) -> String {
        let bundle = self.cast.executor.export(self.owner.did(), &name(chain));
        bundle.unwrap().unwrap().to_string()
    }

    #[track_caller]
    fn evidence(&self, chain: &Chain) -> Evidence {
        let evidence = check(&self.export(chain), &self.keys()).unwrap();
        assert!(evidence.unchecked.is_empty(), "{:?}", evidence.unchecked);
        evidence
    }
}
