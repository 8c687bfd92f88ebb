//! The protocol's other names for a principal, which people may type and tokens may not have.

use csb_envelope::Code;
use csb_sig::Revocation;
use serde_json::json;

use crate::cast::{NOW, origin, refused, token, verifier};

#[test]
fn a_person_may_type_a_name_that_a_token_may_not_have() {
    let (mut verifier, origin) = (verifier(), origin());
    let directory = &*verifier.directory_mut();
    let revoke_as = |name: &str| {
        let claims = json!({"csb_use": "revocation", "iss": name, "iat": NOW.as_secs(),
                            "delegation_id": "d", "delegation_iss": origin.did()});
        Revocation::verify(&token(&origin, &claims), directory, NOW)
    };
    revoke_as(origin.did().as_str()).unwrap();
    for (name, code) in [
        ("did:csb:home:yilan", Code::Malformed),
        ("origin:yilan@home", Code::UnknownKey),
        ("origin: yilan", Code::UnknownKey),
    ] {
        assert_eq!(directory.resolve(name).as_ref(), Ok(origin.did()));
        refused(revoke_as(name), code, &[name]);
    }
}
