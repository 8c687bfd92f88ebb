//! Issuing, narrowing and using up grants.

use csb_envelope::{Code, DelegationKind, Digest, Level};
use csb_sig::{Chain, Constraints, Link, Policy, Terms, UseCounter};
use serde_json::{Value, json};

use crate::cast::*;

#[test]
fn a_grant_has_safe_defaults_and_a_child_inherits() {
    let chain = Chain::grant(&origin(), &terms(&ruolan()), NOW).unwrap();
    let grant = chain.last().unwrap();
    assert_eq!(
        (grant.expires_at(), grant.can_delegate(), grant.kind()),
        (NOW + DAY, false, DelegationKind::Scoped)
    );
    assert_eq!(grant.audience(), [executor().domain().into()]);

    let wide = terms(&ruolan())
        .can_delegate()
        .private()
        .with_audience(executor())
        .with_lifetime(HOUR);
    let parent = Chain::grant(&origin(), &wide, NOW).unwrap();
    let chain = parent
        .delegate(&ruolan(), &terms(&axuan()), &Policy::default(), NOW)
        .unwrap();
    let child = chain.last().unwrap();
    assert_eq!((child.expires_at(), child.is_private()), (NOW + HOUR, true));
    assert_eq!(child.audience(), [executor().into()]);
    assert_eq!(child.parent(), Some(Digest::of(parent.to_string())));
    assert_eq!(
        format!("{chain}\n").replace('\n', "\r\n").parse(),
        Ok(chain.clone())
    );
    assert_eq!(
        serde_json::from_value::<Chain>(json!(chain)).unwrap(),
        chain
    );
    let late = send(&mut verifier(), &axuan(), &chain, NOW + HOUR - SECOND).unwrap();
    assert_eq!(late.expires_at(), NOW + HOUR);
}

#[test]
fn terms_that_no_executor_would_honour_are_not_signed() {
    let grant = |terms: Terms| Chain::grant(&origin(), &terms, NOW);
    let base = terms(&ruolan());
    refused(
        Chain::grant(&axuan(), &base, NOW),
        Code::UntrustedRoot,
        &["axuan"],
    );
    refused(
        grant(Terms::new(
            ruolan().did(),
            scopes(&["docs"]),
            Level::Override,
        )),
        Code::LevelExceeded,
        &["global"],
    );
    refused(
        grant(base.clone().with_max_uses(1)),
        Code::Malformed,
        &["one executor"],
    );
    refused(
        grant(base.clone().with_audience(executor()).with_max_uses(0)),
        Code::Malformed,
        &["at least 1"],
    );
    refused(
        grant(
            base.clone()
                .with_audience(executor())
                .with_max_uses(1)
                .can_delegate(),
        ),
        Code::Malformed,
        &["passed on"],
    );
    refused(grant(base.with_lifetime(10 * MS)), Code::Expired, &[]);
}

#[test]
fn a_wider_child_is_an_error_and_not_clamped() {
    let limit = |max| Constraints::new().max("args.amount", max);
    let top = Terms::new(ruolan().did(), scopes(&["docs"]), Level::Request)
        .can_delegate()
        .with_lifetime(HOUR)
        .with_audience(executor());
    let parent = Chain::grant(&origin(), &top.with_constraints(limit(500)), NOW).unwrap();
    let delegate = |terms: Terms| parent.delegate(&ruolan(), &terms, &Policy::default(), NOW);
    let base = Terms::new(axuan().did(), scopes(&["docs"]), Level::Request);
    delegate(
        base.clone()
            .with_lifetime(HOUR)
            .with_constraints(limit(500)),
    )
    .unwrap();
    for (terms, named) in [
        (
            Terms::new(axuan().did(), scopes(&["docs", "admin"]), Level::Request),
            "admin",
        ),
        (terms(&axuan()), "execute"),
        (base.clone().with_lifetime(HOUR + SECOND), "1 s"),
        (base.clone().with_audience(executor().domain()), "audience"),
        (base.clone().with_constraints(limit(501)), "args.amount"),
    ] {
        refused(delegate(terms), Code::BrokenChain, &[named]);
    }
    refused(
        parent.delegate(&axuan(), &base, &Policy::default(), NOW),
        Code::WrongHolder,
        &[],
    );
    refused(
        parent.delegate(&ruolan(), &base, &Policy::default(), NOW + HOUR),
        Code::Expired,
        &["grant 1"],
    );
}

