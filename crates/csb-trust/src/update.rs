use std::fmt;

use csb_envelope::Domain;

use crate::held::Held;
use crate::{Declared, TrustedDomain, VerifiedDeclaration};

/// What [`Trust::import_declaration`](crate::Trust::import_declaration) changed. It displays as a clause.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrustUpdate {
    /// The declaration, with its signer.
    pub verified: VerifiedDeclaration,
    /// Whether it became its domain's newest. `None` if it is dated ahead, and so could only take away.
    pub declared: Option<Declared>,
    /// The domains that its domain trusts now and did not before.
    pub added: Vec<Domain>,
    /// The domains whose terms have changed.
    pub changed: Vec<Domain>,
    /// The domains that are not trusted any more.
    pub withdrawn: Vec<Domain>,
    /// The domains that are trusted less than the declaration says, or not at all.
    pub withheld: Vec<Domain>,
}

impl TrustUpdate {
    pub(crate) fn between(
        before: &Held,
        after: &Held,
        verified: VerifiedDeclaration,
        declared: Option<Declared>,
    ) -> Self {
        let names = |entries: &mut dyn Iterator<Item = &TrustedDomain>| {
            entries.map(|entry| entry.domain().clone()).collect()
        };
        let is_changed = |entry: &&TrustedDomain| {
            let old = before.entry(entry.domain());
            old.is_some_and(|old| !old.has_terms_of(entry))
        };
        let is_withheld = |entry: &&TrustedDomain| {
            let terms = after.entry(entry.domain());
            terms.is_none_or(|terms| terms.narrows(entry))
        };
        let listed = verified.declaration.trusted_domains();
        Self {
            added: names(
                &mut after
                    .entries()
                    .filter(|new| before.entry(new.domain()).is_none()),
            ),
            changed: names(&mut after.entries().filter(is_changed)),
            withdrawn: names(
                &mut before
                    .entries()
                    .filter(|old| after.entry(old.domain()).is_none()),
            ),
            withheld: names(&mut listed.iter().filter(is_withheld)),
            verified,
            declared,
        }
    }

    /// Whether any domain is trusted otherwise than before.
    pub fn changes_trust(&self) -> bool {
        !(self.added.is_empty() && self.changed.is_empty() && self.withdrawn.is_empty())
    }

    /// The names of the first few [`withheld`](Self::withheld) domains, if there are any.
    pub fn withheld_names(&self) -> Option<String> {
        (!self.withheld.is_empty()).then(|| some_names(&self.withheld))
    }
}

impl fmt::Display for TrustUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let domain = self.verified.declaration.domain();
        let kinds = [
            ("withdraws its trust in", &self.withdrawn),
            ("changes its terms for", &self.changed),
            ("now trusts", &self.added),
        ];
        let clauses: Vec<_> = kinds
            .iter()
            .filter(|(_, domains)| !domains.is_empty())
            .map(|(verb, domains)| format!("{verb} {}", some_names(domains)))
            .collect();
        match clauses.is_empty() {
            true => write!(f, "{domain} trusts the same domains as before"),
            false => write!(f, "{domain} {}", clauses.join("; ")),
        }
    }
}

fn some_names(domains: &[Domain]) -> String {
    const SHOWN: usize = 8;
    let names: Vec<_> = domains.iter().take(SHOWN).map(Domain::as_str).collect();
    match domains.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
