//! What must be true of an authorised request, worked out from the claims as they were signed.

pub mod rules;

use csb_envelope::{Digest, Level, Part, Resource, Timestamp};
use serde_json::{Value, json};

use crate::cast::{self, EXECUTOR};
use crate::mint::Mint;

/// The claims of a request's grants, root first, and then of its invocation.
///
/// Panics unless each was signed by its issuer, is in force, and lies within the one before.
pub fn check_authority<'a>(mint: &'a Mint, tokens: &[&str]) -> Vec<&'a Value> {
    let signed: Vec<_> = tokens
        .iter()
        .map(|token| mint.signed(token).expect("a token that nobody signed"))
        .collect();
    assert!(signed[0].by.did().is_origin());
    for token in &signed {
        let claims = &token.claims;
        assert_eq!(did(&claims["iss"]), token.by.did().as_str());
        assert!(time(&claims["exp"]) > mint.now, "{claims}");
        assert!(
            time(&claims["iat"]).since(mint.now).as_millis() <= 5000,
            "{claims}"
        );
        let home = cast::executor().domain();
        assert!(
            names(&claims["aud"]).any(|name| name == EXECUTOR || name == home.as_str()),
            "{claims}"
        );
    }
    let (invocation, grants) = signed.split_last().unwrap();
    let invocation = &invocation.claims;
    assert_eq!(invocation["csb_use"], "invocation");
    assert!(mint.now.since(time(&invocation["iat"])).as_millis() <= 5000);

    for ((grant, text), next) in grants.iter().zip(tokens).zip(&signed[1..]) {
        let (grant, below) = (&grant.claims, &next.claims);
        assert_eq!(grant["csb_use"], "grant");
        assert_eq!(grant["sub"], next.by.did().as_str());
        assert!(level(below) <= level(grant), "{below} under {grant}");
        for scope in names(&below["scope"]) {
            assert!(
                names(&grant["scope"]).any(|held| covers(held, scope)),
                "{below} under {grant}"
            );
        }
        if below["csb_use"] == "grant" {
            assert_eq!(below["parent"], Digest::of(text).to_string());
            assert!(grant["can_delegate"] == true && grant["max_uses"].is_null());
            assert!(time(&below["exp"]) <= time(&grant["exp"]));
        } else if level(below) == Level::Override {
            assert!(names(&grant["scope"]).any(|held| held == "*"));
        }
        rules::check(&grant["constraints"], &invocation["instruction"]);
    }
    signed.iter().map(|token| &token.claims).collect()
}

/// For each of `grants` that has rules, those that could have decided `invocation`.
pub fn deciding_rules<'a>(grants: &[&'a Value], invocation: &Value) -> Vec<Vec<&'a Value>> {
    (grants.iter())
        .filter_map(|grant| rules::check(&grant["constraints"], &invocation["instruction"]))
        .collect()
}

/// Panics unless the host gets the signed parts, or under rules with no `text` the instruction alone.
pub fn check_parts(deciding: &[Vec<&Value>], invocation: &Value, parts: &[Part]) {
    let hash = |parts: &[Part]| json!(Part::digest(parts).unwrap());
    let has_text = |rule: &&Value| rule["text"] == true;
    if hash(parts) == invocation["msg_hash"] && deciding.iter().all(|met| met.iter().any(has_text))
    {
        return;
    }
    assert!(
        !deciding.iter().flatten().all(has_text),
        "the parts are not those that were signed"
    );
    let asked = &invocation["instruction"];
    let args = asked["args"].as_object().cloned().unwrap_or_default();
    let resource = asked["resource"]
        .as_str()
        .unwrap()
        .parse::<Resource>()
        .unwrap();
    let alone = json!({"resource": resource, "action": asked["action"], "args": args});
    assert_eq!(hash(parts), hash(&[Part::data(alone)]));
}

/// Panics unless each grant has a rule that could have decided and has none of `members`.
pub fn check_free_of(deciding: &[Vec<&Value>], members: &[&str]) {
    let is_free = |rule: &&Value| members.iter().all(|member| rule[member].is_null());
    assert!(
        deciding.iter().all(|met| met.iter().any(is_free)),
        "{deciding:?}"
    );
}

fn covers(held: &str, wanted: &str) -> bool {
    let stem = held
        .strip_suffix('*')
        .filter(|stem| stem.is_empty() || stem.ends_with(['-', ':', '.', '/']));
    held == wanted || stem.is_some_and(|stem| wanted.starts_with(stem))
}

/// The DID that an `iss` stands for. A script's node has one alias.
pub fn did(issuer: &Value) -> &str {
    match issuer.as_str().unwrap_or_default() {
        ALIAS => "did:csb:home:agent:ruolan",
        did => did,
    }
}

pub const ALIAS: &str = "若兰 🌸";

pub fn level(claims: &Value) -> Level {
    claims["level"].as_str().unwrap().parse().unwrap()
}

pub fn time(seconds: &Value) -> Timestamp {
    Timestamp::from_secs_f64(seconds.as_f64().unwrap()).unwrap()
}

/// One string, or each in a list.
pub fn names(value: &Value) -> impl Iterator<Item = &str> {
    value
        .as_array()
        .into_iter()
        .flatten()
        .chain([value])
        .filter_map(Value::as_str)
}
