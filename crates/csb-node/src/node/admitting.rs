//! The way of a message: bytes, envelope, signatures, and then one step of the engine.

use csb_envelope::{Code, Envelope, Timestamp};

use crate::engine::job::Job;
use crate::engine::request::Request;
use crate::engine::verdict::Verdict;
use crate::error::Error;
use crate::node::Node;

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

    /// Like [`admit`](Self::admit), for a request that the host has itself authenticated as
    /// coming from `peer`, such as by mutual TLS. Never take `peer` from the message.
    ///
    /// If the request has no token and legacy mode is on for `peer`, local entries decide, up to
    /// `execute`. A request with a token, good or bad, is judged by that token alone.
    pub fn admit_from(&self, peer: &str, request: impl AsRef<[u8]>) -> Verdict {
        self.judge(request.as_ref(), Some(peer), None)
    }

    fn judge(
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
        let envelope = match Envelope::parse_up_to(self.config().quotas.message_bytes, request) {
            Ok(envelope) => envelope,
            Err(refusal) => {
                let plainer = csb_sig::pasted::check_not_delegation_message(request).err();
                return Ok(self.refuse_without_step(plainer.unwrap_or(refusal)));
            }
        };
        let during = began.unwrap_or(now)..=now;
        match (
            Request::read(&envelope, &self.0.grant_cache, during),
            vouched_peer,
        ) {
            (Ok(request), _) => Ok(self.judge_signed(&request, now)?.0),
            (Err(unsigned), Some(peer)) if unsigned.code() == Code::Unsigned => {
                self.0.contact.await_first_sync();
                self.write(|engine| Ok(engine.admit_legacy(&envelope, peer, unsigned)))
            }
            (Err(refusal), _) => Ok(self.refuse_without_step(refusal)),
        }
    }

    /// Also gives the job that the verdict has opened or repeats, if the request came through a guard.
    pub(super) fn judge_signed(
        &self,
        request: &Request,
        now: Timestamp,
    ) -> Result<(Verdict, Option<Job>), Error> {
        self.0.contact.await_first_sync();
        let checked = request.check(self.last_seen_directory(), self.did(), now);
        if let Some(chain) = checked.chain() {
            self.0.grant_cache.remember(chain);
        }
        if !checked.is_fresh()
            && let Some(refusal) = self.read(|state| state.refusal_to_count(&checked, now))?
        {
            return Ok((self.refuse_without_step(refusal), None));
        }
        loop {
            let judged = self.write(|engine| {
                let verdict = engine.admit(request, &checked);
                let guarded = verdict.as_ref().filter(|_| request.guarded.is_some());
                let job = guarded.and_then(|verdict| engine.state.job_of(verdict));
                Ok(verdict.map(|verdict| (verdict, job)))
            });
            match judged? {
                Some(judged) => return Ok(judged),
                None => self.finish_reviews()?,
            }
        }
    }
}
