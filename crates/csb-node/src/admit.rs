//! The way of a message: bytes, envelope, verified invocation, local authority, ruling, one commit.

use std::sync::Arc;

use csb_envelope::{Code, CrossDomain, Did, Envelope, Refusal, SandboxLevel, Timestamp};
use csb_mem::AuditId;
use csb_sig::{
    Authorized, Directory, GrantCache, Invocation, KeyStatement, Link, Token, VerifiedChain,
    VerifiedInvocation,
};

use crate::state::{Basis, Change, Phase, Signed, Task};
use crate::step::Step;
use crate::{Error, Node, Verdict};

impl Node {
    /// Decides what authority a request has here, and records the decision before returning it.
    ///
    /// `request` is the body of an A2A send, in any carrier. It never fails: bad input is a
    /// refusal, and so is a store that cannot be written (`unavailable`).
    pub fn admit(&self, request: impl AsRef<[u8]>) -> Verdict {
        self.judge(request.as_ref(), None, None)
    }

    /// Like [`admit`](Self::admit), for a request whose first byte came at `began`, by this node's
    /// [clock](Self::now). The time that it took to arrive does not count towards its age.
    ///
    /// The host must limit how long a request may take to arrive.
    pub fn admit_since(&self, began: Timestamp, request: impl AsRef<[u8]>) -> Verdict {
        self.judge(request.as_ref(), None, Some(began))
    }

    pub(crate) fn judge(
        &self,
        request: &[u8],
        vouched_peer: Option<&str>,
        began: Option<Timestamp>,
    ) -> Verdict {
        use tracing::field::{Empty, display};
        let span = tracing::info_span!("admit", executor = %self.did(), status = Empty, code = Empty, audit_id = Empty).entered();

        let verdict = self.try_to_judge(request, vouched_peer, began);
        let verdict =
            verdict.unwrap_or_else(|failure| Verdict::refused(failure.into_refusal(), None));

        span.record("status", display(verdict.status()));
        if let Some(code) = verdict.code() {
            span.record("code", display(code));
        }
        if let Some(audit_id) = verdict.audit_id() {
            span.record("audit_id", display(audit_id));
        }
        verdict
    }

    fn try_to_judge(
        &self,
        request: &[u8],
        vouched_peer: Option<&str>,
        began: Option<Timestamp>,
    ) -> Result<Verdict, Error> {
        let now = self.now();
        self.0.config.refresh()?;
        let envelope = match Envelope::parse(request) {
            Ok(envelope) => envelope,
            Err(refusal) => return self.write(|step| Ok(step.count(refusal))),
        };
        let request = match (Request::read(&envelope, &self.0.grant_cache), vouched_peer) {
            (Ok(request), _) => request,
            (Err(unsigned), Some(peer)) if unsigned.code() == Code::Unsigned => {
                return self.write(|step| Ok(step.admit_legacy(&envelope, peer, unsigned)));
            }
            (Err(refusal), _) => return self.write(|step| Ok(step.count(refusal))),
        };

        // It need only have been fresh at some moment while it arrived.
        let signed_at = request.invocation.issued_at();
        let arrived = signed_at.max(began.unwrap_or(now)).min(now);
        let seen = self.last_seen_directory();
        let checks = request.check(&seen, self.did(), arrived);
        if let Checks::Fresh(_, Ok(chain)) = &checks {
            self.0.grant_cache.remember(chain);
        }
        let news = request.documents_from_first_news(&seen, now);
        self.write(|step| {
            let is_current = |step: &Step<'_>| Arc::ptr_eq(&seen, &step.state.directory);
            step.take_documents(if is_current(step) {
                news
            } else {
                &request.documents
            });
            let checks = if is_current(step) {
                checks
            } else {
                request.check(&step.state.directory, self.did(), arrived)
            };
            Ok(step.admit(&request, checks))
        })
    }
}

/// The signed parts of a message, whose shape has been checked.
struct Request {
    invocation: Arc<Invocation>,
    documents: Vec<Token>,
    sandbox_hint: Option<SandboxLevel>,
}

