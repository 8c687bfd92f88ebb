//! Reading a caller's JSON-RPC call, once.
//!
//! The agent never sees the caller's bytes, only what is rebuilt from the members named here. So its
//! parser cannot find something that this one passed over.

use csb_envelope::json::{Document, Member, Object, Raw};
use csb_envelope::{Envelope, Quoted, Refusal};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::params::{self, MAX_NAME_BYTES};
use super::reply::{Fault, Reply, Rpc, Version};
use super::route::{Metadata, Trimmings};
use crate::guard::VERDICT_KEY;

/// The most bytes of metadata that are passed on. The node keeps them until the job ends.
const MAX_METADATA_BYTES: usize = 256 << 10;

/// One call of a method that the guard knows.
pub(super) struct Call {
    pub(super) operation: Operation,
    pub(super) reply: Reply,
    pub(super) tenant: Option<String>,
}

pub(super) enum Operation {
    Send(Box<Message>),
    Get(Object),
    Subscribe(Object),
    Cancel(Object),
    List(Object),
}

/// A send: what the node judges, and what else of it may go to the agent.
pub(super) struct Message {
    pub(super) envelope: Envelope,
    pub(super) trimmings: Trimmings,
}

impl Call {
    /// Keeps the members of the metadata that are `passed`. The error is the answer to give.
    pub(super) fn parse(bytes: &[u8], passed: &[String]) -> Result<Self, Rpc> {
        let document = Document::parse(bytes).map_err(|refusal| unreadable(bytes, &refusal))?;
        let [id, version, method, params] =
            document.root().pick(["id", "jsonrpc", "method", "params"]);
        let mut reply = Reply {
            id: id.get().map(Raw::shallow).filter(is_id).unwrap_or_default(),
            ..Reply::default()
        };
        let is_json_rpc = version.get().and_then(Raw::as_str).as_deref() == Some("2.0");
        let method = method
            .get()
            .and_then(Raw::as_str)
            .filter(|_| is_json_rpc && !reply.id.is_null());
        let Some(method) = method else {
            let refusal = Refusal::malformed(
                "the body is not a JSON-RPC 2.0 call with a `method` and a short `id`",
                "Send one A2A call over JSON-RPC.",
            );
            return Err(reply.error(Fault::InvalidRequest, &refusal));
        };
        reply.version = if method.contains('/') {
            Version::V03
        } else {
            Version::V10
        };
        reply.is_stream = [
            "SendStreamingMessage",
            "message/stream",
            "SubscribeToTask",
            "tasks/resubscribe",
        ]
        .contains(&&*method);

        let [configuration] = params.pick(["configuration"]);
        check_no_push(&method, configuration)
            .map_err(|refusal| reply.error(Fault::NoPush, &refusal))?;
        let operation = match &*method {
            "SendMessage" | "SendStreamingMessage" | "message/send" | "message/stream" => {
                Message::read(&document, params, passed)
                    .map(|message| Operation::Send(message.into()))
            }
            "GetTask" | "tasks/get" => one_task(params).map(Operation::Get),
            "SubscribeToTask" | "tasks/resubscribe" => one_task(params).map(Operation::Subscribe),
            "CancelTask" | "tasks/cancel" => one_task(params).map(Operation::Cancel),
            "ListTasks" => params::read(params, &params::LIST).map(Operation::List),
            _ => return Err(not_passed_on(&reply, &method)),
        };
        let read =
            operation.and_then(|operation| Ok((operation, params::read(params, &params::TENANT)?)));
        let (operation, tenant) =
            read.map_err(|refusal| reply.error(Fault::InvalidParams, &refusal))?;
        if let Operation::Send(message) = &operation {
            reply.context = message.envelope.context_id().map(String::from);
        }
        let tenant = tenant
            .get("tenant")
            .and_then(Value::as_str)
            .filter(|name| !name.is_empty());
        Ok(Self {
            operation,
            reply,
            tenant: tenant.map(String::from),
        })
    }
}

