//! A domain's several Origins: adding one, removing one, and handing over.

use std::time::Duration;

use csb_envelope::{Code, Did, Refusal, Timestamp};
use csb_sig::{Caps, DidDocument, Directory, Handover, KeyRecord, KeyStatement, Principal, Token};

use crate::engine::statements::Came;
use crate::error::Error;
use crate::node::Node;

/// What an Origin can do about the other Origins of its domain, from [`Node::origins`].
///
/// An added Origin is below the one that added it. An Origin can revoke the grants and keys of those
/// below it, and never of one above it. Each result is a statement, which counts wherever it arrives.
#[derive(Clone, Copy, Debug)]
pub struct Origins<'a>(&'a Node);

impl Node {
    /// This Origin's say over the others of its domain.
    pub fn origins(&self) -> Origins<'_> {
        Origins(self)
    }
}

impl Origins<'_> {
    /// Adds the Origin that has `document` below this one, or gives one that is there a new document.
    ///
    /// Its caps are what `change` makes of the earlier ones and the document's. This Origin's own hold too.
    pub fn add(
        self,
        document: &DidDocument,
        change: impl FnOnce(Caps) -> Caps,
    ) -> Result<Token, Error> {
        let (node, did) = (self.0, document.did());
        let directory = node.directory()?;
        let keeps_keys = |known: &Principal| {
            let pinned = known.document();
            known.endorsed_by().is_some()
                || pinned.keys().next().is_none()
                || pinned
                    .keys()
                    .any(|(_, own)| document.keys().any(|(_, key)| key == own))
        };
        if !directory.principal(did).is_none_or(keeps_keys) {
            return Err(Error::Refused(Refusal::new(
                Code::UntrustedRoot,
                format!("{did} is pinned here with other keys, and no statement replaces those"),
                "Pin this document first, wherever that Origin is pinned.",
            )));
        }
        node.vouch(KeyStatement::add_origin, document, change, node.now())
    }

    /// Revokes every key of `origin`. That ends its grants, the agents that it endorsed, and the Origins that it added.
    pub fn remove(self, origin: &Did) -> Result<Vec<Token>, Error> {
        let (node, mut tokens) = (self.0, Vec::new());
        let directory = node.directory()?;
        if !origin.is_origin()
            || !directory.governs(node.did(), origin)
            || directory.principal(origin).is_none()
        {
            return Err(Error::Refused(Refusal::new(
                Code::UntrustedRoot,
                format!("{origin} is no Origin below {}", node.did()),
                "See who added whom with `csb origin`.",
            )));
        }
        // One revocation reaches each key that its key was rotated to.
        while let Some(key) = unrevoked_key(&*node.directory()?, origin) {
            tokens.push(node.revoke_key(origin, &key)?);
        }
        Ok(tokens)
    }

    /// Gives this Origin's place to `heir`, which it has added or which is pinned beside it.
    ///
    /// This Origin then grants and instructs no more. What it has signed works for `overlap`, or until its
    /// key ends. In that time the heir's [`renew_due`](crate::Wallet::renew_due) takes all that over.
    pub fn hand_over(self, heir: &Did, overlap: Duration) -> Result<Vec<Token>, Error> {
        let (node, now) = (self.0, self.0.now());
        let directory = node.directory()?;
        let known = directory
            .principal(heir)
            .filter(|it| has_live_key(it, &directory, now));
        let Some(known) = known.filter(|_| directory.governs(node.did(), heir) && heir.is_origin())
        else {
            directory.check_in_office(node.did(), Timestamp::MAX)?;
            return Err(Error::Refused(Refusal::new(
                Code::UntrustedRoot,
                format!(
                    "{heir} is no Origin with a live key that is below {}, or pinned beside it",
                    node.did()
                ),
                "Add it first, from its present `csb did`.",
            )));
        };
        node.wallet().recall()?;
        let mut tokens = Vec::new();
        if directory.added_by(heir).is_some() {
            tokens.push(self.add(&known.document(), |_| Caps::default())?);
        }
        let handover = Handover::sign(&node.identity()?, heir, now + overlap, node.now())?;
        node.write_widening(|engine| engine.take_key_statement(&handover, Came::Now))?;
        tokens.push(handover);
        Ok(tokens)
    }
}

pub(super) fn has_live_key(known: &Principal, directory: &Directory, now: Timestamp) -> bool {
    (known.keys().iter()).any(|key| directory.standing(&key.reference(known.did()), now).is_ok())
}

fn unrevoked_key(directory: &Directory, owner: &Did) -> Option<String> {
    let keys = directory.principal(owner)?.keys();
    // Of two keys with one name, only the later can be named.
    let is_nameable = |key: &&KeyRecord| keys.iter().rfind(|it| it.kid() == key.kid()) == Some(key);
    let key = keys
        .iter()
        .filter(is_nameable)
        .find(|key| key.revoked_at().is_none())?;
    Some(key.kid().into())
}
