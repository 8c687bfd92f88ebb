use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::json::{self, Compact, Object, Raw, Value};
use crate::{Did, Digest, Part, Quoted, Refusal, Resource};

/// What an invocation asks for, in a form that constraints and conflict rules can check.
///
/// Cloning is cheap, and it takes little more memory than its JSON.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Instruction {
    resource: Resource,
    action: Arc<str>,
    #[serde(default, skip_serializing_if = "Compact::is_empty")]
    #[cfg_attr(feature = "schema", schemars(with = "Object"))]
    args: Compact,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    irreversible: bool,
    /// Present in the record of an MCP call: `args` has only the values that its deciding rules compare or spend.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    abridged: bool,
    #[serde(skip)]
    is_of_call: bool,
}

impl Instruction {
    /// An instruction to do `action` to `resource`.
    pub fn new(resource: &str, action: &str) -> Result<Self, Refusal> {
        Self::on(resource.parse()?, action)
    }

    fn on(resource: Resource, action: &str) -> Result<Self, Refusal> {
        if action.is_empty() {
            return Err(Refusal::malformed(
                "the action is empty",
                "Name the action, such as \"update\".",
            ));
        }
        Ok(Self {
            resource,
            action: action.into(),
            args: Compact::default(),
            irreversible: false,
            abridged: false,
            is_of_call: false,
        })
    }

    /// The instruction of an MCP call, whose `args` are in their JCS form.
    pub(crate) fn of_call(
        resource: &str,
        action: &str,
        args: Option<Raw<'_>>,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            args: args.map(Compact::of_canonical).unwrap_or_default(),
            is_of_call: true,
            ..Self::new(resource, action)?
        })
    }

    /// Reads an invocation's `instruction` claim.
    pub fn from_json(value: &Value) -> Result<Self, Refusal> {
        Self::from_raw(Compact::of(json::object(value)?).document().root())
    }

    /// Like [`from_json`](Self::from_json), for a claim in a [`Document`](json::Document).
    pub fn from_raw(claim: Raw<'_>) -> Result<Self, Refusal> {
        Self::read(claim, str::parse)
    }

    /// Like [`from_json`](Self::from_json), for a claim that is evidence of what was once asked.
    /// Its resource is not checked.
    pub fn from_evidence(value: &Value) -> Result<Self, Refusal> {
        let claim = Compact::of(json::object(value)?);
        Self::read(claim.document().root(), |text| {
            Ok(Resource::unchecked(text))
        })
    }

    fn read(
        claim: Raw<'_>,
        read_resource: fn(&str) -> Result<Resource, Refusal>,
    ) -> Result<Self, Refusal> {
        let [args, irreversible, resource, action] =
            claim
                .object()?
                .pick(["args", "irreversible", "resource", "action"]);
        let args = args.optional(|args| {
            let args = args.to_value();
            json::check_integers(&args)?;
            json::object(&args).map(Compact::of)
        })?;
        Ok(Self {
            args: args.unwrap_or_default(),
            irreversible: irreversible.optional(Raw::flag)?.unwrap_or(false),
            ..Self::on(
                read_resource(&resource.required(Raw::text)?)?,
                &action.required(Raw::text)?,
            )?
        })
    }

    /// Adds an argument, which constraints name as `args.<name>`.
    #[must_use]
    pub fn with_arg(mut self, name: &str, value: impl Into<Value>) -> Self {
        let mut args = self.args();
        args.insert(name.into(), value.into());
        self.args = Compact::of(&args);
        self
    }

    /// Marks the instruction as one that cannot be undone, so that no rule displaces it lightly.
    #[must_use]
    pub fn irreversible(mut self) -> Self {
        self.irreversible = true;
        self
    }

    /// Removes the arguments, for a reader who may not see them. Returns whether there were any.
    pub fn remove_args(&mut self) -> bool {
        !std::mem::take(&mut self.args).is_empty()
    }

    /// A copy with no arguments.
    #[must_use]
    pub fn without_args(&self) -> Self {
        Self {
            args: Compact::default(),
            ..self.clone()
        }
    }

    /// A copy for a record, which says that `kept` is only some of the arguments.
    #[must_use]
    pub fn abridged_to(&self, kept: &Object) -> Self {
        Self {
            args: Compact::of(kept),
            abridged: true,
            is_of_call: false,
            ..self.clone()
        }
    }

    /// Whether it is a [record's copy](Self::abridged_to), which nobody must carry out.
    pub fn is_abridged(&self) -> bool {
        self.abridged
    }

    /// Whether it comes from an [`McpCall`](crate::McpCall), whose arguments can be whole files or secrets.
    /// No refusal quotes them.
    pub fn is_confidential(&self) -> bool {
        self.is_of_call || self.abridged
    }

    /// What is acted on.
    pub fn resource(&self) -> &Resource {
        &self.resource
    }

    /// What is done to it.
    pub fn action(&self) -> &str {
        &self.action
    }

    /// The arguments, if any. Each call builds them anew.
    pub fn args(&self) -> Object {
        self.args.to_object()
    }

    /// The arguments as text, for reading where they lie.
    pub fn args_document(&self) -> json::Document<'_> {
        self.args.document()
    }

    /// The one data part `{"resource", "action", "args"}` that a host gets under rules. Its numbers
    /// are in their JCS form, so `500.0` is `500`.
    pub fn to_part(&self) -> Part {
        let asked = serde_json::json!({"resource": self.resource, "action": self.action, "args": self.args});
        let signed = json::canonical(&asked).ok();
        Part::data(
            signed
                .and_then(|text| serde_json::from_slice(&text).ok())
                .unwrap_or(asked),
        )
    }

    /// The argument called `name`.
    pub fn arg(&self, name: &str) -> Option<Value> {
        self.args.get(name)
    }

    /// Whether it has any argument.
    pub fn has_args(&self) -> bool {
        !self.args.is_empty()
    }

    /// SHA-256 of the JCS form of the arguments, in which `1` and `1.0` are the same.
    pub fn args_digest(&self) -> Digest {
        // Hashing fails only on a number that is not finite, and JSON has none.
        json::digest_in_order(&self.args.document().root()).unwrap_or_else(|_| Digest::of([]))
    }

    /// Whether it cannot be undone.
    pub fn is_irreversible(&self) -> bool {
        self.irreversible
    }
}

