use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use crate::json::{Document, Lazy, Member, Object, Raw, Value};
use crate::mcp::{MCP_AUTHORITY_KEY, META, McpCall};
use crate::part::one_spelling;
use crate::{Authority, Code, CrossDomain, Part, Quoted, Refusal};

/// The A2A extension's URI, which is also the authority object's key in a message's metadata.
pub const EXTENSION_URI: &str = "urn:csb:delegation:v0.9";

/// The largest message, unless its executor allows more: 4 MiB.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// The most that an executor can allow, and that a signer builds: 32 MiB.
pub const MESSAGE_BYTES_CEILING: usize = 32 << 20;

/// A request in any [`Carrier`], read but not yet verified.
///
/// It keeps the whole request, so displaying or serialising it gives back every member, known or
/// not. It keeps it as text, so reading a request takes at most 10 times its size, whatever its shape.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Envelope {
    request: Lazy<Object>,
    #[serde(skip)]
    content: Content,
}

/// What CSB reads from a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Content {
    carrier: Option<Carrier>,
    parts: Arc<[Part]>,
    call: Option<McpCall>,
    authority: Option<Authority>,
    cross_domain: Option<CrossDomain>,
    task_id: String,
    context_id: String,
}

wire_enum! {
    /// The form of the request around a message.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Carrier as "carrier" {
        /// A2A 1.0 `SendMessage`.
        #[default]
        A2a10 = "a2a-1.0",
        /// A2A 1.0 `SendStreamingMessage`.
        A2a10Stream = "a2a-1.0-stream",
        /// A2A 0.3 `message/send`.
        A2a03 = "a2a-0.3",
        /// A2A 0.3 `message/stream`.
        A2a03Stream = "a2a-0.3-stream",
        /// CSB's `tasks/send`, which current A2A SDKs reject.
        TasksSend = "tasks-send",
        /// `{message, authority}`, with no JSON-RPC around it.
        Bare = "bare",
        /// An [`McpCall`], with the authority object in its `_meta`.
        Mcp = "mcp",
    }
}

impl Carrier {
    /// Those that can carry any parts, which is all but MCP.
    pub const OF_MESSAGES: &[Self] = &[
        Self::A2a10,
        Self::A2a10Stream,
        Self::A2a03,
        Self::A2a03Stream,
        Self::TasksSend,
        Self::Bare,
    ];

    /// The JSON-RPC method, if the carrier has only one.
    pub fn method(self) -> Option<&'static str> {
        match self {
            Self::A2a10 => Some("SendMessage"),
            Self::A2a10Stream => Some("SendStreamingMessage"),
            Self::A2a03 => Some("message/send"),
            Self::A2a03Stream => Some("message/stream"),
            Self::TasksSend => Some("tasks/send"),
            Self::Bare | Self::Mcp => None,
        }
    }
}

