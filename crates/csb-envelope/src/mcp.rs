//! A call to an MCP server, as it is signed and as rules see it.

use std::sync::Arc;

use crate::json::{self, Document, Lazy, Object, Raw, Value};
use crate::{Code, Digest, Instruction, Part, Quoted, Refusal, Scope};

/// The key of the authority object in an MCP request's `params._meta`.
pub const MCP_AUTHORITY_KEY: &str = "csb/authority";

/// The key of the verdict in the `_meta` of a request that a guard passes on, and of its result.
pub const MCP_VERDICT_KEY: &str = "csb/verdict";

pub(crate) const META: &str = "_meta";
const ARGUMENTS: &str = "arguments";

/// The longest name of a tool or a prompt, and the longest URI. Both go into the ledger.
const MAX_NAME_BYTES: usize = 256;
const MAX_URI_BYTES: usize = 8 << 10;

/// An MCP request that needs authority, without its id and its `_meta`.
///
/// The [instruction](Self::instruction) is derived from the call, so a sender cannot say one thing
/// to the rules and another to the server.
///
/// ```
/// use csb_envelope::McpCall;
///
/// let arguments = csb_envelope::json::parse_object(br#"{"path": "/srv/a.txt"}"#)?;
/// let call = McpCall::tool("read_file", arguments)?;
/// assert_eq!(call.scope().as_str(), "tools/read_file");
/// assert_eq!(call.instruction().action(), "read_file");
/// # Ok::<(), csb_envelope::Refusal>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct McpCall(Arc<Call>);

#[derive(PartialEq, Eq)]
struct Call {
    method: &'static str,
    params: Box<str>,
    instruction: Instruction,
    scope: Scope,
    other_param: Option<String>,
}

impl McpCall {
    /// The method that calls a tool.
    pub const TOOL: &str = "tools/call";
    const RESOURCE: &str = "resources/read";
    const PROMPT: &str = "prompts/get";

    /// The methods that need authority.
    pub const METHODS: [&str; 3] = [Self::TOOL, Self::RESOURCE, Self::PROMPT];

    /// A call of the tool `name`.
    pub fn tool(name: &str, arguments: Object) -> Result<Self, Refusal> {
        let params = [("name", name.into()), (ARGUMENTS, arguments.into())];
        let params = params.map(|(name, value)| (name.into(), value));
        Self::new(Self::TOOL, Object::from_iter(params))
    }

    /// A call of one of the [`METHODS`](Self::METHODS). Any `_meta` in `params` is left out.
    pub fn new(method: &str, params: Object) -> Result<Self, Refusal> {
        Self::parse(method, &Value::from(params).to_string())
    }

    /// Like [`new`](Self::new), with the params as JSON text.
    pub fn parse(method: &str, params: &str) -> Result<Self, Refusal> {
        Self::read(method, Document::parse(params.as_bytes())?.root())
    }

    /// The call whose [`part`](Self::part) is all that `parts` holds.
    pub fn from_parts(parts: &[Part]) -> Result<Self, Refusal> {
        let data = parts.first().filter(|_| parts.len() == 1);
        let data = data.and_then(Part::lazy_data).ok_or_else(|| {
            Refusal::malformed(
                "an MCP request has one call and no other part",
                "Sign it with `csb mcp sign`, or make its order with `Order::for_call`.",
            )
        })?;
        let document = data.document();
        let [method, params] = document.root().object()?.pick(["method", "params"]);
        let method = method.required(Raw::text)?;
        params.required(|params| Self::read(&method, params))
    }

    pub(crate) fn read(method: &str, params: Raw<'_>) -> Result<Self, Refusal> {
        let known = Self::METHODS.into_iter().find(|known| *known == method);
        let method = known.ok_or_else(|| {
            Refusal::malformed(
                format!("the MCP method {} takes no authority", Quoted::new(method)),
                "Sign only tools/call, resources/read and prompts/get.",
            )
        })?;
        let own: &[&str] = match method {
            Self::RESOURCE => &["uri"],
            _ => &["name", ARGUMENTS],
        };
        let mut other_param = None;
        for (name, value) in params.object()?.members().filter(|(name, _)| name != META) {
            json::check_raw_integers(value)?;
            if !own.contains(&&*name) {
                check_unlike(&name, own)?;
                other_param.get_or_insert(name.into_owned());
            }
        }

        let text = params.canonical_without(META, usize::MAX);
        let text = String::from_utf8(text.unwrap_or_default()).unwrap_or_default();
        let (instruction, scope) = derive(method, Document::parse(text.as_bytes())?.root())?;
        Ok(Self(Arc::new(Call {
            method,
            params: text.into(),
            instruction,
            scope,
            other_param,
        })))
    }

