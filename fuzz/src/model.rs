//! What must be true of an authorised request, worked out from the claims as they were signed.

use csb_envelope::{Digest, Level, Timestamp};
use serde_json::Value;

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
        check_constraints(&grant["constraints"], &invocation["instruction"]);
    }
    signed.iter().map(|token| &token.claims).collect()
}

fn check_constraints(constraints: &Value, instruction: &Value) {
    for (field, operators) in constraints.as_object().into_iter().flatten() {
        let value = match field.strip_prefix("args.") {
            Some(name) => &instruction["args"][name],
            None => &instruction[field],
        };
        for (operator, operand) in operators.as_object().unwrap() {
            let holds = match operator.as_str() {
                "min" => value.as_f64().unwrap() >= operand.as_f64().unwrap(),
                "max" => value.as_f64().unwrap() <= operand.as_f64().unwrap(),
                "one_of" => operand
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|option| spelling(field, option) == spelling(field, value)),
                "prefix" => {
                    let (path, prefix) = (value.as_str().unwrap(), operand.as_str().unwrap());
                    format!("{path}/").starts_with(&format!("{}/", prefix.trim_end_matches('/')))
                        && !path.split('/').any(|segment| segment == "..")
                }
                _ => false,
            };
            assert!(holds, "{field} is {value}, against {operator} {operand}");
        }
    }
}

fn spelling(field: &str, value: &Value) -> Vec<u8> {
    match value.as_str() {
        Some(path) if field == "resource" => path.trim_end_matches('/').into(),
        _ => csb_envelope::json::canonical(value).unwrap(),
    }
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
