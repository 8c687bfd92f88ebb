//! The checks of a message that need only keys. They are the slow ones, so they need no state and
//! run with no lock held.

use std::ops::RangeInclusive;
use std::sync::Arc;

use csb_envelope::{CrossDomain, Did, Envelope, Refusal, SandboxLevel, Timestamp};
use csb_sig::{
    Directory, GrantCache, Invocation, KeyStatement, SignedInvocation, Token, VerifiedChain,
    VerifiedInvocation,
};

use crate::engine::intake::Guarded;

/// The signed parts of a message, whose shape has been checked.
pub(crate) struct Request {
    pub(crate) invocation: Arc<Invocation>,
    pub(super) documents: Vec<Token>,
    pub(super) sandbox_hint: Option<SandboxLevel>,
    /// What its guard says of it, if it came through one.
    pub(crate) guarded: Option<Guarded>,
    /// The moment, while it arrived, at which it was freshest.
    arrived: Timestamp,
}

/// What one directory of keys makes of a request. It counts only while that is the node's directory.
pub(crate) struct Checked {
    pub(super) directory: Arc<Directory>,
    pub(super) checks: Checks,
    /// The place of the first carried document that is news to `directory`.
    pub(super) first_news: Option<usize>,
}

/// How far the checks got.
pub(super) enum Checks {
    Unauthenticated(Refusal),
    /// The signature is this principal's, but anyone could have sent the message again.
    Stale(SignedInvocation, Refusal),
    Fresh(VerifiedInvocation, Result<VerifiedChain, Refusal>),
}

impl Request {
    /// Reads a request that arrived `during` some time. It need only have been fresh at some moment of that.
    pub(crate) fn read(
        envelope: &Envelope,
        cache: &GrantCache,
        during: RangeInclusive<Timestamp>,
    ) -> Result<Self, Refusal> {
        let invocation = Invocation::read_cached(envelope, cache)?;
        Ok(Self {
            arrived: invocation
                .issued_at()
                .max(*during.start())
                .min(*during.end()),
            invocation,
            guarded: None,
            documents: KeyStatement::carried(envelope)?,
            sandbox_hint: envelope.cross_domain().and_then(CrossDomain::sandbox_level),
        })
    }

    /// Checks the signatures, audience, dates and hash, and sifts the carried documents.
    pub(crate) fn check(
        &self,
        directory: Arc<Directory>,
        executor: &Did,
        now: Timestamp,
    ) -> Checked {
        let is_news = |token| {
            let outcome = KeyStatement::evaluate(token, &directory, now).inspect_err(pass_over);
            matches!(outcome, Ok(Some(_)))
        };
        Checked {
            checks: self.verify(&directory, executor),
            first_news: self.documents.iter().position(is_news),
            directory,
        }
    }

    /// Has the record of a refusal say so if its guard forwards the message all the same.
    pub(super) fn mark(&self, refusal: Refusal) -> Refusal {
        match self
            .guarded
            .as_ref()
            .is_some_and(|it| it.intake.danger_observe_only)
        {
            true => refusal.within("only observed, and forwarded"),
            false => refusal,
        }
    }

    pub(super) fn verify(&self, directory: &Directory, executor: &Did) -> Checks {
        let (chain, now) = (self.invocation.chain(), self.arrived);
        let _span = tracing::debug_span!("verify", grants = chain.grants().len()).entered();
        let signed = match self.invocation.authenticate(directory, now) {
            Ok(signed) => signed,
            Err(refusal) => return Checks::Unauthenticated(refusal),
        };
        match signed.verify(directory, executor, now) {
            Ok(invocation) => Checks::Fresh(
                invocation,
                VerifiedChain::verify(chain, directory, executor, now),
            ),
            Err(refusal) => Checks::Stale(signed, refusal),
        }
    }
}

impl Checked {
    /// Whether the sender has shown, by a fresh signature, that it sent the message.
    pub(crate) fn is_fresh(&self) -> bool {
        matches!(self.checks, Checks::Fresh(..))
    }

    /// The chain, if it has passed.
    pub(crate) fn chain(&self) -> Option<&VerifiedChain> {
        match &self.checks {
            Checks::Fresh(_, chain) => chain.as_ref().ok(),
            _ => None,
        }
    }
}

/// A document that does not prove itself is not an error: the message is refused for the key that
/// it then lacks.
pub(super) fn pass_over(refusal: &Refusal) {
    tracing::debug!(code = %refusal.code(), "passed over a carried document");
}
