//! Several Origins: who may end what, and handing over.

use csb_envelope::Code;
use csb_mem::TrustedKeys;
use csb_sig::{KeyState, KeyStatement, Renewal, Revocation, Suspension, Terms};
use csb_trust::TrustedDomain;

use super::*;
use crate::world::{DAY, HOUR, START, admitted, refused, terms};

struct Scene {
    domain: Domain,
    bo: Member,
    holder: Member,
    executor: Member,
}

impl Scene {
    fn new(cap: Option<&str>) -> Self {
        let domain = Domain::new();
        let (holder, executor) = (
            Member::agent(&domain, "holder"),
            Member::agent(&domain, "executor"),
        );
        let bo = Member::origin(&domain, &domain.origin, "bo", cap);
        Self {
            domain,
            bo,
            holder,
            executor,
        }
    }

    fn settle(&self) {
        for _ in 0..2 {
            for node in [&self.domain.origin, &self.bo, &self.holder, &self.executor] {
                _ = node.follower().sync();
            }
        }
    }

    fn under(&self, chain: &Chain) -> Verdict {
        self.settle();
        force(&self.holder.identity(), chain, &self.executor)
    }

    /// An executor of another domain that has pinned this one's export, and trusts it.
    fn partner(&self) -> Node {
        let (partner, home) = (
            Member::new(self.domain.builder(""), "away:origin:owner"),
            self.bo.did().domain(),
        );
        partner
            .pin_domain(&home, &self.domain.origin.introduction().unwrap())
            .unwrap();
        partner
            .declare(TrustedDomain::new(home, START + DAY * 80))
            .unwrap();
        partner.node
    }
}

#[test]
fn an_origin_can_end_what_is_below_it_and_nothing_above() {
    let scene = Scene::new(None);
    let (ann, bo, executor) = (&scene.domain.origin, &scene.bo, &scene.executor);
    let (anns, bos) = (
        ann.grant(terms(&scene.holder)).unwrap(),
        bo.grant(terms(&scene.holder)).unwrap(),
    );
    admitted(&scene.under(&anns));
    admitted(&scene.under(&bos));

    let (signer, key) = (bo.identity(), scene.domain.identity(ann).public_key());
    let posing = Identity::new(ann.did().clone(), bo.key.clone()).document();
    let attempts = [
        KeyStatement::revoke(&signer, ann.did(), &key, START),
        Suspension::sign(&signer, ann.did(), START),
        Revocation::sign(&signer, &anns.names()[0], START),
        KeyStatement::add_origin(&signer, &posing, START + HOUR / 3600),
        csb_sig::Handover::sign(&signer, ann.did(), START + DAY, START),
    ];
    for attempt in attempts.map(Result::unwrap) {
        for node in [executor, &scene.domain.registry, ann] {
            let outcome = node.import(attempt.as_str());
            assert!(
                outcome.as_ref().map_or(true, |it| !it.changed()),
                "{:?}: {outcome:?}",
                attempt.kind()
            );
        }
    }
    fails(bo.revoke(&anns), Code::WrongHolder);
    fails(bo.origins().remove(ann.did()), Code::UntrustedRoot);
    pin(executor, bo);
    fails(
        executor.import(
            Suspension::sign(&signer, ann.did(), START)
                .unwrap()
                .as_str(),
        ),
        Code::UntrustedRoot,
    );
    admitted(&scene.under(&anns));

    ann.revoke_by_id(&bos.names()[0]).unwrap();
    refused(&scene.under(&bos), Code::Revoked);
}

#[test]
fn removing_or_suspending_an_origin_reaches_those_that_it_brought_in() {
    let scene = Scene::new(None);
    let (ann, bo) = (&scene.domain.origin, &scene.bo);
    let (cy, agent) = (
        Member::origin(&scene.domain, bo, "cy", None),
        Member::new(scene.domain.builder(""), "home:agent:new"),
    );
    bo.endorse(&agent.document().unwrap()).unwrap();
    let (cys, anns) = (
        cy.grant(terms(&scene.holder)).unwrap(),
        ann.grant(terms(&agent)).unwrap(),
    );
    let running = admitted(&scene.under(&cys));
    ann.suspend(bo.did()).unwrap();
    refused(&scene.under(&cys), Code::Revoked);
    assert_eq!(
        scene.executor.events().unwrap()[0].instruction_id(),
        Some(running)
    );
    ann.resume_principal(bo.did()).unwrap();
    admitted(&scene.under(&cys));

    admitted(&force(&agent.identity(), &anns, &scene.executor));
    ann.origins().remove(bo.did()).unwrap();
    refused(&scene.under(&cys), Code::KeyRevoked);
    refused(
        &force(&agent.identity(), &anns, &scene.executor),
        Code::KeyRevoked,
    );
}

