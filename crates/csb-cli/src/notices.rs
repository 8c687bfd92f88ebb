//! `csb notices`

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Subcommand;
use csb::push::{Channels, Held, NoticeId, Status};
use csb::{Did, Node};
use serde_json::json;

use crate::context::{Context, principal, require, tell};
use crate::output::{one_line, or_dash, table};
use crate::{Answer, input};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// List only the notices for this principal
    #[arg(long = "for", value_name = "PRINCIPAL")]
    recipient: Option<String>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Print one notice in full
    Show { id: NoticeId },
    /// Mark notices as received
    Ack {
        #[arg(required = true)]
        ids: Vec<NoticeId>,
    },
    /// Try a parked or failing notice again at once, with a fresh set of tries
    Retry { id: NoticeId },
    /// Send an urgent notice over a recipient's channels, and say how it went
    Test {
        /// A DID or an alias with channels in notices.toml
        recipient: String,
        /// Words of your own to add
        #[arg(default_value = "")]
        message: String,
        /// How long to wait for it to arrive
        #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = input::duration)]
        wait: Duration,
    },
    /// Deliver notices over the channels in notices.toml, until interrupted
    Send,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Result<Answer> {
        require(
            self.recipient.is_none() || self.command.is_none(),
            "--for only chooses which notices to list",
            "Leave it out.",
        )?;
        let node = context.node()?;
        if node.config().notices.mistake().is_some() {
            bail!(node.notice_problems()?.concat());
        }
        match self.command {
            None => {
                let recipient = self
                    .recipient
                    .map(|name| principal(&node, &name))
                    .transpose()?;
                warn_at_once(node.notice_problems()?);
                list(&all(&node, recipient.as_ref())?, context)?;
            }
            Some(Command::Show { id }) => {
                let held = find(&node, id)?;
                context.show(&held, held.notice().text())?;
            }
            Some(Command::Ack { ids }) => {
                let held = ids
                    .iter()
                    .map(|id| find(&node, *id))
                    .collect::<Result<Vec<_>>>()?;
                for notice in held.iter().map(Held::notice) {
                    node.ack_notice(notice.id(), notice.recipient())?;
                }
                context.done(format_args!("acknowledged {} notice(s)", ids.len()))?;
            }
            Some(Command::Retry { id }) => {
                require(
                    node.retry_notice(id)?,
                    format_args!("{id} is not parked, and is not waiting for a retry"),
                    "See `csb notices`.",
                )?;
                context.done(format_args!("{id} will be tried again"))?;
            }
            Some(Command::Test {
                recipient,
                message,
                wait,
            }) => return test(&node, &recipient, &message, wait, context),
            Some(Command::Send) => {
                tracing_subscriber::fmt()
                    .with_writer(std::io::stderr)
                    .init();
                let _dispatcher = node.dispatch()?;
                warn_at_once(node.notice_problems()?);
                context.advise("sending notices; press Ctrl-C to stop");
                loop {
                    std::thread::park();
                }
            }
        }
        Ok(Answer::Yes)
    }
}

/// The channels for a server, which must take revocations however many of them are broken.
pub(crate) fn working_channels(node: &Node) -> Result<Channels> {
    let config = &node.config().notices;
    let (channels, mistakes) = config.working_channels(|name| std::env::var(name).ok());
    let mistakes = mistakes.filter(|_| config.mistake().is_none());
    warn_at_once(mistakes.map(|mistakes| {
        format!("notices.toml: {mistakes} Such a channel sends nothing until the next start")
    }));
    warn_at_once(node.notice_problems()?);
    Ok(channels)
}

/// For a command whose result is a list, or never comes, and so cannot carry warnings.
fn warn_at_once(problems: impl IntoIterator<Item = String>) {
    for problem in problems {
        tell(one_line(&format!("warning: {problem}")));
    }
}

/// Reads the notices in pages, so that a long list holds up no other process.
fn all(node: &Node, recipient: Option<&Did>) -> Result<Vec<Held>> {
    const PAGE: usize = 100;
    let (mut all, mut next) = node.notices_after(recipient, None, PAGE)?;
    while let Some(after) = next {
        let page;
        (page, next) = node.notices_after(recipient, Some(&after), PAGE)?;
        all.extend(page);
    }
    Ok(all)
}

fn find(node: &Node, id: NoticeId) -> Result<Held> {
    Ok(node.notice(id)?.ok_or_else(|| {
        csb::Refusal::malformed(format!("no notice {id} is waiting"), "See `csb notices`.")
    })?)
}

fn list(notices: &[Held], context: &Context) -> Result<()> {
    let row = |held: &Held| {
        let notice = held.notice();
        let first_line = notice.text().lines().next().unwrap_or_default().into();
        [
            notice.id().to_string(),
            notice.priority().to_string(),
            notice.kind().to_string(),
            notice.recipient().to_string(),
            held.status().to_string(),
            first_line,
        ]
    };
    context.show(
        &notices,
        table(
            ["ID", "PRIORITY", "KIND", "RECIPIENT", "STATUS", "TEXT"],
            notices.iter().map(row),
            "no notices",
        ),
    )
}

fn test(
    node: &Node,
    recipient: &str,
    message: &str,
    wait: Duration,
    context: &Context,
) -> Result<Answer> {
    let recipient = principal(node, recipient)?;
    let has_channels = node
        .config()
        .notices
        .recipients()
        .any(|(did, channels)| *did == recipient && !channels.is_empty());
    require(
        has_channels,
        format_args!("{recipient} has no channels"),
        "Add them to notices.toml in the home.",
    )?;
    let dispatcher = node.dispatch_to(&recipient)?;
    let (id, started) = (node.send_test_notice(&recipient, message)?, Instant::now());
    let undelivered = loop {
        match node.notice(id)? {
            Some(held)
                if held.attempts() == 0
                    && held.status() != Status::Relayed
                    && started.elapsed() < wait =>
            {
                std::thread::sleep(Duration::from_millis(50));
            }
            held => break held.filter(|held| held.status() != Status::Relayed),
        }
    };
    drop(dispatcher);
    // A trial must not wait in the queue for ever, as urgent notices do.
    node.ack_notice(id, &recipient)?;
    let error = undelivered
        .as_ref()
        .map(|held| held.last_error().unwrap_or("nobody took it in time"));
    let text = if error.is_some() {
        format!("not delivered: {}", one_line(&or_dash(error)))
    } else {
        format!("delivered to {recipient}")
    };
    context.show(
        &json!({"id": id, "delivered": error.is_none(), "error": error}),
        text,
    )?;
    Ok(if error.is_none() {
        Answer::Yes
    } else {
        Answer::No
    })
}
