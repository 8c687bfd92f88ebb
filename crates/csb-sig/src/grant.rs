mod extensions;

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use csb_envelope::json::{Flat, Object, Raw};
use csb_envelope::{
    Audience, Code, DelegationKind, Did, Digest, Domain, Level, Quoted, Refusal, Scopes, Timestamp,
};
use serde::{Deserialize, Serialize};

use self::extensions::Extensions;
use crate::claims::{Claims, seconds};
use crate::token::{Jws, check_kind};
use crate::{Constraints, Revocation, Token};

/// A reusable token by which one principal gives authority to another.
///
/// Reading a grant checks only its shape. It says what it claims until a
/// [`Chain`](crate::Chain) that holds it has been verified. Cloning is cheap.
#[derive(Clone)]
pub struct Grant(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) jws: Jws,
    pub(crate) claims: Claims,
    digest: Digest,
    holder: Did,
    audience: Vec<Audience>,
    id: Box<str>,
    grantor: Did,
    pub(crate) domain: Domain,
    grantee: Option<Box<str>>,
    parent: Option<Digest>,
    can_delegate: bool,
    max_uses: Option<u64>,
    private: bool,
    constraints: Constraints,
    /// A fault here is refused when the grant is verified, so that any stored grant still reads.
    pub(crate) supersedes: Option<Box<Result<Token, Refusal>>>,
    /// The same goes for these.
    extensions: Option<Box<Result<Extensions, Refusal>>>,
    terms: OnceLock<Result<Digest, Refusal>>,
}

impl Grant {
    pub(crate) const KIND: &str = "grant";
    /// A kind of its own, so that an executor which would count it afresh refuses it.
    pub(crate) const INHERITED: &str = "inherited_grant";

    /// Whether `token` claims to be a grant.
    pub fn is_kind_of(token: &Token) -> bool {
        matches!(token.kind(), Some(Self::KIND | Self::INHERITED))
    }

    fn read(jws: Jws, members: &Flat<'_>) -> Result<Self, Refusal> {
        let is_inherited = match check_kind(members, Some(Self::KIND)) {
            Ok(()) => false,
            Err(other) => {
                check_kind(members, Some(Self::INHERITED)).map_or(Err(other), |()| Ok(true))?
            }
        };
        let claims = Claims::read(members)?;
        let audience = claims
            .audience
            .iter()
            .map(|name| name.parse())
            .collect::<Result<Vec<_>, Refusal>>();
        let audience = audience.map_err(|refusal| refusal.within("`aud`"))?;
        let max_uses = members.optional("max_uses", Raw::count)?;
        // Executors keep their own counts, so a limit means something only at one of them.
        if max_uses
            .is_some_and(|uses| uses == 0 || !matches!(audience[..], [Audience::Principal(_)]))
        {
            return Err(Refusal::malformed(
                "`max_uses` must be at least 1, and needs one executor as `aud`",
                "Name the one executor where the grant counts.",
            ));
        }
        let constraints = members.optional("constraints", Raw::object)?;
        Ok(Self(Arc::new(Inner {
            digest: jws.digest(),
            holder: members.required("sub", Raw::parsed)?,
            audience,
            id: members.required("delegation_id", Raw::name)?.into(),
            grantor: members.required("grantor", Raw::parsed)?,
            domain: members.required("domain", Raw::parsed)?,
            grantee: members.optional("grantee", Raw::text)?.map(Into::into),
            // A `parent` that is no hash matches no grant, and the chain is broken there.
            parent: members
                .optional("parent", Raw::text)?
                .map(|hash| hash.parse().unwrap_or(Digest::from_bytes([0; 32]))),
            can_delegate: members
                .optional("can_delegate", Raw::flag)?
                .unwrap_or(false),
            max_uses,
            private: members.optional("private", Raw::flag)?.unwrap_or(false),
            constraints: constraints
                .map(|claim| Constraints::unchecked(&claim.to_object()))
                .unwrap_or_default(),
            supersedes: (members.optional("supersedes", |claim| Ok(read_supersedes(claim)))?)
                .flatten()
                .map(Box::new),
            extensions: Extensions::read(members, is_inherited).map(Box::new),
            terms: OnceLock::new(),
            claims,
            jws,
        })))
    }

