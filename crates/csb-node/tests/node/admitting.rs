//! Verdicts within one domain: retries, uses, quotas, and what refusals leave in the ledger.

use std::sync::{Arc, Mutex};

use csb_envelope::{Carrier, Code, Level};
use csb_mem::EventKind;
use csb_node::{Node, Status};
use csb_sig::{Chain, Order};
use serde_json::json;

use crate::world::*;

#[test]
fn a_node_can_be_shared_between_threads() {
    let world = World::new();
    let message = world.message(&world.grant(&world.agent));
    let verdicts: Vec<_> = std::thread::scope(|threads| {
        let all: Vec<_> = (0..8)
            .map(|_| threads.spawn(|| world.executor.admit(&message)))
            .collect();
        all.into_iter()
            .map(|thread| thread.join().unwrap().code())
            .collect()
    });
    assert_eq!(verdicts.iter().filter(|code| code.is_none()).count(), 1);
    assert_eq!(
        verdicts
            .iter()
            .filter(|code| **code == Some(Code::Replayed))
            .count(),
        7
    );
}

#[test]
fn every_carrier_is_admitted() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    for carrier in Carrier::OF_MESSAGES {
        let verdict = world.send(
            &world.agent,
            &chain,
            world
                .order()
                .with_carrier(*carrier)
                .with_task_id("t")
                .with_context_id("c"),
        );
        assert_eq!(
            verdict.admitted().unwrap().text(),
            "请更新协议 🌸",
            "{carrier}"
        );
    }
}

#[test]
fn a_local_origin_needs_no_grant() {
    let world = World::new();
    let order =
        Order::new(world.executor.did(), scopes("*"), Level::Override).with_text("Stop everything");
    let verdict = world.send(&world.origin, &Chain::new(), order);
    assert_eq!(
        (verdict.level(), verdict.principals()),
        (Level::Override, &[world.origin.did().clone()][..])
    );
}

#[test]
fn an_admitted_instruction_answers_for_its_own_scopes_only() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    let verdict = world.send(&world.agent, &chain, world.order());
    assert_eq!(verdict.admitted().unwrap().require("docs"), Ok(()));
    assert_eq!(
        verdict
            .admitted()
            .unwrap()
            .require("deploy")
            .unwrap_err()
            .code(),
        Code::ScopeViolation
    );

    let verdict = world.send(
        &world.agent,
        &chain,
        Order::new(world.executor.did(), scopes("docs"), Level::Inform).with_text("FYI"),
    );
    assert_eq!(
        verdict
            .admitted()
            .unwrap()
            .require("docs")
            .unwrap_err()
            .code(),
        Code::LevelExceeded
    );
}

#[test]
fn a_retry_is_a_duplicate_even_after_the_instruction_has_expired() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    let first = admitted(&world.send(&world.agent, &chain, world.order().with_jti("once")));
    for wait in [secs(1), secs(1200)] {
        world.clock.advance(wait);
        let retry = world.send(&world.agent, &chain, world.order().with_jti("once"));
        assert_eq!(
            (retry.status(), retry.level(), retry.instruction_id()),
            (Status::Duplicate, Level::Inform, Some(first))
        );
        assert_eq!(
            (&json!(retry)["first_status"], &json!(retry)["scope"]),
            (&json!("admitted"), &json!([]))
        );
    }
}

#[test]
fn a_retry_under_another_grant_leaves_its_token_out_of_the_first_ones_trail() {
    let world = World::new();
    let (first, other) = (world.grant(&world.agent), world.grant(&world.agent));
    let send = |chain| world.send(&world.agent, chain, world.order().with_jti("once"));
    admitted(&send(&first));
    for chain in [&first, &other] {
        assert_eq!(send(chain).status(), Status::Duplicate);
    }
    let duplicates = events_of(&world.executor, EventKind::Duplicate);
    let tokens = duplicates.iter().map(|event| event.tokens.len());
    assert_eq!(Vec::from_iter(tokens), [1, 0]);
}

