use csb_envelope::Digest;
use csb_mem::AuditId;

use crate::engine::state::contents::Excerpt;
use crate::engine::state::task::Outcome;

/// How an instruction ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub(super) failure: Option<String>,
    pub(super) not_acted: bool,
    pub(super) canceled: bool,
    pub(super) output: Option<Digest>,
    pub(super) answer: Option<Excerpt>,
    pub(super) attempt: Option<AuditId>,
}

impl Report {
    const MAX_REASON_CHARS: usize = 1024;

    /// It was carried out.
    pub fn completed() -> Self {
        Self {
            failure: None,
            not_acted: false,
            canceled: false,
            output: None,
            answer: None,
            attempt: None,
        }
    }

    /// It failed or was declined. The first 1,024 characters of `reason` go into the ledger.
    pub fn failed(reason: &str) -> Self {
        Self {
            failure: Some(reason.chars().take(Self::MAX_REASON_CHARS).collect()),
            ..Self::completed()
        }
    }

    /// Its work was cut short. That confirms the stop of an instruction which has lost its authority.
    /// Any other has [failed](Self::failed).
    pub fn canceled(reason: &str) -> Self {
        Self {
            canceled: true,
            ..Self::failed(reason)
        }
    }

    /// The host is sure that nothing of it was done, as when the tool was never reached.
    ///
    /// Its amounts go back to their budgets and its use to its grant, and the sender may send it
    /// again under the same `jti`. If any of it may have happened, report [`failed`](Self::failed).
    ///
    /// On such a retry, a further `not_acted` must name its [attempt](Self::for_attempt).
    pub fn not_acted(reason: &str) -> Self {
        Self {
            not_acted: true,
            ..Self::failed(reason)
        }
    }

    /// Names the attempt that it is about, by the audit id of its verdict or of its [start](crate::Node::start).
    ///
    /// A retry after `not_acted` has the same instruction id. A report that names the earlier attempt
    /// is then refused as `replayed`, and cannot give back what the retry has spent.
    #[must_use]
    pub fn for_attempt(mut self, audit_id: AuditId) -> Self {
        self.attempt = Some(audit_id);
        self
    }

    /// Binds what it produced to the signed result, by its hash. Output that is text is also its
    /// [answer](Self::with_answer).
    #[must_use]
    pub fn with_output(mut self, output: impl AsRef<[u8]>) -> Self {
        self.output = Some(Digest::of(&output));
        str::from_utf8(output.as_ref())
            .into_iter()
            .fold(self, Self::with_answer)
    }

    /// Says what was answered, for people to read. The node keeps it only under `memory.keep_text`.
    #[must_use]
    pub fn with_answer(mut self, text: &str) -> Self {
        self.answer = Some(Excerpt::of([text]));
        self
    }

    pub(crate) fn outcome(&self) -> Outcome {
        Outcome {
            failed: self.failure.is_some(),
            not_acted: self.not_acted,
            canceled: self.canceled,
            output: self.output,
        }
    }
}
