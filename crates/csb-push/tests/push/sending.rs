//! Tiers, batches, backoff, leases and rates (§8.1, §8.3.2).

use std::collections::BTreeSet;
use std::time::Duration;

use csb_envelope::{Language, Timestamp};
use csb_push::Priority::{High, Low, Medium};
use csb_push::{
    ChannelTerms, Conflict, Delivery, Draft, Event, Failure, Notice, Outbox, Priority, Receipt,
    Routes, Status,
};

use crate::fixture::*;

pub(crate) type Outcome = Result<Receipt, Failure>;
pub(crate) const ACK: Outcome = Ok(Receipt::Acknowledged);

pub(crate) fn down() -> Outcome {
    Err(Failure::retryable("down"))
}

pub(crate) struct Run {
    pub(crate) outbox: Outbox,
    pub(crate) routes: Routes,
    pub(crate) now: Timestamp,
}

impl Run {
    pub(crate) fn new(channels: &[&str], priority: Priority) -> Self {
        Self::of(channels, notice(&ann(), priority, "first"))
    }

    pub(crate) fn of(channels: &[&str], notice: Notice) -> Self {
        let mut routes = Routes::new();
        for &name in channels {
            let terms = match name {
                "mail" => ChannelTerms::batch()
                    .with_batch_size(200)
                    .with_daily_digest(),
                "hook" => ChannelTerms::batch(),
                "slow" => ChannelTerms::real_time().with_rate(5, MINUTE),
                _ => ChannelTerms::real_time().with_batch_size(50),
            };
            routes.add(&ann(), name, terms);
        }
        let mut outbox = Outbox::default();
        outbox.raise(notice, T0);
        Self {
            outbox,
            routes,
            now: T0,
        }
    }

    pub(crate) fn claim(&mut self) -> Vec<Delivery> {
        self.outbox.claim(&self.routes, self.now)
    }

    /// Plays until nothing is left to try. Gives each try's channel and time since the start.
    pub(crate) fn play(
        &mut self,
        answer: impl FnMut(&Delivery) -> Outcome,
    ) -> Vec<(String, Duration)> {
        let tries = self.play_up_to(100, answer);
        assert!(tries.len() < 100, "the tries never end");
        tries
    }

    pub(crate) fn play_up_to(
        &mut self,
        limit: usize,
        mut answer: impl FnMut(&Delivery) -> Outcome,
    ) -> Vec<(String, Duration)> {
        let mut tries = Vec::new();
        while let Some(at) = self
            .outbox
            .next_claim(&self.routes)
            .filter(|_| tries.len() < limit)
        {
            if at > self.now {
                assert_eq!(self.outbox.claim(&self.routes, at - MS), []);
                self.now = at;
            }
            let deliveries = self.claim();
            assert!(!deliveries.is_empty());
            for delivery in deliveries {
                tries.push((delivery.channel().to_owned(), self.now.since(T0)));
                self.outbox.report(&delivery, &answer(&delivery), self.now);
            }
        }
        tries
    }

    pub(crate) fn status(&self) -> Option<Status> {
        self.outbox.undelivered().next().map(|held| held.status())
    }
}

pub(crate) fn names(tries: &[(String, Duration)]) -> Vec<&str> {
    tries.iter().map(|(name, _)| name.as_str()).collect()
}

pub(crate) fn times(tries: &[(String, Duration)]) -> Vec<Duration> {
    tries.iter().map(|(_, at)| *at).collect()
}

#[test]
fn each_priority_has_its_tier_and_its_wait() {
    for (channels, priority, channel, wait) in [
        (&["mail", "chat"][..], High, "chat", Duration::ZERO),
        (&["mail"], High, "mail", Duration::ZERO),
        (&["chat", "mail"], Medium, "mail", MINUTE),
        (&["chat"], Medium, "chat", MINUTE),
        (&["chat", "mail"], Low, "mail", 23 * HOUR),
        (&["chat"], Low, "chat", 25 * MINUTE),
        (&["chat", "hook"], Low, "hook", Duration::ZERO),
    ] {
        assert_eq!(
            Run::new(channels, priority).play(|_| ACK),
            [(channel.into(), wait)]
        );
    }
}

#[test]
fn a_batch_takes_along_later_notices_of_its_priority() {
    for (priority, other, wait) in [(Medium, Low, MINUTE), (Low, Medium, 23 * HOUR)] {
        let mut run = Run::new(&["mail"], priority);
        run.now = T0 + wait;
        run.outbox.raise(notice(&ann(), priority, 1), run.now);
        run.outbox.raise(notice(&ann(), other, 2), run.now);
        let sizes: Vec<_> = run
            .claim()
            .iter()
            .map(|batch| batch.notices().len())
            .collect();
        assert_eq!(sizes, [2]);
    }
}

