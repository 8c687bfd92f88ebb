//! An executor served on loopback, its Origin, a sender, and a clock that all of them share.

use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use csb_envelope::{Instruction, InstructionId, Level, Scopes, Timestamp};
use csb_mem::EventKind;
use csb_node::{Config, ManualClock, Node};
use csb_server::{Guard, Server, Upstream, VERDICT_KEY};
use csb_sig::{Chain, Order, Terms};
use csb_store::Query;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::agent::Agent;
use crate::openapi;

pub(crate) struct World {
    pub(crate) url: String,
    pub(crate) clock: ManualClock,
    pub(crate) executor: Node,
    pub(crate) origin: Node,
    pub(crate) sender: Node,
    pub(crate) chain: Chain,
    pub(crate) agent: Agent,
    pub(crate) stop: CancellationToken,
    pub(crate) serving: JoinHandle<std::io::Result<()>>,
    pub(crate) runtime: Runtime,
    /// The agent outlives a server that is killed.
    _agents_runtime: Runtime,
    pub(crate) home: TempDir,
}

impl World {
    pub(crate) fn alone() -> Self {
        Self::with(|server, _, _| server)
    }

    pub(crate) fn proxy() -> Self {
        Self::guarded(|guard| guard)
    }

    pub(crate) fn guarded(set_up: impl FnOnce(Guard) -> Guard) -> Self {
        Self::with(|server, guard, url| {
            server.with_upstream(Upstream::new(url).unwrap(), set_up(guard))
        })
    }

    /// `set_up` gets a guard that takes any scope, and the address of the mock agent.
    pub(crate) fn with(set_up: impl FnOnce(Server, Guard, &str) -> Server) -> Self {
        Self::configured(None, set_up)
    }

