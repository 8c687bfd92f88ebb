//! A key's life: age, rotation, revocation and endorsement.

use csb_envelope::{Code, Refusal, Timestamp};
use csb_sig::{
    Authorized, Chain, Directory, Identity, KeyState, KeyStatement, Policy, Principal, Token,
    Verifier,
};
use serde_json::json;

use crate::cast::*;

fn rekeyed(owner: &Identity, seed: u8) -> Identity {
    identity(owner.did().as_str().strip_prefix("did:csb:").unwrap(), seed)
}

fn import(
    verifier: &mut Verifier,
    token: &Token,
    now: Timestamp,
) -> Result<Option<Principal>, Refusal> {
    verifier.directory_mut().import(token, now)
}

fn endorsement(agent: &Identity, at: Timestamp) -> Token {
    KeyStatement::endorse(&origin(), &agent.document(), at).unwrap()
}

fn announcement(old: &Identity, new: &Identity, at: Timestamp) -> Token {
    KeyStatement::announce(old, new, at).unwrap()
}

fn revocation(revoker: &Identity, of: &Identity) -> Token {
    KeyStatement::revoke(revoker, of.did(), &of.public_key(), NOW).unwrap()
}

/// Sends as `agent` under a grant that `origin` has just made.
fn act_under(
    verifier: &mut Verifier,
    origin: &Identity,
    agent: &Identity,
    now: Timestamp,
) -> Result<Authorized, Refusal> {
    send(
        verifier,
        agent,
        &Chain::grant(origin, &terms(agent), now).unwrap(),
        now,
    )
}

fn act(verifier: &mut Verifier, agent: &Identity, now: Timestamp) -> Result<Authorized, Refusal> {
    act_under(verifier, &origin(), agent, now)
}

fn states(verifier: &mut Verifier, owner: &Identity, now: Timestamp) -> Vec<KeyState> {
    let keys = verifier
        .directory_mut()
        .principal(owner.did())
        .unwrap()
        .keys();
    keys.iter()
        .map(|key| key.state(now, &Policy::default()))
        .collect()
}

#[test]
fn a_key_lasts_90_days_however_often_it_is_pinned() {
    let (mut verifier, end) = (verifier(), NOW + 90 * DAY);
    verifier
        .directory_mut()
        .pin(&origin().with_kid("renamed").document(), NOW + 40 * DAY);
    verifier
        .directory_mut()
        .pin(&origin().document(), NOW + 50 * DAY);
    assert_eq!(
        states(&mut verifier, &origin(), end - 7 * DAY - MS),
        [KeyState::Active, KeyState::Withdrawn]
    );
    assert_eq!(
        states(&mut verifier, &origin(), end - 7 * DAY)[0],
        KeyState::Grace
    );
    assert_eq!(
        send(&mut verifier, &origin(), &Chain::new(), end - MS)
            .unwrap()
            .expires_at(),
        end
    );
    refused(
        send(&mut verifier, &origin(), &Chain::new(), end),
        Code::KeyExpired,
        &[origin().kid()],
    );
    verifier
        .directory_mut()
        .pin(&origin().with_kid("again").document(), end);
    refused(
        send(
            &mut verifier,
            &origin().with_kid("again"),
            &Chain::new(),
            end + 9 * SECOND,
        ),
        Code::KeyExpired,
        &["9 s"],
    );
}

