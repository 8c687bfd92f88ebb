//! The follower's side: checking the registry's word, and taking in its entries.
//!
//! Each entry is judged by the keys as they stood when it reached the registry. So a node that joins
//! late, or was away across key rotations, ends as one that followed all along.

use csb_envelope::{Code, Did, Quoted, Refusal, Timestamp};
use csb_mem::EventKind;
use csb_sig::registry::{Head, Request, Word};
use csb_sig::{Directory, KeyRecord, Principal, Statement, Token};

use crate::engine::Engine;
use crate::engine::loggable::{Loggable, StatementKind};
use crate::engine::registry::address::Address;
use crate::engine::registry::wire;
use crate::engine::state::receivers::Route;
use crate::engine::statements::{Came, screen};

/// A request, and where the node stood when it made it.
pub(crate) struct Asked {
    pub(crate) request: Request,
    pub(crate) era: u64,
    /// The longest log that the registry had signed.
    pub(crate) signed: Head,
    /// The last of the registry's chains that the node had been through.
    pub(crate) grants_after: u64,
}

/// A page whose word the registry has signed, and whose entries go on from what was asked.
pub(crate) struct Heard {
    token: Token,
    pub(crate) word: Word,
    pub(crate) entries: Vec<Next>,
}

/// One entry of such a page.
pub(crate) struct Next {
    before: Head,
    head: Head,
    entry: wire::Entry,
    /// `None` if it is no statement that this version knows.
    statement: Option<Loggable>,
}

impl Asked {
    /// Checks `page` against `directory`. This is the slow part, and needs no step.
    pub(crate) fn check(
        &self,
        page: &wire::Page,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<Heard, Refusal> {
        let token: Token = page.word.as_deref().ok_or_else(no_word)?.parse()?;
        // The page may announce the key that signed it. It may also revoke that key, and must be taken then too.
        let word = Word::verify(&token, &self.request, directory, now).or_else(|_| {
            Word::verify(
                &token,
                &self.request,
                &with_keys(directory, &page.keys),
                now,
            )
        });
        let word = word.map_err(|refusal| self.untrusted(refusal))?;
        let entries = page.entries.iter().map(|it| (it.at, &*it.statement));
        let heads = word.check_extends((self.request.seen, self.signed), entries)?;

        let befores = [self.request.seen].into_iter().chain(heads.clone());
        let entries = befores.zip(heads).zip(&page.entries);
        let entries = entries.map(|((before, head), entry)| {
            let statement: Option<Loggable> = entry.statement.parse().ok();
            // A token remembers the key that its signature holds under, which spares the lock that work.
            if let Some(token) = statement.as_ref().and_then(Loggable::token) {
                _ = screen(token, directory, entry.at);
            }
            Next {
                before,
                head,
                entry: entry.clone(),
                statement,
            }
        });
        Ok(Heard {
            entries: entries.collect(),
            token,
            word,
        })
    }

    fn untrusted(&self, refusal: Refusal) -> Refusal {
        let (code, registry) = (refusal.code(), &self.request.registry);
        let reason = format!(
            "the word of {registry} does not count here: {}",
            refusal.reason()
        );
        let next_step = match code {
            Code::UnknownKey | Code::KeyRevoked | Code::KeyExpired => {
                "Pin the domain's Origin here, and have it endorse the registry. Or pin the registry's own document."
            }
            _ => "Check what listens at the registry's address.",
        };
        Refusal::new(code, reason, next_step)
    }
}

fn no_word() -> Refusal {
    Refusal::new(
        Code::KeyExpired,
        "the registry has no key to sign with",
        "Run `csb key rotate` in the registry's home, and have the Origin endorse its new document.",
    )
}

/// `directory` as `entries` would leave it. One that was found in an older ledger may come after those that need it.
fn with_keys(directory: &Directory, entries: &[wire::Entry]) -> Directory {
    let mut directory = directory.clone();
    for entry in entries.iter().chain(entries) {
        if let Ok(statement) = entry.statement.parse::<Loggable>()
            && let Some(token) = statement.token()
        {
            _ = directory.import(
                token,
                statement.time_to_judge(&directory, entry.at, |_| false),
            );
        }
    }
    directory
}

impl Engine<'_> {
    /// Follows `registry` at `address`. Unless it `goes_on` from what has been taken in, the node starts
    /// at the beginning of that log, and offers it every statement of its own.
    pub(crate) fn follow(&mut self, registry: &Did, address: &Address, goes_on: bool) {
        self.note(EventKind::Setting, "followed", |event| {
            let event = event.with("registry", registry.as_str());
            event.with("from_the_start", !goes_on)
        });
        // The registry may have lost chains, and this node may have passed over some for lack of a pin.
        let era = self.state.following.progress().era;
        self.state
            .wallet
            .move_cursors(era, |cursors| (cursors.taken, cursors.offered) = (0, 0));
        let following = &mut self.state.following;
        match goes_on && following.progress().registry.as_ref() == Some(registry) {
            true => following.address.set(Some(address.clone())),
            false => following.start_over(Some((registry.clone(), address.clone()))),
        }
    }