#[test]
fn an_invocation_carried_with_another_grant_stays_out_of_that_grants_trail() {
    let world = World::new();
    let (own, other) = (world.grant(&world.agent), world.grant(&world.agent));
    admitted(&world.executor.admit(world.message(&other)));
    let message = world.message(&own);
    let [own, other] = [&own, &other].map(|chain| chain.last().unwrap().as_str());
    let swapped = String::from_utf8_lossy(message.as_ref()).replace(own, other);
    world.clock.advance(secs(60));
    refused(&world.executor.admit(swapped), Code::ClockSkew);
    let refusals = events_of(&world.executor, EventKind::Refused);
    assert_eq!(refusals[0].delegations, []);
}

#[test]
fn a_jti_cannot_name_two_instructions_but_two_senders_can_share_one() {
    let world = World::new();
    let (chain, other) = (world.grant(&world.agent), world.another("axuan"));
    admitted(&world.send(&world.agent, &chain, world.order().with_jti("one")));
    let lower =
        Order::new(world.executor.did(), scopes("docs"), Level::Request).with_text("请更新协议 🌸");
    for changed in [
        world.order().with_text("and more"),
        world.order_to("update"),
        lower,
    ] {
        refused(
            &world.send(&world.agent, &chain, changed.with_jti("one")),
            Code::Malformed,
        );
    }
    admitted(&world.send(&other, &world.grant(&other), world.order().with_jti("one")));
}

#[test]
fn a_single_use_grant_admits_once_and_its_retry_is_a_duplicate() {
    let world = World::new();
    let chain = world.grant_uses(1);
    admitted(&world.send(&world.agent, &chain, world.order().with_jti("a")));
    assert_eq!(
        world
            .send(&world.agent, &chain, world.order().with_jti("a"))
            .status(),
        Status::Duplicate
    );
    refused(
        &world.send(&world.agent, &chain, world.order().with_jti("b")),
        Code::UsedUp,
    );
}

#[test]
fn a_refusal_spends_neither_the_jti_nor_a_use() {
    let world = World::with_config("[resources]\n\"repo\" = \"admin\"\n\"*\" = \"docs\"");
    let chain = world.grant_uses(1);
    refused(
        &world.send(&world.agent, &chain, world.order_to("update").with_jti("a")),
        Code::ScopeViolation,
    );
    admitted(&world.send(&world.agent, &chain, world.order().with_jti("a")));
}

#[test]
fn an_altered_copy_does_not_burn_the_real_message() {
    let world = World::new();
    let message = world.message(&world.grant(&world.agent));
    refused(
        &world
            .executor
            .admit(message.to_string().replace("更新", "删除")),
        Code::MessageAltered,
    );
    admitted(&world.executor.admit(&message));
}

#[test]
fn an_instruction_is_cut_to_its_chain() {
    let world = World::new();
    let chain = world
        .origin
        .grant(terms(&world.agent).with_lifetime(secs(60)))
        .unwrap();
    assert_eq!(
        world
            .executor
            .admit(world.message(&chain))
            .admitted()
            .unwrap()
            .expires_at(),
        START + secs(60)
    );
}

#[test]
fn an_alias_names_one_principal_until_it_is_removed() {
    let world = World::new();
    world
        .executor
        .add_alias("若兰 🌸", world.agent.did())
        .unwrap();
    assert_eq!(
        world
            .executor
            .add_alias("若兰 🌸", world.origin.did())
            .unwrap_err()
            .code(),
        Code::Malformed
    );
    assert_eq!(
        world
            .executor
            .directory()
            .unwrap()
            .resolve("若兰 🌸")
            .as_ref(),
        Ok(world.agent.did())
    );
    assert!(world.executor.remove_alias("若兰 🌸").unwrap());
    assert!(!world.executor.remove_alias("若兰 🌸").unwrap());
}

#[test]
fn live_instructions_have_a_quota_per_sender() {
    let world = World::with_config("[quotas]\ninstructions = 2");
    let (chain, other) = (world.grant(&world.agent), world.another("axuan"));
    admitted(&world.executor.admit(world.message(&chain)));
    admitted(&world.executor.admit(world.message(&chain)));
    refused(
        &world.executor.admit(world.message(&chain)),
        Code::RateLimit,
    );
    admitted(&world.send(&other, &world.grant(&other), world.order()));
    world.clock.advance(secs(600));
    admitted(&world.executor.admit(world.message(&chain)));
}

