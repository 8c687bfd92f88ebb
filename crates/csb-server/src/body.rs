//! Reading a request's body, within limits of size, time and memory.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::request::Parts;
use csb_envelope::{Envelope, MAX_MESSAGE_BYTES, Refusal, Timestamp};
use csb_node::Node;
use csb_sig::Token;
use http_body_util::BodyExt;
use tokio::time::timeout;

use self::lane::{Buffer, Lane, Room};
pub(crate) use self::lane::{Purpose, SMALL_BYTES};
pub(crate) use self::pace::Pace;
use crate::server::{Seat, Upload};

mod lane;
mod pace;

pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(30);

/// A stranger's whole body, with the memory to judge it. Dropping it lets the next one in.
pub(crate) struct Received {
    bytes: Bytes,
    began: Timestamp,
    _turn: Room,
}

impl Received {
    pub(crate) fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// When it began to arrive, by the node's clock.
    pub(crate) fn began(&self) -> Timestamp {
        self.began
    }
}

/// Reads the body of a route that anyone may call, and waits for its turn to be parsed.
pub(crate) async fn receive(
    node: &Node,
    head: &Parts,
    body: Body,
    purpose: Purpose,
) -> Result<Received, Refusal> {
    let began = node.now();
    let mut upload = head.extensions.get().map(Seat::vacate);
    let limit = match purpose {
        Purpose::Statement => MAX_MESSAGE_BYTES,
        Purpose::Other => node.config().quotas.message_bytes,
    };
    let bytes = collect(body, (purpose, limit), upload.as_mut()).await?;
    upload.map_or(Ok(()), Upload::finish)?;
    Ok(Received {
        _turn: Lane::of(bytes.len(), purpose).turn(bytes.len()).await?,
        bytes,
        began,
    })
}

/// Waits for the memory to read a bearer token, whose claims cost as much as those in a body.
pub(crate) async fn turn_for_token(token: &str) -> Result<Room, Refusal> {
    let length = token.len().min(Token::MAX_BYTES);
    Lane::of(length, Purpose::Other).turn(length).await
}

/// Reads the body of a caller who is known.
pub(crate) async fn read(body: Body) -> Result<Bytes, Refusal> {
    collect(body, (Purpose::Other, MAX_MESSAGE_BYTES), None).await
}

/// The bytes keep their room until the last copy of them is dropped.
async fn collect(
    mut body: Body,
    (purpose, limit): (Purpose, usize),
    mut upload: Option<&mut Upload<'_>>,
) -> Result<Bytes, Refusal> {
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    Envelope::check_length(limit, declared)?;
    let reading = async {
        let (mut buffer, mut pace) = (Buffer::default(), Pace::start());
        while !body.is_end_stream()
            && let Some(frame) = buffer.stall(pace, body.frame()).await?
        {
            let data = frame.map_err(|_| cut_short())?.into_data();
            let data = data.unwrap_or_default();
            let length = buffer.as_ref().len() + data.len();
            Envelope::check_length(limit, length)?;
            pace.count_frame(data.len());
            if let Some(upload) = &mut upload {
                upload.advance(length, pace)?;
            }
            buffer.extend(&data, declared, purpose).await?;
        }
        Ok(Bytes::from_owner(buffer))
    };
    timeout(TIME_LIMIT, reading)
        .await
        .map_err(|_| cut_short())?
}

fn cut_short() -> Refusal {
    Refusal::malformed(
        format!("the body did not arrive whole within {TIME_LIMIT:?}"),
        "Send it again.",
    )
}
