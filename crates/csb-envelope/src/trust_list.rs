//! What v0.8 agents keep on disk (DEL-003). None of it is signed in a way that proves anything.

use std::collections::HashSet;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::json::{self, Members, Object, Value};
use crate::{Level, Limits, Refusal, Scopes, Timestamp, typed};

const LIMITS: Limits = Limits::new(
    &[
        "expires",
        "expiresAt",
        "revoked",
        "revokedAt",
        "maxUses",
        "constraints",
    ],
    "Give an entry's end as its `expiresAt`, in milliseconds, and remove an entry that has ended.",
);

/// The entries of a v0.8 `identity.json`, `delegations.json` or certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrustList {
    entries: Vec<LocalEntry>,
    damaged: Vec<Refusal>,
}

impl TrustList {
    /// Whether `file` has the shape of one of the three, for a caller that takes several kinds of file.
    pub fn recognises(file: &Object) -> bool {
        ["trusts", "delegations"]
            .iter()
            .any(|name| file.contains_key(*name))
            || file
                .get("delegation")
                .is_some_and(|inner| inner.get("grantee").is_some())
    }

    /// Reads any of the three. A damaged entry is set aside and gives no authority.
    pub fn from_json(file: &Object) -> Result<Self, Refusal> {
        let members = Members::of(file);
        let trusts = members.optional("trusts", json::array)?;
        let delegations = members.optional("delegations", json::array)?;
        // An identity file's other objects, such as its credentials, have dates of their own.
        let nested = file.iter().filter(|(_, value)| value.is_object());
        let mut known: Vec<&str> = nested.map(|(name, _)| name.as_str()).collect();
        known.extend(["trusts", "delegations"]);
        LIMITS.check(file, &known)?;
        let mut list = Self {
            entries: Vec::new(),
            damaged: Vec::new(),
        };
        if trusts.is_none() && delegations.is_none() {
            list.entries.push(Certificate::from_json(file)?.entry);
        }
        for (item, position) in trusts
            .into_iter()
            .chain(delegations)
            .flatten()
            .zip(1_usize..)
        {
            match LocalEntry::from_json(item) {
                Ok(entry) => list.entries.push(entry),
                Err(refusal) => list
                    .damaged
                    .push(match item.get("id").and_then(Value::as_str) {
                        Some(id) => refusal.within(format_args!(
                            "entry {position} ({})",
                            crate::Quoted::new(id)
                        )),
                        None => refusal.within(format_args!("entry {position}")),
                    }),
            }
        }
        Ok(list)
    }

    /// The entries that could be read.
    pub fn entries(&self) -> &[LocalEntry] {
        &self.entries
    }

    /// What is wrong with each of the others, by position and id.
    pub fn damaged(&self) -> &[Refusal] {
        &self.damaged
    }

    /// Adds the entries to those that an executor has `kept`. A new entry replaces those with
    /// its id or, where it has none, those of its grantee that have none.
    pub fn merge_into(&self, kept: &mut Vec<LocalEntry>) {
        let replaced: HashSet<_> = self.entries.iter().map(LocalEntry::key).collect();
        kept.retain(|old| !replaced.contains(&old.key()));
        kept.extend_from_slice(&self.entries);
    }
}

impl FromStr for TrustList {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        Self::from_json(&typed::file(text)?)
    }
}

/// One line of an executor's own trust list. It counts only there, and cannot be passed on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalEntry {
    id: Option<String>,
    grantor: Option<String>,
    grantee: String,
    scope: Scopes,
    level: Level,
    granted_at: Option<Timestamp>,
    expires_at: Option<Timestamp>,
}

