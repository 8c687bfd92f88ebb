//! Our cases, and the unit. Only signing happens outside the timer.

use std::hint::black_box;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use csb_benches::{Cast, EXECUTOR, admit};
use csb_envelope::{Envelope, Level, Scopes, Timestamp};
use csb_node::{Config, Node};
use csb_sig::{Directory, PlainToken, Policy, ReplayGuard, Verifier};
use ed25519_dalek::{Signer, SigningKey};

use crate::rounds::{Case, time};

pub const BATCH: usize = 200;
const LONG_BATCH: usize = 2000;
const LIFETIME: Duration = Duration::from_secs(600);

pub fn cases() -> Vec<Case> {
    vec![
        unit("f", 1, BATCH),
        admits("warm", Chains::Seen, Policy::default(), 1, BATCH),
        admits("cold", Chains::New, Policy::default(), 1, BATCH),
        admits("warm_precomputed", Chains::Seen, precomputed(), 1, BATCH),
        admits("cold_precomputed", Chains::New, precomputed(), 1, BATCH),
        stateless(),
        tokens("token", Policy::default(), 1, BATCH),
        tokens("token_precomputed", precomputed(), 1, BATCH),
    ]
}

pub fn threaded_cases() -> Vec<Case> {
    vec![
        unit("f_on_one", 1, LONG_BATCH),
        unit("f_on_two", 2, LONG_BATCH),
        admits(
            "warm_on_one",
            Chains::Seen,
            Policy::default(),
            1,
            LONG_BATCH,
        ),
        admits(
            "warm_on_two",
            Chains::Seen,
            Policy::default(),
            2,
            LONG_BATCH,
        ),
        tokens("token_on_two", Policy::default(), 2, LONG_BATCH),
        tokens("token_precomputed_on_two", precomputed(), 2, LONG_BATCH),
    ]
}

fn precomputed() -> Policy {
    let mut policy = Policy::default();
    policy.precomputed_keys = 4;
    policy
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

/// F: a signature over as many bytes as a plain token has.
pub fn unit(name: &'static str, threads: usize, batch: usize) -> Case {
    let key = SigningKey::from_bytes(&[7; 32]);
    let run = move || {
        let message = |_| {
            std::iter::repeat_with(|| fastrand::u8(..))
                .take(400)
                .collect::<Vec<_>>()
        };
        let signed: Vec<_> = (0..batch)
            .map(message)
            .map(|message| (key.sign(&message), message))
            .collect();
        let public = key.verifying_key();
        time(threads, &signed, || {
            |(signature, message): &(_, Vec<u8>)| public.verify_strict(message, signature).unwrap()
        })
    };
    (name, Box::new(run))
}

#[derive(PartialEq)]
enum Chains {
    Seen,
    New,
}

fn admits(
    name: &'static str,
    chains: Chains,
    policy: Policy,
    threads: usize,
    batch: usize,
) -> Case {
    let (cast, mut config) = (Cast::new(), Config::default());
    config.tokens = policy;
    let node = cast.introduce(
        Node::builder()
            .with_config(config)
            .in_memory(EXECUTOR)
            .unwrap(),
    );
    let seen = cast.chain(now());
    let run = move || {
        let chain = || {
            if chains == Chains::Seen {
                seen.clone()
            } else {
                cast.chain(now())
            }
        };
        let requests: Vec<_> = (0..batch)
            .map(|_| cast.request(&chain(), LIFETIME, now()))
            .collect();
        time(threads, &requests, || {
            |request: &Vec<u8>| admit(&node, request)
        })
    };
    (name, Box::new(run))
}

/// From bytes to the answer of a `Verifier`, which keeps no record and caches no grant.
fn stateless() -> Case {
    let cast = Cast::new();
    let mut verifier = Verifier::new(cast.executor.clone(), Policy::default());
    for identity in &cast.identities {
        verifier.directory_mut().pin(&identity.document(), now());
    }
    let verifier = Mutex::new(verifier);
    let run = move || {
        let requests: Vec<_> = (0..BATCH)
            .map(|_| cast.request(&cast.short_chain(now()), LIFETIME, now()))
            .collect();
        time(1, &requests, || {
            let mut verifier = verifier.lock().unwrap();
            verifier.prune(now());
            move |request: &Vec<u8>| {
                let envelope = Envelope::parse(request).unwrap();
                black_box(verifier.verify(&envelope, now()).unwrap());
            }
        })
    };
    ("stateless", Box::new(run))
}

/// From text to verified token, by §6.1.3's seven steps. Each thread has its own replay guard.
fn tokens(name: &'static str, policy: Policy, threads: usize, batch: usize) -> Case {
    let cast = Cast::new();
    let mut directory = Directory::new(cast.executor.domain(), policy.clone());
    directory.pin(&cast.identities[0].document(), now());
    let run = move || {
        let (issuer, executor, scopes) = (
            &cast.identities[0],
            &cast.executor,
            Scopes::new(["docs"]).unwrap(),
        );
        let sign = |_| {
            PlainToken::sign(
                issuer,
                issuer.did(),
                executor,
                &scopes,
                Level::Execute,
                LIFETIME,
                now(),
            )
        };
        let texts: Vec<_> = (0..batch)
            .map(sign)
            .map(|token| token.unwrap().to_string())
            .collect();
        time(threads, &texts, || {
            let (directory, mut replay) = (&directory, ReplayGuard::new(policy.clone()));
            move |text: &String| {
                _ = black_box(
                    PlainToken::verify(
                        &text.parse().unwrap(),
                        directory,
                        &mut replay,
                        executor,
                        now(),
                    )
                    .unwrap(),
                )
            }
        })
    };
    (name, Box::new(run))
}
