//! What gives an amount back, and what does not.

use csb_envelope::{Code, InstructionId};
use csb_node::{Block, Report, Status};
use csb_sig::rules::Budget;
use csb_sig::{Chain, Terms};

use super::{Shop, policy};
use crate::world::*;

impl Shop {
    pub(super) fn not_acted(&self, id: InstructionId) -> Result<(), Code> {
        let finished = self.node().finish(id, Report::not_acted("no connection"));
        finished.map(drop).map_err(|error| error.code())
    }

    /// Like `grant`, for one use and a budget of 1,000.
    pub(super) fn single_use(&self) -> Chain {
        let terms = Terms::new(
            self.staff[1].did(),
            scopes("docs"),
            csb_envelope::Level::Execute,
        )
        .with_audience(self.node().did())
        .with_constraints(policy(Budget::new(1000)));
        self.sign(&Chain::new(), &terms.with_id("once").with_max_uses(1))
    }

    fn interrupt(&self) {
        let block = Block::Principal(self.staff[1].did().clone());
        self.node().block(block.clone()).unwrap();
        self.node().unblock(&block).unwrap();
    }
}

#[test]
fn what_is_never_admitted_gives_its_amount_back() {
    let shop = Shop::new();
    let chain = shop.grant(policy(Budget::new(20_000)));
    let declined = pending(&shop.refund(&chain, 1000));
    assert_eq!(shop.not_acted(declined), Err(Code::LevelExceeded));
    shop.answer(declined, false);
    assert_eq!(shop.not_acted(declined), Err(Code::Declined));
    pending(&shop.refund(&chain, 1000));
    assert_eq!(shop.left(&chain), "19000");
    shop.interrupt();
    assert_eq!(shop.left(&chain), "20000");

    // More expire at once than one step sees to.
    for _ in 0..20 {
        pending(&shop.refund(&chain, 1000));
    }
    refused(&shop.refund(&chain, 1), Code::OverBudget);
    shop.world.clock.advance(HOUR);
    assert_eq!(shop.left(&chain), "20000");
}

#[test]
fn failure_expiry_a_stop_and_silence_give_nothing_back() {
    let shop = Shop::new();
    let chain = shop.grant(policy(Budget::new(1000)));
    admitted(&shop.refund(&chain, 1));
    shop.interrupt();
    let [failed, completed, started, _silent] =
        [2, 4, 8, 16].map(|it| admitted(&shop.refund(&chain, it)));
    shop.node()
        .finish(failed, Report::failed("error 500"))
        .unwrap();
    shop.node().finish(completed, Report::completed()).unwrap();
    shop.node().start(started).unwrap();
    shop.answer(pending(&shop.refund(&chain, 600)), true);
    assert!(shop.not_acted(failed).is_err() && shop.not_acted(completed).is_err());

    shop.world.clock.advance(2 * DAY);
    shop.world.let_ten_minutes_pass();
    assert_eq!(shop.not_acted(started), Err(Code::Expired));
    assert_eq!(shop.left(&chain), "369");
}

#[test]
fn not_acted_frees_the_amount_the_use_and_the_jti_once() {
    let shop = Shop::new();
    let chain = shop.single_use();
    let id = admitted(&shop.send(&chain, "job", 400));
    refused(&shop.refund(&chain, 1), Code::UsedUp);
    shop.node().start(id).unwrap();
    shop.not_acted(id).unwrap();
    assert!(shop.not_acted(id).is_err() && shop.node().start(id).is_err());
    assert_eq!(shop.left(&chain), "1000");

    assert_eq!(admitted(&shop.send(&chain, "job", 400)), id);
    assert_eq!(shop.send(&chain, "job", 400).status(), Status::Duplicate);
    shop.node().start(id).unwrap();
    shop.node().finish(id, Report::completed()).unwrap();
    assert_eq!(shop.send(&chain, "job", 400).status(), Status::Duplicate);
    refused(&shop.refund(&chain, 1), Code::UsedUp);
    assert_eq!(shop.left(&chain), "600");
}

#[test]
fn a_late_not_acted_counts_once_and_a_retry_needs_its_approval_again() {
    let ends: [fn(&Shop); 2] = [Shop::interrupt, |shop| shop.world.clock.advance(HOUR)];
    for end in ends {
        let shop = Shop::new();
        let chain = shop.grant(policy(Budget::new(1000).per(DAY)));
        let id = pending(&shop.send(&chain, "job", 600));
        shop.answer(id, true);
        let verdict = shop.node().recheck(id).audit_id().unwrap();
        shop.world.clock.advance(secs(5));
        admitted(&shop.refund(&chain, 50));
        end(&shop);
        assert_eq!(shop.left(&chain), "350");
        let report = Report::not_acted("stopped in time").for_attempt(verdict);
        shop.node().finish(id, report).unwrap();
        assert!(shop.not_acted(id).is_err());
        assert_eq!(shop.left(&chain), "950");
        pending(&shop.send(&chain, "job", 600));

        // The other refund still counts for its whole window.
        shop.world.clock.set(START + DAY);
        assert_eq!(shop.left(&chain), "950");
    }
}

#[test]
fn a_report_on_an_earlier_attempt_frees_nothing_of_the_retry() {
    let shop = Shop::new();
    let chain = shop.grant(policy(Budget::new(1000)));
    let mut earlier = Vec::new();
    for named in [0, 1, 0] {
        let verdict = shop.send(&chain, "job", 400);
        let id = admitted(&verdict);
        let names = [verdict.audit_id().unwrap(), shop.node().start(id).unwrap()];
        let report = |name| {
            shop.node()
                .finish(id, Report::not_acted("busy").for_attempt(name))
        };
        for name in &earlier {
            assert_eq!(report(*name).unwrap_err().code(), Code::Replayed);
        }
        if !earlier.is_empty() {
            assert_eq!(shop.not_acted(id).unwrap_err(), Code::Replayed);
        }
        assert_eq!(shop.left(&chain), "600");
        assert_eq!(shop.send(&chain, "job", 400).status(), Status::Duplicate);
        report(names[named]).unwrap();
        earlier.extend(names);
    }
    assert_eq!(shop.left(&chain), "1000");
}
