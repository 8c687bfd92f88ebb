//! Keeping the newest chain of each grant, and choosing the one to sign under.

pub(crate) mod delivery;
pub(crate) mod due;

use std::cmp::Reverse;
use std::time::Duration;

use csb_envelope::{Code, DelegationRef, Refusal, Timestamp};
use csb_sig::{Chain, Directory, Grant, Link};

use crate::engine::Engine;
use crate::engine::state::State;
use crate::engine::state::wallet::{Label, last_chance};

/// The grants of `chain` whose keys are known in `directory`. A holder need not have pinned them all.
pub(crate) fn known_links(
    chain: &Chain,
    directory: &Directory,
    now: Timestamp,
) -> Result<Vec<Link>, Refusal> {
    let links = chain
        .grants()
        .iter()
        .map(|grant| Link::verify(grant, directory, now));
    links
        .filter(|link| !link.as_ref().is_err_and(|it| it.code() == Code::UnknownKey))
        .collect()
}

/// Checks a chain that comes from outside. It needs no step, so a forgery is refused with no lock held.
///
/// Only another domain's grants above the last may have keys that are unknown here. The last may have
/// expired while it can still be renewed, and may be dated up to `ahead` of `now`.
pub(crate) fn screen(
    chain: &Chain,
    directory: &Directory,
    now: Timestamp,
    ahead: Duration,
) -> Result<Vec<Link>, Refusal> {
    let (mut links, mut parent) = (Vec::new(), None);
    for (grant, issuer) in chain.grants().iter().zip(chain.principals()) {
        let may_be_unknown = !issuer.is_in(directory.domain()) && Some(grant) != chain.last();
        match Link::verify(grant, directory, now) {
            Err(unknown) if unknown.code() == Code::UnknownKey && may_be_unknown => {}
            link => {
                let link = link?;
                link.check_follows(parent)?;
                link.keys_end(directory, now)?;
                links.push(link);
            }
        }
        parent = Some(grant);
    }
    let (code, reason, next_step) = match chain.last() {
        _ if last_chance(chain) <= now => (
            Code::Expired,
            "the grant has expired",
            "Have its issuer renew it.",
        ),
        // It would count as newer than each renewal until then.
        Some(last) if last.issued_at() > now + ahead => (
            Code::ClockSkew,
            "the grant is dated ahead",
            "Keep both clocks on NTP.",
        ),
        _ => return Ok(links),
    };
    Err(Refusal::new(code, reason, next_step))
}

/// Of two chains with one name, the newer has the greater date.
fn date_of(chain: &Chain) -> Option<(Timestamp, Timestamp)> {
    chain
        .last()
        .map(|last| (last.vouched_at(), last.issued_at()))
}

/// Whether `new` takes the place of `old`. A renewer can only extend, so its renewal that ends sooner does not.
fn follows(new: &Chain, old: &Chain) -> bool {
    let shortens = |(new, old): (&Grant, &Grant)| {
        new.renewed_by().is_some()
            && new.mandate() == old.mandate()
            && new.expires_at() < old.expires_at()
    };
    date_of(new) > date_of(old) && !new.last().zip(old.last()).is_some_and(shortens)
}

impl State {
    /// When `chain` ends, as far as this node can tell, or why it does not count now.
    pub(crate) fn chain_ends(&self, chain: &Chain, now: Timestamp) -> Result<Timestamp, Refusal> {
        let links = known_links(chain, self.directory(), now)?;
        let renewers = chain.grants().iter().filter_map(Grant::renewed_by);
        self.suspensions.check(renewers, self.directory())?;
        let ends_at = Link::standing(&links, self.directory(), &self.revocations, now)?;
        match chain.last().map(Grant::expires_at) {
            Some(at) if at <= now => Err(Refusal::new(
                Code::Expired,
                format!("the grant expired at {at}"),
                "Have its issuer renew it.",
            )),
            at => Ok(ends_at.min(at.unwrap_or(Timestamp::MAX))),
        }
    }

