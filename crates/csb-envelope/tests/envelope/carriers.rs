//! Where each carrier keeps a message and its authority.

use csb_envelope::{
    Authority, Carrier, Code, CrossDomain, EXTENSION_URI, Envelope, Level, MAX_MESSAGE_BYTES,
    MESSAGE_BYTES_CEILING, Part, SandboxLevel, Scopes, Timestamp,
};
use serde_json::{Value, json};

use crate::{read, refused};

fn authority() -> Authority {
    Authority::signed(["g1", "g2"], "t").with_documents(["d"])
}

fn block() -> CrossDomain {
    CrossDomain::new(&"did:csb:a".parse().unwrap(), &"did:csb:b".parse().unwrap())
        .with_sandbox_level(SandboxLevel::Restricted)
        .with_scope_mapping_ref("map")
}

fn written(carrier: Carrier) -> Value {
    let envelope = Envelope::new(carrier, "m", &[Part::text("go")]).unwrap();
    let envelope = envelope
        .with_task_id("t")
        .unwrap()
        .with_context_id("c")
        .unwrap();
    json!(
        envelope
            .with_authority(&authority(), Some(&block()))
            .unwrap()
    )
}

#[test]
fn each_carrier_is_written_as_its_specification_has_it() {
    let cross_domain = json!({
        "source_domain": "did:csb:a", "target_domain": "did:csb:b", "sandbox_level": "restricted", "scope_mapping_ref": "map",
        "trust_chain": [{"domain": "did:csb:a", "hop": 0}, {"domain": "did:csb:b", "hop": 1}],
    });
    let tokens = json!({"grants": ["g1", "g2"], "token": "t", "documents": ["d"]});
    let mut extension = tokens.clone();
    extension["cross_domain"] = cross_domain.clone();
    let v10 = json!({"message": {
        "messageId": "m", "role": "ROLE_USER", "parts": [{"text": "go"}], "taskId": "t", "contextId": "c",
        "extensions": ["urn:csb:delegation:v0.9"], "metadata": {"urn:csb:delegation:v0.9": extension},
    }});
    let mut v03 = v10.clone();
    v03["message"]["kind"] = json!("message");
    v03["message"]["role"] = json!("user");
    v03["message"]["parts"][0]["kind"] = json!("text");
    let mut message = json!({"role": "user", "parts": [{"type": "text", "text": "go"}], "cross_domain": cross_domain});
    let task = json!({"id": "t", "sessionId": "c", "message": message, "authority": tokens});
    for (carrier, method, params) in [
        (Carrier::A2a10, "SendMessage", &v10),
        (Carrier::A2a10Stream, "SendStreamingMessage", &v10),
        (Carrier::A2a03, "message/send", &v03),
        (Carrier::A2a03Stream, "message/stream", &v03),
        (Carrier::TasksSend, "tasks/send", &task),
    ] {
        assert_eq!(
            written(carrier),
            json!({"jsonrpc": "2.0", "id": "m", "method": method, "params": params})
        );
    }
    (message["taskId"], message["contextId"]) = (json!("t"), json!("c"));
    assert_eq!(
        written(Carrier::Bare),
        json!({"message": message, "authority": tokens})
    );
}

#[test]
fn each_carrier_is_read_back() {
    for &carrier in Carrier::OF_MESSAGES {
        let envelope = read(&written(carrier)).unwrap();
        assert_eq!(envelope.carrier(), Some(carrier));
        assert_eq!(
            (envelope.task_id(), envelope.context_id()),
            (Some("t"), Some("c"))
        );
        assert_eq!(envelope.cross_domain(), Some(&block()));
        let authority = envelope.authority().unwrap();
        assert_eq!(authority.token(), Some("t"));
        assert_eq!(
            authority
                .grants()
                .chain(authority.documents())
                .collect::<Vec<_>>(),
            ["g1", "g2", "d"]
        );
    }
}

