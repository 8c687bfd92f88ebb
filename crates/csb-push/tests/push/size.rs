//! An outbox in a storage does as much work for a call with many rows as with few.

use std::sync::Arc;

use csb_envelope::{DelegationRef, Did, InstructionId, Language, Timestamp};
use csb_push::Priority::{High, Low, Medium};
use csb_push::{
    ChannelTerms, Config, Conflict, Cursor, Draft, DropRule, Failure, Held, Outbox, Policy, Routes,
    Side, Status, Subscribers,
};
use csb_table::{MemoryStorage, Tables};
use serde_json::json;

use crate::fixture::*;
use crate::sending::{ACK, Run, down};

#[derive(Default)]
struct Stored(Arc<MemoryStorage>);

impl Stored {
    /// Each call gets a new outbox, as if another process had made the one before.
    fn open(&self) -> Outbox {
        Outbox::in_tables(Policy::default(), &Tables::stored(self.0.clone()))
    }

    fn cost<T>(&self, call: impl FnOnce(&mut Outbox) -> T) -> u64 {
        let before = self.0.operations();
        call(&mut self.open());
        assert!(!self.0.has_bad_row());
        self.0.operations() - before
    }
}

fn grant(number: usize) -> DelegationRef {
    DelegationRef::new(agent("bob"), &format!("del_{number}"))
}

fn reminder(number: usize) -> Draft {
    Draft::expiry_reminder(&grant(number), T0, T0 + 72 * HOUR, &Policy::default()).unwrap()
}

fn statement(number: usize) -> Draft {
    Draft::revocation(&grant(number), &format!("statement.{number}"))
}

fn instruction(number: usize) -> InstructionId {
    InstructionId::from_bytes((number as u128).to_be_bytes())
}

fn conflict(number: usize) -> Conflict {
    let side = Side::private(instruction(number), &ann());
    Conflict::new(&format!("cfl_{number}"), [side])
}

fn raise(outbox: &mut Outbox, draft: Draft, to: &Did) {
    assert!(outbox.raise(draft.to(to, Language::English), T0));
}

fn routes() -> Routes {
    let mut routes = Routes::new();
    routes.add(&ann(), "hook", ChannelTerms::batch());
    routes
}

fn ids(notices: impl IntoIterator<Item = Held>) -> Vec<String> {
    let id = |held: Held| held.notice().id().to_string();
    notices.into_iter().map(id).collect()
}

#[test]
fn no_call_costs_more_with_more_notices_and_reminders() {
    let costs = |size| {
        let stored = Stored::default();
        let mut outbox = stored.open();
        for n in 0..size {
            let other = agent(&format!("r{n}"));
            raise(&mut outbox, statement(n), &ann());
            raise(&mut outbox, reminder(n), &other);
            raise(&mut outbox, Draft::conflict(&conflict(n)), &other);
            outbox.raise(notice(&other, Low, n), T0);
        }
        let (routes, later) = (routes(), T0 + 60 * HOUR);
        let mut session = Subscribers::default().open(&ann());
        [
            stored.cost(|it| it.backlogs().count()),
            stored.cost(|it| it.page(None, None, 10, T0)),
            stored.cost(|it| session.poll(it, T0)),
            stored.cost(|it| it.vote_closed("cfl_7")),
            stored.cost(|it| it.conflict_settled("cfl_7")),
            stored.cost(|it| it.cancel_reminders(&grant(7))),
            stored.cost(|it| it.erase_quotes_of(instruction(8))),
            stored.cost(|it| it.erase_oldest(|_| true)),
            stored.cost(|it| it.next_claim(&routes)),
            stored.cost(|it| it.resume(&routes)),
            stored.cost(|it| it.claim(&routes, T0)),
            stored.cost(|it| it.tell_peer(&statement(size), &ann(), &Config::default(), T0)),
            stored.cost(|it| it.handle_timeout(later)),
            stored.cost(|it| it.raise(high(0), later)),
            stored.cost(|it| it.handle_timeout(T0 - HOUR)),
        ]
    };
    let few = costs(270);
    assert_eq!(few, costs(540));
    assert!(few.iter().all(|cost| *cost < 1200), "{few:?}");
}

