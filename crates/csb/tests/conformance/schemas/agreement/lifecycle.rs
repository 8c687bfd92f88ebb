//! The schemas of renewals, workers' grants and inherited grants against what a node takes.

use std::sync::atomic::{AtomicU32, Ordering};

use csb::{Code, Node};
use csb_envelope::Digest;
use serde_json::{Value, json};

use super::{RUOLAN, URI, YILAN, disagreements, executor, segment};
use crate::vectors::{self, CAST, sign};
use crate::{items, text};

/// The claims of the first root grant with `claim` that a vector admits, as `YILAN` would issue it.
fn root_with(claim: &str) -> Value {
    let admitted = vectors::steps().filter(|step| step["expect"]["status"] == "admitted");
    let authorities = admitted.map(|step| &step["request"]["params"]["message"]["metadata"][URI]);
    let roots = authorities.filter_map(|authority| items(&authority["grants"]).first());
    let mut roots = roots.map(|root| segment(text(root), 1));
    let mut claims = roots.find(|claims| claims.get(claim).is_some()).unwrap();
    claims["iss"] = YILAN.into();
    claims
}

fn signed(claims: &Value, did: &str) -> String {
    let header = json!({"alg": "EdDSA", "typ": "JWT", "kid": CAST["principals"][did]["kid"]});
    sign(&header, claims, did)
}

/// Whether `node` gets past the shape of a grant. It reads these claims only once every signature holds.
fn takes(node: &Node, grant: &Value) -> bool {
    static SENT: AtomicU32 = AtomicU32::new(0);
    let unique = format!("invocation-{:08}", SENT.fetch_add(1, Ordering::Relaxed));
    let now = node.now().as_millis() / 1000;
    let claims = json!({
        "csb_use": "invocation", "iss": RUOLAN, "sub": RUOLAN, "aud": node.did(),
        "iat": now, "exp": now + 600, "nonce": unique, "jti": unique,
        "scope": ["docs"], "level": "execute", "delegation_id": "any",
        "msg_hash": Digest::of(r#"[{"text":"a"}]"#),
    });
    let authority = json!({"token": signed(&claims, RUOLAN), "grants": [signed(grant, YILAN)]});
    let request = json!({"message": {"text": "a"}, "authority": authority});
    node.admit(request.to_string()).code() != Some(Code::Malformed)
}

#[test]
fn a_renewed_bound_or_inherited_grant_fits_its_schema_exactly_when_a_node_takes_its_shape() {
    let node = executor();
    let faults = ["renewed_by", "cnf", "first_iss"].map(|claim| {
        let claims = root_with(claim);
        disagreements(text(&claims["csb_use"]), &claims, |claims| {
            takes(&node, claims)
        })
    });
    assert_eq!(faults.concat(), [""; 0]);
}

#[test]
fn a_mandate_fits_its_schema_exactly_when_a_node_takes_its_shape() {
    let (node, mut grant) = (executor(), root_with("renewed_by"));
    grant["renewed_by"].take();
    let mandate = text(&grant["mandate"]);
    let faults = disagreements("mandate", &segment(mandate, 1), |claims| {
        let mut grant = grant.clone();
        grant["mandate"] = signed(claims, YILAN).into();
        takes(&node, &grant)
    });

    assert_eq!(faults, [""; 0]);
}
