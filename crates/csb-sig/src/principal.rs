use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use csb_envelope::{Did, Digest, Quoted, Timestamp};
use serde::{Deserialize, Serialize};

use crate::document::Method;
use crate::{Caps, DidDocument, Policy, PublicKey};

/// All that a [`Directory`](crate::Directory) knows of one principal.
///
/// Keys are never forgotten. That keeps a revoked key dead under any later document or `kid`,
/// stops a second pinning from lengthening a key's life, and lets old signatures be audited.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Principal {
    pub(crate) did: Did,
    pub(crate) caps: Caps,
    /// The date of the current document: when it was pinned or endorsed.
    pub(crate) as_of: Timestamp,
    pub(crate) endorsement: Option<Endorsement>,
    pub(crate) keys: Vec<KeyRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Endorsement {
    pub(crate) token: String,
    pub(crate) by: KeyRef,
}

impl Principal {
    pub(crate) fn unknown(did: Did) -> Self {
        Self {
            did,
            caps: Caps::default(),
            as_of: Timestamp::default(),
            endorsement: None,
            keys: Vec::new(),
        }
    }

    /// Who it is.
    pub fn did(&self) -> &Did {
        &self.did
    }

    /// The limits in its document.
    pub fn caps(&self) -> &Caps {
        &self.caps
    }

    /// The Origin that signed its document, or `None` if the operator pinned it.
    pub fn endorsed_by(&self) -> Option<&Did> {
        self.endorsement
            .as_ref()
            .map(|endorsement| endorsement.by.owner())
    }

    /// Every key that it has had, oldest first.
    pub fn keys(&self) -> &[KeyRecord] {
        &self.keys
    }

    /// Its document as it stands: the listed keys, newest first, with their dates.
    pub fn document(&self) -> DidDocument {
        let methods = self
            .keys
            .iter()
            .rev()
            .filter(|record| record.listed)
            .map(|record| Method {
                kid: record.kid.to_string(),
                key: record.key,
                created_at: Some(record.since),
                expires_at: Some(record.ends_at()),
                revoked_at: record.revoked_at,
            });
        DidDocument {
            did: self.did.clone(),
            methods: methods.collect(),
            caps: self.caps.clone(),
        }
    }

    /// The statements that bring a peer up to date, in the order to import them: its endorsed
    /// document, and each announcement whose old key a peer could still accept.
    #[doc(hidden)]
    pub fn introductions(&self, now: Timestamp) -> impl Iterator<Item = &str> {
        let endorsement = self
            .endorsement
            .iter()
            .map(|endorsement| endorsement.token.as_str());
        let current = self.keys.iter().filter(move |old| now < old.expires_at);
        endorsement
            .chain(current.filter_map(|old| Some(old.rotation.as_ref()?.announcement.as_str())))
    }

    /// The revocations of those keys that a peer could still accept.
    #[doc(hidden)]
    pub fn revocations(&self, now: Timestamp) -> impl Iterator<Item = &str> {
        let current = self.keys.iter().filter(move |key| now < key.expires_at);
        current.filter_map(|key| key.revocation.as_deref())
    }

    pub(crate) fn listed(&self, kid: &str) -> Option<&KeyRecord> {
        self.keys
            .iter()
            .find(|record| record.listed && *record.kid == *kid)
    }

    /// Whether `record`'s key, or one that it was rotated to, is listed.
    pub(crate) fn descends_to_listed(&self, record: &KeyRecord) -> bool {
        let records = |key: Digest| self.keys.iter().filter(move |any| any.thumbprint == key);
        let successor = |key: &Digest| Some(records(*key).next()?.rotation.as_ref()?.successor);
        std::iter::successors(Some(record.thumbprint), successor)
            .take(self.keys.len())
            .any(|key| records(key).any(|record| record.listed))
    }

    /// Dates an act of the operator, so that the endorsement which it replaces stays replaced,
    /// even if that is dated ahead or the clock has gone back.
    pub(crate) fn overrule(&mut self, now: Timestamp) {
        let past = Duration::from_millis(self.endorsement.take().is_some().into());
        self.as_of = now.max(self.as_of + past);
    }

    /// Lists the keys of `document`, dated `as_of`, and no others, and takes its caps.
    pub(crate) fn adopt(&mut self, document: &DidDocument, as_of: Timestamp, policy: &Policy) {
        self.keys
            .iter_mut()
            .for_each(|record| record.listed = false);
        for method in document.methods.iter().rev() {
            self.list(method, as_of, policy);
        }
        self.caps = document.caps.clone();
    }

    /// Adopts an endorsed `document`, and keeps the rotations that it is too old to know of.
    pub(crate) fn adopt_endorsed(
        &mut self,
        document: &DidDocument,
        as_of: Timestamp,
        policy: &Policy,
    ) {
        let announced: Vec<Digest> = self
            .keys
            .iter()
            .filter(|record| record.listed && record.since >= as_of)
            .map(|record| record.thumbprint)
            .collect();
        self.adopt(document, as_of, policy);
        let mut successors = Vec::new();
        for record in &mut self.keys {
            let kept =
                successors.contains(&record.thumbprint) && announced.contains(&record.thumbprint);
            record.listed |= kept
                && document
                    .methods
                    .iter()
                    .all(|method| *method.kid != *record.kid);
            if record.listed {
                successors.extend(record.rotation.as_ref().map(|rotation| rotation.successor));
            }
        }
        self.as_of = as_of;
    }

