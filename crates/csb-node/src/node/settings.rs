//! What the operator sets by a call: blocks, legacy mode, and the clock.

use csb_envelope::{LocalEntry, Timestamp};
use csb_mem::{AuditId, EventKind};
use serde_json::json;

use crate::engine::Engine;
use crate::engine::state::settings::Block;
use crate::error::Error;
use crate::node::Node;

impl Node {
    /// Refuses `block` from now on, and stops its open instructions. Unlike a revocation, it is
    /// local and can be lifted.
    pub fn block(&self, block: Block) -> Result<(), Error> {
        self.write(|engine| {
            engine.note(EventKind::Setting, "blocked", |event| {
                event.with("block", json!(block))
            });
            engine.change_settings(|settings| _ = settings.blocks.insert(block));
            Ok(())
        })
    }

    /// Lifts a block. Returns false if there was none. What it stopped stays stopped.
    pub fn unblock(&self, block: &Block) -> Result<bool, Error> {
        self.write_widening(|engine| {
            let was_blocked = engine.state.settings().blocks.contains(block);
            if was_blocked {
                engine.note(EventKind::Setting, "unblocked", |event| {
                    event.with("block", json!(block))
                });
                engine.change_settings(|settings| _ = settings.blocks.remove(block));
            }
            Ok(was_blocked)
        })
    }

    /// The blocks in force.
    pub fn blocks(&self) -> Result<Vec<Block>, Error> {
        self.read(|state| state.settings().blocks.iter().cloned().collect())
    }

    /// Turns legacy mode on or off for `peer`, named as in the trust list. It is off by default.
    ///
    /// Its messages are then unsigned, and nothing stops them being altered or replayed.
    pub fn danger_allow_legacy(&self, peer: &str, allow: bool) -> Result<(), Error> {
        let request = |engine: &mut Engine<'_>| {
            engine.change_settings(|settings| match allow {
                true => _ = settings.legacy_peers.insert(peer.into()),
                false => _ = settings.legacy_peers.remove(peer),
            });
            engine.note(EventKind::Setting, "legacy_mode", |event| {
                event.with("peer", peer).with("allow", allow)
            });
            Ok(())
        };
        match allow {
            true => self.write_widening(request),
            false => self.write(request),
        }
    }

    /// The peers for which legacy mode is on.
    pub fn legacy_peers(&self) -> Result<Vec<String>, Error> {
        self.read(|state| state.settings().legacy_peers.iter().cloned().collect())
    }

    /// The entries that have been [imported](Self::import) from v0.8 trust lists and certificates.
    pub fn local_entries(&self) -> Result<Vec<LocalEntry>, Error> {
        self.read(|state| state.settings().local_entries.clone())
    }

    /// Removes the local entries whose id or grantee is `name`, and returns how many there were.
    pub fn remove_local_entries(&self, name: &str) -> Result<usize, Error> {
        self.write(|engine| {
            let before = engine.state.settings().local_entries.len();
            engine.change_settings(|settings| {
                settings
                    .local_entries
                    .retain(|entry| entry.id() != Some(name) && entry.grantee() != name)
            });
            let removed = before - engine.state.settings().local_entries.len();
            if removed > 0 {
                engine.note(EventKind::Setting, "local_entries_removed", |event| {
                    event.with("name", name)
                });
            }
            Ok(removed)
        })
    }

    /// Tells the node that its clock is right, and that any later time which it has seen was wrong.
    ///
    /// A node whose clock goes back keeps refusing what had expired, and every token dated before
    /// the nonces that it has forgotten. After a clock ran ahead for more than five minutes, that
    /// can shut honest senders out. This lets them in again, under new grants: one that expired by
    /// the wrong clock stays expired, and so do revocations and blocks.
    ///
    /// Check the clock first: if it is behind, this revives keys and trust that really have ended.
    pub fn reset_clock(&self) -> Result<(), Error> {
        let last_true = self.last_record_before_the_future()?;
        self.write_widening(|engine| {
            engine.reset_clock(last_true);
            Ok(())
        })
    }

    /// The date of the record just before the latest run of records that are dated ahead, if any.
    fn last_record_before_the_future(&self) -> Result<Option<Timestamp>, Error> {
        let now = self.now() + self.config().tokens.clock_tolerance;
        if self.read(|state| state.latest(now))? == now {
            return Ok(None);
        }
        let mut has_met_future = false;
        for position in (1..=self.ledger().head()?.size()).rev() {
            let record = match self.ledger().record(AuditId::new(position)) {
                Err(csb_store::Error::Dropped { .. }) => break,
                record => record?,
            };
            match record.map(|record| record.leaf().at()) {
                Some(at) if now < at => has_met_future = true,
                Some(at) if has_met_future => return Ok(Some(at)),
                _ => {}
            }
        }
        Ok(None)
    }
}