    /// Returns the registry that was followed.
    pub(crate) fn unfollow(&mut self) -> Option<Did> {
        let registry = self.state.following.progress().registry.clone()?;
        self.note(EventKind::Setting, "unfollowed", |event| {
            event.with("registry", registry.as_str())
        });
        self.state.following.start_over(None);
        Some(registry)
    }

    /// Takes in the first of `entries`, and returns how many. It stops early where the reviews must be finished first.
    pub(crate) fn take_entries(
        &mut self,
        asked: &Asked,
        entries: &[Next],
    ) -> Result<usize, Refusal> {
        self.check_era(asked)?;
        for (next, done) in entries.iter().zip(0..) {
            let (following, position) = (&self.state.following, next.head.size());
            // Another process follows for the same store.
            if following.head_at(position) == Some(next.head) {
                continue;
            }
            if following.progress().seen != next.before {
                return Err(overtaken());
            }
            match &next.statement {
                Some(statement) if self.state.must_wait_to_take(statement) => return Ok(done),
                Some(statement) => {
                    if !self.take_entry(statement, next.entry.at, (asked.era, position)) {
                        let signer = statement
                            .token()
                            .and(statement.signer(self.state.directory()));
                        (self.state.following).park(signer, position, next.entry.clone());
                    }
                }
                None => self.check_may_skip(&next.entry)?,
            }
            self.state.following.advance(next.head);
        }
        Ok(entries.len())
    }

    /// Takes in the statement that a registry has at `place`, an era and a position. Returns false if
    /// it failed for its signer's keys or for a quota, which may yet change.
    fn take_entry(&mut self, statement: &Loggable, at: Timestamp, place: (u64, u64)) -> bool {
        use Code::{BadSignature, KeyExpired, KeyRevoked, RateLimit, UnknownKey};
        let (era, position) = place;
        // Its heir now gets chains that it was passed over for.
        if statement.kind() == StatementKind::Handover {
            self.state
                .wallet
                .move_cursors(era, |cursors| cursors.taken = 0);
        }
        let outcome = match statement.is_for(&self.state.did) {
            true => {
                (self.take_loggable(statement, Came::ToRegistry { at, era, position })).map(drop)
            }
            false => Ok(()),
        };
        if let Some(here) = self.state.log.mark_registered(statement.id(), place) {
            self.state.receivers.put(&Route::Registry(era), here, None);
            return true;
        }
        let Err(refusal) = outcome else {
            return true;
        };
        tracing::debug!(position, %refusal, "a statement from the registry does not count here");
        !matches!(
            refusal.code(),
            BadSignature | KeyExpired | KeyRevoked | RateLimit | UnknownKey
        )
    }

