//! What deciding rules ask of an executor and a signer, and what reaches the host.

use csb_envelope::{Level, Part};
use csb_sig::{Order, Revocations, VerifiedChain};

use super::*;

#[test]
fn a_check_that_keeps_no_state_refuses_spend_and_approval() {
    let approval = json!({"rules": [{"action": "refund", "other_args": true, "approval": {}}, {"action": "look_up", "other_args": true}]});
    let look_up = asking("look_up", json!({"order": 1}));
    for claim in [refunds(), approval] {
        let (constraints, chain) = (read(&claim).unwrap(), chain(&[claim]));
        let sign = |instruction| {
            order()
                .with_instruction(instruction)
                .sign(&ruolan(), &chain, NOW)
                .unwrap()
        };
        let (mut verifier, message) = (verifier(), sign(refund(5)));
        violates(constraints.check(Some(&refund(5))), &["rule 1", "no state"]);
        violates(
            verifier.verify(message.envelope(), NOW),
            &["\"to-ruolan\"", "no state"],
        );
        constraints.check(Some(&look_up)).unwrap();
        verifier
            .verify(sign(look_up.clone()).envelope(), NOW)
            .unwrap();

        let (directory, none) = (verifier.directory(), Revocations::new());
        let signed = message.invocation().to_envelope().unwrap();
        let signed = csb_sig::Invocation::read(&signed)
            .unwrap()
            .authenticate(directory, NOW);
        let invocation = signed.unwrap().verify(directory, &executor(), NOW).unwrap();
        let chain = VerifiedChain::verify(&chain, directory, &executor(), NOW).unwrap();
        violates(
            chain.authorize(&invocation, directory, &none, NOW),
            &["no state"],
        );
        let (_, allowance) = chain
            .authorize_on_terms(&invocation, directory, &none, NOW)
            .unwrap();
        assert_eq!(allowance.charges().len() + allowance.quorums().len(), 1);
    }
}

#[test]
fn every_grants_deciding_rule_is_charged_and_awaited() {
    let chain = chain(&[refunds(), json!({}), refunds()]);
    let allowance = chain.allow(Some(&refund(600.25)), &executor()).unwrap();
    let charged = allowance
        .charges()
        .iter()
        .map(|it| format!("{} of {}", it.amount(), it.source()));
    assert_eq!(
        Vec::from_iter(charged),
        [
            r#"600.25 of the grant "to-ruolan""#,
            r#"600.25 of the grant "to-moqiu""#
        ]
    );
    let approvers = allowance.quorums().iter().flat_map(|it| it.approvers());
    assert_eq!(Vec::from_iter(approvers), [origin().did(), axuan().did()]);
    violates(
        chain.allow(Some(&refund(5)), moqiu().did()),
        &["is counted at", "agent:exec"],
    );
}

#[test]
fn a_bad_amount_is_refused_and_no_later_rule_is_tried() {
    let rule = |spend| json!({"action": "refund", "other_args": true, "spend": {"refunds": spend}});
    let claim = with(
        refunds(),
        json!({"rules": [rule(json!("amount")), rule(json!(0))]}),
    );
    for amount in [
        json!(-1),
        json!(1e-10),
        json!(0.1 + 0.2),
        json!("5"),
        json!(null),
    ] {
        violates(
            allow(&claim, &refund(amount)),
            &["rule 1", "args.amount", "9 decimals"],
        );
    }
    for (amount, exactly) in [(-0.0, "0"), (1e-9, "0.000000001"), (19.99, "19.99")] {
        let allowance = allow(&claim, &refund(amount)).unwrap();
        assert_eq!(allowance.charges()[0].amount().to_string(), exactly);
    }
}

#[test]
fn a_holder_of_that_grant_or_of_one_below_is_no_approver() {
    let from = json!([ruolan().did(), axuan().did(), moqiu().did()]);
    let needing = json!({"rules": [{"action": "a", "approval": {"from": from, "need": 2}}]});
    let ask = |grants: &[Value]| chain(grants).allow(Some(&asking("a", json!({}))), &executor());
    let second = ask(&[json!({}), needing.clone()]).unwrap();
    assert_eq!(
        Vec::from_iter(second.quorums()[0].approvers()),
        [ruolan().did(), moqiu().did()]
    );
    assert!(!second.quorums()[0].is_met(|did| did != moqiu().did()));
    violates(ask(&[needing, json!({})]), &["needs 2", "1 can count"]);
}

#[test]
fn the_host_gets_the_instruction_alone_unless_every_deciding_rule_says_text() {
    let rule = |text| json!({"rules": [{"action": "a", "other_args": true, "text": text}]});
    let plain = json!({"action": {"one_of": ["a"]}});
    let instruction = asking("a", json!({"n": 500.0, "list": [-0.0, 1e2, 0.5]}));
    let alone =
        json!({"resource": "shop", "action": "a", "args": {"n": 500, "list": [0, 100, 0.5]}});
    for (grants, part) in [
        ([rule(false), rule(true)], Part::data(alone.clone())),
        ([rule(true), rule(false)], Part::data(alone.clone())),
        ([rule(false), json!({})], Part::data(alone.clone())),
        ([rule(true), rule(true)], Part::text("go")),
        ([rule(true), plain.clone()], Part::text("go")),
        ([plain.clone(), json!({})], Part::text("go")),
    ] {
        let order = order().with_instruction(instruction.clone());
        let message = order.sign(&axuan(), &chain(&grants), NOW).unwrap();
        let work = verifier().verify(message.envelope(), NOW).unwrap();
        assert_eq!(
            json!(**work.invocation().parts()).to_string(),
            json!([part]).to_string()
        );
    }
    let bare = Part::data(json!({"resource": "shop", "action": "a", "args": {}}));
    assert_eq!(json!(asking("a", json!({})).to_part()), json!(bare));
}

#[test]
fn an_order_that_needs_approval_lives_a_day_or_across_domains_an_hour() {
    let anywhere = json!({"constraints": {"rules": [
        {"action": "free"}, {"action": "a", "approval": {}},
    ]}, "aud": ["did:csb:home", "did:csb:away"]});
    let chain: Chain = root(anywhere).parse().unwrap();
    let lifetime = |order: Order, action| {
        let order = order.with_instruction(asking(action, json!({})));
        order
            .sign(&ruolan(), &chain, NOW)
            .unwrap()
            .invocation()
            .expires_at()
            .since(NOW)
    };
    let away = "did:csb:away:agent:exec".parse().unwrap();
    let abroad = Order::new(&away, scopes(&["docs"]), Level::Execute).with_text("go");
    assert_eq!(lifetime(order(), "free"), 600 * SECOND);
    assert_eq!(lifetime(order(), "a"), DAY);
    assert_eq!(lifetime(abroad, "a"), HOUR);
    assert_eq!(lifetime(order().with_lifetime(SECOND), "a"), SECOND);
}

/// With its `raw_value` feature, serde_json would forward such an object as the JSON in its string.
#[test]
fn an_argument_whose_name_serde_json_reserves_is_refused() {
    let args = json!({"$serde_json::private::RawValue": r#"{"amount":9000}"#});
    let outcome = under(
        json!({"constraints": {"rules": [{"action": "a", "other_args": true}]}}),
        json!({"instruction": asking("a", args)}),
    );
    refused(outcome, Code::Malformed, &["reserved"]);
}
