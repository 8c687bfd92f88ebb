use csb_envelope::SandboxLevel;
use serde::{Deserialize, Serialize};

/// What the operator has decided about one foreign domain. No declaration or message changes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DomainSettings {
    sandbox: Option<SandboxLevel>,
    allow_override: bool,
    cap_grants: bool,
}

impl DomainSettings {
    /// Promotes the domain to `level`, or demotes it. Distance and mapping can still tighten it.
    #[must_use]
    pub fn with_sandbox(mut self, level: SandboxLevel) -> Self {
        self.sandbox = Some(level);
        self
    }

    /// Sets whether the domain's `override` is kept until the hops lower it, rather than first
    /// becoming `execute`.
    #[must_use]
    pub fn with_allow_override(mut self, allow: bool) -> Self {
        self.allow_override = allow;
        self
    }

    /// Sets whether the cap on a foreign invocation's lifetime applies to its grants too.
    #[must_use]
    pub fn with_cap_grants(mut self, cap: bool) -> Self {
        self.cap_grants = cap;
        self
    }

    /// The level that the operator chose. `None` means the policy's default.
    pub fn sandbox(self) -> Option<SandboxLevel> {
        self.sandbox
    }

    /// Whether the domain's `override` is kept until the hops lower it.
    pub fn allows_override(self) -> bool {
        self.allow_override
    }

    /// Whether the lifetime cap applies to grants too.
    pub fn caps_grants(self) -> bool {
        self.cap_grants
    }
}
