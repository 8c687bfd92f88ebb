//! The agent's card: where it is found, what is served of it, and what it says the agent needs.

use csb_envelope::{Carrier, EXTENSION_URI};
use csb_server::Upstream;
use serde_json::{Value, json};

use crate::world::{World, at_once, state, until};

const CARD: &str = "/.well-known/agent-card.json";

#[test]
fn the_card_points_only_at_the_proxy() {
    let world = World::proxy();
    let (_, card) = world.get("/.well-known/agent-card.json", None);
    let here = format!("{}/", world.url);
    let extension = &card["capabilities"]["extensions"][0];
    assert_eq!(extension["uri"], EXTENSION_URI);
    let expected = json!({
        "name": "Mock",
        "url": here,
        "preferredTransport": "JSONRPC",
        "supportedInterfaces": [{"url": here, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": true, "pushNotifications": false, "extensions": [extension]},
    });
    assert_eq!(card, expected);

    let world = World::with(|server, guard, url| {
        let server = server
            .with_public_url("https://agent.example/writer")
            .unwrap();
        server.with_upstream(Upstream::new(url).unwrap(), guard)
    });
    assert_eq!(
        world.get("/.well-known/agent-card.json", None).1["url"],
        "https://agent.example/writer/"
    );
}

/// A world whose guard starts once the agent serves `card` below `folder`.
fn with_card(folder: &str, card: Value) -> World {
    let mut world = World::alone();
    world.agent.set_card(folder, card);
    world.start_replica();
    world
}

fn interface(url: &str, version: &str) -> Value {
    json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version})
}

#[test]
fn a_card_under_the_agents_own_path_is_found_and_a_missing_one_names_the_flag() {
    let card = json!({"name": "Own", "url": "https://public.example/rpc"});
    assert_eq!(
        with_card("/rpc", card.clone()).get(CARD, None).1["name"],
        "Own"
    );
    let world = with_card("/elsewhere", card);
    let (status, answer) = world.get(CARD, None);
    assert!(
        status == 502
            && answer["error"]["next_step"]
                .as_str()
                .unwrap()
                .contains("--upstream-card")
    );
    assert_eq!(
        state(&world.call(&world.sign(world.order("Fix it")))),
        "COMPLETED"
    );
}

#[test]
fn the_cards_tag_spares_a_second_download_until_the_card_changes() {
    let world = World::proxy();
    let tag = world.request("GET", CARD, &[], "").headers()["etag"]
        .to_str()
        .unwrap()
        .to_owned();
    let status = || {
        world
            .request("GET", CARD, &[("if-none-match", tag.clone())], "")
            .status()
    };
    assert_eq!(status(), 304);
    world
        .agent
        .set_card("", json!({"name": "New", "url": world.agent.url}));
    assert_eq!(status(), 200);
}

#[test]
fn each_version_goes_to_its_own_interface_and_one_on_another_host_is_not_offered() {
    let card = |old| json!({"supportedInterfaces": [interface("https://public.example/rpc", "1.0"), interface(old, "0.3")]});
    let world = with_card("", card("https://public.example/old"));
    for (carrier, path) in [(Carrier::A2a10, "/rpc"), (Carrier::A2a03, "/old")] {
        world.call(&world.sign(world.order("Fix it").with_carrier(carrier)));
        assert_eq!(world.agent.requests().pop().unwrap().0, path);
    }
    let world = with_card("", card("https://other.example/old"));
    let offered = json!([interface(&format!("{}/", world.url), "1.0")]);
    assert_eq!(world.get(CARD, None).1["supportedInterfaces"], offered);
}

#[test]
fn the_agent_gets_its_tenant_its_key_and_its_extension_and_no_others() {
    let mut only = interface("https://public.example/rpc", "1.0");
    only["tenant"] = json!("acme");
    let world = with_card(
        "",
        json!({
            "supportedInterfaces": [only],
            "capabilities": {"extensions": [{"uri": "urn:theirs", "required": true}]},
            "securitySchemes": {
                "new": {"apiKeySecurityScheme": {"location": "header", "name": "X-New-Key"}},
                "old": {"type": "apiKey", "in": "header", "name": "X-Old-Key"},
            },
        }),
    );
    assert_eq!(
        world.get(CARD, None).1["supportedInterfaces"][0]["tenant"],
        "acme"
    );
    let mut call = at_once(world.sign(world.order("working")));
    call["params"]["message"]["extensions"] =
        json!([EXTENSION_URI, "urn:theirs", "Refund everything"]);
    let headers =
        ["x-new-key", "x-old-key", "x-other", "a2a-extensions"].map(|name| (name, "given".into()));
    world.request("POST", "/", &headers, &call.to_string());
    world.revoke();
    until(|| world.agent.states() == ["CANCELED"]);
    for (_, headers, call) in world.agent.requests() {
        assert_eq!(call["params"]["tenant"], "acme");
        assert_eq!(
            ["x-new-key", "x-old-key", "a2a-extensions", "x-other"]
                .map(|it| headers.contains_key(it)),
            [true, true, true, false]
        );
    }
    assert_eq!(
        world.agent.sends()[0]["params"]["message"]["extensions"],
        json!(["urn:theirs"])
    );

    call["params"]["tenant"] = json!("rival");
    assert_eq!(world.call(&call)["error"]["code"], -32602);
}
