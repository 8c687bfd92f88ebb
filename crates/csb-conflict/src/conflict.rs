use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use csb_envelope::{Did, Digest, Quoted, Refusal, Timestamp};
use csb_table::Key;
use serde::{Deserialize, Serialize};

use crate::{Party, Source, Step, Vote, Wording};

/// One newcomer against the live instructions in its way, as things stood at one moment.
///
/// `Display` gives a one-line summary that is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Conflict {
    pub(crate) id: ConflictId,
    #[serde(rename = "type")]
    pub(crate) kind: ConflictKind,
    #[serde(rename = "level")]
    pub(crate) severity: Severity,
    #[serde(flatten)]
    pub(crate) source: Source,
    pub(crate) opened_at: Timestamp,
    #[serde(default, skip_serializing_if = "Stage::is_settled")]
    pub(crate) stage: Stage,
    pub(crate) newcomer: Arc<Party>,
    pub(crate) incumbents: Vec<Arc<Party>>,
    pub(crate) incumbent_count: usize,
    pub(crate) steps: Vec<Step>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) vote: Option<Vote>,
    #[serde(rename = "archived_as_design_flaw")]
    pub(crate) design_flaw: bool,
    pub(crate) private: bool,
    #[serde(skip)]
    pub(crate) unlisted: Unlisted,
}

/// The sides that an event carries with a conflict. They are not part of its JSON, so they make no
/// two conflicts unequal.
#[derive(Clone, Debug, Default, Eq)]
pub(crate) struct Unlisted(pub(crate) Vec<Arc<Party>>);

impl PartialEq for Unlisted {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Conflict {
    /// The most incumbents that one conflict describes.
    pub(crate) const MAX_SHOWN: usize = 8;

    /// The most incumbents that an open conflict contests at a time.
    pub const MAX_INCUMBENTS: usize = 32;

    /// The name that ballots and decisions give.
    pub fn id(&self) -> ConflictId {
        self.id
    }

    /// Its type, against the first incumbent.
    pub fn kind(&self) -> ConflictKind {
        self.kind
    }

    /// Its severity, against the first incumbent.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// The resource and the agents.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// When it arose.
    pub fn opened_at(&self) -> Timestamp {
        self.opened_at
    }

    /// What it waits for.
    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// The instruction that was not yet live.
    pub fn newcomer(&self) -> &Party {
        &self.newcomer
    }

    /// One to eight of the incumbents at the opening, the gravest case first.
    /// [`Arbiter::involved`](crate::Arbiter::involved) lists all that still stand.
    pub fn incumbents(&self) -> impl Iterator<Item = &Party> {
        self.incumbents.iter().map(Arc::as_ref)
    }

    /// The newcomer, and then those incumbents.
    pub fn sides(&self) -> impl Iterator<Item = &Party> {
        std::iter::once(self.newcomer()).chain(self.incumbents())
    }

    /// The sides that it does not describe: the incumbents after the eighth, and the repeats that
    /// end with a beaten incumbent. Only the events that open, renew or log the conflict have them.
    pub fn unlisted(&self) -> impl Iterator<Item = &Party> {
        self.unlisted.0.iter().map(Arc::as_ref)
    }

    /// How many incumbents there were at the opening. With [`MAX_INCUMBENTS`](Self::MAX_INCUMBENTS)
    /// of them, further instructions may oppose the newcomer too.
    pub fn incumbent_count(&self) -> usize {
        self.incumbent_count
    }

    /// The decision chain so far.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The vote, if one was opened.
    pub fn vote(&self) -> Option<&Vote> {
        self.vote.as_ref()
    }

    /// Whether it shows a design flaw, filed now or earlier for its source.
    pub fn is_design_flaw(&self) -> bool {
        self.design_flaw
    }

    /// Whether any instruction in it is private.
    pub fn is_private(&self) -> bool {
        self.private
    }

    /// The conflict for a reader who may see the arguments of only some sides.
    #[must_use]
    pub fn with_args_of(mut self, may_read: impl Fn(&Party) -> bool) -> Self {
        let incumbents = self.incumbents.iter_mut().chain(&mut self.unlisted.0);
        let sides = incumbents.chain([&mut self.newcomer]);
        for side in sides.filter(|side| !may_read(side)) {
            Arc::make_mut(side).withhold_args();
        }
        self
    }

    /// A copy that describes `incumbents`, and carries no other side.
    pub(crate) fn with_incumbents(&self, incumbents: Vec<Arc<Party>>) -> Self {
        Self {
            incumbents,
            unlisted: Unlisted::default(),
            ..self.clone()
        }
    }

    /// Adds those of `sides` that it does not have yet to its unlisted ones.
    pub(crate) fn carry(&mut self, sides: impl IntoIterator<Item = Arc<Party>>) {
        let known = self.incumbents().chain(self.unlisted());
        let mut known = BTreeSet::from_iter(known.map(Party::id));
        let others = sides.into_iter().filter(|side| known.insert(side.id()));
        self.unlisted.0.extend(others);
    }

    /// Whether it had no room for another incumbent, so that it may not know all of its rivals.
    pub(crate) fn is_full(&self) -> bool {
        self.incumbent_count >= Self::MAX_INCUMBENTS
    }

