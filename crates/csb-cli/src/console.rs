//! `csb console`

use std::net::SocketAddr;

use anyhow::Result;
use csb::Node;
use csb_server::console::{Console, Executor};
use serde_json::json;

use crate::context::{Context, principal};
use crate::serve::interrupted;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A `csb serve` to read from and send to (repeatable). NAME is its DID or alias; without it, the page asks
    #[arg(long, value_name = "[NAME=]URL")]
    executor: Vec<String>,
    /// A loopback address and port; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let node = context.node()?;
        let executors = self.executor.iter().map(|text| executor(&node, text));
        let executors = executors.collect::<Result<Vec<_>>>()?;
        tokio::runtime::Runtime::new()?.block_on(async {
            let console = Console::bind(node.clone(), self.listen, executors).await?;
            let (link, shutdown) = (console.link(), interrupted()?);
            context.show(&json!({"did": node.did(), "url": link}), &link)?;
            context.advise(format_args!(
                "open this link, and keep it to yourself: it signs as {} until you press Ctrl-C",
                node.did()
            ));
            Ok(console.serve(shutdown).await?)
        })
    }
}

/// An executor as `[NAME=]URL`.
pub(crate) fn executor(node: &Node, text: &str) -> Result<Executor> {
    match text
        .split_once('=')
        .filter(|(name, _)| !name.contains("://"))
    {
        Some((name, url)) => Ok(Executor::new(url)?.with_did(principal(node, name)?)),
        None => Ok(Executor::new(text)?),
    }
}
