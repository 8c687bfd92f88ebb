use std::fmt;
use std::sync::Arc;

use csb_envelope::{Code, DelegationRef, Did, Domain, Refusal};
use csb_mem::EventKind;
use csb_sig::Link;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::state::{Change, Settings};
use crate::step::Step;
use crate::{Error, Node};

/// Something that an executor refuses on its own say, whatever others declare (§5.5.3).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Block {
    /// Every chain that includes this grant. The code is `revoked`.
    Delegation(DelegationRef),
    /// Every chain that includes this principal. The code is `revoked`.
    Principal(Did),
    /// Every chain with a principal of this domain, or trusted only through it. The code is
    /// `trust_insufficient`.
    Domain(Domain),
}

impl Block {
    fn refusal(&self) -> Refusal {
        let code = match self {
            Self::Domain(_) => Code::TrustInsufficient,
            _ => Code::Revoked,
        };
        let next_step = "Ask the executor's operator to lift the block.";
        Refusal::new(code, format!("the executor has blocked {self}"), next_step)
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Delegation(delegation) => write!(f, "the grant {delegation}"),
            Self::Principal(did) => did.fmt(f),
            Self::Domain(domain) => domain.fmt(f),
        }
    }
}

impl Node {
    /// Refuses `block` from now on, and stops its open instructions. Unlike a revocation, it is
    /// local and can be lifted.
    pub fn block(&self, block: Block) -> Result<(), Error> {
        self.write(|step| {
            step.note(EventKind::Setting, "blocked", |event| {
                event.with("block", json!(block))
            });
            step.change_settings(|settings| _ = settings.blocks.insert(block));
            Ok(())
        })
    }

    /// Lifts a block. Returns false if there was none. What it stopped stays stopped.
    pub fn unblock(&self, block: &Block) -> Result<bool, Error> {
        self.write(|step| {
            let was_blocked = step.state.settings.blocks.contains(block);
            if was_blocked {
                step.note(EventKind::Setting, "unblocked", |event| {
                    event.with("block", json!(block))
                });
                step.change_settings(|settings| _ = settings.blocks.remove(block));
            }
            Ok(was_blocked)
        })
    }

    /// The blocks in force.
    pub fn blocks(&self) -> Result<Vec<Block>, Error> {
        self.read(|state| state.settings.blocks.iter().cloned().collect())
    }
}

impl Step<'_> {
    /// Changes the settings, and stops whatever they no longer allow.
    pub(crate) fn change_settings(&mut self, edit: impl FnOnce(&mut Settings)) {
        let mut settings = Settings::clone(&self.state.settings);
        edit(&mut settings);
        if settings != *self.state.settings {
            self.state.change(Change::Settings(Arc::new(settings)));
            self.review_each(self.state.tasks.select(|task| task.phase.is_open()));
        }
    }

    /// Checks that no block covers `sender`, or a grant or issuer of `links`.
    pub(crate) fn check_sender_unblocked(
        &self,
        sender: &Did,
        links: &[Link],
    ) -> Result<(), Refusal> {
        if self.state.settings.blocks.is_empty() {
            return Ok(());
        }
        let issuers = links.iter().map(Link::issuer);
        let principals: Vec<_> = issuers.chain([sender]).cloned().collect();
        self.check_blocks(&principals, links)
    }

    pub(crate) fn check_blocks(&self, principals: &[Did], links: &[Link]) -> Result<(), Refusal> {
        let block = self.state.settings.block_on(principals, links);
        block.map_or(Ok(()), |block| Err(block.refusal()))
    }

    pub(crate) fn check_domains(&self, domains: &[Domain]) -> Result<(), Refusal> {
        let mut blocks = domains.iter().cloned().map(Block::Domain);
        let block = blocks.find(|block| self.state.settings.blocks.contains(block));
        block.map_or(Ok(()), |block| Err(block.refusal()))
    }
}

impl Settings {
    /// The first block that a chain falls under.
    pub(crate) fn block_on(&self, principals: &[Did], links: &[Link]) -> Option<Block> {
        if self.blocks.is_empty() {
            return None;
        }
        let of_principals = principals
            .iter()
            .flat_map(|did| [Block::Principal(did.clone()), Block::Domain(did.domain())]);
        links
            .iter()
            .map(|link| Block::Delegation(link.delegation()))
            .chain(of_principals)
            .find(|candidate| self.blocks.contains(candidate))
    }
}
