//! Published vectors, key formats and signers.

use std::error::Error;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use csb_envelope::Code;
use csb_sig::{Chain, Identity, PublicKey, SecretKey, Signer};
use serde_json::json;

use crate::cast::*;

/// RFC 8032 §7.1, tests 1 to 3: seed, public key, message, signature.
const RFC_8032: [[&str; 4]; 3] = [
    [
        "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60",
        "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a",
        "",
        "e5564300c360ac729086e2cc806e828a84877f1eb8e5d974d873e065224901555fb8821590a33bacc61e39701cf9b46bd25bf5f0595bbe24655141438e7a100b",
    ],
    [
        "4ccd089b28ff96da9db6c346ec114e0f5b8a319f35aba624da8cf6ed4fb8a6fb",
        "3d4017c3e843895a92b70aa74d1b7ebc9c982ccf2ec4968cc0cd55f12af4660c",
        "72",
        "92a009a9f0d4cab8720e820b5f642540a2b27b5416503f8fb3762223ebdb69da085ac1e43e15996e458f3613d0f11d8c387b2eaeb4302aeeb00d291612bb0c00",
    ],
    [
        "c5aa8df43f9f837bedb7442f31dcb7b166d38535076f094b85ce3a2e0b4458f7",
        "fc51cd8e6218a1a38da47ed00230f0580816ed13ba3303ac5deb911548908025",
        "af82",
        "6291d657deec24024827e69c3abe01a30ce548a284743a445e3680d7db5ac3ac18ff9b538d16f290ae67f760984dc6594a7c15e9716ed28dc027beceea1ec40a",
    ],
];

/// RFC 8037 appendix A.
const D: &str = "nWGxne_9WmC6hEr0kuwsxERJxWl7MmkZcDusAxyuf2A";
const X: &str = "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo";

/// RFC 8410 §10, as `ed25519-dalek`'s tests have it.
const PKCS8_V1: &str = "MC4CAQAwBQYDK2VwBCIEINTuctv5E1hK1bbY8fdp+K06/nwoy/HU++CXqI9EdVhC";
const PKCS8_V2: &str = "MHICAQEwBQYDK2VwBCIEINTuctv5E1hK1bbY8fdp+K06/nwoy/HU++CXqI9EdVhCoB8wHQYKKoZIhvcNAQkJFDEPDA1DdXJkbGUgQ2hhaXJzgSEAGb9ECWmEzf6FQbrBZ9w7lshQhqowtrbLDFw4rXAxZuE=";
const SPKI: &str = "MCowBQYDK2VwAyEAGb9ECWmEzf6FQbrBZ9w7lshQhqowtrbLDFw4rXAxZuE=";

fn pem(label: &str, body: &str) -> String {
    format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n")
}

#[test]
fn rfc_8032_vectors() {
    for vector in RFC_8032 {
        let [seed, public, message, signature] = vector.map(|digits| hex::decode(digits).unwrap());
        let key = SecretKey::from_bytes(&seed.try_into().unwrap());
        assert_eq!(key.public_key().as_bytes()[..], public);
        assert_eq!(key.sign(&message).unwrap()[..], signature);
        key.public_key().verify(&message, &signature).unwrap();
        refused(
            key.public_key().verify(b"other", &signature),
            Code::BadSignature,
            &[],
        );
        refused(
            key.public_key().verify(&message, &signature[..63]),
            Code::BadSignature,
            &[],
        );
    }
}

#[test]
fn rfc_8037_vectors() {
    let public = json!({"kty": "OKP", "crv": "Ed25519", "x": X});
    let jwk = with(public.clone(), json!({"d": D, "use": "sig"}));
    let key = SecretKey::from_jwk(&format!("{jwk:#}")).unwrap();
    let signature = key.sign(b"eyJhbGciOiJFZERTQSJ9.RXhhbXBsZSBvZiBFZDI1NTE5IHNpZ25pbmc");
    assert_eq!(
        b64(signature.unwrap()),
        "hgyY0il_MGCjP0JzlnLWG1PPOt7-09PGcvMg3AIbQR6dWbhijcNR4ki4iylGjg5BhVsPt9g7sVvpAr_MuM0KAg"
    );
    let public = public.as_object().unwrap();
    assert_eq!(&key.public_key().to_jwk(), public);
    assert_eq!(PublicKey::from_jwk(public), Ok(key.public_key()));
    let multibase = "z6MktwupdmLXVVqTzCw4i46r4uGyosGXRnR3XjN4Zq7oMMsw";
    assert_eq!(key.public_key().to_string(), multibase);
    assert_eq!(multibase.parse(), Ok(key.public_key()));
}

