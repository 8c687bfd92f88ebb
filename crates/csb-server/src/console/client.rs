//! What an owner asks of an executor: approvals, budgets and dry runs.

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, Instant};

use csb_envelope::{Code, Did, Digest, InstructionId, Refusal};
use csb_node::{DryRun, Error, JobSummary, KeptText, Node};
use csb_sig::rules::Balance;
use csb_sig::{ApprovalRequest, Chain, Order, Token};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Executor;
use super::remote::{Problem, Remote, TOKEN_LIFETIME};

/// No further page of a list is asked for after this long, or once its items weigh this much.
const LIST_TIME_LIMIT: Duration = Duration::from_secs(60);
const MAX_LIST_BYTES: usize = 64 << 20;
const MAX_PAGES: usize = 1000;

/// One principal's calls to one `csb serve`, with a bearer token for that executor alone.
///
/// A call has 10 s and 32 MiB, and follows no redirect. Every answer is only the executor's word.
pub struct Client {
    node: Node,
    executor: Did,
    remote: Remote,
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(alias = "approvals", alias = "budgets")]
    items: Vec<T>,
    next: Option<String>,
}

impl Client {
    /// Calls `executor`, which must be [named](Executor::with_did), as the principal of `node`.
    pub fn new(node: &Node, executor: &Executor) -> Result<Self, Refusal> {
        let unnamed = || {
            Refusal::malformed(
                "nothing says which executor is at that address",
                "Name it, so that it gets no token that is good elsewhere.",
            )
        };
        Ok(Self {
            node: node.clone(),
            executor: executor.did.clone().ok_or_else(unnamed)?,
            remote: Remote::new(executor.url.clone(), None)?,
        })
    }

    /// Adds to `found` all that awaits this principal's approval. After an error it has the pages
    /// that came. [Verify](csb_node::Approvals::verify) each before showing it.
    pub async fn approvals(&self, found: &mut Vec<ApprovalRequest>) -> Result<(), Error> {
        let weight = |request: &ApprovalRequest| json!(request).to_string().len();
        self.list("/v1/approvals", weight, found).await
    }

    /// The request of the instruction `id`, if that awaits this principal's approval.
    pub async fn approval(&self, id: InstructionId) -> Result<Option<ApprovalRequest>, Error> {
        let (path, token) = (format!("/v1/approvals/{id}"), self.token()?);
        match self.remote.get::<ApprovalRequest>(&path, &token).await {
            Ok(request) if request.instruction_id == id => Ok(Some(request)),
            Ok(_) => Err(unreadable("it answered about another instruction")),
            Err(Problem::Refused(why)) if why.code() == Code::Malformed => Ok(None),
            Err(problem) => Err(problem.into()),
        }
    }

    /// Hands over a signed statement. Gives the executor's summary of what it did, and its warnings.
    pub async fn import(&self, statement: &Token) -> Result<(String, Vec<String>), Error> {
        let named = Some(&self.executor);
        let imported = self.remote.import(statement.as_str(), named, None).await?;
        Ok((imported.summary, imported.warnings))
    }

    /// Adds to `found` the budgets that this principal may see. After an error it has the pages that came.
    pub async fn budgets(&self, found: &mut Vec<Balance>) -> Result<(), Error> {
        let weight = |balance: &Balance| json!(balance).to_string().len();
        self.list("/v1/budgets", weight, found).await
    }

    /// Adds to `found` the open jobs that this principal may see. After an error it has the pages that came.
    pub async fn jobs(&self, found: &mut Vec<JobSummary>) -> Result<(), Error> {
        self.list("/v1/jobs", |job| json!(job).to_string().len(), found)
            .await
    }

    /// What was asked and answered in the instruction `id`, if that is kept and this principal may read it.
    pub async fn text(&self, id: InstructionId) -> Result<Option<KeptText>, Error> {
        let (path, token) = (format!("/v1/instruction/{id}/text"), self.token()?);
        match self.remote.get(&path, &token).await {
            Ok(text) => Ok(Some(text)),
            Err(Problem::Refused(why)) if why.code() == Code::Malformed => Ok(None),
            Err(problem) => Err(problem.into()),
        }
    }

    /// The budgets of each grant of `chain` that the executor counts.
    pub async fn budgets_of(&self, chain: &Chain) -> Result<Vec<Balance>, Error> {
        let (token, body) = (self.token()?, json!({"grants": chain}));
        let page: Page<_> = self.remote.post("/v1/budgets", &token, &body).await?;
        Ok(page.items)
    }

    /// What `order` would get from the holder of `chain`. The inner error is the refusal that it would get.
    pub async fn dry_run(
        &self,
        chain: &Chain,
        order: &Order,
    ) -> Result<Result<DryRun, Refusal>, Error> {
        #[derive(Deserialize)]
        struct Answer {
            allowed: bool,
            dry_run: Option<DryRun>,
            refusal: Option<Refusal>,
        }
        let (token, (scopes, level)) = (self.token()?, order.reach());
        let body = json!({"grants": chain, "scope": scopes, "level": level, "instruction": order.instruction()});
        let answer: Answer = self.remote.post("/v1/dry-run", &token, &body).await?;
        match (answer.allowed, answer.dry_run, answer.refusal) {
            (true, Some(dry_run), None) => Ok(Ok(dry_run)),
            (false, None, Some(refusal)) => Ok(Err(refusal)),
            _ => Err(unreadable("its answer neither allows nor refuses")),
        }
    }

    async fn list<T: DeserializeOwned>(
        &self,
        route: &str,
        weight: fn(&T) -> usize,
        found: &mut Vec<T>,
    ) -> Result<(), Error> {
        let (token, started) = (self.token()?, Instant::now());
        let (mut path, mut cursors, mut bytes) = (route.to_owned(), BTreeSet::new(), 0);
        for _ in 0..MAX_PAGES {
            let page: Page<T> = self.remote.get(&path, &token).await?;
            bytes += page.items.iter().map(weight).sum::<usize>();
            found.extend(page.items);
            let Some(next) = page.next else {
                return Ok(());
            };
            if !cursors.insert(Digest::of(&next)) {
                return Err(unreadable("its pages go round in a circle"));
            }
            path = format!(
                "{route}?cursor={}",
                utf8_percent_encode(&next, NON_ALPHANUMERIC)
            );
            if bytes > MAX_LIST_BYTES || started.elapsed() > LIST_TIME_LIMIT {
                break;
            }
        }
        let reason = "its list goes on past 1,000 pages, 64 MiB or 60 s, and the rest was not read";
        Err(Refusal::new(
            Code::TooLarge,
            reason,
            "Ask for one instruction, or one chain.",
        )
        .into())
    }

    fn token(&self) -> Result<Token, Error> {
        self.node.bearer_token(&self.executor, TOKEN_LIFETIME)
    }
}

fn unreadable(reason: &str) -> Error {
    Problem::unreadable(reason).into()
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Refused(problem.into())
    }
}

/// Leaves out the address, which may hold a secret.
impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("executor", &self.executor)
            .finish_non_exhaustive()
    }
}
