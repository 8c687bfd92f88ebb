//! What the records of a private conflict tell, and to whom.

use csb_envelope::{Did, Level, Scopes};
use csb_mem::{EventKind, Step};
use csb_node::{Node, Verdict};
use csb_sig::{Chain, Terms};
use csb_store::Query;

use crate::{Cast, DAY, terms};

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
