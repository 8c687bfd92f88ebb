use std::collections::BTreeMap;
use std::fmt;

use aes_gcm::aead::{Aead, AeadInOut, KeyInit, Payload};
use aes_gcm::{Aes256Gcm, Nonce};
use hkdf::Hkdf;
use hmac::{Hmac, Mac};
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::Error;

const SALT_BYTES: usize = 24;
const TAG_BYTES: usize = 16;

/// A 256-bit key for sealing with AES-256-GCM, wiped when dropped.
///
/// Each message is sealed under its own key, derived by HKDF-SHA-256 from a random salt. Random
/// 96-bit nonces under one key would be good for 2^32 messages, which a busy node passes in weeks.
#[derive(Clone)]
pub struct DataKey(Zeroizing<[u8; 32]>);

impl DataKey {
    /// A new key from the operating system's random source.
    pub fn generate() -> Result<Self, Error> {
        let mut key = Self(Zeroizing::default());
        getrandom::fill(key.0.as_mut()).map_err(Error::system)?;
        Ok(key)
    }

    /// The key with these bytes, or `None` if there are not 32 of them.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Zeroizing::new).map(Self)
    }

    /// The secret bytes.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// Encrypts `plaintext`, so that it opens only with the same `context`.
    pub fn seal(&self, context: &[u8], plaintext: &[u8]) -> Result<Vec<u8>, Error> {
        self.seal_after(&[], context, plaintext)
    }

    /// `prefix`, and then the salt, the ciphertext and the tag, made in one buffer.
    fn seal_after(
        &self,
        prefix: &[u8],
        context: &[u8],
        plaintext: &[u8],
    ) -> Result<Vec<u8>, Error> {
        let mut salt = [0; SALT_BYTES];
        getrandom::fill(&mut salt).map_err(Error::system)?;
        let cipher = self.cipher(&salt)?;
        let mut sealed = [prefix, &salt, plaintext, &[0; TAG_BYTES]].concat();
        let (_, rest) = sealed.split_at_mut(prefix.len() + SALT_BYTES);
        let (text, tag) = rest.split_at_mut(plaintext.len());
        let made = cipher.encrypt_inout_detached(&Nonce::default(), context, text.into());
        tag.copy_from_slice(&made.map_err(Error::system)?);
        Ok(sealed)
    }

    /// Decrypts what [`seal`](Self::seal) made.
    pub fn open(&self, context: &[u8], sealed: &[u8]) -> Result<Vec<u8>, Error> {
        let (salt, ciphertext) = sealed.split_first_chunk().ok_or(Error::Unsealable)?;
        let payload = Payload {
            msg: ciphertext,
            aad: context,
        };
        self.cipher(salt)?
            .decrypt(&Nonce::default(), payload)
            .map_err(|_| Error::Unsealable)
    }

    /// A key for indexing what this one seals, without showing it.
    pub fn index_key(&self) -> Result<IndexKey, Error> {
        let key = self.derive(&[b"csb index 1"])?;
        Hmac::new_from_slice(key.as_ref())
            .map(IndexKey)
            .map_err(Error::system)
    }

    fn cipher(&self, salt: &[u8; SALT_BYTES]) -> Result<Aes256Gcm, Error> {
        Aes256Gcm::new_from_slice(self.derive(&[b"csb seal 1", salt])?.as_ref())
            .map_err(Error::system)
    }

    fn derive(&self, info: &[&[u8]]) -> Result<Zeroizing<[u8; 32]>, Error> {
        let mut key = Zeroizing::new([0; 32]);
        let derivation = Hkdf::<Sha256>::from_prk(self.as_bytes()).map_err(Error::system)?;
        derivation
            .expand_multi_info(info, key.as_mut())
            .map_err(Error::system)?;
        Ok(key)
    }
}

impl fmt::Debug for DataKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DataKey(..)")
    }
}

/// An HMAC-SHA-256 key, which stands between a term and its place in an index.
#[derive(Clone)]
pub struct IndexKey(Hmac<Sha256>);

impl IndexKey {
    /// The first half of the HMAC of `pieces` laid end to end.
    pub fn blind(&self, pieces: &[&[u8]]) -> [u8; 16] {
        let mut mac = self.0.clone();
        pieces.iter().for_each(|piece| mac.update(piece));
        mac.finalize()
            .into_bytes()
            .first_chunk()
            .copied()
            .unwrap_or_default()
    }
}

impl fmt::Debug for IndexKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("IndexKey(..)")
    }
}

/// Numbered [`DataKey`]s, for a store that rotates its key. The highest seals, and each opens what it once sealed.
#[derive(Clone, Debug, Default)]
pub struct Keyring(BTreeMap<u32, DataKey>);

impl Keyring {
    /// The key that seals, and its number.
    pub fn newest(&self) -> Result<(u32, &DataKey), Error> {
        let newest = self.0.last_key_value().map(|(number, key)| (*number, key));
        newest.ok_or_else(|| Error::system("there is no data key"))
    }

    /// Whether `sealed` is under the newest key already.
    pub fn is_current(&self, sealed: &[u8]) -> bool {
        self.newest()
            .is_ok_and(|(number, _)| sealed.starts_with(&number.to_be_bytes()))
    }

    /// Encrypts `plaintext` under the newest key.
    pub fn seal(&self, context: &[u8], plaintext: &[u8]) -> Result<Vec<u8>, Error> {
        let (number, key) = self.newest()?;
        key.seal_after(&number.to_be_bytes(), context, plaintext)
    }

    /// Decrypts what [`seal`](Self::seal) made.
    pub fn open(&self, context: &[u8], sealed: &[u8]) -> Result<Vec<u8>, Error> {
        let (number, sealed) = sealed.split_first_chunk().ok_or(Error::Unsealable)?;
        self.0
            .get(&u32::from_be_bytes(*number))
            .ok_or(Error::Unsealable)?
            .open(context, sealed)
    }
}

impl FromIterator<(u32, DataKey)> for Keyring {
    fn from_iter<I: IntoIterator<Item = (u32, DataKey)>>(keys: I) -> Self {
        Self(keys.into_iter().collect())
    }
}
