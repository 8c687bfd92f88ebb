//! Keeping a wrapped server away from the files that limit it: csb's home, and the policies.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use csb::{Code, Constraints, McpCall, Refusal};
use csb_envelope::json::Raw;
use serde_json::Value;

/// No system opens a longer path.
const MAX_PATH_BYTES: usize = 4096;

/// The most paths in one call, since each is looked up on disk.
const MAX_PATHS: usize = 10_000;

/// An argument with one of these in its name may well be a path.
const PATH_WORDS: [&str; 6] = ["path", "file", "dir", "folder", "source", "destination"];

pub(super) struct Protected(Vec<PathBuf>);

impl Protected {
    /// A link among `paths` is protected, and so is what it leads to.
    pub(super) fn new(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let as_link = |path: &Path| Some(resolve(path.parent()?).join(path.file_name()?));
        Self(
            paths
                .into_iter()
                .flat_map(|path| [Some(resolve(&path)), as_link(&path)])
                .flatten()
                .collect(),
        )
    }

    /// Refuses `policy` if a rule allows a folder that overlaps a protected path. So it does if the server's
    /// `command` names such a folder, and a rule that needs no approval lets any path through.
    pub(super) fn check_policy(
        &self,
        policy: &Constraints,
        command: &[OsString],
    ) -> Result<(), Refusal> {
        let policy = Value::from(policy.as_json());
        let mut folders = Vec::new();
        find_roots(&policy, &mut folders);
        let rules = policy.get("rules").and_then(Value::as_array);
        if rules.is_none_or(|rules| rules.iter().any(leaves_paths_open)) {
            let args = command.iter().skip(1).map(|arg| arg.to_string_lossy());
            let named =
                args.filter_map(|arg| as_path(&arg).or_else(|| std::path::absolute(&*arg).ok()));
            folders.extend(named.filter(|path| path.is_dir()));
        }
        for folder in folders {
            let real = resolve(&folder);
            if let Some(reached) = self
                .0
                .iter()
                .find(|it| it.starts_with(&real) || real.starts_with(it))
            {
                return Err(Refusal::malformed(
                    format!(
                        "under this policy the server could reach {} through {}, and so change its own limits",
                        reached.display(),
                        folder.display()
                    ),
                    "Limit each path argument to a folder that holds neither csb's home nor a policy file, or move those out of it.",
                ));
            }
        }
        Ok(())
    }

    /// Refuses a call that may name a protected path, even through a link that was made later.
    pub(super) fn check_call(&self, call: &McpCall) -> Result<(), Refusal> {
        let (args, mut paths) = (call.instruction().args_document(), Vec::new());
        paths.extend(as_path(call.instruction().resource().as_str()));
        find_paths(args.root(), false, &mut paths);
        let reason = if paths.len() > MAX_PATHS {
            format!("it names over {MAX_PATHS} paths")
        } else if paths.iter().any(|path| self.may_hold(path)) {
            "it names a path in csb's own home, or a policy file".into()
        } else {
            return Ok(());
        };
        Err(Refusal::new(
            Code::ConstraintViolation,
            reason,
            "Leave those alone.",
        ))
    }

    /// Only the server knows the folder that a relative path starts from, so each above a protected path is tried.
    fn may_hold(&self, path: &Path) -> bool {
        let path = resolve(path);
        (self.0.iter()).any(|it| {
            it.ancestors()
                .skip(1)
                .any(|base| base.join(&path).starts_with(it))
        })
    }
}

fn find_roots(policy: &Value, roots: &mut Vec<PathBuf>) {
    for (name, value) in policy.as_object().into_iter().flatten() {
        let texts = value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice);
        for text in texts.iter().filter_map(Value::as_str) {
            roots.extend(match name.as_str() {
                "path" | "prefix" | "url" => as_path(text),
                "glob" => text.split('*').next().and_then(as_path),
                _ => None,
            });
        }
        texts.iter().for_each(|inner| find_roots(inner, roots));
    }
}

fn leaves_paths_open(rule: &Value) -> bool {
    let is_open = |(name, check): (&String, &Value)| {
        let check = check.get("each").unwrap_or(check);
        let mut operators = check.as_object().into_iter().flatten();
        is_path_name(name)
            && operators
                .all(|(name, _)| ["optional", "max_length", "glob"].contains(&name.as_str()))
    };
    let mut args = rule
        .get("args")
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    rule.get("approval").is_none()
        && (rule.get("other_args").is_some_and(|it| it == true) || args.any(is_open))
}

fn is_path_name(name: &str) -> bool {
    PATH_WORDS
        .iter()
        .any(|word| name.to_lowercase().contains(word))
}

/// Text that is no absolute path counts only where its name says that it is a path.
fn find_paths(value: Raw<'_>, is_named_path: bool, paths: &mut Vec<PathBuf>) {
    if paths.len() > MAX_PATHS {
        return;
    }
    if let Some(text) = value.as_str().filter(|text| text.len() <= MAX_PATH_BYTES) {
        paths.extend(as_path(&text).or_else(|| is_named_path.then(|| PathBuf::from(&*text))));
    }
    value
        .items()
        .for_each(|item| find_paths(item, is_named_path, paths));
    value
        .members()
        .for_each(|(name, inner)| find_paths(inner, is_path_name(&name), paths));
}

/// The file that `text` names, as an absolute path, one below `~`, or a `file:` URL.
fn as_path(text: &str) -> Option<PathBuf> {
    let text = Some(text.trim()).filter(|text| text.len() <= MAX_PATH_BYTES)?;
    if let Some(rest) = text
        .strip_prefix('~')
        .filter(|rest| rest.is_empty() || rest.starts_with('/'))
    {
        return Some(std::env::home_dir()?.join(rest.trim_start_matches('/')));
    }
    match text
        .get(..5)
        .is_some_and(|scheme| scheme.eq_ignore_ascii_case("file:"))
    {
        true => url::Url::parse(text).ok()?.to_file_path().ok(),
        false => Some(PathBuf::from(text)).filter(|path| path.is_absolute()),
    }
}

/// `path` with no `..`, and if it is absolute, with its links followed as far as it exists.
fn resolve(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = real.pop(),
            Component::CurDir => {}
            _ => real.push(component),
        }
        if real.is_absolute() && real.is_symlink() {
            real = real.canonicalize().unwrap_or(real);
        }
    }
    real
}
