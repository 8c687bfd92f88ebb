use csb_envelope::json::{Object, Value};
use csb_envelope::{DelegationRef, Did, Domain, InstructionId, Language, Level, Scopes, Timestamp};
use serde_json::json;

use crate::notice::Reminder;
use crate::wording::Wording;
use crate::{Command, Kind, Naming, Notice, NoticeId, Priority, text};

mod approval;
mod conflict;
mod reminders;

pub(crate) use approval::Request;
pub(crate) use conflict::News;
pub use conflict::{Conflict, Side};

/// The most sides, steps, domains or commands that a notice lists.
const MAX_LISTED: usize = 32;

/// What there is to tell, before it has a recipient and a language.
///
/// Each constructor takes plain facts, sets the kind's priority, and says who should be told.
/// [`Outbox::tell`](crate::Outbox::tell) words it for each recipient and queues it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Draft {
    kind: Kind,
    priority: Priority,
    /// What tells this notice from others of its kind.
    cause: String,
    facts: Facts,
    /// A signed statement to carry.
    statement: Option<String>,
    commands: Vec<Command>,
    reminder: Option<Reminder>,
}

/// What a notice's text and data are made from.
#[derive(Clone, Debug)]
pub(crate) enum Facts {
    GrantEnds {
        delegation: DelegationRef,
        at: Timestamp,
    },
    TrustEnds {
        domains: Vec<Domain>,
        /// How many domains are not listed.
        more: usize,
        at: Timestamp,
    },
    CrossDomain {
        instruction: InstructionId,
        sender: Did,
        /// `None` if it is private.
        asked: Option<(Scopes, Level)>,
        pending: bool,
    },
    TaskEnded {
        instruction: InstructionId,
        /// `None` if it is private.
        status: Option<String>,
    },
    StopUnconfirmed {
        instruction: InstructionId,
        executor: Did,
        since: Timestamp,
    },
    Revoked(DelegationRef),
    NewKey {
        owner: Did,
        kid: String,
    },
    KeyRevoked {
        owner: Did,
        kid: String,
    },
    Signed {
        csb_use: String,
        signer: Did,
    },
    KeyEnds {
        owner: Did,
        kid: String,
        at: Timestamp,
    },
    Undelivered {
        id: NoticeId,
        kind: Kind,
        recipient: Did,
        error: String,
    },
    Test {
        message: String,
        at: Timestamp,
    },
    Conflict(Conflict, News),
    Approval(Request),
}

/// Whether the delegation that a notice is about is sealed as private (§7.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_enums, reason = "it stands for a bool")]
pub enum Privacy {
    /// The notice tells everything that it is given.
    Public,
    /// The notice carries ids only: no scope, resource, action or token.
    Private,
}

impl Draft {
    /// The notice for `recipient`, for [`Outbox::raise`](crate::Outbox::raise). It uses no alias,
    /// and tells the recipient all that the draft holds.
    pub fn to(&self, recipient: &Did, language: Language) -> Notice {
        self.worded(&Wording {
            reader: recipient,
            language,
            naming: &Naming::default(),
            console: None,
            now: (self.reminder.as_ref()).map_or_else(Timestamp::default, |timing| timing.from),
        })
    }

    /// The id of its notice for `recipient`.
    pub fn id_for(&self, recipient: &Did) -> NoticeId {
        NoticeId::new(self.kind, recipient, &self.cause)
    }

    /// Replaces the kind's priority.
    pub fn with_priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// Adds `commands` that answer the notice, up to 32 in all. They are shown as they are, so give
    /// a private notice none that names a scope. A conflict takes [one for each side](Side::with_command).
    pub fn with_commands(mut self, commands: impl IntoIterator<Item = Command>) -> Self {
        let room = MAX_LISTED.saturating_sub(self.commands.len());
        self.commands.extend(commands.into_iter().take(room));
        self
    }

