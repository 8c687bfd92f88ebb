use std::fmt;
use std::str::FromStr;

use csb_envelope::json::{self, Members, Object, Value};
use csb_envelope::{Code, Did, Level, Limits, Quoted, Refusal, Timestamp, typed};
use serde_json::json;

use crate::{Caps, PublicKey, pasted};

const LIMITS: Limits = Limits::new(
    &[
        "delegation",
        "delegate",
        "caps",
        "limits",
        "constraints",
        "restrictions",
        "noDelegation",
        "canDelegate",
        "maxScope",
        "maxLevel",
        "boundToDomain",
        "scope",
        "level",
        "created",
        "created_at",
        "creationDate",
        "expires",
        "expires_at",
        "revoked",
        "revoked_at",
    ],
    "Write caps in the document's `delegation` block, and a key's dates on its verification method, \
     as `created_at`, `expires_at` and `revoked_at`.",
);

/// A principal's DID document (§6.5): its signing keys, and optional [`Caps`].
///
/// It keeps only what CSB uses. Methods that are not in `assertionMethod` are passed over, unless
/// they are marked revoked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DidDocument {
    pub(crate) did: Did,
    pub(crate) methods: Vec<Method>,
    pub(crate) caps: Caps,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Method {
    pub(crate) kid: String,
    pub(crate) key: PublicKey,
    pub(crate) created_at: Option<Timestamp>,
    pub(crate) expires_at: Option<Timestamp>,
    pub(crate) revoked_at: Option<Timestamp>,
}

impl DidDocument {
    const MAX_METHODS: usize = 256;

    /// A document with one key and no dates.
    pub fn new(did: Did, kid: &str, key: PublicKey) -> Self {
        let method = Method {
            kid: kid.into(),
            key,
            created_at: None,
            expires_at: None,
            revoked_at: None,
        };
        Self {
            did,
            methods: vec![method],
            caps: Caps::default(),
        }
    }

    /// Reads a document. One with no usable signing key is refused, and so is one with a cap or a
    /// date that is misspelt or misplaced.
    ///
    /// A person may have edited it, so spaces around a value, a level in capitals, and a flag or a
    /// number in quotes are all taken.
    pub fn from_json(document: &Object) -> Result<Self, Refusal> {
        let mut document = document.clone();
        for (name, value) in &mut document {
            tidy(name, value);
        }
        let read = Self::from_signed(&document)?;
        read.caps.check_spelling()?;

        Ok(read)
    }

    /// Reads an endorsed document. A mistyped scope in its caps allows nothing, so it passes.
    pub(crate) fn from_signed(document: &Object) -> Result<Self, Refusal> {
        let read = Self::from_stored(document)?;
        check_near_misses(document)?;
        Ok(read)
    }

    /// Reads a document that was accepted earlier, such as one in evidence, and passes over the
    /// members that [`from_json`](Self::from_json) would refuse as misspelt.
    pub fn from_stored(document: &Object) -> Result<Self, Refusal> {
        let members = Members::of(document);
        let did: Did = members.required("id", json::parsed)?;
        let listed = members.required("verificationMethod", json::array)?;
        let asserting = members.required("assertionMethod", json::array)?;
        if listed.len().max(asserting.len()) > Self::MAX_METHODS {
            return Err(Refusal::new(
                Code::TooLarge,
                format!("the document lists more than {} keys", Self::MAX_METHODS),
                "Remove the keys that have ended.",
            ));
        }

        let asserting: Vec<&str> = asserting
            .iter()
            .filter_map(|id| kid_of(id.as_str()?, &did))
            .collect();
        let mut methods: Vec<Method> = Vec::new();
        for (method, position) in listed.iter().zip(1_usize..) {
            let place =
                |refusal: Refusal| refusal.within(format_args!("verification method {position}"));
            let Some(method) = Method::read(method, &did, &asserting).map_err(place)? else {
                continue;
            };
            if methods.iter().any(|earlier| earlier.kid == method.kid) {
                return Err(place(Refusal::malformed(
                    format!("the id {} is used twice", Quoted::new(&method.kid)),
                    "Give each key an id of its own.",
                )));
            }
            methods.push(method);
        }
        if methods.is_empty() {
            return Err(Refusal::malformed(
                format!("the document of {did} has no key of its own in `assertionMethod`"),
                "List the signing key's id, <DID>#<kid>, in `assertionMethod`.",
            ));
        }
        let caps = members
            .optional("delegation", Caps::read)?
            .unwrap_or_default();
        Ok(Self { did, methods, caps })
    }

