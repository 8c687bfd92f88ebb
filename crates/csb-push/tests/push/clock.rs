//! A clock that jumps ahead for a second, and comes back.

use std::time::Duration;

use csb_envelope::{DelegationRef, Language};
use csb_push::Priority::{High, Low, Medium};
use csb_push::{Draft, Failure, Notice, Outbox, Policy, Subscribers};

use crate::fixture::*;
use crate::sending::{ACK, Run, down, times};

fn jumps() -> [Duration; 4] {
    [2, 24, 60, 720].map(|hours| hours * HOUR)
}

/// Lets `ahead` run at the later time, then restarts the outbox from its snapshot at the right one.
fn jump(run: &mut Run, by: Duration, ahead: impl FnOnce(&mut Run)) {
    let now = run.now;
    run.now = now + by;
    run.outbox.handle_timeout(run.now);
    ahead(run);
    let mut restored = Outbox::default();
    for change in run.outbox.snapshot() {
        restored.apply(serde_json::from_value(serde_json::json!(change)).unwrap());
    }
    (run.outbox, run.now) = (restored, now + SECOND);
    run.outbox.handle_timeout(run.now);
    assert!(!run.outbox.is_ahead_of(run.now));
}

fn grant() -> DelegationRef {
    DelegationRef::new(agent("bob"), "del_1")
}

fn reminder() -> Notice {
    let draft = Draft::expiry_reminder(&grant(), T0, T0 + 72 * HOUR, &Policy::default());
    draft.unwrap().to(&ann(), Language::English)
}

#[test]
fn what_expired_meanwhile_comes_back() {
    for (by, priority) in jumps().into_iter().zip([Low, Medium, Low, Medium]) {
        let mut run = Run::new(&["hook"], priority);
        jump(&mut run, by, |_| ());
        assert_eq!(times(&run.play(|_| ACK)), [SECOND]);
    }
}

#[test]
fn a_reminder_keeps_its_time_unless_its_grant_ends() {
    for by in jumps() {
        let mut run = Run::of(&["hook"], reminder());
        jump(&mut run, by, |_| ());
        assert_eq!(
            (run.status(), run.outbox.poll_timeout()),
            (None, Some(T0 + 48 * HOUR))
        );
        run.now = T0 + 48 * HOUR;
        assert_eq!(run.claim()[0].notices(), [reminder()]);

        let mut run = Run::of(&["hook"], reminder());
        jump(&mut run, by, |run| run.outbox.cancel_reminders(&grant()));
        run.now = T0 + 48 * HOUR;
        assert_eq!(run.claim(), []);
    }
}

#[test]
fn no_retry_pause_or_parking_is_left_dated_ahead() {
    let paused = Err(Failure::retryable("busy").with_retry_after(MINUTE));
    for by in jumps() {
        for outcome in [down(), paused.clone(), Err(Failure::permanent("bad date"))] {
            let mut run = Run::new(&["chat"], High);
            jump(&mut run, by, |run| {
                drop(run.play_up_to(1, |_| outcome.clone()))
            });
            assert_eq!(times(&run.play(|_| ACK)), [SECOND]);
        }
    }
}

#[test]
fn nor_is_a_lease_a_rate_or_the_wait_for_company() {
    let mut run = Run::new(&["chat"], High);
    jump(&mut run, 48 * HOUR, |run| drop(run.claim()));
    assert_eq!(run.outbox.poll_timeout(), Some(T0 + 21 * SECOND));

    let mut run = Run::new(&["slow"], High);
    jump(&mut run, 48 * HOUR, |run| {
        (0..5).for_each(|n| _ = run.outbox.raise(high(n), run.now));
        run.play_up_to(5, |_| ACK);
    });
    assert_eq!(times(&run.play(|_| ACK)), [SECOND + MINUTE]);

    let mut run = Run::new(&["mail"], High);
    run.play(|_| ACK);
    jump(&mut run, 48 * HOUR, |run| {
        _ = run.outbox.raise(notice(&ann(), Medium, 1), run.now)
    });
    assert_eq!(times(&run.play(|_| ACK)), [SECOND + MINUTE]);
}

#[test]
fn a_try_that_began_ahead_is_not_refused_for_good() {
    let (mut run, mut under_way) = (Run::new(&["hook"], High), Vec::new());
    jump(&mut run, 2 * HOUR, |run| under_way = run.claim());
    let refused = Err(Failure::permanent("bad date"));
    run.outbox.report(&under_way[0], &refused, run.now);
    assert_eq!(run.play(|_| ACK).len(), 1);
}

#[test]
fn a_session_sends_again_what_it_sent_while_the_clock_was_ahead() {
    let (run, mut session) = (Run::new(&[], High), Subscribers::default().open(&ann()));
    assert_eq!(session.poll(&run.outbox, T0 + 48 * HOUR).len(), 1);
    assert_eq!(session.poll(&run.outbox, T0 + MINUTE).len(), 1);
}
