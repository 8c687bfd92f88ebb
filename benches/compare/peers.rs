//! The peers, each from its wire bytes to its answer. None checks for replay or keeps a record.

use std::collections::HashMap;
use std::hint::black_box;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use biscuit_auth::macros::{authorizer, biscuit, block};
use biscuit_auth::{AuthorizerLimits, Biscuit, KeyPair};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use tenuo::wire::{WarrantStack, decode_stack, encode_stack};
use tenuo::{Authorizer, ConstraintSet, ConstraintValue, Pattern, SigningKey, Warrant};

use crate::ours::BATCH;
use crate::rounds::{Case, time};

const HOUR: Duration = Duration::from_secs(3600);
const RESOURCE: &str = "repo/docs/page-1";

pub fn cases() -> Vec<Case> {
    vec![
        case("jsonwebtoken", one_token()),
        case("biscuit", three_blocks()),
        case("tenuo", three_warrants()),
    ]
}

/// `prepare` signs a fresh input, and returns the check to time on it.
pub fn case<C: Fn() + Sync>(name: &'static str, prepare: impl Fn() -> C + 'static) -> Case {
    let run = move || {
        let checks: Vec<C> = (0..BATCH).map(|_| prepare()).collect();
        time(1, &checks, || |check: &C| check())
    };
    (name, Box::new(run))
}

type Check = Box<dyn Fn() + Sync>;

fn one_token() -> impl Fn() -> Check {
    #[derive(Clone, Serialize, Deserialize)]
    struct Claims {
        iss: String,
        sub: String,
        aud: String,
        iat: u64,
        exp: u64,
        nonce: String,
        scope: Vec<String>,
        level: String,
    }

    let secret = csb_sig::SecretKey::generate().unwrap();
    let encoding = EncodingKey::from_ed_der(&secret.to_der().unwrap());
    move || {
        let (iat, owner) = (
            SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap()
                .as_secs(),
            "did:csb:acme:origin:owner",
        );
        let claims = Claims {
            iss: owner.into(),
            sub: owner.into(),
            aud: csb_benches::EXECUTOR.into(),
            iat,
            exp: iat + 600,
            nonce: std::iter::repeat_with(fastrand::alphanumeric)
                .take(43)
                .collect(),
            scope: vec!["docs".into()],
            level: "execute".into(),
        };
        let token =
            jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), &claims, &encoding).unwrap();
        let decoding = DecodingKey::from_ed_der(secret.public_key().as_bytes());
        let mut validation = Validation::new(Algorithm::EdDSA);
        validation.set_audience(&[csb_benches::EXECUTOR]);
        Box::new(move || {
            _ = black_box(jsonwebtoken::decode::<Claims>(&token, &decoding, &validation).unwrap())
        })
    }
}

fn three_blocks() -> impl Fn() -> Check {
    let root = KeyPair::new();
    move || {
        let (public, expiry) = (root.public(), SystemTime::now() + HOUR);
        let token =
            biscuit!(r#"right("docs"); right("deploy"); check if time($now), $now < {expiry};"#)
                .build(&root)
                .unwrap();
        let token = token.append(block!(r#"check if scope("docs");"#)).unwrap();
        let token = token
            .append(block!(
                r#"check if resource($name), $name.starts_with("repo/docs/");"#
            ))
            .unwrap();
        let bytes = token.to_vec().unwrap();
        Box::new(move || {
            let token = Biscuit::from(&bytes, public).unwrap();
            let rules = authorizer!(
                r#"scope("docs"); resource({RESOURCE}); allow if scope($s), right($s);"#
            )
            .time();
            // Its default of 1 ms would fail whenever the process is descheduled.
            let limits = AuthorizerLimits {
                max_time: HOUR,
                ..Default::default()
            };
            rules
                .set_limits(limits)
                .build(&token)
                .unwrap()
                .authorize()
                .unwrap();
        })
    }
}

fn three_warrants() -> impl Fn() -> Check {
    let keys: [SigningKey; 4] = std::array::from_fn(|_| SigningKey::generate());
    move || {
        let mut within = ConstraintSet::new();
        within.insert("resource", Pattern::new("repo/docs/*").unwrap());
        let root = Warrant::builder()
            .capability("update", within)
            .ttl(HOUR)
            .holder(keys[1].public_key());
        let mut chain = vec![root.build(&keys[0]).unwrap()];
        for depth in 1..3 {
            let child = chain[depth - 1]
                .attenuate()
                .inherit_all()
                .holder(keys[depth + 1].public_key());
            chain.push(child.build(&keys[depth]).unwrap());
        }
        let args = HashMap::from([(
            "resource".to_owned(),
            ConstraintValue::String(RESOURCE.into()),
        )]);
        let proof = chain[2].sign(&keys[3], "update", &args).unwrap();
        let bytes = encode_stack(&WarrantStack::new(chain)).unwrap();
        let authorizer = Authorizer::new().with_trusted_root(keys[0].public_key());
        Box::new(move || {
            let stack = decode_stack(&bytes).unwrap();
            black_box(
                authorizer
                    .check_chain(&stack.0, "update", &args, Some(&proof), &[])
                    .unwrap(),
            );
        })
    }
}
