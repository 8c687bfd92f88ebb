//! An honest executor's bundle shows what allowed each instruction, and is never rejected.

use std::time::Duration;

use csb_envelope::{Code, Instruction};
use csb_mem::{EventKind, Evidence, KeyBasis, TrustedKeys};
use csb_node::Report;
use csb_sig::rules::{Approvers, Budget, Rule};
use csb_sig::{Constraints, Identity};
use serde_json::json;

use super::{Shop, policy, refund_rule};
use crate::bundles::{check, keys};
use crate::{DAY, terms};

fn admissions(evidence: &Evidence) -> usize {
    evidence
        .instructions
        .iter()
        .filter(|it| it.admitted.is_some())
        .count()
}

#[test]
fn a_bundle_shows_each_deciding_rule_with_its_amount_and_approvers() {
    let own = Rule::new("refund").with_other_args().costing("calls", 1);
    let own = Constraints::new()
        .with_rule(own)
        .with_budget("calls", Budget::new(9));
    let shop = Shop::new().with_own_rules(own);
    let (cast, [ann, bo, _]) = (&shop.cast, &shop.staff);
    let root = shop.sign(
        shop.terms(policy(2000, shop.two_approvers()))
            .can_delegate(),
    );
    let narrower = Constraints::new()
        .with_rule(Rule::new("read"))
        .with_rule(Rule::new("ship"));
    let narrower = narrower.with_rule(Rule::new("refund").with_other_args());
    let child = terms(&cast.axuan, "shop").with_constraints(narrower);
    let chain = cast
        .ruolan
        .delegate(&root, child.with_audience(cast.executor.did()))
        .unwrap();
    for (amount, approves) in [(1400, false), (1200, true)] {
        let message = cast
            .axuan
            .instruct(&chain, shop.order(&chain, amount))
            .unwrap();
        _ = cast.executor.admit(&message);
        let held = (message.id(), message.invocation().digest());
        shop.answer(ann, held, true);
        shop.answer(bo, held, approves);
    }

    let shown = json!(shop.evidence(&chain))["instructions"].clone();
    let each = |at: usize, list: &str, member: &str| {
        json!(Vec::from_iter(
            shown[at][list]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| &it[member])
        ))
    };
    assert!(shown[0]["admitted"].is_null() && shown[1]["admitted"].is_string());
    assert_eq!(each(0, "answers", "approves"), json!([true, false]));
    assert_eq!(each(1, "rules", "number"), json!([2, 3, 1]));
    assert_eq!(shown[1]["rules"][0]["rule"]["args"]["amount"]["max"], 1500);
    assert_eq!(shown[1]["rules"][2]["source"], "executor");
    assert_eq!(each(1, "charges", "amount"), json!(["1200", "1"]));
    assert_eq!(each(1, "answers", "approver"), json!([ann.did(), bo.did()]));
    assert_eq!(each(1, "answers", "key"), json!(["given", "given"]));
}

#[test]
fn the_origins_key_alone_proves_the_approvals_of_those_whom_it_endorsed() {
    let shop = Shop::new();
    let (cast, [ann, bo, _]) = (&shop.cast, &shop.staff);
    cast.clock.advance(DAY);
    let endorse = |document| {
        let endorsement = cast.yilan.endorse(&document).unwrap();
        cast.executor.import_signed(endorsement.as_str()).unwrap();
    };
    endorse(cast.ruolan.document().unwrap());
    endorse(cast.executor.document().unwrap());
    endorse(ann.document());
    let chain = cast.grant(shop.terms(policy(9000, Approvers::any(1, [ann.did(), bo.did()]))));
    let checked = |keys: TrustedKeys| {
        let bundle = cast.executor.export(cast.yilan.did(), &crate::name(&chain));
        check(&bundle.unwrap().unwrap().to_string(), &keys)
    };
    shop.answer(ann, shop.hold(&chain, 600), true);
    let evidence = checked(keys([&cast.yilan])).unwrap();
    assert_eq!(evidence.instructions[0].answers[0].key, KeyBasis::Endorsed);

    shop.answer(bo, shop.hold(&chain, 600), true);
    let fault = checked(keys([&cast.yilan])).unwrap_err();
    assert!(
        fault.contains("agent:bo, whose key was not given"),
        "{fault}"
    );
    let evidence = checked(keys([&cast.yilan]).with_document(&bo.document())).unwrap();
    assert_eq!(evidence.instructions[1].answers[0].key, KeyBasis::Given);
}

