//! Strict JSON, requests in every carrier, and the names inside them.
#![no_main]

use csb_envelope::{
    Audience, Carrier, Did, Digest, Domain, Envelope, Instruction, InstructionId, Level, Part,
    Resource, Scope, Timestamp, json,
};
use csb_fuzz::invariants::{accepted, check_storable, reparsed};
use csb_fuzz::mutator::walk;
use serde_json::Value;

csb_fuzz::json_mutator!();

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some(envelope) = accepted(Envelope::parse(data)) {
        check_envelope(&envelope);
    }
    let Some(object) = accepted(json::parse_object(data)) else {
        return check_names(&String::from_utf8_lossy(data));
    };
    let tree = Value::from(object);
    assert_eq!(tree, serde_json::from_slice::<Value>(data).unwrap());
    let canonical = json::canonical(&tree).unwrap();
    assert_eq!(
        json::canonical(&json::parse_object(&canonical).unwrap()),
        Ok(canonical)
    );
    walk(&tree, "", "", &mut |_, name, value| {
        value.as_str().inspect(|text| check_names(text));
        if name == "instruction" {
            accepted(Instruction::from_json(value)).inspect(check_storable);
        }
    });
});

/// The hash that a sender signs survives printing, and a move to any other carrier.
fn check_envelope(envelope: &Envelope) {
    let hash = Part::digest(envelope.parts()).unwrap();
    let printed: Envelope = envelope.to_string().parse().unwrap();
    assert_eq!(Part::digest(printed.parts()), Ok(hash));
    assert_eq!(printed.authority(), envelope.authority());
    for &carrier in Carrier::OF_MESSAGES {
        let moved = Envelope::new(carrier, "id", envelope.parts()).and_then(|moved| match envelope
            .authority()
        {
            Some(authority) => moved.with_authority(authority, envelope.cross_domain()),
            None => Ok(moved),
        });
        if let Some(moved) = accepted(moved) {
            assert_eq!(Part::digest(moved.parts()), Ok(hash), "{moved}");
            assert_eq!(token(&moved), token(envelope));
        }
    }
}

fn token(envelope: &Envelope) -> Option<&str> {
    envelope.authority()?.token()
}

fn check_names(text: &str) {
    if let Some(did) = reparsed::<Did>(text) {
        assert!(did.as_str().is_ascii() && did.is_in(&did.domain()));
    }
    if let Some(resource) = reparsed::<Resource>(text) {
        assert!(resource.is_within(&resource));
        assert!(
            !resource
                .as_str()
                .split('/')
                .any(|segment| matches!(segment, "." | ".."))
        );
    }
    if let Some(digest) = reparsed::<Digest>(text) {
        assert_eq!(digest.to_string(), text);
    }
    reparsed::<Scope>(text).inspect(|scope| assert!(scope.covers(scope)));
    reparsed::<Audience>(text).inspect(|audience| assert!(audience.covers(audience)));
    reparsed::<Timestamp>(text).inspect(check_storable);
    reparsed::<Domain>(text);
    reparsed::<InstructionId>(text);
    reparsed::<Level>(text);
}
