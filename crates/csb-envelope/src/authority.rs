use serde::Serialize;

use crate::json::{self, Members, Object, Value};
use crate::{Level, Refusal, Scopes, Timestamp};

/// The authority object of a message (DEL-002): v0.8's plain fields, and the signed tokens.
///
/// Nothing here has been verified, and the plain fields are never trusted. Members that this
/// type does not know are kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Authority(Object);

impl Authority {
    /// An authority object that carries `grants`, root first, and the invocation `token`.
    pub fn signed(grants: impl IntoIterator<Item = impl Into<String>>, token: &str) -> Self {
        Self::default()
            .with_list("grants", grants)
            .with("token", token)
    }

    /// A v0.8 header, which proves nothing.
    pub fn plain(delegated_by: &str, scopes: &Scopes, level: Level, issued_at: Timestamp) -> Self {
        Self::default()
            .with("delegated_by", delegated_by)
            .with_list("scope", scopes.iter().map(|scope| scope.as_str()))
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
        self.with_list("documents", documents)
    }

    fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.insert(name.into(), value.into());
        self
    }

    fn with_list(self, name: &str, items: impl IntoIterator<Item = impl Into<String>>) -> Self {
        match items.into_iter().map(Into::into).collect::<Vec<String>>() {
            items if items.is_empty() => self,
            items => self.with(name, items),
        }
    }

    /// Checks the type of each known member, so that the accessors need not.
    pub(crate) fn from_json(value: &Value) -> Result<Self, Refusal> {
        let object = json::object(value)?;
        let members = Members::of(object);
        for name in ["delegated_by", "delegation_id", "token"] {
            members.optional(name, json::text)?;
        }
        for name in ["issued_at", "expires_at"] {
            members.optional(name, json::millis)?;
        }
        for name in ["grants", "documents"] {
            members.optional(name, |tokens| json::list(tokens, json::text))?;
        }
        members.optional("scope", json::scopes)?;
        members.optional("level", json::parsed::<Level>)?;
        Ok(Self(object.clone()))
    }

    /// The invocation, in compact form.
    pub fn token(&self) -> Option<&str> {
        self.0.get("token")?.as_str()
    }

    /// The grants in compact form, root first.
    pub fn grants(&self) -> impl Iterator<Item = &str> {
        self.texts("grants")
    }

    /// The endorsed documents and key announcements that travel with the message.
    pub fn documents(&self) -> impl Iterator<Item = &str> {
        self.texts("documents")
    }

    /// The plain `delegated_by`.
    pub fn delegated_by(&self) -> Option<&str> {
        self.0.get("delegated_by")?.as_str()
    }

    /// The plain `delegation_id`.
    pub fn delegation_id(&self) -> Option<&str> {
        self.0.get("delegation_id")?.as_str()
    }

    /// The plain `scope`.
    pub fn scopes(&self) -> Option<Scopes> {
        json::scopes(self.0.get("scope")?).ok()
    }

    /// The plain `level`.
    pub fn level(&self) -> Option<Level> {
        json::parsed(self.0.get("level")?).ok()
    }

    /// The plain `issued_at`.
    pub fn issued_at(&self) -> Option<Timestamp> {
        json::millis(self.0.get("issued_at")?).ok()
    }

    /// The plain `expires_at`.
    pub fn expires_at(&self) -> Option<Timestamp> {
        json::millis(self.0.get("expires_at")?).ok()
    }

    /// Every member, known or not.
    pub fn as_json(&self) -> &Object {
        &self.0
    }

    fn texts(&self, name: &str) -> impl Iterator<Item = &str> {
        let items = self.0.get(name).and_then(Value::as_array);
        items.into_iter().flatten().filter_map(Value::as_str)
    }
}
