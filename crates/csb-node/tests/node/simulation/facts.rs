//! What has been signed in a history, and by whom. Everything is known by its place in a list.

use csb_envelope::{Code, InstructionId, Level, Timestamp};
use csb_node::Node;
use csb_sig::{Chain, Identity};

pub(super) const DOMAINS: [&str; 3] = ["north", "south", "east"];

/// The signers of each domain. An actor's number is its place among those of all three.
pub(super) const ROLES: [&str; 3] = ["origin:o", "agent:a", "agent:b"];

pub(super) fn domain_of(actor: usize) -> usize {
    actor / ROLES.len()
}

pub(super) fn origin_of(domain: usize) -> usize {
    domain * ROLES.len()
}

/// What is the same at every executor.
pub(super) struct Facts {
    pub(super) now: Timestamp,
    /// The furthest that the clock has been.
    pub(super) latest: Timestamp,
    pub(super) keys: Vec<Key>,
    pub(super) grants: Vec<Grant>,
    /// The subject of each suspension, and the newest key that has lifted it.
    pub(super) suspensions: Vec<(usize, Option<usize>)>,
}

impl Facts {
    pub(super) fn key_of(&self, actor: usize) -> usize {
        let newest = self.keys.iter().rposition(|key| key.owner == actor);
        newest.unwrap()
    }

    pub(super) fn key_named(&self, kid: &str) -> usize {
        let is_named = |key: &Key| key.identity.kid() == kid;
        self.keys.iter().position(is_named).unwrap()
    }

    /// The grant `name` and its renewals, newest first.
    pub(super) fn named(&self, name: usize) -> impl Iterator<Item = &Grant> {
        self.grants.iter().rev().filter(move |it| it.name == name)
    }

    /// A resumption falls with its key.
    pub(super) fn is_suspended(&self, actor: usize) -> bool {
        let mut own = self.suspensions.iter().filter(|(it, _)| *it == actor);
        own.any(|(_, lifted)| lifted.is_none_or(|key| self.keys[key].revoked))
    }

    pub(super) fn key_fault(&self, key: usize) -> Option<Code> {
        let key = &self.keys[key];
        let expired = (key.ends_at <= self.now).then_some(Code::KeyExpired);
        key.revoked.then_some(Code::KeyRevoked).or(expired)
    }

    pub(super) fn grants_of(&self, task: &Task) -> impl Iterator<Item = &Grant> {
        task.path.iter().map(|grant| &self.grants[*grant])
    }

    /// Every key that `task` rests on, and so every principal and renewer of its chain.
    pub(super) fn keys_of(&self, task: &Task) -> impl Iterator<Item = usize> {
        let above = self.grants_of(task).flat_map(Grant::keys);
        above.chain([task.key])
    }

    /// The keys without which the sender of `task` is not authenticated.
    pub(super) fn proof_of(&self, task: &Task) -> Vec<usize> {
        match task.worker {
            Some(_) => self.keys_of(task).collect(),
            None => vec![task.key],
        }
    }
}

pub(super) struct Key {
    pub(super) owner: usize,
    pub(super) identity: Identity,
    pub(super) ends_at: Timestamp,
    pub(super) revoked: bool,
}

#[derive(Clone)]
pub(super) struct Grant {
    pub(super) chain: Chain,
    /// Its grants, root first and itself last.
    pub(super) path: Vec<usize>,
    /// The grant that first had its name, which is itself unless it is a renewal.
    pub(super) name: usize,
    /// For a worker's grant, the actor that spawned it.
    pub(super) holder: usize,
    pub(super) worker: Option<Node>,
    /// Its issuer's key, which signed either the grant or its mandate.
    pub(super) key: usize,
    /// The renewer's key, if that signed the grant.
    pub(super) renewed_by: Option<usize>,
    pub(super) issued_at: Timestamp,
    pub(super) expires_at: Timestamp,
    pub(super) single_use: bool,
}

impl Grant {
    pub(super) fn keys(&self) -> impl Iterator<Item = usize> {
        [self.key].into_iter().chain(self.renewed_by)
    }
}

/// A statement on its way to one executor.
#[derive(Clone)]
pub(super) struct Letter {
    pub(super) text: String,
    pub(super) key: usize,
    pub(super) dated: Timestamp,
    pub(super) says: Says,
}

#[derive(Clone)]
pub(super) enum Says {
    /// The name of a grant.
    Revoked(usize),
    /// Each domain that the signer's trusts, and until when.
    Trusts(Vec<(usize, Timestamp)>),
}

/// What an instruction asks. A retry asks the same.
#[derive(Clone, Debug)]
pub(super) struct Ask {
    pub(super) jti: String,
    pub(super) scope: Scope,
    pub(super) resource: usize,
    pub(super) stops: bool,
}

/// What each executor's tables make of a foreign scope.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scope {
    Mapped,
    Confirmable,
    Denied,
    Unmapped,
}

impl Scope {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Mapped => "docs",
            Self::Confirmable => "wiki",
            Self::Denied => "payroll",
            Self::Unmapped => "misc",
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Task {
    pub(super) id: InstructionId,
    pub(super) ask: Ask,
    pub(super) cause: Option<InstructionId>,
    /// For a worker, the actor that spawned it.
    pub(super) sender: usize,
    /// The sender's key or, for a worker, the one that signed its grant.
    pub(super) key: usize,
    /// The grant of the worker that sent it.
    pub(super) worker: Option<usize>,
    pub(super) path: Vec<usize>,
    pub(super) level: Level,
    pub(super) arrived: Timestamp,
    pub(super) expires_at: Timestamp,
    pub(super) phase: Phase,
}

impl Task {
    /// The sender that it has in a conflict. Only an Origin's worker stands as itself.
    pub(super) fn stands_as(&self) -> (usize, Option<usize>) {
        (self.sender, self.worker.filter(|_| self.path.len() == 1))
    }

    pub(super) fn opposes(&self, other: &Self) -> bool {
        self.ask.resource == other.ask.resource
            && self.ask.stops != other.ask.stops
            && self.level.min(other.level) > Level::Inform
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    Live,
    AwaitsMapping,
    AwaitsRuling,
    Ended,
    Refused,
}

impl Phase {
    pub(super) fn is_open(self) -> bool {
        !matches!(self, Self::Ended | Self::Refused)
    }
}
