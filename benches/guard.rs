//! What the guard adds to a call and to a stream's first event, and what 1,000 streams take.
//!
//! `cargo bench --bench guard`. The guard is a child process on a home in the temporary directory.
//! The agent and the caller are in this process, and the agent answers at once. One caller takes
//! turns between the agent itself, the guard, and the guard's own calls to a node with no HTTP.

use std::convert::Infallible;
use std::error::Error;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use csb_envelope::{Carrier, Level, Scopes};
use csb_node::{Intake, Named, Node, Report, Submission};
use csb_server::{Guard, Server, Upstream};
use csb_sig::{Chain, Message, Order, Terms};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

const ROUNDS: usize = 2000;
const STREAMS: usize = 1000;

/// How long the slow task works.
const WORK: Duration = Duration::from_millis(20);

fn main() -> Fallible<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    if let Ok(agent) = std::env::var("CSB_BENCH_AGENT") {
        return runtime.block_on(serve(&agent));
    }
    runtime.block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let agent = listener.local_addr()?.to_string();
        let listener =
            axum::serve::ListenerExt::tap_io(listener, |socket| _ = socket.set_nodelay(true));
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        latency(&agent).await?;
        for max_calls in [480, STREAMS] {
            many_streams(&agent, max_calls).await?;
        }
        Ok(())
    })
}

/// Serves until the parent closes standard input.
async fn serve(agent: &str) -> Fallible<()> {
    let node = Node::open(std::env::var("CSB_BENCH_HOME")?)?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    let closed = tokio::task::spawn_blocking(|| std::io::stdin().read(&mut [0]));
    let guard = Guard::new(node.clone()).require_scope("docs".parse()?);
    let server = Server::new(node, Default::default())?
        .with_max_calls(std::env::var("CSB_BENCH_CALLS")?.parse()?)
        .with_upstream(Upstream::new(&format!("http://{agent}/"))?, guard);
    Ok(server.serve(listener, async { _ = closed.await }).await?)
}

/// A task ends at once, after [`WORK`] or never, as its message says. Its id has the moment of its end.
async fn answer(Json(call): Json<Value>) -> Response {
    static BEGAN: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    static TASKS: AtomicU64 = AtomicU64::new(0);
    let (method, params) = (call["method"].as_str().unwrap_or_default(), &call["params"]);
    let work = match params["message"]["parts"][0]["text"].as_str() {
        Some("slow") => WORK,
        Some("endless") => Duration::from_secs(3600),
        _ => Duration::ZERO,
    };
    let new_id = || {
        format!(
            "{}-{}",
            (BEGAN.elapsed() + work).as_micros(),
            TASKS.fetch_add(1, Ordering::Relaxed)
        )
    };
    let id = params["id"].as_str().map_or_else(new_id, String::from);
    let end = *BEGAN
        + Duration::from_micros(
            id.split('-')
                .next()
                .and_then(|it| it.parse().ok())
                .unwrap_or(0),
        );
    let task = move |state: &str| json!({"id": id, "contextId": id, "status": {"state": format!("TASK_STATE_{state}")}});
    let result = |result| json!({"jsonrpc": "2.0", "id": call["id"], "result": result});
    let ended = async move {
        if Instant::now() < end {
            tokio::time::sleep_until(end.into()).await;
        }
    };
    let now = || {
        task(if Instant::now() < end {
            "WORKING"
        } else {
            "COMPLETED"
        })
    };
    match method {
        "GetTask" => Json(result(now())).into_response(),
        "CancelTask" => Json(result(task("CANCELED"))).into_response(),
        "SendMessage" => {
            if params["configuration"]["returnImmediately"] != true {
                ended.await;
            }
            Json(result(json!({"task": now()}))).into_response()
        }
        _ => {
            let [first, last] = ["WORKING", "COMPLETED"]
                .map(|state| format!("data: {}\n\n", result(json!({"task": task(state)}))));
            let events = stream::iter([first]).chain(stream::once(async { (ended.await, last).1 }));
            (
                [("content-type", "text/event-stream")],
                Body::from_stream(events.map(Ok::<_, Infallible>)),
            )
                .into_response()
        }
    }
}

