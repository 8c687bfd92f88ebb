use axum::response::Response;
use csb_envelope::json::{Document, Lazy, Member, Object, Raw};
use csb_envelope::{Carrier, Code, Envelope, Quoted, Refusal};
use csb_node::{Admitted, Verdict};
use csb_sig::Token;
use serde_json::{Value, json};

use super::VERDICT_KEY;
use super::rebuilt::{self, Metadata};
use super::reply::{Fault, Reply, Version};

/// The longest id or setting that is passed on. None is signed, so none has room for prose.
const MAX_NAME_BYTES: usize = 256;
const MAX_SETTING_ITEMS: usize = 64;

const TASK_PARAMS: [&str; 2] = ["id", "historyLength"];
const LIST_PARAMS: [&str; 7] = [
    "contextId",
    "status",
    "pageSize",
    "pageToken",
    "historyLength",
    "statusTimestampAfter",
    "includeArtifacts",
];
const CONFIGURATION: [&str; 7] = [
    "acceptedOutputModes",
    "accepted_output_modes",
    "blocking",
    "historyLength",
    "history_length",
    "returnImmediately",
    "return_immediately",
];

/// One JSON-RPC call of a method that the guard knows.
///
/// The agent never sees the caller's bytes, only what is rebuilt here from named members. So its
/// parser cannot find something that this one passed over.
#[derive(Debug)]
pub(super) struct Call {
    pub(super) operation: Operation,
    pub(super) reply: Reply,
    method: String,
    /// Only the ids and settings.
    params: Value,
    content: Option<Content>,
}

/// What the guard keeps of a send, besides the parts that its verdict brings.
#[derive(Debug)]
struct Content {
    message_id: Option<String>,
    signed_ids: Result<Object, Refusal>,
    message_metadata: Metadata,
    metadata: Metadata,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Send(Carrier),
    Get,
    Subscribe,
    Cancel,
    List,
}

impl Call {
    /// Keeps the members of the metadata that are `passed`. The error is the answer to give.
    pub(super) fn parse(bytes: &[u8], passed: &[String]) -> Result<Self, Box<Response>> {
        let (mut call, has_ids) = Self::read(bytes, passed)?;
        // The first reading's memory is free by now.
        if let Some(content) = call.content.as_mut().filter(|_| has_ids) {
            content.signed_ids = signed_ids(bytes);
        }
        Ok(call)
    }

    /// Also tells whether the message names a task or a context.
    fn read(bytes: &[u8], passed: &[String]) -> Result<(Self, bool), Box<Response>> {
        let invalid = |refusal| Reply::default().error(Fault::InvalidRequest, &refusal);
        let document = Document::parse(bytes).map_err(invalid)?;
        let [id, version, method, params] =
            document.root().pick(["id", "jsonrpc", "method", "params"]);
        let id = id.get().and_then(name).filter(|id| !id.is_boolean());
        let is_json_rpc = version.get().and_then(Raw::as_str).as_deref() == Some("2.0");
        let (true, Some(id), Some(method)) = (is_json_rpc, id, method.get().and_then(Raw::as_str))
        else {
            return Err(Box::new(invalid(Refusal::malformed(
                "the body is not a JSON-RPC 2.0 call with a `method` and a short `id`",
                "Send one A2A call over JSON-RPC.",
            ))));
        };
        let mut reply = Reply {
            id,
            version: if method.contains('/') {
                Version::V03
            } else {
                Version::V10
            },
            is_stream: false,
        };
        let [message, configuration, metadata] =
            params.pick(["message", "configuration", "metadata"]);
        let operation = Operation::named(&method, configuration)
            .map_err(|(fault, refusal)| reply.error(fault, &refusal))?;
        reply.is_stream = matches!(
            operation,
            Operation::Send(Carrier::A2a10Stream | Carrier::A2a03Stream)
        );
        let params = match operation {
            Operation::Send(_) => json!({"configuration": settings(configuration, CONFIGURATION)}),
            Operation::List => settings(params, LIST_PARAMS).into(),
            _ => settings(params, TASK_PARAMS).into(),
        };
        #[rustfmt::skip]
        let [message_id, message_metadata, ids @ ..] =
            message.pick(["messageId", "metadata", "taskId", "task_id", "contextId", "context_id"]);
        let message_id = message_id.get().and_then(name);
        let content = matches!(operation, Operation::Send(_)).then(|| Content {
            message_id: message_id.as_ref().and_then(Value::as_str).map(Into::into),
            signed_ids: Ok(Object::new()),
            message_metadata: kept(message_metadata, passed),
            metadata: kept(metadata, passed),
        });
        let call = Self {
            operation,
            reply,
            method: method.into(),
            params,
            content,
        };
        Ok((call, ids.iter().any(|id| id.get().is_some())))
    }

