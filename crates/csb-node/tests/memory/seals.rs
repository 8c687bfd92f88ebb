//! What records, conflicts and notices tell, and to whom.

use csb_envelope::{Did, Instruction, Level, Scopes};
use csb_mem::{EventKind, Step};
use csb_node::{Node, Report, Verdict};
use csb_sig::{Chain, Constraints, Terms};
use csb_store::Query;
use serde_json::json;

use crate::{Cast, DAY, name, terms};

fn another_origin(cast: &Cast) -> Node {
    let other = cast
        .builder()
        .in_memory("did:csb:home:origin:other")
        .unwrap();
    cast.executor.pin(&other.document().unwrap()).unwrap();
    other
}

/// Opposed instructions in scopes that have nothing in common. Returns the second one's verdict.
fn clash(cast: &Cast, first: &Chain, second: &Chain) -> Verdict {
    cast.admit(&cast.ruolan, first, "start", "merger");
    cast.order(&cast.axuan, second, "stop", "merger")
}

fn read(cast: &Cast, reader: &Did, kind: EventKind) -> Vec<Step> {
    let recall = cast.executor.recall(reader).unwrap();
    recall.steps(&Query::new().kind(kind)).unwrap().items
}

fn has(steps: &[Step], fact: &str) -> bool {
    assert!(!steps.is_empty());
    steps
        .iter()
        .any(|step| step.event.detail.contains_key(fact))
}

fn erase_what_has_ended(cast: &Cast) {
    cast.clock.advance(20 * DAY);
    let config = "[memory]\nretention = '10d'".parse().unwrap();
    let home = cast.folder.path().join("home");
    let hasty = cast.builder().with_config(config).open(home).unwrap();
    assert!(hasty.erase_due().unwrap() > 0);
}

#[test]
fn erasing_a_private_side_does_not_unseal_it() {
    for erases_first in [true, false] {
        let cast = Cast::new();
        let lasting = |terms: Terms| terms.with_lifetime(60 * DAY);
        let (hr, pay) = (terms(&cast.ruolan, "hr"), terms(&cast.axuan, "pay"));
        let (first, second, reader) = match erases_first {
            true => (hr.private(), lasting(pay), cast.axuan.did()),
            false => (lasting(hr), pay.private(), cast.ruolan.did()),
        };
        let (first, second) = (cast.grant(first), cast.grant(second));
        _ = clash(&cast, &first, &second);
        let conflicts = |reader| read(&cast, reader, EventKind::Conflict);
        assert!(has(&conflicts(cast.yilan.did()), "summary"));
        assert!(!has(&conflicts(reader), "summary"));

        cast.revoke(if erases_first { &first } else { &second });
        erase_what_has_ended(&cast);
        for fact in ["summary", "log"] {
            assert!(!has(&conflicts(reader), fact), "{fact}");
        }
    }
}

#[test]
fn a_private_design_flaw_goes_cold_with_its_sides() {
    let cast = Cast::new();
    let other = another_origin(&cast);
    let first = cast.grant(terms(&cast.ruolan, "hr").private());
    _ = clash(&cast, &first, &cast.grant(terms(&cast.axuan, "pay")));
    let readers = || {
        [&cast.yilan, &cast.executor, &other]
            .map(|reader| has(&read(&cast, reader.did(), EventKind::DesignFlaw), "flaw"))
    };
    assert_eq!(readers(), [true, true, false]);
    cast.revoke(&first);
    assert_eq!(readers(), [true, false, false]);
}

#[test]
fn a_decision_is_as_private_as_its_conflict() {
    for is_private in [false, true] {
        let cast = Cast::new();
        let first = terms(&cast.ruolan, "hr");
        let first = cast.grant(if is_private { first.private() } else { first });
        let verdict = clash(&cast, &first, &cast.grant(terms(&cast.axuan, "pay")));
        let (conflict, side) = (
            verdict.conflict_id().unwrap(),
            verdict.instruction_id().unwrap(),
        );
        let decision = cast
            .yilan
            .decide(cast.executor.did(), conflict, side)
            .unwrap();
        cast.executor.import_signed(decision.as_str()).unwrap();

        let decisions = |reader: &Node| read(&cast, reader.did(), EventKind::Decision).len();
        assert_eq!(decisions(&cast.yilan), 1);
        assert_eq!(decisions(&cast.axuan), usize::from(!is_private));
    }
}

