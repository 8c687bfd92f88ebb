use csb_envelope::json::Value;
use serde::Deserialize;

use crate::{AuditId, Error, Event, EventKind, Record};

/// The records whose payloads retention has erased.
///
/// The list is itself a record, so a missing payload that no erasure lists is tampering.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Erasure {
    /// First and last positions, ascending and apart.
    runs: Vec<(u64, u64)>,
}

impl Erasure {
    /// The erasure that `record` holds, if it holds one.
    pub fn of(record: &Record) -> Result<Option<Self>, Error> {
        let id = record.leaf().id();
        if !record.leaf().is_erasure() {
            return Ok(None);
        }
        let is_sound = |runs: &Vec<(u64, u64)>| {
            let after = |floor, &(first, last): &(u64, u64)| {
                (floor < first && first <= last).then_some(last)
            };
            runs.iter()
                .try_fold(0, after)
                .is_some_and(|last| last < id.position())
        };
        let event = record.event()?;
        let runs =
            event.and_then(|event| Deserialize::deserialize(event.detail.get("records")?).ok());
        match runs.filter(is_sound) {
            Some(runs) => Ok(Some(Self { runs })),
            None => Err(Error::damaged(
                id,
                "was edited: it no longer lists what it erased",
            )),
        }
    }

    /// The event that records it.
    pub fn to_event(&self) -> Event {
        let runs: Value = self
            .runs
            .iter()
            .map(|&(first, last)| vec![first, last])
            .collect();
        Event::new(EventKind::Erased).with("records", runs)
    }

    /// The erased records, in order.
    pub fn ids(&self) -> impl Iterator<Item = AuditId> {
        self.runs
            .iter()
            .flat_map(|&(first, last)| first..=last)
            .map(AuditId::new)
    }

    /// Whether it lists `id`.
    pub fn contains(&self, id: AuditId) -> bool {
        let index = self.runs.partition_point(|&(_, last)| last < id.position());
        self.runs
            .get(index)
            .is_some_and(|&(first, _)| first <= id.position())
    }
}

impl FromIterator<AuditId> for Erasure {
    fn from_iter<I: IntoIterator<Item = AuditId>>(ids: I) -> Self {
        let mut positions: Vec<u64> = ids.into_iter().map(AuditId::position).collect();
        positions.sort_unstable();
        let runs = positions.chunk_by(|a, b| b - a <= 1);
        Self {
            runs: runs
                .filter_map(|run| Some((*run.first()?, *run.last()?)))
                .collect(),
        }
    }
}