    pub(crate) fn configured(
        config: Option<Config>,
        set_up: impl FnOnce(Server, Guard, &str) -> Server,
    ) -> Self {
        let (clock, home) = (
            ManualClock::new(Timestamp::from_secs(1_800_000_000)),
            TempDir::new().unwrap(),
        );
        let builder = || Node::builder().with_clock(clock.clone());
        let executor = config
            .into_iter()
            .fold(builder(), csb_node::Builder::with_config)
            .create(home.path(), "did:csb:home:agent:exec")
            .unwrap();
        let [origin, sender] = ["origin:yilan", "agent:ruolan"].map(|name| {
            let node = builder()
                .in_memory(&format!("did:csb:home:{name}"))
                .unwrap();
            executor.pin(&node.document().unwrap()).unwrap();
            node
        });
        let runtime = Runtime::new().unwrap();
        let agents_runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let agent = agents_runtime.block_on(Agent::start());
        let server = Server::new(executor.clone(), Default::default()).unwrap();
        let guard = Guard::new(executor.clone()).danger_allow_any_scope();
        let server = set_up(server, guard, &agent.url);
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let stop = CancellationToken::new();
        Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            serving: runtime.spawn(server.serve(listener, stop.clone().cancelled_owned())),
            chain: origin.grant(terms(&sender)).unwrap(),
            runtime,
            _agents_runtime: agents_runtime,
            clock,
            executor,
            origin,
            sender,
            agent,
            stop,
            home,
        }
    }

    /// Ends the server as a kill would: nothing under way is finished.
    pub(crate) fn kill(&mut self) {
        std::mem::replace(&mut self.runtime, Runtime::new().unwrap()).shutdown_timeout(PATIENCE);
    }

    /// Starts a guard that takes any scope on a fresh view of the home, and calls that from now on.
    /// A server that is running goes on, as a replica.
    pub(crate) fn start_replica(&mut self) {
        self.start_guard(
            |guard| guard.danger_allow_any_scope(),
            Upstream::new(&self.agent.url).unwrap(),
        );
    }

    pub(crate) fn start_guard(&mut self, set_up: impl FnOnce(Guard) -> Guard, upstream: Upstream) {
        let node = Node::builder()
            .with_clock(self.clock.clone())
            .open(self.home.path())
            .unwrap();
        let server = Server::new(node.clone(), Default::default()).unwrap();
        let server = server.with_upstream(upstream, set_up(Guard::new(node)));
        let listener = self
            .runtime
            .block_on(TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        self.url = format!("http://{}", listener.local_addr().unwrap());
        self.serving = self
            .runtime
            .spawn(server.serve(listener, self.stop.clone().cancelled_owned()));
    }

    /// Starts a guard in front of a socket that the test answers by hand, or never.
    pub(crate) fn guard_a_socket(
        &mut self,
        set_up: impl FnOnce(Guard) -> Guard,
    ) -> std::net::TcpListener {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let upstream = Upstream::new(&format!("http://{}/", socket.local_addr().unwrap())).unwrap();
        let card = self
            .agent
            .url
            .replace("/rpc", "/.well-known/agent-card.json");
        self.start_guard(set_up, upstream.with_card(&card).unwrap());
        socket
    }

    pub(crate) fn restart(&mut self) {
        self.kill();
        self.start_replica();
    }

    /// Another principal, `did:csb:<name>`, whom the executor has pinned.
    pub(crate) fn meet(&self, name: &str) -> Node {
        let builder = Node::builder().with_clock(self.clock.clone());
        let node = builder.in_memory(&format!("did:csb:{name}")).unwrap();
        self.executor.pin(&node.document().unwrap()).unwrap();
        node
    }

    pub(crate) fn order(&self, text: &str) -> Order {
        Order::new(self.executor.did(), docs(), Level::Execute).with_text(text)
    }

    pub(crate) fn sign(&self, order: Order) -> Value {
        json!(self.sender.instruct(&self.chain, order).unwrap().envelope())
    }

    /// Signs as `holder`, under a new grant from the Origin.
    pub(crate) fn sign_as(&self, holder: &Node, order: Order) -> Value {
        let chain = self.origin.grant(terms(holder)).unwrap();
        json!(holder.instruct(&chain, order).unwrap().envelope())
    }

    /// Has another Origin's `stop` admitted, and gives a `continue` that must then wait.
    pub(crate) fn contested(&self) -> Value {
        let order = |action| {
            self.order(action)
                .with_instruction(Instruction::new("deploy", action).unwrap())
        };
        let other = self.meet("home:origin:other");
        let rival = self.meet("home:agent:rival");
        let stop = rival.instruct(&other.grant(terms(&rival)).unwrap(), order("stop"));
        assert!(self.executor.admit(stop.unwrap()).admitted().is_some());
        self.sign(order("continue"))
    }

    pub(crate) fn revoke(&self) {
        let statement = self.origin.revoke(&self.chain).unwrap();
        assert_eq!(self.post("/v1/import", None, statement).0, 200);
    }

    pub(crate) fn bearer(&self, caller: &Node) -> String {
        let token = caller.bearer_token(self.executor.did(), Duration::from_secs(3600));
        format!("Bearer {}", token.unwrap())
    }

    pub(crate) fn get(&self, path: &str, caller: Option<&Node>) -> (u16, Value) {
        let bearer = caller.map(|caller| ("authorization", self.bearer(caller)));
        let answer = read(self.request("GET", path, bearer.as_slice(), ""));
        openapi::check("get", path, answer)
    }

    pub(crate) fn post(
        &self,
        path: &str,
        caller: Option<&Node>,
        body: impl ToString,
    ) -> (u16, Value) {
        let bearer = caller.map(|caller| ("authorization", self.bearer(caller)));
        let answer = read(self.request("POST", path, bearer.as_slice(), &body.to_string()));
        openapi::check("post", path, answer)
    }

    /// The answer to a JSON-RPC call.
    pub(crate) fn call(&self, call: &Value) -> Value {
        self.post("/", None, call).1
    }

    /// The answer to `order`, from a caller who does not wait for its task to end.
    pub(crate) fn begin(&self, order: Order) -> Value {
        self.call(&at_once(self.sign(order)))
    }

    /// The answer to the call `method` about `task`, from `caller`.
    pub(crate) fn about(&self, method: &str, task: &str, caller: &Node) -> Value {
        self.call_as(caller, &rpc(method, json!({"id": task})))
    }

    pub(crate) fn call_as(&self, caller: &Node, call: &Value) -> Value {
        read(self.request(
            "POST",
            "/",
            &[("csb-authorization", self.bearer(caller))],
            &call.to_string(),
        ))
        .1
    }

    /// The events that answer a JSON-RPC call of the sender's, as they come.
    pub(crate) fn stream(&self, call: &Value) -> impl Iterator<Item = Value> + use<> {
        self.lines(call)
            .filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok())
    }

    pub(crate) fn lines(&self, call: &Value) -> impl Iterator<Item = String> + use<> {
        let token = [("csb-authorization", self.bearer(&self.sender))];
        let response = self.request("POST", "/", &token, &call.to_string());
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        assert_eq!(response.headers()["x-accel-buffering"], "no");
        BufReader::new(response.into_body().into_reader())
            .lines()
            .map(Result::unwrap)
    }

    /// The id of the sender's instruction `jti`.
    pub(crate) fn id(&self, jti: &str) -> InstructionId {
        InstructionId::new(self.sender.did(), jti)
    }

    /// Has the Origin decide the open conflict.
    pub(crate) fn decide(&self, for_newcomer: bool) {
        let conflict = &self.executor.conflicts().unwrap()[0];
        let side = if for_newcomer {
            conflict.newcomer()
        } else {
            conflict.incumbents().next().unwrap()
        };
        let decision = self
            .origin
            .decide(self.executor.did(), conflict.id(), side.id());
        assert_eq!(self.post("/v1/import", None, decision.unwrap()).0, 200);
    }

    pub(crate) fn request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, String)],
        body: &str,
    ) -> Response {
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_global(Some(PATIENCE));
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, value)
        });
        let client = config.build().new_agent();
        match method {
            "GET" => client.run(request.body(()).unwrap()),
            _ => client.run(request.body(body).unwrap()),
        }
        .unwrap()
    }

    /// The kinds of the ledger's records about instructions, in order.
    pub(crate) fn story(&self) -> Vec<EventKind> {
        let recall = self.executor.recall(self.executor.did()).unwrap();
        let steps = recall
            .steps(&Query::new().oldest_first().limit(1000))
            .unwrap()
            .items;
        let events = steps.into_iter().map(|step| step.event);
        events
            .filter(|event| event.instruction_id.is_some())
            .map(|event| event.kind)
            .collect()
    }
}

