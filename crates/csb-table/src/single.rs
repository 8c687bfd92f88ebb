use crate::{Row, Table};

/// One value, such as a counter. It is its type's default until it is set.
#[derive(Clone, Debug, Default)]
pub struct Single<V>(pub(crate) Table<(), V>);

impl<V: Row + Default> Single<V> {
    /// The value.
    pub fn get(&self) -> V {
        self.0.get(&()).unwrap_or_default()
    }

    /// Replaces the value.
    pub fn set(&mut self, value: V) {
        self.0.insert((), value);
    }

    /// A number that is new whenever the value may have changed: see [`Table::version`].
    pub fn version(&self) -> u64 {
        self.0.version()
    }
}