/// The name of one instruction at both its ends: `ins_` and 32 hex digits.
///
/// It is the first half of SHA-256(sender, a zero byte, `jti`), so it is the same across retries
/// and no sender can take another's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(with = "String", extend("pattern" = r"^ins_[0-9a-f]{32}$"))
)]
pub struct InstructionId(u128);

serde_as_text!(InstructionId);

impl InstructionId {
    /// The id of the instruction that `sender` calls `jti`.
    pub fn new(sender: &Did, jti: &str) -> Self {
        let digest = Digest::of_all(&[sender.as_str().as_bytes(), &[0], jti.as_bytes()]);
        Self::from_bytes(digest.prefix())
    }

    /// The id with these bytes.
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(u128::from_be_bytes(bytes))
    }

    /// The bytes of the id, which sort as ids do.
    pub const fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }
}

impl FromStr for InstructionId {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        text.strip_prefix("ins_")
            .and_then(|digits| hex::FromHex::from_hex(digits).ok())
            .map(|bytes| Self(u128::from_be_bytes(bytes)))
            .ok_or_else(|| {
                Refusal::malformed(
                    format!("{} is not an instruction's id", Quoted::new(text)),
                    "Use the verdict's `instruction_id`: \"ins_\" and 32 hex digits.",
                )
            })
    }
}

impl fmt::Display for InstructionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; 32];
        hex::encode_to_slice(self.to_bytes(), &mut digits).map_err(|_| fmt::Error)?;
        f.write_str("ins_")?;
        f.write_str(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for InstructionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
