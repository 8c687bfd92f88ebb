//! Wording drafts for their recipients, and keeping a reminder's words true.

use std::collections::BTreeSet;
use std::sync::Arc;

use csb_envelope::{Did, Language, Timestamp};

use super::Outbox;
use super::change::Effect;
use super::held::Held;
use crate::draft::Facts;
use crate::wording::Wording;
use crate::{Config, Draft, Naming, Notice};

impl Outbox {
    /// Sets the domain and the aliases by which notices are worded. They are not stored, so set
    /// them on each outbox that is opened, and again when an alias changes.
    pub fn set_naming(&mut self, naming: Naming) {
        self.naming = naming;
    }

    /// The domain and the aliases by which notices are worded.
    pub fn naming(&self) -> &Naming {
        &self.naming
    }

    /// Words `draft` for each of `recipients`, in their language by `config` and with the
    /// [names](Self::set_naming) that they may know, and [raises](Self::raise) it.
    ///
    /// A recipient in another domain is told only the ids in a conflict.
    pub fn tell<'d>(
        &mut self,
        draft: &Draft,
        recipients: impl IntoIterator<Item = &'d Did>,
        config: &Config,
        now: Timestamp,
    ) {
        for recipient in recipients {
            self.raise(self.word(draft, recipient, config, now), now);
        }
    }

    /// Makes `reminders`, each a [`Draft::trust_reminder`] with its recipient, the only ones of
    /// their kind. Call it whenever the domain's own declaration changes.
    ///
    /// An earlier one that is not among them is cancelled, and one that has gone does not go again.
    /// The work grows with the number of these reminders.
    pub fn set_trust_reminders(
        &mut self,
        reminders: &[(Draft, Did)],
        config: &Config,
        now: Timestamp,
    ) {
        let wanted = reminders.iter().map(|(draft, to)| draft.id_for(to));
        let mut missing: BTreeSet<_> = wanted.collect();
        for earlier in self.tables.reminders.of_trust().collect::<Vec<_>>() {
            let (id, delegation) = (earlier.id, None);
            if !missing.remove(&id) {
                self.record(Effect::ForgetCopy { id });
                self.cancel(earlier);
                self.record(Effect::Forget { id, delegation });
            }
        }
        for (draft, recipient) in reminders {
            if missing.contains(&draft.id_for(recipient)) {
                self.tell(draft, [recipient], config, now);
            }
        }
    }

    /// Whether [`set_trust_reminders`](Self::set_trust_reminders) has set one whose trust lasts yet.
    pub fn has_trust_reminders(&self) -> bool {
        self.tables.reminders.of_trust().next().is_some()
    }

    pub(super) fn word(
        &self,
        draft: &Draft,
        recipient: &Did,
        config: &Config,
        now: Timestamp,
    ) -> Notice {
        let wording = self.wording(recipient, config.language_of(recipient), now);
        draft
            .cut_for(recipient, &self.naming, config)
            .worded(&wording)
    }

    /// `held` as it reads at `now`: a reminder says how much time is left then.
    pub fn as_of(&self, held: Held, now: Timestamp) -> Held {
        Held {
            notice: self.reworded(held.notice, now),
            ..held
        }
    }

    pub(super) fn reworded(&self, mut notice: Arc<Notice>, now: Timestamp) -> Arc<Notice> {
        if let Some((facts, commands)) = Facts::of_countdown_in(&notice) {
            let wording = self.wording(&notice.recipient, notice.language, now);
            let text = wording.text(&facts, &commands);
            Arc::make_mut(&mut notice).text = text;
        }
        notice
    }

    fn wording<'a>(&'a self, reader: &'a Did, language: Language, now: Timestamp) -> Wording<'a> {
        Wording {
            reader,
            language,
            naming: &self.naming,
            now,
        }
    }
}
