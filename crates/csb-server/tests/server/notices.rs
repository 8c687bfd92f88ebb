//! Notices by long poll and WebSocket.

use std::io::Read;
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
fn a_client_that_answers_no_ping_is_let_go() {
    let world = World::alone();
    let mut socket = subscribe(&world);
    // The reply shows that the server has read all that was sent before, the last pong included.
    let mut await_ping = || {
        socket.send("not an ack".into()).unwrap();
        assert_eq!(frame(&mut socket)["type"], "error");
        socket.send(Message::Ping(Default::default())).unwrap();
        assert!(socket.read().unwrap().is_pong());
        world.clock.advance(Duration::from_secs(30));
        assert!(socket.read().unwrap().is_ping());
        socket.flush().unwrap();
    };
    await_ping();
    await_ping();

    let mut silent = subscribe(&world);
    silent.send(Message::Ping(Default::default())).unwrap();
    assert!(silent.read().unwrap().is_pong());
    // The client would answer a ping that it read, so the frames are read as bytes.
    let (mut stream, mut ping, mut rest) = (silent.into_inner(), [0; 2], Vec::new());
    world.clock.advance(Duration::from_secs(30));
    stream.read_exact(&mut ping).unwrap();
    assert_eq!(ping, [0x89, 0]);
    world.clock.advance(Duration::from_secs(30));
    stream.read_to_end(&mut rest).unwrap();
    assert_eq!((rest[0], &rest[2..4]), (0x88, &1011u16.to_be_bytes()[..]));
}

#[test]
fn stopping_closes_a_websocket() {
    let world = World::alone();
    let mut socket = subscribe(&world);
    world.stop.cancel();
    assert_eq!(close_code(&mut socket), 1001);
    until(|| world.serving.is_finished());
}
