//! One connection, on a thread of its own.
//!
//! The client has no timeout for an answer, and its runtime panics if it is used or dropped inside
//! another. On its own thread it meets no other runtime, and a caller can stop waiting for it.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::error::Error as _;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{fmt, iter, thread};

use postgres::error::SqlState;
use postgres::types::ToSql;
use postgres::{Client, Row, SimpleQueryMessage, Statement};

use crate::error::Failure;
use crate::{Error, Postgres};

pub(super) type Parameter = Box<dyn ToSql + Send + Sync>;

type Job = Box<dyn FnOnce(&mut Session) + Send>;

/// Dropping it closes the connection once the server has answered, and does not wait for that.
#[derive(Debug)]
pub(super) struct Connection {
    jobs: Sender<Job>,
    timeout: Duration,
    /// After any fault the connection is given up, which rolls its transaction back.
    has_failed: Cell<bool>,
}

struct Session {
    client: Client,
    statements: HashMap<Cow<'static, str>, Statement>,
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

        let ((jobs, queue), (reply, answer)) = (mpsc::channel::<Job>(), mpsc::channel());
        let connection = Self {
            jobs,
            timeout: at.timeout,
            has_failed: Cell::new(false),
        };
        let serve = move || {
            let client = config.connect(at.tls.clone());
            match client
                .and_then(|mut client| client.batch_execute(&settings(&at)).map(|()| client))
            {
                Ok(client) => {
                    _ = reply.send(Ok(()));
                    let mut session = Session {
                        client,
                        statements: HashMap::new(),
                    };
                    queue.into_iter().for_each(|job| job(&mut session));
                }
                Err(error) => _ = reply.send(Err(error)),
            }
        };
        thread::Builder::new()
            .name("csb-postgres".into())
            .spawn(serve)
            .map_err(Fault::other)?;
        wait(&answer, each.saturating_mul(hosts)).map(|()| connection)
    }

    /// Runs statements in one round trip, and returns the first value that they give.
    pub(super) fn batch(&self, sql: String) -> Result<Option<String>, Fault> {
        self.call(move |session| {
            let messages = session.client.simple_query(&sql)?;
            Ok(messages.iter().find_map(|message| match message {
                SimpleQueryMessage::Row(row) => row.try_get(0).ok()?.map(Into::into),
                _ => None,
            }))
        })
    }

    /// Runs a statement whose parameters are written as SQLite has them.
    pub(super) fn query(
        &self,
        sql: impl Into<Cow<'static, str>>,
        parameters: Vec<Parameter>,
    ) -> Result<Vec<Row>, Fault> {
        let sql = sql.into();
        self.call(move |Session { client, statements }| {
            let statement = match statements.get(&sql) {
                Some(statement) => statement,
                None => {
                    let statement = client.prepare(&sql.replace('?', "$"))?;
                    statements.entry(sql).or_insert(statement)
                }
            };
            let parameters: Vec<_> = parameters.iter().map(|value| &**value as _).collect();
            client.query(statement, &parameters)
        })
    }

    /// Does not wait. If it fails, so will the next statement.
    pub(super) fn roll_back(&self) {
        _ = self.jobs.send(Box::new(|session| {
            _ = session.client.batch_execute("ROLLBACK")
        }));
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.get()
    }

    fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Session) -> Result<T, postgres::Error> + Send + 'static,
    ) -> Result<T, Fault> {
        // Above all, COMMIT after an error would roll back and report success.
        if self.has_failed() {
            return Err(Fault::other("an earlier statement failed"));
        }
        let (reply, answer) = mpsc::channel();
        _ = self
            .jobs
            .send(Box::new(move |session| _ = reply.send(job(session))));
        wait(&answer, self.timeout).inspect_err(|_| self.has_failed.set(true))
    }
}

fn wait<T>(answer: &Receiver<Result<T, postgres::Error>>, timeout: Duration) -> Result<T, Fault> {
    match answer.recv_timeout(timeout) {
        Ok(outcome) => outcome.map_err(Fault::Client),
        Err(mpsc::RecvTimeoutError::Timeout) => {
            Err(Fault::other(format_args!("no answer in {timeout:?}")))
        }
        Err(mpsc::RecvTimeoutError::Disconnected) => Err(Fault::other("the connection has ended")),
    }
}

/// What the store relies on, whatever the server's defaults are.
///
/// The server's timeouts are the shorter, so that it can say why. Every statement goes by a key,
/// and without `enable_seqscan` a plan made while a table was small would go on reading all of it.
fn settings(at: &Postgres) -> String {
    let (schema, millis) = (&at.schema, at.timeout.as_millis());
    format!(
        "SET search_path = \"{schema}\"; SET lock_timeout = {}; SET statement_timeout = {};
         SET idle_in_transaction_session_timeout = 0; SET enable_seqscan = off; SET jit = off;
         SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit')
             WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)",
        millis * 8 / 10,
        millis * 9 / 10
    )
}

#[derive(Debug)]
pub(super) enum Fault {
    Client(postgres::Error),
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
