//! Sharing a dispatcher's threads, so that routes which hang cannot take them from those that answer.
//!
//! A route is one recipient's use of one channel. Nobody knows that a route hangs until it has been
//! tried, so most of the threads are kept for each route's first try at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use csb_envelope::{Did, Timestamp};

use crate::Delivery;
use crate::outbox::Senders;

const MAX_TRIES: usize = 256;
/// Past this many tries, only a route that answered last time may start one.
const MAX_TRIES_WITH_DOUBTFUL: usize = 192;
/// The most tries that run beside another of their own route.
const MAX_EXTRA_TRIES: usize = 32;
/// The most tries on one route. Its leases allow no more, but a thread can outlive its lease.
const MAX_TRIES_ON_A_ROUTE: usize = 10;
/// The most tries on all the routes that hang. They take turns.
const MAX_HUNG_TRIES: usize = 32;

/// A try that fails after this long has timed out, in effect.
const SLOW: Duration = Duration::from_secs(1);

/// What a route's latest tries say of it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Standing {
    #[default]
    Untried,
    /// Its last try succeeded, or failed at once.
    Answering,
    TimedOutOnce,
    Hung,
}

#[derive(Clone, Copy, Default)]
struct RouteUse {
    standing: Standing,
    tries: usize,
}

/// The tries under way, and what has been learnt of each route.
#[derive(Clone, Default)]
pub(crate) struct Threads {
    routes: BTreeMap<Did, BTreeMap<String, RouteUse>>,
    tries: usize,
    extra_tries: usize,
    hung_tries: usize,
    /// The last recipient to get a try on a route that was not answering.
    last_in_turn: Option<Did>,
}

impl Threads {
    /// Frees the thread of a try that has ended.
    pub(crate) fn finish(&mut self, delivery: &Delivery, has_failed: bool, now: Timestamp) {
        let has_timed_out = has_failed && now.since(delivery.claimed_at()) >= SLOW;
        self.change(delivery, |route| RouteUse {
            tries: route.tries.saturating_sub(1),
            standing: match route.standing {
                _ if !has_timed_out => Standing::Answering,
                Standing::Untried | Standing::Answering => Standing::TimedOutOnce,
                Standing::TimedOutOnce | Standing::Hung => Standing::Hung,
            },
        });
    }

    /// Changes the route of `delivery` and the totals with it, and returns the route's standing.
    fn change(&mut self, delivery: &Delivery, change: impl Fn(RouteUse) -> RouteUse) -> Standing {
        let channels = self.routes.entry(delivery.recipient().clone()).or_default();
        let route = channels.entry(delivery.channel().into()).or_default();
        let (before, after) = (*route, change(*route));
        *route = after;
        self.tries = self.tries + after.tries - before.tries;
        self.extra_tries = self.extra_tries + after.extra_tries() - before.extra_tries();
        self.hung_tries = self.hung_tries + after.hung_tries() - before.hung_tries();
        after.standing
    }
}

impl RouteUse {
    fn extra_tries(self) -> usize {
        self.tries.saturating_sub(1)
    }

    fn hung_tries(self) -> usize {
        usize::from(self.standing == Standing::Hung) * self.tries
    }
}

impl Senders for Threads {
    fn is_free(&self, recipient: &Did, channel: &str) -> bool {
        let route = self.routes.get(recipient).and_then(|own| own.get(channel));
        let RouteUse { standing, tries } = route.copied().unwrap_or_default();
        let max_tries = match standing {
            Standing::Answering => MAX_TRIES,
            _ => MAX_TRIES_WITH_DOUBTFUL,
        };
        self.tries < max_tries
            && match (standing, tries) {
                (Standing::Hung, _) => tries == 0 && self.hung_tries < MAX_HUNG_TRIES,
                (_, 0) => true,
                (Standing::TimedOutOnce, _) => false,
                _ => tries < MAX_TRIES_ON_A_ROUTE && self.extra_tries < MAX_EXTRA_TRIES,
            }
    }

    fn start(&mut self, delivery: &Delivery) {
        let standing = self.change(delivery, |route| RouteUse {
            tries: route.tries + 1,
            ..route
        });
        if standing != Standing::Answering {
            self.last_in_turn = Some(delivery.recipient().clone());
        }
    }

    fn last_in_turn(&self) -> Option<Did> {
        self.last_in_turn.clone()
    }
}
