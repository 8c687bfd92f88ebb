//! The statements that a sender attaches, so that an executor learns keys which it has not pinned.

use std::borrow::Cow;

use csb_envelope::{Did, Timestamp};

use super::Directory;
use crate::{Handover, KeyStatement, Principal};

impl Directory {
    /// This directory once it has taken the `documents` that came with a token. It copies itself only
    /// if one is news. One that fails is passed over: if its key was needed, the token's check says so.
    pub fn with_documents(&self, documents: &[String], now: Timestamp) -> Cow<'_, Self> {
        let mut directory = Cow::Borrowed(self);
        for document in documents.iter().take(KeyStatement::MAX_CARRIED) {
            if let Ok(token) = document.parse()
                && let Ok(Some(_)) = KeyStatement::evaluate(&token, &directory, now)
            {
                _ = directory.to_mut().import(&token, now);
            }
        }
        directory
    }

    /// What a sender [attaches](crate::Order::with_documents) so that an executor which has pinned
    /// only the Origin learns the keys of `principals`: their [introductions](Self::introductions) and then
    /// the [handovers](Self::handovers), up to [`KeyStatement::MAX_CARRIED`].
    pub fn documents_for<'a>(
        &self,
        principals: impl IntoIterator<Item = &'a Did>,
        now: Timestamp,
    ) -> Vec<String> {
        let principals = Vec::from_iter(principals);
        let introductions = principals
            .iter()
            .flat_map(|did| self.introductions(did, now));
        let mut documents: Vec<String> = Vec::new();
        for statement in
            introductions.chain(principals.iter().flat_map(|did| self.handovers(did, now)))
        {
            if documents.len() < KeyStatement::MAX_CARRIED
                && documents.iter().all(|it| it != statement)
            {
                documents.push(statement.into());
            }
        }
        documents
    }

    /// The statements that lead from a pinned Origin to the keys of `did`, in the order to import them.
    pub fn introductions(&self, did: &Did, now: Timestamp) -> Vec<&str> {
        let line = self.current_line(did, now).into_iter();
        line.flat_map(|it| it.introductions(now)).collect()
    }

    /// The handovers on that way, each after the statements that introduce its heir. Import them
    /// last, since each ends keys that other statements may need.
    pub fn handovers(&self, did: &Did, now: Timestamp) -> Vec<&str> {
        let line = self
            .current_line(did, now)
            .into_iter()
            .filter(|it| is_current(it, now));
        let with_heir = |handover: &'_ Handover| self.introductions(&handover.heir, now);
        let handovers = line.filter_map(Principal::handover);
        handovers
            .flat_map(|it| with_heir(it).into_iter().chain([it.as_str()]))
            .collect()
    }

    /// The sponsors of `did` whose word a peer could still take, from the top, and then `did`.
    fn current_line(&self, did: &Did, now: Timestamp) -> Vec<&Principal> {
        let line = self.with_sponsors(did).zip(0..);
        let mut line = Vec::from_iter(
            line.map_while(|(it, place)| (place == 0 || is_current(it, now)).then_some(it)),
        );
        line.reverse();
        line
    }
}

fn is_current(principal: &Principal, now: Timestamp) -> bool {
    principal.keys.iter().any(|key| now < key.expires_at)
}