#[test]
fn unknown_members_survive_at_every_level() {
    fn mark(value: &mut Value) {
        match value {
            Value::Object(members) => {
                members.values_mut().for_each(mark);
                members.insert("x-未知".into(), json!([null, 1.5, u64::MAX]));
            }
            Value::Array(items) => items.iter_mut().for_each(mark),
            _ => {}
        }
    }
    for &carrier in Carrier::OF_MESSAGES {
        let mut request = written(carrier);
        mark(&mut request);
        let envelope = read(&request).unwrap();
        assert_eq!(envelope.to_string(), request.to_string());
        assert_eq!(envelope.parts(), [Part::text("go")]);
        let (authority, block) = (
            envelope.authority().unwrap().clone(),
            envelope.cross_domain().cloned(),
        );
        assert_eq!(
            json!(envelope.with_authority(&authority, block.as_ref()).unwrap()),
            request
        );
    }
}

#[test]
fn the_authority_may_be_in_any_one_place_and_is_replaced_there() {
    for places in 0..8_u8 {
        let at = |bit: u8| (places & bit != 0).then(|| json!({"token": "old"}));
        let outcome = read(&json!({"method": "SendMessage", "params": {
            "authority": at(1),
            "message": {"text": "go", "authority": at(2), "metadata": {EXTENSION_URI: at(4)}, "extensions": ["other"]},
        }}));
        if places.count_ones() > 1 {
            refused(outcome, Code::Malformed, "two authority objects");
            continue;
        }
        let envelope = outcome.unwrap();
        assert_eq!(envelope.authority().is_some(), places != 0);
        let replaced = envelope.with_authority(&authority(), None).unwrap();
        assert_eq!(replaced.authority(), Some(&authority()));
        assert_eq!(
            json!(replaced)["params"]["message"]["extensions"],
            json!(["other", EXTENSION_URI])
        );
    }
}

#[test]
fn a_plain_header_round_trips_also_with_whole_floats() {
    let (scopes, at) = (
        Scopes::new(["docs"]).unwrap(),
        Timestamp::from_secs(1_800_000_000),
    );
    let header = Authority::plain("一澜", &scopes, Level::Request, at)
        .with_delegation_id("d")
        .with_expires_at(at);
    let text = json!({"message": {"text": "go"}, "authority": header}).to_string();
    let envelope: Envelope = text
        .replace("1800000000000", "1800000000000.0")
        .parse()
        .unwrap();
    let read = envelope.authority().unwrap();
    assert_eq!(
        (read.delegated_by(), read.delegation_id(), read.token()),
        (Some("一澜"), Some("d"), None)
    );
    assert_eq!(
        (read.scopes(), read.level()),
        (Some(scopes), Some(Level::Request))
    );
    assert_eq!((read.issued_at(), read.expires_at()), (Some(at), Some(at)));
}

#[test]
fn a_mistyped_authority_member_is_named() {
    for name in [
        "delegated_by",
        "delegation_id",
        "token",
        "issued_at",
        "expires_at",
        "grants",
        "documents",
        "scope",
        "level",
        "cross_domain",
    ] {
        for wrong in [json!(true), json!([1]), json!(-1)] {
            refused(
                read(&json!({"message": {"text": "go"}, "authority": {name: wrong}})),
                Code::Malformed,
                name,
            );
        }
    }
}

#[test]
fn an_ambiguous_or_empty_request_is_refused() {
    for (request, named) in [
        (json!({}), "no `message`"),
        (json!({"method": "SendMessage"}), "no `message`"),
        (json!({"message": "go"}), "`message`"),
        (json!({"message": {}}), "exactly one"),
        (
            json!({"message": {"text": "a", "parts": [{"text": "b"}]}}),
            "exactly one",
        ),
        (
            json!({"message": {"text": "a", "taskId": "1", "task_id": "2"}}),
            "task_id",
        ),
        (
            json!({"method": "tasks/send", "params": {"sessionId": "1", "message": {"text": "a", "contextId": "2"}}}),
            "sessionId",
        ),
        (
            json!({"message": {"text": "a", "cross_domain": {}}, "authority": {"cross_domain": {}}}),
            "two `cross_domain`",
        ),
        (
            json!({"message": {"text": "a", "cross_domain": {"sandbox_level": "tight"}}}),
            "tight",
        ),
        (
            json!({"method": "tasks/cancel", "params": {"authority": {"token": "t"}}}),
            "tasks/cancel",
        ),
    ] {
        refused(read(&request), Code::Malformed, named);
    }
}

