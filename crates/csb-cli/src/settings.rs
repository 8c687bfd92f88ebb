//! `csb import --settings`, which writes settings in JSON into the home's TOML files.

mod edit;
mod own_rules;

use std::fs::File;
use std::path::Path;

use anyhow::{Context as _, Result};
use csb::{Config, Node, OwnRules, Refusal};
use csb_envelope::json::{self, Object};
use csb_envelope::{Quoted, settings};
use serde_json::json;

use self::edit::Edit;
use crate::context::Context;
use crate::input;
use crate::output::one_line;

/// Whether `file` has a member that `config.toml` or `notices.toml` would take.
pub(crate) fn recognises(file: &Object) -> bool {
    file.keys().any(|name| is_setting(name))
}

/// Refuses a file of another kind that also has a block of settings, which its reader would pass over.
pub(crate) fn check_none_in(path: &Path, text: &str) -> Result<(), Refusal> {
    let file = json::parse_trusted_object(text.as_bytes())?;
    // The protocol's blocks all have two words. A v0.8 file may have a `memory` or a `language` of its own.
    match file
        .keys()
        .find(|name| name.contains('_') && is_setting(name))
    {
        None => Ok(()),
        Some(name) => Err(Refusal::malformed(
            format!(
                "{} also holds the settings {}",
                input::name(path),
                Quoted::new(name)
            ),
            "Import those from a file of their own.",
        )),
    }
}

fn is_setting(name: &str) -> bool {
    settings::knows::<Config>(name) || is_for_notices(name)
}

fn is_for_notices(name: &str) -> bool {
    csb::push::Config::BLOCKS.contains(&name)
}

/// Changes the settings that the file gives. Nothing is written unless all of them can be honoured.
pub(crate) fn import(path: &Path, context: &Context) -> Result<()> {
    let text = input::text(path)?;
    let node = context.node()?;
    // Two imports at once would each write the file without the other's changes.
    let turn = File::open(context.home()?.join("did"))?;
    turn.lock()?;

    let edits: Vec<_> = edits(path, &text, &node, context)?
        .into_iter()
        .flatten()
        .collect();
    for edit in edits.iter().filter(|edit| edit.is_change()) {
        (edit.save()).with_context(|| format!("cannot write {}", edit.path.display()))?;
    }
    context.warn_of_unsent(&context.node()?);
    let summary = Vec::from_iter(edits.iter().map(Edit::summary)).join("; ");
    show(&summary, edits.iter().any(Edit::is_change), context)
}

/// A plain `import` also takes what other people send, so it changes no setting. It passes those
/// that are in force already, as the protocol's printed ones are in a new home.
pub(crate) fn check_in_force(path: &Path, text: &str, context: &Context) -> Result<()> {
    let node = context.node()?;
    let [for_config, for_notices] = edits(path, text, &node, context)?;
    let old = node.config();
    let config = for_config.map(|edit| edit.text().parse::<Config>());
    let notices = for_notices.map(|edit| edit.text().parse::<csb::push::Config>());
    if config
        .transpose()?
        .is_none_or(|new| old.has_same_settings(&new))
        && notices.transpose()?.is_none_or(|new| {
            new.policy() == old.notices.policy()
                && new.includes_decision_chain() == old.notices.includes_decision_chain()
        })
    {
        return show("those settings are in force already", false, context);
    }
    Err(Refusal::malformed(
        format!(
            "{} would change this home's settings, and nobody has signed it",
            input::name(path)
        ),
        "If you wrote it, give it to `csb import --settings`.",
    )
    .into())
}

fn show(summary: &str, changed: bool, context: &Context) -> Result<()> {
    context.show(
        &json!({"kind": "settings", "summary": summary, "changed": changed, "warnings": []}),
        one_line(summary),
    )
}

/// `config.toml` and `notices.toml` as they would be, if `text` has settings for them.
fn edits(path: &Path, text: &str, node: &Node, context: &Context) -> Result<[Option<Edit>; 2]> {
    let (for_config, rules, for_notices) =
        read(text, node).map_err(|it| it.within(input::name(path)))?;
    let (home, mut edits) = (context.home()?, [None, None]);
    if !for_config.is_empty() {
        let mut edit = Edit::of(&home, "config.toml", &for_config)?;
        edit.replace_rules(&rules)?;
        edit.drop_other_spellings(&for_config)?;
        edits[0] = Some(edit);
    }
    if !for_notices.is_empty() {
        let edit = Edit::of(&home, "notices.toml", &for_notices)?;
        let whole = edit.text().parse::<csb::push::Config>();
        whole.map_err(|error| refusal_of(error).within(edit.path.display()))?;
        edits[1] = Some(edit);
    }
    Ok(edits)
}

/// The settings for `config.toml`, the rules among them, and the settings for `notices.toml`. They are
/// checked by themselves, so that a mistake in them is not blamed on the home's files.
fn read(text: &str, node: &Node) -> Result<(Object, OwnRules, Object), Refusal> {
    let file = json::parse_object(text.as_bytes()).map_err(|fault| {
        let next_step =
            "Give one block of JSON at a time. Settings in TOML go into config.toml itself.";
        Refusal::new(fault.code(), fault.reason(), next_step)
    })?;
    if file.is_empty() {
        return Err(Refusal::malformed(
            "it has no settings",
            "Check that it is the right file.",
        ));
    }
    let (for_notices, for_config): (Object, Object) =
        file.into_iter().partition(|(name, _)| is_for_notices(name));
    // Only the text has a rule's line, and every digit of its numbers.
    let config: Config = match for_notices.is_empty() {
        true => text.parse()?,
        false if for_config.keys().any(|name| own_rules::is_policy(name)) => {
            return Err(Refusal::malformed(
                "it holds both `policy` and settings for notices",
                "Import `policy` from a file of its own.",
            ));
        }
        false => settings::read(&for_config)?,
    };
    config.policy.check_at(node.did())?;
    csb::push::Config::from_json(&for_notices).map_err(refusal_of)?;
    Ok((for_config, config.policy, for_notices))
}

fn refusal_of(error: csb::push::ConfigError) -> Refusal {
    let mistakes = error.to_string().replace('\n', " ");
    Refusal::malformed(mistakes.trim_end_matches('.'), "Nothing was changed.")
}
