//! Path queries over 10,000 domains whose declarations are full of loops, and whole assessments.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use csb_envelope::{Code, Did, Domain, Level, MappingFunctions, Scopes, Timestamp};
use csb_sig::{Directory, Identity, SecretKey};
use csb_trust::{ChainFacts, Declaration, Declared, Policy, Trust, TrustedDomain};

const DOMAINS: u64 = 10_000;
const NOW: Timestamp = Timestamp::from_secs(1_800_000_000);
/// The local domain is number 0. Where there is no path, the query is for this one.
const ISLAND: u64 = DOMAINS - 1;

fn domain(number: u64) -> Domain {
    format!("did:csb:d{number}").parse().unwrap()
}

/// The view from domain 0 after every domain has signed a declaration of those that it `trusts`.
fn world(mut trusts: impl FnMut(u64) -> Vec<u64>) -> Trust {
    let mut trust = Trust::new(domain(0), Policy::default());
    for from in 0..DOMAINS {
        let did = format!("{}:origin:o", domain(from)).parse().unwrap();
        let origin = Identity::new(did, SecretKey::from_bytes(&[1; 32]));
        let mut directory = Directory::new(domain(0), csb_sig::Policy::default());
        directory.pin(&origin.document(), NOW);
        let mut trusted = trusts(from);
        trusted.sort_unstable();
        trusted.dedup();
        let entry = |to| TrustedDomain::new(domain(to), Timestamp::MAX).with_max_hops(u8::MAX);
        let declaration = Declaration::sign(&origin, trusted.into_iter().map(entry), NOW).unwrap();
        assert_eq!(
            trust.declare(declaration.verify(&directory, NOW).unwrap()),
            Declared::Accepted
        );
    }
    trust
}

/// Eight domains from `first` on: the next in a ring, so that all lie on a loop, and seven at random.
fn neighbours(from: u64, first: u64, seed: &mut u64) -> Vec<u64> {
    let mut random = || {
        *seed = seed
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        *seed >> 33
    };
    let picks =
        std::iter::once(from + 1 - first).chain(std::iter::repeat_with(&mut random).take(7));
    picks.map(|pick| first + pick % (DOMAINS - first)).collect()
}

fn outcome(trust: &Trust, to: &Domain) -> Result<u8, Code> {
    trust
        .path_to(to, NOW)
        .map(|path| path.hops())
        .map_err(|refusal| refusal.code())
}

fn paths(c: &mut Criterion) {
    let mut seed = 1;
    let mesh = world(|from| neighbours(from, 0, &mut seed));
    for (name, wanted) in [("1 hop", Ok(1)), ("3 hops", Ok(3))] {
        let to = (1..DOMAINS)
            .map(domain)
            .find(|to| outcome(&mesh, to) == wanted)
            .unwrap();
        c.bench_function(&format!("path/{name}"), |b| {
            b.iter(|| outcome(&mesh, black_box(&to)))
        });
    }
    let too_far: Vec<_> = (1..DOMAINS)
        .map(domain)
        .filter(|to| outcome(&mesh, to) == Err(Code::ChainLimit))
        .collect();
    let mut each = too_far.iter().cycle();
    c.bench_function("path/past the limit", |b| {
        b.iter(|| outcome(&mesh, each.next().unwrap()))
    });

    // The worst case. Domains 0 and 1 trust only each other, so no search ends early; and all the
    // rest trust the island, so the search crosses every edge.
    let split = world(|from| match from {
        0 | 1 => vec![1 - from],
        _ => [neighbours(from, 2, &mut seed), vec![ISLAND]].concat(),
    });
    let island = domain(ISLAND);
    assert_eq!(outcome(&split, &island), Err(Code::TrustInsufficient));
    c.bench_function("path/none, every edge crossed", |b| {
        b.iter(|| outcome(&split, black_box(&island)))
    });

    // The same, but with the limit reached long before the edges run out.
    let deep = world(|from| match from {
        0 | 1 => vec![1 - from],
        _ => neighbours(from, 2, &mut seed),
    });
    assert_eq!(outcome(&deep, &island), Err(Code::TrustInsufficient));
    c.bench_function("path/none, far past the limit", |b| {
        b.iter(|| outcome(&deep, black_box(&island)))
    });

    assessments(c, mesh);
}

fn assessments(c: &mut Criterion, mut trust: Trust) {
    let table = r#"{"id": "m", "source_domain": "d1", "target_domain": "d0", "rules": [
        {"source_scope": "docs", "target_scope": "wiki", "translation": "prefix", "effect": "allow", "auto_map": true}]}"#;
    trust.import_table(table.parse().unwrap()).unwrap();
    let (scopes, functions) = (
        Scopes::new(["docs/intro"]).unwrap(),
        MappingFunctions::new(),
    );
    for (name, from, level) in [("local", 0, Level::Execute), ("foreign", 1, Level::Request)] {
        let principals: [Did; 2] =
            ["origin", "agent"].map(|kind| format!("{}:{kind}:o", domain(from)).parse().unwrap());
        let facts = ChainFacts::new(
            &principals,
            Level::Execute,
            &scopes,
            Duration::from_secs(600),
        );
        assert_eq!(
            trust.assess(&facts, &functions, NOW).unwrap().level(),
            level
        );
        c.bench_function(&format!("assess/{name}"), |b| {
            b.iter(|| trust.assess(black_box(&facts), &functions, NOW))
        });
    }
}

criterion_group!(benches, paths);
criterion_main!(benches);
