//! What `csb mcp wrap` adds to a tool call over stdio.
//!
//! `CSB=path/to/csb cargo bench --bench mcp`. The server is this program, and answers at once. One client
//! takes turns between the server itself and the wrapped server. In the same rounds it times a guard's
//! two commits at a node on disk, and the same calls at a node in memory.

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use csb_envelope::{Level, McpCall, Scopes};
use csb_node::{Intake, McpSigner, Node, Report, Submission, read_policy};
use csb_sig::Terms;
use serde_json::{Value, json};

type Fallible<T> = Result<T, Box<dyn Error>>;

const POLICY: &str = r#"
[[rules]]
action = "write_file"
args.path = { path = "/srv/data" }
args.content = {}
spend.calls = 1

[budgets.calls]
total = 1000000
"#;

fn main() -> Fallible<()> {
    if std::env::args().any(|arg| arg == "serve") {
        return serve();
    }
    let (folder, own) = (tempfile::tempdir()?, std::env::current_exe()?);
    std::fs::write(folder.path().join("policy.toml"), POLICY)?;
    let mut wrap =
        Command::new(std::env::var("CSB").map_err(|_| "set CSB to a release build of csb")?);
    wrap.current_dir(&folder).args([
        "--home",
        "home",
        "mcp",
        "wrap",
        "--policy",
        "policy.toml",
        "--",
    ]);
    let mut direct = Client::start(Command::new(&own).arg("serve"))?;
    let mut wrapped = Client::start(wrap.arg(&own).arg("serve"))?;
    let on_disk =
        Executor::new(Node::builder().create(folder.path().join("node"), Executor::DID)?)?;
    let in_memory = Executor::new(Node::in_memory(Executor::DID)?)?;

    for (bytes, rounds) in [(200, 3000), (3_000_000, 30)] {
        let mut times = [(); 4].map(|()| Vec::new());
        for round in 0..rounds {
            let arguments =
                json!({"path": format!("/srv/data/{round}"), "content": "a".repeat(bytes)});
            let params = json!({"name": "write_file", "arguments": arguments});
            let round = [
                direct.call(&params)?,
                wrapped.call(&params)?,
                on_disk.run(&params)?,
                in_memory.run(&params)?,
            ];
            times
                .iter_mut()
                .zip(round)
                .for_each(|(all, time)| all.push(time));
        }
        let [direct, wrapped, on_disk, in_memory] = times.map(median_ms);
        println!(
            "{bytes} bytes: direct {direct:.2} ms, wrapped {wrapped:.2} ms, node {on_disk:.2} ms, beyond those {:.2} ms; node in memory {in_memory:.2} ms",
            wrapped - direct - on_disk
        );
    }
    Ok(())
}

fn median_ms(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}

fn serve() -> Fallible<()> {
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        println!(
            "{}",
            json!({"jsonrpc": "2.0", "id": request["id"], "result": {"content": []}})
        );
    }
    Ok(())
}

struct Client(Child, BufReader<ChildStdout>);

impl Client {
    fn start(command: &mut Command) -> Fallible<Self> {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().ok_or("no output")?);
        Ok(Self(child, output))
    }

    fn call(&mut self, params: &Value) -> Fallible<Duration> {
        let line = format!(
            "{}\n",
            json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        );
        let (began, mut answer) = (Instant::now(), String::new());
        self.0
            .stdin
            .as_mut()
            .ok_or("no input")?
            .write_all(line.as_bytes())?;
        self.1.read_line(&mut answer)?;
        let time = began.elapsed();
        assert!(answer.contains(r#""content":[]"#), "{answer}");
        Ok(time)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        _ = self.0.wait();
    }
}

struct Executor(Node, McpSigner);

impl Executor {
    const DID: &str = "did:csb:local:origin:me";

    fn new(node: Node) -> Fallible<Self> {
        let agent = Node::in_memory("did:csb:local:agent:bench")?;
        node.pin(&agent.document()?)?;
        let terms = Terms::new(agent.did(), Scopes::new(["tools/*"])?, Level::Execute)
            .with_audience(node.did());
        let chain =
            node.grant(terms.with_constraints(read_policy(POLICY, &*node.directory()?)?))?;
        let signer = agent.mcp_signer(node.did(), &chain);
        Ok(Self(node, signer))
    }

    fn run(&self, params: &Value) -> Fallible<Duration> {
        let message = self
            .1
            .sign(&McpCall::parse(McpCall::TOOL, &params.to_string())?)?;
        let (jobs, mut intake) = (self.0.jobs(), Intake::new("bench"));
        intake.danger_any_scope = true;
        let began = Instant::now();
        let (verdict, job) = jobs.admit(
            &intake,
            message.envelope(),
            Submission::new(self.0.now(), ""),
        );
        jobs.finish(
            &job.ok_or_else(|| verdict.to_string())?,
            None,
            Report::completed(),
            None,
        )?;
        Ok(began.elapsed())
    }
}
