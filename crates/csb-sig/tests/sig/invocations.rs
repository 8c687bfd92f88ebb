//! What an invocation binds: its executor, its moment and its message.

use csb_envelope::{Carrier, Code, Digest, Instruction, Level, Part, SandboxLevel};
use csb_sig::{Chain, Invocation, Order, Revocations, VerifiedChain};
use serde_json::{Value, json};

use crate::cast::*;

#[test]
fn an_order_arrives_whole_in_every_carrier() {
    let chain = Chain::grant(&origin(), &terms(&ruolan()), NOW).unwrap();
    let instruction = Instruction::new("仓库/文档/", "更新")
        .unwrap()
        .with_arg("谁", "若兰 🌸")
        .irreversible();
    let file = Part::raw(b"\xff\xfe")
        .with_filename("图.png")
        .with_media_type("image/png");
    let order = order()
        .with_part(file.clone())
        .with_instruction(instruction.clone())
        .with_task_id("t")
        .with_context_id("c")
        .with_jti("一");
    let mut verifier = verifier();
    for &carrier in Carrier::OF_MESSAGES {
        let message = order
            .clone()
            .with_carrier(carrier)
            .sign(&ruolan(), &chain, NOW)
            .unwrap();
        let authorized = verifier
            .verify(&message.to_string().parse().unwrap(), NOW)
            .unwrap();
        let invocation = authorized.invocation();
        assert_eq!(invocation.id(), message.id());
        assert_eq!(invocation.parts()[..], [Part::text("go"), file.clone()]);
        assert_eq!(invocation.claims().instruction(), Some(&instruction));
        assert_eq!(invocation.claims().nonce().len(), 43);
        assert_eq!(authorized.expires_at(), NOW + 600 * SECOND);
    }
}

