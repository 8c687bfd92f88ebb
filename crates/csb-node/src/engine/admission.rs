//! The verdict on a message whose signatures have been checked.

mod calls;
mod keeping;
mod legacy;
mod refusals;
mod retries;

use std::sync::Arc;

use csb_conflict::Contender;
use csb_envelope::{Code, Did, Part, Refusal, SandboxLevel, Timestamp};
use csb_sig::rules::Allowance;
use csb_sig::{Authorized, Invocation, KeyStatement, Token, VerifiedChain, VerifiedInvocation};

use crate::engine::Engine;
use crate::engine::phase::{Arrival, Transition, expired};
use crate::engine::request::{Checked, Checks, Request, pass_over};
use crate::engine::standing::Localised;
use crate::engine::state::State;
use crate::engine::state::delegation::Delegation;
use crate::engine::state::grants::Includes;
use crate::engine::state::task::{Basis, Phase, Signed, Task};
use crate::engine::statements::Came;
use crate::engine::verdict::Verdict;

impl State {
    /// The refusal of a request that would change nothing and get no record, so needs no step.
    pub(crate) fn refusal_to_count(&self, checked: &Checked, now: Timestamp) -> Option<Refusal> {
        if !Arc::ptr_eq(&checked.directory, self.directory()) || checked.first_news.is_some() {
            return None;
        }
        match &checked.checks {
            Checks::Unauthenticated(refusal) => Some(refusal.clone()),
            Checks::Stale(signed, refusal) => {
                let is_counted = !self.tally.has_record_for(signed.account())
                    && self.tally.due_at(now) > Some(now);
                is_counted.then(|| refusal.clone())
            }
            Checks::Fresh(..) => None,
        }
    }

    /// Whether the arbiter could rule against `invocation` for a rival that a review is about to stop.
    fn must_await_reviews(&self, invocation: &VerifiedInvocation, now: Timestamp) -> bool {
        let (sender, claims) = (invocation.sender(), invocation.claims());
        self.reviews.may_stop_more()
            && claims.instruction().is_some_and(|instruction| {
                let (level, expires_at) = (claims.level(), claims.expires_at());
                let contender = Contender::new(
                    invocation.id(),
                    sender.clone(),
                    sender.clone(),
                    level,
                    instruction.clone(),
                    expires_at,
                );
                self.arbiter.has_rivals(&contender, now)
            })
    }

    /// The checks that belong to this executor. `known` is what it holds of the chain's grants.
    fn check_local_policy(
        &self,
        authorized: &Authorized,
        known: &[Arc<Delegation>],
        sandbox_hint: Option<SandboxLevel>,
        now: Timestamp,
    ) -> Result<Localised, Refusal> {
        let (invocation, links) = (authorized.invocation(), authorized.links());
        // Its dates were checked on arrival, and it may have waited for the lock since.
        if authorized.expires_at() <= now {
            return Err(expired(authorized.expires_at()));
        }
        self.check_never_expired(invocation.key(), links, known, now)?;
        let task = self.task_for(authorized, sandbox_hint)?;
        // The lookup runs only for an invocation that does not name its grant's issuer.
        let held = links.last().map(|last| Includes::Held(last.grant()));
        let namesakes = held.into_iter().flat_map(|it| self.grants.including(it));
        authorized.check_unambiguous(namesakes.map(|known| known.link.issuer().clone()))?;
        self.check_blocks(task.principals(), links)?;
        links.last().map_or(Ok(()), |last| self.uses.check(last))?;
        self.localise(task, links, now)
    }

    fn task_for(
        &self,
        authorized: &Authorized,
        sandbox_hint: Option<SandboxLevel>,
    ) -> Result<Task, Refusal> {
        let invocation = authorized.invocation();
        let claims = invocation.claims();
        let basis = Basis::Signed(Signed {
            key: invocation.key().clone(),
            grant: authorized.links().last().map(|link| link.grant().digest()),
            principals: authorized.principals().into(),
            lifetime_ms: (claims.expires_at().as_millis())
                .saturating_sub(claims.issued_at().as_millis()),
            sandbox_hint,
        });
        let no_hash = || Refusal::malformed("`msg_hash` is not a hash", "Sign again.");
        let mut task = Task::new(
            invocation.id(),
            basis,
            claims.msg_hash().ok_or_else(no_hash)?,
            claims.level(),
            claims.scopes().clone(),
            authorized.expires_at(),
            self.config.quotas.retry_window,
        );
        task.instruction = claims.instruction().cloned();
        task.call_scope = claims.call().map(|call| call.scope().clone());
        task.caused_by = claims.caused_by();
        task.private = claims.chain().is_private();
        Ok(task)
    }

