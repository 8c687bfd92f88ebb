//! The steps in which an Origin says something of another principal.

use std::ops::Range;

use csb_envelope::{Code, Digest};
use csb_sig::{Caps, KeyStatement, Resumption, Statement, Suspension};

use super::Firm;
use super::ranks::{Handover, ORIGINS, PEOPLE};
use crate::world::{DAY, HOUR, scopes, secs};

fn unless(is_allowed: bool) -> &'static [Code] {
    if is_allowed {
        &[]
    } else {
        &[Code::UntrustedRoot]
    }
}

impl Firm {
    /// Whether the home of `origin` can do what the model allows it.
    pub(super) fn can_sign(&self, origin: usize) -> bool {
        self.ranks.key_faults(origin).is_empty()
    }

    /// Someone other than `signer`, whose key is live.
    fn subject(&mut self, signer: usize, among: Range<usize>) -> Option<usize> {
        let mut known = self.ranks.known(among);
        known.retain(|it| *it != signer && self.can_sign(*it));

        self.pick(&known)
    }

    /// Adds an Origin or endorses an agent, for the first time or again.
    pub(super) fn vouch(&mut self, among: Range<usize>) -> Option<()> {
        let signer = self.signer()?;
        let unknown = among.clone().find(|it| !self.ranks.is_known(*it));
        let subject = match unknown.filter(|_| self.dice.below(3) > 0) {
            Some(subject) => subject,
            None => self.subject(signer, among)?,
        };
        let (is_origin, is_new) = (subject < ORIGINS, !self.ranks.is_known(subject));
        // The addition of a pinned Origin changes nothing, and the page gives it no code.
        (!self.ranks.is_pinned(subject)).then_some(())?;
        let has_left = self.ranks.has_left(signer);
        let may = match is_new {
            true => !(is_origin && has_left),
            false => self.ranks.governs(signer, subject),
        };
        let only = self
            .dice
            .one_of(&[None, None, None, Some("docs"), Some("wiki")]);
        let only = only.filter(|_| is_origin);
        let mut caps = Caps::default();
        caps.max_scope = only.map(scopes);

        let (identity, now) = (&self.people[signer], self.ranks.now);
        let document = self.people[subject].document();
        let token = match is_origin {
            true if may && self.can_sign(signer) => self.homes[signer]
                .origins()
                .add(&document, |_| caps)
                .unwrap(),
            true => KeyStatement::add_origin(identity, &document.with_caps(caps), now).unwrap(),
            false => KeyStatement::endorse(identity, &document, now).unwrap(),
        };
        let refusals = match is_origin && has_left {
            true => &[Code::KeyExpired],
            false => unless(may),
        };
        let counts = self.import(signer, &token, refusals);
        self.note([
            ("add:new", counts && is_origin && is_new),
            ("add:capped", counts && only.is_some()),
            ("add:again", counts && is_origin && !is_new),
            (
                "add:upward",
                is_origin && self.ranks.is_above(subject, signer),
            ),
            ("add:by-leaver", is_origin && is_new && has_left),
            ("endorse:new", counts && !is_origin && is_new),
            ("endorse:again", counts && !is_origin && !is_new),
            ("endorse:refused", !may && !is_origin),
        ]);
        counts.then(|| self.place(subject, signer, only))
    }

    fn place(&mut self, subject: usize, sponsor: usize, only: Option<&'static str>) {
        self.ranks.sponsors.insert(subject, sponsor);
        self.ranks.caps.remove(&subject);
        self.ranks.caps.extend(only.map(|it| (subject, it)));
    }

    pub(super) fn revoke_key(&mut self) -> Option<()> {
        let signer = self.signer()?;
        let [start, end] = self.dice.one_of(&[[0, ORIGINS], [ORIGINS, PEOPLE]]);
        let subject = self.subject(signer, start..end)?;
        self.revoke_key_of(signer, subject)
    }

    /// An heir tries it on the Origin that it follows.
    pub(super) fn revoke_key_as_heir(&mut self) -> Option<()> {
        let leaver = self.pick(&Vec::from_iter(self.ranks.handovers.keys().copied()))?;
        let heir = self.ranks.handovers[&leaver].heir;
        self.can_sign(leaver).then_some(())?;
        self.revoke_key_of(heir, leaver)
    }

