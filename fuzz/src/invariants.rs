//! What holds of every parser.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use csb_envelope::Refusal;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A refusal is short, says what to do, and cannot steer a terminal.
#[track_caller]
pub fn check_refusal(refusal: &Refusal) {
    let text = refusal.to_string();
    assert!(
        !refusal.reason().is_empty() && refusal.next_step().ends_with('.'),
        "{refusal:?}"
    );
    assert!(
        text.len() < 16 << 10 && !text.contains(char::is_control),
        "{refusal:?}"
    );
}

/// The value, or `None` once the refusal has been checked.
#[track_caller]
pub fn accepted<T>(outcome: Result<T, Refusal>) -> Option<T> {
    match outcome {
        Ok(value) => Some(value),
        Err(refusal) => {
            check_refusal(&refusal);
            None
        }
    }
}

/// Parses `text`. If it is accepted, so is what it prints as, and as the same value.
#[track_caller]
pub fn reparsed<T>(text: &str) -> Option<T>
where
    T: FromStr<Err = Refusal> + Display + PartialEq + Debug,
{
    let value: T = accepted(text.parse())?;
    assert_eq!(value.to_string().parse().as_ref(), Ok(&value));
    Some(value)
}

/// What a node has accepted it must be able to load again, or its home would no longer open.
#[track_caller]
pub fn check_storable<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) {
    let stored = serde_json::to_string(value).unwrap();
    assert_eq!(&serde_json::from_str::<T>(&stored).expect(&stored), value);
}
