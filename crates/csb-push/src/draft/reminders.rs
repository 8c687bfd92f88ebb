//! The notices that warn of an end: a grant's, a trust's or a key's.

use std::time::Duration;

use csb_envelope::json::Value;
use csb_envelope::{DelegationRef, Did, Domain, Timestamp};

use super::{Draft, Facts, MAX_LISTED};
use crate::notice::Reminder;
use crate::{Command, Kind, Notice, Policy, Priority};

const DAY: Duration = Duration::from_secs(86_400);

impl Draft {
    /// MEDIUM, for the holder and the Origin: a grant will expire (§8.2.1). It carries ids only.
    ///
    /// The outbox holds the notice back until [its time](Policy::reminder_at), and sends it once
    /// however often it is raised. `None` for a grant that is too short for a reminder.
    pub fn expiry_reminder(
        delegation: &DelegationRef,
        issued_at: Timestamp,
        expires_at: Timestamp,
        policy: &Policy,
    ) -> Option<Self> {
        let from = policy.reminder_at(issued_at, expires_at)?;
        Some(Self::expiry_between(delegation, from, expires_at))
    }

    /// MEDIUM, for the Origin who declared it: the trust in `domains` will expire.
    ///
    /// It is timed as a grant's reminder is, and is `None` likewise or if there is no domain. Give
    /// it to [`Outbox::set_trust_reminders`](crate::Outbox::set_trust_reminders). Its id depends
    /// on `expires_at` alone, so it stays the same reminder while its domains and commands change.
    pub fn trust_reminder(
        domains: impl IntoIterator<Item = Domain>,
        declared_at: Timestamp,
        expires_at: Timestamp,
        policy: &Policy,
    ) -> Option<Self> {
        let from = policy.reminder_at(declared_at, expires_at)?;
        let mut domains = Vec::from_iter(domains);
        let cause = expires_at.to_string();
        let more = domains.len().saturating_sub(MAX_LISTED);
        domains.truncate(MAX_LISTED);
        let (is_empty, at) = (domains.is_empty(), expires_at);
        let facts = Facts::TrustEnds { domains, more, at };
        (!is_empty).then(|| Self {
            reminder: Some(Reminder {
                trust: true,
                ..Reminder::between(from, expires_at)
            }),
            ..Self::new(Kind::TrustReminder, Priority::Medium, cause, facts)
        })
    }

    /// MEDIUM, for a key's owner: it is in its grace period (§6.4.2).
    ///
    /// However often it is raised, the outbox sends one for each day that is left.
    pub fn key_rotation_reminder(
        owner: &Did,
        kid: &str,
        ends_at: Timestamp,
        now: Timestamp,
    ) -> Self {
        let days_left = ends_at.since(now).as_millis().div_ceil(DAY.as_millis());
        let cause = format!("{owner}\0{days_left}\0{kid}");
        let facts = Facts::KeyEnds {
            owner: owner.clone(),
            kid: kid.into(),
            at: ends_at,
        };
        Self {
            reminder: Some(Reminder::between(now, ends_at)),
            ..Self::new(Kind::KeyRotationReminder, Priority::Medium, cause, facts)
        }
    }

    /// Adds the domains and commands of `other`, a reminder of trust that ends at the same moment.
    /// The whole is due when the earlier of the two is.
    pub(crate) fn join_trust(&mut self, other: &Self) {
        if let Facts::TrustEnds { domains, more, .. } = &mut self.facts
            && let Facts::TrustEnds {
                domains: added,
                more: unlisted,
                ..
            } = &other.facts
        {
            domains.extend(added.iter().cloned());
            *more += unlisted + domains.len().saturating_sub(MAX_LISTED);
            domains.truncate(MAX_LISTED);
        }
        self.commands.extend(other.commands.iter().cloned());
        self.commands.truncate(MAX_LISTED);
        if let (Some(own), Some(other)) = (&mut self.reminder, &other.reminder) {
            own.from = own.from.min(other.from);
        }
    }

    /// The reminder of a grant's end, which is due at `from`.
    pub(crate) fn expiry_between(
        delegation: &DelegationRef,
        from: Timestamp,
        expires_at: Timestamp,
    ) -> Self {
        let cause = format!("{}\0{expires_at}\0{}", delegation.issuer(), delegation.id());
        let facts = Facts::GrantEnds {
            delegation: delegation.clone(),
            at: expires_at,
        };
        Self {
            reminder: Some(Reminder {
                delegation: Some(delegation.clone()),
                ..Reminder::between(from, expires_at)
            }),
            ..Self::new(Kind::ExpiryReminder, Priority::Medium, cause, facts)
        }
    }
}

impl Facts {
    /// What `notice` was made from, if its text says how much time is left.
    pub(crate) fn of_countdown_in(notice: &Notice) -> Option<(Self, Vec<Command>)> {
        let timing = notice.reminder.as_ref()?;
        let texts = |name| {
            let items = notice.data.get(name).and_then(Value::as_array);
            items.into_iter().flatten().filter_map(Value::as_str)
        };
        let facts = match notice.kind {
            Kind::ExpiryReminder => Self::GrantEnds {
                delegation: timing.delegation.clone()?,
                at: timing.until,
            },
            Kind::TrustReminder => {
                let more = notice.data.get("more_domains").and_then(Value::as_u64);
                Self::TrustEnds {
                    domains: texts("domains").flat_map(str::parse).collect(),
                    more: more.unwrap_or(0).try_into().ok()?,
                    at: timing.until,
                }
            }
            _ => return None,
        };
        Some((facts, texts("commands").map(Command::stored).collect()))
    }
}