#[test]
fn retries_back_off_with_equal_jitter_then_park() {
    let mut run = Run::new(&["chat"], Medium);
    let tries = times(&run.play(|_| down()));
    assert_eq!(tries.len(), 4);
    for (pair, attempt) in tries.windows(2).zip(0..) {
        let full = SECOND * 2u32.pow(attempt);
        assert!((full / 2..=full).contains(&(pair[1] - pair[0])));
    }
    assert!(
        matches!(&events(&mut run.outbox)[..], [Event::Parked { error, .. }] if error == "chat: down")
    );
    assert_eq!(run.status(), Some(Status::Parked));

    assert!(run.outbox.retry(notice(&ann(), Medium, "first").id()));
    assert_eq!((run.play(|_| ACK).len(), run.status()), (1, None));
}

#[test]
fn an_urgent_notice_is_reported_once_and_tried_for_days() {
    let mut run = Run::new(&["hook"], High);
    run.play_up_to(7, |_| down());
    assert_eq!(events(&mut run.outbox), []);
    run.play_up_to(1000, |_| down());
    assert!(
        matches!(&events(&mut run.outbox)[..], [Event::Stalled { error, .. }] if error == "hook: down")
    );
    let back = run.now;
    assert!(back > T0 + 72 * HOUR);
    assert_eq!((run.play(|_| ACK).len(), run.status()), (1, None));
    assert!(run.now <= back + 10 * MINUTE);
}

#[test]
fn a_question_is_not_pressed_once_it_has_closed() {
    let conflict = Conflict::new("conflict_1", []);
    for draft in [
        Draft::conflict(&conflict),
        Draft::vote_requested(&conflict, T0),
    ] {
        let mut run = Run::of(&["hook"], draft.to(&ann(), Language::English));
        run.outbox.conflict_settled("conflict_2");
        assert_eq!(run.play_up_to(20, |_| down()).len(), 20);
        run.outbox.conflict_settled("conflict_1");
        assert_eq!(run.play(|_| down()).len(), 1);
        run.outbox.resume(&run.routes);
        assert_eq!(run.status(), Some(Status::Parked));
    }
}

#[test]
fn backoff_stops_at_ten_minutes_and_is_spread() {
    let tries = times(&Run::new(&["chat"], High).play_up_to(210, |_| down()));
    let waits: Vec<_> = tries[10..]
        .windows(2)
        .map(|pair| pair[1] - pair[0])
        .collect();
    assert!(
        waits
            .iter()
            .all(|wait| (5 * MINUTE..=10 * MINUTE).contains(wait))
    );
    let minutes: BTreeSet<_> = waits.iter().map(|wait| wait.as_secs() / 60).collect();
    assert_eq!(minutes, (5..10).collect());
}

#[test]
fn a_failed_digest_is_retried_once_before_it_expires() {
    let mut run = Run::new(&["mail"], Low);
    assert_eq!(
        times(&run.play(|_| down())),
        [23 * HOUR, 23 * HOUR + 25 * MINUTE]
    );
    assert_eq!(run.status(), Some(Status::Parked));
}

#[test]
fn retry_after_wins_whether_longer_or_shorter() {
    for wait in [100 * MS, HOUR] {
        let tries = Run::new(&["chat"], High).play_up_to(9, |_| {
            Err(Failure::retryable("busy").with_retry_after(wait))
        });
        assert_eq!(
            times(&tries)[..8],
            (0..8).map(|n| wait * n).collect::<Vec<_>>()
        );
        assert!(
            tries[8].1 - tries[7].1 > MINUTE,
            "a short one counts only at first"
        );
    }
}

#[test]
fn a_paused_channel_holds_up_no_other() {
    let mut run = Run::new(&["chat", "hook"], High);
    let tries = run.play_up_to(25, |delivery| match delivery.channel() {
        "chat" => Err(Failure::retryable("busy").with_retry_after(HOUR)),
        _ => down(),
    });
    assert_eq!(names(&tries)[..9], [&["chat"][..], &["hook"; 8]].concat());
    assert!(tries[8].1 < 3 * MINUTE);
    let second = tries[1..].iter().find(|(channel, _)| channel == "chat");
    assert_eq!(second.unwrap().1, HOUR);
}

