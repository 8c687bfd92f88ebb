//! Stopping a principal, and letting it go on.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Included};

use csb_envelope::{Code, Did, Digest, Refusal, Timestamp, json};
use csb_table::{Single, Table, Tables};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::secret_key::random_id;
use crate::{Directory, Identity, KeyRef, Statement, Token};

const FIRST: Digest = Digest::from_bytes([0; 32]);
const LAST: Digest = Digest::from_bytes([0xff; 32]);

/// An Origin's word that a principal of its domain may do nothing, until a [`Resumption`] names it.
///
/// It counts at any date, and outlasts the key that signed it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspension {
    subject: Did,
    hash: Digest,
    origin: Did,
    suspended_at: Timestamp,
}

impl Suspension {
    /// The `csb_use` of its token.
    pub const KIND: &str = "suspension";

    /// Signs a suspension of `subject`. No two are alike, so an earlier resumption lifts none.
    pub fn sign(origin: &Identity, subject: &Did, now: Timestamp) -> Result<Token, Refusal> {
        check_signer(origin.did(), "suspend", subject)?;
        let claims = [("sub", json!(subject)), ("jti", random_id()?.into())];
        Statement::sign(origin, Self::KIND, claims, now)
    }

    /// Checks that a live key of an Origin that [governs](Directory::governs) the subject signed `token`.
    pub fn verify(token: &Token, directory: &Directory, now: Timestamp) -> Result<Self, Refusal> {
        let statement = Statement::verify_any_date(token, Self::KIND, directory, now)?;
        let subject = statement.members().required("sub", json::parsed)?;
        check_signer(statement.issuer(), "suspend", &subject)?;
        directory.check_governs(&statement, "suspend", &subject)?;
        Ok(Self {
            subject,
            hash: Digest::of(token.as_str()),
            origin: statement.issuer().clone(),
            suspended_at: statement.issued_at(),
        })
    }

    /// Whom it stops.
    pub fn subject(&self) -> &Did {
        &self.subject
    }

    /// The SHA-256 of its token, by which a resumption names it.
    pub fn hash(&self) -> Digest {
        self.hash
    }

    /// Who signed it.
    pub fn origin(&self) -> &Did {
        &self.origin
    }

    /// When it was signed, by its Origin's clock.
    pub fn suspended_at(&self) -> Timestamp {
        self.suspended_at
    }
}

/// An Origin's word that some [`Suspension`]s of one principal are lifted.
///
/// It may arrive before them. It outlasts its key, but falls if that is
/// [discredited](Directory::is_discredited), so that a thief's resumption does not last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resumption {
    subject: Did,
    lifts: Vec<Digest>,
    key: KeyRef,
}

impl Resumption {
    /// The `csb_use` of its token.
    pub const KIND: &str = "resumption";

    /// The most suspensions that one names.
    pub const MAX_LIFTED: usize = 200;

    /// Signs a resumption of `subject`, which lifts the suspensions with these hashes.
    pub fn sign(
        origin: &Identity,
        subject: &Did,
        lifts: &[Digest],
        now: Timestamp,
    ) -> Result<Token, Refusal> {
        check_signer(origin.did(), "resume", subject)?;
        check_count(lifts)?;
        let claims = [("sub", json!(subject)), ("suspensions", json!(lifts))];
        Statement::sign(origin, Self::KIND, claims, now)
    }

    /// Checks that a live key of an Origin that [governs](Directory::governs) the subject signed `token`.
    pub fn verify(token: &Token, directory: &Directory, now: Timestamp) -> Result<Self, Refusal> {
        let statement = Statement::verify_any_date(token, Self::KIND, directory, now)?;
        let members = statement.members();
        let subject = members.required("sub", json::parsed)?;
        check_signer(statement.issuer(), "resume", &subject)?;
        directory.check_governs(&statement, "resume", &subject)?;
        let lifts = members.required("suspensions", |all| json::list(all, json::parsed))?;
        check_count(&lifts)?;
        Ok(Self {
            subject,
            lifts,
            key: statement.key().clone(),
        })
    }

    /// Whom it lets go on.
    pub fn subject(&self) -> &Did {
        &self.subject
    }

    /// Who signed it.
    pub fn origin(&self) -> &Did {
        self.key.owner()
    }
}

fn check_signer(signer: &Did, act: &str, subject: &Did) -> Result<(), Refusal> {
    if signer.is_origin() && signer != subject && subject.is_in(&signer.domain()) {
        return Ok(());
    }
    Err(Refusal::new(
        Code::UntrustedRoot,
        format!("{signer} cannot {act} {subject}"),
        "Only an Origin does that, and only to the other principals of its own domain. An executor can block anyone.",
    ))
}

fn check_count(lifts: &[Digest]) -> Result<(), Refusal> {
    match lifts.len() {
        1..=Resumption::MAX_LIFTED => Ok(()),
        count => Err(Refusal::malformed(
            format!("`suspensions` has {count} hashes"),
            "Name from 1 to 200 suspensions in each resumption.",
        )),
    }
}