#[test]
fn both_keys_work_for_a_day_and_then_the_old_ones_grants_end() {
    let (mut verifier, new) = (verifier(), rekeyed(&origin(), 11));
    let chain = Chain::grant(&origin(), &terms(&ruolan()).with_lifetime(30 * DAY), NOW).unwrap();
    refused(
        act_under(&mut verifier, &new, &ruolan(), NOW),
        Code::UnknownKey,
        &["grant 1", new.kid()],
    );
    let token = announcement(&origin(), &new, NOW);
    assert!(import(&mut verifier, &token, NOW + HOUR).unwrap().is_some());
    assert_eq!(import(&mut verifier, &token, NOW + 2 * HOUR), Ok(None));
    assert_eq!(
        states(&mut verifier, &new, NOW + HOUR),
        [KeyState::Overlap, KeyState::Active]
    );
    assert_eq!(
        send(&mut verifier, &ruolan(), &chain, NOW + DAY - MS)
            .unwrap()
            .expires_at(),
        NOW + DAY
    );
    refused(
        send(&mut verifier, &ruolan(), &chain, NOW + DAY),
        Code::KeyExpired,
        &["grant 1", origin().kid()],
    );
    act_under(&mut verifier, &new, &ruolan(), NOW + DAY).unwrap();

    // The archive still has the old key, for checking what it signed.
    let archived = &verifier
        .directory_mut()
        .principal(new.did())
        .unwrap()
        .keys()[0];
    token.check_signature(archived.public_key()).unwrap();
}

#[test]
fn a_rotation_needs_both_keys_and_happens_once() {
    let (mut verifier, new) = (verifier(), rekeyed(&ruolan(), 12));
    let good = announcement(&ruolan(), &new, NOW);
    let altered =
        |signer: &Identity, changes| token(signer, &with(good.claims().clone().into(), changes));
    for (token, code) in [
        (altered(&ruolan(), json!({"proof": null})), Code::Malformed),
        (
            altered(&ruolan(), json!({"new_key": axuan().public_key()})),
            Code::BadSignature,
        ),
        (
            altered(&axuan(), json!({"iss": axuan().did()})),
            Code::BadSignature,
        ),
        (altered(&new, json!({})), Code::UnknownKey),
        (
            announcement(&ruolan(), &new, NOW + 6 * SECOND),
            Code::ClockSkew,
        ),
        (announcement(&ruolan(), &ruolan(), NOW), Code::Malformed),
    ] {
        refused(import(&mut verifier, &token, NOW), code, &[]);
    }
    import(&mut verifier, &good, NOW).unwrap();
    for (old, next) in [(ruolan(), rekeyed(&new, 13)), (new.clone(), ruolan())] {
        refused(
            import(&mut verifier, &announcement(&old, &next, NOW), NOW),
            Code::Malformed,
            &["already rotated"],
        );
    }
    let late = announcement(&new, &rekeyed(&new, 13), NOW);
    refused(
        import(&mut verifier, &late, NOW + 90 * DAY),
        Code::KeyExpired,
        &[],
    );
}

#[test]
fn a_revoked_key_is_dead_at_once_and_for_good() {
    let parent = root(json!({}));
    let earlier = grant(&ruolan(), &axuan(), Some(&parent), json!({}));
    for revoker in [ruolan(), origin()] {
        let mut verifier = verifier();
        import(&mut verifier, &revocation(&revoker, &ruolan()), NOW).unwrap();
        assert_eq!(
            import(&mut verifier, &revocation(&revoker, &ruolan()), NOW),
            Ok(None)
        );
        refused(
            invoke_at(&mut verifier, &[&parent, &earlier], &axuan(), json!({})),
            Code::KeyRevoked,
            &["grant 2", "ruolan"],
        );
        refused(
            import(
                &mut verifier,
                &announcement(&ruolan(), &rekeyed(&ruolan(), 12), NOW),
                NOW,
            ),
            Code::KeyRevoked,
            &[],
        );

        let renamed = ruolan().with_kid("renamed");
        import(&mut verifier, &endorsement(&renamed, NOW + SECOND), NOW)
            .unwrap()
            .unwrap();
        refused(act(&mut verifier, &renamed, NOW), Code::KeyRevoked, &[]);
        verifier.directory_mut().unpin(ruolan().did(), NOW).unwrap();
        verifier.directory_mut().pin(&ruolan().document(), NOW);
        refused(act(&mut verifier, &ruolan(), NOW), Code::KeyRevoked, &[]);
    }
}