#[test]
fn a_reminder_is_cheap_and_so_is_having_nothing_to_do() {
    let stored = Stored::default();
    assert_eq!(stored.cost(|_| ()), 0);
    assert_eq!(stored.cost(|it| raise(it, reminder(0), &ann())), 6);
    assert!(stored.0.bytes() < 400, "{}", stored.0.bytes());
    assert_eq!(stored.cost(|it| it.poll_timeout()), 1);
    assert_eq!(stored.cost(|it| it.handle_timeout(T0)), 2);
    assert_eq!(stored.cost(|it| it.cancel_reminders(&grant(1))), 2);

    let mut outbox = stored.open();
    outbox.handle_timeout(T0 + 48 * HOUR);
    let held = outbox.poll(&ann()).next().unwrap();
    assert_eq!(held.notice(), &reminder(0).to(&ann(), Language::English));
    for days in [4, 6] {
        outbox.handle_timeout(T0 + days * 24 * HOUR);
    }
    assert!(stored.0.bytes() < 20, "only the clock's reading is left");
}

#[test]
fn pages_give_each_notice_once_and_only_the_recipients_own() {
    let mut outbox = Stored::default().open();
    for (n, priority) in [Low, High, Medium].repeat(4).into_iter().enumerate() {
        outbox.raise(notice(&agent(["ann", "bob"][n % 2]), priority, n), T0);
    }
    let (all, mut paged, mut after) = (ids(outbox.undelivered()), Vec::new(), None);
    let (_, in_anns) = outbox.page(Some(&ann()), None, 1, T0);
    let (_, in_bobs) = outbox.page(Some(&agent("bob")), None, 1, T0);
    let (bobs, next) = outbox.page(Some(&agent("bob")), in_anns.as_ref(), 6, T0);
    assert_eq!((ids(bobs), next), (all[6..].to_vec(), None));
    assert_eq!(outbox.page(Some(&ann()), in_bobs.as_ref(), 6, T0).0, []);

    for is_last in [false, false, true] {
        let (page, next) = outbox.page(None, after.as_ref(), 4, T0);
        assert_eq!(next.is_none(), is_last);
        assert!(outbox.ack_as_operator(page[3].notice().id()));
        paged.extend(ids(page));
        after = next.map(|next| next.to_string().parse::<Cursor>().unwrap());
    }
    assert_eq!(paged, all);
    for text in ["", "7", "若兰", &format!("{}00", in_anns.unwrap())] {
        assert!(text.parse::<Cursor>().is_err(), "{text}");
    }
}

#[test]
fn what_has_expired_is_gone_while_the_timers_are_behind() {
    let (mut outbox, now) = (Outbox::default(), T0 + 24 * HOUR);
    for n in 0..100 {
        outbox.raise(notice(&agent("bob"), Low, n), T0);
    }
    for n in 0..199 {
        outbox.raise(notice(&ann(), Medium, n), T0);
    }
    let live = notice(&ann(), Low, "live");
    outbox.raise(live.clone(), T0 + HOUR);

    outbox.raise(high("new"), now);
    assert!(
        drops(&mut outbox)
            .iter()
            .all(|it| it.1 == DropRule::Expired)
    );
    assert_eq!(outbox.page(None, None, 1000, now).0.len(), 2);
    let claimed = outbox.claim(&routes(), now);
    let claimed: Vec<_> = claimed.iter().flat_map(|it| it.notices()).collect();
    assert_eq!(claimed, [&high("new"), &live]);
    assert_eq!(outbox.poll_timeout(), Some(now));
}

#[test]
fn long_jobs_are_finished_in_batches() {
    let (stored, routes) = (Stored::default(), routes());
    let finish = |now: Timestamp| {
        while stored.open().is_ahead_of(now)
            || stored.open().poll_timeout().is_some_and(|at| at <= now)
        {
            stored.open().handle_timeout(now);
        }
    };
    for n in 0..50 {
        stored.open().raise(notice(&agent("bob"), Low, n), T0);
        stored.open().raise(high(n), T0);
    }

    for (now, left) in [(T0 + 30 * HOUR, 0), (T0, 50)] {
        finish(now);
        assert_eq!(stored.open().poll(&agent("bob")).count(), left);
    }

    let mut outbox = stored.open();
    let send_all = |outbox: &mut Outbox, outcome| {
        while outbox.next_claim(&routes).is_some() {
            for delivery in outbox.claim(&routes, T0) {
                outbox.report(&delivery, &outcome, T0);
            }
        }
    };
    send_all(&mut outbox, Err(Failure::permanent("refused")));
    let is_parked = |held: &Held| held.status() == Status::Parked;
    assert_eq!(outbox.poll(&ann()).filter(is_parked).count(), 50);
    stored.open().resume(&routes);
    send_all(&mut outbox, ACK);
    assert_eq!(outbox.poll(&ann()).count(), 0);

    for n in 0..50 {
        outbox.tell_peer(&statement(n), &agent("cy"), &Config::default(), T0);
    }
    let backlogs = outbox.backlogs().map(|it| (it.recipient, it.statements));
    assert!(backlogs.eq([(agent("cy"), 50)]));

    while outbox.erase_oldest(|raised_at| raised_at <= T0) {}
    assert_eq!(outbox.undelivered().count(), 50);
}

