use std::borrow::Cow;
use std::sync::Arc;

use serde::Serialize;

use crate::json::{self, Lazy, Object, Raw, Span, Value};
use crate::{CrossDomain, Level, Refusal, Scopes, Timestamp};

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

    pub(crate) fn with_cross_domain(self, block: Option<&CrossDomain>) -> Self {
        block.into_iter().fold(self, |own, block| {
            own.with_member("cross_domain", block.as_json().clone())
        })
    }

    fn with_tokens(
        mut self,
        name: &str,
        field: fn(&mut Self) -> &mut Texts,
        tokens: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let texts = Texts::of(tokens.into_iter().map(Into::<String>::into));
        if texts.spans.is_empty() {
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

    /// Reads `object`, whose text `whole` has.
    pub(crate) fn read(object: Raw<'_>, whole: Lazy<Object>) -> Result<Self, Refusal> {
        #[rustfmt::skip]
        let [delegated_by, id, token, issued_at, expires_at, grants, documents, scope, level] =
            object.object()?.pick([
                "delegated_by", "delegation_id", "token", "issued_at", "expires_at", "grants",
                "documents", "scope", "level",
            ]);
        let text = |raw: Raw<'_>| raw.text().map(Box::from);
        let texts = |list| Texts::read(list, object, &whole);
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
            grants: grants.optional(texts)?.unwrap_or_default(),
            documents: documents.optional(texts)?.unwrap_or_default(),
            whole,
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

/// The strings of a list, each as its place in one text. So a long list of short ones takes little
/// more than its JSON, and tokens, which have no escapes, are not copied out of their request.
#[derive(Clone, Debug, Default)]
struct Texts {
    text: Arc<str>,
    spans: Vec<Span>,
}

impl Texts {
    /// Reads `list`, which lies within `object`, whose text `whole` has.
    fn read(list: Raw<'_>, object: Raw<'_>, whole: &Lazy<Object>) -> Result<Self, Refusal> {
        let items = list.array()?.items();
        let mut spans = Vec::with_capacity(items.clone().count());
        for (item, position) in items.clone().zip(1..) {
            let text = item
                .text()
                .map_err(|it| it.within(format_args!("item {position}")))?;
            let quoted = whole.place_of(object, item);
            spans.extend(
                matches!(text, Cow::Borrowed(_))
                    .then(|| Span::new(quoted.start + 1..quoted.end - 1)),
            );
        }
        Ok(match spans.len() == items.clone().count() {
            true => Self {
                text: whole.shared().clone(),
                spans,
            },
            false => Self::of(items.filter_map(Raw::as_str)),
        })
    }

    fn of(texts: impl Iterator<Item = impl AsRef<str>>) -> Self {
        let mut joined = String::new();
        let spans = texts.map(|text| {
            let start = joined.len();
            joined.push_str(text.as_ref());
            Span::new(start..joined.len())
        });
        Self {
            spans: spans.collect(),
            text: joined.into(),
        }
    }

    fn iter(&self) -> impl Iterator<Item = &str> {
        self.spans.iter().map(|span| span.of(&self.text))
    }
}