#[test]
fn only_the_owner_or_its_origin_revokes_a_key() {
    let mut verifier = verifier();
    let good = revocation(&ruolan(), &ruolan());
    let claims = |changes| with(good.claims().clone().into(), changes);
    for other in [axuan(), stranger()] {
        let token = token(&other, &claims(json!({"iss": other.did()})));
        refused(
            import(&mut verifier, &token, NOW),
            Code::UntrustedRoot,
            &[other.did().as_str()],
        );
    }
    refused(
        import(
            &mut verifier,
            &token(&ruolan(), &claims(json!({"iss": null}))),
            NOW,
        ),
        Code::Malformed,
        &["iss"],
    );
    act(&mut verifier, &ruolan(), NOW).unwrap();
    import(&mut verifier, &good, NOW + 100 * DAY).unwrap();
    assert_eq!(states(&mut verifier, &ruolan(), NOW), [KeyState::Revoked]);
}

#[test]
fn a_key_revocation_may_arrive_before_the_document() {
    let mut verifier = pinning(&[origin()]);
    import(&mut verifier, &revocation(&origin(), &ruolan()), NOW).unwrap();
    import(&mut verifier, &endorsement(&ruolan(), NOW), NOW).unwrap();
    refused(act(&mut verifier, &ruolan(), NOW), Code::KeyRevoked, &[]);
}

#[test]
fn an_origin_endorses_only_its_own_agents() {
    let mut verifier = verifier();
    let good = endorsement(&rekeyed(&ruolan(), 12), NOW + SECOND);
    let second = identity("home:origin:second", 13);
    for (signer, changes, code) in [
        (axuan(), json!({"iss": axuan().did()}), Code::UntrustedRoot),
        (
            stranger(),
            json!({"iss": stranger().did()}),
            Code::UntrustedRoot,
        ),
        (
            origin(),
            json!({"sub": second.did(), "document": second.document().to_json()}),
            Code::UntrustedRoot,
        ),
        (origin(), json!({"sub": axuan().did()}), Code::Malformed),
        (origin(), json!({"iat": T + 6}), Code::ClockSkew),
    ] {
        refused(
            import(
                &mut verifier,
                &token(&signer, &with(good.claims().clone().into(), changes)),
                NOW,
            ),
            code,
            &[],
        );
    }
    let principal = import(&mut verifier, &good, NOW).unwrap().unwrap();
    assert_eq!(principal.endorsed_by(), Some(origin().did()));
}

#[test]
fn an_endorsed_document_replaces_only_an_older_one() {
    let (mut verifier, new) = (pinning(&[origin()]), rekeyed(&ruolan(), 12));
    let older = endorsement(&ruolan(), NOW);
    import(&mut verifier, &older, NOW).unwrap();
    act(&mut verifier, &ruolan(), NOW).unwrap();
    import(&mut verifier, &endorsement(&new, NOW + MS), NOW).unwrap();
    assert_eq!(import(&mut verifier, &older, NOW), Ok(None));
    refused(
        act(&mut verifier, &ruolan(), NOW),
        Code::UnknownKey,
        &[ruolan().kid()],
    );
    act(&mut verifier, &new, NOW).unwrap();
}

#[test]
fn a_statement_dated_ahead_does_not_outrank_the_operator() {
    let new = rekeyed(&ruolan(), 12);
    for dated in [NOW, NOW + 5 * SECOND] {
        for statement in [
            endorsement(&new, dated),
            announcement(&ruolan(), &new, dated),
        ] {
            let mut pinned = verifier();
            import(&mut pinned, &statement, NOW).unwrap().unwrap();
            let mut unpinned = pinned.clone();
            pinned.directory_mut().pin(&ruolan().document(), NOW);
            unpinned.directory_mut().unpin(ruolan().did(), NOW);
            for mut verifier in [pinned, unpinned] {
                assert_eq!(import(&mut verifier, &statement, NOW), Ok(None));
                refused(act(&mut verifier, &new, NOW), Code::UnknownKey, &[]);
            }
        }
    }
}

