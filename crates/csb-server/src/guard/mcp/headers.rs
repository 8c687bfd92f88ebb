//! The HTTP headers of the modern era, which repeat parts of a request for those on its way.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use csb_envelope::McpCall;
use serde_json::Value;

use super::rpc::{Members, Request};

pub(super) const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
pub(super) const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
const METHOD: HeaderName = HeaderName::from_static("mcp-method");
const NAME: HeaderName = HeaderName::from_static("mcp-name");

const WRAPPER: (&str, &str) = ("=?base64?", "?=");

/// The most tools that are remembered.
const MAX_TOOLS: usize = 10_000;

/// The arguments that each tool's schema marks with `x-mcp-header`, from the lists that have passed.
#[derive(Default)]
pub(super) struct HeaderParams(Mutex<HashMap<String, Vec<Marked>>>);

/// A header, and the names that lead to its argument.
type Marked = (HeaderName, Vec<String>);

impl HeaderParams {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Vec<Marked>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in one page of `tools/list`.
    pub(super) fn learn(&self, page: &Members) {
        let mut known = self.lock();
        if known.len() > MAX_TOOLS {
            known.clear();
        }
        for tool in page.get::<Vec<Members>>("tools").unwrap_or_default() {
            let mut marked = Vec::new();
            find_marked(
                &tool.get("inputSchema").unwrap_or_default(),
                &[],
                &mut marked,
            );
            known.extend(tool.get("name").map(|name| (name, marked)));
        }
    }

    pub(super) fn forget(&self) {
        self.lock().clear();
    }

    pub(super) fn lacks_tool_of(&self, request: &Request) -> bool {
        request.version().is_some()
            && tool_of(request).is_some_and(|tool| !self.lock().contains_key(&tool))
    }

    pub(super) fn headers_for(&self, request: &Request) -> HeaderMap {
        let encoded = |(name, value)| Some((name, encode(&text_of(&value))?));
        self.expected(request)
            .into_iter()
            .filter_map(encoded)
            .collect()
    }

    /// The first header of a client's that is missing, or does not say what its request does.
    pub(super) fn first_mismatch(
        &self,
        request: &Request,
        given: &HeaderMap,
    ) -> Option<HeaderName> {
        let differs = |(name, expected): &(HeaderName, Value)| {
            let given = given.get(name).and_then(decode);
            !given.is_some_and(|given| match expected.as_f64() {
                Some(number) => given.parse() == Ok(number),
                None => given == text_of(expected),
            })
        };
        self.expected(request)
            .into_iter()
            .find(differs)
            .map(|(name, _)| name)
    }

    fn expected(&self, request: &Request) -> Vec<(HeaderName, Value)> {
        let params = &request.params;
        let mut all = vec![
            (VERSION, request.version().into()),
            (METHOD, request.method.as_str().into()),
        ];
        if request.needs_authority() {
            let member = if request.method == "resources/read" {
                "uri"
            } else {
                "name"
            };
            all.extend(params.get::<String>(member).map(|name| (NAME, name.into())));
        }
        let marked = tool_of(request).and_then(|tool| self.lock().get(&tool).cloned());
        for (header, path) in marked.unwrap_or_default() {
            let argument = path.split_last().and_then(|(last, above)| {
                let arguments: Members = params.get("arguments")?;
                above
                    .iter()
                    .try_fold(arguments, |it, name| it.get(name))?
                    .get::<Value>(last)
            });
            let is_plain = |it: &Value| it.is_string() || it.is_number() || it.is_boolean();
            all.extend(argument.filter(is_plain).map(|value| (header, value)));
        }
        all
    }
}

fn tool_of(request: &Request) -> Option<String> {
    request
        .params
        .get("name")
        .filter(|_| request.method == McpCall::TOOL)
}

fn find_marked(schema: &Value, above: &[String], found: &mut Vec<Marked>) {
    for (name, property) in schema
        .get("properties")
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
    {
        let path = [above, std::slice::from_ref(name)].concat();
        find_marked(property, &path, found);
        let suffix = property.get("x-mcp-header").and_then(Value::as_str);
        found.extend(suffix.and_then(|it| Some((format!("mcp-param-{it}").parse().ok()?, path))));
    }
}

fn text_of(value: &Value) -> String {
    match (value.as_str(), value.as_f64()) {
        (Some(text), _) => text.into(),
        (_, Some(number)) => number.to_string(),
        _ => value.to_string(),
    }
}

fn unwrapped(text: &str) -> Option<&str> {
    text.strip_prefix(WRAPPER.0)?.strip_suffix(WRAPPER.1)
}

fn encode(text: &str) -> Option<HeaderValue> {
    let is_plain = text
        .bytes()
        .all(|byte| byte == b' ' || byte.is_ascii_graphic());
    match is_plain && !text.is_empty() && text == text.trim() && unwrapped(text).is_none() {
        true => text.parse().ok(),
        false => [WRAPPER.0, &STANDARD.encode(text), WRAPPER.1]
            .concat()
            .parse()
            .ok(),
    }
}

fn decode(value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?.trim();
    unwrapped(text).map_or(Some(text.into()), |it| {
        String::from_utf8(STANDARD.decode(it).ok()?).ok()
    })
}
