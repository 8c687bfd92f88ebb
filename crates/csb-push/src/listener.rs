//! A small WebSocket server for subscribers, with a thread for each.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tungstenite::handshake::HandshakeError;
use tungstenite::handshake::server::{ErrorResponse, Request, Response};
use tungstenite::http::{HeaderValue, StatusCode, header};
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{Error, Message, WebSocket};

use crate::{Session, Store, Subscribers};

const TICK: Duration = Duration::from_millis(100);
const MAX_CONNECTIONS: usize = 512;
const MAX_SESSIONS_EACH: usize = 8;
/// How long a handshake may take, and a write may stall.
const STALL: Duration = Duration::from_secs(5);
/// A subscriber that is silent this long is pinged, and after twice as long it counts as gone.
const QUIET: Duration = Duration::from_secs(30);

/// The answer when tungstenite gives up on a request's head, which it does past 64 KiB.
const HEAD_TOO_LARGE: &str = "HTTP/1.1 431 Request Header Fields Too Large\r\n\
    connection: close\r\n\r\nSend a request head of at most 64 KiB, in one piece.\n";

/// Dropping it closes the port and every session.
#[derive(Debug)]
pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Listener {
    pub(crate) fn start<S: Store>(
        address: SocketAddr,
        store: Arc<S>,
        subscribers: Subscribers,
    ) -> io::Result<Self> {
        let socket = TcpListener::bind(address).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot listen for subscribers on {address}: {error}"),
            )
        })?;
        socket.set_nonblocking(true)?;
        let stop = Arc::new(AtomicBool::new(false));
        let server = Server {
            store,
            subscribers,
            stop: stop.clone(),
        };
        Ok(Self {
            address: socket.local_addr()?,
            stop,
            thread: Some(
                thread::Builder::new()
                    .name("csb-listen".into())
                    .spawn(move || server.run(&socket))?,
            ),
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

struct Server<S> {
    store: Arc<S>,
    subscribers: Subscribers,
    stop: Arc<AtomicBool>,
}

impl<S: Store> Server<S> {
    fn run(&self, socket: &TcpListener) {
        thread::scope(|scope| {
            let mut connections: Vec<thread::ScopedJoinHandle<'_, _>> = Vec::new();
            while !self.stopping() {
                let Ok((stream, _)) = socket.accept() else {
                    thread::park_timeout(TICK);
                    continue;
                };
                connections.retain(|connection| !connection.is_finished());
                if connections.len() < MAX_CONNECTIONS {
                    let thread = thread::Builder::new().name("csb-session".into());
                    connections.extend(thread.spawn_scoped(scope, || self.serve(stream)));
                }
            }
        });
    }

    /// `None` when the connection broke. Its notices stay in the outbox, so there is nothing to do.
    fn serve(&self, stream: TcpStream) -> Option<()> {
        stream.set_nonblocking(false).ok()?;
        stream.set_nodelay(true).ok()?;
        stream.set_read_timeout(Some(TICK)).ok()?;
        stream.set_write_timeout(Some(STALL)).ok()?;
        let (mut socket, mut session) = self.handshake(Paced {
            stream,
            since: Instant::now(),
        })?;
        let (mut heard, mut pinged) = (Instant::now(), false);
        while !self.stopping() && heard.elapsed() < 2 * QUIET {
            let frames = self.store.read(|outbox, now| session.poll(outbox, now));
            for frame in frames.unwrap_or_default() {
                socket.send(Message::text(frame)).ok()?;
            }
            if !pinged && heard.elapsed() >= QUIET {
                socket.send(Message::Ping(Default::default())).ok()?;
                pinged = true;
            }
            socket.get_mut().since = Instant::now();
            loop {
                match socket.read() {
                    // Without a reply the subscriber knows that its ack was not taken.
                    Ok(Message::Text(frame)) => match session.receive(&self.store, &frame) {
                        Ok(reply) => socket.send(Message::text(reply)).ok()?,
                        Err(error) => tracing::warn!(%error, "cannot record an ack"),
                    },
                    Ok(_) => {}
                    Err(Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(_) => return None,
                }
                (heard, pinged) = (Instant::now(), false);
            }
        }
        socket.close(None).ok()
    }

    fn handshake(&self, stream: Paced) -> Option<(WebSocket<Paced>, Session)> {
        let mut session = None;
        let check = |request: &Request, response: Response| {
            let authorization = request.headers().get(header::AUTHORIZATION);
            session =
                authorization.and_then(|value| self.subscribers.authenticate(value.to_str().ok()?));
            match session
                .as_ref()
                .map(|session| self.subscribers.sessions(session.recipient()))
            {
                Some(..=MAX_SESSIONS_EACH) => Ok(response),
                Some(_) => Err(refusal(
                    StatusCode::TOO_MANY_REQUESTS,
                    "Close one of this recipient's sessions.\n",
                )),
                None => Err(refusal(
                    StatusCode::UNAUTHORIZED,
                    "Send the recipient's secret as a bearer token.\n",
                )),
            }
        };
        let config = WebSocketConfig::default()
            .read_buffer_size(Session::MAX_FRAME_BYTES)
            .max_frame_size(Some(Session::MAX_FRAME_BYTES))
            .max_message_size(Some(Session::MAX_FRAME_BYTES));
        let (began, mut plain) = (Instant::now(), stream.stream.try_clone().ok()?);
        let mut progress = tungstenite::accept_hdr_with_config(stream, check, Some(config));
        let socket = loop {
            match progress {
                Ok(socket) => break socket,
                Err(HandshakeError::Interrupted(mut rest))
                    if began.elapsed() < STALL && !self.stopping() =>
                {
                    rest.get_mut().get_mut().since = Instant::now();
                    progress = rest.handshake();
                }
                Err(HandshakeError::Failure(Error::AttackAttempt)) => {
                    let _ = plain.write_all(HEAD_TOO_LARGE.as_bytes());
                    return None;
                }
                Err(error) => {
                    drop(error);
                    return None;
                }
            }
        };
        Some((socket, session?))
    }

    fn stopping(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}

fn refusal(status: StatusCode, advice: &str) -> ErrorResponse {
    let mut response = ErrorResponse::new(Some(advice.into()));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_LENGTH, advice.len().into());
    headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    response
}

/// A stream whose reads give way a tick after `since`, so that a client that trickles or floods
/// cannot keep its thread from sending notices or from stopping.
struct Paced {
    stream: TcpStream,
    since: Instant,
}

impl Read for Paced {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.since.elapsed() >= TICK {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.stream
            .read(buffer)
            .map_err(|error| match error.kind() {
                // Windows reports a read's timeout as the first, and a signal gives the second.
                ErrorKind::TimedOut | ErrorKind::Interrupted => ErrorKind::WouldBlock.into(),
                _ => error,
            })
    }
}

impl Write for Paced {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.stream.write(buffer)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
