//! From a signed instruction to its result and its receipt, with no node.

use csb_envelope::{Code, Digest, InstructionId, Level, MappingFunctions, SandboxLevel, Scopes};
use csb_sig::{Chain, Identity, Message, Order, Terms, Verifier};
use csb_trust::{
    ChainFacts, DomainSettings, InstructionRecord, Outcome, SignedReceipt, SignedResult,
    TaskStatus, Trust,
};

use crate::world::*;

fn ends() -> (Identity, Identity) {
    (
        identity("did:csb:away:agent:a"),
        identity("did:csb:home:agent:x"),
    )
}

/// Two messages under a grant with one use. Each asks for a restricted sandbox.
fn messages() -> [Message; 2] {
    let ((sender, executor), docs) = (ends(), Scopes::new(["docs"]).unwrap());
    let terms = Terms::new(sender.did(), docs.clone(), Level::Execute);
    let terms = terms.with_audience(executor.did()).with_max_uses(1);
    let chain = Chain::grant(&origin("away"), &terms, NOW).unwrap();
    let order = Order::new(executor.did(), docs, Level::Execute).with_text("Read it");
    let order = order.with_sandbox(SandboxLevel::Restricted);
    [(); 2].map(|()| order.sign(&sender, &chain, NOW).unwrap())
}

#[test]
fn a_verified_chain_is_assessed_and_both_records_agree() {
    let ((sender, executor), [first, second]) = (ends(), messages());
    let keys = directory(&[&origin("away"), &sender, &executor]);
    let mut verifier = Verifier::new(executor.did().clone(), csb_sig::Policy::default());
    *verifier.directory_mut() = keys.clone();
    let mut admit = |trust: &Trust, message: &Message| {
        verifier.verify_with(message.envelope(), NOW, |authorized| {
            let facts = ChainFacts::of(authorized, message.envelope());
            trust.assess(&facts, &MappingFunctions::new(), NOW)
        })
    };
    let refusal = admit(&home(&[]), &first).unwrap_err();
    assert_eq!(refusal.code(), Code::TrustInsufficient);

    let mut trust = home(&[("home", &[direct("away")])]);
    let rules = [rule("docs", "wiki", "allow", true)];
    trust
        .import_table(table("m", "away", &rules, "deny"))
        .unwrap();
    let full = DomainSettings::default().with_sandbox(SandboxLevel::Full);
    trust.set_settings(&domain("away"), full).unwrap();
    let (authorized, assessment) = admit(&trust, &second).unwrap();

    let sent = InstructionRecord::sent(&second, sender.did(), executor.did(), 3);
    let received = InstructionRecord::received(&authorized, 8);
    let outcome = Outcome::of(&assessment, TaskStatus::Completed).with_output("done");
    let token = received.sign_result(&executor, &outcome, NOW).unwrap();
    let result = SignedResult::verify(&token, sender.did(), &keys, NOW).unwrap();
    let got = result.check_against(&sent).unwrap();
    assert!(got.cross_domain && got.covers("done") && !got.covers("undone"));
    assert_eq!(
        (got.level, got.sandbox, result.log_number()),
        (Level::Request, Some(SandboxLevel::Restricted), 8)
    );
    let token = sent.sign_receipt(&sender, NOW).unwrap();
    let receipt = SignedReceipt::verify(&token, executor.did(), &keys, NOW).unwrap();
    assert_eq!(receipt.check_against(&received), Ok(()));
    assert_eq!(receipt.log_number(), 3);
}

#[test]
fn records_that_differ_are_refused() {
    let ((sender, executor), [message, _]) = (ends(), messages());
    let other = identity("did:csb:home:agent:other");
    let keys = directory(&[&sender, &executor, &other]);
    let ours = InstructionRecord::sent(&message, sender.did(), executor.did(), 1);
    let (mut altered, mut unrelated) = (ours.clone(), ours.clone());
    altered.msg_hash = Some(Digest::of("other text"));
    unrelated.id = InstructionId::new(sender.did(), "other");
    for (theirs, signer, level, point) in [
        (&ours, &other, Level::Request, "executor"),
        (&altered, &executor, Level::Request, "message"),
        (&unrelated, &executor, Level::Request, "instruction"),
        (&ours, &executor, Level::Override, "level"),
    ] {
        let outcome = Outcome::new(TaskStatus::Completed, level);
        let token = theirs.sign_result(signer, &outcome, NOW).unwrap();
        let result = SignedResult::verify(&token, sender.did(), &keys, NOW).unwrap();
        let refusal = result.check_against(&ours).unwrap_err();
        assert_eq!(refusal.code(), Code::MessageAltered);
        assert!(refusal.reason().ends_with(point), "{refusal}");
    }
    let token = ours.sign_receipt(&other, NOW).unwrap();
    let receipt = SignedReceipt::verify(&token, executor.did(), &keys, NOW).unwrap();
    let refusal = receipt.check_against(&ours).unwrap_err();
    assert!(refusal.reason().ends_with("sender"), "{refusal}");
}
