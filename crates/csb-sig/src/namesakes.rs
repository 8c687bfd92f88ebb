use std::collections::BTreeMap;

use csb_envelope::{Did, Timestamp};

use crate::Link;

/// Who has given each holder a grant of each id, and when the last such grant expires.
#[derive(Clone, Debug, Default)]
pub(crate) struct Namesakes(BTreeMap<(Did, Box<str>), BTreeMap<Did, Timestamp>>);

impl Namesakes {
    /// Remembers `link`, and returns each issuer that has given its holder a grant of its id.
    pub(crate) fn add(&mut self, link: &Link) -> impl Iterator<Item = Did> {
        let grant = link.grant();
        let name = (grant.holder().clone(), grant.id().into());
        let issuers = self.0.entry(name).or_default();
        let expires_at = issuers.entry(link.issuer().clone()).or_default();
        *expires_at = grant.expires_at().max(*expires_at);
        issuers.keys().cloned()
    }

    pub(crate) fn prune(&mut self, now: Timestamp) {
        self.0.retain(|_, issuers| {
            issuers.retain(|_, expires_at| now < *expires_at);
            !issuers.is_empty()
        });
    }
}