impl Envelope {
    /// Reads a request of at most [`MAX_MESSAGE_BYTES`].
    ///
    /// A JSON-RPC call that sends no message, such as `tasks/cancel`, has no carrier and no parts.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        Self::parse_up_to(MAX_MESSAGE_BYTES, bytes)
    }

    /// Like [`parse`](Self::parse), for a request of at most `limit` bytes.
    pub fn parse_up_to(limit: usize, bytes: &[u8]) -> Result<Self, Refusal> {
        Self::check_length(limit, bytes.len())?;
        Self::read(&Document::parse(bytes)?)
    }

    /// Refuses a request of `length` bytes as `too_large` if that is over `limit`.
    pub fn check_length(limit: usize, length: usize) -> Result<(), Refusal> {
        if length <= limit {
            return Ok(());
        }
        Err(Refusal::new(
            Code::TooLarge,
            format!("the message is over the limit of {limit} bytes"),
            "Send large content as a URL part, or have the executor's operator raise `quotas.message_bytes`, up to 32 MiB.",
        ))
    }

    /// Reads a request that the caller has parsed for its own needs, and whose length it has checked.
    pub fn read(document: &Document<'_>) -> Result<Self, Refusal> {
        let request = Lazy::new(document.root());
        Ok(Self {
            content: Content::read(document.root(), &request)?,
            request,
        })
    }

    /// A new request with no authority. `message_id` also serves as the JSON-RPC id.
    pub fn new(carrier: Carrier, message_id: &str, parts: &[Part]) -> Result<Self, Refusal> {
        let given = parts;
        let parts: Vec<_> = parts.iter().map(|part| part.spelled(carrier)).collect();
        let params = match carrier {
            Carrier::Mcp => return Self::of_call(&McpCall::from_parts(given)?, message_id, None),
            Carrier::A2a10 | Carrier::A2a10Stream => {
                json!({"message": {"messageId": message_id, "role": "ROLE_USER", "parts": parts}})
            }
            Carrier::A2a03 | Carrier::A2a03Stream => json!({"message": {
                "kind": "message", "messageId": message_id, "role": "user", "parts": parts,
            }}),
            Carrier::TasksSend => {
                json!({"id": message_id, "message": {"role": "user", "parts": parts}})
            }
            Carrier::Bare => json!({"message": {"role": "user", "parts": parts}}),
        };
        let request = match carrier.method() {
            Some(method) => {
                json!({"jsonrpc": "2.0", "id": message_id, "method": method, "params": params})
            }
            None => params,
        };
        Self::parse_up_to(MESSAGE_BYTES_CEILING, request.to_string().as_bytes())
    }

    /// The request that makes `call`, with any authority object and `cross_domain` in its `_meta`. It
    /// reads nothing again, since arguments can be large.
    pub fn of_call(
        call: &McpCall,
        id: &str,
        carried: Option<(&Authority, Option<&CrossDomain>)>,
    ) -> Result<Self, Refusal> {
        let authority =
            carried.map(|(authority, block)| authority.clone().with_cross_domain(block));
        let meta = authority
            .as_ref()
            .map(|it| format!(r#","{META}":{}"#, json!({MCP_AUTHORITY_KEY: it.as_json()})));
        let (id, method, meta) = (json!(id), call.method(), meta.unwrap_or_default());
        let members = call.params().strip_suffix('}').unwrap_or_default();
        let request = format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{members}{meta}}}}}"#
        );
        Self::check_length(MESSAGE_BYTES_CEILING, request.len())?;
        let cross_domain = carried.and_then(|(_, block)| block.cloned());
        Ok(Self {
            request: Lazy::of_text(request),
            content: Content::of_call(call.clone(), authority, cross_domain),
        })
    }

    /// Addresses the message to an existing task.
    pub fn with_task_id(self, id: &str) -> Result<Self, Refusal> {
        self.with_id("taskId", "id", id)
    }

    /// Places the message in an existing context, which `tasks/send` calls a session.
    pub fn with_context_id(self, id: &str) -> Result<Self, Refusal> {
        self.with_id("contextId", "sessionId", id)
    }

    fn with_id(self, in_message: &str, in_params: &str, id: &str) -> Result<Self, Refusal> {
        self.edit(|carrier, params| {
            match carrier {
                Carrier::Mcp => return None,
                Carrier::TasksSend => params.insert(in_params.into(), id.into()),
                _ => child(params, "message")?.insert(in_message.into(), id.into()),
            };
            Some(())
        })
    }

    /// Puts `authority` and `cross_domain` where the carrier has them, replacing any it had.
    pub fn with_authority(
        self,
        authority: &Authority,
        cross_domain: Option<&CrossDomain>,
    ) -> Result<Self, Refusal> {
        let mut authority = authority.as_json().clone();
        authority.remove("cross_domain");
        let block =
            cross_domain.map(|block| ("cross_domain".into(), block.as_json().clone().into()));
        self.edit(|carrier, params| {
            if carrier == Carrier::Mcp {
                authority.extend(block);
                child(params, META)?.insert(MCP_AUTHORITY_KEY.into(), authority.into());
                return Some(());
            }
            params.remove("authority");
            let message = child(params, "message")?;
            message.remove("authority");
            message.remove("cross_domain");
            if let Some(Value::Object(metadata)) = message.get_mut("metadata") {
                metadata.remove(EXTENSION_URI);
            }
            if matches!(carrier, Carrier::TasksSend | Carrier::Bare) {
                message.extend(block);
                params.insert("authority".into(), authority.into());
                return Some(());
            }
            authority.extend(block);
            child(message, "metadata")?.insert(EXTENSION_URI.into(), authority.into());
            match message.entry("extensions").or_insert(Value::Null) {
                Value::Array(uris) if uris.iter().any(|uri| uri == EXTENSION_URI) => {}
                Value::Array(uris) => uris.push(EXTENSION_URI.into()),
                absent => *absent = json!([EXTENSION_URI]),
            }
            Some(())
        })
    }

    /// The same message as a new request in `carrier`, whose id is `message_id`.
    ///
    /// It keeps the parts, the task and context ids, the authority object and `cross_domain`, which
    /// are all that a signature covers or an executor checks. It drops every other member.
    /// `tasks/send` always names a task, so there `message_id` serves if the message has none.
    pub fn to_carrier(&self, carrier: Carrier, message_id: &str) -> Result<Self, Refusal> {
        self.carrier().ok_or_else(no_message)?;
        let mut request = Self::new(carrier, message_id, self.parts())?;
        if let Some(id) = self.task_id() {
            request = request.with_task_id(id)?;
        }
        if let Some(id) = self.context_id() {
            request = request.with_context_id(id)?;
        }
        match (self.authority(), self.cross_domain()) {
            (Some(authority), block) => request.with_authority(authority, block),
            (None, Some(block)) => request.edit(|_, params| {
                let block = block.as_json().clone().into();
                child(params, "message")?.insert("cross_domain".into(), block);
                Some(())
            }),
            (None, None) => Ok(request),
        }
    }

    /// Changes the request and reads it afresh, so that what is written can always be read.
    fn edit(
        self,
        change: impl FnOnce(Carrier, &mut Object) -> Option<()>,
    ) -> Result<Self, Refusal> {
        let mut request = self.request.into_inner();
        let edited = self.content.carrier.and_then(|carrier| match carrier {
            Carrier::Bare => change(carrier, &mut request),
            _ => change(carrier, child(&mut request, "params")?),
        });
        edited.ok_or_else(no_message)?;
        Self::parse_up_to(
            MESSAGE_BYTES_CEILING,
            Value::from(request).to_string().as_bytes(),
        )
    }

    /// The form of the request, or `None` if its method sends no message.
    pub fn carrier(&self) -> Option<Carrier> {
        self.content.carrier
    }

    /// The message's parts.
    pub fn parts(&self) -> &[Part] {
        &self.content.parts
    }

    /// The call, if the carrier is MCP. It is the one part.
    pub fn call(&self) -> Option<&McpCall> {
        self.content.call.as_ref()
    }

    /// The message's parts, to keep without copying them.
    pub fn shared_parts(&self) -> Arc<[Part]> {
        self.content.parts.clone()
    }

    /// The authority object, wherever the request has it.
    pub fn authority(&self) -> Option<&Authority> {
        self.content.authority.as_ref()
    }

    /// The `cross_domain` block, wherever the request has it.
    pub fn cross_domain(&self) -> Option<&CrossDomain> {
        self.content.cross_domain.as_ref()
    }

    /// The task that the message is addressed to.
    pub fn task_id(&self) -> Option<&str> {
        Some(self.content.task_id.as_str()).filter(|id| !id.is_empty())
    }

    /// The context, or session, that the message is placed in.
    pub fn context_id(&self) -> Option<&str> {
        Some(self.content.context_id.as_str()).filter(|id| !id.is_empty())
    }

    /// The whole request. The first call builds it, as for [`Part::as_data`].
    pub fn as_json(&self) -> &Object {
        self.request.get()
    }
}

