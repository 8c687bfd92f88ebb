//! Handing a domain over.

use csb_envelope::Code;
use csb_sig::{KeyState, KeyStatement, Renewal, Terms};

use super::origins::Scene;
use super::*;
use crate::world::{DAY, HOUR, START, admitted, refused, terms};

#[test]
fn a_handover_interrupts_nothing_and_keeps_counters_and_revocations() {
    let scene = Scene::new(Some("billing/*"));
    let (ann, bo, holder, executor) = (
        &scene.domain.origin,
        &scene.bo,
        &scene.holder,
        &scene.executor,
    );
    let lasting = || terms(holder).with_lifetime(DAY * 30);
    let revoked = ann.grant(lasting()).unwrap();
    let counted = ann
        .grant(
            lasting()
                .private()
                .with_audience(executor.did())
                .with_max_uses(3),
        )
        .unwrap();
    let (leaver, idle) = (
        scene.domain.identity(ann),
        Member::agent(&scene.domain, "idle"),
    );
    let running = admitted(&scene.under(&counted));
    ann.revoke(&revoked).unwrap();
    ann.suspend(idle.did()).unwrap();
    ann.origins().hand_over(bo.did(), DAY * 7).unwrap();

    scene.domain.clock.advance(HOUR / 60);
    admitted(&scene.under(&counted));
    admitted(&executor.recheck(running));
    fails(ann.grant(lasting()), Code::KeyExpired);
    fails(ann.suspend(bo.did()), Code::UntrustedRoot);
    fails(bo.revoke_key(ann.did(), leaver.kid()), Code::UntrustedRoot);
    refused(
        &scene.under(&Chain::grant(&leaver, &lasting(), ann.now()).unwrap()),
        Code::KeyExpired,
    );
    refused(&force(&leaver, &Chain::new(), executor), Code::KeyExpired);

    assert_eq!(
        (
            renew_due(bo),
            renew_due(bo),
            ann.wallet().renew_due().unwrap().chains.len()
        ),
        (1, 0, 0)
    );
    let revived = revoked
        .renew(&bo.identity(), &Renewal::new(), bo.now())
        .unwrap();
    scene.domain.clock.advance(DAY * 8);
    refused(&scene.under(&counted), Code::KeyExpired);
    refused(&scene.under(&revived), Code::Revoked);
    assert_eq!(
        ask(holder, executor).admitted().unwrap().grantor(),
        bo.did().as_str()
    );
    refused(&ask(holder, executor), Code::UsedUp);

    // A home that comes later pins the heir alone.
    let late = Member::new(scene.domain.builder("late"), "home:agent:late");
    bo.endorse(&late.document().unwrap()).unwrap();
    bo.grant(Terms::new(holder.did(), scopes("docs"), Level::Execute))
        .unwrap();
    sync(bo);
    pin(&late, bo);
    late.follower().follow(&address()).unwrap();
    sync(holder);
    admitted(&ask(holder, &late));
    assert_eq!(late.suspensions().unwrap()[0].subject(), idle.did());
}

#[test]
fn an_heir_revokes_a_grant_under_both_issuers_and_nobody_else_inherits_one() {
    let scene = Scene::new(None);
    let (ann, bo) = (&scene.domain.origin, &scene.bo);
    let cy = Member::origin(&scene.domain, ann, "cy", None);
    let old = ann
        .grant(terms(&scene.holder).with_lifetime(DAY * 30))
        .unwrap();
    let taken_by = |origin: &Member| {
        old.renew(&origin.identity(), &Renewal::new(), START)
            .unwrap()
    };
    refused(&scene.under(&taken_by(bo)), Code::UntrustedRoot);
    fails(bo.wallet().renew(&old, Renewal::new()), Code::WrongHolder);
    ann.origins().hand_over(bo.did(), DAY).unwrap();
    refused(&scene.under(&taken_by(&cy)), Code::UntrustedRoot);
    assert_eq!(renew_due(bo), 1);
    scene.settle();
    let new = scene.holder.wallet().held().unwrap().remove(0);
    let running = [&old, &new].map(|chain| admitted(&scene.under(chain)));

    let evidence = evidence_of(&scene.executor, &old.names()[0], &[ann]);
    assert_eq!(evidence.instructions.len(), 2);

    bo.revoke(&new).unwrap();
    bo.origins().remove(cy.did()).unwrap();
    for (chain, id) in [&old, &new].into_iter().zip(running) {
        refused(&scene.under(chain), Code::Revoked);
        refused(&scene.executor.recheck(id), Code::Revoked);
    }
}

