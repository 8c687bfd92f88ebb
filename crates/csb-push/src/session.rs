use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use csb_envelope::json::{self, Members};
use csb_envelope::{Did, Digest, Refusal, Timestamp};
use serde_json::json;

use crate::wording::failures::{NO_ACK, OFFLINE};
use crate::{Channel, ChannelTerms, Cursor, Delivery, Failure, NoticeId, Outbox, Receipt, Store};

/// How long a delivery waits for a connected subscriber's ack before the next channel is tried.
const ACK_WAIT: Duration = Duration::from_secs(10);
/// How long a session waits for an ack before it sends a notice again.
const RESEND: Duration = Duration::from_secs(30);
const FRAMES_AT_ONCE: usize = 64;
/// How many of its recipient's notices a session looks at in one poll.
const WINDOW: usize = 256;
/// How many of the newest HIGH notices go ahead of a backlog that is longer than the window.
const NEWS_AT_ONCE: usize = 16;
const ACKS_REMEMBERED: usize = 1024;

/// The recipients that may subscribe to their notices, and those connected now. Clones share it.
///
/// This and [`Session`] are the WebSocket channel without the socket, so any server can host it.
/// As a [`Channel`], it fails at once for a recipient who is offline, and otherwise waits for the
/// session's ack.
#[derive(Clone, Default)]
pub struct Subscribers(Arc<(Mutex<Roll>, Condvar)>);

#[derive(Default)]
struct Roll {
    /// By hash, so that no secret is kept and the time of a lookup says nothing about one.
    secrets: BTreeMap<Digest, Did>,
    connected: BTreeMap<Did, usize>,
    /// The latest acks, since one can come between a claim and its `send`.
    acks: VecDeque<(NoticeId, Timestamp)>,
}

impl Subscribers {
    /// Opens a session for the recipient whose secret is in this `Authorization` header, which
    /// reads `Bearer SECRET`.
    pub fn authenticate(&self, authorization: &str) -> Option<Session> {
        let (scheme, secret) = authorization.split_once(' ')?;
        let recipient = self
            .roll()
            .secrets
            .get(&Digest::of(secret.trim()))
            .cloned()?;
        scheme
            .eq_ignore_ascii_case("bearer")
            .then(|| self.open(&recipient))
    }

    /// Opens a session for a `recipient` whom the caller has authenticated in its own way.
    pub fn open(&self, recipient: &Did) -> Session {
        *self.roll().connected.entry(recipient.clone()).or_default() += 1;
        Session {
            subscribers: self.clone(),
            recipient: recipient.clone(),
            sent: BTreeMap::new(),
            window_after: None,
            seen: BTreeSet::new(),
        }
    }

    /// How many sessions `recipient` has open.
    pub fn sessions(&self, recipient: &Did) -> usize {
        self.roll().connected.get(recipient).copied().unwrap_or(0)
    }

    /// Returns `false` if the secret is someone else's.
    pub(crate) fn admit(&self, recipient: &Did, secret: &str) -> bool {
        let mut roll = self.roll();
        roll.secrets
            .entry(Digest::of(secret))
            .or_insert_with(|| recipient.clone())
            == recipient
    }

    fn roll(&self) -> MutexGuard<'_, Roll> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn announce(&self, change: impl FnOnce(&mut Roll)) {
        change(&mut self.roll());
        self.0.1.notify_all();
    }
}

impl Channel for Subscribers {
    fn terms(&self) -> ChannelTerms {
        ChannelTerms::real_time()
    }

    fn send(&self, delivery: &Delivery) -> Result<Receipt, Failure> {
        let online = |roll: &Roll| roll.connected.contains_key(delivery.recipient());
        let acked = |roll: &Roll| {
            delivery.notices().iter().all(|notice| {
                let mut acks = roll.acks.iter();
                acks.any(|(id, at)| *id == notice.id() && *at >= delivery.claimed_at())
            })
        };
        let (roll, _) = (self.0.1)
            .wait_timeout_while(self.roll(), ACK_WAIT, |roll| online(roll) && !acked(roll))
            .unwrap_or_else(PoisonError::into_inner);
        match (acked(&roll), online(&roll)) {
            // The ack itself has delivered the notices.
            (true, _) => Ok(Receipt::Acknowledged),
            (_, true) => Err(Failure::retryable(NO_ACK)),
            _ => Err(Failure::retryable(OFFLINE)),
        }
    }
}

impl fmt::Debug for Subscribers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscribers").finish_non_exhaustive()
    }
}