#[test]
fn an_approval_whose_key_is_revoked_afterwards_counts_and_is_marked() {
    let shop = Shop::new();
    let ann = &shop.staff[0];
    let chain = shop.grant(policy(2000, Approvers::any(1, [ann.did()])));
    shop.answer(ann, shop.hold(&chain, 600), true);
    shop.revoke_key(ann);
    let evidence = shop.evidence(&chain);
    assert_eq!(evidence.instructions[0].answers[0].key, KeyBasis::Revoked);
    assert!(evidence.revoked_signers.contains(ann.did()));
}

#[test]
fn an_instruction_may_wait_for_a_conflict_and_for_approval_in_either_order() {
    for (is_approved_first, loses_key) in [(false, false), (true, false), (true, true)] {
        let shop = Shop::new();
        let (cast, [ann, bo, _]) = (&shop.cast, &shop.staff);
        let rule = Rule::new("stop").with_approval(Approvers::any(1, [ann.did(), bo.did()]));
        let chain = shop.grant(Constraints::new().with_rule(rule));
        let rivals = shop.sign(terms(&cast.axuan, "shop"));
        let rival = cast
            .order(&cast.axuan, &rivals, "start", "job")
            .instruction_id()
            .unwrap();
        let held = shop.hold_order(&chain, cast.order_for(&chain, "stop", "job"));
        if is_approved_first {
            shop.answer(ann, held, true);
        }
        if loses_key {
            shop.revoke_key(ann);
        }
        cast.executor.finish(rival, Report::completed()).unwrap();
        let last: &Identity = if loses_key { bo } else { ann };
        if loses_key || !is_approved_first {
            assert_eq!(admissions(&shop.evidence(&chain)), 0);
            shop.answer(last, held, true);
        }

        let evidence = shop.evidence(&chain);
        let [shown] = &evidence.instructions[..] else {
            panic!("{:?}", evidence.instructions)
        };
        assert!(shown.admitted.is_some());
        assert_eq!(
            Vec::from_iter(shown.answers.iter().map(|it| &it.approver)),
            [last.did()]
        );
        let pending = evidence
            .trail
            .iter()
            .find(|it| it.event.kind == EventKind::Pending);
        assert!(
            pending
                .unwrap()
                .content
                .contains("held for a decision and approval")
        );
    }
}

#[test]
fn a_renewal_that_raises_a_total_accuses_no_earlier_hold() {
    let shop = Shop::new();
    let [first, raised] = [1500, 3000].map(|total| shop.grant(policy(total, Approvers::new())));
    let held = shop.hold(&first, 1500);
    (0..3).for_each(|_| _ = shop.admit(&raised, 500));
    shop.answer(&shop.owner, held, true);
    let evidence = shop.evidence(&first);
    let totals = evidence
        .instructions
        .iter()
        .map(|it| it.charges[0].limit().total().to_string());
    assert_eq!(Vec::from_iter(totals), ["1500", "3000", "3000", "3000"]);
    assert_eq!(admissions(&evidence), 4);
}

#[test]
fn a_restore_keeps_the_record_that_gave_an_amount_back() {
    let shop = Shop::new();
    let chain = shop.grant(policy(500, Approvers::new()));
    let first = shop.admit(&chain, 500);
    shop.cast.back_up("monday");
    shop.not_acted(first);
    shop.cast.restore("monday").unwrap();
    shop.admit(&chain, 500);
    assert!(shop.evidence(&chain).instructions[0].not_acted.is_some());
}