/// Every suspension and resumption that an executor has seen. Their order makes no difference.
#[derive(Clone, Debug, Default)]
pub struct Suspensions {
    /// By subject and the suspension's hash.
    rows: Table<(Did, Digest), Row>,
    /// The rows that have a suspension, by subject and [group](Row::group). The rows of a group stand
    /// or fall together, so a check reads one of each, however often the subject was resumed.
    groups: Table<(Did, Digest, Digest)>,
    has_any: Single<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Row {
    /// `None` while only a resumption has named it.
    suspension: Option<Suspension>,
    lifted_by: BTreeSet<KeyRef>,
}

impl Row {
    fn group(&self) -> Digest {
        Digest::of(json!(self.lifted_by).to_string())
    }

    fn in_force(self, directory: &Directory) -> Option<Suspension> {
        let mut keys = self.lifted_by.iter();
        (self.suspension).filter(|_| keys.all(|key| directory.is_discredited(key)))
    }
}

impl Suspensions {
    /// An empty set in memory.
    pub fn new() -> Self {
        Self::default()
    }

    /// The set that is in `tables`, under the letter `z`.
    pub fn in_tables(tables: &Tables) -> Self {
        let part = tables.part(b'z');
        Self {
            rows: part.table(0),
            groups: part.table(1),
            has_any: part.single(2),
        }
    }

    /// Adds a suspension. Returns false if it was here already.
    pub fn suspend(&mut self, suspension: Suspension) -> bool {
        let key = (suspension.subject.clone(), suspension.hash);
        if !self.has_any.get() {
            self.has_any.set(true);
        }
        self.edit(key, |row| row.suspension.replace(suspension).is_none())
    }

    /// Adds a resumption. Returns false if it lifts nothing that its key had not lifted.
    pub fn resume(&mut self, resumption: &Resumption) -> bool {
        let mut is_new = false;
        for hash in &resumption.lifts {
            let key = (resumption.subject.clone(), *hash);
            is_new |= self.edit(key, |row| row.lifted_by.insert(resumption.key.clone()));
        }
        is_new
    }

    fn edit(&mut self, key: (Did, Digest), change: impl FnOnce(&mut Row) -> bool) -> bool {
        let mut row = self.rows.get(&key).unwrap_or_default();
        let group = row.group();
        if !change(&mut row) {
            return false;
        }
        if row.suspension.is_some() {
            self.groups.remove(&(key.0.clone(), group, key.1));
            self.groups.insert((key.0.clone(), row.group(), key.1), ());
        }
        self.rows.insert(key, row);
        true
    }

    /// Whether there has ever been a suspension here.
    pub fn has_any(&self) -> bool {
        self.has_any.get()
    }

    /// Refuses, as `revoked`, if any of `principals` is suspended, or is an Origin that a suspended one added.
    pub fn check<'a>(
        &self,
        principals: impl IntoIterator<Item = &'a Did>,
        directory: &'a Directory,
    ) -> Result<(), Refusal> {
        if !self.has_any() {
            return Ok(());
        }
        let mut principals = principals.into_iter().flat_map(|did| {
            let adder = |below: &&Did| {
                directory
                    .added_by(below)
                    .filter(|_| !directory.is_head(below))
            };
            std::iter::successors(Some(did), adder).take(Directory::MAX_RANKS)
        });
        match principals.find_map(|did| self.first_against(did, directory)) {
            Some(it) => Err(Refusal::new(
                Code::Revoked,
                format!(
                    "{} suspended {} at {}",
                    it.origin, it.subject, it.suspended_at
                ),
                "Ask an Origin of its domain to resume it.",
            )),
            None => Ok(()),
        }
    }

    fn first_against(&self, subject: &Did, directory: &Directory) -> Option<Suspension> {
        let mut from = Included((subject.clone(), FIRST, FIRST));
        loop {
            let end = Included((subject.clone(), LAST, LAST));
            let ((_, group, hash), ()) = self.groups.range((from, end)).next()?;
            let found = self.rows.get(&(subject.clone(), hash))?.in_force(directory);
            if found.is_some() {
                return found;
            }
            from = Excluded((subject.clone(), group, LAST));
        }
    }

    /// The suspensions of `subject` that are not lifted.
    pub fn against(&self, subject: &Did, directory: &Directory) -> Vec<Suspension> {
        let rows = (self.rows).range((subject.clone(), FIRST)..=(subject.clone(), LAST));
        rows.filter_map(|(_, row)| row.in_force(directory))
            .collect()
    }

    /// Whether `subject` has the suspension with this `hash`, and no resumption has ever named that.
    pub fn was_never_lifted(&self, subject: &Did, hash: Digest) -> bool {
        let row = self.rows.get(&(subject.clone(), hash));
        row.is_some_and(|row| row.suspension.is_some() && row.lifted_by.is_empty())
    }

    /// Every suspension that is not lifted, in the order of their subjects.
    pub fn in_force(&self, directory: &Directory) -> Vec<Suspension> {
        let rows = self.rows.iter();
        rows.filter_map(|(_, row)| row.in_force(directory))
            .collect()
    }

    /// Every suspension, lifted or not. With the [resumptions](Self::resumptions), they rebuild the set.
    pub fn suspensions(&self) -> impl Iterator<Item = Suspension> {
        self.rows.iter().filter_map(|(_, row)| row.suspension)
    }

    /// One resumption for each suspension that a key has lifted.
    pub fn resumptions(&self) -> impl Iterator<Item = Resumption> {
        self.rows.iter().flat_map(|((subject, hash), row)| {
            row.lifted_by.into_iter().map(move |key| Resumption {
                subject: subject.clone(),
                lifts: vec![hash],
                key,
            })
        })
    }
}
