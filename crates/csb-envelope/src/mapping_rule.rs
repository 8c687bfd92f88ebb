use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use crate::json::{self, Members, Object, Value};
use crate::{Code, Domain, Quoted, Refusal, Scope, typed};

/// One rule of a [`MappingTable`](crate::MappingTable).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct MappingRule {
    source_scope: Scope,
    #[serde(skip_serializing_if = "Option::is_none")]
    target_scope: Option<Scope>,
    translation: Translation,
    effect: Effect,
    auto_map: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<String>,
}

impl MappingRule {
    pub(crate) fn from_json(value: &Value) -> Result<Self, Refusal> {
        let object = json::object(value)?;
        only_members(
            object,
            &[
                "source_scope",
                "target_scope",
                "translation",
                "effect",
                "auto_map",
                "function",
            ],
        )?;
        let members = Members::of(object);
        let (translation, effect) = translation_and_effect(members)?;
        let rule = Self {
            source_scope: members.required("source_scope", scope)?,
            target_scope: match effect {
                // A denied scope has no local name, so people leave the member out or blank.
                Effect::Deny => members
                    .optional("target_scope", json::text)?
                    .and_then(|name| name.parse().ok()),
                _ => Some(members.required("target_scope", scope)?),
            },
            translation,
            effect,
            auto_map: members.optional("auto_map", typed::flag)?.unwrap_or(false),
            function: members.optional("function", json::name)?.map(Into::into),
        };
        rule.check_consistent()?;
        Ok(rule)
    }

    pub(crate) fn check_spelling(&self) -> Result<(), Refusal> {
        let check = |member, scope: &Scope| {
            scope
                .check_spelling()
                .map_err(|refusal| refusal.within(member))
        };
        check("`source_scope`", &self.source_scope)?;
        match &self.target_scope {
            Some(target) if self.effect != Effect::Deny => check("`target_scope`", target),
            _ => Ok(()),
        }
    }

    fn check_consistent(&self) -> Result<(), Refusal> {
        let wildcard = |member, scope| {
            format!(
                "`{member}` is {}, but a wildcard never maps",
                Quoted::new(scope)
            )
        };
        if self.source_scope.is_wildcard() {
            return Err(Refusal::malformed(
                wildcard("source_scope", &self.source_scope),
                "Drop the \"*\" and use the `prefix` translation, or set `default_effect`.",
            ));
        }
        if self.translation == Translation::Custom {
            return Ok(());
        }
        if self.function.is_some() {
            return Err(Refusal::malformed(
                format!(
                    "it names a `function`, but its translation is {}",
                    self.translation
                ),
                "Remove `function`, or use the `custom` translation.",
            ));
        }
        match &self.target_scope {
            Some(target) if target.is_wildcard() && self.effect != Effect::Deny => Err(
                Refusal::malformed(wildcard("target_scope", target), "Name one local scope."),
            ),
            _ => Ok(()),
        }
    }

    /// The foreign name, or the prefix of foreign names.
    pub fn source_scope(&self) -> &Scope {
        &self.source_scope
    }

    /// The local name. A `deny` rule needs none. In a `custom` rule it may be a wildcard, and
    /// bounds what the function may give.
    pub fn target_scope(&self) -> Option<&Scope> {
        self.target_scope.as_ref()
    }

    /// How the rule matches.
    pub fn translation(&self) -> Translation {
        self.translation
    }

    /// What a match leads to.
    pub fn effect(&self) -> Effect {
        self.effect
    }

    /// Whether a match counts without the Origin's confirmation.
    pub fn auto_map(&self) -> bool {
        self.auto_map
    }

    /// The function that a `custom` rule calls: its `function` member, or else its source scope.
    pub fn function(&self) -> Option<&str> {
        (self.translation == Translation::Custom).then(|| {
            self.function
                .as_deref()
                .unwrap_or(self.source_scope.as_str())
        })
    }

    /// Of two rules that match one scope, the higher rank wins.
    pub(crate) fn rank(&self) -> usize {
        match self.translation {
            Translation::Exact => usize::MAX,
            Translation::Prefix | Translation::Custom => self.source_scope.composed().len(),
        }
    }

