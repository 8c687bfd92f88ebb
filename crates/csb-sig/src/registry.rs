//! What a domain's registry (§5.1) and its followers sign to each other.
//!
//! A follower signs a [`Request`] with a fresh nonce and the [`Head`] of what it has taken in. The
//! registry answers with the next entries of its log, and signs its [`Word`] on them.

use std::time::Duration;

use csb_envelope::json::{self, Members};
use csb_envelope::{Code, Did, Digest, Refusal, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::secret_key::random_id;
use crate::{Directory, Identity, Statement, Token};

/// A log of statements, up to some size. Two logs with one head have the same entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    size: u64,
    hash: Digest,
}

impl Head {
    /// The head of a log that has `size` entries, and whose last one has this `hash`.
    pub const fn new(size: u64, hash: Digest) -> Self {
        Self { size, hash }
    }

    /// The head once the log also has `statement`, which `arrived` at that time.
    #[must_use]
    pub fn followed_by(self, arrived: Timestamp, statement: &str) -> Self {
        let time = arrived.as_millis().to_be_bytes();
        Self {
            size: self.size.saturating_add(1),
            hash: Digest::of_all(&[self.hash.as_bytes(), &time, statement.as_bytes()]),
        }
    }

    /// How many entries there are.
    pub fn size(self) -> u64 {
        self.size
    }

    /// The hash of them all.
    pub fn hash(self) -> Digest {
        self.hash
    }

    fn read(members: Members<'_>) -> Result<Self, Refusal> {
        Ok(Self {
            size: members.required("size", json::count)?,
            hash: members.required("head", json::parsed)?,
        })
    }
}

/// The head of an empty log.
impl Default for Head {
    fn default() -> Self {
        Self::new(0, Digest::from_bytes([0; 32]))
    }
}

/// A follower's call for what follows its head. It also tells the Origin how far the follower has got.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// Who asks.
    pub follower: Did,
    /// Whom it asks.
    pub registry: Did,
    /// What the answer must repeat.
    pub nonce: String,
    /// All that the follower has taken in.
    pub seen: Head,
    /// The positions of the latest entries that it could not apply, and keeps to try again.
    pub unapplied: Vec<u64>,
    /// How long the registry may wait for a new entry before it answers.
    pub wait: Duration,
    /// How long after its last word from the registry the follower stops admitting.
    pub max_silence: Duration,
    /// Where the follower serves its API, if it does.
    pub url: Option<String>,
    /// When it was made.
    pub issued_at: Timestamp,
}

impl Request {
    /// The `csb_use` of its token.
    pub const KIND: &str = "registry_request";

    /// How far its date may be from the registry's clock. A follower with a bad clock must still
    /// hear of revocations, so this is wider than the tolerance for other tokens.
    pub const TOLERANCE: Duration = Duration::from_secs(300);

    /// The most positions in [`unapplied`](Self::unapplied). A full list says nothing of earlier entries.
    pub const MAX_UNAPPLIED: usize = 64;

    /// Signs a request with a new nonce. The durations are its `wait` and its `max_silence`.
    pub fn sign(
        follower: &Identity,
        registry: &Did,
        (seen, unapplied): (Head, Vec<u64>),
        (wait, max_silence): (Duration, Duration),
        url: Option<String>,
        now: Timestamp,
    ) -> Result<(Self, Token), Refusal> {
        let millis = |duration| json!(Timestamp::default() + duration);
        let nonce = random_id()?;
        let claims = [
            ("aud", json!(registry)),
            ("nonce", json!(nonce)),
            ("size", json!(seen.size)),
            ("head", json!(seen.hash)),
            ("unapplied", json!(unapplied)),
            ("wait_ms", millis(wait)),
            ("max_silence_ms", millis(max_silence)),
            ("url", json!(url)),
        ];
        let token = Statement::sign(follower, Self::KIND, claims, now)?;
        let request = Self {
            follower: follower.did().clone(),
            registry: registry.clone(),
            nonce,
            seen,
            unapplied,
            wait,
            max_silence,
            url,
            issued_at: now,
        };
        Ok((request, token))
    }

    /// Checks that a live key of the domain of `registry` signed `token` for it, at about `now`.
    pub fn verify(
        token: &Token,
        registry: &Did,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let statement = Statement::verify_any_date(token, Self::KIND, directory, now)?;
        let request = Self::read(statement, registry)?;
        request.check_fresh(now).map(|()| request)
    }

    /// Checks that it is dated within [`TOLERANCE`](Self::TOLERANCE) of `now`.
    pub fn check_fresh(&self, now: Timestamp) -> Result<(), Refusal> {
        let dated = self.issued_at;
        if now.since(dated).max(dated.since(now)) <= Self::TOLERANCE {
            return Ok(());
        }
        Err(Refusal::new(
            Code::ClockSkew,
            format!("the request is dated {dated}, and at the registry it is {now}"),
            "Correct the clock that is wrong.",
        ))
    }