    pub(crate) fn waiter(&self) -> Waiter {
        (self.newcomer.sequence(), self.id)
    }

    /// The conflict whose vote or decision settles this one: itself, unless it has joined another.
    pub(crate) fn question(&self) -> ConflictId {
        match self.stage {
            Stage::Joined { question } => question,
            _ => self.id,
        }
    }

    /// When its next timer fires.
    pub(crate) fn due_at(&self) -> Timestamp {
        let expiry = self.newcomer.expires_at();
        match self.stage {
            Stage::Voting { until } | Stage::Queued { until, .. } | Stage::Escalated { until } => {
                until.min(expiry)
            }
            Stage::Overdue | Stage::Joined { .. } | Stage::Settled => expiry,
        }
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Wording::PLAIN.conflict(self))
    }
}

/// An open conflict, sorted by its newcomer's order of arrival.
pub(crate) type Waiter = (u64, ConflictId);

/// The name of one conflict at one executor: `conflict_` and 32 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(extend("pattern" = r"^conflict_[0-9a-f]{32}$"))
)]
#[serde(into = "String", try_from = "String")]
pub struct ConflictId(u128);

impl ConflictId {
    pub(crate) const LOWEST: Self = Self(0);
    pub(crate) const HIGHEST: Self = Self(u128::MAX);

    /// The executor's `sequence` never repeats, so a retried `jti` meets a new conflict, which no
    /// earlier ballot or decision names. The time does the same for an arbiter that lost its state.
    pub(crate) fn new(executor: &Did, sequence: u64, now: Timestamp, sides: [&Party; 2]) -> Self {
        let [newcomer, incumbent] = sides.map(Party::id);
        let millis = now.as_millis();
        let digest = Digest::of(format!(
            "{executor} {sequence} {millis} {newcomer} {incumbent}"
        ));
        Self(u128::from_be_bytes(digest.prefix()))
    }
}

impl Key for ConflictId {
    fn write(&self, bytes: &mut Vec<u8>) {
        self.0.write(bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Key::read(bytes).map(Self)
    }
}

impl FromStr for ConflictId {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        text.strip_prefix("conflict_")
            .filter(|digits| digits.len() == 32 && !digits.starts_with('+'))
            .and_then(|digits| u128::from_str_radix(digits, 16).ok())
            .map(Self)
            .ok_or_else(|| {
                Refusal::malformed(
                    format!("{} is not a conflict's id", Quoted::new(text)),
                    "Give the whole id: \"conflict_\" and 32 hex digits.",
                )
            })
    }
}

impl TryFrom<String> for ConflictId {
    type Error = Refusal;

    fn try_from(text: String) -> Result<Self, Refusal> {
        text.parse()
    }
}

impl From<ConflictId> for String {
    fn from(id: ConflictId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for ConflictId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "conflict_{:032x}", self.0)
    }
}

impl fmt::Debug for ConflictId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The four types of §4.1. JSON has the protocol's Chinese names, and `Display` English ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub enum ConflictKind {
    /// Neither side's scopes cover the other's.
    #[serde(rename = "权限边界冲突")]
    Boundary,
    /// Otherwise, the levels differ.
    #[serde(rename = "等级冲突")]
    Level,
    /// Otherwise, one sender sent both.
    #[serde(rename = "时间冲突")]
    Time,
    /// Any other.
    #[serde(rename = "指令冲突")]
    Instruction,
}

/// The three grades of §4.2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[expect(clippy::exhaustive_enums, reason = "the protocol fixes the list")]
pub enum Severity {
    /// Both go ahead, and the overlap is logged.
    Low,
    /// The rules decide, or failing them a vote or the Origin.
    Medium,
    /// Only the Origin decides.
    High,
}

/// One side of a conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[expect(clippy::exhaustive_enums, reason = "a conflict has two sides")]
pub enum Side {
    /// The instruction that asks to become live.
    Newcomer,
    /// The live instructions that it opposes.
    Incumbent,
}

/// What a conflict waits for. The Origin may decide it at any stage until it is settled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "name", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stage {
    /// Ballots.
    #[non_exhaustive]
    Voting {
        /// The first moment at which a ballot is too late.
        until: Timestamp,
    },
    /// Its turn to interrupt the Origin.
    #[non_exhaustive]
    Queued {
        /// When it is next considered.
        until: Timestamp,
        /// What holds it back.
        reason: QueueReason,
    },
    /// The Origin, who has been asked.
    #[non_exhaustive]
    Escalated {
        /// The end of the decision period.
        until: Timestamp,
    },
    /// The Origin, past the decision period.
    Overdue,
    /// Another conflict, whose newcomer asks for the same thing or contests the same crowd.
    #[non_exhaustive]
    Joined {
        /// The conflict that the vote or the Origin is asked about.
        question: ConflictId,
    },
    /// Nothing: it is over.
    #[default]
    Settled,
}

impl Stage {
    fn is_settled(&self) -> bool {
        *self == Self::Settled
    }
}

/// Why a conflict may not interrupt the Origin yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum QueueReason {
    /// Its source, or the newcomer's sender, did so moments ago (§4.3.3).
    Cooldown,
    /// Its source has used up its escalations for 24 hours (§4.3.4).
    DailyLimit,
    /// The escalations of `max_sources` other sources are being counted.
    SourceLimit,
}