/// How far the checks that need only keys got. They are the slow ones, and run with no lock held.
enum Checks {
    Unauthenticated(Refusal),
    Stale(Did, Refusal),
    Fresh(VerifiedInvocation, Result<VerifiedChain, Refusal>),
}

impl Request {
    fn read(envelope: &Envelope, cache: &GrantCache) -> Result<Self, Refusal> {
        Ok(Self {
            invocation: Invocation::read_cached(envelope, cache)?,
            documents: KeyStatement::carried(envelope)?,
            sandbox_hint: envelope.cross_domain().and_then(CrossDomain::sandbox_level),
        })
    }

    /// Sifts with no lock held, so that a stranger's forgeries keep no other caller waiting.
    fn documents_from_first_news(&self, directory: &Directory, now: Timestamp) -> &[Token] {
        let is_news = |token| {
            let outcome = KeyStatement::evaluate(token, directory, now).inspect_err(pass_over);
            matches!(outcome, Ok(Some(_)))
        };
        let first = self.documents.iter().position(is_news);
        first
            .and_then(|first| self.documents.get(first..))
            .unwrap_or_default()
    }

    fn check(&self, directory: &Directory, executor: &Did, now: Timestamp) -> Checks {
        let _span = tracing::debug_span!("verify", grants = self.invocation.chain().grants().len())
            .entered();
        let signed = match self.invocation.authenticate(directory, now) {
            Ok(signed) => signed,
            Err(refusal) => return Checks::Unauthenticated(refusal),
        };
        match signed.verify(directory, executor, now) {
            Ok(invocation) => Checks::Fresh(
                invocation,
                VerifiedChain::verify(self.invocation.chain(), directory, executor, now),
            ),
            Err(refusal) => Checks::Stale(signed.sender().clone(), refusal),
        }
    }
}

/// A document that does not prove itself is not an error: the message is refused for the key that
/// it then lacks.
fn pass_over(refusal: &Refusal) {
    tracing::debug!(code = %refusal.code(), "passed over a carried document");
}

