//! The class `Node`. Each method makes one call of the library.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use csb::registry::Address;
use csb::store::{Checks, Query};
use csb::{Chain, Did, Report};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::approval::{VerifiedRequest, read_request};
use crate::errors::{Error, Result};
use crate::handle::{Handle, Home};
use crate::json::{Body, Json};
use crate::keywords::{Draft, read_order};
use crate::verdict::Verdict;

/// One principal's side of the protocol: it grants, instructs and admits.
///
/// Every method releases the GIL, and returns once what it did is recorded. Threads can share a
/// node, and so can forked processes if it has a home.
#[pyclass(frozen, module = "csb_protocol")]
pub(crate) struct Node {
    /// The principal that this node is.
    #[pyo3(get)]
    did: String,
    pub(crate) handle: Arc<Handle>,
}

impl Node {
    fn new(py: Python<'_>, make: impl FnOnce() -> Result<Arc<Handle>> + Send) -> Result<Self> {
        let mut node = Self {
            did: String::new(),
            handle: py.detach(make)?,
        };
        node.did = node.handle.call(py, |node| Ok(node.did().to_string()))?;
        Ok(node)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if Python::attach(|py| self.close(py)).is_err() {
            // What it has open may be the parent's, which a child must not close.
            std::mem::forget(self.handle.clone());
        }
    }
}

#[pymethods]
impl Node {
    /// A node with a new key, which forgets everything when it is closed. For tests and senders.
    #[staticmethod]
    fn in_memory(py: Python<'_>, did: &str) -> Result<Self> {
        Self::new(py, || Handle::in_memory(did))
    }

    /// A node with a new key, in a new home. An existing home is never overwritten.
    #[staticmethod]
    fn create(py: Python<'_>, home: PathBuf, did: &str) -> Result<Self> {
        Self::new(py, || Handle::create(Home::at(home, None), did))
    }

    /// The node that lives in `home`. If that follows a registry, the node keeps in sync with it.
    ///
    /// A key that is under a `passphrase` needs it only to sign.
    #[staticmethod]
    #[pyo3(signature = (home, *, passphrase=None))]
    fn open(py: Python<'_>, home: PathBuf, passphrase: Option<String>) -> Result<Self> {
        Self::new(py, || Handle::open(Home::at(home, passphrase)))
    }

    /// Waits for the calls in progress, stops syncing and closes the home.
    fn close(&self, py: Python<'_>) -> Result<()> {
        py.detach(|| self.handle.close())
    }

    fn __enter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> Result<()> {
        self.close(py)
    }

    fn __repr__(&self) -> String {
        format!("<Node {}>", self.did)
    }

    /// This node's DID document, as JSON text, for others to pin or endorse.
    fn document(&self, py: Python<'_>) -> Result<String> {
        self.handle
            .call(py, |node| Ok(node.document()?.to_string()))
    }

    /// Trusts the keys in `document`. Get it by a channel that you trust.
    fn pin(&self, py: Python<'_>, document: &str) -> Result<Json> {
        (self.handle).call(py, |node| Json::of(node.pin(&document.parse()?)?))
    }

    /// Signs an agent's `document` as its Origin. The agent imports the result.
    fn endorse(&self, py: Python<'_>, document: &str) -> Result<String> {
        self.handle.call(py, |node| {
            Ok(node.endorse(&document.parse()?)?.as_str().into())
        })
    }

    /// Takes in a revocation, an approval, an endorsement or another signed statement.
    fn import_signed(&self, py: Python<'_>, statement: &str) -> Result<Json> {
        (self.handle).call(py, |node| Json::of(node.import_signed(statement)?))
    }

    /// Grants authority as an Origin, and returns the chain for its holder.
    #[pyo3(signature = (holder, scopes, **terms))]
    fn grant(
        &self,
        py: Python<'_>,
        holder: &str,
        scopes: Vec<String>,
        terms: Option<&Bound<'_, PyDict>>,
    ) -> Result<String> {
        let draft = Draft::read(holder, &scopes, terms)?;
        self.handle.call(py, |node| {
            Ok(node.grant(draft.into_terms(node)?)?.to_string())
        })
    }

    /// Passes on part of `chain`, which this node holds. Wider terms are an error.
    #[pyo3(signature = (chain, holder, scopes, **terms))]
    fn delegate(
        &self,
        py: Python<'_>,
        chain: &str,
        holder: &str,
        scopes: Vec<String>,
        terms: Option<&Bound<'_, PyDict>>,
    ) -> Result<String> {
        let draft = Draft::read(holder, &scopes, terms)?;
        self.handle.call(py, |node| {
            let chain = node.delegate(&read_chain(chain)?, draft.into_terms(node)?)?;
            Ok(chain.to_string())
        })
    }