#[test]
fn an_endorsement_and_a_rotation_agree_in_either_order() {
    let new = rekeyed(&ruolan(), 12);
    let rotated_at = NOW + 2 * SECOND;
    for (endorsed_at, state) in [
        (rotated_at - MS, true),
        (rotated_at, true),
        (rotated_at + MS, false),
    ] {
        let statements = [
            endorsement(&ruolan(), endorsed_at),
            announcement(&ruolan(), &new, rotated_at),
        ];
        for order in [[0, 1], [1, 0]] {
            let mut verifier = verifier();
            for index in order {
                import(&mut verifier, &statements[index], NOW).unwrap();
            }
            assert_eq!(
                act(&mut verifier, &new, NOW).is_ok(),
                state,
                "{endorsed_at} {order:?}"
            );
        }
    }
}

#[test]
fn an_endorsement_stands_or_falls_with_the_key_that_made_it() {
    let (mut base, new) = (pinning(&[origin()]), rekeyed(&origin(), 11));
    import(&mut base, &endorsement(&ruolan(), NOW), NOW).unwrap();

    let mut replaced = base.clone();
    replaced.directory_mut().pin(&new.document(), NOW);
    refused(
        act_under(&mut replaced, &new, &ruolan(), NOW),
        Code::UnknownKey,
        &["endorsed", "no longer pinned"],
    );

    let mut rotated = base;
    import(&mut rotated, &announcement(&origin(), &new, NOW), NOW).unwrap();
    rotated.directory_mut().pin(&new.document(), NOW + DAY);
    act_under(&mut rotated, &new, &ruolan(), NOW + 2 * DAY).unwrap();
    import(&mut rotated, &revocation(&new, &origin()), NOW + 2 * DAY).unwrap();
    refused(
        act_under(&mut rotated, &new, &ruolan(), NOW + 2 * DAY),
        Code::KeyRevoked,
        &["endorsed"],
    );
}

#[test]
fn introductions_survive_storage_and_travel_with_a_message() {
    let (mut home, new) = (pinning(&[origin()]), rekeyed(&ruolan(), 12));
    import(&mut home, &endorsement(&ruolan(), NOW), NOW).unwrap();
    let principal = import(&mut home, &announcement(&ruolan(), &new, NOW), NOW)
        .unwrap()
        .unwrap();
    let stored: Principal = serde_json::from_str(&json!(principal).to_string()).unwrap();
    assert_eq!(stored, principal);
    assert_eq!(
        stored.document().to_string().parse(),
        Ok(principal.document())
    );

    let now = NOW + 2 * DAY;
    let chain = Chain::grant(&origin(), &terms(&new), now).unwrap();
    let send_after = |junk: &[&str]| {
        let order = order()
            .with_documents(junk.iter().copied())
            .with_documents(stored.introductions(now));
        pinning(&[origin()]).verify(order.sign(&new, &chain, now).unwrap().envelope(), now)
    };
    let unverifiable = announcement(&axuan(), &moqiu(), NOW);
    refused(send_after(&["junk"]), Code::Malformed, &["`documents`"]);
    send_after(&[unverifiable.as_str(); 14]).unwrap();
    refused(
        send_after(&[unverifiable.as_str(); 15]),
        Code::TooLarge,
        &["16 documents"],
    );
}

#[test]
fn quotas_stop_growth_but_never_a_narrowing() {
    let mut policy = Policy::default();
    (policy.max_keys, policy.max_endorsed) = (1, 2);
    let mut directory = Directory::new(executor().domain(), policy);
    let new = rekeyed(&ruolan(), 12);
    directory.pin(&origin().document(), NOW);
    directory.import(&endorsement(&ruolan(), NOW), NOW).unwrap();
    refused(
        directory.import(&endorsement(&axuan(), NOW), NOW),
        Code::RateLimit,
        &["2 principals"],
    );
    refused(
        directory.import(&announcement(&ruolan(), &new, NOW), NOW),
        Code::RateLimit,
        &["ruolan"],
    );
    directory.pin(&new.document(), NOW);
    directory
        .import(&endorsement(&new, NOW + SECOND), NOW)
        .unwrap()
        .unwrap();
    directory
        .import(&revocation(&origin(), &new), NOW)
        .unwrap()
        .unwrap();
}
