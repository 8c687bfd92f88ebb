//! The notices of DEL-004.

use std::borrow::Cow;

use csb_envelope::json::Value;
use csb_envelope::{Did, Instruction, InstructionId, Level, Timestamp};
use serde_json::json;

use super::{Draft, Facts, MAX_LISTED, Privacy, members};
use crate::{Command, Config, Kind, Naming, Priority};

/// The facts of a conflict, as its notices tell them.
///
/// The sides' resources overlap and the steps may name them, so one private side makes all of it
/// private.
#[derive(Clone, Debug)]
#[must_use]
pub struct Conflict {
    pub(crate) id: String,
    pub(crate) sides: Vec<Side>,
    /// How many sides are not listed.
    pub(crate) more_sides: usize,
    pub(crate) steps: Vec<String>,
    /// The irreversible instructions that run while it is queued.
    pub(crate) irreversible: Vec<InstructionId>,
    is_private: bool,
}

impl Conflict {
    /// The conflict called `id`, between `sides`. The first two are named in the headline.
    pub fn new(id: &str, sides: impl IntoIterator<Item = Side>) -> Self {
        let mut sides = Vec::from_iter(sides);
        let is_private = sides.iter().any(|side| side.detail.is_none());
        let more_sides = sides.len().saturating_sub(MAX_LISTED);
        sides.truncate(MAX_LISTED);
        let mut conflict = Self {
            id: id.into(),
            sides,
            more_sides,
            steps: Vec::new(),
            irreversible: Vec::new(),
            is_private: false,
        };
        if is_private {
            conflict.keep_only_ids();
        }
        conflict
    }

    /// Adds the decision chain: each rule that was tried and what it found, in order (§8.2.2).
    /// The steps are shown as they are, so word them in the recipient's language.
    pub fn with_decision_chain(mut self, steps: impl IntoIterator<Item = impl ToString>) -> Self {
        if !self.is_private {
            let steps = steps.into_iter().take(MAX_LISTED);
            self.steps = steps.map(|step| step.to_string()).collect();
        }
        self
    }

    /// Names the sides that run and cannot be undone, for [`Draft::conflict_queued`].
    pub fn with_irreversible(mut self, ids: impl IntoIterator<Item = InstructionId>) -> Self {
        self.irreversible = ids.into_iter().take(MAX_LISTED).collect();
        self
    }

    fn keep_only_ids(&mut self) {
        self.is_private = true;
        self.steps.clear();
        for side in &mut self.sides {
            (side.detail, side.args_withheld) = (None, false);
        }
    }

    pub(super) fn data(&self, news: News) -> Value {
        let mut data = json!({
            "conflict_id": self.id,
            "sides": Vec::from_iter(self.sides.iter().map(|side| side.data(news))),
            "more_sides": (self.more_sides > 0).then_some(self.more_sides),
            "irreversible": (!self.irreversible.is_empty()).then_some(&self.irreversible),
            "decision_chain": (!self.steps.is_empty()).then_some(&self.steps),
        });
        let (name, value) = match news {
            News::Voting(closes_at) => ("closes_at", json!(closes_at)),
            News::Queued(until) => ("queued_until", json!(until)),
            News::Lost(id) | News::Superseded(id) => ("instruction_id", json!(id)),
            News::Escalated | News::DesignFlaw => return data,
        };
        if let Some(members) = data.as_object_mut() {
            members.insert(name.into(), value);
        }
        data
    }
}

/// One instruction in a [`Conflict`].
#[derive(Clone, Debug)]
pub struct Side {
    pub(crate) id: InstructionId,
    pub(crate) sender: Did,
    pub(crate) detail: Option<(Level, Instruction)>,
    pub(crate) args_withheld: bool,
    pub(crate) command: Option<Command>,
}

impl Side {
    /// The instruction `id`, in which `sender` asks for `instruction` at `level`.
    pub fn new(
        id: InstructionId,
        sender: &Did,
        level: Level,
        instruction: &Instruction,
        privacy: Privacy,
    ) -> Self {
        Self {
            detail: (privacy == Privacy::Public).then(|| (level, instruction.clone())),
            ..Self::private(id, sender)
        }
    }

    /// An instruction under a private delegation, of which only the ids are known.
    pub fn private(id: InstructionId, sender: &Did) -> Self {
        Self {
            id,
            sender: sender.clone(),
            detail: None,
            args_withheld: false,
            command: None,
        }
    }

    /// Leaves out the instruction's arguments, for a recipient who may not read them.
    #[must_use]
    pub fn without_args(mut self) -> Self {
        if let Some((_, instruction)) = &mut self.detail {
            self.args_withheld |= instruction.remove_args();
        }
        self
    }

