use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use csb_envelope::{InstructionId, Refusal};
use csb_node::{Node, Status, Verdict};
use tokio::sync::watch;

use crate::blocking;

/// Other processes revoke and decide too, and cannot wake this one.
const PERIOD: Duration = Duration::from_millis(100);

/// Rechecks all held and running instructions together, for as long as there are any.
///
/// It reads their standing and not the host's events, which stay for the host to acknowledge.
#[derive(Clone, Debug)]
pub(super) struct Watcher {
    node: Node,
    watched: Arc<Mutex<Watched>>,
}

#[derive(Debug, Default)]
struct Watched {
    verdicts: HashMap<InstructionId, watch::Sender<Verdict>>,
    is_running: bool,
}

/// One instruction's latest verdict.
pub(super) struct Standing(watch::Receiver<Verdict>);

impl Watcher {
    pub(super) fn new(node: Node) -> Self {
        Self {
            node,
            watched: Arc::default(),
        }
    }

    pub(super) fn watch(&self, id: InstructionId, verdict: &Verdict) -> Standing {
        let (sender, receiver) = watch::channel(verdict.clone());
        let mut watched = self.watched();
        watched.verdicts.insert(id, sender);
        if !std::mem::replace(&mut watched.is_running, true) {
            tokio::spawn(self.clone().run());
        }
        Standing(receiver)
    }

    async fn run(self) {
        loop {
            tokio::time::sleep(PERIOD).await;
            let (ids, senders): (Vec<_>, Vec<_>) = {
                let mut watched = self.watched();
                watched.verdicts.retain(|_, sender| !sender.is_closed());
                watched.is_running = !watched.verdicts.is_empty();
                watched.verdicts.clone().into_iter().unzip()
            };
            if ids.is_empty() {
                return;
            }
            match blocking::call(&self.node, move |node| node.recheck_all(&ids)).await {
                Ok(verdicts) => {
                    for (sender, verdict) in senders.iter().zip(verdicts) {
                        _ = sender.send(verdict);
                    }
                }
                Err(outage) => self.end_expired(&senders, &outage).await,
            }
        }
    }

    /// While the store is down the last verdict stands, but not past its own end.
    async fn end_expired(&self, senders: &[watch::Sender<Verdict>], outage: &Refusal) {
        let now = self.node.now();
        for sender in senders {
            let end = sender
                .borrow()
                .admitted()
                .map(|admitted| admitted.expires_at());
            if end.is_some_and(|end| end <= now) {
                _ = sender.send(outage.clone().into());
            }
        }
        tokio::time::sleep(PERIOD * 10).await;
    }

    fn watched(&self) -> MutexGuard<'_, Watched> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Standing {
    /// The first verdict that is not `status`. It is safe to cancel.
    pub(super) async fn leaves(&mut self, status: Status) -> Verdict {
        let verdict = self.0.wait_for(|verdict| verdict.status() != status).await;
        verdict.map_or_else(
            // Only a refused instruction gives up its `jti`, and so its place here.
            |_| Refusal::malformed("another instruction took its `jti`", "Follow that one.").into(),
            |verdict| verdict.clone(),
        )
    }
}
