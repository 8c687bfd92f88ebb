//! Renewals when a key is rotated, has ended, or is stolen.

use super::*;

#[test]
fn a_revocation_by_an_old_chain_reaches_the_renewals_under_a_later_key() {
    let scene = Scene::new();
    let origin = &scene.domain.origin;
    origin.rotate_key().unwrap();
    assert_eq!((renew_due(origin), scene.after(2)), (1, 1));
    let renewed = scene.held();
    origin.revoke(&scene.chain).unwrap();
    sync_all([origin, &scene.executor]);
    refused(&scene.under(&renewed), Code::Revoked);
}

#[test]
fn only_marked_grants_are_extended_and_a_new_key_changes_no_expiry() {
    let domain = Domain::new();
    let [mut lead, hand, executor] =
        ["lead", "hand", "executor"].map(|id| Member::agent(&domain, id));
    let origin = &domain.origin;
    let root = origin
        .grant(terms(&lead).can_delegate().with_lifetime(DAY * 9))
        .unwrap();
    lead.delegate(&root, terms(&hand).with_lifetime(DAY * 8))
        .unwrap();
    domain.clock.advance(DAY * 5);
    assert_eq!((renew_due(origin), renew_due(&lead)), (0, 0));
    origin.rotate_key().unwrap();
    assert_eq!(
        (renew_due(origin), renew_due(&lead), renew_due(&lead)),
        (1, 1, 0)
    );
    lead.rotate();
    assert_eq!(renew_due(&lead), 1);
    domain.clock.advance(DAY * 2);
    sync_all([&*hand, &executor]);
    admitted(&ask(&hand, &executor));
    let held = hand.wallet().held().unwrap().remove(0);
    assert_eq!(
        Vec::from_iter(held.grants().iter().map(Grant::expires_at)),
        [START + DAY * 9, START + DAY * 8]
    );
}

#[test]
fn what_a_thief_signed_is_not_signed_again_and_neither_is_what_fell_with_a_key() {
    let domain = Domain::new();
    let (origin, holder) = (&domain.origin, Member::agent(&domain, "a"));
    let (stolen, marked) = (
        domain.identity(origin),
        terms(&holder).with_renewing(Renewing::until(START + DAY * 9)),
    );
    let thiefs = Member::new(domain.builder("thief"), "home:agent:thief");
    let planted =
        csb_sig::KeyStatement::endorse(&stolen, &thiefs.document().unwrap(), START).unwrap();
    origin.import(planted.as_str()).unwrap();
    origin
        .import(&Chain::grant(&stolen, &marked, START).unwrap().to_string())
        .unwrap();
    let own = origin.grant(marked.clone()).unwrap();
    origin.rotate_key().unwrap();
    let renewed = origin.wallet().renew_due().unwrap();
    assert_eq!(
        Vec::from_iter(renewed.chains.iter().map(Chain::names)),
        [own.names()]
    );
    assert_eq!(
        Vec::from_iter(renewed.problems.iter().map(|it| it.code())),
        [Code::WrongHolder]
    );
    assert_eq!(
        renewed.endorsed,
        [holder.did().clone(), domain.registry.did().clone()]
    );

    let second = domain.identity(origin);
    origin.rotate_key().unwrap();
    origin.revoke_key(origin.did(), second.kid()).unwrap();
    let renewed = origin.wallet().renew_due().unwrap();
    assert!(
        renewed.chains.is_empty()
            && renewed
                .problems
                .iter()
                .any(|it| it.code() == Code::KeyRevoked)
    );
    origin.wallet().renew(&own, Renewal::new()).unwrap();
}

#[test]
fn a_thiefs_later_expiry_is_not_signed_again_and_its_chain_gives_way_to_the_honest_one() {
    let domain = Domain::new();
    let (origin, holder) = (&domain.origin, Member::agent(&domain, "a"));
    let (stolen, chain) = (
        domain.identity(origin),
        origin.grant(terms(&holder).with_lifetime(DAY * 5)).unwrap(),
    );
    let plant = || {
        domain.clock.advance(HOUR);
        let planted = chain
            .renew(
                &stolen,
                &Renewal::new().with_lifetime(DAY * 999),
                origin.now(),
            )
            .unwrap();
        let body = json!({"chains": [planted.to_string()]}).to_string();
        domain
            .registry
            .registry()
            .unwrap()
            .answer(csb_node::registry::Call::Deliver, body.as_bytes())
            .unwrap();
        sync_all([origin, &holder]);
        assert_eq!(holder.wallet().held().unwrap(), [planted]);
    };
    plant();
    origin.rotate_key().unwrap();
    assert_eq!(renew_due(origin), 1);
    plant();
    origin.revoke_key(origin.did(), stolen.kid()).unwrap();
    origin.endorse(&holder.document().unwrap()).unwrap();
    origin
        .endorse(&domain.registry.document().unwrap())
        .unwrap();
    renew_due(origin);
    sync(&holder);
    assert_eq!(
        holder.wallet().held().unwrap()[0]
            .last()
            .unwrap()
            .expires_at(),
        START + DAY * 5
    );
}

#[test]
fn neither_an_ended_key_nor_a_renewer_can_keep_a_grant_from_its_holder() {
    let scene = Scene::new();
    let (origin, old) = (
        &scene.domain.origin,
        scene.domain.identity(&scene.domain.origin),
    );
    origin.rotate_key().unwrap();
    renew_due(origin);
    scene.after(2);
    let revocation = Revocation::sign(&old, &scene.chain.names()[0], origin.now()).unwrap();
    for node in [
        origin,
        &scene.renewer,
        &scene.holder,
        &scene.domain.registry,
    ] {
        _ = node.import(revocation.as_str());
    }
    assert_eq!(scene.after(2), 1);

    let before = scene.held();
    scene.domain.clock.advance(HOUR);
    let short = scene.forged(&json!({"exp": origin.now().as_secs() + 1}));
    assert!(!scene.holder.import(&short.to_string()).unwrap().changed());
    assert_eq!(scene.held(), before);
}

#[test]
fn a_grant_that_moved_to_a_new_key_is_still_renewed_for_its_whole_life() {
    let domain = Domain::new();
    let (origin, holder) = (&domain.origin, Member::agent(&domain, "a"));
    let chain = origin
        .grant(terms(&holder).with_lifetime(DAY * 30))
        .unwrap();
    domain.clock.advance(DAY * 27);
    origin.rotate_key().unwrap();
    assert_eq!(renew_due(origin), 1);
    let renewed = origin.wallet().renew(&chain, Renewal::new()).unwrap();
    assert_eq!(renewed.last().unwrap().expires_at(), START + DAY * 57);
}