impl Content {
    fn read(request: Raw<'_>, text_of_request: &Lazy<Object>) -> Result<Self, Refusal> {
        let [method, params] = request.pick(["method", "params"]);
        let method = method.optional(Raw::text)?;
        if let Some(method) = method.as_deref().filter(|it| McpCall::METHODS.contains(it)) {
            let read_authority = |it| Authority::read(it, text_of_request.part(request, it));
            return params.required(|params| Self::read_call(method, params, read_authority));
        }
        let carrier = Carrier::ALL
            .iter()
            .copied()
            .find(|carrier| carrier.method() == method.as_deref());
        let names = ["message", "authority", "id", "sessionId"];
        let [mut message, beside_message, mut id, mut session] = match method {
            Some(_) => params.object()?.pick(names),
            None => request.pick(names),
        };
        if carrier.is_none() {
            message.value = None;
        } else if message.get().is_none() {
            return Err(no_message());
        }
        if carrier != Some(Carrier::TasksSend) {
            (id.value, session.value) = (None, None);
        }
        // The SDKs that are built on protobuf read snake_case names too.
        #[rustfmt::skip]
        let [parts, text, metadata, in_message, block, task, snake_task, context, snake_context] =
            message.object()?.pick([
                "parts", "text", "metadata", "authority", "cross_domain", "taskId", "task_id",
                "contextId", "context_id",
            ]);
        let [in_metadata] = metadata.object()?.pick([EXTENSION_URI]);

        let places = [beside_message, in_message, in_metadata];
        let authority = at_most_one("authority objects", &places, |it| {
            Authority::read(it, text_of_request.part(request, it))
        })?;
        let carried = places.into_iter().find(|place| place.get().is_some());
        let [carried] = carried.unwrap_or(in_metadata).pick(["cross_domain"]);
        let places = [block, carried];
        let cross_domain = at_most_one("`cross_domain` blocks", &places, CrossDomain::read)?;

        if let (None, Some(method)) = (carrier, &method) {
            if authority.as_ref().and_then(Authority::token).is_some() {
                return Err(Refusal::malformed(
                    format!(
                        "the method {} sends no message for the token to sign",
                        Quoted::new(method)
                    ),
                    "Send the instruction with SendMessage, message/send or tasks/send.",
                ));
            }
            return Ok(Self {
                authority,
                ..Self::default()
            });
        }

        Ok(Self {
            carrier,
            parts: read_parts(parts, text)?,
            call: None,
            cross_domain,
            authority,
            task_id: one_spelling(&[task, snake_task, id])?,
            context_id: one_spelling(&[context, snake_context, session])?,
        })
    }