    /// The task and context that the message names, as members for the rebuilt one.
    pub(super) fn signed_ids(&self) -> Result<&Object, Refusal> {
        self.content()?.signed_ids.as_ref().map_err(Clone::clone)
    }

    fn content(&self) -> Result<&Content, Refusal> {
        (self.content.as_ref())
            .ok_or_else(|| Refusal::malformed("the call sends no message", "Use SendMessage."))
    }

    /// The task that a call about one task names.
    pub(super) fn task_id(&self) -> Option<&str> {
        let id = self
            .params
            .get("id")
            .filter(|_| self.operation != Operation::List);
        id?.as_str()
    }

    /// The call with only its ids and settings.
    pub(super) fn without_content(&self) -> Value {
        json!({"jsonrpc": "2.0", "id": self.reply.id, "method": self.method, "params": self.params})
    }

    /// The text of the send with only the `admitted` parts, the `verdict`, and the metadata that is
    /// passed on. An instruction that goes alone takes no other words of the sender's with it.
    pub(super) fn with_verdict(
        &self,
        carrier: Carrier,
        (admitted, ids): (&Admitted, &Object),
        verdict: &Verdict,
    ) -> Result<String, Refusal> {
        let (content, none) = (self.content()?, Metadata::new());
        let mut configuration = self
            .params
            .get("configuration")
            .and_then(Value::as_object)
            .cloned()
            .unwrap_or_default();
        let (message_id, message_metadata, metadata) = if admitted.is_instruction_only() {
            rebuilt::check_ids(ids, &self.reply.id)?;
            rebuilt::check_scopes(admitted.scopes())?;
            configuration.retain(|_, setting| setting.is_boolean() || setting.is_number());
            (None, &none, &none)
        } else {
            (
                content.message_id.clone(),
                &content.message_metadata,
                &content.metadata,
            )
        };
        let is_old = self.reply.version == Version::V03;
        let message = rebuilt::Message {
            kind: is_old.then_some("message"),
            message_id: message_id.unwrap_or_else(|| admitted.id().to_string()),
            role: if is_old { "user" } else { "ROLE_USER" },
            ids,
            parts: admitted
                .parts()
                .iter()
                .map(|part| part.spelled(carrier))
                .collect(),
            metadata: rebuilt::WithVerdict {
                passed: message_metadata,
                verdict: [(VERDICT_KEY, verdict)].into(),
            },
        };
        let request = rebuilt::Request {
            jsonrpc: "2.0",
            id: &self.reply.id,
            method: &self.method,
            params: rebuilt::Params {
                message,
                configuration: Some(&configuration).filter(|settings| !settings.is_empty()),
                metadata: Some(metadata).filter(|metadata| !metadata.is_empty()),
            },
        };
        serde_json::to_string(&request).map_err(|error| {
            let reason = format!("the message cannot be written for the agent: {error}");
            Refusal::malformed(reason, "Send only plain JSON.")
        })
    }
}

