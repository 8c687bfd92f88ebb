//! What this home first showed under each instruction's id.
//!
//! A sender can use an id again, with other content, once the first has expired or been refused.
//! So an id alone approves only the content that it was first shown with.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use csb::envelope::Digest;

use super::request::{Hash, Request};

const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// A directory with one small file for each request.
pub(super) struct Shown(PathBuf);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Seen {
    Never,
    Same,
    Other,
}

impl Shown {
    pub(super) fn in_home(home: &Path) -> Self {
        Self(home.join("shown"))
    }

    pub(super) fn compare(&self, request: &Request<'_>) -> Seen {
        match (request.hash(), fs::read_to_string(self.path(request))) {
            (Some(hash), Ok(first)) if first.parse() == Ok(hash) => Seen::Same,
            (Some(_), Ok(_)) => Seen::Other,
            _ => Seen::Never,
        }
    }

    /// Failures are passed over: a request with no note can be approved by its hash.
    pub(super) fn note(&self, requests: &[Request<'_>]) {
        for request in requests {
            if let Some(hash) = request
                .hash()
                .filter(|_| self.compare(request) == Seen::Never)
            {
                _ = self.write(&self.path(request), hash);
            }
        }
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let written = entry.metadata().and_then(|it| it.modified());
            if written.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > KEPT_FOR)) {
                _ = fs::remove_file(entry.path());
            }
        }
    }

    fn write(&self, path: &Path, hash: Hash) -> io::Result<()> {
        let mut directory = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut directory, 0o700);
        directory.recursive(true).create(&self.0)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        write!(file, "{hash}")?;
        file.persist_noclobber(path)?;
        Ok(())
    }

    fn path(&self, request: &Request<'_>) -> PathBuf {
        let executor = Digest::of(request.executor().as_str());
        (self.0).join(format!("{}.{executor}", request.said.instruction_id))
    }
}
