//! Seeded properties.

use csb_envelope::json::Document;
use csb_envelope::{
    Audience, Carrier, Digest, Envelope, Instruction, Part, Resource, ResourcePath, Scope,
    TrustList,
};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::read;

/// JSON whose member names are the ones that the readers look for.
fn any_json() -> impl Strategy<Value = Value> {
    const NAMES: [&str; 16] = [
        "message",
        "params",
        "method",
        "parts",
        "text",
        "data",
        "file",
        "uri",
        "kind",
        "metadata",
        "authority",
        "scope",
        "token",
        "cross_domain",
        "trusts",
        "delegation",
    ];
    let leaf = prop_oneof![
        select(vec![
            json!(null),
            json!(true),
            json!("SendMessage"),
            json!("text"),
            json!(1e300)
        ]),
        any::<i32>().prop_map(Value::from),
        (-1e9..1e9).prop_map(Value::from),
        prop::collection::vec(any::<char>(), 0..6).prop_map(|text| String::from_iter(text).into()),
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((select(&NAMES[..]), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// The object read where it lies, which must be what serde_json builds. A tab sends a text past
/// the quick pass for usual JSON.
fn read_strictly(text: &str) -> Option<Value> {
    let object = Document::parse(text.as_bytes()).ok()?.root().to_value();
    assert_eq!(object, serde_json::from_str::<Value>(text).unwrap());
    Some(object)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_part_survives_any_carrier(data in any_json(), text in any::<String>(), carrier in select(Carrier::OF_MESSAGES)) {
        let parts = [Part::data(data), Part::raw(text.as_bytes()).with_filename(&text), Part::text(text)];
        prop_assert_eq!(Envelope::new(carrier, "m", &parts).unwrap().shared_parts().to_vec(), parts);
    }

    #[test]
    fn arguments_are_written_and_hashed_as_their_tree_is(a in any_json(), b in any_json()) {
        // JCS puts these two names in the other order.
        let args = json!({"\u{ff5e}": a, "🌸": b, "n": [1.0, 1, u64::MAX]});
        let stored = format!(r#"{{"resource":"r","action":"set","args":{args}}}"#);
        let instruction: Instruction = serde_json::from_str(&stored).unwrap();
        prop_assert_eq!(serde_json::to_string(&instruction).unwrap(), stored);
        prop_assert_eq!(instruction.args_digest(), Digest::of(csb_envelope::json::canonical(&args).unwrap()));
        prop_assert_eq!(Value::from(instruction.args()), args);
        prop_assert_eq!(instruction.without_args(), Instruction::new("r", "set").unwrap());
    }

    #[test]
    fn a_request_is_kept_whole_or_refused_in_plain_text(value in any_json()) {
        for request in [value.clone(), json!({"message": {"parts": [value]}}), json!({"message": {"text": ""}, "authority": value})] {
            match read(&request) {
                Ok(envelope) => prop_assert_eq!(json!(envelope), request),
                Err(refusal) => prop_assert!(!refusal.to_string().contains(char::is_control)),
            }
        }
        let list = TrustList::from_json(json!({"trusts": [value]}).as_object().unwrap()).unwrap();
        prop_assert_eq!(list.damaged().len(), 1);
    }

    #[test]
    fn parts_of_strings_hash_as_their_canonical_form(text in "(?s)[\\x00-\\x7f\u{2028}若🌸]{0,40}", name in "(?s).{0,3}", media in ".{0,3}") {
        let parts = [Part::text(&text), Part::url(&text), Part::raw(text.as_bytes())]
            .map(|part| part.with_filename(&name).with_media_type(&media));
        prop_assert_eq!(Part::digest(&parts), csb_envelope::json::canonical(&parts).map(csb_envelope::Digest::of));
    }

    #[test]
    fn data_hashes_as_its_canonical_form_however_it_is_written(
        value in any_json(),
        members in prop::collection::btree_map(r#"[a\\"\]{,:\x01\u{e000}Ａ🌸]{0,3}"#, any::<f64>(), 0..14),
    ) {
        let members = members.into_iter().filter(|(_, number)| !(9e15..1e21).contains(&number.abs()));
        let data = json!([value, Value::from_iter(members)]);
        let parts = json!([{"data": data, "filename": "f", "metadata": {"m": data}}]);
        let canonical = csb_envelope::json::canonical(&parts).map(csb_envelope::Digest::of);
        let request = json!({"message": {"parts": parts}});
        for text in [format!(" {request:#} "), request.to_string().replace('Ａ', r"\uff21").replace("parts\":[{\"data", r#"p\u0061rts":[{"data"#)] {
            let envelope: Envelope = text.parse().unwrap();
            prop_assert_eq!(&Part::digest(envelope.parts()), &canonical);
            prop_assert_eq!(envelope.parts()[0].as_data(), Some(&data));
        }
    }

    #[test]
    fn json_on_one_line_reads_as_json_on_several_does(
        names in prop::collection::vec(r"[a-z]{2}|[ab]|\\u0061|\$serde_json::private::RawValue", 0..30),
        value in any_json(),
        depth in 58..66_usize,
        tail in "[ x]?",
    ) {
        let nested = format!("{}0{}", "[".repeat(depth), "]".repeat(depth));
        let values = [value.to_string(), nested].into_iter().cycle();
        let members: Vec<_> = names.iter().zip(values).map(|(name, value)| format!(r#""{name}":{value}"#)).collect();
        for count in 0..=members.len() {
            let text = format!("{{{}}}{tail}", members[..count].join(","));
            prop_assert_eq!(read_strictly(&text), read_strictly(&format!("{text}\t")));
        }
    }

    #[test]
    fn json_with_any_one_change_reads_as_json_on_several_lines_does(value in any_json(), at in any::<prop::sample::Index>(), cut in 0..2_usize) {
        let text = format!(r#"{{"a": [-10.5, 0, true, null, {{}}], "b":"\u00e9\n\\", "c" : {value}}}"#);
        let at = at.index(text.chars().count());
        let (before, after): (String, String) = (text.chars().take(at).collect(), text.chars().skip(at + cut).collect());
        for put in "\"\\,:[]{}0-.e adu\n\u{1}\u{7f}".chars().map(String::from).chain([String::new(), "9".repeat(400)]) {
            let text = format!("{before}{put}{after}");
            prop_assert_eq!(read_strictly(&text), read_strictly(&format!("{text}\t")), "{}", text);
        }
    }

    #[test]
    fn a_plain_path_is_checked_and_compared_as_any_other(prefix in "[aB./_-]{0,4}", rest in "[aB./_-]{0,4}") {
        let path = format!("{prefix}{rest}");
        let parsed = path.parse::<ResourcePath>().ok();
        prop_assert_eq!(path.parse::<Resource>().is_ok(), parsed.is_some());
        for (path, prefix) in [(&path, &prefix), (&prefix, &path), (&path, &rest)] {
            let both = path.parse::<ResourcePath>().ok().zip(prefix.parse().ok());
            let is_within = both.is_some_and(|(path, prefix)| path.is_within(&prefix));
            prop_assert_eq!(ResourcePath::is_text_within(path, prefix), is_within);
        }
    }

    #[test]
    fn digests_sort_as_their_bytes(a in any::<[u8; 32]>(), mut b in any::<[u8; 32]>(), shared in 0..=32_usize) {
        b[..shared].copy_from_slice(&a[..shared]);
        let digest = csb_envelope::Digest::from_bytes;
        prop_assert_eq!(digest(a).cmp(&digest(b)), a.cmp(&b));
    }

    #[test]
    fn arbitrary_bytes_are_refused(bytes in any::<Vec<u8>>()) {
        prop_assert!(Envelope::parse(&bytes).is_err());
    }

    #[test]
    fn a_parsed_name_parses_to_itself(path in "(file://|h://)?[a./若]{0,6}", did in "did:csb:[a若%0]{1,3}(:agent:[a若%0:]{1,3})?") {
        if let Ok(resource) = path.parse::<Resource>() {
            prop_assert_eq!(resource.as_str().parse(), Ok(resource.clone()));
        }
        if let Ok(audience) = did.parse::<Audience>() {
            prop_assert_eq!(audience.to_string().parse(), Ok(audience));
        }
    }
}

#[test]
fn covering_is_transitive_so_a_chain_cannot_widen_by_steps() {
    let mut names = vec![String::new()];
    for _ in 0..4 {
        names.extend(
            names
                .clone()
                .iter()
                .flat_map(|name| ['a', '/', '*'].map(|next| format!("{name}{next}"))),
        );
    }
    names.sort();
    names.dedup();
    let scopes: Vec<Scope> = names.iter().flat_map(|name| name.parse()).collect();
    let below = |above: &Scope| {
        scopes
            .iter()
            .filter(|scope| above.covers(scope))
            .collect::<Vec<_>>()
    };
    for a in &scopes {
        for c in below(a).into_iter().flat_map(below) {
            assert!(a.covers(c), "{a} and {c}");
        }
    }
}
