//! Who may end whose keys and grants, when a domain has several Origins.
//!
//! Each added Origin is below the one that added it, and has that one's caps as well as its own.
//! Power runs down that line and never up, so a newcomer cannot lock out whoever let it in. An
//! Origin that has been handed another's place has that one's power too.

use std::iter::successors;

use csb_envelope::{Code, Did, Level, Refusal, Scopes, Timestamp};

use super::Directory;
use crate::{Caps, Principal, Statement};

impl Directory {
    /// The longest line of Origins, each added by the one before.
    pub const MAX_RANKS: usize = 32;

    /// The Origin that added `principal`, or the added Origin that endorsed it.
    fn sponsor(&self, principal: &Principal) -> Option<&Principal> {
        let is_listed = |origin: &&Principal| origin.keys.iter().any(|key| key.listed);
        match &principal.addition {
            // A pinned Origin does not fall with that key, and so is free of it.
            Some(addition) if principal.is_pinned() && self.is_discredited(&addition.by) => None,
            Some(addition) => self.principal(addition.by.owner()).filter(is_listed),
            None => (self.principal(principal.endorsed_by()?)).filter(|it| it.addition.is_some()),
        }
    }

    /// `did`, its sponsor, that one's sponsor, and so on.
    pub(crate) fn with_sponsors(&self, did: &Did) -> impl Iterator<Item = &Principal> {
        successors(self.principal(did), |below| self.sponsor(below)).take(Self::MAX_RANKS + 1)
    }

    /// The Origin that added `origin`, while that one is trusted here.
    pub fn added_by(&self, origin: &Did) -> Option<&Did> {
        let adder = self.sponsor(self.principal(origin)?);
        adder.filter(|_| origin.is_origin()).map(Principal::did)
    }

    /// The Origin that `origin` has handed over to, the one that that has handed over to, and so on.
    pub fn heirs(&self, origin: &Did) -> impl Iterator<Item = &Did> {
        let heir = |did: &Did| {
            let handover = self.principal(did)?.handover.as_ref()?;
            let (origin, key) = self.record(&handover.by)?;
            let holds = !origin.has_forfeited(key) && origin.descends_to_listed(key);
            holds.then_some(&handover.heir)
        };
        successors(heir(origin), move |did| heir(did)).take(Self::MAX_RANKS)
    }

    /// The Origins above `did`: those in its line of sponsors, and their heirs but for its own.
    pub(crate) fn superiors<'a>(&'a self, did: &'a Did) -> impl Iterator<Item = &'a Did> {
        let line = self.with_sponsors(did).skip(1).map(Principal::did);
        line.flat_map(move |sponsor| {
            [sponsor]
                .into_iter()
                .chain(self.heirs(sponsor).take_while(move |it| *it != did))
        })
    }

    /// Whether `origin` is above `did`.
    pub(crate) fn is_above(&self, origin: &Did, did: &Did) -> bool {
        self.superiors(did).any(|it| it == origin)
    }

    pub(crate) fn left_at(&self, origin: &Did) -> Option<Timestamp> {
        Some(self.principal(origin)?.handover.as_ref()?.at)
    }

    /// The other Origins that may revoke what comes from `origin`: those above it and its heirs, while they are in office.
    pub fn overseers<'a>(&'a self, origin: &'a Did) -> impl Iterator<Item = &'a Did> {
        (self.superiors(origin).chain(self.heirs(origin))).filter(|it| self.left_at(it).is_none())
    }

