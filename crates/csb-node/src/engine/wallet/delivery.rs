//! Chains on their way through a registry: from the node that signed one to its other parties.
//!
//! They are not in the log. A grant is only for its parties to read, only its newest renewal matters,
//! and a registry that leaves one out gives nobody authority by that.

use csb_envelope::{Code, DelegationRef, Did, Refusal};
use csb_sig::{Chain, Link};

use crate::engine::Engine;
use crate::engine::registry::wire::{self, FULL_PAGE_BYTES, MAX_PAGE, MAX_PUBLISHED};
use crate::engine::state::State;
use crate::engine::state::wallet::Label;

/// A chain that this node has signed, and has yet to offer.
pub(crate) struct Unsent {
    pub(crate) number: u64,
    pub(crate) name: DelegationRef,
    pub(crate) text: String,
}

impl State {
    /// Whether `reader` gets the chain that has `label`. An Origin gets the root grants that it may
    /// revoke, but a private one only as an heir.
    pub(crate) fn is_for(&self, label: &Label, reader: &Did) -> bool {
        let directory = self.directory();
        let oversees = |origin: &Did| match label.is_private {
            true => directory.heirs(origin).any(|it| it == reader),
            false => directory.overseers(origin).any(|it| it == reader),
        };
        label.parties.contains(reader) || label.root_of.as_ref().is_some_and(oversees)
    }

    /// Whether this node has a use for `chain`.
    pub(crate) fn wants(&self, chain: &Chain) -> bool {
        Label::of(chain, false)
            .is_some_and(|it| self.is_for(&it, &self.did) || self.wallet.get(&it.name).is_some())
    }

    /// The chains for `reader` that have come since the number `after`.
    pub(crate) fn chains_for(&self, reader: &Did, after: u64) -> wire::Chains {
        let last = self.wallet.last_number();
        // The chains of a store that was put back may all be older than what its reader has had.
        let after = if after > last { 0 } else { after };
        let (mut chains, mut bytes, mut through) = (Vec::new(), 0, last);
        for ((number, label), seen) in self.wallet.after(after).zip(0..) {
            if seen == MAX_PAGE || bytes >= FULL_PAGE_BYTES {
                through = number - 1;
                break;
            }
            if let Some(kept) = self
                .wallet
                .get(&label.name)
                .filter(|_| self.is_for(&label, reader))
            {
                chains.push(kept.newest.to_string());
                bytes += chains.last().map_or(0, String::len);
            }
        }
        wire::Chains {
            chains,
            through,
            has_more: through < last,
        }
    }

    /// The next chains to offer to the registry of `era`, and the number up to which that covers all.
    pub(crate) fn unsent_chains(&self, era: u64, up_to: u64) -> (Vec<Unsent>, u64) {
        let labels = self.wallet.after(self.wallet.cursors(era).offered);
        let labels: Vec<_> = labels
            .take_while(|(number, _)| *number <= up_to)
            .take(MAX_PUBLISHED)
            .collect();
        let through = labels
            .get(MAX_PUBLISHED - 1)
            .map_or(up_to, |(number, _)| *number);
        let signed = labels.into_iter().filter(|(_, label)| label.is_signed_here);
        let unsent = signed.filter_map(|(number, Label { name, .. })| {
            let text = self.wallet.get(&name)?.newest.to_string();
            Some(Unsent { number, name, text })
        });
        (unsent.collect(), through)
    }
}

impl Engine<'_> {
    /// Notes that the registry of `era` has answered for the chains `through` a number. Returns the
    /// first of its `refusals` that matters. A chain that it may yet take is offered again.
    pub(crate) fn note_offered(
        &mut self,
        era: u64,
        through: u64,
        refusals: Vec<(DelegationRef, Refusal)>,
    ) -> Option<Refusal> {
        use Code::{
            ClockSkew, Expired, KeyExpired, KeyRevoked, RateLimit, Revoked, Unavailable, UnknownKey,
        };
        let (State { wallet, did, .. }, mut first) = (&mut *self.state, None);
        wallet.move_cursors(era, |cursors| {
            cursors.offered = cursors.offered.max(through)
        });
        for (name, refusal) in refusals {
            match (refusal.code(), wallet.get(&name)) {
                (Expired | Revoked | KeyExpired | KeyRevoked, _) => continue,
                (ClockSkew | RateLimit | Unavailable | UnknownKey, Some(kept)) => {
                    wallet.put(did, &kept.newest, true, self.now)
                }
                _ => {}
            }
            first.get_or_insert(
                refusal.within(format_args!("the registry has not taken the grant {name}")),
            );
        }
        first
    }

    /// Takes in those of the screened `chains` that are for this node. Returns how many were news.
    pub(crate) fn take_chains(&mut self, chains: &[(Chain, Vec<Link>)]) -> usize {
        let is_news = |(chain, links): &&(Chain, Vec<Link>)| {
            self.state.wants(chain) && self.take_chain(chain, links) == Ok(true)
        };
        chains.iter().filter(is_news).count()
    }
}