/// One subscriber's connection. Drop it when the connection ends.
///
/// It streams all that the outbox holds for its recipient, parked notices too, so a subscriber
/// that was offline catches up, and it works in a process that has no dispatcher.
#[derive(Debug)]
pub struct Session {
    subscribers: Subscribers,
    recipient: Did,
    sent: BTreeMap<NoticeId, Timestamp>,
    /// Where the window starts. It moves through a long queue, and then starts again.
    window_after: Option<Cursor>,
    /// The notices that were held during this pass through the queue.
    seen: BTreeSet<NoticeId>,
}

impl Session {
    /// The most bytes in a subscriber's frame.
    pub const MAX_FRAME_BYTES: usize = 4096;

    /// Whose session this is.
    pub fn recipient(&self) -> &Did {
        &self.recipient
    }

    /// The text frames to send now: `{"type":"notice","message_id":…,"notice":…}`, most urgent
    /// first. Call it a few times a second. A notice comes again every 30 seconds until its ack.
    pub fn poll(&mut self, outbox: &Outbox, now: Timestamp) -> Vec<String> {
        let window = outbox.ids_after(&self.recipient, self.window_after.as_ref());
        let (cursors, window): (Vec<_>, Vec<_>) = window.take(WINDOW).unzip();
        let newest = outbox.newest_high(&self.recipient).take(NEWS_AT_ONCE);
        let news = newest.filter(|id| !self.sent.contains_key(id) && !window.contains(id));
        let mut ids: Vec<_> = news.collect();
        ids.reverse();
        ids.extend(window);
        self.seen.extend(&ids);

        // Either way, since the clock may have been ahead when it was sent.
        let is_recent = |at: &Timestamp| now.since(*at).max(at.since(now)) < RESEND;
        ids.retain(|id| !self.sent.get(id).is_some_and(is_recent));
        // Repeats go last, so that a backlog without acks cannot hold up news.
        ids.sort_by_key(|id| self.sent.get(id).copied());
        let due = ids.iter().filter_map(|id| outbox.held(*id));
        let mut frames = Vec::new();
        for held in due
            .filter(|held| !held.has_expired(now))
            .take(FRAMES_AT_ONCE)
            .map(|held| outbox.as_of(held, now))
        {
            let (id, notice) = (held.notice().id(), held.notice());
            self.sent.insert(id, now);
            frames
                .push(json!({ "type": "notice", "message_id": id, "notice": notice }).to_string());
        }
        if frames.len() < FRAMES_AT_ONCE || ids.len() == FRAMES_AT_ONCE {
            self.move_window(cursors.into_iter().nth(WINDOW - 1));
        }
        frames
    }

    /// Moves the window past `last`. With `None` the pass is over, and what has gone is forgotten.
    fn move_window(&mut self, last: Option<Cursor>) {
        if last.is_none() {
            let seen = std::mem::take(&mut self.seen);
            self.sent.retain(|id, _| seen.contains(id));
        }
        self.window_after = last;
    }

    /// Handles a subscriber's text frame, `{"type":"ack","message_id":…}`, and returns the reply:
    /// `{"type":"acked","message_id":…}`, or `{"type":"error",…}` with a refusal's members.
    ///
    /// Only a real ack writes to the store. Another recipient's notice looks like one that is gone.
    pub fn receive<S: Store>(&mut self, store: &S, frame: &str) -> Result<String, S::Error> {
        let id = match read_ack(frame) {
            Ok(id) => id,
            Err(refusal) => {
                let (code, reason, next_step) =
                    (refusal.code(), refusal.reason(), refusal.next_step());
                let error = json!({ "type": "error", "code": code, "reason": reason, "next_step": next_step });
                return Ok(error.to_string());
            }
        };
        let recipient = &self.recipient;
        let own = |outbox: &Outbox, _| {
            outbox
                .held(id)
                .is_some_and(|held| held.notice().recipient() == recipient)
        };
        if store.read(own)?
            && let Some(now) =
                store.write(|outbox, now| outbox.ack(id, recipient).then_some(now))?
        {
            self.sent.remove(&id);
            self.subscribers.announce(|roll| {
                roll.acks.truncate(ACKS_REMEMBERED - 1);
                roll.acks.push_front((id, now));
            });
        }
        Ok(json!({ "type": "acked", "message_id": id }).to_string())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.subscribers
            .announce(|roll| match roll.connected.get_mut(&self.recipient) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(roll.connected.remove(&self.recipient)),
            });
    }
}

fn read_ack(frame: &str) -> Result<NoticeId, Refusal> {
    let refusal =
        |reason| Refusal::malformed(reason, r#"Send {"type":"ack","message_id":"ntc_…"}."#);
    if frame.len() > Session::MAX_FRAME_BYTES {
        return Err(refusal("the frame is too long to be an ack"));
    }
    let object = json::parse_object(frame.as_bytes())?;
    let members = Members::of(&object);
    match members.required("type", json::text)? {
        "ack" => members.required("message_id", json::parsed),
        _ => Err(refusal("the frame is not an ack")),
    }
}
