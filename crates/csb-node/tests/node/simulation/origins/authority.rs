//! The grants of several Origins, and the verdict that the model gives an instruction under each.

use csb_envelope::{Code, InstructionId, Level, Timestamp};
use csb_node::Status;
use csb_sig::{Chain, Order, Renewal, Renewing, Revocation, Terms};

use super::Firm;
use super::ranks::{ORIGINS, PEOPLE};
use crate::world::{DAY, HOUR, scopes};

/// How many instructions a grant with a limit admits, under all its renewals.
const USES: u64 = 2;

/// A root grant.
#[derive(Clone)]
pub(super) struct Grant {
    chain: Chain,
    /// The grant that first had its name, which keeps `uses_left` and `revokers` for all of them.
    name: usize,
    issuer: usize,
    holder: usize,
    scope: &'static str,
    /// When its issuer signed it, or its mandate.
    dated: Timestamp,
    /// The agent that its mandate names, and whether that signed it.
    renewer: Option<(usize, bool)>,
    uses_left: u64,
    /// Each Origin that has signed a revocation of it, and whether that counted on arrival.
    revokers: Vec<(usize, bool)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Sent {
    id: InstructionId,
    grant: usize,
    expires_at: Timestamp,
}

impl Grant {
    fn expires_at(&self) -> Timestamp {
        self.chain.last().unwrap().expires_at()
    }

    fn renewed_by(&self) -> Option<usize> {
        self.renewer.filter(|it| it.1).map(|it| it.0)
    }
}

impl Firm {
    fn agent(&mut self) -> Option<usize> {
        let mut known = self.ranks.known(ORIGINS..PEOPLE);
        known.retain(|it| self.can_sign(*it));
        self.pick(&known)
    }

    /// One of the last few grants. Half the time, it is of an Origin that has handed over since.
    fn recent_grant(&mut self) -> Option<usize> {
        let is_bequeathed = |at: &usize| {
            let first = &self.grants[self.grants[*at].name];
            let handover = self.ranks.handovers.get(&first.issuer);
            handover.is_some_and(|it| first.dated < it.at)
        };
        let all = (0..self.grants.len()).rev();
        let bequeathed = Vec::from_iter(all.clone().filter(is_bequeathed).take(6));
        match bequeathed.is_empty() || self.dice.below(2) == 0 {
            true => self.pick(&Vec::from_iter(all.take(8))),
            false => self.pick(&bequeathed),
        }
    }

    pub(super) fn recent_issuer(&mut self) -> Option<usize> {
        self.recent_grant().map(|at| self.grants[at].issuer)
    }

    fn first_issuer(&self, grant: &Grant) -> usize {
        self.grants[grant.name].issuer
    }

    pub(super) fn grant(&mut self) -> Option<()> {
        let (issuer, holder, other) = (self.signer()?, self.agent()?, self.agent()?);
        let (scope, now) = (self.dice.one_of(&["docs", "docs", "wiki"]), self.ranks.now);
        let mut terms = Terms::new(self.did(holder), scopes(scope), Level::Execute)
            .with_audience(self.executor.did())
            .with_lifetime(DAY * 2);
        let is_limited = self.dice.below(3) == 0;
        if is_limited {
            terms = terms.with_max_uses(USES);
        }
        if other != holder {
            terms = terms.with_renewing(Renewing::until(now + DAY * 30).by(self.did(other)));
        }
        self.grants.push(Grant {
            chain: Chain::grant(&self.people[issuer], &terms, now).unwrap(),
            name: self.grants.len(),
            issuer,
            holder,
            scope,
            dated: now,
            renewer: (other != holder).then_some((other, false)),
            uses_left: if is_limited { USES } else { u64::MAX },
            revokers: Vec::new(),
        });
        self.send(self.grants.len() - 1)
    }

    /// Renews a grant as its renewer, its issuer, that one's heir, or an Origin that is none of those.
    pub(super) fn renew(&mut self) -> Option<()> {
        let (at, anyone) = (self.recent_grant()?, self.signer()?);
        let old = self.grants[at].clone();
        let heir = self.ranks.heirs(old.issuer).last().unwrap_or(old.issuer);
        let renewer = old.renewer.map_or(heir, |it| it.0);
        let signer = self
            .dice
            .one_of(&[heir, heir, heir, renewer, renewer, anyone]);
        self.renew_by(signer, old)
    }

    /// The newest grant that `issuer` gave a renewer is renewed by that.
    pub(super) fn renew_for(&mut self, issuer: usize) -> Option<()> {
        let old = self
            .grants
            .iter()
            .rfind(|it| it.issuer == issuer && it.renewer.is_some())?;
        self.renew_by(old.renewer?.0, old.clone())
    }

