use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use csb_envelope::json::{self, Members, Object, Value};
use csb_envelope::{Code, Did, Domain, Refusal, Timestamp};
use csb_sig::{DidDocument, Directory, KeyRevoked, KeyStatement, Principal, Token};
use serde_json::json;

use crate::{Declaration, Trust};

/// One file that introduces a domain to another: its Origins' documents, its agents' endorsed
/// documents, its key revocations and its trust declaration. It holds no secret, and displays as JSON.
///
/// Pinning it makes the domain's keys known. It gives the domain no authority until a local
/// Origin declares trust in it.
#[derive(Clone, Debug)]
pub struct Introduction {
    domain: Domain,
    origins: Vec<DidDocument>,
    statements: Vec<Token>,
    declaration: Option<Declaration>,
}

/// One thing that an [`Introduction`] brings, for [`Introduction::pin_with`] to take in.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::exhaustive_enums, reason = "a host must take in every kind")]
pub enum Introduced<'a> {
    /// An Origin's document, for [`Directory::introduce`].
    Origin(&'a DidDocument),
    /// An endorsement, key announcement or key revocation, for [`Directory::import`].
    Statement(&'a Token),
    /// A declaration, for [`Trust::import_declaration`].
    Declaration(&'a Declaration),
}

/// What pinning an [`Introduction`] did. It displays as a clause.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Pinned {
    /// The Origins that are pinned.
    pub origins: Vec<Did>,
    /// How many signed statements were taken in, with the declaration.
    pub statements: usize,
    /// Why each of the other Origins was left out.
    pub skipped_origins: Vec<Refusal>,
    /// Why each of the other statements was left out.
    pub skipped_statements: Vec<Refusal>,
}

impl Introduction {
    /// Introduces the local domain, as far as `directory` and `trust` know it.
    ///
    /// Agents that were pinned rather than endorsed are left out, since no other domain could
    /// check their documents.
    pub fn of(directory: &Directory, trust: &Trust, now: Timestamp) -> Result<Self, Refusal> {
        let domain = trust.local_domain();
        let is_live = |known: &&Principal| {
            let mut keys = known.keys().iter();
            keys.any(|key| key.state(now, directory.policy()).is_live())
        };
        let own = || {
            let all = directory.principals();
            all.filter(|known| known.did().is_in(domain))
        };
        // A peer that never knew a revoked key needs its document to check the revocation.
        let is_current = |it: &&Principal| is_live(it) || it.revocations(now).next().is_some();
        let adder = |origin: &Principal| directory.principal(directory.added_by(origin.did())?);
        // An added Origin is given by statement, so that it stays below the one that added it.
        let is_vouched = |it: &&Principal| match it.did().is_origin() {
            true => adder(it).is_some_and(|adder| is_live(&adder)),
            false => it.endorsed_by().is_some(),
        };
        let stands = |it: &&Principal| {
            (it.keys().iter()).any(|key| directory.standing(&key.reference(it.did()), now).is_ok())
        };
        let origins = || own().filter(|it| it.did().is_origin());
        let agents = own().filter(|it| !it.did().is_origin());
        let vouched = (origins()
            .chain(agents)
            .filter(is_vouched)
            .filter(is_current))
        .flat_map(|it| directory.introductions(it.did(), now));
        let handovers = origins().flat_map(|it| directory.handovers(it.did(), now));
        let mut seen = BTreeSet::new();
        // An Origin whose keys have all ended is left out, and so is its word on anyone's keys.
        let is_checkable = |text: &&str| {
            let signer = |token: Token| {
                directory.principal(&token.claims().get("iss")?.as_str()?.parse().ok()?)
            };
            (text.parse().ok().and_then(signer))
                .is_none_or(|it| !it.did().is_origin() || is_live(&it))
        };
        let statements = (vouched.filter(is_checkable))
            .chain(own().flat_map(|known| known.revocations(now)))
            .chain(handovers.filter(is_checkable))
            .filter(|text| seen.insert(*text));
        // A peer that pins an Origin puts nobody above it, so others are pinned only if no head is left.
        let unvouched = || origins().filter(|it| !is_vouched(it)).filter(stands);
        let has_head = unvouched().any(|it| directory.is_head(it.did()));
        let is_top = |it: &&Principal| {
            directory.is_head(it.did()) || (!has_head && directory.is_owner(it.did()))
        };
        let introduction = Self {
            origins: unvouched()
                .filter(is_top)
                .map(Principal::document)
                .collect(),
            statements: statements.map(str::parse).collect::<Result<_, _>>()?,
            declaration: trust.declaration(domain).map(|held| held.declaration),
            domain: domain.clone(),
        };
        Self::from_json(json::object(&introduction.to_json())?)
    }

    /// The domain that it introduces.
    pub fn domain(&self) -> &Domain {
        &self.domain
    }

    /// The documents that pinning it would trust. Check their keys with their owners.
    pub fn origins(&self) -> &[DidDocument] {
        &self.origins
    }

    /// The domain's Origins that this leaves out, and that in `directory` have a live key or have added a
    /// given one. Pinning it drops them. One that is below a given Origin stays.
    pub fn left_out(&self, directory: &Directory, now: Timestamp) -> Vec<Did> {
        let is_given = |did: &Did| self.origins.iter().any(|origin| origin.did() == did);
        let is_adder =
            |did: &Did| (self.origins.iter()).any(|it| directory.added_by(it.did()) == Some(did));
        let is_left_out = |known: &&Principal| {
            let did = known.did();
            let mut line = std::iter::successors(Some(did), |it| directory.added_by(it));
            let mut keys = known.keys().iter();
            did.is_origin()
                && did.is_in(&self.domain)
                && (keys.any(|key| key.state(now, directory.policy()).is_live()) || is_adder(did))
                && !line.by_ref().take(Directory::MAX_RANKS).any(is_given)
        };
        directory
            .principals()
            .filter(is_left_out)
            .map(|it| it.did().clone())
            .collect()
    }

    /// Pins its Origins in `directory`, takes in what they have signed, and drops those that it
    /// [leaves out](Self::left_out).
    ///
    /// The caller names the domain that it has `expected`, so that a partner's file cannot pin an
    /// Origin of some other domain, such as the local one. The operator's caps and removals hold.
    pub fn pin(
        &self,
        expected: &Domain,
        directory: &mut Directory,
        trust: &mut Trust,
        now: Timestamp,
    ) -> Result<Pinned, Refusal> {
        let pinned = self.pin_with(expected, |item| match item {
            Introduced::Origin(document) => directory.introduce(document, now).map(drop),
            Introduced::Statement(token) => {
                directory.import(token, now)?;
                KeyRevoked::check_complete(token, directory, now)
            }
            Introduced::Declaration(declaration) => {
                (trust.import_declaration(declaration, directory, now)).map(drop)
            }
        })?;
        for origin in self.left_out(directory, now) {
            directory.withdraw(&origin, now);
        }
        trust.drop_discredited(directory);
        Ok(pinned)
    }

    /// Like [`pin`](Self::pin), for a host that stores or records each change itself.
    ///
    /// `take` gets the items in order, and one that it refuses is skipped. If it refuses every
    /// Origin, the whole file is refused. Afterwards, [withdraw](Directory::withdraw) those that are
    /// [left out](Self::left_out).
    pub fn pin_with(
        &self,
        expected: &Domain,
        mut take: impl FnMut(Introduced<'_>) -> Result<(), Refusal>,
    ) -> Result<Pinned, Refusal> {
        if self.domain != *expected {
            return Err(Refusal::new(
                Code::UntrustedRoot,
                format!("the file introduces {}, not {expected}", self.domain),
                "Check where the file came from.",
            ));
        }
        let mut pinned = Pinned::default();
        for origin in &self.origins {
            match take(Introduced::Origin(origin)) {
                Ok(()) => pinned.origins.push(origin.did().clone()),
                Err(refusal) => pinned.skipped_origins.push(refusal),
            }
        }
        if let ([], [refusal, ..]) = (&*pinned.origins, &*pinned.skipped_origins) {
            return Err(refusal.clone());
        }
        let about_keys = |token: &&Token| KeyStatement::of(token).is_some();
        let statements = self.statements.iter().filter(about_keys);
        let declaration = self.declaration.iter().map(Introduced::Declaration);
        for item in statements.map(Introduced::Statement).chain(declaration) {
            match take(item) {
                Ok(()) => pinned.statements += 1,
                Err(refusal) => pinned.skipped_statements.push(refusal),
            }
        }
        Ok(pinned)
    }

    /// Reads `{"csb_domain": {…}}`. Anything in it about another domain's Origin is refused.
    pub fn from_json(file: &Object) -> Result<Self, Refusal> {
        let members = Members::of(Members::of(file).required("csb_domain", json::object)?);
        let read_document = |document| DidDocument::from_json(json::object(document)?);
        let introduction = Self {
            domain: members.required("id", json::parsed)?,
            origins: members.required("origins", |all| json::list(all, read_document))?,
            statements: members
                .optional("statements", |all| json::list(all, json::parsed))?
                .unwrap_or_default(),
            declaration: members.optional("declaration", |own| {
                Declaration::from_json(json::object(own)?)
            })?,
        };
        let is_own = |origin: &DidDocument| {
            origin.did().is_origin() && origin.did().is_in(&introduction.domain)
        };
        if introduction.origins.is_empty() || !introduction.origins.iter().all(is_own) {
            return Err(Refusal::malformed(
                format!(
                    "`origins` must list one or more Origins of {}, and nobody else",
                    introduction.domain
                ),
                "Export the introduction from a home that has pinned its own Origin.",
            ));
        }
        Ok(introduction)
    }

    /// The file's JSON.
    pub fn to_json(&self) -> Value {
        json!({"csb_domain": {
            "id": self.domain,
            "origins": self.origins.iter().map(DidDocument::to_json).collect::<Vec<_>>(),
            "statements": self.statements.iter().map(Token::as_str).collect::<Vec<_>>(),
            "declaration": self.declaration,
        }})
    }
}

impl FromStr for Introduction {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        Self::from_json(&json::parse_object(text.as_bytes())?)
    }
}

impl fmt::Display for Introduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_json().fmt(f)
    }
}

impl fmt::Display for Pinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.origins.iter().map(Did::as_str).collect();
        let (names, taken) = (names.join(", "), self.statements);
        write!(f, "pinned {names}, and took {taken} signed statement(s)")
    }
}
