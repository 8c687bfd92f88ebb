//! How long each view of the console takes, with 10,000 grants and 100,000 instructions.
//!
//! `cargo bench --bench console [GRANTS]`, with ten instructions for each grant. One executor on disk has
//! them all, and a second takes connections and never answers. A view counts as open once the first
//! one's part is in. The browser's own time is not counted.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use csb_envelope::{Did, Instruction, Level, Scopes};
use csb_node::{Node, Report};
use csb_server::Server;
use csb_server::console::{Console, Executor};
use csb_sig::rules::{Approvers, Budget, Check, Rule};
use csb_sig::{Chain, Constraints, Identity, Order, Policy, SecretKey, Terms};
use serde_json::{Value, json};
use tokio::net::TcpListener;

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

const AGENTS: usize = 50;
const CALLERS: usize = 32;
const RUNS: usize = 9;
const DAY: Duration = Duration::from_secs(86_400);

fn main() -> Fallible<()> {
    let grants = std::env::args().find_map(|word| word.parse().ok());
    let folder = tempfile::tempdir()?;
    let world = World::new(folder.path())?;
    let began = Instant::now();
    let chains = world.fill(grants.unwrap_or(10_000))?;
    println!(
        "{} grants and {} instructions, made in {:.0?}",
        2 * chains.len(),
        20 * chains.len(),
        began.elapsed()
    );

    let stopped = world.agents[AGENTS - 1].did();
    world.origin.suspend(stopped)?;

    let runtime = tokio::runtime::Runtime::new()?;
    let hanging = std::net::TcpListener::bind(any_port())?;
    let page = runtime.block_on(world.serve(hanging.local_addr()?))?;
    let first = page.open("timeline", &json!({}))?.0;
    println!("the first timeline, which waits for the ledger's index: {first:.1?}");

    let (agent, oldest) = (world.agents[0].did(), &chains[0].grants()[0]);
    let grant = json!({"issuer": oldest.issuer(), "id": oldest.id()});
    let query = |query: Value| json!({"query": query, "language": "en"});
    let views = [
        ("status", "status", json!({})),
        ("inbox", "inbox", query(json!({}))),
        ("signed by you", "signed", query(json!({}))),
        (
            "answered work",
            "timeline",
            query(json!({"only": "answered"})),
        ),
        ("timeline", "timeline", json!({})),
        (
            "timeline of one agent",
            "timeline",
            query(json!({"agent": agent})),
        ),
        (
            "timeline of the oldest grant",
            "timeline",
            query(json!({"under": grant})),
        ),
        (
            "timeline of failures",
            "timeline",
            query(json!({"only": "failed"})),
        ),
        (
            "timeline of one agent's refusals",
            "timeline",
            query(json!({"agent": agent, "only": "refused"})),
        ),
        (
            "timeline of open work",
            "timeline",
            query(json!({"only": "open"})),
        ),
        (
            "timeline of yesterday",
            "timeline",
            query(json!({"until": world.origin.now() - DAY})),
        ),
        ("grants", "grants", query(json!({}))),
        (
            "grants of one agent",
            "grants",
            query(json!({"agent": agent})),
        ),
        ("the oldest grant", "grants", query(json!({"named": grant}))),
        (
            "the grants below it",
            "grants",
            query(json!({"below": grant})),
        ),
        ("agents", "principals", json!({})),
        ("stop", "stop", json!({"agent": stopped})),
    ];
    for (name, route, body) in views {
        let runs = (0..RUNS).map(|_| page.open(route, &body));
        let mut runs = runs.collect::<Fallible<Vec<_>>>()?;
        runs.sort_unstable();
        let ((median, bytes), (slowest, _)) = (runs[RUNS / 2], runs[RUNS - 1]);
        println!("{name}: median {median:.0?}, slowest {slowest:.0?}, {bytes} bytes");
    }
    runtime.shutdown_background();
    Ok(())
}

struct World {
    origin: Node,
    executor: Node,
    agents: Vec<Identity>,
}

impl World {
    fn new(folder: &std::path::Path) -> Fallible<Self> {
        let origin = Node::create(folder.join("owner"), "did:csb:acme:origin:owner")?;
        let home = folder.join("shop");
        drop(Node::create(&home, "did:csb:acme:agent:shop")?);
        std::fs::write(home.join("config.toml"), "memory.keep_text = true")?;
        let executor = Node::open(home)?;
        executor.pin(&origin.document()?)?;
        origin.pin(&executor.document()?)?;
        let mut agents = Vec::new();
        for number in 0..AGENTS {
            let did = format!("did:csb:acme:agent:bot-{number}").parse()?;
            let agent = Identity::new(did, SecretKey::generate()?);
            origin.pin(&agent.document())?;
            executor.pin(&agent.document())?;
            agents.push(agent);
        }
        Ok(Self {
            origin,
            executor,
            agents,
        })
    }

