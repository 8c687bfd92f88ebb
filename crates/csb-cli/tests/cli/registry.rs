//! `csb serve --registry`, and the commands of those who follow it.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::agent::{Agent, CANCELED};
use crate::guarding::{guard_line, until};
use crate::serving::Served;
use crate::world::{Home, World, items, outcome, text};

pub(crate) struct Domain {
    pub(crate) world: World,
    pub(crate) origin: Home,
    pub(crate) registry: Home,
}

impl Domain {
    /// An Origin, and a registry that it has endorsed, which is not served yet.
    pub(crate) fn new() -> Self {
        let world = World::new();
        let (origin, registry) = (
            world.init("home:origin:yilan"),
            world.init("home:agent:registry"),
        );
        registry.pin(&origin);
        origin.feed("endorse -", registry.run("did").ok()).ok();
        Self {
            world,
            origin,
            registry,
        }
    }

    fn serve_at(&self, address: &str) -> Served {
        Served::of(
            self.registry
                .command(&format!("serve --registry --listen {address}")),
        )
    }

    /// The registry, and the arguments of `csb follow` for it. The Origin follows it.
    fn served() -> (Self, Served, String) {
        let domain = Self::new();
        // An address of its own, so that no other test takes the port while the registry is down.
        let own = if cfg!(target_os = "linux") {
            fastrand::u8(2..)
        } else {
            1
        };
        let served = domain.serve_at(&format!("127.0.0.{own}:0"));
        let url = format!("http://{}", served.address);
        domain.origin.run(&format!("follow {url}")).ok();
        (domain, served, url)
    }

    /// An agent that the Origin has endorsed.
    pub(crate) fn agent(&self, id: &str) -> Home {
        let agent = self.world.init(&format!("home:agent:{id}"));
        self.origin
            .feed("endorse -", agent.run("did").ok())
            .warns("the registry has it");
        agent
    }

    pub(crate) fn follower(&self, id: &str, arguments: &str) -> Home {
        let agent = self.agent(id);
        agent.pin(&self.origin);
        agent.run(&format!("follow {arguments}")).ok();
        agent
    }
}

/// Sends `guard` a task that goes on working, and gives the verdict's code or status.
fn ask(guard: &Served, (holder, chain): (&Home, &str), executor: &Home) -> String {
    let line = format!("instruct {} slow --scope docs --chain -", executor.did);
    let mut call: Value = serde_json::from_str(&holder.feed(&line, chain).ok()).unwrap();
    call["params"]["configuration"] = json!({"returnImmediately": true});
    let answer = guard.call("POST /", "", &call.to_string()).1.to_string();
    let known = [
        "revoked",
        "no word from its domain's registry",
        "not yet caught up",
        "admitted",
    ];
    known
        .into_iter()
        .find(|it| answer.contains(it))
        .map_or(answer, Into::into)
}

#[test]
fn a_guard_runs_nothing_that_was_revoked_while_it_was_down_and_a_suspension_cancels_its_work() {
    let ((domain, served, url), agent) = (Domain::served(), Agent::start(0));
    let (holder, executor) = (domain.agent("planner"), domain.follower("writer", &url));
    let [first, second] = [(); 2].map(|()| domain.origin.grant(&holder, ""));
    domain
        .origin
        .feed("revoke --chain -", &first)
        .warns("the registry has it");

    let guard = Served::of(executor.command(&guard_line(&agent)));
    assert_eq!(ask(&guard, (&holder, &first), &executor), "revoked");
    assert_eq!(ask(&guard, (&holder, &second), &executor), "admitted");
    let suspension = domain.origin.run(&format!("suspend {}", holder.did)).ok();
    until(|| agent.state().tasks[0]["status"]["state"] == CANCELED);
    until(|| domain.origin.feed("registry where -", &suspension).status == Some(0));
    assert_eq!(ask(&guard, (&holder, &second), &executor), "revoked");
    assert_eq!(
        executor.json("suspend")["suspensions"][0]["subject"],
        holder.did
    );

    // It is resumed while both are down, and the guard comes back first.
    guard.kill();
    served.kill();
    domain
        .origin
        .run(&format!("resume {}", holder.did))
        .warns("kept for `csb sync`");
    let guard = Served::of(executor.command(&guard_line(&agent)));
    assert_eq!(
        ask(&guard, (&holder, &second), &executor),
        "not yet caught up"
    );
    let _served = domain.serve_at(&served.address);
    assert_eq!(domain.origin.json("sync")["published"], 1);
    until(|| ask(&guard, (&holder, &second), &executor) == "admitted");
    assert_eq!(agent.state().tasks.len(), 2);
}

#[test]
fn a_guard_stays_in_touch_by_itself_and_fails_closed_when_its_registry_is_gone() {
    let ((domain, served, url), agent) = (Domain::served(), Agent::start(0));
    let (holder, executor) = (domain.agent("planner"), domain.follower("writer", &url));
    executor.write(
        "config.toml",
        "tokens.clock_tolerance = '10m'\nregistry.max_silence = '2s'",
    );
    let (guard, chain) = (
        Served::of(executor.command(&guard_line(&agent))),
        domain.origin.grant(&holder, ""),
    );
    let last_asked = || {
        domain.registry.json("registry")["followers"][0]["asked_at"]
            .as_u64()
            .unwrap()
    };
    let first = last_asked();
    until(|| last_asked() > first + 2000);
    until(|| ask(&guard, (&holder, &chain), &executor) == "admitted");

    served.kill();
    until(|| ask(&guard, (&holder, &chain), &executor) == "no word from its domain's registry");
    let verdict = executor.admit(holder.instruct(&executor, &chain, ""));
    assert_eq!(outcome(&verdict), "unavailable");
    let status = executor.run("registry");
    assert!(
        status.status == Some(2) && status.out.contains("cannot reach the registry"),
        "{status:?}"
    );
}