    /// Ends the last grant of `chain` and all below it, and returns the statement for executors.
    fn revoke(&self, py: Python<'_>, chain: &str) -> Result<String> {
        self.handle.call(py, |node| {
            Ok(node.revoke(&read_chain(chain)?)?.as_str().into())
        })
    }

    /// Signs an instruction under `chain`. Returns the A2A request, which must arrive within 5 s.
    #[pyo3(signature = (chain, executor, scopes, text=None, **order))]
    fn instruct(
        &self,
        py: Python<'_>,
        chain: &str,
        executor: &str,
        scopes: Vec<String>,
        text: Option<String>,
        order: Option<&Bound<'_, PyDict>>,
    ) -> Result<Vec<u8>> {
        let order = read_order(executor, &scopes, text, order)?;
        self.handle.call(py, |node| {
            Ok(node.instruct(&read_chain(chain)?, order)?.as_ref().into())
        })
    }

    /// Signs a token for the API of the node `audience`. It lasts a minute, and is a secret.
    fn bearer_token(&self, py: Python<'_>, audience: &str) -> Result<String> {
        self.handle.call(py, |node| {
            let token = node.bearer_token(&audience.parse()?, Duration::from_secs(60))?;
            Ok(token.as_str().into())
        })
    }

    /// Decides what authority an A2A or MCP request has here. Bad input is a refusal.
    fn admit(&self, py: Python<'_>, body: Body) -> Result<Verdict> {
        self.handle.call(py, |node| Verdict::new(node.admit(&body)))
    }

    /// How an instruction stands now. Given its request `body`, the verdict has its parts too.
    #[pyo3(signature = (instruction_id, body=None))]
    fn recheck(&self, py: Python<'_>, instruction_id: &str, body: Option<Body>) -> Result<Verdict> {
        let id = instruction_id.parse()?;
        self.handle.call(py, |node| {
            Verdict::new(match &body {
                Some(body) => node.resume(id, body),
                None => node.recheck(id),
            })
        })
    }

    /// Rechecks an instruction and records that its work begins. It succeeds for one worker only.
    ///
    /// Returns the record's audit id, which names this attempt.
    fn start(&self, py: Python<'_>, instruction_id: &str) -> Result<String> {
        (self.handle).call(py, |node| {
            Ok(node.start(instruction_id.parse()?)?.to_string())
        })
    }

    /// Records how an instruction ended: `completed`, `failed`, `canceled` or `not_acted`.
    ///
    /// `reason` goes into the ledger. `attempt` is what `start` returned.
    #[pyo3(signature = (instruction_id, outcome="completed", reason="", *, attempt=None))]
    fn finish(
        &self,
        py: Python<'_>,
        instruction_id: &str,
        outcome: &str,
        reason: &str,
        attempt: Option<&str>,
    ) -> Result<String> {
        let mut report = match outcome {
            "completed" => Report::completed(),
            "failed" => Report::failed(reason),
            "canceled" => Report::canceled(reason),
            "not_acted" => Report::not_acted(reason),
            _ => {
                return Err(Error::usage(
                    "the outcome is unknown. Pass 'completed', 'failed', 'canceled' or 'not_acted'.",
                ));
            }
        };
        if let Some(attempt) = attempt {
            report = report.for_attempt(attempt.parse()?);
        }
        self.handle.call(py, |node| {
            Ok(node.finish(instruction_id.parse()?, report)?.to_string())
        })
    }

    /// The oldest 1,000 events that have not been acknowledged, such as approvals and stops.
    fn events(&self, py: Python<'_>) -> Result<Json> {
        self.handle.call(py, |node| Json::of(node.events()?))
    }

    /// Says that the host has acted on an event. Returns false if it was not waiting.
    fn ack_event(&self, py: Python<'_>, event_id: u64) -> Result<bool> {
        self.handle.call(py, |node| Ok(node.ack_event(event_id)?))
    }

    /// Says that the host has followed an instruction to its end, so its events need not be kept.
    fn release_events(&self, py: Python<'_>, instruction_id: &str) -> Result<()> {
        (self.handle).call(py, |node| Ok(node.release_events(instruction_id.parse()?)?))
    }

