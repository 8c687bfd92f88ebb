//! The caller of a send or a subscription, who may hang up at any time while the work goes on.

use std::time::Duration;

use axum::http::HeaderMap;
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response};
use csb_envelope::{Code, Quoted, Refusal};
use sse_core::MessageEvent;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::answer::Answer;
use super::reply::{Fault, Reply, Rpc};
use crate::guard::events;

/// How long a caller who has stopped reading is offered a stream's last event.
const LAST_EVENT: Duration = Duration::from_secs(30);

pub(super) struct Caller {
    pub(super) reply: Reply,
    way: Way,
}

enum Way {
    Unanswered(oneshot::Sender<Response>),
    Stream(mpsc::Sender<Event>),
    Answered,
}

impl Caller {
    pub(super) fn new(reply: Reply) -> (Self, oneshot::Receiver<Response>) {
        let (sender, response) = oneshot::channel();
        (
            Self {
                reply,
                way: Way::Unanswered(sender),
            },
            response,
        )
    }

    pub(super) fn is_streaming(&self) -> bool {
        matches!(self.way, Way::Stream(_))
    }

    /// Answers with a stream, which has the agent's `headers`, unless it has been answered.
    pub(super) fn open_stream(&mut self, headers: HeaderMap) {
        if matches!(self.way, Way::Unanswered(_)) {
            let (sender, response) = events::open(headers);
            self.respond(response);
            self.way = Way::Stream(sender);
        }
    }

    /// Opens a stream that has nothing to tell yet. A client may wait for its first bytes.
    pub(super) async fn hold_stream(&mut self) {
        self.open_stream(HeaderMap::new());
        self.send(Event::default().comment("waiting")).await;
    }

    /// Gives a caller who has had no answer this whole `response`.
    pub(super) fn respond(&mut self, response: Response) {
        if let Way::Unanswered(sender) = std::mem::replace(&mut self.way, Way::Answered) {
            _ = sender.send(response);
        }
    }

    /// Gives the answer, or the last event. It does not wait for a slow reader.
    pub(super) fn finish(&mut self, rpc: Rpc) {
        if self.reply.is_stream && matches!(rpc, Rpc::Result(_)) {
            self.open_stream(HeaderMap::new());
        }
        match self.is_streaming() {
            true => self.end_stream(rpc.into()),
            false => self.respond(rpc.into_response()),
        }
    }

    /// Ends a stream of `task` that the agent broke off, so that it does not pass for whole.
    pub(super) fn break_off(&mut self, task: &str) {
        let task = Quoted::new(self.reply.alias.as_deref().unwrap_or(task));
        let reason = format!("the agent's stream broke off, and the task {task} may go on");
        let refusal = Refusal::new(
            Code::Unavailable,
            reason,
            "Subscribe to it again, or read it with GetTask.",
        );
        self.finish(self.reply.error(Fault::Internal, &refusal));
    }

    pub(super) fn end_stream(&mut self, last: Event) {
        if let Way::Stream(sender) = std::mem::replace(&mut self.way, Way::Answered)
            && let Err(mpsc::error::TrySendError::Full(last)) = sender.try_send(last)
        {
            tokio::spawn(async move { timeout(LAST_EVENT, sender.send(last)).await });
        }
    }

    /// Waits for room in the stream. It is safe to cancel.
    pub(super) async fn send(&self, event: Event) {
        if let Way::Stream(sender) = &self.way {
            _ = sender.send(event).await;
        }
    }

    /// The agent's `event`, which is `answer`, as this caller gets it.
    pub(super) fn relayed(&self, event: &MessageEvent, answer: &Answer) -> Event {
        let item = self.reply.alias.as_ref().and_then(|_| answer.item());
        match item.map(|(kind, item)| self.reply.wrapped(kind, &self.reply.as_known(item))) {
            Some(Rpc::Result(renamed)) => events::relayed(event, &renamed),
            _ => events::relayed(event, &event.data),
        }
    }

    pub(super) async fn hung_up(&mut self) {
        match &mut self.way {
            Way::Unanswered(sender) => sender.closed().await,
            Way::Stream(sender) => sender.closed().await,
            Way::Answered => {}
        }
    }
}