    /// MEDIUM, for the executor's Origin: a foreign instruction arrived (§8.2.3).
    ///
    /// Raise it unless the request is approved automatically: by direct trust, with every scope
    /// mapped by a rule of `allow` and `auto_map: true`. `pending` says that it awaits confirmation.
    pub fn cross_domain_request(
        instruction: InstructionId,
        sender: &Did,
        scopes: &Scopes,
        level: Level,
        pending: bool,
        privacy: Privacy,
    ) -> Self {
        let facts = Facts::CrossDomain {
            instruction,
            sender: sender.clone(),
            asked: (privacy == Privacy::Public).then(|| (scopes.clone(), level)),
            pending,
        };
        let cause = instruction.to_string();
        Self::new(Kind::CrossDomainRequest, Priority::Medium, cause, facts)
    }

    /// LOW, for the sender: an instruction ended with `status`, such as `completed` (§8.1.1).
    ///
    /// `statement` is the executor's signed report, if it made one.
    pub fn task_result(
        instruction: InstructionId,
        status: &str,
        statement: Option<&str>,
        privacy: Privacy,
    ) -> Self {
        let (cause, status, statement) = match privacy {
            Privacy::Public => (format!("{instruction}\0{status}"), Some(status), statement),
            Privacy::Private => (instruction.to_string(), None, None),
        };
        let facts = Facts::TaskEnded {
            instruction,
            status: status.map(String::from),
        };
        Self {
            statement: statement.map(String::from),
            ..Self::new(Kind::TaskResult, Priority::Low, cause, facts)
        }
    }

    /// HIGH, for the Origin: `instruction` had to stop at `since`, and the agent at `executor` has
    /// not confirmed that it did.
    pub fn stop_unconfirmed(instruction: InstructionId, executor: &Did, since: Timestamp) -> Self {
        let facts = Facts::StopUnconfirmed {
            instruction,
            executor: executor.clone(),
            since,
        };
        Self::new(
            Kind::StopUnconfirmed,
            Priority::High,
            format!("{instruction}\0{since}"),
            facts,
        )
    }

    /// HIGH, for a peer: the signed `statement` that revokes `delegation`.
    ///
    /// A revocation names its grant by id alone, so it goes for a private delegation too.
    pub fn revocation(delegation: &DelegationRef, statement: &str) -> Self {
        let facts = Facts::Revoked(delegation.clone());
        Self::carrying(Kind::Revocation, statement, facts)
    }

    /// HIGH, for a peer: the signed `statement` that announces the key `kid` of `owner` (§6.4.2).
    pub fn key_announcement(owner: &Did, kid: &str, statement: &str) -> Self {
        let (owner, kid) = (owner.clone(), kid.into());
        Self::carrying(
            Kind::KeyAnnouncement,
            statement,
            Facts::NewKey { owner, kid },
        )
    }

    /// HIGH, for a peer: the signed `statement` that revokes the key `kid` of `owner` (§6.4.1).
    pub fn key_revocation(owner: &Did, kid: &str, statement: &str) -> Self {
        let (owner, kid) = (owner.clone(), kid.into());
        Self::carrying(
            Kind::KeyRevocation,
            statement,
            Facts::KeyRevoked { owner, kid },
        )
    }

    /// HIGH, for a peer: a `statement` that has no notice of its own, such as a suspension.
    /// `csb_use` is its kind.
    pub fn statement(csb_use: &str, signer: &Did, statement: &str) -> Self {
        let (csb_use, signer) = (csb_use.into(), signer.clone());
        Self::carrying(
            Kind::Statement,
            statement,
            Facts::Signed { csb_use, signer },
        )
    }

    /// Like [`statement`](Self::statement), for an Origin's decision on a conflict or a mapping. It is
    /// dropped after [`Policy::keep`](crate::Policy::keep).
    pub fn decision(csb_use: &str, signer: &Did, statement: &str) -> Self {
        Self {
            kind: Kind::Decision,
            ..Self::statement(csb_use, signer, statement)
        }
    }

    /// MEDIUM, for the operator: `parked` is parked or stalled, because of `error`.
    ///
    /// `None` when `parked` is itself such a report, so that failures cannot breed.
    pub fn delivery_failure(parked: &Notice, error: &str) -> Option<Self> {
        let (id, kind) = (parked.id(), parked.kind());
        let facts = Facts::Undelivered {
            id,
            kind,
            recipient: parked.recipient().clone(),
            error: error.into(),
        };
        (kind != Kind::DeliveryFailure).then(|| {
            Self::new(
                Kind::DeliveryFailure,
                Priority::Medium,
                id.to_string(),
                facts,
            )
        })
    }

