//! One connection to the server, over either transport.

mod http;
pub(super) mod oauth;
mod process;
mod routes;

use std::sync::Arc;
use std::time::Duration;

use csb_envelope::Refusal;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::http::Session;
use self::process::Process;
use self::routes::Routes;
use super::headers::HeaderParams;
use super::rpc::{Answer, Json, META, Members, Message, Request};
use super::target::{Kind, Target};
use crate::guard::gate::Surroundings;

/// The most pages of tools that a link reads for its own needs.
const MAX_PAGES: usize = 100;

/// How long open calls get to send their cancels at shutdown.
const CANCELLING_TIME: Duration = Duration::from_millis(100);

/// Where messages for a client go.
pub(super) type Outlet = mpsc::Sender<Message>;

/// The client's end of one request.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) id: Json,
    pub(super) outlet: Outlet,
    /// Cancelled when the client no longer wants the answer.
    pub(super) has_left: CancellationToken,
}

/// Why a request has no answer. The reason goes into the ledger, so it has none of the server's words.
#[derive(Clone)]
pub(super) struct Trouble {
    pub(super) reason: String,
    /// False only if the server cannot have acted on it.
    pub(super) may_have_run: bool,
}

/// Dropping it closes the connection, which ends a command.
pub(super) struct Link {
    routes: Arc<Routes>,
    transport: Transport,
    header_params: Arc<HeaderParams>,
    _open: DropGuard,
}

#[derive(Clone)]
enum Transport {
    Process(Process),
    Http(Arc<Session>),
}

/// A request that the server has been sent. Dropping it before its answer cancels it.
pub(super) struct Exchange {
    number: u64,
    answer: oneshot::Receiver<Result<Answer, Trouble>>,
    routes: Arc<Routes>,
    /// `None` once there is nothing to cancel.
    transport: Option<Transport>,
    is_modern: bool,
    /// Keeps a request that has yet to go out from going, and closes its HTTP stream.
    withdrawn: CancellationToken,
}

impl Caller {
    /// For the proxy's own requests.
    pub(super) fn nobody() -> Self {
        Self {
            id: Json::default(),
            outlet: mpsc::channel(1).0,
            has_left: CancellationToken::new(),
        }
    }
}

impl Trouble {
    pub(super) fn unsent(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            may_have_run: false,
        }
    }

    pub(super) fn unanswered(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            may_have_run: true,
        }
    }
}

impl Link {
    /// A link that `is_shared` serves many clients, so it hands on nothing whose client it cannot tell.
    pub(super) fn open(
        target: &Target,
        header_params: Arc<HeaderParams>,
        surroundings: &Surroundings,
        is_shared: bool,
    ) -> Result<Self, Refusal> {
        let (routes, closed) = (Arc::new(Routes::new(is_shared)), CancellationToken::new());
        tokio::spawn(
            closed
                .clone()
                .run_until_cancelled_owned(close_when_stopping(
                    surroundings.stopping.clone(),
                    routes.clone(),
                    closed.clone(),
                )),
        );
        let ends = (
            routes.clone(),
            closed.clone(),
            surroundings.under_way.clone(),
        );
        let transport = match &target.0 {
            Kind::Command(command) => Transport::Process(Process::start(command, ends)?),
            Kind::Http(endpoint) => {
                Transport::Http(Session::open(endpoint.clone(), header_params.clone(), ends))
            }
        };
        Ok(Self {
            routes,
            transport,
            header_params,
            _open: closed.drop_guard(),
        })
    }

    /// Sends `request` under an id of the link's own, since clients' ids can collide, and no rule checks them.
    pub(super) fn begin(&self, mut request: Request, caller: &Caller) -> Exchange {
        let (number, answer) = self.routes.add(&mut request, caller);
        let (is_modern, withdrawn) = (request.version().is_some(), CancellationToken::new());
        match &self.transport {
            Transport::Process(process) => process.call(number, &request, withdrawn.clone()),
            Transport::Http(session) => session.call(number, request, withdrawn.clone()),
        }
        Exchange {
            number,
            answer,
            routes: self.routes.clone(),
            transport: Some(self.transport.clone()),
            is_modern,
            withdrawn,
        }
    }

