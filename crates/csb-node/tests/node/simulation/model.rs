//! The profile as one executor should apply it, with no index and nothing cached.
//!
//! It predicts every verdict but the outcome of a tie. It learns how a wait ended from the host's
//! events, and checks that each event was allowed and that none is missing.

mod following;
mod reached;

use std::collections::{BTreeMap, BTreeSet};

use csb_envelope::{Code, InstructionId, Level, Timestamp};
use csb_node::{Status, Verdict};

use super::facts::*;
use crate::world::{HOUR, secs};

#[derive(Default)]
pub(super) struct Model {
    domain: usize,
    pub(super) blocked: Option<Blocked>,
    pub(super) tasks: Vec<Task>,
    pub(super) seen: BTreeSet<String>,
    /// The grants that are revoked, expired or used up here, or whose key has ended. It only grows.
    pub(super) ended: BTreeSet<usize>,
    /// The instructions that a vote or the Origin has been asked about.
    questioned: BTreeSet<InstructionId>,
    /// Each revoked name, with the key that revoked it if that had ended.
    revoked: BTreeSet<(usize, Option<usize>)>,
    /// Each domain's newest declaration.
    declarations: BTreeMap<usize, Letter>,
    /// The text of each declaration that has been imported.
    pub(super) known: BTreeSet<String>,
    /// By foreign domain: the date of the Origin's latest word, and its key if that was yes.
    mappings: BTreeMap<usize, (Timestamp, Option<usize>)>,
    /// The domains whose scope was ever declined. That holds whenever no confirmation does.
    declined: BTreeSet<usize>,
    /// The date of each sender's newest invocation whose nonce may have been forgotten.
    nonces: Vec<(usize, Timestamp)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Blocked {
    Actor(usize),
    /// The worker that holds this grant.
    Worker(usize),
    Domain(usize),
}

/// What a chain that has its authority gets.
struct Standing {
    hops: u8,
    level: Level,
    until: Timestamp,
    is_unconfirmed: bool,
}

impl Model {
    pub(super) fn of(domain: usize) -> Self {
        Self {
            domain,
            ..Self::default()
        }
    }

    /// Whether importing `letter` changes anything, or why it is refused.
    pub(super) fn receive(&mut self, letter: Letter, facts: &Facts) -> Result<bool, Code> {
        let fault = facts.key_fault(letter.key);
        if let Says::Revoked(name) = letter.says {
            let owner = |key: usize| facts.keys[key].owner;
            let is_issuer = owner(facts.grants[name].key) == owner(letter.key);
            return match fault {
                None => Ok(self.revoked.insert((name, None))),
                // A key that has ended revokes only what it signed. Whether that is news is left open.
                Some(Code::KeyExpired) if is_issuer => {
                    self.revoked.insert((name, Some(letter.key)));
                    Ok(false)
                }
                Some(fault) => Err(fault),
            };
        }
        let domain = domain_of(facts.keys[letter.key].owner);
        let held = self.declarations.get(&domain);
        fault.map_or(Ok(()), Err)?;
        self.known.insert(letter.text.clone());
        if held.is_some_and(|held| held.dated >= letter.dated) {
            self.seen.insert("stale:declaration".into());
            return Ok(false);
        }
        self.declarations.insert(domain, letter);
        Ok(true)
    }

    /// Whether the local Origin's word on the scope of `source` changes anything.
    pub(super) fn decide_mapping(&mut self, source: usize, yes: bool, facts: &Facts) -> bool {
        let dated = self.mappings.get(&source).map(|(dated, _)| *dated);
        let takes_back = !yes && self.is_confirmed(source, facts);
        let is_first_no = !yes && self.declined.insert(source) && !takes_back;
        let is_news =
            is_first_no || dated < Some(facts.now) || (dated == Some(facts.now) && takes_back);
        if is_news {
            let key = facts.key_of(origin_of(self.domain));
            self.mappings.insert(
                source,
                (facts.now.max(dated.unwrap_or_default()), yes.then_some(key)),
            );
        }
        is_news
    }

    fn is_confirmed(&self, source: usize, facts: &Facts) -> bool {
        let key = self.mappings.get(&source).and_then(|(_, key)| *key);
        key.is_some_and(|key| !facts.keys[key].revoked)
    }