    /// The compact text.
    pub fn as_str(&self) -> &str {
        &self.0.jws.text
    }

    /// The hash by which a child names this grant as its `parent`.
    pub fn digest(&self) -> Digest {
        self.0.digest
    }

    /// Its `delegation_id`, which is unique for its issuer.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Who grants: a DID, or an alias in the executor's directory.
    pub fn issuer(&self) -> &str {
        &self.0.claims.issuer
    }

    /// The name of the issuer's key behind it: the one that signed it, or its renewer's mandate.
    pub fn kid(&self) -> &str {
        (self.used_mandate()).map_or(&self.0.jws.kid, |mandate| mandate.token().kid())
    }

    /// All its claims, as they were signed. Each call reads them anew.
    pub fn claims(&self) -> Result<Object, Refusal> {
        Ok(self.as_str().parse::<Token>()?.claims().clone())
    }

    /// Who holds it.
    pub fn holder(&self) -> &Did {
        &self.0.holder
    }

    /// The holder's display name, as the issuer wrote it.
    pub fn grantee(&self) -> Option<&str> {
        self.0.grantee.as_deref()
    }

    /// The Origin at the root of its chain.
    pub fn grantor(&self) -> &Did {
        &self.0.grantor
    }

    /// The executors and domains where it counts.
    pub fn audience(&self) -> &[Audience] {
        &self.0.audience
    }

    /// What it covers.
    pub fn scopes(&self) -> &Scopes {
        &self.0.claims.scopes
    }

    /// The highest level at which its holder may instruct.
    pub fn level(&self) -> Level {
        self.0.claims.level
    }

    /// Global, scoped or single-use.
    pub fn kind(&self) -> DelegationKind {
        DelegationKind::of(self.scopes(), self.max_uses())
    }

    /// When it was issued.
    pub fn issued_at(&self) -> Timestamp {
        self.0.claims.dated.issued_at
    }

    /// When it expires. It ends sooner if the key that signed it does.
    pub fn expires_at(&self) -> Timestamp {
        self.0.claims.expires_at
    }

    /// The [`digest`](Self::digest) of its parent, or `None` for a root.
    pub fn parent(&self) -> Option<Digest> {
        self.0.parent
    }

    /// Whether its holder may pass it on. A worker never may, nor the holder of limited uses.
    pub fn can_delegate(&self) -> bool {
        self.0.can_delegate && self.0.max_uses.is_none() && self.worker_key().is_none()
    }

    /// How many instructions it admits, if that is limited.
    pub fn max_uses(&self) -> Option<u64> {
        self.0.max_uses
    }

    /// Whether memories of it are sealed as private.
    pub fn is_private(&self) -> bool {
        self.0.private
    }

    /// Its own conditions. Those of the grants above it apply as well.
    pub fn constraints(&self) -> &Constraints {
        &self.0.constraints
    }

    /// The [`Revocation`] that it carries of the grant that it replaces, unverified.
    pub fn supersedes(&self) -> Option<&Token> {
        self.0.supersedes.as_deref()?.as_ref().ok()
    }

    /// Checks that whoever can verify this grant, such as an auditor, can verify its `revocation` too.
    pub(crate) fn check_signed_alike(&self, revocation: &Token) -> Result<(), Refusal> {
        let claim = |name| revocation.claims().get(name)?.as_str();
        if revocation.kid() == self.kid()
            && claim("iss") == Some(self.issuer())
            && claim("delegation_iss").is_some_and(|name| name.starts_with("did:"))
        {
            return Ok(());
        }
        Err(Refusal::malformed(
            "its `iss` or `kid` is not the grant's, or its `delegation_iss` is not a DID",
            "Sign the revocation and the grant with one key, and name the old grant's issuer by DID.",
        ))
    }

