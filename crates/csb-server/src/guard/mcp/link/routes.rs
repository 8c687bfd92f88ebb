//! Which client each message of the server's is for.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{Caller, Outlet, Trouble};
use crate::guard::mcp::rpc::{Answer, Json, META, Members, Message, Request, id_key};

const PROGRESS_TOKEN: &str = "progressToken";
const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";

/// How long a client that does not read may hold up the server's other messages.
const PATIENCE: Duration = Duration::from_secs(2);

/// The most requests of the server's that await an answer.
const MAX_ASKED: usize = 1024;

pub(super) struct Routes {
    state: Mutex<State>,
    is_shared: bool,
    pub(super) ended: CancellationToken,
}

#[derive(Default)]
struct State {
    last_number: u64,
    open: BTreeMap<u64, Route>,
    general: Option<Outlet>,
    asked: HashSet<String>,
    ending: Option<String>,
}

struct Route {
    caller: Caller,
    progress_token: Option<Json>,
    is_subscription: bool,
    answer: oneshot::Sender<Result<Answer, Trouble>>,
}

impl Routes {
    pub(super) fn new(is_shared: bool) -> Self {
        Self {
            state: Mutex::default(),
            is_shared,
            ended: CancellationToken::new(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Numbers `request`. The number is also its progress token, if it has one.
    pub(super) fn add(
        &self,
        request: &mut Request,
        caller: &Caller,
    ) -> (u64, oneshot::Receiver<Result<Answer, Trouble>>) {
        let (mut state, (answer, answered)) = (self.lock(), oneshot::channel());
        state.last_number += 1;
        let number = state.last_number;
        let progress_token = request.params.meta().remove(PROGRESS_TOKEN);
        if progress_token.is_some() {
            request.params.set_in_meta(PROGRESS_TOKEN, &number);
        }
        match &state.ending {
            Some(reason) => _ = answer.send(Err(Trouble::unsent(reason))),
            None => {
                let (caller, is_subscription) = (caller.clone(), request.is_subscription());
                state.open.insert(
                    number,
                    Route {
                        caller,
                        progress_token,
                        is_subscription,
                        answer,
                    },
                );
            }
        }
        (number, answered)
    }

    pub(super) fn remove(&self, number: u64) {
        self.lock().open.remove(&number);
    }

    pub(super) fn is_open(&self, number: u64) -> bool {
        self.lock().open.contains_key(&number)
    }

    /// The requests that await an answer, leaving out subscriptions.
    pub(super) fn waiting(&self) -> Vec<u64> {
        self.lock().calls().map(|(number, _)| *number).collect()
    }

    pub(super) fn listen(&self, outlet: Outlet) {
        self.lock().general = Some(outlet).filter(|_| !self.ended.is_cancelled());
    }

    /// Whether the server awaits an answer to its request `id`. It then no longer does.
    pub(super) fn take_asked(&self, id: &RawValue) -> bool {
        self.lock().asked.remove(&id_key(id))
    }

    pub(super) fn settle(&self, number: u64, mut answer: Result<Answer, Trouble>) {
        if let Some(route) = self.lock().open.remove(&number) {
            if route.is_subscription
                && let Ok(Answer {
                    outcome: Ok(result),
                    ..
                }) = &mut answer
            {
                route.name_subscription(result);
            }
            _ = route.answer.send(answer);
        }
    }

    /// Fails each open request, and each later one, for `reason`.
    pub(super) fn end(&self, reason: &str) {
        let mut state = self.lock();
        state.ending.get_or_insert_with(|| reason.into());
        state.general = None;
        for route in std::mem::take(&mut state.open).into_values() {
            _ = route.answer.send(Err(Trouble::unanswered(reason)));
        }
        self.ended.cancel();
    }

    pub(super) fn ending(&self) -> Option<String> {
        self.lock().ending.clone()
    }

    /// Hands on a message of the server's. Over HTTP, it may have come `within` the answer to a request.
    pub(super) async fn dispatch(&self, mut message: Message, within: Option<u64>) {
        let outlet = match &mut message {
            Message::Response(id, _) => {
                let number = within.or_else(|| id.get().parse().ok());
                if let (Some(number), Message::Response(_, answer)) = (number, message) {
                    self.settle(number, Ok(answer));
                }
                return;
            }
            Message::Request(id, _) => {
                let mut state = self.lock();
                let may_ask = !self.is_shared && state.asked.len() < MAX_ASKED;
                may_ask
                    .then(|| {
                        state.asked.insert(id_key(id));
                        state
                            .outlet_of_call(within, false)
                            .or(state.general.clone())
                    })
                    .flatten()
            }
            Message::Notification(notice) => self.lock().outlet_for(notice, within, self.is_shared),
        };
        if let Some(outlet) = outlet {
            _ = outlet.send_timeout(message, PATIENCE).await;
        }
    }
}

impl State {
    fn calls(&self) -> impl DoubleEndedIterator<Item = (&u64, &Route)> {
        self.open.iter().filter(|(_, route)| !route.is_subscription)
    }

    /// Also gives `notice` the client's own names for its request.
    fn outlet_for(
        &mut self,
        notice: &mut Request,
        within: Option<u64>,
        is_shared: bool,
    ) -> Option<Outlet> {
        let params = &mut notice.params;
        if let Some(number) = params.meta().get(SUBSCRIPTION_KEY) {
            let route = self.open.get(&number)?;
            route.name_subscription(params);
            return Some(route.caller.outlet.clone());
        }
        match &*notice.method {
            "notifications/progress" => {
                let route = self.open.get(&params.get(PROGRESS_TOKEN)?)?;
                params.set(PROGRESS_TOKEN, route.progress_token.as_ref()?);
                return Some(route.caller.outlet.clone());
            }
            "notifications/cancelled" => _ = self.asked.remove(&id_key(params.get("requestId")?)),
            _ => {}
        }
        let is_of_call = within.is_some() || notice.method == "notifications/message";
        let of_call = is_of_call.then(|| self.outlet_of_call(within, is_shared));
        of_call.flatten().or(self.general.clone())
    }

    /// Over stdio, nothing says which call a log line or a question belongs to. It goes with the latest.
    fn outlet_of_call(&self, within: Option<u64>, is_shared: bool) -> Option<Outlet> {
        let route = match within {
            Some(number) => self.open.get(&number),
            None if is_shared && self.calls().nth(1).is_some() => None,
            None => self
                .calls()
                .map(|(_, route)| route)
                .rfind(|it| !it.caller.outlet.is_closed()),
        };
        Some(route?.caller.outlet.clone())
    }
}

impl Route {
    fn name_subscription(&self, members: &mut Members) {
        members.edit(META, |meta| meta.set(SUBSCRIPTION_KEY, &self.caller.id));
    }
}
