//! Server-sent events, read and written whole, so that a stream can be cut between two of them.

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use sse_core::{MessageEvent, SseDecoder, SseEvent, SseStream};
use tokio::sync::mpsc;

/// Proxies cut a stream that is silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// How long a stream that ends early waits to hear whether another replica's cancel has cut it.
pub(super) const NEWS_TIME: Duration = Duration::from_millis(300);

/// The events of an agent's stream.
pub(super) struct Events {
    events: SseStream<BodyDataStream>,
    pub(super) has_broken: bool,
}

impl Events {
    pub(super) fn new(body: Body, max_event_bytes: usize) -> Self {
        let limit = NonZeroUsize::new(max_event_bytes).unwrap_or(NonZeroUsize::MIN);
        let mut events = SseStream::with_decoder(SseDecoder::with_limit(limit));
        events.attach(body.into_data_stream());
        Self {
            events,
            has_broken: false,
        }
    }

    /// `None` once the stream has ended, broken or passed the size limit. It is safe to cancel.
    pub(super) async fn next(&mut self) -> Option<MessageEvent> {
        loop {
            match self.events.next().await? {
                Ok(SseEvent::Message(event)) => return Some(event),
                Ok(SseEvent::Retry(_)) => {}
                Err(_) => {
                    self.has_broken = true;
                    return None;
                }
            }
        }
    }
}

pub(super) fn is_stream(headers: &HeaderMap) -> bool {
    let media_type = headers
        .get(CONTENT_TYPE)
        .map(|value| value.as_bytes().to_ascii_lowercase());
    media_type.is_some_and(|media_type| media_type.starts_with(b"text/event-stream"))
}

/// `event` as the caller gets it, with `data` in place of its own.
pub(super) fn relayed(event: &MessageEvent, data: &str) -> Event {
    let mut relayed = Event::default();
    if event.event != "message" {
        relayed = relayed.event(&event.event);
    }
    event
        .last_event_id
        .iter()
        .fold(relayed, |relayed, id| relayed.id(id))
        .data(data)
}

/// A stream of what is sent to the first value, with the agent's `headers`.
pub(super) fn open(mut headers: HeaderMap) -> (mpsc::Sender<Event>, Response) {
    let (sender, mut receiver) = mpsc::channel(1);
    let events =
        stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok::<_, Infallible>);
    headers.remove(CONTENT_LENGTH);
    // nginx holds a response back unless it is told not to.
    let unbuffered = [("x-accel-buffering", "no")];
    (
        sender,
        (
            headers,
            unbuffered,
            Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE)),
        )
            .into_response(),
    )
}

/// A stream of one `event`.
pub(super) fn only(event: Event) -> Response {
    let (sender, response) = open(HeaderMap::new());
    _ = sender.try_send(event);
    response
}
