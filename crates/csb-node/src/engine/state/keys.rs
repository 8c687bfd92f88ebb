//! Whose keys the node trusts, and what it calls them.

use std::sync::Arc;

use csb_envelope::{Did, Refusal, Timestamp};
use csb_sig::{Directory, KeyRecord, KeyRef, Principal};
use csb_table::{Part, Table};
use serde_json::json;

use crate::engine::state::rows::Tag;

/// The principals and aliases, which are also held in memory as one [`Directory`].
#[derive(Debug)]
pub(crate) struct Keys {
    principals: Table<Did, Principal>,
    aliases: Table<String, Did>,
    /// When each key that is not yet archived ends. An entry may be out of date, and is then skipped.
    ends: Table<(Timestamp, Tag), KeyRef>,
    archived: Table<Tag, KeyRef>,
    /// The principals whose present endorsement arrived from outside. One in this node's name may be a thief's.
    endorsed_elsewhere: Table<Did>,
    own: Did,
    directory: Arc<Directory>,
    /// The versions of `principals` and `aliases` that `directory` agrees with.
    loaded: Option<(u64, u64)>,
}

impl Keys {
    pub(super) fn new(own: &Did, policy: csb_sig::Policy, part: Part<'_>) -> Self {
        Self {
            principals: part.table(0),
            aliases: part.table(1),
            ends: part.table(2),
            archived: part.table(3),
            endorsed_elsewhere: part.table(4),
            own: own.clone(),
            directory: Arc::new(Directory::of(own, policy)),
            loaded: None,
        }
    }

    pub(super) fn refresh(&mut self) {
        if self.loaded == Some(self.versions()) {
            return;
        }
        let mut directory = Directory::of(&self.own, self.directory.policy().clone());
        for (_, principal) in self.principals.iter() {
            directory.restore(principal);
        }
        for (name, did) in self.aliases.iter() {
            // It was accepted when it was first added.
            _ = directory.add_alias(&name, did);
        }
        (self.directory, self.loaded) = (Arc::new(directory), Some(self.versions()));
    }

    /// The directory. A clone of this `Arc` is current for as long as it points to the same one.
    pub(crate) fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    pub(crate) fn record(&self, key: &KeyRef) -> Option<&KeyRecord> {
        let mut records = self.directory.principal(key.owner())?.keys().iter();
        records.find(|record| record.reference(key.owner()) == *key)
    }

    /// Runs one of the directory's own changes, such as a pin, and gives what it returns. The
    /// caller must then [store](Self::put) the principal that has changed.
    pub(crate) fn edit<T>(&mut self, change: impl FnOnce(&mut Directory) -> T) -> T {
        change(Arc::make_mut(&mut self.directory))
    }

    pub(crate) fn put(&mut self, principal: Principal) {
        for record in principal.keys() {
            let key = record.reference(principal.did());
            if !self.is_archived(&key) {
                let ends_at = record.revoked_at().unwrap_or(record.ends_at());
                self.ends.insert((ends_at, tag(&key)), key);
            }
        }
        self.principals
            .insert(principal.did().clone(), principal.clone());
        self.edit(|directory| directory.restore(principal));
        self.loaded = Some(self.versions());
    }

    pub(crate) fn set_endorsed_here(&mut self, did: &Did, is_here: bool) {
        match is_here {
            true => self.endorsed_elsewhere.remove(did),
            false => self.endorsed_elsewhere.insert(did.clone(), ()),
        }
    }

    pub(crate) fn was_endorsed_here(&self, did: &Did) -> bool {
        !self.endorsed_elsewhere.contains(did)
    }

    pub(crate) fn add_alias(&mut self, name: &str, did: &Did) -> Result<(), Refusal> {
        self.edit(|directory| directory.add_alias(name, did.clone()))?;
        self.aliases.insert(name.into(), did.clone());
        self.loaded = Some(self.versions());
        Ok(())
    }

    /// Returns false if there was no such alias.
    pub(crate) fn remove_alias(&mut self, name: &str) -> bool {
        let was_alias = self.aliases.take(&name.into()).is_some();
        if was_alias {
            self.edit(|directory| directory.remove_alias(name));
            self.loaded = Some(self.versions());
        }
        was_alias
    }

    pub(crate) fn next_end(&self) -> Option<Timestamp> {
        self.ends.first().map(|((ends_at, _), _)| ends_at)
    }

    /// Removes the first timer that is due at `now`, and returns its key.
    pub(crate) fn take_ended(&mut self, now: Timestamp) -> Option<KeyRef> {
        let (timer, key) = self.ends.first().filter(|((at, _), _)| *at <= now)?;
        self.ends.remove(&timer);
        Some(key)
    }

    pub(crate) fn is_archived(&self, key: &KeyRef) -> bool {
        self.archived.contains(&tag(key))
    }

    pub(crate) fn archived(&self) -> impl Iterator<Item = KeyRef> {
        self.archived.iter().map(|(_, key)| key)
    }

    pub(crate) fn archive(&mut self, key: KeyRef) {
        self.archived.insert(tag(&key), key);
    }

    /// Undoes the archiving of a key that does not end until `ends_at`.
    pub(crate) fn reinstate(&mut self, key: KeyRef, ends_at: Timestamp) {
        self.archived.remove(&tag(&key));
        self.ends.insert((ends_at, tag(&key)), key);
    }

    /// A number that is new whenever an alias may have changed.
    pub(crate) fn aliases_version(&self) -> u64 {
        self.aliases.version()
    }

    fn versions(&self) -> (u64, u64) {
        (self.principals.version(), self.aliases.version())
    }
}

fn tag(key: &KeyRef) -> Tag {
    Tag::of(0, &json!(key).to_string(), "")
}