    fn read_call<'a>(
        method: &str,
        params: Raw<'a>,
        read_authority: impl FnOnce(Raw<'a>) -> Result<Authority, Refusal>,
    ) -> Result<Self, Refusal> {
        let call = McpCall::read(method, params)?;
        let [meta] = params.pick([META]);
        let [carried] = meta.object()?.pick([MCP_AUTHORITY_KEY]);
        let [block] = carried.pick(["cross_domain"]);
        Ok(Self::of_call(
            call,
            carried.optional(read_authority)?,
            block.optional(CrossDomain::read)?,
        ))
    }

    fn of_call(
        call: McpCall,
        authority: Option<Authority>,
        cross_domain: Option<CrossDomain>,
    ) -> Self {
        Self {
            carrier: Some(Carrier::Mcp),
            parts: [call.part()].into(),
            call: Some(call),
            // v0.8's plain header never travelled over MCP, so legacy mode must not find one.
            authority: authority.filter(|it| it.token().is_some()),
            cross_domain,
            ..Self::default()
        }
    }
}

fn read_parts(parts: Member<'_>, text: Member<'_>) -> Result<Arc<[Part]>, Refusal> {
    match (parts.optional(Part::read_all)?, text.optional(Raw::text)?) {
        (Some(parts), None) => Ok(parts),
        (None, Some(text)) => Ok([Part::text(text)].into()),
        _ => Err(Refusal::malformed(
            "the message needs exactly one of `parts` and `text`",
            "Put all the content in `parts`.",
        )),
    }
}

fn at_most_one<T>(
    noun: &str,
    places: &[Member<'_>],
    read: impl Fn(Raw<'_>) -> Result<T, Refusal>,
) -> Result<Option<T>, Refusal> {
    let mut found = None;
    for place in places {
        if let Some(item) = place.optional(&read)?
            && found.replace(item).is_some()
        {
            return Err(Refusal::malformed(
                format!("the request has two {noun}"),
                "Send only one.",
            ));
        }
    }
    Ok(found)
}

/// The object called `name`, made if it is absent or null.
fn child<'a>(parent: &'a mut Object, name: &str) -> Option<&'a mut Object> {
    let member = parent.entry(name).or_insert(Value::Null);
    if member.is_null() {
        *member = Object::new().into();
    }
    member.as_object_mut()
}

fn no_message() -> Refusal {
    Refusal::malformed(
        "the request has no `message`",
        "Send an A2A SendMessage or message/send request, or {\"message\": …, \"authority\": …}.",
    )
}

impl FromStr for Envelope {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        Self::parse(text.as_bytes())
    }
}

/// Writes the request as compact JSON.
impl fmt::Display for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(&self.request).map_err(|_| fmt::Error)?)
    }
}
