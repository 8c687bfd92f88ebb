//! Two replicas of a guard are killed at random while grants are revoked, in front of an agent that
//! fails at random.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use csb::{Carrier, InstructionId, Level, Node, Order, Scopes, Terms};
use serde_json::{Value, json};

use crate::agent::{Agent, CANCELED, COMPLETED, WORKING, instruction_of};
use crate::guarding::{guard_line, until};
use crate::serving::Served;
use crate::world::{Home, World, text};

const CLIENTS: u64 = 6;

struct Run {
    origin: Node,
    sender: Node,
    executor: Node,
    replicas: [Mutex<Arc<Served>>; 2],
    is_over: AtomicBool,
}

impl Run {
    /// `None` unless a whole answer comes.
    fn post(&self, path: &str, body: &str, random: &mut fastrand::Rng) -> Option<(u16, Value)> {
        let replica = self.replicas[random.usize(..2)].lock().unwrap().clone();
        replica.try_call(
            &format!("POST {path}"),
            &format!("content-length: {}", body.len()),
            body,
        )
    }

    /// Sends instructions, each under its own grant, and revokes most. Gives whether each was revoked.
    fn client(&self, seed: u64) -> Vec<(InstructionId, bool)> {
        let (mut random, mut sent) = (fastrand::Rng::with_seed(seed), Vec::new());
        let docs = Scopes::new(["docs"]).unwrap();
        while !self.is_over.load(Ordering::Relaxed) {
            let terms = Terms::new(self.sender.did(), docs.clone(), Level::Execute);
            let (chain, jti) = (
                self.origin.grant(terms).unwrap(),
                format!("{seed}-{}", sent.len()),
            );
            let (is_quick, is_revoked, manner) =
                (random.u8(..5) == 0, random.u8(..8) > 0, random.u8(..3));
            let order = Order::new(self.executor.did(), docs.clone(), Level::Execute)
                .with_text(if is_quick { "quick" } else { "slow" })
                .with_carrier(if manner == 0 {
                    Carrier::A2a10Stream
                } else {
                    Carrier::A2a10
                })
                .with_jti(&jti);
            let mut revoker = random.fork();
            thread::scope(|scope| {
                if is_revoked {
                    scope.spawn(|| {
                        thread::sleep(Duration::from_millis(revoker.u64(..400)));
                        let revocation = self.origin.revoke(&chain).unwrap();
                        until(|| {
                            self.post("/v1/import", revocation.as_str(), &mut revoker)
                                .is_some_and(|it| it.0 == 200)
                        });
                    });
                }
                // It retries whatever the answer, and blocks only where a revocation will end that.
                for _ in 0..3 {
                    let mut call = json!(
                        self.sender
                            .instruct(&chain, order.clone())
                            .unwrap()
                            .envelope()
                    );
                    call["params"]["configuration"] =
                        json!({"returnImmediately": manner == 1 || !is_revoked});
                    self.post("/", &call.to_string(), &mut random);
                }
            });
            sent.push((InstructionId::new(self.sender.did(), &jti), is_revoked));
        }
        sent
    }
}

/// Kills a guard `kills` times, on a home that is first given to `prepare`. `CSB_TEST_GUARD_KILLS`
/// and `CSB_TEST_SEED` make a longer run, or another.
pub(crate) fn check(kills: u64, prepare: impl FnOnce(&Home)) {
    let setting = |name, usual| std::env::var(name).map_or(usual, |value| value.parse().unwrap());
    let (kills, seed) = (
        setting("CSB_TEST_GUARD_KILLS", kills),
        setting("CSB_TEST_SEED", 1),
    );
    let (world, agent) = (World::new(), Agent::start(seed));
    let home = world.home("home:agent:exec");
    drop(Node::create(&home.path, &home.did).unwrap());
    home.write("config.toml", "tokens.clock_tolerance = '10m'");
    prepare(&home);
    let executor = Node::open(&home.path).unwrap();
    let [origin, sender] = ["origin:o", "agent:a"].map(|name| {
        let node = Node::in_memory(&format!("did:csb:home:{name}")).unwrap();
        executor.pin(&node.document().unwrap()).unwrap();
        node
    });
    let start = || Arc::new(Served::of(home.command(&guard_line(&agent))));
    let run = &Run {
        origin,
        sender,
        executor,
        replicas: [start(), start()].map(Mutex::new),
        is_over: false.into(),
    };
    agent.state().failing = 0.3;

    let sent: HashMap<String, bool> = thread::scope(|scope| {
        let clients = Vec::from_iter(
            (0..CLIENTS).map(|n| scope.spawn(move || run.client(seed * CLIENTS + n))),
        );
        let mut random = fastrand::Rng::with_seed(!seed);
        for _ in 0..kills {
            thread::sleep(Duration::from_millis(random.u64(..250)));
            let victims = &run.replicas[[0..1, 1..2, 0..2][random.usize(..3)].clone()];
            victims
                .iter()
                .for_each(|replica| replica.lock().unwrap().kill());
            victims
                .iter()
                .for_each(|replica| *replica.lock().unwrap() = start());
        }
        run.is_over.store(true, Ordering::Relaxed);
        let sent = clients
            .into_iter()
            .flat_map(|client| client.join().unwrap());
        sent.map(|(id, is_revoked)| (id.to_string(), is_revoked))
            .collect()
    });

    // The record never says that a task has stopped before it has, and in the end says so of each.
    let status = |task: &Value| {
        let result = run
            .executor
            .result(instruction_of(task).parse().unwrap())
            .unwrap();
        text(&result.claims()["status"]).to_owned()
    };
    let mut left = agent.state().tasks.clone();
    let deadline = Instant::now() + Duration::from_secs(80);
    until(|| {
        assert!(
            Instant::now() < deadline,
            "{}\n{}",
            json!(left),
            home.run("jobs").out
        );
        left.retain(|task| {
            let status = status(task);
            let state = agent
                .state()
                .tasks
                .iter()
                .find(|it| it["id"] == task["id"])
                .unwrap()["status"]["state"]
                .clone();
            assert!(
                state != WORKING || ["admitted", "stop_unconfirmed"].contains(&status.as_str()),
                "{status}: {task}"
            );
            sent[instruction_of(task)]
                && (state == WORKING || (state == CANCELED && status != "stopped"))
        });
        left.is_empty()
    });

    let (state, mut run_once) = (agent.state(), HashSet::new());
    for task in &state.tasks {
        let id = instruction_of(task);
        assert!(run_once.insert(id), "{id} ran twice");
        let is_as_ordered = task["status"]["state"] == if sent[id] { CANCELED } else { WORKING };
        assert!(
            is_as_ordered || task["status"]["state"] == COMPLETED,
            "{task}"
        );
    }
    let canceled = state
        .tasks
        .iter()
        .filter(|task| task["status"]["state"] == CANCELED)
        .count();
    println!(
        "{kills} kills, {} instructions, {} tasks, {canceled} cancelled, {} failures of the agent",
        sent.len(),
        state.tasks.len(),
        state.failures
    );
    assert!(canceled > 0);
    home.run("audit verify").ok();
}
