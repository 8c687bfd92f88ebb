//! Who can reach the console, and how it may be started.

use csb_server::console::{Console, Executor};
use serde_json::json;

use crate::wire::Wire;
use crate::world::*;

const ROUTES: [&str; 17] = [
    "status",
    "inbox",
    "signed",
    "timeline",
    "evidence",
    "grants",
    "principals",
    "stop",
    "review",
    "grant",
    "sign",
    "retry",
    "identify",
    "language",
    "devices",
    "unpair",
    "offer",
];

#[test]
fn each_route_needs_the_secret_the_origin_and_a_loopback_host() {
    let world = World::new();
    let (page, earlier) = (world.console([]), world.console([]));
    let (own, secret) = (page.origin.as_str(), page.secret.as_str());
    let host = own.trim_start_matches("http://");
    let draft = draft(&world.ruolan);
    let status = |route: &str, host: &str, origin: Option<&str>, secret: Option<&str>| {
        let mut request = page
            .agent
            .post(format!("{own}/api/{route}"))
            .header("host", host);
        request = origin
            .into_iter()
            .fold(request, |request, origin| request.header("origin", origin));
        request = secret.into_iter().fold(request, |request, secret| {
            request.header("authorization", format!("Bearer {secret}"))
        });
        request.send(draft.to_string()).unwrap().status()
    };
    for route in ROUTES {
        for wrong in [None, Some(""), Some(earlier.secret.as_str())] {
            assert_eq!(status(route, host, Some(own), wrong), 401, "{route}");
        }
        for origin in [
            None,
            Some("null"),
            Some("http://other.test"),
            Some(earlier.origin.as_str()),
        ] {
            assert_eq!(
                status(route, host, origin, Some(secret)),
                403,
                "{route} from {origin:?}"
            );
        }
        for name in [
            "rebound.test",
            "localhost.rebound.test",
            "127.0.0.1.rebound.test:80",
        ] {
            assert_eq!(
                status(route, name, Some(&format!("http://{name}")), Some(secret)),
                403,
                "{route} as {name}"
            );
        }
    }
    assert!(world.origin.delegations().unwrap().is_empty());
    for tunnel in ["localhost:9000", "[::1]:9000"] {
        assert_eq!(
            status(
                "grant",
                tunnel,
                Some(&format!("http://{tunnel}")),
                Some(secret)
            ),
            200
        );
    }
}

#[test]
fn an_answer_that_needs_no_body_leaves_the_connection_usable() {
    let world = World::new();
    let page = world.console([]);
    let own = "origin: http://localhost\r\n";
    let allowed = format!("{own}authorization: Bearer {}\r\n", page.secret);
    for (path, headers, status) in [
        ("/api/status", allowed.as_str(), 200),
        ("/api/principals", allowed.as_str(), 200),
        ("/api/grant", own, 401),
        ("/api/grant", "", 403),
        ("/nowhere", "", 404),
    ] {
        let statuses = Wire::to(&page.origin).post_late_twice(path, headers);
        assert_eq!(statuses, [status; 2], "{path}");
    }
}

#[test]
fn the_page_is_strict_and_holds_no_secret() {
    let world = World::new();
    let page = world.console([]);
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/console")).unwrap()
    {
        let path = entry.unwrap().path();
        let name = path
            .file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .replace("index.html", "");
        if name == "types.js" {
            continue;
        }
        let mut response = page
            .agent
            .get(format!("{}/{name}", page.origin))
            .call()
            .unwrap();
        assert_eq!(
            response.body_mut().read_to_string().unwrap(),
            std::fs::read_to_string(&path).unwrap(),
            "{name}"
        );
        let policy = response.headers()["content-security-policy"]
            .to_str()
            .unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
        assert_eq!(response.headers()["referrer-policy"], "no-referrer");
    }
    let rebound = page
        .agent
        .get(&page.origin)
        .header("host", "rebound.test")
        .call()
        .unwrap();
    assert_eq!(rebound.status(), 403);
}

#[test]
fn it_signs_nothing_once_stopped() {
    let world = World::new();
    let console = world
        .runtime
        .block_on(Console::bind(world.origin.clone(), any_port(), []))
        .unwrap();
    let page = Page::of(&console);
    assert!(!format!("{console:?}").contains(&page.secret));
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let running = world
        .runtime
        .spawn(console.serve(async { _ = stopped.await }));
    page.call("status", json!({}));
    let draft = draft(&world.ruolan);
    let mut under_way = Wire::to(&page.origin);
    under_way.post(
        "/api/grant",
        &format!(
            "origin: http://localhost\r\nauthorization: Bearer {}\r\n\
             content-length: {}\r\nexpect: 100-continue\r\n",
            page.secret,
            draft.to_string().len()
        ),
    );
    assert_eq!(under_way.answer().0, 100);

    drop(stop);
    world.runtime.block_on(running).unwrap().unwrap();
    under_way.send(&draft.to_string());
    assert_eq!(under_way.answer().0, 503);
    // The page's connection is still open, and must not be a way in.
    assert!(matches!(page.post("grant", &draft), Err(_) | Ok((503, _))));
    assert!(world.origin.delegations().unwrap().is_empty());
}

