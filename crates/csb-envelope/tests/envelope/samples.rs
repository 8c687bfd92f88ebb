//! The requests and lists of `docs/samples`, which other implementations wrote.

use std::fs;

use csb_envelope::{Carrier, Code, Digest, Envelope, Level, Part, Timestamp, TrustList, json};

use crate::refused;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/samples");

fn sample(name: &str) -> Vec<u8> {
    fs::read(format!("{SAMPLES}/{name}.json")).unwrap()
}

/// Reads a request, and checks that writing it loses nothing.
fn request(name: &str) -> Envelope {
    let envelope = Envelope::parse(&sample(name)).unwrap();
    let value = |bytes: &[u8]| serde_json::from_slice::<json::Value>(bytes).unwrap();
    assert_eq!(value(envelope.to_string().as_bytes()), value(&sample(name)));
    envelope
}

#[test]
fn every_sdk_sends_the_same_hash() {
    let expected = Digest::of(r#"[{"text":"跨域请求"},{"data":{"n":1,"nil":null}}]"#);
    for (name, carrier) in [
        ("js-0.3.14-wire-0.3", Carrier::A2a03),
        ("js-1.3.0-wire-0.3", Carrier::A2a03),
        ("js-1.3.0-wire-1.0", Carrier::A2a10),
        ("python-0.3.26-wire-0.3", Carrier::A2a03),
        ("python-1.4.1-wire-0.3", Carrier::A2a03),
        ("python-1.4.1-wire-1.0", Carrier::A2a10),
    ] {
        let envelope = request(&format!("a2a/{name}"));
        assert_eq!(envelope.carrier(), Some(carrier));
        assert_eq!(Part::digest(envelope.parts()), Ok(expected), "{name}");
    }
}

#[test]
fn the_signed_requests_have_the_hash_that_python_gave_them() {
    for (name, grants) in [("signed/local", 2), ("signed/foreign", 1)] {
        let envelope = request(name);
        assert_eq!(envelope.authority().unwrap().grants().count(), grants);
        assert_eq!(
            Part::digest(envelope.parts()),
            "DorH37qJ8GQNe3vJQndC1KlIjE5Pfv1DTpslhNh7YRw".parse()
        );
    }
}

#[test]
fn v0_8_requests() {
    let id = Some("del_1798212048720_daf1e18e");
    for (name, carrier, text, id) in [
        (
            "a2a-tasks-send",
            Some(Carrier::TasksSend),
            Some("请更新协议 🌸"),
            id,
        ),
        ("text", Some(Carrier::Bare), Some("完成任务"), id),
        (
            "null-delegation-id",
            Some(Carrier::Bare),
            Some("删除"),
            None,
        ),
        ("no-message-no-sender", None, None, id),
    ] {
        let envelope = request(&format!("v0.8/{name}"));
        let header = envelope.authority().unwrap();
        assert_eq!(
            (
                envelope.carrier(),
                envelope.parts().first().and_then(Part::as_text)
            ),
            (carrier, text)
        );
        assert_eq!(
            (
                header.delegated_by(),
                header.level(),
                header.delegation_id()
            ),
            (Some("一澜"), Some(Level::Execute), id)
        );
    }
    refused(
        Envelope::parse(&sample("v0.8/unknown-level")),
        Code::Malformed,
        "INFORM",
    );
    refused(
        Envelope::parse(&sample("v0.8/nested-scope-array")),
        Code::Malformed,
        "`scope`: item 1",
    );
}

#[test]
fn the_damaged_entry_of_the_v0_8_list_is_named_and_left_out() {
    let list =
        TrustList::from_json(&json::parse_object(&sample("v0.8/delegations")).unwrap()).unwrap();
    let entries: Vec<_> = list
        .entries()
        .iter()
        .map(|entry| (entry.grantee(), entry.expires_at()))
        .collect();
    assert_eq!(
        entries,
        [
            ("若兰 🌸", None),
            ("阿轩 🔧", None),
            ("墨丘", Some(Timestamp::from_secs(4_102_444_800)))
        ]
    );
    let [damaged] = list.damaged() else {
        panic!("{:?}", list.damaged())
    };
    assert!(
        damaged
            .reason()
            .starts_with(r#"entry 4 ("del_1798212048721_1a350667"): `grantee`"#)
    );
}
