//! JSON that two parsers could read differently.

use csb_envelope::Code;
use csb_envelope::json::{self, parse_object};
use serde_json::json;

use crate::refused;

#[test]
fn ambiguous_json_is_refused() {
    for (text, named) in [
        (
            &br#"{"a":{"b":1,"\u0062":2}}"#[..],
            "duplicate member \"b\"",
        ),
        (br#"{} {}"#, "trailing"),
        (br#"{"a":"\ud83c"}"#, "invalid JSON"),
        (b"{\"a\":\"\xff\"}", "invalid JSON"),
        (br#"{"a":1e999}"#, "out of range"),
        (br#"{"$serde_json::private::RawValue":"1"}"#, "reserved"),
        (b"[{}]", "an array"),
        (b"", "invalid JSON"),
    ] {
        refused(parse_object(text), Code::Malformed, named);
    }
}

#[test]
fn nesting_stops_at_64() {
    for (open, close) in [("[", "]"), (r#"{"a":"#, "}")] {
        let nested = |depth: usize| {
            parse_object(
                format!(
                    r#"{{"a":{}1{}}}"#,
                    open.repeat(depth - 1),
                    close.repeat(depth - 1)
                )
                .as_bytes(),
            )
        };
        nested(64).unwrap();
        refused(nested(65), Code::TooLarge, "64");
        refused(nested(100_000), Code::TooLarge, "64");
    }
}

#[test]
fn a_count_is_a_whole_number_however_it_is_written() {
    assert_eq!(json::count(&json!(3.0)), Ok(3));
    for wrong in [json!(1.5), json!(-1), json!("3"), json!(1e300)] {
        refused(json::count(&wrong), Code::Malformed, "whole number");
    }
}

#[test]
fn what_was_pasted_in_front_of_json_is_named() {
    for (text, named) in [
        ("```json\n{}\n```", "code fence"),
        ("// mine\n{}", "comment"),
    ] {
        refused(json::parse_object(text.as_bytes()), Code::Malformed, named);
    }
}