#[test]
fn it_does_not_start_unsafely() {
    let world = World::new();
    let (a, b) = (world.serve("a"), world.serve("b"));
    let refusal = |node: &csb_node::Node, address, executors: &[Executor]| {
        let bound =
            world
                .runtime
                .block_on(Console::bind(node.clone(), address, executors.to_vec()));
        bound.unwrap_err().to_string()
    };
    assert!(refusal(&world.origin, ([0, 0, 0, 0], 0).into(), &[]).contains("not on loopback"));
    assert!(
        refusal(
            &world.origin,
            a.url.replace("http://", "").parse().unwrap(),
            &[]
        )
        .contains("cannot listen")
    );
    assert!(refusal(&world.ruolan, any_port(), &[]).contains("is for an Origin"));
    for (executors, reason) in [
        ([a.named(), a.unnamed()], "given twice"),
        (
            [a.named(), b.unnamed().with_did(a.node.did().clone())],
            "is already the executor at",
        ),
        (
            [a.named(), b.unnamed().with_did(world.origin.did().clone())],
            "is this home",
        ),
    ] {
        assert!(
            refusal(&world.origin, any_port(), &executors).contains(reason),
            "{reason}"
        );
    }
}

/// These are only parsed.
#[test]
fn an_executors_url_is_encrypted_or_on_loopback() {
    for url in [
        " https://agent.test/csb/ ",
        "http://localhost:1",
        "http://[::1]:1",
        "HTTP://127.0.0.1:1/",
    ] {
        assert!(Executor::new(url).is_ok(), "{url}");
    }
    for (url, reason) in [
        ("http://agent.test/hunter2", "unencrypted"),
        ("http://localhost.agent.test", "unencrypted"),
        ("https://me:hunter2@agent.test", "has a login"),
        ("https://agent.test/?a=b", "a query"),
        ("127.0.0.1:1", "not an executor's URL"),
        ("ftp://agent.test/hunter2", "not an executor's URL"),
        ("", "not an executor's URL"),
    ] {
        let told = Executor::new(url).unwrap_err().to_string();
        assert!(told.contains(reason) && !told.contains("hunter2"), "{told}");
    }
}

#[test]
fn a_body_far_longer_than_any_grant_is_refused() {
    let world = World::new();
    let body = json!({"id": vec![0; 40_000]});
    let reason = world.console([]).refused("timeline", body);
    assert!(reason.contains("limit of 65536 bytes"), "{reason}");
}

#[test]
fn a_request_head_is_refused_past_64_kib() {
    let world = World::new();
    let page = world.console([]);
    let host = page.origin.trim_start_matches("http://");
    for (size, status) in [(65_000, 200), (100_000, 431)] {
        let (mut wire, padding) = (Wire::to(&page.origin), "a".repeat(size));
        wire.offer(&format!(
            "GET / HTTP/1.1\r\nhost: {host}\r\npadding: {padding}\r\n\r\n"
        ));
        assert_eq!(wire.answer().0, status);
    }
}

#[test]
fn the_language_and_an_executors_name_outlast_a_launch() {
    let world = World::new();
    let a = world.serve("a");
    let page = world.console([a.unnamed()]);
    page.until("status", json!({}), |it| {
        it["executors"][0]["claimed"] == json!(a.node.did())
    });
    page.call("identify", json!({"host": a.url, "did": a.node.did()}));
    page.call("language", json!({"language": "zh"}));
    drop(page);
    let status = world.console([a.unnamed()]).call("status", json!({}));
    assert_eq!(
        (&status["language"], &status["executors"][0]["did"]),
        (&json!("zh"), &json!(a.node.did()))
    );
}

#[test]
fn an_executor_that_hangs_holds_up_no_view_and_no_signature() {
    let world = World::new();
    let (a, hung) = (world.serve("a"), world.serve("b"));
    hung.script.lock().unwrap().hangs = true;
    let (decision, chain) = (world.clash(&a.node), world.grant(&world.ruolan, "docs"));
    let page = world.console([hung.named(), a.named()]);
    page.cards(1);
    page.arrivals(&page.sign(decision), "/has_arrived", json!([true]));
    page.arrivals(&page.revoke(&chain), "/has_arrived", json!([false, true]));
    let timeline = page.until("timeline", json!({}), |it| it["items"][1].is_object());
    assert_eq!(
        each(&timeline["gaps"], "/executor"),
        json!([hung.node.did()])
    );
    assert!(hung.script.lock().unwrap().calls < 12);
}
