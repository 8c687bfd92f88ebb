//! A conflict arises while the Origin is offline. The executor restarts, the Origin connects over
//! a WebSocket, and the notice is there.

use std::error::Error;

use csb::{Instruction, Level, Node, Order, Scopes, Terms};
use serde_json::{Value, json};
use tungstenite::ClientRequestBuilder;

const NOTICES: &str = r#"
websocket.listen = "127.0.0.1:0"

[[recipients]]
did = "did:csb:acme:origin:owner"
channels = ["websocket"]
secret_env = "OWNER_SECRET"
"#;

/// A real host has this in its environment, and starts sending with `node.dispatch()`.
const SECRET: &str = "only-for-this-example";

fn main() -> Result<(), Box<dyn Error>> {
    let home = tempfile::tempdir()?;
    std::fs::write(home.path().join("notices.toml"), NOTICES)?;
    let dispatch = |node: &Node| -> Result<_, Box<dyn Error>> {
        Ok(node.dispatch_over(node.config().notices.channels(|_| Some(SECRET.into()))?)?)
    };
    let origin = Node::in_memory("did:csb:acme:origin:owner")?;

    let executor = Node::create(home.path(), "did:csb:acme:agent:deployer")?;
    let dispatcher = dispatch(&executor)?;
    executor.pin(&origin.document()?)?;
    for (name, action) in [("planner", "continue"), ("monitor", "stop")] {
        let (agent, scopes) = (
            Node::in_memory(&format!("did:csb:acme:agent:{name}"))?,
            Scopes::new(["deploy"])?,
        );
        executor.pin(&agent.document()?)?;
        let chain = origin.grant(Terms::new(agent.did(), scopes.clone(), Level::Execute))?;
        let order = Order::new(executor.did(), scopes, Level::Execute)
            .with_instruction(Instruction::new("rollout/web", action)?);
        println!(
            "{name} says {action}: {}",
            executor
                .admit(agent.instruct(&chain, order.with_text(action))?)
                .status()
        );
    }
    println!(
        "the Origin is offline, with {} notice waiting",
        executor.poll_notices(origin.did())?.len()
    );
    drop((dispatcher, executor));

    println!("the executor restarts, and the Origin connects\n");
    let executor = Node::open(home.path())?;
    let dispatcher = dispatch(&executor)?;
    let address = dispatcher.websocket_address().ok_or("not listening")?;
    let request = ClientRequestBuilder::new(format!("ws://{address}").parse()?)
        .with_header("Authorization", format!("Bearer {SECRET}"));
    let (mut socket, _) = tungstenite::connect(request)?;

    let frame: Value = socket.read()?.to_text()?.parse()?;
    let field = |path| {
        frame
            .pointer(path)
            .and_then(Value::as_str)
            .ok_or("not a conflict notice")
    };
    println!("{}\n", field("/notice/text")?);
    socket.send(
        json!({"type": "ack", "message_id": field("/message_id")?})
            .to_string()
            .into(),
    )?;
    socket.read()?;
    assert!(executor.poll_notices(origin.did())?.is_empty());

    let (conflict, side) = (
        field("/notice/data/conflict_id")?,
        field("/notice/data/sides/0/instruction_id")?,
    );
    let decision = origin.decide(executor.did(), conflict.parse()?, side.parse()?)?;
    println!(
        "acknowledged; the executor {}",
        executor.import_signed(decision.as_str())?
    );
    Ok(())
}
