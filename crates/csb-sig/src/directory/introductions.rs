//! The statements that a sender attaches, so that an executor learns keys which it has not pinned.

use csb_envelope::{Did, Timestamp};

use super::Directory;
use crate::{KeyStatement, Principal};

impl Directory {
    /// What a sender [attaches](crate::Order::with_documents) so that an executor which has pinned
    /// only the Origin learns the keys of `principals`: their [introductions](Self::introductions),
    /// up to [`KeyStatement::MAX_CARRIED`].
    pub fn documents_for<'a>(
        &self,
        principals: impl IntoIterator<Item = &'a Did>,
        now: Timestamp,
    ) -> Vec<String> {
        let mut documents: Vec<String> = Vec::new();
        for statement in (principals.into_iter()).flat_map(|did| self.introductions(did, now)) {
            if documents.len() < KeyStatement::MAX_CARRIED
                && documents.iter().all(|it| it != statement)
            {
                documents.push(statement.into());
            }
        }
        documents
    }

    /// The statements that lead from a pinned Origin to the keys of `did`, in the order to import
    /// them. The handovers on that way come last, since each ends a key that the others may need.
    pub fn introductions(&self, did: &Did, now: Timestamp) -> Vec<&str> {
        let mut line: Vec<_> = self.with_sponsors(did).collect();
        // A peer takes nothing from an Origin whose keys have all lived out their time.
        let is_current = |it: &&&Principal| it.keys.iter().any(|key| now < key.expires_at);
        line.truncate(1 + line.iter().skip(1).take_while(is_current).count());
        let line = || line.iter().rev();
        let handovers = line()
            .filter(is_current)
            .filter_map(|it| it.handover.as_ref());
        (line().flat_map(|it| it.introductions(now)))
            .chain(handovers.map(|it| it.token.as_str()))
            .collect()
    }
}
