//! What the host hears after a verdict was returned.

use csb_envelope::InstructionId;

use crate::engine::host_event::HostEvent;
use crate::engine::state::task::Task;
use crate::error::Error;
use crate::node::Node;

/// The most events that one call gives.
const MAX_EVENTS: usize = 1000;

impl Node {
    /// The oldest 1,000 events that the host has not acknowledged, in order.
    pub fn events(&self) -> Result<Vec<HostEvent>, Error> {
        Ok(self.events_after(None, MAX_EVENTS)?.0)
    }

    /// Up to `limit` unacknowledged events after the one with the id `after`, and the id to go on
    /// from if more follow. A page has 1,000 at most.
    pub fn events_after(
        &self,
        after: Option<u64>,
        limit: usize,
    ) -> Result<(Vec<HostEvent>, Option<u64>), Error> {
        self.catch_up()?;
        self.read(|state| {
            let mut stored = state.host_events.after(after.unwrap_or(0)).peekable();
            let page = stored.by_ref().take(limit.clamp(1, MAX_EVENTS));
            let page: Vec<_> = page.map(|stored| HostEvent::of(&stored)).collect();
            let next = stored.peek().and(page.last()).map(HostEvent::id);
            (page, next)
        })
    }

    /// Says that the host has acted on an event. Returns false if it was not waiting.
    pub fn ack_event(&self, event_id: u64) -> Result<bool, Error> {
        self.write(|engine| Ok(engine.state.host_events.remove(event_id)))
    }

    /// Says that the host has followed an instruction to its end by [`recheck`](Self::recheck), and
    /// so has acted on its events.
    ///
    /// They stay listed for whoever else reads them, unless their sender's
    /// [quota](crate::Quotas::host_events) is half full. They are then acknowledged.
    pub fn release_events(&self, instruction: InstructionId) -> Result<(), Error> {
        let quota = self.config().quotas.host_events;
        let crowding = self.read(|state| {
            let events = &state.host_events;
            let is_crowded = |task: &Task| events.count(task.sender()) * 2 >= quota;
            (events.about(instruction))
                .filter(|event| event.task.as_ref().is_some_and(is_crowded))
                .map(|event| event.id)
                .collect::<Vec<_>>()
        })?;
        (crowding.into_iter()).try_for_each(|id| self.ack_event(id).map(drop))
    }
}
