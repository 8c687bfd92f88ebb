//! The steps of a history that make, renew and revoke a grant.

use csb_envelope::{Code, Did, Level};
use csb_node::Node;
use csb_sig::{Chain, Renewal, Renewing, Revocation, Terms, Token};

use super::executor::domain;
use super::facts::*;
use super::history::History;
use crate::world::{DAY, HOUR, scopes};

impl History {
    pub(super) fn grant(&mut self) -> Option<&'static str> {
        let now = self.facts.now;
        let (issuer, chain, expires_at) = match self.below(4) {
            0 => self
                .recent_grant()
                .map(|it| (it.holder, it.chain, it.expires_at))?,
            _ => {
                let source = self.one_of(&[self.here, 0, 1, 2]);
                let life = self.one_of(&[HOUR, DAY * 2, DAY * 2, DAY * 4]);
                (origin_of(source), Chain::new(), now + life)
            }
        };
        let origin = origin_of(domain_of(issuer));
        let [holder, other] = self.one_of(&[[1, 2], [2, 1]]).map(|it| origin + it);
        let terms = Terms::new(self.actors[holder].did(), scopes("*"), Level::Execute)
            .with_lifetime(expires_at.since(now));
        let terms = match self.below(5) {
            0 => terms
                .with_audience(self.executors[self.here].node.did())
                .with_max_uses(1),
            _ => everywhere(terms).can_delegate(),
        };
        let renewing = Renewing::until(now + DAY * self.one_of(&[3, 30]));
        let terms = match self.below(4) {
            0 => terms.with_renewing(renewing),
            1 | 2 if issuer == origin => terms.with_renewing(renewing.by(self.actors[other].did())),
            _ => terms,
        };
        // An issuer refuses what it can tell is void.
        let chain = self.actors[issuer].delegate(&chain, terms).ok()?;
        self.record(chain, holder, None);
        None
    }

    /// Renews as the issuer or the renewer. By hand, that can be a grant which its signer knows is void.
    pub(super) fn renew(&mut self) -> Option<&'static str> {
        // A renewal is never dated before its mandate.
        (self.facts.now == self.facts.latest).then_some(())?;
        let old = self.recent_grant().filter(|it| it.worker.is_none())?;
        let issuer = self.facts.keys[old.key].owner;
        let renewer = self.renewer_of(&old).unwrap_or(issuer);
        let signer = self.one_of(&[issuer, renewer, renewer, renewer]);
        let renewal = Renewal::new();
        let chain = if self.below(2) == 0 {
            self.actors[signer]
                .wallet()
                .renew(&old.chain, renewal)
                .ok()?
        } else {
            let parent = old.path.iter().rev().nth(1);
            let above = parent.and_then(|it| self.facts.named(self.facts.grants[*it].name).next());
            let renewal = above
                .map(|it| it.chain.clone())
                .into_iter()
                .fold(renewal, Renewal::under);
            let identity = &self.facts.keys[self.facts.key_of(signer)].identity;
            old.chain.renew(identity, &renewal, self.facts.now).ok()?
        };
        assert_eq!(chain.names(), old.chain.names());
        self.record(chain, old.holder, None);
        None
    }

    pub(super) fn renew_due(&mut self) -> Option<&'static str> {
        (self.facts.now == self.facts.latest).then_some(())?;
        let grant = self.recent_grant()?;
        let issuer = self.facts.keys[grant.key].owner;
        let signer = self.one_of(&[issuer, self.renewer_of(&grant).unwrap_or(issuer)]);
        let mut done = None;
        for chain in self.actors[signer].wallet().renew_due().unwrap().chains {
            let holder = self.actor_named(chain.last()?.holder());
            self.record(chain, holder, None);
            done = Some("renewal:due");
        }
        done
    }

    pub(super) fn spawn(&mut self) -> Option<&'static str> {
        let grant = self.recent_grant().filter(|it| it.worker.is_none())?;
        match self.below(5) {
            0 => self.spawn_under(origin_of(self.here), None),
            _ => self.spawn_under(grant.holder, grant.path.last().copied()),
        };
        None
    }

    /// The grant of a new worker of `parent`, which holds `grant` or is an Origin.
    pub(super) fn spawn_under(&mut self, parent: usize, grant: Option<usize>) -> Option<Grant> {
        let chain = grant.map_or(Chain::new(), |it| self.facts.grants[it].chain.clone());
        let terms = everywhere(Terms::for_worker(scopes("*"), Level::Execute));
        let worker = self.actors[parent].spawn(&chain, terms).ok()?;
        let chain = worker.wallet().held().unwrap().pop()?;
        self.record(chain, parent, Some(worker));
        self.facts.grants.last().cloned()
    }

    pub(super) fn revoke(&mut self) -> Option<&'static str> {
        let grant = self.recent_grant()?;
        // A worker also ends with any grant above its own.
        let ended = self.one_of(&grant.path);
        let grant = match grant.worker {
            Some(_) => self.facts.grants[ended].clone(),
            None => grant,
        };
        let above = self.one_of(&grant.path);
        let issuer = self.facts.keys[self.facts.grants[above].key].owner;
        let revoker = self.one_of(&[issuer, issuer, grant.holder]);
        let token = self.actors[revoker].revoke(&grant.chain).unwrap();
        let (key, says) = (self.facts.key_named(token.kid()), Says::Revoked(grant.name));
        self.post(key, token.to_string(), self.facts.now, says)
    }

    /// A renewer is no party to the grant. The models are not told, so nothing may come of this.
    pub(super) fn revoke_as_renewer(&mut self) -> Option<&'static str> {
        let grant = self
            .facts
            .grants
            .iter()
            .rfind(|it| it.renewed_by.is_some())?;
        let renewer = self.facts.key_of(self.renewer_of(grant)?);
        let identity = &self.facts.keys[renewer].identity;
        let token = Revocation::sign(identity, &grant.chain.names()[0], self.facts.now).unwrap();
        let mut done = None;
        for executor in &self.executors {
            // One that has not seen the grant cannot tell.
            if let Err(error) = executor.node.import_signed(token.as_str()) {
                assert_eq!(error.code(), Code::WrongHolder);
                done = Some("renewer:cannot-revoke");
            }
        }
        done
    }

    /// The actor that last signed as a renewer.
    pub(super) fn last_renewer(&self) -> Option<usize> {
        let key = self
            .facts
            .grants
            .iter()
            .rev()
            .find_map(|it| it.renewed_by)?;
        Some(self.facts.keys[key].owner)
    }

    fn renewer_of(&self, grant: &Grant) -> Option<usize> {
        Some(self.actor_named(grant.chain.last()?.mandate()?.renewer()))
    }

    fn actor_named(&self, did: &Did) -> usize {
        self.actors.iter().position(|it| it.did() == did).unwrap()
    }

    /// Adds the last grant of `chain` to the facts as it was signed, and may hand it to those it names.
    fn record(&mut self, chain: Chain, holder: usize, worker: Option<Node>) {
        let (facts, signed) = (&self.facts, chain.last().unwrap());
        let number = facts.grants.len();
        let find = |is_it: &dyn Fn(&csb_sig::Grant) -> bool| {
            (facts.grants.iter()).position(|it| is_it(it.chain.last().unwrap()))
        };
        let parent = signed
            .parent()
            .map(|hash| find(&|it| it.digest() == hash).unwrap());
        let above = parent.map_or(&[][..], |it| &facts.grants[it].path);
        let token: Token = signed.as_str().parse().unwrap();
        let mandate = signed.mandate().filter(|_| signed.renewed_by().is_some());
        let grant = Grant {
            path: [above, &[number]].concat(),
            name: find(&|it| it.id() == signed.id()).unwrap_or(number),
            holder,
            worker,
            key: facts.key_named(mandate.map_or(token.kid(), |it| it.token().kid())),
            renewed_by: mandate.map(|_| facts.key_named(token.kid())),
            issued_at: signed.issued_at(),
            expires_at: signed.expires_at(),
            single_use: signed.max_uses().is_some(),
            chain,
        };
        let named = [Some(holder), self.renewer_of(&grant)];
        for actor in named.into_iter().flatten() {
            if grant.worker.is_none() && self.below(4) > 0 {
                // A wallet refuses what it can tell is void.
                _ = self.actors[actor].import(&grant.chain.to_string());
            }
        }
        self.facts.grants.push(grant);
    }
}

fn everywhere(terms: Terms) -> Terms {
    (0..DOMAINS.len())
        .map(domain)
        .fold(terms, Terms::with_audience)
}
