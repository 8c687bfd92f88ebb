//! A domain's registry (§5.1), from both sides: `serving` keeps the log, and `following` takes it in.

pub(crate) mod address;
pub(crate) mod following;
pub(crate) mod serving;
pub(crate) mod standing;
pub(crate) mod wire;
