//! Subscribers, with a real WebSocket client.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use csb_push::{Dispatcher, Event, Priority, Subscribers};
use serde_json::{Value, json};
use tungstenite::client::IntoClientRequest;
use tungstenite::{Error, HandshakeError, Message, WebSocket};

use crate::fixture::*;
use crate::stand_in::StandIn;

const ANN: &str = "Bearer ann-0123456789abcdef";
const BOB: &str = "bearer bob-0123456789abcdef";

/// Ann has the WebSocket and then a webhook. Bob has only the WebSocket.
fn start(home: &Home, hook: &StandIn) -> Dispatcher {
    let toml = "
        websocket.listen = '127.0.0.1:0'
        channels.hook = { type = 'webhook', url_env = 'URL', secret_env = 'ANN' }
        [[recipients]]
        did = 'did:csb:home:agent:ann'
        channels = ['websocket', 'hook']
        secret_env = 'ANN'
        [[recipients]]
        did = 'did:csb:home:agent:bob'
        channels = ['websocket']
        secret_env = 'BOB'";
    let env = [
        ("URL", hook.url.as_str()),
        ("ANN", "ann-0123456789abcdef"),
        ("BOB", "bob-0123456789abcdef"),
    ];
    Dispatcher::start(home.store.clone(), channels(toml, &env)).unwrap()
}

fn connect(
    dispatcher: &Dispatcher,
    authorization: Option<&str>,
) -> Result<WebSocket<TcpStream>, u16> {
    let address = dispatcher.websocket_address().unwrap();
    let mut request = format!("ws://{address}/").into_client_request().unwrap();
    if let Some(value) = authorization {
        request
            .headers_mut()
            .insert("authorization", value.parse().unwrap());
    }
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(MINUTE)).unwrap();
    match tungstenite::client(request, stream) {
        Ok((socket, _)) => Ok(socket),
        Err(HandshakeError::Failure(Error::Http(response))) => Err(response.status().as_u16()),
        Err(error) => panic!("{error}"),
    }
}

fn read(socket: &mut WebSocket<TcpStream>) -> Value {
    serde_json::from_str(socket.read().unwrap().to_text().unwrap()).unwrap()
}

fn ack(socket: &mut WebSocket<TcpStream>, id: Value) {
    socket
        .send(Message::text(
            json!({ "type": "ack", "message_id": id }).to_string(),
        ))
        .unwrap();
    assert_eq!(read(socket), json!({ "type": "acked", "message_id": id }));
}

#[test]
fn a_request_head_is_refused_past_64_kib() {
    let (home, hook) = (Home::new(), StandIn::always(200, "", &[]));
    let dispatcher = start(&home, &hook);
    for (size, status) in [(65_000, "101"), (100_000, "431")] {
        let mut stream = TcpStream::connect(dispatcher.websocket_address().unwrap()).unwrap();
        let head = format!(
            "GET / HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: websocket\r\n\
             sec-websocket-version: 13\r\nsec-websocket-key: dGhlIHNhbXBsZSBub25jZQ==\r\n\
             authorization: {ANN}\r\npadding: {}\r\n\r\n",
            "a".repeat(size)
        );
        _ = stream.write_all(head.as_bytes());
        let answer = BufReader::new(stream).lines().next().unwrap().unwrap();
        assert_eq!(answer.split(' ').nth(1), Some(status));
    }
}

#[test]
fn a_subscriber_that_was_offline_gets_its_stalled_notice() {
    let (home, hook) = (Home::new(), StandIn::always(200, "", &[]));
    let dispatcher = start(&home, &hook);
    let conflict = notice(&agent("bob"), Priority::High, 1);
    home.store.raise(conflict.clone());
    eventually(|| {
        home.clock.advance_to(home.clock.now() + SECOND);
        dispatcher.wake();
        !home.events.lock().unwrap().is_empty()
    });

    let mut socket = connect(&dispatcher, Some(BOB)).unwrap();
    let frame = read(&mut socket);
    assert_eq!(
        frame,
        json!({ "type": "notice", "message_id": conflict.id(), "notice": conflict })
    );
    ack(&mut socket, frame["message_id"].clone());
    assert_eq!(home.held(), 0);
    eventually(|| {
        matches!(
            home.events.lock().unwrap()[..],
            [Event::Stalled { .. }, Event::Delivered { .. }]
        )
    });
}

#[test]
fn the_next_channel_is_used_only_when_the_subscriber_does_not_ack() {
    let (home, hook) = (Home::new(), StandIn::always(200, "", &[]));
    let dispatcher = start(&home, &hook);
    let mut socket = connect(&dispatcher, Some(ANN)).unwrap();
    home.store.raise(high(1));
    let id = read(&mut socket)["message_id"].clone();
    ack(&mut socket, id);

    home.store.raise(high(2));
    assert_eq!(read(&mut socket)["message_id"], json!(high(2).id()));
    drop(socket);
    eventually(|| home.held() == 0);
    let posted: Vec<_> = hook
        .requests()
        .iter()
        .map(|request| request.headers["webhook-id"].clone())
        .collect();
    assert_eq!(posted, [high(2).id().to_string()]);
}

#[test]
fn a_subscriber_needs_its_secret_and_reaches_only_its_own_notices() {
    let (home, hook) = (Home::new(), StandIn::always(500, "", &[]));
    let dispatcher = start(&home, &hook);
    home.store.raise(high(1));
    for wrong in [
        None,
        Some("Bearer "),
        Some("Bearer guess"),
        Some("Basic ann-0123456789abcdef"),
    ] {
        assert_eq!(connect(&dispatcher, wrong).err(), Some(401));
    }
    let mut bob = connect(&dispatcher, Some(BOB)).unwrap();
    ack(&mut bob, json!(high(1).id()));
    assert_eq!(home.held(), 1);
    for junk in [
        "hello",
        r#"{"type":"nack"}"#,
        r#"{"type":"ack","message_id":7}"#,
    ] {
        bob.send(Message::text(junk)).unwrap();
        assert_eq!(read(&mut bob)["code"], "malformed");
    }
    bob.send(Message::text("x".repeat(5000))).unwrap();
    assert!(bob.read().is_err());
}

#[test]
fn stopping_closes_sessions_and_waits_for_no_silent_client() {
    let (home, hook) = (Home::new(), StandIn::always(200, "", &[]));
    let dispatcher = start(&home, &hook);
    let _silent = TcpStream::connect(dispatcher.websocket_address().unwrap()).unwrap();
    let mut sockets: Vec<_> = (0..8)
        .map(|_| connect(&dispatcher, Some(BOB)).unwrap())
        .collect();
    assert_eq!(connect(&dispatcher, Some(BOB)).err(), Some(429));
    drop(dispatcher);
    assert!(
        sockets
            .iter_mut()
            .all(|socket| socket.read().unwrap().is_close())
    );
}

#[test]
fn a_session_needs_no_socket_and_repeats_what_is_not_acked() {
    let (home, subscribers) = (Home::new(), Subscribers::default());
    let mut session = subscribers.open(&ann());
    for n in 0..100 {
        home.store.raise(high(n));
    }
    let counts = [0, 0, 29, 30]
        .map(|after| home.look(|outbox| session.poll(outbox, T0 + after * SECOND).len()));
    assert_eq!(counts, [64, 36, 0, 64]);
    session
        .receive(
            &home.store,
            &json!({ "type": "ack", "message_id": high(0).id() }).to_string(),
        )
        .unwrap();
    assert_eq!((home.held(), subscribers.sessions(&ann())), (99, 1));
    drop(session);
    assert_eq!(subscribers.sessions(&ann()), 0);
}
