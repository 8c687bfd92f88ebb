use std::fmt;
use std::str::FromStr;

use csb_envelope::json::{self, Members, Object, Value};
use csb_envelope::{Code, Did, Domain, Refusal, Timestamp};
use csb_sig::{DidDocument, KeyStatement, Principal, Token};
use csb_trust::Declaration;
use serde_json::json;

use crate::engine::Engine;
use crate::engine::imported::Imported;
use crate::engine::state::State;

/// One file that introduces a domain to another: its Origins' documents, its agents' endorsed
/// documents, its key revocations and its trust declaration. It holds no secret, and displays as JSON.
///
/// Pinning it makes the domain's keys known. It gives the domain no authority until an Origin
/// [declares](crate::Node::declare) trust in it.
#[derive(Clone, Debug)]
pub struct Introduction {
    domain: Domain,
    origins: Vec<DidDocument>,
    statements: Vec<Token>,
    declaration: Option<Declaration>,
}

impl Introduction {
    /// The domain that it introduces.
    pub fn domain(&self) -> &Domain {
        &self.domain
    }

    /// The documents that pinning it would trust. Check their keys with their owners.
    pub fn origins(&self) -> &[DidDocument] {
        &self.origins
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

impl Introduction {
    /// Introduces the domain of the node whose state is `state`.
    pub(crate) fn of(state: &State, now: Timestamp) -> Result<Self, Refusal> {
        let (domain, directory) = (state.did.domain(), state.directory());
        let declaration = state
            .trust
            .declaration(&domain)
            .map(|held| held.declaration().clone());
        let is_live = |known: &&Principal| {
            known
                .keys()
                .iter()
                .any(|key| key.state(now, directory.policy()).is_live())
        };
        let own = || {
            directory
                .principals()
                .filter(|known| known.did().is_in(&domain))
        };
        // A peer that never knew a revoked key needs its document to check the revocation.
        let endorsed = own()
            .filter(|known| known.endorsed_by().is_some())
            .filter(|agent| is_live(agent) || agent.revocations(now).next().is_some())
            .flat_map(|agent| agent.introductions(now));
        let statements = endorsed.chain(own().flat_map(|known| known.revocations(now)));
        let introduction = Introduction {
            origins: own()
                .filter(|known| known.did().is_origin() && is_live(known))
                .map(Principal::document)
                .collect(),
            statements: statements.map(str::parse).collect::<Result<_, _>>()?,
            declaration,
            domain: domain.clone(),
        };
        Self::from_json(json::object(&introduction.to_json())?)
    }
}

impl Engine<'_> {
    /// Pins the Origins of `introduction`, and takes in what they have signed.
    ///
    /// `domain` is the one that the operator expects.
    pub(crate) fn pin_domain(
        &mut self,
        domain: &Domain,
        introduction: &Introduction,
    ) -> Result<Imported, Refusal> {
        if introduction.domain != *domain {
            return Err(Refusal::new(
                Code::UntrustedRoot,
                format!("the file introduces {}, not {domain}", introduction.domain),
                "Check where the file came from.",
            ));
        }
        let own = self.state.did.clone();
        let others = introduction
            .origins
            .iter()
            .filter(|origin| *origin.did() != own);
        let (mut pinned, mut unpinned) = (Vec::new(), Vec::new());
        let mut names: Vec<_> = introduction.origins.iter().map(DidDocument::did).collect();
        for origin in others {
            match self.introduce(origin) {
                Ok(imported) => pinned.push(imported),
                Err(refusal) => {
                    names.retain(|did| *did != origin.did());
                    unpinned.push(refusal);
                }
            }
        }
        if let Some(refusal) = unpinned.first().filter(|_| names.is_empty()) {
            return Err(refusal.clone());
        }
        let statements = introduction
            .statements
            .iter()
            .filter(|token| KeyStatement::of(token).is_some());
        let mut outcomes: Vec<_> = statements
            .map(|token| self.take_key_statement(token))
            .collect();
        outcomes.extend(
            introduction
                .declaration
                .iter()
                .map(|declaration| self.take_declaration(declaration)),
        );

        let names: Vec<_> = names.into_iter().map(Did::as_str).collect();
        let taken = outcomes.iter().flatten().count();
        let imported = Imported::new(
            "csb_domain",
            format!(
                "pinned {}, and took {taken} signed statement(s)",
                names.join(", ")
            ),
        );
        pinned.extend(outcomes.iter().flatten().cloned());
        let displaced = pinned.iter().flat_map(Imported::warnings).cloned();
        let unpinned = unpinned
            .iter()
            .map(|refusal| format!("skipped an Origin: {refusal}"));
        let skipped = outcomes
            .into_iter()
            .filter_map(Result::err)
            .map(|refusal| format!("skipped a statement: {refusal}"));
        Ok(displaced
            .chain(unpinned)
            .chain(skipped)
            .fold(imported, Imported::with_warning))
    }
}
