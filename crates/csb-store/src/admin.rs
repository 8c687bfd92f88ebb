use crate::Store;

/// The operations on a [`Store`] that are for its owner alone.
///
/// Each needs more done around it: a backup needs the home's keys beside it, and a restore or an
/// erasure needs the working state kept in step. For a node's store, call the `Node` method that has
/// the same purpose.
#[derive(Clone, Copy, Debug)]
pub struct Admin<'a> {
    pub(crate) store: &'a Store,
}

impl<'a> Admin<'a> {
    /// The operations on `store`.
    pub fn of(store: &'a Store) -> Self {
        Self { store }
    }
}
