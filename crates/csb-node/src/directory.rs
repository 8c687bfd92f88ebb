//! Whose keys a node trusts, and what it calls them.

use std::sync::Arc;

use csb_envelope::{Did, Quoted, Refusal};
use csb_mem::EventKind;
use csb_push::Draft;
use csb_sig::{Caps, DidDocument, Directory, KeyRecord, KeyState, KeyStatement, Principal, Token};

use self::key_revoked::KeyRevoked;
use crate::grants::Includes;
use crate::state::{Change, Reliance, Row};
use crate::step::Step;
use crate::{Error, Imported, Node};

mod key_revoked;

impl Node {
    /// This node's DID document, for others to [`pin`](Self::pin).
    pub fn document(&self) -> Result<DidDocument, Error> {
        Ok(self.own_principal()?.document())
    }

    pub(crate) fn own_principal(&self) -> Result<Principal, Error> {
        let own = self.read(|state| state.directory.principal(self.did()).cloned())?;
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
                .all(|key| document.keys().any(|other| other == key))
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
        self.write(|step| Ok(step.pin(document)))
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
        self.write(|step| {
            let principal = Arc::make_mut(&mut step.state.directory).unpin(did, step.now);
            Ok(principal
                .map(|principal| step.change_principal("unpinned", principal, None))
                .is_some())
        })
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
        let identity = self.identity()?;
        self.write(|step| {
            let known = step.state.directory.principal(document.did()).cloned();
            let earlier = known.as_ref().map(|known| known.endorsed_caps(self.did()));
            let caps = change(earlier.unwrap_or_default().narrowed_by(document.caps()));
            let dated = known
                .as_ref()
                .map(|known| known.next_endorsed_at(step.now))
                .filter(|next| *next <= step.now + self.config().tokens.clock_tolerance)
                .unwrap_or(step.now);
            let token = KeyStatement::endorse(&identity, &document.clone().with_caps(caps), dated)?;
            // Whoever endorses here is this home's operator too, and so may undo its own unpinning.
            if let Some(known) = known.filter(Principal::is_unpinned) {
                step.pin(&document.clone().with_caps(known.pinned_caps()));
            }
            step.take_key_statement(&token)?;
            Ok(token)
        })
    }

    /// Makes `name`, such as `若兰 🌸`, an alias of `did`.
    pub fn add_alias(&self, name: &str, did: &Did) -> Result<(), Error> {
        self.write(|step| {
            Arc::make_mut(&mut step.state.directory).add_alias(name, did.clone())?;
            step.state
                .journal(Change::Alias(name.into(), Some(did.clone())));
            step.note(EventKind::Setting, "alias", |event| {
                event.with("name", name).with("subject", did.as_str())
            });
            Ok(())
        })
    }

    /// Removes an alias. Returns false if there was none.
    pub fn remove_alias(&self, name: &str) -> Result<bool, Error> {
        self.write(|step| {
            let was_alias = step
                .state
                .directory
                .aliases()
                .any(|(alias, _)| alias == name);
            if was_alias {
                step.state.change(Change::Alias(name.into(), None));
                step.note(EventKind::Setting, "alias_removed", |event| {
                    event.with("name", name)
                });
            }
            Ok(was_alias)
        })
    }

    /// The principals, keys and aliases as they stand now.
    pub fn directory(&self) -> Result<Arc<Directory>, Error> {
        self.read(|state| state.directory.clone())
    }
}

