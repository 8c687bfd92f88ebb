use std::fmt;
use std::str::FromStr;

use csb_envelope::json::Object;
use csb_envelope::{
    DelegationKind, Did, Domain, Instruction, InstructionId, Quoted, Refusal, Scope, Timestamp,
};
use serde::Serialize;

use crate::status::by_name;
use crate::{AuditId, DelegationStatus, Event, EventKind, Leaf, Seal, Tier};

/// One memory of a delegation, in the shape of §7.1.2. It is a view of one ledger record, made by
/// a [`Reader`](crate::Reader), and confers no authority.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Entry {
    /// Its name.
    pub id: EntryId,
    /// What sort of memory it is.
    #[serde(rename = "type")]
    pub kind: EntryKind,
    /// How much it matters.
    pub priority: Priority,
    /// One sentence for a person, safe to print.
    pub content: String,
    /// What [`Trigger::tags`] gives.
    pub tags: Vec<String>,
    /// When it happened.
    pub timestamp: Timestamp,
    /// Always `delegation`.
    pub source: &'static str,
    /// The tier that its seal puts it in.
    pub level: Tier,
    /// The facts behind the sentence.
    pub metadata: Metadata,
    /// The memories and delegations that it follows from.
    pub links: Vec<Link>,
    /// Who may read it.
    pub seal: Seal,
}

/// The facts of an [`Entry`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Metadata {
    /// The delegation's id, which is unique for its `issuer`.
    pub delegation_id: String,
    /// Who signed the grant.
    pub issuer: Did,
    /// The Origin at the root of the chain.
    pub grantor: Did,
    /// Who holds the grant.
    pub grantee: Option<Did>,
    /// The scopes of the grant, or of the instruction.
    pub scope: Vec<Scope>,
    /// Global, scoped or single-use.
    #[serde(serialize_with = "crate::delegation::write_kind")]
    #[cfg_attr(
        feature = "schema",
        schemars(with = "Option<crate::delegation::KindName>")
    )]
    pub delegation_type: Option<DelegationKind>,
    /// Where the delegation stands now.
    pub status: DelegationStatus,
    /// Which event this remembers.
    pub event: Trigger,
    /// Whether more than one domain is involved.
    pub cross_domain: bool,
    /// The grantor's domain.
    pub domain: Domain,
    /// The ledger record that this is a view of.
    pub audit_ref: AuditId,
    /// The instruction concerned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instruction_id: Option<InstructionId>,
    /// What that instruction asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instruction: Option<Instruction>,
    /// The instruction has arguments, which this reader may not see.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub args_withheld: bool,
    /// The recorder's own fields (§7.1.3), for those who may read the record's content.
    #[serde(default, skip_serializing_if = "Object::is_empty")]
    pub custom: Object,
}

/// An edge from an [`Entry`] to an earlier entry or a delegation.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Link {
    /// An entry's id, or a `delegation_id`.
    pub target_id: String,
    /// `extends`; or `supersedes`, from a grant that replaces a delegation or the entry that ends one.
    pub relation: &'static str,
    /// The edge's strength, as in §7.1.2.
    pub weight: f64,
}

impl Link {
    pub(crate) fn extends(target_id: impl Into<String>) -> Self {
        Self {
            target_id: target_id.into(),
            relation: "extends",
            weight: 0.9,
        }
    }

    pub(crate) fn supersedes(target_id: impl Into<String>) -> Self {
        Self {
            target_id: target_id.into(),
            relation: "supersedes",
            weight: 0.7,
        }
    }
}

csb_envelope::wire_enum! {
    /// The seven events that become entries (§7.1.1).
    #[non_exhaustive]
    pub enum Trigger as "remembered event" {
        /// A grant was issued or first seen.
        Created = "created",
        /// An instruction was sent or admitted under it.
        Executed = "executed",
        /// A task finished, failed, was not acted on or was stopped.
        Completed = "completed",
        /// An instruction met another.
        Conflict = "conflict",
        /// It was revoked.
        Revoked = "revoked",
        /// It expired.
        Expired = "expired",
        /// An instruction was sent or admitted across domains.
        CrossDomain = "cross_domain",
    }
}

impl Trigger {
    /// What `event` is remembered as, or `None` if it makes no entry. Every entry belongs to a
    /// delegation (§7.1.3).
    pub fn of(event: &Event) -> Option<Self> {
        event.delegations.last()?;
        Some(match event.kind {
            EventKind::Granted if !event.resumes() => Self::Created,
            EventKind::Sent | EventKind::Admitted if event.cross_domain => Self::CrossDomain,
            EventKind::Sent | EventKind::Admitted => Self::Executed,
            EventKind::Completed | EventKind::Failed | EventKind::NotActed | EventKind::Stopped => {
                Self::Completed
            }
            EventKind::Conflict => Self::Conflict,
            EventKind::Revoked if event.ending().is_some() => Self::Revoked,
            EventKind::Expired => Self::Expired,
            _ => return None,
        })
    }

