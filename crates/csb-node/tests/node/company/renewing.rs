//! Renewals, by an issuer and by a renewer.

use csb_envelope::{Code, DelegationRef};
use csb_mem::{DelegationStatus, EventKind, TrustedKeys};
use csb_node::Block;
use csb_sig::{Renewal, Renewing, Revocation};

use super::*;
use crate::world::{DAY, HOUR, START, admitted, events_of, refused, terms};

/// A grant of three days, which a renewer may extend for ten.
struct Scene {
    domain: Domain,
    holder: Member,
    renewer: Member,
    executor: Member,
    chain: Chain,
}

impl Scene {
    fn new() -> Self {
        let domain = Domain::new();
        let [holder, renewer, executor] =
            ["holder", "renewer", "executor"].map(|id| Member::agent(&domain, id));
        let renewing = Renewing::until(START + DAY * 10).by(renewer.did());
        let terms = terms(&holder)
            .can_delegate()
            .with_lifetime(DAY * 3)
            .with_renewing(renewing);
        let chain = domain.origin.grant(terms).unwrap();
        sync(&domain.origin);
        Self {
            domain,
            holder,
            renewer,
            executor,
            chain,
        }
    }

    /// Lets time pass, in which the renewer does its part. Returns how many grants it renewed.
    fn after(&self, days: u32) -> usize {
        self.domain.clock.advance(DAY * days);
        let renewed = renew_due(&self.renewer);
        sync_all([&*self.holder, &self.executor]);
        renewed
    }

    fn held(&self) -> Chain {
        self.holder.wallet().held().unwrap().remove(0)
    }

    fn under(&self, chain: &Chain) -> Verdict {
        force(&self.holder.identity(), chain, &self.executor)
    }

    /// What the renewer's key can sign in the Origin's name.
    fn forged(&self, changes: &Value) -> Chain {
        let signer = Identity::new(self.domain.origin.did().clone(), self.renewer.key.clone());
        altered(
            &self.held(),
            &signer.with_kid(&self.renewer.kid),
            changes,
            self.holder.now(),
        )
    }
}

#[test]
fn a_renewal_keeps_its_id_and_its_spent_uses_and_the_holder_signs_under_it() {
    let domain = Domain::new();
    let (holder, executor, origin) = (
        Member::agent(&domain, "a"),
        Member::agent(&domain, "b"),
        &domain.origin,
    );
    let first = origin
        .grant(
            terms(&holder)
                .with_audience(executor.did())
                .with_max_uses(2),
        )
        .unwrap();
    sync_all([origin, &holder, &executor]);
    admitted(&ask(&holder, &executor));

    domain.clock.advance(DAY * 3);
    sync(&holder);
    fails(
        holder.instruct(&Chain::new(), order_for(&executor)),
        Code::Expired,
    );
    let renewed = origin.wallet().renew(&first, Renewal::new()).unwrap();
    assert_eq!(
        (renewed.names(), renewed.last().unwrap().expires_at()),
        (first.names(), START + DAY * 4)
    );
    sync_all([origin, &holder, &executor]);
    let send = || executor.admit(holder.instruct(&first, order_for(&executor)).unwrap());
    admitted(&send());
    refused(&send(), Code::UsedUp);
}

#[test]
fn a_renewer_extends_a_grant_when_it_is_due_and_never_past_its_date() {
    let scene = Scene::new();
    assert_eq!(scene.after(0), 0);
    let ends = [1, 2, 2, 2, 2].map(|days| {
        let renewed = scene.after(days);
        admitted(&ask(&scene.holder, &scene.executor));
        (
            renewed,
            scene
                .held()
                .last()
                .unwrap()
                .expires_at()
                .since(START)
                .as_secs()
                / DAY.as_secs(),
        )
    });
    assert_eq!(ends, [(1, 4), (1, 6), (1, 8), (1, 10), (0, 10)]);
    assert_eq!(
        scene.held().last().unwrap().renewed_by(),
        Some(scene.renewer.did())
    );
    let last = scene.held();
    assert_eq!(scene.after(1), 0);
    refused(&scene.under(&last), Code::Expired);
    fails(
        scene.renewer.wallet().renew(&last, Renewal::new()),
        Code::Expired,
    );
}

