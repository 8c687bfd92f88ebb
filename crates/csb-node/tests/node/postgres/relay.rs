//! A network between a node and the test's server, which fails on request and carries no TLS.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use super::bare_url;

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
/// How the last request of a commit ends, and what the answer to it says.
const COMMIT: &[u8] = b"COMMIT\0";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Open,
    /// Takes everything, and passes nothing on.
    Silent,
    SilentFromCommit,
    /// Cuts the connection in place of the next COMMIT.
    LoseCommit,
    /// Cuts the connection in place of the answer to the next COMMIT.
    LoseAnswer,
    LoseAnswerAndClose,
    Closed,
}

#[derive(Clone)]
pub(super) struct Relay {
    url: String,
    mode: Arc<Mutex<Mode>>,
    connections: Arc<AtomicUsize>,
    requests: Arc<AtomicUsize>,
}

impl Relay {
    pub(super) fn start() -> Self {
        let (url, listener) = (bare_url(), TcpListener::bind("127.0.0.1:0").unwrap());
        let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
        let relay = Self {
            url: url.replace(&server, &listener.local_addr().unwrap().to_string()),
            mode: Arc::new(Mutex::new(Mode::Open)),
            connections: Arc::default(),
            requests: Arc::default(),
        };
        let shared = relay.clone();
        thread::spawn(move || {
            for client in listener.incoming() {
                shared.connections.fetch_add(1, Ordering::SeqCst);
                let (relay, server) = (shared.clone(), TcpStream::connect(&server).unwrap());
                thread::spawn(move || relay.carry(&client.unwrap(), &server));
            }
        });
        relay
    }

    pub(super) fn url(&self) -> String {
        self.url.clone()
    }

    pub(super) fn set(&self, mode: Mode) {
        *self.mode.lock().unwrap() = mode;
    }

    pub(super) fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    pub(super) fn requests(&self) -> usize {
        self.requests.load(Ordering::SeqCst)
    }

    fn carry(&self, mut client: &TcpStream, mut server: &TcpStream) {
        let loses_answer = &AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(move || {
                pump(server, |bytes| {
                    // The writes that travel with COMMIT are answered first. A cut at one of those
                    // answers could end the server's session before it has committed.
                    let is_lost = loses_answer.load(Ordering::SeqCst)
                        && bytes.windows(COMMIT.len()).any(|text| text == COMMIT);
                    !is_lost && client.write_all(bytes).is_ok()
                });
                _ = client.shutdown(Shutdown::Both);
            });
            pump(client, |bytes| {
                self.requests.fetch_add(1, Ordering::SeqCst);
                let mut mode = self.mode.lock().unwrap();
                match (*mode, bytes.ends_with(COMMIT)) {
                    (Mode::Closed, _) => return false,
                    (Mode::Silent, _) | (Mode::SilentFromCommit, true) => {
                        *mode = Mode::Silent;
                        return true;
                    }
                    _ if bytes == SSL_REQUEST => return client.write_all(b"N").is_ok(),
                    (Mode::LoseCommit, true) => {
                        *mode = Mode::Open;
                        return false;
                    }
                    (Mode::LoseAnswer | Mode::LoseAnswerAndClose, true) => {
                        loses_answer.store(true, Ordering::SeqCst);
                        *mode = if *mode == Mode::LoseAnswer {
                            Mode::Open
                        } else {
                            Mode::Closed
                        };
                    }
                    _ => {}
                }
                server.write_all(bytes).is_ok()
            });
            // A network that is silent does not tell the server that its client has gone.
            if *self.mode.lock().unwrap() != Mode::Silent {
                _ = server.shutdown(Shutdown::Both);
            }
        });
    }
}

/// Hands what `from` sends to `pass` until that refuses.
fn pump(mut from: &TcpStream, mut pass: impl FnMut(&[u8]) -> bool) {
    // Large enough that a round trip's requests are read as one.
    let mut buffer = vec![0; 1 << 20];
    _ = from.set_nodelay(true);
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && pass(&buffer[..length])
    {}
}
