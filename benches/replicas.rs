//! How many instructions one, two and three replicas admit together, with PostgreSQL 2 ms away.
//!
//! `.ci/postgres cargo bench --manifest-path benches/Cargo.toml --features postgres --bench replicas`
//!
//! Each replica is a `Node` with a home of its own, and reaches the server over TLS through a relay
//! on loopback that delays every byte. The requests are signed beforehand. A caller sends its next
//! once it has a verdict, so the callers bound how many can share a commit.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, thread};

use csb_benches::{Cast, EXECUTOR, admit};
use csb_node::{Database, ManualClock, Node};
use tempfile::TempDir;

const ONE_WAY: Duration = Duration::from_millis(1);
const WARM_UP: usize = 600;
const REQUESTS: usize = 6000;

fn main() {
    let url = env::var("CSB_TEST_POSTGRES_URL").expect("run this through .ci/postgres");
    let url = through_relay(&url);
    println!("admitted a second       1 replica  2 replicas  3 replicas  3 over 1");
    for (name, callers) in [
        ("48 callers in all", [48; 3]),
        ("192 callers in all", [192; 3]),
        ("48 callers for each", [48, 96, 144]),
    ] {
        let [one, two, three] = [0, 1, 2].map(|index| rate(&url, index + 1, callers[index]));
        let ratio = three / one;
        println!("{name:<21}{one:>12.0}{two:>12.0}{three:>12.0}{ratio:>10.2}");
    }
}

/// Verdicts a second on a new store, with `callers` spread over `replicas`.
fn rate(url: &str, replicas: usize, callers: usize) -> f64 {
    let (cast, home) = (Cast::new(), TempDir::new().unwrap());
    drop(cast.introduce(Node::create(home.path(), EXECUTOR).unwrap()));
    // The clock stands still, so that the requests stay fresh.
    let clock = ManualClock::new(SystemTime::now().into());
    let builder = || {
        Node::builder()
            .with_clock(clock.clone())
            .with_database_url(url)
    };
    let database = Database::new().with_schema(&format!("bench_{}", fastrand::u64(..)));
    let first = builder().move_to_postgres(home.path(), &database, drop);
    let copies: Vec<_> = (1..replicas).map(|_| copy_of(home.path())).collect();
    let others = copies.iter().map(|copy| builder().open(copy.path()));
    let nodes: Vec<_> = others.chain([first]).map(Result::unwrap).collect();

    let now = nodes[0].now();
    let chain = cast.chain(now);
    let requests: Vec<_> = (0..WARM_UP + REQUESTS)
        .map(|_| cast.request(&chain, Duration::from_secs(300), now))
        .collect();
    let (warm_up, timed) = requests.split_at(WARM_UP);
    send(&nodes, callers, warm_up);
    let start = Instant::now();
    send(&nodes, callers, timed);
    REQUESTS as f64 / start.elapsed().as_secs_f64()
}

fn send(nodes: &[Node], callers: usize, requests: &[Vec<u8>]) {
    let next = &AtomicUsize::new(0);
    thread::scope(|scope| {
        for node in nodes.iter().cycle().take(callers) {
            scope.spawn(move || {
                while let Some(request) = requests.get(next.fetch_add(1, Ordering::Relaxed)) {
                    admit(node, request);
                }
            });
        }
    });
}

/// Another machine's home: every file but the store's.
fn copy_of(home: &Path) -> TempDir {
    fn copy(from: &Path, to: &Path) {
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            let to = to.join(entry.file_name());
            if entry.path().is_dir() {
                fs::create_dir(&to).unwrap();
                copy(&entry.path(), &to);
            } else if !entry.file_name().to_string_lossy().starts_with("csb.db") {
                fs::copy(entry.path(), to).unwrap();
            }
        }
    }
    let folder = TempDir::new().unwrap();
    copy(home, folder.path());
    folder
}

/// Starts a relay to the server of `url`, and returns the URL that goes through it.
fn through_relay(url: &str) -> String {
    let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
    thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let server = TcpStream::connect(&server).unwrap();
            delay(client.try_clone().unwrap(), server.try_clone().unwrap());
            delay(server, client);
        }
    });
    url
}

/// Passes on each piece [`ONE_WAY`] after it arrived, however many are under way.
fn delay(mut from: TcpStream, mut to: TcpStream) {
    to.set_nodelay(true).unwrap();
    let (sender, under_way) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 18];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            _ = sender.send((Instant::now() + ONE_WAY, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, bytes) in under_way {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Both);
    });
}
