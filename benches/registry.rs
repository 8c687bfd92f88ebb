//! How fast a revocation reaches many followers, and how fast a new one takes in a long log.
//!
//! `cargo bench --bench registry [FOLLOWERS [STATEMENTS]] [memory]`, after `ulimit -n 16384`. The registry is a
//! child process on a SQLite home in the temporary directory. Each follower is a whole node with a home there
//! too, or with `memory` in memory. All share the machine, and call over loopback.

use std::error::Error;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use csb_envelope::DelegationRef;
use csb_node::Node;
use csb_node::registry::{Address, FollowerReport, FollowerState};
use csb_server::Server;
use csb_sig::{Identity, SecretKey};
use tokio::net::TcpListener;

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

const ROUNDS: usize = 10;

fn main() -> Fallible<()> {
    let home = || std::env::var_os("CSB_BENCH_HOME");
    match (home(), std::env::var("CSB_BENCH_FOLLOW")) {
        (Some(home), Ok(url)) => return catch_up(&Node::open(home)?, &url),
        (Some(home), _) => return serve(Node::open(home)?),
        _ => {}
    }
    let mut numbers = std::env::args().filter_map(|word| word.parse().ok());
    let (followers, statements) = (
        numbers.next().unwrap_or(1000),
        numbers.next().unwrap_or(100_000),
    );
    if followers > 0 {
        spread(followers, std::env::args().any(|word| word == "memory"))?;
    }
    if statements > 0 {
        join_late(statements)?;
    }
    Ok(())
}

/// A registry that is being served, and an Origin that follows it.
struct Domain {
    origin: Node,
    registry: Node,
    address: Address,
    server: Child,
}

impl Domain {
    fn in_folder(folder: &Path) -> Fallible<Self> {
        let home = folder.join("registry");
        let registry = Node::create(&home, "did:csb:acme:agent:registry")?;
        std::fs::write(
            home.join("config.toml"),
            "quotas.unseen_revocations = 10000000",
        )?;
        let origin = Node::create(folder.join("origin"), "did:csb:acme:origin:owner")?;
        registry.pin(&origin.document()?)?;
        origin.endorse(&registry.document()?)?;

        let mut server = child(&home)?
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut url = String::new();
        BufReader::new(server.stdout.take().ok_or("no output")?).read_line(&mut url)?;
        let address = Address::new(&url)?;
        origin.follower().follow(&address)?;
        Ok(Self {
            origin,
            registry,
            address,
            server,
        })
    }

    fn revoke(&self, number: usize) -> Fallible<()> {
        let grant = DelegationRef::new(self.origin.did().clone(), &format!("del_{number:032x}"));
        Ok(self.origin.revoke_unseen(&grant).map(drop)?)
    }

    fn stop(mut self) -> Fallible<()> {
        println!(
            "the registry's peak memory: {} MiB",
            peak_mib(self.server.id())
        );
        self.server.wait()?;
        Ok(())
    }
}

fn child(home: &Path) -> Fallible<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.env("CSB_BENCH_HOME", home);
    Ok(command)
}

/// Times each follower from just before the Origin signs until it has committed the revocation and
/// has signed its next request, which is what the Origin sees.
fn spread(count: usize, is_in_memory: bool) -> Fallible<()> {
    let folder = tempfile::tempdir()?;
    let domain = Domain::in_folder(folder.path())?;
    let mut followers = Vec::new();
    for number in 0..count {
        let did = format!("did:csb:acme:agent:a{number}");
        let follower = match is_in_memory {
            true => Node::in_memory(&did)?,
            false => Node::create(folder.path().join(number.to_string()), &did)?,
        };
        // Endorsing each would have every follower hold every other's key, in this one process.
        domain.registry.pin(&follower.document()?)?;
        domain.origin.pin(&follower.document()?)?;
        follower.pin(&domain.origin.document()?)?;
        follower.follower().follow(&domain.address)?;
        followers.push((follower.follower().keep_in_sync()?, follower));
    }

    println!(
        "{count} followers\n{:>5} {:>7} {:>7} {:>7}",
        "round", "p50 ms", "p99 ms", "max ms"
    );
    let mut all = Vec::new();
    for round in 0..ROUNDS {
        let began = domain.origin.now();
        domain.revoke(round)?;
        domain.origin.follower().sync()?;
        sleep(Duration::from_secs(5));
        let reports = domain.origin.follower().others()?;
        let is_current = |it: &&FollowerReport| it.state == FollowerState::Current;
        assert_eq!(reports.iter().filter(is_current).count(), count);
        let delays = reports
            .iter()
            .filter_map(|it| Some(it.asked_at?.since(began)));
        let mut delays: Vec<_> = delays.collect();
        row(&round.to_string(), &mut delays);
        all.append(&mut delays);
    }
    row("all", &mut all);
    drop(followers);
    domain.stop()
}

fn row(label: &str, delays: &mut [Duration]) {
    delays.sort_unstable();
    let [p50, p99, max] =
        [50, 99, 100].map(|percent| delays[(delays.len() - 1) * percent / 100].as_millis());
    println!("{label:>5} {p50:>7} {p99:>7} {max:>7}");
}

/// Of each hundred statements, one is an endorsement, one a suspension and one a resumption.
fn join_late(count: usize) -> Fallible<()> {
    let folder = tempfile::tempdir()?;
    let domain = Domain::in_folder(folder.path())?;
    for number in 2..count {
        let agent = format!("did:csb:acme:agent:a{}", number / 100).parse()?;
        match number % 100 {
            10 => {
                _ = domain
                    .origin
                    .endorse(&Identity::new(agent, SecretKey::generate()?).document())?
            }
            20 => _ = domain.origin.suspend(&agent)?,
            30 => _ = domain.origin.resume_principal(&agent)?,
            _ => domain.revoke(number)?,
        }
    }
    let home = folder.path().join("late");
    let late = Node::create(&home, "did:csb:acme:agent:late")?;
    late.pin(&domain.origin.document()?)?;
    domain.origin.endorse(&late.document()?)?;
    drop(late);

    let began = Instant::now();
    let published = domain
        .origin
        .follower()
        .sync()?
        .ok_or("it follows")?
        .published;
    println!(
        "publishing {published} statements: {:.1} s",
        began.elapsed().as_secs_f64()
    );
    child(&home)?
        .env("CSB_BENCH_FOLLOW", domain.address.url())
        .status()?;
    domain.stop()
}

fn catch_up(node: &Node, url: &str) -> Fallible<()> {
    let began = Instant::now();
    let taken = node.follower().follow(&Address::new(url)?)?.taken;
    let (seconds, peak) = (began.elapsed().as_secs_f64(), peak_mib(std::process::id()));
    assert_eq!(node.follower().status()?.ok_or("it follows")?.unverified, 0);
    println!("a new follower takes in {taken} statements: {seconds:.1} s, in {peak} MiB at most");
    Ok(())
}

/// Serves until the parent closes standard input.
fn serve(node: Node) -> Fallible<()> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        println!("http://{}", listener.local_addr()?);
        let closed = tokio::task::spawn_blocking(|| std::io::stdin().read(&mut [0]));
        let server = Server::new(node, Default::default())?.with_registry()?;
        Ok(server.serve(listener, async { _ = closed.await }).await?)
    })
}

/// Only Linux has this file.
fn peak_mib(process: u32) -> String {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = peak.and_then(|peak| peak.trim_end_matches("kB").trim().parse::<u64>().ok());
    kib.map_or("-".into(), |kib| (kib >> 10).to_string())
}
