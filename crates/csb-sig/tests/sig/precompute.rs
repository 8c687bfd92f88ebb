//! Tables change no answer, and go to the keys that sign most.

use csb_envelope::{Code, Did};
use csb_sig::{Chain, DidDocument, Directory, Identity, Policy, PublicKey, Verifier};
use curve25519_dalek::constants::EIGHT_TORSION;
use curve25519_dalek::{EdwardsPoint, Scalar};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sha2::{Digest, Sha512};

use crate::cast::*;

/// The valid signatures that earn a table.
const PRICE: usize = 32;

fn policy(precomputed_keys: usize) -> Policy {
    let mut policy = Policy::default();
    policy.precomputed_keys = precomputed_keys;
    policy
}

/// An Origin that signs by hand, and whose key may have a component of small order.
struct Signer {
    did: Did,
    secret: Scalar,
    key: PublicKey,
    valid: Vec<u8>,
}

impl Signer {
    fn pinned(directory: &mut Directory, seed: u8, torsion: usize) -> Self {
        let secret = Scalar::from_bytes_mod_order([seed; 32]);
        let point = EdwardsPoint::mul_base(&secret) + EIGHT_TORSION[torsion];
        let mut signer = Self {
            did: format!("did:csb:d{seed}-{torsion}:origin:o")
                .parse()
                .unwrap(),
            key: PublicKey::from_bytes(point.compress().as_bytes()).unwrap(),
            secret,
            valid: Vec::new(),
        };
        // Under a key of mixed order, a signature holds only when its hash cancels the torsion.
        signer.valid = (1_u64..)
            .map(|nonce| signer.sign(b"", nonce.into(), 0))
            .find(|signature| signer.key.verify(b"", signature).is_ok())
            .unwrap();
        directory.pin(&DidDocument::new(signer.did.clone(), "k", signer.key), NOW);
        signer
    }

    fn sign(&self, message: &[u8], nonce: Scalar, torsion: usize) -> Vec<u8> {
        let r = EdwardsPoint::mul_base(&nonce) + EIGHT_TORSION[torsion];
        self.sign_as(message, nonce, r.compress().to_bytes())
    }

    /// Solves the equation for whatever bytes are given as R.
    fn sign_as(&self, message: &[u8], nonce: Scalar, r: [u8; 32]) -> Vec<u8> {
        let hash = Sha512::digest([&r, self.key.as_bytes(), message].concat());
        let s = nonce + Scalar::from_bytes_mod_order_wide(&hash.into()) * self.secret;
        [r, s.to_bytes()].concat()
    }

    /// Whether the signature holds, once the directory and the check with no table have agreed.
    #[track_caller]
    fn holds(&self, directory: &Directory, message: &[u8], signature: &[u8]) -> bool {
        let outcome = directory.verify_origin(&self.did.domain(), "k", message, signature, NOW);
        let strict = self.key.verify(message, signature);
        assert_eq!(outcome.map(drop), strict, "{message:?} {signature:?}");
        strict.is_ok()
    }

    fn send(&self, directory: &Directory, times: usize) {
        for _ in 0..times {
            directory
                .verify_origin(&self.did.domain(), "k", b"", &self.valid, NOW)
                .unwrap();
        }
    }
}

/// One key for each torsion component, every one with a table.
fn hot() -> (Directory, [Signer; 8]) {
    let mut directory = Directory::new(executor().domain(), policy(8));
    let signers = std::array::from_fn(|torsion| Signer::pinned(&mut directory, 9, torsion));
    for signer in &signers {
        signer.send(&directory, PRICE);
        assert!(directory.is_precomputed(&signer.key));
    }
    (directory, signers)
}

fn cold<const N: usize>(tables: usize) -> (Directory, [Signer; N]) {
    let mut directory = Directory::new(executor().domain(), policy(tables));
    let mut seeds = 1..;
    let signers = [(); N].map(|()| Signer::pinned(&mut directory, seeds.next().unwrap(), 0));
    (directory, signers)
}

fn tables<const N: usize>(directory: &Directory, signers: &[Signer; N]) -> [bool; N] {
    signers
        .each_ref()
        .map(|signer| directory.is_precomputed(&signer.key))
}

#[test]
fn tables_agree_with_verify_strict_on_mixed_orders_and_flipped_bits() {
    let (directory, signers) = hot();
    let accepted = std::cell::Cell::new(0);
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(8032),
        failure_persistence: None,
        ..Config::with_cases(256)
    });
    let cases = (
        0..8_usize,
        any::<[u8; 32]>(),
        any::<Vec<u8>>(),
        0..512_usize,
    );
    runner
        .run(&cases, |(key, nonce, message, bit)| {
            let signer = &signers[key];
            for torsion in 0..8 {
                let mut signature =
                    signer.sign(&message, Scalar::from_bytes_mod_order(nonce), torsion);
                if signer.holds(&directory, &message, &signature) {
                    accepted.set(accepted.get() + 1);
                    prop_assert!(!signer.holds(
                        &directory,
                        &[&message[..], b"!"].concat(),
                        &signature
                    ));
                    signature[bit / 8] ^= 1 << (bit % 8);
                    prop_assert!(!signer.holds(&directory, &message, &signature));
                }
            }
            Ok(())
        })
        .unwrap();
    // About one in eight. A cofactored check would take all 2,048.
    assert!((200..320).contains(&accepted.get()), "{accepted:?}");
}

