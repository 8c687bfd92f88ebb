//! What a program around the node keeps in the node's store.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::node::Node;

/// A host's own values by key, from [`Node::notes`]. The console keeps its state here.
///
/// They are encrypted and backed up with the rest of the store, and make no record in the ledger.
/// Begin each key with the program's name. A value that no longer has its type's form reads as absent.
#[derive(Clone, Copy, Debug)]
pub struct Notes<'a>(&'a Node);

impl Node {
    /// The host's notes.
    pub fn notes(&self) -> Notes<'_> {
        Notes(self)
    }
}

impl Notes<'_> {
    /// The value at `key`.
    pub fn get<T: DeserializeOwned>(self, key: &str) -> Result<Option<T>, Error> {
        let text = self.0.read(|state| state.notes.get(&key.into()))?;
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()))
    }

    /// Up to `limit` of the notes whose keys begin with `prefix`, highest key first. With `before`, only
    /// those below that key.
    pub fn list<T: DeserializeOwned>(
        self,
        prefix: &str,
        before: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(String, T)>, Error> {
        let end = before.map_or_else(|| format!("{prefix}{}", char::MAX), Into::into);
        let range = prefix.to_owned()..end;
        self.0.read(|state| {
            let rows = state.notes.range(range).rev();
            let rows = rows.filter(|(key, _)| key.starts_with(prefix));
            let read = rows.filter_map(|(key, it)| Some((key, serde_json::from_str(&it).ok()?)));
            read.take(limit).collect()
        })
    }

    /// Gives `key` a value.
    pub fn put(self, key: &str, value: &impl Serialize) -> Result<(), Error> {
        self.change([(key.into(), Some(value))])
    }

    /// Removes the notes at `keys`.
    pub fn remove(self, keys: impl IntoIterator<Item = String>) -> Result<(), Error> {
        self.change(keys.into_iter().map(|key| (key, None::<()>)))
    }

    /// Gives each key its value, or with `None` removes it, in one commit. If nothing differs, it makes none.
    pub fn change<T: Serialize>(
        self,
        changes: impl IntoIterator<Item = (String, Option<T>)>,
    ) -> Result<(), Error> {
        let changes = changes.into_iter().map(|(key, value)| {
            let text = value.and_then(|it| serde_json::to_string(&it).ok());
            (key, text.map(Into::into))
        });
        let mut changes = Vec::from_iter(changes);
        self.0
            .read(|state| changes.retain(|(key, text)| state.notes.get(key) != *text))?;
        if changes.is_empty() {
            return Ok(());
        }
        self.0.write(|engine| {
            for (key, text) in changes {
                match text {
                    Some(text) => engine.state.notes.insert(key, text),
                    None => engine.state.notes.remove(&key),
                }
            }
            Ok(())
        })
    }
}
