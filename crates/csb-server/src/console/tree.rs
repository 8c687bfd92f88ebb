//! Who holds what: the home's own grants, and those that executors report.
//!
//! Executors report grants as they were signed. The terms shown are read from the token, so an
//! executor cannot have the person revoke one grant in the belief that it is another.

use std::collections::{HashMap, HashSet};

use csb_envelope::{Code, DelegationRef, Did, Digest, Timestamp};
use csb_node::{Delegation, DelegationStatus};
use csb_sig::{Directory, Grant, Link};
use serde_json::{Value, json};

use crate::api::origin::Held;

/// A grant in its place under an Origin.
#[derive(Clone)]
pub(super) struct Branch {
    grant: Grant,
    reference: DelegationRef,
    depth: usize,
    /// Whether this home has checked its signature and each one above it.
    verified: bool,
    /// By the word of whoever reported it.
    status: DelegationStatus,
}

/// Longer than any chain that a node reads. It bounds the page's recursion.
const MAX_DEPTH: usize = 16;

/// The grants of one executor's report that pass what checks this home can make. Parents come first.
pub(super) fn check(
    reported: Vec<Held>,
    origin: &Did,
    directory: &Directory,
    now: Timestamp,
) -> Vec<Branch> {
    let (mut branches, mut places) = (Vec::<Branch>::new(), HashMap::new());
    for held in reported {
        let parent = held
            .grant
            .parent()
            .and_then(|parent| branches.get(*places.get(&parent)?));
        if let Some(branch) = Branch::check(held, parent, origin, directory, now)
            && !places.contains_key(&branch.grant.digest())
        {
            places.insert(branch.grant.digest(), branches.len());
            branches.push(branch);
        }
    }
    branches
}

impl Branch {
    fn check(
        held: Held,
        parent: Option<&Self>,
        origin: &Did,
        directory: &Directory,
        now: Timestamp,
    ) -> Option<Self> {
        let Held { grant, status } = held;
        let issuer = match parent {
            Some(parent)
                if parent.depth < MAX_DEPTH && parent.grant.grantor() == grant.grantor() =>
            {
                parent.grant.holder()
            }
            None if grant.parent().is_none() && grant.grantor().is_origin() => grant.grantor(),
            _ => return None,
        };
        let is_signed = match Link::verify(&grant, directory, now) {
            Ok(link) if link.issuer() == issuer => true,
            Ok(_) => return None,
            Err(refusal) => match refusal.code() {
                // A home knows all of its own keys. Another's may be new, or never pinned here.
                Code::UnknownKey if issuer != origin => false,
                Code::KeyExpired | Code::KeyRevoked => false,
                _ => return None,
            },
        };
        Some(Self {
            reference: grant.name_under(issuer),
            depth: parent.map_or(1, |parent| parent.depth + 1),
            verified: is_signed && parent.is_none_or(|parent| parent.verified),
            status,
            grant,
        })
    }
}

/// Every grant once, parents first.
pub(super) struct Tree<'a> {
    origin: &'a Did,
    rows: Vec<Row<'a>>,
    places: HashMap<Digest, usize>,
}

struct Row<'a> {
    branch: Branch,
    home: Option<&'a Delegation>,
    reports: Vec<(&'a Did, DelegationStatus)>,
}

