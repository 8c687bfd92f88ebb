//! The main operations of the crates that have no benchmark file of their own.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use csb_benches::{Cast, EXECUTOR, admit};
use csb_envelope::{Envelope, Language, Part, Timestamp};
use csb_mem::{Event, EventKind};
use csb_node::{ManualClock, Node};
use csb_push::{ChannelTerms, Draft, Outbox, Receipt, Routes};
use csb_sig::{Directory, GrantCache, Invocation, Policy, ReplayGuard, VerifiedChain};
use csb_store::{Replica, Store};

criterion_group!(benches, envelope, sig, store, push, node);
criterion_main!(benches);

const NOW: Timestamp = Timestamp::from_secs(1_800_000_000);
const LIFETIME: Duration = Duration::from_secs(10);

fn envelope(criterion: &mut Criterion) {
    let cast = Cast::new();
    let request = cast.request(&cast.chain(NOW), LIFETIME, NOW);
    let envelope = Envelope::parse(&request).unwrap();
    criterion.bench_function("envelope/parse", |bencher| {
        bencher.iter(|| Envelope::parse(black_box(&request)).unwrap())
    });
    criterion.bench_function("envelope/hash", |bencher| {
        bencher.iter(|| Part::digest(black_box(envelope.parts())).unwrap())
    });
}

fn sig(criterion: &mut Criterion) {
    let (cast, policy) = (Cast::new(), Policy::default());
    let mut directory = Directory::new(cast.executor.domain(), policy.clone());
    cast.identities
        .iter()
        .for_each(|identity| _ = directory.pin(&identity.document(), NOW));
    let chain = cast.chain(NOW);
    let envelope = Envelope::parse(&cast.request(&chain, LIFETIME, NOW)).unwrap();
    let cache = GrantCache::new(&policy);
    let verify = || {
        let invocation = Invocation::read_cached(&envelope, &cache).unwrap();
        VerifiedChain::verify(invocation.chain(), &directory, &cast.executor, NOW).unwrap()
    };

    criterion.bench_function("sig/sign", |bencher| {
        bencher.iter(|| cast.request(&chain, LIFETIME, NOW))
    });
    criterion.bench_function("sig/chain_cold", |bencher| bencher.iter(verify));
    cache.remember(&verify());
    criterion.bench_function("sig/chain_cached", |bencher| bencher.iter(verify));
    let (mut replay, mut count) = (ReplayGuard::new(policy), 0_u64);
    criterion.bench_function("sig/nonce", |bencher| {
        bencher.iter(|| {
            count += 1;
            let now = NOW + Duration::from_millis(count);
            replay
                .consume(&cast.executor, &format!("{count:043}"), now, now)
                .unwrap()
        })
    });
}

fn store(criterion: &mut Criterion) {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::create(
        &directory.path().join("db"),
        &csb_mem::DataKey::generate().unwrap(),
    )
    .unwrap();
    let replica = Replica::new(store, ());
    let event = Event::new(EventKind::Admitted).with_token(&"x".repeat(1000));
    criterion.bench_function("store/commit", |bencher| {
        bencher.iter(|| {
            replica
                .write(|_, ledger| ledger.append(NOW, event.clone(), false))
                .unwrap()
        })
    });
    criterion.bench_function("store/catch_up", |bencher| {
        bencher.iter(|| replica.read(|_| ()).unwrap())
    });
}

fn push(criterion: &mut Criterion) {
    let (recipient, mut routes) = (EXECUTOR.parse().unwrap(), Routes::new());
    routes.add(&recipient, "bot", ChannelTerms::real_time());
    let (mut outbox, mut now) = (Outbox::new(csb_push::Policy::default()), NOW);
    criterion.bench_function("push/raise_claim_report", |bencher| {
        bencher.iter(|| {
            now = now + Duration::from_millis(1);
            assert!(outbox.raise(Draft::test("", now).to(&recipient, Language::English), now));
            for delivery in outbox.claim(&routes, now) {
                outbox.report(&delivery, &Ok(Receipt::Acknowledged), now);
            }
            outbox.poll_event().unwrap()
        })
    });
}

fn node(criterion: &mut Criterion) {
    let cast = Cast::new();
    let chain = cast.chain(NOW);
    criterion.bench_function("node/admit_warm", |bencher| {
        bencher.iter_custom(|count| {
            let clock = ManualClock::new(NOW);
            let node = cast.introduce(
                Node::builder()
                    .with_clock(clock.clone())
                    .in_memory(EXECUTOR)
                    .unwrap(),
            );
            let timed = |_| {
                clock.advance(Duration::from_millis(1));
                let (request, started) =
                    (cast.request(&chain, LIFETIME, node.now()), Instant::now());
                admit(&node, &request);
                started.elapsed()
            };
            (0..count).map(timed).sum()
        })
    });
}
