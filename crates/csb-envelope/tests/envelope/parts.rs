//! Parts, and the hash that a signature covers.

use csb_envelope::{Carrier, Code, Digest, Envelope, Part, Refusal};
use serde_json::json;

use crate::refused;

fn hash(parts: &str) -> Result<Digest, Refusal> {
    let envelope: Envelope = format!(r#"{{"message":{{"parts":[{parts}]}}}}"#).parse()?;
    Part::digest(envelope.parts())
}

#[test]
fn the_hash_is_the_same_in_every_carrier() {
    let parts = [
        Part::text("请更新 🌸").with_metadata(json!({"k": 1.0}).as_object().unwrap().clone()),
        Part::data(json!({"b": null, "a": []})),
        Part::raw(b"\xff\xfe")
            .with_filename("图.png")
            .with_media_type("image/png"),
        Part::url("https://example.org/a"),
    ];
    let canonical = concat!(
        r#"[{"metadata":{"k":1},"text":"请更新 🌸"},{"data":{"a":[],"b":null}},"#,
        r#"{"filename":"图.png","mediaType":"image/png","raw":"//4="},{"url":"https://example.org/a"}]"#,
    );
    for &carrier in Carrier::OF_MESSAGES {
        let envelope = Envelope::new(carrier, "m", &parts).unwrap();
        assert_eq!(envelope.parts(), parts);
        assert_eq!(Part::digest(envelope.parts()), Ok(Digest::of(canonical)));
    }
}

#[test]
fn every_spelling_of_a_part_hashes_as_a2a_1_0_has_it() {
    let file = r#"{"filename":"f","mediaType":"m","raw":"AA=="}"#;
    for (spelling, canonical) in [
        (
            r#"{"type":"text","text":"\u82e5\ud83c\udf38"}"#,
            r#"{"text":"若🌸"}"#,
        ),
        (
            r#"{"text":"","filename":"","mediaType":null,"metadata":{}}"#,
            r#"{"text":""}"#,
        ),
        (
            r#"{"text":"\u2028\/\u001F\n"}"#,
            "{\"text\":\"\u{2028}/\\u001f\\n\"}",
        ),
        (
            r#"{"kind":"file","file":{"bytes":"AA==","name":"f","mimeType":"m"}}"#,
            file,
        ),
        (r#"{"raw":"AA==","filename":"f","media_type":"m"}"#, file),
        (r#"{"kind":"file","file":{"uri":"u"}}"#, r#"{"url":"u"}"#),
        (r#"{"data":null}"#, r#"{"data":null}"#),
        (
            r#"{"data":[1.0,-0.0,1E3,0.10,1e21,1e-7]}"#,
            r#"{"data":[1,0,1000,0.1,1e+21,1e-7]}"#,
        ),
        // JCS sorts by UTF-16 units, which puts an emoji before a full-width letter.
        (
            r#"{"data":{"Ａ":1,"🌸":2,"若":3}}"#,
            r#"{"data":{"若":3,"🌸":2,"Ａ":1}}"#,
        ),
    ] {
        assert_eq!(
            hash(spelling),
            Ok(Digest::of(format!("[{canonical}]"))),
            "{spelling}"
        );
    }
    assert_ne!(hash(r#"{"text":"\u00e9"}"#), hash(r#"{"text":"e\u0301"}"#));
}

#[test]
fn a_part_that_could_be_read_two_ways_is_refused() {
    for (part, named) in [
        ("{}", "exactly one"),
        (r#""go""#, "an object"),
        (r#"{"text":1}"#, "a string"),
        (r#"{"text":"a","data":{}}"#, "exactly one"),
        (r#"{"file":{"bytes":"AA==","uri":"u"}}"#, "exactly one"),
        (r#"{"kind":"data","text":"a"}"#, "`kind`"),
        (r#"{"type":"text","file":{"uri":"u"}}"#, "`type`"),
        (
            r#"{"filename":"a","file":{"uri":"u","name":"b"}}"#,
            "disagrees",
        ),
    ] {
        let second = format!(r#"{{"text":"ok"}},{part}"#);
        refused(hash(&second), Code::Malformed, named);
        refused(hash(&second), Code::Malformed, "item 2");
    }
}

#[test]
fn integers_stop_at_2_to_the_53() {
    for part in [r#"{"data":{"n":[N]}}"#, r#"{"text":"","metadata":{"n":N}}"#] {
        let number = |digits| hash(&part.replace('N', digits));
        assert_eq!(
            number("9007199254740992").unwrap(),
            number("9007199254740992.0").unwrap()
        );
        for fine in [
            "-9007199254740992",
            "1e300",
            r#"[1e21,"\"1000000000000000000000"]"#,
        ] {
            number(fine).unwrap();
        }
        for beyond in [
            "9007199254740993",
            "-9007199254740993",
            "18446744073709551616",
            "1e20",
            "-1000000000000000000001",
        ] {
            refused(number(beyond), Code::Malformed, "2^53");
        }
    }
}
