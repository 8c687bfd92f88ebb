use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::json::{self, Members, Object, Value};
use crate::mapping_rule::{Effect, MappingRule, Translation, only_members};
use crate::near_miss::intended_stems;
use crate::{Code, Digest, Domain, MappingFunctions, Quoted, Refusal, Scope, typed};

const WRAPPER: &str = "scope_mapping";

/// What one foreign domain's scope names mean in the executor's domain (§2.4).
///
/// ```
/// use csb_envelope::{Mapped, MappingFunctions, MappingTable};
///
/// let table: MappingTable = r#"{"scope_mapping": {
///     "source_domain": "domain-a", "target_domain": "domain-b",
///     "rules": [{"source_scope": "csb", "target_scope": "protocol-management",
///                "translation": "prefix", "effect": "allow", "auto_map": true}]
/// }}"#.parse()?;
///
/// let Mapped::Matched(found) = table.map(&"csb-protocol".parse()?, &MappingFunctions::new())
/// else { panic!("the rule matches") };
/// assert_eq!(found.targets(), ["protocol-management".parse()?]);
/// # Ok::<(), csb_envelope::Refusal>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappingTable {
    written: Written,
    digest: Digest,
    /// Each source scope's rules, as indexes in table order. The keys are in NFC.
    by_source: BTreeMap<Box<str>, Vec<usize>>,
    /// The stems of a stored table's mistyped limits, with their positions. Each denies.
    mistyped: Vec<(String, usize)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct Written {
    id: String,
    source_domain: Domain,
    target_domain: Domain,
    rules: Vec<MappingRule>,
    default_effect: Effect,
}

impl Written {
    fn read(
        object: &Object,
        read_id: fn(&Value) -> Result<&str, Refusal>,
    ) -> Result<Self, Refusal> {
        let inner = match Members::of(object).optional(WRAPPER, json::object)? {
            Some(inner) => only_members(object, &[WRAPPER]).map(|()| inner)?,
            None => object,
        };
        only_members(
            inner,
            &[
                "id",
                "source_domain",
                "target_domain",
                "rules",
                "default_effect",
            ],
        )?;
        let members = Members::of(inner);
        let domain = |value| typed::domain(typed::name(value)?);
        let source_domain = members.required("source_domain", domain)?;
        let target_domain = members.required("target_domain", domain)?;
        if source_domain == target_domain {
            return Err(Refusal::malformed(
                format!("the table maps {source_domain} to itself"),
                "Make `source_domain` the foreign domain and `target_domain` your own.",
            ));
        }
        Ok(Self {
            id: match members.optional("id", read_id)? {
                Some(id) => id.into(),
                None => format!("{}-to-{}", source_domain.name(), target_domain.name()),
            },
            source_domain,
            target_domain,
            rules: rules(members.required("rules", json::array)?)?,
            default_effect: members
                .optional("default_effect", Effect::read)?
                .unwrap_or(Effect::Restrict),
        })
    }
}

impl MappingTable {
    /// The most rules in one table.
    pub const MAX_RULES: usize = 4096;

    /// Reads `{"scope_mapping": {…}}`, or the inner object alone.
    ///
    /// People type tables, so a value may be in any case and have space around it. An unknown
    /// member or value, a [mistyped scope](Scope::check_spelling), or a rule that contradicts
    /// itself is refused with the rule's position, counted from 1. Rules that contradict each
    /// other have a defined outcome, so they are left to [`warnings`](Self::warnings).
    pub fn from_json(object: &Object) -> Result<Self, Refusal> {
        let written = Written::read(object, typed::name)?;
        for (rule, position) in written.rules.iter().zip(1..) {
            rule.check_spelling()
                .map_err(|refusal| refusal.within(format_args!("rule {position}")))?;
        }
        Self::index(written)
    }

    /// Reads a table that was imported earlier, whose scopes may be mistyped.
    fn from_stored(object: &Object) -> Result<Self, Refusal> {
        Self::index(Written::read(object, json::name)?)
    }

    fn index(written: Written) -> Result<Self, Refusal> {
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        let mut mistyped = Vec::new();
        for (index, rule) in written.rules.iter().enumerate() {
            let source = rule.source_scope();
            let key = source.composed().into();
            by_source.entry(key).or_default().push(index);
            if rule.effect() != Effect::Allow || !rule.auto_map() {
                let stems = intended_stems(source).into_iter();
                mistyped.extend(stems.map(|stem| (stem, index + 1)));
            }
        }
        Ok(Self {
            digest: Digest::of(json::canonical(&written)?),
            written,
            by_source,
            mistyped,
        })
    }

