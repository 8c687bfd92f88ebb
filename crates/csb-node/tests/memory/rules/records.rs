//! The records of approvals and of work that was not done, and who may read them.

use std::time::Duration;

use csb_envelope::{Did, Language};
use csb_mem::{DelegationStatus, EventKind, Names, Trigger};
use csb_node::{Node, Report};
use csb_sig::Constraints;
use csb_sig::rules::{Approvers, Budget};
use csb_store::{Checks, Query};
use serde_json::json;

use super::{Shop, policy, refund_rule};
use crate::name;

fn steps(node: &Node, reader: &Did) -> Vec<csb_mem::Step> {
    let query = Query::new().oldest_first().limit(Query::MAX_LIMIT);
    node.recall(reader).unwrap().steps(&query).unwrap().items
}

#[test]
fn an_id_that_was_not_acted_on_is_told_and_proven_each_time() {
    let shop = Shop::new();
    let chain = shop.grant(policy(1200, Approvers::new()));
    for approves in [true, false, true] {
        let held = shop.hold_order(&chain, shop.order(&chain, 1200).with_jti("same"));
        shop.answer(&shop.owner, held, approves);
        if approves {
            shop.not_acted(held.0);
        }
    }
    let evidence = shop.evidence(&chain);
    let ends = evidence
        .instructions
        .iter()
        .map(|it| (it.admitted.is_some(), it.not_acted.is_some()));
    assert_eq!(
        Vec::from_iter(ends),
        [(true, true), (false, false), (true, true)]
    );

    let told = |at: usize, language| {
        evidence.trail[at]
            .event
            .sentence(&Names::default(), language)
    };
    for (at, english, chinese) in [
        (
            1,
            "was held for approval: refund orders.",
            "正等待审批：refund orders。",
        ),
        (
            2,
            "owner approved ruolan's instruction",
            "owner批准了ruolan",
        ),
        (4, "was not acted on", "任务未执行"),
        (
            6,
            "owner declined ruolan's instruction",
            "owner驳回了ruolan",
        ),
        (7, "was refused (declined)", "被拒绝（declined）"),
    ] {
        let (en, zh) = (told(at, Language::English), told(at, Language::Chinese));
        assert!(en.contains(english) && zh.contains(chinese), "{en} {zh}");
    }
    let recall = shop.cast.executor.recall(shop.owner.did()).unwrap();
    let by_event = recall.stats(&Query::new()).unwrap().by_event;
    assert_eq!(
        (by_event[&Trigger::Executed], by_event[&Trigger::Completed]),
        (2, 2)
    );
}

#[test]
fn a_grant_that_gets_a_use_back_goes_on_with_its_life() {
    for is_indexed_between in [false, true] {
        let shop = Shop::new();
        let executor = &shop.cast.executor;
        let chain = shop.sign(
            shop.terms(policy(1000, Approvers::new()))
                .with_max_uses(2)
                .private(),
        );
        let lapsed = shop.admit(&chain, 500);
        shop.cast.clock.advance(Duration::from_secs(601));
        executor
            .finish(shop.admit(&chain, 500), Report::completed())
            .unwrap();
        let counts = |status| {
            let recall = executor.recall(shop.owner.did()).unwrap();
            let stats = recall.stats(&Query::new().status(status)).unwrap();
            (stats.delegations, stats.entries)
        };
        if is_indexed_between {
            assert_eq!(counts(DelegationStatus::Completed), (1, 5));
        }

        shop.not_acted(lapsed);
        assert_eq!(counts(DelegationStatus::Completed), (0, 0));
        assert_eq!(counts(DelegationStatus::Active), (1, 6));
        let holders = executor.recall(shop.cast.ruolan.did()).unwrap();
        let trail = holders.trail(&name(&chain), Query::new()).unwrap().items;
        assert_eq!(trail.len(), 7);
        assert!(trail[6].content.contains("got a use back"));

        executor
            .finish(shop.admit(&chain, 500), Report::completed())
            .unwrap();
        assert_eq!(counts(DelegationStatus::Active), (0, 0));
        assert_eq!(counts(DelegationStatus::Completed), (1, 9));
        let evidence = shop.evidence(&chain);
        assert_eq!(
            (evidence.instructions.len(), evidence.delegation.status),
            (3, DelegationStatus::Completed)
        );
        executor.ledger().audit(&Checks::new().deep()).unwrap();
    }
}

#[test]
fn amounts_and_limits_reach_only_those_who_may_read_arguments() {
    let own = Constraints::new()
        .with_rule(refund_rule(1357))
        .with_budget("refunds", Budget::new(24_680));
    let shop = Shop::new().with_own_rules(own);
    let (executor, ann) = (&shop.cast.executor, &shop.staff[0]);
    let chain = shop.grant(policy(1579, Approvers::any(1, [ann.did()])));
    let held = shop.hold(&chain, 1234);
    shop.answer(ann, held, true);
    assert_eq!(
        [468, 1468].map(|amount| shop
            .refund(&chain, amount)
            .refusal()
            .unwrap()
            .code()
            .as_str()),
        ["over_budget", "constraint_violation"]
    );
    shop.not_acted(held.0);

    let read = |reader| {
        let under_it = steps(executor, reader)
            .into_iter()
            .filter(|it| !it.event.chain.is_empty());
        let told = under_it.map(|mut it| {
            // Ids and times may have any digits in them.
            it.event.detail.retain(|name, _| name != "expires_at");
            json!([
                it.content,
                it.event.instruction,
                it.event.detail,
                it.event.tokens.len()
            ])
            .to_string()
        });
        String::from_iter(told)
    };
    let (holders, approvers) = (read(shop.cast.ruolan.did()), read(ann.did()));
    for secret in [
        "1234",
        "468",
        "1357",
        "1579",
        "24680",
        "till",
        "own_rules",
        "\"grant\"",
        ",1]",
    ] {
        assert!(
            holders.contains(secret) && !approvers.contains(secret),
            "{secret}: {approvers}"
        );
    }
    assert!(approvers.contains("ann approved") && approvers.contains("over_budget"));
    assert!(executor.export(ann.did(), &name(&chain)).unwrap().is_none());
}

#[test]
fn an_answer_under_a_private_grant_is_private_at_both_ends() {
    let shop = Shop::new();
    let (cast, approver) = (&shop.cast, &shop.cast.axuan);
    for document in [shop.owner.document(), cast.ruolan.document().unwrap()] {
        approver.pin(&document).unwrap();
    }
    let chain = shop.sign(
        shop.terms(policy(2000, Approvers::any(1, [approver.did()])))
            .private(),
    );
    for approves in [true, false] {
        let request = cast
            .executor
            .approvals()
            .find(shop.hold(&chain, 600).0)
            .unwrap()
            .unwrap();
        let token = match approves {
            true => approver
                .approvals()
                .approve(&approver.approvals().verify(&request).unwrap()),
            false => approver.approvals().decline(&request),
        };
        cast.executor
            .import_signed(token.unwrap().as_str())
            .unwrap();
    }
    let answers = |node, reader| {
        let steps = steps(node, reader).into_iter();
        Vec::from_iter(
            steps
                .filter(|it| it.event.kind == EventKind::Approval)
                .map(|it| it.content),
        )
    };
    assert!(
        answers(approver, approver.did())[1].starts_with("axuan declined the instruction ins_")
    );
    assert!(answers(approver, shop.staff[0].did()).is_empty());
    assert!(answers(&cast.executor, approver.did()).is_empty());
    assert_eq!(answers(&cast.executor, shop.owner.did()).len(), 2);
}
