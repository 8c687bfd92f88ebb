//! Which of the domains that a list leaves out are withdrawn, and since when.

use std::collections::BTreeMap;

use csb_envelope::json::{self, Members, Object, Value};
use csb_envelope::{Domain, Refusal, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

// A name with "withdraw" or "revoke" in it would be refused as a misspelt limit by an executor that
// does not know it.
pub(super) const COMPLETE_AS_OF: &str = "complete_as_of";
pub(super) const REMOVED_DOMAINS: &str = "removed_domains";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Removals {
    /// Whatever was chosen by this date and is not listed is withdrawn. With `None` the list is
    /// whole: it withdraws all that it leaves out.
    pub(crate) complete_as_of: Option<Timestamp>,
    /// For single domains, a later date of the same meaning.
    pub(crate) domains: BTreeMap<Domain, Timestamp>,
}

impl Removals {
    /// The most single domains that are remembered.
    const MAX: usize = 256;

    pub(super) fn from_json(declaration: &Object) -> Result<Self, Refusal> {
        let members = Members::of(declaration);
        let mut removals = Self {
            complete_as_of: members.optional(COMPLETE_AS_OF, json::millis)?,
            domains: BTreeMap::new(),
        };
        let listed = members.optional(REMOVED_DOMAINS, |all| json::list(all, removal))?;
        for (domain, date) in listed.into_iter().flatten() {
            removals.note(&domain, date);
        }
        Ok(removals)
    }

    /// The members that say this in a declaration dated `issued_at`.
    pub(crate) fn to_members(&self, issued_at: Timestamp) -> Object {
        let complete_as_of = self.complete_as_of.unwrap_or(issued_at).min(issued_at);
        let removed = (self.domains.iter())
            .map(|(domain, date)| json!({"domain_id": domain, "removed_at": issued_at.min(*date)}));
        Object::from_iter([
            (COMPLETE_AS_OF.into(), json!(complete_as_of)),
            (REMOVED_DOMAINS.into(), removed.collect()),
        ])
    }

    pub(crate) fn date_of(&self, domain: &Domain) -> Timestamp {
        self.domains.get(domain).copied().unwrap_or_default()
    }

    pub(crate) fn note(&mut self, domain: &Domain, date: Timestamp) {
        let known = self.domains.entry(domain.clone()).or_default();
        *known = date.max(*known);
    }

    /// Forgets the domains that `complete_as_of` covers, and moves it on if too many remain.
    pub(crate) fn trim(&mut self) {
        let mut dates: Vec<_> = self.domains.values().copied().collect();
        dates.sort_unstable();
        let overflow = dates.into_iter().rev().nth(Self::MAX);
        self.complete_as_of = self.complete_as_of.max(overflow);
        let covered = self.complete_as_of.unwrap_or_default();
        self.domains.retain(|_, date| *date > covered);
    }
}

fn removal(value: &Value) -> Result<(Domain, Timestamp), Refusal> {
    let members = Members::of(json::object(value)?);
    Ok((
        members.required("domain_id", json::parsed)?,
        members.required("removed_at", json::millis)?,
    ))
}
