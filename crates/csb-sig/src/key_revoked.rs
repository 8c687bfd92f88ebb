use csb_envelope::{Code, Did, Quoted, Refusal, Timestamp};

use crate::{Directory, KeyRecord, KeyStatement, Token};

/// The keys that a key revocation is meant to end, as a directory has them.
#[derive(Clone, Debug)]
pub struct KeyRevoked<'a> {
    key: &'a KeyRecord,
    successors: Vec<&'a KeyRecord>,
}

impl<'a> KeyRevoked<'a> {
    /// Looks up what `token` names, without verifying it. `None` if it is no key revocation, or
    /// `directory` does not have its key.
    pub fn find(token: &Token, directory: &'a Directory) -> Option<Self> {
        (KeyStatement::of(token) == Some(KeyStatement::Revocation)).then_some(())?;
        let claim = |name| token.claims().get(name)?.as_str();
        let names = |name, record: &KeyRecord| claim(name) == Some(&record.key.to_string());
        let owner = directory.principal(&claim("sub")?.parse::<Did>().ok()?)?;
        let key = owner.keys().iter().rfind(|record| names("key", record))?;
        let successors = owner.successors(key);
        Some(Self {
            key,
            successors: successors
                .take_while(|record| !names("keep", record))
                .collect(),
        })
    }

    /// The key that it names.
    pub fn key(&self) -> &'a KeyRecord {
        self.key
    }

    /// The keys that this one was rotated to, up to the one that the revocation keeps.
    pub fn successors(&self) -> &[&'a KeyRecord] {
        &self.successors
    }

    /// Fails if `token` is a key revocation that has left a successor working. Call it after
    /// [`Directory::import`], so that whoever revoked a stolen key learns that a thief may still sign.
    pub fn check_complete(
        token: &Token,
        directory: &'a Directory,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let meant = Self::find(token, directory).map(|revoked| revoked.successors);
        let left: Vec<_> = (meant.into_iter().flatten())
            .filter(|record| record.state(now, directory.policy()).is_live())
            .map(|record| Quoted::new(record.kid()).to_string())
            .collect();
        if left.is_empty() {
            return Ok(());
        }
        Err(Refusal::new(
            Code::KeyExpired,
            format!(
                "the key is revoked, but has no say over its successor {} any more, which still works",
                left.join(", ")
            ),
            "If a thief holds that key, have an Origin revoke it, or unpin its owner.",
        ))
    }
}
