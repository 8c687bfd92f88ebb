//! Typed access to a token's claims where they lie, with the refusals of [`Members`](super::Members).

use std::borrow::Cow;
use std::str::FromStr;

use super::document::same_name;
use super::{Member, Raw};
use crate::{Refusal, Scopes, Timestamp};

/// A small object as a list of its members, for reading many of them without building a map.
///
/// It takes memory for every member. Use [`Raw::pick`] for an object whose size has no limit.
#[derive(Debug)]
pub struct Flat<'a> {
    object: Raw<'a>,
    members: Vec<(Cow<'a, str>, Raw<'a>)>,
}

impl<'a> Flat<'a> {
    /// Lists the members of `object`.
    pub fn of(object: Raw<'a>) -> Self {
        // Room for the claims of any token that csb signs.
        let mut members = Vec::with_capacity(18);
        members.extend(object.members());
        Self { object, members }
    }

    /// The whole object.
    pub fn object(&self) -> Raw<'a> {
        self.object
    }

    /// The member `name` as it was written, even if it is `null`.
    pub fn find(&self, name: &str) -> Option<Raw<'a>> {
        let mut members = self.members.iter();
        members.find_map(|(own, value)| same_name(own, name).then_some(*value))
    }

    /// The member `name`, which must be present and pass `read`.
    #[inline]
    pub fn required<T>(
        &self,
        name: &'static str,
        read: impl FnOnce(Raw<'a>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let value = self.find(name);
        Member { name, value }.required(read)
    }

    /// The member `name`, which must pass `read` if it is present. `null` counts as absent.
    #[inline]
    pub fn optional<T>(
        &self,
        name: &'static str,
        read: impl FnOnce(Raw<'a>) -> Result<T, Refusal>,
    ) -> Result<Option<T>, Refusal> {
        let value = self.find(name);
        Member { name, value }.optional(read)
    }
}

impl<'a> Raw<'a> {
    /// The string that it must be, which must not be empty.
    pub fn name(self) -> Result<Cow<'a, str>, Refusal> {
        let name = Some(self.text()?).filter(|name| !name.is_empty());
        name.ok_or_else(super::empty)
    }

    /// The string that it must be, parsed.
    pub fn parsed<T: FromStr<Err = Refusal>>(self) -> Result<T, Refusal> {
        self.text()?.parse()
    }

    /// Reads `true` or `false`.
    pub fn flag(self) -> Result<bool, Refusal> {
        super::flag(&self.shallow())
    }

    /// Reads a whole number from 0 to 2^53, whether it is written `1` or `1.0`.
    pub fn count(self) -> Result<u64, Refusal> {
        super::count(&self.shallow())
    }

    /// Reads a time in milliseconds since 1970.
    pub fn millis(self) -> Result<Timestamp, Refusal> {
        super::millis(&self.shallow())
    }

    /// Reads a time in seconds since 1970, as JWT claims have it.
    pub fn seconds(self) -> Result<Timestamp, Refusal> {
        super::seconds(&self.shallow())
    }

    /// Reads an array whose items must each pass `read`. A refusal counts items from 1.
    pub fn list<T>(self, read: impl Fn(Self) -> Result<T, Refusal>) -> Result<Vec<T>, Refusal> {
        super::read_items(self.array()?.items(), read)
    }

    /// Reads an array of scopes.
    pub fn scopes(self) -> Result<Scopes, Refusal> {
        Scopes::new(self.list(Self::text)?)
    }
}
