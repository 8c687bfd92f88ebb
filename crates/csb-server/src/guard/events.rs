//! Server-sent events, read whole, so that a stream can be cut between two of them.

use std::convert::Infallible;

use axum::body::{Body, BodyDataStream, Bytes};
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::agent::MAX_ANSWER_BYTES;

pub(super) const MEDIA_TYPE: &str = "text/event-stream";

pub(super) struct Events {
    body: BodyDataStream,
    unread: Bytes,
    event: Vec<u8>,
    after_return: bool,
}

impl Events {
    pub(super) fn new(body: Body) -> Self {
        Self {
            body: body.into_data_stream(),
            unread: Bytes::new(),
            event: Vec::new(),
            after_return: false,
        }
    }

    /// The next event or comment, with LF for each line's end. `None` once the stream has ended,
    /// broken or passed the size limit. It is safe to cancel.
    pub(super) async fn next(&mut self) -> Option<Bytes> {
        while self.event.len() <= MAX_ANSWER_BYTES {
            let ends_line = |byte: &u8| matches!(byte, b'\r' | b'\n');
            let Some(end) = self.unread.iter().position(ends_line) else {
                self.after_return &= self.unread.is_empty();
                self.event
                    .extend_from_slice(&std::mem::take(&mut self.unread));
                self.unread = self.body.next().await?.ok()?;
                continue;
            };
            let (line, ending) = (self.unread.split_to(end), self.unread.split_to(1));
            let was_after_return = std::mem::replace(&mut self.after_return, ending == "\r");
            if was_after_return && line.is_empty() && ending == "\n" {
                continue;
            }
            self.event.extend_from_slice(&line);
            self.event.push(b'\n');
            if self.event.ends_with(b"\n\n") {
                return Some(std::mem::take(&mut self.event).into());
            }
        }
        None
    }
}

pub(super) fn is_stream(response: &Response) -> bool {
    let media_type = response.headers().get(CONTENT_TYPE);
    media_type.is_some_and(|value| {
        value
            .as_bytes()
            .to_ascii_lowercase()
            .starts_with(MEDIA_TYPE.as_bytes())
    })
}

/// The JSON that an event carries.
pub(super) fn decode(event: &[u8]) -> Option<Value> {
    let lines = str::from_utf8(event).ok()?.lines();
    let data: Vec<&str> = lines
        .filter_map(|line| line.strip_prefix("data:"))
        .collect();
    serde_json::from_str(&data.join("\n")).ok()
}

pub(super) fn encode(data: &Value) -> Bytes {
    format!("data: {data}\n\n").into()
}

/// Ends the stream of `response` when `cut` is cancelled.
pub(super) fn until(response: Response, cut: CancellationToken) -> Response {
    response.map(|body| {
        let events = stream::unfold(Events::new(body), |mut events| async {
            Some((Ok::<_, Infallible>(events.next().await?), events))
        });
        Body::from_stream(events.take_until(cut.cancelled_owned()))
    })
}
