use csb_envelope::{Code, Quoted, Refusal, Timestamp};
use csb_sig::{KeyRecord, KeyStatement, Policy, Principal, Token};

/// What a key revocation has done to a key's successors.
pub(super) struct KeyRevoked<'a> {
    pub(super) key: &'a KeyRecord,
    ended: Vec<&'a KeyRecord>,
    /// The live successors that the revocation did not keep, but could not end.
    left: Vec<&'a KeyRecord>,
}

impl<'a> KeyRevoked<'a> {
    pub(super) fn read(
        token: &Token,
        before: &[KeyRecord],
        after: &'a Principal,
        now: Timestamp,
        policy: &Policy,
    ) -> Option<Self> {
        (KeyStatement::of(token) == Some(KeyStatement::Revocation)).then_some(())?;
        let names = |claim, record: &KeyRecord| {
            let named = token.claims().get(claim);
            named.is_some_and(|named| *named == record.public_key().to_string())
        };
        let key = after.keys().iter().rfind(|record| names("key", record))?;
        let meant = || {
            after
                .successors(key)
                .take_while(|record| !names("keep", record))
        };
        Some(Self {
            key,
            ended: meant().filter(|record| !before.contains(record)).collect(),
            left: meant()
                .filter(|record| record.state(now, policy).is_live())
                .collect(),
        })
    }

    pub(super) fn others(&self) -> String {
        match self.ended.is_empty() {
            true => String::new(),
            false => format!(
                ", and so is each key that it was rotated to: {}",
                kids(&self.ended)
            ),
        }
    }

    /// Fails if the revocation has left a successor that it was meant to end.
    pub(super) fn check_complete(&self) -> Result<(), Refusal> {
        if self.left.is_empty() {
            return Ok(());
        }
        Err(Refusal::new(
            Code::KeyExpired,
            format!(
                "the key is revoked, but has no say over its successor {} any more, which still works",
                kids(&self.left)
            ),
            "If a thief holds that key, have an Origin revoke it, or unpin its owner.",
        ))
    }
}

fn kids(keys: &[&KeyRecord]) -> String {
    let quoted = keys.iter().map(|key| Quoted::new(key.kid()).to_string());
    quoted.collect::<Vec<_>>().join(", ")
}
