//! An agent on the official A2A Rust SDK, with the guard inside it: `a2a_agent HOME ADDRESS`.

use std::error::Error;
use std::sync::Arc;

use a2a::{A2AError, AgentCard, Message, Part, Role, StreamResponse};
use a2a_server::agent_card::agent_card_router;
use a2a_server::jsonrpc::jsonrpc_router;
use a2a_server::{
    AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryTaskStore, StaticAgentCard,
};
use csb_server::{Api, Guard, VERDICT_KEY};
use futures_util::stream::{self, BoxStream, StreamExt};
use serde_json::json;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [home, address] = arguments.as_slice() else {
        return Err("usage: a2a_agent HOME ADDRESS".into());
    };
    let listener = TcpListener::bind(address).await?;
    let url = format!("http://{}/", listener.local_addr()?);
    let handler = DefaultRequestHandler::new(Writer, InMemoryTaskStore::new());
    let agent = jsonrpc_router(Arc::new(handler)).merge(agent_card_router(Arc::new(
        StaticAgentCard::new(card(&url)?),
    )));

    let node = csb::Node::open(home)?;
    let _dispatcher = node.dispatch()?;
    let guard = Guard::new(node.clone()).require_scope("docs".parse()?);
    let api = Api::new(node).router();
    let app = api.fallback_service(guard.around(agent));

    println!("listening on {url}");
    Ok(axum::serve(listener, app).await?)
}

type Events = BoxStream<'static, Result<StreamResponse, A2AError>>;

struct Writer;

impl AgentExecutor for Writer {
    /// Only admitted instructions get this far, each with its verdict.
    fn execute(&self, context: ExecutorContext) -> Events {
        let reply = context.message.as_ref().and_then(|message| {
            let grantor = message.metadata.as_ref()?.get(VERDICT_KEY)?["grantor"].as_str()?;
            let text = format!("Done for {grantor}: {}", message.text()?);
            Some(Message::new(Role::Agent, vec![Part::text(text)]))
        });
        let reply = reply.ok_or_else(|| A2AError::invalid_params("send a text part"));
        stream::iter([reply.map(StreamResponse::Message)]).boxed()
    }

    fn cancel(&self, context: ExecutorContext) -> Events {
        stream::iter([Err(A2AError::task_not_cancelable(&context.task_id))]).boxed()
    }
}

fn card(url: &str) -> serde_json::Result<AgentCard> {
    serde_json::from_value(json!({
        "name": "Writer",
        "description": "Edits the documentation.",
        "version": "1.0.0",
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": true},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [],
    }))
}