#[test]
fn a_renewer_that_was_down_for_longer_than_the_grant_lasts_takes_it_up_again() {
    let scene = Scene::new();
    assert_eq!(scene.after(6), 1);
    admitted(&ask(&scene.holder, &scene.executor));
}

#[test]
fn a_renewer_can_change_nothing_but_the_dates() {
    let scene = Scene::new();
    scene.after(1);
    admitted(&scene.under(&scene.forged(&json!({}))));
    let late = |days| (START + DAY * days).as_secs();
    let other = scene.domain.origin.grant(
        terms(&scene.holder)
            .with_renewing(Renewing::until(START + DAY * 99).by(scene.renewer.did())),
    );
    let other = other
        .unwrap()
        .last()
        .unwrap()
        .mandate()
        .unwrap()
        .token()
        .to_string();
    for changes in [
        json!({"scope": ["*"]}),
        json!({"level": "override"}),
        json!({"delegation_id": "fresh"}),
        json!({"aud": ["did:csb:home", "did:csb:away"]}),
        json!({"can_delegate": null}),
        json!({"exp": late(5)}),
        json!({"mandate": other}),
        json!({"mandate": null}),
    ] {
        refused(&scene.under(&scene.forged(&changes)), Code::BrokenChain);
    }
    refused(
        &scene.under(&scene.forged(&json!({"renewed_by": null}))),
        Code::UnknownKey,
    );
    refused(
        &force(&scene.renewer.identity(), &scene.held(), &scene.executor),
        Code::WrongHolder,
    );
    let wallet = scene.renewer.wallet();
    fails(
        wallet.renew(&scene.held(), Renewal::new().with_lifetime(DAY * 4)),
        Code::WrongHolder,
    );
    fails(
        scene.holder.wallet().renew(&scene.held(), Renewal::new()),
        Code::WrongHolder,
    );

    let revocation = Revocation::sign(
        &scene.renewer.identity(),
        &scene.chain.names()[0],
        scene.holder.now(),
    );
    fails(
        scene.executor.import(revocation.unwrap().as_str()),
        Code::WrongHolder,
    );
    scene.after(8);
    refused(
        &scene.under(&scene.forged(&json!({"exp": late(11)}))),
        Code::BrokenChain,
    );
}

#[test]
fn nobody_renews_what_was_revoked() {
    let scene = Scene::new();
    scene.after(1);
    let (renewed, origin) = (scene.held(), &scene.domain.origin);
    let running = admitted(&scene.under(&renewed));
    let forged = scene.forged(&json!({}));
    origin.revoke(&scene.chain).unwrap();
    sync(origin);
    assert_eq!(
        (scene.after(0), scene.executor.recheck(running).code()),
        (0, Some(Code::Revoked))
    );
    refused(&scene.under(&forged), Code::Revoked);
    assert_eq!((scene.after(2), renew_due(origin)), (0, 0));
    for node in [origin, &scene.renewer] {
        fails(node.wallet().renew(&renewed, Renewal::new()), Code::Revoked);
    }
}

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
fn a_renewal_falls_with_its_renewer_and_the_origin_can_take_the_grant_back() {
    for stop in ["suspend", "revoke", "block"] {
        let scene = Scene::new();
        scene.after(1);
        let (origin, renewer) = (&scene.domain.origin, scene.renewer.did());
        let (renewed, running) = (scene.held(), admitted(&ask(&scene.holder, &scene.executor)));
        match stop {
            "suspend" => drop(origin.suspend(renewer).unwrap()),
            "revoke" => drop(origin.revoke_key(renewer, &scene.renewer.kid).unwrap()),
            _ => scene
                .executor
                .block(Block::Principal(renewer.clone()))
                .unwrap(),
        }
        sync_all([origin, &scene.executor]);
        assert!(scene.under(&renewed).refusal().is_some(), "{stop}");
        assert_eq!(
            scene.executor.events().unwrap()[0].instruction_id(),
            Some(running),
            "{stop}"
        );
        match stop {
            "block" => drop(origin.wallet().renew(&scene.chain, Renewal::new()).unwrap()),
            _ => assert_eq!(renew_due(origin), 1, "{stop}"),
        }
        sync_all([origin, &scene.holder]);
        admitted(&ask(&scene.holder, &scene.executor));
    }
}

