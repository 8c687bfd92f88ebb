use std::sync::Arc;

use csb_envelope::{DelegationRef, Did, Language, Timestamp};
use csb_table::Part;
use serde::{Deserialize, Serialize};

use super::numbered::Numbered;
use super::timers::{Timer, Timers};
use super::{Edit, Shared};
use crate::notice::Reminder;
use crate::outbox::change::Effect;
use crate::{Draft, Kind, NoticeId, Priority};

/// A grant's reminders are neighbours, so one index serves to find one and to cancel all.
type ReminderKey = (Option<DelegationRef>, NoticeId);

/// Each reminder until its end, with its notice until that is due.
#[derive(Clone, Debug)]
pub(in crate::outbox) struct Reminders(Numbered<ReminderKey, Remembered>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::outbox) struct Remembered {
    pub(in crate::outbox) id: NoticeId,
    pub(in crate::outbox) timing: Reminder,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unsent: Option<Unsent>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Unsent {
    /// A grant's reminder. There is one for each grant, so its text is written only when it is due.
    Expiry(Did, Language, Priority),
    Whole(Shared),
}

impl Remembered {
    /// The notice, unless it has been released or cancelled.
    pub(in crate::outbox) fn unsent(&self) -> Option<Shared> {
        match self.unsent.as_ref()? {
            Unsent::Whole(notice) => Some(notice.clone()),
            Unsent::Expiry(recipient, language, priority) => {
                let Reminder { from, until, .. } = self.timing;
                let draft = Draft::expiry_between(self.timing.delegation.as_ref()?, from, until);
                let mut notice = draft.with_priority(*priority).to(recipient, *language);
                notice.id = self.id;
                Some(Arc::new(notice))
            }
        }
    }

    fn next_due(&self) -> Timestamp {
        match self.unsent {
            Some(_) => self.timing.from,
            None => self.timing.until,
        }
    }
}

impl Reminders {
    pub(super) fn open(part: Part<'_>) -> Self {
        Self(Numbered::open(part, 30, 31))
    }

    pub(in crate::outbox) fn contains(&self, id: NoticeId, timing: &Reminder) -> bool {
        self.0.numbers.contains(&(timing.delegation.clone(), id))
    }

    pub(in crate::outbox) fn at(&self, number: u64) -> Option<Remembered> {
        self.0.rows.get(&number)
    }

    pub(in crate::outbox) fn of_delegation(&self, delegation: &DelegationRef) -> Vec<Remembered> {
        let key = |id| (Some(delegation.clone()), id);
        let numbers = (self.0.numbers).range(key(NoticeId::MIN)..=key(NoticeId::MAX));
        numbers.filter_map(|(_, number)| self.at(number)).collect()
    }

    /// They lie among the few reminders of keys, since neither kind names a grant.
    pub(in crate::outbox) fn of_trust(&self) -> impl Iterator<Item = Remembered> {
        let numbers = (self.0.numbers).range((None, NoticeId::MIN)..=(None, NoticeId::MAX));
        let rows = numbers.filter_map(|(_, number)| self.at(number));
        rows.filter(|row| row.timing.trust)
    }

    pub(super) fn insert(
        &mut self,
        id: NoticeId,
        timing: Reminder,
        unsent: Option<Shared>,
        timers: &mut Timers,
    ) {
        let unsent = unsent.map(|notice| match (notice.kind, &timing.delegation) {
            (Kind::ExpiryReminder, Some(_)) if !notice.data.contains_key("commands") => {
                Unsent::Expiry(notice.recipient.clone(), notice.language, notice.priority)
            }
            _ => Unsent::Whole(notice),
        });
        let key = (timing.delegation.clone(), id);
        let row = Remembered { id, timing, unsent };
        let due = row.next_due();
        let (number, replaced) = self.0.insert(key, row);
        if let Some(replaced) = replaced {
            timers.edit(Edit::Remove, replaced.next_due(), Timer::Reminder(number));
        }
        timers.edit(Edit::Add, due, Timer::Reminder(number));
    }

    pub(super) fn remove(&mut self, key: &ReminderKey, timers: &mut Timers) {
        if let Some((number, row)) = self.0.take(key) {
            timers.edit(Edit::Remove, row.next_due(), Timer::Reminder(number));
        }
    }

    pub(super) fn snapshot(&self) -> impl Iterator<Item = Effect> {
        self.0.rows.iter().map(|(_, row)| Effect::Remind {
            unsent: row.unsent(),
            id: row.id,
            timing: row.timing,
        })
    }
}
