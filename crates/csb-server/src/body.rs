//! Reading a request's body, within limits of size, time and memory.

use std::error::Error as _;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use csb_envelope::{Code, MAX_MESSAGE_BYTES, Refusal};
use http_body_util::LengthLimitError;
use tokio::sync::{Semaphore, SemaphorePermit};

pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(30);

/// The bytes that the process may hold parsed for callers who have proved nothing yet. Small JSON
/// objects take hundreds of times their length, so this has room for only one of the largest bodies.
static UNPROVEN: Semaphore = Semaphore::const_new(MAX_MESSAGE_BYTES * 3 / 2);

/// Leave to parse one body, until it is dropped.
pub(crate) type Turn = Option<SemaphorePermit<'static>>;

pub(crate) async fn turn(body: &Bytes) -> Turn {
    UNPROVEN
        .acquire_many(body.len().try_into().ok()?)
        .await
        .ok()
}

pub(crate) async fn read(body: Body) -> Result<Bytes, Refusal> {
    let too_large = || {
        Refusal::new(
            Code::TooLarge,
            format!("the body is over the limit of {MAX_MESSAGE_BYTES} bytes"),
            "Send large content as a URL part.",
        )
    };
    if body.size_hint().lower() > MAX_MESSAGE_BYTES as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(TIME_LIMIT, to_bytes(body, MAX_MESSAGE_BYTES)).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(error)) if error.source().is_some_and(|e| e.is::<LengthLimitError>()) => {
            Err(too_large())
        }
        _ => Err(Refusal::malformed(
            format!("the body did not arrive whole within {TIME_LIMIT:?}"),
            "Send it again.",
        )),
    }
}
