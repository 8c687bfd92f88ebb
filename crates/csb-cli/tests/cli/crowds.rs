//! `csb serve` when strangers take all that they can, in a process with limits of its own.
#![cfg(target_os = "linux")]

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use crate::serving::Served;
use crate::world::{Home, World};

/// It leaves room for 28 calls on 32 connections.
const FEW_FILES: &str = "ulimit -n 128";

fn open(served: &Served, start: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&served.address).unwrap();
    let patience = Some(Duration::from_secs(20));
    stream.set_read_timeout(patience).unwrap();
    // The server may already have closed it to make room.
    _ = stream.write_all(start.as_bytes());
    stream
}

fn head(route: &str, headers: &str) -> String {
    format!("{route} HTTP/1.1\r\nhost: x\r\n{headers}\r\n")
}

fn post(path: &str, body: &str) -> String {
    let headers = format!("connection: close\r\ncontent-length: {}\r\n", body.len());
    head(&format!("POST {path}"), &headers) + body
}

/// The whole answer to a request that closes its connection.
fn ask(served: &Served, request: &str) -> String {
    let mut answer = String::new();
    open(served, request).read_to_string(&mut answer).unwrap();
    answer
}

fn get(served: &Served, path: &str) -> String {
    ask(
        served,
        &head(&format!("GET {path}"), "connection: close\r\n"),
    )
}

#[track_caller]
fn has(answer: &str, words: &str) {
    assert!(answer.contains(words), "no {words} in: {answer}");
}

fn instruction(origin: &Home, executor: &Home) -> String {
    let line = format!("instruct {} hello --scope docs", executor.did);
    origin.run(&line).ok()
}

/// Fills a server with 120 connections that send `start`, and then revokes a grant there.
fn revoke_in_a_crowd(start: impl FnOnce(&str) -> String, check: impl FnOnce(&Served)) {
    let (world, origin, agent, executor) = World::with_trio();
    world.save("chain", origin.grant(&agent, "--scope docs"));
    let revocation = origin.run("revoke --chain chain").ok();
    let token = executor.run("token").ok();
    let start = start(&format!("authorization: Bearer {}\r\n", token.trim()));
    let served = Served::of(executor.command_after(FEW_FILES, Served::LINE));
    let _crowd: Vec<_> = (0..120).map(|_| open(&served, &start)).collect();
    has(&get(&served, "/healthz"), "200 OK");
    has(&ask(&served, &post("/v1/import", &revocation)), "200 OK");
    check(&served);
}

#[test]
fn connections_that_wait_keep_nobody_out() {
    for start in [
        String::new(),
        "GET /healthz HTTP/1.1\r\nhost:".into(),
        head("POST /v1/admit", "content-length: 900\r\n") + "{",
        head("POST /v1/import", "content-length: 900\r\n") + "{",
        (head("POST /v1/import", "content-length: 4\r\n") + "junk").repeat(10),
    ] {
        revoke_in_a_crowd(|_| start, |served| has(&get(served, "/metrics"), "200 OK"));
    }
}

#[test]
fn idle_connections_give_way_before_a_slow_revocation() {
    let (world, origin, agent, executor) = World::with_trio();
    world.save("chain", origin.grant(&agent, "--scope docs"));
    let revocation = origin.run("revoke --chain chain").ok();
    let served = Served::of(executor.command_after(FEW_FILES, Served::LINE));
    let request = post("/v1/import", &revocation);
    let mut slow = open(&served, request.strip_suffix(&revocation).unwrap());
    let _crowd: Vec<_> = (0..70).map(|_| open(&served, "")).collect();
    // It is behind the whole crowd, so by its answer every place has changed hands.
    has(&get(&served, "/healthz"), "200 OK");
    slow.write_all(revocation.as_bytes()).unwrap();
    has(&std::io::read_to_string(slow).unwrap(), "200 OK");
}

