//! The two ends of a step.

use std::sync::Arc;

use csb_envelope::Timestamp;
use csb_mem::{AuditId, Event};

use crate::config::Config;
use crate::engine::Engine;
use crate::engine::registry::standing::WordsAtStart;
use crate::engine::state::State;
use crate::engine::state::receivers::Route;
use crate::engine::state::reviews::Subject;
use crate::engine::state::tally::Refusals;

/// What the shell tells a step, beside the state.
pub(crate) struct Input<'a> {
    pub(crate) now: Timestamp,
    pub(crate) config: &'a Arc<Config>,
    /// The id that the step's first record will have.
    pub(crate) first_record: AuditId,
    pub(crate) is_rolled_back: bool,
    pub(crate) words_at_start: WordsAtStart,
    /// Refusals that were given since the last step, with no step of their own.
    pub(crate) refusals: Refusals,
    /// How many timers of each kind the step may fire, and how many things it may review.
    pub(crate) batch: usize,
}

/// What a step has done, beside changing the state.
pub(crate) struct Output {
    /// The records to append, each with whether it is private.
    pub(crate) records: Vec<(Event, bool)>,
    /// Whether the step began a review that it could not finish, or left parked statements to try again.
    pub(crate) has_left_review: bool,
    /// Whether the step logged a statement, and some have yet to go to the registry.
    pub(crate) has_news_to_publish: bool,
}

impl<'a> Engine<'a> {
    /// Begins a step, and brings the state up to date with the clock and the configuration.
    pub(crate) fn begin(state: &'a mut State, input: Input<'_>) -> Self {
        state.share_aliases();
        let mut engine = Self {
            reviewing_since: state.reviews.since(),
            state,
            now: input.now,
            is_rolled_back: input.is_rolled_back,
            words_at_start: input.words_at_start,
            first_record: input.first_record,
            records: Vec::new(),
            to_withdraw: Vec::new(),
            end_of_wait: None,
            has_logged: false,
            has_fired_timers: false,
            has_begun_review: false,
        };
        engine.move_earlier_decisions();
        engine.pause_conflicts_for_reviews();
        engine.add_to_tally(input.refusals);
        engine.follow_clock();
        engine.fire_timers(input.batch);
        if !Arc::ptr_eq(&engine.state.config, input.config) {
            engine.state.reconfigure(input.config.clone());
            engine.review([Subject::Everything]);
        }
        engine
    }

    /// Brings the outbox into line with a clock that has come back, and with the peers in `config`.
    pub(crate) fn update_outbox(&mut self, config: &csb_push::Config) {
        self.state.outbox.handle_timeout(self.now);
        self.queue_for_peers(config);
        self.follow_events();
    }

    /// Ends the step.
    pub(crate) fn finish(mut self) -> Output {
        self.follow_events();
        let registry = self
            .state
            .following
            .era()
            .map(Route::Registry)
            .filter(|_| self.has_logged);
        if let Some(registry) = &registry {
            self.queue_for(registry);
        }
        let is_committing = self.has_fired_timers || !self.records.is_empty();
        // If expiries are left over, another process needs this exact time: its clock may be behind.
        match self.has_fired_timers && self.state.next_expiry().is_some_and(|at| at <= self.now) {
            true => self.state.time.store(self.state.time.timeline()),
            false => self.state.time.store_if_news(is_committing),
        }
        Output {
            has_left_review: (self.has_begun_review && !self.state.reviews.is_empty())
                || self.state.following.has_retries(),
            has_news_to_publish: registry.is_some_and(|it| self.state.receivers.count_due(&it) > 0),
            records: self.records,
        }
    }
}
