//! Giving the registry the chains that this node has signed, and picking up its own.

use csb_envelope::Refusal;
use csb_sig::{Chain, EarlyStatements};

use super::Follower;
use crate::engine::registry::address::Address;
use crate::engine::registry::following::Asked;
use crate::engine::registry::wire::{self, Call};
use crate::engine::wallet;
use crate::error::Error;

/// How many chains one commit takes in, so that verdicts get in between.
const CHAINS_PER_STEP: usize = 64;

impl Follower<'_> {
    /// Offers each chain that is unsent, once. The refusal says why the registry lacks one that still counts.
    pub(super) fn deliver(self, address: &Address, era: u64) -> Result<Option<Refusal>, Error> {
        let (node, mut first) = (self.0, None);
        let last = node.read(|state| {
            state
                .wallet
                .has_unoffered(era)
                .then(|| state.wallet.last_number())
        })?;
        let Some(last) = last else {
            return Ok(None);
        };
        loop {
            let (unsent, mut through) = node.read(|state| state.unsent_chains(era, last))?;
            let mut refusals = Vec::new();
            if !unsent.is_empty() {
                let answers = self.offer(
                    address,
                    (Call::Deliver, "chains"),
                    unsent.iter().map(|it| &*it.text),
                )?;
                through = unsent
                    .get(answers.len())
                    .map_or(through, |next| next.number - 1);
                refusals.extend(
                    unsent
                        .into_iter()
                        .zip(answers)
                        .filter_map(|(it, refusal)| Some((it.name, refusal?))),
                );
            }
            first = first.or(node.write(|engine| Ok(engine.note_offered(era, through, refusals)))?);
            if through == last {
                return Ok(first);
            }
        }
    }

    /// Returns how many of `page` were news, and whether the registry has no more.
    pub(super) fn take_chains(
        self,
        asked: &Asked,
        page: &wire::Chains,
    ) -> Result<(usize, bool), Error> {
        let (node, era) = (self.0, asked.era);
        let (directory, now) = (node.directory()?, node.now());
        let screen = |text: &String| {
            let chain: Chain = text.parse().ok()?;
            let links = wallet::screen(&chain, &directory, now, EarlyStatements::NEAR);
            let links = links.inspect_err(
                |refusal| tracing::debug!(%refusal, "passed over a chain from the registry"),
            );
            Some((chain, links.ok()?))
        };
        let mut taken = 0;
        for some in page.chains.chunks(CHAINS_PER_STEP) {
            let chains: Vec<_> = some.iter().filter_map(screen).collect();
            taken += node.write(|engine| Ok(engine.take_chains(&chains)))?;
        }
        let cursor = node.read(|state| state.wallet.cursors(era).taken)?;
        // A handover in the same page has sent this node back to the start.
        if cursor != asked.grants_after {
            return Ok((taken, cursor >= page.through && !page.has_more));
        }
        if cursor != page.through {
            node.write(|engine| {
                engine.state.wallet.move_cursors(era, |cursors| {
                    if cursors.taken == cursor {
                        cursors.taken = page.through;
                    }
                });
                Ok(())
            })?;
        }
        Ok((taken, !page.has_more || page.through == cursor))
    }
}