#[test]
fn a_hand_signed_child_that_does_not_follow_breaks_the_chain() {
    let pair = |above: Value, below: Value| {
        let parent = root(above);
        invoke(
            &[&parent, &grant(&ruolan(), &axuan(), Some(&parent), below)],
            &axuan(),
            json!({}),
        )
    };
    pair(json!({}), json!({"aud": [executor(), moqiu().did()]})).unwrap();
    for (above, below, named) in [
        (json!({}), json!({"scope": ["docs", "admin"]}), "admin"),
        (json!({"level": "request"}), json!({}), "request"),
        (json!({}), json!({"exp": T + 3601}), "1 s"),
        (json!({"aud": executor()}), json!({}), "audience"),
        (
            json!({}),
            json!({"aud": ["did:csb:home", "did:csb:away"]}),
            "did:csb:away",
        ),
        (json!({"can_delegate": null}), json!({}), "passed on"),
        (
            json!({"aud": executor(), "max_uses": 2}),
            json!({"aud": executor()}),
            "passed on",
        ),
        (json!({"sub": moqiu().did()}), json!({}), "moqiu"),
        (json!({}), json!({"parent": null}), "`parent`"),
        (
            json!({}),
            json!({"parent": Digest::of("other")}),
            "`parent`",
        ),
        (json!({}), json!({"grantor": stranger().did()}), "`grantor`"),
        (json!({}), json!({"domain": "did:csb:away"}), "`domain`"),
    ] {
        refused(
            pair(above, below),
            Code::BrokenChain,
            &["grant 2", "to-axuan", named],
        );
    }
}

#[test]
fn a_chain_starts_at_an_origin() {
    let parent = root(json!({}));
    let child = grant(&ruolan(), &axuan(), Some(&parent), json!({}));
    refused(
        invoke(&[&child], &axuan(), json!({})),
        Code::UntrustedRoot,
        &["grant 1", "ruolan"],
    );
    refused(
        invoke(&[&child, &parent], &axuan(), json!({})),
        Code::UntrustedRoot,
        &["grant 1"],
    );
    refused(
        under(json!({"parent": Digest::of("")}), json!({})),
        Code::BrokenChain,
        &["parent"],
    );
    let posing = grant(&stranger(), &ruolan(), None, json!({}));
    refused(
        invoke(&[&posing], &ruolan(), json!({})),
        Code::BrokenChain,
        &["`grantor`"],
    );
    let forged = grant(
        &axuan().with_kid(origin().kid()),
        &ruolan(),
        None,
        json!({"iss": origin().did()}),
    );
    refused(
        invoke(&[&forged], &ruolan(), json!({})),
        Code::BadSignature,
        &["grant 1"],
    );
}

#[test]
fn a_grant_counts_only_in_its_time_and_place() {
    let with_grant = |changes| under(changes, json!({}));
    with_grant(json!({"iat": T + 5})).unwrap();
    assert_eq!(
        with_grant(json!({"exp": T + 1})).unwrap().expires_at(),
        NOW + SECOND
    );
    refused(
        with_grant(json!({"iat": T + 6})),
        Code::ClockSkew,
        &["grant 1", "6 s"],
    );
    refused(
        with_grant(json!({"nbf": T + 60})),
        Code::ClockSkew,
        &["grant 1", "60 s"],
    );
    refused(with_grant(json!({"exp": T})), Code::Expired, &["grant 1"]);
    refused(
        with_grant(json!({"exp": T - 42})),
        Code::Expired,
        &["grant 1", "42 s"],
    );
    for aud in ["did:csb:away", "did:csb:hom", "did:csb:home:agent:exec2"] {
        refused(
            with_grant(json!({"aud": aud})),
            Code::WrongAudience,
            &["grant 1"],
        );
    }
}

