//! The `path` operator. A file system decodes nothing, so this is not the check of resources and
//! `prefix`, which must allow for URL parsers too.

use unicode_normalization::UnicodeNormalization;

const SLASHES: [char; 2] = ['/', '\\'];

/// A folder, and all that lies below it.
#[derive(Debug)]
pub(super) struct Root {
    pub(super) written: Box<str>,
    is_windows: bool,
    /// In the form that [`normalise`] gives, with no slash at its end.
    normal: Box<str>,
}

impl Root {
    /// `None` unless `root` is an absolute path that would itself pass.
    pub(super) fn new(root: &str) -> Option<Self> {
        let is_windows = !root.starts_with('/');
        let normal = normalise(root, is_windows)?;
        let normal = normal.trim_end_matches('/');
        // A share is `\\server\share`.
        let is_partial_share = is_windows && !has_drive(root) && normal.matches('/').count() < 3;
        (!is_partial_share).then(|| Self {
            written: root.into(),
            is_windows,
            normal: normal.into(),
        })
    }

    pub(super) fn holds(&self, path: &str) -> bool {
        normalise(path, self.is_windows).is_some_and(|path| {
            let below = path.strip_prefix(&*self.normal);
            below.is_some_and(|below| below.is_empty() || below.starts_with('/'))
        })
    }
}

/// `path` in NFC, and for Windows with `/` and a capital drive. `None` if it is relative, or could
/// lead elsewhere than it seems to.
fn normalise(path: &str, is_windows: bool) -> Option<String> {
    let path: String = path.nfc().collect();
    if path.contains('\0') || path.split(SLASHES).any(|name| matches!(name, "." | "..")) {
        return None;
    }
    if !is_windows {
        return path.starts_with('/').then_some(path);
    }
    let (start, names) = path.split_at_checked(2)?;
    let is_absolute = has_drive(&path) || start == r"\\";
    (is_absolute && names.split(SLASHES).all(is_plain_on_windows))
        .then(|| format!("{}{names}", start.to_ascii_uppercase()).replace('\\', "/"))
}

fn has_drive(path: &str) -> bool {
    matches!(path.as_bytes(), [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic())
}

/// Windows drops a trailing dot or space, opens a stream at `:`, and has its devices in every folder.
fn is_plain_on_windows(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default();
    let stem = stem.trim_end_matches(' ').to_ascii_uppercase();
    let port = stem.strip_suffix(|c| matches!(c, '1'..='9' | '¹' | '²' | '³'));
    !name.contains(':')
        && !name.ends_with(['.', ' '])
        && !matches!(
            &*stem,
            "?" | "CON" | "PRN" | "AUX" | "NUL" | "CONIN$" | "CONOUT$"
        )
        && !matches!(port, Some("COM" | "LPT"))
}
