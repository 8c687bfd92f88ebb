//! Raising notices in the transaction of their cause (DEL-008).

use csb_conflict::{Conflict, ConflictKind, ConflictLog, DesignFlaw, Party, Stage};
use csb_envelope::Did;
use csb_mem::EventKind;
use csb_push::{Draft, Event, Notice, Privacy, Side};
use csb_sig::{KeyRecord, KeyState, Token};

use crate::Delegation;
use crate::state::Task;
use crate::step::Step;

impl Step<'_> {
    pub(crate) fn notify_cross_domain(&mut self, task: &Task) {
        if let Some(sender) = task.sender() {
            let pending = task.phase == crate::state::Phase::AwaitingMapping;
            let draft = Draft::cross_domain_request(
                task.id,
                sender,
                &task.scopes,
                task.level,
                pending,
                self.privacy(task.private),
            );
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

    /// A queued conflict tells nobody: that is what the cooldown is for (§4.3.3).
    pub(crate) fn notify_conflict(&mut self, conflict: &Conflict) {
        let facts = self.facts(conflict);
        match conflict.stage() {
            Stage::Voting { until, .. } => {
                self.raise(
                    &Draft::vote_requested(&facts, until),
                    conflict.vote().into_iter().flat_map(|vote| vote.voters()),
                );
            }
            Stage::Escalated { .. } => {
                self.raise(&Draft::conflict(&facts), &self.origins());
                for agent in conflict.source().agents() {
                    self.raise(&Draft::conflict(&self.facts_for(agent, conflict)), [agent]);
                }
            }
            _ => {}
        }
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
        let open = self.state.arbiter.conflict(flaw.conflict());
        let facts = open.map_or_else(
            || csb_push::Conflict::new(&flaw.conflict().to_string(), []),
            |conflict| self.facts(conflict),
        );
        self.raise(&Draft::design_flaw(&facts), &self.origins());
    }

    pub(crate) fn remind_of_expiry(&mut self, known: &Delegation) {
        let grant = known.grant();
        let draft = Draft::expiry_reminder(
            &known.reference(),
            grant.issued_at(),
            known.ends_at(),
            self.node.config.notices.policy(),
        );
        if let Some(draft) = draft {
            self.raise(&draft, [grant.holder(), grant.grantor()]);
        }
    }

    pub(crate) fn remind_to_rotate(&mut self, key: &KeyRecord) {
        let own = &self.node.did;
        let draft = Draft::key_rotation_reminder(own, key.kid(), key.ends_at(), self.now);
        self.raise(&draft, self.origins().iter().chain([own]));
    }

    /// Passes a signed statement on to the configured peers, but for the one who signed it.
    pub(crate) fn tell_peers(&mut self, signer: &Did, draft: &Draft) {
        self.raise(
            draft,
            self.node
                .config
                .notices
                .peers()
                .iter()
                .filter(|peer| *peer != signer),
        );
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
            Event::Dropped { notice, rule, .. } => note("dropped", notice, rule.to_string()),
            Event::Parked { notice, error, .. } => {
                note("parked", notice, error.clone());
                if let Some(draft) = Draft::delivery_failure(notice, error) {
                    let operator = self.node.config.notices.operator();
                    self.raise(
                        &draft,
                        &operator.map_or_else(|| self.origins(), |operator| vec![operator.clone()]),
                    );
                }
            }
            _ => {}
        }
    }

    fn raise<'d>(&mut self, draft: &Draft, recipients: impl IntoIterator<Item = &'d Did>) {
        for recipient in recipients {
            self.state.outbox.raise(
                draft.to(recipient, self.node.config.notices.language_of(recipient)),
                self.now,
            );
        }
    }

    /// The Origins of this domain that are pinned here.
    fn origins(&self) -> Vec<Did> {
        let directory = &self.state.directory;
        let is_pinned =
            |key: &KeyRecord| key.state(self.now, directory.policy()) != KeyState::Withdrawn;
        let local = directory
            .principals()
            .filter(|known| known.did().is_origin() && known.did().is_in(directory.domain()));
        local
            .filter(|origin| origin.keys().iter().any(is_pinned))
            .map(|origin| origin.did().clone())
            .collect()
    }

    fn facts(&self, conflict: &Conflict) -> csb_push::Conflict {
        self.facts_for(&self.node.did, conflict)
    }

    /// A conflict as `recipient` may hear of it. Another domain's agent is told only ids.
    fn facts_for(&self, recipient: &Did, conflict: &Conflict) -> csb_push::Conflict {
        let privacy =
            self.privacy(conflict.is_private() || !recipient.is_in(self.state.directory.domain()));
        let parties = std::iter::once(conflict.newcomer()).chain(conflict.incumbents());
        let sides = parties.map(|party| {
            Side::new(
                party.id(),
                party.sender(),
                party.level(),
                party.instruction(),
                privacy,
            )
        });
        csb_push::Conflict::new(&conflict.id().to_string(), sides)
            .with_decision_chain(conflict.steps())
    }

    fn privacy(&self, private: bool) -> Privacy {
        if private || self.node.config.private {
            Privacy::Private
        } else {
            Privacy::Public
        }
    }
}