#[test]
fn grants_have_a_quota_per_issuer() {
    let world = World::with_config("[quotas]\ngrants = 1");
    admitted(
        &world
            .executor
            .admit(world.message(&world.grant(&world.agent))),
    );
    refused(
        &world
            .executor
            .admit(world.message(&world.grant(&world.agent))),
        Code::RateLimit,
    );
    world.clock.advance(DAY);
    admitted(
        &world
            .executor
            .admit(world.message(&world.grant(&world.agent))),
    );
}

#[test]
fn strangers_and_replays_leave_only_bounded_counts() {
    let world = World::new();
    let message = world.message(&world.grant(&world.agent));
    admitted(&world.executor.admit(&message));
    let before = events(&world.executor).len();
    for _ in 0..200 {
        assert_eq!(world.executor.admit("not json").audit_id(), None);
        refused(&world.executor.admit(&message), Code::Replayed);
    }
    world.clock.advance(secs(60));
    world.executor.tick().unwrap();
    assert_eq!(events(&world.executor).len(), before + 10 + 1);
    assert_eq!(
        events_of(&world.executor, EventKind::Tally)[0].detail["counts"],
        json!({"malformed": 200, "replayed": 190})
    );
}

#[test]
fn an_authenticated_refusal_is_in_its_delegations_trail_and_the_text_is_not() {
    let world = World::with_config("[resources]\n\"repo\" = \"admin\"\n\"*\" = \"docs\"");
    let chain = world.grant(&world.agent);
    admitted(&world.send(&world.agent, &chain, world.order()));
    let verdict = world.send(&world.agent, &chain, world.order_to("update"));
    let trail = world
        .executor
        .ledger()
        .trail(&world.executor.delegations().unwrap()[0].reference())
        .unwrap();
    let kinds: Vec<_> = trail
        .iter()
        .map(|record| record.event().unwrap().unwrap().kind)
        .collect();
    assert_eq!(
        kinds,
        [EventKind::Granted, EventKind::Admitted, EventKind::Refused]
    );
    assert_eq!(Some(trail[2].leaf().id()), verdict.audit_id());
    assert!(
        !json!(events(&world.executor))
            .to_string()
            .contains("请更新协议")
    );
}

#[test]
fn input_past_the_limit_is_too_large() {
    let node = Node::in_memory(EXECUTOR).unwrap();
    refused(&node.admit(vec![b' '; (4 << 20) + 1]), Code::TooLarge);
    refused(
        &node.admit(format!("{{\"message\":{}", "[".repeat(100))),
        Code::TooLarge,
    );
}

#[test]
fn a_mistake_in_the_configuration_names_its_line() {
    let refusal = "private = true\n\n[quotas]\ninstructons = 2\n"
        .parse::<csb_node::Config>()
        .unwrap_err();
    assert!(
        refusal
            .reason()
            .starts_with("line 4: `quotas.instructons`: there is no such setting"),
        "{refusal}"
    );
}

#[test]
fn admit_emits_a_span_that_holds_no_content() {
    #[derive(Clone, Default)]
    struct Log(Arc<Mutex<Vec<u8>>>);
    impl std::io::Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    let (world, log) = (World::new(), Log::default());
    let (message, writer) = (world.message(&world.grant(&world.agent)), log.clone());
    let spans = tracing_subscriber::fmt::format::FmtSpan::CLOSE;
    let subscriber = tracing_subscriber::fmt()
        .with_writer(move || writer.clone())
        .with_span_events(spans)
        .finish();
    // Global, because `tracing` caches for all threads whether anyone listens.
    tracing::subscriber::set_global_default(subscriber).unwrap();
    admitted(&world.executor.admit(&message));
    let text = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    assert!(
        text.contains("admit{executor=did:csb:home:agent:exec status=admitted audit_id=log_5}"),
        "{text}"
    );
    assert!(!text.contains("请更新") && !text.contains("eyJ"));
}