    /// Fires the timers that are due and applies retention. Returns the seconds until the next.
    fn tick(&self, py: Python<'_>) -> Result<f64> {
        self.handle.call(py, |node| {
            let next = std::time::SystemTime::from(node.tick()?);
            let wait = next.duration_since(node.now().into()).unwrap_or_default();
            Ok(wait.as_secs_f64())
        })
    }

    /// The requests that await approval here, oldest first: those for `approver`, or all.
    #[pyo3(signature = (approver=None))]
    fn approvals(&self, py: Python<'_>, approver: Option<&str>) -> Result<Json> {
        let approver: Option<Did> = approver.map(str::parse).transpose()?;
        self.handle.call(py, |node| {
            let (mut all, mut next) = node.approvals().waiting(approver.as_ref(), None)?;
            while next.is_some() {
                let (page, rest) = node.approvals().waiting(approver.as_ref(), next)?;
                all.extend(page);
                next = rest;
            }
            Json::of(all)
        })
    }

    /// Verifies an executor's request by this node's own keys. Show the result to the approver.
    fn review(&self, py: Python<'_>, request: Json) -> Result<VerifiedRequest> {
        let request = read_request(request)?;
        self.handle.call(py, |node| {
            Ok(VerifiedRequest(node.approvals().verify(&request)?))
        })
    }

    /// Signs an approval of what `review` showed, for the executor to import.
    fn approve(&self, py: Python<'_>, reviewed: &VerifiedRequest) -> Result<String> {
        self.handle.call(py, |node| {
            Ok(node.approvals().approve(&reviewed.0)?.as_str().into())
        })
    }

    /// Signs a refusal of an executor's request, for the executor to import.
    fn decline(&self, py: Python<'_>, request: Json) -> Result<String> {
        let request = read_request(request)?;
        self.handle.call(py, |node| {
            Ok(node.approvals().decline(&request)?.as_str().into())
        })
    }

    /// What is spent, held and left of the budgets of `chain` at this executor.
    fn budgets(&self, py: Python<'_>, chain: &str) -> Result<Json> {
        (self.handle).call(py, |node| Json::of(node.budgets().of(&read_chain(chain)?)?))
    }

    /// Follows the domain's registry at `url` from now on. `ca` is a private authority's PEM.
    #[pyo3(signature = (url, *, ca=None, danger_allow_plaintext=false))]
    fn follow(
        &self,
        py: Python<'_>,
        url: &str,
        ca: Option<&str>,
        danger_allow_plaintext: bool,
    ) -> Result<Json> {
        let address = match danger_allow_plaintext {
            true => Address::danger_allow_plaintext(url)?,
            false => Address::new(url)?,
        };
        let address = ca.into_iter().fold(address, Address::with_authority);
        self.handle.call(py, |node| {
            let synced = node.follower().follow(&address)?;
            self.handle.update_syncing()?;
            Json::of(synced)
        })
    }

    /// Sends what is unsent and takes what is new, now. Gives `None` if it follows no registry.
    fn sync(&self, py: Python<'_>) -> Result<Json> {
        self.handle.call(py, |node| {
            // Another process may have had the home follow or leave a registry.
            self.handle.update_syncing()?;
            Json::of(node.follower().sync()?)
        })
    }

    /// A page of the ledger, oldest first, as `items` and `next`. Pass `next` as `after`.
    #[pyo3(signature = (*, instruction_id=None, after=None, limit=100))]
    fn records(
        &self,
        py: Python<'_>,
        instruction_id: Option<&str>,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Json> {
        let mut query = Query::new().oldest_first().limit(limit);
        if let Some(id) = instruction_id {
            query = query.instruction(id.parse()?);
        }
        if let Some(cursor) = after {
            query = query.after(cursor.parse()?);
        }
        (self.handle).call(py, |node| Json::of(node.recall(node.did())?.steps(&query)?))
    }

    /// Checks every record and hash of the ledger, and returns its size and root under `head`.
    fn verify_ledger(&self, py: Python<'_>) -> Result<Json> {
        (self.handle).call(py, |node| Json::of(node.ledger().audit(&Checks::new())?))
    }
}

/// To the library, the empty chain lets an Origin act with no limits. Here it is always a mistake.
pub(crate) fn read_chain(text: &str) -> Result<Chain> {
    let chain: Chain = text.parse()?;
    match chain.last() {
        Some(_) => Ok(chain),
        None => Err(Error::usage(
            "the chain is empty. Pass what `grant` or `delegate` returned.",
        )),
    }
}
