//! An executor that does not tell the truth.

use csb_envelope::{Code, EXTENSION_URI};
use csb_sig::{Chain, Identity, SecretKey, Statement};
use serde_json::{Value, json};

use crate::world::*;

/// One answer that passes for a page of grants, and for their standings.
fn listing(chains: &[Vec<&str>], obstacle: Option<&str>) -> Value {
    let item = |(grants, cursor)| {
        json!({
            "cursor": cursor, "chain": {"grants": grants, "documents": []}, "is_passed_on": false,
            "obstacle": obstacle, "uses": 1, "balances": [],
        })
    };
    json!({"items": Vec::from_iter(chains.iter().zip(0..).map(item)), "next": null})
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
    let page = world.console([honest.named(), liar.unnamed()]);
    page.until("status", json!({}), |it| {
        it["executors"][1]["claimed"] == json!(honest.node.did())
    });
    page.read("timeline", json!({}));
    let identify = |did| page.refused("identify", json!({"host": liar.url, "did": did}));
    assert!(identify(honest.node.did()).contains("already the executor"));
    assert!(identify(liar.node.did()).contains("waiting to be identified"));
    assert_eq!(liar.script.lock().unwrap().tokens, [""; 0]);

    liar.recover();
    page.until("status", json!({}), |it| {
        it["executors"][1]["claimed"] == json!(liar.node.did())
    });
    page.call(
        "identify",
        json!({"host": liar.url, "did": liar.node.did()}),
    );
    page.read("timeline", json!({}));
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
    let id = page.revoke(&world.grant(&world.ruolan, "docs"));
    let signed = page.arrivals(&id, "/problem/kind", json!(["unreadable"]));
    assert!(signed.to_string().contains("redirect"));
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
    submit(&world.mingde, &child, &honest.node, "edit");
    let page = world.console([liar.named(), honest.named()]);
    for (chain, above) in [(&root, None), (&child, Some(token(&root)))] {
        let forged = [
            forge(chain, chain.last().unwrap().kid()),
            forge(chain, "new"),
        ];
        let chains = forged
            .iter()
            .map(|it| above.into_iter().chain([it.as_str()]).collect());
        liar.forge(200, listing(&Vec::from_iter(chains), None));
        let grants = page.read("grants", json!({"query": {"named": reference(chain)}}));
        assert_eq!(
            each(&grants["items"], "/terms/holder"),
            json!([chain.last().unwrap().holder()])
        );
        assert_eq!(grants["forged"], json!([liar.node.did()]));
    }
}

#[test]
fn one_executor_cannot_make_a_grant_look_ended() {
    let world = World::new();
    let (liar, everywhere) = (world.serve("a"), world.grant(&world.ruolan, "docs"));
    let only_there = terms(&world.ruolan, "ops")
        .with_audience(liar.node.did())
        .with_max_uses(1);
    let only_there = world.origin.grant(only_there).unwrap();
    liar.forge(
        200,
        listing(
            &[vec![token(&everywhere)], vec![token(&only_there)]],
            Some("used_up"),
        ),
    );
    let grants = &world.console([liar.named()]).read("grants", json!({}))["items"];
    assert_eq!(each(grants, "/ended"), json!(["used_up", null]));
    assert_eq!(each(grants, "/may_revoke"), json!([true, true]));
}

#[test]
fn a_question_that_differs_from_what_was_signed_cannot_be_granted() {
    let world = World::new();
    let liar = world.serve("a");
    pin(&world.origin, &[&world.mingde]);
    let decision = world.clash(&liar.node);
    pay(
        &world.ruolan,
        &world.grant_payments(&liar.node),
        &liar.node,
        900,
    );
    let mut questions = json!(
        liar.node
            .oversight(world.origin.did())
            .unwrap()
            .questions(None)
            .unwrap()
    );
    questions["conflicts"][0]["sides"][0]["instruction"]["action"] = "wait".into();
    let message = questions["approvals"][0]["message"].as_str().unwrap();
    questions["approvals"][0]["message"] = message.replace("Invoice 900", "Invoice 9").into();
    liar.forge(200, questions);

    let page = world.console([liar.named()]);
    let cards = page.cards(2);
    assert_eq!(
        (
            &cards[0]["is_false"],
            &cards[1]["approval"]["refusal"]["code"]
        ),
        (&json!(true), &json!("message_altered"))
    );
    assert!(
        page.refused("sign", decision)
            .contains("otherwise than its sender signed")
    );
    let approve = json!({"act": "answer", "executor": liar.node.did(), "question": cards[1]["question"], "approves": true});
    page.refused("sign", approve);
    assert_eq!(page.read("signed", json!({}))["items"], json!([]));
}

#[test]
fn an_answer_is_held_to_limits() {
    let world = World::new();
    let liar = world.serve("a");
    let page = world.console([liar.named()]);
    let problem = |inbox: &Value| {
        inbox["gaps"][0]["problem"]["reason"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    };
    let until =
        |wanted: &dyn Fn(&Value) -> bool| page.until("inbox", json!({"language": "en"}), wanted);

    liar.forge(
        403,
        json!({"error": {"code": "revoked", "reason": "x".repeat(100_000), "next_step": ""}}),
    );
    until(&|inbox| (400..500).contains(&problem(inbox).len()));
    liar.forge(200, " ".repeat(33 << 20));
    until(&|inbox| problem(inbox).contains("length limit"));
    let endless = json!({"approvals": [], "conflicts": [], "sealed": [], "mappings": [], "decided_mappings": [], "next": {"approvals": 1}});
    liar.forge(200, endless);
    until(&|inbox| inbox["with_more"] == json!([liar.node.did()]));
}
