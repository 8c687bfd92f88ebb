use std::fmt;
use std::str::FromStr;

use csb_envelope::{DelegationRef, Digest, Quoted, Refusal, Timestamp};

use crate::merkle::leaf_hash;
use crate::{Error, Event, EventKind, event_json};

pub(crate) const SALT_BYTES: usize = 16;

/// One entry of the ledger: a [`Leaf`], and the payload that the leaf commits to.
///
/// The payload is a random salt and the event's JSON. Without it the leaf tells nothing of the
/// event, so a payload can be erased and every proof still holds.
#[derive(Clone, PartialEq, Eq)]
pub struct Record {
    leaf: Leaf,
    payload: Option<Vec<u8>>,
}

/// Writes one record after another into the same buffer, and draws their salts many at a time.
#[derive(Default)]
pub struct Recorder {
    salts: Vec<[u8; SALT_BYTES]>,
    /// How many salts were drawn last. It doubles, so that a few records draw few.
    drawn: usize,
    payload: Vec<u8>,
}

impl Recorder {
    /// The leaf and payload of [`Record::new`]. `previous` gives the last leaf of a [`Thread`].
    pub fn write(
        &mut self,
        id: AuditId,
        at: Timestamp,
        event: &Event,
        private: bool,
        previous: impl FnOnce(Thread) -> Option<(AuditId, Digest)>,
    ) -> Result<(Leaf, &[u8]), Error> {
        let salt = self.salt()?;
        self.payload.clear();
        // Room for an event with one token, so that most are written without growing.
        self.payload.reserve(2048);
        self.payload.extend(salt);
        event_json::write(&mut self.payload, event).map_err(Error::system)?;
        let thread = event.delegations.last().map(Thread::of);
        let leaf = Leaf {
            id,
            at,
            private,
            erasure: event.kind == EventKind::Erased,
            thread,
            previous: thread.and_then(previous),
            commitment: Digest::of(&self.payload),
        };
        Ok((leaf, &self.payload))
    }

    fn salt(&mut self) -> Result<[u8; SALT_BYTES], Error> {
        loop {
            if let Some(salt) = self.salts.pop() {
                return Ok(salt);
            }
            self.drawn = (self.drawn * 2).clamp(1, 128);
            let mut salts = vec![[0; SALT_BYTES]; self.drawn];
            getrandom::fill(salts.as_flattened_mut()).map_err(Error::system)?;
            self.salts = salts;
        }
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").finish_non_exhaustive()
    }
}

impl Record {
    /// Writes `event` as the record `id`. `previous` is the last leaf of the event's [`Thread`].
    pub fn new(
        id: AuditId,
        at: Timestamp,
        event: &Event,
        private: bool,
        previous: Option<(AuditId, Digest)>,
    ) -> Result<Self, Error> {
        let mut recorder = Recorder::default();
        let (leaf, _) = recorder.write(id, at, event, private, |_| previous)?;
        Ok(Self {
            leaf: Leaf { previous, ..leaf },
            payload: Some(recorder.payload),
        })
    }

    /// Puts a stored record together, and refuses a payload that `leaf` does not commit to.
    pub fn from_parts(leaf: Leaf, payload: Option<Vec<u8>>) -> Result<Self, Error> {
        if payload
            .as_ref()
            .is_some_and(|payload| Digest::of(payload) != leaf.commitment)
        {
            return Err(Error::damaged(
                leaf.id,
                "was edited: its payload does not match its hash",
            ));
        }
        Ok(Self { leaf, payload })
    }

    /// The part that the Merkle tree covers.
    pub fn leaf(&self) -> &Leaf {
        &self.leaf
    }

    /// The salted payload in the clear, or `None` if it has been erased.
    pub fn payload(&self) -> Option<&[u8]> {
        self.payload.as_deref()
    }

    /// What happened, or `None` if the payload has been erased.
    pub fn event(&self) -> Result<Option<Event>, Error> {
        let json = self
            .payload()
            .map(|payload| payload.get(SALT_BYTES..).unwrap_or_default());
        // The parser's message could quote private data.
        json.map(serde_json::from_slice)
            .transpose()
            .map_err(|_| Error::damaged(self.leaf.id, "holds no event that this release can read"))
    }
}

/// Leaves out the payload, which may be private.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("leaf", &self.leaf)
            .finish_non_exhaustive()
    }
}

/// The fixed-size part of a [`Record`], which is a leaf of the ledger's Merkle tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leaf {
    id: AuditId,
    at: Timestamp,
    private: bool,
    erasure: bool,
    thread: Option<Thread>,
    previous: Option<(AuditId, Digest)>,
    pub(crate) commitment: Digest,
}

