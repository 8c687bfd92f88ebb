//! Listing and acknowledging notices, and sending one to a webhook on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread;

use serde_json::{Value, json};

use crate::conflicts::Rivals;
use crate::serving::Served;
use crate::world::{Home, Run, Running, World, items, outcome, text};

const SECRET: &str = "a secret of over sixteen bytes";
const WEBHOOK: &str = r#"
[channels.hook]
type = "webhook"
url_env = "HOOK_URL"
secret_env = "HOOK_SECRET"

[[recipients]]
did = "did:csb:home:origin:yilan"
channels = ["hook"]
"#;

/// Answers one call with `status`, and returns its body.
fn answer(listener: &TcpListener, status: u16) -> Value {
    let mut stream = BufReader::new(listener.accept().unwrap().0);
    let lines = stream
        .by_ref()
        .lines()
        .map(|line| line.unwrap().to_lowercase());
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    assert!(
        head.iter()
            .any(|line| line.starts_with("webhook-signature: v1,"))
    );
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.unwrap().parse().unwrap()];
    stream.read_exact(&mut body).unwrap();
    let reply = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
    stream.get_mut().write_all(reply.as_bytes()).unwrap();
    serde_json::from_slice(&body).unwrap()
}

/// Runs `notices test` against a webhook that answers with `status`, and returns the body that it got too.
fn try_webhook(status: u16) -> (Run, Value) {
    let world = World::new();
    let executor = world.init("home:agent:exec");
    executor.write("notices.toml", WEBHOOK);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    let webhook = thread::spawn(move || answer(&listener, status));
    let mut test = executor.command("--json notices test did:csb:home:origin:yilan 你好 --wait 2m");
    let run = Run::of(test.env("HOOK_URL", url).env("HOOK_SECRET", SECRET), "");
    // Without a result, nothing was sent and the webhook would wait for ever.
    assert_ne!(run.out, "", "{run:?}");
    let left = executor.json("notices");
    assert!(
        items(&left).iter().all(|notice| notice["kind"] != "test"),
        "{left}"
    );
    (run, webhook.join().unwrap())
}

#[test]
fn a_test_notice_reaches_a_webhook() {
    let (run, body) = try_webhook(200);
    let report = run.json(0);
    assert_eq!(report["delivered"], true);
    assert_eq!(body["message"]["messageId"], report["id"]);
    assert!(text(&body["message"]["parts"][0]["text"]).contains("你好"));
}

#[test]
fn a_test_notice_that_is_turned_away_says_why() {
    let report = try_webhook(403).0.json(1);
    assert_eq!(report["delivered"], false);
    assert!(text(&report["error"]).contains("403"), "{report}");
}

#[test]
fn a_notice_that_send_has_parked_goes_out_after_a_retry() {
    let rivals = Rivals::new();
    let executor = &rivals.executor;
    rivals.clash("--irreversible");
    let list = format!("notices --for {}", rivals.origin.did);
    let id = executor.json(&list)[0]["id"].clone();
    let retry = format!("notices retry {}", text(&id));
    executor.run(&retry).fails(1, "is not parked");

    // The failure is told to someone with no channel, so that only one notice is sent.
    let operator = &executor.did;
    executor.write(
        "notices.toml",
        format!("operator = '{operator}'\n{WEBHOOK}"),
    );
    executor.run("notices send").fails(2, "url_env");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    let mut send = executor.command("notices send");
    let _sender = Running(
        send.env("HOOK_URL", url)
            .env("HOOK_SECRET", SECRET)
            .spawn()
            .unwrap(),
    );
    let comes_to = |status: Value| (0..2000).any(|_| executor.json(&list)[0]["status"] == status);

    assert_eq!(answer(&listener, 403)["message"]["messageId"], id);
    assert!(comes_to("parked".into()));
    executor.run(&retry).ok();
    assert_eq!(answer(&listener, 200)["message"]["messageId"], id);
    assert!(comes_to(Value::Null));
}

#[test]
fn a_test_notice_needs_a_channel_and_its_secrets() {
    let (_world, origin, _, executor) = World::with_trio();
    let test = format!("notices test {}", origin.did);
    executor.run(&test).fails(1, "notices.toml");
    executor.write("notices.toml", WEBHOOK);
    executor.run(&test).fails(2, "url_env");
    // Only sending needs the secrets.
    assert_eq!(executor.json("notices"), json!([]));
}

#[test]
fn a_notice_is_listed_until_it_is_acknowledged() {
    let rivals = Rivals::new();
    let (executor, origin) = (&rivals.executor, &rivals.origin.did);
    let [_, pending] = rivals.clash("--irreversible");
    let all = executor.json("notices");
    let hers = executor.json(&format!("notices --for {origin}"));
    let [notice] = items(&hers) else {
        panic!("{hers}")
    };
    let promised = ["kind", "priority", "recipient"].map(|name| text(&notice[name]));
    assert_eq!(promised, ["conflict", "high", origin]);

    let id = text(&notice["id"]);
    assert!(
        executor
            .run(&format!("notices show {id}"))
            .ok()
            .contains(text(&pending["conflict_id"]))
    );
    let unknown = format!("ntc_{}", "0".repeat(32));
    executor
        .run(&format!("notices ack {id} {unknown}"))
        .fails(1, "csb notices");
    executor
        .run(&format!("notices --for {origin} ack {id}"))
        .fails(1, "--for");
    assert_eq!(executor.json("notices"), all);
    executor.run(&format!("notices ack {id}")).ok();
    assert_eq!(executor.json(&format!("notices --for {origin}")), json!([]));
    assert_eq!(
        items(&executor.json("notices")).len(),
        items(&all).len() - 1
    );
}