    /// Half of the grants are the Origin's. Each is passed on once, and that grant is used 20 times.
    fn fill(&self, grants: usize) -> Fallible<Vec<Chain>> {
        let chains = (0..grants / 2).map(|number| self.chain(number));
        let (chains, sent) = (chains.collect::<Fallible<Vec<_>>>()?, AtomicUsize::new(0));
        let caller = || -> Fallible<()> {
            let numbers = std::iter::repeat_with(|| sent.fetch_add(1, Ordering::Relaxed));
            (numbers.take_while(|number| *number < 10 * grants))
                .try_for_each(|number| self.pay(number, &chains[number % chains.len()]))
        };
        thread::scope(|scope| {
            let callers = Vec::from_iter((0..CALLERS).map(|_| scope.spawn(caller)));
            callers.into_iter().try_for_each(|it| it.join().unwrap())
        })?;
        Ok(chains)
    }

    fn chain(&self, number: usize) -> Fallible<Chain> {
        let [holder, helper] = [number, number + 1].map(|it| &self.agents[it % AGENTS]);
        let terms = |holder: &Identity| -> Fallible<Terms> {
            let terms = Terms::new(holder.did(), Scopes::new(["shop"])?, Level::Execute);
            Ok(terms.with_audience(self.executor.did()))
        };
        let refund = |amount| {
            Rule::new("refund")
                .with_arg("amount", amount)
                .spending("money", "amount")
        };
        let rules = Constraints::new()
            .with_rule(refund(Check::new().min(1).max(500)))
            .with_rule(refund(Check::new().min(1)).with_approval(Approvers::new()))
            .with_budget("money", Budget::new(20_000));
        let root = self
            .origin
            .grant(terms(holder)?.can_delegate().with_constraints(rules))?;
        Ok(root.delegate(
            holder,
            &terms(helper)?,
            &Policy::default(),
            self.origin.now(),
        )?)
    }

    /// One in 997 awaits approval, one in 19 is over budget, one in 23 fails, and the rest complete.
    fn pay(&self, number: usize, chain: &Chain) -> Fallible<()> {
        let amount = match (number % 997, number % 19) {
            (0, _) => 900,
            (_, 0) => 90_000,
            _ => 40,
        };
        let asked =
            Instruction::new(&format!("orders/{number}"), "refund")?.with_arg("amount", amount);
        let order = Order::new(self.executor.did(), Scopes::new(["shop"])?, Level::Execute)
            .with_text("Refund this order, which arrived broken.")
            .with_instruction(asked);
        let holder = chain.last().ok_or("no grant")?.holder();
        let sender = self
            .agents
            .iter()
            .find(|it| it.did() == holder)
            .ok_or("no holder")?;
        let verdict = self
            .executor
            .admit(order.sign(sender, chain, self.executor.now())?);
        assert_eq!(verdict.admitted().is_some(), amount == 40, "{verdict}");
        if let Some(admitted) = verdict.admitted() {
            let report = match number % 23 {
                0 => Report::failed("no such order"),
                _ => Report::completed(),
            };
            self.executor.finish(admitted.id(), report)?;
        }
        Ok(())
    }

    /// Starts the executor's server and the console.
    async fn serve(&self, hanging: SocketAddr) -> Fallible<Page> {
        let listener = TcpListener::bind(any_port()).await?;
        let at = |address, did: Did| {
            Executor::new(&format!("http://{address}")).map(|it| it.with_did(did))
        };
        let executors = [
            at(listener.local_addr()?, self.executor.did().clone())?,
            at(hanging, "did:csb:acme:agent:hanging".parse()?)?,
        ];
        let server = Server::new(self.executor.clone(), Default::default())?;
        tokio::spawn(server.serve(listener, std::future::pending()));
        let console = Console::bind(self.origin.clone(), any_port(), executors).await?;
        let link = console.link();
        let (origin, secret) = link.split_once("/#secret=").ok_or("no secret")?;
        tokio::spawn(console.serve(std::future::pending()));
        Ok(Page {
            origin: origin.into(),
            secret: secret.into(),
            executor: self.executor.did().clone(),
            agent: ureq::Agent::config_builder().proxy(None).build().into(),
        })
    }
}

/// What the page does.
struct Page {
    origin: String,
    secret: String,
    executor: Did,
    agent: ureq::Agent,
}

impl Page {
    /// Asks until the executor's part is in. Returns how long that took, and the answer's length.
    fn open(&self, route: &str, body: &Value) -> Fallible<(Duration, usize)> {
        let began = Instant::now();
        loop {
            let request = (self.agent.post(format!("{}/api/{route}", self.origin)))
                .header("origin", &self.origin)
                .header("authorization", format!("Bearer {}", self.secret));
            let text = request
                .send(body.to_string())?
                .body_mut()
                .read_to_string()?;
            let answer: Value = serde_json::from_str(&text)?;
            let mut gaps = answer["gaps"].as_array().into_iter().flatten();
            if gaps.all(|gap| gap["executor"] != self.executor.as_str()) {
                return Ok((began.elapsed(), text.len()));
            }
            assert!(began.elapsed() < Duration::from_secs(600), "{text}");
            thread::sleep(Duration::from_millis(20));
        }
    }
}

fn any_port() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}
