//! The offline queue (§8.3.1) and reminders (§8.2.1), with no channel at all.

use csb_envelope::{DelegationRef, Language, Timestamp};
use csb_push::Priority::{High, Low, Medium};
use csb_push::{Draft, DropRule, Notice, Outbox, Policy, Priority, Routes};
use serde_json::json;

use crate::fixture::*;

fn fill(outbox: &mut Outbox, priority: Priority, count: usize) -> Vec<Notice> {
    let notices: Vec<_> = (0..count)
        .map(|n| notice(&ann(), priority, format!("{priority} {n}")))
        .collect();
    for notice in &notices {
        assert!(outbox.raise(notice.clone(), T0));
    }
    notices
}

fn grant() -> DelegationRef {
    DelegationRef::new(agent("bob"), "del_1")
}

fn reminder(expires_at: Timestamp) -> Option<Notice> {
    let draft = Draft::expiry_reminder(&grant(), T0, expires_at, &Policy::default())?;
    Some(draft.to(&ann(), Language::English))
}

#[test]
fn notices_wait_to_be_polled_most_urgent_first() {
    let mut outbox = Outbox::default();
    let (low, urgent) = (fill(&mut outbox, Low, 2), fill(&mut outbox, High, 2));
    outbox.raise(notice(&agent("bob"), High, 0), T0);
    assert!(!outbox.raise(low[0].clone(), T0));
    assert_eq!(outbox.claim(&Routes::new(), T0 + HOUR), []);

    let polled: Vec<_> = outbox
        .poll(&ann())
        .map(|held| held.notice().clone())
        .collect();
    assert_eq!(polled, [urgent, low].concat());
    let listed = json!(outbox.undelivered().collect::<Vec<_>>());
    assert_eq!(listed[0]["id"], polled[0].id().to_string());
    assert_eq!(
        (&listed[0]["priority"], &listed[0]["status"]),
        (&json!("high"), &json!("waiting"))
    );
    assert_eq!(listed[4]["recipient"], "did:csb:home:agent:bob");
    assert_eq!(outbox.take_changes(), []);
}

#[test]
fn only_the_recipient_or_the_operator_acks() {
    let mut outbox = Outbox::default();
    let notices = fill(&mut outbox, High, 2);
    assert!(!outbox.ack(notices[0].id(), &agent("bob")));
    assert!(outbox.ack(notices[0].id(), &ann()));
    assert!(!outbox.ack(notices[0].id(), &ann()));
    assert!(outbox.ack_as_operator(notices[1].id()));
    assert_eq!(
        (outbox.undelivered().count(), events(&mut outbox).len()),
        (0, 2)
    );
}

#[test]
fn a_full_queue_evicts_the_oldest_low_then_medium_and_never_for_less() {
    let mut outbox = Outbox::default();
    let (medium, low) = (fill(&mut outbox, Medium, 198), fill(&mut outbox, Low, 2));
    assert_eq!(drops(&mut outbox), []);
    let late = [Low, Medium, High, Low, Medium, High]
        .into_iter()
        .enumerate();
    let late: Vec<_> = late
        .map(|(n, priority)| notice(&ann(), priority, n))
        .collect();
    for notice in &late {
        outbox.raise(notice.clone(), T0);
        assert_eq!(outbox.poll(&ann()).count(), 200);
    }
    let evicted = |notice: &Notice| (notice.id(), DropRule::Evicted);
    assert_eq!(
        drops(&mut outbox),
        [
            evicted(&low[0]),
            evicted(&low[1]),
            evicted(&late[0]),
            (late[3].id(), DropRule::QueueFull),
            evicted(&medium[0]),
            evicted(&medium[1])
        ]
    );
    outbox.raise(notice(&agent("bob"), Low, 0), T0);
    assert_eq!(drops(&mut outbox), []);
}

#[test]
fn high_is_never_evicted_or_expired() {
    let mut outbox = Outbox::default();
    fill(&mut outbox, High, 250);
    let medium = fill(&mut outbox, Medium, 1);
    outbox.handle_timeout(Timestamp::MAX);
    assert_eq!(drops(&mut outbox), [(medium[0].id(), DropRule::QueueFull)]);
    assert_eq!(
        (outbox.undelivered().count(), outbox.poll_timeout()),
        (250, None)
    );
}

#[test]
fn the_rest_expire_after_a_day() {
    let mut outbox = Outbox::default();
    fill(&mut outbox, Medium, 1);
    fill(&mut outbox, Low, 1);
    assert_eq!(outbox.poll_timeout(), Some(T0 + 24 * HOUR));
    outbox.handle_timeout(T0 + 24 * HOUR - MS);
    assert_eq!(drops(&mut outbox), []);
    outbox.handle_timeout(T0 + 24 * HOUR);
    let rules: Vec<_> = drops(&mut outbox)
        .into_iter()
        .map(|(_, rule)| rule)
        .collect();
    assert_eq!(rules, [DropRule::Expired; 2]);
}

