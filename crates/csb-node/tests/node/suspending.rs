//! An Origin's suspension of a principal, and its resumption.

use csb_envelope::{Code, Did};
use csb_node::{HostEventKind, Node};
use csb_sig::Chain;
use csb_sig::rules::Approvers;

use crate::conflicts::tie;
use crate::durability::on_disk;
use crate::refunds::refund_policy;
use crate::registry::domain::{Domain, send, sync, sync_fails};
use crate::size::crowd;
use crate::world::*;

impl World {
    fn suspend(&self, subject: &Node) {
        self.import(self.origin.suspend(subject.did()).unwrap());
    }

    fn other_origin(&self) -> Node {
        let other = self
            .builder()
            .in_memory("did:csb:home:origin:other")
            .unwrap();
        self.pin(&other);
        other.pin(&self.origin.document().unwrap()).unwrap();
        other
    }

    fn is_stopped(&self) -> bool {
        self.executor
            .admit(self.message(&self.grant(&self.agent)))
            .code()
            == Some(Code::Revoked)
    }
}

#[test]
fn it_stops_the_agent_and_all_that_it_delegated_seen_or_not() {
    let world = World::new();
    let (helper, bystander) = (world.another("helper"), world.another("bystander"));
    let root = world
        .origin
        .grant(terms(&world.agent).can_delegate())
        .unwrap();
    let [seen, unseen] = [(); 2].map(|()| world.agent.delegate(&root, terms(&helper)).unwrap());
    let running = [
        (&world.agent, &root),
        (&helper, &seen),
        (&bystander, &world.grant(&bystander)),
    ]
    .map(|(sender, chain)| admitted(&world.send(sender, chain, world.order())));

    world.suspend(&world.agent);
    assert_eq!(
        world.take_events(),
        running[..2]
            .iter()
            .map(|id| (HostEventKind::Revoked, *id))
            .collect::<Vec<_>>()
    );
    admitted(&world.executor.recheck(running[2]));
    for (sender, chain) in [(&world.agent, &root), (&helper, &seen), (&helper, &unseen)] {
        let verdict = world.send(sender, chain, world.order());
        refused(&verdict, Code::Revoked);
        assert!(
            verdict
                .reason()
                .contains("origin:yilan suspended did:csb:home:agent:ruolan")
        );
    }
    admitted(&world.send(&helper, &world.grant(&helper), world.order()));

    world.import(world.origin.resume_principal(world.agent.did()).unwrap());
    admitted(&world.send(&helper, &unseen, world.order()));
    refused(&world.executor.recheck(running[0]), Code::Revoked);
}

#[test]
fn it_covers_an_approver_a_voter_and_a_caller() {
    let world = World::new();
    let subject = world.another("subject");
    let chain = world.grant_under(refund_policy(Approvers::any(1, [subject.did()])));
    let waiting = pending(&world.refund(&chain, 900));
    let approval = world.approval(&subject, waiting);
    let (tie, bearer) = (
        tie(&world),
        subject.bearer_token(world.executor.did(), HOUR).unwrap(),
    );
    let ballot = subject
        .vote(world.executor.did(), tie.conflict, tie.newcomer)
        .unwrap();

    world.suspend(&subject);
    for statement in [approval, ballot] {
        assert_eq!(
            world
                .executor
                .import_signed(statement.as_str())
                .unwrap_err()
                .code(),
            Code::Revoked
        );
    }
    assert_eq!(
        world
            .executor
            .authenticate(bearer.as_str())
            .unwrap_err()
            .code(),
        Code::Revoked
    );
    refused(&world.refund(&chain, 900), Code::ConstraintViolation);
}

#[test]
fn order_makes_no_difference_and_a_resumption_lifts_only_what_it_names() {
    let world = World::new();
    let agent = world.agent.did();
    let first = world.origin.suspend(agent).unwrap();
    let resumption = world.origin.resume_principal(agent).unwrap();
    let second = world.origin.suspend(agent).unwrap();

    world.import(&resumption);
    let late = world.executor.import_signed(first.as_str()).unwrap();
    assert!(late.warnings()[0].contains("already lifted") && !world.is_stopped());
    world.import(&second);
    for again in [&resumption, &first, &second] {
        assert!(
            !world
                .executor
                .import_signed(again.as_str())
                .unwrap()
                .changed()
        );
        assert!(world.is_stopped());
    }
}