#[test]
fn an_r_of_small_order_is_refused_in_every_spelling() {
    let (directory, signers) = hot();
    // y + p, for the only y of small order that leave room for it: 0 and 1.
    let unreduced = [0xed, 0xee].map(|low| {
        let mut bytes = [0xff; 32];
        (bytes[0], bytes[31]) = (low, 0x7f);
        bytes
    });
    let canonical = EIGHT_TORSION.map(|point| point.compress().to_bytes());
    for mut r in canonical.into_iter().chain(unreduced) {
        for _sign in 0..2 {
            r[31] ^= 0x80;
            for (signer, message) in signers
                .iter()
                .flat_map(|signer| (0..8).map(move |m| (signer, [m])))
            {
                let signature = signer.sign_as(&message, Scalar::ZERO, r);
                assert!(!signer.holds(&directory, &message, &signature));
            }
        }
    }
}

#[test]
fn an_unreduced_s_or_another_length_is_refused() {
    let (directory, signers) = hot();
    let order_less_one = (-Scalar::ONE).to_bytes();
    for signer in &signers {
        assert!(signer.holds(&directory, b"", &signer.valid));
        let mut signature = signer.valid.clone();
        for _multiple_of_the_order in 1..15 {
            let mut carry = 1;
            for (byte, add) in signature[32..].iter_mut().zip(order_less_one) {
                [*byte, carry] =
                    (u16::from(*byte) + u16::from(add) + u16::from(carry)).to_le_bytes();
            }
            assert!(!signer.holds(&directory, b"", &signature));
        }
        for length in [0, 32, 63, 65] {
            let mut signature = signer.valid.clone();
            signature.resize(length, 0);
            assert!(!signer.holds(&directory, b"", &signature));
        }
    }
}

#[test]
fn only_valid_signatures_earn_a_table_and_only_when_asked_for() {
    for (allowed, expected) in [(0, false), (1, true), (usize::MAX, true)] {
        let (directory, [signer]) = cold(allowed);
        signer.send(&directory, PRICE - 1);
        for _ in 0..2 * PRICE {
            assert!(!signer.holds(&directory, b"forged", &signer.valid));
        }
        assert!(!directory.is_precomputed(&signer.key));
        signer.send(&directory, 1);
        assert_eq!(directory.clone().is_precomputed(&signer.key), expected);
    }
}

#[test]
fn equally_busy_keys_do_not_take_turns() {
    let (directory, signers) = cold::<3>(2);
    for _ in 0..40 {
        signers
            .iter()
            .for_each(|signer| signer.send(&directory, PRICE));
        assert_eq!(tables(&directory, &signers), [true, true, false]);
    }
}

#[test]
fn a_busy_key_replaces_the_idle_one_however_busy_that_was() {
    let (directory, signers) = cold::<3>(2);
    let [steady, idle, newcomer] = &signers;
    steady.send(&directory, PRICE);
    idle.send(&directory, 200 * PRICE);
    for _ in 0..40 {
        steady.send(&directory, PRICE);
        newcomer.send(&directory, PRICE);
        assert!(directory.is_precomputed(&steady.key));
    }
    assert_eq!(tables(&directory, &signers), [true, false, true]);
}

#[test]
fn threads_keep_to_the_cap() {
    let (directory, signers) = cold::<4>(2);
    std::thread::scope(|scope| {
        for signer in &signers {
            scope.spawn(|| signer.send(&directory, 4 * PRICE));
        }
    });
    signers
        .iter()
        .for_each(|signer| signer.send(&directory, PRICE));
    assert_eq!(
        tables(&directory, &signers)
            .iter()
            .filter(|has| **has)
            .count(),
        2
    );
}

#[test]
fn grants_and_invocations_earn_tables_and_a_table_confers_no_trust() {
    let mut verifier = Verifier::new(executor(), policy(2));
    let both = [origin(), ruolan()];
    for identity in &both {
        verifier.directory_mut().pin(&identity.document(), NOW);
    }
    let send_anew = |verifier: &mut Verifier| {
        let chain = Chain::grant(&origin(), &terms(&ruolan()), NOW).unwrap();
        send(verifier, &ruolan(), &chain, NOW)
    };
    for _ in 0..=PRICE {
        send_anew(&mut verifier).unwrap();
    }
    let directory = verifier.directory_mut();
    assert!(
        both.iter()
            .map(Identity::public_key)
            .all(|key| directory.is_precomputed(&key))
    );
    directory.unpin(origin().did(), NOW);
    refused(send_anew(&mut verifier), Code::UnknownKey, &["yilan"]);
}