impl Operation {
    fn named(method: &str, configuration: Member<'_>) -> Result<Self, (Fault, Refusal)> {
        // Such as `taskPushNotificationConfig` and `tasks/pushNotificationConfig/set`.
        let is_push = |name: &str| {
            name.replace('_', "")
                .to_lowercase()
                .contains("pushnotification")
        };
        let mut configuration = configuration.get().into_iter().flat_map(Raw::members);
        if is_push(method) || configuration.any(|(name, value)| is_push(&name) && !value.is_null())
        {
            let refusal = Refusal::malformed(
                "push notifications are off, since nobody signs the address that they go to",
                "Stream the task, or poll it.",
            );
            return Err((Fault::NoPush, refusal));
        }
        Ok(match method {
            "SendMessage" => Self::Send(Carrier::A2a10),
            "SendStreamingMessage" => Self::Send(Carrier::A2a10Stream),
            "message/send" => Self::Send(Carrier::A2a03),
            "message/stream" => Self::Send(Carrier::A2a03Stream),
            "GetTask" | "tasks/get" => Self::Get,
            "SubscribeToTask" | "tasks/resubscribe" => Self::Subscribe,
            "CancelTask" | "tasks/cancel" => Self::Cancel,
            "ListTasks" => Self::List,
            _ => {
                let refusal = Refusal::malformed(
                    format!(
                        "the method {} is not passed on to the agent",
                        Quoted::new(method)
                    ),
                    "Send an instruction with SendMessage or message/send.",
                );
                return Err((Fault::NoMethod, refusal));
            }
        })
    }
}

/// The task and context that the message names.
///
/// They decide what the words mean, as when "yes" answers another task's question. So each must
/// be a claim of the invocation, which the node then compares with the message.
fn signed_ids(request: &[u8]) -> Result<Object, Refusal> {
    // The node refuses, and counts, whatever cannot be read here.
    let Ok(envelope) = Envelope::parse(request) else {
        return Ok(Object::new());
    };
    let token = envelope.authority().and_then(|authority| authority.token());
    let Some(Ok(token)) = token.map(str::parse::<Token>) else {
        return Ok(Object::new());
    };
    let ids = [
        ("taskId", "task_id", envelope.task_id()),
        ("contextId", "context_id", envelope.context_id()),
    ];
    ids.into_iter()
        .filter_map(|(member, claim, id)| Some((member, claim, id?)))
        .map(|(member, claim, id)| match token.claims().get(claim) {
            Some(Value::String(_)) => Ok((member.into(), id.into())),
            _ => Err(Refusal::new(
                Code::MessageAltered,
                format!("the message has a `{member}` that the invocation does not sign"),
                format!("Sign again with the claim `{claim}`."),
            )),
        })
        .collect()
}

fn kept(metadata: Member<'_>, passed: &[String]) -> Metadata {
    let members = metadata.get().into_iter().flat_map(Raw::members);
    members
        .filter(|(key, _)| key != VERDICT_KEY && passed.iter().any(|passed| passed == key))
        .map(|(key, value)| (key.into(), Lazy::new(value)))
        .collect()
}

/// The members called `names` that are short, or short lists.
fn settings<const N: usize>(object: Member<'_>, names: [&'static str; N]) -> Object {
    let setting = |value: Raw<'_>| match value.items().nth(MAX_SETTING_ITEMS) {
        None if value.is_array() => value.items().map(name).collect(),
        _ => name(value),
    };
    let members = names.into_iter().zip(object.pick(names));
    members
        .filter_map(|(name, member)| Some((name.into(), setting(member.get()?)?)))
        .collect()
}

/// The value, if it is a short string, a number or a boolean.
fn name(value: Raw<'_>) -> Option<Value> {
    Some(value.shallow()).filter(|value| match value {
        Value::String(text) => text.len() <= MAX_NAME_BYTES,
        _ => value.is_number() || value.is_boolean(),
    })
}
