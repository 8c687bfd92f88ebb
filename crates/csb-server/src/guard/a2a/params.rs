//! The unsigned members of a call that are passed on: ids, numbers and switches, each of a known type.

use csb_envelope::Refusal;
use csb_envelope::json::{Member, Object, Raw, Value};

/// No setting is signed, so none has room for prose.
pub(super) const MAX_NAME_BYTES: usize = 256;
const MAX_NAMES: usize = 64;

/// The longest id or page token, which the agent or the guard has made.
const MAX_TOKEN_BYTES: usize = 4096;

#[derive(Clone, Copy)]
enum Kind {
    Name,
    Names,
    Token,
    /// Protobuf's JSON also writes these as a name or a string of digits.
    Number,
    Flag,
}

/// A member's name, the other name by which SDKs on protobuf know it, and its type.
pub(super) struct Param(&'static str, &'static str, Kind);

const HISTORY: Param = Param("historyLength", "history_length", Kind::Number);

pub(super) const ONE_TASK: [Param; 2] = [Param("id", "id", Kind::Token), HISTORY];
pub(super) const TENANT: [Param; 1] = [Param("tenant", "tenant", Kind::Name)];
pub(super) const MESSAGE: [Param; 2] = [
    Param("messageId", "message_id", Kind::Name),
    Param("extensions", "extensions", Kind::Names),
];
pub(super) const LIST: [Param; 7] = [
    Param("contextId", "context_id", Kind::Token),
    Param("status", "status", Kind::Number),
    Param("pageSize", "page_size", Kind::Number),
    Param("pageToken", "page_token", Kind::Token),
    Param("statusTimestampAfter", "status_timestamp_after", Kind::Name),
    Param("includeArtifacts", "include_artifacts", Kind::Flag),
    HISTORY,
];
pub(super) const CONFIGURATION: [Param; 4] = [
    Param("acceptedOutputModes", "accepted_output_modes", Kind::Names),
    Param("blocking", "blocking", Kind::Flag),
    Param("returnImmediately", "return_immediately", Kind::Flag),
    HISTORY,
];

/// Those of `params` that `object` has, each under its first name. One that cannot be passed on is
/// refused, since to drop it would change what is asked.
pub(super) fn read(object: Member<'_>, params: &[Param]) -> Result<Object, Refusal> {
    let mut found = Object::new();
    for (given, raw) in object
        .optional(Raw::object)?
        .into_iter()
        .flat_map(Raw::members)
    {
        let known = params
            .iter()
            .find(|Param(name, other, _)| given == *name || given == *other);
        let Some(Param(name, _, kind)) = known.filter(|_| !raw.is_null()) else {
            continue;
        };
        let value = kind.read(raw).ok_or_else(|| {
            Refusal::malformed(
                format!("`{given}` is not {}", kind.describe()),
                "Correct it, or leave it out.",
            )
        })?;
        if found
            .insert((*name).into(), value.clone())
            .is_some_and(|other| other != value)
        {
            return Err(Refusal::malformed(
                format!("`{name}` is given twice, in two spellings"),
                "Send only one.",
            ));
        }
    }
    Ok(found)
}

impl Kind {
    fn read(self, raw: Raw<'_>) -> Option<Value> {
        let text = |raw: Raw<'_>, most| {
            raw.as_str()
                .filter(|text| text.len() <= most)
                .map(Value::from)
        };
        match self {
            Self::Name => text(raw, MAX_NAME_BYTES),
            Self::Token => text(raw, MAX_TOKEN_BYTES),
            Self::Names if !raw.is_array() || raw.items().nth(MAX_NAMES).is_some() => None,
            Self::Names => raw.items().map(|item| text(item, MAX_NAME_BYTES)).collect(),
            Self::Number => text(raw, 32).or_else(|| Some(raw.shallow()).filter(Value::is_number)),
            Self::Flag => Some(raw.shallow()).filter(Value::is_boolean),
        }
    }

    fn describe(self) -> String {
        match self {
            Self::Name => format!("a string of up to {MAX_NAME_BYTES} bytes"),
            Self::Token => format!("a string of up to {MAX_TOKEN_BYTES} bytes"),
            Self::Names => {
                format!("a list of up to {MAX_NAMES} strings of up to {MAX_NAME_BYTES} bytes")
            }
            Self::Number => "a number or a short name".into(),
            Self::Flag => "true or false".into(),
        }
    }
}
