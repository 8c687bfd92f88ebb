//! Signs what an input asks for, whatever it says.
//!
//! An object with `"$by": NAME` becomes a token signed by that [key](crate::cast::named). Claims
//! that it leaves out get working defaults, `null` removes one, and `$header` changes the header.
//! A `trust_declaration` with `$by` gets its signature. `"$key:NAME"` and `"$document:NAME"` become
//! that public key and DID document, and any other `"$NAME"` what it was [bound](Mint::bind) to.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use csb_envelope::json::{self, Object};
use csb_envelope::{Digest, Envelope, Part, Timestamp};
use csb_sig::Identity;
use serde_json::{Value, json};

use crate::cast::{self, EXECUTOR, START};

pub struct Mint {
    pub now: Timestamp,
    /// Every token signed so far, by its text.
    signed: BTreeMap<String, Signed>,
    bound: BTreeMap<String, Value>,
    /// The latest grant in the value being filled: the next one's parent.
    grant: Option<(Digest, Value)>,
}

/// The truth about a token.
pub struct Signed {
    pub by: &'static Identity,
    pub claims: Value,
}

impl Default for Mint {
    fn default() -> Self {
        Self {
            now: START,
            signed: BTreeMap::new(),
            bound: BTreeMap::new(),
            grant: None,
        }
    }
}

impl Mint {
    /// `template` with its tokens signed and its names replaced.
    pub fn fill(&mut self, template: &Value) -> Value {
        self.grant = None;
        self.bind("parts", json!(message_hash(template)));
        self.expand(template)
    }

    /// The same, as the text of a token or file.
    pub fn text(&mut self, template: &Value) -> String {
        match self.fill(template) {
            Value::String(text) => text,
            other => other.to_string(),
        }
    }

    pub fn bind(&mut self, name: &str, value: Value) {
        self.bound.insert(format!("${name}"), value);
    }

    pub fn signed(&self, token: &str) -> Option<&Signed> {
        self.signed.get(token)
    }

    pub fn tokens(&self) -> impl Iterator<Item = (&String, &Signed)> {
        self.signed.iter()
    }

    fn expand(&mut self, template: &Value) -> Value {
        match template {
            Value::String(name) => self.lookup(name).unwrap_or_else(|| template.clone()),
            Value::Array(items) => items.iter().map(|item| self.expand(item)).collect(),
            Value::Object(members) => {
                let member = |(name, value): (&String, _)| (name.clone(), self.expand(value));
                let mut members: Object = members.iter().map(member).collect();
                match members
                    .remove("$by")
                    .and_then(|name| cast::named(name.as_str()?))
                {
                    Some(by) if members.contains_key("trusted_domains") => declare(by, members),
                    Some(by) => self.sign(by, members).into(),
                    None => members.into(),
                }
            }
            _ => template.clone(),
        }
    }

    fn lookup(&self, name: &str) -> Option<Value> {
        match name.split_once(':') {
            Some(("$key", name)) => Some(json!(cast::named(name)?.public_key())),
            Some(("$document", name)) => Some(cast::named(name)?.document().to_json().into()),
            _ => self.bound.get(name).cloned(),
        }
    }

    fn sign(&mut self, by: &'static Identity, mut written: Object) -> String {
        let header = json!({"alg": "EdDSA", "typ": "JWT", "kid": by.kid()});
        let header = merge(header, written.remove("$header").unwrap_or_default());
        let kind = written.get("csb_use").and_then(Value::as_str);
        let claims = merge(self.defaults(by, kind), written.into());
        let [header, payload] =
            [&header, &claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
        let signature = by.sign(format!("{header}.{payload}").as_bytes()).unwrap();
        let token = format!("{header}.{payload}.{}", URL_SAFE_NO_PAD.encode(signature));
        if claims["csb_use"] == "grant" {
            self.grant = Some((Digest::of(&token), claims.clone()));
        }
        self.signed.insert(token.clone(), Signed { by, claims });
        token
    }

    fn defaults(&self, by: &Identity, kind: Option<&str>) -> Value {
        let (now, serial) = (self.now.as_secs(), self.signed.len());
        let statement = json!({"iss": by.did(), "iat": now});
        let token = json!({
            "iss": by.did(), "sub": by.did(), "aud": EXECUTOR, "iat": now, "exp": now + 600,
            "nonce": format!("{serial:016}"), "scope": ["docs"], "level": "execute",
        });
        let (parent, above) = match &self.grant {
            Some((digest, claims)) => (Some(digest), claims),
            None => (
                None,
                &json!({"grantor": by.did(), "domain": by.did().domain()}),
            ),
        };
        match kind {
            // Nothing here changes between steps, so one template is always the same grant.
            Some("grant") => merge(
                token,
                json!({
                    "iat": START.as_secs(), "exp": START.as_secs() + 7200, "nonce": "0123456789abcdef",
                    "grantor": above["grantor"], "domain": above["domain"], "parent": parent,
                }),
            ),
            Some("invocation") => merge(
                token,
                json!({
                    "jti": serial.to_string(), "msg_hash": self.bound.get("$parts"),
                    "delegation_id": above["delegation_id"],
                }),
            ),
            Some(_) => statement,
            None => token,
        }
    }
}

fn merge(mut base: Value, changes: Value) -> Value {
    if let (Value::Object(base), Value::Object(changes)) = (&mut base, changes) {
        base.extend(changes);
        base.retain(|_, value| !value.is_null());
    }
    base
}

fn declare(by: &Identity, mut declaration: Object) -> Value {
    declaration.remove("signature");
    let value = STANDARD.encode(by.sign(&json::canonical(&declaration).unwrap()).unwrap());
    let signature = json!({"algorithm": "Ed25519", "value": value, "key_id": by.kid()});
    declaration.insert("signature".into(), signature);
    declaration.into()
}

fn message_hash(request: &Value) -> Option<Digest> {
    let message = request.get("params").unwrap_or(request).get("message")?;
    let content = merge(
        json!({}),
        json!({"parts": message["parts"], "text": message["text"]}),
    );
    let bare: Envelope = json!({"message": content}).to_string().parse().ok()?;
    Part::digest(bare.parts()).ok()
}
