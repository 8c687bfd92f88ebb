//! Ed25519 verification by table lookup. **This code has not been audited.**
//!
//! It is variable-time, which is sound because keys, messages and signatures are all public.
//! All arithmetic is `curve25519-dalek`'s. The differential fuzz target compiles this file with
//! `strict.rs`, so it uses nothing else from this crate.

use std::sync::LazyLock;

use curve25519_dalek::constants::ED25519_BASEPOINT_POINT;
use curve25519_dalek::{EdwardsPoint, Scalar};
use ed25519_dalek::{Signature, VerifyingKey};
use sha2::{Digest, Sha512};

use crate::strict::has_small_order_r;

/// A public key with 640 KiB of its multiples.
pub(crate) struct KeyTable {
    key: VerifyingKey,
    minus_key: Multiples,
}

static BASE_POINT: LazyLock<Multiples> = LazyLock::new(|| Multiples::of(ED25519_BASEPOINT_POINT));

impl KeyTable {
    /// `None` for a key of small order, under which `verify_strict` accepts nothing.
    pub(crate) fn new(key: VerifyingKey) -> Option<Self> {
        (!key.is_weak()).then(|| Self {
            key,
            minus_key: Multiples::of(-key.to_edwards()),
        })
    }

    /// Whether [`VerifyingKey::verify_strict`] accepts this signature.
    pub(crate) fn verifies(&self, message: &[u8], signature: &Signature) -> bool {
        let Some(s) = Scalar::from_canonical_bytes(*signature.s_bytes()).into_option() else {
            return false;
        };
        let hash = Sha512::new()
            .chain_update(signature.r_bytes())
            .chain_update(self.key.as_bytes())
            .chain_update(message);
        let k = Scalar::from_bytes_mod_order_wide(&hash.finalize().into());
        let r = BASE_POINT.times(&s) + self.minus_key.times(&k);
        r.compress().as_bytes() == signature.r_bytes() && !has_small_order_r(signature)
    }
}

/// For a point P, row i holds 1 to 128 times 256^i P, so a product needs no doubling.
struct Multiples(Box<[EdwardsPoint]>);

impl Multiples {
    const ROWS: usize = 32;
    const ROW_LEN: usize = 128;

    fn of(point: EdwardsPoint) -> Self {
        let mut points = Vec::with_capacity(Self::ROWS * Self::ROW_LEN);
        let mut unit = point;
        for _ in 0..Self::ROWS {
            let mut multiple = EdwardsPoint::default();
            for _ in 0..Self::ROW_LEN {
                multiple += unit;
                points.push(multiple);
            }
            unit = multiple + multiple;
        }
        Self(points.into())
    }

    fn times(&self, scalar: &Scalar) -> EdwardsPoint {
        let digits = signed_digits(scalar);
        // Copying every term before adding any lets their cache misses overlap.
        let mut terms = [EdwardsPoint::default(); Self::ROWS];
        for ((term, row), digit) in terms
            .iter_mut()
            .zip(self.0.chunks(Self::ROW_LEN))
            .zip(digits)
        {
            let index = usize::from(digit.unsigned_abs()).checked_sub(1);
            if let Some(multiple) = index.and_then(|index| row.get(index)) {
                *term = *multiple;
            }
        }
        let mut sum = EdwardsPoint::default();
        for (term, digit) in terms.iter().zip(digits) {
            sum = if digit < 0 { sum - term } else { sum + term };
        }
        sum
    }
}

/// The scalar in radix 256, lowest digit first, with digits from -128 to 127.
///
/// They sum to the very same integer, not only to one that is equal modulo the group's order,
/// which matters for a key of mixed order. A scalar is below 2^253, so no carry is left over.
fn signed_digits(scalar: &Scalar) -> [i8; 32] {
    let mut carry = false;
    scalar.to_bytes().map(|byte| {
        let (byte, wrapped) = byte.overflowing_add(carry.into());
        let digit = byte.cast_signed();
        carry = wrapped || digit < 0;
        digit
    })
}

// No signature can be made whose scalars have chosen digits, so these reach past the public API.
#[cfg(test)]
mod tests {
    use curve25519_dalek::constants::EIGHT_TORSION;

    use super::*;

    #[test]
    fn a_product_is_right_for_every_digit_in_every_row() {
        let point = EdwardsPoint::mul_base(&Scalar::from(7_u8)) + EIGHT_TORSION[1];
        let multiples = Multiples::of(point);
        assert_eq!(size_of_val(&*multiples.0), 640 << 10);
        let repeated = (0..=255).flat_map(|byte| [[byte; 2], [byte, 0xff], [0x80, byte]]);
        let scalars = repeated.map(|pair| {
            let mut bytes: [u8; 32] = pair.repeat(16).try_into().unwrap();
            bytes[31] &= 0x0f;
            Scalar::from_bytes_mod_order(bytes)
        });
        for scalar in scalars.chain([Scalar::ZERO, Scalar::ONE, -Scalar::ONE]) {
            assert_eq!(multiples.times(&scalar), point * scalar, "{scalar:?}");
        }
    }

    #[test]
    fn a_key_of_small_order_gets_no_table() {
        for point in EIGHT_TORSION {
            assert!(KeyTable::new(point.into()).is_none());
        }
    }
}
