//! The protocol's other names for a principal (§5.5.1, §7.3).

use crate::did::MAX_BYTES;
use crate::{Code, Did, Domain, Quoted, Refusal};

/// The principal that `text` names, at a host in the domain `local`.
///
/// `find` gives the principal that the host knows by exactly that DID or alias.
///
/// | Text | Names |
/// |---|---|
/// | A DID or an alias | That principal |
/// | `did:csb:away:明德` | The known agent or Origin `明德` of `away`, or else the agent |
/// | `did:mingde@away` | The agent `mingde` of `away` |
/// | `origin:一澜@away` | The Origin `一澜` of `away` |
/// | `agent:ruolan`, `origin: 一澜` | The agent or Origin of `local` |
///
/// The name in each form is a DID's last segment, or an alias. A form that fits two known
/// principals is refused. So is `did:<name>@<local>` for an agent that is not known, because
/// §5.5.1 also writes a foreign agent that way.
pub fn principal(
    text: &str,
    local: &Domain,
    find: impl Fn(&str) -> Option<Did>,
) -> Result<Did, Refusal> {
    if let Some(known) = find(text) {
        return Ok(known);
    }
    let Some(form) = Form::read(text) else {
        return exact(text);
    };
    let domain = form.domain.as_ref().unwrap_or(local);
    let spelt = form.dids(domain);
    let fits = |did: &Did| did.is_in(domain) && form.kind.roles().contains(&role(did));
    let by_id = spelt.iter().filter_map(|did| find(did.as_str()));
    let mut known: Vec<Did> = by_id.chain(find(&form.name).filter(fits)).collect();
    known.sort();
    known.dedup();

    let shown = Quoted::new(text);
    match (known.as_slice(), spelt.first()) {
        ([only], _) => Ok(only.clone()),
        ([one, other, ..], _) => Err(Refusal::malformed(
            format!("{shown} could be {one} or {other}"),
            "Write the DID of the one that you mean.",
        )),
        ([], Some(own)) if form.kind == Kind::MappedAgent && domain == local => {
            Err(Refusal::malformed(
                format!(
                    "{shown} could be an unknown agent of this domain, or an agent of another as the protocol writes it here"
                ),
                format!(
                    "Write {own} for the first, or put the agent's own domain after the \"@\"."
                ),
            ))
        }
        ([], Some(did)) => Ok(did.clone()),
        ([], None) => exact(text),
    }
}

/// The DID in `text`, for a principal that nobody knows yet.
///
/// It takes a DID, and each form of [`principal`] that names a domain. `did:csb:<domain>:<name>`
/// is an agent, as in §5.5.1.
pub fn did(text: &str) -> Result<Did, Refusal> {
    let meant = spellings(text).into_iter().next();
    meant.map_or_else(|| text.trim().parse(), Ok)
}

/// The domain in `text`, which is its DID, or its name alone as in §2.4.
pub fn domain(text: &str) -> Result<Domain, Refusal> {
    match text.trim() {
        did if did.contains(':') => did.parse(),
        name => format!("did:csb:{name}").parse(),
    }
}

/// The DIDs that `text` may stand for, if it is in a form that names a domain. An agent is first.
pub(crate) fn spellings(text: &str) -> Vec<Did> {
    let dids = Form::read(text).and_then(|form| Some(form.dids(form.domain.as_ref()?)));
    dids.unwrap_or_default()
}

/// A name that is not a DID, taken apart.
struct Form {
    kind: Kind,
    name: String,
    domain: Option<Domain>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// `did:csb:<domain>:<name>`.
    Either,
    /// `did:<name>@<domain>`.
    MappedAgent,
    /// `agent:<name>`, with or without `@<domain>`.
    Agent,
    /// `origin:<name>`, with or without `@<domain>`.
    Origin,
}

impl Kind {
    fn roles(self) -> &'static [&'static str] {
        match self {
            Self::Either => &["agent", "origin"],
            Self::MappedAgent | Self::Agent => &["agent"],
            Self::Origin => &["origin"],
        }
    }
}

impl Form {
    fn read(text: &str) -> Option<Self> {
        if text.len() > MAX_BYTES {
            return None;
        }
        // A Chinese keyboard types its own colon.
        let text = text.replace('：', ":").replace('＠', "@");
        let (head, marked) = match text.split_once('@') {
            Some((head, marked)) => (head, Some(marked)),
            None => (text.as_str(), None),
        };
        let segments: Vec<_> = head.split(':').map(str::trim).collect();
        let (scheme, rest) = segments.split_first()?;
        let (kind, name, place) = match (scheme.to_ascii_lowercase().as_str(), rest, marked) {
            // This is a DID that has lost its last segment.
            ("did", ["csb", _, "agent" | "origin"], None) => return None,
            ("did", ["csb", place, name], None) => (Kind::Either, name, Some(*place)),
            ("did", [name], Some(_)) => (Kind::MappedAgent, name, marked),
            ("agent", [name], _) => (Kind::Agent, name, marked),
            ("origin", [name], _) => (Kind::Origin, name, marked),
            _ => return None,
        };
        Some(Self {
            kind,
            name: (*name).into(),
            domain: place.map(domain).transpose().ok()?,
        })
    }

    /// The DIDs in `domain` whose last segment is the name. An alias with a space has none.
    fn dids(&self, domain: &Domain) -> Vec<Did> {
        let did = |role| Did::read(&format!("{domain}:{role}:{}", self.name));
        self.kind.roles().iter().filter_map(did).collect()
    }
}

fn role(did: &Did) -> &'static str {
    if did.is_origin() { "origin" } else { "agent" }
}

/// The DID in `text`, which is no known name and in none of the other forms.
fn exact(text: &str) -> Result<Did, Refusal> {
    if text.starts_with("did:") {
        return text.parse();
    }
    Err(Refusal::new(
        Code::UnknownKey,
        format!("{} is neither a DID nor an alias", Quoted::new(text)),
        "Use the principal's DID, or add the alias.",
    ))
}

/// The one of `known` that `typed` is most likely a slip for, if it is close to any and equal to none.
pub fn near_match<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let id = typed.rsplit(':').next().unwrap_or_default();
    let (slips, folded) = ((id.len() / 4).clamp(1, 2), typed.to_lowercase());
    let distance = |name: &str| match name {
        _ if name == typed => 0,
        // The same id as the other kind of principal is one slip.
        _ if name.replace(":origin:", ":agent:") == typed.replace(":origin:", ":agent:") => 1,
        _ => strsim::osa_distance(&folded, &name.to_lowercase()).max(1),
    };
    let (distance, nearest) = known.into_iter().map(|name| (distance(name), name)).min()?;
    (1..=slips).contains(&distance).then_some(nearest)
}
