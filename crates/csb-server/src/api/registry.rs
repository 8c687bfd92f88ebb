//! The routes of a domain's registry. The node checks and answers; this holds a follower's call until there is news.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use csb_envelope::Did;
use csb_node::registry::{Call, Reading, Registry, Stock};
use csb_node::{Error, Node};
use tokio::sync::{OnceCell, watch};
use tokio::time::{sleep, timeout};

use super::Api;
use crate::body::{Purpose, Received};
use crate::failure::Failure;
use crate::{blocking, body};

/// How often the store is asked what the registry has. Other replicas and commands add to it too.
const LOOK: Duration = Duration::from_millis(50);

/// How many calls of one principal are held at once. A further one is answered at once, so that nobody fills the server.
const HELD_FOR_EACH: usize = 16;

/// A registry, and the calls that wait on it.
#[derive(Debug)]
pub(super) struct Served {
    registry: Registry,
    /// `None` while the store cannot be read.
    stock: watch::Sender<Option<Stock>>,
    is_watched: OnceCell<()>,
    held: Mutex<HashMap<Did, usize>>,
}

impl Served {
    pub(super) fn new(registry: Registry) -> Arc<Self> {
        Arc::new(Self {
            registry,
            stock: watch::Sender::new(Some(Stock::default())),
            is_watched: OnceCell::new(),
            held: Mutex::default(),
        })
    }

    async fn call<T: Send + 'static>(
        self: &Arc<Self>,
        node: &Node,
        call: impl FnOnce(&Registry) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Failure> {
        let served = self.clone();
        Ok(blocking::call(node, move |_| call(&served.registry)).await?)
    }

    /// Reads what the registry has, and wakes those who wait if that has changed.
    async fn look(self: &Arc<Self>, node: &Node) {
        // A call that is woken reads the store itself, and reports an outage.
        if let Ok(stock) = self.call(node, |registry| Ok(registry.stock().ok())).await {
            self.stock
                .send_if_modified(|last| std::mem::replace(last, stock) != stock);
        }
    }

    /// Waits until the registry has more than `reading` has seen, its wait is over, or the server stops.
    async fn hold(self: &Arc<Self>, api: &Api, reading: &Reading) {
        let Some(_place) = Place::take(self, reading.follower()) else {
            return;
        };
        let watch = || async {
            let (served, node) = (Arc::downgrade(self), api.node.clone());
            tokio::spawn(api.stopping.clone().run_until_cancelled_owned(async move {
                while let Some(served) = served.upgrade() {
                    served.look(&node).await;
                    drop(served);
                    sleep(LOOK).await;
                }
            }));
        };
        self.is_watched.get_or_init(watch).await;
        let mut stock = self.stock.subscribe();
        let news = stock.wait_for(|stock| stock.is_none_or(|it| reading.lacks(it)));
        _ = timeout(reading.wait(), api.stopping.run_until_cancelled(news)).await;
    }

    fn held(&self) -> MutexGuard<'_, HashMap<Did, usize>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One of a principal's held calls.
struct Place<'a>(&'a Served, &'a Did);

impl<'a> Place<'a> {
    fn take(served: &'a Served, follower: &'a Did) -> Option<Self> {
        let mut held = served.held();
        let count = held.entry(follower.clone()).or_default();
        (*count < HELD_FOR_EACH).then(|| {
            *count += 1;
            Self(served, follower)
        })
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut held = self.0.held();
        if let Some(count @ 2..) = held.remove(self.1) {
            held.insert(self.1.clone(), count - 1);
        }
    }
}

pub(super) async fn name(
    State(api): State<Arc<Api>>,
    request: Request,
) -> Result<Response, Failure> {
    answer(&api, Call::Name, request).await
}

pub(super) async fn followers(
    State(api): State<Arc<Api>>,
    request: Request,
) -> Result<Response, Failure> {
    answer(&api, Call::Followers, request).await
}

pub(super) async fn publish(
    State(api): State<Arc<Api>>,
    request: Request,
) -> Result<Response, Failure> {
    let answer = answer(&api, Call::Publish, request).await?;
    served(&api)?.look(&api.node).await;
    Ok(answer)
}

pub(super) async fn deliver(
    State(api): State<Arc<Api>>,
    request: Request,
) -> Result<Response, Failure> {
    answer(&api, Call::Deliver, request).await
}

pub(super) async fn read(
    State(api): State<Arc<Api>>,
    request: Request,
) -> Result<Response, Failure> {
    let (served, body) = (served(&api)?, receive(&api, request, Purpose::Other).await?);
    let reading = served.call(&api.node, move |registry| registry.accept(body.bytes()));
    let reading = reading.await?;
    if !reading.wait().is_zero() {
        served.hold(&api, &reading).await;
    }
    let page = served.call(&api.node, move |registry| registry.page(&reading));
    Ok(json(page.await?))
}

async fn answer(api: &Api, call: Call, request: Request) -> Result<Response, Failure> {
    let purpose = match call {
        Call::Publish => Purpose::Statement,
        _ => Purpose::Other,
    };
    let (served, body) = (served(api)?, receive(api, request, purpose).await?);
    let answer = served.call(&api.node, move |registry| {
        registry.answer(call, body.bytes())
    });
    Ok(json(answer.await?))
}

async fn receive(api: &Api, request: Request, purpose: Purpose) -> Result<Received, Failure> {
    let (head, body) = request.into_parts();
    Ok(body::receive(&api.node, &head, body, purpose).await?)
}

fn served(api: &Api) -> Result<&Arc<Served>, Failure> {
    api.registry.as_ref().ok_or_else(|| {
        Failure::not_found(
            "this server is no registry",
            "Start it with `csb serve --registry`.",
        )
    })
}

fn json(body: Vec<u8>) -> Response {
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}
