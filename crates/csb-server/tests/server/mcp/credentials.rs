//! The credential that the guard holds for the server.

use csb_server::mcp::ClientCredentials;

use super::*;
use crate::world::until;

fn with_oauth(scene: &Scene) -> Client<'_> {
    let endpoint = Upstream::new(&scene.tools.url.replace("/mcp", "/token")).unwrap();
    let oauth = ClientCredentials::new(endpoint, "my id", "s:cret")
        .unwrap()
        .with_scope("files read");
    let target = Target::http(Upstream::new(&scene.tools.url).unwrap(), Some(oauth)).unwrap();
    scene.connect(scene.wrapping(target))
}

#[test]
fn a_call_that_is_revoked_while_it_waits_for_a_token_is_never_sent() {
    let scene = Scene::new(ALL);
    let (mut client, gate) = (with_oauth(&scene), scene.tools.token_gate.blocking_lock());
    client.send(call("echo", json!({})));
    until(|| scene.tools.seen("token").len() == 1);
    scene.origin.revoke(&scene.chain).unwrap();
    assert_eq!(verdict(&client.next())["code"], "revoked");
    drop(gate);
    until(|| scene.tools.seen("notifications/cancelled").len() == 1);
    assert_eq!(scene.tools.calls().len(), 0);
}

#[test]
fn an_oauth_token_is_fetched_once_and_again_when_the_server_turns_it_down() {
    let scene = Scene::new(ALL);
    let mut client = with_oauth(&scene);
    for token in ["t1", "t1", "t2"] {
        *scene.tools.demanded.lock().unwrap() = Some(format!("Bearer {token}"));
        assert_eq!(
            client.ask(call("echo", json!({})))["result"]["isError"],
            Value::Null
        );
    }
    let asked = scene.tools.seen("token");
    let resource = scene.tools.url.replace(':', "%3A").replace('/', "%2F");
    assert_eq!(
        asked[0].1["form"],
        format!("grant_type=client_credentials&resource={resource}&scope=files+read")
    );
    // That is `my+id:s%3Acret`, as RFC 6749 §2.3.1 has it.
    assert_eq!(
        (asked.len(), asked[0].0["authorization"].to_str().unwrap()),
        (2, "Basic bXkraWQ6cyUzQWNyZXQ=")
    );
}

#[test]
fn no_credential_goes_over_plain_http_beyond_loopback() {
    let exposed = || Upstream::new("http://tools.invalid/mcp").unwrap();
    assert!(Target::http(exposed(), None).is_ok());
    assert!(
        Target::http(
            exposed()
                .with_credential("authorization", "Bearer a")
                .unwrap(),
            None
        )
        .is_err()
    );
    assert!(ClientCredentials::new(exposed(), "id", "secret").is_err());
}