    /// An event or a spent id is never dropped, so their quotas hold back new instructions instead.
    fn check_sender_quotas(&self, sender: Option<&Did>) -> Result<(), Refusal> {
        let (quotas, waiting) = (&self.config.quotas, self.host_events.count(sender));
        if waiting >= quotas.host_events {
            return Err(Refusal::new(
                Code::RateLimit,
                format!(
                    "the host has not acknowledged {waiting} events about this sender's instructions"
                ),
                "Have the executor's host act on its events and acknowledge them, as `csb events --ack` does.",
            ));
        }
        match sender.filter(|sender| self.instructions.spent_by(sender) >= quotas.spent_ids) {
            None => Ok(()),
            Some(sender) => Err(Refusal::new(
                Code::RateLimit,
                format!(
                    "{sender} has had {} instructions admitted under authority that still lives",
                    quotas.spent_ids
                ),
                "Send under grants that expire sooner, or have the executor's operator raise `quotas.spent_ids`.",
            )),
        }
    }
}

impl Engine<'_> {
    /// Gives `request` its verdict. If it opposes an instruction or carries a new endorsement while
    /// reviews are unfinished, it may get none: finish those, and ask again.
    pub(crate) fn admit(&mut self, request: &Request, checked: &Checked) -> Option<Verdict> {
        let is_current = |engine: &Self| Arc::ptr_eq(&checked.directory, engine.state.directory());
        let first_news = if is_current(self) {
            checked.first_news
        } else {
            Some(0)
        };
        let news = first_news.and_then(|first| request.documents.get(first..));
        self.take_documents(news.unwrap_or_default())?;
        let again =
            (!is_current(self)).then(|| request.verify(self.state.directory(), &self.state.did));

        // A key that is new here may have signed a revocation which the registry has already sent.
        if self.state.following.has_retries() {
            return None;
        }
        if let Err(refusal) = self.check_up_to_date() {
            return Some(Verdict::refused(refusal, None));
        }
        let checks = again.as_ref().unwrap_or(&checked.checks);
        // This comes before the arbiter, so that nothing loses to an instruction of a superseded grant.
        if let Checks::Fresh(_, Ok(chain)) = checks {
            self.end_superseded(chain.links());
        }
        Some(match checks {
            Checks::Unauthenticated(refusal) => self.refuse_without_record(refusal.clone()),
            Checks::Stale(signed, refusal) => self.refuse_stale(
                (signed.sender(), signed.account()),
                &request.invocation,
                refusal.clone(),
            ),
            Checks::Fresh(invocation, Ok(_))
                if self.state.must_await_reviews(invocation, self.now) =>
            {
                return None;
            }
            Checks::Fresh(invocation, chain) => self.admit_fresh(request, invocation, chain),
        })
    }

    /// Each document proves itself, whoever carried it. `None` if one must wait for the reviews,
    /// because it may give back authority that they have yet to find missing.
    fn take_documents(&mut self, documents: &[Token]) -> Option<()> {
        for token in documents {
            let signer = token.claims().get("iss").and_then(|name| name.as_str());
            let signer = signer.and_then(|name| self.state.directory().resolve_exact(name).ok());
            // A blocked principal may end a key here, and may add nothing.
            if KeyStatement::of(token) != Some(KeyStatement::Revocation)
                && signer
                    .is_some_and(|signer| self.state.check_sender_unblocked(&signer, &[]).is_err())
            {
                continue;
            }
            if matches!(
                KeyStatement::of(token),
                Some(KeyStatement::Endorsement | KeyStatement::Addition)
            ) && self.state.reviews.has_reversible()
                && let Ok(Some(endorsed)) =
                    KeyStatement::evaluate(token, self.state.directory(), self.now)
                && self.state.directory().principal(endorsed.did()).is_some()
            {
                return None;
            }
            _ = self
                .take_key_statement(token, Came::Now)
                .inspect_err(pass_over);
        }
        Some(())
    }

    fn admit_fresh(
        &mut self,
        request: &Request,
        invocation: &VerifiedInvocation,
        chain: &Result<VerifiedChain, Refusal>,
    ) -> Verdict {
        let (sender, claims) = (invocation.sender(), &*request.invocation);
        let nonces = &mut self.state.nonces;
        if let Err(refusal) = nonces.consume(
            invocation.account(),
            claims.nonce(),
            claims.issued_at(),
            self.now,
        ) {
            return self.refuse_stale((sender, invocation.account()), claims, refusal);
        }

        let links = chain.as_ref().map_or(&[][..], VerifiedChain::links);
        let block = self.state.check_sender_unblocked(sender, links).err();
        if let Some(refusal) = &block
            && !self
                .state
                .tally
                .take_record_for(invocation.account(), self.now)
        {
            return self.refuse_without_record(refusal.clone());
        }
        let guarded = request.guarded.as_ref();
        if let Some(id) = guarded.and_then(|it| it.submission.input_for) {
            return self.admit_input(invocation, id);
        }
        if let Some(verdict) = self.answer_retry(invocation) {
            return verdict;
        }
        let learnt = chain
            .as_ref()
            .map_err(Refusal::clone)
            .and_then(|chain| match block {
                Some(_) => Ok((chain, Vec::new())),
                None => Ok((chain, self.learn_grants(links, claims.chain())?)),
            });
        let (chain, known) = match learnt {
            Ok(learnt) => learnt,
            Err(refusal) => return self.refuse(sender, claims, false, request.mark(refusal)),
        };

        // An instruction that has waited in vain gives its use back, once its timer has fired.
        if let Some(last) = links
            .last()
            .filter(|last| self.state.uses.check(last).is_err())
        {
            self.review_tasks_of(last.grant().digest());
        }

        let (state, now) = (&*self.state, self.now);
        let localised = chain
            .authorize_on_terms(invocation, state.directory(), &state.revocations, now)
            .and_then(|(authorized, allowance)| {
                let localised =
                    state.check_local_policy(&authorized, &known, request.sandbox_hint, now)?;
                Ok((localised, allowance))
            });
        let parts = invocation.parts().clone();
        let verdict = localised.and_then(|(localised, allowance)| {
            self.take_in(localised, allowance, Some(request), parts)
        });
        verdict.unwrap_or_else(|refusal| {
            let is_senders = refusal.code() != Code::WrongHolder;
            self.refuse(sender, claims, is_senders, request.mark(refusal))
        })
    }

    /// Adds the executor's own rules to what the grants allow, and checks the budgets.
    fn check_rules(
        &mut self,
        localised: &mut Localised,
        allowance: &mut Allowance,
        invocation: Option<&Invocation>,
    ) -> Result<(), Refusal> {
        let only_noted = localised.is_only_noted();
        let (state, task, now) = (&mut *self.state, &mut localised.task, self.now);
        let parties = (task.principals(), &*localised.domains);
        state.add_own_rules(
            allowance,
            task.instruction.as_ref(),
            parties,
            only_noted,
            now,
        )?;
        state.budgets.rewind(allowance.charges(), state.latest(now));
        state.check_affordable(allowance, now)?;
        // A legacy message has no `instruction`, so it meets no rule.
        if let Some(invocation) = invocation {
            invocation.check_call_under(allowance)?;
            task.take_on(allowance, || invocation.digest());
        }
        Ok(())
    }

    /// Makes the last checks of an instruction, makes room for it, has it ruled on, and stores it.
    fn take_in(
        &mut self,
        mut localised: Localised,
        mut allowance: Allowance,
        request: Option<&Request>,
        parts: Arc<[Part]>,
    ) -> Result<Verdict, Refusal> {
        let invocation = request.map(|request| &*request.invocation);
        self.check_rules(&mut localised, &mut allowance, invocation)?;
        let guarded = request.and_then(|request| request.guarded.as_ref());
        let job = guarded.map(|guarded| self.state.check_job(&mut localised, guarded, self.now));
        let job = job.transpose()?.flatten();
        let to_keep = invocation.map(|it| self.state.message_to_keep(&localised, it, self.now));
        let to_keep = to_keep.transpose()?.flatten();
        let (sender, quota) = (
            localised.task.account(),
            self.state.config.quotas.instructions,
        );
        self.state.check_sender_quotas(sender)?;
        if let Some(expired) = self
            .state
            .instructions
            .check_room(sender, quota, self.now)?
        {
            let expired = self.reviewed(expired);
            if expired.is_stop_unconfirmed() {
                let reason = format!(
                    "the sender has {quota} instructions here, and the oldest may still be running"
                );
                return Err(Refusal::new(
                    Code::RateLimit,
                    reason,
                    "Have the executor's operator look at `csb jobs`.",
                ));
            }
            self.state.forget_task(&expired);
        }

        let needs_notice = localised.needs_notice;
        let (task, placement) = self.submit_to_arbiter(localised);
        let conflict = placement.conflict;
        let arrival = Arrival {
            invocation: invocation.map(Invocation::as_str),
            rules: self.state.rules_record(&allowance, &task, self.now),
        };
        let (task, _) = self.set_phase(task, Transition::Arrive(placement, arrival));
        if let Some(message) = to_keep.filter(|_| task.phase().is_pending()) {
            self.state
                .contents
                .put(task.id, task.account(), message.into());
        }
        if task.awaits_approval() {
            self.ask_approvers(&task);
        }
        self.state.keep_text(&task, &parts, self.now);
        let task = match job.zip(guarded).filter(|_| task.phase().is_open()) {
            Some((job, guarded)) => self.open_job(job, guarded, task),
            None => task,
        };
        if needs_notice && !matches!(task.phase(), Phase::Refused(_)) {
            self.notify_cross_domain(&task);
        }
        Ok(Verdict::of(task, Some(parts)).in_conflict(conflict))
    }

    /// `task` as it stands, ahead of any timer or review that has yet to reach it.
    fn reviewed(&mut self, task: Task) -> Task {
        self.review_tasks([task.id]);
        self.state.instructions.find(task.id).unwrap_or(task)
    }
}
