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

/// Confirms each of the `open` mappings. With none to show, it gives the command's form.
pub(super) fn confirm(open: &[Unconfirmed], source: &Domain, executor: &Did) -> Vec<Command> {
    let command = |scope: &str, target: &str| {
        let (source, executor) = (source.as_str(), executor.as_str());
        // The scope is a stranger's word, which must not pass for an option.
        Command::new([
            "csb", "domain", "confirm", source, scope, target, "--at", executor,
        ])
        .filter(|_| !scope.starts_with('-') && !target.starts_with('-'))
    };
    let mut commands = Vec::new();
    for mapping in open {
        let (scope, targets) = (mapping.scope().as_str(), mapping.targets().iter());
        commands.extend(targets.filter_map(|target| command(scope, target.as_str())));
    }
    if commands.is_empty() {
        commands.extend(command("SCOPE", "TARGET"));
    }
    commands
}

/// Declares `entry` again, for as long as from `declared_at`, and on the same terms: the command's
/// defaults could widen them.
pub(super) fn renew(entry: &TrustedDomain, declared_at: Timestamp) -> Option<Command> {
    // An entry's end is reckoned a moment before it is signed.
    let minutes = (entry.expires_at().since(declared_at).as_secs() + 30) / 60;
    let lifetime = match minutes % (24 * 60) {
        0 => format!("{}d", minutes / (24 * 60)),
        _ => duration::format(std::time::Duration::from_secs(minutes * 60)).replace(' ', ""),
    };
    let hops = entry.max_hops().to_string();
    let table = entry.table_id().map(|id| format!("--table={id}"));
    let mut words = vec!["csb", "domain", "declare", entry.domain().as_str()];
    words.extend(["--for", &lifetime, "--trust", entry.trust_level().as_str()]);
    words.extend(["--max-hops", &hops]);
    words.extend(table.as_deref());
    Command::new(words)
}

pub(super) fn retry(notice: NoticeId) -> Option<Command> {
    Command::new(["csb", "notices", "retry", &notice.to_string()])
}

pub(super) fn rotate() -> Option<Command> {
    Command::new(["csb", "key", "rotate"])
}