#[test]
fn a_partner_drops_the_origin_that_an_export_leaves_out_and_a_later_one_can_bring_it_back() {
    let scene = Scene::new(None);
    let (ann, bo, partner) = (&scene.domain.origin, &scene.bo, scene.partner());
    let (home, before) = (ann.did().domain(), ann.introduction().unwrap());
    ann.grant(
        terms(&scene.holder)
            .with_audience(partner.did())
            .with_lifetime(DAY * 30),
    )
    .unwrap();
    ann.origins().hand_over(bo.did(), DAY).unwrap();
    scene.settle();
    renew_due(bo);
    scene.domain.clock.advance(DAY * 2);
    scene.settle();
    let state_of_ann = || {
        let directory = partner.directory().unwrap();
        directory.principal(ann.did()).unwrap().keys()[0].state(partner.now(), directory.policy())
    };
    assert_eq!(state_of_ann(), KeyState::Active);
    let pinned = partner
        .pin_domain(&home, &bo.introduction().unwrap())
        .unwrap();
    assert!(
        pinned.warnings()[0].starts_with(&format!("dropped {}", ann.did())),
        "{pinned:?}"
    );
    assert_eq!(state_of_ann(), KeyState::Withdrawn);
    assert_eq!(ask(&scene.holder, &partner).principals()[0], *bo.did());
    partner.pin_domain(&home, &before).unwrap();
    assert_ne!(state_of_ann(), KeyState::Withdrawn);
}

#[test]
fn a_thief_who_hands_the_domain_over_loses_it_when_the_key_is_revoked() {
    let scene = Scene::new(None);
    let (ann, executor) = (&scene.domain.origin, &scene.executor);
    let (stolen, thief) = (
        scene.domain.identity(ann),
        Member::new(scene.domain.builder(""), "home:origin:thief"),
    );
    let added = KeyStatement::add_origin(&stolen, &thief.document().unwrap(), START).unwrap();
    let handed = csb_sig::Handover::sign(&stolen, thief.did(), START, START).unwrap();
    scene.settle();
    [added, handed]
        .iter()
        .for_each(|it| _ = executor.import(it.as_str()).unwrap());
    admitted(&force(&thief.identity(), &Chain::new(), executor));
    executor
        .import(ann.revoke_key(ann.did(), stolen.kid()).unwrap().as_str())
        .unwrap();
    refused(
        &force(&thief.identity(), &Chain::new(), executor),
        Code::KeyRevoked,
    );
}

#[test]
fn what_the_leaver_ended_stays_ended_at_a_later_home_and_at_a_partner() {
    let scene = Scene::new(None);
    let (ann, bo, holder) = (&scene.domain.origin, &scene.bo, &scene.holder);
    let (cy, bos) = (
        Member::origin(&scene.domain, ann, "cy", None),
        bo.grant(terms(holder)).unwrap(),
    );
    let partner = scene.partner();
    ann.revoke(&bos).unwrap();
    ann.origins().remove(cy.did()).unwrap();
    ann.origins().hand_over(bo.did(), DAY).unwrap();
    scene.settle();
    renew_due(bo);
    let pinned = partner
        .pin_domain(&bo.did().domain(), &bo.introduction().unwrap())
        .unwrap();
    assert_eq!(pinned.warnings(), [""; 0]);
    let abroad = Chain::grant(
        &cy.identity(),
        &terms(holder).with_audience(partner.did()),
        START,
    )
    .unwrap();
    refused(
        &force(&holder.identity(), &abroad, &partner),
        Code::KeyRevoked,
    );

    let late = Member::new(scene.domain.builder("late"), "home:agent:late");
    bo.endorse(&late.document().unwrap()).unwrap();
    sync(bo);
    pin(&late, bo);
    late.follower().follow(&address()).unwrap();
    refused(&force(&holder.identity(), &bos, &late), Code::Revoked);
    refused(&scene.under(&bos), Code::Revoked);

    scene.domain.clock.advance(HOUR);
    let new = bo.grant(terms(holder)).unwrap();
    fails(ann.revoke(&new), Code::WrongHolder);
    ann.revoke_unseen(&new.names()[0]).unwrap();
    admitted(&scene.under(&new));
}

#[test]
fn a_message_under_the_leavers_grant_tells_a_partner_of_the_handover() {
    let scene = Scene::new(None);
    let (ann, partner) = (&scene.domain.origin, scene.partner());
    let cy = Member::origin(&scene.domain, ann, "cy", None);
    ann.grant(terms(&scene.holder).with_audience(partner.did()))
        .unwrap();
    ann.origins().hand_over(cy.did(), DAY).unwrap();
    scene.settle();
    admitted(&ask(&scene.holder, &partner));
    assert_eq!(
        Vec::from_iter(partner.directory().unwrap().heirs(ann.did())),
        [cy.did()]
    );
}

#[test]
fn a_second_handover_keeps_the_first_name_and_leaves_each_earlier_origin_its_keys() {
    let scene = Scene::new(None);
    let (ann, bo) = (&scene.domain.origin, &scene.bo);
    let first = ann
        .grant(terms(&scene.holder).with_lifetime(DAY * 30))
        .unwrap();
    ann.origins().hand_over(bo.did(), DAY).unwrap();
    scene.settle();
    renew_due(bo);
    scene.domain.clock.advance(DAY * 2);
    let cy = Member::origin(&scene.domain, bo, "cy", None);
    bo.origins().hand_over(cy.did(), DAY).unwrap();
    sync(bo);
    assert_eq!(renew_due(&cy), 1);
    fails(cy.revoke_key(bo.did(), &bo.kid), Code::UntrustedRoot);
    scene.domain.clock.advance(DAY * 2);
    scene.settle();
    assert_eq!(
        ask(&scene.holder, &scene.executor).principals()[0],
        *cy.did()
    );
    assert_eq!(
        scene.holder.wallet().held().unwrap()[0].names(),
        first.names()
    );
}