#[test]
fn chinese_and_emoji_hash_alike_however_they_are_escaped() {
    let hash = Digest::of(r#"[{"text":"若兰 🌸"}]"#);
    let token = sign(&origin(), &invocation(&origin(), json!({"msg_hash": hash})));
    for text in ["若兰 🌸", r"\u82e5\u5170 \ud83c\udf38"] {
        let request = request(&[], &token)
            .to_string()
            .replace(r#""go""#, &format!("\"{text}\""));
        verifier().verify(&request.parse().unwrap(), NOW).unwrap();
    }
    let agent = identity("home:agent:若兰", 2);
    let grant = grant(
        &origin(),
        &agent,
        None,
        json!({"sub": "did:csb:home:agent:若兰", "scope": ["文档/*"]}),
    );
    let changes = json!({"iss": "did:csb:home:agent:若兰", "scope": ["文档/🌸"]});
    invoke_at(
        &mut pinning(&[origin(), agent.clone()]),
        &[&grant],
        &agent,
        changes,
    )
    .unwrap();
}

#[test]
fn the_audience_is_exactly_the_executor() {
    under(json!({}), json!({"aud": [executor()]})).unwrap();
    for aud in [
        json!("did:csb:home"),
        json!(axuan().did()),
        json!([executor(), axuan().did()]),
    ] {
        refused(
            under(json!({}), json!({"aud": aud})),
            Code::WrongAudience,
            &["agent:exec"],
        );
    }
}

#[test]
fn it_is_fresh_for_five_seconds_either_way() {
    let at = |claim: &str, offset: f64| under(json!({}), json!({claim: T as f64 + offset}));
    for (claim, offset) in [
        ("iat", 5.0),
        ("iat", -5.0),
        ("nbf", 5.0),
        ("nbf", -99.0),
        ("exp", 0.001),
    ] {
        at(claim, offset).unwrap();
    }
    refused(at("iat", 5.001), Code::ClockSkew, &["5.001 s ahead"]);
    refused(at("iat", -5.001), Code::ClockSkew, &["5.001 s ago"]);
    refused(at("nbf", 6.0), Code::ClockSkew, &["nbf", "6 s"]);
    refused(at("exp", 0.0), Code::Expired, &["invocation", "0 s"]);
}

#[test]
fn any_change_to_what_is_signed_is_an_alteration() {
    let claims = invocation(
        &origin(),
        json!({"task_id": "t", "context_id": "c", "scope": ["a", "b"]}),
    );
    let altered = |place: &str, changes: Value| {
        let mut request = request(&[], &sign(&origin(), &claims));
        request["message"] = json!({"text": "go", "taskId": "t", "contextId": "c"});
        request[place] = with(request[place].clone(), changes);
        check(&mut verifier(), &request)
    };
    altered(
        "authority",
        json!({"scope": ["b", "a"], "level": "execute", "delegated_by": "anyone"}),
    )
    .unwrap();
    altered(
        "message",
        json!({"text": null, "parts": [{"kind": "text", "text": "go", "metadata": {}}]}),
    )
    .unwrap();
    for (place, change, named) in [
        ("message", json!({"text": "go "}), "parts"),
        (
            "message",
            json!({"text": null, "parts": [{"text": "go"}, {"text": ""}]}),
            "parts",
        ),
        (
            "message",
            json!({"text": null, "parts": [{"text": "go", "metadata": {"a": 1}}]}),
            "parts",
        ),
        ("message", json!({"taskId": "u"}), "task id"),
        ("message", json!({"contextId": null}), "context id"),
        ("authority", json!({"scope": ["a"]}), "`scope`"),
        ("authority", json!({"level": "override"}), "`level`"),
    ] {
        refused(altered(place, change), Code::MessageAltered, &[named]);
    }
}

#[test]
fn an_empty_context_id_is_no_context_id() {
    let message = order()
        .with_context_id("")
        .sign(&origin(), &Chain::new(), NOW)
        .unwrap();
    verifier().verify(message.envelope(), NOW).unwrap();
}

#[test]
fn only_a_local_origin_needs_no_grant() {
    let authorized = invoke(&[], &origin(), json!({"level": "override"})).unwrap();
    assert_eq!(authorized.principals(), [origin().did().clone()]);
    assert_eq!(authorized.invocation().claims().delegation_id(), None);
    refused(
        invoke(&[], &ruolan(), json!({"delegation_id": null})),
        Code::UntrustedRoot,
        &["ruolan"],
    );
    refused(
        invoke(&[], &stranger(), json!({})),
        Code::UntrustedRoot,
        &["away"],
    );
}

#[test]
fn the_sender_holds_the_grant_that_it_names() {
    refused(
        invoke(&[&root(json!({}))], &axuan(), json!({})),
        Code::WrongHolder,
        &["ruolan", "axuan"],
    );
    refused(
        under(json!({}), json!({"sub": axuan().did()})),
        Code::WrongHolder,
        &["axuan"],
    );
    refused(
        under(json!({}), json!({"delegation_id": "other"})),
        Code::BrokenChain,
        &["to-ruolan"],
    );
}

#[test]
fn every_requested_scope_must_be_granted() {
    under(
        json!({"scope": ["docs", "repo/*"]}),
        json!({"scope": ["repo/a", "docs"]}),
    )
    .unwrap();
    for asked in [["docs", "admin"], ["admin", "docs"]] {
        refused(
            under(json!({}), json!({"scope": asked})),
            Code::ScopeViolation,
            &["\"admin\"", "to-ruolan"],
        );
    }
    refused(
        under(json!({}), json!({"scope": ["*"]})),
        Code::ScopeViolation,
        &["\"*\""],
    );
}

#[test]
fn the_level_stays_within_the_grant_and_override_needs_a_global_one() {
    let top = json!({"level": "override"});
    under(json!({}), json!({"level": "inform"})).unwrap();
    under(json!({"level": "override", "scope": ["*"]}), top.clone()).unwrap();
    refused(
        under(json!({"level": "request"}), json!({})),
        Code::LevelExceeded,
        &["execute", "request"],
    );
    refused(
        under(top.clone(), top),
        Code::LevelExceeded,
        &["not global"],
    );
}

#[test]
fn faults_are_reported_in_the_order_of_checks() {
    let faults = [
        (json!({"jti": 1}), Code::Malformed),
        (json!({"iss": "did:csb:home:agent:new"}), Code::UnknownKey),
        (json!({"aud": "did:csb:away"}), Code::WrongAudience),
        (json!({"iat": T - 9}), Code::ClockSkew),
        (json!({"msg_hash": Digest::of("")}), Code::MessageAltered),
        (json!({"delegation_id": "other"}), Code::BrokenChain),
        (json!({"scope": ["admin"]}), Code::ScopeViolation),
        (json!({"level": "override"}), Code::LevelExceeded),
        (json!({}), Code::ConstraintViolation),
    ];
    let mut changes = json!({});
    for (fault, code) in faults.into_iter().rev() {
        changes = with(changes, fault);
        refused(
            under(
                json!({"constraints": {"action": {"one_of": ["read"]}}}),
                changes.clone(),
            ),
            code,
            &[],
        );
    }
}

#[test]
fn a_chain_verified_for_one_executor_does_not_serve_another() {
    let directory = verifier().directory_mut().clone();
    let grant = root(json!({"aud": axuan().did()}));
    let request = request(
        &[&grant],
        &sign(&ruolan(), &invocation(&ruolan(), json!({}))),
    );
    let read = Invocation::read(&request.to_string().parse().unwrap()).unwrap();
    let invocation = read
        .authenticate(&directory, NOW)
        .unwrap()
        .verify(&directory, &executor(), NOW)
        .unwrap();
    let chain = VerifiedChain::verify(read.chain(), &directory, axuan().did(), NOW).unwrap();
    refused(
        chain.authorize(&invocation, &directory, &Revocations::new(), NOW),
        Code::WrongAudience,
        &["grant 1"],
    );
}

#[test]
fn a_sender_is_told_what_the_executor_would_refuse() {
    let chain = Chain::grant(&origin(), &terms(&ruolan()), NOW).unwrap();
    let sign = |to: &csb_envelope::Did, scope, level| {
        Order::new(to, scopes(&[scope]), level).sign(&ruolan(), &chain, NOW)
    };
    refused(
        sign(&executor(), "admin", Level::Execute),
        Code::ScopeViolation,
        &["admin"],
    );
    refused(
        sign(&executor(), "docs", Level::Override),
        Code::LevelExceeded,
        &[],
    );
    refused(
        sign(stranger().did(), "docs", Level::Execute),
        Code::WrongAudience,
        &["grant 1"],
    );
    refused(order().sign(&axuan(), &chain, NOW), Code::WrongHolder, &[]);
    refused(
        order().sign(&ruolan(), &chain, NOW + DAY),
        Code::Expired,
        &["grant 1"],
    );
    refused(
        order()
            .with_part(Part::data(u64::MAX))
            .sign(&ruolan(), &chain, NOW),
        Code::Malformed,
        &["2^53"],
    );
}

#[test]
fn an_order_to_another_domain_says_so() {
    let chain = Chain::grant(
        &stranger(),
        &terms(&stranger()).with_audience(executor()),
        NOW,
    )
    .unwrap();
    let message = order()
        .with_sandbox(SandboxLevel::Isolated)
        .sign(&stranger(), &chain, NOW)
        .unwrap();
    let block = message.envelope().cross_domain().unwrap();
    assert_eq!(block.source_domain(), Some(stranger().did().domain()));
    assert_eq!(block.sandbox_level(), Some(SandboxLevel::Isolated));
    refused(
        verifier().verify(message.envelope(), NOW),
        Code::TrustInsufficient,
        &["away"],
    );
}

#[test]
fn a_level_above_the_grants_own_is_not_blamed_on_its_scope() {
    let refusal = under(json!({"level": "request"}), json!({"level": "execute"})).unwrap_err();
    assert_eq!(refusal.code(), Code::LevelExceeded);
    assert!(!refusal.reason().contains("global"), "{refusal}");
}

#[test]
fn an_audience_may_leave_the_executors_name_unencoded() {
    let (directory, name) = (
        verifier().directory_mut().clone(),
        "did:csb:home:agent:阿轩",
    );
    let token = sign(&origin(), &invocation(&origin(), json!({"aud": name})));
    let read = Invocation::read(&request(&[], &token).to_string().parse().unwrap()).unwrap();
    assert_eq!(read.msg_hash(), Part::digest(&[Part::text("go")]).ok());
    let signed = read.authenticate(&directory, NOW).unwrap();
    signed
        .verify(&directory, &name.parse().unwrap(), NOW)
        .unwrap();
}
