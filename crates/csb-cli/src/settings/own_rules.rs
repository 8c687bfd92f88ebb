//! Writing `[policy]`. A set of rules is replaced whole, since a mix of two would be nobody's.

use csb::{Constraints, OwnRules, Refusal};
use csb_envelope::{settings, typed};
use toml_edit::{Item, Table, TableLike};

use super::edit::{as_toml, implicit_table};

pub(super) fn is_policy(name: &str) -> bool {
    name.trim().eq_ignore_ascii_case("policy")
}

fn is_partners(name: &str) -> bool {
    settings::is_spelling(name, "partners")
}

/// Writes each set of `given` that differs from the one in `old`, which is what `file` says now.
pub(super) fn replace(file: &mut Table, old: &OwnRules, given: &OwnRules) -> Result<(), Refusal> {
    if !given.everyone.is_empty() && given.everyone != old.everyone {
        let policy = table_in(file, "policy", is_policy)?;
        remove(policy, |name| !is_partners(name));
        write(policy, &given.everyone)?;
    }
    for (domain, rules) in &given.partners {
        if old.partners.get(domain) != Some(rules) {
            let partners = table_in(
                table_in(file, "policy", is_policy)?,
                "partners",
                is_partners,
            )?;
            remove(partners, |name| typed::domain(name).as_ref() == Ok(domain));
            write(table_in(partners, domain.as_str(), |_| false)?, rules)?;
        }
    }
    Ok(())
}

/// The table whose name `is_it`, or else a new one called `name`.
fn table_in<'a>(
    outer: &'a mut dyn TableLike,
    name: &str,
    is_it: fn(&str) -> bool,
) -> Result<&'a mut dyn TableLike, Refusal> {
    let written = outer.iter().map(|(name, _)| name).find(|name| is_it(name));
    let name = written.unwrap_or(name).to_owned();
    if !outer.contains_key(&name) {
        outer.insert(&name, Item::Table(implicit_table()));
    }
    let table = outer.get_mut(&name).and_then(Item::as_table_like_mut);
    table.ok_or_else(|| Refusal::malformed("`policy` is not a table", "Make that change by hand."))
}

fn remove(table: &mut dyn TableLike, is_replaced: impl Fn(&str) -> bool) {
    let names = Vec::from_iter(table.iter().map(|(name, _)| name.to_owned()));
    for name in names.iter().filter(|name| is_replaced(name)) {
        table.remove(name);
    }
}

/// Gives each rule, and the budgets, one heading with a line for each member.
fn write(table: &mut dyn TableLike, rules: &Constraints) -> Result<(), Refusal> {
    let flat = |table: &Table| -> Table {
        let member = |(name, item): (&str, &Item)| {
            let mut value = item.clone().into_value().ok()?;
            value.decor_mut().clear();
            Some((name.to_owned(), value))
        };
        table.iter().filter_map(member).collect()
    };
    for (name, item) in as_toml(&rules.as_json())?.iter() {
        let item = match item {
            Item::ArrayOfTables(all) => Item::ArrayOfTables(all.iter().map(flat).collect()),
            Item::Table(members) => Item::Table(flat(members)),
            other => other.clone(),
        };
        table.insert(name, item);
    }
    Ok(())
}
