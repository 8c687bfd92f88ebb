use serde::Serialize;

use crate::json::{self, Lazy, Object, Raw, Value};
use crate::{Level, Refusal, Scopes, Timestamp};

/// The authority object of a message (DEL-002): v0.8's plain fields, and the signed tokens.
///
/// Nothing here has been verified, and the plain fields are never trusted. Members that this
/// type does not know are kept.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Authority {
    whole: Lazy<Object>,
    /// The other known members, whose types have been checked.
    #[serde(skip)]
    known: Object,
    #[serde(skip)]
    grants: Texts,
    #[serde(skip)]
    documents: Texts,
}

impl Authority {
    /// An authority object that carries `grants`, root first, and the invocation `token`.
    pub fn signed(grants: impl IntoIterator<Item = impl Into<String>>, token: &str) -> Self {
        Self::default()
            .with_tokens("grants", |own| &mut own.grants, grants)
            .with("token", token)
    }

    /// A v0.8 header, which proves nothing.
    pub fn plain(delegated_by: &str, scopes: &Scopes, level: Level, issued_at: Timestamp) -> Self {
        let scopes: Value = scopes.iter().map(|scope| scope.as_str()).collect();
        Self::default()
            .with("delegated_by", delegated_by)
            .with("scope", scopes)
            .with("level", level.as_str())
            .with("issued_at", issued_at.as_millis())
    }

    /// Sets the plain `delegation_id`.
    #[must_use]
    pub fn with_delegation_id(self, id: &str) -> Self {
        self.with("delegation_id", id)
    }

    /// Sets the plain `expires_at`.
    #[must_use]
    pub fn with_expires_at(self, expires_at: Timestamp) -> Self {
        self.with("expires_at", expires_at.as_millis())
    }

    /// Sends along endorsed documents and key announcements that the executor may not have yet.
    #[must_use]
    pub fn with_documents(self, documents: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with_tokens("documents", |own| &mut own.documents, documents)
    }

    fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        self.known.insert(name.into(), value.clone());
        self.with_member(name, value)
    }

    fn with_tokens(
        mut self,
        name: &str,
        field: fn(&mut Self) -> &mut Texts,
        tokens: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let mut texts = Texts::default();
        for token in tokens {
            texts.push(&token.into());
        }
        if texts.ends.is_empty() {
            return self;
        }
        let list = texts.iter().collect();
        *field(&mut self) = texts;
        self.with_member(name, list)
    }

    fn with_member(mut self, name: &str, value: Value) -> Self {
        let mut whole = self.whole.into_inner();
        whole.insert(name.into(), value);
        self.whole = Lazy::of(whole);
        self
    }

    /// Checks the type of each known member, so that the accessors need not.
    pub(crate) fn read(object: Raw<'_>) -> Result<Self, Refusal> {
        #[rustfmt::skip]
        let [delegated_by, id, token, issued_at, expires_at, grants, documents, scope, level] =
            object.object()?.pick([
                "delegated_by", "delegation_id", "token", "issued_at", "expires_at", "grants",
                "documents", "scope", "level",
            ]);
        let text = |raw: Raw<'_>| raw.text().map(Value::from);
        let millis = |raw: Raw<'_>| checked(raw.shallow(), json::millis);
        let values = [
            (delegated_by, delegated_by.optional(text)?),
            (id, id.optional(text)?),
            (token, token.optional(text)?),
            (issued_at, issued_at.optional(millis)?),
            (expires_at, expires_at.optional(millis)?),
            (scope, scope.optional(read_scopes)?),
            (level, level.optional(read_level)?),
        ];
        let mut known = Object::new();
        for (member, value) in values {
            known.extend(value.map(|value| (member.name.into(), value)));
        }
        Ok(Self {
            known,
            grants: grants.optional(Texts::read)?.unwrap_or_default(),
            documents: documents.optional(Texts::read)?.unwrap_or_default(),
            whole: Lazy::new(object),
        })
    }

    /// The invocation, in compact form.
    pub fn token(&self) -> Option<&str> {
        self.known.get("token")?.as_str()
    }

    /// The grants in compact form, root first.
    pub fn grants(&self) -> impl Iterator<Item = &str> {
        self.grants.iter()
    }

    /// The endorsed documents and key announcements that travel with the message.
    pub fn documents(&self) -> impl Iterator<Item = &str> {
        self.documents.iter()
    }

    /// The plain `delegated_by`.
    pub fn delegated_by(&self) -> Option<&str> {
        self.known.get("delegated_by")?.as_str()
    }

    /// The plain `delegation_id`.
    pub fn delegation_id(&self) -> Option<&str> {
        self.known.get("delegation_id")?.as_str()
    }

    /// The plain `scope`.
    pub fn scopes(&self) -> Option<Scopes> {
        json::scopes(self.known.get("scope")?).ok()
    }

    /// The plain `level`.
    pub fn level(&self) -> Option<Level> {
        json::parsed(self.known.get("level")?).ok()
    }

    /// The plain `issued_at`.
    pub fn issued_at(&self) -> Option<Timestamp> {
        json::millis(self.known.get("issued_at")?).ok()
    }

    /// The plain `expires_at`.
    pub fn expires_at(&self) -> Option<Timestamp> {
        json::millis(self.known.get("expires_at")?).ok()
    }

    /// Every member, known or not. The first call builds them, as for
    /// [`Part::as_data`](crate::Part::as_data).
    pub fn as_json(&self) -> &Object {
        self.whole.get()
    }
}

impl PartialEq for Authority {
    fn eq(&self, other: &Self) -> bool {
        self.whole == other.whole
    }
}

impl Eq for Authority {}

fn checked<T>(value: Value, check: fn(&Value) -> Result<T, Refusal>) -> Result<Value, Refusal> {
    check(&value)?;
    Ok(value)
}

fn read_level(level: Raw<'_>) -> Result<Value, Refusal> {
    checked(level.shallow(), json::parsed::<Level>)
}

/// Reads no further than it takes to see that the list is too long.
fn read_scopes(list: Raw<'_>) -> Result<Value, Refusal> {
    let items = list.array()?.items().take(Scopes::MAX + 1);
    checked(items.map(Raw::shallow).collect(), json::scopes)
}

/// Strings laid end to end, so that a long list of short ones takes little more than its text.
#[derive(Clone, Debug, Default)]
struct Texts {
    joined: String,
    ends: Vec<usize>,
}

impl Texts {
    fn read(list: Raw<'_>) -> Result<Self, Refusal> {
        let items = list.array()?.items();
        let mut texts = Self {
            joined: String::with_capacity(list.source().len()),
            ends: Vec::with_capacity(items.clone().count()),
        };
        for (item, position) in items.zip(1..) {
            let text = item.text();
            texts.push(&text.map_err(|refusal| refusal.within(format_args!("item {position}")))?);
        }
        Ok(texts)
    }

    fn push(&mut self, text: &str) {
        self.joined.push_str(text);
        self.ends.push(self.joined.len());
    }

    fn iter(&self) -> impl Iterator<Item = &str> {
        let spans = [0].iter().chain(&self.ends).zip(&self.ends);
        spans.filter_map(|(&start, &end)| self.joined.get(start..end))
    }
}
