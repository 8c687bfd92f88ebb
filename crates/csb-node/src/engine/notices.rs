//! Raising notices in the commit of their cause (DEL-008).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use csb_conflict::{Conflict, ConflictKind, ConflictLog, DesignFlaw, Party, Stage, Wording};
use csb_envelope::{Did, InstructionId, Timestamp};
use csb_mem::{EventKind, Reader};
use csb_push::{Draft, DropRule, Event, Kind, Naming, Notice, Privacy, Side};
use csb_sig::{KeyRecord, Token};

use crate::engine::Engine;
use crate::engine::state::State;
use crate::engine::state::delegation::Delegation;
use crate::engine::state::task::{Phase, Task};

mod approvals;
mod commands;

/// How long a stop may stay unconfirmed before the Origin is told, and the least time between two such notices.
const UNCONFIRMED_STOP_PATIENCE: Duration = Duration::from_secs(30);
const UNCONFIRMED_STOP_PERIOD: Duration = Duration::from_secs(600);

impl State {
    /// Gives the outbox the aliases, if they have changed since it last had them.
    pub(super) fn share_aliases(&mut self) {
        let version = Some(self.keys.aliases_version());
        if self.shared_aliases != version {
            let names = self.directory().aliases().collect();
            self.outbox
                .set_naming(Naming::new(self.did.domain(), names));
            self.shared_aliases = version;
        }
    }

    /// Whether the declaration was taken in by a release that set no reminder of its end.
    pub(crate) fn lacks_trust_reminders(&self, now: Timestamp) -> bool {
        !self.outbox.has_trust_reminders() && !self.trust_reminders(now).is_empty()
    }

    /// The reminders of this domain's trust in others, for the Origin who signed it. Domains that
    /// were declared together share one.
    fn trust_reminders(&self, now: Timestamp) -> Vec<(Draft, Did)> {
        let Some(held) = self.trust.declaration(self.trust.local_domain()) else {
            return Vec::new();
        };
        let mut by_dates = BTreeMap::<_, Vec<_>>::new();
        for entry in self.trust.local_entries() {
            let declared_at = (entry.declared_at()).unwrap_or(held.declaration().issued_at());
            if now < entry.expires_at() {
                let dates = (declared_at, entry.expires_at());
                by_dates.entry(dates).or_default().push(entry);
            }
        }
        let reminders = by_dates.into_iter().filter_map(|((start, end), entries)| {
            let domains = entries.iter().map(|entry| entry.domain().clone());
            let renewals = entries
                .iter()
                .filter_map(|entry| commands::renew(entry, start));
            let draft = Draft::trust_reminder(domains, start, end, self.config.notices.policy())?;
            Some((draft.with_commands(renewals), held.signer().owner().clone()))
        });
        reminders.collect()
    }

    /// The Origins to tell that a stop along `chain` has been unconfirmed `since` some time. One dead
    /// agent can leave thousands, so an Origin that has been told is left to look at the list.
    pub(super) fn origins_to_warn(
        &self,
        chain: &[Did],
        since: Timestamp,
        now: Timestamp,
    ) -> Vec<Did> {
        let is_news = |told: Timestamp| told < since && told + UNCONFIRMED_STOP_PERIOD <= now;
        let mut origins = self.origins(now);
        origins.retain(|origin| {
            since + UNCONFIRMED_STOP_PATIENCE <= now
                && Reader::new(origin, &self.did, now).may_read_content(chain)
                && self.jobs.last_told.get(origin).is_none_or(is_news)
        });
        origins
    }

    /// The conflicts that are over, though notices still ask for a vote or a decision on them.
    pub(crate) fn settled_questions(&self) -> BTreeSet<String> {
        let is_open = |id: &str| {
            id.parse()
                .is_ok_and(|id| self.arbiter.conflict(id).is_some())
        };
        let asked = self.outbox.conflicts_asked_about();
        asked.filter(|id| !is_open(id)).collect()
    }
}

