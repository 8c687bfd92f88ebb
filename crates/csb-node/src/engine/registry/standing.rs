//! Whether a follower is in touch with its registry, and how the others stand.

use std::time::Duration;

use csb_envelope::{Code, Did, Refusal, Timestamp};
use csb_sig::Token;
use csb_sig::registry::Request;
use serde::Serialize;

use crate::engine::handing_on::Logged;
use crate::engine::state::State;
use crate::engine::state::task::{Phase, Task};

/// The next step of every refusal for want of word from the registry, by which a server knows one.
pub(crate) const OUT_OF_TOUCH: &str = "Do not act on it. Once the executor has heard from its registry, sign again with the same `jti`. Its operator can run `csb sync` to see why it has not.";

/// A follower asks at least twice in this time while it runs.
const SILENT_AFTER: Duration = Duration::from_secs(60);

/// The count of [words](crate::engine::state::following::Progress::words) when this process began, which
/// must change before its first verdict. `None` if it may rely on an earlier process's last word.
pub(crate) type WordsAtStart = Option<u64>;

impl State {
    /// Checks that the node follows no registry, or has all that its registry had a short time ago.
    pub(crate) fn check_in_touch(
        &self,
        at_start: WordsAtStart,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let progress = self.following.progress();
        if progress.registry.is_none() {
            return Ok(());
        }
        let (max_silence, tolerance) = (
            self.config.registry.max_silence,
            self.config.tokens.clock_tolerance,
        );
        let reason = match progress.heard_at {
            Some(at) if max_silence <= now.since(at) || now + tolerance < at => {
                format!("the executor has had no word from its domain's registry since {at}")
            }
            Some(_) if at_start != Some(progress.words) && !self.following.has_retries() => {
                return Ok(());
            }
            _ => "the executor has not yet caught up with its domain's registry".into(),
        };
        Err(Refusal::new(Code::Unavailable, reason, OUT_OF_TOUCH))
    }

    /// `task`, unless it would let the host act while a revocation may be missing here.
    pub(crate) fn if_in_touch(
        &self,
        task: Task,
        at_start: WordsAtStart,
        now: Timestamp,
    ) -> Result<Task, Refusal> {
        match task.phase() {
            Phase::Admitted | Phase::Started => self.check_in_touch(at_start, now).map(|()| task),
            _ => Ok(task),
        }
    }

    /// How the signer of the request `text` stands, beside the log of `registry` as this node has it.
    pub(crate) fn follower_of(
        &self,
        registry: &Did,
        text: &str,
        now: Timestamp,
    ) -> Option<FollowerReport> {
        let token: Token = text.parse().ok()?;
        let Ok(request) = Request::recall(&token, registry, self.directory()) else {
            return Some(FollowerReport {
                did: token.claims().get("iss")?.as_str()?.parse().ok()?,
                state: FollowerState::Unverified,
                size: 0,
                asked_at: None,
                stops_at: None,
            });
        };
        let (size, ours, newest) = match self.following.era() {
            Some(_) => {
                let seen = self.following.progress().seen;
                (
                    request.seen.size(),
                    self.following.head_at(request.seen.size()),
                    seen,
                )
            }
            None => (
                request.seen.size(),
                self.log.head_at(request.seen.size()),
                self.log.head(),
            ),
        };
        let state = if ours != Some(request.seen) {
            FollowerState::Forked
        } else if now.since(request.issued_at) >= SILENT_AFTER.min(request.max_silence) {
            FollowerState::Silent
        } else if size < newest.size() {
            FollowerState::Behind
        } else {
            FollowerState::Current
        };
        Some(FollowerReport {
            did: request.follower,
            state,
            size,
            asked_at: Some(request.issued_at),
            stops_at: Some(request.issued_at + request.max_silence),
        })
    }
}

/// How far one follower has got, by its own signed word.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FollowerReport {
    /// Who it is.
    pub did: Did,
    /// How it stands.
    pub state: FollowerState,
    /// How many of the registry's statements it has taken in.
    pub size: u64,
    /// When it last asked the registry, by its own clock.
    pub asked_at: Option<Timestamp>,
    /// When it stops admitting, at the latest, unless it asks again.
    pub stops_at: Option<Timestamp>,
}

impl FollowerReport {
    /// Whether it has taken `statement` from the registry.
    pub fn has(&self, statement: &Logged) -> bool {
        self.state != FollowerState::Forked
            && statement
                .registry_position()
                .is_some_and(|it| it <= self.size)
    }
}

/// How a follower stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FollowerState {
    /// It has the whole log.
    Current,
    /// It is asking, and lacks the latest statements.
    Behind,
    /// It has not asked for a minute, or for its `max_silence` if that is shorter.
    Silent,
    /// It has been given another log than this node has.
    Forked,
    /// This node lacks the key that signed its request.
    Unverified,
}

/// Shows its name in JSON.
impl std::fmt::Display for FollowerState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