    /// Those that may or once might, each with the date up to which its revocations count. A
    /// revocation is never undone, so it outlasts its signer's rank.
    pub(crate) fn overseers_ever<'a>(
        &'a self,
        origin: &'a Did,
    ) -> impl Iterator<Item = (&'a Did, Timestamp)> {
        let line = || {
            successors(self.principal(origin), |it| self.principal(it.adder()?))
                .take(Self::MAX_RANKS)
        };
        let until = |did: &'a Did| (did, self.left_at(did).unwrap_or(Timestamp::MAX));
        let adders = line().filter_map(Principal::adder);
        let former = line()
            .flat_map(|it| &it.former_adders)
            .map(|(did, until)| (did, *until));
        (adders
            .chain(self.superiors(origin))
            .chain(self.heirs(origin))
            .map(until))
        .chain(former)
    }

    /// Whether nobody is above the Origin `did`: it is pinned, or has been handed the place of one that is.
    pub fn is_head(&self, did: &Did) -> bool {
        let top = self.with_sponsors(did).last().map(Principal::did);
        did.is_origin() && top.is_none_or(|top| top == did || self.heirs(top).any(|it| it == did))
    }

    /// Whether `did` is an Origin that speaks for its whole domain, which one that was added with caps does not.
    pub fn is_owner(&self, did: &Did) -> bool {
        let has_no_caps = |it: &Principal| it.addition.is_none() || *it.caps() == Caps::default();
        self.is_head(did) || (did.is_origin() && self.with_sponsors(did).all(has_no_caps))
    }

    /// Refuses an Origin that is no [owner](Self::is_owner).
    pub fn check_owner(&self, origin: &Did) -> Result<(), Refusal> {
        if !origin.is_origin() || self.is_owner(origin) {
            return Ok(());
        }
        Err(Refusal::new(
            Code::UntrustedRoot,
            format!("{origin} was added with caps, so it does not speak for the whole domain"),
            "Have an Origin without caps sign it.",
        ))
    }

    /// Whether `origin` may endorse `subject` anew, suspend it, and revoke its keys.
    pub fn governs(&self, origin: &Did, subject: &Did) -> bool {
        self.governed(origin, subject, Timestamp::MAX)
    }

    /// The same for a statement that `origin` dates `signed`, which may arrive after its handover.
    fn governed(&self, origin: &Did, subject: &Did, signed: Timestamp) -> bool {
        if !origin.is_origin() || origin == subject || !subject.is_in(&origin.domain()) {
            return false;
        }
        let has_left = self.left_at(origin).is_some_and(|at| at < signed);
        match subject.is_origin() {
            true if has_left || self.heirs(origin).any(|it| it == subject) => false,
            true => self.added_by(origin).is_none() || self.is_above(origin, subject),
            false => self.is_owner(origin) || self.is_above(origin, subject),
        }
    }

    /// Refuses `statement`, unless its issuer [governs](Self::governs) `subject`. `act` is a verb.
    pub(crate) fn check_governs(
        &self,
        statement: &Statement<'_>,
        act: &str,
        subject: &Did,
    ) -> Result<(), Refusal> {
        let origin = statement.issuer();
        if self.governed(origin, subject, statement.issued_at()) {
            return Ok(());
        }
        Err(Refusal::new(
            Code::UntrustedRoot,
            format!("{origin} cannot {act} {subject}, who is not below it"),
            "Have an Origin above that principal do it, as `csb origin` lists them.",
        ))
    }

    /// Refuses what `origin` has `signed` since it handed over.
    pub fn check_in_office(&self, origin: &Did, signed: Timestamp) -> Result<(), Refusal> {
        match self.principal(origin).and_then(|it| it.handover.as_ref()) {
            Some(handover) if handover.at < signed => Err(Refusal::new(
                Code::KeyExpired,
                format!(
                    "{origin} handed over to {} at {}",
                    handover.heir, handover.at
                ),
                "Have the Origin that took over sign it.",
            )),
            _ => Ok(()),
        }
    }

    /// Checks that `origin` may issue grants under the names that `first` gave them.
    pub(crate) fn check_inherits(
        &self,
        origin: &Did,
        first: &Did,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let is_live =
            |it: &Principal| (it.keys.iter()).any(|key| self.check_live(it, key, now).is_ok());
        // An executor that came after the handover knows only that `first` is not there.
        // Whoever has since been added there under that name is someone else.
        let is_here =
            || self.principal(first).is_some_and(is_live) && !self.is_above(origin, first);
        let is_gone = || !is_here() && self.is_owner(origin) && !self.is_above(first, origin);
        if first.is_in(&origin.domain()) && (self.heirs(first).any(|it| it == origin) || is_gone())
        {
            return Ok(());
        }
        Err(Refusal::new(
            Code::UntrustedRoot,
            format!("nothing here shows that {first} has handed over to {origin}"),
            "Import the handover, or pin the domain's present export.",
        ))
    }

    /// Checks that the caps of `sender` let it ask for `scopes` at `level`, on the authority of `grantor`.
    pub fn check_caps(
        &self,
        sender: &Did,
        grantor: &Did,
        (scopes, level): (&Scopes, Level),
    ) -> Result<(), Refusal> {
        let mut line = self.with_sponsors(sender).peekable();
        if line.peek().is_none() {
            self.known(sender)?;
        }
        line.try_for_each(|it| it.caps_in_force().check(&it.did, grantor, scopes, level))
    }

    /// Checks that no cap forbids `issuer` to grant.
    pub(crate) fn check_may_grant(&self, issuer: &Did) -> Result<(), Refusal> {
        match self
            .with_sponsors(issuer)
            .find(|it| it.caps().can_delegate == Some(false))
        {
            Some(capped) => Err(crate::grant::broken(format!(
                "the document of {} does not let it grant",
                capped.did
            ))),
            None => Ok(()),
        }
    }
}