#[test]
fn a_reminder_goes_once_a_day_before_the_end_of_a_long_grant() {
    let notice = reminder(T0 + 72 * HOUR).unwrap();
    let mut outbox = Outbox::default();
    assert!(outbox.raise(notice.clone(), T0));
    assert_eq!(
        (outbox.undelivered().count(), outbox.poll_timeout()),
        (0, Some(T0 + 48 * HOUR))
    );
    outbox.handle_timeout(T0 + 48 * HOUR);
    assert!(outbox.ack(notice.id(), &ann()));
    assert!(!outbox.raise(notice.clone(), T0 + 49 * HOUR));
    outbox.handle_timeout(T0 + 72 * HOUR);
    assert!(!outbox.raise(notice, T0 + 72 * HOUR));
    assert_eq!(outbox.snapshot().count(), 1, "the clock's reading");
}

#[test]
fn a_shorter_grant_is_reminded_of_late_in_its_life() {
    assert_eq!(reminder(T0 + HOUR - MS), None);
    for (lifetime, left, said) in [
        (HOUR, 15 * MINUTE, "15min"),
        (24 * HOUR, 6 * HOUR, "6h"),
        (24 * HOUR + MINUTE, 6 * HOUR + MINUTE, "6h 1min"),
        (30 * HOUR, 12 * HOUR, "12h"),
        (42 * HOUR, 24 * HOUR, "24h"),
    ] {
        let (mut outbox, due) = (Outbox::default(), T0 + lifetime - left);
        outbox.raise(reminder(T0 + lifetime).unwrap(), T0);
        assert_eq!(outbox.poll_timeout(), Some(due));
        outbox.handle_timeout(due);
        let held = outbox.poll(&ann()).next().unwrap();
        assert!(
            held.notice()
                .text()
                .contains(&format!("expires in {said},"))
        );
    }
}

#[test]
fn a_reminder_says_the_time_that_is_left_when_it_is_read_or_sent() {
    let mut outbox = Outbox::default();
    outbox.raise(reminder(T0 + 24 * HOUR).unwrap(), T0);
    let says = |text: &str, left: &str| assert!(text.contains(&format!(" in {left},")), "{text}");
    outbox.handle_timeout(T0 + 20 * HOUR);
    says(outbox.poll(&ann()).next().unwrap().notice().text(), "4h");
    let (page, _) = outbox.page(None, None, 1, T0 + 21 * HOUR);
    says(page[0].notice().text(), "3h");
    let mut session = csb_push::Subscribers::default().open(&ann());
    says(&session.poll(&outbox, T0 + 22 * HOUR)[0], "2h");
    let mut routes = Routes::new();
    routes.add(&ann(), "hook", csb_push::ChannelTerms::batch());
    says(
        &outbox.claim(&routes, T0 + 23 * HOUR)[0].messages()[0],
        "1h",
    );
}

#[test]
fn a_queued_conflict_is_still_told_once_it_is_settled() {
    let mut outbox = Outbox::default();
    let draft = Draft::conflict_queued(&csb_push::Conflict::new("conflict_1", []), None);
    outbox.raise(draft.to(&ann(), Language::English), T0);
    outbox.conflict_settled("conflict_1");
    assert_eq!(drops(&mut outbox), []);
    assert!(outbox.held(draft.id_for(&ann())).is_some());
}

#[test]
fn a_reminder_is_cancelled_when_its_grant_ends() {
    let notice = reminder(T0 + 72 * HOUR).unwrap();
    // Before it is due, and once it is queued; by revocation, and by the grant's own expiry.
    for (raised, revoked) in [(0, true), (60, true), (0, false), (60, false)] {
        let mut outbox = Outbox::default();
        outbox.raise(notice.clone(), T0 + raised * HOUR);
        assert_eq!(outbox.undelivered().count(), usize::from(raised > 0));
        outbox.cancel_reminders(&DelegationRef::new(agent("cy"), "del_1"));
        assert_eq!(drops(&mut outbox), []);
        if revoked {
            outbox.cancel_reminders(&grant());
            assert!(!outbox.raise(notice.clone(), T0 + 61 * HOUR));
        } else {
            outbox.handle_timeout(T0 + 72 * HOUR);
        }
        assert_eq!(drops(&mut outbox), [(notice.id(), DropRule::Cancelled)]);
        assert_eq!(outbox.undelivered().count(), 0);
    }
}

#[test]
fn a_key_in_grace_is_reminded_of_daily() {
    let mut outbox = Outbox::default();
    let raised = (0..200).filter(|&hour| {
        let now = T0 + hour * HOUR;
        let draft = Draft::key_rotation_reminder(&ann(), "k_001", T0 + 168 * HOUR, now);
        outbox.raise(draft.to(&ann(), Language::English), now)
    });
    assert_eq!(raised.collect::<Vec<_>>(), [0, 24, 48, 72, 96, 120, 144]);
}