    /// Reads an earlier request, whose key may have ended since, as evidence of what its follower had.
    pub fn recall(token: &Token, registry: &Did, directory: &Directory) -> Result<Self, Refusal> {
        Self::read(Statement::identify(token, Self::KIND, directory)?, registry)
    }

    fn read(statement: Statement<'_>, registry: &Did) -> Result<Self, Refusal> {
        let statement = statement.addressed_to(registry)?;
        let (follower, members) = (statement.issuer().clone(), statement.members());
        if !follower.is_in(&registry.domain()) {
            return Err(Refusal::new(
                Code::TrustInsufficient,
                format!("{follower} is not in the domain of {registry}"),
                "Follow the registry of your own domain.",
            ));
        }
        let duration = |name| (members.required(name, json::count)).map(Duration::from_millis);
        let nonce = members.required("nonce", json::name)?;
        if !(16..=128).contains(&nonce.len()) {
            let reason = "`nonce` does not have 16 to 128 characters";
            return Err(Refusal::malformed(reason, "Send 32 random hex digits."));
        }
        Ok(Self {
            follower,
            registry: registry.clone(),
            nonce: nonce.into(),
            seen: Head::read(members)?,
            unapplied: members.required("unapplied", |list| json::list(list, json::count))?,
            wait: duration("wait_ms")?,
            max_silence: duration("max_silence_ms")?,
            url: members.optional("url", json::text)?.map(Into::into),
            issued_at: statement.issued_at(),
        })
    }
}

/// A registry's signed answer to one [`Request`]. Nothing else that it says counts as word from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Word {
    /// Its whole log.
    pub log: Head,
    /// The hash of its log as far as the entries that come with this word.
    pub page: Digest,
}

impl Word {
    /// The `csb_use` of its token.
    pub const KIND: &str = "registry_word";

    /// Signs the answer to `request`, which has the entries of `log` up to the one with the hash `page`.
    pub fn sign(
        registry: &Identity,
        request: &Request,
        (log, page): (Head, Digest),
        now: Timestamp,
    ) -> Result<Token, Refusal> {
        let claims = [
            ("aud", json!(request.follower)),
            ("nonce", json!(request.nonce)),
            ("size", json!(log.size)),
            ("head", json!(log.hash)),
            ("page_head", json!(page)),
        ];
        Statement::sign(registry, Self::KIND, claims, now)
    }

    /// Checks that a live key of the registry signed `token` in answer to `request`. The nonce shows
    /// that it is fresh, so its date makes no difference.
    pub fn verify(
        token: &Token,
        request: &Request,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let statement = Statement::verify_any_date(token, Self::KIND, directory, now)?;
        let statement = statement.addressed_to(&request.follower)?;
        let (signer, members) = (statement.issuer(), statement.members());
        if *signer != request.registry {
            return Err(Refusal::new(
                Code::WrongHolder,
                format!("{signer} answered in place of {}", request.registry),
                "Check what listens at the registry's address.",
            ));
        }
        if members.required("nonce", json::name)? != request.nonce {
            return Err(Refusal::new(
                Code::Replayed,
                "the registry's word answers an earlier request",
                "Check that nothing on the way keeps and repeats its answers.",
            ));
        }
        Ok(Self {
            log: Head::read(members)?,
            page: members.required("page_head", json::parsed)?,
        })
    }

    /// Checks that the log goes on from `seen` by `entries`, and gives the head after each of them.
    ///
    /// `signed` is the longest log that the registry has signed before, which it may be that the
    /// follower has not read to its end. A log that has shrunk or forked is `broken_chain`.
    pub fn check_extends<'a>(
        &self,
        (seen, signed): (Head, Head),
        entries: impl IntoIterator<Item = (Timestamp, &'a str)>,
    ) -> Result<Vec<Head>, Refusal> {
        let (size, earlier) = (self.log.size, seen.size.max(signed.size));
        if size < earlier {
            return Err(diverged(format!(
                "the registry's log has gone back from {earlier} statements to {size}"
            )));
        }
        let heads = entries.into_iter().scan(seen, |head, (arrived, text)| {
            *head = head.followed_by(arrived, text);
            Some(*head)
        });
        let heads: Vec<_> = heads.collect();
        let last = heads.last().copied().unwrap_or(seen);
        let clash = |one: &Head, other: Head| one.size == other.size && *one != other;
        if last.hash != self.page
            || last.size > size
            || clash(&last, self.log)
            || (heads.iter().chain([&self.log])).any(|head| clash(head, signed))
        {
            return Err(diverged(format!(
                "the registry's log has forked from the {earlier} statements that it signed before"
            )));
        }
        if heads.is_empty() && seen.size < size {
            return Err(Refusal::new(
                Code::Unavailable,
                format!(
                    "the registry has {size} statements, and withholds those after number {}",
                    seen.size
                ),
                "Tell the registry's operator.",
            ));
        }
        Ok(heads)
    }
}

fn diverged(reason: String) -> Refusal {
    Refusal::new(
        Code::BrokenChain,
        reason,
        "Ask its operator why. If it was restored from an older copy, follow it again, as `csb follow` does.",
    )
}