    /// Has each of its keys end at `time`, if not before.
    #[must_use]
    pub fn ending_at(mut self, time: Timestamp) -> Self {
        for method in &mut self.methods {
            method.expires_at = Some(method.expires_at.map_or(time, |own| own.min(time)));
        }
        self
    }

    /// Replaces the `delegation` block.
    #[must_use]
    pub fn with_caps(mut self, caps: Caps) -> Self {
        self.caps = caps;
        self
    }

    /// Whose document it is.
    pub fn did(&self) -> &Did {
        &self.did
    }

    /// The signing keys that are not marked revoked, each with its `kid`.
    pub fn keys(&self) -> impl Iterator<Item = (&str, &PublicKey)> {
        let usable = self
            .methods
            .iter()
            .filter(|method| method.revoked_at.is_none());
        usable.map(|method| (method.kid.as_str(), &method.key))
    }

    /// The `delegation` block.
    pub fn caps(&self) -> &Caps {
        &self.caps
    }

    /// The document as JSON.
    pub fn to_json(&self) -> Object {
        let signing: Value = self
            .keys()
            .map(|(kid, _)| format!("{}#{kid}", self.did))
            .collect();
        let methods = self
            .methods
            .iter()
            .map(|method| method.to_json(&self.did))
            .collect();
        let mut document = Object::from_iter([
            ("@context".into(), "https://www.w3.org/ns/did/v1".into()),
            ("id".into(), self.did.as_str().into()),
            ("verificationMethod".into(), methods),
            ("authentication".into(), signing.clone()),
            ("assertionMethod".into(), signing),
        ]);
        if self.caps != Caps::default() {
            document.insert("delegation".into(), json!(self.caps));
        }
        document
    }
}

impl Method {
    fn read(value: &Value, did: &Did, asserting: &[&str]) -> Result<Option<Self>, Refusal> {
        let members = Members::of(json::object(value)?);
        // Our own names count milliseconds. W3C's, for the same dates, are RFC 3339 text.
        let date = |ours, w3c| {
            let read = |value: &Value| {
                if value.is_string() {
                    json::parsed(value)
                } else {
                    json::millis(value)
                }
            };
            Ok::<_, Refusal>(
                members
                    .optional(ours, read)?
                    .into_iter()
                    .chain(members.optional(w3c, read)?)
                    .min(),
            )
        };
        let revoked_at = date("revoked_at", "revoked")?;
        let kid = kid_of(members.required("id", json::text)?, did);
        let Some(kid) = kid.filter(|kid| asserting.contains(kid) || revoked_at.is_some()) else {
            return Ok(None);
        };
        let key = match members.optional("publicKeyJwk", json::object)? {
            Some(jwk) if jwk.contains_key("d") => {
                return Err(Refusal::malformed(
                    "`publicKeyJwk` holds a private key",
                    "Treat that key as leaked. Make a new one, and publish only its `x`.",
                ));
            }
            // DID Core §5.2.1. Two readers could each take a different key.
            Some(_) if members.optional("publicKeyMultibase", Ok)?.is_some() => {
                return Err(Refusal::malformed(
                    "it has both `publicKeyJwk` and `publicKeyMultibase`",
                    "Give the key in one form.",
                ));
            }
            Some(jwk) => PublicKey::from_jwk(jwk)?,
            None => members.required("publicKeyMultibase", json::parsed)?,
        };
        Ok(Some(Self {
            kid: kid.into(),
            key,
            created_at: date("created_at", "created")?,
            expires_at: date("expires_at", "expires")?,
            revoked_at,
        }))
    }