impl Step<'_> {
    /// Each document proves itself, whoever carried it.
    fn take_documents(&mut self, documents: &[Token]) {
        for token in documents {
            let signer = token.claims().get("iss").and_then(|name| name.as_str());
            let signer = signer.and_then(|name| self.state.directory.resolve(name).ok());
            // A blocked principal may end a key here, and may add nothing.
            if KeyStatement::of(token) != Some(KeyStatement::Revocation)
                && signer.is_some_and(|signer| self.check_sender_unblocked(&signer, &[]).is_err())
            {
                continue;
            }
            _ = self.take_key_statement(token).inspect_err(pass_over);
        }
    }

    fn admit(&mut self, request: &Request, checks: Checks) -> Verdict {
        if let Err(refusal) = self.check_not_rolled_back() {
            return Verdict::refused(refusal, None);
        }
        let claims = &request.invocation;
        let (invocation, chain) = match checks {
            Checks::Unauthenticated(refusal) => return self.count(refusal),
            Checks::Stale(sender, refusal) => {
                return self.refuse_stale(&sender, claims, refusal);
            }
            Checks::Fresh(invocation, chain) => (invocation, chain),
        };
        let sender = invocation.sender();
        match self
            .state
            .replay
            .consume(sender, claims.nonce(), claims.issued_at(), self.now)
        {
            Ok(row) => self.state.journal(Change::Nonce(row)),
            Err(refusal) => return self.refuse_stale(sender, claims, refusal),
        }

        let links = chain.as_ref().map_or(&[][..], VerifiedChain::links);
        let block = self.check_sender_unblocked(sender, links).err();
        if let Some(refusal) = block.clone().filter(|_| !self.take_sparing_record(sender)) {
            return self.count(refusal);
        }
        if let Some(verdict) = self.answer_retry(sender, claims) {
            return verdict;
        }
        let chain = match chain {
            Ok(chain) => chain,
            Err(refusal) => return self.refuse(sender, claims, false, refusal),
        };
        if block.is_none()
            && let Err(refusal) = self.learn_grants(chain.links(), claims.chain())
        {
            return self.refuse(sender, claims, false, refusal);
        }
        let state = &self.state;
        let authorized =
            chain.authorize(&invocation, &state.directory, &state.revocations, self.now);
        match authorized.and_then(|authorized| self.take_on(&authorized, request.sandbox_hint)) {
            Ok(verdict) => verdict,
            Err(refusal) => {
                self.refuse(sender, claims, refusal.code() != Code::WrongHolder, refusal)
            }
        }
    }

    /// The checks that belong to this executor, and then the ruling.
    fn take_on(
        &mut self,
        authorized: &Authorized,
        sandbox_hint: Option<SandboxLevel>,
    ) -> Result<Verdict, Refusal> {
        let (invocation, links) = (authorized.invocation(), authorized.links());
        let claims = invocation.claims();
        // Its dates were checked on arrival, and it may have waited for the lock since.
        if authorized.expires_at() <= self.now {
            let reason = format!("the instruction expired at {}", authorized.expires_at());
            let next_step = "Send it again, with a longer life.";
            return Err(Refusal::new(Code::Expired, reason, next_step));
        }
        self.check_never_expired(invocation.key(), links)?;
        let mut task = Task {
            id: invocation.id(),
            basis: Basis::Signed(Signed {
                key: invocation.key().clone(),
                grant: links.last().map(|link| link.grant().digest()),
                principals: authorized.principals().into(),
                lifetime_ms: claims
                    .expires_at()
                    .as_millis()
                    .saturating_sub(claims.issued_at().as_millis()),
                sandbox_hint,
            }),
            msg_hash: claims
                .msg_hash()
                .ok_or_else(|| Refusal::malformed("`msg_hash` is not a hash", "Sign again."))?,
            level: claims.level(),
            scopes: claims.scopes().clone(),
            instruction: claims.instruction().cloned(),
            local: None,
            private: claims.chain().is_private(),
            receipted: false,
            expires_at: authorized.expires_at(),
            forget_at: authorized.expires_at() + self.node.config.quotas.retry_window,
            audit_id: AuditId::new(0),
            phase: Phase::Admitted,
            late_report: None,
            must_be_listed: true,
            awards: None,
        };
        if let Some(last) = links
            .last()
            .filter(|_| claims.delegation_issuer().is_none())
        {
            self.check_id_is_unambiguous(last)?;
        }
        self.check_blocks(task.principals(), links)?;
        links
            .last()
            .map_or(Ok(()), |last| self.state.uses.check(last))?;
        let assessment = self.localise(&mut task, links)?;
        self.make_room_for(&task)?;

        let (task, conflict) = self.enter(task, Some(claims.as_str()));
        if !matches!(task.phase, Phase::Refused(_)) {
            self.spend_use(links.last());
            if assessment.is_some_and(|assessment| !assessment.is_auto_approved()) {
                self.notify_cross_domain(&task);
            }
        }
        Ok(Verdict::of(&task, Some(invocation.parts().clone())).in_conflict(conflict))
    }

    pub(crate) fn make_room_for(&mut self, task: &Task) -> Result<(), Refusal> {
        let (sender, quota) = (task.sender(), self.node.config.quotas.instructions);
        self.check_room_for_events(sender)?;
        sender.map_or(Ok(()), |sender| self.check_room_for_jti(sender))?;
        if let Some(expired) = self.state.tasks.make_room(sender, quota, self.now)? {
            self.forget_task(&expired);
        }
        Ok(())
    }

    /// Spends a use of a chain's `last` grant, if its uses are limited.
    pub(crate) fn spend_use(&mut self, last: Option<&Link>) {
        if let Some(row) = last.and_then(|last| self.state.uses.spend(last)) {
            self.state.journal(Change::Use(row));
        }
    }
}
