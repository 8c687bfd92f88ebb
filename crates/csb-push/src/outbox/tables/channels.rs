use csb_envelope::Timestamp;
use csb_table::{Part, Single, Table};

use super::Edit;
use super::timers::{Timer, Timers};
use crate::outbox::change::{Effect, Lease};

/// What counts against each channel's limits. The routes and their rates bound its size.
#[derive(Clone, Debug)]
pub(in crate::outbox) struct Usage {
    pub(in crate::outbox) leases: Table<(String, u64), Lease>,
    pub(in crate::outbox) next_lease: Single<u64>,
    /// The cost of each finished lease, by when it finished.
    spent: Table<(String, Timestamp, u64), usize>,
    pub(in crate::outbox) pauses: Table<String, Timestamp>,
}

impl Usage {
    pub(super) fn open(part: Part<'_>) -> Self {
        Self {
            leases: part.table(50),
            next_lease: part.single(51),
            spent: part.table(52),
            pauses: part.table(53),
        }
    }

    pub(in crate::outbox) fn lease(&self, channel: &str, number: u64) -> Option<Lease> {
        self.leases.get(&(channel.into(), number))
    }

    pub(in crate::outbox) fn leases_on(&self, channel: &str) -> impl Iterator<Item = Lease> {
        let range = (channel.into(), 0)..=(channel.into(), u64::MAX);
        self.leases.range(range).map(|(_, lease)| lease)
    }

    /// When each finished lease of `channel` ended, and its cost, oldest first.
    pub(in crate::outbox) fn spent_on(
        &self,
        channel: &str,
    ) -> impl DoubleEndedIterator<Item = (Timestamp, usize)> {
        let from = (channel.into(), Timestamp::default(), 0);
        let rows = (self.spent).range(from..=(channel.into(), Timestamp::MAX, u64::MAX));
        rows.map(|((_, at, _), cost)| (at, cost))
    }

    pub(in crate::outbox) fn paused_until(&self, channel: &str) -> Timestamp {
        self.pauses.get(&channel.into()).unwrap_or_default()
    }

    pub(super) fn set_lease(
        &mut self,
        channel: String,
        number: u64,
        lease: Lease,
        timers: &mut Timers,
    ) {
        self.end_lease(channel.clone(), number, timers);
        if self.next_lease.get() <= number {
            self.next_lease.set(number.saturating_add(1));
        }
        timers.edit(
            Edit::Add,
            lease.until,
            Timer::Lease(channel.clone(), number),
        );
        self.leases.insert((channel, number), lease);
    }

    pub(super) fn end_lease(&mut self, channel: String, number: u64, timers: &mut Timers) {
        let key = (channel, number);
        if let Some(lease) = self.leases.take(&key) {
            timers.edit(Edit::Remove, lease.until, Timer::Lease(key.0, number));
        }
    }

    pub(super) fn spend(&mut self, channel: String, at: Timestamp, number: u64, cost: usize) {
        self.spent.insert((channel, at, number), cost);
    }

    pub(super) fn forget_spending(&mut self, channel: &str, before: Timestamp) {
        let range = (channel.into(), Timestamp::default(), 0)..(channel.into(), before, 0);
        for (key, _) in self.spent.range(range).collect::<Vec<_>>() {
            self.spent.remove(&key);
        }
    }

    /// When the clock goes back, what was sent at a later date counts against its rate from `now`.
    pub(super) fn redate_spending(&mut self, now: Timestamp) {
        let later = self.spent.iter().filter(|((_, at, _), _)| *at > now);
        for (key, cost) in later.collect::<Vec<_>>() {
            self.spent.remove(&key);
            self.spend(key.0, now, key.2, cost);
        }
    }

    pub(super) fn snapshot(&self) -> impl Iterator<Item = Effect> {
        let leases = (self.leases.iter()).map(|((channel, number), lease)| Effect::Lease {
            channel,
            number,
            lease,
        });
        let spent = (self.spent.iter()).map(|((channel, at, number), cost)| Effect::Spend {
            channel,
            at,
            number,
            cost,
        });
        let pauses = (self.pauses.iter()).map(|(channel, until)| Effect::Pause { channel, until });
        let next_lease = Some(self.next_lease.get()).filter(|next| *next > 0);
        (leases.chain(spent).chain(pauses)).chain(next_lease.map(Effect::NextLease))
    }
}
