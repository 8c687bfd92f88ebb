//! An approver's own check of what an executor shows it.

use csb_envelope::{Digest, InstructionId, Part};
use csb_sig::{Approval, ApprovalRequest, Message, VerifiedRequest};

use super::*;

fn sent(amount: u32) -> Message {
    let order = order().with_instruction(refund(amount)).with_jti("one");
    let chain = chain(&[refunds(), json!({})]);
    order
        .with_task_id("task")
        .sign(&axuan(), &chain, NOW)
        .unwrap()
}

fn shown(message: &Message) -> ApprovalRequest {
    let kept = message.invocation().to_envelope().unwrap().to_string();
    ApprovalRequest::new(message.id(), &executor(), NOW + HOUR, kept)
}

fn verify(request: &ApprovalRequest) -> Result<VerifiedRequest, Refusal> {
    request.verify(verifier().directory(), NOW + HOUR / 2)
}

#[test]
fn an_answer_names_the_very_invocation_that_was_verified() {
    let (message, verifier) = (sent(900), verifier());
    let request = shown(&message);
    let verified = verify(&request).unwrap();
    assert_eq!(json!(verified.senders_parts()), json!([Part::text("go")]));
    assert_eq!(
        json!(**verified.authorized().invocation().parts()),
        json!([refund(900).to_part()])
    );
    assert_eq!(
        verified.allowance().quorums()[0].named(),
        [origin().did().clone()]
    );

    let answers = [
        verified.approve(&origin(), NOW),
        request.decline(&origin(), NOW),
    ];
    for (token, approves) in answers.map(Result::unwrap).iter().zip([true, false]) {
        let read_at = |executor| Approval::verify(token, &executor, verifier.directory(), NOW);
        let answer = read_at(executor()).unwrap();
        assert_eq!(
            (answer.approver(), answer.approves()),
            (origin().did(), approves)
        );
        assert_eq!(answer.instruction_id(), message.id());
        assert_eq!(
            answer.invocation(),
            Digest::of(message.invocation().as_str())
        );
        refused(read_at(moqiu().did().clone()), Code::WrongAudience, &[]);
    }

    // An executor that shows a smaller refund with the same `jti` gets an answer on that one only.
    let (id, invocation) = verify(&shown(&sent(501))).unwrap().answered();
    assert_eq!(id, message.id());
    assert_ne!(invocation, message.invocation().digest());
}

#[test]
fn an_executor_cannot_misdescribe_a_request() {
    let message = sent(900);
    let altered = |change: &dyn Fn(&mut ApprovalRequest)| {
        let mut request = shown(&message);
        change(&mut request);
        verify(&request).map(drop).map_err(|refusal| refusal.code())
    };
    let replaced = |old: &str, new: &str| {
        assert!(shown(&message).message.contains(old), "{old}");
        altered(&|request| request.message = request.message.replace(old, new))
    };
    assert_eq!(
        replaced("\"go\"", "\"harmless\""),
        Err(Code::MessageAltered)
    );
    assert_eq!(replaced("\"task\"", "\"other\""), Err(Code::MessageAltered));
    let other_id = InstructionId::new(axuan().did(), "two");
    assert_eq!(
        altered(&|it| it.instruction_id = other_id),
        Err(Code::MessageAltered)
    );
    assert_eq!(
        altered(&|it| it.executor = moqiu().did().clone()),
        Err(Code::WrongAudience)
    );

    let claims = |token: &str| token.split('.').nth(1).unwrap().to_owned();
    let (token, smaller) = (message.invocation().as_str(), sent(501));
    let outcome = replaced(&claims(token), &claims(smaller.invocation().as_str()));
    assert_eq!(outcome, Err(Code::BadSignature));

    let [first, second] = [0, 1].map(|at| message.invocation().chain().grants()[at].as_str());
    let unlimited = root(json!({}));
    assert_eq!(replaced(first, &unlimited), Err(Code::BrokenChain));
    assert_eq!(
        replaced(&format!("\"{first}\","), ""),
        Err(Code::UntrustedRoot)
    );
    assert_eq!(
        replaced(&format!(",\"{second}\""), ""),
        Err(Code::WrongHolder)
    );
    let narrower = grant(
        &ruolan(),
        &axuan(),
        Some(first),
        json!({"max_uses": 1, "aud": executor()}),
    );
    assert_eq!(
        replaced(&claims(second), &claims(&narrower)),
        Err(Code::BadSignature)
    );
}

#[test]
fn the_approvers_own_keys_and_clock_decide() {
    let mut request = shown(&sent(900));
    request.expires_at = NOW + 9 * DAY;
    refused(
        request.verify(verifier().directory(), NOW + HOUR),
        Code::Expired,
        &[],
    );

    let approver = pinning(&[origin(), ruolan()]);
    let vouched_by = |voucher| {
        let mut request = request.clone();
        let statement = csb_sig::KeyStatement::endorse(&voucher, &axuan().document(), NOW);
        request.documents.push(statement.unwrap().to_string());
        request.verify(approver.directory(), NOW)
    };
    vouched_by(origin()).unwrap();
    refused(
        vouched_by(identity("home:origin:yilan", 66)),
        Code::UnknownKey,
        &["axuan"],
    );
}