#[test]
fn a_refusal_past_a_full_trail_tells_nothing_of_the_grant() {
    let cast = Cast::new();
    let chain = cast.grant(terms(&cast.ruolan, "payroll").private());
    cast.admit(&cast.ruolan, &chain, "read", "layoffs");
    cast.revoke(&chain);
    for _ in 0..101 {
        _ = cast.order(&cast.ruolan, &chain, "read", "layoffs");
    }
    let seen = read(&cast, cast.executor.did(), EventKind::Refused);
    assert_eq!(seen.len(), 1);
    assert_eq!(seen[0].event.text("code"), Some("revoked"));
    let text = format!("{seen:?}");
    for secret in ["payroll", "layoffs", "eyJ", chain.last().unwrap().id()] {
        assert!(!text.contains(secret), "{text}");
    }
}

#[test]
fn erasing_a_side_that_the_log_only_names_does_not_unseal_it() {
    let cast = Cast::new();
    let secret = cast.grant(terms(&cast.axuan, "hr").private());
    cast.admit(&cast.axuan, &secret, "start", "merger");
    let lasting = || terms(&cast.ruolan, "hr").with_lifetime(60 * DAY);
    for _ in 0..8 {
        cast.admit(&cast.ruolan, &cast.grant(lasting()), "start", "merger");
    }
    let scopes = Scopes::new(["*"]).unwrap();
    let higher = Terms::new(cast.ruolan.did(), scopes, Level::Override).with_lifetime(60 * DAY);
    cast.admit(&cast.ruolan, &cast.grant(higher), "stop", "merger");
    let sees_log = || {
        has(
            &read(&cast, cast.executor.did(), EventKind::Conflict),
            "log",
        )
    };
    assert!(sees_log());

    cast.revoke(&secret);
    erase_what_has_ended(&cast);
    assert!(!sees_log());
}

fn set(cast: &Cast, holder: &Node, chain: &Chain, account: &str) -> Verdict {
    let instruction = Instruction::new("payee", "set").unwrap();
    let order = cast.order_for(chain, "set", "payee");
    cast.send(
        holder,
        chain,
        order.with_instruction(instruction.with_arg("account", account)),
    )
}

/// All that `reader` can get from the executor, as text.
fn everything(cast: &Cast, reader: &Node) -> String {
    let (node, reader, all) = (&cast.executor, reader.did(), Query::new().limit(1000));
    let (recall, view) = (node.recall(reader).unwrap(), node.view(reader));
    let seen = json!([
        recall.steps(&all).unwrap(),
        recall.entries(&all).unwrap(),
        recall.search("payee", &all).unwrap(),
        view.conflicts().unwrap(),
        view.settled_conflicts(100).unwrap(),
        node.poll_notices(reader).unwrap(),
    ]);
    seen.to_string()
}

