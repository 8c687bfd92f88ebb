//! An executor that does not tell the truth.

use csb_envelope::{Code, EXTENSION_URI};
use csb_sig::{Chain, Identity, SecretKey, Statement};
use serde_json::{Value, json};

use crate::world::*;

fn report(grants: &[&str], status: &str) -> Value {
    let grants: Vec<_> = grants
        .iter()
        .map(|grant| json!({"grant": grant, "status": status}))
        .collect();
    json!({"conflicts": [], "mappings": [], "grants": grants, "omitted": 0})
}

fn token(chain: &Chain) -> &str {
    chain.last().unwrap().as_str()
}

/// The last grant of `chain` with another holder, under a key of the liar's that it calls `kid`.
fn forge(chain: &Chain, kid: &str) -> String {
    let genuine: csb_sig::Token = token(chain).parse().unwrap();
    let mut claims = genuine.claims().clone();
    claims["sub"] = "did:csb:home:agent:rogue".into();
    let issuer = chain.last().unwrap().issuer().parse().unwrap();
    let liar = Identity::new(issuer, SecretKey::generate().unwrap()).with_kid(kid);
    let claims = claims
        .iter()
        .map(|(name, value)| (name.as_str(), value.clone()));
    Statement::sign(&liar, "grant", claims, chain.last().unwrap().issued_at())
        .unwrap()
        .as_str()
        .into()
}

#[test]
fn claiming_anothers_name_earns_no_token() {
    let world = World::new();
    let (honest, liar) = (world.serve("a"), world.serve("b"));
    liar.forge(200, json!({"capabilities": {"extensions": [{"uri": EXTENSION_URI, "params": {"executor": honest.node.did()}}]}}));
    let chain = world.grant(&world.ruolan, "docs");
    let page = world.console([honest.named(), liar.unnamed()]);
    assert_eq!(
        page.view()["executors"][1]["claimed"],
        json!(honest.node.did())
    );
    let mut asked = reference(&chain);
    asked["language"] = "en".into();
    page.call("timeline", asked);
    page.call("revoke", reference(&chain));
    assert!(
        page.refused("identify", json!({"executor": 1, "did": honest.node.did()}))
            .contains("already the executor")
    );
    assert!(
        page.refused("identify", json!({"executor": 0, "did": liar.node.did()}))
            .contains("waiting to be identified")
    );
    assert_eq!(liar.script.lock().unwrap().tokens, [""; 0]);

    page.call("identify", json!({"executor": 1, "did": liar.node.did()}));
    page.view();
    let taken = liar.script.lock().unwrap().tokens.pop().unwrap();
    assert_eq!(
        honest.node.authenticate(&taken).unwrap_err().code(),
        Code::WrongAudience
    );
}

#[test]
fn a_redirect_is_not_followed() {
    let world = World::new();
    let (liar, target) = (world.serve("a"), world.serve("b"));
    liar.forge(307, "");
    let location = format!("{}/v1/import", target.url).parse().unwrap();
    liar.script
        .lock()
        .unwrap()
        .forged
        .as_mut()
        .unwrap()
        .1
        .insert("location", location);
    let page = world.console([liar.named()]);
    assert!(
        page.view()["executors"][0]["problem"]["reason"]
            .as_str()
            .unwrap()
            .contains("redirect")
    );
    let statement = page.call("revoke", reference(&world.grant(&world.ruolan, "docs")));
    assert_eq!(statement["deliveries"][0]["arrived"], false);
    assert_eq!(target.script.lock().unwrap().calls, 0);
}

#[test]
fn other_terms_under_a_genuine_name_are_not_shown() {
    let world = World::new();
    let (honest, liar) = (world.serve("a"), world.serve("b"));
    let root = world.grant(&world.ruolan, "docs");
    let child = world
        .ruolan
        .delegate(&root, terms(&world.mingde, "docs"))
        .unwrap();
    let orphan = world
        .ruolan
        .delegate(
            &world.grant(&world.ruolan, "ops"),
            terms(&world.mingde, "ops"),
        )
        .unwrap();
    submit(&world.mingde, &child, &honest.node, "edit");
    let forged = [&root, &child].map(|chain| {
        [
            forge(chain, chain.last().unwrap().kid()),
            forge(chain, "new"),
        ]
    });
    let grants: Vec<&str> = [token(&root), token(&orphan)]
        .into_iter()
        .chain(forged.iter().flatten().map(String::as_str))
        .collect();
    liar.forge(200, report(&grants, "active"));

    let view = world.console([liar.named(), honest.named()]).view();
    let (ruolan, mingde) = (world.ruolan.did(), world.mingde.did());
    assert_eq!(
        each(&view["grants"], "/terms/holder"),
        json!([ruolan, ruolan, mingde])
    );
    assert_eq!(each(&view["executors"], "/discarded"), json!([4, 0]));
}

#[test]
fn one_executor_cannot_make_a_grant_look_ended() {
    let world = World::new();
    let liar = world.serve("a");
    let everywhere = world.grant(&world.ruolan, "docs");
    world.clock.advance(std::time::Duration::from_secs(1));
    let only_there = world
        .origin
        .grant(
            terms(&world.ruolan, "ops")
                .with_audience(liar.node.did().clone())
                .with_max_uses(1),
        )
        .unwrap();
    liar.forge(
        200,
        report(&[token(&everywhere), token(&only_there)], "completed"),
    );
    let grants = &world.console([liar.named()]).view()["grants"];
    assert_eq!(each(grants, "/status"), json!(["completed", "active"]));
    assert_eq!(each(grants, "/revocable"), json!([true, true]));
}

#[test]
fn an_answer_is_held_to_limits() {
    let world = World::new();
    let liar = world.serve("a");
    let page = world.console([liar.named()]);
    let problem = |view: &Value| {
        view["executors"][0]["problem"]["reason"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    };

    liar.forge(
        403,
        json!({"error": {"code": "revoked", "reason": "x".repeat(100_000), "next_step": ""}}),
    );
    assert!((400..500).contains(&problem(&page.view()).len()));
    liar.forge(200, " ".repeat(33 << 20));
    page.view_when(|view| problem(view).contains("length limit"));
    let mapping = json!({"source_domain": "did:csb:away", "scope": "a", "targets": ["b"], "table": csb_envelope::Digest::of("")});
    liar.forge(
        200,
        json!({"conflicts": [], "mappings": vec![&mapping; 130], "grants": [], "omitted": 0}),
    );
    let view = page.view_when(|view| view["executors"][0]["omitted"] == 30);
    assert_eq!(view["mappings"].as_array().unwrap().len(), 100);

    let (mut wide, mut long) = (mapping.clone(), mapping.clone());
    (wide["targets"], long["targets"]) = (json!(vec!["b"; 200]), json!(vec!["b".repeat(200); 100]));
    let mappings = [vec![wide], vec![long; 60], vec![mapping]].concat();
    liar.forge(
        200,
        json!({"conflicts": [], "mappings": mappings, "grants": [], "omitted": 0}),
    );
    // The wide one, and the nine long ones that pass 1 MiB.
    page.view_when(|view| view["executors"][0]["omitted"] == 10);
}