    /// Lists a key. What is known of it under any `kid` carries over, and its life can only shorten.
    pub(crate) fn list(&mut self, method: &Method, as_of: Timestamp, policy: &Policy) {
        let since = method
            .created_at
            .map_or(as_of, |created_at| created_at.min(as_of));
        let expires_at = method
            .expires_at
            .unwrap_or(Timestamp::MAX)
            .min(since + policy.key_lifetime);
        let same_key = |record: &&KeyRecord| record.key == method.key;
        if !self
            .keys
            .iter()
            .filter(same_key)
            .any(|record| *record.kid == *method.kid)
        {
            let known = self.keys.iter().find(same_key).cloned();
            self.keys.push(KeyRecord {
                kid: method.kid.as_str().into(),
                listed: false,
                ..known.unwrap_or_else(|| KeyRecord::new(method.key, since))
            });
        }
        for record in self
            .keys
            .iter_mut()
            .filter(|record| record.key == method.key)
        {
            record.listed |= *record.kid == *method.kid;
            record.expires_at = record.expires_at.min(expires_at);
            record.revoked_at = record.revoked_at.or(method.revoked_at);
        }
    }
}

/// One key of a [`Principal`], and its place in the lifecycle of §6.4.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRecord {
    pub(crate) kid: Arc<str>,
    pub(crate) key: PublicKey,
    pub(crate) thumbprint: Digest,
    /// Whether the current document, or an announcement since, has it.
    pub(crate) listed: bool,
    pub(crate) since: Timestamp,
    pub(crate) expires_at: Timestamp,
    pub(crate) rotation: Option<Rotation>,
    pub(crate) revoked_at: Option<Timestamp>,
    /// The statement that revoked it, unless a document did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) revocation: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rotation {
    pub(crate) successor: Digest,
    pub(crate) ends_at: Timestamp,
    pub(crate) announcement: String,
}

impl KeyRecord {
    pub(crate) fn new(key: PublicKey, since: Timestamp) -> Self {
        Self {
            kid: "".into(),
            key,
            thumbprint: key.thumbprint(),
            listed: false,
            since,
            expires_at: Timestamp::MAX,
            rotation: None,
            revoked_at: None,
            revocation: None,
        }
    }

    /// Its name in the document.
    pub fn kid(&self) -> &str {
        &self.kid
    }

    /// The key itself.
    pub fn public_key(&self) -> &PublicKey {
        &self.key
    }

    /// When its life began.
    pub fn since(&self) -> Timestamp {
        self.since
    }

    /// When it stops working, by age or by rotation.
    pub fn ends_at(&self) -> Timestamp {
        let rotated = self.rotation.as_ref().map(|rotation| rotation.ends_at);
        rotated.unwrap_or(Timestamp::MAX).min(self.expires_at)
    }

    /// When it was revoked.
    pub fn revoked_at(&self) -> Option<Timestamp> {
        self.revoked_at
    }

    /// Where it stands at `now`.
    pub fn state(&self, now: Timestamp, policy: &Policy) -> KeyState {
        if self.revoked_at.is_some() {
            KeyState::Revoked
        } else if !self.listed {
            KeyState::Withdrawn
        } else if now >= self.ends_at() {
            KeyState::Expired
        } else if self.rotation.is_some() {
            KeyState::Overlap
        } else if now + policy.key_grace >= self.ends_at() {
            KeyState::Grace
        } else {
            KeyState::Active
        }
    }

    /// A reference to this key as `owner`'s.
    pub fn reference(&self, owner: &Did) -> KeyRef {
        KeyRef {
            owner: owner.clone(),
            kid: self.kid.clone(),
            thumbprint: self.thumbprint,
        }
    }
}

/// Where a key stands in its lifecycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum KeyState {
    /// In use.
    Active,
    /// In use, and due to be rotated.
    Grace,
    /// Rotated out, and still accepted until the overlap ends.
    Overlap,
    /// Ended by age or rotation.
    Expired,
    /// No longer in the principal's document.
    Withdrawn,
    /// Revoked for good.
    Revoked,
}

impl KeyState {
    /// Whether signatures by a key in this state count.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Active | Self::Grace | Self::Overlap)
    }
}

/// The key behind a verified signature, kept so that its standing can be checked again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KeyRef {
    owner: Did,
    kid: Arc<str>,
    thumbprint: Digest,
}

impl KeyRef {
    /// Whose key it is.
    pub fn owner(&self) -> &Did {
        &self.owner
    }

    /// Its name in the owner's document.
    pub fn kid(&self) -> &str {
        &self.kid
    }

    /// SHA-256 of the key.
    pub fn thumbprint(&self) -> Digest {
        self.thumbprint
    }
}

impl fmt::Display for KeyRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key {} of {}", Quoted::new(&self.kid), self.owner)
    }
}
