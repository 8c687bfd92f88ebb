//! A file in TOML or JSON, with the place of each value, so that a mistake has its line.

use csb_envelope::json::{self, Document, Object, Raw};
use csb_envelope::settings::{Mistake, is_spelling};
use csb_envelope::{Refusal, typed};
use toml::de::{DeTable, DeValue};

/// Text that is valid TOML, or one JSON object.
pub(crate) struct Text<'a> {
    text: &'a str,
    root: Place,
}

/// Where a value stands.
struct Place {
    offset: usize,
    /// A table's members, or a list's items named by their positions.
    inner: Vec<(String, Place)>,
    /// Why JSON would not hold the value as it is written.
    fault: Option<Refusal>,
}

impl<'a> Text<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, Refusal> {
        let text = text.trim_start_matches('\u{feff}');
        let root = if is_json(text) {
            let document = Document::parse(text.as_bytes()).map_err(not_json)?;
            Place::of_json(document.root(), text)
        } else {
            let table = DeTable::parse(text).map_err(|error| not_toml(text, &error))?;
            Place::of_toml(&DeValue::Table(table.into_inner()), 0)
        };
        Ok(Self { text, root })
    }

    pub(super) fn to_object(&self) -> Result<Object, Refusal> {
        match is_json(self.text) {
            true => json::parse_object(self.text.as_bytes()),
            false => toml::from_str(self.text).map_err(|error| not_toml(self.text, &error)),
        }
    }

    /// Refuses a value at or below `path` that [`to_object`](Self::to_object) would change.
    pub(super) fn check_values_in(&self, path: &[&str]) -> Result<(), Refusal> {
        let table = (path.iter()).try_fold(&self.root, |place, name| place.member(name));
        match table.and_then(Place::first_fault) {
            Some((offset, fault)) => Err(on_line(self.text, offset, fault.clone())),
            None => Ok(()),
        }
    }

    /// `mistake` with its line. A step of its path that the file leaves implied is passed over.
    pub(crate) fn locate(&self, mistake: Mistake) -> Refusal {
        let steps = mistake.path().iter();
        let place = steps.fold(&self.root, |place, name| {
            place.member(name).unwrap_or(place)
        });
        on_line(self.text, place.offset, mistake.into())
    }
}

impl Place {
    fn of_toml(value: &DeValue<'_>, offset: usize) -> Self {
        let (mut inner, mut outcome) = (Vec::new(), Ok(()));
        match value {
            DeValue::Table(table) => inner.extend(table.iter().map(|(name, value)| {
                let place = Self::of_toml(value.get_ref(), name.span().start);
                (name.get_ref().to_string(), place)
            })),
            DeValue::Array(items) => inner.extend(items.iter().enumerate().map(|(at, item)| {
                (
                    at.to_string(),
                    Self::of_toml(item.get_ref(), item.span().start),
                )
            })),
            DeValue::Integer(integer) => {
                let decimal = i128::from_str_radix(integer.as_str(), integer.radix());
                outcome = decimal.map_or(Ok(()), |it| typed::check_digits_kept(&it.to_string()));
            }
            DeValue::Float(float) => outcome = typed::check_digits_kept(float.as_str()),
            DeValue::Datetime(date) => {
                outcome = Err(Refusal::malformed(
                    format!("{date} is a TOML date or time, and rules have no such values"),
                    "Put it in quotes to compare it as text. Write a length of time like \"24h\".",
                ));
            }
            DeValue::String(_) | DeValue::Boolean(_) => {}
        }
        Self {
            offset,
            inner,
            fault: outcome.err(),
        }
    }

    fn of_json(value: Raw<'_>, text: &str) -> Self {
        let members = value.members().map(|(name, it)| (name.into_owned(), it));
        let items = value
            .items()
            .enumerate()
            .map(|(at, it)| (at.to_string(), it));
        let inner = members
            .chain(items)
            .map(|(name, it)| (name, Self::of_json(it, text)));
        let source = value.source();
        let number = value.shallow().is_number().then_some(source);
        Self {
            offset: source.as_ptr().addr().saturating_sub(text.as_ptr().addr()),
            inner: inner.collect(),
            fault: number.and_then(|number| typed::check_digits_kept(number).err()),
        }
    }

    /// The member that is called `name`, or was read as that.
    fn member(&self, name: &str) -> Option<&Self> {
        let find = |is_it: &dyn Fn(&str) -> bool| {
            (self.inner.iter()).find_map(|(written, place)| is_it(written).then_some(place))
        };
        let dotted = || {
            let (table, rest) = name.split_once('.')?;
            self.member(table)?.member(rest)
        };
        find(&|written| written == name)
            .or_else(|| find(&|written| is_spelling(written, name)))
            .or_else(|| find(&|written| typed::domain(written).is_ok_and(|it| it.as_str() == name)))
            .or_else(dotted)
    }

    fn first_fault(&self) -> Option<(usize, &Refusal)> {
        let inner = self.inner.iter().filter_map(|(_, it)| it.first_fault());
        let own = self.fault.as_ref().map(|fault| (self.offset, fault));
        inner.chain(own).min_by_key(|(offset, _)| *offset)
    }
}

/// No TOML file begins with a brace.
fn is_json(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

/// The parser's reason already has the line.
fn not_json(fault: Refusal) -> Refusal {
    let next_step = "Correct it there. JSON has each name once and in double quotes, no comments, and no comma before a closing bracket.";
    Refusal::new(fault.code(), fault.reason(), next_step)
}

fn not_toml(text: &str, error: &toml::de::Error) -> Refusal {
    let offset = error.span().map_or(0, |span| span.start);
    let line = text.lines().nth(line_at(text, offset) - 1);
    let line = line.unwrap_or_default().trim();
    let is_grouped = |it: &[u8]| matches!(it, [b'0'..=b'9', b',' | b' ', b'0'..=b'9']);
    let next_step = match line {
        _ if line.starts_with('{') => {
            "This file is TOML, so write that as TOML. Settings in JSON go to `csb import --settings`."
        }
        _ if line.contains('\r') => "Save the file with LF or CRLF at the end of each line.",
        _ if line.starts_with("```") => "Remove the code fence that was pasted with the settings.",
        _ if line.starts_with("//") => "Begin a comment in TOML with #. JSON has no comments.",
        _ if line.contains(['“', '”', '‘', '’', '＝', '，', '【', '\u{a0}', '\u{3000}']) => {
            "Type its quotes, spaces and other marks in ASCII, like language = \"zh\"."
        }
        _ if line.contains('\\') => {
            r"Put text that has a backslash in single quotes, like 'C:\data'."
        }
        _ if line.as_bytes().windows(3).any(is_grouped) => {
            "Write a number with no separator, like 1000 or 19.99, and put text in quotes."
        }
        _ => "Correct that line.",
    };
    let cause = error.message().replace(char::is_control, " ");
    on_line(text, offset, Refusal::malformed(cause, next_step))
}

pub(super) fn on_line(text: &str, offset: usize, refusal: Refusal) -> Refusal {
    refusal.within(format_args!("line {}", line_at(text, offset)))
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|it| *it == b'\n').count() + 1
}
