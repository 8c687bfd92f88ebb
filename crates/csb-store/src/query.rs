use std::fmt;
use std::str::FromStr;

use csb_envelope::json::{self, Members};
use csb_envelope::{
    DelegationRef, Did, InstructionId, Quoted, Refusal, Resource, Scope, Timestamp,
};
use csb_mem::{AuditId, DelegationStatus, EventKind, Names, Reader, Thread, Trigger};
use csb_sig::Token;
use serde::{Serialize, Serializer};

use crate::Error;
use crate::error::Fallible;
use crate::views::rows::Order;
use crate::views::select::Selector;
use crate::views::term::Field;
use crate::views::words;

/// Which memories to list (§7.2.1). Every condition must hold, and the newest come first.
///
/// ```
/// # use csb_mem::DelegationStatus;
/// # use csb_store::Query;
/// let query = Query::new().grantee("若兰").scope("csb-protocol").status(DelegationStatus::Active).limit(20);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Query {
    conditions: Vec<Condition>,
    from: Option<Timestamp>,
    until: Option<Timestamp>,
    pub(crate) order: Order,
    pub(crate) after: Option<AuditId>,
    limit: usize,
}

#[derive(Clone, Debug)]
enum Condition {
    Term(Field, Vec<u8>),
    Principal(Field, String),
    Covering(Scope),
    Token(Box<Token>),
}

impl Query {
    /// The longest page.
    pub const MAX_LIMIT: usize = 1000;

    /// The most conditions in one query.
    const MAX_CONDITIONS: usize = 64;

    /// The longest scope that [`covering`](Self::covering) takes.
    const MAX_COVERED_BYTES: usize = 1024;

    /// Everything, 50 at a time.
    pub fn new() -> Self {
        Self {
            conditions: Vec::new(),
            from: None,
            until: None,
            order: Order::Descending,
            after: None,
            limit: 50,
        }
    }

    /// Granted by `name`, as the issuer or as the Origin at the root.
    ///
    /// A name is a DID or an alias. Failing that, it is compared with aliases, DIDs' last segments
    /// and grants' display names, without regard to case, punctuation or emoji.
    pub fn grantor(self, name: &str) -> Self {
        self.and(Condition::Principal(Field::Grantor, name.into()))
    }

    /// Held by `name`, which is read as for [`grantor`](Self::grantor).
    pub fn grantee(self, name: &str) -> Self {
        self.and(Condition::Principal(Field::Grantee, name.into()))
    }

    /// Naming exactly this scope.
    pub fn scope(self, scope: &str) -> Self {
        self.term(Field::Scope, scope)
    }

    /// With a scope that covers this one, such as `docs/*` or `*` for `docs/api`.
    pub fn covering(self, scope: &Scope) -> Self {
        self.and(Condition::Covering(scope.clone()))
    }

    /// About an instruction on this resource.
    pub fn resource(self, resource: &Resource) -> Self {
        self.term(Field::Resource, resource.as_str())
    }

    /// Of a delegation that now has this status.
    pub fn status(self, status: DelegationStatus) -> Self {
        self.term(Field::DelegationStatus, status.as_str())
    }

    /// With this tag.
    pub fn tag(self, tag: &str) -> Self {
        self.term(Field::Tag, tag)
    }

    /// Remembering this one of the seven events.
    pub fn event(self, trigger: Trigger) -> Self {
        self.term(Field::Trigger, trigger.as_str())
    }

    /// Of this kind of record.
    pub fn kind(self, kind: EventKind) -> Self {
        self.term(Field::Kind, kind.as_str())
    }

    /// Of this delegation.
    pub fn delegation(self, delegation: &DelegationRef) -> Self {
        self.term(Field::Thread, Thread::of(delegation).as_bytes())
    }

    /// Of a delegation with this id, whoever issued it.
    pub fn delegation_id(self, id: &str) -> Self {
        self.term(Field::DelegationId, id)
    }

    /// About this instruction.
    pub fn instruction(self, id: InstructionId) -> Self {
        self.term(Field::Instruction, id.to_string())
    }

