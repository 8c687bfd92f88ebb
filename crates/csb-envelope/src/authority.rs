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
    known: Known,
    #[serde(skip)]
    grants: Texts,
    #[serde(skip)]
    documents: Texts,
}

#[derive(Clone, Debug, Default)]
struct Known {
    delegated_by: Option<Box<str>>,
    delegation_id: Option<Box<str>>,
    token: Option<Box<str>>,
    issued_at: Option<Timestamp>,
    expires_at: Option<Timestamp>,
    scopes: Option<Scopes>,
    level: Option<Level>,
}

impl Authority {
    /// An authority object that carries `grants`, root first, and the invocation `token`.
    pub fn signed(grants: impl IntoIterator<Item = impl Into<String>>, token: &str) -> Self {
        let mut signed = Self::default().with_tokens("grants", |own| &mut own.grants, grants);
        signed.known.token = Some(token.into());
        signed.with_member("token", token)
    }

    /// A v0.8 header, which proves nothing.
    pub fn plain(delegated_by: &str, scopes: &Scopes, level: Level, issued_at: Timestamp) -> Self {
        let known = Known {
            delegated_by: Some(delegated_by.into()),
            issued_at: Some(issued_at),
            scopes: Some(scopes.clone()),
            level: Some(level),
            ..Known::default()
        };
        let scopes: Value = scopes.iter().map(|scope| scope.as_str()).collect();
        Self {
            known,
            ..Self::default()
        }
        .with_member("delegated_by", delegated_by)
        .with_member("scope", scopes)
        .with_member("level", level.as_str())
        .with_member("issued_at", issued_at.as_millis())
    }

    /// Sets the plain `delegation_id`.
    #[must_use]
    pub fn with_delegation_id(mut self, id: &str) -> Self {
        self.known.delegation_id = Some(id.into());
        self.with_member("delegation_id", id)
    }

    /// Sets the plain `expires_at`.
    #[must_use]
    pub fn with_expires_at(mut self, expires_at: Timestamp) -> Self {
        self.known.expires_at = Some(expires_at);
        self.with_member("expires_at", expires_at.as_millis())
    }

    /// Sends along endorsed documents and key announcements that the executor may not have yet.
    #[must_use]
    pub fn with_documents(self, documents: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with_tokens("documents", |own| &mut own.documents, documents)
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
        let list: Value = texts.iter().collect();
        *field(&mut self) = texts;
        self.with_member(name, list)
    }

    fn with_member(mut self, name: &str, value: impl Into<Value>) -> Self {
        let mut whole = self.whole.into_inner();
        whole.insert(name.into(), value.into());
        self.whole = Lazy::of(whole);
        self
    }

    pub(crate) fn read(object: Raw<'_>) -> Result<Self, Refusal> {
        #[rustfmt::skip]
        let [delegated_by, id, token, issued_at, expires_at, grants, documents, scope, level] =
            object.object()?.pick([
                "delegated_by", "delegation_id", "token", "issued_at", "expires_at", "grants",
                "documents", "scope", "level",
            ]);
        let text = |raw: Raw<'_>| raw.text().map(Box::from);
        Ok(Self {
            known: Known {
                delegated_by: delegated_by.optional(text)?,
                delegation_id: id.optional(text)?,
                token: token.optional(text)?,
                issued_at: issued_at.optional(Raw::millis)?,
                expires_at: expires_at.optional(Raw::millis)?,
                scopes: scope.optional(read_scopes)?,
                level: level.optional(Raw::parsed)?,
            },
            grants: grants.optional(Texts::read)?.unwrap_or_default(),
            documents: documents.optional(Texts::read)?.unwrap_or_default(),
            whole: Lazy::new(object),
        })
    }

    /// The invocation, in compact form.
    pub fn token(&self) -> Option<&str> {
        self.known.token.as_deref()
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
        self.known.delegated_by.as_deref()
    }

    /// The plain `delegation_id`.
    pub fn delegation_id(&self) -> Option<&str> {
        self.known.delegation_id.as_deref()
    }

    /// The plain `scope`.
    pub fn scopes(&self) -> Option<Scopes> {
        self.known.scopes.clone()
    }

    /// The plain `level`.
    pub fn level(&self) -> Option<Level> {
        self.known.level
    }

    /// The plain `issued_at`.
    pub fn issued_at(&self) -> Option<Timestamp> {
        self.known.issued_at
    }

    /// The plain `expires_at`.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.known.expires_at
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

/// Reads no further than it takes to see that the list is too long.
fn read_scopes(list: Raw<'_>) -> Result<Scopes, Refusal> {
    let items = list.array()?.items().take(Scopes::MAX + 1);
    json::scopes(&items.map(Raw::shallow).collect())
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
