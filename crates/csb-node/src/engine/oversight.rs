//! What an Origin asks of an executor, and the answers. Nothing here changes the state.

pub(crate) mod asked;
pub(crate) mod chain;
pub(crate) mod claimant;
pub(crate) mod conflicts;
pub(crate) mod grants;
pub(crate) mod mappings;
pub(crate) mod work;
