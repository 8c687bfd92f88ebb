//! Writes and reads the facts of `detail` that have an effect, so that no caller spells their names.

use csb_envelope::json::{Object, Value};
use csb_envelope::{
    DelegationKind, DelegationRef, Did, Instruction, InstructionId, Level, Refusal, Scopes,
    Timestamp,
};
use serde::Deserialize;
use serde_json::json;

use crate::{Event, EventKind};

impl Event {
    /// Adds the instruction that the sender says it was carrying out.
    #[must_use]
    pub fn with_cause(self, cause: Option<InstructionId>) -> Self {
        self.with("caused_by", cause.map(|id| id.to_string()))
    }

    /// The instruction that the sender says it was carrying out.
    pub fn caused_by(&self) -> Option<InstructionId> {
        self.text("caused_by")?.parse().ok()
    }

    /// The issuer of `delegation` grants it to `holder`.
    pub fn granted(delegation: &DelegationRef, holder: &Did, scope: Scopes, level: Level) -> Self {
        let issuer = delegation.issuer();
        Self {
            chain: vec![issuer.clone(), holder.clone()],
            scope: Some(scope),
            level: Some(level),
            ..Self::new(EventKind::Granted).by(issuer).under(delegation)
        }
    }

    /// `instruction` is admitted under `delegation`.
    pub fn admitted(delegation: &DelegationRef, instruction: &Instruction) -> Self {
        Self::new(EventKind::Admitted)
            .under(delegation)
            .about(instruction)
    }

    /// `instruction` is refused under `delegation`. It is in the trail, and makes no entry.
    pub fn refused(delegation: &DelegationRef, instruction: &Instruction, why: &Refusal) -> Self {
        Self::new(EventKind::Refused)
            .under(delegation)
            .about(instruction)
            .with("code", why.code().as_str())
            .with("reason", why.reason())
    }

    /// `instruction` has been carried out under `delegation`, which stays active.
    pub fn completed(delegation: &DelegationRef, instruction: &Instruction) -> Self {
        Self::new(EventKind::Completed)
            .under(delegation)
            .about(instruction)
    }

    /// `instruction`, made under `delegation`, is one side of a conflict. Record one for each side.
    pub fn conflict(
        delegation: &DelegationRef,
        instruction: &Instruction,
        conflict_id: &str,
    ) -> Self {
        Self::new(EventKind::Conflict)
            .under(delegation)
            .about(instruction)
            .with("conflict_id", conflict_id)
    }

    /// `delegation` is revoked. Say who revoked it with [`by`](Self::by).
    pub fn revoked(delegation: &DelegationRef) -> Self {
        Self::new(EventKind::Revoked).under(delegation)
    }

    /// The time of `delegation` has run out.
    pub fn expired(delegation: &DelegationRef) -> Self {
        Self::new(EventKind::Expired).under(delegation)
    }

    /// `delegation` has served its purpose, or spent its uses. Its status becomes `completed`.
    pub fn used_up(delegation: &DelegationRef) -> Self {
        Self::new(EventKind::Completed).under(delegation)
    }

    /// The signed revocation `token` names `delegation`, and ended nothing: the grant was unknown or
    /// had ended, or the signer is no party to it. It changes no status, and makes no entry.
    pub fn ineffective_revocation(delegation: &DelegationRef, token: &str) -> Self {
        Self::new(EventKind::Revoked)
            .with_token(token)
            .with("delegation_id", delegation.id())
            .with("delegation_iss", delegation.issuer().as_str())
    }

    /// Says which delegation it belongs to. A [`Memory`](crate::Memory) adds that delegation's
    /// principals, scopes and level.
    #[must_use]
    pub fn under(mut self, delegation: &DelegationRef) -> Self {
        self.delegations = vec![delegation.clone()];
        self
    }

    /// Says which instruction it is about.
    #[must_use]
    pub fn about(mut self, instruction: &Instruction) -> Self {
        self.instruction = Some(instruction.clone());
        self
    }