impl Engine<'_> {
    pub(crate) fn notify_cross_domain(&mut self, task: &Task) {
        if let Some(sender) = task.sender() {
            let pending = *task.phase() == Phase::AwaitingMapping;
            let privacy = self.privacy(task.private);
            let mut draft = Draft::cross_domain_request(
                task.id,
                sender,
                &task.scopes,
                task.level,
                pending,
                privacy,
            );
            if pending {
                let open = match privacy {
                    Privacy::Public => self.state.unconfirmed(task, self.now),
                    Privacy::Private => Vec::new(),
                };
                let executor = &self.state.did;
                draft = draft.with_commands(commands::confirm(&open, &sender.domain(), executor));
            }
            self.raise(&draft, &self.origins());
        }
    }

    pub(crate) fn notify_result(&mut self, task: &Task, status: &str, result: Option<&Token>) {
        let draft = Draft::task_result(
            task.id,
            status,
            result.map(Token::as_str),
            self.privacy(task.private),
        );
        self.raise(&draft, task.sender());
    }

    pub(super) fn notify_unconfirmed_stop(
        &mut self,
        id: InstructionId,
        chain: &[Did],
        since: Timestamp,
    ) {
        let executor = &self.state.did;
        let draft =
            Draft::stop_unconfirmed(id, executor, since).with_commands(commands::jobs(executor));
        for origin in self.state.origins_to_warn(chain, since, self.now) {
            self.raise(&draft, [&origin]);
            self.state.jobs.last_told.insert(origin, self.now);
        }
    }

    /// A queued conflict interrupts nobody: that is what the cooldown is for (§4.3.3).
    pub(crate) fn notify_conflict(&mut self, conflict: &Conflict) {
        if let Stage::Voting { until, .. } = conflict.stage() {
            for voter in conflict.vote().into_iter().flat_map(|vote| vote.voters()) {
                let facts = self.facts_for(voter, conflict);
                self.raise(&Draft::vote_requested(&facts, until), [voter]);
            }
            return;
        }
        if conflict.vote().is_some() {
            self.state.outbox.vote_closed(&conflict.id().to_string());
        }
        if let Stage::Escalated { .. } = conflict.stage() {
            for recipient in self.origins().iter().chain(conflict.source().agents()) {
                let facts = self.facts_for(recipient, conflict);
                self.raise(&Draft::conflict(&facts), [recipient]);
            }
        }
    }

    /// Tells the Origins that the irreversible `jobs` run on while `conflict` is queued.
    pub(crate) fn notify_urgent(&mut self, conflict: &Conflict, jobs: &[Arc<Party>]) {
        let until = match conflict.stage() {
            Stage::Queued { until, .. } if until < conflict.newcomer().expires_at() => Some(until),
            _ => None,
        };
        for origin in self.origins() {
            let facts = self.facts_with_jobs(&origin, conflict, jobs);
            self.raise(&Draft::conflict_queued(&facts, until), [&origin]);
        }
    }

    /// Ends the tries of the notices that asked for a vote or a decision on a settled conflict.
    pub(crate) fn stop_asking(&mut self, conflict: &Conflict) {
        let id = conflict.id().to_string();
        self.state.outbox.conflict_settled(&id);
    }

    pub(crate) fn notify_loser(&mut self, loser: &Party, log: &ConflictLog) {
        let facts = self.facts_for(loser.sender(), log.conflict());
        let draft = match log.conflict().kind() {
            ConflictKind::Time if loser.id() != log.conflict().newcomer().id() => {
                Draft::superseded(&facts, loser.id())
            }
            _ => Draft::conflict_lost(&facts, loser.id()),
        };
        self.raise(&draft, [loser.sender()]);
    }

    pub(crate) fn notify_design_flaw(&mut self, flaw: &DesignFlaw) {
        for origin in self.origins() {
            let facts = self.state.arbiter.conflict(flaw.conflict()).map_or_else(
                || csb_push::Conflict::new(&flaw.conflict().to_string(), []),
                |conflict| self.facts_for(&origin, &conflict),
            );
            self.raise(&Draft::design_flaw(&facts), [&origin]);
        }
    }

    pub(crate) fn remind_of_expiry(&mut self, known: &Delegation) {
        let grant = known.grant();
        let draft = Draft::expiry_reminder(
            &known.reference(),
            grant.issued_at(),
            known.ends_at(),
            self.state.config.notices.policy(),
        );
        // One that is renewed as a matter of course is reminded of only at the last.
        let is_last = (grant.mandate()).is_none_or(|it| it.until() <= grant.expires_at());
        if let Some(draft) = draft.filter(|_| is_last) {
            self.raise(&draft, [grant.holder(), grant.grantor()]);
        }
    }

    /// Brings the reminders of this domain's trust in others into line with its declaration.
    pub(crate) fn remind_of_trust(&mut self) {
        let reminders = self.state.trust_reminders(self.now);
        let State { outbox, config, .. } = &mut *self.state;
        outbox.set_trust_reminders(&reminders, &config.notices, self.now);
    }

    pub(crate) fn remind_to_rotate(&mut self, key: &KeyRecord) {
        let own = &self.state.did.clone();
        let draft = Draft::key_rotation_reminder(own, key.kid(), key.ends_at(), self.now);
        // Only the key's owner can rotate it.
        self.raise(&draft.clone().with_commands(commands::rotate()), [own]);
        self.raise(&draft, &self.origins());
    }

    pub(crate) fn follow_delivery(&mut self, event: Event) {
        let mut note = |what, notice: &Notice, cause: String| {
            self.note(EventKind::Notice, what, |event| {
                let event = event
                    .with("notice_id", notice.id().to_string())
                    .with("notice_kind", notice.kind().to_string());
                event
                    .with("recipient", notice.recipient().as_str())
                    .with("reason", cause)
            });
        };
        match &event {
            // An instruction that awaits approval has its own records, and is listed while it waits.
            Event::Dropped { notice, .. } if notice.kind() == Kind::ApprovalRequested => {}
            // The end of the grant, or the new declaration, has a record of its own.
            Event::Dropped {
                notice,
                rule: DropRule::Cancelled,
                ..
            } if matches!(notice.kind(), Kind::ExpiryReminder | Kind::TrustReminder) => {}
            Event::Dropped { notice, rule, .. } => note("dropped", notice, rule.to_string()),
            Event::Parked { notice, error, .. } | Event::Stalled { notice, error, .. } => {
                let is_parked = matches!(event, Event::Parked { .. });
                note(
                    if is_parked { "parked" } else { "stalled" },
                    notice,
                    error.clone(),
                );
                tracing::warn!(id = %notice.id(), to = %notice.recipient(), error, "a notice has not arrived");
                if let Some(draft) = Draft::delivery_failure(notice, error) {
                    let operator = self.state.config.notices.operator().cloned();
                    self.raise(
                        &draft.with_commands(commands::retry(notice.id())),
                        &operator.map_or_else(|| self.origins(), |operator| vec![operator]),
                    );
                }
            }
            _ => {}
        }
    }

    pub(crate) fn raise<'d>(
        &mut self,
        draft: &Draft,
        recipients: impl IntoIterator<Item = &'d Did>,
    ) {
        let State { outbox, config, .. } = &mut *self.state;
        outbox.tell(draft, recipients, &config.notices, self.now);
    }

    fn origins(&self) -> Vec<Did> {
        self.state.origins(self.now)
    }

    /// A conflict as `recipient` may hear of it, with the commands by which they choose a side.
    fn facts_for(&self, recipient: &Did, conflict: &Conflict) -> csb_push::Conflict {
        self.facts_with_jobs(recipient, conflict, &[])
    }

    /// The irreversible `jobs` are listed right after the newcomer, even if they are no incumbents.
    fn facts_with_jobs(
        &self,
        recipient: &Did,
        conflict: &Conflict,
        jobs: &[Arc<Party>],
    ) -> csb_push::Conflict {
        let jobs = jobs.iter().map(Arc::as_ref);
        let privacy = self.privacy(conflict.is_private() || jobs.clone().any(Party::is_private));
        let language = self.state.config.notices.language_of(recipient);
        let wording = Wording::new(language, self.state.outbox.naming().names_for(recipient));
        let executor = &self.state.did;
        let verb = match conflict.stage() {
            Stage::Voting { .. } => Some("vote"),
            _ => (recipient.is_origin() && recipient.is_in(&executor.domain())).then_some("decide"),
        };
        let reader = Reader::new(recipient, executor, self.now).ranked_by(self.state.directory());
        let others =
            (conflict.incumbents()).filter(|it| jobs.clone().all(|job| job.id() != it.id()));
        let parties = std::iter::once(conflict.newcomer())
            .chain(jobs.clone())
            .chain(others);
        let sides = parties.map(|party| {
            let side = Side::new(
                party.id(),
                party.sender(),
                party.level(),
                party.instruction(),
                privacy,
            );
            let choose = |verb| commands::choose(verb, conflict.id(), party.id(), executor);
            let is_side = conflict.sides().any(|it| it.id() == party.id());
            let side = side.with_command(verb.filter(|_| is_side).and_then(choose));
            match reader.may_read_content(party.principals()) {
                true => side,
                false => side.without_args(),
            }
        });
        csb_push::Conflict::new(&conflict.id().to_string(), sides)
            .with_irreversible(jobs.map(Party::id))
            .with_decision_chain(conflict.steps().iter().map(|step| wording.step(step)))
    }

    fn privacy(&self, private: bool) -> Privacy {
        if private || self.state.config.private {
            Privacy::Private
        } else {
            Privacy::Public
        }
    }
}
