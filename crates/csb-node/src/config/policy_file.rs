//! Rules and budgets from a file that a person wrote.

use csb_envelope::json::{self, Object};
use csb_envelope::settings::{Mistake, is_spelling};
use csb_envelope::{Code, Refusal};
use csb_sig::{Constraints, Directory};

use crate::config::spelling::{self, Resolve};
use crate::config::text::{Text, on_line};

/// The longest file that [`read_policy`] takes: 256 KiB.
pub const MAX_POLICY_BYTES: usize = 256 << 10;

/// Reads a grant's rules and budgets from the content of a file in TOML or JSON.
///
/// It takes what can mean only one thing, such as `per = "1d"`, `approval = true` or a number in
/// quotes, and finds approvers and executors in `directory`. A refusal gives the line. A file that
/// would limit nothing is refused.
///
/// ```
/// let file = r#"
///     [[rules]]
///     action = "refund"
///     args.amount = { min = 1, max = 500 }
///     spend.refunds = "amount"
///
///     [budgets.refunds]
///     total = 2000
///     per = "1d"
/// "#;
/// let origin = csb_node::Node::in_memory("did:csb:acme:origin:ann")?;
/// let constraints = csb_node::read_policy(file, &*origin.directory()?)?;
/// assert_eq!(constraints.as_json()["budgets"]["refunds"]["per"], 86_400);
/// # Ok::<(), csb_node::Error>(())
/// ```
pub fn read_policy(file: impl AsRef<[u8]>, directory: &Directory) -> Result<Constraints, Refusal> {
    if file.as_ref().len() > MAX_POLICY_BYTES {
        let reason = format!("the policy is over the limit of {MAX_POLICY_BYTES} bytes");
        return Err(Refusal::new(
            Code::TooLarge,
            reason,
            "Check that it is the right file.",
        ));
    }
    let (text, _, is_garbled) = encoding_rs::UTF_8.decode(file.as_ref());
    if let Some(offset) = text.find(|c| c == '\0' || (is_garbled && c == '\u{fffd}')) {
        let refusal = Refusal::malformed("it is not Unicode text", "Save it as UTF-8.");
        return Err(on_line(&text, offset, refusal));
    }
    let text = Text::parse(&text)?;
    text.check_values_in(&[])?;
    let constraints = read_unwrapped(&text.to_object()?, &|name| directory.resolve(name));
    match constraints.map_err(|mistake| text.locate(mistake))? {
        none if none.is_empty() => Err(no_rules()),
        constraints => Ok(constraints),
    }
}

/// A policy may stand in `constraints`, as it does in a grant.
fn read_unwrapped(file: &Object, resolve: Resolve<'_>) -> Result<Constraints, Mistake> {
    let Some((name, inner)) = file.iter().find(|(name, _)| is_spelling(name, WRAPPER)) else {
        return read_constraints(file, &[WRAPPER], resolve);
    };
    if let Some(beside) = file.keys().find(|other| *other != name) {
        let next_step = "Move it into `constraints`, or remove it.";
        let refusal = Refusal::malformed("it stands beside `constraints`", next_step);
        return Err(Mistake::from(refusal).under(beside));
    }
    let read = || read_constraints(json::object(inner)?, &[], resolve);
    read().map_err(|mistake| mistake.under(name))
}

const WRAPPER: &str = "constraints";

/// Reads one set of rules. `beside` are the names that the caller takes from the same table.
pub(super) fn read_constraints(
    table: &Object,
    beside: &[&'static str],
    resolve: Resolve<'_>,
) -> Result<Constraints, Mistake> {
    Constraints::read(&spelling::constraints(table, beside, resolve)?)
}

pub(super) fn no_rules() -> Refusal {
    Refusal::malformed(
        "it has no rules, so it would limit nothing",
        "Give it `rules`, each with the `action` that it allows. To allow nothing, write rules = [].",
    )
}
