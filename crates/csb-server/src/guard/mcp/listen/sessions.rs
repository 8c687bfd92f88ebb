//! The relays of an HTTP listener: one for each legacy session, and shared ones for clients with none.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::http::{HeaderValue, StatusCode};
use tokio::time::Instant;

use super::Rejection;
use crate::guard::mcp::Running;
use crate::guard::mcp::relay::{Clients, Relay};
use crate::guard::mcp::target::Kind;

/// The most sessions, where each is a process, and where each is only a session of the server's.
const MAX_PROCESSES: usize = 64;
const MAX_SESSIONS: usize = 1024;

/// Few clients end their sessions, so one that has made no request for this long goes when another opens.
const IDLE_TIME: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Sessions {
    running: Arc<Running>,
    relays: Mutex<Relays>,
}

#[derive(Default)]
struct Relays {
    /// Each with its last use.
    by_id: HashMap<HeaderValue, (Arc<Relay>, Instant)>,
    /// By whether they are modern, since a stdio server keeps to the era of its first request.
    shared: HashMap<bool, Arc<Relay>>,
}

impl Sessions {
    pub(super) fn new(running: Arc<Running>) -> Self {
        Self {
            running,
            relays: Mutex::default(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Relays> {
        self.relays.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The relay for clients with no session. A server that has exited is started again.
    pub(super) fn shared(&self, is_modern: bool) -> Result<Arc<Relay>, Rejection> {
        let mut relays = self.lock();
        if let Some(relay) = relays
            .shared
            .get(&is_modern)
            .filter(|it| it.link.ending().is_none())
        {
            return Ok(relay.clone());
        }
        let relay = Relay::open(self.running.clone(), Clients::AllWithoutSession)?;
        relays.shared.insert(is_modern, relay.clone());
        Ok(relay)
    }

    /// When there is no room, the session that has been idle longest is ended.
    pub(super) fn open(&self) -> Result<(HeaderValue, Arc<Relay>), Rejection> {
        let sessions = &mut self.lock().by_id;
        sessions.retain(|_, (relay, used)| {
            relay.link.ending().is_none() && !(relay.is_idle() && used.elapsed() > IDLE_TIME)
        });
        let most = match self.running.proxy.target.0 {
            Kind::Command(_) => MAX_PROCESSES,
            Kind::Http(_) => MAX_SESSIONS,
        };
        if sessions.len() >= most {
            let idle = sessions.iter().filter(|(_, (relay, _))| relay.is_idle());
            let longest = idle
                .min_by_key(|(_, (_, used))| *used)
                .map(|(id, _)| id.clone());
            let full = || {
                Rejection::new(
                    StatusCode::TOO_MANY_REQUESTS,
                    "Every session is busy. Try again later.",
                )
            };
            sessions.remove(&longest.ok_or_else(full)?);
        }
        let id = HeaderValue::from_str(&uuid::Uuid::new_v4().to_string()).map_err(|_| unknown())?;
        let relay = Relay::open(self.running.clone(), Clients::OneSession)?;
        sessions.insert(id.clone(), (relay.clone(), Instant::now()));
        Ok((id, relay))
    }

    pub(super) fn find(&self, id: &HeaderValue) -> Result<Arc<Relay>, Rejection> {
        let mut relays = self.lock();
        let session = relays
            .by_id
            .get_mut(id)
            .filter(|(relay, _)| relay.link.ending().is_none());
        let (relay, used) = session.ok_or_else(unknown)?;
        *used = Instant::now();
        Ok(relay.clone())
    }

    /// The session's connection closes once its open calls have ended.
    pub(super) fn end(&self, id: &HeaderValue) -> Result<(), Rejection> {
        self.lock().by_id.remove(id).map(drop).ok_or_else(unknown)
    }
}

fn unknown() -> Rejection {
    Rejection::new(
        StatusCode::NOT_FOUND,
        "The session has ended. Send `initialize` again.",
    )
}