#[test]
fn a_chain_has_at_most_three_grants() {
    let pass = |chain: &Chain, from, to, policy: &Policy| {
        chain.delegate(&from, &terms(&to).can_delegate(), policy, NOW)
    };
    let mut policy = Policy::default();
    let mut chain = Chain::new();
    for (from, to) in [
        (origin(), ruolan()),
        (ruolan(), axuan()),
        (axuan(), moqiu()),
    ] {
        chain = pass(&chain, from, to, &policy).unwrap();
    }
    assert_eq!(
        send(&mut verifier(), &moqiu(), &chain, NOW)
            .unwrap()
            .principals()
            .len(),
        4
    );
    refused(
        pass(&chain, moqiu(), ruolan(), &policy),
        Code::ChainLimit,
        &["3"],
    );
    policy.max_grants = 4;
    let long = pass(&chain, moqiu(), ruolan(), &policy).unwrap();
    refused(
        send(&mut verifier(), &ruolan(), &long, NOW),
        Code::ChainLimit,
        &["3"],
    );
    refused(
        invoke(&[root(json!({})).as_str(); 17], &ruolan(), json!({})),
        Code::ChainLimit,
        &[],
    );
}

#[test]
fn uses_run_out_and_a_refusal_spends_none() {
    let grant = root(json!({"aud": executor(), "max_uses": 2.0}));
    let mut verifier = verifier();
    let mut attempt = |nonce: &str, scope| {
        invoke_at(
            &mut verifier,
            &[&grant],
            &ruolan(),
            json!({"nonce": nonce.repeat(16), "scope": [scope]}),
        )
    };
    refused(attempt("a", "admin"), Code::ScopeViolation, &[]);
    attempt("b", "docs").unwrap();
    attempt("c", "docs").unwrap();
    refused(attempt("d", "docs"), Code::UsedUp, &["to-ruolan", "2"]);
}

#[test]
fn a_spent_use_survives_storage_pruning_and_a_clock_that_steps_back() {
    let directory = verifier().directory_mut().clone();
    let chain = Chain::grant(
        &origin(),
        &terms(&ruolan()).with_audience(executor()).with_max_uses(1),
        NOW,
    )
    .unwrap();
    let link = Link::verify(chain.last().unwrap(), &directory, NOW).unwrap();
    assert_eq!(link.grant().kind(), DelegationKind::SingleUse);
    let mut counter = UseCounter::new();
    counter.spend(&link);
    counter.refund(&link);
    counter.check(&link).unwrap();
    counter.spend(&link);
    for (now, remembered) in [(NOW, 1), (NOW + 2 * DAY, 0)] {
        counter.prune(now);
        let mut restored = UseCounter::new();
        for row in counter.rows() {
            restored.restore(serde_json::from_value(json!(row)).unwrap());
        }
        assert_eq!(restored.used(&link.delegation()), remembered);
        refused(restored.check(&link), Code::UsedUp, &[]);
    }
}

#[test]
fn stored_uses_are_dropped_in_batches_a_day_after_their_grants() {
    let directory = verifier().directory_mut().clone();
    let storage = std::sync::Arc::new(csb_table::MemoryStorage::default());
    let open = || UseCounter::in_tables(&csb_table::Tables::stored(storage.clone()));
    let terms = terms(&ruolan()).with_audience(executor()).with_max_uses(1);
    let link = |_| {
        let chain = Chain::grant(&origin(), &terms, NOW).unwrap();
        Link::verify(chain.last().unwrap(), &directory, NOW).unwrap()
    };
    let links: Vec<_> = (0..20).map(link).collect();
    for link in &links {
        open().spend(link);
        refused(open().check(link), Code::UsedUp, &["1 of 1"]);
    }
    let due = links[0].grant().expires_at() + DAY;
    assert_eq!(open().next_prune(), Some(due));
    assert_eq!((open().prune(due - MS), open().rows().count()), (false, 20));
    assert_eq!((open().prune(due), open().rows().count()), (true, 4 + 1));
    assert_eq!((open().prune(due), open().rows().count()), (false, 1));
    assert_eq!(open().next_prune(), None);
    refused(open().check(&links[0]), Code::UsedUp, &["clock"]);
}

#[test]
fn a_chain_is_private_if_any_of_its_grants_is() {
    for (above, below) in [(false, false), (true, false), (false, true)] {
        let parent = root(json!({"private": above}));
        let changes = json!({"private": below, "grantee": "阿轩"});
        let child = grant(&ruolan(), &axuan(), Some(&parent), changes);
        let chain: Chain = format!("{parent} {child}").parse().unwrap();
        assert_eq!(chain.is_private(), above || below);
        assert_eq!(chain.last().unwrap().grantee(), Some("阿轩"));
    }
}
