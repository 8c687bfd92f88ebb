//! Requests for approval. A sender causes them at will, so they are rationed and then withdrawn.

use csb_envelope::{Did, InstructionId, Timestamp};

use super::change::Effect;
use super::{BATCH, Outbox};
use crate::{Config, Draft, DropRule, Kind, Notice, NoticeId, Priority};

/// How many HIGH requests one source may cause for one approver in each hour of the clock.
const RATION: u32 = 20;

impl Outbox {
    /// Like [`tell`](Self::tell), for a [`Draft::approval_requested`]. `source` names those who share
    /// a ration, such as an agent and its sub-agents.
    ///
    /// In each hour, the first 20 requests of one source to one approver are HIGH, and take none of
    /// [`Policy::capacity`](crate::Policy::capacity). The rest are LOW. None evicts another notice.
    pub fn ask<'d>(
        &mut self,
        draft: &Draft,
        source: &str,
        approvers: impl IntoIterator<Item = &'d Did>,
        config: &Config,
        now: Timestamp,
    ) {
        let hour = now.as_secs() / 3600;
        for approver in approvers {
            self.forget_rations_before(hour);
            let mut notice = self.word(draft, approver, config, now);
            let pair = NoticeId::new(notice.kind, approver, source);
            let used = self.tables.rations.get(&(hour, pair)).unwrap_or(0);
            if used >= RATION {
                notice.priority = Priority::Low;
            }
            if self.raise(notice, now) && used < RATION {
                let used = used + 1;
                self.record(Effect::Ration { hour, pair, used });
            }
        }
    }

    /// Cancels the requests to approve `instruction`, but for those to approvers for whom
    /// `is_still_asked` holds.
    pub fn stop_asking(
        &mut self,
        instruction: InstructionId,
        is_still_asked: impl Fn(&Did) -> bool,
    ) {
        let is_over =
            |it: &Notice| it.kind == Kind::ApprovalRequested && !is_still_asked(&it.recipient);
        for id in self.tables.queues.quoting(instruction) {
            if self.held(id).is_some_and(|held| is_over(&held.notice)) {
                self.discard(id, DropRule::Cancelled);
            }
        }
        for id in self.tables.copies.quoting(instruction) {
            if (self.tables.copies.get(id)).is_some_and(|copy| is_over(&copy.notice)) {
                self.record(Effect::ForgetCopy { id });
            }
        }
    }

    fn forget_rations_before(&mut self, hour: u64) {
        let old = self.tables.rations.range(..(hour, NoticeId::MIN));
        for ((hour, pair), _) in Vec::from_iter(old.take(BATCH)) {
            self.record(Effect::Ration {
                hour,
                pair,
                used: 0,
            });
        }
    }
}