impl LocalEntry {
    fn from_json(value: &Value) -> Result<Self, Refusal> {
        let entry = json::object(value)?;
        LIMITS.check(entry, &["expiresAt", "expires_at", "revocable"])?;
        check_active(entry)?;
        let members = Members::of(entry);
        // The lists spell times in camelCase and certificates in snake_case. The earlier one holds.
        let time = |names: [&str; 2]| {
            let [a, b] = names.map(|name| members.optional(name, typed::timestamp));
            Ok::<_, Refusal>(a?.into_iter().chain(b?).min())
        };
        let grantee = match members.optional("agent", typed::name)? {
            Some(agent) => agent,
            None => members.required("grantee", typed::name)?,
        };
        Ok(Self {
            id: members.optional("id", typed::name)?.map(Into::into),
            grantor: members.optional("grantor", typed::name)?.map(Into::into),
            grantee: grantee.into(),
            scope: members.required("scope", |list| Scopes::new(json::list(list, typed::name)?))?,
            level: members.required("level", |level| Level::from_typed(json::text(level)?))?,
            granted_at: time(["grantedAt", "granted_at"])?,
            expires_at: time(["expiresAt", "expires_at"])?,
        })
    }

    /// The delegation's id. `identity.json` has none.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// The name of who granted it. `identity.json` has none.
    pub fn grantor(&self) -> Option<&str> {
        self.grantor.as_deref()
    }

    /// The name of who holds it.
    pub fn grantee(&self) -> &str {
        &self.grantee
    }

    /// What it covers.
    pub fn scopes(&self) -> &Scopes {
        &self.scope
    }

    /// The highest level that it gives.
    pub fn level(&self) -> Level {
        self.level
    }

    /// When it was granted.
    pub fn granted_at(&self) -> Option<Timestamp> {
        self.granted_at
    }

    /// When it ends, if ever.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.expires_at
    }

    /// Refuses an entry that has ended by `now`.
    pub fn check_unexpired(&self, now: Timestamp) -> Result<(), Refusal> {
        now.check_before(self.expires_at.unwrap_or(Timestamp::MAX), "the local entry")
    }

    /// What an entry has in common with the one that it replaces.
    fn key(&self) -> (Option<&str>, Option<&str>) {
        // A stored entry may have space around a name.
        let id = self.id().map(str::trim);
        (id, id.is_none().then(|| self.grantee.trim()))
    }
}

/// v0.8 has no such members, so someone who adds one by hand means to end the entry.
fn check_active(entry: &Object) -> Result<(), Refusal> {
    let is_off = |name: &&str| {
        let value = entry.get(*name).filter(|value| !value.is_null());
        value.is_some_and(|value| *value != true && *value != "active")
    };
    match ["status", "active", "enabled"].into_iter().find(is_off) {
        Some(name) => Err(Refusal::malformed(
            format!("its `{name}` says that it is not in force"),
            "Remove the entry if it has ended, or else that member.",
        )),
        None => Ok(()),
    }
}

/// A v0.8 certificate, `{"delegation": {…}}`, which serialises with every member that it came with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Certificate {
    file: Object,
    #[serde(skip)]
    entry: LocalEntry,
}

impl Certificate {
    /// Reads a certificate. Its `sha256:` signature proves nothing, so it is kept and not checked.
    pub fn from_json(file: &Object) -> Result<Self, Refusal> {
        let entry = Members::of(file).required("delegation", |inner| {
            let members = Members::of(json::object(inner)?);
            members.required("id", json::name)?;
            members.required("grantor", json::name)?;
            members.optional("revocable", typed::flag)?;
            LocalEntry::from_json(inner)
        })?;
        Ok(Self {
            file: file.clone(),
            entry,
        })
    }

    /// What it says.
    pub fn entry(&self) -> &LocalEntry {
        &self.entry
    }

    /// Its `revocable` member, true if absent. An operator can remove a local entry either way.
    pub fn is_revocable(&self) -> bool {
        let flag = self
            .file
            .get("delegation")
            .and_then(|inner| inner.get("revocable"));
        flag.and_then(|flag| typed::flag(flag).ok()).unwrap_or(true)
    }
}
