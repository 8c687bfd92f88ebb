//! One domain, its servers, and a console.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use csb_envelope::{Instruction, Level, Scopes, Timestamp};
use csb_node::{ManualClock, Node, Verdict};
use csb_server::Api;
use csb_server::console::{Console, Executor};
use csb_sig::{Chain, Order, Terms};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub(crate) struct World {
    pub(crate) runtime: Runtime,
    pub(crate) clock: ManualClock,
    pub(crate) origin: Node,
    pub(crate) ruolan: Node,
    pub(crate) mingde: Node,
}

impl World {
    pub(crate) fn new() -> Self {
        let clock = ManualClock::new(Timestamp::from_secs(1_800_000_000));
        let [origin, ruolan, mingde] = ["origin:yilan", "agent:ruolan", "agent:mingde"]
            .map(|name| node(&clock, &format!("home:{name}")));
        pin(&origin, &[&ruolan]);
        Self {
            runtime: Runtime::new().unwrap(),
            clock,
            origin,
            ruolan,
            mingde,
        }
    }

    /// `name` follows `did:csb:`.
    pub(crate) fn node(&self, name: &str) -> Node {
        node(&self.clock, name)
    }

    /// An executor's real API, until its answers are [forged](Served::forge).
    pub(crate) fn serve(&self, id: &str) -> Served {
        let node = self.node(&format!("home:agent:{id}"));
        pin(&node, &[&self.origin, &self.ruolan, &self.mingde]);
        let script = Arc::new(Mutex::new(Script::default()));
        let shared = script.clone();
        let play = move |request: Request, next: Next| {
            let mut script = shared.lock().unwrap();
            script.calls += 1;
            let token = request
                .headers()
                .get("authorization")
                .map(|value| value.to_str().unwrap().replace("Bearer ", ""));
            script.tokens.extend(token);
            let forged = script.forged.clone();
            async move {
                match forged {
                    Some(answer) => {
                        // Closing with the body unread could reset the connection.
                        _ = axum::body::to_bytes(request.into_body(), usize::MAX).await;
                        answer.into_response()
                    }
                    None => next.run(request).await,
                }
            }
        };
        let card = json!({"capabilities": {"extensions": [{"uri": csb_envelope::EXTENSION_URI, "params": {"executor": node.did()}}]}});
        let router: Router = Api::new(node.clone()).router().route(
            "/.well-known/agent-card.json",
            axum::routing::get(axum::Json(card)),
        );
        let listener = self
            .runtime
            .block_on(tokio::net::TcpListener::bind(any_port()))
            .unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        self.runtime
            .spawn(async { axum::serve(listener, router.layer(from_fn(play))).await });
        Served { node, url, script }
    }

    pub(crate) fn console(&self, executors: impl IntoIterator<Item = Executor>) -> Page {
        let console = self
            .runtime
            .block_on(Console::bind(self.origin.clone(), any_port(), executors))
            .unwrap();
        let page = Page::of(&console);
        self.runtime.spawn(console.serve(std::future::pending()));
        page
    }

    pub(crate) fn grant(&self, holder: &Node, scope: &str) -> Chain {
        self.origin
            .grant(terms(holder, scope).can_delegate())
            .unwrap()
    }

    /// Has two agents meet in a boundary conflict, and returns the decision for the newcomer.
    pub(crate) fn clash(&self, executor: &Node) -> Value {
        submit(
            &self.ruolan,
            &self.grant(&self.ruolan, "release"),
            executor,
            "continue",
        );
        submit(
            &self.mingde,
            &self.grant(&self.mingde, "incidents"),
            executor,
            "stop",
        );
        let conflict = executor.conflicts().unwrap().pop().unwrap();
        json!({"executor": executor.did(), "conflict": conflict.id(), "side": conflict.newcomer().id()})
    }
}

pub(crate) struct Served {
    pub(crate) node: Node,
    pub(crate) url: String,
    pub(crate) script: Arc<Mutex<Script>>,
}

#[derive(Default)]
pub(crate) struct Script {
    pub(crate) calls: usize,
    pub(crate) tokens: Vec<String>,
    pub(crate) forged: Option<(StatusCode, HeaderMap, String)>,
}

impl Served {
    pub(crate) fn unnamed(&self) -> Executor {
        Executor::new(&self.url).unwrap()
    }

    pub(crate) fn named(&self) -> Executor {
        self.unnamed().with_did(self.node.did().clone())
    }

