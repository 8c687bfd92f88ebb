//! Names for the verdicts that turned on a renewal, a worker or a cause. Nothing here predicts one.

use super::{Blocked, Model};
use crate::simulation::facts::*;

impl Model {
    /// The cases that `outcome` shows, for a `task` that the model has yet to take on.
    pub(super) fn reached(
        &self,
        task: &Task,
        outcome: &str,
        facts: &Facts,
    ) -> impl Iterator<Item = &'static str> + use<> {
        let grants = Vec::from_iter(facts.grants_of(task));
        let is_renewal = |it: &Grant| it.path.last() != Some(&it.name);
        let any = |holds: &dyn Fn(&Grant) -> bool| grants.iter().any(|it| holds(it));
        let (is_admitted, is_revoked) = (outcome == "admitted", outcome == "revoked");
        let is_worker = task.worker.is_some();

        let faulty = Vec::from_iter(
            facts
                .keys_of(task)
                .filter(|it| facts.key_fault(*it).is_some()),
        );
        let ends_with = |key: usize| outcome.starts_with("key_") && faulty == [key];
        let owner = |key: usize| facts.keys[key].owner;
        let renewer = grants.first().and_then(|root| root.renewed_by).map(owner);
        let outsider = renewer.filter(|renewer| {
            is_revoked && !any(&|it| it.holder == *renewer || self.is_revoked(it))
        });

        let is_kin = |other: &Task| {
            other.opposes(task)
                && other.stands_as() == task.stands_as()
                && other.worker != task.worker
        };
        let first = self.task(task.id).filter(|_| outcome == "duplicate");
        let user = self.user_of(task, facts).filter(|_| outcome == "used_up");
        [
            (
                "renewal:by-issuer",
                is_admitted && any(&|it| is_renewal(it) && it.renewed_by.is_none()),
            ),
            ("renewal:by-renewer", is_admitted && renewer.is_some()),
            (
                "renewal:of-child",
                is_admitted && any(&|it| is_renewal(it) && it.path.len() > 1),
            ),
            (
                "renewal:outlives-first",
                is_admitted && any(&|it| self.ended.contains(&it.name)),
            ),
            (
                "renewal:leaves-first",
                is_admitted && any(&|it| facts.named(it.name).next().unwrap().path != it.path),
            ),
            (
                "renewal:revoked",
                is_revoked && any(&|it| is_renewal(it) && self.is_revoked(it)),
            ),
            (
                "renewal:used-up",
                user.is_some_and(|it| it.path != task.path),
            ),
            (
                "renewer:key-ended",
                any(&|it| it.renewed_by.is_some_and(ends_with)),
            ),
            (
                "renewer:mandate-ended",
                any(&|it| it.renewed_by.is_some() && ends_with(it.key)),
            ),
            (
                "renewer:blocked",
                outsider.is_some_and(|it| self.blocked == Some(Blocked::Actor(it))),
            ),
            (
                "renewer:suspended",
                outsider.is_some_and(|it| facts.is_suspended(it)),
            ),
            ("worker:admitted", is_worker && is_admitted),
            (
                "worker:of-origin",
                is_worker && is_admitted && grants.len() == 1,
            ),
            ("worker:key-ended", is_worker && outcome.starts_with("key_")),
            (
                "worker:parent-revoked",
                is_worker && is_revoked && any(&|it| it.worker.is_none() && self.is_revoked(it)),
            ),
            (
                "worker:parent-blocked",
                is_worker && is_revoked && self.is_blocked(task.sender, facts),
            ),
            (
                "worker:as-parent",
                is_admitted && self.in_phase(Phase::Live).any(is_kin),
            ),
            ("cause:admitted", is_admitted && task.cause.is_some()),
            ("cause:refused", is_revoked && task.cause.is_some()),
            (
                "cause:retried",
                first.is_some_and(|it| it.cause != task.cause),
            ),
        ]
        .into_iter()
        .filter_map(|(name, is_reached)| is_reached.then_some(name))
    }
}
