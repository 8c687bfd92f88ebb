//! The options that limit what a grant's instructions may say.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use csb::{Audience, Code, Constraints, Error, Node, Refusal, Resource};
use csb_envelope::Quoted;
use csb_envelope::json::{Object, Value};

use super::object;
use crate::input;

#[derive(Args)]
pub(super) struct Limits {
    /// Rules, budgets and approvals, from a file in TOML or JSON
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Allow only this resource and what lies below it
    #[arg(long, value_name = "PREFIX")]
    resource: Option<Resource>,
    /// Conditions on each instruction, such as '{"args.amount":{"max":500}}'
    #[arg(long, value_name = "JSON")]
    constraints: Option<String>,
}

impl Limits {
    pub(super) fn reads_stdin(&self) -> bool {
        self.policy.as_deref().is_some_and(input::is_stdin)
    }

    /// What all the options ask together.
    pub(super) fn read(&self, node: &Node) -> Result<Constraints> {
        let mut given = Vec::new();
        if let Some(prefix) = &self.resource {
            let below = Constraints::new().prefix("resource", prefix.as_str());
            given.push(("--resource", below.as_json()));
        }
        if let Some(text) = &self.constraints {
            given.push(("--constraints", object("--constraints", text)?));
        }
        if let Some(path) = &self.policy {
            let file = input::bulk(
                path,
                csb::MAX_POLICY_BYTES,
                "Check that it is the right file.",
            )?;
            let policy = csb::read_policy(file, &*node.directory()?);
            let policy = policy.map_err(|refusal| refusal.within(input::name(path)))?;
            given.push(("--policy", policy.as_json()));
        }
        Ok(Constraints::from_json(&joined(&given)?)?)
    }
}

/// The constraints of every option. Two may limit one field, but not with the same operator.
fn joined(given: &[(&str, Object)]) -> Result<Object, Refusal> {
    let mut all = Object::new();
    for (position, (option, claim)) in given.iter().enumerate() {
        for (field, value) in claim {
            for (earlier, claim) in given.iter().take(position) {
                if let Some(what) = claim.get(field).and_then(|old| overlap(field, old, value)) {
                    let reason = format!("{earlier} and {option} both give {what}");
                    return Err(Refusal::malformed(reason, "Give it in one of them."));
                }
            }
            match (all.get_mut(field), value) {
                (Some(Value::Object(old)), Value::Object(new)) => old.extend(new.clone()),
                _ => _ = all.insert(field.clone(), value.clone()),
            }
        }
    }
    Ok(all)
}

fn overlap(field: &str, old: &Value, new: &Value) -> Option<String> {
    let shown = Quoted::new(field);
    let Some((old, new)) = old.as_object().zip(new.as_object()) else {
        return Some(shown.to_string());
    };
    let shared = new.keys().find(|name| old.contains_key(*name))?;
    Some(match (field, shared.as_str()) {
        ("resource", "prefix") => "a prefix for the resource".into(),
        _ => format!("{} for {shown}", Quoted::new(shared)),
    })
}

/// Checks that each budget has an executor to count it, in a grant for `audience`.
pub(super) fn check_counted(
    constraints: &Constraints,
    audience: &[Audience],
) -> Result<(), Refusal> {
    match constraints.budgets().find(|(_, _, at)| at.is_none()) {
        Some((name, ..)) if !matches!(audience, [Audience::Principal(_)]) => {
            Err(Refusal::malformed(
                format!(
                    "one executor must count the budget {}, and the grant is not for exactly one",
                    Quoted::new(name)
                ),
                "Name that executor with a single --at EXECUTOR, or as the budget's `at`.",
            ))
        }
        _ => Ok(()),
    }
}

/// The library's advice on a token that is too long is about messages.
pub(super) fn explain_size(error: Error) -> Error {
    match error {
        Error::Refused(refusal) if refusal.code() == Code::TooLarge => Refusal::new(
            Code::TooLarge,
            format!("the grant does not fit in 16 KiB: {}", refusal.reason()),
            "Shorten its rules to about 11 KB of JSON: give one rule a list of actions, use `glob` for a long `one_of`, or issue several grants.",
        )
        .into(),
        other => other,
    }
}
