use serde::Serialize;
use serde_json::json;

use crate::json::{Lazy, Object, Raw};
use crate::{Domain, Refusal};

/// A message's `cross_domain` block (§5.3.2).
///
/// It is not signed, and the executor works out trust for itself. So every member is a hint, a
/// hint that cannot be read is ignored, and `sandbox_level` can only tighten the sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct CrossDomain {
    whole: Lazy<Object>,
    #[serde(skip)]
    hints: Hints,
}

/// The members that could be read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Hints {
    source_domain: Option<Domain>,
    target_domain: Option<Domain>,
    scope_mapping_ref: Option<String>,
    sandbox_level: Option<SandboxLevel>,
}

impl CrossDomain {
    /// The block of a message that goes straight from `source` to `target`.
    pub fn new(source: &Domain, target: &Domain) -> Self {
        let whole = Object::from_iter([
            ("source_domain".into(), source.as_str().into()),
            ("target_domain".into(), target.as_str().into()),
            (
                "trust_chain".into(),
                json!([{"domain": source, "hop": 0}, {"domain": target, "hop": 1}]),
            ),
        ]);
        Self {
            whole: Lazy::of(whole),
            hints: Hints {
                source_domain: Some(source.clone()),
                target_domain: Some(target.clone()),
                ..Hints::default()
            },
        }
    }

    /// Asks for a sandbox no looser than `level`.
    #[must_use]
    pub fn with_sandbox_level(mut self, level: SandboxLevel) -> Self {
        self.hints.sandbox_level = Some(level);
        self.with_member("sandbox_level", level.as_str())
    }

    /// Names the mapping table that the sender expects.
    #[must_use]
    pub fn with_scope_mapping_ref(mut self, id: &str) -> Self {
        self.hints.scope_mapping_ref = Some(id.into());
        self.with_member("scope_mapping_ref", id)
    }

    fn with_member(mut self, name: &str, value: &str) -> Self {
        let mut whole = self.whole.into_inner();
        whole.insert(name.into(), value.into());
        self.whole = Lazy::of(whole);
        self
    }

    /// A request to tighten the sandbox is not dropped silently, so it alone must be readable.
    pub(crate) fn read(object: Raw<'_>) -> Result<Self, Refusal> {
        let [source, target, table, sandbox] = object.object()?.pick([
            "source_domain",
            "target_domain",
            "scope_mapping_ref",
            "sandbox_level",
        ]);
        Ok(Self {
            hints: Hints {
                source_domain: source.get().and_then(domain),
                target_domain: target.get().and_then(domain),
                scope_mapping_ref: table.get().and_then(Raw::as_str).map(Into::into),
                sandbox_level: sandbox
                    .optional(|level| SandboxLevel::from_typed(&level.text()?))?,
            },
            whole: Lazy::new(object),
        })
    }

    /// The domain that the sender says it is in.
    pub fn source_domain(&self) -> Option<Domain> {
        self.hints.source_domain.clone()
    }

    /// The domain that the sender says it addresses.
    pub fn target_domain(&self) -> Option<Domain> {
        self.hints.target_domain.clone()
    }

    /// The domains that the sender says lie on the way.
    pub fn trust_chain(&self) -> impl Iterator<Item = Domain> {
        let document = self.whole.document();
        let [hops] = document.root().pick(["trust_chain"]);
        let hops = hops.get().into_iter().flat_map(Raw::items);
        let domains = hops.filter_map(|hop| {
            let [name] = hop.pick(["domain"]);
            domain(name.get()?)
        });
        domains.collect::<Vec<_>>().into_iter()
    }

    /// The mapping table that the sender expects.
    pub fn scope_mapping_ref(&self) -> Option<&str> {
        self.hints.scope_mapping_ref.as_deref()
    }

    /// The loosest sandbox that the sender wants.
    pub fn sandbox_level(&self) -> Option<SandboxLevel> {
        self.hints.sandbox_level
    }

    /// Every member, known or not. The first call builds them, as for
    /// [`Part::as_data`](crate::Part::as_data).
    pub fn as_json(&self) -> &Object {
        self.whole.get()
    }
}

fn domain(name: Raw<'_>) -> Option<Domain> {
    name.as_str()?.parse().ok()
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
