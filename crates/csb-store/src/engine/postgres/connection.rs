//! One connection, on a thread of its own.
//!
//! The client has no timeout for an answer, and its runtime panics if it is used or dropped inside
//! another. On its own thread it meets no other runtime, and a caller can stop waiting for it.

use std::cell::Cell;
use std::error::Error as _;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{fmt, iter, thread};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_postgres::error::{Severity, SqlState};

use super::session::{Answer, Request, Session};
use crate::error::Failure;
use crate::{Error, Postgres};

enum Job {
    Run(Vec<Request>, Sender<Result<Vec<Answer>, Fault>>),
    RollBack,
}

/// Dropping it closes the connection once the server has answered, and does not wait for that.
#[derive(Debug)]
pub(super) struct Connection {
    jobs: UnboundedSender<Job>,
    timeout: Duration,
    /// After a fault the connection is given up, which rolls its transaction back.
    has_failed: Cell<bool>,
}

impl Connection {
    /// The thread holds `at` for as long as it lives.
    pub(super) fn open(at: Arc<Postgres>) -> Result<Self, Fault> {
        let mut config = at.config.clone();
        let each = *config.get_connect_timeout().unwrap_or(&at.timeout);
        let each = each.min(Duration::from_secs(3600));
        let hosts = u32::try_from(config.get_hosts().len()).unwrap_or(1);
        // These end the thread of a connection whose server has vanished.
        config
            .connect_timeout(each)
            .tcp_user_timeout(at.timeout * 2);
        config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(30)));

        let ((jobs, queue), (reply, answer)) = (unbounded_channel(), mpsc::channel());
        let connection = Self {
            jobs,
            timeout: at.timeout,
            has_failed: Cell::new(false),
        };
        let run = move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            match runtime.enable_all().build() {
                Ok(runtime) => runtime.block_on(async {
                    match Session::open(&config, &at).await {
                        Ok(session) => {
                            _ = reply.send(Ok(()));
                            serve(session, queue).await;
                        }
                        Err(error) => _ = reply.send(Err(Fault::Client(error))),
                    }
                }),
                Err(error) => _ = reply.send(Err(Fault::other(error))),
            }
        };
        thread::Builder::new()
            .name("csb-postgres".into())
            .spawn(run)
            .map_err(Fault::other)?;
        wait(&answer, each.saturating_mul(hosts)).map(|()| connection)
    }

    /// Runs `requests` in one round trip, and returns an answer for each.
    pub(super) fn run(&self, requests: Vec<Request>) -> Result<Vec<Answer>, Fault> {
        // Above all, COMMIT after an error would roll back and report success.
        if self.has_failed() {
            return Err(Fault::other("an earlier statement failed"));
        }
        let (reply, answer) = mpsc::channel();
        _ = self.jobs.send(Job::Run(requests, reply));
        wait(&answer, self.timeout).inspect_err(|_| self.has_failed.set(true))
    }

    /// Keeps the connection after a refusal that was expected. The caller must roll back next.
    pub(super) fn recover(&self) {
        self.has_failed.set(false);
    }

    /// Does not wait. If it fails, so will the next statement.
    pub(super) fn roll_back(&self) {
        _ = self.jobs.send(Job::RollBack);
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.get()
    }
}

async fn serve(mut session: Session, mut jobs: UnboundedReceiver<Job>) {
    while let Some(job) = jobs.recv().await {
        match job {
            Job::Run(requests, reply) => {
                _ = reply.send(session.run(&requests).await.map_err(Fault::Client));
            }
            Job::RollBack => session.roll_back().await,
        }
    }
    session.close().await;
}

fn wait<T>(answer: &Receiver<Result<T, Fault>>, timeout: Duration) -> Result<T, Fault> {
    match answer.recv_timeout(timeout) {
        Ok(outcome) => outcome,
        Err(mpsc::RecvTimeoutError::Timeout) => {
            Err(Fault::other(format_args!("no answer in {timeout:?}")))
        }
        Err(mpsc::RecvTimeoutError::Disconnected) => Err(Fault::other("the connection has ended")),
    }
}

#[derive(Debug)]
pub(super) enum Fault {
    Client(tokio_postgres::Error),
    Other(String),
}

impl Fault {
    pub(super) fn other(cause: impl fmt::Display) -> Self {
        Self::Other(cause.to_string())
    }

    pub(super) fn state(&self) -> Option<&SqlState> {
        match self {
            Self::Client(error) => error.code(),
            Self::Other(_) => None,
        }
    }

    /// Whether the server refused a statement, and so has not committed its transaction.
    pub(super) fn is_refusal(&self) -> bool {
        let Self::Client(error) = self else {
            return false;
        };
        // A pooler that has lost its server reports that in class 08, and knows no more than we do.
        error.as_db_error().is_some_and(|error| {
            error.parsed_severity() == Some(Severity::Error)
                && !error.code().code().starts_with("08")
        })
    }

    /// Whether a new connection might do better, as it will not at a lock that is held.
    pub(super) fn is_of_connection(&self) -> bool {
        !matches!(
            self.state(),
            Some(&SqlState::LOCK_NOT_AVAILABLE | &SqlState::QUERY_CANCELED)
        )
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PostgreSQL: ")?;
        match self {
            Self::Other(cause) => f.write_str(cause),
            Self::Client(error) => match error.as_db_error() {
                // Its detail could quote a row.
                Some(refusal) => f.write_str(refusal.message()),
                None => {
                    write!(f, "{error}")?;
                    iter::successors(error.source(), |&cause| cause.source())
                        .try_for_each(|cause| write!(f, ": {cause}"))
                }
            },
        }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        match fault.state() {
            // Every statement is fixed and tested, and the write lock keeps keys apart.
            Some(
                &SqlState::UNDEFINED_TABLE
                | &SqlState::UNDEFINED_COLUMN
                | &SqlState::UNIQUE_VIOLATION
                | &SqlState::NOT_NULL_VIOLATION
                | &SqlState::DATA_CORRUPTED
                | &SqlState::INDEX_CORRUPTED,
            ) => Self::damaged(fault.to_string()),
            _ => Error::unavailable(fault).into(),
        }
    }
}
