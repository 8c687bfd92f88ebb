//! A declaration as a person writes it, before it is signed.

use std::str::FromStr;

use csb_envelope::json::{self, Members, Object, Value};
use csb_envelope::{Domain, MAX_MESSAGE_BYTES, Quoted, Refusal, typed};

use super::removals::{COMPLETE_AS_OF, REMOVED_DOMAINS};
use super::{ENTRY_MEMBERS, WRAPPER, too_large, trusted_domains};
use crate::{TrustLevel, TrustedDomain};

/// The members that name people. They are signed as they are written.
const NAMES: [&str; 2] = ["from_agent", "trust_anchor"];

const MEMBERS: [&str; 9] = [
    "from_domain",
    "from_agent",
    "trust_anchor",
    "trusted_domains",
    "issued_at",
    "replaces",
    COMPLETE_AS_OF,
    REMOVED_DOMAINS,
    "signature",
];

/// A declaration in §5.2.3's shape that is yet to be signed, for
/// [`Trust::sign_draft`](crate::Trust::sign_draft).
///
/// Signing sets `issued_at`, `replaces`, `complete_as_of`, `removed_domains`, `declared_at` and
/// `signature`, so a draft may leave them out or hold anything there. Any other unknown member is
/// refused. Case and stray space do not matter in `trust_level`, a number may be in quotes, and
/// `expires_at` may be an RFC 3339 time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeclarationDraft {
    pub(crate) domain: Domain,
    pub(crate) names: Object,
    pub(crate) trusted: Vec<TrustedDomain>,
}

impl DeclarationDraft {
    /// Reads `{"trust_declaration": {…}}`, or the inner object alone.
    pub fn from_json(file: &Object) -> Result<Self, Refusal> {
        let object = match Members::of(file).optional(WRAPPER, json::object)? {
            Some(inner) => check_members(file, &[WRAPPER]).map(|()| inner)?,
            None => file,
        };
        check_members(object, &MEMBERS)?;
        let members = Members::of(object);
        let mut names = Object::new();
        for member in NAMES {
            let name = members.optional(member, json::text)?;
            names.extend(name.map(|name| (member.into(), name.trim().into())));
        }
        Ok(Self {
            domain: members.required("from_domain", domain)?,
            names,
            trusted: members.required("trusted_domains", |all| trusted_domains(all, entry))?,
        })
    }
}

impl FromStr for DeclarationDraft {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        if text.len() > MAX_MESSAGE_BYTES {
            let reason = format!("the declaration is over {MAX_MESSAGE_BYTES} bytes");
            return Err(too_large(reason));
        }
        let text = csb_sig::pasted::content(text);
        Self::from_json(&json::parse_object(text.as_bytes())?)
    }
}

fn entry(value: &Value) -> Result<TrustedDomain, Refusal> {
    let object = json::object(value)?;
    check_members(object, &ENTRY_MEMBERS)?;
    let members = Members::of(object);
    let domain = members.required("domain_id", domain)?;
    let level = members.required("trust_level", |it| TrustLevel::from_typed(json::text(it)?))?;
    let mut entry = TrustedDomain::new(domain, members.required("expires_at", typed::timestamp)?)
        .with_trust_level(level);
    if let Some(hops) = members.optional("max_delegation_hops", typed::count::<u64>)? {
        entry = entry.with_max_hops(hops.try_into().unwrap_or(u8::MAX));
    }
    let table = members.optional("scope_mapping", table_id)?;
    Ok(table.into_iter().fold(entry, TrustedDomain::with_table_id))
}

fn check_members(object: &Object, known: &[&str]) -> Result<(), Refusal> {
    let Some(name) = object.keys().find(|name| !known.contains(&name.as_str())) else {
        return Ok(());
    };
    Err(Refusal::malformed(
        format!("the member {} is unknown here", Quoted::new(name)),
        format!("Remove it, or make it one of {}.", known.join(", ")),
    ))
}

fn domain(value: &Value) -> Result<Domain, Refusal> {
    typed::domain(json::text(value)?)
}

fn table_id(value: &Value) -> Result<&str, Refusal> {
    let text = json::text(value)?.trim();
    let id = match text.split_once([':', '：']) {
        Some((head, id)) if head.trim().eq_ignore_ascii_case("ref") => id.trim(),
        _ => text,
    };
    if id.is_empty() {
        return Err(Refusal::malformed(
            "it names no mapping table",
            "Write \"ref:\" and the table's id, or remove the member to use the newest table.",
        ));
    }
    Ok(id)
}
