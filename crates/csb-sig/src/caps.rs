use std::collections::BTreeMap;

use csb_envelope::json::{self, Members, Value};
use csb_envelope::{Code, Did, Domain, Level, Quoted, Refusal, Scope, Scopes, Timestamp};
use serde::{Deserialize, Serialize};

/// A document's `delegation` block. It limits what a principal may grant or invoke, and gives
/// no authority of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Caps {
    /// If false, the principal may issue no grant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub can_delegate: Option<bool>,
    /// The scopes that it may grant or invoke.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_scope: Option<Scopes>,
    /// The highest level that it may grant or invoke.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_level: Option<Level>,
    /// The only domain whose Origin's authority it may use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bound_to_domain: Option<Domain>,
}

impl Caps {
    /// What both allow. Where their scopes or domains have nothing in common, `self`'s stay.
    #[must_use]
    pub fn narrowed_by(self, other: &Self) -> Self {
        let max_scope = match (self.max_scope, &other.max_scope) {
            (Some(own), Some(other)) => {
                let ours = own.iter().filter(|scope| other.covers(scope));
                let theirs = other
                    .iter()
                    .filter(|scope| own.covers(scope) && !own.as_slice().contains(scope));
                Some(Scopes::new(ours.chain(theirs)).unwrap_or_else(|_| own.clone()))
            }
            (own, other) => own.or_else(|| other.clone()),
        };
        Self {
            can_delegate: self
                .can_delegate
                .into_iter()
                .chain(other.can_delegate)
                .min(),
            max_scope,
            max_level: self.max_level.into_iter().chain(other.max_level).min(),
            bound_to_domain: self
                .bound_to_domain
                .or_else(|| other.bound_to_domain.clone()),
        }
    }

    pub(crate) fn check_spelling(&self) -> Result<(), Refusal> {
        let mut scopes = self.max_scope.iter().flatten();
        scopes
            .try_for_each(Scope::check_spelling)
            .map_err(|refusal| refusal.within("`maxScope`"))
    }

    /// A misspelt cap would silently lift a limit, so an unknown member is refused.
    pub(crate) fn read(value: &Value) -> Result<Self, Refusal> {
        const KNOWN: [&str; 4] = ["canDelegate", "maxScope", "maxLevel", "boundToDomain"];
        let block = json::object(value)?;
        if let Some(name) = block.keys().find(|name| !KNOWN.contains(&name.as_str())) {
            return Err(Refusal::malformed(
                format!("{} is not a cap", Quoted::new(name)),
                format!("Use only {}.", KNOWN.join(", ")),
            ));
        }
        let members = Members::of(block);
        Ok(Self {
            can_delegate: members.optional("canDelegate", json::flag)?,
            max_scope: members.optional("maxScope", json::scopes)?,
            max_level: members.optional("maxLevel", json::parsed)?,
            bound_to_domain: members.optional("boundToDomain", json::parsed)?,
        })
    }

    /// Checks one use by `who` of authority that comes from the Origin `root`.
    fn check(&self, who: &Did, root: &Did, scopes: &Scopes, level: Level) -> Result<(), Refusal> {
        let refuse = |code, limit| {
            Err(Refusal::new(
                code,
                format!("the document of {who} {limit}"),
                "Stay within the document's `delegation` block, or have the document changed.",
            ))
        };
        if let Some(domain) = self
            .bound_to_domain
            .as_ref()
            .filter(|domain| !root.is_in(domain))
        {
            return refuse(
                Code::UntrustedRoot,
                format!("binds it to authority from {domain}"),
            );
        }
        if let Some(scope) = self
            .max_scope
            .as_ref()
            .and_then(|max| max.first_uncovered(scopes))
        {
            return refuse(
                Code::ScopeViolation,
                format!("does not allow the scope {}", Quoted::new(scope)),
            );
        }
        match self.max_level {
            Some(max) if level > max => {
                refuse(Code::LevelExceeded, format!("allows {max}, not {level}"))
            }
            _ => Ok(()),
        }
    }
}

/// The caps on one principal, by who set them. All of them hold, and each setter changes only its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CapsBySetter {
    pub(crate) operator: Caps,
    /// Each Origin's latest word, with its date.
    pub(crate) origins: BTreeMap<Did, (Timestamp, Caps)>,
}

impl CapsBySetter {
    pub(crate) fn combined(&self) -> Caps {
        let origins = self.origins.values();
        origins.fold(self.operator.clone(), |all, (_, caps)| {
            all.narrowed_by(caps)
        })
    }
}

/// All the caps that hold for one principal.
pub(crate) struct CapsInForce<'a> {
    combined: &'a Caps,
    by_setter: Option<&'a CapsBySetter>,
}

impl<'a> CapsInForce<'a> {
    pub(crate) fn new(combined: &'a Caps, by_setter: Option<&'a CapsBySetter>) -> Self {
        Self {
            combined,
            by_setter,
        }
    }

    /// Two caps with nothing in common have no combined form, so each Origin's is checked too.
    pub(crate) fn check(
        &self,
        who: &Did,
        root: &Did,
        scopes: &Scopes,
        level: Level,
    ) -> Result<(), Refusal> {
        let origins = self.by_setter.iter().flat_map(|all| all.origins.values());
        std::iter::once(self.combined)
            .chain(origins.map(|(_, caps)| caps))
            .try_for_each(|caps| caps.check(who, root, scopes, level))
    }
}
