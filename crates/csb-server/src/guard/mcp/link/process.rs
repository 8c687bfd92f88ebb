//! A server that is a child process, and speaks stdio.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use csb_envelope::{Code, Quoted, Refusal};
use tokio::io::BufReader;
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Trouble;
use super::routes::Routes;
use crate::guard::mcp::lines::{self, Line, MAX_LINE_BYTES};
use crate::guard::mcp::rpc::{Message, Request, raw};
use crate::guard::mcp::target::Command;

/// How many messages may wait for a server that does not read.
const MAX_UNREAD: usize = 1024;

/// How long a server has to exit once its input is closed, and then once it has been asked to. The official
/// clients kill a proxy that takes 2 s, which would leave its server running.
const EXIT_TIME: Duration = Duration::from_secs(1);
const TERMINATION_TIME: Duration = Duration::from_millis(600);

/// Junk may be a stray log line, or may stand where an answer should. Open calls get this long to show which.
const ANSWER_TIME_AFTER_JUNK: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Process {
    input: mpsc::Sender<Unread>,
    routes: Arc<Routes>,
}

/// A line for the server. If it is a request, it has its number and what withdraws it.
type Unread = (Vec<u8>, Option<(u64, CancellationToken)>);

impl Process {
    /// Runs `command` until it exits, or the link is `closed`.
    pub(super) fn start(
        command: &Command,
        (routes, closed, under_way): (Arc<Routes>, CancellationToken, TaskTracker),
    ) -> Result<Self, Refusal> {
        let (child, input, output) = spawn(command).map_err(|error| {
            Refusal::new(
                Code::Unavailable,
                format!(
                    "the server {} cannot be started: {error}",
                    Quoted::new(&command.program.to_string_lossy())
                ),
                "Check the command. A desktop host may need its full path.",
            )
        })?;
        let (sender, unread) = mpsc::channel(MAX_UNREAD);
        tokio::spawn(write(input, unread, routes.clone(), closed.clone()));
        under_way.spawn(supervise(child, output, routes.clone(), closed));
        Ok(Self {
            input: sender,
            routes,
        })
    }

    pub(super) fn call(&self, number: u64, request: &Request, withdrawn: CancellationToken) {
        let unread = (
            request.to_line(Some(&raw(&number))),
            Some((number, withdrawn)),
        );
        if self.routes.is_open(number) && self.input.try_send(unread).is_err() {
            self.routes.settle(
                number,
                Err(Trouble::unsent("the server does not read its input")),
            );
        }
    }

    pub(super) fn send(&self, line: Vec<u8>) {
        _ = self.input.try_send((line, None));
    }
}

fn spawn(server: &Command) -> std::io::Result<(Child, ChildStdin, ChildStdout)> {
    let mut command = tokio::process::Command::new(&server.program);
    command
        .args(&server.args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    for name in &server.hidden_variables {
        command.env_remove(name);
    }
    // A launcher such as npx starts the server as a child of its own.
    #[cfg(unix)]
    command.process_group(0);
    let mut child = command.spawn()?;
    let pipes = child.stdin.take().zip(child.stdout.take());
    let (input, output) = pipes.ok_or(std::io::ErrorKind::BrokenPipe)?;
    Ok((child, input, output))
}

/// What was sent before the link closed, such as a cancel, still goes out.
async fn write(
    mut input: ChildStdin,
    mut unread: mpsc::Receiver<Unread>,
    routes: Arc<Routes>,
    closed: CancellationToken,
) {
    loop {
        let (line, request) = tokio::select! {
            biased;
            Some(next) = unread.recv() => next,
            () = closed.cancelled() => return,
        };
        if let Some((number, _)) = request.filter(|(_, withdrawn)| withdrawn.is_cancelled()) {
            routes.settle(
                number,
                Err(Trouble::unsent(
                    "it was stopped before the server had read it",
                )),
            );
        } else if lines::write(&mut input, line).await.is_err() {
            return;
        }
    }
}

async fn supervise(
    mut child: Child,
    output: ChildStdout,
    routes: Arc<Routes>,
    closed: CancellationToken,
) {
    let group = child.id();
    let mut reading = tokio::spawn(read(output, routes.clone()));
    tokio::select! {
        _ = &mut reading => {}
        // Its last answer may still be in the pipe, which a child of its own may keep open.
        _ = child.wait() => drop(timeout(EXIT_TIME / 4, &mut reading).await),
        () = closed.cancelled() => {}
    }
    closed.cancel();
    let status = timeout(EXIT_TIME, child.wait()).await;
    signal_group(group, false);
    _ = timeout(TERMINATION_TIME, child.wait()).await;
    signal_group(group, true);
    reading.abort();
    routes.end(&match status {
        Ok(Ok(status)) => format!("the server has exited ({status})"),
        _ => "the server's connection was closed".into(),
    });
}

async fn read(output: ChildStdout, routes: Arc<Routes>) {
    let (mut output, mut junk) = (BufReader::with_capacity(64 << 10, output), Junk::default());
    while let Some(line) = lines::read(&mut output).await {
        let Line::Whole(line) = line else {
            junk.suspect(
                &routes,
                &format!("the server wrote a message of over {MAX_LINE_BYTES} bytes"),
            );
            continue;
        };
        match Message::parse(&line) {
            Ok(Message::Response(id, _)) if id.get() == "null" => {
                junk.suspect(&routes, "the server could not read a message")
            }
            Ok(message) => {
                junk.only_logs |= junk.has_come && matches!(message, Message::Response(..));
                routes.dispatch(message, None).await;
            }
            Err(_) if junk.only_logs && !line.contains(&b'{') => {}
            Err(_) => junk.suspect(
                &routes,
                "the server wrote a line that is not MCP to its standard output",
            ),
        }
    }
}

/// What is known of a server's output that is not MCP.
#[derive(Default)]
struct Junk {
    has_come: bool,
    /// Whether an answer has come after junk. Its plain lines are then taken for a log.
    only_logs: bool,
    suspected: Vec<u64>,
}

impl Junk {
    /// Fails each open call that has no answer soon. The junk is not shown, since it may have a call's content.
    fn suspect(&mut self, routes: &Arc<Routes>, reason: &str) {
        let (routes, waiting) = (routes.clone(), routes.waiting());
        if std::mem::replace(&mut self.has_come, true) && waiting == self.suspected {
            return;
        }
        tracing::warn!("{reason}; a server must write its logs to standard error");
        self.suspected.clone_from(&waiting);
        let trouble = Trouble::unanswered(format!("{reason}, and then no answer"));
        tokio::spawn(async move {
            sleep(ANSWER_TIME_AFTER_JUNK).await;
            waiting
                .into_iter()
                .for_each(|number| routes.settle(number, Err(trouble.clone())));
        });
    }
}

#[cfg(unix)]
fn signal_group(leader: Option<u32>, kills: bool) {
    use rustix::process::{Pid, Signal, kill_process_group};
    if let Some(group) = leader.and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        _ = kill_process_group(group, if kills { Signal::KILL } else { Signal::TERM });
    }
}

/// Dropping the child ends it.
#[cfg(not(unix))]
fn signal_group(_: Option<u32>, _: bool) {}