#[test]
fn a_command_syncs_before_its_verdict_and_goes_on_by_the_last_word_if_it_cannot() {
    let (domain, served, url) = Domain::served();
    let (holder, executor) = (domain.agent("planner"), domain.follower("writer", &url));
    let [first, second] = [(); 2].map(|()| domain.origin.grant(&holder, ""));
    let running = executor.admit(holder.instruct(&executor, &first, ""));
    domain.origin.feed("revoke --chain -", &first).ok();
    assert_eq!(outcome(&executor.recheck(&running)), "revoked");

    served.kill();
    let verdict = executor.admit(holder.instruct(&executor, &second, ""));
    assert!(
        outcome(&verdict) == "admitted" && text(&verdict["warnings"][0]).contains("could not sync")
    );
    let revocation = domain
        .origin
        .feed("--json revoke --chain -", &second)
        .json(0);
    assert!(text(&revocation["warnings"][0]).contains("could not publish"));
    domain
        .origin
        .run("sync")
        .fails(2, "cannot reach the registry");

    // Any process of the Origin's that runs on sends what was kept.
    let (_served, _dispatcher) = (
        domain.serve_at(&served.address),
        Served::start(&domain.origin),
    );
    until(|| outcome(&executor.recheck(&verdict)) == "revoked");
}

#[test]
fn the_origin_sees_who_has_a_statement_who_is_behind_and_who_never_followed() {
    let (domain, _served, url) = Domain::served();
    let [near, far] = ["near", "far"].map(|id| domain.follower(id, &url));
    let holder = domain.agent("planner");
    let revocation = domain
        .origin
        .feed("--json revoke --chain -", domain.origin.grant(&holder, ""))
        .ok();
    assert_eq!(near.json("sync")["taken"], 3);

    let status = domain.origin.json("registry");
    let states = Vec::from_iter(
        items(&status["followers"])
            .iter()
            .map(|it| (text(&it["did"]), text(&it["state"]))),
    );
    assert_eq!(
        (states, &status["never_followed"]),
        (
            vec![(&*far.did, "behind"), (&*near.did, "current")],
            &json!([holder.did])
        )
    );
    let found = domain
        .origin
        .feed("--json registry where -", &revocation)
        .json(1);
    assert_eq!(
        (&found["arrived_at"], &found["missing_at"]),
        (&json!([near.did]), &json!([far.did]))
    );
    let log = domain.origin.run("registry log --limit 1").ok();
    assert!(
        log.contains(&format!("at 1 of 2; not at {}", far.did)) && log.lines().count() == 2,
        "{log}"
    );
    assert_eq!(near.json("registry")["followers"], Value::Null);

    // A follower that is retired holds up no answer.
    domain.origin.run(&format!("suspend {}", far.did)).ok();
    far.run("sync").fails(1, "suspended");
    let later = domain
        .origin
        .feed("revoke --chain -", domain.origin.grant(&holder, ""))
        .ok();
    near.run("sync").ok();
    domain.origin.feed("registry where -", &later).ok();

    domain.origin.run("unfollow").ok();
    domain
        .origin
        .feed("registry where -", &later)
        .fails(1, "follows no registry");
}

#[test]
fn a_mistake_in_following_says_what_to_do_and_changes_nothing() {
    let (domain, _served, url) = Domain::served();
    let (agent, plain) = (
        domain.world.init("home:agent:new"),
        Served::start(&domain.origin),
    );
    let closed = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    domain.world.save("other.pem", "not a certificate");
    for (line, status, words) in [
        (
            format!("follow {url}"),
            1,
            "Have an Origin endorse that agent",
        ),
        (
            format!("follow http://{}", plain.address),
            2,
            "runs with `--registry`",
        ),
        (
            format!("follow http://{closed}"),
            2,
            "cannot reach the registry",
        ),
        (format!("follow {closed}"), 1, "not an https or http URL"),
        (
            format!("follow https://{closed} --ca other.pem"),
            1,
            "BEGIN CERTIFICATE",
        ),
        ("sync".into(), 1, "csb follow URL"),
        ("unfollow".into(), 1, "follows no registry"),
        ("registry".into(), 1, "follows no registry"),
        (
            format!("suspend {}", domain.registry.did),
            1,
            "Only an Origin",
        ),
    ] {
        agent.run(&line).fails(status, words);
    }
    domain.origin.feed("endorse -", agent.run("did").ok()).ok();
    agent
        .run(&format!("follow {url}"))
        .fails(1, "Pin the domain's Origin here");
    domain
        .origin
        .run("serve --registry --listen 127.0.0.1:0")
        .fails(1, "csb unfollow");
    domain
        .origin
        .run("suspend agent:plannre")
        .warns("if the name is mistyped");
    domain
        .origin
        .run("resume agent:new")
        .fails(1, "is not suspended");
}
