//! The Origin's console: a page on loopback that grants, revokes, decides and confirms.
//!
//! It runs from the Origin's own home, so that the key never sits on an agent's server. It reads
//! from each [`Executor`] with a short-lived token, and sends each the home's statements. It also keeps
//! the home in sync with its registry.
//!
//! ```no_run
//! use csb_node::Node;
//! use csb_server::console::{Console, Executor};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let executor = Executor::new("https://axuan.example")?.with_did("did:csb:home:agent:axuan".parse()?);
//! let console = Console::bind(Node::open("yilan")?, "127.0.0.1:0".parse()?, [executor]).await?;
//! println!("{}", console.link());
//! console.serve(std::future::pending()).await?;
//! # Ok(()) }
//! ```

mod board;
mod client;
mod delivery;
mod desk;
mod draft;
mod executor;
mod guard;
mod page;
mod remote;
mod routes;
mod statements;
mod timeline;
mod tree;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::{fmt, io};

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::serve::Listener;
use csb_envelope::{Code, Refusal};
use csb_node::registry::Syncing;
use csb_node::{Error, Node};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tower::util::MapRequestLayer;

pub use self::client::Client;
use self::desk::Desk;
pub use self::executor::Executor;
use self::guard::Secret;
use crate::{http, unread};

/// A console that is listening, and answers once it is [served](Self::serve).
pub struct Console {
    listener: TcpListener,
    address: SocketAddr,
    secret: Arc<Secret>,
    desk: Arc<Desk>,
    syncing: Syncing,
}

impl Console {
    /// Listens at `address`, which must be on loopback, for the Origin whose node is `origin`.
    pub async fn bind(
        origin: Node,
        address: SocketAddr,
        executors: impl IntoIterator<Item = Executor>,
    ) -> Result<Self, Error> {
        if !address.ip().is_loopback() {
            return Err(Error::Refused(Refusal::malformed(
                format!(
                    "the console signs with the Origin's key, and {address} is not on loopback"
                ),
                "Listen on 127.0.0.1, and reach it from elsewhere through an SSH tunnel.",
            )));
        }
        let desk = Arc::new(Desk::new(origin.clone(), executors)?);
        let cannot_listen = |error: io::Error| {
            Refusal::new(
                Code::Unavailable,
                format!("cannot listen on {address}: {error}"),
                "Choose another port, or port 0 for any that is free.",
            )
        };
        let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
        Ok(Self {
            address: listener.local_addr().map_err(cannot_listen)?,
            listener,
            secret: Arc::new(Secret::generate()?),
            desk,
            syncing: origin.follower().keep_in_sync()?,
        })
    }

    /// The link to open. Whoever has it, on this machine, signs as the Origin until the console stops.
    pub fn link(&self) -> String {
        format!("http://{}/#secret={}", self.address, self.secret.reveal())
    }

    /// Serves the page until `shutdown` completes.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) -> io::Result<()> {
        let (mut listener, _syncing) = (self.listener, self.syncing);
        // A browser's open connection must not keep the key in use after the person has said stop.
        let stopped = CancellationToken::new();
        let _stop = stopped.clone().drop_guard();
        let routes = routes::router(self.desk.clone())
            .route_layer(from_fn_with_state(stopped.clone(), guard::require_running))
            .route_layer(from_fn_with_state(self.secret, guard::require_secret));
        let app = page::router()
            .nest("/api", routes)
            .layer(axum::middleware::from_fn(guard::require_loopback_host))
            .layer(MapRequestLayer::new(unread::discard));
        let accept = async {
            loop {
                // This waits out a failure to accept, such as a lack of open files.
                let (stream, _) = Listener::accept(&mut listener).await;
                tokio::spawn(converse(stream, app.clone(), stopped.clone()));
            }
        };
        tokio::select! {
            () = accept => {}
            () = self.desk.keep_delivering() => {}
            () = shutdown => {}
        }
        Ok(())
    }
}

async fn converse(stream: TcpStream, app: Router, stopped: CancellationToken) {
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

impl fmt::Debug for Console {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Console")
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}
