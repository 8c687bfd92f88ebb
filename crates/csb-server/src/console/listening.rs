//! Taking connections, in the clear on loopback and under TLS elsewhere.

use std::collections::HashMap;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::http;

/// The most connections that phones and strangers hold at once, in all and from one address. So they cannot
/// take the open files that the page on loopback and the deliveries need.
const MAX_CONNECTIONS: usize = 256;
const MAX_PER_ADDRESS: usize = 32;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const STALL_TIME: Duration = Duration::from_secs(30);

pub(super) async fn in_the_clear(
    mut listener: TcpListener,
    app: Router,
    stopped: CancellationToken,
) {
    loop {
        // This waits out a failure to accept, such as a lack of open files.
        let (stream, _) = Listener::accept(&mut listener).await;
        tokio::spawn(converse(stream, app.clone(), stopped.clone()));
    }
}

pub(super) async fn under_tls(
    mut listener: TcpListener,
    tls: TlsAcceptor,
    app: Router,
    stopped: CancellationToken,
) {
    // Each connection holds a clone of its address's count.
    let mut open = HashMap::<IpAddr, Arc<()>>::new();
    let connections = |count: &Arc<()>| Arc::strong_count(count) - 1;
    loop {
        let (stream, peer) = Listener::accept(&mut listener).await;
        open.retain(|_, count| connections(count) > 0);
        let in_all: usize = open.values().map(connections).sum();
        let count = open.entry(peer.ip()).or_default();
        if in_all >= MAX_CONNECTIONS || connections(count) >= MAX_PER_ADDRESS {
            continue;
        }
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(STALL_TIME));
        let (held, handshake) = (count.clone(), tls.accept(Box::pin(stream)));
        let (app, stopped) = (app.clone(), stopped.clone());
        tokio::spawn(async move {
            if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIME, handshake).await {
                converse(stream, app, stopped).await;
            }
            drop(held);
        });
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    app: Router,
    stopped: CancellationToken,
) {
    let service = TowerToHyperService::new(app);
    let mut connection = pin!(http::limited().serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => {}
        () = stopped.cancelled() => {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }
}
