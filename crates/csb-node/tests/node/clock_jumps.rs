//! A clock that leaps ahead and comes back, briefly or after a long time.

use std::time::Duration;

use csb_envelope::{Code, Timestamp};
use csb_mem::EventKind;
use csb_node::{DelegationStatus, HostEventKind, Report, Status};

use crate::durability::{on_disk, restart};
use crate::world::*;

const LEAPS: [Duration; 3] = [
    Duration::from_secs(2 * 3600),
    Duration::from_secs(30 * 24 * 3600),
    Duration::from_secs(3650 * 24 * 3600),
];

/// The executor sees the clock at `to` for `seconds`, ticking all the while.
fn dwell(world: &World, to: Timestamp, seconds: u64) {
    for second in (0..=seconds).step_by(10).chain([seconds]) {
        world.clock.set(to + secs(second));
        world.executor.tick().unwrap();
    }
}

fn statuses(world: &World) -> Vec<DelegationStatus> {
    let known = world.executor.delegations().unwrap();
    known.iter().map(|known| known.status()).collect()
}

#[test]
fn a_brief_leap_forgets_expires_and_erases_nothing() {
    for leap in LEAPS {
        let (mut world, home) = on_disk();
        let (chain, once) = (world.grant(&world.agent), world.grant_uses(2));
        let send =
            |world: &World, jti| world.send(&world.agent, &chain, world.order().with_jti(jti));
        let [idle, started, done] =
            ["idle", "started", "done"].map(|jti| admitted(&send(&world, jti)));
        world.executor.start(started).unwrap();
        world.executor.finish(done, Report::completed()).unwrap();
        admitted(&world.executor.admit(world.message(&once)));
        let records = events(&world.executor).len();

        dwell(&world, START + leap, 1);
        refused(&world.executor.recheck(idle), Code::Expired);
        restart(&mut world, &home);
        world.clock.set(START);

        for jti in ["idle", "started", "done"] {
            assert_eq!(send(&world, jti).status(), Status::Duplicate, "{jti}");
        }
        admitted(&world.executor.recheck(idle));
        admitted(&world.executor.recheck(started));
        assert_eq!(
            world.executor.start(started).unwrap_err().code(),
            Code::Replayed
        );
        assert_eq!(world.take_events(), []);
        assert_eq!(statuses(&world), [DelegationStatus::Active; 2]);
        admitted(&world.executor.admit(world.message(&once)));
        refused(&world.executor.admit(world.message(&once)), Code::UsedUp);
        assert!(events(&world.executor).len() > records);
        assert_eq!(events_of(&world.executor, EventKind::Erased), []);

        let (origin, grant) = (world.origin.did(), chain.last().unwrap().id());
        let reference = csb_envelope::DelegationRef::new(origin.clone(), grant);
        let bundle = world.executor.export(origin, &reference).unwrap().unwrap();
        let keys =
            [&world.origin, &world.agent, &world.executor].map(|node| node.document().unwrap());
        let keys = keys.iter().fold(csb_mem::TrustedKeys::new(), |all, one| {
            all.with_document(one)
        });
        assert_eq!(
            bundle.verify(&keys).unwrap().delegation.status,
            DelegationStatus::Active
        );

        world.import(world.origin.revoke(&chain).unwrap());
        refused(&world.executor.recheck(started), Code::Revoked);
    }
}

#[test]
fn a_conflict_outlives_a_brief_leap() {
    let world = World::new();
    let rival = world.another("axuan");
    let first = admitted(&world.send(
        &world.agent,
        &world.grant(&world.agent),
        world.order_to("continue"),
    ));
    let second = pending(&world.send(&rival, &world.grant(&rival), world.order_to("stop")));
    dwell(&world, START + HOUR * 2, 1);
    world.clock.set(START + secs(1));
    admitted(&world.executor.recheck(first));
    pending(&world.executor.recheck(second));
    assert_eq!(world.executor.conflicts().unwrap().len(), 1);
}

