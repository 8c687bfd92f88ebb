//! `csb serve`, and the bearer tokens for its API.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use csb::Node;
use csb_envelope::typed;
use csb_server::{Guard, Server, Upstream};
use serde_json::json;
use tokio::net::TcpListener;

use crate::context::{Context, principal};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Serve this home over HTTP, alone or in front of an A2A agent
    Serve(Args),
    /// Print a bearer token with which this principal calls a node's HTTP API
    Token {
        /// The node that it is for: a DID or an alias [default: this home's own]
        #[arg(long = "for", value_name = "NODE")]
        audience: Option<String>,
        /// How long it lasts, up to 1h
        #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = crate::input::duration)]
        lasting: Duration,
    },
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The address and port; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8470")]
    listen: String,
    /// The address to name in the agent card, if callers come through TLS or another proxy
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// Requests a second from each address [default: 200, and no limit on loopback]
    #[arg(long, value_name = "N")]
    rate_limit: Option<NonZeroU32>,
    #[command(flatten)]
    agent: AgentArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "In front of an agent")]
struct AgentArgs {
    /// Forward admitted instructions to this A2A JSON-RPC endpoint
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// Forward only instructions that hold this scope (repeatable; needed with --upstream)
    #[arg(long, value_name = "SCOPE", requires = "upstream")]
    require_scope: Vec<String>,
    /// In place of --require-scope, forward every scope, trusting the agent to check its verdicts
    #[arg(long, requires = "upstream", conflicts_with = "require_scope")]
    danger_allow_any_scope: bool,
    /// Where the agent's card is [default: /.well-known/agent-card.json on its host]
    #[arg(long, value_name = "URL", requires = "upstream")]
    upstream_card: Option<String>,
    /// Also pass on this request header (repeatable)
    #[arg(long, value_name = "NAME", requires = "upstream")]
    pass_header: Vec<String>,
    /// Pass on this member of the metadata, which nobody signs (repeatable)
    #[arg(long, value_name = "KEY", requires = "upstream")]
    danger_pass_metadata: Vec<String>,
    /// Also forward `inform` and sandboxed instructions, trusting the agent to obey their verdicts
    #[arg(long, requires = "upstream")]
    danger_agent_obeys_verdict: bool,
    /// Under constraints with no rules, forward the sender's own parts, which nothing has checked
    #[arg(long, requires = "upstream")]
    danger_forward_unchecked_parts: bool,
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let node = context.node()?;
        match self {
            Self::Serve(args) => {
                tracing_subscriber::fmt()
                    .with_max_level(tracing_subscriber::filter::LevelFilter::WARN)
                    .with_writer(std::io::stderr)
                    .init();
                tokio::runtime::Runtime::new()?.block_on(args.serve(node, context))
            }
            Self::Token { audience, lasting } => {
                let audience = audience.map(|name| principal(&node, &name)).transpose()?;
                let audience = audience.as_ref().unwrap_or(node.did());
                context.issue(
                    &node.bearer_token(audience, lasting)?,
                    format_args!(
                        "send this to {audience} as `Authorization: Bearer …`, and keep it secret"
                    ),
                )
            }
        }
    }
}

impl Args {
    async fn serve(self, node: Node, context: &Context) -> Result<()> {
        let agent = self.agent.guarded(&node)?;
        let listener = TcpListener::bind(self.listen.trim()).await.with_context(|| {
            format!("cannot listen on {}; give --listen a free address and port, such as 127.0.0.1:0", self.listen)
        })?;
        let mut server = Server::new(node.clone(), crate::notices::working_channels(&node)?)?;
        server = self
            .rate_limit
            .into_iter()
            .fold(server, Server::with_rate_limit);
        if let Some(url) = &self.public_url {
            server = server
                .with_public_url(url)
                .map_err(|refusal| refusal.within("--public-url"))?;
        }
        if let Some((upstream, guard)) = agent {
            server = server.with_upstream(upstream, guard);
        }

        // A signal that follows the line below at once must already have its handler.
        let (address, shutdown) = (listener.local_addr()?, interrupted()?);
        let url = format!("http://{address}");
        context.show(
            &json!({"did": node.did(), "address": address, "url": url}),
            format_args!("listening on {url}"),
        )?;
        if !address.ip().is_loopback() {
            context.advise("this is plain HTTP beyond loopback, so put TLS in front of it");
        }
        Ok(server.serve(listener, shutdown).await?)
    }
}

impl AgentArgs {
    fn guarded(self, node: &Node) -> Result<Option<(Upstream, Guard)>> {
        let Some(url) = self.upstream else {
            return Ok(None);
        };
        let mut upstream = Upstream::new(&url).map_err(|refusal| refusal.within("--upstream"))?;
        if let Some(url) = self.upstream_card {
            upstream = upstream
                .with_card(&url)
                .map_err(|refusal| refusal.within("--upstream-card"))?;
        }
        for name in self.pass_header {
            upstream = upstream.pass_header(&name)?;
        }
        let mut guard = Guard::new(node.clone());
        if self.danger_allow_any_scope {
            guard = guard.danger_allow_any_scope();
        } else if self.require_scope.is_empty() {
            bail!(
                "--upstream needs the scope that a grant must cover to instruct this agent; \
                 add --require-scope SCOPE, or --danger-allow-any-scope if the agent checks each verdict's scopes itself"
            );
        } else {
            let scopes = typed::scopes(&self.require_scope, &[])
                .map_err(|refusal| refusal.within("--require-scope"))?;
            guard = scopes.iter().cloned().fold(guard, Guard::require_scope);
        }
        guard = self
            .danger_pass_metadata
            .into_iter()
            .fold(guard, Guard::danger_pass_metadata);
        if self.danger_agent_obeys_verdict {
            guard = guard.danger_agent_obeys_verdict();
        }
        if self.danger_forward_unchecked_parts {
            guard = guard.danger_forward_unchecked_parts();
        }
        Ok(Some((upstream, guard)))
    }
}

#[cfg(unix)]
pub(crate) fn interrupted() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub(crate) fn interrupted() -> Result<impl Future<Output = ()>> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}
