//! `csb inspect`: any token or message as a tree, with the tokens inside it opened too.

mod words;

use std::path::{Path, PathBuf};

use anyhow::Result;
use csb::sig::pasted;
use csb::{Language, Refusal, Timestamp, Token};
use csb_envelope::{Envelope, Part, json};
use serde_json::{Value, json};

use crate::context::Context;
use crate::input;
use crate::kind::Kind;
use crate::output::one_line;

/// A token can carry another, as an announcement does its proof. None needs more than this.
const MAX_NESTED_TOKENS: u8 = 3;

/// The claims that people look for first.
const ORDER: [&str; 13] = [
    "csb_use",
    "delegation_id",
    "iss",
    "sub",
    "aud",
    "scope",
    "level",
    "iat",
    "nbf",
    "exp",
    "instruction",
    "constraints",
    "supersedes",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    file: PathBuf,
    /// Write in en or zh [default: the configuration's, or en with no home]
    #[arg(long, value_name = "LANGUAGE")]
    lang: Option<Language>,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        inspect(&self.file, self.lang, context)
    }
}

fn inspect(path: &Path, language: Option<Language>, context: &Context) -> Result<()> {
    let text = input::text(path)?;
    if Kind::of(&text) == Some(Kind::PrivateKey) {
        let reason = format!(
            "{} is a private key, which is never shown",
            input::name(path)
        );
        return Err(Refusal::malformed(reason, "See `csb did` for the public key.").into());
    }
    let (title, value) = read(&text).map_err(|refusal| refusal.within(input::name(path)))?;
    if let Err(refusal) = pasted::check_not_delegation_message(text.as_bytes()) {
        context.warn(refusal);
    }
    let passages = words::passages(&value, language, context);
    let mut opened = open_tokens(value, MAX_NESTED_TOKENS);
    let mut lines = vec![format!("{} (not verified)", one_line(&title))];
    draw(&opened, "", &mut lines);
    for passage in passages {
        lines.push(format!("\n{}", one_line(&passage.heading)));
        lines.extend(
            passage
                .sentences
                .iter()
                .map(|it| format!("  {}", one_line(it))),
        );
        if let Some(Value::Object(claims)) = opened.pointer_mut(&passage.pointer) {
            claims.insert("in_words".into(), passage.sentences.into());
        }
    }
    context.show(&opened, lines.join("\n"))
}

fn read(text: &str) -> Result<(String, Value), Refusal> {
    if !text.contains(['{', '[']) {
        let tokens = pasted::tokens(text)?;
        return Ok(match tokens.as_slice() {
            [token] => (
                token.kind().unwrap_or("plain token").into(),
                token.as_str().into(),
            ),
            all => (
                format!("{} tokens", all.len()),
                all.iter().map(Token::as_str).collect(),
            ),
        });
    }
    let Ok(envelope) = text.parse::<Envelope>() else {
        return Ok((
            "JSON".into(),
            json::parse_trusted_object(text.as_bytes())?.into(),
        ));
    };
    let Some(carrier) = envelope.carrier() else {
        return Ok(("request with no message".into(), json!(envelope)));
    };
    let mut message = json!({
        "parts": envelope.parts(), "parts_hash": Part::digest(envelope.parts())?,
        "task_id": envelope.task_id(), "context_id": envelope.context_id(), "authority": envelope.authority(),
    });
    if let Value::Object(members) = &mut message {
        let is_carried = envelope
            .authority()
            .is_some_and(|authority| authority.as_json().contains_key("cross_domain"));
        members.insert(
            "cross_domain".into(),
            json!(envelope.cross_domain().filter(|_| !is_carried)),
        );
        members.retain(|_, value| !value.is_null());
    }
    Ok((format!("{carrier} message"), message))
}

/// Replaces each token with its claims and its `kid`.
fn open_tokens(value: Value, depth: u8) -> Value {
    match value {
        Value::String(text) => match text.parse::<Token>().ok().filter(|_| depth > 0) {
            Some(token) => {
                let mut claims = token.claims().clone();
                claims.insert("kid".into(), token.kid().into());
                open_tokens(claims.into(), depth - 1)
            }
            None => text.into(),
        },
        Value::Array(items) => items
            .into_iter()
            .map(|item| open_tokens(item, depth))
            .collect(),
        Value::Object(members) => members
            .into_iter()
            .map(|(name, member)| (name, open_tokens(member, depth)))
            .collect(),
        scalar => scalar,
    }
}

fn draw(value: &Value, indent: &str, lines: &mut Vec<String>) {
    let mut children: Vec<(String, &Value)> = match value {
        Value::Array(items) => items
            .iter()
            .zip(1_usize..)
            .map(|(item, position)| (position.to_string(), item))
            .collect(),
        Value::Object(members) => members
            .iter()
            .map(|(name, member)| (name.clone(), member))
            .collect(),
        _ => return,
    };
    children.sort_by_key(|(name, _)| {
        ORDER
            .iter()
            .position(|first| first == name)
            .unwrap_or(ORDER.len())
    });
    let count = children.len();
    for ((name, child), position) in children.into_iter().zip(1..) {
        let (branch, trunk) = if position == count {
            ("└─ ", "   ")
        } else {
            ("├─ ", "│  ")
        };
        match leaf(&name, child) {
            Some(text) => lines.push(format!(
                "{indent}{branch}{}: {}",
                one_line(&name),
                one_line(&text)
            )),
            None => {
                lines.push(format!("{indent}{branch}{}", one_line(&name)));
                draw(child, &format!("{indent}{trunk}"), lines);
            }
        }
    }
}

/// The text of a value that fits on one line.
fn leaf(name: &str, value: &Value) -> Option<String> {
    let time: Option<Timestamp> = match name {
        "iat" | "nbf" | "exp" => json::seconds(value).ok(),
        _ if name.ends_with("_at") || name.ends_with("At") => json::millis(value).ok(),
        _ => None,
    };
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Array(items) if items.iter().any(|item| item.is_array() || item.is_object()) => None,
        Value::Object(members) if !members.is_empty() => None,
        _ => Some(time.map_or_else(|| value.to_string(), |time| time.to_string())),
    }
}
