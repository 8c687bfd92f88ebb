//! `POST /v1/admit` over loopback, with 64 connections and durable commits.
//!
//! `cargo bench --bench serve [SECONDS]`. The server is a child process on a home in the temporary
//! directory, with the default configuration. The load comes from this process, on one thread,
//! and shares the machine. Each request is signed just before it is sent.

use std::error::Error;
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use csb_envelope::{Did, Level, Scopes};
use csb_node::Node;
use csb_server::Server;
use csb_sig::{Chain, Identity, Order, SecretKey, Terms};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

const CONNECTIONS: usize = 64;
const WINDOW: Duration = Duration::from_secs(10);

/// One sender may have 100,000 unexpired instructions, which the default 600 s would pass.
const LIFETIME: Duration = Duration::from_secs(10);

fn main() -> Fallible<()> {
    if let Some(home) = std::env::var_os("CSB_BENCH_HOME") {
        return serve(Node::open(home)?);
    }
    let seconds = std::env::args().find_map(|word| word.parse().ok());
    let windows = seconds.unwrap_or(90).max(WINDOW.as_secs()) / WINDOW.as_secs();

    let home = tempfile::tempdir()?;
    let executor = Node::create(home.path(), "did:csb:acme:agent:writer")?;
    let origin = Node::in_memory("did:csb:acme:origin:owner")?;
    let sender = Identity::new(
        "did:csb:acme:agent:planner".parse()?,
        SecretKey::generate()?,
    );
    executor.pin(&origin.document()?)?;
    executor.pin(&sender.document())?;
    let terms = Terms::new(sender.did(), Scopes::new(["docs"])?, Level::Execute);
    let load = Load {
        chain: origin.grant(terms)?,
        executor: executor.did().clone(),
        sender,
    };

    let mut server = Command::new(std::env::current_exe()?)
        .env("CSB_BENCH_HOME", home.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut address = String::new();
    BufReader::new(server.stdout.take().ok_or("no output")?).read_line(&mut address)?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let admitted = runtime.block_on(load.measure(address.trim(), windows, server.id()));
    server.wait()?;
    assert!(
        executor.ledger().head()?.size() > admitted?,
        "each admit has a record"
    );
    Ok(())
}

/// Serves until the parent closes standard input.
fn serve(node: Node) -> Fallible<()> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        println!("{}", listener.local_addr()?);
        let closed = tokio::task::spawn_blocking(|| std::io::stdin().read(&mut [0]));
        let server = Server::new(node, Default::default())?;
        Ok(server.serve(listener, async { _ = closed.await }).await?)
    })
}

#[derive(Clone)]
struct Load {
    sender: Identity,
    chain: Chain,
    executor: Did,
}

type Connection = tokio::io::BufReader<TcpStream>;

impl Load {
    /// Prints a row for each window and one for the whole run. Returns how many were admitted.
    async fn measure(&self, address: &str, windows: u64, server: u32) -> Fallible<u64> {
        let mut connections = Vec::new();
        for _ in 0..CONNECTIONS {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            connections.push(Connection::new(stream));
        }
        println!(
            "{:>7} {:>9} {:>7} {:>7} {:>7} {:>8}",
            "until s", "admits/s", "p50 ms", "p99 ms", "max ms", "RSS MiB"
        );
        let (began, mut all) = (Instant::now(), Vec::new());
        for window in 1..=windows {
            let (opened, mut latencies) = (Instant::now(), Vec::new());
            let drive = |connection| self.clone().drive(connection, opened + WINDOW);
            let drivers: JoinSet<_> = connections.drain(..).map(drive).collect();
            for driven in drivers.join_all().await {
                let (connection, taken) = driven?;
                connections.push(connection);
                latencies.extend(taken);
            }
            row(
                &(window * WINDOW.as_secs()).to_string(),
                &mut latencies,
                opened,
                server,
            );
            all.append(&mut latencies);
        }
        row("all", &mut all, began, server);
        Ok(all.len() as u64)
    }

    async fn drive(
        self,
        mut connection: Connection,
        until: Instant,
    ) -> Fallible<(Connection, Vec<Duration>)> {
        let order = Order::new(&self.executor, Scopes::new(["docs"])?, Level::Execute)
            .with_text("Fix the typos in the guide")
            .with_lifetime(LIFETIME);
        let mut latencies = Vec::new();
        while Instant::now() < until {
            let message =
                order
                    .clone()
                    .sign(&self.sender, &self.chain, SystemTime::now().into())?;
            let body = message.to_string();
            let head = format!(
                "POST /v1/admit HTTP/1.1\r\nhost: bench\r\ncontent-length: {}",
                body.len()
            );
            let sent = Instant::now();
            connection
                .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
                .await?;
            let verdict = read_body(&mut connection).await?;
            latencies.push(sent.elapsed());
            if !verdict.contains(r#""status":"admitted""#) {
                return Err(format!("not admitted: {verdict}").into());
            }
        }
        Ok((connection, latencies))
    }
}

async fn read_body(connection: &mut Connection) -> Fallible<String> {
    let (mut line, mut length) = (String::new(), 0);
    while connection.read_line(&mut line).await? > "\r\n".len() {
        if let Some(value) = line.strip_prefix("content-length:") {
            length = value.trim().parse()?;
        }
        line.clear();
    }
    let mut body = vec![0; length];
    connection.read_exact(&mut body).await?;
    Ok(String::from_utf8(body)?)
}

fn row(label: &str, latencies: &mut [Duration], since: Instant, server: u32) {
    let rate = latencies.len() as f64 / since.elapsed().as_secs_f64();
    latencies.sort_unstable();
    let [p50, p99, max] = [50, 99, 100]
        .map(|percent| latencies[(latencies.len() - 1) * percent / 100].as_secs_f64() * 1e3);
    let memory = resident_kib(server).map_or("-".into(), |kib| (kib >> 10).to_string());
    println!("{label:>7} {rate:>9.0} {p50:>7.1} {p99:>7.1} {max:>7.0} {memory:>8}");
}

/// Only Linux has this file.
fn resident_kib(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status
        .split("VmRSS:")
        .nth(1)?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}