/// A guard in a child process, and a sender that it admits.
struct World {
    _home: tempfile::TempDir,
    executor: Node,
    origin: Node,
    sender: Node,
    chain: Chain,
    guard: Child,
    address: String,
}

impl World {
    fn new(agent: &str, max_calls: usize) -> Fallible<Self> {
        let home = tempfile::tempdir()?;
        let executor = Node::create(home.path(), "did:csb:acme:agent:writer")?;
        let (origin, sender) = (
            Node::in_memory("did:csb:acme:origin:owner")?,
            Node::in_memory("did:csb:acme:agent:planner")?,
        );
        executor.pin(&origin.document()?)?;
        executor.pin(&sender.document()?)?;
        let mut guard = Command::new(std::env::current_exe()?)
            .envs([
                ("CSB_BENCH_AGENT", agent),
                ("CSB_BENCH_CALLS", &max_calls.to_string()),
            ])
            .env("CSB_BENCH_HOME", home.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut address = String::new();
        BufReader::new(guard.stdout.take().ok_or("no output")?).read_line(&mut address)?;
        let chain = origin.grant(Terms::new(
            sender.did(),
            Scopes::new(["docs"])?,
            Level::Execute,
        ))?;
        Ok(Self {
            _home: home,
            executor,
            origin,
            sender,
            chain,
            guard,
            address: address.trim().into(),
        })
    }

    fn sign(&self, text: &str, carrier: Carrier) -> Fallible<Message> {
        let order = Order::new(self.executor.did(), Scopes::new(["docs"])?, Level::Execute);
        Ok(self
            .sender
            .instruct(&self.chain, order.with_text(text).with_carrier(carrier))?)
    }

    /// How long the node alone takes over what the guard commits before it answers.
    fn commits(&self, text: &str, carrier: Carrier) -> Fallible<Duration> {
        let (message, jobs, mut intake) = (
            self.sign(text, carrier)?,
            self.executor.jobs(),
            Intake::new("none"),
        );
        intake.danger_any_scope = true;
        let mut named = Named::default();
        (named.task, named.context) = (
            Some(message.id().to_string()),
            Some(message.id().to_string()),
        );
        let began = Instant::now();
        let job = jobs
            .admit(
                &intake,
                message.envelope(),
                Submission::new(self.executor.now(), "{}"),
            )
            .1
            .ok_or("refused")?;
        let admitted = began.elapsed();
        if carrier == Carrier::A2a10Stream || text == "slow" {
            jobs.accept(&job, &named)?;
        }
        let accepted = began.elapsed();
        jobs.finish(&job, Some(&named), Report::completed(), None)?;
        Ok(match (carrier, text) {
            (Carrier::A2a10Stream, _) => accepted,
            // The agent works during the second commit.
            (_, "slow") => began.elapsed() - (accepted - admitted),
            _ => began.elapsed(),
        })
    }

    /// The guard's resident memory in MiB, and its open files. It needs Linux.
    fn footprint(&self) -> Fallible<(u64, usize)> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.guard.id()))?;
        let resident = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:"))
            .ok_or("no VmRSS")?;
        let kib: u64 = resident.trim_end_matches("kB").trim().parse()?;
        Ok((
            kib >> 10,
            std::fs::read_dir(format!("/proc/{}/fd", self.guard.id()))?.count(),
        ))
    }
}

impl Drop for World {
    fn drop(&mut self) {
        _ = (self.guard.kill(), self.guard.wait());
    }
}

async fn connect(address: &str) -> Fallible<TcpStream> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// Posts `message`, and gives the time until the answer has one of `words`, and the answer so far.
async fn post(
    socket: &mut TcpStream,
    message: &Message,
    words: &[&str],
) -> Fallible<(Duration, String)> {
    let body = message.to_string();
    let head = format!(
        "POST / HTTP/1.1\r\nhost: x\r\ncontent-type: application/json\r\ncontent-length: {}",
        body.len()
    );
    let (request, mut answer, began) = (
        format!("{head}\r\n\r\n{body}"),
        String::new(),
        Instant::now(),
    );
    socket.write_all(request.as_bytes()).await?;
    read_until(socket, &mut answer, words).await?;
    Ok((began.elapsed(), answer))
}