impl Leaf {
    const VERSION: u8 = 1;

    /// The record's place in the ledger.
    pub fn id(&self) -> AuditId {
        self.id
    }

    /// When it was recorded.
    pub fn at(&self) -> Timestamp {
        self.at
    }

    /// Whether its payload is stored encrypted.
    pub fn is_private(&self) -> bool {
        self.private
    }

    /// Whether it is the record of an [`Erasure`](crate::storage::Erasure), which is itself never erased.
    pub(crate) fn is_erasure(&self) -> bool {
        self.erasure
    }

    /// The delegation that it belongs to.
    pub fn thread(&self) -> Option<Thread> {
        self.thread
    }

    /// The id and [`hash`](Self::hash) of that delegation's previous record (§7.4.1).
    pub fn previous(&self) -> Option<(AuditId, Digest)> {
        self.previous
    }

    /// The RFC 9162 leaf hash of [`to_bytes`](Self::to_bytes).
    pub fn hash(&self) -> Digest {
        leaf_hash(&self.to_bytes())
    }

    /// 106 bytes: version 1, flags (1 private, 2 erasure), id, time in milliseconds, thread,
    /// previous id, previous hash, and SHA-256 of the payload. Numbers are big-endian, and absent
    /// fields zero.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (previous_id, previous_hash) = self
            .previous
            .map_or((0, [0; 32]), |(id, hash)| (id.0, *hash.as_bytes()));
        [
            &[
                Self::VERSION,
                u8::from(self.private) | u8::from(self.erasure) << 1,
            ][..],
            &self.id.0.to_be_bytes(),
            &self.at.as_millis().to_be_bytes(),
            &self.thread.map_or([0; 16], |thread| thread.0),
            &previous_id.to_be_bytes(),
            &previous_hash,
            self.commitment.as_bytes(),
        ]
        .concat()
    }

    /// Reads exactly what [`to_bytes`](Self::to_bytes) writes.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let ([_, flags], rest) = bytes.split_first_chunk()?;
        let (id, rest) = rest.split_first_chunk()?;
        let (at, rest) = rest.split_first_chunk()?;
        let (thread, rest) = rest.split_first_chunk()?;
        let (previous_id, rest) = rest.split_first_chunk()?;
        let (previous_hash, commitment) = rest.split_first_chunk()?;
        let previous_id = u64::from_be_bytes(*previous_id);
        let leaf = Self {
            id: AuditId(u64::from_be_bytes(*id)),
            at: Timestamp::from_millis(u64::from_be_bytes(*at)),
            private: flags & 1 != 0,
            erasure: flags & 2 != 0,
            thread: (*thread != [0; 16]).then_some(Thread(*thread)),
            previous: (previous_id != 0)
                .then_some((AuditId(previous_id), Digest::from_bytes(*previous_hash))),
            commitment: Digest::from_bytes(commitment.try_into().ok()?),
        };
        (leaf.to_bytes() == bytes).then_some(leaf)
    }
}

/// The name under which one delegation's records are linked: half of SHA-256(issuer, 0, id).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread([u8; 16]);

impl Thread {
    /// The thread of `delegation`.
    pub fn of(delegation: &DelegationRef) -> Self {
        let digest = Digest::of_all(&[
            delegation.issuer().as_str().as_bytes(),
            &[0],
            delegation.id().as_bytes(),
        ]);
        Self(digest.prefix())
    }

    /// The thread with these bytes.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// The 16 bytes.
    pub fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }
}

/// A record's place in the ledger, counted from 1 and written like `log_42`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(with = "String", extend("pattern" = r"^log_[0-9]+$"))
)]
pub struct AuditId(u64);

impl AuditId {
    /// The id of the record at `position`.
    pub const fn new(position: u64) -> Self {
        Self(position)
    }

    /// The position, which is one more than the leaf's index in the tree.
    pub const fn position(self) -> u64 {
        self.0
    }
}

impl fmt::Display for AuditId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "log_{}", self.0)
    }
}

impl FromStr for AuditId {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        text.trim()
            .strip_prefix("log_")
            .and_then(|digits| digits.parse().ok())
            .map(Self)
            .ok_or_else(|| {
                Refusal::malformed(
                    format!("{} is not an audit id", Quoted::new(text)),
                    "Use a verdict's `audit_id` or an entry's `audit_ref`, such as log_42.",
                )
            })
    }
}

csb_envelope::serde_as_text!(AuditId);
