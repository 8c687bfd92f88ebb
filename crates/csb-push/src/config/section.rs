//! Typed access to TOML tables. Serde's errors quote the value at fault, which may be a secret, and
//! stop at the first mistake, so the tables are walked here.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::ConfigError;

const MAX_BYTES: usize = 4 << 20;

/// The longest time that a setting may be.
pub(super) const LONGEST: Duration = Duration::from_secs(3650 * 86_400);

/// A file's text, and the mistakes found in it so far.
pub(super) struct Document<'a> {
    text: &'a str,
    line_ends: Vec<usize>,
    mistakes: RefCell<Vec<(usize, String)>>,
}

impl<'a> Document<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let bytes = text.bytes().take(MAX_BYTES).enumerate();
        Self {
            text,
            line_ends: bytes
                .filter(|(_, byte)| *byte == b'\n')
                .map(|(at, _)| at)
                .collect(),
            mistakes: RefCell::default(),
        }
    }

    pub(super) fn parse(&self) -> Result<DeTable<'a>, ConfigError> {
        if self.text.len() > MAX_BYTES {
            let message = "the file is over 4 MiB. Check that it is the right one.";
            return Err(ConfigError::single(1, message.into()));
        }
        DeTable::parse(self.text)
            .map(Spanned::into_inner)
            .map_err(|error| {
                let line = self.line(error.span().map_or(0, |span| span.start));
                let is_lookalike =
                    |c: char| "“”‘’＝，［］【】".contains(c) || (c.is_whitespace() && !c.is_ascii());
                let advice = match self.text.lines().nth(line - 1) {
                    Some(text) if text.trim_start().starts_with('{') => {
                        " Give JSON to `csb import --settings` instead."
                    }
                    Some(text) if text.contains(is_lookalike) => {
                        " The line has a curly quote, a full-width mark or a special space. Retype it in ASCII."
                    }
                    _ => "",
                };
                let cause = error.message();
                ConfigError::single(line, format!("this is not valid TOML: {cause}.{advice}"))
            })
    }

    pub(super) fn root(&'a self, table: &'a DeTable<'a>) -> Section<'a> {
        Section {
            document: self,
            table,
            line: 1,
            known: Vec::new(),
            prefix: String::new(),
        }
    }

    pub(super) fn finish(&self) -> Result<(), ConfigError> {
        ConfigError::check(self.mistakes.take())
    }

    fn line(&self, offset: usize) -> usize {
        1 + self.line_ends.partition_point(|end| *end < offset)
    }

    fn fault(&self, line: usize, message: String) {
        self.mistakes.borrow_mut().push((line, message));
    }
}

/// The name of an environment variable, and where the file gives it.
#[derive(Clone)]
pub(super) struct Variable {
    pub(super) name: String,
    pub(super) key: &'static str,
    pub(super) line: usize,
}

/// Leaves out the name, in case it is a pasted secret.
impl std::fmt::Debug for Variable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} on line {}", self.key, self.line)
    }
}

/// One table. A reader gives `None` for a key that is absent, or wrong and noted as a mistake.
pub(super) struct Section<'a> {
    document: &'a Document<'a>,
    table: &'a DeTable<'a>,
    pub(super) line: usize,
    known: Vec<&'static str>,
    /// What stands before a key's name in a message.
    prefix: String,
}

