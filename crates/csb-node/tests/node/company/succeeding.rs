//! What an Origin signs again, after a handover or with a new key.

use csb_envelope::Code;
use csb_sig::{Caps, KeyStatement, Terms};

use super::origins::Scene;
use super::*;
use crate::world::{DAY, HOUR, admitted, refused, terms};

/// A home that knows `origin` alone, by its present document.
fn late_home(scene: &Scene, origin: &Node) -> Member {
    let late = Member::new(scene.domain.builder("late"), "home:agent:late");
    origin.endorse(&late.document().unwrap()).unwrap();
    sync(origin);
    pin(&late, origin);
    late.follower().follow(&address()).unwrap();
    late
}

fn lasting(scene: &Scene) -> Terms {
    terms(&scene.holder).with_lifetime(DAY * 30)
}

#[test]
fn an_heir_repeats_only_what_the_leaver_signed_and_what_counted() {
    let scene = Scene::new(None);
    let (ann, bo) = (&scene.domain.origin, &scene.bo);
    let agent = Member::agent(&scene.domain, "poser");
    let posing = Identity::new(ann.did().clone(), agent.key.clone())
        .with_kid(scene.domain.identity(ann).kid());
    let forged =
        KeyStatement::revoke(&posing, agent.did(), &agent.key.public_key(), ann.now()).unwrap();
    scene.domain.registry.import(forged.as_str()).unwrap();
    ann.origins().hand_over(bo.did(), DAY).unwrap();
    scene.domain.clock.advance(HOUR);
    scene.settle();
    let bos = bo.grant(lasting(&scene)).unwrap();
    ann.revoke_unseen(&bos.names()[0]).unwrap();
    scene.settle();

    renew_due(bo);
    admitted(&scene.under(&bos));
    let log = bo.statements().newest(None, 1000).unwrap();
    let by_bo = Vec::from_iter(
        log.iter()
            .filter(|it| it.signer() == bo.did())
            .map(|it| it.kind().to_string()),
    );
    assert!(
        by_bo.iter().all(|kind| kind == "endorsed_document"),
        "{by_bo:?}"
    );
}

#[test]
fn the_leavers_revocation_of_an_inherited_grant_holds_at_a_later_home() {
    let scene = Scene::new(None);
    let (ann, bo) = (&scene.domain.origin, &scene.bo);
    let first = ann.grant(lasting(&scene)).unwrap();
    ann.origins().hand_over(bo.did(), DAY).unwrap();
    scene.settle();
    renew_due(bo);
    let inherited = bo.wallet().find(&first.names()[0]).unwrap().unwrap();
    scene.domain.clock.advance(HOUR);
    ann.revoke(&first).unwrap();
    scene.settle();
    renew_due(bo);
    refused(
        &force(&scene.holder.identity(), &inherited, &late_home(&scene, bo)),
        Code::Revoked,
    );
}

#[test]
fn an_origin_that_replaces_a_lost_key_revokes_again_for_later_homes() {
    let scene = Scene::new(None);
    let (ann, bo) = (&scene.domain.origin, &scene.bo);
    let bos = bo.grant(lasting(&scene)).unwrap();
    ann.revoke(&bos).unwrap();
    scene.settle();
    ann.revoke_key(ann.did(), scene.domain.identity(ann).kid())
        .unwrap();
    assert!(ann.rotate_key().unwrap().announcement().is_none());
    pin(&scene.domain.registry, ann);
    ann.origins()
        .add(&bo.document().unwrap(), |caps| caps)
        .unwrap();
    ann.endorse(&scene.holder.document().unwrap()).unwrap();
    ann.endorse(&scene.domain.registry.document().unwrap())
        .unwrap();
    refused(
        &force(&scene.holder.identity(), &bos, &late_home(&scene, ann)),
        Code::Revoked,
    );
}

