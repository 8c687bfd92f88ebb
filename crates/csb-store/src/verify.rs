use std::cmp::Reverse;

use csb_mem::storage::Keyring;
use csb_mem::{AuditId, Auditor, TreeHead};
use serde::Serialize;

use crate::engine::Transaction;
use crate::error::{Failure, Fallible};
use crate::views::Coverage;
use crate::views::check::Truth;
use crate::views::rows::in_views;
use crate::{Error, Store, journal, ledger, state, witness};

/// How many records an audit reads in one transaction, and between two reports.
const RECORDS_PER_READ: usize = 4096;

/// What [`Store::audit`] checks beyond what it always does.
#[derive(Clone, Debug, Default)]
pub struct Checks {
    earlier: Vec<TreeHead>,
    deep: bool,
}

impl Checks {
    /// Nothing more.
    pub fn new() -> Self {
        Self::default()
    }

    /// Requires that the ledger has only grown since `head`, which was kept somewhere else.
    ///
    /// Only this shows that a whole home was put back to an earlier state, or was rewritten by
    /// someone who has its key.
    #[must_use]
    pub fn since(mut self, head: TreeHead) -> Self {
        self.earlier.push(head);
        self
    }

    /// Makes the views again to compare them, where otherwise their sealed checksum is believed.
    #[must_use]
    pub fn deep(mut self) -> Self {
        self.deep = true;
        self
    }
}

/// What [`Store::audit`] found to be in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Audit {
    /// The ledger's size and root.
    pub head: TreeHead,
    /// How many delegations it has records of.
    pub delegations: u64,
    /// How many payloads retention has erased.
    pub erased: u64,
    /// How many of the oldest records a node in memory has [dropped](Store::dropped) unchecked.
    #[serde(skip_serializing_if = "is_zero")]
    pub dropped: u64,
    /// How many records the views cover so far.
    pub indexed: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Store {
    /// [`audit`](Self::audit) with no further checks.
    pub fn verify(&self) -> Result<TreeHead, Error> {
        Ok(self.audit(&Checks::new())?.head)
    }

    /// Checks every record against its hashes and against the head that was last committed, then
    /// the working state, then the views. It streams, writes nothing and holds up no commit.
    ///
    /// A fault is [`Error::Damaged`] or [`Error::ViewDamaged`], and names the first record
    /// concerned. A store that has lost commits which its home saw is [`Error::RolledBack`].
    pub fn audit(&self, checks: &Checks) -> Result<Audit, Error> {
        match self.check_older_records(checks) {
            Ok(None) => self.audit_from(None, checks),
            // A restore between two transactions could look like damage, so a fault is looked for
            // again in one.
            begun => begun
                .and_then(|scan| self.audit_from(scan, checks))
                .or_else(|_| self.audit_from(None, checks)),
        }
    }

    /// Checks all but the newest records, in transactions so short that the write-ahead log does
    /// not grow behind them. `None` if the ledger is short, or has no such log.
    fn check_older_records(&self, checks: &Checks) -> Result<Option<Scan>, Error> {
        if self.engine.path().is_none() {
            return Ok(None);
        }
        let parts = self.head()?.size() / RECORDS_PER_READ as u64;
        let mut scan = None;
        for _ in 0..parts {
            self.read(|ledger, keys| {
                let mut begun = scan.take().map_or_else(|| Scan::new(ledger, checks), Ok)?;
                begun.advance(self, ledger, keys, Some(RECORDS_PER_READ))?;
                scan = Some(begun);
                Ok(())
            })?;
            self.engine.yield_to_flusher()?;
        }
        Ok(scan)
    }

    /// Checks the records that `scan` has not, and everything else, on one moment of the store.
    fn audit_from(&self, scan: Option<Scan>, checks: &Checks) -> Result<Audit, Error> {
        // The views are read first, so that they are not ahead. A fault in the ledger is told first.
        let views = self
            .views
            .path()
            .is_none_or(|path| path.exists())
            .then(|| -> Fallible<_> {
                let views = in_views(|| self.views.read())?;
                Ok(Coverage::read(&views)?.map(|coverage| (views, coverage)))
            });
        let witnessed = self.witnessed()?;
        self.read(|ledger, keys| {
            let scan = scan.map_or_else(|| Scan::new(ledger, checks), Ok)?;
            let mut audit = scan.finish(self, ledger, keys)?;
            witness::require(witnessed, ledger, keys)?;
            if let Some((views, coverage)) = views.transpose()?.flatten() {
                let truth = Truth {
                    store: self,
                    ledger,
                    keys,
                    head: audit.head,
                };
                audit.indexed = truth.check(&views, &coverage, checks.deep)?;
            }
            Ok(audit)
        })
    }

    pub(crate) fn audit_ledger(
        &self,
        ledger: &Transaction,
        keys: &Keyring,
        checks: &Checks,
    ) -> Fallible<Audit> {
        Scan::new(ledger, checks)?.finish(self, ledger, keys)
    }
}

