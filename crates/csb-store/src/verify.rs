use csb_mem::{AuditId, Auditor, Keyring, TreeHead};
use serde::Serialize;

use crate::engine::Transaction;
use crate::error::{Failure, Fallible};
use crate::views::Coverage;
use crate::views::check::Truth;
use crate::views::rows::in_views;
use crate::{Error, Store, journal, ledger, state, witness};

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
            let mut audit = self.audit_ledger(ledger, keys, checks)?;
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
        let (head, dropped) = (journal::head(ledger, keys)?, ledger.dropped());
        let mut auditor = Auditor::after(dropped.tree.clone());
        let mut earlier = checks.earlier.clone();
        for head in &earlier {
            dropped.require_head(head.size())?;
        }
        earlier.sort_by_key(TreeHead::size);
        let mut earlier = earlier.into_iter().peekable();
        let mut compare = |auditor: &Auditor, size: u64| {
            while let Some(earlier) = earlier.next_if(|earlier| earlier.size() == size) {
                if earlier != auditor.head() {
                    return Err(Failure::damaged(format!(
                        "history was rewritten at or before record {}: the checkpoint has another root",
                        AuditId::new(size)
                    )));
                }
            }
            Ok(())
        };
        compare(&Auditor::new(), 0)?;
        compare(&auditor, dropped.count())?;
        ledger::scan(ledger, keys, AuditId::new(0), None, |record, subtree| {
            auditor.check(&record, subtree)?;
            let size = record.leaf().id().position();
            if size % 4096 == 1 {
                self.report("checking the ledger", size - 1, head.size());
            }
            compare(&auditor, size)
        })?;
        auditor.finish(head)?;
        if let Some(earlier) = earlier.last() {
            return Err(Failure::damaged(format!(
                "its tail was cut from record {} on: the checkpoint has {} records and the ledger has {}",
                AuditId::new(head.size() + 1),
                earlier.size(),
                head.size()
            )));
        }
        ledger::check_threads(ledger, &auditor)?;
        state::check(ledger, keys)?;
        self.report("checking the ledger", head.size(), head.size());
        Ok(Audit {
            head,
            delegations: auditor.threads(),
            erased: auditor.erased(),
            dropped: dropped.count(),
            indexed: 0,
        })
    }
}
