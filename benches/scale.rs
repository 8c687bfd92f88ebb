//! What a large state costs: one `csb admit`, the slowest commit, and a large revocation.
//!
//! ```console
//! cargo build --release --bin csb
//! CSB=$PWD/target/release/csb cargo bench --manifest-path benches/Cargo.toml --bench scale
//! ```
//!
//! It needs GNU `time`, and about 5 GB in the temporary directory. `-- grants` or `-- revocation`
//! runs one half, and a number after that replaces 1,000,000 grants or 100,000 instructions.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use csb_benches::{Cast, EXECUTOR, admit};
use csb_envelope::{Code, DelegationRef};
use csb_node::Node;
use csb_sig::Revocation;
use tempfile::TempDir;

const CALLERS: usize = 32;
const HOUR: Duration = Duration::from_secs(3600);
const CONFIG: &str = "[quotas]\ngrants = 10000000\nhost_events = 10000000\n";

fn main() {
    let words: Vec<_> = env::args().skip(1).filter(|it| it != "--bench").collect();
    let size = words.get(1).map(|size| size.parse().unwrap());
    let wants = |half| words.first().is_none_or(|word| word == half);
    if wants("grants") {
        many_grants(size.unwrap_or(1_000_000));
    }
    if wants("revocation") {
        large_revocation(size.unwrap_or(100_000));
    }
}

fn many_grants(count: usize) {
    let cast = Cast::new();
    let (empty, _) = new_home(&cast);
    let (full, node) = new_home(&cast);
    // Each request brings three new grants, and an instruction that soon expires.
    fill(&node, count.div_ceil(3), || {
        cast.request(&cast.chain(node.now()), Duration::from_secs(10), node.now())
    });
    println!(
        "{count} live grants, {} MiB on disk",
        mebibytes(full.path())
    );

    let chain = cast.chain(node.now());
    let request = || cast.request(&chain, HOUR, node.now());
    report(
        "one caller's admits",
        (0..20_000)
            .map(|_| timed_admit(&node, &request()))
            .collect(),
    );
    report("raw appends with fdatasync", raw_appends(full.path()));

    let runs: Vec<_> = (0..21)
        .map(|_| [&empty, &full].map(|home| csb_admit(home.path(), &request())))
        .collect();
    for (unit, figure) in [("ms", 0), ("MiB", 1)] {
        let [empty, full] =
            [0, 1].map(|home| median(runs.iter().map(|run| run[home][figure]).collect()));
        let ratio = full / empty;
        println!("csb admit: {full:.1} {unit}, over {empty:.1} on an empty home: {ratio:.2}");
    }
}

fn large_revocation(count: usize) {
    let cast = Cast::new();
    let (home, node) = new_home(&cast);
    let (doomed, other) = (cast.chain(node.now()), cast.chain(node.now()));
    fill(&node, count, || cast.request(&doomed, HOUR, node.now()));
    let request = || cast.request(&other, HOUR, node.now());
    let quiet: Vec<_> = (0..5000).map(|_| timed_admit(&node, &request())).collect();
    report("admits before the revocation", quiet);
    let before = mebibytes(home.path());

    let origin = &cast.identities[0];
    let root = DelegationRef::new(origin.did().clone(), doomed.grants()[0].id());
    let revocation = Revocation::sign(origin, &root, node.now()).unwrap();
    let (is_done, began) = (AtomicBool::new(false), Instant::now());
    let meanwhile = thread::scope(|scope| {
        let bystander = scope.spawn(|| {
            let next =
                || (!is_done.load(Ordering::Relaxed)).then(|| timed_admit(&node, &request()));
            std::iter::from_fn(next).collect()
        });
        node.import_signed(revocation.as_str()).unwrap();
        println!(
            "revoking {count} live instructions returned after {:.0?}",
            began.elapsed()
        );
        let verdict = node.admit(cast.request(&doomed, HOUR, node.now()));
        assert_eq!(verdict.code(), Some(Code::Revoked));
        while node.tick().unwrap() <= node.now() {}
        is_done.store(true, Ordering::Relaxed);
        bystander.join().unwrap()
    });
    let (took, grown) = (began.elapsed(), mebibytes(home.path()) - before);
    println!("every stop was recorded after {took:.1?}, and the files grew by {grown} MiB");
    report("another caller's admits meanwhile", meanwhile);
}

fn new_home(cast: &Cast) -> (TempDir, Node) {
    let home = TempDir::new().unwrap();
    drop(cast.introduce(Node::create(home.path(), EXECUTOR).unwrap()));
    fs::write(home.path().join("config.toml"), CONFIG).unwrap();
    let node = Node::open(home.path()).unwrap();
    (home, node)
}

fn fill(node: &Node, count: usize, request: impl Fn() -> Vec<u8> + Sync) {
    let (done, began) = (AtomicUsize::new(0), Instant::now());
    thread::scope(|scope| {
        for _ in 0..CALLERS {
            scope.spawn(|| {
                while done.fetch_add(1, Ordering::Relaxed) < count {
                    admit(node, &request());
                }
            });
        }
    });
    println!(
        "signed and admitted {count} instructions in {:.0?}",
        began.elapsed()
    );
}

/// Milliseconds.
fn timed(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1000.0
}

fn timed_admit(node: &Node, request: &[u8]) -> f64 {
    timed(|| admit(node, request))
}

/// What the disk alone does to a commit's time.
fn raw_appends(folder: &Path) -> Vec<f64> {
    let mut file = File::create(folder.join("raw")).unwrap();
    let mut append = || {
        file.write_all(&[1; 512])
            .and_then(|()| file.sync_data())
            .unwrap()
    };
    (0..20_000).map(|_| timed(&mut append)).collect()
}

/// Runs the command, and returns its milliseconds and its peak memory in MiB.
fn csb_admit(home: &Path, request: &[u8]) -> [f64; 2] {
    let (input, peak) = (home.join("request.json"), home.join("peak"));
    fs::write(&input, request).unwrap();
    let mut command = Command::new("time");
    command.args(["-f", "%M", "-o"]).arg(&peak);
    command.arg(env::var("CSB").expect("set CSB to a release build of the command"));
    command.arg("--home").arg(home).arg("admit").arg(input);
    let time = timed(|| {
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
    });
    let kibibytes: f64 = fs::read_to_string(peak).unwrap().trim().parse().unwrap();
    [time, kibibytes / 1024.0]
}

fn report(what: &str, mut times: Vec<f64>) {
    times.sort_by(f64::total_cmp);
    let [median, high, slowest] =
        [500, 999, 1000].map(|rank| times[(times.len() - 1) * rank / 1000]);
    println!(
        "{what} ({}): median {median:.2} ms, p99.9 {high:.2} ms, slowest {slowest:.2} ms, which is {:.0} times the median",
        times.len(),
        slowest / median
    );
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn mebibytes(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).unwrap().flatten();
    files
        .map(|file| file.metadata().unwrap().len())
        .sum::<u64>()
        >> 20
}
