//! Renewals, by an issuer and by a renewer.

mod keys;

use csb_envelope::{Code, DelegationRef};
use csb_mem::{DelegationStatus, EventKind};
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

    let evidence = evidence_of(executor, name, &[&scene.domain.origin]);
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
fn evidence_reaches_back_past_a_time_when_the_executor_saw_no_renewal() {
    let scene = Scene::new();
    for days in [0, 7] {
        scene.after(days);
        admitted(&ask(&scene.holder, &scene.executor));
    }
    let evidence = evidence_of(
        &scene.executor,
        &scene.chain.names()[0],
        &[&scene.domain.origin],
    );
    assert_eq!(
        (evidence.instructions.len(), evidence.delegation.status),
        (2, DelegationStatus::Active)
    );
}