#[test]
fn the_content_of_a_public_grant_is_for_its_chain_its_origin_and_the_executor() {
    let cast = Cast::new();
    let other = another_origin(&cast);
    let limits = json!({"args.account": {"one_of": ["6222-0001", "6222-0002"]}});
    let limits = Constraints::from_json(limits.as_object().unwrap()).unwrap();
    let chain = cast.grant(terms(&cast.ruolan, "pay").with_constraints(limits));
    let id = set(&cast, &cast.ruolan, &chain, "6222-0001")
        .instruction_id()
        .unwrap();
    cast.executor
        .finish(id, Report::failed("6222-0001 is closed"))
        .unwrap();
    let admitted = read(&cast, cast.yilan.did(), EventKind::Admitted);
    let tokens = [&admitted[0].event.tokens[0], chain.last().unwrap().as_str()];
    cast.revoke(&chain);
    assert!(
        set(&cast, &cast.ruolan, &chain, "6222-0002")
            .refusal()
            .is_some()
    );

    for (reader, may) in [
        (&cast.ruolan, true),
        (&cast.yilan, true),
        (&cast.executor, true),
        (&cast.axuan, false),
        (&other, false),
    ] {
        let seen = everything(&cast, reader);
        assert!(seen.contains("set payee"), "what happened is public");
        for content in ["6222-0001", "6222-0002", "is closed", "msg_hash"]
            .iter()
            .chain(&tokens)
        {
            assert_eq!(seen.contains(content), may, "{}: {content}", reader.did());
        }
        assert_eq!(seen.contains(r#""withheld""#), !may);
        let bundle = cast.executor.export(reader.did(), &name(&chain)).unwrap();
        assert_eq!(bundle.is_some(), may);
        let recall = cast.executor.recall(reader.did()).unwrap();
        assert_eq!(recall.search("6222", &Query::new()).unwrap(), []);
    }
}

#[test]
fn each_side_of_a_conflict_keeps_its_arguments_from_the_other_and_from_the_voters() {
    let cast = Cast::new();
    let other = another_origin(&cast);
    let voters = ["v0", "v1", "v2"].map(|name| {
        let voter = cast
            .builder()
            .in_memory(&format!("did:csb:home:agent:{name}"));
        voter.unwrap()
    });
    let roster = voters
        .iter()
        .map(|voter| (voter.did().clone(), csb_conflict::VoterLevel::L1));
    cast.executor.set_roster(roster).unwrap();
    let [_, pending] = [(&cast.ruolan, "6222-0001"), (&cast.axuan, "6222-0002")]
        .map(|(holder, account)| set(&cast, holder, &cast.grant(terms(holder, "pay")), account));
    let check = || {
        for (reader, expected) in [
            (&cast.yilan, [true, true]),
            (&cast.ruolan, [true, false]),
            (&cast.axuan, [false, true]),
            (&voters[0], [false, false]),
            (&other, [false, false]),
        ] {
            let seen = everything(&cast, reader);
            assert_eq!(
                ["6222-0001", "6222-0002"].map(|account| seen.contains(account)),
                expected,
                "{}",
                reader.did()
            );
            assert_eq!(seen.contains("args_withheld"), expected != [true, true]);
        }
    };
    check();
    cast.clock.advance(std::time::Duration::from_secs(30));
    let (conflict, side) = (
        pending.conflict_id().unwrap(),
        pending.instruction_id().unwrap(),
    );
    let decision = cast.yilan.decide(cast.executor.did(), conflict, side);
    cast.executor
        .import_signed(decision.unwrap().as_str())
        .unwrap();
    check();
    assert!(
        cast.executor
            .view(cast.axuan.did())
            .conflict_log(conflict)
            .unwrap()
            .is_some()
    );
}

#[test]
fn grants_and_conflicts_go_cold_for_the_executor_too() {
    let cast = Cast::new();
    let secret = cast.grant(terms(&cast.ruolan, "hr").private());
    let conflict = clash(&cast, &secret, &cast.grant(terms(&cast.axuan, "pay"))).conflict_id();
    let seen = |reader: &Node| {
        let view = cast.executor.view(reader.did());
        let log = view.conflict_log(conflict.unwrap()).unwrap();
        (
            view.delegations().unwrap().len(),
            view.conflicts().unwrap().len(),
            log.is_some(),
        )
    };
    let readers = [&cast.yilan, &cast.executor, &cast.axuan];
    assert_eq!(
        readers.map(seen),
        [(2, 1, false), (2, 1, false), (1, 0, false)]
    );
    cast.revoke(&secret);
    assert_eq!(
        readers.map(seen),
        [(2, 0, true), (1, 0, false), (1, 0, false)]
    );
    assert_eq!(cast.executor.settled_conflicts(10).unwrap(), []);
}