#[test]
fn only_another_origin_of_its_domain_suspends_or_resumes_a_principal() {
    let world = World::new();
    let (other, foreign) = (
        world.other_origin(),
        world.builder().in_memory("did:csb:away:origin:o").unwrap(),
    );
    for (signer, subject) in [
        (&world.agent, &world.executor),
        (&foreign, &world.agent),
        (&other, &other),
    ] {
        assert_eq!(
            signer.suspend(subject.did()).unwrap_err().code(),
            Code::UntrustedRoot
        );
    }
    let own = admitted(&world.send(&other, &Chain::new(), world.order()));
    let suspension = world.origin.suspend(other.did()).unwrap();
    world.import(&suspension);
    assert_eq!(world.take_events(), [(HostEventKind::Revoked, own)]);
    other.import_signed(suspension.as_str()).unwrap();
    assert_eq!(
        other.resume_principal(other.did()).unwrap_err().code(),
        Code::UntrustedRoot
    );

    let nobody: Did = "did:csb:home:agent:nobody".parse().unwrap();
    assert!(
        world
            .origin
            .resume_principal(&nobody)
            .unwrap_err()
            .to_string()
            .contains("is not suspended")
    );
}

#[test]
fn a_suspension_outlasts_its_key_and_a_resumption_falls_with_a_revoked_one() {
    let world = World::new();
    let thief = world.other_origin();
    let suspension = world.origin.suspend(world.agent.did()).unwrap();
    world.import(&suspension);
    thief.import_signed(suspension.as_str()).unwrap();
    world.import(thief.resume_principal(world.agent.did()).unwrap());
    let running = admitted(
        &world
            .executor
            .admit(world.message(&world.grant(&world.agent))),
    );

    let kid = crate::world::newest_kid(&thief);
    world.import(thief.revoke_key(thief.did(), &kid).unwrap());
    assert_eq!(world.take_events(), [(HostEventKind::Revoked, running)]);
    world.import(world.origin.rotate_key().unwrap().announcement().unwrap());
    world.clock.advance(DAY * 2);
    assert!(world.is_stopped());
}

#[test]
fn an_origin_with_a_key_that_no_announcement_leads_to_signs_its_suspensions_again() {
    let world = World::new();
    let old = world.origin.suspend(world.agent.did()).unwrap();
    world
        .origin
        .revoke_key(world.origin.did(), old.kid())
        .unwrap();
    let kid = world.origin.rotate_key().unwrap().kid().to_owned();
    let newest = world
        .origin
        .statements()
        .newest(None, 1)
        .unwrap()
        .remove(0)
        .token()
        .unwrap();
    assert_eq!((newest.kind(), newest.kid()), (Some("suspension"), &*kid));
    world.pin(&world.origin);
    world.import(newest);
    assert!(world.is_stopped());
}

#[test]
fn a_forced_restore_keeps_it() {
    let (mut world, home) = on_disk();
    let copies = tempfile::tempdir().unwrap();
    let [older, other] = ["older", "other"].map(|name| copies.path().join(name));
    world.executor.backup(&older).unwrap();
    // A backup of a twin, from which the home has parted.
    let twin = world
        .builder()
        .force_restore(&older, copies.path().join("twin"))
        .unwrap()
        .0;
    twin.add_alias("twin", world.agent.did()).unwrap();
    twin.backup(&other).unwrap();

    world.suspend(&world.agent);
    world.executor = world
        .builder()
        .force_restore(&other, home.path())
        .unwrap()
        .0;
    assert!(world.is_stopped());
}

#[test]
fn all_that_it_stopped_stays_stopped_though_its_resumption_comes_on_the_same_page() {
    let domain = Domain::new();
    let world = domain.world(domain.agent("a"), domain.agent("b"));
    let running = crowd(&world, &world.agent, &world.grant(&world.agent), 100);
    world.origin.suspend(world.agent.did()).unwrap();
    world.origin.resume_principal(world.agent.did()).unwrap();
    sync(&world.origin);
    sync(&world.executor);
    assert_eq!(world.take_events().len(), running.len());
    assert!(!world.is_stopped());
}

#[test]
fn a_suspended_follower_hears_of_that_and_no_more_and_runs_nothing() {
    let domain = Domain::new();
    let (sender, executor) = (domain.agent("a"), domain.agent("b"));
    let chain = domain.grant(&sender);
    let running = admitted(&send(&sender, &chain, &executor));
    domain.origin.suspend(executor.did()).unwrap();
    let revoked = domain.revoked_grant(&sender);

    sync_fails(&executor, Code::Revoked, "suspended did:csb:home:agent:b");
    assert_eq!(executor.follower().status().unwrap().unwrap().size, 4);
    refused(&executor.recheck(running), Code::Revoked);
    refused(&send(&sender, &chain, &executor), Code::Revoked);

    domain.origin.resume_principal(executor.did()).unwrap();
    sync(&domain.origin);
    sync(&executor);
    admitted(&send(&sender, &chain, &executor));
    refused(&send(&sender, &revoked, &executor), Code::Revoked);
}
