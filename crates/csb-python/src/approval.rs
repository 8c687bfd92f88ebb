//! What an approver is shown.

use csb::ApprovalRequest;
use pyo3::prelude::*;

use crate::errors::{Error, Result};
use crate::json::Json;

/// A pending instruction as its sender signed it, from `Node.review`. Only this can be approved.
#[pyclass(frozen, module = "csb_protocol")]
#[derive(Debug)]
pub(crate) struct VerifiedRequest(pub(crate) csb::VerifiedRequest);

#[pymethods]
impl VerifiedRequest {
    /// The pending instruction.
    #[getter]
    fn instruction_id(&self) -> String {
        self.0.authorized().invocation().id().to_string()
    }

    /// Who is to carry it out.
    #[getter]
    fn executor(&self) -> &str {
        self.0.authorized().invocation().executor().as_str()
    }

    /// Every principal, Origin first and sender last.
    #[getter]
    fn chain(&self) -> Result<Json> {
        Json::of(self.0.authorized().principals())
    }

    /// The signed `resource`, `action` and `args`.
    #[getter]
    fn instruction(&self) -> Result<Json> {
        Json::of(self.0.authorized().invocation().claims().instruction())
    }

    /// The parts that the executor's host will get.
    #[getter]
    fn parts(&self) -> Result<Json> {
        Json::of(&**self.0.authorized().invocation().parts())
    }
}

pub(crate) fn read_request(request: Json) -> Result<ApprovalRequest> {
    serde_json::from_value(request.0).map_err(|_| {
        Error::usage("this is not a request for approval. Pass one item of `Node.approvals()`.")
    })
}
