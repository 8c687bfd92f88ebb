//! `csb send`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use csb_server::Upstream;
use serde_json::{Value, json};

use super::OrderArgs;
use crate::context::{Context, require};
use crate::executors::wait;
use crate::output::one_line;
use crate::serve::agent::with_credentials;
use crate::{Answer, input};

#[derive(clap::Args)]
#[command(mut_arg("carrier", |it| it.help("a2a-1.0, a2a-0.3, tasks-send or bare")))]
pub(crate) struct Args {
    #[command(flatten)]
    order: OrderArgs,
    /// Where the executor answers: its guard or A2A endpoint, or for the verdict alone its /v1/admit
    #[arg(long, visible_alias = "url", value_name = "URL")]
    at: String,
    /// Trust only the certificate authorities in this PEM file [default: the public ones]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Send a header whose value is in an environment variable, such as Authorization=AGENT_TOKEN
    #[arg(long, value_name = "HEADER=VARIABLE")]
    credential: Vec<String>,
    /// How long to wait for the answer
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = input::duration)]
    timeout: Duration,
    /// Allow an http URL beyond loopback; whoever is on the way can read the instruction and forge the answer
    #[arg(long)]
    danger_allow_plaintext: bool,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Answer> {
        let mut upstream = Upstream::new(&self.at).map_err(|it| it.within("--at"))?;
        require(
            self.danger_allow_plaintext || !upstream.is_exposed(),
            "--at: http beyond loopback would carry the instruction unencrypted",
            "Use https, or add --danger-allow-plaintext.",
        )?;
        if let Some(file) = &self.ca {
            upstream = upstream.with_ca(&input::bytes(file)?)?;
        }
        let upstream = with_credentials(upstream, &self.credential, "--credential")?;
        let (node, chain, order) = self.order.read(context)?;
        let message = node.instruct(&chain, order)?;
        let reply = wait(upstream.post(&message, self.timeout))?;

        let (task, conversation) = reply.task_and_context();
        let code = reply
            .verdict()
            .and_then(|it| it.get("code"))
            .and_then(Value::as_str);
        let facts = [("code", code), ("task", task), ("context", conversation)];
        let facts = String::from_iter(
            facts
                .iter()
                .filter_map(|(name, it)| Some(format!("; {name} {}", (*it)?))),
        );
        context.advise(one_line(&format!(
            "{}: instruction {}{facts}",
            reply.state(),
            message.id()
        )));
        let value = json!({
            "instruction_id": message.id(), "jti": message.jti(), "state": reply.state(), "task_id": task,
            "context_id": conversation, "verdict": reply.verdict(), "lines": reply.lines(), "answer": reply.as_json(),
        });
        context.show(&value, reply.lines().join("\n"))?;
        Ok(if reply.is_success() {
            Answer::Yes
        } else {
            Answer::No
        })
    }
}
