//! Unsigned v0.8 messages, judged by the executor's own trust list (DEL-002, DEL-003).

use std::fmt;
use std::time::Duration;

use crate::{
    Authority, Code, CrossDomain, Domain, Envelope, Level, LocalEntry, Quoted, Refusal, Scopes,
    Timestamp,
};

const NEXT_STEP: &str =
    "Ask the executor's operator for an entry that covers it, or send it signed.";

/// What an unsigned v0.8 message claims. Anyone can write one, so it needs a [`LegacyCheck`].
#[derive(Clone, Debug)]
pub struct LegacyClaim<'a> {
    header: &'a Authority,
    cross_domain: Option<&'a CrossDomain>,
    scopes: Scopes,
    level: Level,
}

impl<'a> LegacyClaim<'a> {
    /// How long an instruction with no `expires_at` stays live.
    const DEFAULT_LIFETIME: Duration = Duration::from_secs(600);

    /// How many of the domains that a message names are looked at. Its sender could leave any out.
    const MAX_DOMAINS: usize = 16;

    /// The claim of a message whose header has a `scope` and a `level`. A message with a token
    /// has none, since it is judged by the token alone.
    pub fn of(envelope: &'a Envelope) -> Option<Self> {
        let header = envelope
            .authority()
            .filter(|header| header.token().is_none() && envelope.carrier().is_some())?;
        Some(Self {
            header,
            cross_domain: envelope.cross_domain(),
            scopes: header.scopes()?,
            level: header.level()?,
        })
    }

    /// The scopes that it asks for.
    pub fn scopes(&self) -> &Scopes {
        &self.scopes
    }

    /// The level that it asks for.
    pub fn level(&self) -> Level {
        self.level
    }

    /// The first 16 domains that it says it came from or through.
    pub fn domains(&self) -> impl Iterator<Item = Domain> {
        let blocks = self.cross_domain.into_iter();
        blocks
            .flat_map(|block| block.source_domain().into_iter().chain(block.trust_chain()))
            .take(Self::MAX_DOMAINS)
    }
}

/// Judges a [`LegacyClaim`] by the executor's own [`TrustList`](crate::TrustList).
///
/// The host must have authenticated the peer by its own means. Even then, the message may have
/// been altered or replayed, which only a signature would show.
///
/// ```
/// use csb_envelope::{Envelope, LegacyCheck, LegacyClaim, Timestamp, TrustList};
///
/// let list: TrustList =
///     r#"{"trusts": [{"agent": "墨丘", "scope": ["docs"], "level": "execute"}]}"#.parse()?;
/// let request: Envelope = r#"{"message": {"text": "请校对"},
///     "authority": {"scope": ["docs"], "level": "request"}}"#.parse()?;
/// let claim = LegacyClaim::of(&request).expect("it has a plain header");
///
/// let now = Timestamp::from_secs(1_800_000_000);
/// assert!(LegacyCheck::new("墨丘", now).judge(&claim, list.entries()).is_ok());
/// assert!(LegacyCheck::new("舟楫", now).judge(&claim, list.entries()).is_err());
/// # Ok::<(), csb_envelope::Refusal>(())
/// ```
#[derive(Clone, Copy)]
pub struct LegacyCheck<'a> {
    peer: &'a str,
    now: Timestamp,
    clock_tolerance: Duration,
    same_name: &'a dyn Fn(&str, &str) -> bool,
    check_entry: &'a EntryCheck<'a>,
}

type EntryCheck<'a> = dyn Fn(&LocalEntry) -> Result<(), Refusal> + 'a;

impl<'a> LegacyCheck<'a> {
    /// The check for a message that has come from `peer` at `now`.
    pub fn new(peer: &'a str, now: Timestamp) -> Self {
        Self {
            peer,
            now,
            clock_tolerance: Duration::from_secs(5),
            same_name: &|listed, given| listed == given,
            check_entry: &|_| Ok(()),
        }
    }

    /// Sets how far ahead a header's `issued_at` may be. The default is 5 s.
    #[must_use]
    pub fn with_clock_tolerance(mut self, tolerance: Duration) -> Self {
        self.clock_tolerance = tolerance;
        self
    }