#[test]
fn an_origin_that_is_pinned_too_is_added_again_with_the_new_key() {
    let scene = Scene::new(Some("billing/*"));
    let (ann, bo, executor) = (&scene.domain.origin, &scene.bo, &scene.executor);
    let old = scene.domain.identity(ann);
    pin(ann, bo);
    pin(executor, bo);
    scene.domain.clock.advance(HOUR);
    ann.rotate_key().unwrap();
    renew_due(ann);
    ann.revoke_key(ann.did(), old.kid()).unwrap();
    scene.settle();
    assert_eq!(
        executor.directory().unwrap().added_by(bo.did()),
        Some(ann.did())
    );
}

#[test]
fn an_export_mends_a_partner_that_knew_the_heir_with_caps_and_missed_the_handover() {
    for days in [2, 91] {
        let mut scene = Scene::new(Some("billing/*"));
        scene.settle();
        let (partner, ann) = (scene.partner(), scene.domain.origin.clone());
        ann.origins().hand_over(scene.bo.did(), DAY).unwrap();
        scene.domain.clock.advance(DAY / 2);
        scene.settle();
        scene.domain.clock.advance(DAY * (days - 2));
        scene.bo.rotate();
        scene.domain.clock.advance(DAY * 2);

        let bo = scene.bo.did();
        partner
            .pin_domain(&bo.domain(), &scene.bo.introduction().unwrap())
            .unwrap();
        let directory = partner.directory().unwrap();
        assert_eq!(
            (
                directory.added_by(bo),
                directory.principal(bo).unwrap().caps()
            ),
            (None, &Caps::default()),
            "{days}"
        );
    }
}

#[test]
fn the_heir_of_an_added_origin_is_added_from_above_and_known_to_a_new_partner() {
    for cap in [None, Some("docs")] {
        let scene = Scene::new(cap);
        let (ann, bo, holder) = (&scene.domain.origin, &scene.bo, &scene.holder);
        let cy = Member::origin(&scene.domain, bo, "cy", None);
        let away = "did:csb:away:origin:owner".parse().unwrap();
        bo.grant(lasting(&scene).with_audience(&away)).unwrap();
        bo.origins().hand_over(cy.did(), DAY).unwrap();
        scene.settle();
        assert_eq!((renew_due(&cy), renew_due(ann)), (1, 0));
        scene.domain.clock.advance(DAY * 2);
        scene.settle();

        let partner = scene.partner();
        let directory = partner.directory().unwrap();
        assert_eq!(directory.added_by(cy.did()), Some(ann.did()));
        assert_eq!(
            directory.principal(cy.did()).unwrap().caps().max_scope,
            cap.map(scopes)
        );
        match cap {
            None => _ = admitted(&ask(holder, &partner)),
            Some(_) => refused(&ask(holder, &partner), Code::UntrustedRoot),
        }
    }
}

#[test]
fn a_revocation_outlasts_its_signers_rank_when_the_heir_adds_an_origin_again() {
    let scene = Scene::new(None);
    let (ann, bo) = (&scene.domain.origin, &scene.bo);
    let cy = Member::origin(&scene.domain, ann, "cy", None);
    let partner = scene.partner();
    pin(&partner, bo);
    scene.domain.clock.advance(HOUR);
    let cys = cy
        .grant(lasting(&scene).with_audience(partner.did()))
        .unwrap();
    partner.import(ann.revoke(&cys).unwrap().as_str()).unwrap();
    scene.domain.clock.advance(HOUR);
    ann.origins().hand_over(bo.did(), DAY).unwrap();
    scene.settle();
    renew_due(bo);
    let directory = bo.directory().unwrap();
    for document in directory.documents_for([cy.did()], bo.now()) {
        _ = partner.import(&document);
    }
    for document in directory.documents_for([cy.did()], bo.now()) {
        partner.import(&document).unwrap();
    }
    assert_eq!(
        partner.directory().unwrap().added_by(cy.did()),
        Some(bo.did())
    );
    refused(
        &force(&scene.holder.identity(), &cys, &partner),
        Code::Revoked,
    );
}
