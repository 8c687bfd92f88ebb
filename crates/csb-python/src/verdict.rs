//! A verdict, whose attributes are the members of its JSON.

use pyo3::prelude::*;
use serde_json::Value;

use crate::errors::{Error, Result};
use crate::json::{self, Json};

type Member<'py> = PyResult<Bound<'py, PyAny>>;

/// A node's answer to one message. It is true only if its status is `admitted`.
#[pyclass(frozen, module = "csb_protocol")]
#[derive(Debug)]
pub(crate) struct Verdict {
    verdict: csb::Verdict,
    json: Value,
}

impl Verdict {
    pub(crate) fn new(verdict: csb::Verdict) -> Result<Self> {
        let json = Json::of(&verdict)?.0;
        Ok(Self { verdict, json })
    }

    fn member<'py>(&self, py: Python<'py>, name: &str) -> Member<'py> {
        json::to_python(py, self.json.get(name).unwrap_or(&Value::Null))
    }
}

#[pymethods]
impl Verdict {
    /// `admitted`, `noted`, `refused`, `pending` or `duplicate`. Act only on `admitted`.
    #[getter]
    fn status<'py>(&self, py: Python<'py>) -> Member<'py> {
        self.member(py, "status")
    }

    /// The kind of refusal, such as `revoked`, or `None`.
    #[getter]
    fn code<'py>(&self, py: Python<'py>) -> Member<'py> {
        self.member(py, "code")
    }

    /// Why this is the answer. The wording may change between releases.
    #[getter]
    fn reason<'py>(&self, py: Python<'py>) -> Member<'py> {
        self.member(py, "reason")
    }

    /// What to do about it.
    #[getter]
    fn next_step<'py>(&self, py: Python<'py>) -> Member<'py> {
        self.member(py, "next_step")
    }

    /// The level here, which is `inform` unless it was admitted.
    #[getter]
    fn level<'py>(&self, py: Python<'py>) -> Member<'py> {
        self.member(py, "level")
    }

    /// The scopes that it may touch.
    #[getter]
    fn scope<'py>(&self, py: Python<'py>) -> Member<'py> {
        self.member(py, "scope")
    }

    /// Every principal, Origin first, if the chain was verified.
    #[getter]
    fn chain<'py>(&self, py: Python<'py>) -> Member<'py> {
        self.member(py, "chain")
    }

    /// The sandbox that another domain's instruction must run in.
    #[getter]
    fn sandbox<'py>(&self, py: Python<'py>) -> Member<'py> {
        self.member(py, "sandbox")
    }

    /// The id by which to start, recheck and finish it.
    #[getter]
    fn instruction_id<'py>(&self, py: Python<'py>) -> Member<'py> {
        self.member(py, "instruction_id")
    }

    /// Its record in the ledger.
    #[getter]
    fn audit_id<'py>(&self, py: Python<'py>) -> Member<'py> {
        self.member(py, "audit_id")
    }

    /// The signed `resource`, `action` and `args`, if it was admitted with any.
    #[getter]
    fn instruction<'py>(&self, py: Python<'py>) -> Member<'py> {
        self.member(py, "instruction")
    }

    /// What it waits for: any of `approval`, `conflict` and `mapping`.
    #[getter]
    fn awaits(&self) -> Result<Json> {
        Json::of(self.verdict.awaits())
    }

    /// The signed parts to act on, as A2A 1.0 spells them. There are none unless it was admitted.
    #[getter]
    fn parts(&self) -> Result<Json> {
        Json::of(self.verdict.admitted().map_or(&[][..], |it| it.parts()))
    }

    /// The text among `parts`, one part to a line.
    #[getter]
    fn text(&self) -> String {
        (self.verdict.admitted()).map_or_else(String::new, |it| it.text())
    }

    /// Returns the instruction's id if it may run an operation that needs `scope`, or else raises.
    fn require(slf: &Bound<'_, Self>, scope: &str) -> Result<String> {
        let Some(admitted) = slf.get().verdict.admitted() else {
            return Err(Error::not_admitted(slf.clone().unbind()));
        };
        admitted.require(scope)?;
        Ok(admitted.id().to_string())
    }

    /// The verdict object that all implementations share.
    fn to_dict<'py>(&self, py: Python<'py>) -> Member<'py> {
        json::to_python(py, &self.json)
    }

    fn __bool__(&self) -> bool {
        self.json.get("status").is_some_and(|it| it == "admitted")
    }

    fn __str__(&self) -> String {
        self.verdict.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<Verdict {}>", self.verdict)
    }
}
