//! An open instruction on which an Origin is asked to rule, and how the Origin checks it.

use csb_envelope::json::{self, Members};
use csb_envelope::{Code, Did, Instruction, InstructionId, Level, Refusal, Scopes, Timestamp};
use csb_mem::{AuditId, Reader};
use csb_sig::{Chain, Directory, Grant, Invocation, Statement, Token};
use serde::{Deserialize, Serialize};

use super::chain::{self, SignedChain};
use crate::engine::state::State;
use crate::engine::state::contents::KeptText;
use crate::engine::state::task::Task;

/// An open instruction, in its executor's words. [`verify`](Self::verify) it before showing it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Claimant {
    /// The instruction.
    pub id: InstructionId,
    /// Every principal, Origin first and sender last.
    pub principals: Vec<Did>,
    /// The scopes that it asks for, in its sender's names.
    pub scopes: Scopes,
    /// The level that it asks for.
    pub level: Level,
    /// What it asks for.
    pub instruction: Option<Instruction>,
    /// Whether it is another Origin's, so that its arguments, text and tokens are left out.
    pub is_withheld: bool,
    /// Whether it waits. If not, it is in force.
    pub is_pending: bool,
    /// When it stops counting.
    pub expires_at: Timestamp,
    /// Its text, if the executor keeps that. No signature covers this copy.
    pub text: Option<KeptText>,
    /// The sender's signed invocation.
    pub invocation: Option<String>,
    /// The grants that it rests on.
    pub chain: SignedChain,
    /// The record of its arrival.
    pub record: AuditId,
}

impl State {
    /// `task` as `reader` may see it, without its invocation, which only the ledger has.
    pub(super) fn claimant(&self, task: &Task, reader: &Reader, now: Timestamp) -> Claimant {
        let may_read = reader.may_read_content(task.principals());
        let links = self.grants.links_to(task.grant()).unwrap_or_default();
        let chain: Chain = links.iter().map(|link| link.grant().clone()).collect();
        let text = self.contents.texts.get(task.id).filter(|_| may_read);
        let instruction = task.instruction.as_ref().map(|it| match may_read {
            true => it.clone(),
            false => it.without_args(),
        });
        Claimant {
            id: task.id,
            principals: task.principals().into(),
            scopes: task.scopes.clone(),
            level: task.level,
            instruction,
            is_withheld: !may_read,
            is_pending: task.phase().is_pending(),
            expires_at: task.expires_at,
            text: text.map(|(_, text)| text),
            invocation: None,
            chain: match may_read {
                true => SignedChain::new(&chain, self.directory(), now),
                false => SignedChain::default(),
            },
            record: task.known_by.first().copied().unwrap_or(task.audit_id),
        }
    }
}

impl Claimant {
    /// Checks by the reader's own keys that the sender signed just this for `executor`, under this chain.
    ///
    /// The code is `unknown_key` if that cannot be told: a key is missing or has ended, or the content is
    /// withheld or abridged. Any other code means that the executor has misdescribed it.
    pub fn verify(
        &self,
        executor: &Did,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let cannot_tell = |reason: &str| Refusal::new(Code::UnknownKey, reason, "");
        let Some(invocation) = &self.invocation else {
            return Err(cannot_tell("its signed invocation is not shown"));
        };
        let (token, directory) = (
            invocation.parse()?,
            directory.with_documents(&self.chain.documents, now),
        );
        let checked = self.check(&token, executor, &directory, now);
        match checked.map_err(|why| (why.code(), why)) {
            Err((Code::KeyExpired | Code::KeyRevoked, why)) => Err(cannot_tell(why.reason())),
            Err((_, why)) => Err(why),
            Ok(()) if token.kind() == Some(Invocation::MCP_KIND) => {
                Err(cannot_tell("an MCP call is signed only by its hash"))
            }
            Ok(()) => Ok(()),
        }
    }

    /// The claims are compared first, since that needs no key.
    fn check(
        &self,
        token: &Token,
        executor: &Did,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let (chain, members) = (self.chain.read()?, Members::of(token.claims()));
        let altered = || {
            let reason = format!("{} is not as its sender signed it", self.id);
            Refusal::new(
                Code::MessageAltered,
                reason,
                "Tell the executor's operator.",
            )
        };
        let sender = self.principals.last().ok_or_else(altered)?;
        let signed = members.optional("instruction", Instruction::from_evidence)?;
        let is_as_signed = Invocation::is_kind_of(token)
            && self.id == InstructionId::new(sender, members.required("jti", json::name)?)
            && self.level == members.required("level", json::parsed)?
            && (self.scopes).same_set(&members.required("scope", json::scopes)?)
            && (token.kind() == Some(Invocation::MCP_KIND)
                || json::canonical(&self.instruction) == json::canonical(&signed));
        let is_under_chain = match chain.last() {
            Some(last) => {
                chain.principals() == self.principals
                    && members.required("delegation_id", json::name)? == last.id()
                    && last.scopes().first_uncovered(&self.scopes).is_none()
                    && self.level <= last.level()
            }
            None => sender.is_origin() && self.principals.len() == 1,
        };
        if !is_as_signed || !is_under_chain {
            return Err(altered());
        }

        chain::verify(&chain, directory, now).map_err(|(_, why)| why)?;
        if let Some(key) = chain.last().and_then(Grant::worker_key) {
            return token.check_signature(key);
        }
        let kind = token.kind().unwrap_or_default();
        let signed = Statement::verify_any_date(token, kind, directory, now)?;
        match signed.addressed_to(executor)?.issuer() == sender {
            true => Ok(()),
            false => Err(altered()),
        }
    }
}
