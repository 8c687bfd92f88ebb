//! Putting instructions before the arbiter, and carrying out what it rules (DEL-004).

use std::collections::HashSet;
use std::sync::Arc;

use csb_conflict::{
    Conflict, ConflictId, ConflictLog, Contender, Event as Ruled, Party, Ruling, Severity, Standing,
};
use csb_mem::{Event, EventKind};
use serde_json::json;

use crate::HostEventKind;
use crate::state::{Change, Phase, Task};
use crate::step::Step;

impl Step<'_> {
    /// Rules on a task that has passed every other check, records its verdict and stores it.
    /// Returns it with the conflict that it won, lost or waits on.
    pub(crate) fn enter(
        &mut self,
        mut task: Task,
        invocation: Option<&str>,
    ) -> (Arc<Task>, Option<ConflictId>) {
        task.private |= self.node.config.private;
        if let (Phase::AwaitingMapping, Some(local)) = (&task.phase, &mut task.local) {
            local.arrival = Some(self.state.arbiter.keep_place(self.now));
        }
        let ruling =
            contender(&task).map(|contender| self.state.arbiter.submit(contender, self.now));
        let mut conflict = None;
        match &ruling {
            None => {}
            Some(Err(refusal)) => task.phase = Phase::Refused(refusal.clone()),
            Some(Ok(ruling)) => {
                conflict = ruling.conflict();
                match ruling {
                    Ruling::Admitted { .. } => {}
                    Ruling::Pending { conflict, .. } => {
                        task.phase = Phase::AwaitingRuling(conflict.id())
                    }
                    Ruling::Lost { refusal, log, .. } => {
                        task.phase = Phase::Refused(refusal.clone());
                        self.notify_loser(log.conflict().newcomer(), log);
                    }
                }
            }
        }
        // Instructions that merely share a resource are the common case, so the log of their
        // overlap is a few ids in the verdict's own record.
        let (overlap, conflict) = match conflict {
            Some(low) if low.severity() == Severity::Low => (Some(low), None),
            opposed => (None, opposed.map(Conflict::id)),
        };
        // A public record must not tell which resource a private instruction is on.
        let overlap = overlap.filter(|low| task.private || !low.is_private());
        let overlap = overlap.map(|low| {
            let with: Vec<_> = low.incumbents().map(Party::id).collect();
            json!({"id": low.id(), "level": low.severity(), "with": with, "count": low.incumbent_count()})
        });
        let describe = |event: Event| {
            invocation
                .into_iter()
                .fold(event.with("overlap", overlap), Event::with_token)
        };
        (self.conclude(task, conflict, describe), conflict)
    }

    pub(crate) fn follow_rulings(&mut self) {
        while let Some(ruled) = self.state.arbiter.poll_event() {
            if let Ruled::Logged(log) = &ruled
                && log.conflict().severity() != Severity::Low
            {
                self.record_sides(log.conflict(), Some(log));
                self.stop_asking(log.conflict());
                self.follow_to_next_conflict(log.conflict().newcomer());
            } else {
                self.follow_ruling(ruled);
            }
        }
    }

    fn follow_ruling(&mut self, ruled: Ruled) {
        let conflict_id = ruled.conflict_id();
        let open = |step: &Self, party: &Party| {
            step.state
                .tasks
                .find(&party.id())
                .filter(|task| task.phase.is_open())
                .cloned()
        };
        match &ruled {
            Ruled::Admitted { party, .. } => {
                if let Some(task) = open(self, party) {
                    self.admit_after_waiting(&task, conflict_id);
                }
            }
            Ruled::Lost {
                party,
                refusal,
                log,
                ..
            }
            | Ruled::Superseded {
                party,
                refusal,
                log,
                ..
            } => {
                if let Some(task) = open(self, party) {
                    self.stop(
                        &task,
                        refusal.clone(),
                        HostEventKind::Superseded,
                        conflict_id,
                    );
                    self.notify_loser(party, log);
                }
            }
            Ruled::Contested { party, .. } | Ruled::Uncontested { party, .. } => {
                let contested = matches!(ruled, Ruled::Contested { .. });
                let kind = if contested {
                    HostEventKind::Contested
                } else {
                    HostEventKind::Uncontested
                };
                if let Some(task) = open(self, party) {
                    self.tell_host(kind, &task, conflict_id);
                }
            }
            Ruled::VoteOpened(conflict) | Ruled::Escalated(conflict) | Ruled::Queued(conflict) => {
                self.record_sides(conflict, None);
                self.notify_conflict(conflict);
            }
            Ruled::Renewed(conflict) => self.record_sides(conflict, None),
            Ruled::DesignFlaw(flaw) => {
                let event = Event::new(EventKind::DesignFlaw)
                    .with("what", "filed")
                    .with("conflict_id", conflict_id.map(String::from));
                self.record(event.with("flaw", json!(flaw)), flaw.is_private());
                self.tell_host_of_flaw(flaw);
                self.notify_design_flaw(flaw);
            }
            // The task keeps what it had won, in case the clock is ahead and it is reinstated.
            Ruled::Expired {
                party,
                awards: Some(awards),
                ..
            } => {
                if let Some(task) = open(self, party) {
                    self.state.change(Change::Task(Arc::new(Task {
                        awards: Some(awards.clone()),
                        ..Task::clone(&task)
                    })));
                }
            }
            // Expiry is the task's own timer, and an overdue decision changes nothing.
            _ => {}
        }
    }

    /// A newcomer whose conflict has closed may now wait on another, which its verdict must name.
    fn follow_to_next_conflict(&mut self, newcomer: &Party) {
        let id = newcomer.id();
        let phase = self.state.tasks.find(&id).map(|task| &task.phase);
        if let Some(Standing::Pending(next)) = self.state.arbiter.standing(id)
            && matches!(phase, Some(Phase::AwaitingRuling(last)) if *last != next)
        {
            self.state
                .change(Change::TaskPhase(id, Phase::AwaitingRuling(next)));
        }
    }

    fn admit_after_waiting(&mut self, task: &Task, conflict: Option<ConflictId>) {
        if let Err(refusal) = self.check_standing(task) {
            self.stop(task, refusal, HostEventKind::Revoked, conflict);
            self.state.arbiter.withdraw(task.id, self.now);
            return;
        }
        let task = self.conclude(
            Task {
                phase: Phase::Admitted,
                ..task.clone()
            },
            conflict,
            |event| event,
        );
        self.announce_end_of_wait(&task, conflict);
    }

    /// One task for each delegation among `parties`. An incumbent that
    /// ended so long ago that it is forgotten keeps the record of the opening, and gets no more.
    fn sides<'p>(&self, parties: impl Iterator<Item = &'p Party>) -> Vec<Arc<Task>> {
        let mut seen = HashSet::new();
        parties
            .filter_map(|party| self.state.tasks.find(&party.id()))
            .filter(|task| seen.insert((task.grant(), task.sender())))
            .cloned()
            .collect()
    }

    /// Records `conflict` for its listed and unlisted sides, as one run.
    fn record_sides(&mut self, conflict: &Conflict, log: Option<&ConflictLog>) {
        let summary = format!(
            "{conflict}; {}",
            log.map_or_else(|| conflict.stage().to_string(), |log| log.detail().into())
        );
        // The log names every sender, so a copy for each would grow with the square.
        let mut logs = std::iter::repeat_n(log, self.sides(listed(conflict)).len()).flatten();
        let sides = self.sides(listed(conflict).chain(conflict.unlisted()));
        let count = sides.len();
        for (task, number) in sides.into_iter().zip(1_usize..) {
            // Lets a reader notice that retention has erased a side.
            let side = conflict.is_private().then(|| json!([number, count]));
            let event = self
                .event_about(EventKind::Conflict, &task)
                .with("side", side)
                .with("conflict_id", String::from(conflict.id()))
                .with("summary", summary.as_str())
                .with("log", logs.next().map(|log| json!(log)));
            self.record(event, conflict.is_private());
        }
    }
}

/// The sides that `conflict` describes.
fn listed(conflict: &Conflict) -> impl Iterator<Item = &Party> {
    std::iter::once(conflict.newcomer()).chain(conflict.incumbents())
}

/// Prose alone displaces nothing, and an instruction that awaits its mapping is not yet in play.
pub(crate) fn contender(task: &Task) -> Option<Contender> {
    let (instruction, signed) = (
        task.instruction.clone()?,
        task.signed().filter(|_| task.phase == Phase::Admitted)?,
    );
    let (sender, origin) = (
        signed.key.owner().clone(),
        signed.principals.first()?.clone(),
    );
    let contender = Contender::new(
        task.id,
        sender,
        origin,
        task.local_level(),
        instruction,
        task.expires_at,
    )
    .with_hops(task.hops())
    .with_arrival(task.local.as_ref().and_then(|local| local.arrival))
    .with_grants(u8::try_from(signed.principals.len() - 1).unwrap_or(u8::MAX))
    .with_scopes(task.local_scopes().cloned())
    .with_principals(signed.principals.iter().cloned())
    .with_private(task.private);
    Some(contender)
}
