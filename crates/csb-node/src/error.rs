use std::path::{Path, PathBuf};

use csb_envelope::{Code, Refusal};

use crate::engine::verdict::unavailable;

/// Why a node could not do what was asked. [`Node::admit`](crate::Node::admit) gives a verdict instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input, or the request itself, is not acceptable.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] csb_store::Error),
    /// A file of the home is missing, unreadable or mistaken.
    #[error("{}: {problem}", path.display())]
    #[non_exhaustive]
    Home {
        /// The file or directory.
        path: PathBuf,
        /// What is wrong, and what to do about it.
        problem: String,
    },
}

/// So that `?` serves for [`Bundle::verify`](csb_mem::Bundle::verify) and the like.
impl From<csb_mem::Error> for Error {
    fn from(error: csb_mem::Error) -> Self {
        Self::Store(error.into())
    }
}

impl Error {
    /// The refusal's code, or [`Code::Unavailable`] if the node itself failed.
    pub fn code(&self) -> Code {
        match self {
            Self::Refused(refusal) => refusal.code(),
            Self::Store(_) | Self::Home { .. } => Code::Unavailable,
        }
    }

    pub(crate) fn home(path: &Path, problem: impl std::fmt::Display) -> Self {
        Self::Home {
            path: path.into(),
            problem: problem.to_string(),
        }
    }

    pub(crate) fn into_refusal(self) -> Refusal {
        match self {
            Self::Refused(refusal) => refusal,
            failure => unavailable(failure),
        }
    }
}