async fn read_until(socket: &mut TcpStream, answer: &mut String, words: &[&str]) -> Fallible<()> {
    let mut buffer = [0; 8192];
    while !words.iter().any(|word| answer.contains(word)) {
        match socket.read(&mut buffer).await? {
            0 => return Err(format!("the answer ended early: {answer}").into()),
            length => *answer += &String::from_utf8_lossy(&buffer[..length]),
        }
    }
    Ok(())
}

async fn latency(agent: &str) -> Fallible<()> {
    // The commits are timed on a home of their own, so that neither process replays the other's.
    let (world, alone) = (World::new(agent, 480)?, World::new(agent, 480)?);
    let (mut direct, mut guarded) = (connect(agent).await?, connect(&world.address).await?);
    println!(
        "{:<28} {:>7} {:>8} {:>8} {:>7}   (medians, ms)",
        "", "direct", "guarded", "node", "beyond"
    );
    for (name, text, carrier, rounds) in [
        ("a call", "quick", Carrier::A2a10, ROUNDS),
        (
            "a stream's first event",
            "quick",
            Carrier::A2a10Stream,
            ROUNDS,
        ),
        (
            "a call whose task takes 20 ms",
            "slow",
            Carrier::A2a10,
            ROUNDS / 10,
        ),
    ] {
        let mut times = [const { Vec::new() }; 3];
        for _ in 0..rounds {
            for (socket, times) in [&mut direct, &mut guarded].into_iter().zip(&mut times) {
                let is_stream = carrier == Carrier::A2a10Stream;
                let awaited = if is_stream { "WORKING" } else { "COMPLETED" };
                let (taken, mut answer) =
                    post(socket, &world.sign(text, carrier)?, &[awaited]).await?;
                read_until(
                    socket,
                    &mut answer,
                    &[if is_stream { "\r\n0\r\n\r\n" } else { awaited }],
                )
                .await?;
                times.push(taken);
            }
            times[2].push(alone.commits(text, carrier)?);
        }
        let [direct, guarded, node] = times.map(|mut times| {
            times.sort();
            times[times.len() / 2].as_secs_f64() * 1e3
        });
        println!(
            "{name:<30} {direct:>5.2} {guarded:>8.2} {node:>8.2} {:>7.2}",
            guarded - direct - node
        );
    }
    Ok(())
}

async fn many_streams(agent: &str, max_calls: usize) -> Fallible<()> {
    let (world, mut open) = (World::new(agent, max_calls)?, Vec::new());
    let idle = world.footprint()?;
    for _ in 0..STREAMS {
        let mut socket = connect(&world.address).await?;
        let (_, answer) = post(
            &mut socket,
            &world.sign("endless", Carrier::A2a10Stream)?,
            &["WORKING", "rate_limit"],
        )
        .await?;
        open.extend(answer.contains("WORKING").then_some(socket));
    }
    let (busy, began) = (world.footprint()?, Instant::now());
    world
        .executor
        .import(world.origin.revoke(&world.chain)?.as_str())?;
    for socket in &mut open {
        read_until(socket, &mut String::new(), &["CANCELED"]).await?;
    }
    while !world.executor.jobs().open(0)?.is_empty() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let (served, stopped) = (open.len(), began.elapsed());
    drop(open);
    tokio::time::sleep(Duration::from_secs(1)).await;
    let shown = |(mib, files)| format!("{mib} MiB and {files} files");
    println!(
        "{STREAMS} streams, {max_calls} calls allowed: {served} served; {} idle, {} with them, {} after; all stops confirmed in {stopped:.1?}",
        shown(idle),
        shown(busy),
        shown(world.footprint()?),
    );
    Ok(())
}
