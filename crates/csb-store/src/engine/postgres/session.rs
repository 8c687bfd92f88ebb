//! What runs on a connection's thread: the client, and the pipelining of its requests.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use tokio::task::JoinHandle;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Config, Error, Row, SimpleQueryMessage, Statement};

use crate::Postgres;

pub(super) type Parameter = Box<dyn ToSql + Send + Sync>;

pub(super) enum Request {
    /// Statements without parameters. The server skips those that follow one that fails.
    Script(Cow<'static, str>),
    /// One statement, whose parameters are written as SQLite has them.
    Statement(Cow<'static, str>, Vec<Parameter>),
}

#[derive(Debug, Default)]
pub(super) struct Answer {
    /// The first value that a script gave.
    pub(super) text: Option<String>,
    /// The rows that a statement gave.
    pub(super) rows: Vec<Row>,
}

pub(super) struct Session {
    client: Client,
    statements: HashMap<Cow<'static, str>, Statement>,
    /// The task that reads and writes the socket, until it has been awaited.
    socket: Option<JoinHandle<Result<(), Error>>>,
}

impl Session {
    pub(super) async fn open(config: &Config, at: &Postgres) -> Result<Self, Error> {
        let (client, socket) = config.connect(at.tls.clone()).await?;
        let mut session = Self {
            client,
            statements: HashMap::new(),
            socket: Some(tokio::spawn(socket)),
        };
        session.run(&[Request::Script(settings(at).into())]).await?;
        Ok(session)
    }

    /// Runs `requests` in order and in one round trip, after one more if any is new to the session.
    pub(super) async fn run(&mut self, requests: &[Request]) -> Result<Vec<Answer>, Error> {
        let outcome = match self.prepare(requests).await {
            Ok(()) => pipeline(requests.iter().map(|request| self.send(request))).await,
            Err(error) => Err(error),
        };
        // A request learns only that the connection has closed. The socket's task knows why.
        if outcome.as_ref().is_err_and(Error::is_closed)
            && let Some(socket) = self.socket.take()
            && let Ok(Err(cause)) = socket.await
        {
            return Err(cause);
        }
        outcome
    }

    /// Sends ROLLBACK, and does not wait for its answer.
    pub(super) async fn roll_back(&self) {
        let mut call = pin!(self.client.batch_execute("ROLLBACK"));
        _ = poll_fn(|context| Poll::Ready(call.as_mut().poll(context))).await;
    }

    /// Says goodbye to the server, once it has answered everything.
    pub(super) async fn close(self) {
        drop(self.client);
        if let Some(socket) = self.socket {
            _ = socket.await;
        }
    }

    async fn prepare(&mut self, requests: &[Request]) -> Result<(), Error> {
        let new: HashSet<_> = requests
            .iter()
            .filter_map(|request| match request {
                Request::Statement(sql, _) if !self.statements.contains_key(sql) => Some(sql),
                _ => None,
            })
            .collect();
        let client = &self.client;
        let prepared = pipeline(new.into_iter().map(|sql| async move {
            Ok((sql.clone(), client.prepare(&sql.replace('?', "$")).await?))
        }));
        self.statements.extend(prepared.await?);
        Ok(())
    }

    async fn send(&self, request: &Request) -> Result<Answer, Error> {
        let mut answer = Answer::default();
        match request {
            Request::Script(sql) => {
                let messages = self.client.simple_query(sql).await?;
                answer.text = messages.iter().find_map(|message| match message {
                    SimpleQueryMessage::Row(row) => row.try_get(0).ok()?.map(Into::into),
                    _ => None,
                });
            }
            Request::Statement(sql, parameters) => {
                let parameters: Vec<_> = parameters.iter().map(|value| &**value as _).collect();
                #[expect(clippy::indexing_slicing, reason = "`run` prepares every statement")]
                let statement = &self.statements[sql];
                answer.rows = self.client.query(statement, &parameters).await?;
            }
        }
        Ok(answer)
    }
}

/// Sends every call before it waits for any, and returns their answers or the first error.
///
/// The client sends a call when it is first polled, so this keeps their order. Nothing is sent
/// after a call that could not be sent: a COMMIT would commit the others without it.
async fn pipeline<T>(
    calls: impl Iterator<Item = impl Future<Output = Result<T, Error>>>,
) -> Result<Vec<T>, Error> {
    let mut sent = Vec::new();
    for call in calls {
        let mut call = Box::pin(call);
        let first = poll_fn(|context| Poll::Ready(call.as_mut().poll(context))).await?;
        sent.push((first, call));
    }
    let mut answers = Vec::with_capacity(sent.len());
    for (first, call) in sent {
        answers.push(match first {
            Poll::Ready(answer) => answer,
            Poll::Pending => call.await?,
        });
    }
    Ok(answers)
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
