//! Which notice goes on which channel, and when (§8.1.2, §8.1.3).

use std::time::Duration;

use csb_envelope::{Did, Timestamp};

use super::Outbox;
use super::change::{Effect, Lease};
use super::held::{Held, Progress, Stage};
use crate::route::Route;
use crate::{Delivery, Kind, Notice, Priority, Routes, text};

/// How many HIGH deliveries one recipient may have under way on one channel. The other priorities
/// have one each. This bounds the threads that a slow recipient can hold.
const HIGH_AT_ONCE: usize = 8;

/// How long a HIGH notice waits for a busy channel before it takes the next.
const HIGH_PATIENCE: Duration = Duration::from_millis(500);

impl Outbox {
    /// When [`claim`](Self::claim) next has something to return, unless a report comes first.
    pub fn next_claim(&self, routes: &Routes) -> Option<Timestamp> {
        lanes(routes)
            .filter_map(|(recipient, priority, routes)| {
                Lane::new(self, recipient, priority, routes)?.next_time()
            })
            .min()
    }

    /// Runs the timers, then leases everything that is due and that its channel has room for,
    /// most urgent first.
    ///
    /// Nobody else can claim these notices until they are [reported](Self::report) or the lease
    /// runs out. Make the changes durable before sending.
    pub fn claim(&mut self, routes: &Routes, now: Timestamp) -> Vec<Delivery> {
        self.handle_timeout(now);
        let mut deliveries = Vec::new();
        for (recipient, priority, routes) in lanes(routes) {
            while let Some((route, notices)) =
                Lane::new(self, recipient, priority, routes).and_then(|lane| lane.due(now))
            {
                let rated = !route.terms.rates.is_empty();
                let len = notices.first().map_or(0, text::paragraph_len);
                let lease = Lease {
                    recipient: recipient.clone(),
                    priority,
                    until: self.lease_end(now),
                    cost: if rated { route.terms.cost(len) } else { 0 },
                    channels: routes.iter().map(|route| route.channel.clone()).collect(),
                };
                deliveries.push(self.lease(route, notices, lease, now));
            }
        }
        deliveries
    }

