//! What a stranger's input costs in memory, measured by counting allocations.
//!
//! It is a program of its own, since counting slows every allocation.
#![cfg(test)]

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use csb_envelope::{Code, Envelope, Level, Part, Scopes, json};
use csb_node::{Error, ManualClock, Node};
use csb_sig::{Chain, Identity, Order, SecretKey};
use csb_trust::{Declaration, TrustedDomain};
use serde_json::{Value, json};

const SIZE: usize = 100 << 10;
const MIB: usize = 1 << 20;

/// A hole in a template.
const HOLE: &str = "\"?\"";

/// Runs `parse`, and asserts that its peak is at most 10 times `input`, plus `allowance`.
#[track_caller]
fn within<T>(allowance: usize, input: &str, parse: impl FnOnce(&str) -> T) -> T {
    let mut outcome = None;
    let peak = allocation_counter::measure(|| outcome = Some(parse(input))).bytes_max;
    let end = input.get(input.len().saturating_sub(300)..);
    assert!(
        peak <= (10 * input.len() + allowance) as u64,
        "{peak} bytes for {} that end in {end:?}",
        input.len()
    );
    outcome.unwrap()
}

fn list(item: &str, size: usize) -> String {
    format!("[{}]", vec![item; size / (item.len() + 1)].join(","))
}

fn nested(open: &str, close: &str) -> String {
    format!("{}0{}", open.repeat(50), close.repeat(50))
}

