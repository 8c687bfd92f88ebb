//! A public key gives the answers of `ed25519-dalek`'s `verify_strict`.

use std::cell::Cell;

use csb_sig::PublicKey;
use curve25519_dalek::constants::EIGHT_TORSION;
use curve25519_dalek::{EdwardsPoint, Scalar};
use ed25519_dalek::{Signature, Verifier, VerifyingKey};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sha2::{Digest, Sha512};

/// An encoded point, with its discrete logarithm apart from torsion.
type Point = (Scalar, [u8; 32]);

fn point(scalar: [u8; 32], torsion: usize) -> Point {
    let scalar = Scalar::from_bytes_mod_order(scalar);
    let point = EdwardsPoint::mul_base(&scalar) + EIGHT_TORSION[torsion];
    (scalar, point.compress().to_bytes())
}

/// Every spelling of a point of small order, and every y that is not reduced, with either sign.
fn odd_points() -> impl Iterator<Item = Point> {
    let unreduced = (0xed..=0xff).map(|low| {
        let mut bytes = [0xff; 32];
        bytes[0] = low;
        bytes
    });
    let canonical = EIGHT_TORSION.map(|point| point.compress().to_bytes());
    canonical.into_iter().chain(unreduced).flat_map(|bytes| {
        let mut flipped = bytes;
        flipped[31] ^= 0x80;
        [(Scalar::ZERO, bytes), (Scalar::ZERO, flipped)]
    })
}

/// Solves the equation for whatever bytes are given as the key and R.
fn sign((secret, key): Point, (nonce, r): Point, message: &[u8]) -> Signature {
    let hash = Sha512::digest([&r, &key, message].concat());
    let s = nonce + Scalar::from_bytes_mod_order_wide(&hash.into()) * secret;
    Signature::from_components(r, s.to_bytes())
}

/// Whether the signature holds, once both checks have agreed.
#[track_caller]
fn holds((_, key): Point, message: &[u8], signature: &Signature) -> bool {
    let ours =
        PublicKey::from_bytes(&key).and_then(|key| key.verify(message, &signature.to_bytes()));
    let strict =
        VerifyingKey::from_bytes(&key).and_then(|key| key.verify_strict(message, signature));
    assert_eq!(
        ours.is_ok(),
        strict.is_ok(),
        "{key:?} {message:?} {signature:?}"
    );
    ours.is_ok()
}

/// Asserts that the signature is refused, and returns whether the lax check accepts it.
#[track_caller]
fn is_only_lax(key: Point, r: Point, message: &[u8]) -> bool {
    let signature = sign(key, r, message);
    assert!(!holds(key, message, &signature));
    VerifyingKey::from_bytes(&key.1).is_ok_and(|key| key.verify(message, &signature).is_ok())
}

/// The same s, unreduced.
fn plus_order(signature: &Signature) -> Signature {
    let (mut s, mut carry) = (*signature.s_bytes(), 1);
    for (byte, add) in s.iter_mut().zip((-Scalar::ONE).to_bytes()) {
        [*byte, carry] = (u16::from(*byte) + u16::from(add) + u16::from(carry)).to_le_bytes();
    }
    Signature::from_components(*signature.r_bytes(), s)
}

#[test]
fn mixed_orders_flipped_bits_and_an_unreduced_s_get_the_same_answer() {
    let accepted = Cell::new(0);
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(8032),
        failure_persistence: None,
        ..Config::with_cases(128)
    });
    let cases = (
        any::<[[u8; 32]; 2]>(),
        0..8_usize,
        any::<Vec<u8>>(),
        0..512_usize,
    );
    let outcome = runner.run(&cases, |([secret, nonce], torsion, message, bit)| {
        let key = point(secret, torsion);
        for signature in (0..8).map(|torsion| sign(key, point(nonce, torsion), &message)) {
            if holds(key, &message, &signature) {
                accepted.set(accepted.get() + 1);
                let mut flipped = signature.to_bytes();
                flipped[bit / 8] ^= 1 << (bit % 8);
                prop_assert!(!holds(key, &message, &Signature::from_bytes(&flipped)));
                prop_assert!(!holds(key, &message, &plus_order(&signature)));
            }
        }
        Ok(())
    });
    outcome.unwrap();
    // About one in eight. A cofactored check would take all 1,024.
    assert!((90..170).contains(&accepted.get()), "{accepted:?}");
}

#[test]
fn an_r_of_small_order_is_refused_in_every_spelling() {
    let key = point([9; 32], 1);
    for r in EIGHT_TORSION.map(|point| (Scalar::ZERO, point.compress().to_bytes())) {
        assert!((0..=255).any(|message| is_only_lax(key, r, &[message])));
    }
    for r in odd_points() {
        (0..8).for_each(|message| _ = is_only_lax(key, r, &[message]));
    }
}

#[test]
fn a_key_of_small_order_accepts_nothing_in_any_spelling() {
    let r = point([9; 32], 0);
    let forgeries =
        odd_points().flat_map(|key| (0..8).map(move |message| is_only_lax(key, r, &[message])));
    assert!(forgeries.filter(|is_lax| *is_lax).count() > 20);
}