    /// Reads its name as a person types it: in English of any case, or as §7.1.1's table has it.
    pub fn from_name(text: &str) -> Result<Self, Refusal> {
        let names = |it: Self| [it.as_str(), it.chinese()];
        by_name(text, "remembered event", Self::ALL, names)
    }

    /// Its name in §7.1.1's table.
    pub fn chinese(self) -> &'static str {
        match self {
            Self::Created => "委托创建",
            Self::Executed => "委托执行",
            Self::Completed => "委托完成",
            Self::Conflict => "委托冲突",
            Self::Revoked => "委托撤销",
            Self::Expired => "委托过期",
            Self::CrossDomain => "跨域委托",
        }
    }

    /// The type of its entries.
    pub fn kind(self) -> EntryKind {
        match self {
            Self::Created | Self::Revoked | Self::CrossDomain => EntryKind::Decision,
            Self::Executed | Self::Completed | Self::Expired => EntryKind::Event,
            Self::Conflict => EntryKind::Lesson,
        }
    }

    /// The priority of its entries.
    pub fn priority(self) -> Priority {
        match self {
            Self::Created | Self::Conflict | Self::Revoked | Self::CrossDomain => Priority::High,
            Self::Executed => Priority::Medium,
            Self::Completed | Self::Expired => Priority::Low,
        }
    }

    /// The tags of the entry for `event`: `delegation`, each scope, `origin-delegation` or
    /// `sub-delegation`, `level:…`, `event:…`, and `cross-domain` if it is.
    pub fn tags(self, event: &Event) -> Vec<String> {
        let mut tags = Vec::with_capacity(8);
        tags.push("delegation".into());
        tags.extend(
            event
                .scope
                .iter()
                .flatten()
                .map(|scope| scope.as_str().to_owned()),
        );
        let is_root = event.delegations.len() <= 1;
        tags.push(
            if is_root {
                "origin-delegation"
            } else {
                "sub-delegation"
            }
            .into(),
        );
        tags.extend(event.level.map(|level| ["level:", level.as_str()].concat()));
        tags.push(["event:", self.as_str()].concat());
        tags.extend(event.cross_domain.then(|| "cross-domain".into()));
        tags
    }
}

csb_envelope::wire_enum! {
    /// The `type` of an [`Entry`].
    #[non_exhaustive]
    pub enum EntryKind as "type of entry" {
        /// Authority was given, taken back or carried across domains.
        Decision = "decision",
        /// Something happened.
        Event = "event",
        /// Something went wrong.
        Lesson = "lesson",
    }
}

csb_envelope::wire_enum! {
    /// How much an [`Entry`] matters, from least to most.
    #[non_exhaustive]
    pub enum Priority as "priority" {
        /// A task or a delegation came to its end.
        Low = "low",
        /// A delegation was used.
        Medium = "medium",
        /// A decision or a lesson.
        High = "high",
    }
}

/// An entry's name: `mem_del_<timestamp>_<random>`.
///
/// The last part is 8 hex digits of its record's salted hash, then the record's position in hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(with = "String", extend("pattern" = r"^mem_del_[0-9]+_[0-9a-f]+$"))
)]
pub struct EntryId {
    at: Timestamp,
    random: u32,
    record: AuditId,
}

impl EntryId {
    /// The id of the entry for `leaf`.
    pub fn of(leaf: &Leaf) -> Self {
        Self {
            at: leaf.at(),
            random: u32::from_be_bytes(leaf.commitment.prefix()),
            record: leaf.id(),
        }
    }

    /// The record that the entry is a view of.
    pub fn record(&self) -> AuditId {
        self.record
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "mem_del_{}_{:08x}{:x}",
            self.at.as_millis(),
            self.random,
            self.record.position()
        )
    }
}

impl FromStr for EntryId {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let read = || {
            let (at, rest) = text.trim().strip_prefix("mem_del_")?.split_once('_')?;
            let (random, position) = rest.split_at_checked(8)?;
            Some(Self {
                at: Timestamp::from_millis(at.parse().ok()?),
                random: u32::from_str_radix(random, 16).ok()?,
                record: AuditId::new(u64::from_str_radix(position, 16).ok()?),
            })
        };
        read().ok_or_else(|| {
            Refusal::malformed(
                format!("{} is not the id of a memory entry", Quoted::new(text)),
                "Use an entry's whole `id`, which starts with mem_del_.",
            )
        })
    }
}

csb_envelope::serde_as_text!(EntryId);