    /// Until when `from` trusts `to`, as far as is known here.
    fn edge(&self, from: usize, to: usize, facts: &Facts) -> Option<Timestamp> {
        let letter = self.declarations.get(&from)?;
        let Says::Trusts(trusted) = &letter.says else {
            return None;
        };
        let (_, until) = trusted.iter().find(|(domain, _)| *domain == to)?;
        let counts = !facts.keys[letter.key].revoked && self.blocked != Some(Blocked::Domain(to));
        (counts && facts.latest < *until).then_some(*until)
    }

    fn reach(&self, to: usize, facts: &Facts) -> Option<(u8, Timestamp)> {
        if to == self.domain {
            return Some((0, Timestamp::MAX));
        }
        let edge = |from, to| self.edge(from, to, facts);
        let through = |third| Some((2, edge(self.domain, third)?.min(edge(third, to)?)));
        let direct = edge(self.domain, to).map(|until| (1, until));
        direct.or_else(|| (0..DOMAINS.len()).find_map(through))
    }

    fn is_revoked(&self, grant: &Grant) -> bool {
        let by = |key| self.revoked.contains(&(grant.name, key));
        by(None) || by(Some(grant.key))
    }

    fn is_blocked(&self, actor: usize, facts: &Facts) -> bool {
        self.blocked == Some(Blocked::Actor(actor)) || facts.is_suspended(actor)
    }

    fn is_sender_blocked(&self, task: &Task, facts: &Facts) -> bool {
        let is_blocked = |grant| self.blocked == Some(Blocked::Worker(grant));
        self.is_blocked(task.sender, facts) || task.worker.is_some_and(is_blocked)
    }

    /// The earlier instruction that took the only use of the last grant of `task`, under any renewal.
    fn user_of(&self, task: &Task, facts: &Facts) -> Option<&Task> {
        let grant = facts.grants_of(task).last().filter(|it| it.single_use)?;
        let mut spent = self.tasks.iter().filter(|it| it.phase != Phase::Refused);
        spent.find(|other| facts.grants_of(other).any(|it| it.name == grant.name))
    }

    /// The checks that can change while an instruction is open, in the profile's order. Of several
    /// faults at one step, any may be the one named.
    fn standing(&self, task: &Task, facts: &Facts) -> Result<Standing, Vec<Code>> {
        let is_blocked = |key: usize| self.is_blocked(facts.keys[key].owner, facts);
        let faults = facts.keys_of(task).filter_map(|key| facts.key_fault(key));
        // A blocked sender that keeps sending hears only of its block.
        let block = self.is_sender_blocked(task, facts).then_some(Code::Revoked);
        none_of(faults.chain(block).collect())?;
        let is_revoked = |grant| self.is_revoked(grant);
        if facts.keys_of(task).any(is_blocked) || facts.grants_of(task).any(is_revoked) {
            return Err(vec![Code::Revoked]);
        }
        let source = domain_of(task.sender);
        let reach = self.reach(source, facts);
        let (hops, trusted_until) = reach.ok_or(vec![Code::TrustInsufficient])?;
        let is_unconfirmed =
            task.ask.scope == Scope::Confirmable && !self.is_confirmed(source, facts);
        let level = match (task.ask.scope, hops) {
            _ if is_unconfirmed && self.declined.contains(&source) => {
                return Err(vec![Code::ScopeViolation]);
            }
            (Scope::Denied, _) => return Err(vec![Code::ScopeViolation]),
            (Scope::Unmapped, _) | (_, 2) => Level::Inform,
            (_, 1) => Level::Request,
            _ => Level::Execute,
        };
        let keys = facts.keys_of(task).map(|key| facts.keys[key].ends_at);
        let grants = facts.grants_of(task).map(|grant| grant.expires_at);
        Ok(Standing {
            hops,
            level,
            until: keys.chain(grants).fold(trusted_until, Timestamp::min),
            is_unconfirmed,
        })
    }

    /// Whether an open instruction still has all that it was given.
    fn stands(&self, task: &Task, facts: &Facts) -> bool {
        let keeps = |now: Standing| {
            task.phase == Phase::AwaitsMapping || (now.level >= task.level && !now.is_unconfirmed)
        };
        facts.now < task.expires_at && self.standing(task, facts).is_ok_and(keeps)
    }