impl Step<'_> {
    pub(crate) fn pin(&mut self, document: &DidDocument) -> Imported {
        let before = self.state.directory.principal(document.did()).cloned();
        let principal = Arc::make_mut(&mut self.state.directory).pin(document, self.now);
        self.store_pinned(before, principal)
    }

    /// Pins an Origin's document from its domain's introduction, under the operator's caps and removals.
    pub(crate) fn introduce(&mut self, document: &DidDocument) -> Result<Imported, Refusal> {
        let before = self.state.directory.principal(document.did()).cloned();
        let principal = Arc::make_mut(&mut self.state.directory).introduce(document, self.now)?;
        Ok(self.store_pinned(before, principal))
    }

    fn store_pinned(&mut self, before: Option<Principal>, principal: Principal) -> Imported {
        let imported = Imported::new("document", format!("pinned {}", principal.did()));
        if before.as_ref() == Some(&principal) {
            return imported.unchanged();
        }
        let losses = before.map(|before| self.displaced(&before, &principal));
        self.change_principal("pinned", principal, None);
        losses
            .into_iter()
            .flatten()
            .fold(imported, Imported::with_warning)
    }

    /// What pinning has taken from a principal, as warnings.
    fn displaced(&self, before: &Principal, after: &Principal) -> Vec<String> {
        let (did, state) = (after.did(), |key: &KeyRecord| {
            key.state(self.now, &self.node.config.tokens)
        });
        // Keys are only ever added, so the two lists line up.
        let keys = before.keys().iter().zip(after.keys());
        let withdrawn =
            keys.filter(|(was, is)| state(was).is_live() && state(is) == KeyState::Withdrawn);
        let mut warnings: Vec<_> = withdrawn
            .map(|(key, _)| format!(
                "the document leaves out the key {} of {did}, so what that signed no longer counts; if the document is an old one, pin the current one",
                Quoted::new(key.kid())
            ))
            .collect();
        let (was, is) = (before.pinned_caps(), after.pinned_caps());
        if was != Caps::default() && is.clone().narrowed_by(&was) != is {
            warnings.push(format!(
                "the document lifts caps that were pinned for {did}; to keep them, pin it with its `delegation` block"
            ));
        }
        warnings
    }

    pub(crate) fn take_key_statement(&mut self, token: &Token) -> Result<Imported, Refusal> {
        let kind = token.kind().unwrap_or_default();
        let Some(principal) = KeyStatement::evaluate(token, &self.state.directory, self.now)?
        else {
            // A key revocation that left a successor working fails each time that it comes.
            let (directory, owner) = (&self.state.directory, token.claims().get("sub"));
            let owner = owner.and_then(|owner| owner.as_str()?.parse().ok());
            let revoked = (owner.and_then(|owner| directory.principal(&owner))).and_then(|known| {
                KeyRevoked::read(token, known.keys(), known, self.now, directory.policy())
            });
            revoked.map_or(Ok(()), |revoked| revoked.check_complete())?;
            return Ok(
                Imported::new(kind, "it is no newer than what is known here".into()).unchanged(),
            );
        };
        let (owner, before) = (principal.did().clone(), self.state.directory.clone());
        let old_keys = before.principal(&owner).map_or(&[][..], Principal::keys);
        let is_news = |key: &&KeyRecord| !old_keys.contains(key);
        let news = principal.keys().iter().rfind(is_news);
        let revoked = KeyRevoked::read(token, old_keys, &principal, self.now, before.policy());
        let kid = revoked.as_ref().map_or(news, |revoked| Some(revoked.key));
        let kid = kid.map_or("", KeyRecord::kid).to_owned();

        let quoted = Quoted::new(&kid);
        let (what, summary, draft) = match KeyStatement::of(token) {
            Some(KeyStatement::Announcement) => (
                "rotated",
                format!("{owner} rotated to the key {quoted}"),
                Some(Draft::key_announcement(&owner, &kid, token.as_str())),
            ),
            Some(KeyStatement::Revocation) => (
                "revoked",
                format!(
                    "the key {quoted} of {owner} is revoked{}",
                    revoked.as_ref().map(KeyRevoked::others).unwrap_or_default()
                ),
                Some(Draft::key_revocation(&owner, &kid, token.as_str())),
            ),
            _ => (
                "endorsed",
                format!("took the endorsed document of {owner}"),
                None,
            ),
        };
        let outcome = revoked.map_or(Ok(()), |revoked| revoked.check_complete());
        self.change_principal(what, principal, Some(token));
        if let Some(draft) = draft.filter(|_| owner.is_in(before.domain())) {
            self.tell_peers(&self.node.did, &draft);
        }
        outcome.map(|()| Imported::new(kind, summary))
    }

    /// Stores a principal, and ends whatever rested on a key or cap that it no longer has.
    fn change_principal(&mut self, what: &str, principal: Principal, cause: Option<&Token>) {
        let (did, document) = (principal.did().clone(), principal.document().to_json());
        self.state.change(Change::Principal(Box::new(principal)));
        self.note(EventKind::Key, what, |event| {
            let event = event
                .with("subject", did.as_str())
                .with("document", document);
            cause
                .into_iter()
                .fold(event, |event, token| event.with_token(token.as_str()))
        });

        // An Origin's key also stands behind its domain's endorsed documents and its word on trust.
        let (mut affected, mut changed) = (Vec::new(), Vec::new());
        if did.is_origin() {
            let (known, domain) = (self.state.directory.principals(), did.domain());
            affected.extend(
                known
                    .map(Principal::did)
                    .filter(|other| other.is_in(&domain))
                    .cloned(),
            );
            changed.push(Reliance::Origin(did));
            changed.extend(self.drop_discredited_trust().then_some(Reliance::Trust));
        } else {
            affected.push(did);
        }
        let grants = self
            .state
            .grants
            .tagged(affected.into_iter().map(Includes::Principal));
        self.review_grants(&grants, None);
        changed.extend(grants.iter().map(|known| Reliance::Grant(known.key())));
        self.review(changed);
    }
}
