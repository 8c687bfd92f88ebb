//! The native part of the Python package `csb_protocol`.
//!
//! It converts values, releases the GIL and calls the library, which makes every decision.
//! `python/csb_protocol/_native.pyi` has its types.

mod approval;
mod call_signer;
mod errors;
mod fork;
mod handle;
mod json;
mod keywords;
mod node;
mod verdict;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        approval::VerifiedRequest,
        call_signer::{CallSigner, SignedCall},
        node::Node,
        verdict::Verdict,
    };

    #[pymodule_export]
    const A2A_EXTENSION: &str = csb::envelope::EXTENSION_URI;
    #[pymodule_export]
    const MCP_AUTHORITY_KEY: &str = csb::MCP_AUTHORITY_KEY;
    #[pymodule_export]
    const MCP_METHODS: [&str; 3] = csb::McpCall::METHODS;
    #[pymodule_export]
    const MCP_VERDICT_KEY: &str = csb::MCP_VERDICT_KEY;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::fork::register_hooks(module.py())
    }
}
