use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use csb_envelope::json::{Object, Raw, Value};
use csb_envelope::{
    DelegationRef, Did, Digest, InstructionId, Language, Quoted, Refusal, Timestamp,
};
use csb_table::Key;
use serde::{Deserialize, Serialize};

use crate::text;

/// Something that one principal should be told. Make one from a [`Draft`](crate::Draft).
///
/// Its JSON is what pollers, subscribers and webhooks receive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Notice {
    pub(crate) id: NoticeId,
    pub(crate) kind: Kind,
    pub(crate) priority: Priority,
    pub(crate) recipient: Did,
    pub(crate) language: Language,
    #[serde(deserialize_with = "text::deserialize_inert")]
    pub(crate) text: String,
    pub(crate) data: Object,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reminder: Option<Reminder>,
}

/// The timing of a notice that warns of an end, and so goes once and is pointless afterwards.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub(crate) struct Reminder {
    pub(crate) from: Timestamp,
    pub(crate) until: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) delegation: Option<DelegationRef>,
    /// Whether the end is that of trust in other domains.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) trust: bool,
}

impl Reminder {
    pub(crate) fn between(from: Timestamp, until: Timestamp) -> Self {
        Self {
            from,
            until,
            delegation: None,
            trust: false,
        }
    }
}

impl Notice {
    /// Its name, which is the same on every try and every channel.
    pub fn id(&self) -> NoticeId {
        self.id
    }

    /// What it is about.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// How urgent it is.
    pub fn priority(&self) -> Priority {
        self.priority
    }

    /// Whom it is for.
    pub fn recipient(&self) -> &Did {
        &self.recipient
    }

    /// The language of its text.
    pub fn language(&self) -> Language {
        self.language
    }

    /// Sentences for a person, at most 16 KiB.
    ///
    /// The text is safe to print and to post: it has no control character but the line feed, and
    /// `<` and `@` are in their full-width forms, so that it can mention nobody.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The same facts for a program, exactly as given. Escape them before showing them.
    pub fn data(&self) -> &Object {
        &self.data
    }

    /// The signed statement that it carries, if any. The receiver must verify it.
    pub fn statement(&self) -> Option<&str> {
        self.data.get("statement").and_then(Value::as_str)
    }

    /// Whether it carries a statement for a peer, and so has arrived only once its recipient has
    /// applied that.
    pub fn must_be_applied(&self) -> bool {
        use Kind::{Decision, KeyAnnouncement, KeyRevocation, Revocation, Statement};
        matches!(
            self.kind,
            Revocation | KeyAnnouncement | KeyRevocation | Statement | Decision
        )
    }

    /// The grant whose end it warns of.
    pub(crate) fn reminded_delegation(&self) -> Option<DelegationRef> {
        self.reminder.as_ref()?.delegation.clone()
    }

    /// The conflict on which it asks for a vote or a decision.
    pub(crate) fn conflict_asked_about(&self) -> Option<&str> {
        let asks = matches!(self.kind, Kind::Conflict | Kind::VoteRequested);
        self.data.get("conflict_id").filter(|_| asks)?.as_str()
    }

    /// The sides of the conflict that it tells of, or the instruction that it asks to approve.
    pub(crate) fn quoted_instructions(&self) -> impl Iterator<Item = InstructionId> {
        let sides = self.data.get("sides").and_then(Value::as_array);
        let sides = sides.into_iter().flatten().filter_map(Value::as_object);
        let request = (self.kind == Kind::ApprovalRequested).then_some(&self.data);
        (sides.chain(request)).filter_map(|it| it.get("instruction_id")?.as_str()?.parse().ok())
    }

    /// Whether it counts against its recipient's capacity. A HIGH request for approval has a ration instead.
    pub(crate) fn takes_room(&self) -> bool {
        (self.kind, self.priority) != (Kind::ApprovalRequested, Priority::High)
    }

    /// For a receiver: the kind and the [statement](Self::statement) of the notice in `json`, which
    /// is a webhook's body, a WebSocket frame, or the notice's own JSON. `None` if it holds no notice.
    ///
    /// It builds no other value, so it is cheap on a stranger's input. Nothing is verified: trust
    /// only the statement, and only once its signature is checked.
    pub fn find_in(json: Raw<'_>) -> Option<(Kind, Option<Cow<'_, str>>)> {
        let [message, notice] = json.pick(["message", "notice"]);
        let [parts] = message.pick(["parts"]);
        let parts = parts.get().into_iter().flat_map(Raw::items);
        let wrapped = parts.flat_map(|part| part.pick(["data"])).chain([notice]);
        let mut candidates = wrapped.filter_map(|member| member.get()).chain([json]);
        candidates.find_map(|candidate| {
            let [id, kind, data] = candidate.pick(["id", "kind", "data"]);
            id.get()?.as_str()?.parse::<NoticeId>().ok()?;
            let kind = Kind::deserialize(kind.get()?.shallow()).ok()?;
            let [statement] = data.pick(["statement"]);
            Some((kind, statement.get().and_then(Raw::as_str)))
        })
    }
}

