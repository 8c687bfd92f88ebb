//! The `csb` commands that answer notices.

use csb_conflict::ConflictId;
use csb_envelope::{Did, Domain, InstructionId, Timestamp, duration};
use csb_push::{Command, NoticeId};
use csb_trust::{TrustedDomain, Unconfirmed};

/// Chooses `side` by `verb`, which is `vote` or `decide`.
pub(super) fn choose(
    verb: &str,
    conflict: ConflictId,
    side: InstructionId,
    executor: &Did,
) -> Option<Command> {
    let (conflict, side) = (conflict.to_string(), side.to_string());
    Command::new([
        "csb",
        "conflict",
        verb,
        &conflict,
        &side,
        "--at",
        executor.as_str(),
    ])
}

/// Shows, approves and declines the instruction `id`.
pub(super) fn answer(id: InstructionId, executor: &Did) -> impl Iterator<Item = Command> {
    let command = |verb| Command::new(["csb", verb, &id.to_string(), "--at", executor.as_str()]);
    ["approvals", "approve", "decline"]
        .map(command)
        .into_iter()
        .flatten()
}

/// Confirms each of the `open` mappings. If it shows none or leaves any out, the last command is the
/// form for the Origin to fill in.
pub(super) fn confirm(open: &[Unconfirmed], source: &Domain, executor: &Did) -> Vec<Command> {
    /// A notice holds 32 commands, and the form must be among them.
    const MOST: usize = 31;
    let command = |(scope, target): (&str, &str)| {
        let (source, executor) = (source.as_str(), executor.as_str());
        // `--at` comes first, or a copy that lacks the line's end would count at every executor.
        Command::new([
            "csb", "domain", "confirm", "--at", executor, source, scope, target,
        ])
        // The scope is a stranger's word, which must not pass for an option.
        .filter(|_| !scope.starts_with('-') && !target.starts_with('-'))
    };
    let pairs = open.iter().flat_map(|mapping| {
        let targets = mapping.targets().iter();
        targets.map(|target| (mapping.scope().as_str(), target.as_str()))
    });
    let mut commands: Vec<_> = pairs.clone().filter_map(command).take(MOST).collect();
    if commands.is_empty() || commands.len() < pairs.count() {
        commands.extend(command(("SCOPE", "TARGET")));
    }
    commands
}

/// Declares `entry` again, for as long as from `declared_at`, and on the same terms: the command's
/// defaults could widen them. `TABLE` stands for a table's id that a shell could act on.
pub(super) fn renew(entry: &TrustedDomain, declared_at: Timestamp) -> Option<Command> {
    // An entry's end is reckoned a moment before it is signed.
    let minutes = (entry.expires_at().since(declared_at).as_secs() + 30) / 60;
    let lifetime = match minutes % (24 * 60) {
        0 => format!("{}d", minutes / (24 * 60)),
        _ => duration::format(std::time::Duration::from_secs(minutes * 60)).replace(' ', ""),
    };
    let hops = entry.max_hops().to_string();
    let mut words = vec!["csb", "domain", "declare", entry.domain().as_str()];
    words.extend(["--for", &lifetime, "--trust", entry.trust_level().as_str()]);
    words.extend(["--max-hops", &hops]);
    let with_table = |id: Option<&str>| {
        let table = id.map(|id| format!("--table={id}"));
        Command::new(words.iter().copied().chain(table.as_deref()))
    };
    with_table(entry.table_id()).or_else(|| with_table(Some("TABLE")))
}

pub(super) fn retry(notice: NoticeId) -> Option<Command> {
    Command::new(["csb", "notices", "retry", &notice.to_string()])
}

pub(super) fn rotate() -> Option<Command> {
    Command::new(["csb", "key", "rotate"])
}

pub(super) fn jobs(executor: &Did) -> Option<Command> {
    Command::new(["csb", "jobs", "--at", executor.as_str()])
}
