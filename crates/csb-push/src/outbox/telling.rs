//! Wording drafts for their recipients, and keeping a reminder's words true.

use std::collections::BTreeMap;
use std::sync::Arc;

use csb_envelope::{Did, Language, Timestamp};

use super::Outbox;
use super::change::{Effect, TimedOut};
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
    /// Trusts that end at the same moment share one reminder. An earlier reminder of that moment
    /// takes the new domains and commands wherever it waits, and does not go again if it has gone.
    /// Any other is cancelled. The work grows with the number of these reminders.
    pub fn set_trust_reminders(
        &mut self,
        reminders: &[(Draft, Did)],
        config: &Config,
        now: Timestamp,
    ) {
        let mut wanted = BTreeMap::<_, (Draft, _)>::new();
        for (draft, recipient) in reminders {
            (wanted.entry(draft.id_for(recipient)))
                .and_modify(|(shared, _)| shared.join_trust(draft))
                .or_insert_with(|| (draft.clone(), recipient));
        }
        for earlier in self.tables.reminders.of_trust().collect::<Vec<_>>() {
            let (id, delegation) = (earlier.id, None);
            if !wanted.contains_key(&id) {
                self.record(Effect::ForgetCopy { id });
                self.cancel(earlier);
                self.record(Effect::Forget { id, delegation });
            } else if earlier.unsent().is_some() {
                // It is raised afresh below, since its time may have changed too.
                self.record(Effect::Forget { id, delegation });
            } else if let Some((draft, recipient)) = wanted.remove(&id) {
                self.revise(&self.word(&draft, recipient, config, now));
            }
        }
        for (draft, recipient) in wanted.into_values() {
            self.tell(&draft, [recipient], config, now);
        }
    }

    /// Gives the words and data of `latest` to the notice of its id, in the queue and among the
    /// copies. That notice keeps its place and its tries.
    fn revise(&mut self, latest: &Notice) {
        let id = latest.id();
        let revised = |earlier: &Notice| {
            (earlier.data != latest.data).then(|| {
                Arc::new(Notice {
                    priority: earlier.priority,
                    reminder: earlier.reminder.clone(),
                    ..latest.clone()
                })
            })
        };
        if let Some(copy) = self.tables.copies.get(id)
            && let Some(notice) = revised(&copy.notice)
        {
            self.record(Effect::KeepCopy(Box::new(TimedOut { notice, ..copy })));
        }
        if let Some(held) = self.held(id)
            && let Some(notice) = revised(&held.notice)
        {
            self.record(Effect::Hold {
                notice,
                place: held.place,
                raised_at: held.raised_at,
                expires_at: held.expires_at,
            });
            let progress = held.progress;
            self.record(Effect::Progress { id, progress });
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
        let wording = Wording {
            console: config.console_of(recipient),
            ..self.wording(recipient, config.language_of(recipient), now)
        };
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
            console: None,
            now,
        }
    }
}
