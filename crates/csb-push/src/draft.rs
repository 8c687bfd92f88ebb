use std::time::Duration;

use csb_envelope::json::Value;
use csb_envelope::{DelegationRef, Did, InstructionId, Language, Level, Quoted, Scopes, Timestamp};
use serde_json::json;

use crate::notice::Reminder;
use crate::{Kind, Notice, NoticeId, Policy, Priority, text};

mod conflict;
pub use conflict::{Conflict, Side};

const DAY: Duration = Duration::from_secs(86_400);

/// What there is to tell, before it has a recipient and a language.
///
/// Each constructor takes plain facts and sets the kind's priority. [`to`](Self::to) makes the
/// notice for one recipient.
#[derive(Clone, Debug)]
#[must_use]
pub struct Draft {
    kind: Kind,
    priority: Priority,
    /// What tells this notice from others of its kind.
    cause: String,
    english: String,
    chinese: String,
    data: Value,
    reminder: Option<Reminder>,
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
    /// The notice for `recipient`.
    pub fn to(&self, recipient: &Did, language: Language) -> Notice {
        Notice {
            id: NoticeId::new(self.kind, recipient, &self.cause),
            kind: self.kind,
            priority: self.priority,
            recipient: recipient.clone(),
            language,
            text: text::inert(match language {
                Language::Chinese => &self.chinese,
                _ => &self.english,
            }),
            data: self.data.as_object().cloned().unwrap_or_default(),
            reminder: self.reminder.clone(),
        }
    }

    /// Replaces the kind's priority.
    pub fn with_priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// MEDIUM, for the holder and the Origin: a grant will expire (§8.2.1). It carries ids only.
    ///
    /// `None` unless the grant lasts longer than [`Policy::reminder_lead`]. The outbox holds the
    /// notice back until that long before the end, and sends it once however often it is raised.
    pub fn expiry_reminder(
        delegation: &DelegationRef,
        issued_at: Timestamp,
        expires_at: Timestamp,
        policy: &Policy,
    ) -> Option<Self> {
        (expires_at.since(issued_at) > policy.reminder_lead).then(|| {
            Self::expiry_between(delegation, expires_at - policy.reminder_lead, expires_at)
        })
    }

    /// The reminder of a grant's end, which is due at `from`.
    pub(crate) fn expiry_between(
        delegation: &DelegationRef,
        from: Timestamp,
        expires_at: Timestamp,
    ) -> Self {
        let (id, issuer) = (Quoted::new(delegation.id()), delegation.issuer());
        Self {
            kind: Kind::ExpiryReminder,
            priority: Priority::Medium,
            cause: format!("{issuer}\0{expires_at}\0{}", delegation.id()),
            english: format!(
                "Delegation {delegation} expires at {expires_at}. Reissue it if it is still needed."
            ),
            chinese: format!(
                "{issuer} 签发的委托 {id} 将于 {expires_at} 过期。如仍需要，请重新签发。"
            ),
            data: json!({
                "delegation_id": delegation.id(),
                "delegation_iss": issuer,
                "expires_at": expires_at,
            }),
            reminder: Some(Reminder {
                from,
                until: expires_at,
                delegation: Some(delegation.clone()),
            }),
        }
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
        let domain = sender.domain();
        let mut draft = Self {
            kind: Kind::CrossDomainRequest,
            priority: Priority::Medium,
            cause: instruction.to_string(),
            english: format!("Cross-domain request {instruction} came from {sender}."),
            chinese: format!("收到来自 {sender} 的跨域委托申请 {instruction}。"),
            data: json!({
                "instruction_id": instruction,
                "sender": sender,
                "domain": domain,
                "pending": pending,
            }),
            reminder: None,
        };
        if privacy == Privacy::Public {
            draft.say(
                &format!(" It asks for {scopes} at level {level}."),
                &format!("申请的 scope 为 {scopes}，等级为 {level}。"),
            );
            draft.put("scope", json!(scopes));
            draft.put("level", json!(level));
        }
        if pending {
            draft.say(
                " Its scope mapping needs your confirmation.",
                "scope 映射需要您确认。",
            );
        }
        draft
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
        let mut draft = Self {
            kind: Kind::TaskResult,
            priority: Priority::Low,
            cause: instruction.to_string(),
            english: format!("Delegated task {instruction} has ended."),
            chinese: format!("委托任务 {instruction} 已结束。"),
            data: json!({ "instruction_id": instruction }),
            reminder: None,
        };
        if privacy == Privacy::Public {
            let shown = Quoted::new(status);
            draft.cause = format!("{instruction}\0{status}");
            draft.say(&format!(" Result: {shown}."), &format!("结果：{shown}。"));
            draft.put("status", json!(status));
            if let Some(statement) = statement {
                draft.put("statement", json!(statement));
            }
        }
        draft
    }

    /// HIGH, for a peer: the signed `statement` that revokes `delegation`.
    ///
    /// A revocation names its grant by id alone, so it goes for a private delegation too.
    pub fn revocation(delegation: &DelegationRef, statement: &str) -> Self {
        let (id, issuer) = (Quoted::new(delegation.id()), delegation.issuer());
        Self::statement(
            Kind::Revocation,
            statement,
            format!("Delegation {delegation} is revoked."),
            format!("{issuer} 签发的委托 {id} 已撤销。"),
            json!({ "delegation_id": delegation.id(), "delegation_iss": issuer }),
        )
    }

