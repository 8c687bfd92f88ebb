use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use csb_envelope::{Quoted, Refusal};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const DECIMALS: usize = 9;
const ONE: u128 = 1_000_000_000;

/// A quantity of at least 0 with at most 9 decimals, which adds exactly: 0.1 + 0.2 is 0.3.
///
/// It serialises as a decimal string, since a sum can have more digits than a JSON number keeps.
/// Subtraction stops at zero, and addition at a value that is over every budget's total.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(with = "String", extend("pattern" = r"^[0-9]+(\.[0-9]{1,9})?$"))
)]
pub struct Amount(u128);

impl Amount {
    /// Nothing.
    pub const ZERO: Self = Self(0);

    /// The largest total of a budget, 10^27.
    pub(super) const MAX_TOTAL: Self = Self(ONE.pow(4));

    /// A sum past this, 10^29, is close to where addition stops.
    pub(super) const MAX_SUM: Self = Self(Self::MAX_TOTAL.0 * 100);

    /// The amount that `number` is in its JCS form, which is all that a signature covers.
    pub fn from_number(number: f64) -> Option<Self> {
        #[expect(
            clippy::cast_possible_truncation,
            reason = "the result is compared with its source"
        )]
        let whole = number as i64;
        match u32::try_from(whole) {
            Ok(whole) if f64::from(whole) == number => Some(whole.into()),
            // Rust prints the shortest digits that read back the same, as JCS does.
            _ => Self::from_decimal(&number.to_string()),
        }
    }

    fn from_decimal(text: &str) -> Option<Self> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        if whole.is_empty() || fraction.len() > DECIMALS {
            return None;
        }
        let padding = std::iter::repeat_n('0', DECIMALS - fraction.len());
        let mut digits = whole.chars().chain(fraction.chars()).chain(padding);
        let push = |sum: u128, digit: char| {
            Some((sum.saturating_mul(10)).saturating_add(digit.to_digit(10)?.into()))
        };
        digits.try_fold(0, push).map(Self)
    }

    /// The nearest double, for display such as the length of a bar.
    pub fn to_f64(self) -> f64 {
        self.0 as f64 / ONE as f64
    }
}

impl From<u32> for Amount {
    fn from(whole: u32) -> Self {
        Self(u128::from(whole) * ONE)
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl FromStr for Amount {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        Self::from_decimal(text).ok_or_else(|| {
            Refusal::malformed(
                format!("{} is not an amount", Quoted::new(text)),
                "Write a number of at least 0 with at most 9 decimals, such as 19.99.",
            )
        })
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let padded = format!("{}.{:0DECIMALS$}", self.0 / ONE, self.0 % ONE);
        // `pad` would take a precision as a length, and print 1234 under `{:.2}` as 12.
        f.pad_integral(true, "", padded.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl fmt::Debug for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(serde::de::Error::custom)
    }
}
