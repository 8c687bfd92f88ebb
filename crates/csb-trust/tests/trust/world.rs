//! Domains with real keys, seen from `home`.

use std::sync::Arc;
use std::time::Duration;

use csb_envelope::{
    Did, Digest, Domain, Level, MappingFunctions, MappingTable, Refusal, Scopes, Timestamp,
};
use csb_sig::{Directory, Identity, SecretKey};
use csb_table::{MemoryStorage, Tables};
use csb_trust::{
    Assessment, ChainFacts, Declaration, Declared, Policy, Trust, TrustedDomain,
    VerifiedDeclaration,
};
use serde_json::{Value, json};

pub(crate) const NOW: Timestamp = Timestamp::from_secs(1_800_000_000);
pub(crate) const DAY: Duration = Duration::from_secs(86_400);
pub(crate) const TTL: Duration = Duration::from_secs(600);

pub(crate) fn domain(name: &str) -> Domain {
    format!("did:csb:{name}").parse().unwrap()
}

pub(crate) fn identity(did: &str) -> Identity {
    Identity::new(
        did.parse().unwrap(),
        SecretKey::from_bytes(Digest::of(did).as_bytes()),
    )
}

pub(crate) fn origin(name: &str) -> Identity {
    identity(&format!("did:csb:{name}:origin:o"))
}

pub(crate) fn directory(identities: &[&Identity]) -> Directory {
    let mut directory = Directory::new(domain("home"), csb_sig::Policy::default());
    for identity in identities {
        directory.pin(&identity.document(), NOW);
    }
    directory
}

pub(crate) fn direct(name: &str) -> TrustedDomain {
    TrustedDomain::new(domain(name), NOW + DAY)
}

pub(crate) fn verified(
    from: &str,
    trusted: &[TrustedDomain],
    at: Timestamp,
) -> VerifiedDeclaration {
    let origin = origin(from);
    let declaration = Declaration::sign(&origin, trusted.to_vec(), at).unwrap();
    declaration.verify(&directory(&[&origin]), at).unwrap()
}

/// The view from `home` once each domain has declared.
pub(crate) fn home(declarations: &[(&str, &[TrustedDomain])]) -> Trust {
    home_with(Policy::default(), declarations)
}

pub(crate) fn home_with(policy: Policy, declarations: &[(&str, &[TrustedDomain])]) -> Trust {
    let mut trust = Trust::new(domain("home"), policy);
    for (from, trusted) in declarations {
        assert_eq!(
            trust.declare(verified(from, trusted, NOW)),
            Declared::Accepted
        );
    }
    trust
}

/// The view from `home` on empty stored tables, so that each row is written out and read back.
pub(crate) fn stored_home() -> Trust {
    let tables = Tables::stored(Arc::new(MemoryStorage::default()));
    Trust::in_tables(domain("home"), Policy::default(), &tables)
}

pub(crate) fn rule(source: &str, target: &str, effect: &str, auto_map: bool) -> Value {
    json!({"source_scope": source, "target_scope": target, "translation": "exact",
           "effect": effect, "auto_map": auto_map})
}

pub(crate) fn table(id: &str, source: &str, rules: &[Value], default: &str) -> MappingTable {
    let table = json!({"id": id, "source_domain": source, "target_domain": "home",
                       "rules": rules, "default_effect": default});
    serde_json::from_value(table).unwrap()
}

/// The first domain's Origin, then an agent of each of the others.
pub(crate) fn principals(domains: &[&str]) -> Vec<Did> {
    let kinds = std::iter::once("origin").chain(std::iter::repeat("agent"));
    let did = |(name, kind)| format!("did:csb:{name}:{kind}:o").parse().unwrap();
    domains.iter().zip(kinds).map(did).collect()
}

pub(crate) fn assess(
    trust: &Trust,
    domains: &[&str],
    level: Level,
    scopes: &[&str],
) -> Result<Assessment, Refusal> {
    let (principals, scopes) = (principals(domains), Scopes::new(scopes).unwrap());
    trust.assess(
        &ChainFacts::new(&principals, level, &scopes, TTL),
        &MappingFunctions::new(),
        NOW,
    )
}