    /// Gives this answer to every request.
    pub(crate) fn forge(&self, status: u16, body: impl ToString) {
        self.script.lock().unwrap().forged = Some((
            status.try_into().unwrap(),
            HeaderMap::new(),
            body.to_string(),
        ));
    }

    pub(crate) fn recover(&self) {
        self.script.lock().unwrap().forged = None;
    }
}

/// What the page does.
pub(crate) struct Page {
    pub(crate) origin: String,
    pub(crate) secret: String,
    pub(crate) agent: ureq::Agent,
}

impl Page {
    pub(crate) fn of(console: &Console) -> Self {
        let link = console.link();
        let (origin, secret) = link.split_once("/#secret=").unwrap();
        Self {
            origin: origin.into(),
            secret: secret.into(),
            agent: agent(),
        }
    }

    pub(crate) fn post(&self, route: &str, body: &Value) -> Result<(u16, Value), ureq::Error> {
        let request = self
            .agent
            .post(format!("{}/api/{route}", self.origin))
            .header("origin", &self.origin);
        request
            .header("authorization", format!("Bearer {}", self.secret))
            .send(body.to_string())
            .map(answer)
    }

    pub(crate) fn call(&self, route: &str, body: Value) -> Value {
        let (status, answer) = self.post(route, &body).unwrap();
        assert_eq!(status, 200, "{answer}");
        answer
    }

    /// The reason why a call is refused.
    pub(crate) fn refused(&self, route: &str, body: Value) -> String {
        let (status, answer) = self.post(route, &body).unwrap();
        assert!((400..500).contains(&status), "{status} {answer}");
        answer["error"]["reason"].as_str().unwrap().into()
    }

    /// Refreshes until the view is as `wanted`. One round is enough unless the machine is busy.
    pub(crate) fn view_when(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        let mut view = Value::Null;
        for _ in 0..15 {
            self.call("refresh", json!({}));
            view = self.call("view", json!({}));
            if wanted(&view) {
                return view;
            }
        }
        panic!("the view stays {view:#}");
    }

    /// The view, once each executor has been heard from.
    pub(crate) fn view(&self) -> Value {
        let is_heard = |seat: &Value| {
            seat["is_read"] == true || !seat["problem"].is_null() || !seat["claimed"].is_null()
        };
        self.view_when(|view| view["executors"].as_array().unwrap().iter().all(is_heard))
    }
}

pub(crate) fn agent() -> ureq::Agent {
    ureq::Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None)
        .build()
        .into()
}

pub(crate) fn answer(mut response: ureq::http::Response<ureq::Body>) -> (u16, Value) {
    let text = response.body_mut().read_to_string().unwrap();
    (
        response.status().as_u16(),
        serde_json::from_str(&text).unwrap_or_default(),
    )
}

pub(crate) fn any_port() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

fn node(clock: &ManualClock, name: &str) -> Node {
    Node::builder()
        .with_clock(clock.clone())
        .in_memory(&format!("did:csb:{name}"))
        .unwrap()
}

pub(crate) fn pin(node: &Node, others: &[&Node]) {
    for other in others {
        node.pin(&other.document().unwrap()).unwrap();
    }
}

pub(crate) fn terms(holder: &Node, scope: &str) -> Terms {
    Terms::new(holder.did(), Scopes::new([scope]).unwrap(), Level::Execute)
}

pub(crate) fn instruct(sender: &Node, chain: &Chain, executor: &Node, action: &str) -> Verdict {
    let order = Order::new(
        executor.did(),
        chain.last().unwrap().scopes().clone(),
        Level::Execute,
    );
    let order = order
        .with_text("Please")
        .with_instruction(Instruction::new("rollout", action).unwrap());
    executor.admit(sender.instruct(chain, order).unwrap())
}

/// How the page names the last grant of `chain`.
pub(crate) fn reference(chain: &Chain) -> Value {
    let grant = chain.last().unwrap();
    json!({"issuer": grant.issuer(), "id": grant.id()})
}

/// What `pointer` finds in each item of `list`.
pub(crate) fn each(list: &Value, pointer: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

/// Like [`instruct`], for an instruction that must not be refused.
pub(crate) fn submit(sender: &Node, chain: &Chain, executor: &Node, action: &str) {
    assert_eq!(instruct(sender, chain, executor, action).refusal(), None);
}
