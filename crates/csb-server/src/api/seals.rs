//! What the seals let a caller see of things that are not read from the ledger.
//!
//! Every Origin of the domain counts as the host, yet another's chain is closed to it.

use csb_envelope::Did;
use csb_mem::AuditId;
use csb_node::{Error, HostEvent, Node};

use super::Caller;

impl Caller {
    /// Whether it is the node's own principal, which is a party to every instruction.
    pub(crate) fn is_node(&self, node: &Node) -> bool {
        self.did == *node.did()
    }

    /// Whether it may see, and so act on, the instruction of `chain` whose verdict is `record`.
    /// With no record there is no known instruction, and so no Origin that stands in for its own.
    pub(super) fn may_see(&self, node: &Node, chain: &[Did], record: Option<AuditId>) -> bool {
        let is_known = record.is_some() || !chain.is_empty();
        self.is_node(node) || (is_known && node.view(&self.did).reader().may_read_content(chain))
    }

    pub(super) fn may_see_event(&self, node: &Node, event: &HostEvent) -> Result<bool, Error> {
        match (event.verdict(), event.design_flaw()) {
            _ if self.is_node(node) => Ok(true),
            (Some(verdict), _) => Ok(self.may_see(node, verdict.principals(), verdict.audit_id())),
            (None, Some(flaw)) if flaw.is_private() => node
                .view(&self.did)
                .may_read_private_conflict(flaw.conflict()),
            (None, flaw) => Ok(flaw.is_some()),
        }
    }
}