    /// Whether a key behind `chain` is revoked, so that its date may be a thief's.
    fn has_fallen(&self, chain: &Chain, now: Timestamp) -> bool {
        known_links(chain, self.directory(), now).is_err_and(|it| it.code() == Code::KeyRevoked)
    }

    /// The newest renewal of `chain` that counts, or else `chain` itself.
    pub(crate) fn newest_of(&self, chain: &Chain, now: Timestamp) -> Chain {
        let kept = chain.names().pop().and_then(|name| self.wallet.get(&name));
        let is_better = |newest: &Chain| {
            date_of(newest) > date_of(chain)
                && (newest.last().zip(chain.last())).is_some_and(|(new, old)| new.has_terms_of(old))
                && self.chain_ends(newest, now).is_ok()
        };
        kept.map(|kept| kept.newest.clone())
            .filter(is_better)
            .unwrap_or_else(|| chain.clone())
    }

    /// The chains that this node holds, each with why it does not count, if it does not. Those that it
    /// can verify come first, and then those of unlimited uses. Next the shortest do, so that no agent's
    /// grant takes the place of an Origin's, and then the latest given.
    pub(crate) fn held_chains(&self, now: Timestamp) -> Vec<(Chain, Option<Refusal>)> {
        let mut held: Vec<_> = self.wallet.held().collect();
        held.sort_by_cached_key(|kept| {
            let grants = kept.newest.grants();
            let is_doubtful = known_links(&kept.newest, self.directory(), now)
                .is_ok_and(|it| it.len() < grants.len());
            let is_limited = grants.iter().any(|it| it.max_uses().is_some());
            (
                is_doubtful,
                is_limited,
                grants.len(),
                Reverse(kept.first_number),
            )
        });
        (held.iter())
            .map(|kept| {
                (
                    kept.newest.clone(),
                    self.chain_ends(&kept.newest, now).err(),
                )
            })
            .collect()
    }
}

impl Engine<'_> {
    /// Keeps a chain that this node has signed, for its parties to pick up.
    pub(crate) fn keep_signed(&mut self, chain: &Chain) {
        if chain.last().is_some_and(|last| last.worker_key().is_none()) {
            self.state
                .wallet
                .put(&self.state.did, chain, true, self.now);
            self.has_logged = true;
        }
    }

    /// Has the wallet forget the grant `name` in due course, if that is revoked.
    pub(crate) fn note_revoked(&mut self, name: &DelegationRef) {
        let state = &*self.state;
        if (state.wallet.get(name)).is_some_and(|it| {
            state
                .revocations
                .check_names(&it.newest, state.directory())
                .is_err()
        }) {
            self.state.wallet.end(name, self.now);
        }
    }

    /// Keeps a chain whose `links` have passed [`screen`]. Returns false if it is no newer than the one here.
    pub(crate) fn take_chain(&mut self, chain: &Chain, links: &[Link]) -> Result<bool, Refusal> {
        let state = &*self.state;
        let Some(label) = Label::of(chain, false) else {
            return Ok(false);
        };
        state.revocations.check_names(chain, state.directory())?;
        let renewer = chain.last().and_then(Grant::renewed_by);
        state.suspensions.check(renewer, state.directory())?;
        let quota = state.config.quotas.grants;
        match state.wallet.get(&label.name) {
            Some(kept) if kept.newest == *chain => return Ok(false),
            Some(kept)
                if !follows(chain, &kept.newest) && !state.has_fallen(&kept.newest, self.now) =>
            {
                return Ok(false);
            }
            None if state.wallet.count_of(label.name.issuer()) >= quota => {
                return Err(Refusal::new(
                    Code::RateLimit,
                    format!("{} has {quota} grants here", label.name.issuer()),
                    "Have the operator raise `quotas.grants`, or let grants expire.",
                ));
            }
            _ => {}
        }
        self.state
            .wallet
            .put(&self.state.did, chain, false, self.now);
        // A registry records none of the grants that it only hands on.
        if self.state.is_for(&label, &self.state.did)
            && let Err(refusal) = self.check_and_learn(links, chain)
        {
            tracing::debug!(code = %refusal.code(), "kept a grant that does not count now");
        }
        Ok(true)
    }
}