    /// About the conflict with this id.
    pub fn conflict(self, id: &str) -> Self {
        self.term(Field::Conflict, id)
    }

    /// Of the delegation that a grant or revocation names, or the instruction that an invocation does.
    pub fn token(self, token: &Token) -> Self {
        self.and(Condition::Token(token.clone().into()))
    }

    /// Recorded at or after `time`.
    pub fn since(mut self, time: Timestamp) -> Self {
        self.from = Some(time);
        self
    }

    /// Recorded at or before `time`.
    pub fn until(mut self, time: Timestamp) -> Self {
        self.until = Some(time);
        self
    }

    /// In the ledger's own order.
    pub fn oldest_first(mut self) -> Self {
        self.order = Order::Ascending;
        self
    }

    /// The page after the one that gave `cursor`.
    pub fn after(mut self, cursor: Cursor) -> Self {
        self.after = Some(cursor.0);
        self
    }

    /// At most this many, from 1 to [`MAX_LIMIT`](Self::MAX_LIMIT).
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = limit;
        self
    }

    pub(crate) fn term(self, field: Field, value: impl AsRef<[u8]>) -> Self {
        self.and(Condition::Term(field, value.as_ref().into()))
    }

    fn and(mut self, condition: Condition) -> Self {
        self.conditions.push(condition);
        self
    }

    pub(crate) fn checked_limit(&self) -> Fallible<usize> {
        if (1..=Self::MAX_LIMIT).contains(&self.limit) {
            return Ok(self.limit);
        }
        Err(invalid(format!(
            "a page of {} is not possible; ask for 1 to {}, and use the cursor for more",
            self.limit,
            Self::MAX_LIMIT
        )))
    }

    /// The records that meet the query, have `base`, and are not hidden from `reader`.
    pub(crate) fn selector(&self, reader: &Reader, base: (Field, &str)) -> Fallible<Selector> {
        if self.conditions.len() > Self::MAX_CONDITIONS {
            return Err(invalid(format!(
                "the query has more than {} conditions; use fewer",
                Self::MAX_CONDITIONS
            )));
        }
        let conditions = self
            .conditions
            .iter()
            .map(|condition| condition.terms(reader.names()));
        let conditions = conditions.collect::<Fallible<Vec<_>>>()?;
        let among = |private| {
            let any = |(field, values): &(Field, Vec<Vec<u8>>)| {
                Selector::Any(
                    values
                        .iter()
                        .map(|value| Selector::term(private, *field, value))
                        .collect(),
                )
            };
            let parts = conditions
                .iter()
                .map(any)
                .chain([Selector::term(private, base.0, base.1)]);
            Selector::All(parts.chain(private.then(|| unsealed(reader))).collect())
        };
        let is_local = reader.did().is_in(&reader.node().domain());
        let visible = Selector::Any(if is_local {
            vec![among(false), among(true)]
        } else {
            Vec::new()
        });
        if self.from.is_none() && self.until.is_none() {
            return Ok(visible);
        }
        let (from, until) = (
            self.from.unwrap_or_default(),
            self.until.unwrap_or(Timestamp::MAX),
        );
        Ok(Selector::All(vec![
            Selector::During(from.as_millis()..until.as_millis() + 1, None),
            visible,
        ]))
    }
}

impl Default for Query {
    fn default() -> Self {
        Self::new()
    }
}

/// The private records for which [`Reader::may_read`] holds. Of those that belong to no delegation,
/// it lists only the last day's.
fn unsealed(reader: &Reader) -> Selector {
    let term = |field, value: &str| Selector::term(true, field, value);
    let did = reader.did();
    let sealed_until = reader.now() - csb_mem::Life::WITHOUT_DELEGATION;
    let recent = Selector::During(sealed_until.as_millis() + 1..u64::MAX, None);
    let mut hot = vec![Selector::Any(vec![
        term(Field::DelegationStatus, DelegationStatus::Active.as_str()),
        Selector::All(vec![term(Field::Loose, ""), recent]),
    ])];
    if did != reader.node() {
        hot.insert(0, term(Field::Party, did.as_str()));
    }
    let mut ways = vec![Selector::All(hot)];
    if did.is_origin() {
        ways.push(term(Field::Root, did.as_str()));
        ways.push(term(Field::Record, "").without(term(Field::Root, did.domain().as_str())));
    }
    Selector::Any(ways)
}