#[test]
fn a_signature_with_the_group_order_added_is_refused() {
    let order =
        hex::decode("edd3f55c1a631258d69cf7a2def9de1400000000000000000000000000000010").unwrap();
    let mut signature = origin().sign(b"go").unwrap();
    let mut carry = 0;
    for (byte, add) in signature[32..].iter_mut().zip(order) {
        [carry, *byte] = (u16::from(*byte) + u16::from(add) + u16::from(carry)).to_be_bytes();
    }
    refused(
        origin().public_key().verify(b"go", &signature),
        Code::BadSignature,
        &[],
    );
}

#[test]
fn pkcs8_and_spki_are_read_and_written_as_published() {
    let der = |text| STANDARD.decode(text).unwrap();
    let public = PublicKey::from_der(&der(SPKI)).unwrap();
    assert_eq!(PublicKey::from_pem(&pem("PUBLIC KEY", SPKI)), Ok(public));
    let text = pem("PRIVATE KEY", PKCS8_V1);
    for key in [
        SecretKey::from_der(&der(PKCS8_V1)),
        SecretKey::from_der(&der(PKCS8_V2)),
        SecretKey::from_pem(&text),
        SecretKey::from_pem(&format!("\n{}\n", text.replace('\n', "\r\n"))),
    ] {
        let key = key.unwrap();
        assert_eq!(key.public_key(), public);
        assert_eq!(*key.to_der().unwrap(), der(PKCS8_V1));
        assert_eq!(*key.to_pem().unwrap(), text);
        assert_eq!(
            SecretKey::from_jwk(&key.to_jwk()).unwrap().to_bytes(),
            key.to_bytes()
        );
    }
}

#[test]
fn a_bad_private_key_is_refused_and_never_repeated() {
    let jwk = json!({"kty": "OKP", "crv": "Ed25519", "x": X, "d": D});
    for change in [
        json!({"crv": "X25519"}),
        json!({"x": D}),
        json!({"d": null}),
        json!({"d": "AAAA"}),
    ] {
        let refusal = SecretKey::from_jwk(&with(jwk.clone(), change).to_string()).unwrap_err();
        assert_eq!(refusal.code(), Code::Malformed);
        assert!(!format!("{refusal:?}").contains(D));
    }
    refused(
        SecretKey::from_pem(&pem("ENCRYPTED PRIVATE KEY", PKCS8_V1)),
        Code::Malformed,
        &["unencrypted"],
    );
    refused(SecretKey::from_der(b"\x30\x03"), Code::Malformed, &["DER"]);
    let key = SecretKey::from_jwk(&jwk.to_string()).unwrap();
    assert_eq!(
        format!("{key:?}"),
        format!("SecretKey(for {})", key.public_key())
    );
}

#[test]
fn a_bad_public_key_is_refused() {
    let mut neutral = [0; 32];
    neutral[0] = 1;
    refused(
        PublicKey::from_bytes(&neutral),
        Code::Malformed,
        &["small order"],
    );
    let good = origin().public_key().to_string();
    for text in [
        "",
        "z",
        good.split_at(1).1,
        good.split_at(47).0,
        &format!("{good}1"),
        &"z".repeat(1 << 20),
    ] {
        refused(text.parse::<PublicKey>(), Code::Malformed, &["z6Mk"]);
    }
}

#[test]
fn new_keys_differ_and_are_named_by_their_hash() {
    let [a, b] = [(); 2].map(|()| SecretKey::generate().unwrap().public_key());
    assert_ne!(a, b);
    assert_eq!(origin().kid(), "34750f98_001");
    assert_eq!(origin().public_key().kid(12), "34750f98_012");
}

struct Kms {
    key: SecretKey,
    reachable: bool,
}

impl Signer for Kms {
    fn public_key(&self) -> PublicKey {
        self.key.public_key()
    }

    fn sign(&self, message: &[u8]) -> Result<[u8; 64], Box<dyn Error + Send + Sync>> {
        if self.reachable {
            self.key.sign(message)
        } else {
            Err("timed out".into())
        }
    }
}

#[test]
fn a_custom_signer_signs_and_its_failure_is_reported() {
    let grant = |reachable| {
        let kms = Kms {
            key: SecretKey::from_bytes(&[1; 32]),
            reachable,
        };
        Chain::grant(
            &Identity::new(origin().did().clone(), kms),
            &terms(&ruolan()),
            NOW,
        )
    };
    send(&mut verifier(), &ruolan(), &grant(true).unwrap(), NOW).unwrap();
    refused(grant(false), Code::Unavailable, &["timed out", "yilan"]);
}
