//! Whose keys a node trusts, and what it calls them.

use std::sync::Arc;

use csb_envelope::{Did, Refusal, Timestamp};
use csb_mem::EventKind;
use csb_sig::{Caps, DidDocument, Directory, Identity, KeyStatement, Principal, Token};

use crate::engine::imported::Imported;
use crate::engine::statements::Came;
use crate::error::Error;
use crate::node::Node;

impl Node {
    /// This node's DID document, for others to [`pin`](Self::pin).
    pub fn document(&self) -> Result<DidDocument, Error> {
        Ok(self.own_principal()?.document())
    }

    pub(crate) fn own_principal(&self) -> Result<Principal, Error> {
        let own = self.read(|state| state.directory().principal(self.did()).cloned())?;
        own.ok_or_else(|| {
            Error::Store(csb_store::Error::Damaged(
                "it lacks the node's own document".into(),
            ))
        })
    }

    /// Trusts the keys in `document` to speak for its principal, in place of any earlier document.
    ///
    /// This is the root of all trust: get the document by a channel that you trust. Pinning an
    /// Origin of this node's own domain lets it instruct here without limit. The document's caps,
    /// and its leaving a key out, hold against any statement until the next pin. The result warns
    /// of each live key, and of any pinned caps, that the document displaces.
    pub fn pin(&self, document: &DidDocument) -> Result<Imported, Error> {
        // Pinning replaces a principal's keys, so this would leave the node unable to sign.
        let keeps = |own: DidDocument| {
            own.keys()
                .all(|(_, key)| document.keys().any(|(_, other)| other == key))
        };
        if document.did() == self.did() && !keeps(self.document()?) {
            return Err(Error::Refused(Refusal::malformed(
                format!(
                    "the document names this node's own principal, {}, without its keys",
                    self.did()
                ),
                "Check that this is the right home, and give each principal a DID of its own.",
            )));
        }
        self.replace_document(document)
    }

    pub(crate) fn replace_document(&self, document: &DidDocument) -> Result<Imported, Error> {
        self.write_widening(|engine| Ok(engine.pin(document)))
    }

    /// Stops trusting the keys of `did`, and of the agents that it endorsed, until it is
    /// [pinned](Self::pin) again. Returns false if it was not known.
    pub fn unpin(&self, did: &Did) -> Result<bool, Error> {
        if did == self.did() {
            return Err(Refusal::malformed(
                "a node cannot unpin itself",
                "Revoke or rotate its key instead.",
            )
            .into());
        }
        self.write(|engine| Ok(engine.unpin(did)))
    }

    /// Signs an agent's `document` as its Origin, so that whoever has pinned the Origin needs
    /// nothing more. The agent [imports](Self::import) it, and then sends it with its messages.
    ///
    /// The caps that this Origin last endorsed stay, and the document's own can only narrow them,
    /// since the agent writes it. To change them, use [`endorse_with_caps`](Self::endorse_with_caps).
    pub fn endorse(&self, document: &DidDocument) -> Result<Token, Error> {
        self.endorse_with_caps(document, |caps| caps)
    }

    /// Like [`endorse`](Self::endorse), with the caps that `change` makes of those that it would sign.
    pub fn endorse_with_caps(
        &self,
        document: &DidDocument,
        change: impl FnOnce(Caps) -> Caps,
    ) -> Result<Token, Error> {
        self.vouch(KeyStatement::endorse, document, change, self.now())
    }

    /// Has `sign` vouch for `document` as of a date, with the caps that `change` makes of the earlier ones.
    pub(super) fn vouch(
        &self,
        sign: fn(&Identity, &DidDocument, Timestamp) -> Result<Token, Refusal>,
        document: &DidDocument,
        change: impl FnOnce(Caps) -> Caps,
        as_of: Timestamp,
    ) -> Result<Token, Error> {
        let identity = self.identity()?;
        self.write_widening(|engine| {
            let directory = engine.state.directory().clone();
            let known = directory.principal(document.did());
            // Its word replaces that of the Origins which it oversees, so it keeps their caps too.
            let is_own = |origin: &&Did| {
                *origin == self.did() || directory.overseers(origin).any(|it| it == self.did())
            };
            let setters = directory
                .principals()
                .map(Principal::did)
                .filter(|it| it.is_origin())
                .filter(is_own);
            let earlier = setters.filter_map(|origin| Some(known?.endorsed_caps(origin)));
            let caps = change(
                earlier
                    .fold(Caps::default(), |all, it| all.narrowed_by(&it))
                    .narrowed_by(document.caps()),
            );
            let dated = known
                .map(|known| known.next_endorsed_at(as_of))
                .filter(|next| *next <= engine.now + self.config().tokens.clock_tolerance)
                .unwrap_or(engine.now);
            let token = sign(&identity, &document.clone().with_caps(caps), dated)?;
            // Whoever endorses here is this home's operator too, and so may undo its own unpinning.
            if let Some(known) = known.filter(|it| it.is_unpinned() && !it.did().is_origin()) {
                engine.pin(&document.clone().with_caps(known.pinned_caps()));
            }
            engine.take_key_statement(&token, Came::Now)?;
            engine.log_token(&token, self.did(), Came::Now);
            engine.state.keys.set_endorsed_here(document.did(), true);
            Ok(token)
        })
    }

    /// Makes `name`, such as `若兰 🌸`, an alias of `did`.
    pub fn add_alias(&self, name: &str, did: &Did) -> Result<(), Error> {
        self.write(|engine| {
            engine.state.keys.add_alias(name, did)?;
            engine.note(EventKind::Setting, "alias", |event| {
                event.with("name", name).with("subject", did.as_str())
            });
            Ok(())
        })
    }

    /// Removes an alias. Returns false if there was none.
    pub fn remove_alias(&self, name: &str) -> Result<bool, Error> {
        self.write(|engine| {
            let was_alias = engine.state.keys.remove_alias(name);
            if was_alias {
                engine.note(EventKind::Setting, "alias_removed", |event| {
                    event.with("name", name)
                });
            }
            Ok(was_alias)
        })
    }

    /// The principals, keys and aliases as they stand now.
    pub fn directory(&self) -> Result<Arc<Directory>, Error> {
        self.read(|state| state.directory().clone())
    }
}
