//! A home's private keys: PKCS#8 in PEM, encrypted if the home has a passphrase.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use csb_envelope::{Code, Refusal};
use csb_sig::{KeyLabel, PublicKey, SecretKey};
use pkcs8::der::Decode;
use pkcs8::der::pem::PemLabel;
use pkcs8::pkcs5::{pbes2, scrypt};
use pkcs8::{EncryptedPrivateKeyInfoRef, LineEnding, PrivateKeyInfoRef, SecretDocument};
use zeroize::Zeroizing;

use super::{Home, KEYS, names_in, read_text, replace, write_new};
use crate::error::Error;

/// Gives a home's passphrase, when a key that is under one is needed.
pub(crate) type AskPassphrase = dyn Fn() -> Result<Zeroizing<String>, Refusal> + Send + Sync;

/// OWASP's advice for scrypt: each guess takes 128 MiB.
const SCRYPT_LOG_N: u8 = 17;

const LOCKED: &str = EncryptedPrivateKeyInfoRef::PEM_LABEL;

impl Home {
    pub(crate) fn key_path(&self, public: &PublicKey) -> PathBuf {
        self.0.join(KEYS).join(format!("{public}.pem"))
    }

    /// Puts `key` under the passphrase of the other keys, if they have one.
    pub(crate) fn save_key(
        &self,
        key: &SecretKey,
        label: &KeyLabel,
        ask: &AskPassphrase,
    ) -> Result<(), Error> {
        let (path, mut pem) = (self.key_path(&key.public_key()), label.pem_of(key)?);
        if let Some((other, locked)) = self
            .key_files()?
            .into_iter()
            .find(|(_, pem)| is_locked(pem))
        {
            unlock(&other, locked, ask)?;
            pem = lock(&path, &pem, &ask()?)?;
        }
        write_new(&path, pem.as_bytes())
    }

    pub(crate) fn load_key(
        &self,
        public: &PublicKey,
        ask: &AskPassphrase,
    ) -> Result<Option<SecretKey>, Error> {
        let path = self.key_path(public);
        let Some(pem) = read_text(&path)? else {
            return Ok(None);
        };
        match SecretKey::from_pem(&unlock(&path, pem, ask)?)
            .map_err(|refusal| Error::home(&path, refusal))?
        {
            key if key.public_key() == *public => Ok(Some(key)),
            _ => Err(Error::home(
                &path,
                "holds another key; restore it from a backup",
            )),
        }
    }

    pub(crate) fn remove_key(&self, public: &PublicKey) -> Result<(), Error> {
        let path = self.key_path(public);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::home(&path, error)),
            _ => Ok(()),
        }
    }

    pub(crate) fn has_passphrase(&self) -> Result<bool, Error> {
        Ok(self.key_files()?.iter().any(|(_, pem)| is_locked(pem)))
    }

    /// Writes every key again, under `new` or under none. A run that is cut short can be repeated.
    pub(crate) fn set_passphrase(
        &self,
        new: Option<&str>,
        ask: &AskPassphrase,
    ) -> Result<(), Error> {
        let mut rewritten = Vec::new();
        for (path, pem) in self.key_files()? {
            let new_one = Zeroizing::new(String::from(new.unwrap_or_default()));
            let plain = unlock(&path, pem.clone(), ask).or_else(|error| {
                unlock(&path, pem, &move || Ok(new_one.clone())).map_err(|_| error)
            })?;
            let pem = new.map_or(Ok(plain.clone()), |new| lock(&path, &plain, new))?;
            rewritten.push((path, pem));
        }
        rewritten
            .iter()
            .try_for_each(|(path, pem)| replace(path, pem.as_bytes()))
    }

    fn key_files(&self) -> Result<Vec<(PathBuf, Zeroizing<String>)>, Error> {
        let keys = self.0.join(KEYS);
        let mut files = Vec::new();
        for name in names_in(&keys).map_err(|error| Error::home(&keys, error))? {
            let path = keys.join(&name);
            if name.ends_with(".pem")
                && let Some(pem) = read_text(&path)?
            {
                files.push((path, pem));
            }
        }
        Ok(files)
    }
}

fn is_locked(pem: &str) -> bool {
    pem.contains(LOCKED)
}

fn lock(path: &Path, pem: &str, passphrase: &str) -> Result<Zeroizing<String>, Error> {
    let encrypt = || -> Result<_, Box<dyn std::error::Error>> {
        let (mut salt, mut iv) = ([0; 16], [0; 16]);
        [&mut salt, &mut iv]
            .into_iter()
            .try_for_each(|it| getrandom::fill(it))?;
        let cost = scrypt::Params::new(SCRYPT_LOG_N, 8, 1)?;
        let scheme = pbes2::Parameters::generate_scrypt_aes256cbc(cost, &salt, iv)?;
        let (_, plain) = SecretDocument::from_pem(pem.trim())?;
        let encrypted = scheme.encrypt(passphrase, plain.as_bytes())?;
        let info = EncryptedPrivateKeyInfoRef {
            encryption_algorithm: scheme.into(),
            encrypted_data: pkcs8::der::asn1::OctetStringRef::new(&encrypted)?,
        };
        Ok(SecretDocument::encode_msg(&info)?.to_pem(LOCKED, LineEnding::LF)?)
    };
    encrypt().map_err(|error| Error::home(path, format_args!("cannot be encrypted: {error}")))
}

/// `pem` with no passphrase.
fn unlock(
    path: &Path,
    pem: Zeroizing<String>,
    ask: &AskPassphrase,
) -> Result<Zeroizing<String>, Error> {
    if !is_locked(&pem) {
        return Ok(pem);
    }
    let damaged = |_| Error::home(path, "is no encrypted PKCS#8 key; restore it from a backup");
    let (_, document) = SecretDocument::from_pem(pem.trim()).map_err(damaged)?;
    let info = EncryptedPrivateKeyInfoRef::from_der(document.as_bytes()).map_err(damaged)?;
    let plain = info.decrypt(ask()?.as_bytes()).map_err(|_| {
        Refusal::new(
            Code::Unavailable,
            "that is not the passphrase of this home's key",
            "Try again.",
        )
    })?;
    plain
        .to_pem(PrivateKeyInfoRef::PEM_LABEL, LineEnding::LF)
        .map_err(damaged)
}
