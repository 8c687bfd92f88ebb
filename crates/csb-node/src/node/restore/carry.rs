//! What the old store hands to the draft that replaces it.
//!
//! As a rule the old store has grown from the backup. Its working state is then carried over
//! whole, so that no part of it, present or future, can be left behind.

use std::collections::{HashMap, HashSet};

use csb_envelope::{Digest, Timestamp};
use csb_mem::{AuditId, Event, EventKind, Leaf};
use csb_store::{Appender, Former, Replica, Restoring};
use csb_table::Tables;

use crate::engine::restore::Renumbered;
use crate::engine::state::State;
use crate::error::Error;
use crate::node::Node;
use crate::node::restore::Restored;
use crate::node::restore::salvage::Salvage;
use crate::node::steps::Stored;

/// The `what` of the record that a restore leaves.
const RESTORED: &str = "restored";

/// Whether a record from after the backup may have to be recorded again. What became of single
/// instructions stays in the old store; what gives, ends or explains authority does not.
pub(super) fn is_wanted(event: &Event) -> bool {
    use EventKind::{DesignFlaw, Notice, Pending, Tally};
    match event.kind {
        DesignFlaw | Notice | Tally => false,
        // Without it, an auditor would count an amount that came back.
        EventKind::NotActed => true,
        Pending | EventKind::Approval | EventKind::Decision => true,
        _ => event.instruction_id.is_none() || event.ending().is_some(),
    }
}

impl Node {
    /// Gives this draft all that `former` can still tell. If that is not everything, `allow_loss`
    /// is told why, and answers with a warning or a refusal.
    pub(super) fn take_over(
        &self,
        restoring: &Restoring,
        former: &Former,
        allow_loss: &dyn Fn(&str) -> Result<String, Error>,
        restored: &mut Restored,
    ) -> Result<(), Error> {
        use csb_store::Error::{Damaged, RolledBack};
        let empty = self.read(|state| state.on(Tables::in_memory()))?;
        let replica = Replica::new(former.store.clone(), Stored::from(empty));
        let is_readable = match replica.read(|_| ()) {
            Err(Damaged(_)) => false,
            outcome => outcome.map(|()| !former.has_damaged_page)?,
        };
        let is_rolled_back = || match former.store.check_not_rolled_back() {
            Err(RolledBack | Damaged(_)) => Ok(true),
            outcome => outcome.map(|()| false),
        };
        let has_grown = has_grown_from_backup(restoring, former);
        let loss = if !is_readable {
            Some("the old store's working state cannot be read")
        } else if is_rolled_back()? {
            Some("the old store was rolled back")
        } else {
            (!has_grown).then_some("the old store did not grow from this backup")
        };
        restored.warnings.extend(loss.map(allow_loss).transpose()?);
        if former.unread > 0 {
            restored.warnings.push(format!(
                "{} records of the old store cannot be read, and the ledger goes on without them",
                former.unread
            ));
        }

        let salvage = Salvage::of(&former.later, self.did());
        if is_readable && has_grown {
            restored.reapplied = salvage.statements();
            if former.unread == 0 {
                restoring.erase_untraced(self.now())?;
            }
            let is_whole = loss.is_none() && former.unread == 0;
            self.carry(&replica, former, is_whole)?;
        } else {
            restored.reapplied = salvage.take_in(self, &mut restored.warnings)?;
            if is_readable && former.size > former.shared {
                let narrow = |old: &Stored| {
                    self.write(|engine| {
                        engine.narrow_by(&old.state, former);
                        Ok(())
                    })
                };
                replica.read(narrow)??;
                self.finish_reviews()?;
            }
        }
        Ok(())
    }

    /// Gives this draft the state of `old`, and the later records that explain it.
    fn carry(&self, old: &Replica<Stored>, former: &Former, is_whole: bool) -> Result<(), Error> {
        let draft = &self.0.replica;
        draft.copy_state_from(old)?;
        let (moved, note) = draft
            .write(|stored, ledger| self.record_again(former, is_whole, &stored.state, ledger))?;
        // The id of a record that stays behind will name another, so the note stands in for it.
        let new_id = |id: AuditId| match moved.get(&id) {
            _ if id.position() <= former.shared => id,
            moved => moved.copied().unwrap_or(note),
        };
        let mut next = Some(Renumbered::NOTHING);
        while let Some(done) = next {
            next = draft.write(|stored, _| stored.state.renumber(done, new_id))?;
        }
        Ok(())
    }

    /// Returns the new id of each record that it repeats, and the id of the restore's own note.
    fn record_again(
        &self,
        former: &Former,
        is_whole: bool,
        state: &State,
        ledger: &mut Appender,
    ) -> (HashMap<AuditId, AuditId>, AuditId) {
        let mut moved = HashMap::new();
        let known: HashSet<_> = former.backup_only.iter().map(identity).collect();
        for record @ (leaf, event) in &former.later {
            // A pending record holds the invocation that its admission will rest on, and so do its approvals.
            let task = event
                .instruction_id
                .and_then(|id| state.instructions.find(id));
            let is_counted = event.kind == EventKind::Approval && event.text("executor").is_none();
            let is_settled = (event.kind == EventKind::Pending || is_counted)
                && !task.is_some_and(|task| task.phase().is_pending());
            if !is_settled && !known.contains(&identity(record)) {
                let id = ledger.append(leaf.at(), event.clone(), leaf.is_private());
                moved.insert(leaf.id(), id);
            }
        }
        let event = Event::new(EventKind::Setting)
            .by(self.did())
            .with("what", RESTORED);
        // A later restore learns from these which backups' states this one includes.
        let event = event
            .with("era", former.era)
            .with("size", is_whole.then_some(former.size));
        let note = ledger.append(self.now(), event, self.config().private);
        (moved, note)
    }
}

/// Whether the old store's state includes the backup's: because its ledger goes on from the
/// backup's, or because an earlier restore carried over a state whose ledger did.
fn has_grown_from_backup(restoring: &Restoring, former: &Former) -> bool {
    let size = restoring.head.size();
    let carried_it = |(_, event): &(Leaf, Event)| {
        let number = |name: &str| event.detail.get(name)?.as_u64();
        event.kind == EventKind::Setting
            && event.text("what") == Some(RESTORED)
            && number("era") == Some(restoring.era)
            && number("size") >= Some(size)
    };
    former.shared == size || former.later.iter().any(carried_it)
}

/// What a record keeps when it is recorded again.
fn identity((leaf, event): &(Leaf, Event)) -> (Timestamp, Digest) {
    (leaf.at(), Digest::of(serde_json::json!(event).to_string()))
}