/// The name of a notice: `ntc_` and 32 hex digits.
///
/// It is derived from the kind, the cause and the recipient, so receivers can drop duplicates.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(extend("pattern" = r"^ntc_[0-9a-f]{32}$"))
)]
#[serde(try_from = "String", into = "String")]
pub struct NoticeId(u128);

impl NoticeId {
    pub(crate) const MIN: Self = Self(0);
    pub(crate) const MAX: Self = Self(u128::MAX);

    pub(crate) fn new(kind: Kind, recipient: &Did, cause: &str) -> Self {
        let digest = Digest::of(format!("{kind}\0{recipient}\0{cause}"));
        Self(u128::from_be_bytes(digest.prefix()))
    }
}

impl Key for NoticeId {
    fn write(&self, bytes: &mut Vec<u8>) {
        self.0.write(bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        u128::read(bytes).map(Self)
    }
}

impl FromStr for NoticeId {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        text.strip_prefix("ntc_")
            .filter(|digits| digits.len() == 32 && !digits.starts_with('+'))
            .and_then(|digits| u128::from_str_radix(digits, 16).ok())
            .map(Self)
            .ok_or_else(|| {
                Refusal::malformed(
                    format!("{} is not a notice's id", Quoted::new(text)),
                    "Use the notice's `id`: \"ntc_\" and 32 hex digits.",
                )
            })
    }
}

impl TryFrom<String> for NoticeId {
    type Error = Refusal;

    fn try_from(text: String) -> Result<Self, Refusal> {
        text.parse()
    }
}

impl From<NoticeId> for String {
    fn from(id: NoticeId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for NoticeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ntc_{:032x}", self.0)
    }
}

impl fmt::Debug for NoticeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// How urgent a notice is (§8.1.3), ordered from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "NoticePriority")
)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::exhaustive_enums, reason = "the protocol fixes the list")]
pub enum Priority {
    /// Gathered into digests. The first to be evicted.
    Low,
    /// Gathered into batches.
    Medium,
    /// Sent at once, and kept until it is acknowledged.
    High,
}

impl Priority {
    pub(crate) const URGENT_FIRST: [Self; 3] = [Self::High, Self::Medium, Self::Low];

    /// Its byte in a stored key.
    pub(crate) fn rank(self) -> u8 {
        match self {
            Self::Low => 0,
            Self::Medium => 1,
            Self::High => 2,
        }
    }

    pub(crate) fn from_rank(rank: u8) -> Option<Self> {
        Self::URGENT_FIRST.into_iter().find(|it| it.rank() == rank)
    }
}

impl Key for Priority {
    fn write(&self, bytes: &mut Vec<u8>) {
        self.rank().write(bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Self::from_rank(u8::read(bytes)?)
    }
}

/// Shows the name on the wire.
impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a notice is about. Each kind has a constructor on [`Draft`](crate::Draft).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "NoticeKind")
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// A grant will expire soon (§8.2.1).
    ExpiryReminder,
    /// A conflict awaits the Origin's decision (§8.2.2).
    Conflict,
    /// A conflict is open for ballots.
    VoteRequested,
    /// An instruction lost a conflict.
    ConflictLost,
    /// An instruction gave way to a later one from its own sender.
    Superseded,
    /// A source of conflicts was filed as a design flaw.
    DesignFlaw,
    /// An instruction came from another domain and was not approved automatically (§8.2.3).
    CrossDomainRequest,
    /// An instruction has finished.
    TaskResult,
    /// A signed revocation of a grant.
    Revocation,
    /// A signed announcement of a new key (§6.4.2).
    KeyAnnouncement,
    /// A signed revocation of a key (§6.4.1).
    KeyRevocation,
    /// A key will end soon.
    KeyRotationReminder,
    /// Another notice could not be delivered.
    DeliveryFailure,
    /// An operator is trying the channels.
    Test,
    /// A conflict waits for its turn to interrupt the Origin, who can decide it already (§4.3.3).
    ConflictQueued,
    /// The trust in another domain will expire soon.
    TrustReminder,
    /// An instruction awaits the recipient's approval.
    ApprovalRequested,
    /// An agent has not confirmed that it stopped an instruction's work.
    StopUnconfirmed,
    /// A signed suspension, resumption, endorsement or declaration of trust.
    Statement,
    /// An Origin's signed decision on a conflict or a mapping.
    Decision,
}

/// Shows the name on the wire.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
