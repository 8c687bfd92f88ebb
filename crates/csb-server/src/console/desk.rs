//! The console's dealings with executors: reading from them, and handing over what has been signed.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use csb_envelope::{Code, Did, Refusal};
use csb_node::{Error, Node, Receiver};
use csb_sig::Token;
use futures_util::future::join_all;
use tokio::task::JoinHandle;

use super::Executor;
use super::board::{Board, Report};
use super::remote::{Problem, Remote};
use super::statements::{self, Statement};

/// How long a read token is good for, with room for an executor whose clock runs ahead.
const TOKEN_LIFETIME: Duration = Duration::from_secs(120);

/// How long the page waits for executors. A slower one's answer shows on a later refresh.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Desk {
    node: Node,
    /// In the order of the board's seats. The lock is held by a visit, so that visits to an
    /// executor that hangs do not pile up.
    remotes: Vec<(Remote, Arc<tokio::sync::Mutex<()>>)>,
    board: Mutex<Board>,
}

impl Desk {
    pub(super) fn new(
        node: Node,
        executors: impl IntoIterator<Item = Executor>,
    ) -> Result<Self, Refusal> {
        if !node.did().is_origin() {
            return Err(Refusal::new(
                Code::UntrustedRoot,
                format!(
                    "the console is for an Origin, and this home is {}",
                    node.did()
                ),
                "Run it from the Origin's own home, with --executor for this agent's server.",
            ));
        }
        let (mut board, mut remotes) = (Board::default(), Vec::new());
        for Executor { url, did } in executors {
            remotes.push((Remote::new(url.clone())?, Arc::default()));
            let seat = board.seat(url)?;
            did.map(|did| board.identify(seat, did, node.did()))
                .transpose()?;
        }
        Ok(Self {
            node,
            remotes,
            board: Mutex::new(board),
        })
    }

    pub(super) fn origin(&self) -> &Did {
        self.node.did()
    }

    pub(super) fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` where it may block, as every method of a node does.
    pub(super) async fn at_home<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Node, &Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Refusal> {
        let desk = self.clone();
        let cause = match tokio::task::spawn_blocking(move || work(&desk.node, &desk)).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(Error::Refused(refusal))) => return Err(refusal),
            Ok(Err(error)) => error.to_string(),
            Err(panic) => panic.to_string(),
        };
        Err(Refusal::new(
            Code::Unavailable,
            cause,
            "Check the home, then try again.",
        ))
    }

    /// Sends each executor what is due there, and reads from it.
    pub(super) async fn refresh(self: &Arc<Self>) {
        let visits = self.remotes.iter().enumerate();
        let visits = visits.filter_map(|(executor, (_, visit))| {
            let (desk, visit) = (self.clone(), visit.clone().try_lock_owned().ok()?);
            Some(tokio::spawn(async move {
                _ = desk.deliver(executor, false).await;
                desk.read(executor).await;
                drop(visit);
            }))
        });
        wait_briefly(visits.collect()).await;
    }

    /// Sends what has just been signed, and returns it with what each executor made of it.
    pub(super) async fn issue(self: &Arc<Self>, token: Token) -> Result<Statement, Refusal> {
        let text = token.to_string();
        match self
            .at_home(move |node, _| node.statements().find(&text))
            .await?
        {
            Some(logged) => self.send(logged.position()).await,
            None => Ok(Statement::unlogged(&token, self.node.now())),
        }
    }

    /// Sends the statement at `position` of the home's log wherever it has not arrived.
    pub(super) async fn send(self: &Arc<Self>, position: u64) -> Result<Statement, Refusal> {
        self.send_now(position).await;
        let statement = self.at_home(move |node, desk| {
            let (logged, receivers) = (
                Vec::from_iter(node.statements().at(position)?),
                desk.board().receivers(),
            );
            Ok(statements::with_arrivals(node, &receivers, &logged)?.pop())
        });
        let statement = statement.await?.ok_or_else(|| {
            Refusal::malformed("this home has no such statement", "Reload the page.")
        })?;
        let reads = statement.arrived_at().map(|executor| {
            let desk = self.clone();
            tokio::spawn(async move { desk.read(executor).await })
        });
        wait_briefly(reads.collect()).await;
        Ok(statement)
    }

    pub(super) fn executors(&self) -> usize {
        self.remotes.len()
    }

    pub(super) fn receiver(&self, executor: usize) -> Receiver {
        let receiver = self.board().receivers().into_iter().nth(executor);
        receiver.unwrap_or_else(|| Receiver::unnamed(""))
    }

    /// Each executor that has been identified, with the way to it.
    pub(super) fn identified(&self) -> Vec<(Did, &Remote)> {
        let board = self.board();
        let seats = board.seats.iter().zip(&self.remotes);
        seats
            .filter_map(|(seat, (remote, _))| Some((seat.did.clone()?, remote)))
            .collect()
    }

    /// A token that is good at `executor` alone.
    pub(super) async fn token_for(self: &Arc<Self>, executor: Did) -> Result<Token, Problem> {
        let signing = self.at_home(move |node, _| node.bearer_token(&executor, TOKEN_LIFETIME));
        signing.await.map_err(Problem::Unreachable)
    }

    pub(super) async fn import(
        &self,
        executor: usize,
        statement: &str,
    ) -> Result<Vec<String>, Problem> {
        let (remote, _) = self
            .remotes
            .get(executor)
            .ok_or_else(|| Problem::unreadable("it is not listed"))?;
        let did = self
            .board()
            .seats
            .get(executor)
            .and_then(|seat| seat.did.clone());
        remote.import(statement, did.as_ref()).await
    }

    async fn read(self: &Arc<Self>, executor: usize) {
        let begun = self.board().seats.get_mut(executor).map(|seat| {
            seat.asked += 1;
            (seat.asked, seat.did.clone())
        });
        let (Some((turn, did)), Some((remote, _))) = (begun, self.remotes.get(executor)) else {
            return;
        };
        let answer = match did.clone() {
            Some(did) => self
                .report(did, remote)
                .await
                .map(|report| (None, Some(Arc::new(report)))),
            None => remote
                .claimed_did()
                .await
                .map(|claimed| (Some(claimed), None)),
        };
        let mut board = self.board();
        if let Some(seat) = board
            .seats
            .get_mut(executor)
            .filter(|seat| seat.answered < turn && seat.did == did)
        {
            seat.answered = turn;
            seat.problem = answer
                .map(|heard| (seat.claimed, seat.report) = heard)
                .err();
        }
    }

    async fn report(self: &Arc<Self>, executor: Did, remote: &Remote) -> Result<Report, Problem> {
        let token = self.token_for(executor).await?;
        let overview = remote.overview(&token).await?;
        self.at_home(|node, _| Report::new(overview, node))
            .await
            .map_err(Problem::Unreachable)
    }
}

async fn wait_briefly(tasks: Vec<JoinHandle<()>>) {
    _ = tokio::time::timeout(PATIENCE, join_all(tasks)).await;
}
