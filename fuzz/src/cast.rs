//! The principals and the time of `docs/samples/signed`, so that those samples verify here.

use std::sync::LazyLock;

use csb_envelope::{Did, Timestamp};
use csb_sig::{Directory, Identity, Policy, SecretKey};

pub const START: Timestamp = Timestamp::from_secs(1_800_000_000);
pub const EXECUTOR: &str = "did:csb:home:agent:exec";
pub const EXECUTOR_SEED: [u8; 32] = [6; 32];

/// A script's name for each key, and its owner. The seed is 32 bytes of its position.
const KEYS: [(&str, &str); 8] = [
    ("yilan", "did:csb:home:origin:yilan"),
    ("ruolan", "did:csb:home:agent:ruolan"),
    ("axuan", "did:csb:home:agent:axuan"),
    ("owner", "did:csb:away:origin:owner"),
    ("mingde", "did:csb:away:agent:mingde"),
    ("exec", EXECUTOR),
    ("ruolan-next", "did:csb:home:agent:ruolan"),
    ("newcomer", "did:csb:home:agent:newcomer"),
];

static IDENTITIES: LazyLock<Vec<Identity>> = LazyLock::new(|| {
    let identity = |((_, did), seed): (&(&str, &str), u8)| {
        Identity::new(did.parse().unwrap(), SecretKey::from_bytes(&[seed; 32]))
    };
    KEYS.iter().zip(1..).map(identity).collect()
});

pub fn named(name: &str) -> Option<&'static Identity> {
    IDENTITIES.get(KEYS.iter().position(|(known, _)| *known == name)?)
}

/// The keys that are trusted from the start. The last two need a statement to introduce them.
pub fn pinned() -> &'static [Identity] {
    &IDENTITIES[..6]
}

pub fn executor() -> Did {
    EXECUTOR.parse().unwrap()
}

pub fn directory(policy: Policy) -> Directory {
    let mut directory = Directory::new(executor().domain(), policy);
    for identity in pinned() {
        directory.pin(&identity.document(), START);
    }
    directory
}
