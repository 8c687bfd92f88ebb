use std::time::Duration;

use csb_envelope::Timestamp;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// The numbers that an [`Outbox`](crate::Outbox) works by. The defaults are those of DEL-008.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// The most notices held for one recipient, unless all are HIGH. Default: 200.
    pub capacity: usize,
    /// How long a MEDIUM or LOW notice is held. Default: 24 hours.
    pub keep: Duration,
    /// How often a HIGH notice is retried on a channel before the failure is reported. The tries
    /// go on for as long as the notice matters. Default: 7.
    pub high_retries: u32,
    /// How often a MEDIUM notice is retried on each channel before it is parked. Default: 3.
    pub medium_retries: u32,
    /// The longest wait before the first retry. It doubles with each. Default: 1 second.
    pub backoff_base: Duration,
    /// Where the doubling stops. Default: 10 minutes.
    pub backoff_cap: Duration,
    /// How long a MEDIUM notice waits for others to share a message. Default: 1 minute.
    pub medium_wait: Duration,
    /// The same for a LOW notice, and the wait before its one retry. Default: 25 minutes, so that
    /// both tries fall within the hour.
    pub low_wait: Duration,
    /// How long a LOW notice waits for the daily digest. Default: 23 hours, so that the digest and
    /// its retry come before the notice expires.
    pub digest_wait: Duration,
    /// How long before its end a long grant or trust is [reminded of](Self::reminder_at).
    /// Default: 24 hours.
    pub reminder_lead: Duration,
    /// How long a claim stands without news from its dispatcher. Default: 20 seconds.
    pub lease: Duration,
}

impl Policy {
    /// When to remind of a grant or a trust that lasts from `start` to `end` (§8.2.1).
    ///
    /// That is [`reminder_lead`](Self::reminder_lead) before the end. So that a reminder never comes
    /// with its grant, it also waits for three quarters of the lifetime or of the lead, whichever
    /// is shorter. With the default lead:
    ///
    /// | It lasts | The reminder comes |
    /// |---|---|
    /// | Under 1 hour | Never |
    /// | 1 to 24 hours | When a quarter is left |
    /// | 24 to 42 hours | After 18 hours |
    /// | Longer | 24 hours before the end |
    pub fn reminder_at(&self, start: Timestamp, end: Timestamp) -> Option<Timestamp> {
        let (lifetime, lead) = (end.since(start), self.reminder_lead);
        let earliest = start + lifetime.min(lead) / 4 * 3;
        (lifetime >= HOUR || lifetime > lead).then(|| earliest.max(end - lead))
    }

    /// Equal jitter (A2A-015): half of the doubled base, and `jitter` in 2^32 of the other half.
    pub(crate) fn backoff(&self, attempt: u32, jitter: u32) -> Duration {
        let doubled = self
            .backoff_base
            .saturating_mul(2u32.saturating_pow(attempt));
        let half = doubled.min(self.backoff_cap) / 2;
        half.saturating_add(half.mul_f64(f64::from(jitter) / f64::from(u32::MAX)))
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            capacity: 200,
            keep: 24 * HOUR,
            high_retries: 7,
            medium_retries: 3,
            backoff_base: Duration::from_secs(1),
            backoff_cap: 10 * MINUTE,
            medium_wait: MINUTE,
            low_wait: 25 * MINUTE,
            digest_wait: 23 * HOUR,
            reminder_lead: 24 * HOUR,
            lease: Duration::from_secs(20),
        }
    }
}