    /// A key's life is never lengthened, so one that was pinned as ending in 1970 would be lost.
    fn check_not_in_seconds(&self) -> Result<(), Refusal> {
        let mut dates = self.created_at.into_iter().chain(self.expires_at);
        match dates.find(|date| (1_000_000_000..100_000_000_000).contains(&date.as_millis())) {
            None => Ok(()),
            Some(date) => Err(Refusal::malformed(
                format!(
                    "the key {} has the date {}, which looks like seconds",
                    Quoted::new(&self.kid),
                    date.as_millis()
                ),
                "Write `created_at` and `expires_at` in milliseconds, or as RFC 3339 text.",
            )),
        }
    }

    fn to_json(&self, did: &Did) -> Value {
        let mut method = Object::from_iter([
            ("id".into(), format!("{did}#{}", self.kid).into()),
            ("type".into(), "Ed25519VerificationKey2020".into()),
            ("controller".into(), did.as_str().into()),
            ("publicKeyMultibase".into(), self.key.to_string().into()),
        ]);
        for (name, date) in [
            ("created_at", self.created_at),
            ("expires_at", self.expires_at),
            ("revoked_at", self.revoked_at),
        ] {
            method.extend(date.map(|date| (name.into(), date.as_millis().into())));
        }
        method.into()
    }
}

/// Rewrites what can mean only one thing in `value`, which is or lies within the member `name`.
fn tidy(name: &str, value: &mut Value) {
    match value {
        Value::Object(members) => members.iter_mut().for_each(|(name, it)| tidy(name, it)),
        Value::Array(items) => items.iter_mut().for_each(|item| tidy(name, item)),
        Value::String(text) => {
            let text = text.trim().to_owned();
            let meant = match name {
                "canDelegate" => typed::flag(value).map(Value::from),
                "maxLevel" => Level::from_typed(&text).map(|level| level.as_str().into()),
                "created_at" | "expires_at" | "revoked_at" => {
                    typed::count::<u64>(value).map(Value::from)
                }
                _ => Ok(text.as_str().into()),
            };
            *value = meant.unwrap_or(text.into());
        }
        _ => {}
    }
}

fn check_near_misses(document: &Object) -> Result<(), Refusal> {
    // The last four are W3C's, and describe the document or a service rather than a key.
    const TOP: [&str; 6] = [
        "verificationMethod",
        "delegation",
        "@context",
        "created",
        "proof",
        "service",
    ];
    const DATES: [&str; 6] = [
        "created",
        "created_at",
        "expires",
        "expires_at",
        "revoked",
        "revoked_at",
    ];
    LIMITS.check(document, &TOP)?;
    Members::of(document).required("verificationMethod", |methods| {
        json::list(methods, |method| {
            LIMITS.check(json::object(method)?, &DATES)
        })
        .map(drop)
    })
}

/// The fragment of a method's id, if the id is relative or belongs to `did`.
fn kid_of<'a>(id: &'a str, did: &Did) -> Option<&'a str> {
    let (owner, kid) = id.split_once('#')?;
    let is_own = owner.is_empty() || owner.parse::<Did>().as_ref() == Ok(did);
    (is_own && !kid.is_empty()).then_some(kid)
}

/// Reads the JSON as a person may have [pasted](pasted::content) it, and refuses a key's date in seconds.
impl FromStr for DidDocument {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let text = pasted::content(text);
        pasted::check_not_delegation_message(text.as_bytes())?;
        let read = Self::from_json(&json::parse_object(text.as_bytes())?)?;
        read.methods
            .iter()
            .try_for_each(Method::check_not_in_seconds)?;
        Ok(read)
    }
}

/// Writes the document as JSON, indented under `{:#}`.
impl fmt::Display for DidDocument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Value::from(self.to_json()).fmt(f)
    }
}