    /// What the table makes of `scope`.
    ///
    /// Any `deny` wins, then `exact`, then the longest prefix, among which `custom` rules count.
    /// A wildcard never maps, whatever the default. Scopes are compared in NFC.
    pub fn map(&self, scope: &Scope, functions: &MappingFunctions) -> Mapped {
        let text = scope.composed();
        if let Some(position) = self.mistyped_limit_on(&text) {
            return self.denied(Refusal::new(
                Code::ScopeViolation,
                format!(
                    "rule {position} is mistyped, and may be meant to limit {}",
                    Quoted::new(scope)
                ),
                "Ask the executor's operator to correct that rule and import the table again.",
            ));
        }
        let mut best = Vec::new();
        let mut best_rank = 0;
        for (position, rule) in self.rules_over(&text) {
            let target = match rule.target_for(scope, self.source_domain(), functions) {
                Ok(Some(target)) => target,
                Ok(None) => continue,
                Err(refusal) => {
                    return self.denied(refusal.within(format_args!("rule {position}")));
                }
            };
            if rule.rank() > best_rank {
                best_rank = rule.rank();
                best.clear();
            }
            if rule.rank() == best_rank {
                best.push((position, rule, target));
            }
        }
        if !best.is_empty() {
            return Mapped::Matched(RuleMatch::among(&best));
        }
        match self.default_effect() {
            Effect::Deny => self.denied(Refusal::new(
                Code::ScopeViolation,
                format!(
                    "no rule maps {}, and the default is deny",
                    Quoted::new(scope)
                ),
                "Name only scopes that the executor maps, and no wildcard.",
            )),
            Effect::Allow if !scope.is_wildcard() => Mapped::Kept,
            Effect::Allow | Effect::Restrict => Mapped::Unmapped,
        }
    }

    /// What the operator should hear on importing the table, as sentences: rules that contradict
    /// each other, by position, and `default_effect: allow`.
    pub fn warnings(&self) -> Vec<String> {
        let rules = self.rules().iter().zip(1..);
        let mut warnings: Vec<_> = rules
            .filter_map(|(rule, position)| self.contradiction(rule, position))
            .collect();
        if self.default_effect() == Effect::Allow {
            warnings.push(format!(
                "`default_effect` is allow: {} gets any local scope that it names, unless a rule \
                 says otherwise. Prefer restrict.",
                self.source_domain()
            ));
        }
        warnings
    }

    /// The name that a trust declaration gives as `ref:<id>`.
    ///
    /// A table with no `id` is called after its domains, such as `domain-a-to-domain-b`.
    pub fn id(&self) -> &str {
        &self.written.id
    }

    /// The foreign domain whose names are mapped.
    pub fn source_domain(&self) -> &Domain {
        &self.written.source_domain
    }

    /// The executor's domain.
    pub fn target_domain(&self) -> &Domain {
        &self.written.target_domain
    }

    /// The rules, as written.
    pub fn rules(&self) -> &[MappingRule] {
        &self.written.rules
    }

    /// What happens to a scope that no rule matches. It is `restrict` unless the table says.
    pub fn default_effect(&self) -> Effect {
        self.written.default_effect
    }

    /// A hash of the content, which layout and the spelling of domains do not change.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The position of a mistyped rule that may be meant to limit `text`. A grant may have been
    /// signed with the same slip, and to that very scope the rule applies as it is written.
    fn mistyped_limit_on(&self, text: &str) -> Option<usize> {
        let is_source = |position: usize| {
            let rule = self.rules().get(position - 1);
            rule.is_some_and(|rule| rule.source_scope().composed() == text)
        };
        let mut mistyped = self.mistyped.iter();
        mistyped
            .find(|(stem, position)| text.starts_with(stem) && !is_source(*position))
            .map(|(_, position)| *position)
    }

    /// The rules whose source is `text`, a scope in NFC, or is a prefix of it at a separator,
    /// with their positions.
    fn rules_over<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (usize, &'a MappingRule)> {
        let at_separator = move |&end: &usize| {
            text.split_at_checked(end).is_some_and(|(head, tail)| {
                tail.is_empty()
                    || head.ends_with(Scope::SEPARATORS)
                    || tail.starts_with(Scope::SEPARATORS)
            })
        };
        (1..=text.len())
            .filter(at_separator)
            .filter_map(|end| self.by_source.get(text.get(..end)?))
            .flatten()
            .filter_map(|&index| Some((index + 1, self.rules().get(index)?)))
            .filter(move |(_, rule)| {
                rule.translation() != Translation::Exact || rule.source_scope().composed() == text
            })
    }