#[test]
fn notices_whose_last_channel_was_removed_hold_up_no_other() {
    let mut run = Run::of(
        &["chat", "hook"],
        statement(0).to(&ann(), Language::English),
    );
    (1..40).for_each(|n| raise(&mut run.outbox, statement(n), &ann()));
    run.play_up_to(200, |delivery| match delivery.channel() {
        "chat" => ACK,
        _ => down(),
    });
    let (chat_alone, mut outcomes) = (Run::new(&["chat"], High).routes, vec![ACK, down()]);
    let (mut outbox, mut now) = (run.outbox, run.now + HOUR);
    outbox.raise(high(1), now);
    let raised_at = now;
    while !outcomes.is_empty() {
        now = now.max(outbox.next_claim(&chat_alone).unwrap());
        assert!(now.since(raised_at) <= SECOND);
        for delivery in outbox.claim(&chat_alone, now) {
            outbox.report(&delivery, &outcomes.pop().unwrap(), now);
        }
    }
    assert_eq!(outbox.undelivered().count(), 40);
}

#[test]
fn an_erased_instruction_does_not_come_back_with_the_clock() {
    let mut outbox = Outbox::default();
    for n in 0..2 {
        raise(&mut outbox, Draft::design_flaw(&conflict(n)), &ann());
        raise(&mut outbox, Draft::conflict(&conflict(n)), &ann());
    }
    outbox.handle_timeout(T0 + 25 * HOUR);
    outbox.erase_quotes_of(instruction(0));
    outbox.handle_timeout(T0);
    let about = |held: Held| held.notice().data()["conflict_id"].clone();
    assert!(outbox.undelivered().map(about).eq(["cfl_1"; 2]));
    assert!(outbox.conflicts_asked_about().eq(["cfl_1"]));
    outbox.conflict_settled("cfl_1");
    assert_eq!(outbox.conflicts_asked_about().count(), 0);
}

#[test]
fn a_session_streams_a_long_queue_once_and_puts_news_first() {
    let (mut outbox, mut session) = (Outbox::default(), Subscribers::default().open(&ann()));
    (0..600).for_each(|n| _ = outbox.raise(high(n), T0));
    let mut frames = session.poll(&outbox, T0);
    outbox.raise(high("news"), T0);
    let second = session.poll(&outbox, T0);
    assert!(second[0].contains("news"));
    frames.extend(second);
    frames.extend((0..20).flat_map(|_| session.poll(&outbox, T0)));
    let count = frames.len();
    frames.sort();
    frames.dedup();
    assert_eq!((count, frames.len()), (601, 601));
}

/// The changes are as 0.1.0 wrote them, for a reminder that was sent and has ended.
#[test]
fn a_reminder_that_an_earlier_release_forgot_leaves_no_row() {
    let (stored, end) = (Stored::default(), T0 + 72 * HOUR);
    let notice = json!(reminder(0).to(&ann(), Language::English));
    let (id, timing) = (&notice["id"], &notice["reminder"]);
    for change in [
        json!({"remind": {"id": id, "timing": timing, "unsent": notice}}),
        json!({"remind": {"id": id, "timing": timing, "unsent": null}}),
        json!({"forget": {"id": id}}),
    ] {
        stored.open().apply(serde_json::from_value(change).unwrap());
    }
    let mut outbox = stored.open();
    outbox.handle_timeout(end);
    assert_eq!((outbox.poll_event(), stored.0.bytes()), (None, 0));
}
