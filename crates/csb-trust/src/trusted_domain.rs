use csb_envelope::json::{self, Members, Value};
use csb_envelope::{Domain, Quoted, Refusal, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// §5.3.3's default for an entry that sets no limit of its own.
const DEFAULT_MAX_HOPS: u8 = 3;

/// One entry of a [`Declaration`](crate::Declaration): a domain, and how far it is trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrustedDomain {
    domain: Domain,
    trust_level: TrustLevel,
    table_id: Option<Box<str>>,
    max_hops: u8,
    expires_at: Timestamp,
    declared_at: Option<Timestamp>,
}

impl TrustedDomain {
    /// Direct trust in `domain` until `expires_at`, on paths of up to 3 hops.
    pub fn new(domain: Domain, expires_at: Timestamp) -> Self {
        Self {
            domain,
            trust_level: TrustLevel::Direct,
            table_id: None,
            max_hops: DEFAULT_MAX_HOPS,
            expires_at,
            declared_at: None,
        }
    }

    /// Sets the kind of trust.
    #[must_use]
    pub fn with_trust_level(mut self, level: TrustLevel) -> Self {
        self.trust_level = level;
        self
    }

    /// Names the mapping table for the domain. Without a name, its newest table counts.
    #[must_use]
    pub fn with_table_id(mut self, id: &str) -> Self {
        self.table_id = Some(id.into());
        self
    }

    /// Bounds paths that use this entry, counted from the declaring domain on. With 1, the domain
    /// is trusted, but none that it trusts.
    #[must_use]
    pub fn with_max_hops(mut self, hops: u8) -> Self {
        self.max_hops = hops;
        self
    }

    /// Says when an Origin chose these terms. A later declaration that only repeats them keeps
    /// this date, so that it undoes no withdrawal made since.
    #[must_use]
    pub fn with_declared_at(mut self, declared_at: Timestamp) -> Self {
        self.declared_at = Some(declared_at);
        self
    }

    /// The domain that is trusted.
    pub fn domain(&self) -> &Domain {
        &self.domain
    }

    /// The kind of trust.
    pub fn trust_level(&self) -> TrustLevel {
        self.trust_level
    }

    /// The mapping table's id, without `ref:`.
    pub fn table_id(&self) -> Option<&str> {
        self.table_id.as_deref()
    }

    /// The longest path from the declaring domain that may use this entry.
    pub fn max_hops(&self) -> u8 {
        self.max_hops
    }

    /// The first moment at which the entry no longer counts.
    pub fn expires_at(&self) -> Timestamp {
        self.expires_at
    }

    /// When an Origin chose these terms, if the entry says.
    pub fn declared_at(&self) -> Option<Timestamp> {
        self.declared_at
    }

    /// What both entries allow. Tables have no order, so the later entry's counts, or else `other`'s.
    pub(crate) fn narrowed_by(&self, other: &Self) -> Self {
        let is_later = self.declared_at > other.declared_at;
        let is_farther = other.trust_level.hops() > self.trust_level.hops();
        Self {
            domain: self.domain.clone(),
            trust_level: if is_farther { other } else { self }.trust_level,
            table_id: if is_later { self } else { other }.table_id.clone(),
            max_hops: self.max_hops.min(other.max_hops),
            expires_at: self.expires_at.min(other.expires_at),
            declared_at: self.declared_at.max(other.declared_at),
        }
    }

    /// Whether it takes away anything that `other` gives.
    pub(crate) fn narrows(&self, other: &Self) -> bool {
        self.trust_level.hops() > other.trust_level.hops()
            || self.max_hops < other.max_hops
            || self.expires_at < other.expires_at
            || self.table_id != other.table_id
    }

    pub(crate) fn has_terms_of(&self, other: &Self) -> bool {
        !self.narrows(other) && !other.narrows(self)
    }

    pub(crate) fn from_json(value: &Value) -> Result<Self, Refusal> {
        let members = Members::of(json::object(value)?);
        let max_hops = members.optional("max_delegation_hops", json::count)?;
        Ok(Self {
            domain: members.required("domain_id", json::parsed)?,
            trust_level: members.required("trust_level", json::parsed)?,
            table_id: members.optional("scope_mapping", table_id)?.map(Into::into),
            max_hops: max_hops.map_or(DEFAULT_MAX_HOPS, |hops| hops.try_into().unwrap_or(u8::MAX)),
            expires_at: members.required("expires_at", json::millis)?,
            // 0.1.0 stored any value here, so only a new import is refused for one of another type.
            declared_at: members
                .optional("declared_at", json::millis)
                .unwrap_or_default(),
        })
    }

    pub(crate) fn to_json(&self) -> Value {
        let mut entry = json!({
            "domain_id": self.domain,
            "trust_level": self.trust_level.as_str(),
            "max_delegation_hops": self.max_hops,
            "expires_at": self.expires_at,
        });
        if let (Some(id), Some(members)) = (&self.table_id, entry.as_object_mut()) {
            members.insert("scope_mapping".into(), format!("ref:{id}").into());
        }
        if let (Some(date), Some(members)) = (self.declared_at, entry.as_object_mut()) {
            members.insert("declared_at".into(), json!(date));
        }
        entry
    }
}

impl Serialize for TrustedDomain {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for TrustedDomain {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(&Value::deserialize(deserializer)?)
            .map_err(|refusal| serde::de::Error::custom(refusal.reason()))
    }
}

fn table_id(value: &Value) -> Result<&str, Refusal> {
    let text = json::text(value)?;
    text.strip_prefix("ref:")
        .filter(|id| !id.is_empty())
        .ok_or_else(|| {
            Refusal::malformed(
                format!("{} does not name a mapping table", Quoted::new(text)),
                "Write \"ref:\" and the table's id.",
            )
        })
}

csb_envelope::wire_enum! {
    /// How one domain trusts another (§5.2.3).
    #[non_exhaustive]
    pub enum TrustLevel as "trust level" {
        /// One hop.
        Direct = "direct",
        /// Two hops.
        Indirect = "indirect",
        /// One hop. It gives the declaring domain nothing in return: the other must declare too.
        Mutual = "mutual",
    }
}

impl TrustLevel {
    pub(crate) fn hops(self) -> u8 {
        match self {
            Self::Direct | Self::Mutual => 1,
            Self::Indirect => 2,
        }
    }
}