    /// Checks `verdict` on the new `task`, and takes the task on as the verdict says.
    pub(super) fn admit(&mut self, mut task: Task, verdict: &Verdict, facts: &Facts) {
        let standing = self.standing(&task, facts).ok();
        let waits = standing.as_ref().is_some_and(|it| it.is_unconfirmed);
        let hops = standing.as_ref().map_or(0, |standing| standing.hops);
        task.level = standing.map_or(Level::Inform, |standing| standing.level);
        let mut allowed = self.predict(&task, facts);
        // After the clock has gone back, a forgotten nonce bars all that is dated no later.
        let bars = |(sender, dated): &(usize, Timestamp)| {
            *sender == task.sender && facts.now <= *dated && *dated + HOUR <= facts.latest
        };
        allowed.extend(self.nonces.iter().any(bars).then_some("replayed"));
        self.nonces.push((task.sender, facts.now));
        // What keeps coming from a blocked sender, or under a blocked issuer or renewer, is only counted.
        let is_blocked = self.is_sender_blocked(&task, facts)
            || (facts.grants_of(&task).flat_map(|it| it.keys()))
                .any(|key| self.is_blocked(facts.keys[key].owner, facts));
        let is_barred = self.blocked == Some(Blocked::Domain(domain_of(task.sender)));
        let is_unheard = (is_barred || is_blocked)
            && verdict.audit_id().is_none()
            && verdict.instruction_id().is_none();
        allowed.extend((is_unheard && is_barred).then_some("trust_insufficient"));

        let status = verdict.status();
        let outcome = verdict
            .code()
            .map_or(status.to_string(), |code| code.to_string());
        let rivals: Vec<_> = self
            .in_phase(Phase::Live)
            .filter(|it| it.opposes(&task))
            .collect();
        assert!(
            allowed.contains(&&*outcome),
            "{verdict}, not {allowed:?}, for {task:?} against {rivals:?}"
        );
        let is_authenticated = !is_unheard
            && facts
                .proof_of(&task)
                .iter()
                .all(|key| facts.key_fault(*key).is_none());
        assert_eq!(
            verdict.instruction_id(),
            is_authenticated.then_some(task.id),
            "{verdict}, for {task:?}"
        );
        // A duplicate has the cause of the first, unless that is forgotten.
        let first = self.task(task.id).filter(|_| status == Status::Duplicate);
        assert!(
            verdict.caused_by() == task.cause.filter(|_| is_authenticated)
                || first.is_some_and(|it| it.cause == verdict.caused_by()),
            "{verdict}"
        );
        let reached = self.reached(&task, &outcome, facts);
        self.seen.extend(reached.map(String::from));
        let is_admitted = status == Status::Admitted;
        if task.path.iter().any(|grant| self.ended.contains(grant)) {
            assert!(
                !is_admitted && status != Status::Pending,
                "{task:?} had ended"
            );
            self.seen.insert("stays-ended".into());
        }
        assert_eq!(
            verdict.level(),
            if is_admitted {
                task.level
            } else {
                Level::Inform
            }
        );
        let (phase, detail) = match (status, hops) {
            (Status::Admitted, _) if task.ask.scope == Scope::Unmapped => {
                (Phase::Live, ":unmapped")
            }
            (Status::Admitted, 2) => (Phase::Live, ":2-hops"),
            (Status::Admitted, 1) => (Phase::Live, ":1-hop"),
            (Status::Admitted, _) => (Phase::Live, ""),
            (Status::Pending, _) if waits => (Phase::AwaitsMapping, ":mapping"),
            (Status::Pending, _) => (Phase::AwaitsRuling, ":ruling"),
            _ => (Phase::Refused, ""),
        };
        self.seen.insert(format!("{outcome}{detail}"));
        if self
            .task(task.id)
            .is_none_or(|first| first.phase == Phase::Refused)
        {
            self.tasks.retain(|other| other.id != task.id);
            self.tasks.push(Task { phase, ..task });
        }
    }