fn wide(prefix: &str, value: &str, size: usize) -> String {
    let letters = || ('0'..='z').filter(|letter| *letter != '\\');
    let names = letters().flat_map(|a| letters().map(move |b| format!("{a}{b}")));
    let names = names.flat_map(|name| ["", "!", "#", "%"].map(|end| format!("{name}{end}")));
    let members = names.map(|name| format!(r#""{prefix}{name}":{value}"#));
    let count = size / (prefix.len() + value.len() + 7);
    format!("{{{}}}", members.take(count).collect::<Vec<_>>().join(","))
}

/// The JSON values that take the most memory for their size.
fn shapes(size: usize) -> Vec<String> {
    let items = [
        &nested(r#"{"":"#, "}"),
        &nested("[", "]"),
        r#"{"":0}"#,
        "{}",
        "[[[[[]]]]]",
        "0",
        "9e15",
        r#""""#,
        r#""\n""#,
        r#"{"url":""}"#,
        r#"{"data":0}"#,
        r#"{"data":[]}"#,
        r#"{"":[[[]]]}"#,
        r#"{"url":"","metadata":{"":0}}"#,
    ];
    let mut shapes = Vec::from(items.map(|item| list(item, size)));
    shapes.extend([
        wide("", "0", size),
        wide(r"\n", "[]", size),
        format!("{{{}}}", vec![r#""":0"#; size / 5].join(",")),
        format!(r#"{{"{}\n":0,"b":0}}"#, "k".repeat(size)),
        format!(r#""{}\u0000\"""#, "t".repeat(size)),
    ]);
    shapes
}

/// Dense values, padded so that they pass as a small share of the whole.
fn padded(size: usize) -> [String; 3] {
    let dense = |share| list(r#"{"a":0}"#, size / share);
    let spaces = " ".repeat(size);
    [
        format!(r#"{{"k":{}{spaces}}}"#, dense(10)),
        format!(r#"{{"k":{},"pad":"{spaces}"}}"#, dense(4)),
        format!("[{}{spaces}]", dense(4)),
    ]
}

fn node(name: &str) -> Node {
    let clock = ManualClock::new(csb_envelope::Timestamp::from_secs(1_800_000_000));
    let builder = Node::builder().with_clock(clock);
    builder.in_memory(&format!("did:csb:{name}")).unwrap()
}

fn signed(sender: &Node, executor: &Node, part: Part) -> String {
    let scopes = Scopes::new(["docs"]).unwrap();
    let order = Order::new(executor.did(), scopes, Level::Execute).with_part(part);
    sender.instruct(&Chain::new(), order).unwrap().to_string()
}

/// A well-formed invocation by a key that `executor` does not know.
fn strangers_token(executor: &Node) -> String {
    let message = signed(&node("away:origin:who"), executor, Part::text("go"));
    let envelope: Envelope = message.parse().unwrap();
    envelope.authority().unwrap().token().unwrap().into()
}

/// `token` with the claims in `more`, and `shape` in their hole.
fn forged(token: &str, more: Value, shape: &str) -> String {
    let segments: Vec<_> = token.split('.').collect();
    let mut claims = json::parse_object(&URL_SAFE_NO_PAD.decode(segments[1]).unwrap()).unwrap();
    claims.extend(more.as_object().unwrap().clone());
    let claims = json!(claims).to_string().replace(HOLE, shape);
    [segments[0], &URL_SAFE_NO_PAD.encode(claims), segments[2]].join(".")
}

#[test]
fn a_message_of_any_shape_takes_at_most_ten_times_its_size() {
    let executor = node("home:agent:exec");
    let token = strangers_token(&executor);
    let templates = [
        json!({"message": {"parts": "?"}, "authority": {"token": token}}),
        json!({"message": {"parts": [{"data": "?"}]}, "authority": {"token": token}}),
        json!({"message": {"parts": [{"text": "", "metadata": {"a": "?"}}]}, "authority": {"token": token}}),
        json!({"message": {"text": ""}, "authority": {"token": token, "grants": "?"}}),
        json!({"message": {"text": ""}, "authority": {"token": token, "scope": "?"}}),
        json!({"message": {"text": ""}, "authority": {"cross_domain": {"scope_mapping_ref": "?"}}}),
    ];
    // The first refusal sets up the node's tally.
    _ = executor.admit("");
    for shape in shapes(SIZE).into_iter().chain(padded(SIZE)) {
        for template in &templates {
            let body = template.to_string().replace(HOLE, &shape);
            let verdict = within(16 << 10, &body, |body| executor.admit(body));
            assert!(verdict.refusal().is_some());
        }
        let body = templates[1].to_string().replace(HOLE, &shape);
        _ = within(16 << 10, &body, |body| {
            Part::digest(Envelope::parse(body.as_bytes())?.parts())
        });
    }
}

#[test]
fn a_strangers_data_is_neither_built_nor_hashed() {
    let executor = node("home:agent:exec");
    let data = list(&nested(r#"{"":"#, "}"), SIZE);
    let authority = json!({"token": strangers_token(&executor)});
    let body = format!(r#"{{"message":{{"parts":[{{"data":{data}}}]}},"authority":{authority}}}"#);
    within(0, &body, |body| Envelope::parse(body.as_bytes())).unwrap();
    let judge = || assert_eq!(executor.admit(&body).code(), Some(Code::UnknownKey));
    let allocations = allocation_counter::measure(judge).count_total;
    assert!(allocations < 500, "{allocations} for 20,000 objects");
}

#[test]
fn a_table_of_small_records_is_admitted_whole() {
    let (origin, executor) = (node("home:origin:yilan"), node("home:agent:exec"));
    executor.pin(&origin.document().unwrap()).unwrap();
    let table: Value = (0..8000).map(|id| json!({"id": id, "ok": true})).collect();
    let message = signed(&origin, &executor, Part::data(table.clone()));
    let verdict = within(0, &message, |message| executor.admit(message));
    let parts = verdict.admitted().unwrap().parts();
    assert_eq!(parts[0].as_data(), Some(&table));
}

#[test]
fn an_object_is_built_within_the_bound_or_refused() {
    let mut refused = 0;
    for shape in [12 << 10, 48 << 10, SIZE].into_iter().flat_map(shapes) {
        let text = format!(r#"{{"a":{shape}}}"#);
        let outcome = within(2 * MIB, &text, |text| json::parse_object(text.as_bytes()));
        if let Some(refusal) = outcome.err().filter(|it| it.code() == Code::TooLarge) {
            assert!(refusal.reason().contains("8 times its size"), "{refusal}");
            assert!(text.len() > 16 << 10, "a token's claims must be readable");
            refused += 1;
        }
    }
    assert!(refused > 0);
    let dense = format!(r#"{{"a":{}}}"#, list(r#"{"":0}"#, SIZE));
    json::parse_trusted_object(dense.as_bytes()).unwrap();
}

#[test]
fn the_tokens_of_a_message_share_one_allowance() {
    let executor = node("home:agent:exec");
    let token = strangers_token(&executor);
    let grant = json!({
        "csb_use": "grant", "delegation_id": "d", "grantor": "did:csb:away:origin:who",
        "domain": "did:csb:away", "constraints": {"a": "?"},
    });
    let invocation = json!({
        "delegation_id": "d", "instruction": {"resource": "r", "action": "a", "args": {"a": "?"}},
    });
    let judge = |shape: &str, others: usize| {
        let grants = vec![forged(&token, grant.clone(), shape); others];
        let token = forged(&token, invocation.clone(), shape);
        let authority = json!({"token": token, "grants": grants, "documents": grants});
        let body = json!({"message": {"text": ""}, "authority": authority}).to_string();
        let verdict = within(6 * MIB, &body, |body| executor.admit(body));
        verdict.refusal().unwrap().clone()
    };
    let dense = list(&nested(r#"{"":"#, "}"), 11_000);
    assert_eq!(judge(&dense, 0).code(), Code::UnknownKey);
    assert_eq!(
        judge(&list("\"order-1\"", 11_000), 16).code(),
        Code::UnknownKey
    );
    let refusal = judge(&dense, 16);
    assert_eq!(refusal.code(), Code::TooLarge);
    assert!(refusal.reason().contains("memory limit"), "{refusal}");
    for size in [400, 800, 1600] {
        judge(&list(&nested(r#"{"":"#, "}"), size), 16);
    }
}

#[test]
fn a_statement_of_any_shape_takes_at_most_ten_times_its_size() {
    let (origin, executor) = (node("away:origin:who"), node("home:agent:exec"));
    executor.pin(&origin.document().unwrap()).unwrap();
    let home = TrustedDomain::new(executor.did().domain(), origin.now());
    let genuine = json!(origin.declare(home).unwrap());
    let with_hole = |pointer: &str| {
        let mut file = genuine.clone();
        file.pointer_mut(pointer).unwrap()["more"] = "?".into();
        file.to_string()
    };
    let templates = ["", "/trust_declaration", "/trust_declaration/signature"].map(with_hole);
    for shape in shapes(SIZE / 2).into_iter().chain(padded(SIZE)) {
        for template in &templates {
            let text = template.replace(HOLE, &shape);
            let outcome = within(0, &text, |text| executor.import_signed(text));
            assert!(matches!(outcome, Err(Error::Refused(_))));
        }
    }
    let short = templates[1].replace(HOLE, &list(&nested(r#"{"":"#, "}"), 15_000));
    within(6 * MIB, &short, |text| executor.import_signed(text)).unwrap_err();
    within(0, &"a ".repeat(SIZE), |text| executor.import_signed(text)).unwrap_err();
}

#[test]
fn json_that_is_no_declaration_is_not_built_for_a_stranger() {
    let executor = node("home:agent:exec");
    let notice = json!({
        "id": format!("ntc_{:032}", 0), "kind": "test", "priority": "high",
        "recipient": executor.did(), "language": "en", "text": "", "data": {"k": "?"},
    });
    let templates = [
        (json!({"data": "?"}), None),
        (json!({"message": {"parts": "?"}}), None),
        (json!({"scope_mapping": "?"}), None),
        (json!({"notice": notice}), Some("test")),
        (
            json!({"message": {"parts": [{"data": notice}]}}),
            Some("test"),
        ),
        (notice, Some("test")),
    ];
    for shape in padded(SIZE) {
        for (template, kind) in &templates {
            let text = template.to_string().replace(HOLE, &shape);
            let outcome = within(0, &text, |text| executor.import_signed(text));
            assert_eq!(outcome.as_ref().ok().map(|it| it.kind()), *kind);
        }
    }
}

#[test]
fn the_longest_declaration_is_taken_from_anyone() {
    let executor = node("home:agent:exec");
    let did = "did:csb:away:origin:who".parse().unwrap();
    let origin = Identity::new(did, SecretKey::generate().unwrap());
    executor.pin(&origin.document()).unwrap();
    let trusted = (0..Declaration::MAX_DOMAINS).map(|number| {
        TrustedDomain::new(
            format!("did:csb:d{number}").parse().unwrap(),
            executor.now(),
        )
    });
    let declaration = Declaration::sign(&origin, trusted, executor.now()).unwrap();
    let imported = executor.import_signed(&json!(declaration).to_string());
    assert!(imported.unwrap().changed());
}
