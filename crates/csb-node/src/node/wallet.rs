//! The chains that a node holds and has issued: choosing one, and renewing them.

use std::fmt::Display;

use csb_envelope::{Code, DelegationRef, Did, Quoted, Refusal};
use csb_sig::{Chain, Grant, Identity, Link, Renewal};

use crate::engine::imported::Imported;
use crate::engine::wallet;
use crate::error::Error;
use crate::node::Node;
use crate::node::granting::GRANTS_PER_LOCK;

/// The newest chain of each grant that a node holds, has issued, or may renew, from [`Node::wallet`].
///
/// A node that [follows](Node::follower) a registry picks its own up with each sync, and hands on those
/// that it signs. Any other [imports](Node::import) them.
#[derive(Clone, Copy, Debug)]
pub struct Wallet<'a>(&'a Node);

/// What [`Wallet::renew_due`] did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Renewed {
    /// The new chains.
    pub chains: Vec<Chain>,
    /// Those whom this Origin has endorsed again, with its present key.
    pub endorsed: Vec<Did>,
    /// Why each other thing that was due could not be signed.
    pub problems: Vec<Refusal>,
}

impl Renewed {
    /// Keeps a refusal as a problem of `what`, so that it holds up nothing else.
    pub(super) fn note<T>(
        &mut self,
        what: impl Display,
        outcome: Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        match outcome {
            Err(Error::Refused(refusal)) => {
                self.problems.push(refusal.within(what));
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}

impl Node {
    /// The chains that this node holds, has issued, or may renew.
    pub fn wallet(&self) -> Wallet<'_> {
        Wallet(self)
    }
}

impl Wallet<'_> {
    /// The chains that this node holds and that count now. Those with unlimited uses come first, then
    /// the shortest, and then the latest given.
    pub fn held(self) -> Result<Vec<Chain>, Error> {
        let held = self.0.read(|state| state.held_chains(self.0.now()))?;
        Ok(held
            .into_iter()
            .filter(|(_, ended)| ended.is_none())
            .map(|(chain, _)| chain)
            .collect())
    }

    /// What `fits` makes of the first of the [`held`](Self::held) chains that it does not refuse.
    pub fn choose<T>(self, mut fits: impl FnMut(&Chain) -> Result<T, Refusal>) -> Result<T, Error> {
        let (mut unfit, mut ended) = (None, None);
        for (chain, end) in self.0.read(|state| state.held_chains(self.0.now()))? {
            match end.map_or_else(
                || fits(&chain).map_err(|it| (it, &mut unfit)),
                |it| Err((it, &mut ended)),
            ) {
                Ok(chosen) => return Ok(chosen),
                Err((refusal, first)) => _ = first.get_or_insert(refusal),
            }
        }
        Err(Error::Refused(unfit.or(ended).unwrap_or_else(|| {
            Refusal::new(
                Code::UntrustedRoot,
                format!("{} is not an Origin, and has no grant here", self.0.did()),
                "Give or import the chain that it holds, or follow the registry at which its issuer leaves that.",
            )
        })))
    }

    /// The newest renewal of `chain` that counts, or else `chain` itself.
    pub fn newest(self, chain: &Chain) -> Result<Chain, Error> {
        self.0.read(|state| state.newest_of(chain, self.0.now()))
    }

    /// The latest chain of the grant `name` that this node has, whether or not it still counts.
    pub fn find(self, name: &DelegationRef) -> Result<Option<Chain>, Error> {
        self.0.read(|state| state.chain_named(name))
    }

    /// The names of the grants here that have `id`. One that has lapsed stays for 30 days.
    pub fn names_with(self, id: &str) -> Result<Vec<DelegationRef>, Error> {
        let mut names = self.names()?;
        names.retain(|name| name.id() == id);
        Ok(names)
    }

    /// The chain that [`renew`](Self::renew) would go on from: for its issuer, the last that this node or
    /// its renewer signed.
    pub fn basis(self, chain: &Chain) -> Result<Chain, Error> {
        Ok(self
            .0
            .read(|state| state.basis_for(chain, self.0.now()))??
            .0)
    }

    /// Extends the last grant of `chain`, with the same name, terms and counters.
    ///
    /// This node must be its issuer, its renewer, or its issuer's heir. A grant that has expired can be
    /// renewed, and one that is revoked cannot. Each grant below it must then be renewed by its own issuer.
    pub fn renew(self, chain: &Chain, renewal: Renewal) -> Result<Chain, Error> {
        let (basis, above) = self
            .0
            .read(|state| state.basis_for(chain, self.0.now()))??;
        self.sign(&self.0.identity()?, &basis, &renewal.under(above))
    }

    /// Does this node's part in keeping grants alive. Call it after a sync, about once an hour.
    ///
    /// It extends each grant with a [mandate](csb_sig::Renewing) once a third of its life has gone. After
    /// a key rotation or a handover, it also signs again, with the same expiry, each grant that would end
    /// early, and an Origin's endorsements. Nothing that was revoked comes back.
    pub fn renew_due(self) -> Result<Renewed, Error> {
        let (node, mut renewed) = (self.0, Renewed::default());
        let _span = tracing::info_span!("renew_due", node = %node.did()).entered();
        self.recall()?;
        let identity = node.identity()?;
        let key = (
            identity.kid(),
            node.live_key()?
                .map(|key| key.ends_at())
                .unwrap_or_default(),
        );
        node.take_over_statements(identity.kid(), &mut renewed)?;
        for name in self.names()? {
            if let Some(due) = node.read(|state| state.due_renewal(&name, key, node.now()))? {
                let signed = due
                    .map_err(Error::from)
                    .and_then(|(basis, renewal)| self.sign(&identity, &basis, &renewal));
                let chain = renewed.note(format_args!("the grant {name}"), signed)?;
                renewed.chains.extend(chain);
            }
        }
        Ok(renewed)
    }

    fn sign(self, identity: &Identity, basis: &Chain, renewal: &Renewal) -> Result<Chain, Error> {
        let (node, now) = (self.0, self.0.now());
        let (chain, directory) = (basis.renew(identity, renewal, now)?, node.directory()?);
        if let Some(last) = chain.last() {
            Link::verify(last, &directory, now)?;
        }
        let links = wallet::known_links(&chain, &directory, now)?;
        node.write(|engine| {
            // A revocation may have come since the basis was read.
            engine
                .state
                .revocations
                .check_names(basis, engine.state.directory())?;
            engine.record_signed(&links, &chain)
        })?;
        Ok(chain)
    }

    /// Every name, in the order of its last change.
    fn names(self) -> Result<Vec<DelegationRef>, Error> {
        let (mut names, mut after) = (Vec::new(), 0);
        loop {
            let page: Vec<_> = self
                .0
                .read(|state| state.wallet.after(after).take(GRANTS_PER_LOCK).collect())?;
            let Some((last, _)) = page.last() else {
                return Ok(names);
            };
            after = *last;
            names.extend(page.into_iter().map(|(_, label)| label.name));
        }
    }

    /// Keeps `chain`, or gives `None` if it is not for this node.
    pub(super) fn import(self, chain: &Chain) -> Result<Option<Imported>, Error> {
        let node = self.0;
        if !node.read(|state| state.wants(chain))? {
            return Ok(None);
        }
        let links = wallet::screen(
            chain,
            &*node.directory()?,
            node.now(),
            node.config().tokens.clock_tolerance,
        )?;
        let is_news = node.write(|engine| engine.take_chain(chain, &links))?;
        let id = Quoted::new(chain.last().map_or("", Grant::id));
        let imported = Imported::new("grant", format!("this home has the grant {id}"));
        Ok(Some(if is_news {
            imported
        } else {
            imported.unchanged()
        }))
    }

    /// Takes in, once, the active grants that the node issued before it had a wallet.
    pub(super) fn recall(self) -> Result<(), Error> {
        let node = self.0;
        let mut next = node.read(|state| (!state.wallet.is_complete.get()).then_some(0))?;
        while let Some(after) = next {
            next = node.write(|engine| {
                let (page, next) =
                    engine
                        .state
                        .delegations_after(after, GRANTS_PER_LOCK, engine.now);
                for known in page
                    .iter()
                    .filter(|it| it.is_active() && it.issuer() == node.did())
                {
                    let chain = engine.state.chain_named(&known.reference());
                    // A sender keeps no grant that it cannot verify, so its chain may have a gap.
                    if let Some(chain) =
                        chain.filter(|it| it.grants().len() + 1 == known.principals().len())
                        && engine.state.wallet.get(&known.reference()).is_none()
                    {
                        engine.keep_signed(&chain);
                    }
                }
                engine.state.wallet.is_complete.set(next.is_none());
                Ok(next)
            })?;
        }
        Ok(())
    }
}