    /// What a `custom` rule matches is not known until its function runs, so it contradicts none.
    fn contradiction(&self, rule: &MappingRule, position: usize) -> Option<String> {
        if rule.effect() == Effect::Deny {
            return None;
        }
        let source = Quoted::new(rule.source_scope());
        let text = rule.source_scope().composed();
        let fixed = || {
            self.rules_over(&text)
                .filter(|(_, other)| other.translation() != Translation::Custom)
        };
        // Denying one exact name under an allowed prefix is an exception, not a contradiction.
        let overrules = |other: &MappingRule| {
            other.effect() == Effect::Deny
                && (other.translation() == Translation::Prefix
                    || rule.translation() == Translation::Exact)
        };
        if let Some((denier, _)) = fixed().find(|(_, other)| overrules(other)) {
            return Some(format!(
                "Rule {position} contradicts rule {denier}, which denies {source}. The deny wins, \
                 so rule {position} never applies. Remove one of them."
            ));
        }
        let (earlier, _) = fixed().find(|(at, other)| {
            *at < position
                && other.translation() == rule.translation()
                && other.source_scope() == rule.source_scope()
                && (other.target_scope(), other.effect()) != (rule.target_scope(), rule.effect())
        })?;
        Some(format!(
            "Rule {position} contradicts rule {earlier} about {source}. That scope is restricted \
             and waits for the Origin. Remove one of them."
        ))
    }

    fn denied(&self, refusal: Refusal) -> Mapped {
        Mapped::Denied(refusal.within(format_args!("mapping table {}", Quoted::new(self.id()))))
    }
}

/// What a [`MappingTable`] makes of one scope.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_enums, reason = "a host must handle every outcome")]
pub enum Mapped {
    /// A rule gives it a local name.
    Matched(RuleMatch),
    /// No rule matches, and `default_effect: allow` keeps the name.
    Kept,
    /// It has no local name, so the message can only inform.
    Unmapped,
    /// It is denied, with [`Code::ScopeViolation`].
    Denied(Refusal),
}

/// The best rule for a scope, or the rules that tie for best.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleMatch {
    positions: Vec<usize>,
    targets: Vec<Scope>,
    restricted: bool,
    disputed: bool,
    auto_map: bool,
}

impl RuleMatch {
    fn among(best: &[(usize, &MappingRule, Scope)]) -> Self {
        let mut targets: Vec<_> = best.iter().map(|(.., target)| target.clone()).collect();
        targets.sort();
        targets.dedup();
        let any = |effect| best.iter().any(|(_, rule, _)| rule.effect() == effect);
        let disputed = targets.len() > 1 || (any(Effect::Allow) && any(Effect::Restrict));
        Self {
            positions: best.iter().map(|(position, ..)| *position).collect(),
            targets,
            restricted: disputed || any(Effect::Restrict),
            disputed,
            auto_map: best.iter().all(|(_, rule, _)| rule.auto_map()),
        }
    }

    /// The positions of the rules, counted from 1.
    pub fn positions(&self) -> &[usize] {
        &self.positions
    }

    /// The local name, never a wildcard. There are several only when the match is disputed.
    pub fn targets(&self) -> &[Scope] {
        &self.targets
    }

    /// Whether the match costs a level and caps the sandbox at `restricted`.
    pub fn is_restricted(&self) -> bool {
        self.restricted
    }

    /// Whether the rules that tie disagree about the target or the effect.
    pub fn is_disputed(&self) -> bool {
        self.disputed
    }

    /// Whether the Origin must confirm the match before it counts.
    pub fn needs_confirmation(&self) -> bool {
        self.disputed || !self.auto_map
    }
}

impl std::str::FromStr for MappingTable {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        Self::from_json(&typed::file(text)?)
    }
}

impl Serialize for MappingTable {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([(WRAPPER, &self.written)])
    }
}

impl<'de> Deserialize<'de> for MappingTable {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_stored(&Object::deserialize(deserializer)?)
            .map_err(|refusal| serde::de::Error::custom(refusal.reason()))
    }
}

fn rules(items: &[Value]) -> Result<Vec<MappingRule>, Refusal> {
    if items.len() > MappingTable::MAX_RULES {
        return Err(Refusal::new(
            Code::TooLarge,
            format!("the table has more than {} rules", MappingTable::MAX_RULES),
            "Merge rules with the `prefix` translation.",
        ));
    }
    let read_at = |(item, position): (_, usize)| {
        MappingRule::from_json(item)
            .map_err(|refusal| refusal.within(format_args!("rule {position}")))
    };
    items.iter().zip(1..).map(read_at).collect()
}
