//! Signing again what a peer could no longer check, or soon cannot: the word of an Origin's earlier
//! keys, and of the Origins that have handed over to it.

use std::time::Duration;

use csb_envelope::{Did, Refusal, Timestamp};
use csb_sig::{Caps, Directory, KeyRecord, KeyStatement, Principal, Statement, Token};

use crate::engine::statements::Came;
use crate::error::Error;
use crate::node::Node;
use crate::node::origins::has_live_key;
use crate::node::wallet::Renewed;

/// What a revocation of a grant or a key says.
const REVOKING_CLAIMS: [&str; 5] = ["delegation_id", "delegation_iss", "sub", "key", "keep"];

impl Node {
    /// Does all that, if this node is an Origin in office. `kid` is its present key.
    pub(super) fn take_over_statements(
        &self,
        kid: &str,
        renewed: &mut Renewed,
    ) -> Result<(), Error> {
        let (directory, own) = (self.directory()?, self.did());
        if !own.is_origin() || directory.check_in_office(own, Timestamp::MAX).is_err() {
            return Ok(());
        }
        for known in directory.principals() {
            if let Some(caps) = self.caps_to_vouch_with(known, kid, &directory)? {
                let vouched = self.vouch_again(known, caps).map(|_| known.did().clone());
                let vouched = renewed.note(known.did(), vouched)?;
                renewed.endorsed.extend(vouched);
            }
        }
        let origins = directory.principals().map(Principal::did);
        let leavers =
            Vec::from_iter(origins.filter(|it| directory.heirs(it).any(|heir| heir == own)));
        for leaver in &leavers {
            renewed.note(leaver, self.repeat_revocations_of(leaver))?;
        }
        self.repeat_suspensions_of(&leavers, renewed)?;
        self.repeat_declaration_of(&leavers, renewed)
    }

    /// `None` unless this Origin should vouch for `known` again. Otherwise the caps that `known` has
    /// only from the Origins between the two.
    fn caps_to_vouch_with(
        &self,
        known: &Principal,
        kid: &str,
        directory: &Directory,
    ) -> Result<Option<Caps>, Error> {
        let (own, did) = (self.did(), known.did());
        let stands =
            did != own && known.handover().is_none() && has_live_key(known, directory, self.now());
        let Some(key) = known
            .vouching_key()
            .filter(|key| stands && !directory.is_discredited(key))
        else {
            return Ok(None);
        };
        if key.owner() == own {
            let is_due =
                key.kid() != kid && self.read(|state| state.keys.was_endorsed_here(did))?;
            return Ok(is_due.then(Caps::default));
        }
        let follows = |heir: &Did, origin: &Did| directory.heirs(origin).any(|it| it == heir);
        // The heir of an Origin that this one added takes that one's place, under its caps.
        let (mut above, mut caps) = (Some(key.owner()), Caps::default());
        for _ in 0..Directory::MAX_RANKS {
            match above.and_then(|it| directory.principal(it)) {
                Some(it) if it.did() == own || follows(own, it.did()) => return Ok(Some(caps)),
                Some(it) if follows(did, it.did()) => {
                    (above, caps) = (directory.added_by(it.did()), caps.narrowed_by(it.caps()));
                }
                _ => break,
            }
        }
        Ok(None)
    }

    /// It is dated just after what this node knows of `known`, so it undoes no rotation that has yet to arrive.
    fn vouch_again(&self, known: &Principal, caps: Caps) -> Result<Token, Error> {
        let newest_key = known.keys().iter().map(KeyRecord::since).max();
        let as_of = newest_key.unwrap_or_default() + Duration::from_millis(1);
        let sign = match known.did().is_origin() {
            true => KeyStatement::add_origin,
            false => KeyStatement::endorse,
        };
        self.vouch(sign, &known.document().with_caps(caps), |caps| caps, as_of)
    }

    /// Signs with the present key what `origin` has revoked of others' grants and keys, since the last call.
    fn repeat_revocations_of(&self, origin: &Did) -> Result<(), Error> {
        let identity = self.identity()?;
        while let (found, Some(through)) = self.read(|state| state.revocations_to_repeat(origin))? {
            let sign = |old: &Token| {
                let claims =
                    REVOKING_CLAIMS.map(|name| Some((name, old.claims().get(name)?.clone())));
                Statement::sign(
                    &identity,
                    old.kind().unwrap_or_default(),
                    claims.into_iter().flatten(),
                    self.now(),
                )
            };
            let earlier = found
                .iter()
                .filter(|it| it.check_signature(&identity.public_key()).is_err());
            let tokens = earlier.map(sign).collect::<Result<Vec<_>, Refusal>>()?;
            self.write(|engine| {
                for token in &tokens {
                    // One on an Origin that this one does not govern counts nowhere.
                    if engine.take_statement(token, Came::Now).is_ok() {
                        engine.log_token(token, self.did(), Came::Now);
                    }
                }
                engine.state.log.repeated.insert(origin.clone(), through);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Signs all this Origin's revocations again, after its key was replaced with no announcement.
    pub(super) fn repeat_own_revocations(&self) -> Result<(), Error> {
        if !self.did().is_origin() {
            return Ok(());
        }
        self.write(|engine| {
            engine.state.log.repeated.insert(self.did().clone(), 0);
            Ok(())
        })?;
        self.repeat_revocations_of(self.did())
    }

    fn repeat_suspensions_of(&self, leavers: &[&Did], renewed: &mut Renewed) -> Result<(), Error> {
        let all = self.suspensions()?;
        let is_own = |subject: &Did| {
            all.iter()
                .any(|it| it.subject() == subject && it.origin() == self.did())
        };
        let theirs = all.iter().filter(|it| leavers.contains(&it.origin()));
        let mut subjects = Vec::from_iter(theirs.map(|it| it.subject()).filter(|it| !is_own(it)));
        subjects.dedup();
        for subject in subjects {
            renewed.note(subject, self.suspend(subject))?;
        }
        Ok(())
    }

    fn repeat_declaration_of(&self, leavers: &[&Did], renewed: &mut Renewed) -> Result<(), Error> {
        let (declared, entries) = self.read(|state| {
            (
                state.trust.declaration(&self.did().domain()),
                state.trust.local_entries(),
            )
        })?;
        let is_theirs = declared.is_some_and(|it| leavers.contains(&it.signer().owner()));
        if let Some(entry) = entries
            .into_iter()
            .find(|it| is_theirs && self.now() < it.expires_at())
        {
            renewed.note("the declaration of trust", self.declare(entry))?;
        }
        Ok(())
    }
}
