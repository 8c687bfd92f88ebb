//! What the seals let a caller see of things that are not read from the ledger.
//!
//! Every Origin of the domain counts as the host, yet another's private chain is closed to it.

use csb_conflict::DesignFlaw;
use csb_envelope::Did;
use csb_mem::{AuditId, EventKind, Step};
use csb_node::{Error, HostEvent, Node};
use csb_store::Query;

use super::Caller;

impl Caller {
    /// Whether it is the node's own principal, which is a party to every instruction.
    pub(super) fn is_node(&self, node: &Node) -> bool {
        self.did == *node.did()
    }

    /// Whether it may see, and so act on, the instruction of `chain` whose verdict is `record`.
    pub(crate) fn may_see(
        &self,
        node: &Node,
        chain: &[Did],
        record: Option<AuditId>,
    ) -> Result<bool, Error> {
        if self.is_node(node) || chain.contains(&self.did) {
            return Ok(true);
        }
        match record.filter(|_| self.is_host) {
            Some(record) => Ok(node.recall(&self.did)?.step(record)?.is_some()),
            None => Ok(false),
        }
    }

    pub(super) fn may_see_event(&self, node: &Node, event: &HostEvent) -> Result<bool, Error> {
        match (event.verdict(), event.design_flaw()) {
            _ if self.is_node(node) => Ok(true),
            (Some(verdict), _) => self.may_see(node, verdict.principals(), verdict.audit_id()),
            (None, Some(flaw)) => Ok(!flaw.is_private() || self.may_see_every_side(node, flaw)?),
            (None, None) => Ok(false),
        }
    }

    /// A flaw names no chain. Its conflict is recorded along with it, and the ledger gives that
    /// record's summary only to a reader of every side.
    fn may_see_every_side(&self, node: &Node, flaw: &DesignFlaw) -> Result<bool, Error> {
        let query = Query::new()
            .kind(EventKind::Conflict)
            .since(flaw.filed_at())
            .until(flaw.filed_at())
            .limit(Query::MAX_LIMIT);
        let id = String::from(flaw.conflict());
        let is_whole = |Step { event, .. }: &Step| {
            event.text("conflict_id") == Some(&id) && event.text("summary").is_some()
        };
        let records = node.recall(&self.did)?.steps(&query)?.items;
        Ok(records.iter().any(is_whole))
    }
}