    /// Checks that this grant, issued by `issuer`, starts a chain.
    pub(crate) fn check_root(&self, issuer: &Did) -> Result<(), Refusal> {
        if !issuer.is_origin() {
            return Err(Refusal::new(
                Code::UntrustedRoot,
                format!("the chain starts at {issuer}, who is not an Origin"),
                "Send the whole chain, starting with the Origin's grant.",
            ));
        }
        if self.parent().is_some() {
            return Err(broken("the first grant names a parent".into()));
        }
        self.check_grantor(issuer)
    }

    /// Checks that this grant, issued by `issuer`, follows from `parent` and only narrows it.
    pub(crate) fn check_child(&self, issuer: &Did, parent: &Self) -> Result<(), Refusal> {
        let outside =
            |audience: &&Audience| !parent.audience().iter().any(|above| above.covers(audience));
        let fault = if self.parent() != Some(parent.digest()) {
            "its `parent` is not the grant before it".into()
        } else if issuer != parent.holder() {
            format!(
                "{issuer} issued it, but {} holds its parent",
                parent.holder()
            )
        } else if !parent.can_delegate() {
            "its parent may not be passed on".into()
        } else if let Some(scope) = parent.scopes().first_uncovered(self.scopes()) {
            format!(
                "its scope {} is outside its parent's {}",
                Quoted::new(scope),
                parent.scopes()
            )
        } else if self.level() > parent.level() {
            format!(
                "its level {} is above its parent's {}",
                self.level(),
                parent.level()
            )
        } else if let Some(audience) = self.audience().iter().find(outside) {
            format!("its audience {audience} is outside its parent's")
        } else if self.expires_at() > parent.expires_at() {
            format!(
                "it outlasts its parent by {}",
                seconds(self.expires_at().since(parent.expires_at()))
            )
        } else {
            return self.check_grantor(parent.grantor());
        };
        Err(broken(fault))
    }

    fn check_grantor(&self, root: &Did) -> Result<(), Refusal> {
        if self.grantor() == root && root.is_in(&self.0.domain) {
            return Ok(());
        }
        Err(broken(format!(
            "its `grantor` and `domain` do not name the root Origin, {root}"
        )))
    }

    pub(crate) fn check_audience(&self, executor: &Did) -> Result<(), Refusal> {
        if self
            .audience()
            .iter()
            .any(|audience| audience.includes(executor))
        {
            return Ok(());
        }
        Err(Refusal::new(
            Code::WrongAudience,
            format!("it does not count at {executor}"),
            "Ask for a grant whose audience names that executor or its domain.",
        ))
    }
}

/// What is no token, such as an id, is another signer's own claim, and is passed over like any other.
fn read_supersedes(claim: Raw<'_>) -> Option<Result<Token, Refusal>> {
    let token = claim.parsed::<Token>().ok()?;
    let is_revocation = token.read_claims(|it| check_kind(it, Some(Revocation::KIND)).is_ok());
    Some(match is_revocation {
        true => Ok(token),
        false => Err(Refusal::malformed(
            "it is not a revocation",
            "Put there the compact revocation of the old grant, signed with the new grant's key.",
        )),
    })
}

pub(crate) fn broken(fault: String) -> Refusal {
    Refusal::new(
        Code::BrokenChain,
        fault,
        "Issue each grant from a parent that may be passed on, no wider than that parent, and send them root first.",
    )
}

impl PartialEq for Grant {
    fn eq(&self, other: &Self) -> bool {
        self.0.digest == other.0.digest
    }
}

impl Eq for Grant {}

impl FromStr for Grant {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        Jws::read(text, Self::read)?
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grant")
            .field("id", &self.id())
            .field("issuer", &self.issuer())
            .field("holder", self.holder())
            .finish_non_exhaustive()
    }
}

impl Serialize for Grant {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Grant {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}