impl<'a> Section<'a> {
    /// Makes messages name the table too, for one that was not written at these lines.
    pub(super) fn named(mut self, name: &str) -> Self {
        self.prefix = format!("{name}.");
        self
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    /// The line of `key`, or of the table if it is absent.
    pub(super) fn line_of(&self, key: &str) -> usize {
        self.table
            .get(key)
            .map_or(self.line, |value| self.line_at(value))
    }

    pub(super) fn fault(&self, key: &str, message: impl Into<String>) {
        self.document.fault(self.line_of(key), message.into());
    }

    pub(super) fn require(&self, keys: &[&str]) {
        for key in keys.iter().filter(|key| !self.has(key)) {
            self.fault(key, format!("this table has no `{key}`. Add it."));
        }
    }

    pub(super) fn parsed<T: FromStr>(&mut self, key: &'static str, form: &str) -> Option<T> {
        self.read(key, &format!("{form}, in quotes"), |value| {
            value.as_str()?.trim().parse().ok()
        })
    }

    pub(super) fn located<T: FromStr>(
        &mut self,
        key: &'static str,
        form: &str,
    ) -> Option<(T, usize)> {
        self.parsed(key, form)
            .map(|value| (value, self.line_of(key)))
    }

    pub(super) fn flag(&mut self, key: &'static str) -> bool {
        self.switch(key).unwrap_or(false)
    }

    pub(super) fn switch(&mut self, key: &'static str) -> Option<bool> {
        self.read(key, "true or false", |value| {
            let quoted = || value.as_str()?.trim().to_lowercase().parse().ok();
            value.as_bool().or_else(quoted)
        })
    }

    /// A name from a fixed list, in lower case.
    pub(super) fn keyword(&mut self, key: &'static str, form: &str) -> Option<String> {
        (self.parsed::<String>(key, form)).map(|name| name.to_lowercase())
    }

    pub(super) fn number<T: TryFrom<u32>>(
        &mut self,
        key: &'static str,
        range: RangeInclusive<u32>,
    ) -> Option<T> {
        let form = format!("a whole number from {} to {}", range.start(), range.end());
        self.read(key, &form, |value| {
            let number = whole_number(value)?;
            range.contains(&number).then_some(number)?.try_into().ok()
        })
    }

    pub(super) fn duration(&mut self, key: &'static str, least_millis: u64) -> Option<Duration> {
        let range = Duration::from_millis(least_millis)..=LONGEST;
        let least = csb_envelope::duration::format(*range.start());
        let form = format!(
            "a time with its unit, like \"90s\", \"30m\" or \"24h\", from {least} to 3650d"
        );
        self.read(key, &form, |value| {
            typed_duration(value.as_str()?).filter(|time| range.contains(time))
        })
    }

    pub(super) fn variable(&mut self, key: &'static str) -> Option<Variable> {
        let line = self.line_of(key);
        let form = "the name of an environment variable, in quotes, and not the value itself";
        self.read(key, form, |value| {
            let name = value.as_str()?.trim();
            let valid = name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            valid.then(|| Variable {
                name: name.into(),
                key,
                line,
            })
        })
    }

    pub(super) fn list<T: FromStr>(&mut self, key: &'static str, form: &str) -> Vec<T> {
        // One item without brackets can mean only a list of one.
        let alone = self.table.get(key).map(std::slice::from_ref);
        let items = self.read(key, &format!("{form}, in [ ]"), |value| match value {
            DeValue::Array(items) => Some(&**items),
            DeValue::String(_) => alone,
            _ => None,
        });
        let read = |(item, number): (&Spanned<DeValue<'_>>, usize)| {
            let parsed = item
                .get_ref()
                .as_str()
                .and_then(|text| text.trim().parse().ok());
            if parsed.is_none() {
                let message =
                    format!("item {number} of `{key}` is wrong. Write {form}, each in quotes.");
                self.document.fault(self.line_at(item), message);
            }
            parsed
        };
        items
            .into_iter()
            .flatten()
            .zip(1..)
            .filter_map(read)
            .collect()
    }

    pub(super) fn section(&mut self, key: &'static str) -> Option<Self> {
        self.known.push(key);
        self.nested(self.table.get(key)?, &format!("[{key}]"))
    }

    /// The tables `[[key]]`.
    pub(super) fn sections(&mut self, key: &'static str) -> Vec<Self> {
        let header = format!("[[{key}]]");
        let items = self.read(
            key,
            &format!("tables, each headed {header}"),
            DeValue::as_array,
        );
        items
            .into_iter()
            .flatten()
            .filter_map(|item| self.nested(item, &header))
            .collect()
    }

    /// The tables `[key.NAME]`.
    pub(super) fn named_sections(&mut self, key: &'static str) -> Vec<(String, Self)> {
        let header = format!("[{key}.NAME]");
        let items = self.read(
            key,
            &format!("tables, each headed {header}"),
            DeValue::as_table,
        );
        items
            .into_iter()
            .flatten()
            .filter_map(|(name, item)| {
                Some((name.get_ref().to_string(), self.nested(item, &header)?))
            })
            .collect()
    }

    /// Reports each key that nobody asked for, since a misspelt setting would go unnoticed.
    pub(super) fn finish(self) {
        for key in self.table.keys() {
            let name: &str = key.get_ref();
            let twin = self
                .known
                .iter()
                .find(|known| known.strip_suffix("_env") == Some(name));
            let message = match twin {
                _ if self.known.contains(&name) => continue,
                Some(twin) => format!(
                    "secrets stay out of this file. Put the value in an environment variable, and name that in `{twin}`."
                ),
                None => format!(
                    "this key is unknown here. Use one of: {}{}.",
                    self.prefix,
                    self.known.join(&format!(", {}", self.prefix))
                ),
            };
            self.document
                .fault(self.document.line(key.span().start), message);
        }
    }

    pub(super) fn read<T>(
        &mut self,
        key: &'static str,
        form: &str,
        read: impl FnOnce(&'a DeValue<'a>) -> Option<T>,
    ) -> Option<T> {
        self.known.push(key);
        let value = read(self.table.get(key)?.get_ref());
        if value.is_none() {
            self.fault(key, format!("`{}{key}` must be {form}.", self.prefix));
        }
        value
    }

    fn nested(&self, value: &'a Spanned<DeValue<'a>>, header: &str) -> Option<Self> {
        let line = self.line_at(value);
        let Some(table) = value.get_ref().as_table() else {
            self.document
                .fault(line, format!("this must be a table, headed {header}."));
            return None;
        };
        Some(Self {
            line,
            ..self.document.root(table)
        })
    }

    fn line_at(&self, value: &Spanned<DeValue<'_>>) -> usize {
        self.document.line(value.span().start)
    }
}

/// A number, with or without quotes.
pub(super) fn whole_number(value: &DeValue<'_>) -> Option<u32> {
    let digits = match value {
        DeValue::Integer(it) => return u32::from_str_radix(it.as_str(), it.radix()).ok(),
        DeValue::Float(it) => it.as_str(),
        _ => value.as_str()?.trim(),
    };
    digits.strip_suffix(".0").unwrap_or(digits).parse().ok()
}

/// A time with its unit in any case, but for `M`, which could be minutes or months.
pub(super) fn typed_duration(text: &str) -> Option<Duration> {
    let parse = |text: &str| csb_envelope::duration::parse(text).ok();
    let mut units = text.split(|c: char| !c.is_alphabetic());
    match units.any(|unit| unit == "M") {
        true => None,
        false => parse(&text.trim().to_lowercase()),
    }
}