#[test]
fn an_origin_with_caps_cannot_get_round_them() {
    let scene = Scene::new(Some("billing/*"));
    let (ann, bo, holder) = (&scene.domain.origin, &scene.bo, &scene.holder);
    fails(bo.grant(terms(holder)), Code::ScopeViolation);
    refused(
        &scene.under(&Chain::grant(&bo.identity(), &terms(holder), START).unwrap()),
        Code::ScopeViolation,
    );
    refused(
        &force(&bo.identity(), &Chain::new(), &scene.executor),
        Code::ScopeViolation,
    );

    let cy = Member::origin(&scene.domain, bo, "cy", None);
    refused(
        &scene.under(&Chain::grant(&cy.identity(), &terms(holder), START).unwrap()),
        Code::ScopeViolation,
    );
    let own = Member::new(scene.domain.builder(""), "home:agent:own");
    bo.endorse(&own.document().unwrap()).unwrap();
    scene.settle();
    refused(
        &force(
            &own.identity(),
            &ann.grant(terms(&own)).unwrap(),
            &scene.executor,
        ),
        Code::ScopeViolation,
    );
    bo.suspend(own.did()).unwrap();

    scene.domain.clock.advance(HOUR / 60);
    let posing = Identity::new(holder.did().clone(), bo.key.clone()).document();
    fails(bo.endorse(&posing), Code::UntrustedRoot);
    fails(bo.suspend(holder.did()), Code::UntrustedRoot);
    fails(
        bo.revoke_key(holder.did(), &holder.kid),
        Code::UntrustedRoot,
    );
    fails(
        bo.declare(TrustedDomain::new(
            "did:csb:away".parse().unwrap(),
            START + DAY,
        )),
        Code::UntrustedRoot,
    );
}

#[test]
fn a_partner_learns_of_an_added_origin_from_a_message_and_keeps_it_below() {
    let domain = Domain::new();
    let (holder, executor) = (
        Member::agent(&domain, "holder"),
        Member::agent(&domain, "executor"),
    );
    let mut scene = Scene {
        bo: holder.clone(),
        domain,
        holder,
        executor,
    };
    let early = scene.partner();
    scene.bo = Member::origin(&scene.domain, &scene.domain.origin, "bo", None);
    let (ann, bo) = (&scene.domain.origin, &scene.bo);
    for partner in [early, scene.partner()] {
        bo.grant(terms(&scene.holder).with_audience(partner.did()))
            .unwrap();
        scene.settle();
        admitted(&ask(&scene.holder, &partner));
        assert_eq!(
            partner.directory().unwrap().added_by(bo.did()),
            Some(ann.did())
        );
    }
}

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

    let keys = [ann, &scene.executor].map(|it| it.document().unwrap());
    let bundle = scene
        .executor
        .export(scene.executor.did(), &old.names()[0])
        .unwrap()
        .unwrap();
    let evidence = bundle
        .verify(
            &keys
                .iter()
                .fold(TrustedKeys::new(), TrustedKeys::with_document),
        )
        .unwrap();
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
fn an_origin_above_gives_a_lost_key_a_successor_with_no_pin() {
    let scene = Scene::new(None);
    let (ann, lost) = (&scene.domain.origin, scene.bo.identity());
    scene.domain.clock.advance(HOUR);
    let again = Member::origin(&scene.domain, ann, "bo", None);
    admitted(&scene.under(&again.grant(terms(&scene.holder)).unwrap()));
    refused(
        &force(&lost, &Chain::new(), &scene.executor),
        Code::UnknownKey,
    );
}