    fn revoke_key_of(&mut self, signer: usize, subject: usize) -> Option<()> {
        let (ranks, is_origin) = (&self.ranks, subject < ORIGINS);
        let may = ranks.governs(signer, subject);
        let (identity, did) = (&self.people[signer], self.did(subject));
        let token = if may && is_origin && self.can_sign(signer) {
            let [token] = self.homes[signer]
                .origins()
                .remove(did)
                .unwrap()
                .try_into()
                .unwrap();
            token
        } else {
            KeyStatement::revoke(identity, did, &self.people[subject].public_key(), ranks.now)
                .unwrap()
        };
        let counts = self.import(signer, &token, unless(may));
        let is_below = ranks.is_above(signer, subject);
        self.note([
            ("key:below", counts && is_origin && is_below),
            ("key:equal", counts && is_origin && !is_below),
            ("key:as-owner", counts && !is_origin && !is_below),
            ("key:upward", !may && ranks.is_above(subject, signer)),
            ("key:not-owner", !may && !is_origin),
            ("key:of-leaver", !may && ranks.follows(signer, subject)),
        ]);
        counts.then(|| self.ranks.revoked.push(subject))
    }

    pub(super) fn suspend(&mut self) -> Option<()> {
        let signer = self.signer()?;
        let end = self.dice.one_of(&[ORIGINS, PEOPLE]);
        let subject = self.subject(signer, 0..end)?;
        let token =
            Suspension::sign(&self.people[signer], self.did(subject), self.ranks.now).unwrap();
        let may = self.ranks.governs(signer, subject);
        let counts = self.import(signer, &token, unless(may));
        self.note([
            ("suspend:below", counts && subject < ORIGINS),
            (
                "suspend:upward",
                !may && self.ranks.is_above(subject, signer),
            ),
        ]);
        counts.then_some(())?;
        self.ranks.suspensions.push((subject, Vec::new()));
        self.suspensions.push(Digest::of(token.as_str()));
        Some(())
    }

    pub(super) fn resume(&mut self) -> Option<()> {
        let signer = self.signer()?;
        let all = &self.ranks.suspensions;
        let standing = Vec::from_iter((0..all.len()).filter(|at| all[*at].1.is_empty()));
        let at = self.pick(&standing)?;
        let subject = Some(self.ranks.suspensions[at].0).filter(|it| *it != signer)?;
        let (identity, lifts) = (&self.people[signer], [self.suspensions[at]]);
        let token = Resumption::sign(identity, self.did(subject), &lifts, self.ranks.now).unwrap();
        let counts = self.import(signer, &token, unless(self.ranks.governs(signer, subject)));
        self.note([("resumed", counts)]);
        counts.then(|| self.ranks.suspensions[at].1.push(signer))
    }

    pub(super) fn hand_over(&mut self) -> Option<()> {
        let (signer, is_careful) = (self.recent_issuer()?, self.dice.below(3) > 0);
        let mut heirs = self.ranks.known(0..ORIGINS);
        heirs.retain(|it| *it != signer && self.can_sign(*it) && !self.ranks.has_left(*it));
        heirs.retain(|it| !is_careful || self.ranks.may_hand_over(signer, *it));
        let heir = self.pick(&heirs)?;
        let (overlap, at) = (self.dice.one_of(&[HOUR, DAY * 3]), self.ranks.now);
        let (may, until) = (self.ranks.may_hand_over(signer, heir), at + overlap);
        let by_home = self.dice.below(2) == 0;
        let token = if may && self.can_sign(signer) && by_home {
            let origins = self.homes[signer].origins();
            let mut tokens = origins.hand_over(self.did(heir), overlap).unwrap();
            let handover = tokens.pop().unwrap();
            // The call first adds the heir again, with no caps.
            for addition in tokens {
                assert!(self.import(signer, &addition, &[]));
                self.place(heir, signer, None);
            }
            handover
        } else {
            csb_sig::Handover::sign(&self.people[signer], self.did(heir), until, at).unwrap()
        };
        let counts = self.import(signer, &token, unless(may));
        self.note([
            ("handover:added", counts && !self.ranks.is_pinned(heir)),
            ("handover:pinned", counts && self.ranks.is_pinned(heir)),
            ("handover:refused", !may),
        ]);
        counts.then_some(())?;
        let handover = Handover { heir, at, until };
        self.ranks.handovers.insert(signer, handover);
        // What it signs from now on is dated after the handover.
        self.pass(secs(1));
        self.renew_for(signer)
    }

    /// Declining a foreign scope stands for all that only an owner may do.
    pub(super) fn decide_mapping(&mut self) -> Option<()> {
        let signer = self.signer()?;
        let claims = [
            ("source_domain", "did:csb:away".into()),
            ("source_scope", "docs".into()),
        ];
        let token = Statement::sign(
            &self.people[signer],
            "mapping_decision",
            claims,
            self.ranks.now,
        )
        .unwrap();
        let may = self.ranks.is_owner(signer);
        let counts = self.import(signer, &token, unless(may));
        self.note([
            ("owner:decides", counts && !self.ranks.is_pinned(signer)),
            ("owner:refused", !may),
        ]);
        Some(())
    }
}
