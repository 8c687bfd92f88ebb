//! The steps of a history that send an instruction.

use csb_envelope::{Code, Instruction, InstructionId, Level};
use csb_sig::{Chain, Message, Order};

use super::executor::Executor;
use super::facts::*;
use super::history::History;
use crate::world::{HOUR, scopes, secs};

impl History {
    pub(super) fn instruct(&mut self) -> Option<&'static str> {
        use Scope::{Confirmable, Denied, Mapped, Unmapped};
        let grant = self.recent_grant().filter(|_| self.below(20) > 0);
        let (sender, path) = grant.map_or((origin_of(self.here), Vec::new()), |it| {
            (it.holder, it.path)
        });
        let scope = match domain_of(sender) == self.here {
            true => Mapped,
            false => self.one_of(&[
                Mapped,
                Mapped,
                Mapped,
                Confirmable,
                Confirmable,
                Denied,
                Unmapped,
            ]),
        };
        let ask = Ask {
            jti: self.random.to_string(),
            scope,
            resource: self.below(2),
            stops: self.below(2) == 0,
        };
        let is_exact = self.below(3) == 0;
        self.send(sender, &path, ask, is_exact)
    }

    /// Opposes a live instruction, as a worker of its sender, or as the parent of its worker.
    pub(super) fn oppose(&mut self) -> Option<&'static str> {
        let live = self.executors[self.here].model.in_phase(Phase::Live);
        let first = live.filter(|it| it.level > Level::Inform).last()?.clone();
        let path = match (first.worker, first.path.split_last()) {
            (Some(_), Some((_, above))) => above.to_vec(),
            (_, last) => self.spawn_under(first.sender, last.map(|it| *it.0))?.path,
        };
        // Only a local Origin needs no grant.
        (!path.is_empty() || first.sender == origin_of(self.here)).then_some(())?;
        let ask = Ask {
            jti: self.random.to_string(),
            stops: !first.ask.stops,
            ..first.ask
        };
        self.send(first.sender, &path, ask, true)
    }

    /// Sends under a grant that has ended here, however long ago.
    pub(super) fn try_what_has_ended(&mut self) -> Option<&'static str> {
        let ended = Vec::from_iter(self.executors[self.here].model.ended.iter().copied());
        let at = self.recent(ended.len())?;
        self.try_grant(ended[at])
    }

    /// Sends under a recent renewal, or under the grant that first had its name.
    pub(super) fn try_renewal(&mut self) -> Option<&'static str> {
        let grants = self.facts.grants.iter().enumerate();
        let renewals = Vec::from_iter(
            grants
                .filter(|(at, it)| it.name != *at)
                .map(|(at, it)| [at, at, it.name]),
        );
        let at = self.recent(renewals.len())?;
        let grant = self.one_of(&renewals[at]);
        self.try_grant(grant)
    }

    pub(super) fn try_renewer(&mut self) -> Option<&'static str> {
        self.try_grant(
            self.facts
                .grants
                .iter()
                .rposition(|it| it.renewed_by.is_some())?,
        )
    }

    fn try_grant(&mut self, grant: usize) -> Option<&'static str> {
        let grant = self.facts.grants[grant].clone();
        let ask = Ask {
            jti: self.random.to_string(),
            scope: Scope::Mapped,
            resource: 0,
            stops: false,
        };
        self.send(grant.holder, &grant.path, ask, true)
    }

    pub(super) fn retry(&mut self) -> Option<&'static str> {
        let at = self.recent(self.executors[self.here].model.tasks.len())?;
        let first = self.executors[self.here].model.tasks[at].clone();
        let is_remembered = (self.facts.grants_of(&first))
            .all(|grant| self.facts.latest < grant.expires_at)
            && self.facts.key_fault(first.key).is_none();
        is_remembered.then_some(())?;
        self.send(first.sender, &first.path, first.ask, false)
    }

    /// Signs `order` under `grant`. Unless `is_exact`, the sender's wallet may choose a renewal of it.
    pub(super) fn sign(
        &self,
        sender: usize,
        grant: Option<&Grant>,
        order: Order,
        is_exact: bool,
    ) -> Option<Message> {
        let chain = grant.map_or(Chain::new(), |it| it.chain.clone());
        let identity = &self.facts.keys[self.facts.key_of(sender)].identity;
        match grant.and_then(|it| it.worker.as_ref()) {
            Some(worker) => worker.instruct(&chain, order).ok(),
            None if is_exact => order.sign(identity, &chain, self.facts.now).ok(),
            None => self.actors[sender].instruct(&chain, order).ok(),
        }
    }

    fn send(
        &mut self,
        sender: usize,
        path: &[usize],
        ask: Ask,
        is_exact: bool,
    ) -> Option<&'static str> {
        let life = self.one_of(&[secs(600), HOUR]);
        // A cause may be an instruction in any phase, or one that no executor has seen.
        let known = self.last_sent.as_ref().map(|(_, _, task)| task.id);
        let unknown = InstructionId::new(self.actors[0].did(), &self.random.to_string());
        let cause = self.one_of(&[None, known, Some(unknown)]);
        let facts = &self.facts;
        let action = if ask.stops { "stop" } else { "continue" };
        let order = Order::new(
            self.executors[self.here].node.did(),
            scopes(ask.scope.name()),
            Level::Execute,
        )
        .with_text("go")
        .with_jti(&ask.jti)
        .with_lifetime(life)
        .with_instruction(Instruction::new(&format!("r{}", ask.resource), action).unwrap());
        let order = cause.into_iter().fold(order, Order::caused_by);
        let wanted = path.last().map(|last| &facts.grants[*last]);
        let message = self.sign(sender, wanted, order, is_exact)?;

        let text = message.to_string();
        let is_carried = |it: &&Grant| text.contains(it.chain.last().unwrap().as_str());
        let grant = wanted.map(|it| facts.named(it.name).find(is_carried).unwrap());
        let workers = grant.filter(|it| it.worker.is_some());
        let task = Task {
            id: message.id(),
            ask,
            cause,
            sender,
            key: workers.map_or(facts.key_of(sender), |it| it.key),
            worker: workers.map(|it| it.name),
            path: grant.map_or(Vec::new(), |it| it.path.clone()),
            level: Level::Inform,
            arrived: facts.now,
            expires_at: facts.now + life,
            phase: Phase::Refused,
        };
        let is_substituted = task.path != path;
        let Executor { node, model, .. } = &mut self.executors[self.here];
        model.admit(task.clone(), &node.admit(&message), facts);
        self.last_sent = Some((self.here, message, task));
        is_substituted.then_some("renewal:from-wallet")
    }

    pub(super) fn replay(&mut self) -> Option<&'static str> {
        let ((at, message, task), now) = (self.last_sent.as_ref()?, self.facts.now);
        let code = self.executors[*at].node.admit(message).code().unwrap();
        let is_fresh = now.since(task.arrived).max(task.arrived.since(now)) <= secs(5);
        let keys = self.facts.proof_of(task).into_iter();
        let faults = Vec::from_iter(keys.filter_map(|key| self.facts.key_fault(key)));
        match faults[..] {
            [_, ..] => assert!(faults.contains(&code), "{code}"),
            [] if is_fresh => assert_eq!(code, Code::Replayed),
            [] => assert!(matches!(code, Code::ClockSkew | Code::Expired), "{code}"),
        }
        (code == Code::Replayed).then_some("replayed")
    }
}