    fn renew_by(&mut self, signer: usize, old: Grant) -> Option<()> {
        // No Origin inherits from itself.
        (signer == old.issuer || signer != self.first_issuer(&old)).then_some(())?;
        let (now, is_origin) = (self.ranks.now, signer < ORIGINS);
        let chain = old
            .chain
            .renew(&self.people[signer], &Renewal::new(), now)
            .unwrap();
        assert_eq!(chain.names(), old.chain.names());
        self.grants.push(Grant {
            chain,
            issuer: if is_origin { signer } else { old.issuer },
            dated: if is_origin { now } else { old.dated },
            renewer: old.renewer.map(|(agent, _)| (agent, !is_origin)),
            ..old
        });
        self.send(self.grants.len() - 1)
    }

    pub(super) fn revoke(&mut self) -> Option<()> {
        let (at, signer) = (self.recent_grant()?, self.signer()?);
        let grant = self.grants[at].clone();
        let (ranks, first) = (&self.ranks, self.first_issuer(&grant));
        // A key that has ended can revoke what it signed, which has ended with it.
        (self.can_sign(signer) || ranks.has_fallen(signer)).then_some(())?;
        // A revocation that is known already passes, whatever has become of its key.
        self.grants[grant.name]
            .revokers
            .iter()
            .all(|it| it.0 != signer)
            .then_some(())?;
        let may = ranks.may_revoke(signer, first);
        // With another issuer on a renewal, the answer depends on which of them the executor holds.
        let others = self.grants.iter().filter(|it| it.name == grant.name);

        let mut others = others.filter(|it| !may || !ranks.follows(it.issuer, first));
        others
            .all(|it| ranks.may_revoke(signer, it.issuer) == may)
            .then_some(())?;

        let token =
            Revocation::sign(&self.people[signer], &grant.chain.names()[0], ranks.now).unwrap();
        let counts = self.import(signer, &token, if may { &[] } else { &[Code::WrongHolder] });
        let is_upward = ranks.is_above(first, signer);
        self.note([
            ("revoke:own", counts && signer == grant.issuer),
            ("revoke:below", counts && ranks.is_above(signer, first)),
            ("revoke:as-heir", counts && ranks.follows(signer, first)),
            (
                "revoke:as-first",
                counts && signer == first && first != grant.issuer,
            ),
            ("revoke:upward", !may && is_upward),
            ("revoke:sideways", !may && !is_upward),
        ]);
        if self.can_sign(signer) {
            self.grants[grant.name].revokers.push((signer, counts));
        }
        self.send(at)
    }

    pub(super) fn instruct(&mut self) -> Option<()> {
        let at = self.recent_grant()?;
        self.send(at)
    }

    /// The codes of the first check that `grant` fails, but for its uses.
    fn faults(&self, grant: &Grant) -> Vec<Code> {
        let (ranks, first) = (&self.ranks, self.first_issuer(grant));
        let signers = [grant.issuer].into_iter().chain(grant.renewed_by());
        let mut keys = Vec::from_iter(signers.clone().flat_map(|it| ranks.key_faults(it)));
        let handover = ranks.handovers.get(&grant.issuer);
        keys.extend(
            handover
                .filter(|it| it.at < grant.dated)
                .map(|_| Code::KeyExpired),
        );
        let when = |fails: bool, code| Vec::from_iter(fails.then_some(code));
        let is_barred = |it| !ranks.barred_by(it, grant.scope).is_empty();
        // An Origin that takes a name with no handover is not bound by all who could revoke the first grant.
        let is_in_line = first == grant.issuer || ranks.follows(grant.issuer, first);
        let binds = |(by, counted): &(usize, bool)| *counted && (is_in_line || *by == grant.issuer);
        let is_revoked = self.grants[grant.name].revokers.iter().any(binds);
        let checks = [
            ranks.key_faults(grant.holder),
            keys,
            when(is_revoked, Code::Revoked),
            when(
                is_barred(grant.issuer) || is_barred(grant.holder),
                Code::ScopeViolation,
            ),
        ];
        let mut faults = checks
            .into_iter()
            .find(|it| !it.is_empty())
            .unwrap_or_default();
        // A suspension may be named before any other fault.
        let is_suspended = signers
            .chain([grant.holder])
            .any(|it| ranks.is_suspended(it));
        faults.extend(is_suspended.then_some(Code::Revoked));
        // The page does not give this check a place in the order.
        let is_unfounded = first != grant.issuer && !ranks.may_inherit(grant.issuer, first);
        faults.extend(is_unfounded.then_some(Code::UntrustedRoot));
        faults
    }

    /// A refused revocation is kept. The page leaves open whether it counts once its signer could make it.
    fn may_be_revoked(&self, grant: &Grant) -> bool {
        let issuers = [grant.issuer, self.first_issuer(grant)];
        let mut revokers = self.grants[grant.name].revokers.iter();
        revokers.any(|(signer, _)| {
            issuers
                .iter()
                .any(|it| signer == it || self.ranks.is_over(*signer, *it))
        })
    }

    fn order(&self, scope: &str) -> Order {
        Order::new(self.executor.did(), scopes(scope), Level::Execute)
            .with_text("go")
            .with_lifetime(HOUR)
    }