    /// HIGH, for a peer: the signed `statement` that announces the key `kid` of `owner` (§6.4.2).
    pub fn key_announcement(owner: &Did, kid: &str, statement: &str) -> Self {
        let shown = Quoted::new(kid);
        Self::statement(
            Kind::KeyAnnouncement,
            statement,
            format!("{owner} has a new key, {shown}."),
            format!("{owner} 启用了新密钥 {shown}。"),
            json!({ "owner": owner, "kid": kid }),
        )
    }

    /// HIGH, for a peer: the signed `statement` that revokes the key `kid` of `owner` (§6.4.1).
    pub fn key_revocation(owner: &Did, kid: &str, statement: &str) -> Self {
        let shown = Quoted::new(kid);
        Self::statement(
            Kind::KeyRevocation,
            statement,
            format!("Key {shown} of {owner} is revoked."),
            format!("{owner} 的密钥 {shown} 已撤销。"),
            json!({ "owner": owner, "kid": kid }),
        )
    }

    /// What a notice that [must be applied](Notice::must_be_applied) was made from.
    pub(crate) fn of_statement_in(notice: &Notice) -> Option<Self> {
        let text = |name| notice.data.get(name)?.as_str();
        let (did, statement) = (|name| text(name)?.parse().ok(), notice.statement()?);
        Some(match notice.kind {
            Kind::Revocation => Self::revocation(
                &DelegationRef::new(did("delegation_iss")?, text("delegation_id")?),
                statement,
            ),
            Kind::KeyAnnouncement => {
                Self::key_announcement(&did("owner")?, text("kid")?, statement)
            }
            Kind::KeyRevocation => Self::key_revocation(&did("owner")?, text("kid")?, statement),
            _ => return None,
        })
    }

    /// MEDIUM, for a key's owner: it is in its grace period (§6.4.2).
    ///
    /// However often it is raised, the outbox sends one for each day that is left.
    pub fn key_rotation_reminder(
        owner: &Did,
        kid: &str,
        ends_at: Timestamp,
        now: Timestamp,
    ) -> Self {
        let shown = Quoted::new(kid);
        let days_left = ends_at.since(now).as_millis().div_ceil(DAY.as_millis());
        Self {
            kind: Kind::KeyRotationReminder,
            priority: Priority::Medium,
            cause: format!("{owner}\0{days_left}\0{kid}"),
            english: format!(
                "Key {shown} of {owner} ends at {ends_at}. Rotate it, and reissue the grants that it signed."
            ),
            chinese: format!(
                "{owner} 的密钥 {shown} 将于 {ends_at} 失效。请轮换密钥，并重新签发由它签署的委托。"
            ),
            data: json!({ "owner": owner, "kid": kid, "ends_at": ends_at }),
            reminder: Some(Reminder {
                from: now,
                until: ends_at,
                delegation: None,
            }),
        }
    }

    /// MEDIUM, for the operator: `parked` is parked or stalled, because of `error`.
    ///
    /// `None` when `parked` is itself such a report, so that failures cannot breed.
    pub fn delivery_failure(parked: &Notice, error: &str) -> Option<Self> {
        let (id, kind, recipient) = (parked.id(), parked.kind(), parked.recipient());
        let shown = text::line(error);
        (kind != Kind::DeliveryFailure).then(|| Self {
            kind: Kind::DeliveryFailure,
            priority: Priority::Medium,
            cause: id.to_string(),
            english: format!(
                "Notice {id} ({kind}) has not reached {recipient}, and is still held. Last error: {shown}"
            ),
            chinese: format!(
                "通知 {id}（{kind}）尚未送达 {recipient}，仍在暂存。最后一次错误：{shown}"
            ),
            data: json!({ "notice_id": id, "kind": kind, "recipient": recipient, "error": error }),
            reminder: None,
        })
    }

    /// HIGH: an operator's trial of the channels, with a `message` of their own, or an empty one.
    pub fn test(message: &str, now: Timestamp) -> Self {
        let shown = text::inert(message);
        let gap = if shown.is_empty() { "" } else { "\n" };
        Self {
            kind: Kind::Test,
            priority: Priority::High,
            cause: format!("{now}\0{shown}"),
            english: format!("This is a test notice, raised at {now}.{gap}{shown}"),
            chinese: format!("这是一条测试通知，发出于 {now}。{gap}{shown}"),
            data: json!({}),
            reminder: None,
        }
    }

    /// A peer that misses a statement goes on honouring what has ended, so none may be dropped.
    fn statement(
        kind: Kind,
        statement: &str,
        english: String,
        chinese: String,
        data: Value,
    ) -> Self {
        let mut draft = Self {
            kind,
            priority: Priority::High,
            cause: statement.into(),
            english,
            chinese,
            data,
            reminder: None,
        };
        draft.put("statement", json!(statement));
        draft
    }

    fn say(&mut self, english: &str, chinese: &str) {
        self.english.push_str(english);
        self.chinese.push_str(chinese);
    }

    fn put(&mut self, name: &str, value: Value) {
        if let Some(data) = self.data.as_object_mut() {
            data.insert(name.into(), value);
        }
    }
}
