//! Whether a follower is in touch with its registry, and how the others stand.

use std::time::Duration;

use csb_envelope::{Code, Did, Digest, Refusal, Timestamp};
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
        // A clock that goes back gives no time back.
        let silence = |at| {
            now.since(at)
                .max(self.latest(now).since(at + progress.set_back))
        };
        let reason = match progress.heard_at {
            Some(at) if max_silence <= silence(at) || now + tolerance < at => {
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
                unapplied: Vec::new(),
                asked_at: None,
                stops_at: None,
                url: None,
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
        } else if self.has_stopped(&request) {
            FollowerState::Stopped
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
            unapplied: request.unapplied,
            asked_at: Some(request.issued_at),
            stops_at: Some(request.issued_at + request.max_silence),
            url: request.url,
        })
    }

    /// Whether the signer of `request` says that it has a suspension of its own, which nothing can have lifted there.
    fn has_stopped(&self, request: &Request) -> bool {
        let position = self.log.last_stop_of(&request.follower);
        self.log.get(position).is_some_and(|entry| {
            self.suspensions
                .was_never_lifted(&request.follower, Digest::of(&*entry.text))
                && is_among(
                    &self.logged(position, entry),
                    request.seen.size(),
                    &request.unapplied,
                )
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
    /// The positions of the latest of those that it could not apply, for want of a key or of room.
    pub unapplied: Vec<u64>,
    /// When it last asked the registry, by its own clock.
    pub asked_at: Option<Timestamp>,
    /// When it stops admitting, at the latest, unless it asks again.
    pub stops_at: Option<Timestamp>,
    /// Where it [serves](crate::registry::Follower::advertise) its API.
    pub url: Option<String>,
}

impl FollowerReport {
    /// Whether it has taken `statement` from the registry, and could apply it.
    pub fn has(&self, statement: &Logged) -> bool {
        self.state != FollowerState::Forked && is_among(statement, self.size, &self.unapplied)
    }
}

/// Whether `statement` is among the registry's first `size`, and is known not to be `unapplied`.
fn is_among(statement: &Logged, size: u64, unapplied: &[u64]) -> bool {
    let is_full = unapplied.len() >= Request::MAX_UNAPPLIED;
    let known_from = unapplied.iter().min().filter(|_| is_full);
    statement.registry_position().is_some_and(|position| {
        (*known_from.unwrap_or(&0)..=size).contains(&position) && !unapplied.contains(&position)
    })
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
    /// It has taken in its own suspension, and admits nothing.
    Stopped,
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