#[test]
fn a_renewer_that_is_told_to_stop_does_and_a_mandate_ends_with_its_key() {
    let scene = Scene::new();
    let origin = &scene.domain.origin;
    scene.after(0);
    origin
        .wallet()
        .renew(&scene.chain, Renewal::new().with_renewing(None))
        .unwrap();
    sync(origin);
    assert_eq!(scene.after(2), 0);

    let scene = Scene::new();
    scene.after(0);
    scene.domain.origin.rotate_key().unwrap();
    sync(&scene.domain.origin);
    scene.domain.clock.advance(DAY + HOUR);
    sync(&scene.renewer);
    let problems = scene.renewer.wallet().renew_due().unwrap().problems;
    assert_eq!(
        Vec::from_iter(problems.iter().map(|it| it.code())),
        [Code::KeyExpired]
    );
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
fn a_list_marks_earlier_terms_and_the_trail_and_its_evidence_go_on_through_them() {
    let scene = Scene::new();
    for days in [0, 2, 2] {
        scene.after(days);
        admitted(&ask(&scene.holder, &scene.executor));
    }
    let (executor, name): (_, &DelegationRef) = (&scene.executor, &scene.chain.names()[0]);
    let listed = executor.delegations().unwrap();
    let current = Vec::from_iter(
        listed
            .iter()
            .filter(|it| !it.is_renewed())
            .map(|it| (it.status(), it.ends_at())),
    );
    assert_eq!(current, [(DelegationStatus::Active, START + DAY * 7)]);

    let keys = [&scene.domain.origin, executor].map(|it| it.document().unwrap());
    let bundle = executor.export(executor.did(), name).unwrap().unwrap();
    let evidence = bundle
        .verify(
            &keys
                .iter()
                .fold(TrustedKeys::new(), TrustedKeys::with_document),
        )
        .unwrap();
    assert_eq!(
        (evidence.instructions.len(), evidence.unchecked.len()),
        (3, 0)
    );
    assert_eq!(evidence.delegation.status, DelegationStatus::Active);
    let told = Vec::from_iter(evidence.trail.iter().map(|step| step.content.as_str())).join(" ");
    assert!(
        told.contains("was renewed")
            && told.contains("an earlier term")
            && !told.contains("expired"),
        "{told}"
    );
    assert_eq!(events_of(executor, EventKind::Granted).len(), 3);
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

#[test]
fn evidence_reaches_back_past_a_time_when_the_executor_saw_no_renewal() {
    let scene = Scene::new();
    for days in [0, 7] {
        scene.after(days);
        admitted(&ask(&scene.holder, &scene.executor));
    }
    let (executor, keys) = (
        &scene.executor,
        [&scene.domain.origin, &scene.executor].map(|it| it.document().unwrap()),
    );
    let bundle = executor
        .export(executor.did(), &scene.chain.names()[0])
        .unwrap()
        .unwrap();
    let evidence = bundle
        .verify(
            &keys
                .iter()
                .fold(TrustedKeys::new(), TrustedKeys::with_document),
        )
        .unwrap();
    assert_eq!(
        (evidence.instructions.len(), evidence.delegation.status),
        (2, DelegationStatus::Active)
    );
}