    /// The local name for a `scope` that lies under this rule's source, or `None` if the rule
    /// passes it by. An error denies it.
    pub(crate) fn target_for(
        &self,
        scope: &Scope,
        source: &Domain,
        functions: &MappingFunctions,
    ) -> Result<Option<Scope>, Refusal> {
        let shown = Quoted::new(scope);
        let violation =
            |reason, next_step| Err(Refusal::new(Code::ScopeViolation, reason, next_step));
        let denied = || {
            violation(
                format!("the scope {shown} is denied"),
                "Leave that scope out, or ask the executor's operator to map it.",
            )
        };
        let name = match self.function() {
            Some(name) if !scope.is_wildcard() => name,
            _ if self.effect == Effect::Deny => return denied(),
            _ => return Ok(self.target_scope.clone().filter(|_| !scope.is_wildcard())),
        };
        let Some(function) = functions.0.get(name) else {
            return violation(
                format!(
                    "{shown} needs the function {}, which is not registered",
                    Quoted::new(name)
                ),
                "Ask the executor's operator to register the function or change the rule.",
            );
        };
        let within_bounds = |target: &Scope| {
            !target.is_wildcard()
                && self
                    .target_scope
                    .as_ref()
                    .is_some_and(|bound| bound.covers(target))
        };
        match function(source, scope) {
            None => Ok(None),
            Some(_) if self.effect == Effect::Deny => denied(),
            Some(target) if within_bounds(&target) => Ok(Some(target)),
            Some(target) => violation(
                format!(
                    "the function {} turns {shown} into {}, which is not one scope within `target_scope`",
                    Quoted::new(name),
                    Quoted::new(&target),
                ),
                "Ask the executor's operator to correct the function or widen the rule.",
            ),
        }
    }
}

wire_enum! {
    /// How a mapping rule matches (§2.4).
    #[non_exhaustive]
    pub enum Translation as "translation" {
        /// The source scope alone.
        Exact = "exact",
        /// The source scope, and anything that continues it at a separator.
        Prefix = "prefix",
        /// What a prefix would match, if a [host's function](MappingFunctions) names a target.
        Custom = "custom",
    }
}

wire_enum! {
    /// What a mapping rule, or a table's default, does to a scope (§2.4).
    #[expect(clippy::exhaustive_enums, reason = "the protocol fixes the list")]
    pub enum Effect as "mapping effect" {
        /// It maps at no further cost.
        Allow = "allow",
        /// A rule maps it one level lower, in a sandbox no looser than `restricted`. As a
        /// default, it leaves the message with no local scope.
        Restrict = "restrict",
        /// The message is refused.
        Deny = "deny",
    }
}

impl Effect {
    pub(crate) fn read(value: &Value) -> Result<Self, Refusal> {
        Self::from_typed(json::text(value)?)
    }
}

/// The host's functions for `custom` rules, by name. A rule whose function is missing denies.
#[derive(Clone, Default)]
pub struct MappingFunctions(BTreeMap<String, Arc<Function>>);

type Function = dyn Fn(&Domain, &Scope) -> Option<Scope> + Send + Sync;

impl MappingFunctions {
    /// No functions.
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Registers `function` as `name`, in place of any other.
    ///
    /// It gets the source domain and a scope that is not a wildcard. It returns the local name,
    /// which the rule's `target_scope` must cover, or `None` to leave the scope to other rules.
    /// It runs again whenever an instruction is rechecked, so it should be quick and pure.
    #[must_use]
    pub fn with(
        mut self,
        name: &str,
        function: impl Fn(&Domain, &Scope) -> Option<Scope> + Send + Sync + 'static,
    ) -> Self {
        self.0.insert(name.into(), Arc::new(function));
        self
    }

    /// Whether a function is registered as `name`.
    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }
}

impl fmt::Debug for MappingFunctions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// §5.5.2 lists `restrict` among the translations. That is an exact match with that effect.
fn translation_and_effect(members: Members<'_>) -> Result<(Translation, Effect), Refusal> {
    let translation = members.required("translation", |value| match Effect::read(value) {
        Ok(Effect::Restrict) => Ok(None),
        _ => Translation::from_typed(json::text(value)?).map(Some),
    })?;
    match (translation, members.optional("effect", Effect::read)?) {
        (Some(translation), Some(effect)) => Ok((translation, effect)),
        (Some(_), None) => Err(Refusal::malformed(
            "`effect` is missing",
            "Add `effect`, as allow, restrict or deny.",
        )),
        (None, None | Some(Effect::Restrict)) => Ok((Translation::Exact, Effect::Restrict)),
        (None, Some(effect)) => Err(Refusal::malformed(
            format!("its `translation` is restrict, but its `effect` is {effect}"),
            "Make the translation exact or prefix, and keep the effect that you mean.",
        )),
    }
}

fn scope(value: &Value) -> Result<Scope, Refusal> {
    json::text(value)?.trim().parse()
}

/// People type tables, and a misspelt member that was ignored would change what one means.
pub(crate) fn only_members(object: &Object, known: &[&str]) -> Result<(), Refusal> {
    match object.keys().find(|name| !known.contains(&name.as_str())) {
        None => Ok(()),
        Some(name) => Err(Refusal::malformed(
            format!(
                "{} is not a known member ({})",
                Quoted::new(name),
                known.join(", ")
            ),
            "Correct its spelling, or remove it.",
        )),
    }
}