#[test]
fn a_notice_outlasts_the_pause_of_its_only_working_channel() {
    for (priority, pause) in [(High, 135 * SECOND), (High, 10 * SECOND), (Medium, MINUTE)] {
        let mut run = Run::new(&["offline", "chat"], priority);
        let mut busy = Some(Failure::retryable("busy").with_retry_after(pause));
        let mut tries = run.play(|delivery| match delivery.channel() {
            "chat" => busy.take().map_or(ACK, Err),
            _ => down(),
        });
        assert_eq!(run.status(), None);
        tries.retain(|(channel, _)| channel == "chat");
        assert_eq!(times(&tries), [tries[0].1, tries[0].1 + pause]);
    }
}

#[test]
fn a_failure_falls_to_the_next_channel_at_once_and_a_permanent_one_for_good() {
    let tries =
        Run::new(&["chat", "other", "hook"], High).play_up_to(17, |delivery| {
            match delivery.channel() {
                "other" => Err(Failure::permanent("bad key")),
                _ => down(),
            }
        });
    assert_eq!(
        names(&tries)[..5],
        ["chat", "other", "hook", "chat", "hook"]
    );
    assert_eq!(tries[2].1, Duration::ZERO);
    assert!(!names(&tries)[2..].contains(&"other"));

    let mut run = Run::new(&["chat"], High);
    assert_eq!(run.play(|_| Err(Failure::permanent("bad key"))).len(), 1);
    assert_eq!(run.status(), Some(Status::Parked));
}

#[test]
fn mail_delivers_medium_but_high_still_needs_its_ack() {
    for (priority, status, mails) in [(Medium, None, 1), (High, Some(Status::Waiting), 1)] {
        let mut run = Run::new(&["chat", "mail"], priority);
        let tries = run.play_up_to(20, |delivery| {
            if delivery.channel() == "mail" {
                Ok(Receipt::Relayed)
            } else {
                down()
            }
        });
        assert_eq!(
            names(&tries).iter().filter(|name| **name == "mail").count(),
            mails
        );
        assert_eq!(run.status(), status);
        let is_failure = |event: &Event| !matches!(event, Event::Delivered { .. });
        assert!(!events(&mut run.outbox).iter().any(is_failure));
    }
    let mut run = Run::new(&["mail"], High);
    run.play(|_| Ok(Receipt::Relayed));
    run.outbox.resume(&run.routes);
    assert_eq!(run.status(), Some(Status::Relayed));
}

#[test]
fn a_lease_excludes_others_until_it_lapses() {
    let mut run = Run::new(&["chat"], High);
    let crashed = run.claim().remove(0);
    run.outbox.renew(&crashed, T0 + 10 * SECOND);
    run.now = T0 + 30 * SECOND - MS;
    assert_eq!((run.claim(), run.status()), (vec![], Some(Status::Sending)));
    run.outbox.handle_timeout(T0 + 30 * SECOND);
    run.now = T0 + 31 * SECOND;
    assert_eq!(run.claim()[0].notices(), crashed.notices());

    run.outbox.report(&crashed, &down(), run.now);
    assert_eq!(run.status(), Some(Status::Sending));
    run.outbox.report(&crashed, &ACK, run.now);
    assert_eq!(run.status(), None);
}

#[test]
fn a_rate_is_shared_by_recipients_and_keeps_room_for_high() {
    let mut run = Run::new(&["slow"], Medium);
    run.routes.add(
        &agent("bob"),
        "slow",
        ChannelTerms::real_time().with_rate(5, MINUTE),
    );
    for n in 0..3 {
        run.outbox.raise(notice(&agent("bob"), Medium, n), T0);
    }
    assert_eq!(times(&run.play(|_| ACK)), [Duration::ZERO; 4]);
    run.outbox.raise(notice(&ann(), Medium, 4), T0);
    assert_eq!(run.claim(), []);
    run.outbox.raise(high(5), T0);
    run.outbox.raise(high(6), T0);
    assert_eq!(times(&run.play(|_| ACK)), [Duration::ZERO, MINUTE, MINUTE]);
}

#[test]
fn high_leaves_a_full_channel_within_a_second() {
    let mut run = Run::new(&["slow", "hook"], High);
    for n in 0..5 {
        run.outbox.raise(high(n), T0);
    }
    assert_eq!(
        run.play(|_| ACK)[4..],
        [("slow".into(), Duration::ZERO), ("hook".into(), 500 * MS)]
    );
}

#[test]
fn a_new_route_or_a_clock_stepping_back_strands_nothing() {
    let mut run = Run::new(&["chat", "hook"], High);
    run.now = T0 - HOUR;
    let first = run.claim().remove(0);
    run.outbox.report(&first, &down(), run.now);
    run.routes = Run::new(&["chat"], High).routes;
    assert_eq!(names(&run.play(|_| ACK)), ["chat"]);
}