/// A check of the ledger's records that is under way.
struct Scan {
    auditor: Auditor,
    /// The heads that the ledger must have grown from and has yet to reach, the earliest last.
    earlier: Vec<TreeHead>,
}

impl Scan {
    fn new(ledger: &Transaction, checks: &Checks) -> Fallible<Self> {
        let mut earlier = checks.earlier.clone();
        earlier.sort_by_key(|head| Reverse(head.size()));
        for head in &earlier {
            ledger.dropped().require_head(head.size())?;
        }
        let auditor = Auditor::new();
        let mut scan = Self { auditor, earlier };
        scan.compare(0)?;
        scan.auditor = Auditor::after(ledger.dropped().tree.clone());
        scan.compare(ledger.dropped().count())?;
        Ok(scan)
    }

    /// Checks up to `limit` more records.
    fn advance(
        &mut self,
        store: &Store,
        ledger: &Transaction,
        keys: &Keyring,
        limit: Option<usize>,
    ) -> Fallible<()> {
        let total = journal::head(ledger, keys)?.size();
        let first = match self.auditor.head().size() {
            // A row that was put before the first record is a fault too.
            0 => AuditId::new(0),
            seen => AuditId::new(seen + 1),
        };
        ledger::scan(ledger, keys, first, limit, |record, subtree| {
            self.auditor.check(&record, subtree)?;
            let size = record.leaf().id().position();
            if size % RECORDS_PER_READ as u64 == 1 {
                store.report("checking the ledger", size - 1, total);
            }
            self.compare(size)
        })
    }

    /// Compares the tree, which has reached `size`, with the earlier heads of that size.
    fn compare(&mut self, size: u64) -> Fallible<()> {
        while let Some(earlier) = self.earlier.pop_if(|earlier| earlier.size() == size) {
            if earlier != self.auditor.head() {
                return Err(Failure::damaged(format!(
                    "history was rewritten at or before record {}: the checkpoint has another root",
                    AuditId::new(size)
                )));
            }
        }
        Ok(())
    }

    /// Checks the rest of the records, then the tables that go with them.
    fn finish(mut self, store: &Store, ledger: &Transaction, keys: &Keyring) -> Fallible<Audit> {
        let head = journal::head(ledger, keys)?;
        self.advance(store, ledger, keys, None)?;
        self.auditor.finish(head)?;
        if let Some(earlier) = self.earlier.first() {
            return Err(Failure::damaged(format!(
                "its tail was cut from record {} on: the checkpoint has {} records and the ledger has {}",
                AuditId::new(head.size() + 1),
                earlier.size(),
                head.size()
            )));
        }
        ledger::check_threads(ledger, &self.auditor)?;
        state::check(ledger, keys)?;
        store.report("checking the ledger", head.size(), head.size());
        Ok(Audit {
            head,
            delegations: self.auditor.threads(),
            erased: self.auditor.erased(),
            dropped: ledger.dropped().count(),
            indexed: 0,
        })
    }
}
