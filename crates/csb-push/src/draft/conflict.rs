//! The notices of DEL-004.

use csb_envelope::json::Value;
use csb_envelope::{Did, Instruction, InstructionId, Level, Quoted, Timestamp};
use serde_json::json;

use super::{Draft, Privacy};
use crate::{Kind, Priority, text};

/// The most sides, and the most steps, that a notice lists.
const MAX_LISTED: usize = 32;

/// The facts of a conflict, as its notices tell them.
///
/// The sides share a resource and the steps may name it, so one private side makes all of it
/// private.
#[derive(Clone, Debug)]
#[must_use]
pub struct Conflict {
    id: String,
    sides: Vec<Side>,
    steps: Vec<String>,
}

impl Conflict {
    /// The conflict called `id`, between `sides`.
    pub fn new(id: &str, sides: impl IntoIterator<Item = Side>) -> Self {
        Self {
            id: id.into(),
            sides: sides.into_iter().collect(),
            steps: Vec::new(),
        }
    }

    /// Adds the decision chain: each rule that was tried and what it found, in order (§8.2.2).
    pub fn with_decision_chain(mut self, steps: impl IntoIterator<Item = impl ToString>) -> Self {
        let steps = steps.into_iter().take(MAX_LISTED);
        self.steps = steps.map(|step| step.to_string()).collect();
        self
    }

    fn is_public(&self) -> bool {
        self.sides.iter().all(|side| side.detail.is_some())
    }
}

/// One instruction in a [`Conflict`].
#[derive(Clone, Debug)]
pub struct Side {
    id: InstructionId,
    sender: Did,
    detail: Option<(Level, Instruction)>,
    args_withheld: bool,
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
}

impl Draft {
    /// HIGH, for the Origin and the agents involved: the Origin must decide (§8.2.2).
    ///
    /// Raise it when the conflict is escalated, not while it queues in the cooldown of §4.3.3.
    pub fn conflict(conflict: &Conflict) -> Self {
        let id = Quoted::new(&conflict.id);
        Self::about(
            conflict,
            Kind::Conflict,
            Priority::High,
            format!("Delegation conflict {id} awaits the Origin's decision."),
            format!("检测到委托冲突 {id}，需 Origin 裁决。"),
        )
    }

    /// HIGH, for each voter on the roster: ballots count until `closes_at`.
    pub fn vote_requested(conflict: &Conflict, closes_at: Timestamp) -> Self {
        let id = Quoted::new(&conflict.id);
        let mut draft = Self::about(
            conflict,
            Kind::VoteRequested,
            Priority::High,
            format!("Please vote on delegation conflict {id} by {closes_at}."),
            format!("请在 {closes_at} 之前就委托冲突 {id} 投票。"),
        );
        draft.put("closes_at", json!(closes_at));
        draft
    }

    /// MEDIUM, for the sender of `loser`: another instruction prevailed.
    pub fn conflict_lost(conflict: &Conflict, loser: InstructionId) -> Self {
        let id = Quoted::new(&conflict.id);
        Self::about(
            conflict,
            Kind::ConflictLost,
            Priority::Medium,
            format!("Instruction {loser} lost delegation conflict {id} and is not in force."),
            format!("指令 {loser} 在委托冲突 {id} 中未获支持，不再生效。"),
        )
        .ending(loser)
    }

    /// MEDIUM, for the sender of `earlier`: a later instruction took its place.
    pub fn superseded(conflict: &Conflict, earlier: InstructionId) -> Self {
        Self::about(
            conflict,
            Kind::Superseded,
            Priority::Medium,
            format!("Instruction {earlier} was superseded by a later one."),
            format!("指令 {earlier} 已被较新的指令取代。"),
        )
        .ending(earlier)
    }

    /// MEDIUM, for the Origin: the source of `conflict` was filed as a design flaw (§4.3.1).
    pub fn design_flaw(conflict: &Conflict) -> Self {
        let id = Quoted::new(&conflict.id);
        Self::about(
            conflict,
            Kind::DesignFlaw,
            Priority::Medium,
            format!(
                "The source of delegation conflict {id} is filed as a design flaw. Review these agents' grants."
            ),
            format!("委托冲突 {id} 的冲突源已归档为设计缺陷。请检查相关 Agent 的委托。"),
        )
    }

    fn ending(mut self, instruction: InstructionId) -> Self {
        self.cause = format!("{instruction}\0{}", self.cause);
        self.put("instruction_id", json!(instruction));
        self
    }

    fn about(
        conflict: &Conflict,
        kind: Kind,
        priority: Priority,
        english: String,
        chinese: String,
    ) -> Self {
        let mut draft = Self {
            kind,
            priority,
            cause: conflict.id.clone(),
            english,
            chinese,
            data: json!({ "conflict_id": conflict.id }),
            reminder: None,
        };
        let public = conflict.is_public();
        let sides = conflict.sides.iter().take(MAX_LISTED);
        let sides = sides.map(|side| draft.tell(side, public)).collect();
        draft.put("sides", Value::Array(sides));
        if let more @ 1.. = conflict.sides.len().saturating_sub(MAX_LISTED) {
            draft.say(
                &format!("\n- and {more} more"),
                &format!("\n- 另有 {more} 条"),
            );
            draft.put("more_sides", json!(more));
        }
        if public && !conflict.steps.is_empty() {
            draft.say("\nDecision chain:", "\n裁定链：");
            for (step, number) in conflict.steps.iter().zip(1..) {
                let line = format!("\n{number}. {}", text::line(step));
                draft.say(&line, &line);
            }
            draft.put("decision_chain", json!(conflict.steps));
        }
        draft
    }

    /// Adds a line for `side` to the text, and returns its data.
    fn tell(&mut self, side: &Side, public: bool) -> Value {
        let Side {
            id, sender, detail, ..
        } = side;
        let Some((level, instruction)) = detail.as_ref().filter(|_| public) else {
            self.say(
                &format!("\n- {sender} ({id})"),
                &format!("\n- {sender}（{id}）"),
            );
            return json!({ "instruction_id": id, "sender": sender });
        };
        let action = Quoted::new(instruction.action());
        let resource = Quoted::new(instruction.resource());
        // Two `set`s differ only in their arguments.
        let args = match instruction.args() {
            _ if side.args_withheld => " {…}".into(),
            args if args.is_empty() => String::new(),
            args => format!(" {}", text::line(&json!(args).to_string())),
        };
        self.say(
            &format!("\n- {sender} asks for {action}{args} on {resource} at level {level} ({id})"),
            &format!("\n- {sender} 要求对 {resource} 执行 {action}{args}，等级 {level}（{id}）"),
        );
        let mut data = json!({ "instruction_id": id, "sender": sender, "level": level, "instruction": instruction });
        if let Some(members) = data.as_object_mut().filter(|_| side.args_withheld) {
            members.insert("args_withheld".into(), true.into());
        }
        data
    }
}
