//! v0.8's `identity.json` and certificate.

use csb_envelope::{Certificate, Code, Level, Timestamp, TrustList};
use serde_json::json;

use crate::refused;

#[test]
fn an_identity_file_keeps_its_sound_entries() {
    let file = json!({"name": "阿轩", "delegations": [
        {"agent": "若兰", "scope": [], "level": "execute"},
        {"agent": "若兰", "scope": ["docs"], "level": "request"},
        {"agent": "若兰", "scope": ["*"], "level": "execute", "expiresAt": "tomorrow"},
        null,
    ]});
    assert!(TrustList::recognises(file.as_object().unwrap()));
    let list = TrustList::from_json(file.as_object().unwrap()).unwrap();
    let [entry] = list.entries() else {
        panic!("{list:?}")
    };
    assert_eq!(
        (entry.grantee(), entry.level(), entry.grantor(), entry.id()),
        ("若兰", Level::Request, None, None)
    );
    let places: Vec<_> = list
        .damaged()
        .iter()
        .map(|fault| fault.reason().split(':').next().unwrap())
        .collect();
    assert_eq!(places, ["entry 1", "entry 3", "entry 4"]);
}

#[test]
fn a_certificate_is_one_entry_and_keeps_every_member() {
    let mut file = json!({"note": 1, "delegation": {
        "id": "d", "grantor": "一澜", "grantee": "若兰", "granted_at": 1, "expires_at": 9, "expiresAt": 5,
        "scope": ["docs"], "level": "execute", "signature": "sha256:00", "revocable": false, "extra": [],
    }});
    let object = file.as_object().unwrap();
    let certificate = Certificate::from_json(object).unwrap();
    assert_eq!(json!(certificate), file);
    assert!(!certificate.is_revocable());
    assert_eq!(
        certificate.entry().expires_at(),
        Some(Timestamp::from_millis(5))
    );
    assert!(TrustList::recognises(object));
    assert_eq!(
        TrustList::from_json(object).unwrap().entries(),
        [certificate.entry().clone()]
    );
    file["delegation"]["grantor"].take();
    refused(
        Certificate::from_json(file.as_object().unwrap()),
        Code::Malformed,
        "grantor",
    );
}

#[test]
fn a_did_documents_caps_are_no_trust_list() {
    let document = json!({"id": "did:csb:a:agent:b", "delegation": {"canDelegate": true}});
    assert!(!TrustList::recognises(document.as_object().unwrap()));
}

#[test]
fn an_entry_with_a_misspelt_end_gives_no_authority() {
    for (name, value) in [
        ("expires", json!(1)),
        ("expireAt", json!(1)),
        ("validUntil", json!(1)),
        ("revoked", json!(true)),
        ("revokedAt", json!(1)),
        ("status", json!("revoked")),
        ("active", json!(false)),
    ] {
        let entry = json!({"agent": "若兰", "scope": ["docs"], "level": "execute", name: value});
        let list = TrustList::from_json(json!({"trusts": [entry]}).as_object().unwrap()).unwrap();
        assert_eq!(list.entries(), []);
        assert!(list.damaged()[0].reason().contains(name), "{list:?}");
    }
    let file = json!({"trusts": [], "revocations": ["del_1"]});
    refused(
        TrustList::from_json(file.as_object().unwrap()),
        Code::Malformed,
        "revocations",
    );
}