/// A file that lists `executor` as a peer, reached by a webhook.
fn to_peer(executor: &Home) -> String {
    let recipient = WEBHOOK.replace("did:csb:home:origin:yilan", &executor.did);
    format!(
        "peers = ['{}']\npolicy.lease = '1s'\n{recipient}",
        executor.did
    )
}

fn sending(origin: &Home, url: &str) -> Running {
    let mut send = origin.command("notices send");
    Running(
        send.env("HOOK_URL", url)
            .env("HOOK_SECRET", SECRET)
            .spawn()
            .unwrap(),
    )
}

#[test]
fn a_revocation_is_delivered_only_once_a_guarded_peer_has_applied_it() {
    let (_world, origin, agent, executor) = World::with_trio();
    let agents_port = TcpListener::bind("127.0.0.1:0").unwrap();
    let upstream = format!("--upstream http://{}", agents_port.local_addr().unwrap());
    let served =
        Served::of(executor.command(&format!("{} {upstream} --require-scope docs", Served::LINE)));
    origin.write("notices.toml", to_peer(&executor));
    let chain = origin.grant(&agent, "");
    origin.feed("revoke --chain -", &chain).ok();
    let held = || origin.json(&format!("notices --for {}", executor.did))[0].clone();
    let verdict = || executor.admit(agent.instruct(&executor, &chain, ""));

    let sender = sending(&origin, &format!("http://{}/", served.address));
    assert!((0..2000).any(|_| held()["attempts"] != 0));
    assert!(text(&held()["last_error"]).contains("/v1/import"));
    origin
        .run("notices")
        .warns("1 statement(s) have not reached");
    assert_eq!(outcome(&verdict()), "admitted");
    drop(sender);

    let _sender = sending(&origin, &format!("http://{}/v1/import", served.address));
    assert!((0..5000).any(|_| held().is_null()));
    assert_eq!(outcome(&verdict()), "revoked");
}

#[test]
fn sync_gives_a_new_peer_the_whole_log_once_and_says_when_it_cannot() {
    let (world, origin, agent, executor) = World::with_trio();
    let new = world.init("home:agent:new");
    origin.feed("endorse -", new.run("did").ok()).ok();
    origin.run(&format!("suspend {}", agent.did)).ok();
    origin.run("domain declare did:csb:away").ok();
    origin.write("notices.toml", to_peer(&executor));
    let served = Served::start(&executor);
    let sync = |route: &str| {
        let (mut sync, url) = (
            origin.command("--json sync"),
            format!("http://{}{route}", served.address),
        );
        Run::of(sync.env("HOOK_URL", url).env("HOOK_SECRET", SECRET), "")
    };
    assert_eq!(sync("/healthz").json(2)["unsent_to_peers"], 3);
    assert_eq!(sync("/v1/import").json(0)["unsent_to_peers"], 0);
    for (holder, expected) in [(&new, "admitted"), (&agent, "revoked")] {
        let request = holder.instruct(&executor, &origin.grant(holder, ""), "");
        assert_eq!(outcome(&executor.admit(request)), expected);
    }
    assert!(executor.run("domain list").ok().contains("did:csb:away"));
    sync("/healthz").json(0);
}

#[test]
fn nothing_about_notices_stops_a_revocation_and_it_goes_once_the_file_is_mended() {
    let (_world, origin, agent, executor) = World::with_trio();
    let chains = [(); 2].map(|()| origin.grant(&agent, ""));
    let requests = chains
        .each_ref()
        .map(|chain| agent.instruct(&executor, chain, ""));
    origin.write("notices.toml", to_peer(&executor).replace("peers", "pears"));
    let revoked = origin.feed("revoke --chain -", &chains[0]);
    assert!(revoked.out.starts_with("eyJ"));
    revoked.warns("notices.toml: line 1");
    origin.run(&format!("block {}", agent.did)).ok();
    origin.write("notices.toml", format!("peers = ['{}']", executor.did));
    let revoked = origin.feed("--json revoke --chain -", &chains[1]).json(0);
    assert!(text(&revoked["warnings"][0]).contains("no [[recipients]] entry"));

    // The executor's own file names a secret that is not set, and then cannot be read at all.
    executor.write("notices.toml", WEBHOOK);
    assert_eq!(Served::start(&executor).call("GET /healthz", "", "").0, 200);
    executor.write("notices.toml", "[");
    let served = Served::start(&executor);
    origin.write("notices.toml", to_peer(&executor));
    let _sender = sending(&origin, &format!("http://{}/v1/import", served.address));
    let list = format!("notices --for {}", executor.did);
    assert!((0..2000).any(|_| origin.json(&list) == json!([])));
    for request in requests {
        assert_eq!(outcome(&executor.admit(request)), "revoked");
    }
}
