//! Pins and key statements, which change whose keys the node trusts.

use csb_envelope::{Did, Quoted, Refusal};
use csb_mem::EventKind;
use csb_push::Draft;
use csb_sig::{Caps, DidDocument, KeyRecord, KeyState, KeyStatement, Principal, Token};

use crate::engine::Engine;
use crate::engine::imported::Imported;
use crate::engine::state::grants::Includes;
use crate::engine::state::instructions::Reliance;
use crate::engine::state::reviews::Subject;
use crate::engine::statements::key_revoked::KeyRevoked;

impl Engine<'_> {
    /// Returns false if `did` was not known.
    pub(crate) fn unpin(&mut self, did: &Did) -> bool {
        let principal = self
            .state
            .keys
            .edit(|directory| directory.unpin(did, self.now));
        principal
            .map(|principal| self.change_principal("unpinned", principal, None))
            .is_some()
    }

    pub(crate) fn pin(&mut self, document: &DidDocument) -> Imported {
        let before = self.state.directory().principal(document.did()).cloned();
        let principal = self
            .state
            .keys
            .edit(|directory| directory.pin(document, self.now));
        self.store_pinned(before, principal)
    }

    /// Pins an Origin's document from its domain's introduction, under the operator's caps and removals.
    pub(crate) fn introduce(&mut self, document: &DidDocument) -> Result<Imported, Refusal> {
        let before = self.state.directory().principal(document.did()).cloned();
        let principal = self
            .state
            .keys
            .edit(|directory| directory.introduce(document, self.now))?;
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
            key.state(self.now, &self.state.config.tokens)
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
        let Some(principal) = KeyStatement::evaluate(token, self.state.directory(), self.now)?
        else {
            // A key revocation that left a successor working fails each time that it comes.
            let (directory, owner) = (self.state.directory(), token.claims().get("sub"));
            let owner = owner.and_then(|owner| owner.as_str()?.parse().ok());
            let revoked = (owner.and_then(|owner| directory.principal(&owner))).and_then(|known| {
                KeyRevoked::read(token, known.keys(), known, self.now, directory.policy())
            });
            revoked.map_or(Ok(()), |revoked| revoked.check_complete())?;
            return Ok(
                Imported::new(kind, "it is no newer than what is known here".into()).unchanged(),
            );
        };
        let (owner, before) = (principal.did().clone(), self.state.directory().clone());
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
            self.pass_on(self.state.did.clone(), draft);
        }
        outcome.map(|()| Imported::new(kind, summary))
    }

    /// Stores a principal, and ends whatever rested on a key or cap that it no longer has.
    fn change_principal(&mut self, what: &str, principal: Principal, cause: Option<&Token>) {
        let (did, document) = (principal.did().clone(), principal.document().to_json());
        self.state.keys.put(principal);
        self.note(EventKind::Key, what, |event| {
            let event = event
                .with("subject", did.as_str())
                .with("document", document);
            cause
                .into_iter()
                .fold(event, |event, token| event.with_token(token.as_str()))
        });

        let grants = |includes: Includes<'_>| Subject::Grants {
            tag: includes.tag(),
            cause: None,
        };
        if !did.is_origin() {
            return self.review([grants(Includes::Principal(&did))]);
        }
        // An Origin's key also stands behind its domain's endorsed documents and its word on trust.
        let trust = self.drop_discredited_trust().then_some(Reliance::Trust);
        let reliant = trust.into_iter().chain([Reliance::Origin(&did)]);
        let instructions = reliant.map(|reliance| Subject::Instructions(reliance.tag()));
        self.review(instructions.chain([grants(Includes::Domain(&did.domain()))]));
    }
}
