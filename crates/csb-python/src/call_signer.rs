//! Signing tool calls, for the package's guard and its MCP signer.

use csb::envelope::Authority;
use csb::{Chain, Did, McpCall, McpSigner, Message, Scopes};
use pyo3::prelude::*;

use crate::errors::Result;
use crate::json::Json;
use crate::node::{Node, read_chain};

/// Signs MCP calls to one executor, under one chain.
#[pyclass(frozen, module = "csb_protocol._native")]
pub(crate) struct CallSigner {
    // The library's signer holds its node open, so one is made for each call.
    node: Py<Node>,
    chain: Chain,
    executor: Did,
    scopes: Option<Scopes>,
    server: String,
}

impl CallSigner {
    fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(McpSigner) -> Result<T> + Send,
    ) -> Result<T> {
        self.node.get().handle.call(py, |node| {
            let signer = node.mcp_signer(&self.executor, &self.chain);
            let signer = signer.with_server_name(&self.server);
            call((self.scopes.clone().into_iter()).fold(signer, McpSigner::with_scopes))
        })
    }
}

#[pymethods]
impl CallSigner {
    #[new]
    #[pyo3(signature = (node, chain, executor, scopes=None, server=""))]
    fn new(
        py: Python<'_>,
        node: Py<Node>,
        chain: &str,
        executor: &str,
        scopes: Option<Vec<String>>,
        server: &str,
    ) -> Result<Self> {
        let signer = Self {
            node,
            chain: read_chain(chain)?,
            executor: executor.parse()?,
            scopes: scopes.map(Scopes::new).transpose()?,
            server: server.into(),
        };
        signer.call(py, |signer| Ok(signer.check()?))?;
        Ok(signer)
    }

    /// Signs a call, even one that the chain does not cover, so that the executor records the refusal.
    fn sign(&self, py: Python<'_>, method: &str, params: Json) -> Result<SignedCall> {
        self.call(py, |signer| {
            let call = McpCall::parse(method, &params.0.to_string())?;
            Ok(SignedCall(signer.sign(&call)?))
        })
    }

    /// Notes that `call` has had no result, so that the next identical one is the same instruction.
    fn keep(&self, py: Python<'_>, call: &SignedCall) -> Result<()> {
        self.call(py, |signer| Ok(signer.keep(&call.0)?))
    }

    /// Whether a verdict with this `status` and `code` leaves its call without a result.
    #[staticmethod]
    fn leaves_open(status: &str, code: Option<&str>) -> bool {
        McpSigner::leaves_open(status, code.and_then(|code| code.parse().ok()))
    }
}

/// A signed MCP call.
#[pyclass(frozen, module = "csb_protocol._native")]
pub(crate) struct SignedCall(Message);

#[pymethods]
impl SignedCall {
    /// The whole request.
    #[getter]
    fn body(&self) -> &[u8] {
        self.0.as_ref()
    }

    /// The authority object, for a client's own request.
    #[getter]
    fn authority(&self) -> Result<Json> {
        Json::of(self.0.envelope().authority().map(Authority::as_json))
    }
}
