//! What becomes of an instruction after its first verdict.

use std::collections::BTreeSet;

use csb_envelope::Code;
use csb_node::{HostEventKind, Verdict};

use super::Model;
use crate::simulation::facts::*;

impl Model {
    /// Takes in the host's events since the last step, and checks what is then open.
    pub(crate) fn follow(&mut self, events: Vec<(HostEventKind, Verdict)>, facts: &Facts) {
        for at in 0..self.tasks.len() {
            let standing = self.standing(&self.tasks[at], facts);
            let task = &mut self.tasks[at];
            if let Some(standing) = standing.ok().filter(|_| task.phase.is_open()) {
                task.expires_at = task.expires_at.min(standing.until);
                if task.phase == Phase::AwaitsMapping && !standing.is_unconfirmed {
                    (task.phase, task.level) = (Phase::AwaitsRuling, standing.level);
                }
            }
        }
        for (kind, verdict) in events {
            self.follow_event(kind, &verdict, facts);
        }
        for task in &mut self.tasks {
            if task.phase == Phase::Live && task.expires_at <= facts.now {
                task.phase = Phase::Ended;
            }
        }

        for task in self.tasks.iter().filter(|task| task.phase.is_open()) {
            assert!(self.stands(task, facts), "no event ended {task:?}");
            let is_opposed = self.in_phase(Phase::Live).any(|other| other.opposes(task));
            match task.phase {
                Phase::Live => assert!(!is_opposed, "{task:?} is live beside its opposite"),
                Phase::AwaitsRuling => assert!(is_opposed, "{task:?} waits on nothing"),
                _ => {}
            }
        }
        self.note_endings(facts);
        let is_revoked = |key: usize| facts.keys[key].revoked;
        if self.declarations.values().any(|held| is_revoked(held.key)) {
            self.seen.insert("dropped:declaration".into());
        }
        if self
            .mappings
            .values()
            .any(|(_, key)| key.is_some_and(is_revoked))
        {
            self.seen.insert("dropped:confirmation".into());
        }
    }

    fn note_endings(&mut self, facts: &Facts) {
        let has_run = |task: &&Task| matches!(task.phase, Phase::Live | Phase::Ended);
        let ran = self.tasks.iter().filter(has_run);
        let used =
            BTreeSet::from_iter(ran.flat_map(|task| facts.grants_of(task)).map(|it| it.name));
        for (number, grant) in facts.grants.iter().enumerate() {
            let has_ended =
                |key: usize| facts.keys[key].revoked || facts.keys[key].ends_at <= facts.latest;
            if self.is_revoked(grant)
                || (grant.single_use && used.contains(&grant.name))
                || grant.keys().any(has_ended)
                || grant.expires_at <= facts.latest
            {
                self.ended.insert(number);
            }
        }
    }

    fn follow_event(&mut self, kind: HostEventKind, verdict: &Verdict, facts: &Facts) {
        use HostEventKind::{Admitted, Contested, Refused, Revoked, Superseded, Uncontested};
        let id = verdict.instruction_id().unwrap();
        let at = self.tasks.iter().position(|task| task.id == id).unwrap();
        let (task, code) = (&self.tasks[at], verdict.code());
        assert_eq!(verdict.caused_by(), task.cause, "{kind:?} of {task:?}");
        let stands = self.stands(task, facts);
        let phase = match (kind, task.phase, stands) {
            (Admitted, Phase::AwaitsRuling, true) | (Contested | Uncontested, Phase::Live, _) => {
                Phase::Live
            }
            (Refused, Phase::AwaitsMapping | Phase::AwaitsRuling, false) => Phase::Refused,
            (Refused, Phase::AwaitsRuling, true) if code == Some(Code::ConflictLost) => {
                Phase::Refused
            }
            (Superseded, Phase::Live, true) => Phase::Ended,
            (Revoked, Phase::Live, false) => {
                self.seen.insert(format!("ended:{}", code.unwrap()));
                self.seen
                    .extend(task.worker.map(|_| "worker:stopped".into()));
                Phase::Ended
            }
            _ => panic!("{task:?} cannot be {kind:?}: {verdict}"),
        };
        self.tasks[at].phase = phase;
        self.questioned.extend((phase == Phase::Live).then_some(id));
        self.seen.insert(format!("event:{kind:?}"));
    }
}
