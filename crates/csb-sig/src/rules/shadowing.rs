//! Finding a rule that can never decide, because an earlier one passes all that it does.

use csb_envelope::settings::Mistake;
use csb_envelope::{Quoted, Refusal};

use super::lint::passes;
use super::operators::{Fields, Operator, Operators, is_below};
use super::rule_set::{Pattern, ReadRule};

/// Refuses a rule whose `spend` or `approval` would never apply. It misses what it cannot be sure of.
pub(super) fn check_unshadowed(rule: &ReadRule, earlier: &[ReadRule]) -> Result<(), Mistake> {
    for (above, number) in earlier.iter().zip(1..) {
        let member = if rule.approval.is_some() && above.approval.is_none() {
            "approval"
        } else if !rule.spends.is_empty() && above.spends.is_empty() {
            "spend"
        } else {
            continue;
        };
        let shared = match (&above.actions, &rule.actions) {
            (Some(above), Some(own)) => own
                .iter()
                .find(|name| above.contains(name))
                .map(|name| &**name),
            (None, None) => Some("*"),
            _ => None,
        };
        if let Some(action) = shared.filter(|_| covers_pattern(&above.pattern, &rule.pattern)) {
            let reason = format!(
                "its `{member}` would never apply to {}, since rule {number} comes first and allows all that it does",
                Quoted::new(action)
            );
            let next_step = format!("Narrow rule {number} to what needs no `{member}`.");
            return Err(Refusal::malformed(reason, next_step).into());
        }
    }
    Ok(())
}

fn covers_pattern(wide: &Pattern, narrow: &Pattern) -> bool {
    let covers_resource = match (&wide.resource, &narrow.resource) {
        (Some(wide), Some(narrow)) => covers(wide, narrow),
        (wide, _) => wide.is_none(),
    };
    covers_resource && covers_fields(&wide.args, &narrow.args)
}

fn covers_fields(wide: &Fields, narrow: &Fields) -> bool {
    let takes_others = |fields: &Fields| fields.protected.is_some();
    let takes_listed = narrow
        .listed
        .iter()
        .all(|(name, own)| match wide.find(name) {
            Some(above) => covers(above, own),
            None => takes_others(wide),
        });
    let asks_no_more = wide.listed.iter().all(|(name, above)| {
        narrow.find(name).is_some()
            || (above.is_optional && (above.all.is_empty() || !takes_others(narrow)))
    });
    takes_listed && asks_no_more && (takes_others(wide) || !takes_others(narrow))
}

fn covers(wide: &Operators, narrow: &Operators) -> bool {
    (wide.is_optional || !narrow.is_optional)
        && (wide.all.iter()).all(|above| narrow.all.iter().any(|own| implies(own, above)))
}

/// Whether all that passes `own` passes `above`.
fn implies(own: &Operator, above: &Operator) -> bool {
    match (own, above) {
        (Operator::OneOf(options), _) => options.values().all(|option| passes(above, &option)),
        (Operator::Min(own), Operator::Min(above)) => own >= above,
        (Operator::Max(own), Operator::Max(above)) => own <= above,
        (Operator::MaxLength(own), Operator::MaxLength(above)) => own <= above,
        (Operator::Prefix(own), Operator::Prefix(above)) => is_below(own, above),
        // A pattern that matches the other's text, stars included, matches all that it stands for.
        (Operator::Glob(own), Operator::Glob(_)) => passes(above, &(**own).into()),
        (Operator::Path(own), Operator::Path(above)) => above.holds(&own.written),
        (Operator::Url(own), Operator::Url(bases)) => own.iter().all(|own| {
            bases.iter().any(|base| base.written == own.written)
                || passes(above, &(*own.written).into())
        }),
        (Operator::Each(own), Operator::Each(above)) => covers(above, own),
        (Operator::Fields(own), Operator::Fields(above)) => covers_fields(above, own),
        _ => false,
    }
}
