//! Admits that reach the disk, in the system's temporary directory.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, SystemTime};

use csb_benches::{Cast, EXECUTOR, admit};
use csb_node::{ManualClock, Node};
use csb_sig::Chain;
use tempfile::TempDir;

use crate::Figures;
use crate::rounds::{Case, interleave, time};

const CALLERS: usize = 64;

/// A home on a clock that moves a second for each batch, so that instructions expire as they would
/// at a few thousand a second, however fast this machine is.
struct Home {
    cast: Cast,
    chain: Chain,
    clock: ManualClock,
    node: Node,
    directory: TempDir,
}

impl Home {
    fn new() -> Self {
        let (cast, clock, directory) = (
            Cast::new(),
            ManualClock::new(SystemTime::now().into()),
            TempDir::new().unwrap(),
        );
        let node = cast.introduce(
            Node::builder()
                .with_clock(clock.clone())
                .create(directory.path(), EXECUTOR)
                .unwrap(),
        );
        Self {
            chain: cast.chain(node.now()),
            cast,
            clock,
            node,
            directory,
        }
    }

    /// Seconds per admit.
    fn batch(&self, callers: usize, size: usize) -> f64 {
        self.clock.advance(Duration::from_secs(1));
        let sign = || {
            (0..size / 2)
                .map(|_| {
                    self.cast
                        .request(&self.chain, Duration::from_secs(10), self.node.now())
                })
                .collect::<Vec<_>>()
        };
        let requests = std::thread::scope(|scope| {
            [scope.spawn(sign), scope.spawn(sign)].map(|half| half.join().unwrap())
        })
        .concat();
        time(callers, &requests, || {
            |request: &Vec<u8>| admit(&self.node, request)
        })
    }

    fn fill_to(&self, records: u64) {
        while self.node.ledger().head().unwrap().size() < records {
            self.batch(CALLERS, 6400);
        }
    }

    /// The mean over 128,000 admits.
    fn rate(&self) -> f64 {
        20.0 / (0..20).map(|_| self.batch(CALLERS, 6400)).sum::<f64>()
    }
}

pub fn commits() -> Figures {
    let (single, group) = (Home::new(), Home::new());
    let file = File::create(single.directory.path().join("raw")).unwrap();
    let append = move |_: &()| {
        (&file)
            .write_all(&[1; 512])
            .and_then(|()| file.sync_data())
            .unwrap()
    };
    let cases: Vec<Case> = vec![
        ("raw", Box::new(move || time(1, &[(); 400], || &append))),
        ("single", Box::new(move || single.batch(1, 400))),
        ("group", Box::new(move || group.batch(CALLERS, 3200))),
    ];
    let times = interleave(15, cases);
    Figures::from([
        ("fdatasyncs_per_second", times.seconds("raw").recip()),
        ("durable_single", times.ratio("raw", "single")),
        ("durable_group", times.ratio("single", "group")),
    ])
}

pub fn growth() -> Figures {
    eprintln!(
        "admitting 1,128,000 instructions, which needs about 3 GB in the temporary directory"
    );
    let home = Home::new();
    let [small, large] = [100_000, 1_000_000].map(|records| {
        home.fill_to(records);
        home.rate()
    });
    Figures::from([("durable_per_second", small), ("at_1m", large / small)])
}
