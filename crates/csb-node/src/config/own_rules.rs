//! The operator's rules for its own executor: `[policy]` in `config.toml`.

use std::collections::BTreeMap;

use csb_envelope::json::{self, Object, Value};
use csb_envelope::settings::{Mistake, is_spelling};
use csb_envelope::{Did, Domain, Quoted, Refusal, typed};
use csb_sig::Constraints;
use csb_sig::rules::RuleSource;

use crate::config::policy_file::{no_rules, read_constraints};
use crate::config::spelling::twice;

const PARTNERS: &str = "partners";

/// Rules, budgets and approvals that hold here whatever a sender's grants allow.
///
/// They have the form of a grant's, and each set that applies must pass. A budget needs no `at`. An
/// approval that names nobody is given by any Origin of the executor's domain.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OwnRules {
    /// For every instruction, an Origin's own included.
    pub everyone: Constraints,
    /// For a chain that has a principal of this domain, or is trusted through it. Case is ignored.
    pub partners: BTreeMap<Domain, Constraints>,
}

impl OwnRules {
    /// Checks that each part would have an effect at `executor`. A node does so with its configuration.
    pub fn check_at(&self, executor: &Did) -> Result<(), Mistake> {
        let check = || {
            check_counted_at(&self.everyone, executor)?;
            self.partners.iter().try_for_each(|(domain, rules)| {
                let outcome = match is_named(&executor.domain(), domain) {
                    true => Err(Mistake::from(Refusal::malformed(
                        "it is this node's own domain, which is no partner",
                        "Put these rules in `policy` itself, where they hold for everyone.",
                    ))),
                    false => check_counted_at(rules, executor),
                };
                outcome.map_err(|mistake| mistake.under(domain.as_str()).under(PARTNERS))
            })
        };
        check().map_err(|mistake| mistake.under("policy"))
    }

    pub(super) fn read(table: &Object) -> Result<Self, Mistake> {
        let (mut partners, mut rest) = (BTreeMap::new(), Object::new());
        for (name, value) in table {
            match is_spelling(name, PARTNERS) {
                true => add_partners(&mut partners, value).map_err(|it| it.under(name))?,
                false => _ = rest.insert(name.clone(), value.clone()),
            }
        }
        Ok(Self {
            everyone: read_constraints(&rest, &[PARTNERS], &principal)?,
            partners,
        })
    }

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

/// Domains differ by case, but a limit must not be lost because the operator typed a capital.
pub(crate) fn is_named(domain: &Domain, listed: &Domain) -> bool {
    domain.as_str().eq_ignore_ascii_case(listed.as_str())
}

fn add_partners(all: &mut BTreeMap<Domain, Constraints>, listed: &Value) -> Result<(), Mistake> {
    for (name, table) in json::object(listed)? {
        let mut add = || {
            if is_spelling(name, "rules") && table.is_array() {
                let next_step = "Name the domain first, as in [[policy.partners.\"away\".rules]].";
                return Err(Refusal::malformed("these rules are for no domain", next_step).into());
            }
            let domain = typed::domain(name)?;
            let rules = read_constraints(json::object(table)?, &[], &principal)?;
            if rules.is_empty() {
                return Err(no_rules().into());
            }
            all.insert(domain, rules).map_or(Ok(()), |_| Err(twice()))
        };
        add().map_err(|mistake| mistake.under(name))?;
    }
    Ok(())
}

/// The configuration is read before the store, so a name must be clear with no directory.
fn principal(name: &str) -> Result<Did, Refusal> {
    let did = match name.contains(['@', '＠']) {
        true => typed::did(name),
        false => name.parse(),
    };
    did.map_err(|_| {
        Refusal::malformed(
            format!(
                "{} is not a DID, and the executor's own rules take no alias",
                Quoted::new(name)
            ),
            "Write it in full, like did:csb:acme:origin:ann or origin:ann@acme.",
        )
    })
}

fn check_counted_at(rules: &Constraints, executor: &Did) -> Result<(), Mistake> {
    for (name, _, at) in rules.budgets() {
        if let Some(at) = at.filter(|at| *at != executor) {
            let reason = format!("it is {at}, and this node is {executor}");
            let next_step = "Remove `at`. An executor counts its own budgets.";
            let mistake = Mistake::from(Refusal::malformed(reason, next_step));
            return Err(mistake.under("at").under(name).under("budgets"));
        }
    }
    Ok(())
}
