//! An A2A 1.0 agent whose tasks work until they are cancelled or told to end, and that fails at random.

use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use tiny_http::{Header, Method, Request, Response, Server};

use crate::world::text;

pub(crate) const WORKING: &str = "TASK_STATE_WORKING";
pub(crate) const CANCELED: &str = "TASK_STATE_CANCELED";
pub(crate) const COMPLETED: &str = "TASK_STATE_COMPLETED";

pub(crate) struct Agent {
    pub(crate) url: String,
    server: Arc<Server>,
    state: Arc<Mutex<State>>,
}

pub(crate) struct State {
    pub(crate) tasks: Vec<Value>,
    /// The share of calls that fail, from 0 to 1.
    pub(crate) failing: f64,
    pub(crate) failures: usize,
    pub(crate) card: Value,
    random: fastrand::Rng,
}

impl Agent {
    pub(crate) fn start(seed: u64) -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        let url = format!("http://{}/", server.server_addr());
        let (card, random) = (json!({"url": url}), fastrand::Rng::with_seed(seed));
        let state = Arc::new(Mutex::new(State {
            tasks: Vec::new(),
            failing: 0.0,
            failures: 0,
            card,
            random,
        }));
        let (listener, shared) = (server.clone(), state.clone());
        thread::spawn(move || {
            for request in listener.incoming_requests() {
                let state = shared.clone();
                thread::spawn(move || answer(request, &state));
            }
        });
        Self { url, server, state }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

/// The instruction that opened `task`.
pub(crate) fn instruction_of(task: &Value) -> &str {
    text(&task["history"][0]["metadata"][csb_server::VERDICT_KEY]["instruction_id"])
}

impl State {
    /// A message whose text is `quick` is completed at once.
    fn act(&mut self, call: &Value) -> Result<Value, i32> {
        let params = &call["params"];
        if params["message"].is_object() {
            let id = format!("t{}", self.tasks.len());
            let state = if params["message"]["parts"][0]["text"] == "quick" {
                COMPLETED
            } else {
                WORKING
            };
            let status =
                json!({"state": state, "message": {"parts": [{"text": "On it\u{1b}[2J"}]}});
            self.tasks.push(json!({"id": id, "contextId": id, "status": status, "history": [params["message"]]}));
            return Ok(json!({"task": self.tasks.last()}));
        }
        if call["method"] == "ListTasks" {
            let is_wanted = |it: &&Value| {
                params["status"].is_null() || it["status"]["state"] == params["status"]
            };
            let start = params["pageToken"]
                .as_str()
                .map_or(0, |token| token.parse().unwrap());
            let mut rest = self
                .tasks
                .iter()
                .enumerate()
                .rev()
                .filter(|(at, it)| is_wanted(it) && (start == 0 || *at < start));
            let page = Vec::from_iter(rest.by_ref().take(50));
            let next = rest.next().and(page.last()).map(|(at, _)| at.to_string());
            return Ok(
                json!({"tasks": Vec::from_iter(page.iter().map(|it| it.1)), "nextPageToken": next.unwrap_or_default()}),
            );
        }
        let task = self
            .tasks
            .iter_mut()
            .find(|task| task["id"] == params["id"])
            .ok_or(-32001)?;
        match text(&call["method"]) {
            "GetTask" => {}
            "CancelTask" if task["status"]["state"] == WORKING => {
                task["status"]["state"] = CANCELED.into()
            }
            "CancelTask" => return Err(-32002),
            _ => return Err(-32004),
        }
        Ok(task.clone())
    }
}

fn answer(mut request: Request, state: &Mutex<State>) {
    let with_status = |status: u16| Response::from_string("").with_status_code(status);
    if *request.method() == Method::Get {
        let card = state.lock().unwrap().card.to_string();
        return drop(request.respond(Response::from_string(card)));
    }
    let Ok(call) = serde_json::from_reader::<_, Value>(request.as_reader()) else {
        return;
    };
    let mut state = state.lock().unwrap();
    let fault = (state.random.f64() < state.failing).then(|| state.random.u8(..7));
    state.failures += usize::from(fault.is_some());
    if let Some(status) = fault.and_then(|fault| [401, 429, 503].get(usize::from(fault)).copied()) {
        return drop(request.respond(with_status(status)));
    }
    let mut answer = json!({"jsonrpc": "2.0", "id": call["id"]});
    match state.act(&call) {
        Ok(result) => answer["result"] = result,
        Err(code) => answer["error"] = json!({"code": code, "message": "no"}),
    }
    drop(state);
    // From here on it has acted, and only its answer suffers.
    let (media_type, body) = match call["method"] == "SendStreamingMessage" {
        true => ("text/event-stream", format!("data: {answer}\n\n")),
        false => ("application/json", answer.to_string()),
    };
    let response = Response::from_string(body)
        .with_header(Header::from_bytes("content-type", media_type).unwrap());
    _ = match fault {
        Some(3) => request.respond(with_status(500)),
        Some(4) => request.respond(Response::from_string("{\"result\": {")),
        Some(5) => {
            let mut socket = request.into_writer();
            socket
                .write_all(b"not HTTP\r\n\r\n")
                .and_then(|()| socket.flush())
        }
        Some(_) => {
            thread::sleep(Duration::from_millis(300));
            request.respond(response)
        }
        None => request.respond(response),
    };
}