#[test]
fn a_hint_that_cannot_be_read_is_ignored() {
    let hints =
        json!({"source_domain": 1, "trust_chain": [1, {"domain": "x"}, {"domain": "did:csb:a"}]});
    let envelope = read(&json!({"message": {"text": "a", "cross_domain": hints}})).unwrap();
    let block = envelope.cross_domain().unwrap();
    assert_eq!(block.source_domain(), None);
    assert_eq!(
        block.trust_chain().collect::<Vec<_>>(),
        ["did:csb:a".parse().unwrap()]
    );
}

#[test]
fn a_message_has_at_most_4_mib_unless_its_reader_allows_more() {
    let mut request = br#"{"message":{"text":"go"}}"#.to_vec();
    request.resize(4 * 1024 * 1024, b' ');
    Envelope::parse(&request).unwrap();
    request.push(b' ');
    refused(Envelope::parse(&request), Code::TooLarge, "4194304");
    let with = |length| Envelope::new(Carrier::A2a10, "m", &[Part::text("a".repeat(length))]);
    let long = with(MAX_MESSAGE_BYTES).unwrap().to_string();
    assert!(Envelope::parse_up_to(long.len(), long.as_bytes()).is_ok());
    assert_eq!(
        with(MESSAGE_BYTES_CEILING).unwrap_err().code(),
        Code::TooLarge
    );
}

/// A request in the shape of §5.3.2, which has no JSON-RPC id and no dates.
fn cross_domain_request(sandbox: &str) -> Value {
    json!({"jsonrpc": "2.0", "method": "tasks/send", "params": {
        "id": "t9", "sessionId": "s4",
        "message": {
            "role": "agent", "parts": [{"type": "text", "text": "请校对书目"}],
            "cross_domain": {
                "source_domain": "did:csb:press", "target_domain": "did:csb:library",
                "trust_chain": [{"domain": "did:csb:press", "hop": 0}, {"domain": "did:csb:library", "hop": 1}],
                "scope_mapping_ref": "books", "sandbox_level": sandbox,
            },
        },
        "authority": {"delegated_by": "主编", "scope": ["books"], "level": "request", "delegation_id": "d7"},
    }})
}

#[test]
fn a_request_moves_to_any_carrier_with_all_that_is_checked() {
    let mut unclaimed = cross_domain_request("Restricted");
    unclaimed["params"]["authority"].take();
    for request in [cross_domain_request("restricted"), unclaimed] {
        let request = read(&request).unwrap();
        let sandbox = request.cross_domain().unwrap().sandbox_level();
        assert_eq!(sandbox, Some(SandboxLevel::Restricted));
        for &carrier in Carrier::OF_MESSAGES {
            let moved = request.to_carrier(carrier, "m1").unwrap();
            assert_eq!(moved.carrier(), Some(carrier));
            assert_eq!(moved.parts(), request.parts());
            assert_eq!(moved.cross_domain(), request.cross_domain());
            assert_eq!(
                (moved.task_id(), moved.context_id()),
                (Some("t9"), Some("s4"))
            );
            let back = moved.to_carrier(Carrier::TasksSend, "m2").unwrap();
            assert_eq!(back.authority(), request.authority());
        }
    }
}

#[test]
fn a_pasted_list_of_sandbox_levels_is_refused_with_the_choices() {
    let refusal = read(&cross_domain_request("isolated | restricted | full")).unwrap_err();
    assert!(refusal.reason().contains("`sandbox_level`"), "{refusal}");
    assert_eq!(
        refusal.next_step(),
        "Choose one of isolated, restricted, full."
    );
}