    /// A kind of statement that a later version adds may end authority, so an Origin's is not passed over.
    fn check_may_skip(&self, entry: &wire::Entry) -> Result<(), Refusal> {
        let directory = self.state.directory();
        let Ok(token) = entry.statement.parse::<Token>() else {
            return Ok(());
        };
        let kind = token.kind().unwrap_or_default();
        match Statement::verify_any_date(&token, kind, directory, entry.at) {
            Ok(it) if it.issuer().is_origin() && it.issuer().is_in(directory.domain()) => {
                Err(Refusal::malformed(
                    format!(
                        "{} has published a {}, which this version does not know",
                        it.issuer(),
                        Quoted::new(kind)
                    ),
                    "Upgrade csb here.",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Tries up to `batch` parked entries again.
    pub(in crate::engine) fn retry_parked(&mut self, batch: usize) {
        for _ in 0..batch {
            let Some(parked) = self.state.following.next_retry() else {
                return;
            };
            let statement = parked.entry.statement.parse::<Loggable>().ok();
            if (statement.iter())
                .any(|it| it.kind().may_widen() && self.state.reviews.has_reversible())
            {
                return;
            }
            self.state.following.pass(&parked);
            if statement.is_none_or(|it| self.take_entry(&it, parked.entry.at, parked.place)) {
                self.state.following.unpark(&parked);
            }
        }
    }

    /// Notes the word of a page whose entries are all taken in. Returns whether the node now has the whole log.
    pub(crate) fn note_word(&mut self, asked: &Asked, heard: &Heard) -> Result<bool, Refusal> {
        self.check_era(asked)?;
        let (log, now) = (heard.word.log, self.now);
        let seen = self.state.following.progress().seen;
        let is_whole = log.size() <= seen.size();
        if is_whole {
            if self.state.following.head_at(log.size()) != Some(log) {
                return Err(overtaken());
            }
            // Until now, its key may have rested on entries that the log does not have.
            Word::verify(&heard.token, &asked.request, self.state.directory(), now)
                .map_err(|refusal| asked.untrusted(refusal))?;
            self.check_knows_its_origins()?;
        }
        let set_back = self.state.latest(now).since(now);
        self.state.following.edit(|progress| {
            if progress.signed.size() < log.size() {
                progress.signed = log;
            }
            progress.problem = None;
            if is_whole {
                let earlier = progress.heard_at.filter(|earlier| *earlier <= now);
                progress.heard_at = earlier.max(Some(asked.request.issued_at));
                progress.set_back = set_back;
                progress.words += 1;
            }
        });
        Ok(is_whole)
    }

    /// An Origin that has lost a key goes on with one that only a pin brings here. Until then this node
    /// would honour the lost key, and nothing that ends it.
    fn check_knows_its_origins(&self) -> Result<(), Refusal> {
        let (following, directory) = (&self.state.following, self.state.directory());
        let has_moved_on = |origin: &&Principal| {
            following.last_parked_of(origin.did()).is_some_and(|entry| {
                let is_unknown = |statement: Loggable| statement.key(directory).is_none();
                origin.as_of() < entry.at
                    && origin.keys().iter().all(|key| key.since() < entry.at)
                    && entry.statement.parse().is_ok_and(is_unknown)
            })
        };
        if following.count_parked() == 0 {
            return Ok(());
        }
        let is_live = |key: &KeyRecord| key.state(self.now, directory.policy()).is_live();
        let mut origins = directory.principals().filter(|it| {
            it.did().is_origin() && *it.did() != self.state.did && it.keys().iter().any(is_live)
        });
        origins.find(has_moved_on).map_or(Ok(()), |origin| {
            Err(Refusal::new(
                Code::UnknownKey,
                format!(
                    "the registry has statements of {} under a newer key than this home knows",
                    origin.did()
                ),
                "Pin that Origin's present `csb did` here.",
            ))
        })
    }

    /// Keeps why a request failed, for the operator. A log that has shrunk or forked also gets a record.
    pub(crate) fn note_problem(&mut self, era: u64, problem: &Refusal) {
        if self.state.following.era() != Some(era) {
            return;
        }
        if problem.code() == Code::BrokenChain {
            self.note(EventKind::Setting, "registry_diverged", |event| {
                event.with("reason", problem.reason())
            });
        }
        (self.state.following).edit(|progress| progress.problem = Some(problem.clone()));
    }

    fn check_era(&self, asked: &Asked) -> Result<(), Refusal> {
        match self.state.following.era() == Some(asked.era) {
            true => Ok(()),
            false => Err(overtaken()),
        }
    }
}

fn overtaken() -> Refusal {
    Refusal::new(
        Code::Unavailable,
        "what this home has of the registry's log changed while the registry was asked",
        "Try again.",
    )
}
