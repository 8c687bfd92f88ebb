//! The way of a message: bytes, envelope, verified invocation, local authority, ruling, one commit.

use std::sync::Arc;

use csb_envelope::{
    Code, CrossDomain, DelegationRef, Did, Digest, Envelope, InstructionId, Refusal, SandboxLevel,
    Timestamp, json,
};
use csb_mem::{AuditId, Event, EventKind};
use csb_sig::{
    Authorized, Directory, Grant, GrantCache, Invocation, KeyStatement, Token, VerifiedChain,
    VerifiedInvocation,
};

use crate::state::{Basis, Change, Phase, Signed, Task};
use crate::step::Step;
use crate::{Node, Verdict};

/// How many stale messages of one sender get a record each in one tally period. Anyone who has
/// seen a message can send it again, so the rest are only counted.
const STALE_RECORDS: u32 = 10;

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

        let now = self.now();
        let envelope = Envelope::parse(request);
        let verdict = match envelope.as_ref().map(|envelope| {
            (
                envelope,
                vouched_peer,
                Request::read(envelope, &self.0.grant_cache),
            )
        }) {
            Ok((_, _, Ok(request))) => {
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
            Ok((envelope, Some(peer), Err(unsigned))) if unsigned.code() == Code::Unsigned => {
                self.write(|step| Ok(step.admit_legacy(envelope, peer, unsigned)))
            }
            Ok((_, _, Err(refusal))) => self.write(|step| Ok(step.count(refusal))),
            Err(refusal) => self.write(|step| Ok(step.count(refusal.clone()))),
        };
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
            _ = self.take_key_statement(token).inspect_err(pass_over);
        }
    }

    fn admit(&mut self, request: &Request, checks: Checks) -> Verdict {
        let claims = &request.invocation;
        let (invocation, chain) = match checks {
            Checks::Unauthenticated(refusal) => return self.count(refusal),
            Checks::Stale(sender, refusal) => return self.refuse_stale(&sender, claims, refusal),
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

        let first = self.state.tasks.find(&invocation.id());
        if let Some(first) = first
            .filter(|first| !matches!(first.phase, Phase::Refused(_)))
            .cloned()
        {
            return self.answer_retry(&first, sender, claims);
        }
        let chain = match chain.and_then(|chain| {
            self.learn_grants(chain.links(), claims.chain())
                .map(|()| chain)
        }) {
            Ok(chain) => chain,
            Err(refusal) => return self.refuse(sender, claims, false, refusal),
        };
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
        };
        self.check_blocks(task.principals(), links)?;
        links
            .last()
            .map_or(Ok(()), |last| self.state.uses.check(last))?;
        let assessment = self.localise(&mut task, links)?;
        self.state.resources.check_listed(claims.instruction())?;
        self.make_room_for(&task)?;

        let (task, conflict) = self.enter(task, Some(claims.as_str()));
        if !matches!(task.phase, Phase::Refused(_)) {
            if let Some(row) = links.last().and_then(|last| self.state.uses.spend(last)) {
                self.state.journal(Change::Use(row));
            }
            if assessment.is_some_and(|assessment| !assessment.is_auto_approved()) {
                self.notify_cross_domain(&task);
            }
        }
        Ok(Verdict::of(&task, Some(invocation.parts().clone())).in_conflict(conflict))
    }

    pub(crate) fn make_room_for(&mut self, task: &Task) -> Result<(), Refusal> {
        let quota = self.node.config.quotas.instructions;
        if let Some(expired) = self.state.tasks.make_room(task.sender(), quota, self.now)? {
            self.state.change(Change::TaskForgotten(expired));
        }
        Ok(())
    }

    fn answer_retry(&mut self, first: &Arc<Task>, sender: &Did, claims: &Invocation) -> Verdict {
        let is_same = claims.msg_hash() == Some(first.msg_hash)
            && claims.level() == first.level
            && claims.scopes().same_set(&first.scopes)
            && json::canonical(&claims.instruction()) == json::canonical(&first.instruction);
        if !is_same {
            let refusal = Refusal::malformed(
                "the `jti` already names an instruction with another text, scope, level or instruction",
                "Give a new instruction a new `jti`.",
            );
            return self.refuse(sender, claims, false, refusal);
        }
        let mut event = self.event_about(EventKind::Duplicate, first);
        // The record is in the first one's trail, which must not show another delegation's token.
        if claims.chain().last().map(Grant::digest) == first.grant()
            && claims.delegation_id() == event.delegations.last().map(DelegationRef::id)
        {
            event = event.with_token(claims.as_str());
        }
        let is_private = first.private || claims.chain().is_private();
        Verdict::duplicate(
            first,
            self.record_unadmitted(event, first.grant(), is_private),
        )
    }

    /// Records the refusal of an authenticated sender. It goes into a delegation's own trail only
    /// if the chain `is_senders`, so that nobody can write into another's.
    fn refuse(
        &mut self,
        sender: &Did,
        claims: &Invocation,
        is_senders: bool,
        refusal: Refusal,
    ) -> Verdict {
        let id = InstructionId::new(sender, claims.jti());
        let mut event = Event::new(EventKind::Refused)
            .by(sender)
            .with_token(claims.as_str());
        event = event
            .with("code", refusal.code().as_str())
            .with("reason", refusal.reason());
        event.instruction_id = Some(id);
        event.instruction = claims.instruction().cloned();
        (event.scope, event.level) = (Some(claims.scopes().clone()), Some(claims.level()));

        let known = claims
            .chain()
            .last()
            .and_then(|grant| self.state.grants.find(&grant.digest()))
            .filter(|known| claims.delegation_id() == Some(known.grant().id()));
        if let Some(known) = known.filter(|known| is_senders && known.grant().holder() == sender) {
            (event.delegations, event.chain) = (known.lineage.clone(), known.principals.clone());
        }
        let domain = self.state.directory.domain();
        event.cross_domain = event
            .chain
            .iter()
            .chain([sender])
            .any(|did| !did.is_in(domain));

        // Anyone on the way can strip or swap the grants, so without its own, assume the worst.
        let is_whole = known.is_some() || (sender.is_origin() && claims.chain().last().is_none());
        let (chain, cross_domain) = (event.chain.clone(), event.cross_domain);
        let grant = claims.chain().last().map(Grant::digest);
        let audit_id =
            self.record_unadmitted(event, grant, claims.chain().is_private() || !is_whole);
        Verdict::refused(refusal, Some(audit_id)).concerning(id, chain, cross_domain)
    }

    /// Records a refusal or a retry, outside the trail of `grant` if that has no more room.
    /// There it would never go cold, so it says nothing of the grant or of what was asked.
    fn record_unadmitted(
        &mut self,
        mut event: Event,
        grant: Option<Digest>,
        is_private: bool,
    ) -> AuditId {
        if !event.delegations.is_empty()
            && grant.is_some_and(|grant| !self.has_room_in_trail(grant))
        {
            let mut bare = Event::new(event.kind).with("code", event.text("code"));
            (bare.actor, bare.instruction_id) = (event.actor, event.instruction_id);
            event = bare;
        }
        self.record(event, is_private)
    }

    fn refuse_stale(&mut self, sender: &Did, claims: &Invocation, refusal: Refusal) -> Verdict {
        let recorded = self.state.tally.recorded.get(sender).copied().unwrap_or(0);
        if recorded >= STALE_RECORDS {
            return self.count(refusal);
        }
        self.open_tally();
        self.state
            .change(Change::TallyRecorded(sender.clone(), recorded + 1));
        self.refuse(sender, claims, true, refusal)
    }

    /// Refuses with no record of its own, so that strangers cannot grow the ledger.
    pub(crate) fn count(&mut self, refusal: Refusal) -> Verdict {
        self.open_tally();
        let count = self
            .state
            .tally
            .counts
            .get(&refusal.code())
            .copied()
            .unwrap_or(0);
        self.state
            .change(Change::TallyCount(refusal.code(), count + 1));
        Verdict::refused(refusal, None)
    }

    fn open_tally(&mut self) {
        if self.state.tally.since.is_none() {
            self.state.change(Change::TallyFrom(Some(self.now)));
        }
    }
}
