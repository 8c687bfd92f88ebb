use axum::response::Response;
use csb_envelope::json::{self, Object};
use csb_envelope::{Carrier, Code, Envelope, Part, Quoted, Refusal};
use csb_node::Verdict;
use csb_sig::Token;
use serde_json::{Value, json};

use super::VERDICT_KEY;
use super::reply::{Fault, Reply, Version};

/// The longest id or setting that is passed on. None is signed, so none has room for prose.
const MAX_NAME_BYTES: usize = 256;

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
    params: Value,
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
    /// The error is the answer to give.
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, Box<Response>> {
        let invalid = |refusal| Reply::default().error(Fault::InvalidRequest, &refusal);
        let mut request = json::parse_object(bytes).map_err(invalid)?;
        let id = request
            .remove("id")
            .filter(|id| id.is_number() || (id.is_string() && is_name(id)));
        let is_json_rpc = request
            .get("jsonrpc")
            .is_some_and(|version| version == "2.0");
        let (true, Some(id), Some(Value::String(method))) =
            (is_json_rpc, id, request.remove("method"))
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
        let params = request.remove("params").unwrap_or_default();
        let operation = Operation::named(&method, &params)
            .map_err(|(fault, refusal)| reply.error(fault, &refusal))?;
        reply.is_stream = matches!(
            operation,
            Operation::Send(Carrier::A2a10Stream | Carrier::A2a03Stream)
        );
        let params = match operation {
            Operation::Send(_) => params,
            Operation::List => settings(params.as_object(), &LIST_PARAMS).into(),
            _ => settings(params.as_object(), &TASK_PARAMS).into(),
        };
        Ok(Self {
            operation,
            reply,
            method,
            params,
        })
    }

    /// The task that a call about one task names.
    pub(super) fn task_id(&self) -> Option<&str> {
        let id = self
            .params
            .get("id")
            .filter(|_| self.operation != Operation::List);
        id?.as_str()
    }

    /// A call that is not a send, of which only the ids and settings were kept.
    pub(super) fn without_content(&self) -> Value {
        self.with_params(self.params.clone())
    }

    /// The send with only the signed `parts`, the `verdict`, and the metadata that is `passed`.
    pub(super) fn with_verdict(
        &self,
        carrier: Carrier,
        (parts, ids): (&[Part], Object),
        verdict: &Verdict,
        passed: &[String],
    ) -> Result<Value, Refusal> {
        let given = self
            .params
            .pointer("/message/messageId")
            .filter(|id| is_name(id));
        let own = verdict.instruction_id().map(|id| id.to_string());
        let message_id = given.and_then(Value::as_str).or(own.as_deref());
        let envelope = Envelope::new(carrier, message_id.unwrap_or_default(), parts)?;
        let params = envelope.as_json().get("params");
        let message = params.and_then(|params| params["message"].as_object());
        let mut message = message.cloned().unwrap_or_default();
        message.extend(ids);

        let kept = |pointer: &str| -> Object {
            let metadata = self.params.pointer(pointer).and_then(Value::as_object);
            (metadata.into_iter().flatten())
                .filter(|(key, _)| passed.contains(key) && *key != VERDICT_KEY)
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect()
        };
        let mut metadata = kept("/message/metadata");
        metadata.insert(VERDICT_KEY.into(), json!(verdict));
        message.insert("metadata".into(), metadata.into());

        let configuration = self.params.get("configuration").and_then(Value::as_object);
        let params = [
            ("message", message),
            ("configuration", settings(configuration, &CONFIGURATION)),
            ("metadata", kept("/metadata")),
        ];
        let params = params.into_iter().filter(|(_, object)| !object.is_empty());
        Ok(self.with_params(params.collect()))
    }

    fn with_params(&self, params: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": self.reply.id, "method": self.method, "params": params})
    }
}

impl Operation {
    fn named(method: &str, params: &Value) -> Result<Self, (Fault, Refusal)> {
        // Such as `taskPushNotificationConfig` and `tasks/pushNotificationConfig/set`.
        let is_push = |name: &str| {
            name.replace('_', "")
                .to_lowercase()
                .contains("pushnotification")
        };
        let configuration = params.get("configuration").and_then(Value::as_object);
        let mut configuration = configuration.into_iter().flatten();
        if is_push(method) || configuration.any(|(name, value)| is_push(name) && !value.is_null()) {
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

/// The task and context that the message names, as members for the rebuilt one.
///
/// They decide what the words mean, as when "yes" answers another task's question. So each must
/// be a claim of the invocation, which the node then compares with the message.
pub(super) fn signed_ids(request: &[u8]) -> Result<Object, Refusal> {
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

fn settings(object: Option<&Object>, names: &[&str]) -> Object {
    let is_setting = |value: &Value| match value {
        Value::Array(items) => items.len() <= 64 && items.iter().all(is_name),
        _ => is_name(value),
    };
    (object.into_iter().flatten())
        .filter(|(name, value)| names.contains(&name.as_str()) && is_setting(value))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

fn is_name(value: &Value) -> bool {
    match value {
        Value::String(text) => text.len() <= MAX_NAME_BYTES,
        _ => value.is_number() || value.is_boolean(),
    }
}