    fn send(&mut self, at: usize) -> Option<()> {
        let (grant, now) = (self.grants[at].clone(), self.ranks.now);
        (now < grant.expires_at()).then_some(())?;
        let first = self.first_issuer(&grant);
        let message = self
            .order(grant.scope)
            .sign(&self.people[grant.holder], &grant.chain, now);
        let (verdict, mut faults) = (self.executor.admit(message.unwrap()), self.faults(&grant));
        if faults.is_empty() && self.grants[grant.name].uses_left == 0 {
            faults.push(Code::UsedUp);
        }
        let (ranks, code) = (&self.ranks, verdict.code());
        println!(
            "  p{} under {}, of p{} and first of p{first}: {code:?}",
            grant.holder,
            grant.chain.last()?.id(),
            grant.issuer
        );
        let is_right = match code {
            None => faults.is_empty() && verdict.status() == Status::Admitted,
            Some(Code::Revoked) if self.may_be_revoked(&grant) => true,
            Some(code) => faults.contains(&code),
        };
        assert!(is_right, "{verdict}, not {faults:?}: {ranks:?}");

        let (is_admitted, is_inherited) = (code.is_none(), first != grant.issuer);
        let (is, has_left) = (|it| code == Some(it), ranks.has_left(grant.issuer));
        let barred_by = ranks.barred_by(grant.issuer, grant.scope);
        let is_named = |it| ranks.is_named(it);
        self.note([
            (code.map_or("admitted", Code::as_str), true),
            (
                "caps:own",
                is(Code::ScopeViolation) && barred_by == [grant.issuer],
            ),
            (
                "caps:above",
                is(Code::ScopeViolation) && barred_by.len() == 1 && barred_by != [grant.issuer],
            ),
            (
                "caps:agent",
                is(Code::ScopeViolation) && barred_by.is_empty(),
            ),
            (
                "fallen:below",
                ranks.has_fallen(grant.issuer) && !ranks.revoked.contains(&grant.issuer),
            ),
            (
                "suspended:above",
                is(Code::Revoked) && ranks.is_suspended(grant.issuer) && !is_named(grant.issuer),
            ),
            (
                "leaver:grants",
                is(Code::KeyExpired) && self.can_sign(grant.issuer),
            ),
            ("leaver:overlap", is_admitted && has_left),
            ("inherited:admitted", is_admitted && is_inherited),
            (
                "inherited:outlives",
                is_admitted && is_inherited && !self.can_sign(first),
            ),
            ("inherited:used-up", is(Code::UsedUp) && is_inherited),
            (
                "inherited:revoked",
                is(Code::Revoked) && is_inherited && self.may_be_revoked(&grant),
            ),
            ("inherited:no-line", is(Code::UntrustedRoot) && is_inherited),
            (
                "renewer:admitted",
                is_admitted && grant.renewed_by().is_some(),
            ),
            (
                "renewer:after-handover",
                is_admitted && grant.renewed_by().is_some() && has_left,
            ),
        ]);
        let id = verdict.admitted()?.id();
        self.grants[grant.name].uses_left -= 1;
        self.live.push(Sent {
            id,
            grant: at,
            expires_at: grant.expires_at().min(now + HOUR),
        });
        Some(())
    }

    pub(super) fn instruct_as_origin(&mut self) -> Option<()> {
        let (origin, scope) = (self.signer()?, self.dice.one_of(&["docs", "wiki"]));
        let ranks = &self.ranks;
        let message = self
            .order(scope)
            .sign(&self.people[origin], &Chain::new(), ranks.now);
        let verdict = self.executor.admit(message.unwrap());
        let mut faults = ranks.key_faults(origin);
        let later = [
            (Code::KeyExpired, ranks.has_left(origin)),
            (
                Code::ScopeViolation,
                !ranks.barred_by(origin, scope).is_empty(),
            ),
        ];
        if faults.is_empty() {
            faults.extend(later.iter().find(|it| it.1).map(|it| it.0));
        }
        faults.extend(ranks.is_suspended(origin).then_some(Code::Revoked));
        let is_right = verdict
            .code()
            .map_or(faults.is_empty(), |it| faults.contains(&it));
        assert!(
            is_right,
            "{verdict}, not {faults:?}, for p{origin}: {ranks:?}"
        );
        self.note([(
            "leaver:instructs",
            ranks.has_left(origin) && self.can_sign(origin),
        )]);
        Some(())
    }

    /// An instruction stays admitted for just as long as its grant would admit another.
    pub(super) fn check_live(&mut self) {
        for sent in std::mem::take(&mut self.live) {
            let (grant, verdict) = (&self.grants[sent.grant], self.executor.recheck(sent.id));
            let (faults, has_expired) = (self.faults(grant), sent.expires_at <= self.ranks.now);
            let is_live = verdict.status() == Status::Admitted;
            let is_excused = verdict.code() == Some(Code::Revoked) && self.may_be_revoked(grant);
            assert!(
                is_live == (faults.is_empty() && !has_expired) || is_excused,
                "{verdict}, not {faults:?}, under {} of p{}: {:?}",
                grant.chain.names()[0],
                grant.issuer,
                self.ranks
            );
            self.live.extend(is_live.then_some(sent));
            self.note([("stopped", !is_live && !has_expired)]);
        }
    }
}
