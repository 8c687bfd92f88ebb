//! The quick check and the precomputed tables against `verify_strict`, on signatures that are solved to be nearly valid.
#![no_main]

// Compiled in, because a directory builds no table for a key whose secret nobody knows.
#[path = "../../crates/csb-sig/src/key_table.rs"]
mod key_table;
#[path = "../../crates/csb-sig/src/strict.rs"]
mod strict;

use std::sync::LazyLock;

use curve25519_dalek::constants::EIGHT_TORSION;
use curve25519_dalek::{EdwardsPoint, Scalar};
use ed25519_dalek::{Signature, VerifyingKey};
use key_table::KeyTable;
use sha2::{Digest, Sha512};

/// Building a table is slow, so most inputs use these: one secret, with each torsion component.
static TABLES: LazyLock<[(VerifyingKey, Option<KeyTable>); 8]> = LazyLock::new(|| {
    EIGHT_TORSION.map(|torsion| {
        let key = (EdwardsPoint::mul_base(&Scalar::from(SECRET)) + torsion).into();
        (key, KeyTable::new(key))
    })
});

const SECRET: u128 = u128::MAX / 7;

libfuzzer_sys::fuzz_target!(|input: ([u8; 3], [[u8; 32]; 3], &[u8])| {
    let ([key_form, r_form, s_form], [a, r, s], message) = input;
    let built;
    let (secret, (key, table)) = if key_form < 0xc0 {
        (Scalar::from(SECRET), &TABLES[usize::from(key_form % 8)])
    } else {
        let (secret, bytes) = point(key_form, a);
        let Ok(key) = VerifyingKey::from_bytes(&bytes) else {
            return;
        };
        built = (key, KeyTable::new(key));
        (secret, &built)
    };
    let (nonce, r) = point(r_form, r);
    let hash = Sha512::digest([&r, key.as_bytes(), message].concat());
    let solved = (nonce + Scalar::from_bytes_mod_order_wide(&hash.into()) * secret).to_bytes();
    let s = match s_form % 4 {
        0 => s,
        1 => plus_order(solved),
        _ => solved,
    };
    let signature = Signature::from_components(r, s);
    let by_table = (table.as_ref()).is_some_and(|table| table.verifies(message, &signature));
    let quickly = !key.is_weak() && strict::verifies(key, message, &signature);
    let expected = key.verify_strict(message, &signature).is_ok();
    assert_eq!([by_table, quickly], [expected; 2], "{key:?} {signature:?}");
});

/// An encoding of a point, with its discrete logarithm apart from torsion where that is known.
fn point(form: u8, mut bytes: [u8; 32]) -> (Scalar, [u8; 32]) {
    let torsion = EIGHT_TORSION[usize::from(form % 8)];
    let sign = bytes[31] & 0x80;
    match form / 8 % 8 {
        0 => return (Scalar::ZERO, bytes),
        1 => bytes = torsion.compress().to_bytes(),
        // y from p to 2^255 - 1, which is not reduced.
        2 => {
            bytes[0] = 0xed + bytes[0] % 19;
            bytes[1..].fill(0xff);
            bytes[31] = 0x7f;
        }
        _ => {
            let scalar = Scalar::from_bytes_mod_order(bytes);
            return (
                scalar,
                (EdwardsPoint::mul_base(&scalar) + torsion)
                    .compress()
                    .to_bytes(),
            );
        }
    }
    bytes[31] ^= sign;
    (Scalar::ZERO, bytes)
}

/// The same scalar, unreduced.
fn plus_order(mut scalar: [u8; 32]) -> [u8; 32] {
    let mut carry = 1;
    for (byte, add) in scalar.iter_mut().zip((-Scalar::ONE).to_bytes()) {
        [*byte, carry] = (u16::from(*byte) + u16::from(add) + u16::from(carry)).to_le_bytes();
    }
    scalar
}
