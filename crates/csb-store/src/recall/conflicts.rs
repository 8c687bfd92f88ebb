//! The seal on what a record says of a conflict's other sides.

use std::collections::BTreeSet;

use csb_mem::{AuditId, Event, EventKind};
use serde::Deserialize;

use crate::Recall;
use crate::error::Fallible;
use crate::views::Moment;
use crate::views::select::Selector;
use crate::views::term::Field;

/// The facts that describe every side.
const OF_EVERY_SIDE: [&str; 4] = ["log", "summary", "side", "flaw"];

impl Recall {
    /// Removes from `event` what it tells of other sides, unless the reader may read them all.
    pub(super) fn seal_other_sides(&self, moment: &Moment<'_>, event: &mut Event) -> Fallible<()> {
        if let Some(conflict) = event.text("conflict_id")
            && !self.may_read_every_side(moment, conflict)?
        {
            event
                .detail
                .retain(|name, _| !OF_EVERY_SIDE.contains(&name.as_str()));
        }
        Ok(())
    }

    /// An erased side can no longer say who may read it, so nobody may.
    fn may_read_every_side(&self, moment: &Moment<'_>, conflict: &str) -> Fallible<bool> {
        let terms = [
            (Field::Conflict, conflict),
            (Field::Kind, EventKind::Conflict.as_str()),
        ];
        let terms = terms.map(|(field, value)| Selector::term(true, field, value));
        let (mut found, mut expected) = (BTreeSet::new(), BTreeSet::new());
        for (block, bits) in Selector::All(terms.into()).collect(&moment.rows)? {
            for position in bits.positions(block) {
                match moment.load(AuditId::new(position))? {
                    Some((leaf, event, life)) if self.reader.may_read(&leaf, &event, &life) => {
                        found.insert(position);
                        expected.extend(neighbours(position, &event));
                    }
                    _ => return Ok(false),
                }
            }
        }
        Ok(expected.is_subset(&found))
    }
}

/// The sides' records stand together in the ledger, and each says that it is one of so many.
fn neighbours(position: u64, event: &Event) -> impl Iterator<Item = u64> {
    let side = event.detail.get("side");
    let side = side.and_then(|side| <(u64, u64)>::deserialize(side).ok());
    let (number, count) = side.unwrap_or((1, 1));
    let before = position.checked_sub(1).filter(|_| number > 1);
    let after = position.checked_add(1).filter(|_| number < count);
    before.into_iter().chain(after)
}