#[test]
fn what_the_host_has_stopped_or_was_revoked_in_a_leap_stays_ended() {
    let world = World::new();
    let chains = [(); 2].map(|()| world.grant(&world.agent));
    let [stopped, revoked] = chains
        .each_ref()
        .map(|chain| admitted(&world.executor.admit(world.message(chain))));
    world.executor.start(stopped).unwrap();
    let revocation = world.origin.revoke(&chains[1]).unwrap();

    dwell(&world, START + DAY * 2, 1);
    assert_eq!(world.take_events(), [(HostEventKind::Expired, stopped)]);
    world.import(revocation);
    world.clock.set(START + secs(1));
    refused(&world.executor.recheck(stopped), Code::Expired);
    refused(&world.executor.recheck(revoked), Code::Expired);
    refused(
        &world.executor.admit(world.message(&chains[1])),
        Code::Revoked,
    );
    assert!(statuses(&world).contains(&DelegationStatus::Revoked));
}

#[test]
fn what_has_really_expired_stays_so_when_the_clock_goes_back() {
    let (mut world, home) = on_disk();
    let brief = || {
        world
            .origin
            .grant(terms(&world.agent).with_lifetime(HOUR))
            .unwrap()
    };
    let (seen, unseen, long) = (brief(), brief(), world.grant(&world.agent));
    admitted(&world.executor.admit(world.message(&seen)));
    dwell(&world, START + HOUR * 2, 300);
    restart(&mut world, &home);

    world.clock.set(START + secs(60));
    for chain in [&seen, &unseen] {
        refused(&world.executor.admit(world.message(chain)), Code::Expired);
    }
    admitted(&world.executor.admit(world.message(&long)));
}

#[test]
fn the_operator_lets_in_a_sender_whose_clock_ran_ahead() {
    let (mut world, home) = on_disk();
    let spent = world.grant_uses(1);
    admitted(&world.executor.admit(world.message(&spent)));
    let before = world.grant(&world.agent);
    let old = |world: &World| world.send(&world.agent, &before, world.order().with_jti("old"));
    admitted(&old(&world));

    let ahead = START + DAY * 30;
    world.clock.set(ahead);
    let early = world.grant(&world.agent);
    admitted(&world.send(&world.agent, &early, world.order().with_jti("ahead")));
    let long = world.order().with_lifetime(HOUR * 2);
    let long = admitted(&world.send(&world.agent, &early, long));
    dwell(&world, ahead, 4300);

    world.clock.set(START + HOUR * 2);
    let (chain, once) = (world.grant(&world.agent), world.grant_uses(1));
    let verdict = world.executor.admit(world.message(&chain));
    refused(&verdict, Code::Replayed);
    assert!(verdict.next_step().contains("csb clock reset"), "{verdict}");

    world.clock.advance(secs(60));
    world.executor.reset_clock().unwrap();
    refused(&old(&world), Code::Expired);
    for chain in [&chain, &once] {
        admitted(&world.executor.admit(world.message(chain)));
    }
    refused(&world.executor.admit(world.message(&spent)), Code::Expired);
    restart(&mut world, &home);
    admitted(&world.executor.admit(world.message(&chain)));
    refused(&world.executor.admit(world.message(&spent)), Code::Expired);
    let retry = world.send(&world.agent, &chain, world.order().with_jti("ahead"));
    assert_eq!(retry.status(), Status::Duplicate);
    world.clock.advance(HOUR * 2);
    refused(&world.executor.recheck(long), Code::Expired);
}

#[test]
fn a_clock_that_comes_back_in_stages_loses_nothing() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    let id = admitted(&world.executor.admit(world.message(&chain)));
    for days in [3650, 1825, 1] {
        dwell(&world, START + DAY * days, 20);
    }
    world.clock.set(START + secs(60));
    admitted(&world.executor.recheck(id));
    admitted(&world.executor.admit(world.message(&chain)));
    assert_eq!(events_of(&world.executor, EventKind::Erased), []);
}

#[test]
fn a_rotation_in_a_leap_wipes_no_key() {
    let (world, home) = on_disk();
    world.clock.set(START + DAY * 100);
    world.executor.rotate_key().unwrap();
    assert_eq!(home.path().join("keys").read_dir().unwrap().count(), 2);
}

#[test]
fn retention_erases_once_a_leap_has_lasted() {
    let world = World::new();
    admitted(
        &world
            .executor
            .admit(world.message(&world.grant(&world.agent))),
    );
    dwell(&world, START + DAY * 3650, 290);
    assert_eq!(events_of(&world.executor, EventKind::Erased), []);
    dwell(&world, START + DAY * 3650 + secs(300), 0);
    assert_eq!(events_of(&world.executor, EventKind::Erased).len(), 1);
}
