use serde::Serialize;
use serde_json::json;

use crate::json::{self, Members, Object, Value};
use crate::{Domain, Refusal};

/// A message's `cross_domain` block (§5.3.2).
///
/// It is not signed, and the executor works out trust for itself. So every member is a hint, a
/// hint that cannot be read is ignored, and `sandbox_level` can only tighten the sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct CrossDomain(Object);

impl CrossDomain {
    /// The block of a message that goes straight from `source` to `target`.
    pub fn new(source: &Domain, target: &Domain) -> Self {
        Self(Object::from_iter([
            ("source_domain".into(), source.as_str().into()),
            ("target_domain".into(), target.as_str().into()),
            (
                "trust_chain".into(),
                json!([{"domain": source, "hop": 0}, {"domain": target, "hop": 1}]),
            ),
        ]))
    }

    /// Asks for a sandbox no looser than `level`.
    #[must_use]
    pub fn with_sandbox_level(mut self, level: SandboxLevel) -> Self {
        self.0.insert("sandbox_level".into(), level.as_str().into());
        self
    }

    /// Names the mapping table that the sender expects.
    #[must_use]
    pub fn with_scope_mapping_ref(mut self, id: &str) -> Self {
        self.0.insert("scope_mapping_ref".into(), id.into());
        self
    }

    /// A request to tighten the sandbox is not dropped silently, so it alone must be readable.
    pub(crate) fn from_json(value: &Value) -> Result<Self, Refusal> {
        let object = json::object(value)?;
        Members::of(object).optional("sandbox_level", json::parsed::<SandboxLevel>)?;
        Ok(Self(object.clone()))
    }

    /// The domain that the sender says it is in.
    pub fn source_domain(&self) -> Option<Domain> {
        json::parsed(self.0.get("source_domain")?).ok()
    }

    /// The domain that the sender says it addresses.
    pub fn target_domain(&self) -> Option<Domain> {
        json::parsed(self.0.get("target_domain")?).ok()
    }

    /// The domains that the sender says lie on the way.
    pub fn trust_chain(&self) -> impl Iterator<Item = Domain> {
        let hops = self.0.get("trust_chain").and_then(Value::as_array);
        hops.into_iter()
            .flatten()
            .filter_map(|hop| json::parsed(hop.get("domain")?).ok())
    }

    /// The mapping table that the sender expects.
    pub fn scope_mapping_ref(&self) -> Option<&str> {
        self.0.get("scope_mapping_ref")?.as_str()
    }

    /// The loosest sandbox that the sender wants.
    pub fn sandbox_level(&self) -> Option<SandboxLevel> {
        json::parsed(self.0.get("sandbox_level")?).ok()
    }

    /// Every member, known or not.
    pub fn as_json(&self) -> &Object {
        &self.0
    }
}

wire_enum! {
    /// What a foreign instruction may touch (§5.4.1), ordered from tightest to loosest.
    #[expect(clippy::exhaustive_enums, reason = "the protocol fixes the list")]
    pub enum SandboxLevel as "sandbox level" {
        /// It may only read public resources.
        Isolated = "isolated",
        /// It may also use the preset resources.
        Restricted = "restricted",
        /// It may do anything but the forbidden operations.
        Full = "full",
    }
}
