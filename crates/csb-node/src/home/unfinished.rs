//! A home or a backup in the making, which can be made again if its maker is killed.
//!
//! The `did` file makes a directory a home. It is written first, under a name that says what is
//! being made, and renamed last. Other files are deleted only beside that name, so a home that has
//! merely lost its `did` file is never overwritten.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use csb_envelope::Did;

use crate::error::Error;
use crate::home::{CONFIG, DATABASE, DID, Home, KEYS, NOTICES, STORE, STORE_KEY, WITNESS};

/// What is being made.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Making {
    Home,
    Backup,
}

impl Making {
    fn marker(self) -> &'static str {
        match self {
            Self::Home => "did.creating",
            Self::Backup => "did.copying",
        }
    }

    /// Whether it writes the file `name`. A new home's configuration is the operator's.
    fn writes(self, name: &str) -> bool {
        let name = name.trim_end_matches(super::PARTIAL);
        name.starts_with(STORE)
            || [STORE_KEY, KEYS, WITNESS].contains(&name)
            || matches!((self, name), (Self::Backup, CONFIG | NOTICES))
    }

    /// Whether the file `name` shows that the directory is in use for something else.
    fn is_barred_by(self, name: &str) -> bool {
        match self {
            Self::Home => [DID, STORE, DATABASE, STORE_KEY, KEYS].contains(&name),
            Self::Backup => name != self.marker(),
        }
    }

    fn refusal(self, directory: &Path, name: &str) -> Error {
        Error::home(
            directory,
            match self {
                Self::Home => format!(
                    "already holds `{name}`, and a home is never overwritten; choose another directory"
                ),
                Self::Backup => {
                    "is not empty, and a backup never overwrites; name a new directory".into()
                }
            },
        )
    }
}

/// The right to fill a directory, which is no home until [`finish`](Self::finish).
#[derive(Debug)]
pub(crate) struct Unfinished {
    marker: PathBuf,
    /// Locked, so that nobody takes work in progress for leftovers.
    file: File,
}

impl Home {
    /// Makes the directory, or clears what an unfinished attempt at the same thing left in it.
    pub(crate) fn begin(&self, making: Making) -> Result<Unfinished, Error> {
        let (directory, marker) = (self.path(), self.path().join(making.marker()));
        let failed = |error| Error::home(directory, error);
        let check = |is_again: bool| {
            let is_leftover = |name: &str| is_again && making.writes(name);
            let names = names_in(directory).map_err(failed)?;
            let mut others = names.iter().filter(|name| !is_leftover(name));
            match others.find(|name| making.is_barred_by(name)) {
                Some(name) => Err(making.refusal(directory, name)),
                None => Ok(names),
            }
        };
        let is_again = marker.exists();
        check(is_again)?;
        super::make_private_directory(directory).map_err(failed)?;
        let mut options = super::private_file();
        let file = options.create_new(!is_again).open(&marker);
        let file = file.ok().filter(|file| file.try_lock().is_ok());
        let file = file.ok_or_else(|| {
            Error::home(directory, "cannot be written, or another process is filling it; check its permissions, and try again")
        })?;

        // Another process may have finished here since the first look.
        let names = check(is_again).inspect_err(|_| _ = fs::remove_file(&marker))?;
        for name in names.iter().filter(|name| making.writes(name)) {
            let path = directory.join(name);
            match name.as_str() {
                KEYS => fs::remove_dir_all(path).map_err(failed)?,
                // A new home beside other files deletes only those that would mislead it.
                _ if is_again || name == WITNESS => fs::remove_file(path).map_err(failed)?,
                _ => {}
            }
        }
        super::sync_directory_of(&marker).map_err(failed)?;
        Ok(Unfinished { marker, file })
    }

    /// Removes the signs of an unfinished attempt from a directory that becomes a home by other means.
    pub(crate) fn forget_unfinished(&self) {
        for making in [Making::Home, Making::Backup] {
            _ = fs::remove_file(self.path().join(making.marker()));
        }
    }
}

impl Unfinished {
    /// Makes the directory the home of `did`, in one step.
    pub(crate) fn finish(mut self, did: &Did) -> Result<(), Error> {
        let path = self.marker.with_file_name(DID);
        let mut finish = || {
            self.file.set_len(0)?;
            self.file.write_all(format!("{did}\n").as_bytes())?;
            self.file.sync_all()?;
            fs::rename(&self.marker, &path)?;
            super::sync_directory_of(&path)
        };
        finish().map_err(|error| Error::home(&path, error))
    }
}

/// What `directory` holds, in order. A missing one holds nothing.
pub(crate) fn names_in(directory: &Path) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}
