//! Leasing the notices that are due to a dispatcher.

use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use csb_envelope::{Did, Timestamp};

use super::Outbox;
use super::change::{Effect, Lease};
use super::held::{Held, Progress, Stage};
use super::lane::{Lane, Senders};
use crate::route::Route;
use crate::{Delivery, Notice, Priority, Routes};

/// How long a notice that has no open channel stays out of the way of those that have one.
const STRANDED_WAIT: Duration = Duration::from_secs(600);

/// A host that dispatches by itself takes all that is due.
struct Unlimited;

impl Senders for Unlimited {}

impl Outbox {
    /// When [`claim`](Self::claim) next has something to return, unless a report comes first.
    pub fn next_claim(&self, routes: &Routes) -> Option<Timestamp> {
        self.next_claim_for(&Unlimited, routes)
    }

    pub(crate) fn next_claim_for(
        &self,
        senders: &impl Senders,
        routes: &Routes,
    ) -> Option<Timestamp> {
        if self.tables.resumed_to.get().is_some() {
            return Some(Timestamp::default());
        }
        lanes(routes, None)
            .filter_map(|(recipient, priority, routes)| {
                Lane::new(self, senders, recipient, priority, routes)?.next_time()
            })
            .min()
    }

    /// Runs the timers, then leases everything that is due and that its channel has room for,
    /// most urgent first.
    ///
    /// Nobody else can claim these notices until they are [reported](Self::report) or the lease
    /// runs out. Make the changes durable before sending.
    pub fn claim(&mut self, routes: &Routes, now: Timestamp) -> Vec<Delivery> {
        self.claim_for(&mut Unlimited, routes, now)
    }

    pub(crate) fn claim_for(
        &mut self,
        senders: &mut impl Senders,
        routes: &Routes,
        now: Timestamp,
    ) -> Vec<Delivery> {
        self.handle_timeout(now);
        let mut deliveries = Vec::new();
        if self.is_ahead_of(now) {
            // Until the dates are all undone, a new retry's date would look like one of them.
            return deliveries;
        }
        if let Some(reached) = self.tables.resumed_to.get() {
            self.resume_after(Some(reached), routes);
        }
        let last_in_turn = senders.last_in_turn();
        for (recipient, priority, routes) in lanes(routes, last_in_turn.as_ref()) {
            while let Some(lane) = Lane::new(self, senders, recipient, priority, routes) {
                let Some((route, notices)) = lane.due(now) else {
                    self.put_back(lane.stranded(now), now);
                    break;
                };
                let rated = !route.terms.rates.is_empty();
                // Only a notice that goes alone takes several messages.
                let first = notices.first().filter(|_| rated);
                let lease = Lease {
                    recipient: recipient.clone(),
                    priority,
                    until: self.lease_end(now),
                    cost: first.map_or(0, |notice| route.terms.cost(notice)),
                    channels: routes.iter().map(|route| route.channel.clone()).collect(),
                };
                let delivery = self.lease(route, notices, lease, now);
                senders.start(&delivery);
                deliveries.push(delivery);
            }
        }
        deliveries
    }

    /// Extends the lease of a delivery that is still under way. Does nothing once it has ended.
    pub fn renew(&mut self, delivery: &Delivery, now: Timestamp) {
        if let Some(lease) = self
            .tables
            .channels
            .lease(&delivery.channel, delivery.lease)
        {
            self.note_time(now);
            self.record(Effect::Lease {
                channel: delivery.channel.clone(),
                number: delivery.lease,
                lease: Lease {
                    until: self.lease_end(now),
                    ..lease
                },
            });
        }
    }

    fn put_back(&mut self, stranded: Vec<Held>, now: Timestamp) {
        for held in stranded {
            self.note_time(now);
            let id = held.notice.id();
            let progress = Progress {
                not_before: now + STRANDED_WAIT,
                ..held.progress
            };
            self.record(Effect::Progress { id, progress });
        }
    }

    pub(super) fn lease_end(&self, now: Timestamp) -> Timestamp {
        now + self.policy.lease
    }

    fn lease(
        &mut self,
        route: &Route,
        notices: Vec<Notice>,
        lease: Lease,
        now: Timestamp,
    ) -> Delivery {
        self.note_time(now);
        self.forget_spending(route, now);
        let (number, recipient) = (
            self.tables.channels.next_lease.get(),
            lease.recipient.clone(),
        );
        self.record(Effect::Lease {
            channel: route.channel.clone(),
            number,
            lease,
        });
        for id in notices.iter().map(Notice::id) {
            if let Some(held) = self.held(id) {
                let progress = Progress {
                    stage: Stage::Leased(number),
                    ..held.progress
                };
                self.record(Effect::Progress { id, progress });
            }
        }
        Delivery {
            lease: number,
            channel: route.channel.clone(),
            recipient,
            notices,
            claimed_at: now,
            max_bytes: route.terms.max_bytes,
        }
    }

    /// Done here rather than on a timer, so that an idle outbox never writes.
    fn forget_spending(&mut self, route: &Route, now: Timestamp) {
        let longest = route.terms.rates.iter().map(|(_, period)| *period).max();
        let before = now - longest.unwrap_or_default();
        let oldest = self.tables.channels.spent_on(&route.channel).next();
        if oldest.is_some_and(|(at, _)| at < before) {
            let channel = route.channel.clone();
            self.record(Effect::ForgetSpending { channel, before });
        }
    }
}

/// Most urgent first. Within a priority, the recipients after `last` come first.
fn lanes<'r>(
    routes: &'r Routes,
    last: Option<&Did>,
) -> impl Iterator<Item = (&'r Did, Priority, &'r [Route])> {
    Priority::URGENT_FIRST
        .into_iter()
        .flat_map(move |priority| {
            let later = (routes.0).range((last.map_or(Unbounded, Excluded), Unbounded));
            let earlier =
                (routes.0.iter()).take_while(move |(recipient, _)| Some(*recipient) <= last);
            let recipients = later.chain(earlier);
            recipients.map(move |(recipient, routes)| (recipient, priority, routes.as_slice()))
        })
}