impl Message {
    fn read(
        document: &Document<'_>,
        params: Member<'_>,
        passed: &[String],
    ) -> Result<Self, Refusal> {
        let envelope = Envelope::read(document)?;
        let [message, configuration, metadata] =
            params.pick(["message", "configuration", "metadata"]);
        let [message_metadata] = message.pick(["metadata"]);
        let mut unsigned = params::read(message, &params::MESSAGE)?;
        let trimmings = Trimmings {
            message_id: unsigned
                .remove("messageId")
                .and_then(|id| id.as_str().map(String::from)),
            extensions: unsigned
                .remove("extensions")
                .and_then(|it| serde_json::from_value(it).ok())
                .unwrap_or_default(),
            configuration: params::read(configuration, &params::CONFIGURATION)?,
            message_metadata: kept(message_metadata, passed)?,
            metadata: kept(metadata, passed)?,
        };
        Ok(Self {
            envelope,
            trimmings,
        })
    }
}

fn is_id(id: &Value) -> bool {
    id.is_number() || id.as_str().is_some_and(|id| id.len() <= MAX_NAME_BYTES)
}

/// The answer to a body that is no JSON, or that breaks one of the stricter rules for a message.
fn unreadable(bytes: &[u8], refusal: &Refusal) -> Rpc {
    #[derive(Deserialize)]
    struct OnlyId<'a> {
        #[serde(borrow)]
        id: Option<&'a RawValue>,
    }
    let Ok(json) = serde_json::from_slice::<&RawValue>(bytes) else {
        return Reply::default().error(Fault::Parse, refusal);
    };
    let call = serde_json::from_str::<OnlyId<'_>>(json.get())
        .ok()
        .filter(|_| json.get().starts_with('{'));
    let id = call
        .and_then(|call| call.id)
        .filter(|id| id.get().len() <= 2 * MAX_NAME_BYTES);
    let id = id
        .and_then(|id| serde_json::from_str(id.get()).ok())
        .filter(is_id);
    Reply {
        id: id.unwrap_or_default(),
        ..Reply::default()
    }
    .error(Fault::InvalidRequest, refusal)
}

fn one_task(params: Member<'_>) -> Result<Object, Refusal> {
    let params = params::read(params, &params::ONE_TASK)?;
    match params.get("id").and_then(Value::as_str) {
        None | Some("") => Err(Refusal::malformed(
            "the call names no task",
            "Give the task's `id` in `params`.",
        )),
        Some(_) => Ok(params),
    }
}

fn check_no_push(method: &str, configuration: Member<'_>) -> Result<(), Refusal> {
    // Such as `taskPushNotificationConfig` and `tasks/pushNotificationConfig/set`.
    let is_push = |name: &str| {
        name.replace('_', "")
            .to_lowercase()
            .contains("pushnotification")
    };
    let mut configuration = configuration.get().into_iter().flat_map(Raw::members);
    if is_push(method) || configuration.any(|(name, value)| is_push(&name) && !value.is_null()) {
        return Err(Refusal::malformed(
            "push notifications are off, since nobody signs the address that they go to",
            "Stream the task, or poll it.",
        ));
    }
    Ok(())
}

fn not_passed_on(reply: &Reply, method: &str) -> Rpc {
    let reason = format!(
        "the method {} is not passed on to the agent",
        Quoted::new(method)
    );
    match method {
        "GetExtendedAgentCard" | "agent/getAuthenticatedExtendedCard" => reply.error(
            Fault::Unsupported,
            &Refusal::malformed(reason, "Read the public card."),
        ),
        _ => reply.error(
            Fault::NoMethod,
            &Refusal::malformed(
                reason,
                "Send an instruction with SendMessage or message/send.",
            ),
        ),
    }
}

fn kept(metadata: Member<'_>, passed: &[String]) -> Result<Metadata, Refusal> {
    let members = metadata.get().into_iter().flat_map(Raw::members);
    let members = Vec::from_iter(
        members.filter(|(key, _)| key != VERDICT_KEY && passed.iter().any(|it| it == key)),
    );
    if members
        .iter()
        .map(|(_, value)| value.source().len())
        .sum::<usize>()
        > MAX_METADATA_BYTES
    {
        let reason = format!("the metadata to pass on is over {MAX_METADATA_BYTES} bytes");
        return Err(Refusal::malformed(reason, "Send bulky data as a part."));
    }
    let raw = |(key, value): (_, Raw<'_>)| {
        Some((
            String::from(key),
            RawValue::from_string(value.source().into()).ok()?,
        ))
    };
    Ok(members.into_iter().filter_map(raw).collect())
}