impl<'a> Tree<'a> {
    pub(super) fn new(
        origin: &'a Did,
        home: &'a [Delegation],
        reports: &[(&'a Did, &[Branch])],
    ) -> Self {
        let mut tree = Self {
            origin,
            rows: Vec::new(),
            places: HashMap::new(),
        };
        for known in home {
            let branch = Branch {
                grant: known.grant().clone(),
                reference: known.reference(),
                depth: known.principals().len().saturating_sub(1),
                verified: true,
                status: known.status(),
            };
            tree.add(branch, Some(known));
        }
        let verified = reports
            .iter()
            .flat_map(|(_, branches)| *branches)
            .filter(|branch| branch.verified);
        let genuine: HashSet<_> = home
            .iter()
            .map(Delegation::reference)
            .chain(verified.map(|branch| branch.reference.clone()))
            .collect();
        for (executor, branches) in reports {
            for branch in *branches {
                let is_placed = branch
                    .grant
                    .parent()
                    .is_none_or(|parent| tree.places.contains_key(&parent));
                // Other terms under a genuine grant's name would draw a revocation onto that grant.
                if is_placed && (branch.verified || !genuine.contains(&branch.reference)) {
                    tree.add(branch.clone(), None);
                }
                if let Some(row) = tree
                    .places
                    .get(&branch.grant.digest())
                    .and_then(|place| tree.rows.get_mut(*place))
                {
                    row.reports.push((executor, branch.status));
                }
            }
        }
        tree.rows.sort_by_key(|row| {
            (
                row.branch.depth,
                std::cmp::Reverse(row.branch.grant.issued_at()),
            )
        });
        tree
    }

    fn add(&mut self, branch: Branch, home: Option<&'a Delegation>) {
        self.places.entry(branch.grant.digest()).or_insert_with(|| {
            self.rows.push(Row {
                branch,
                home,
                reports: Vec::new(),
            });
            self.rows.len() - 1
        });
    }

    /// The rows for the page. `is_revoked` says what the Origin has revoked, seen at home or not.
    pub(super) fn into_json(
        self,
        is_revoked: &dyn Fn(&DelegationRef) -> bool,
        now: Timestamp,
    ) -> Vec<Value> {
        let mut above: HashMap<Digest, (Option<DelegationStatus>, Timestamp)> = HashMap::new();
        let row_json = |row: &Row<'_>| {
            let Branch {
                grant,
                reference,
                verified,
                ..
            } = &row.branch;
            let is_own = grant.grantor() == self.origin;
            let (inherited, limit) = grant
                .parent()
                .and_then(|parent| above.get(&parent).copied())
                .unwrap_or((None, Timestamp::MAX));
            let ends_at = row
                .home
                .map_or(grant.expires_at(), Delegation::ends_at)
                .min(limit);
            // What this home knows for itself, which no executor's word can change.
            let ended = (row
                .home
                .map(Delegation::status)
                .filter(|status| *status != DelegationStatus::Active))
            .or((is_own && is_revoked(reference)).then_some(DelegationStatus::Revoked))
            .or(inherited)
            .or((ends_at <= now).then_some(DelegationStatus::Expired));
            above.insert(grant.digest(), (ended, ends_at));

            let is_active_somewhere = row
                .reports
                .iter()
                .any(|(_, status)| *status == DelegationStatus::Active);
            let reports = row
                .reports
                .iter()
                .map(|(executor, status)| json!({"executor": executor, "status": status}));
            json!({
                "digest": grant.digest(),
                "parent": grant.parent(),
                "id": reference.id(),
                "issuer": reference.issuer(),
                "origin": grant.grantor(),
                "terms": terms(grant),
                "ends_at": ends_at,
                "status": ended.unwrap_or_else(|| row.reported_status(is_own, is_active_somewhere)),
                "verified": verified,
                "revocable": is_own && (ended.is_none() || is_active_somewhere),
                "token": (is_own && row.home.is_some() && grant.parent().is_none()).then(|| grant.as_str()),
                "reports": reports.collect::<Vec<_>>(),
            })
        };
        let (rows, shown) = (Vec::from_iter(self.rows.iter().map(row_json)), self.shown());
        let is_shown = |(_, row): &(Value, &Row<'_>)| shown.contains(&row.branch.grant.digest());
        rows.into_iter()
            .zip(&self.rows)
            .filter(is_shown)
            .map(|(json, _)| json)
            .collect()
    }

    /// The grants that no verified renewal has replaced, and those above them.
    fn shown(&self) -> HashSet<Digest> {
        let date = |grant: &Grant| (grant.vouched_at(), grant.issued_at());
        let mut newest: HashMap<&DelegationRef, &Grant> = HashMap::new();
        for Branch {
            grant, reference, ..
        } in self
            .rows
            .iter()
            .map(|row| &row.branch)
            .filter(|it| it.verified)
        {
            let known = newest.entry(reference).or_insert(grant);
            *known = std::cmp::max_by_key(*known, grant, |it| date(it));
        }
        let mut shown = HashSet::new();
        for Branch {
            grant, reference, ..
        } in self.rows.iter().rev().map(|row| &row.branch)
        {
            let is_replaced = newest
                .get(reference)
                .is_some_and(|it| date(it) > date(grant) && it.has_terms_of(grant));
            if !is_replaced || shown.contains(&grant.digest()) {
                shown.extend([grant.digest()].into_iter().chain(grant.parent()));
            }
        }
        shown
    }
}

impl Row<'_> {
    /// An end that one executor reports leaves the Origin's own grant good at the others, unless
    /// that executor is the only place where it counts.
    fn reported_status(&self, is_own: bool, is_active_somewhere: bool) -> DelegationStatus {
        let has_last_word = |executor: &Did| match self.branch.grant.audience() {
            [only] if *only == executor.clone().into() => true,
            _ => !(is_own || is_active_somewhere),
        };
        let last_word = self
            .reports
            .iter()
            .find(|(executor, _)| has_last_word(executor));
        last_word.map_or(DelegationStatus::Active, |(_, status)| *status)
    }
}

/// All that a grant gives.
pub(super) fn terms(grant: &Grant) -> Value {
    let constraints = grant.constraints().as_json();
    json!({
        "holder": grant.holder(),
        "grantee": grant.grantee(),
        "scope": grant.scopes(),
        "level": grant.level(),
        "audience": grant.audience(),
        "issued_at": grant.issued_at(),
        "expires_at": grant.expires_at(),
        "can_delegate": grant.can_delegate(),
        "max_uses": grant.max_uses(),
        "private": grant.is_private(),
        // As text, since JavaScript would round a large number.
        "constraints": (!constraints.is_empty()).then(|| json!(constraints).to_string()),
    })
}
