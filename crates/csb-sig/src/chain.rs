use std::fmt;
use std::str::FromStr;

use csb_envelope::{
    Code, DelegationRef, Did, Instruction, Level, Quoted, Refusal, Scopes, Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::claims::{check_in_seconds, check_unexpired};
use crate::grant::broken;
use crate::rules::Allowance;
use crate::{Grant, Identity, Policy, Terms, pasted};

/// The grants that lead from an Origin to a holder, root first. It is unverified.
///
/// Its text form is one grant a line. An Origin that instructs in its own right has an empty chain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Chain(Vec<Grant>);

impl Chain {
    /// No policy allows more, so no more are read.
    pub(crate) const MAX_READ: usize = 16;

    /// The empty chain.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the exact text of each grant with `read`, root first.
    pub(crate) fn read_each<'a>(
        tokens: impl IntoIterator<Item = &'a str>,
        read: impl Fn(&str) -> Result<Grant, Refusal>,
    ) -> Result<Self, Refusal> {
        let mut chain = Self::new();
        for token in tokens {
            chain.read_next(|| read(token))?;
        }
        Ok(chain)
    }

    fn read_next(&mut self, read: impl FnOnce() -> Result<Grant, Refusal>) -> Result<(), Refusal> {
        let position = self.0.len() + 1;
        check_length(position, Self::MAX_READ)?;
        let grant = read().map_err(|refusal| refusal.within(format_args!("grant {position}")))?;
        self.0.push(grant);
        Ok(())
    }

    /// Starts a chain with a grant from `origin`.
    pub fn grant(origin: &Identity, terms: &Terms, now: Timestamp) -> Result<Self, Refusal> {
        if !origin.did().is_origin() {
            return Err(Refusal::new(
                Code::UntrustedRoot,
                format!(
                    "{} is not an Origin, so it has no authority of its own to grant",
                    origin.did()
                ),
                "Delegate from a grant that it holds.",
            ));
        }
        Ok(Self(vec![terms.sign(origin, None, now)?]))
    }

    /// Passes on part of this chain's authority from its `holder`.
    ///
    /// Terms that are wider than the chain in any way are an error, never clamped.
    pub fn delegate(
        &self,
        holder: &Identity,
        terms: &Terms,
        policy: &Policy,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let Some(parent) = self.last() else {
            return Self::grant(holder, terms, now);
        };
        self.check_holder(holder.did())?;
        self.each(|grant| {
            check_in_seconds(grant.expires_at())?;
            check_unexpired(grant.expires_at(), now)
        })?;
        check_length(self.0.len() + 1, policy.max_grants)?;
        self.check_not_superseded(terms)?;
        let child = terms.sign(holder, Some(parent), now)?;
        child
            .check_child(holder.did(), parent)
            .map_err(|refusal| refusal.within("the new grant"))?;
        self.each(
            |above| match child.constraints().first_wider(above.constraints()) {
                Some(field) => Err(broken(format!(
                    "the new grant widens its constraint on {}",
                    Quoted::new(&field)
                ))),
                None => Ok(()),
            },
        )?;
        Ok(Self(self.0.iter().cloned().chain([child]).collect()))
    }

    /// A child would end with the grant that it superseded.
    fn check_not_superseded(&self, terms: &Terms) -> Result<(), Refusal> {
        match terms.supersedes() {
            Some(old) if self.names().contains(old) => Err(Refusal::new(
                Code::BrokenChain,
                format!("the new grant rests on {old}, so it cannot supersede it"),
                "Have that grant's issuer supersede it.",
            )),
            _ => Ok(()),
        }
    }

    /// The grants, root first.
    pub fn grants(&self) -> &[Grant] {
        &self.0
    }

    /// The grant that the holder holds, or `None` if the chain is empty.
    pub fn last(&self) -> Option<&Grant> {
        self.0.last()
    }

    /// The principals that it claims, Origin first and holder last. The empty chain has none.
    ///
    /// Issuers follow from the holders, so an alias in `iss` makes no difference.
    pub fn principals(&self) -> Vec<Did> {
        let root = self.0.first().map(Grant::grantor);
        (root.into_iter().chain(self.0.iter().map(Grant::holder)))
            .cloned()
            .collect()
    }

    /// The names that its grants claim, root first.
    pub fn names(&self) -> Vec<DelegationRef> {
        let named = self.0.iter().zip(self.principals());
        named
            .map(|(grant, issuer)| grant.name_under(&issuer))
            .collect()
    }

    /// Whether any grant asks for its memories to be private.
    pub fn is_private(&self) -> bool {
        self.0.iter().any(Grant::is_private)
    }

    /// Checks each grant, and names the one at fault.
    pub(crate) fn each<'a>(
        &'a self,
        mut check: impl FnMut(&'a Grant) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        self.0
            .iter()
            .zip(1_usize..)
            .try_for_each(|(grant, position)| {
                check(grant).map_err(|refusal| {
                    refusal.within(format_args!(
                        "grant {position} ({})",
                        Quoted::new(grant.id())
                    ))
                })
            })
    }

    pub(crate) fn check_holder(&self, sender: &Did) -> Result<(), Refusal> {
        match self.last().map(Grant::holder) {
            Some(holder) if holder != sender => Err(Refusal::new(
                Code::WrongHolder,
                format!("{holder} holds the last grant, not {sender}"),
                "Use a chain whose last grant names the sender.",
            )),
            None if !sender.is_origin() => Err(Refusal::new(
                Code::UntrustedRoot,
                format!("{sender} is not an Origin, and presents no grant"),
                "Send the chain of grants with the instruction.",
            )),
            _ => Ok(()),
        }
    }

    /// The scope and level checks, in that order.
    pub(crate) fn check_reach(&self, scopes: &Scopes, level: Level) -> Result<(), Refusal> {
        let Some(last) = self.last() else {
            return Ok(());
        };
        let id = Quoted::new(last.id());
        if let Some(scope) = last.scopes().first_uncovered(scopes) {
            return Err(Refusal::new(
                Code::ScopeViolation,
                format!(
                    "the scope {} is outside the grant {id}, which covers {}",
                    Quoted::new(scope),
                    last.scopes()
                ),
                "Request only granted scopes, or ask for a wider grant.",
            ));
        }
        let limit = if last.scopes().is_global() {
            last.level()
        } else {
            last.level().min(Level::Execute)
        };
        if level > limit {
            let why = if limit < last.level() {
                ", because it is not global"
            } else {
                ""
            };
            return Err(Refusal::new(
                Code::LevelExceeded,
                format!("the level {level} is above the {limit} that the grant {id} allows{why}"),
                "Instruct at a lower level, or ask for a stronger grant.",
            ));
        }
        Ok(())
    }

    /// What the constraints of every grant make of `instruction` at `executor`.
    ///
    /// It checks no signature, date or scope, and spends nothing.
    pub fn allow(
        &self,
        instruction: Option<&Instruction>,
        executor: &Did,
    ) -> Result<Allowance, Refusal> {
        Allowance::of_chain(self, instruction, executor, &[])
    }

    /// Like [`allow`](Self::allow), for an auditor who has only a record. `rules` are the numbers of the
    /// deciding rules, which the record of an [abridged](Instruction::is_abridged) instruction gives.
    pub fn allow_as_recorded(
        &self,
        instruction: Option<&Instruction>,
        executor: &Did,
        rules: &[usize],
    ) -> Result<Allowance, Refusal> {
        Allowance::of_chain(self, instruction, executor, rules)
    }
}

pub(crate) fn check_length(grants: usize, limit: usize) -> Result<(), Refusal> {
    if grants <= limit {
        return Ok(());
    }
    Err(Refusal::new(
        Code::ChainLimit,
        format!("the chain has more than {limit} grants"),
        "Ask for a grant from someone nearer the Origin.",
    ))
}

impl FromIterator<Grant> for Chain {
    fn from_iter<I: IntoIterator<Item = Grant>>(grants: I) -> Self {
        Self(grants.into_iter().collect())
    }
}

/// Reads grants as a person may have [pasted](pasted::tokens) them: wrapped, quoted or in a code fence.
impl FromStr for Chain {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let mut chain = Self::new();
        pasted::each_token(text, |token| chain.read_next(|| token.parse()))?;
        Ok(chain)
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .0
                .iter()
                .map(Grant::as_str)
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }
}