    /// Sets the command by which the recipient chooses this side. A notice that asks for a vote or
    /// a decision shows it, even a private one, so it should hold ids only.
    #[must_use]
    pub fn with_command(mut self, command: impl Into<Option<Command>>) -> Self {
        self.command = command.into();
        self
    }

    fn data(&self, news: News) -> Value {
        let side = json!({
            "instruction_id": self.id,
            "sender": self.sender,
            "level": self.detail.as_ref().map(|(level, _)| level),
            "instruction": self.detail.as_ref().map(|(_, instruction)| instruction),
            "args_withheld": self.args_withheld.then_some(true),
            "command": self.command.as_ref().filter(|_| news.asks()),
        });
        members(side).into()
    }
}

/// What a notice has to say of a conflict.
#[derive(Clone, Copy, Debug)]
pub(crate) enum News {
    Escalated,
    Queued(Option<Timestamp>),
    Voting(Timestamp),
    Lost(InstructionId),
    Superseded(InstructionId),
    DesignFlaw,
}

impl News {
    /// Whether a side is still to be chosen.
    pub(crate) fn asks(self) -> bool {
        matches!(self, Self::Escalated | Self::Queued(_) | Self::Voting(_))
    }
}

impl Draft {
    /// HIGH, for the Origin and the agents involved: the Origin must decide (§8.2.2).
    ///
    /// Raise it when the conflict is escalated, not while it [queues](Self::conflict_queued). Call
    /// [`Outbox::conflict_settled`](crate::Outbox::conflict_settled) when it is over.
    pub fn conflict(conflict: &Conflict) -> Self {
        Self::about(conflict, News::Escalated)
    }

    /// MEDIUM, for the Origin: the conflict waits for a cooldown or the daily cap (§4.3.3), perhaps
    /// `until` a known time, and can be decided now. Meanwhile an irreversible instruction runs, or
    /// may run if [none is named](Conflict::with_irreversible).
    ///
    /// Naming other instructions makes another notice. It is sent even if the conflict closes first.
    pub fn conflict_queued(conflict: &Conflict, until: Option<Timestamp>) -> Self {
        Self::about(conflict, News::Queued(until))
    }

    /// HIGH, for each voter on the roster: ballots count until `closes_at`.
    pub fn vote_requested(conflict: &Conflict, closes_at: Timestamp) -> Self {
        Self::about(conflict, News::Voting(closes_at))
    }

    /// MEDIUM, for the sender of `loser`: another instruction prevailed.
    pub fn conflict_lost(conflict: &Conflict, loser: InstructionId) -> Self {
        Self::about(conflict, News::Lost(loser))
    }

    /// MEDIUM, for the sender of `earlier`: a later instruction took its place.
    pub fn superseded(conflict: &Conflict, earlier: InstructionId) -> Self {
        Self::about(conflict, News::Superseded(earlier))
    }

    /// MEDIUM, for the Origin: the source of `conflict` was filed as a design flaw (§4.3.1).
    pub fn design_flaw(conflict: &Conflict) -> Self {
        Self::about(conflict, News::DesignFlaw)
    }

    /// What `recipient` is told of a conflict: in another domain only the ids, and the decision
    /// chain only if `config` wants it.
    pub(crate) fn cut_for(
        &self,
        recipient: &Did,
        naming: &Naming,
        config: &Config,
    ) -> Cow<'_, Self> {
        let Facts::Conflict(conflict, news) = &self.facts else {
            return Cow::Borrowed(self);
        };
        let mut conflict = conflict.clone();
        if naming.is_foreign(recipient) {
            conflict.keep_only_ids();
        }
        if matches!(news, News::Escalated | News::Queued(_)) && !config.includes_decision_chain() {
            conflict.steps.clear();
        }
        Cow::Owned(Self {
            facts: Facts::Conflict(conflict, *news),
            ..self.clone()
        })
    }

    fn about(conflict: &Conflict, news: News) -> Self {
        let (kind, priority) = match news {
            News::Escalated => (Kind::Conflict, Priority::High),
            News::Queued(_) => (Kind::ConflictQueued, Priority::Medium),
            News::Voting(_) => (Kind::VoteRequested, Priority::High),
            News::Lost(_) => (Kind::ConflictLost, Priority::Medium),
            News::Superseded(_) => (Kind::Superseded, Priority::Medium),
            News::DesignFlaw => (Kind::DesignFlaw, Priority::Medium),
        };
        let cause = match news {
            News::Lost(id) | News::Superseded(id) => format!("{id}\0{}", conflict.id),
            News::Queued(_) => (conflict.irreversible.iter())
                .fold(conflict.id.clone(), |cause, id| format!("{cause}\0{id}")),
            _ => conflict.id.clone(),
        };
        Self::new(
            kind,
            priority,
            cause,
            Facts::Conflict(conflict.clone(), news),
        )
    }
}
