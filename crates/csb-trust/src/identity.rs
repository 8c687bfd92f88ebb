use csb_envelope::Did;
use percent_encoding::{AsciiSet, percent_decode_str, utf8_percent_encode};

/// How a foreign principal is shown and audited (§5.5.1): its id, marked with its own domain.
///
/// No two DIDs share a mapped form. It is not a DID, so no signed statement may use it.
///
/// ```
/// use csb_trust::mapped_identity;
///
/// let agent = "did:csb:ruolan-domain:agent:ruolan".parse()?;
/// let origin = "did:csb:ruolan-domain:origin:一澜".parse()?;
/// assert_eq!(mapped_identity(&agent), "did:ruolan@ruolan-domain");
/// assert_eq!(mapped_identity(&origin), "origin:一澜@ruolan-domain");
/// # Ok::<(), csb_envelope::Refusal>(())
/// ```
pub fn mapped_identity(principal: &Did) -> String {
    let kind = if principal.is_origin() {
        "origin"
    } else {
        "did"
    };
    let id = principal.id();
    let decoded = percent_decode_str(id).decode_utf8_lossy();
    // An escaped `@`, control character or second spelling could pass for someone else. The domain
    // stays encoded for the same reason: look-alike letters must not pass for a trusted one.
    let plain = decoded
        .chars()
        .all(|c| c.is_alphanumeric() || ".-_".contains(c))
        && utf8_percent_encode(&decoded, &AsciiSet::EMPTY).to_string() == id;
    let shown = if plain { &decoded } else { id };
    format!("{kind}:{shown}@{}", principal.domain().name())
}
