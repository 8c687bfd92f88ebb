use std::sync::Arc;

use csb_envelope::Refusal;

use crate::{Awards, Conflict, ConflictId, ConflictLog, DesignFlaw, Party};

/// Something that the host must act on or record, from [`Arbiter::poll_event`](crate::Arbiter::poll_event).
///
/// Handle events in order: an instruction is always superseded before its rival is admitted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A pending instruction is now live, at the level that it came with.
    ///
    /// One that is [on hold](crate::Contender::with_hold) is live only if it has a
    /// [standing](crate::Arbiter::standing). Otherwise it must be submitted again.
    #[non_exhaustive]
    Admitted {
        /// The instruction.
        party: Arc<Party>,
        /// The conflict that it waited on.
        log: Arc<ConflictLog>,
    },
    /// A pending instruction will never be live.
    #[non_exhaustive]
    Lost {
        /// The instruction.
        party: Arc<Party>,
        /// What to tell its sender: `conflict_lost`, or `expired` if its time ran out.
        refusal: Refusal,
        /// The conflict that ended it.
        log: Arc<ConflictLog>,
    },
    /// A live instruction lost, and must stop.
    #[non_exhaustive]
    Superseded {
        /// The instruction.
        party: Arc<Party>,
        /// What to tell its sender.
        refusal: Refusal,
        /// The conflict, whose newcomer prevailed.
        log: Arc<ConflictLog>,
    },
    /// A live instruction's time ran out.
    #[non_exhaustive]
    Expired {
        /// The instruction.
        party: Arc<Party>,
        /// What it had won, if anything. The arbiter does not keep that.
        awards: Option<Awards>,
    },
    /// A live instruction that nobody contested now has a rival waiting. It stays live.
    #[non_exhaustive]
    Contested {
        /// The instruction.
        party: Arc<Party>,
        /// The conflict.
        conflict: Arc<Conflict>,
    },
    /// A live instruction's last waiting rival has gone.
    #[non_exhaustive]
    Uncontested {
        /// The instruction.
        party: Arc<Party>,
        /// The conflict that closed.
        log: Arc<ConflictLog>,
    },
    /// Ask the voters of [`Conflict::vote`] for their ballots.
    VoteOpened(Arc<Conflict>),
    /// Ask the Origin to decide. No other event should interrupt a person.
    Escalated(Arc<Conflict>),
    /// The conflict needs the Origin, who may not be interrupted yet but can decide it already.
    Queued(Arc<Conflict>),
    /// An irreversible instruction may be running while this conflict is queued. Tell the Origin by
    /// a way that does not interrupt, even if the conflict closes first. One sender raises this for
    /// one such instruction at most once in a cooldown.
    #[non_exhaustive]
    Urgent {
        /// The queued conflict.
        conflict: Arc<Conflict>,
        /// The irreversible instructions to tell of, which need not be its incumbents. There are
        /// none if it is only that the rivals are too many to search.
        jobs: Vec<Arc<Party>>,
    },
    /// The decision period has passed. The newcomer stays pending.
    Overdue(Arc<Conflict>),
    /// All the incumbents of a conflict have ended, and it goes on against others that ask for the
    /// same. This follows only a conflict with [`Conflict::MAX_INCUMBENTS`]. Nobody is asked again.
    Renewed(Arc<Conflict>),
    /// File this with the design committee (§4.7).
    DesignFlaw(DesignFlaw),
    /// Keep this log: the arbiter does not. Each conflict is logged once, when it is settled.
    Logged(Arc<ConflictLog>),
}

impl Event {
    /// The conflict that this is about, if any.
    pub fn conflict_id(&self) -> Option<ConflictId> {
        self.subject().0
    }

    /// Whether this tells of a private instruction.
    pub fn is_private(&self) -> bool {
        self.subject().1
    }

    fn subject(&self) -> (Option<ConflictId>, bool) {
        let conflict = match self {
            Self::Expired { party, .. } => return (None, party.is_private()),
            Self::DesignFlaw(flaw) => return (Some(flaw.conflict()), flaw.is_private()),
            Self::Urgent { conflict, jobs } => {
                let is_private = conflict.private || jobs.iter().any(|job| job.is_private());
                return (Some(conflict.id), is_private);
            }
            Self::Admitted { log, .. }
            | Self::Lost { log, .. }
            | Self::Superseded { log, .. }
            | Self::Uncontested { log, .. }
            | Self::Logged(log) => log.conflict(),
            Self::Contested { conflict, .. }
            | Self::Renewed(conflict)
            | Self::VoteOpened(conflict)
            | Self::Escalated(conflict)
            | Self::Queued(conflict)
            | Self::Overdue(conflict) => conflict,
        };
        (Some(conflict.id), conflict.private)
    }
}