    /// Extends the lease of a delivery that is still under way. Does nothing once it has ended.
    pub fn renew(&mut self, delivery: &Delivery, now: Timestamp) {
        if let Some(lease) = self
            .tables
            .lease(&delivery.channel, delivery.lease)
            .cloned()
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
        let (number, recipient) = (self.tables.next_lease, lease.recipient.clone());
        self.record(Effect::Lease {
            channel: route.channel.clone(),
            number,
            lease,
        });
        for id in notices.iter().map(Notice::id) {
            if let Some(held) = self.held(id) {
                let progress = Progress {
                    stage: Stage::Leased(number),
                    ..held.progress.clone()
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
        let usage = self.tables.channels.get(&route.channel);
        let oldest = usage.and_then(|usage| usage.spent.keys().next());
        if oldest.is_some_and(|(at, _)| *at < before) {
            let channel = route.channel.clone();
            self.record(Effect::ForgetSpending { channel, before });
        }
    }
}

fn lanes(routes: &Routes) -> impl Iterator<Item = (&Did, Priority, &[Route])> {
    Priority::URGENT_FIRST.into_iter().flat_map(|priority| {
        let recipients = routes.0.iter();
        recipients.map(move |(recipient, routes)| (recipient, priority, routes.as_slice()))
    })
}

/// One recipient's waiting notices of one priority. Lanes share nothing but channels' rates.
struct Lane<'o, 'r> {
    outbox: &'o Outbox,
    recipient: &'r Did,
    priority: Priority,
    /// The priority's own tier first, each with when it has room for one message.
    routes: Vec<(&'r Route, Option<Timestamp>)>,
    /// No channel has room before this.
    floor: Timestamp,
}

impl<'o, 'r> Lane<'o, 'r> {
    /// `None` if nothing waits, or nothing can go until a report comes.
    fn new(
        outbox: &'o Outbox,
        recipient: &'r Did,
        priority: Priority,
        routes: &'r [Route],
    ) -> Option<Self> {
        outbox.tables.waiting(recipient, priority).next()?;
        let mut lane = Self {
            outbox,
            recipient,
            priority,
            routes: Vec::new(),
            floor: Timestamp::default(),
        };
        lane.routes = routes
            .iter()
            .map(|route| (route, lane.room_at(route, 1)))
            .collect();
        lane.routes
            .sort_by_key(|(route, _)| route.terms.real_time != (priority == Priority::High));
        lane.floor = lane.routes.iter().filter_map(|(_, room)| *room).min()?;
        Some(lane)
    }

    fn next_time(&self) -> Option<Timestamp> {
        let mut soonest: Option<Timestamp> = None;
        for held in self.waiting() {
            if soonest.is_some_and(|at| at <= self.floor.max(held.progress.not_before)) {
                break;
            }
            soonest = self.chances(held).map(|(_, at)| at).chain(soonest).min();
        }
        soonest
    }

    /// The first notice that is due, with those that can share its message.
    fn due(&self, now: Timestamp) -> Option<(&'r Route, Vec<Notice>)> {
        if self.floor > now {
            return None;
        }
        let ready = || {
            self.waiting()
                .take_while(|held| held.progress.not_before <= now)
        };
        let choice = |held| {
            self.chances(held)
                .find(|(_, at)| *at <= now)
                .map(|(route, _)| route)
        };
        let (first, route) = ready().find_map(|held| Some((held, choice(held)?)))?;

        let mut len = text::paragraph_len(&first.notice);
        let company = ready()
            .filter(|held| held.place != first.place)
            .filter(|held| {
                // A notice whose own wait is not over still joins a message on its first choice.
                let own = choice(held).or_else(|| self.candidates(held).next().map(|(own, _)| own));
                own.is_some_and(|own| own.channel == route.channel)
            })
            .take(route.terms.max_notices.saturating_sub(1))
            .take_while(|held| {
                len += text::GAP.len() + text::paragraph_len(&held.notice);
                len <= route.terms.max_bytes
            });
        let notices = [first].into_iter().chain(company);
        Some((route, notices.map(|held| held.notice.clone()).collect()))
    }

    fn waiting(&self) -> impl Iterator<Item = &'o Held> {
        self.outbox.tables.waiting(self.recipient, self.priority)
    }

    /// The channels that `held` has yet to try in this attempt, in order.
    fn candidates(&self, held: &Held) -> impl Iterator<Item = (&'r Route, Option<Timestamp>)> {
        let Progress { tried, closed, .. } = &held.progress;
        let is_conflict = held.notice.kind == Kind::Conflict;
        let group = move |last: bool| {
            let routes = self.routes.iter().copied();
            routes
                .filter(move |(route, _)| (is_conflict && route.is_fallback_for_conflicts) == last)
        };
        let open = group(false)
            .chain(group(true))
            .filter(|(route, _)| !closed.contains(&route.channel));
        // The operator may have removed the untried channels since the last try.
        let again = open
            .clone()
            .all(|(route, _)| tried.contains(&route.channel));
        open.filter(move |(route, _)| again || !tried.contains(&route.channel))
    }

    /// When `held` may go on each of its candidates.
    fn chances(&self, held: &Held) -> impl Iterator<Item = (&'r Route, Timestamp)> {
        let not_before = held.progress.not_before;
        let wait = match self.candidates(held).next() {
            Some((route, _)) if not_before == Timestamp::default() => self.gathering(route),
            _ => Duration::ZERO,
        };
        let start = not_before.max(held.raised_at + wait);
        let first_choice = if wait.is_zero() { not_before } else { start };
        let other_choices = start
            + match self.priority {
                Priority::High => HIGH_PATIENCE,
                _ => self.outbox.policy.medium_wait,
            };
        self.candidates(held)
            .enumerate()
            .filter_map(move |(rank, (route, room))| {
                let room = match route.terms.cost(text::paragraph_len(&held.notice)) {
                    1 => room,
                    cost => self.room_at(route, cost),
                };
                let ready = if rank == 0 {
                    first_choice
                } else {
                    other_choices
                };
                Some((route, room?.max(ready)))
            })
    }

    /// How long a new notice waits for company. It has no reason to where it would go alone.
    fn gathering(&self, route: &Route) -> Duration {
        let policy = &self.outbox.policy;
        match self.priority {
            Priority::Low if route.terms.daily => policy.digest_wait,
            Priority::Low if route.terms.max_notices > 1 => policy.low_wait,
            Priority::Medium if route.terms.max_notices > 1 => policy.medium_wait,
            _ => Duration::ZERO,
        }
    }

    /// When `route` has room for `cost` messages. `None` if a delivery must finish first.
    ///
    /// A message counts from its claim until a whole period after its report, so the service sees
    /// no more than the rate whenever in between it arrived.
    fn room_at(&self, route: &Route, cost: usize) -> Option<Timestamp> {
        let Some(usage) = self.outbox.tables.channels.get(&route.channel) else {
            return Some(Timestamp::default());
        };
        let urgent = self.priority == Priority::High;
        let own =
            |lease: &&Lease| lease.recipient == *self.recipient && lease.priority == self.priority;
        if usage.leases.values().filter(own).count() >= if urgent { HIGH_AT_ONCE } else { 1 } {
            return None;
        }
        let under_way: usize = usage.leases.values().map(|lease| lease.cost).sum();
        let mut room_at = usage.paused_until;
        for &(rate, period) in &route.terms.rates {
            // A fifth of each rate is kept for HIGH notices.
            let rate = if urgent { rate } else { rate - rate / 5 };
            let mut left = rate.saturating_sub(cost).checked_sub(under_way)?;
            for (&(at, _), &spent) in usage.spent.iter().rev() {
                let Some(rest) = left.checked_sub(spent) else {
                    room_at = room_at.max(at + period);
                    break;
                };
                left = rest;
            }
        }
        Some(room_at)
    }
}
