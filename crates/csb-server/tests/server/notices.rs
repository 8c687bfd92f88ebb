//! Notices by long poll and WebSocket.

use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use tungstenite::client::ClientRequestBuilder;
use tungstenite::{Message, WebSocket};

use crate::world::{World, until};

#[test]
fn a_notice_goes_to_its_recipient_until_acknowledged() {
    let world = World::alone();
    let (origin, sender) = (Some(&world.origin), Some(&world.sender));
    let (id, notices) = thread::scope(|scope| {
        let poll = scope.spawn(|| world.get("/v1/notices?wait=25", origin).1);
        let id = world
            .executor
            .send_test_notice(world.origin.did(), "hello")
            .unwrap();
        (id, poll.join().unwrap())
    });
    assert_eq!(notices[0]["id"], id.to_string());
    assert_eq!(world.get("/v1/notices", sender).1, json!([]));
    let ack =
        |caller| world.post(&format!("/v1/notices/{id}/ack"), caller, "").1["was_waiting"].clone();
    assert_eq!(
        [ack(sender), ack(origin), ack(origin)],
        [false, true, false]
    );
}

fn subscribe(world: &World) -> WebSocket<TcpStream> {
    let address = world.url.trim_start_matches("http://");
    let request =
        ClientRequestBuilder::new(format!("ws://{address}/v1/notices/ws").parse().unwrap());
    let stream = TcpStream::connect(address).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    tungstenite::client(
        request.with_header("authorization", world.bearer(&world.origin)),
        stream,
    )
    .unwrap()
    .0
}

fn frame(socket: &mut WebSocket<TcpStream>) -> Value {
    serde_json::from_str(socket.read().unwrap().to_text().unwrap()).unwrap()
}

fn close_code(socket: &mut WebSocket<TcpStream>) -> u16 {
    match socket.read().unwrap() {
        Message::Close(Some(frame)) => frame.code.into(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_websocket_delivers_takes_acks_and_ends_with_its_token() {
    let world = World::alone();
    let mut socket = subscribe(&world);
    world
        .executor
        .send_test_notice(world.sender.did(), "not yours")
        .unwrap();
    let id = world
        .executor
        .send_test_notice(world.origin.did(), "hello")
        .unwrap();
    assert_eq!(frame(&mut socket)["message_id"], id.to_string());
    socket
        .send(json!({"type": "ack", "message_id": id}).to_string().into())
        .unwrap();
    assert_eq!(frame(&mut socket)["type"], "acked");
    assert!(
        world
            .executor
            .poll_notices(world.origin.did())
            .unwrap()
            .is_empty()
    );
    world.clock.advance(Duration::from_secs(3600));
    assert_eq!(close_code(&mut socket), 1008);
}

#[test]
fn stopping_closes_a_websocket() {
    let world = World::alone();
    let mut socket = subscribe(&world);
    world.stop.cancel();
    assert_eq!(close_code(&mut socket), 1001);
    until(|| world.serving.is_finished());
}
