//! The operator's rules for its own executor: `[policy]` in `config.toml`.

use std::collections::BTreeMap;

use csb_envelope::Domain;
use csb_sig::Constraints;
use csb_sig::rules::RuleSource;

/// Rules, budgets and approvals that hold here whatever a sender's grants allow.
///
/// They have the form of a grant's, and each set that applies must pass. A budget needs no `at`. An
/// approval that names nobody is given by any Origin of the executor's domain.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OwnRules {
    /// For every instruction, an Origin's own included.
    pub everyone: Constraints,
    /// For a chain that has a principal of this domain, or is trusted through it.
    pub partners: BTreeMap<Domain, Constraints>,
}

impl OwnRules {
    pub(crate) fn is_empty(&self) -> bool {
        self.everyone.is_empty() && self.partners.is_empty()
    }

    /// Each set of rules, with its name.
    pub(crate) fn all(&self) -> impl Iterator<Item = (RuleSource, &Constraints)> {
        let partners = self.partners.iter();
        let partners = partners.map(|(domain, rules)| (RuleSource::Partner(domain.clone()), rules));
        std::iter::once((RuleSource::Executor, &self.everyone)).chain(partners)
    }
}