#[test]
fn bodies_that_keep_coming_keep_nobody_out() {
    let (_world, _, _, executor) = World::with_trio();
    let served = Served::of(executor.command_after(FEW_FILES, Served::LINE));
    let start = head("POST /v1/admit", "content-length: 4000000\r\n");
    let crowd: Vec<_> = (0..40).map(|_| open(&served, &start)).collect();
    thread::scope(|scope| {
        let health = scope.spawn(|| get(&served, "/healthz"));
        while !health.is_finished() {
            for mut stream in &crowd {
                _ = stream.write_all(&[b' '; 1024]);
            }
            thread::sleep(Duration::from_millis(20));
        }
        has(&health.join().unwrap(), "200 OK");
    });
}

#[test]
fn dozens_of_uploads_at_once_are_all_judged() {
    let (_world, _, _, executor) = World::with_trio();
    let served = Served::start(&executor);
    for (count, length) in [(100, 400_000), (24, 3_000_000)] {
        // It fails to parse at once.
        let request = post("/v1/admit", &"?".repeat(length));
        let almost = request.strip_suffix('?').unwrap();
        let crowd: Vec<_> = (0..count).map(|_| open(&served, almost)).collect();
        for mut stream in crowd {
            stream.write_all(b"?").unwrap();
            has(&std::io::read_to_string(stream).unwrap(), "invalid JSON");
        }
    }
}

#[test]
fn long_calls_leave_room_for_a_revocation() {
    let upgrade = "connection: upgrade\r\nupgrade: websocket\r\nsec-websocket-version: 13\r\n\
                   sec-websocket-key: dGhlIHNhbXBsZSBub25jZQ==\r\n";
    for (route, headers) in [
        ("GET /v1/events?wait=60", ""),
        ("GET /v1/notices/ws", upgrade),
    ] {
        revoke_in_a_crowd(
            |bearer| head(route, &format!("{bearer}{headers}")),
            |served| has(&get(served, "/metrics"), "limit of 28 calls"),
        );
    }
}

#[test]
fn large_bodies_past_the_bound_are_refused_and_small_ones_get_in() {
    let (_world, origin, _, executor) = World::with_trio();
    let served = Served::start(&executor);
    let length = 4 << 20;
    let almost =
        head("POST /v1/admit", &format!("content-length: {length}\r\n")) + &" ".repeat(length - 1);
    // 78 MiB have room for 19.
    let crowd: Vec<_> = (0..20).map(|_| open(&served, &almost)).collect();
    // Any of them can be the last to get its bytes read.
    let refusal = crowd.iter().cycle().take(2000).find_map(|mut stream| {
        let (mut answer, moment) = ([0; 1024], Duration::from_millis(10));
        stream.set_read_timeout(Some(moment)).unwrap();
        let read = stream.read(&mut answer).ok()?;
        Some(String::from_utf8_lossy(&answer[..read]).into_owned())
    });
    has(&refusal.unwrap(), "limit of 78 MiB");

    let message = instruction(&origin, &executor);
    has(&ask(&served, &post("/v1/admit", &message)), "200 OK");
}

#[test]
fn nested_bodies_take_little_memory_on_any_route() {
    let (world, agent) = (World::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let line = format!(
        "{} --upstream http://{}/ --require-scope docs",
        Served::LINE,
        agent.local_addr().unwrap()
    );
    let served = Served::of(world.init("home:agent:exec").command(&line));
    let nested = format!("{}0{}", r#"{"":"#.repeat(50), "}".repeat(50));
    let body = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{{"message":{{"taskId":"t","parts":[{{"data":[{}]}}]}}}}}}"#,
        vec![nested; 4000].join(",")
    );
    has(&ask(&served, &post("/v1/admit", "{}")), "malformed");
    let before = served.peak_kib();
    thread::scope(|scope| {
        for (path, code) in [
            ("/", "unsigned"),
            ("/v1/admit", "unsigned"),
            ("/v1/import", "not a signed statement"),
        ] {
            let (served, request) = (&served, post(path, &body));
            scope.spawn(move || has(&ask(served, &request), code));
        }
    });
    let grown = (served.peak_kib() - before) << 10;
    assert!(grown < 3 * 10 * body.len(), "{grown} bytes");
}