impl Condition {
    /// A field, and the values of which a record needs one.
    fn terms(&self, names: &Names) -> Fallible<(Field, Vec<Vec<u8>>)> {
        Ok(match self {
            Self::Term(field, value) => (*field, vec![value.clone()]),
            Self::Principal(field, name) => (
                *field,
                spellings(name, names)?
                    .into_iter()
                    .map(Into::into)
                    .collect(),
            ),
            Self::Covering(scope) if scope.as_str().len() > Query::MAX_COVERED_BYTES => {
                return Err(invalid(format!(
                    "the scope is over {} bytes long; ask for it exactly",
                    Query::MAX_COVERED_BYTES
                )));
            }
            Self::Covering(scope) => {
                let ends = scope
                    .as_str()
                    .match_indices(Scope::SEPARATORS)
                    .map(|(at, _)| at + 1);
                let stems = ends.chain([0]).filter_map(|end| scope.as_str().get(..end));
                let wildcards = stems.map(|stem| format!("{stem}*").into());
                (
                    Field::Scope,
                    wildcards.chain([scope.as_str().into()]).collect(),
                )
            }
            Self::Token(token) => token_term(token, names)
                .map_err(|refusal| invalid(refusal.within("the token").to_string()))?,
        })
    }
}

fn spellings(name: &str, names: &Names) -> Fallible<Vec<String>> {
    if let Some(did) = principal(name, names).map_err(|refusal| invalid(refusal.to_string()))? {
        return Ok(vec![did.to_string()]);
    }
    let bare = words::bare(name);
    let aliased = names
        .aliases()
        .filter(|(alias, _)| words::bare(alias) == bare);
    Ok(aliased
        .map(|(_, did)| did.to_string())
        .chain([bare.clone()])
        .collect())
}

fn principal(name: &str, names: &Names) -> Result<Option<Did>, Refusal> {
    match name.trim() {
        name if name.starts_with("did:") => name.parse().map(Some),
        name => Ok(names.principal(name).cloned()),
    }
}

fn token_term(token: &Token, names: &Names) -> Result<(Field, Vec<Vec<u8>>), Refusal> {
    let claim = |name| Members::of(token.claims()).required(name, json::name);
    let issuer = if token.kind() == Some("revocation") {
        "delegation_iss"
    } else {
        "iss"
    };
    let issuer = principal(claim(issuer)?, names)?.into_iter();
    Ok(if token.kind() == Some("invocation") {
        let jti = claim("jti")?;
        (
            Field::Instruction,
            issuer
                .map(|sender| InstructionId::new(&sender, jti).to_string().into())
                .collect(),
        )
    } else {
        let id = claim("delegation_id")?;
        (
            Field::Thread,
            issuer
                .map(|issuer| {
                    Thread::of(&DelegationRef::new(issuer, id))
                        .as_bytes()
                        .into()
                })
                .collect(),
        )
    })
}

pub(crate) fn invalid(fault: String) -> crate::error::Failure {
    Error::Invalid(fault).into()
}

/// Some results, and the way to the rest.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Page<T> {
    /// The results, in the query's order.
    pub items: Vec<T>,
    /// What to give [`Query::after`], or `None` on the last page.
    pub next: Option<Cursor>,
}

/// A place in a list, which holds however much is written meanwhile. Its text is opaque.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cursor(pub(crate) AuditId);

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "c{:x}", self.0.position())
    }
}

impl FromStr for Cursor {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let position = text
            .strip_prefix('c')
            .and_then(|digits| u64::from_str_radix(digits, 16).ok());
        position
            .map(|position| Self(AuditId::new(position)))
            .ok_or_else(|| {
                Refusal::malformed(
                    format!("{} is not a cursor", Quoted::new(text)),
                    "Use the `next` of the page before.",
                )
            })
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
