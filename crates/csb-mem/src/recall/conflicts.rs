//! The seal on what a record says of a conflict's other sides.

use std::collections::BTreeSet;

use csb_envelope::json::Value;
use csb_envelope::{Code, Did};
use serde::Deserialize;

use crate::storage::{Field, Filter, View};
use crate::{Event, EventKind, Leaf, Recall};

/// The facts that describe every side.
const OF_EVERY_SIDE: [&str; 4] = ["log", "summary", "side", "flaw"];

/// What comes between an action and its arguments in a sentence that 0.1.0 stored.
const BEFORE_ARGS: &str = "\" with \"";

impl<V: View> Recall<V> {
    /// Whether the seals let the reader read every side of the private conflict with this id.
    ///
    /// An erased side cannot say who may read it, so nobody may.
    pub fn may_read_private_conflict(&self, id: &str) -> Result<bool, V::Error> {
        let terms = [
            (Field::Conflict, id),
            (Field::Kind, EventKind::Conflict.as_str()),
        ];
        let terms = terms.map(|(field, value)| Filter::term(true, field, value));
        let (mut found, mut expected) = (BTreeSet::new(), BTreeSet::new());
        for side in self.all(Filter::All(terms.into()))? {
            match self.view.load(side)? {
                Some((leaf, event, life)) if self.reader.may_read(&leaf, &event, &life) => {
                    found.insert(side.position());
                    expected.extend(neighbours(side.position(), &event));
                }
                _ => return Ok(false),
            }
        }
        Ok(!found.is_empty() && expected.is_subset(&found))
    }

    /// Removes from `event` what it tells of other sides, as far as the reader may not read them.
    pub(super) fn seal_other_sides(&self, leaf: &Leaf, event: &mut Event) -> Result<(), V::Error> {
        if leaf.is_private()
            && let Some(conflict) = event.text("conflict_id")
            && !self.may_read_private_conflict(conflict)?
        {
            event
                .detail
                .retain(|name, _| !OF_EVERY_SIDE.contains(&name.as_str()));
        }
        // The node is a party to every side.
        if self.reader.did() == self.reader.node() {
            return Ok(());
        }
        if event.text("code") == Some(Code::ConflictLost.as_str()) {
            cut_before_args(event.detail.get_mut("reason"));
        }
        cut_before_args(event.detail.get_mut("summary"));
        let log = event.detail.get_mut("log");
        if let Some(log) = log.and_then(|log| log.get_mut("conflict_log")) {
            cut_before_args(log.get_mut("resolution_detail"));
            if let Some(newcomer) = log.get_mut("newcomer") {
                self.withhold_args(newcomer);
            }
            let incumbents = log.get_mut("incumbents").and_then(Value::as_array_mut);
            for incumbent in incumbents.into_iter().flatten() {
                self.withhold_args(incumbent);
            }
        }
        Ok(())
    }

    /// `side` is one party of a conflict's log.
    fn withhold_args(&self, side: &mut Value) {
        let chain = side.get("principals");
        let chain = chain.and_then(|chain| Vec::<Did>::deserialize(chain).ok());
        if chain.is_some_and(|chain| self.reader.may_read_content(&chain)) {
            return;
        }
        let instruction = side.get_mut("instruction").and_then(Value::as_object_mut);
        if instruction.is_some_and(|instruction| instruction.remove("args").is_some())
            && let Some(side) = side.as_object_mut()
        {
            side.insert("args_withheld".into(), true.into());
        }
    }
}

fn cut_before_args(sentence: Option<&mut Value>) {
    if let Some(Value::String(text)) = sentence
        && let Some((start, _)) = text.split_once(BEFORE_ARGS)
    {
        *text = format!("{start}\" …");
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