    /// The outcomes that the profile allows, in its order of checks.
    fn predict(&self, task: &Task, facts: &Facts) -> Vec<&'static str> {
        let proof = facts.proof_of(task).into_iter();
        let unproved =
            Vec::from_iter(proof.filter_map(|key| facts.key_fault(key).map(Code::as_str)));
        if !unproved.is_empty() {
            return unproved;
        }
        if self
            .task(task.id)
            .is_some_and(|first| first.phase != Phase::Refused)
        {
            return vec!["duplicate"];
        }
        let is_used = self.user_of(task, facts).is_some();
        let is_revoked = facts.grants_of(task).any(|it| self.is_revoked(it));
        let is_early = facts
            .grants_of(task)
            .any(|grant| grant.issued_at > facts.now + secs(5));
        let is_barred = self.blocked == Some(Blocked::Domain(domain_of(task.sender)));
        let keys = facts
            .keys_of(task)
            .map(|key| (facts.keys[key].ends_at, Code::KeyExpired));
        let grants = facts
            .grants_of(task)
            .map(|it| (it.expires_at, Code::Expired));
        let ended = keys.chain(grants).filter(|(at, _)| *at <= facts.latest);
        let ended: Vec<_> = ended.map(|(_, code)| code).collect();
        let faults = match self.standing(task, facts) {
            Err(keys) if matches!(keys[0], Code::KeyExpired | Code::KeyRevoked) => keys
                .into_iter()
                .chain(is_early.then_some(Code::ClockSkew))
                .collect(),
            _ if is_early => vec![Code::ClockSkew],
            // Whatever the clock says, nothing is admitted under authority that has ended.
            outcome if !ended.is_empty() => [ended, outcome.err().unwrap_or_default()].concat(),
            // The block of a domain is at one step with that of a principal.
            Err(faults) if is_barred && !is_revoked => {
                [faults, vec![Code::TrustInsufficient]].concat()
            }
            Err(faults) if faults == [Code::Revoked] => faults,
            _ if is_used => vec![Code::UsedUp],
            Err(faults) => faults,
            Ok(standing) if standing.is_unconfirmed => return vec!["pending"],
            Ok(_) => return self.rule(task),
        };
        faults.into_iter().map(Code::as_str).collect()
    }

    fn rule(&self, task: &Task) -> Vec<&'static str> {
        let opposed = |phase| self.in_phase(phase).filter(|other| other.opposes(task));
        // Lower is stronger. Nothing from further than one hop is above `inform`.
        let rank = |task: &Task| (domain_of(task.sender) != self.domain, task.path.len());
        let has_rival_origin = |other: &Task| {
            rank(other).0 == rank(task).0 && domain_of(other.sender) != domain_of(task.sender)
        };
        let beats_it = |other: &Task| rank(other) < rank(task) && !has_rival_origin(other);
        let ties = |other: &Task| {
            // Where the clock has gone back between them, the gap is unknown and counts as none.
            let apart = task.arrived.since(other.arrived);
            rank(other) == rank(task) && other.stands_as() != task.stands_as() && apart <= secs(5)
        };
        if opposed(Phase::Live).any(beats_it) {
            vec!["conflict_lost"]
        } else if opposed(Phase::Live).any(|other| self.questioned.contains(&other.id)) {
            // It joins the question, or is bound by the answer, unless that has lapsed.
            vec!["pending", "admitted", "conflict_lost"]
        } else if opposed(Phase::Live).any(|other| ties(other) && !has_rival_origin(other)) {
            // A precedent or a consensus may settle it at once.
            vec!["pending", "admitted", "conflict_lost"]
        } else if opposed(Phase::Live).any(has_rival_origin) {
            vec!["pending"]
        } else {
            vec!["admitted"]
        }
    }

    /// After a leap of the clock, the open instructions go before the arbiter again.
    pub(super) fn arrive_again(&mut self, facts: &Facts) {
        let open = self.tasks.iter_mut().filter(|task| task.phase.is_open());
        open.for_each(|task| task.arrived = facts.now);
    }

    pub(super) fn task(&self, id: InstructionId) -> Option<&Task> {
        self.tasks.iter().find(|task| task.id == id)
    }

    pub(super) fn in_phase(&self, phase: Phase) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(move |task| task.phase == phase)
    }

    /// Ends what waits on the scope of `source`, so that it must be refused by the next `follow`.
    pub(super) fn decline(&mut self, source: usize, facts: &Facts) {
        for task in &mut self.tasks {
            if task.phase == Phase::AwaitsMapping && domain_of(task.sender) == source {
                task.expires_at = facts.now;
                self.seen.insert("declined".into());
            }
        }
    }
}

fn none_of(faults: Vec<Code>) -> Result<(), Vec<Code>> {
    if faults.is_empty() {
        Ok(())
    } else {
        Err(faults)
    }
}
