//! Discarding what is left of a request's body when the answer does not need it.
//!
//! hyper closes a connection whose body is dropped unread. Closing a socket with bytes still to
//! read resets it, and the reset can cost the caller the answer (RFC 9112, section 9.6).

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::header::EXPECT;
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::body::TIME_LIMIT;

/// Has the rest of `request`'s body read and thrown away once it is dropped. The answer does not
/// wait for that.
pub(crate) fn discard(mut request: Request) -> Request {
    if request.body().is_end_stream() || request.extensions_mut().insert(Arranged).is_some() {
        return request;
    }
    let is_coming = !request.headers().contains_key(EXPECT);
    request.map(|body| Body::new(Discarding { body, is_coming }))
}

/// Marks a request, so that nested services do not each add their time limit.
#[derive(Clone)]
struct Arranged;

struct Discarding {
    body: Body,
    /// Whether the caller is sending. One that expects `100 Continue` waits for the first read.
    is_coming: bool,
}

impl HttpBody for Discarding {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        self.is_coming = true;
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        self.is_coming = matches!(frame, Some(Ok(_)));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Discarding {
    fn drop(&mut self) {
        if self.is_coming
            && let Ok(runtime) = Handle::try_current()
        {
            let mut body = std::mem::take(&mut self.body);
            let rest = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(async { timeout(TIME_LIMIT, rest).await });
        }
    }
}