    /// HIGH: an operator's trial of the channels, with a `message` of their own, or an empty one.
    pub fn test(message: &str, now: Timestamp) -> Self {
        let message = text::inert(message);
        let cause = format!("{now}\0{message}");
        Self::new(
            Kind::Test,
            Priority::High,
            cause,
            Facts::Test { message, at: now },
        )
    }

    /// The notice for the reader of `wording`.
    pub(crate) fn worded(&self, wording: &Wording<'_>) -> Notice {
        let mut data = self.facts.data();
        if let Some(statement) = &self.statement {
            data.insert("statement".into(), json!(statement));
        }
        if !self.commands.is_empty() {
            data.insert("commands".into(), json!(self.commands));
        }
        if let Some(link) = wording.link(&self.facts) {
            data.insert("link".into(), link.into());
        }
        Notice {
            id: self.id_for(wording.reader),
            kind: self.kind,
            priority: self.priority,
            recipient: wording.reader.clone(),
            language: wording.language,
            text: wording.text(&self.facts, &self.commands),
            data,
            reminder: self.reminder.clone(),
        }
    }

    fn new(kind: Kind, priority: Priority, cause: String, facts: Facts) -> Self {
        Self {
            kind,
            priority,
            cause,
            facts,
            statement: None,
            commands: Vec::new(),
            reminder: None,
        }
    }

    /// A peer that misses a statement goes on honouring what has ended, so none may be dropped.
    fn carrying(kind: Kind, statement: &str, facts: Facts) -> Self {
        Self {
            statement: Some(statement.into()),
            ..Self::new(kind, Priority::High, statement.into(), facts)
        }
    }
}

impl Facts {
    /// The facts for a program.
    fn data(&self) -> Object {
        members(match self {
            Self::GrantEnds { delegation, at } => json!({
                "delegation_id": delegation.id(),
                "delegation_iss": delegation.issuer(),
                "expires_at": at,
            }),
            Self::TrustEnds { domains, more, at } => json!({
                "domains": domains,
                "more_domains": (*more > 0).then_some(more),
                "expires_at": at,
            }),
            Self::CrossDomain {
                instruction,
                sender,
                asked,
                pending,
            } => json!({
                "instruction_id": instruction,
                "sender": sender,
                "domain": sender.domain(),
                "pending": pending,
                "scope": asked.as_ref().map(|(scopes, _)| scopes),
                "level": asked.as_ref().map(|(_, level)| level),
            }),
            Self::TaskEnded {
                instruction,
                status,
            } => json!({ "instruction_id": instruction, "status": status }),
            Facts::StopUnconfirmed {
                instruction,
                executor,
                since,
            } => json!({"instruction_id": instruction, "executor": executor, "stopped_at": since}),
            Self::Revoked(delegation) => {
                json!({ "delegation_id": delegation.id(), "delegation_iss": delegation.issuer() })
            }
            Self::NewKey { owner, kid } | Self::KeyRevoked { owner, kid } => {
                json!({ "owner": owner, "kid": kid })
            }
            Self::Signed { csb_use, signer } => json!({ "csb_use": csb_use, "signer": signer }),
            Self::KeyEnds { owner, kid, at } => {
                json!({ "owner": owner, "kid": kid, "ends_at": at })
            }
            Self::Undelivered {
                id,
                kind,
                recipient,
                error,
            } => json!({ "notice_id": id, "kind": kind, "recipient": recipient, "error": error }),
            Self::Test { .. } => json!({}),
            Self::Conflict(conflict, news) => conflict.data(*news),
            Self::Approval(request) => request.data(),
        })
    }
}

/// The members of `object` that are not null.
fn members(object: Value) -> Object {
    let Value::Object(mut members) = object else {
        return Object::new();
    };
    members.retain(|_, value| !value.is_null());
    members
}
