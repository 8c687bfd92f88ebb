use std::sync::Arc;

use crate::stored::Stored;
use crate::{Key, Row, Single, Storage, Table};

/// Where tables are kept: in memory, or in one [`Storage`].
#[derive(Clone, Debug, Default)]
pub struct Tables(Option<Arc<dyn Storage>>);

impl Tables {
    /// Each table that is opened here is new and empty, and owns its rows.
    pub fn in_memory() -> Self {
        Self(None)
    }

    /// Each table that is opened here has the rows that `storage` holds for it. Opening reads nothing.
    pub fn stored(storage: Arc<dyn Storage>) -> Self {
        Self(Some(storage))
    }

    /// The tables of one part of the state, which no other part may use.
    ///
    /// The csb crates use the lowercase letters.
    pub fn part(&self, letter: u8) -> Part<'_> {
        Part {
            tables: self,
            letter,
        }
    }
}

/// The tables of one part of the state. A table's letter and number are a stored format.
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    tables: &'a Tables,
    letter: u8,
}

impl Part<'_> {
    /// The table `number`, which is below 255.
    pub fn table<K: Key, V: Row>(self, number: u8) -> Table<K, V> {
        match &self.tables.0 {
            Some(storage) => Table::stored(Stored::new(storage.clone(), [self.letter, number])),
            None => Table::default(),
        }
    }

    /// The table `number`, holding one value.
    pub fn single<V: Row>(self, number: u8) -> Single<V> {
        Single(self.table(number))
    }
}
