//! Seeded properties.

use std::collections::HashSet;

use csb_envelope::{Code, Level, Timestamp};
use csb_sig::{
    Chain, DidDocument, KeyStatement, Policy, PublicKey, ReplayGuard, SecretKey, Terms, Token,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::cast::*;

/// Each scope, and the things that it reaches as bits: a model that shares no code with `covers`.
const REACH: [(&str, u8); 6] = [
    ("*", 0b111111),
    ("a/*", 0b001111),
    ("a/b-*", 0b000011),
    ("a/b-c", 0b000001),
    ("a/b", 0b000100),
    ("a", 0b010000),
];
const AUDIENCES: [&str; 2] = ["did:csb:home:agent:exec", "did:csb:home"];

#[derive(Clone, Debug)]
struct Offer {
    scopes: Vec<(&'static str, u8)>,
    level: Level,
    hours: u32,
    audience: usize,
}

impl Offer {
    fn reach(&self) -> u8 {
        self.scopes.iter().fold(0, |all, (_, bits)| all | bits)
    }

    fn names(&self) -> Vec<&str> {
        self.scopes.iter().map(|(name, _)| *name).collect()
    }

    fn is_within(&self, parent: &Self) -> bool {
        self.reach() & !parent.reach() == 0
            && self.level <= parent.level
            && self.hours <= parent.hours
            && self.audience <= parent.audience
    }

    fn claims(&self) -> Value {
        json!({"scope": self.names(), "level": self.level, "exp": (NOW + self.hours * HOUR).as_secs(), "aud": AUDIENCES[self.audience]})
    }
}

fn offer() -> impl Strategy<Value = Offer> {
    (
        prop::collection::vec(select(&REACH[..]), 1..3),
        select(&Level::ALL[..3]),
        1..3_u32,
        0..2_usize,
    )
        .prop_map(|(scopes, level, hours, audience)| Offer {
            scopes,
            level,
            hours,
            audience,
        })
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        select(vec![
            json!(null),
            json!(true),
            json!(""),
            json!(-1),
            json!(1e308),
            json!(u64::MAX),
            json!("did:csb:"),
            json!("*")
        ]),
        any::<i64>().prop_map(Value::from),
        any::<String>().prop_map(Value::from),
    ];
    leaf.prop_recursive(2, 6, 3, |inner| {
        let name = select(vec![
            "resource", "action", "args.", "max", "one_of", "prefix", "id",
        ]);
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((name, inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

#[test]
fn changing_any_byte_of_any_token_refuses() {
    let parent = root(json!({}));
    let child = grant(&ruolan(), &axuan(), Some(&parent), json!({}));
    let tokens = [
        parent,
        child,
        sign(&axuan(), &invocation(&axuan(), json!({}))),
    ];
    let verifier = verifier();
    let present = |[parent, child, token]: &[String; 3]| {
        check(&mut verifier.clone(), &request(&[parent, child], token))
    };
    present(&tokens).unwrap();
    for which in 0..3 {
        for at in 0..tokens[which].len() {
            let mut bytes = tokens[which].clone().into_bytes();
            bytes[at] ^= 1 << (at % 7);
            let mut changed = tokens.clone();
            changed[which] = String::from_utf8(bytes).unwrap();
            assert!(present(&changed).is_err(), "token {which}, byte {at}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_child_counts_exactly_when_it_is_within_its_parent(above in offer(), below in offer()) {
        let expected = if below.is_within(&above) { Ok(()) } else { Err(Code::BrokenChain) };
        let parent = root(above.claims());
        let child = grant(&ruolan(), &axuan(), Some(&parent), below.claims());
        let asked = json!({"scope": below.names(), "level": below.level});
        let verified = invoke(&[&parent, &child], &axuan(), asked);
        prop_assert_eq!(verified.map(drop).map_err(|refusal| refusal.code()), expected);

        let terms = Terms::new(axuan().did(), scopes(&below.names()), below.level)
            .with_lifetime(below.hours * HOUR)
            .with_audience(AUDIENCES[below.audience].parse::<csb_envelope::Audience>().unwrap());
        let chain: Chain = parent.parse().unwrap();
        let issued = chain.delegate(&ruolan(), &terms, &Policy::default(), NOW);
        prop_assert_eq!(issued.map(drop).map_err(|refusal| refusal.code()), expected);
    }

    #[test]
    fn an_invocation_passes_exactly_when_it_is_within_its_grant(held in offer(), asked in offer()) {
        let within = asked.reach() & !held.reach() == 0 && asked.level <= held.level;
        let outcome = under(held.claims(), json!({"scope": asked.names(), "level": asked.level}));
        prop_assert_eq!(outcome.is_ok(), within);
    }

    #[test]
    fn no_token_passes_twice_whatever_the_clock_does(
        steps in prop::collection::vec((0..40_u64, 0..11_u64, 0..3_u8, 0..8_u8), 1..120),
    ) {
        let mut policy = Policy::default();
        (policy.nonce_capacity, policy.max_nonces) = (2, 5);
        policy.nonce_lifetime = 20 * SECOND;
        let mut guard = ReplayGuard::new(policy.clone());
        let mut passed = HashSet::new();
        for (clock, skew, nonce, event) in steps {
            let now = Timestamp::from_secs(T + clock);
            let issued_at = Timestamp::from_secs(T + clock + skew - 5);
            if guard.consume(&executor(), &nonce.to_string(), issued_at, now).is_ok() {
                prop_assert!(passed.insert((nonce, issued_at)));
            }
            if event == 0 {
                guard.prune(now);
            } else if event == 1 {
                let old = std::mem::replace(&mut guard, ReplayGuard::new(policy.clone()));
                old.rows().for_each(|row| guard.restore(row));
            }
        }
    }

    #[test]
    fn arbitrary_text_is_refused(text in any::<String>()) {
        prop_assert!(text.parse::<Token>().is_err());
        prop_assert!(text.parse::<PublicKey>().is_err());
        prop_assert!(text.parse::<DidDocument>().is_err());
        prop_assert!(SecretKey::from_pem(&text).is_err());
        prop_assert!(SecretKey::from_jwk(&text).is_err());
        prop_assert!(SecretKey::from_der(text.as_bytes()).is_err());
    }

    #[test]
    fn no_signed_claim_panics_or_garbles_a_refusal(name in any::<Index>(), value in any_json()) {
        let new = identity("home:agent:ruolan", 12);
        let statements = [
            KeyStatement::endorse(&origin(), &new.document(), NOW),
            KeyStatement::announce(&origin(), &identity("home:origin:yilan", 11), NOW),
            KeyStatement::revoke(&origin(), new.did(), &new.public_key(), NOW),
        ];
        let change = |claims: Value| {
            let names: Vec<_> = claims.as_object().unwrap().keys().collect();
            json!({*name.get(&names): value})
        };
        let grant: Token = root(json!({"constraints": {}, "nbf": T})).parse().unwrap();
        let asked = invocation(&ruolan(), json!({"instruction": {}}));
        let mut refusals = vec![
            under(change(grant.claims().clone().into()), json!({})).err(),
            under(json!({"constraints": value}), json!({})).err(),
            under(json!({}), change(asked)).err(),
        ];
        for statement in statements {
            let claims = Value::from(statement.unwrap().claims().clone());
            let text = sign(&origin(), &with(claims.clone(), change(claims)));
            let mut verifier = verifier();
            let outcome = text.parse().and_then(|token| verifier.directory_mut().import(&token, NOW));
            refusals.push(outcome.err());
        }
        for text in refusals.iter().flatten().map(ToString::to_string) {
            prop_assert!(!text.contains(char::is_control), "{text:?}");
        }
    }
}