#[test]
fn a_clock_that_has_gone_back_is_no_overspending() {
    let shop = Shop::new();
    let (cast, start) = (&shop.cast, shop.cast.executor.now());
    let hourly = Budget::new(500).per(Duration::from_secs(3600));
    let chain = shop.grant(
        Constraints::new()
            .with_rule(refund_rule(500))
            .with_budget("refunds", hourly),
    );
    shop.admit(&chain, 500);
    // It runs on long enough to be believed, and is then set back by a few seconds.
    cast.clock.set(start + Duration::from_secs(3000));
    let other = shop.sign(terms(&cast.axuan, "docs"));
    for _ in 0..2 {
        cast.admit(&cast.axuan, &other, "read", "page");
        cast.clock.advance(Duration::from_secs(300));
    }
    cast.admit(&cast.axuan, &other, "read", "page");
    cast.clock.advance(Duration::from_secs(300));
    cast.admit(&cast.axuan, &other, "read", "page");
    cast.clock.set(start + Duration::from_secs(3598));
    let order = shop.order(&chain, 500).with_lifetime(DAY);
    let verdict = cast.send(&cast.ruolan, &chain, order);
    assert!(verdict.admitted().is_some(), "{verdict}");
    assert!(shop.evidence(&chain).instructions[1].counted_at.is_some());
}

#[test]
fn no_honest_history_is_rejected() {
    let (mut seed, mut refused, mut admitted) = (7_u64, 0, 0);
    let mut pick = |count: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        usize::try_from((seed >> 33) % count).unwrap()
    };
    for _ in 0..2 {
        let shop = Shop::new();
        let cast = &shop.cast;
        let long = |total| {
            shop.terms(policy(total, Approvers::new()))
                .with_lifetime(20 * DAY)
        };
        let [first, renewed] = [2000, 2600].map(|total| shop.sign(long(total).can_delegate()));
        let child = terms(&cast.axuan, "shop").with_audience(cast.executor.did());
        let below = cast
            .ruolan
            .delegate(&first, child.with_lifetime(19 * DAY))
            .unwrap();
        let senders = [
            (&cast.ruolan, &first),
            (&cast.ruolan, &renewed),
            (&cast.axuan, &below),
        ];
        let mut sent = Vec::new();
        for step in 0..70 {
            let earlier = sent.len().checked_sub(1 + pick(3)).map(|at| sent[at]);
            match (pick(8), earlier) {
                (0 | 1, Some(held)) => {
                    let token =
                        shop.answer_for(cast.executor.did(), &shop.owner, held, pick(4) > 0);
                    _ = cast.executor.import_signed(token.as_str());
                }
                (2, Some((id, _))) => _ = cast.executor.finish(id, Report::not_acted("shut")),
                (3, _) => cast.clock.advance(DAY / [2, 3, 24][pick(3)]),
                _ => {
                    let (sender, chain) = senders[if step < 3 { step } else { pick(3) }];
                    let amount = [200, 500, 700, 1200][pick(4)];
                    let order = shop
                        .order(chain, amount)
                        .with_jti(format!("{amount}-{}", pick(6)));
                    let message = sender.instruct(chain, order).unwrap();
                    let verdict = cast.executor.admit(&message);
                    refused += usize::from(
                        verdict
                            .refusal()
                            .is_some_and(|it| it.code() == Code::OverBudget),
                    );
                    sent.push((message.id(), message.invocation().digest()));
                }
            }
        }
        admitted += admissions(&shop.evidence(&first)) + admissions(&shop.evidence(&below));
    }
    assert!(refused > 5 && admitted > 15, "{refused} and {admitted}");
}

#[test]
fn an_instruction_under_no_rules_is_listed_with_none() {
    let shop = Shop::new();
    let chain = shop.grant(Constraints::new().max("args.amount", 500));
    let resource = Instruction::new("orders/", "refund")
        .unwrap()
        .with_arg("amount", 5);
    _ = shop.cast.send(
        &shop.cast.ruolan,
        &chain,
        shop.order(&chain, 5).with_instruction(resource),
    );
    let shown = shop.evidence(&chain).instructions.remove(0);
    assert!(shown.admitted.is_some() && shown.rules.is_empty() && !shown.by_earlier_reading);
}
