//! Entries, delegations and trails, for people.

use anyhow::Result;
use csb::Timestamp;
use csb::mem::{Delegation, Entry, Names, Step};
use csb::store::{Hit, Page};
use serde::Serialize;

use crate::context::Context;
use crate::output::{joined, one_line, or_dash, table};

pub(crate) fn show_page(
    context: &Context,
    page: &Page<impl Serialize>,
    text: String,
) -> Result<()> {
    context.show(page, text)?;
    if let Some(cursor) = page.next {
        context.advise(format_args!("There are more: add --after {cursor}"));
    }
    Ok(())
}

pub(super) fn entries(entries: &[Entry]) -> String {
    let row = |entry: &Entry| {
        [
            time(entry.timestamp),
            entry.id.to_string(),
            entry.metadata.status.to_string(),
            entry.content.clone(),
        ]
    };
    table(
        ["TIME", "ID", "STATUS", "WHAT"],
        entries.iter().map(row),
        "no entries",
    )
}

pub(super) fn hits(hits: &[Hit]) -> String {
    let row = |Hit { score, entry, .. }: &Hit| {
        [
            format!("{score:.2}"),
            entry.id.to_string(),
            entry.metadata.status.to_string(),
            entry.content.clone(),
        ]
    };
    table(
        ["SCORE", "ID", "STATUS", "WHAT"],
        hits.iter().map(row),
        "no entries",
    )
}

pub(super) fn entry(entry: &Entry) -> String {
    let links = entry
        .links
        .iter()
        .map(|link| format!("{} {}", link.relation, link.target_id));
    facts([
        ("what", entry.content.clone()),
        ("time", time(entry.timestamp)),
        (
            "type",
            format!("{}, {} priority", entry.kind, entry.priority),
        ),
        (
            "delegation",
            format!(
                "{} from {}",
                entry.metadata.delegation_id, entry.metadata.issuer
            ),
        ),
        ("status", entry.metadata.status.to_string()),
        ("tags", entry.tags.join(", ")),
        ("links", joined(links, ", ")),
        (
            "seal",
            format!(
                "{}, for {}",
                entry.seal.level(),
                joined(entry.seal.readers(), ", ")
            ),
        ),
        ("record", entry.metadata.audit_ref.to_string()),
    ])
}

pub(super) fn delegations(delegations: &[Delegation], names: &Names) -> String {
    let row = |found: &Delegation| {
        [
            found.delegation_id.clone(),
            joined(found.chain.iter().map(|did| names.name(did)), " > "),
            joined(&found.scope, ", "),
            or_dash(found.level),
            found.status.to_string(),
            or_dash(found.ended_at.or(found.expires_at).map(time)),
        ]
    };
    table(
        ["ID", "CHAIN", "SCOPE", "LEVEL", "STATUS", "UNTIL"],
        delegations.iter().map(row),
        "no delegations",
    )
}

pub(crate) fn delegation(found: &Delegation) -> String {
    facts([
        ("delegation", found.delegation_id.clone()),
        ("chain", joined(&found.chain, " > ")),
        ("scope", joined(&found.scope, ", ")),
        ("level", or_dash(found.level)),
        ("type", or_dash(found.delegation_type)),
        ("status", found.status.to_string()),
        ("granted", time(found.granted_at)),
        ("expires", or_dash(found.expires_at.map(time))),
        ("ended", or_dash(found.ended_at.map(time))),
        ("seal", found.seal.to_string()),
    ])
}

pub(crate) fn steps(steps: &[Step]) -> String {
    let row = |step: &Step| {
        let summary = step
            .event
            .text("summary")
            .map(|summary| format!(" {summary}"));
        [
            step.audit_id.to_string(),
            time(step.timestamp),
            step.content.clone() + &summary.unwrap_or_default(),
        ]
    };
    table(
        ["RECORD", "TIME", "WHAT"],
        steps.iter().map(row),
        "no records",
    )
}

pub(crate) fn facts(facts: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
    joined(
        known.map(|(name, value)| format!("{name:<12}{}", one_line(&value))),
        "\n",
    )
}

pub(crate) fn time(at: Timestamp) -> String {
    Timestamp::from_secs(at.as_secs()).to_string()
}
