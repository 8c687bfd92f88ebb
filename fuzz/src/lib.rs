//! What the fuzz targets share. Inputs are JSON, which [`mutator`] changes as a tree and [`mint`]
//! then signs, so that a mutated claim still gets past its signature.

pub mod cast;
pub mod invariants;
pub mod mint;
pub mod model;
pub mod mutator;
pub mod script;
