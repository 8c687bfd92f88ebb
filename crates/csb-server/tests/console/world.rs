//! One domain, its servers, and a console.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use csb_envelope::{Instruction, InstructionId, Level, Scopes, Timestamp};
use csb_node::{ManualClock, Node, Verdict};
use csb_server::Api;
use csb_server::console::{Console, Executor};
use csb_sig::rules::{Approvers, Budget, Check, Rule};
use csb_sig::{Chain, Constraints, Order, Terms};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tower::ServiceExt;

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
        self.serve_with(id, "")
    }

    /// The same under `config`.
    pub(crate) fn serve_with(&self, id: &str, config: &str) -> Served {
        let builder = Node::builder()
            .with_clock(self.clock.clone())
            .with_config(config.parse().unwrap());
        let node = builder
            .in_memory(&format!("did:csb:home:agent:{id}"))
            .unwrap();
        pin(&node, &[&self.origin, &self.ruolan, &self.mingde]);
        pin(&self.origin, &[&node]);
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
            let (forged, hangs, stand_in) =
                (script.forged.clone(), script.hangs, script.stand_in.clone());
            async move {
                if hangs {
                    std::future::pending::<()>().await;
                }
                if let Some(node) = stand_in {
                    return Api::new(node).router().oneshot(request).await.unwrap();
                }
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
        self.open(console)
    }

    /// Serves `console` until the page is dropped.
    pub(crate) fn open(&self, console: Console) -> Page {
        let (mut page, (running, dropped)) = (Page::of(&console), tokio::sync::oneshot::channel());
        self.runtime
            .spawn(console.serve(async { _ = dropped.await }));
        page.running = Some(running);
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
        json!({"act": "decide", "executor": executor.did(), "conflict": conflict.id(), "side": conflict.newcomer().id()})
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
    pub(crate) hangs: bool,
    /// The node that answers in its place.
    pub(crate) stand_in: Option<Node>,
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
    running: Option<tokio::sync::oneshot::Sender<()>>,
}

impl Page {
    pub(crate) fn of(console: &Console) -> Self {
        let link = console.link();
        let (origin, secret) = link.split_once("/#secret=").unwrap();
        Self {
            secret: secret.into(),
            ..Self::at(origin)
        }
    }

    /// A page with no secret.
    pub(crate) fn at(origin: &str) -> Self {
        Self {
            origin: origin.into(),
            secret: String::new(),
            agent: agent(),
            running: None,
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

    /// Asks again, as the page does, until the answer is as `wanted`.
    #[track_caller]
    pub(crate) fn until(&self, route: &str, body: Value, wanted: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            let answer = self.call(route, body.clone());
            if wanted(&answer) {
                return answer;
            }
            assert!(Instant::now() < deadline, "{route} stays {answer:#}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// The answer, once no executor's part of it is on its way.
    #[track_caller]
    pub(crate) fn read(&self, route: &str, mut body: Value) -> Value {
        body["language"] = body.get("language").cloned().unwrap_or("en".into());
        let is_heard = |gap: &Value| !gap["problem"].is_null();
        self.until(route, body, |answer| {
            answer["gaps"].as_array().unwrap().iter().all(is_heard)
        })
    }

    /// The inbox, once it has so many cards.
    #[track_caller]
    pub(crate) fn cards(&self, count: usize) -> Value {
        let is_so =
            |inbox: &Value| inbox["total"] == count && (count > 0 || inbox["gaps"] == json!([]));
        self.until("inbox", json!({"language": "en"}), is_so)["cards"].take()
    }

    /// Every item of a list, page by page.
    pub(crate) fn all(&self, route: &str, query: Value) -> Vec<Value> {
        let (mut items, mut cursor) = (Vec::new(), Value::Null);
        loop {
            let mut page = self.read(route, json!({"query": query, "cursor": cursor}));
            items.append(page["items"].as_array_mut().unwrap());
            cursor = page["next"].take();
            if cursor.is_null() {
                return items;
            }
        }
    }

    /// Signs `act`, and gives the statement's hash.
    pub(crate) fn sign(&self, act: Value) -> Value {
        self.call("sign", act)["id"].take()
    }

    pub(crate) fn revoke(&self, chain: &Chain) -> Value {
        self.sign(json!({"act": "revoke", "grant": reference(chain)}))
    }

    /// The statement `id`, once what `pointer` finds in each of its arrivals is `wanted`.
    #[track_caller]
    pub(crate) fn arrivals(&self, id: &Value, pointer: &str, wanted: Value) -> Value {
        let is_so = |page: &Value| each(&page["items"][0]["arrivals"], pointer) == wanted;
        self.until("signed", json!({"id": id}), is_so)["items"][0].take()
    }
}

/// Waits for the console's own threads to make `condition` true.
#[track_caller]
pub(crate) fn until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A form that is filled in for `holder`, and no further.
pub(crate) fn draft(holder: &Node) -> Value {
    json!({
        "id": "5f0c7f0e-9f0b-4a51-8a55-0d5e3c7d1a10", "language": "en", "holder": holder.did(),
        "scopes": "docs", "level": "execute", "lasts": "1", "unit": 3600,
    })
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
        .into_iter()
        .flatten()
        .map(|item| item.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

/// Like [`instruct`], for an instruction that must not be refused.
pub(crate) fn submit(sender: &Node, chain: &Chain, executor: &Node, action: &str) {
    assert_eq!(instruct(sender, chain, executor, action).refusal(), None);
}

/// An order to `executor` for the scopes of `chain`.
pub(crate) fn order(chain: &Chain, executor: &Node, asked: Instruction) -> Order {
    let scopes = chain.last().unwrap().scopes().clone();
    Order::new(executor.did(), scopes, Level::Execute).with_instruction(asked)
}

pub(crate) fn send(sender: &Node, chain: &Chain, executor: &Node, order: Order) -> Verdict {
    executor.admit(sender.instruct(chain, order).unwrap())
}

impl World {
    /// Lets ruolan pay up to 500 at `executor`, and more with the Origin's approval, out of 2,000.
    pub(crate) fn grant_payments(&self, executor: &Node) -> Chain {
        let pay = |amount| {
            Rule::new("pay")
                .with_arg("amount", amount)
                .spending("money", "amount")
        };
        let rules = Constraints::new()
            .with_rule(pay(Check::new().min(1).max(500)))
            .with_rule(pay(Check::new().min(1)).with_approval(Approvers::new()))
            .with_budget("money", Budget::new(2000));
        let terms = terms(&self.ruolan, "bank")
            .with_audience(executor.did())
            .can_delegate();
        self.origin.grant(terms.with_constraints(rules)).unwrap()
    }
}

pub(crate) fn pay(sender: &Node, chain: &Chain, executor: &Node, amount: u32) -> InstructionId {
    let asked = Instruction::new("bank", "pay")
        .unwrap()
        .with_arg("amount", amount);
    let order = order(chain, executor, asked).with_text(format!("Invoice {amount}"));
    send(sender, chain, executor, order)
        .instruction_id()
        .unwrap()
}
