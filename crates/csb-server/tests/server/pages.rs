//! Every list comes in pages, and says when more follow.

use csb_node::Node;
use serde_json::{Value, json};

use crate::openapi;
use crate::world::{World, read};

/// Each page of a list that is a JSON array, by its `Link` headers.
fn linked_pages(world: &World, path: &str, query: &str, caller: &Node) -> Vec<Vec<Value>> {
    let (mut pages, mut query) = (Vec::new(), Some(query.to_owned()));
    while let Some(asked) = query {
        let bearer = [("authorization", world.bearer(caller))];
        let response = world.request("GET", &format!("{path}{asked}"), &bearer, "");
        query = response.headers().get("link").map(|link| {
            let target = link.to_str().unwrap().strip_suffix(">; rel=\"next\"");
            target.unwrap().strip_prefix('<').unwrap().into()
        });
        let (_, page) = openapi::check("get", path, read(response));
        pages.push(page.as_array().unwrap().clone());
    }
    pages
}

/// The items of `member` on each page of an answer that has `next`.
fn pages(world: &World, path: &str, member: &str) -> Vec<Vec<Value>> {
    let (mut pages, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(asked) = cursor {
        let (status, page) = world.get(&format!("{path}{asked}"), Some(&world.origin));
        assert_eq!(status, 200, "{page}");
        cursor = page["next"].as_str().map(|next| format!("&cursor={next}"));
        pages.push(page[member].as_array().unwrap().clone());
    }
    pages
}

fn lengths(pages: &[Vec<Value>]) -> Vec<usize> {
    pages.iter().map(Vec::len).collect()
}

#[test]
fn notices_come_in_pages_of_bounded_size() {
    let world = World::alone();
    let (origin, long) = (&world.origin, "a".repeat(16_000));
    let raise = |n| {
        world
            .executor
            .send_test_notice(origin.did(), &format!("{n}{long}"))
    };
    let ids: Vec<_> = (0..100).map(|n| json!(raise(n).unwrap())).collect();
    for (query, expected) in [("", &[96, 4][..]), ("?limit=50", &[50, 50])] {
        let pages = linked_pages(&world, "/v1/notices", query, origin);
        assert_eq!(lengths(&pages), expected);
        assert!(pages.iter().flatten().map(|it| &it["id"]).eq(&ids));
    }

    let (_, theirs) = (world.executor).notices_after(None, None, 1).unwrap();
    let path = format!("/v1/notices?cursor={}", theirs.unwrap());
    assert_eq!(world.get(&path, Some(&world.sender)), (200, json!([])));
}

#[test]
fn an_origin_gets_its_events_from_behind_those_of_others() {
    let world = World::alone();
    let admit = |message: Value| world.executor.admit(message.to_string());
    (0..40).for_each(|n| {
        assert!(
            admit(world.sign(world.order(&n.to_string())))
                .admitted()
                .is_some()
        )
    });
    world.revoke();
    let other = world.meet("home:origin:other");
    let chain = other.grant(crate::world::terms(&world.sender)).unwrap();
    let sent = world.sender.instruct(&chain, world.order("last")).unwrap();
    assert!(world.executor.admit(sent).admitted().is_some());
    assert_eq!(
        world
            .post("/v1/import", None, other.revoke(&chain).unwrap())
            .0,
        200
    );

    let all = linked_pages(&world, "/v1/events", "?limit=20", &world.executor);
    assert_eq!(lengths(&all), [20, 20, 1]);
    assert_eq!(
        linked_pages(&world, "/v1/events", "?limit=20", &other),
        all[2..]
    );
    let ack = |id: &Value| {
        let path = format!("/v1/events/{id}/ack");
        world.post(&path, Some(&other), "").1["was_waiting"].clone()
    };
    let [first, last] = [&all[0][0]["id"], &all[2][0]["id"]];
    assert_eq!([ack(first), ack(last), ack(last)], [false, true, false]);
}

#[test]
fn grants_trails_timelines_and_searches_come_in_pages() {
    let world = World::alone();
    let (_, verdict) = world.post("/v1/admit", None, world.sign(world.order("Fix it")));
    let id = verdict["instruction_id"].as_str().unwrap();
    world.executor.start(id.parse().unwrap()).unwrap();
    for n in 0..2 {
        let message = world.sign_as(&world.sender, world.order(&n.to_string()));
        assert_eq!(world.post("/v1/admit", None, message).0, 200);
    }
    let (issuer, grant) = (world.origin.did(), world.chain.last().unwrap().id());
    for (path, member) in [
        ("/v1/origin?".into(), "grants"),
        (
            format!("/v1/origin/trail?issuer={issuer}&delegation_id={grant}&"),
            "items",
        ),
        (
            format!("/v1/verdict/{}?", verdict["audit_id"].as_str().unwrap()),
            "timeline",
        ),
        ("/v1/memory?q=docs&".into(), "items"),
    ] {
        let whole = pages(&world, &format!("{path}limit=100"), member);
        let single = pages(&world, &format!("{path}limit=1"), member);
        assert!(whole.len() == 1 && whole[0].len() > 1, "{path}");
        assert_eq!(lengths(&single), vec![1; whole[0].len()], "{path}");
        assert_eq!(single.concat(), whole[0], "{path}");
    }
}

#[test]
fn a_bad_limit_or_cursor_is_refused() {
    let world = World::alone();
    for path in [
        "/v1/notices?",
        "/v1/events?",
        "/v1/origin?",
        "/v1/memory?q=docs&",
    ] {
        for query in [
            "limit=0",
            "limit=1001",
            "limit=many",
            "cursor=x",
            "cursor=1.2.3.4",
        ] {
            let (status, answer) = world.get(&format!("{path}{query}"), Some(&world.origin));
            assert_eq!(status, 400, "{path}{query}: {answer}");
        }
    }
}
