//! Workers: short-lived keys that have nothing but one grant.

use std::path::Path;

use csb_envelope::Did;
use csb_sig::{Chain, Principal, SecretKey, Terms};

use crate::error::Error;
use crate::node::Node;
use crate::node::builder::Builder;

impl Node {
    /// Makes a key, and passes part of `chain` on to it. `terms` come from [`Terms::for_worker`].
    ///
    /// The result is the worker, in memory, which [instructs](Self::instruct) with an empty chain. Nobody
    /// pins or endorses it. It ends with `chain`, and counts against this node's quotas at an executor.
    pub fn spawn(&self, chain: &Chain, terms: Terms) -> Result<Self, Error> {
        self.spawn_with(chain, terms, Builder::in_memory)
    }

    /// Like [`spawn`](Self::spawn), with a new home for another process to [open](Self::open).
    pub fn spawn_in(
        &self,
        home: impl AsRef<Path>,
        chain: &Chain,
        terms: Terms,
    ) -> Result<Self, Error> {
        self.spawn_with(chain, terms, |builder, did| builder.create(home, did))
    }

    fn spawn_with(
        &self,
        chain: &Chain,
        terms: Terms,
        make: impl FnOnce(Builder, &str) -> Result<Self, Error>,
    ) -> Result<Self, Error> {
        let key = SecretKey::generate()?;
        let did = key.public_key().worker_in(&self.did().domain())?;
        let chain = self.delegate(chain, terms.with_worker_key(key.public_key()))?;
        let clock = self.0.clock.clone();
        let worker = make(
            Self::builder()
                .with_key(key)
                .with_clock(move || clock.now()),
            did.as_str(),
        )?;

        // The worker sends along the statements on its chain's keys, as this node would.
        let (directory, signers) = (self.directory()?, self.signers_of(&chain));
        let is_needed = |did: &Did| {
            signers
                .iter()
                .any(|it| it == did || (did.is_origin() && it.is_in(&did.domain())))
        };
        let known: Vec<&Principal> = directory
            .principals()
            .filter(|it| is_needed(it.did()))
            .collect();
        let links = self.verifiable(&directory, &chain);
        worker.write(|engine| {
            known
                .iter()
                .for_each(|it| engine.state.keys.put((*it).clone()));
            engine.state.wallet.put(&did, &chain, false, engine.now);
            engine.check_and_learn(&links, &chain)
        })?;
        Ok(worker)
    }
}
