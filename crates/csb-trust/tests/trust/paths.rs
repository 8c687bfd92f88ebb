//! Distance and hop limits (§5.2.2, §5.3.3).

use csb_envelope::{Code, Level, MappingFunctions, Scopes};
use csb_trust::{ChainFacts, Policy, Trust, TrustLevel, TrustedDomain};

use crate::world::*;

fn hops(trust: &Trust, name: &str) -> Result<u8, Code> {
    trust
        .path_to(&domain(name), NOW)
        .map(|path| path.hops())
        .map_err(|refusal| refusal.code())
}

#[test]
fn trust_runs_one_way_even_when_called_mutual() {
    let trust = home(&[("a", &[direct("home").with_trust_level(TrustLevel::Mutual)])]);
    assert_eq!(hops(&trust, "a"), Err(Code::TrustInsufficient));
    assert_eq!(hops(&trust, "home"), Ok(0));
}

#[test]
fn a_fourth_hop_is_past_the_limit_loops_or_not() {
    let far = |name| direct(name).with_max_hops(9);
    let line: [(_, &[_]); 5] = [
        ("home", &[far("a"), far("home")]),
        ("a", &[far("b"), far("home")]),
        ("b", &[far("c"), far("a")]),
        ("c", &[far("d"), far("c")]),
        ("x", &[far("x"), far("d")]),
    ];
    let expected = [
        Ok(1),
        Ok(2),
        Ok(3),
        Err(Code::ChainLimit),
        Err(Code::TrustInsufficient),
    ];
    let trust = home(&line);
    assert_eq!(
        ["a", "b", "c", "d", "x"].map(|name| hops(&trust, name)),
        expected
    );
    assert_eq!(
        hops(&home_with(Policy::default().with_max_hops(4), &line), "d"),
        Ok(4)
    );
    assert_eq!(
        hops(&home_with(Policy::default().with_max_hops(0), &line), "a"),
        Err(Code::ChainLimit)
    );
}

#[test]
fn indirect_counts_as_two_hops() {
    let indirect = direct("a").with_trust_level(TrustLevel::Indirect);
    let trust = home(&[("home", &[indirect]), ("a", &[direct("b")])]);
    assert_eq!((hops(&trust, "a"), hops(&trust, "b")), (Ok(2), Ok(3)));
}

#[test]
fn a_declarations_limit_counts_from_its_own_domain() {
    let line = |at_home, at_a| {
        let trust = home(&[
            ("home", &[direct("a").with_max_hops(at_home)]),
            ("a", &[direct("b").with_max_hops(at_a)]),
            ("b", &[direct("c")]),
        ]);
        ["a", "b", "c"].map(|name| hops(&trust, name))
    };
    let past = Err(Code::ChainLimit);
    assert_eq!(line(1, 9), [Ok(1), past, past]);
    assert_eq!(line(3, 1), [Ok(1), Ok(2), past]);
    assert_eq!(line(3, 2), [Ok(1), Ok(2), Ok(3)]);
}

#[test]
fn a_longer_path_counts_when_the_shortest_breaks_a_limit() {
    let trust = home(&[
        ("home", &[direct("a").with_max_hops(1), direct("b")]),
        ("b", &[direct("a")]),
        ("a", &[direct("c")]),
    ]);
    let path = trust.path_to(&domain("c"), NOW).unwrap();
    assert_eq!(path.domains(), ["home", "b", "a", "c"].map(domain));
}

#[test]
fn a_path_ends_with_its_first_expiry() {
    let soon = NOW + TTL;
    let trust = home(&[
        ("home", &[TrustedDomain::new(domain("a"), soon)]),
        ("a", &[direct("b")]),
    ]);
    assert_eq!(trust.path_to(&domain("b"), NOW).unwrap().expires_at(), soon);
    assert_eq!(
        trust.path_to(&domain("b"), soon).unwrap_err().code(),
        Code::TrustInsufficient
    );
    assert!(
        trust
            .path_to(&domain("a"), soon)
            .unwrap_err()
            .reason()
            .contains("expired at")
    );
}

#[test]
fn a_blocked_domain_vouches_for_nobody() {
    let trust = home(&[
        ("home", &[direct("a"), direct("b")]),
        ("a", &[direct("c"), direct("d")]),
        ("b", &[direct("d")]),
    ]);
    let scopes = Scopes::new(["docs"]).unwrap();
    let hops = |name| {
        let (principals, blocked) = (principals(&[name]), |other: &_| *other == domain("a"));
        let facts =
            ChainFacts::new(&principals, Level::Execute, &scopes, TTL).with_blocked(&blocked);
        let outcome = trust.assess(&facts, &MappingFunctions::new(), NOW);
        outcome
            .map(|got| got.hops())
            .map_err(|refusal| refusal.code())
    };
    let none = Err(Code::TrustInsufficient);
    assert_eq!(["a", "b", "c", "d"].map(hops), [none, Ok(1), none, Ok(2)]);
}
