//! A recipient's own notices, by long poll and WebSocket (DEL-008).

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::response::Response;
use csb_envelope::{Code, Refusal};
use csb_node::{Error, Node};
use csb_push::{Cursor, Held, Session};
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::parameters::{Id, Parameters};
use super::waiting::{Batch, List};
use super::{Answer, Api, Caller, waiting};
use crate::blocking;
use crate::failure::Failure;

const SEND_LIMIT: Duration = Duration::from_secs(10);

/// Keeps proxies on the way from closing a quiet connection, and finds a peer that is gone.
/// One that has sent nothing between two pings is let go.
const PING_PERIOD: Duration = Duration::from_secs(30);

pub(super) async fn poll(
    State(api): State<Arc<Api>>,
    caller: Caller,
    parameters: Parameters,
) -> Result<Response, Failure> {
    api.wait_for::<Notices>(caller, parameters).await
}

struct Notices;

impl List for Notices {
    type Item = Held;
    type Cursor = Cursor;

    const GROWS_AT_THE_END: bool = false;

    fn read(
        node: &Node,
        caller: &Caller,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Batch<Self>, Error> {
        node.notices_after(Some(&caller.did), after.as_ref(), limit)
    }
}

pub(super) async fn acknowledge(
    State(api): State<Arc<Api>>,
    caller: Caller,
    id: Id,
) -> Answer<Value> {
    let id = id.parsed()?;
    let was_waiting =
        blocking::call(&api.node, move |node| node.ack_notice(id, &caller.did)).await?;
    Ok(Json(json!({"was_waiting": was_waiting})))
}

pub(super) async fn subscribe(
    State(api): State<Arc<Api>>,
    caller: Caller,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, Failure> {
    let upgrade = upgrade.map_err(|_| {
        Refusal::malformed(
            "the request does not open a WebSocket",
            "Use a WebSocket client, or poll /v1/notices.",
        )
    })?;
    let room = api.websockets.clone().try_acquire_owned().map_err(|_| {
        Refusal::new(
            Code::RateLimit,
            "too many WebSockets are open",
            "Poll /v1/notices instead.",
        )
    })?;
    let upgrade = upgrade
        .read_buffer_size(Session::MAX_FRAME_BYTES)
        .max_frame_size(Session::MAX_FRAME_BYTES)
        .max_message_size(Session::MAX_FRAME_BYTES);
    let job = api.under_way.token();
    Ok(upgrade.on_upgrade(|mut socket| async move {
        if let Some(close) = converse(&api, caller, &mut socket).await {
            send(&mut socket, Message::Close(Some(close))).await;
        }
        drop((room, job));
    }))
}

/// Returns the frame to close with, unless the peer is gone.
async fn converse(api: &Api, caller: Caller, socket: &mut WebSocket) -> Option<CloseFrame> {
    let close = |code, reason: &str| {
        Some(CloseFrame {
            code,
            reason: reason.into(),
        })
    };
    let mut session = api.subscribers.open(&caller.did);
    let (mut pinged_at, mut is_silent) = (api.node.now(), false);
    let mut ticks = interval(waiting::PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let received = tokio::select! {
            () = api.stopping.cancelled() => return close(close_code::AWAY, "the server is stopping"),
            _ = ticks.tick() => None,
            message = socket.recv() => {
                is_silent = false;
                match message?.ok()? {
                    Message::Text(frame) => Some(frame),
                    Message::Binary(_) => return close(close_code::UNSUPPORTED, "send text frames"),
                    _ => continue,
                }
            }
        };
        // Read before the token is checked, so that no ping follows the token's end.
        let now = api.node.now();
        let caller = caller.clone();
        let turn = blocking::call(&api.node, move |node| {
            caller.check(node)?;
            let frames = match received {
                Some(frame) => vec![node.answer_session(&mut session, &frame)?],
                None => node.poll_session(&mut session)?,
            };
            Ok((session, frames))
        });
        let frames;
        (session, frames) = match turn.await {
            Ok(turn) => turn,
            Err(refusal) if refusal.code() == Code::Unavailable => {
                return close(close_code::AGAIN, "unavailable");
            }
            Err(refusal) => return close(close_code::POLICY, refusal.code().as_str()),
        };
        for frame in frames {
            send(socket, Message::text(frame)).await?;
        }
        // Either way, since the clock may have gone back.
        if now.since(pinged_at).max(pinged_at.since(now)) >= PING_PERIOD {
            if is_silent {
                return close(close_code::ERROR, "the ping was not answered");
            }
            (pinged_at, is_silent) = (now, true);
            send(socket, Message::Ping(Default::default())).await?;
        }
    }
}

async fn send(socket: &mut WebSocket, message: Message) -> Option<()> {
    timeout(SEND_LIMIT, socket.send(message)).await.ok()?.ok()
}
