use std::fmt;
use std::str::FromStr;

use csb_conflict::ConflictId;
use csb_envelope::Timestamp;

/// Where each of an overview's three lists goes on. `None` is a list that has ended.
pub(super) struct Cursor {
    pub(super) conflicts: Option<Option<(Timestamp, ConflictId)>>,
    /// How many have been given.
    pub(super) mappings: Option<usize>,
    pub(super) grants: Option<Option<u64>>,
}

impl Cursor {
    pub(super) const START: Self = Self {
        conflicts: Some(None),
        mappings: Some(0),
        grants: Some(None),
    };

    pub(super) fn is_end(&self) -> bool {
        self.conflicts.is_none() && self.mappings.is_none() && self.grants.is_none()
    }
}

/// The three places with `.` between them, each empty if its list has ended. [`Cursor::START`] is
/// never written.
impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conflicts = self.conflicts.flatten();
        let places = [
            conflicts.map(|(opened_at, id)| format!("{}-{id}", opened_at.as_millis())),
            self.mappings.map(|given| given.to_string()),
            self.grants.flatten().map(|after| after.to_string()),
        ];
        f.write_str(&places.map(Option::unwrap_or_default).join("."))
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let [conflicts, mappings, grants] = text.splitn(4, '.').collect::<Vec<_>>()[..] else {
            return Err(());
        };
        let conflict = |text: &str| {
            let (opened_at, id) = text.split_once('-')?;
            Some((
                Timestamp::from_millis(opened_at.parse().ok()?),
                id.parse().ok()?,
            ))
        };
        Ok(Self {
            conflicts: place(conflicts, conflict)?.map(Some),
            mappings: place(mappings, |text| text.parse().ok())?,
            grants: place(grants, |text| text.parse().ok())?.map(Some),
        })
    }
}

fn place<T>(text: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, ()> {
    (!text.is_empty())
        .then(|| parse(text).ok_or(()))
        .transpose()
}