pub(crate) type Response = ureq::http::Response<ureq::Body>;

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) fn read(response: Response) -> (u16, Value) {
    let status = response.status().as_u16();
    let text = response.into_body().read_to_string().unwrap();
    (status, serde_json::from_str(&text).unwrap_or(text.into()))
}

pub(crate) fn docs() -> Scopes {
    Scopes::new(["docs"]).unwrap()
}

pub(crate) fn terms(holder: &Node) -> Terms {
    Terms::new(holder.did(), docs(), Level::Execute)
}

/// The verdict in an A2A 1.0 task that the guard made.
pub(crate) fn verdict(answer: &Value) -> &Value {
    &answer["result"]["task"]["metadata"][VERDICT_KEY]
}

/// `call`, from a caller who does not wait for its task to end.
pub(crate) fn at_once(mut call: Value) -> Value {
    call["params"]["configuration"] = json!({"returnImmediately": true});
    call
}

/// The state of the task in an A2A 1.0 answer or event, without its prefix.
pub(crate) fn state(answer: &Value) -> &str {
    let result = &answer["result"];
    let item = ["task", "statusUpdate"]
        .into_iter()
        .find_map(|name| result.get(name))
        .unwrap_or(result);
    item["status"]["state"]
        .as_str()
        .unwrap_or_else(|| panic!("{answer}"))
        .trim_start_matches("TASK_STATE_")
}

pub(crate) fn rpc(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})
}

/// Waits for the server's own threads to make `condition` true.
#[track_caller]
pub(crate) fn until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}