    /// The JSON-RPC method.
    pub fn method(&self) -> &'static str {
        self.0.method
    }

    /// The params in their JCS form, which is what is signed, checked and forwarded.
    pub fn params(&self) -> &str {
        &self.0.params
    }

    /// What rules check. Its arguments are [confidential](Instruction::is_confidential).
    pub fn instruction(&self) -> &Instruction {
        &self.0.instruction
    }

    /// The scope that it needs: `tools/NAME`, `resources` or `prompts/NAME`.
    pub fn scope(&self) -> &Scope {
        &self.0.scope
    }

    /// The one part that an invocation's `msg_hash` covers: `{"data": {"method", "params"}}`.
    pub fn part(&self) -> Part {
        let (method, params) = (self.method(), self.params());
        Part::of_lazy_data(Lazy::of_text(format!(
            r#"{{"method":"{method}","params":{params}}}"#
        )))
    }

    /// The `msg_hash` of an invocation that signs it.
    pub fn digest(&self) -> Digest {
        let pieces = [
            r#"[{"data":{"method":""#,
            self.method(),
            r#"","params":"#,
            self.params(),
            "}}]",
        ];
        Digest::of_all(&pieces.map(str::as_bytes))
    }

    /// Checks that its [instruction](Self::instruction) is all that it says, as a rule without `text` demands.
    pub fn check_has_only_instruction(&self) -> Result<(), Refusal> {
        self.0.other_param.as_ref().map_or(Ok(()), |name| {
            Err(Refusal::new(
                Code::ConstraintViolation,
                format!("no rule checks the call's param {}", Quoted::new(name)),
                "Leave that param out, or ask for a rule with `text`.",
            ))
        })
    }

    /// Checks that one of `held` covers `needed`, which is a call's [scope](Self::scope).
    pub fn check_scope(needed: &Scope, held: &[Scope]) -> Result<(), Refusal> {
        if held.iter().any(|scope| scope.covers(needed)) {
            return Ok(());
        }
        Err(Refusal::new(
            Code::ScopeViolation,
            format!(
                "the call needs the scope {}, which the instruction lacks",
                Quoted::new(needed)
            ),
            "Sign it with that scope, under a grant that covers it.",
        ))
    }
}

/// Leaves out the params, which can be large and secret.
impl std::fmt::Debug for McpCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "McpCall({} {:?})",
            self.method(),
            self.instruction().resource()
        )
    }
}

fn derive(method: &str, params: Raw<'_>) -> Result<(Instruction, Scope), Refusal> {
    let [name, uri, arguments] = params.pick(["name", "uri", ARGUMENTS]);
    if method == McpCall::RESOURCE {
        let uri = uri.required(|uri| short_text(uri, MAX_URI_BYTES))?;
        return Ok((
            Instruction::of_call(&uri, method, None)?,
            "resources".parse()?,
        ));
    }
    let name = name.required(|name| short_text(name, MAX_NAME_BYTES))?;
    let (resource, action) = match method {
        McpCall::TOOL => (format!("tools/{name}"), name.as_str()),
        _ => (format!("prompts/{name}"), method),
    };
    let instruction = Instruction::of_call(&resource, action, arguments.optional(Raw::object)?)?;
    Ok((instruction, resource.parse()?))
}

fn short_text(value: Raw<'_>, limit: usize) -> Result<String, Refusal> {
    match value.text()? {
        text if text.is_empty() => Err(json::empty()),
        text if text.len() <= limit => Ok(text.into()),
        _ => Err(Refusal::new(
            Code::TooLarge,
            format!("it is over {limit} bytes"),
            "Use a shorter one.",
        )),
    }
}

/// Go's JSON reader ignores case, so a server could take `Name` for the `name` that was checked.
fn check_unlike(name: &str, own: &[&str]) -> Result<(), Refusal> {
    let folded = name.to_uppercase().to_lowercase();
    if !own.contains(&&*folded) && folded != META {
        return Ok(());
    }
    Err(Refusal::malformed(
        format!(
            "the param {} differs only by case from `{folded}`",
            Quoted::new(name)
        ),
        "Send only that one.",
    ))
}