    /// Says that this grant passes on `parent`, which its issuer holds. It ends when `parent` does.
    #[must_use]
    pub fn passing_on(mut self, parent: &DelegationRef) -> Self {
        self.delegations.insert(0, parent.clone());
        self.chain.insert(0, parent.issuer().clone());
        self
    }

    /// Says when this grant expires.
    #[must_use]
    pub fn expiring_at(self, time: Timestamp) -> Self {
        self.with("expires_at", time.as_millis())
    }

    /// Says how many instructions this grant admits. Whoever counts them records
    /// [`used_up`](Self::used_up).
    #[must_use]
    pub fn with_max_uses(self, uses: u64) -> Self {
        self.with("max_uses", uses)
    }

    /// Gives this grant's holder a name to display and to be found by, such as `若兰 🌸`.
    #[must_use]
    pub fn with_grantee(self, name: &str) -> Self {
        self.with("grantee", name)
    }

    /// Links this grant's entry to the delegation that it `supersedes` (§7.1.2). A link ends
    /// nothing, so record that one's revocation too.
    #[must_use]
    pub fn superseding(self, earlier: &DelegationRef) -> Self {
        self.with("supersedes", json!(earlier))
    }

    /// Links its entry to a memory of the recorder's own, which it `extends` (§7.1.2).
    #[must_use]
    pub fn extending(self, memory_id: &str) -> Self {
        self.with("extends", memory_id)
    }

    /// Adds a field of the recorder's own to its entry's [`custom`](crate::Metadata::custom).
    #[must_use]
    pub fn with_custom(self, name: &str, value: impl Into<Value>) -> Self {
        let mut custom = self.custom().cloned().unwrap_or_default();
        custom.insert(name.into(), value.into());
        self.with("custom", custom)
    }

    /// Says that this grant, which was [used up](Self::used_up), has got a use back. Its delegation
    /// goes on with the life that it had, so the record makes no entry.
    #[must_use]
    pub fn resuming(self) -> Self {
        self.with("resumed", true)
    }

    /// Says whether this pending instruction awaits approval.
    #[must_use]
    pub fn awaiting_approval(self, awaits: bool) -> Self {
        self.with("awaits_approval", awaits.then_some(true))
    }

    pub(crate) fn resumes(&self) -> bool {
        self.kind == EventKind::Granted && self.detail.get("resumed") == Some(&Value::Bool(true))
    }

    /// Whether this pending instruction awaits approval.
    pub fn awaits_approval(&self) -> bool {
        self.detail.get("awaits_approval") == Some(&Value::Bool(true))
    }

    /// Which way the answer of an [`Approval`](EventKind::Approval) goes.
    pub fn approves(&self) -> Option<bool> {
        self.detail.get("approve")?.as_bool()
    }

    /// Such a record says what the token names, and has no chain, since it need concern no grant.
    pub(crate) fn is_ineffective_revocation(&self) -> bool {
        self.kind == EventKind::Revoked
            && self.chain.is_empty()
            && !self.tokens.is_empty()
            && self.detail.contains_key("delegation_iss")
    }

    /// When its grant or its instruction expires. A refusal on arrival has no such time.
    pub fn expires_at(&self) -> Option<Timestamp> {
        let millis = self.detail.get("expires_at")?.as_u64()?;
        Some(Timestamp::from_millis(millis))
    }

    pub(crate) fn max_uses(&self) -> Option<u64> {
        self.detail.get("max_uses")?.as_u64()
    }

    /// The kind that a grant states, or else the one that its terms give.
    pub(crate) fn delegation_kind(&self) -> Option<DelegationKind> {
        let stated = self.text("kind").and_then(|kind| kind.parse().ok());
        stated.or_else(|| Some(DelegationKind::of(self.scope.as_ref()?, self.max_uses())))
    }

    pub(crate) fn superseded(&self) -> Option<DelegationRef> {
        DelegationRef::deserialize(self.detail.get("supersedes")?).ok()
    }

    pub(crate) fn extended(&self) -> Option<&str> {
        self.text("extends")
    }

    pub(crate) fn custom(&self) -> Option<&Object> {
        self.detail.get("custom")?.as_object()
    }
}
