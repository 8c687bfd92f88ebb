/// Why the store could not do what was asked. A write that fails has changed nothing, unless its
/// message says that a database server did not answer the commit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A later release wrote the store. It has been left untouched.
    #[error(
        "the store has format {found}, and this release reads up to {supported}; upgrade csb to open it"
    )]
    #[non_exhaustive]
    NewerFormat {
        /// The store's format version.
        found: u32,
        /// The newest that this release reads.
        supported: u32,
    },
    /// The store has been moved to PostgreSQL, and its old file is closed for good.
    #[error(
        "the store has been moved to PostgreSQL; open its home again, or restart, to use it there"
    )]
    Moved,
    /// The key is not the one that the store was made with.
    #[error("the store's key does not open it; put back the key that was made with this store")]
    WrongKey,
    /// What is stored is not what was written.
    #[error("the store is damaged: {0}; keep a copy as evidence, and restore a backup")]
    Damaged(String),
    /// The store has lost commits that its home saw, so it may have forgotten a revocation.
    #[error(
        "the store was rolled back: it lacks commits that this home made, which may have been revocations; put back the newest data (`csb.db` with its `csb.db-wal`, or the database), or else import every recent revocation again and run `csb audit accept-rollback`"
    )]
    RolledBack,
    /// A view disagrees with the ledger. Nothing is lost.
    #[error(
        "a view disagrees with the ledger: {0}; keep a copy as evidence, and rebuild the views"
    )]
    ViewDamaged(String),
    /// A node in memory has [dropped](crate::Store::dropped) records that this needs.
    #[error(
        "the records before {first_kept} have been dropped, since a node in memory keeps only its newest; ask for later ones, or give the node a home, which keeps them all"
    )]
    #[non_exhaustive]
    Dropped {
        /// The oldest record that the ledger still has.
        first_kept: csb_mem::AuditId,
    },
    /// What was asked for cannot be done as asked.
    #[error("{0}")]
    Invalid(String),
    /// Evidence does not hold, an id is ambiguous, or the embedding model failed.
    #[error(transparent)]
    Memory(csb_mem::Error),
    /// The store cannot be reached or written for now.
    #[error(
        "the store is unavailable: {0}; check its disk or database server, the permissions and its other users"
    )]
    Unavailable(String),
}

impl Error {
    pub(crate) fn unavailable(cause: impl std::fmt::Display) -> Self {
        Self::Unavailable(cause.to_string())
    }
}

impl From<csb_mem::Error> for Error {
    fn from(error: csb_mem::Error) -> Self {
        match error {
            csb_mem::Error::System(cause) => Self::Unavailable(cause),
            fault @ (csb_mem::Error::Damaged { .. } | csb_mem::Error::Unsealable) => {
                Self::Damaged(fault.to_string())
            }
            csb_mem::Error::Invalid(fault) => Self::Invalid(fault),
            other => Self::Memory(other),
        }
    }
}

/// [`Error`] on its way out, so that `?` works on SQL without rusqlite being in the public API.
#[derive(Debug)]
pub(crate) struct Failure(pub(crate) Error);

pub(crate) type Fallible<T> = Result<T, Failure>;

/// `None` for damage. Any other failure may pass, and must not be taken for a loss.
pub(crate) fn readable<T>(outcome: Fallible<T>) -> Fallible<Option<T>> {
    match outcome {
        Err(Failure(Error::Damaged(_) | Error::WrongKey)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Failure {
    pub(crate) fn damaged(fault: impl Into<String>) -> Self {
        Self(Error::Damaged(fault.into()))
    }

    pub(crate) fn view(fault: impl Into<String>) -> Self {
        Self(Error::ViewDamaged(fault.into()))
    }

    pub(crate) fn io(path: &std::path::Path, cause: impl std::fmt::Display) -> Self {
        Self(Error::unavailable(format_args!(
            "{}: {cause}",
            path.display()
        )))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<csb_mem::Error> for Failure {
    fn from(error: csb_mem::Error) -> Self {
        Self(error.into())
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{
            FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType,
        };
        use rusqlite::ErrorCode::{ConstraintViolation, DatabaseCorrupt, NotADatabase};

        let bad_file = matches!(
            error.sqlite_error_code(),
            Some(ConstraintViolation | DatabaseCorrupt | NotADatabase)
        );
        let bad_value = matches!(
            error,
            FromSqlConversionFailure(..) | IntegralValueOutOfRange(..) | InvalidColumnType(..)
        );
        // Every statement is fixed and tested, so one that does not compile has lost its table.
        let bad_schema = error.sqlite_extended_error_code() == Some(rusqlite::ffi::SQLITE_ERROR)
            || matches!(error, rusqlite::Error::SqlInputError { .. });
        if bad_file || bad_value || bad_schema {
            Self::damaged(error.to_string())
        } else {
            Self(Error::unavailable(error))
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}
