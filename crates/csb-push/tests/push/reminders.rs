//! A trust's reminder as its declaration changes, and grants' reminders in a full queue.

use csb_envelope::{DelegationRef, Domain, Timestamp};
use csb_push::Priority::{Low, Medium};
use csb_push::{
    ChannelTerms, Command, Config, Draft, DropRule, Failure, Held, Outbox, Policy, Routes, Status,
};
use serde_json::json;

use crate::fixture::*;

fn end() -> Timestamp {
    T0 + 72 * HOUR
}

/// The reminder of trust in `names`, each renewed on `terms`.
fn trust(names: &[&str], declared_at: Timestamp, terms: &str) -> Draft {
    let domain = |name| format!("did:csb:{name}").parse::<Domain>().unwrap();
    let domains = names.iter().map(domain);
    let renewals = (names.iter()).filter_map(|name| Command::new(["renew", name, terms]));
    Draft::trust_reminder(domains, declared_at, end(), &Policy::default())
        .unwrap()
        .with_commands(renewals)
}

fn set(outbox: &mut Outbox, drafts: impl IntoIterator<Item = Draft>, now: Timestamp) {
    let reminders = Vec::from_iter(drafts.into_iter().map(|draft| (draft, ann())));
    outbox.set_trust_reminders(&reminders, &Config::default(), now);
}

#[track_caller]
fn only(outbox: &Outbox) -> Held {
    let mut held = Vec::from_iter(outbox.undelivered());
    assert_eq!(held.len(), 1, "{held:?}");
    held.remove(0)
}

#[test]
fn a_trusts_reminder_gives_the_latest_terms_whenever_they_changed() {
    for changed in [T0 + HOUR, T0 + 50 * HOUR] {
        let mut outbox = Outbox::default().with_journal();
        set(&mut outbox, [trust(&["a"], T0, "wide")], T0);
        outbox.handle_timeout(changed);
        set(&mut outbox, [trust(&["a"], T0, "narrow")], changed);
        // The clock goes back in between, which brings back the outbox's copy.
        for now in [T0 + 51 * HOUR, T0 + 2 * HOUR, T0 + 51 * HOUR] {
            outbox.handle_timeout(now);
            for held in outbox.undelivered() {
                assert!(held.notice().text().ends_with("renew a narrow"), "{held:?}");
                assert_eq!(held.notice().data()["commands"], json!(["renew a narrow"]));
            }
        }
        let mut replica = Outbox::default();
        (outbox.take_changes().into_iter()).for_each(|change| replica.apply(change));
        assert_eq!(only(&replica), only(&outbox));
    }
}

#[test]
fn a_trusts_reminder_does_not_go_again_when_one_of_its_domains_is_renewed() {
    let (mut outbox, now) = (Outbox::default(), T0 + 50 * HOUR);
    set(&mut outbox, [trust(&["a", "b", "c"], T0, "x")], now);
    let mut routes = Routes::new();
    routes.add(&ann(), "hook", ChannelTerms::batch());
    for delivery in outbox.claim(&routes, now) {
        outbox.report(&delivery, &Err(Failure::permanent("refused")), now);
    }

    set(&mut outbox, [trust(&["b", "c"], T0, "x")], now + HOUR);
    let held = only(&outbox);
    assert_eq!((held.status(), held.raised_at()), (Status::Parked, now));
    let domains = json!(["did:csb:b", "did:csb:c"]);
    assert_eq!(held.notice().data()["domains"], domains);

    assert!(outbox.ack(held.notice().id(), &ann()));
    set(&mut outbox, [trust(&["c"], T0, "x")], now + HOUR);
    outbox.handle_timeout(end() - MINUTE);
    assert_eq!(outbox.undelivered().count(), 0);
}

#[test]
fn trusts_that_end_together_share_a_reminder_at_the_earlier_time() {
    let mut outbox = Outbox::default();
    let (late, early) = (trust(&["b"], T0 + 40 * HOUR, "y"), trust(&["a"], T0, "x"));
    set(&mut outbox, [late, early], T0 + 40 * HOUR);
    outbox.handle_timeout(T0 + 48 * HOUR);
    let data = only(&outbox).notice().data().clone();
    assert_eq!(data["domains"], json!(["did:csb:b", "did:csb:a"]));
    assert_eq!(data["commands"], json!(["renew b y", "renew a x"]));
}

#[test]
fn a_grants_reminder_is_the_first_medium_notice_to_go_and_evicts_no_other_kind() {
    let mut policy = Policy::default();
    policy.capacity = 3;
    let (mut outbox, now) = (Outbox::new(policy.clone()), T0 + 50 * HOUR);
    let reminder = |id| {
        let grant = DelegationRef::new(agent("bob"), id);
        let draft = Draft::expiry_reminder(&grant, T0, end(), &policy).unwrap();
        draft.to(&ann(), csb_envelope::Language::English)
    };
    let [first, second, third, fourth] = ["1", "2", "3", "4"].map(reminder);
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|text| notice(&ann(), Medium, text));
    let low = notice(&ann(), Low, "low");
    for notice in [&a, &low, &first, &second, &third, &b, &c, &fourth, &d] {
        outbox.raise(notice.clone(), now);
    }
    assert_eq!(
        drops(&mut outbox),
        [
            (low.id(), DropRule::Evicted),
            (first.id(), DropRule::Evicted),
            (second.id(), DropRule::Evicted),
            (third.id(), DropRule::Evicted),
            (fourth.id(), DropRule::QueueFull),
            (a.id(), DropRule::Evicted),
        ]
    );
}
