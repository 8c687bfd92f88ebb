//! Several Origins: who may end what, and handing over.

use csb_envelope::Code;
use csb_sig::{KeyStatement, Revocation, Suspension};
use csb_trust::TrustedDomain;

use super::*;
use crate::world::{DAY, HOUR, START, admitted, refused, terms};

pub(super) struct Scene {
    pub(super) domain: Domain,
    pub(super) bo: Member,
    pub(super) holder: Member,
    pub(super) executor: Member,
}

impl Scene {
    pub(super) fn new(cap: Option<&str>) -> Self {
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

    pub(super) fn settle(&self) {
        for _ in 0..2 {
            for node in [&self.domain.origin, &self.bo, &self.holder, &self.executor] {
                _ = node.follower().sync();
            }
        }
    }

    pub(super) fn under(&self, chain: &Chain) -> Verdict {
        self.settle();
        force(&self.holder.identity(), chain, &self.executor)
    }

    /// An executor of another domain that has pinned this one's export, and trusts it.
    pub(super) fn partner(&self) -> Node {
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

#[test]
fn an_origin_with_caps_takes_over_no_executor_and_no_name_that_an_owner_has_endorsed() {
    let scene = Scene::new(Some("billing/*"));
    let (ann, bo, holder) = (&scene.domain.origin, &scene.bo, &scene.holder);
    let alone = Member::new(scene.domain.builder(""), "home:agent:alone");
    alone
        .pin_domain(&ann.did().domain(), &ann.introduction().unwrap())
        .unwrap();
    let mut both = alone.document().unwrap().to_json();
    let mut theirs = Identity::new(alone.did().clone(), bo.key.clone())
        .document()
        .to_json();
    for member in ["verificationMethod", "assertionMethod"] {
        both[member]
            .as_array_mut()
            .unwrap()
            .append(theirs[member].as_array_mut().unwrap());
    }
    let both = csb_sig::DidDocument::from_json(&both).unwrap();
    alone
        .import(
            KeyStatement::endorse(&bo.identity(), &both, START)
                .unwrap()
                .as_str(),
        )
        .unwrap();
    assert_eq!(alone.document().unwrap().keys().count(), 1);

    let new = Member::new(scene.domain.builder(""), "home:agent:new");
    let honest = ann.endorse(&new.document().unwrap()).unwrap();
    scene.domain.clock.advance(HOUR);
    let posing = Identity::new(new.did().clone(), bo.key.clone());
    alone
        .import(
            KeyStatement::endorse(&bo.identity(), &posing.document(), bo.now())
                .unwrap()
                .as_str(),
        )
        .unwrap();
    alone.import(honest.as_str()).unwrap();
    let chain = ann.grant(terms(&new)).unwrap();
    admitted(&force(&new.identity(), &chain, &alone));
    refused(&force(&posing, &chain, &alone), Code::UnknownKey);

    let worker = Identity::worker(&holder.did().domain(), bo.key.clone()).unwrap();
    fails(ann.endorse(&worker.document()), Code::UntrustedRoot);
}

#[test]
fn the_caps_that_an_origin_below_has_set_can_be_lifted_from_above() {
    let scene = Scene::new(None);
    let (ann, document) = (&scene.domain.origin, scene.holder.document().unwrap());
    let chain = ann.grant(terms(&scene.holder)).unwrap();
    let narrow = |mut caps: csb_sig::Caps| {
        caps.max_scope = Some(scopes("nothing"));
        caps
    };
    scene.bo.endorse_with_caps(&document, narrow).unwrap();
    refused(&scene.under(&chain), Code::ScopeViolation);
    ann.endorse(&document).unwrap();
    refused(&scene.under(&chain), Code::ScopeViolation);
    ann.endorse_with_caps(&document, |_| csb_sig::Caps::default())
        .unwrap();
    admitted(&scene.under(&chain));
}

#[test]
fn a_home_that_pins_both_origins_before_it_follows_ranks_them_as_the_others_do() {
    let scene = Scene::new(None);
    let (ann, late) = (
        &scene.domain.origin,
        Member::new(scene.domain.builder("late"), "home:agent:late"),
    );
    scene.domain.clock.advance(HOUR);
    pin(&late, &scene.bo);
    scene.domain.join(late.node.clone());
    let directory = late.directory().unwrap();
    assert!(
        directory.governs(ann.did(), scene.bo.did())
            && !directory.governs(scene.bo.did(), ann.did())
    );
}

#[test]
fn an_origin_with_caps_reads_no_partners_work_and_is_never_exported_as_an_equal() {
    let scene = Scene::new(Some("billing/*"));
    let (ann, bo, executor) = (&scene.domain.origin, &scene.bo, &scene.executor);
    let abroad = ["did:csb:away:origin:owner".parse().unwrap()];
    scene.settle();
    assert_eq!(
        [ann, bo].map(|it| executor.view(it.did()).reader().may_read_content(&abroad)),
        [true, false]
    );

    let heir = Member::origin(&scene.domain, ann, "heir", None);
    ann.origins().hand_over(heir.did(), HOUR).unwrap();
    scene.settle();
    scene.domain.clock.advance(DAY);
    let export = executor.introduction().unwrap();
    assert_eq!(
        Vec::from_iter(export.origins().iter().map(|it| it.did())),
        [heir.did()]
    );
}
