//! The heap that a remembered nonce, a cached grant and an admitted instruction keep.
//!
//! It is apart from the timed benchmarks because it replaces the allocator with one that counts.

use std::time::Duration;

use csb_benches::{Cast, EXECUTOR, admit};
use csb_envelope::Timestamp;
use csb_node::{ManualClock, Node};
use csb_sig::{Chain, GrantCache, Policy, ReplayGuard, VerifiedChain};

const NOW: Timestamp = Timestamp::from_secs(1_800_000_000);

fn main() {
    let (cast, policy) = (Cast::new(), Policy::default());
    let node = cast.introduce(
        Node::builder()
            .with_clock(ManualClock::new(NOW))
            .in_memory(EXECUTOR)
            .unwrap(),
    );

    let mut replay = ReplayGuard::new(policy.clone());
    report("remembered nonce", 10_000, 1, |count| {
        _ = replay
            .consume(&cast.executor, &format!("{count:043}"), NOW, NOW)
            .unwrap()
    });

    let (cache, directory) = (GrantCache::new(&policy), node.directory().unwrap());
    report("cached grant", 1000, 3, |_| {
        let chain: Chain = cast.chain(NOW).to_string().parse().unwrap();
        cache.remember(&VerifiedChain::verify(&chain, &directory, &cast.executor, NOW).unwrap());
    });

    let chain = cast.chain(NOW);
    report(
        "live instruction in memory, with its nonce and its record",
        10_000,
        1,
        |_| admit(&node, &cast.request(&chain, Duration::from_secs(600), NOW)),
    );
}

fn report(what: &str, calls: i64, each: i64, mut keep: impl FnMut(i64)) {
    let kept = allocation_counter::measure(|| (0..calls).for_each(&mut keep)).bytes_current;
    println!("{:>6} bytes per {what}", kept / (calls * each));
}