    /// Sends a notification, or the answer to a request that the server has made.
    pub(super) async fn send(&self, message: Message) {
        if matches!(&message, Message::Response(id, _) if !self.routes.take_asked(id)) {
            return;
        }
        match &self.transport {
            Transport::Process(process) => process.send(message.to_line()),
            Transport::Http(session) => session.send(&message).await,
        }
    }

    /// Sends to `outlet` what belongs to no request.
    pub(super) fn listen(&self, outlet: Outlet) {
        self.routes.listen(outlet);
    }

    /// Why it has ended, if it has.
    pub(super) fn ending(&self) -> Option<String> {
        self.routes.ending()
    }

    pub(super) async fn ended(&self) {
        self.routes.ended.cancelled().await;
    }

    /// Reads the server's tools if `request` needs headers that only its tool's schema names.
    pub(super) async fn prepare_for(&self, request: &Request) {
        if matches!(self.transport, Transport::Http(_)) && self.header_params.lacks_tool_of(request)
        {
            let mut meta = request.params.meta();
            meta.retain(|key| key.starts_with("io.modelcontextprotocol/"));
            _ = self.list_tools(Some(meta)).await;
        }
    }

    pub(super) async fn list_tools(&self, meta: Option<Members>) -> Result<Vec<Value>, String> {
        let (mut tools, mut request) = (Vec::new(), Request::new("tools/list", &json!({})));
        meta.inspect(|meta| request.params.set(META, meta));
        for _ in 0..MAX_PAGES {
            let answer = self
                .begin(request.clone(), &Caller::nobody())
                .answer()
                .await;
            let page = answer.map_err(|trouble| trouble.reason)?.outcome;
            let page = page.map_err(|_| "the server answered tools/list with an error")?;
            self.header_params.learn(&page);
            tools.extend(page.get::<Vec<Value>>("tools").unwrap_or_default());
            match page.get::<String>("nextCursor") {
                Some(cursor) => request.params.set("cursor", &cursor),
                None => return Ok(tools),
            }
        }
        Err(format!("the server has over {MAX_PAGES} pages of tools"))
    }
}

async fn close_when_stopping(
    stopping: CancellationToken,
    routes: Arc<Routes>,
    closed: CancellationToken,
) {
    stopping.cancelled().await;
    let deadline = Instant::now() + CANCELLING_TIME;
    while !routes.waiting().is_empty() && Instant::now() < deadline {
        sleep(CANCELLING_TIME / 20).await;
    }
    closed.cancel();
}

impl Exchange {
    /// It is safe to cancel, and must not be awaited again once it is ready.
    pub(super) async fn answer(&mut self) -> Result<Answer, Trouble> {
        let answer = (&mut self.answer).await;
        let answer = answer.unwrap_or_else(|_| {
            Err(Trouble::unanswered(
                "the connection to the server was closed",
            ))
        });
        self.transport
            .take_if(|_| !answer.as_ref().is_err_and(|it| it.may_have_run));
        answer
    }

    /// Tells the server to stop. An answer that was on its way may still come.
    pub(super) fn cancel(&mut self) {
        self.withdrawn.cancel();
        let Some(transport) = self.transport.take() else {
            return;
        };
        let params = json!({"requestId": self.number, "reason": "csb has stopped the call"});
        let notice = Message::Notification(Request::new("notifications/cancelled", &params));
        match transport {
            Transport::Process(process) => process.send(notice.to_line()),
            // In the modern era, the closed stream says it.
            Transport::Http(_) if self.is_modern => {}
            Transport::Http(session) => session.send_later(notice),
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.cancel();
        self.routes.remove(self.number);
    }
}
