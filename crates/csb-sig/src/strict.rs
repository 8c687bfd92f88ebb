//! The answer of `ed25519-dalek`'s `verify_strict`, without its square root.
//!
//! `verify_strict` is `verify` with two more refusals: a key of small order, and an R of small
//! order, which it decompresses to find out. But `verify` accepts only an R whose bytes are the
//! canonical encoding of a point, so comparing those bytes with eight encodings is the same test.
//!
//! The differential fuzz target compiles this file on its own, so it uses nothing from this crate.

use std::sync::LazyLock;

use curve25519_dalek::constants::EIGHT_TORSION;
use ed25519_dalek::{Signature, Verifier, VerifyingKey};

static SMALL_ORDER: LazyLock<[[u8; 32]; 8]> =
    LazyLock::new(|| EIGHT_TORSION.map(|point| point.compress().to_bytes()));

/// Whether [`VerifyingKey::verify_strict`] accepts this signature, for a `key` that is not weak.
pub(crate) fn verifies(key: &VerifyingKey, message: &[u8], signature: &Signature) -> bool {
    !has_small_order_r(signature) && key.verify(message, signature).is_ok()
}

/// Whether R is the canonical encoding of a point of small order.
pub(crate) fn has_small_order_r(signature: &Signature) -> bool {
    SMALL_ORDER.contains(signature.r_bytes())
}
