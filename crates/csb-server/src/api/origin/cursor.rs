use std::fmt;
use std::str::FromStr;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use csb_conflict::ConflictId;
use csb_envelope::{Domain, Scope, Timestamp};
use csb_node::Error;
use serde::{Deserialize, Serialize};

use super::grants::Rank;

/// Where each of an overview's three lists goes on. The default is their beginning.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Cursor {
    pub(super) conflicts: Place<(Timestamp, ConflictId)>,
    pub(super) mappings: Place<(Domain, Scope)>,
    pub(super) grants: Place<Rank>,
}

/// A place in a list that is sorted by `K`. It holds its meaning when items come and go.
#[derive(Default, Serialize, Deserialize)]
pub(super) enum Place<K> {
    #[default]
    Start,
    After(K),
    End,
}

/// Some items, and the key to go on from if more follow.
pub(super) type Part<T, K> = (Vec<T>, Option<K>);

impl<K> Place<K> {
    /// The page that begins here, which `read` gives, and the place after it.
    pub(super) fn page<T>(
        self,
        read: impl FnOnce(Option<K>) -> Result<Part<T, K>, Error>,
    ) -> Result<(Vec<T>, Self), Error> {
        let (items, next) = match self {
            Self::Start => read(None)?,
            Self::After(key) => read(Some(key))?,
            Self::End => (Vec::new(), None),
        };
        Ok((items, next.map_or(Self::End, Self::After)))
    }
}

impl Cursor {
    pub(super) fn is_end(&self) -> bool {
        matches!(
            (&self.conflicts, &self.mappings, &self.grants),
            (Place::End, Place::End, Place::End)
        )
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::to_vec(self).map_err(|_| fmt::Error)?;
        f.write_str(&URL_SAFE_NO_PAD.encode(json))
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let json = URL_SAFE_NO_PAD.decode(text).map_err(drop)?;
        serde_json::from_slice(&json).map_err(drop)
    }
}