    /// Sets when a name in an entry, and then the peer's or the header's, mean one principal.
    /// By default they must be equal.
    #[must_use]
    pub fn with_same_name(mut self, same_name: &'a dyn Fn(&str, &str) -> bool) -> Self {
        self.same_name = same_name;
        self
    }

    /// Adds the host's own check of an entry that covers the claim, such as its blocks.
    #[must_use]
    pub fn with_entry_check(mut self, check: &'a EntryCheck<'a>) -> Self {
        self.check_entry = check;
        self
    }

    /// The first of `entries` that covers all of `claim`, and when the instruction stops being live.
    ///
    /// An entry gives at most [`Level::Execute`]. If none covers the claim, the refusal is that
    /// of the entry that came nearest.
    pub fn judge<'e>(
        &self,
        claim: &LegacyClaim<'_>,
        entries: &'e [LocalEntry],
    ) -> Result<(&'e LocalEntry, Timestamp), Refusal> {
        let expires_at = self.check_dates(claim.header)?;
        let no_entry = format!(
            "no local entry gives {} authority from that grantor under that id",
            Quoted::new(self.peer)
        );
        let mut nearest = (0, Refusal::new(Code::UntrustedRoot, no_entry, NEXT_STEP));
        for entry in entries {
            if !self.is_named(entry, claim.header) {
                continue;
            }
            let miss = if let Err(refusal) = check_scopes(entry, &claim.scopes) {
                (1, refusal)
            } else if let Err(refusal) = check_level(entry, claim.level) {
                (2, refusal)
            } else if let Err(refusal) =
                (self.check_entry)(entry).and_then(|()| entry.check_unexpired(self.now))
            {
                (3, refusal)
            } else {
                let entry_ends = entry.expires_at().unwrap_or(Timestamp::MAX);
                return Ok((entry, expires_at.min(entry_ends)));
            };
            nearest = std::cmp::max_by_key(nearest, miss, |(progress, _)| *progress);
        }
        Err(nearest.1)
    }

    /// When the header expires, if it is live.
    fn check_dates(&self, header: &Authority) -> Result<Timestamp, Refusal> {
        let ahead = header.issued_at().unwrap_or_default().since(self.now);
        if ahead > self.clock_tolerance {
            return Err(Refusal::new(
                Code::ClockSkew,
                format!("the header's `issued_at` is {} s ahead", ahead.as_secs()),
                "Keep both clocks on NTP.",
            ));
        }
        let expires_at = (header.expires_at()).unwrap_or(self.now + LegacyClaim::DEFAULT_LIFETIME);
        self.now.check_before(expires_at, "the header")?;
        Ok(expires_at)
    }

    /// Whether `entry` is the peer's, with the grantor and the id that the header gives.
    fn is_named(&self, entry: &LocalEntry, header: &Authority) -> bool {
        let is_grantor = |grantor| {
            let named = header.delegated_by();
            named.is_some_and(|named| (self.same_name)(grantor, named))
        };
        let ids = entry.id().zip(header.delegation_id());
        (self.same_name)(entry.grantee(), self.peer)
            && entry.grantor().is_none_or(is_grantor)
            && ids.is_none_or(|(own, named)| own == named)
    }
}

impl fmt::Debug for LegacyCheck<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LegacyCheck")
            .field("peer", &self.peer)
            .field("now", &self.now)
            .finish_non_exhaustive()
    }
}

fn check_scopes(entry: &LocalEntry, asked: &Scopes) -> Result<(), Refusal> {
    let Some(scope) = entry.scopes().first_uncovered(asked) else {
        return Ok(());
    };
    let reason = format!(
        "the scope {} is outside the local entry, which covers {}",
        Quoted::new(scope),
        entry.scopes()
    );
    Err(Refusal::new(Code::ScopeViolation, reason, NEXT_STEP))
}

fn check_level(entry: &LocalEntry, asked: Level) -> Result<(), Refusal> {
    let limit = entry.level().min(Level::Execute);
    if asked <= limit {
        return Ok(());
    }
    let reason = format!("the level {asked} is above the local entry's {limit}");
    Err(Refusal::new(Code::LevelExceeded, reason, NEXT_STEP))
}
