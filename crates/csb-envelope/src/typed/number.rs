//! Numbers that are limits, and so must be kept exactly as they were meant.

use super::{fold, unquoted};
use crate::json::Value;
use crate::{Quoted, Refusal};

/// The number in `value`, which may be in quotes. A value that is not text stays as it is.
///
/// Text that countries read differently, such as `"1,000"` or `"1.000"`, is refused.
pub fn number(value: &Value) -> Result<Value, Refusal> {
    let Some(text) = value.as_str() else {
        return Ok(value.clone());
    };
    let (folded, shown, number) = (fold(text), Quoted::new(text), unquoted(value));
    let next_step = "Write it with no quotes, unit or separator, like 1000 or 19.99.";
    if may_be_grouped(&folded) {
        let reason = format!("{shown} has a mark that may separate thousands or decimals");
        return Err(Refusal::malformed(reason, next_step));
    }
    if !number.is_number() {
        return Err(Refusal::malformed(
            format!("{shown} is not a number"),
            next_step,
        ));
    }
    check_digits_kept(&folded).map(|()| number)
}

/// Checks that the decimal number `written` is finite, and is the same after a signature has
/// rounded it to a double.
pub fn check_digits_kept(written: &str) -> Result<(), Refusal> {
    let digits = |text: &str| {
        let before_exponent = text.chars().take_while(|c| !matches!(c, 'e' | 'E'));
        let all: String = before_exponent.filter(char::is_ascii_digit).collect();
        all.trim_matches('0').to_owned()
    };
    let shown = Quoted::new(written);
    match written.parse().ok().filter(|it: &f64| it.is_finite()) {
        Some(kept) if digits(&format!("{kept:e}")) == digits(written) => Ok(()),
        Some(kept) => Err(Refusal::malformed(
            format!("{shown} has more digits than a JSON number keeps, and would become {kept}"),
            "Use at most 15 digits. If it is an id, make it text, in quotes.",
        )),
        None => Err(Refusal::malformed(
            format!("{shown} is not a finite number"),
            "Write a number. For no limit, leave the limit out.",
        )),
    }
}

fn may_be_grouped(text: &str) -> bool {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    let text = text.trim_start_matches('-');
    match text.split_once('.') {
        _ if text.contains(',') => text.split([',', '.']).all(is_digits),
        Some((whole, rest)) => {
            let could_lead = is_digits(whole) && whole.len() <= 3 && !whole.starts_with('0');
            could_lead && rest.split('.').all(|it| it.len() == 3 && is_digits(it))
        }
        None => false,
    }
}
