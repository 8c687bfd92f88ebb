//! The library's errors as the exceptions of `csb_protocol/errors.py`.

use csb::{Code, Refusal};
use pyo3::{Py, PyErr, import_exception};

use crate::verdict::Verdict;

import_exception!(csb_protocol.errors, NotAdmittedError);
import_exception!(csb_protocol.errors, RefusedError);
import_exception!(csb_protocol.errors, UnavailableError);
import_exception!(csb_protocol.errors, UsageError);

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// An exception to raise. It can be made without the GIL.
#[derive(Debug)]
pub(crate) struct Error(PyErr);

impl Error {
    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self(UsageError::new_err(message.into()))
    }

    pub(crate) fn not_admitted(verdict: Py<Verdict>) -> Self {
        Self(NotAdmittedError::new_err(verdict))
    }
}

impl From<csb::Error> for Error {
    fn from(error: csb::Error) -> Self {
        Self(match error {
            csb::Error::Refused(refusal) if refusal.code() != Code::Unavailable => {
                RefusedError::new_err((refusal.to_string(), refusal.code().to_string()))
            }
            failure => UnavailableError::new_err(failure.to_string()),
        })
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        csb::Error::from(refusal).into()
    }
}

impl From<csb::store::Error> for Error {
    fn from(error: csb::store::Error) -> Self {
        csb::Error::from(error).into()
    }
}

impl From<csb::mem::Error> for Error {
    fn from(error: csb::mem::Error) -> Self {
        csb::Error::from(error).into()
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        error.0
    }
}
