//! Reads a [`Policy`] by the protocol's names.

use csb_envelope::json::{self, Value};
use csb_envelope::settings::value::{count, flag};
use csb_envelope::settings::{Mistake, Reader, Settings};
use csb_envelope::{Refusal, Resource, ResourcePath, SandboxLevel};

use super::{Policy, SandboxPolicy};

csb_envelope::read_as_settings!(Policy);
csb_envelope::read_as_settings!(SandboxPolicy);

/// The switches of §5.4.3, and why none can be turned off.
const ALWAYS_ON: [(&str, &str); 4] = [
    (
        "cross_domain_jwt.hard_validate_scope",
        "a scope is always checked",
    ),
    (
        "cross_domain_jwt.include_origin",
        "every chain starts at an Origin",
    ),
    (
        "cross_domain_jwt.include_nonce",
        "a token without a nonce could be replayed",
    ),
    (
        "cross_domain_jwt.key_rotation_required",
        "every key has a lifetime",
    ),
];

impl Settings for Policy {
    fn read(&mut self, file: &mut Reader<'_>) -> Result<(), Mistake> {
        // §5.3.3 bounds a path of domains twice. Where both are given, both hold.
        let hops = &mut self.max_delegation_hops;
        file.set("max_delegation_hops", hops, count)?;
        *hops = (file.optional("max_chain_length", count)?).map_or(*hops, |it: u8| it.min(*hops));

        file.set_from(
            &mut self.max_ttl_seconds,
            &[
                ("max_ttl_seconds", count),
                ("cross_domain_jwt.max_ttl_seconds", count),
            ],
        )?;
        for (switch, why) in ALWAYS_ON {
            file.fixed(switch, true, why)?;
        }
        file.table_of("sandbox_policy", &mut self.sandbox_policy)
    }
}

impl Settings for SandboxPolicy {
    fn read(&mut self, file: &mut Reader<'_>) -> Result<(), Mistake> {
        file.set("default_level", &mut self.default_level, |level| {
            SandboxLevel::from_typed(json::text(level)?)
        })?;
        // §5.4.2 prints the member but gives `true` no meaning, and taking it would promise one.
        let why = "only the operator loosens a sandbox, by promoting the domain";
        file.fixed("auto_escalate", false, why)?;
        file.set("audit_required", &mut self.audit_required, flag)?;
        let forbidden = &mut self.forbidden_operations;
        file.set("forbidden_operations", forbidden, forbidden_operations)?;
        file.set("read_operations", &mut self.read_operations, operations)?;
        file.set("public_resources", &mut self.public_resources, prefixes)?;
        file.set("preset_resources", &mut self.preset_resources, prefixes)?;

        let limits = &mut self.resource_limits;
        for (name, limit) in [
            ("resource_limits.max_memory_mb", &mut limits.max_memory_mb),
            ("resource_limits.max_api_calls", &mut limits.max_api_calls),
            (
                "resource_limits.max_time_seconds",
                &mut limits.max_time_seconds,
            ),
        ] {
            file.set(name, limit, count)?;
        }
        Ok(())
    }
}

fn operations(list: &Value) -> Result<Vec<String>, Refusal> {
    json::list(list, |name| Ok(json::text(name)?.trim().into()))
}

/// A list within one name would forbid none of its items, so each of those is forbidden too.
fn forbidden_operations(list: &Value) -> Result<Vec<String>, Refusal> {
    let mut names = operations(list)?;
    let is_mark = |c| matches!(c, ',' | '，' | '、' | ';' | '；' | '|');
    let lists = names.iter().filter(|name| name.contains(is_mark));
    let items: Vec<_> = lists
        .flat_map(|list| list.split(is_mark))
        .map(|it| it.trim().into())
        .collect();
    names.extend(items);
    Ok(names)
}

/// Refuses a prefix that would match nothing.
fn prefixes(list: &Value) -> Result<Vec<Resource>, Refusal> {
    json::list(list, |prefix| {
        let prefix: Resource = json::parsed(prefix)?;
        ResourcePath::prefix(prefix.as_str())?;
        Ok(prefix)
    })
}
