use std::fmt;
use std::str::FromStr;

use unicode_normalization::UnicodeNormalization;

use crate::{Quoted, Refusal};

/// The language of sentences written for people: memory entries, conflicts and notices.
///
/// It is written as `en` or `zh`. No signature covers it, so it is also read in any case, with a
/// region, as in `zh-CN` or `en_US.UTF-8`, and by name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Language {
    /// English.
    #[default]
    English,
    /// Simplified Chinese.
    Chinese,
}

impl Language {
    /// Every value, in order.
    pub const ALL: &'static [Self] = &[Self::English, Self::Chinese];

    /// The two-letter code.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::English => "en",
            Self::Chinese => "zh",
        }
    }
}

impl FromStr for Language {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let tag: String = text.trim().nfkc().flat_map(char::to_lowercase).collect();
        let mut subtags = tag.split(['-', '_', '.']);
        match (subtags.next().unwrap_or_default(), subtags.next()) {
            ("en", _) | ("english" | "英文" | "英语", None) => Ok(Self::English),
            ("zh", None | Some("cn" | "sg" | "hans")) | ("chinese" | "中文" | "简体中文", None) => {
                Ok(Self::Chinese)
            }
            _ => Err(Refusal::malformed(
                format!("{} is not a language that csb writes", Quoted::new(text)),
                "Use \"en\" for English, or \"zh\" for Simplified Chinese.",
            )),
        }
    }
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

crate::serde_as_text!(Language, as_str);

#[cfg(feature = "schema")]
impl schemars::JsonSchema for Language {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Language".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let codes: Vec<_> = Self::ALL.iter().map(|it| it.as_str()).collect();
        schemars::json_schema!({"type": "string", "enum": codes})
    }
}
