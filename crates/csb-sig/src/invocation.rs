use std::sync::{Arc, OnceLock};

use csb_envelope::json::{Flat, Raw};
use csb_envelope::{
    Authority, Carrier, Code, Did, Digest, Envelope, Instruction, InstructionId, Level, McpCall,
    Part, Quoted, Refusal, Scopes, Timestamp,
};

use crate::claims::{Claims, check_in_seconds};
use crate::rules::Allowance;
use crate::token::{Jws, check_density, check_kind};
use crate::{Chain, Directory, Grant, GrantCache, KeyRef, Link, Token};

/// The token that a holder signs for each send, with the grants and content that came with it.
///
/// Reading one checks only its shape. [`authenticate`](Self::authenticate) and
/// [`SignedInvocation::verify`] take it to a [`VerifiedInvocation`].
#[derive(Debug)]
pub struct Invocation {
    jws: Jws,
    pub(crate) claims: Claims,
    pub(crate) delegation_id: Option<Box<str>>,
    delegation_issuer: Option<Box<str>>,
    jti: Box<str>,
    caused_by: Option<InstructionId>,
    msg_hash: Option<Digest>,
    instruction: Option<Instruction>,
    call: Option<McpCall>,
    chain: Chain,
    parts: Arc<[Part]>,
    /// The hash of `parts`. It is taken only once the sender is known, since it can be slow.
    parts_hash: OnceLock<Result<Digest, Refusal>>,
    /// The first way in which the rest of the message differs from what the token signs.
    alteration: Option<String>,
    /// The claim for an id that the message has and the token lacks.
    missing_id_claim: Option<&'static str>,
}

impl Invocation {
    /// The `csb_use` of an invocation in an A2A message.
    pub const KIND: &str = "invocation";
    /// The `csb_use` of an invocation in an MCP call. Neither carrier takes the other's.
    pub const MCP_KIND: &str = "mcp_invocation";

    /// Whether `token` says that it is an invocation, in either carrier.
    pub fn is_kind_of(token: &Token) -> bool {
        matches!(token.kind(), Some(Self::KIND | Self::MCP_KIND))
    }

    fn kind_in(envelope: &Envelope) -> &'static str {
        envelope.call().map_or(Self::KIND, |_| Self::MCP_KIND)
    }

    /// Reads the tokens in `envelope`. With no invocation there, the refusal is `unsigned`.
    pub fn read(envelope: &Envelope) -> Result<Arc<Self>, Refusal> {
        Self::read_with(envelope, str::parse)
    }

    /// Like [`read`](Self::read), taking from `cache` the grants that it has. That saves parsing
    /// them and checking their signatures again, and skips no other check.
    pub fn read_cached(envelope: &Envelope, cache: &GrantCache) -> Result<Arc<Self>, Refusal> {
        Self::read_with(envelope, |text| cache.read(text))
    }

    fn read_with(
        envelope: &Envelope,
        read_grant: impl Fn(&str) -> Result<Grant, Refusal>,
    ) -> Result<Arc<Self>, Refusal> {
        let unsigned = |reason| {
            Refusal::new(
                Code::Unsigned,
                reason,
                "Treat it as an ordinary message. To give it authority, send it with a signed invocation and its grants.",
            )
        };
        let signed = envelope
            .authority()
            .and_then(|authority| Some((authority, authority.token()?)));
        let (authority, token) =
            signed.ok_or_else(|| unsigned("the message has no signed invocation"))?;
        check_density(authority)?;
        let in_invocation = |refusal: Refusal| refusal.within("invocation");
        let read = Jws::read(token, |jws, members| {
            if members.find("csb_use").is_none() {
                return Err(unsigned(
                    "the token is a plain §6.2 token, which binds no message",
                ));
            }
            let chain = Chain::read_each(authority.grants(), read_grant)?;
            chain.each(|grant| check_in_seconds(grant.expires_at()))?;
            Self::from_claims(jws, members, chain, envelope, authority).map_err(in_invocation)
        });
        read.map_err(in_invocation)?.map(Arc::new)
    }

    fn from_claims(
        jws: Jws,
        members: &Flat<'_>,
        chain: Chain,
        envelope: &Envelope,
        authority: &Authority,
    ) -> Result<Self, Refusal> {
        check_kind(members, Some(Self::kind_in(envelope)))?;
        let claims = Claims::read(members)?;
        let msg_hash = members.required("msg_hash", Raw::text)?.parse().ok();
        let differs = |claim, carried: Option<&str>| {
            Ok::<_, Refusal>(
                members
                    .optional(claim, Raw::text)?
                    .is_some_and(|signed| signed != carried.unwrap_or_default()),
            )
        };
        let differences = [
            ("task id is", differs("task_id", envelope.task_id())?),
            (
                "context id is",
                differs("context_id", envelope.context_id())?,
            ),
            (
                "plain `scope` is",
                authority
                    .scopes()
                    .is_some_and(|plain| !plain.same_set(&claims.scopes)),
            ),
            (
                "plain `level` is",
                authority.level().is_some_and(|plain| plain != claims.level),
            ),
        ];
        let alteration = differences.into_iter().find(|(_, differs)| *differs);
        let ids = [
            ("task_id", envelope.task_id()),
            ("context_id", envelope.context_id()),
        ];
        let is_missing = |claim| members.find(claim).is_none_or(Raw::is_null);
        Ok(Self {
            missing_id_claim: (ids.into_iter())
                .find_map(|(claim, id)| id.and(Some(claim)).filter(|claim| is_missing(claim))),
            delegation_id: match chain.last() {
                Some(_) => Some(members.required("delegation_id", Raw::name)?.into()),
                None => (members.optional("delegation_id", Raw::text)?)
                    .filter(|id| !id.is_empty())
                    .map(Into::into),
            },
            delegation_issuer: (members.optional("delegation_iss", Raw::name)?).map(Into::into),
            jti: members.required("jti", Raw::name)?.into(),
            caused_by: members.optional("caused_by", Raw::parsed)?,
            msg_hash,
            instruction: read_instruction(members, envelope.call())?,
            call: envelope.call().cloned(),
            alteration: alteration
                .map(|(what, _)| format!("the message's {what} not what the invocation signs")),
            parts: envelope.shared_parts(),
            parts_hash: OnceLock::new(),
            chain,
            claims,
            jws,
        })
    }

    /// The first way in which the message differs from what the token signs.
    fn alteration(&self) -> Result<Option<&str>, Refusal> {
        let hash = self.parts_hash.get_or_init(|| Part::digest(&self.parts));
        if self.msg_hash != Some(hash.clone()?) {
            return Ok(Some(
                "the message's parts are not what the invocation signs",
            ));
        }
        Ok(self.alteration.as_deref())
    }

    /// Checks that it signs the task and the context that its message names. They decide what the
    /// words mean, as when "yes" answers another task's question.
    pub fn check_signs_ids(&self) -> Result<(), Refusal> {
        self.missing_id_claim.map_or(Ok(()), |claim| {
            Err(Refusal::new(
                Code::MessageAltered,
                format!("the message has a `{claim}` that the invocation does not sign"),
                format!("Sign again with the claim `{claim}`."),
            ))
        })
    }

    /// The key and signature steps. For a worker, they include those of its grants.
    pub fn authenticate(
        self: &Arc<Self>,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<SignedInvocation, Refusal> {
        let worker =
            (self.chain.last()).filter(|last| *last.holder().as_str() == *self.claims.issuer);
        let key = match worker.and_then(|last| Some((last.holder(), last.worker_key()?))) {
            Some((worker, key)) => {
                // Anyone can write a `cnf`, so a worker is a stranger until its grants have verified.
                let mut parent = None;
                self.chain.each(|grant| {
                    Link::verify(grant, directory, now)?.check_follows(parent.replace(grant))
                })?;
                self.jws
                    .check_signature(key)
                    .map(|()| KeyRef::bound(worker, key))
            }
            None => directory.authenticate(&self.claims.issuer, &self.jws, now),
        };
        Ok(SignedInvocation {
            key: key.map_err(|refusal| refusal.within("invocation"))?,
            invocation: self.clone(),
        })
    }

    /// The compact text.
    pub fn as_str(&self) -> &str {
        &self.jws.text
    }

    /// The hash of the compact text, by which an [`Approval`](crate::Approval) names it.
    pub fn digest(&self) -> Digest {
        self.jws.digest()
    }

    /// A request with all that it signs and the grants that came with it, and nothing else.
    pub fn to_envelope(&self) -> Result<Envelope, Refusal> {
        let carrier = self.call().map_or(Carrier::default(), |_| Carrier::Mcp);
        let mut envelope = Envelope::new(carrier, "pending", &self.parts)?;
        if let Some(id) = &self.signed_id("task_id") {
            envelope = envelope.with_task_id(id)?;
        }
        if let Some(id) = &self.signed_id("context_id") {
            envelope = envelope.with_context_id(id)?;
        }
        let grants = self.chain.grants().iter().map(Grant::as_str);
        envelope.with_authority(&Authority::signed(grants, self.as_str()), None)
    }

    /// The claim `task_id` or `context_id`. Few callers need them, so they are read again.
    pub(crate) fn signed_id(&self, claim: &str) -> Option<String> {
        let token: Token = self.as_str().parse().ok()?;
        let id = token.claims().get(claim)?.as_str()?;
        (!id.is_empty()).then(|| id.into())
    }

    pub(crate) fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// The grants that came with it.
    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    /// The `delegation_id` of the grant that it is made under.
    pub fn delegation_id(&self) -> Option<&str> {
        // With no grant to check it against, it must not be recorded as one's.
        self.chain.last().and(self.delegation_id.as_deref())
    }

    /// Whether it was signed under a grant, even if none came with it.
    pub fn needs_grants(&self) -> bool {
        self.delegation_id.is_some()
    }

    /// The issuer of that grant, as a DID or an alias, if the sender signed it.
    pub fn delegation_issuer(&self) -> Option<&str> {
        self.delegation_issuer.as_deref()
    }

    /// The sender's id for the instruction, which it keeps across retries.
    pub fn jti(&self) -> &str {
        &self.jti
    }

    /// The instruction that its sender says it was carrying out. That gives no authority.
    pub fn caused_by(&self) -> Option<InstructionId> {
        self.caused_by
    }

    /// The nonce, which is new for each send.
    pub fn nonce(&self) -> &str {
        &self.claims.nonce
    }

    /// The requested scopes.
    pub fn scopes(&self) -> &Scopes {
        &self.claims.scopes
    }

    /// The requested level.
    pub fn level(&self) -> Level {
        self.claims.level
    }

    /// What it asks for, if it says so in a form that can be checked.
    pub fn instruction(&self) -> Option<&Instruction> {
        self.instruction.as_ref()
    }

    /// The [`instruction`](Self::instruction) for a record that no rule has decided: that of an MCP call has no arguments.
    pub fn instruction_to_record(&self) -> Option<Instruction> {
        self.instruction()
            .map(|it| Allowance::default().instruction_to_record(it))
    }

    /// The MCP call that it signs, if it came in one.
    pub fn call(&self) -> Option<&McpCall> {
        self.call.as_ref()
    }

    /// Checks that an MCP call has no params which the rules of `allowance` have passed over.
    pub fn check_call_under(&self, allowance: &Allowance) -> Result<(), Refusal> {
        let is_checked = allowance.withholds_text() || allowance.has_plain_conditions();
        let call = self.call().filter(|_| is_checked);
        call.map_or(Ok(()), McpCall::check_has_only_instruction)
    }

    /// The hash of the message that it signs.
    pub fn msg_hash(&self) -> Option<Digest> {
        self.msg_hash
    }

    /// When it was signed.
    pub fn issued_at(&self) -> Timestamp {
        self.claims.dated.issued_at
    }

    /// When it asks to stop being live.
    pub fn expires_at(&self) -> Timestamp {
        self.claims.expires_at
    }
}

fn read_instruction(
    claims: &Flat<'_>,
    call: Option<&McpCall>,
) -> Result<Option<Instruction>, Refusal> {
    match call {
        None => claims.optional("instruction", Instruction::from_raw),
        Some(call) if claims.find("instruction").is_none() => Ok(Some(call.instruction().clone())),
        Some(_) => Err(Refusal::malformed(
            "it has an `instruction` claim, and that of an MCP call comes from the call itself",
            "Leave the claim out.",
        )),
    }
}

/// An invocation whose signature holds. It may still be stale, or meant for someone else.
#[derive(Clone, Debug)]
pub struct SignedInvocation {
    invocation: Arc<Invocation>,
    key: KeyRef,
}

impl SignedInvocation {
    /// Who signed it.
    pub fn sender(&self) -> &Did {
        self.key.owner()
    }

    /// Whose quotas it counts against: the sender's or, for a worker, those of its parent.
    pub fn account(&self) -> &Did {
        match self.invocation.chain.grants() {
            [.., parent, _] if self.key.is_bound() => parent.holder(),
            [only] if self.key.is_bound() => only.grantor(),
            _ => self.sender(),
        }
    }

    /// The audience, time and message hash steps.
    pub fn verify(
        &self,
        directory: &Directory,
        executor: &Did,
        now: Timestamp,
    ) -> Result<VerifiedInvocation, Refusal> {
        let claims = &self.invocation.claims;
        let is_executor =
            |name: &str| name == executor.as_str() || name.parse::<Did>().as_ref() == Ok(executor);
        if !matches!(&claims.audience[..], [only] if is_executor(only)) {
            return Err(Refusal::new(
                Code::WrongAudience,
                format!(
                    "the invocation is for {}, not for {executor} alone",
                    Quoted::new(&claims.audience.join(", "))
                ),
                "Set `aud` to exactly the executor's DID.",
            ));
        }
        claims
            .check_fresh(now, directory.policy().clock_tolerance)
            .map_err(|refusal| refusal.within("invocation"))?;
        match self.invocation.alteration()? {
            Some(reason) => Err(Refusal::new(
                Code::MessageAltered,
                reason,
                "Sign the message as it is sent: `msg_hash` covers the JCS form of its parts.",
            )),
            None => Ok(VerifiedInvocation {
                signed: self.clone(),
                executor: executor.clone(),
                instruction_alone: None,
            }),
        }
    }
}

/// A fresh invocation, signed for this executor and for this very message.
#[derive(Clone, Debug)]
pub struct VerifiedInvocation {
    signed: SignedInvocation,
    executor: Did,
    /// What stands in for the message's parts under rules. It is built when it is first read.
    instruction_alone: Option<OnceLock<Arc<[Part]>>>,
}

impl VerifiedInvocation {
    /// Who signed it.
    pub fn sender(&self) -> &Did {
        self.signed.sender()
    }

    /// Whose quotas and nonces it counts against: see [`SignedInvocation::account`].
    pub fn account(&self) -> &Did {
        self.signed.account()
    }

    /// The executor that it was verified for.
    pub fn executor(&self) -> &Did {
        &self.executor
    }

    /// The key that signed it.
    pub fn key(&self) -> &KeyRef {
        &self.signed.key
    }

    /// The instruction's id.
    pub fn id(&self) -> InstructionId {
        InstructionId::new(self.sender(), self.claims().jti())
    }

    /// What it says.
    pub fn claims(&self) -> &Invocation {
        &self.signed.invocation
    }

    /// The content that it signs. In an [`Authorized`](crate::Authorized) under rules that do not say
    /// `text`, that is the [instruction alone](Instruction::to_part).
    pub fn parts(&self) -> &Arc<[Part]> {
        let build = || {
            self.claims()
                .instruction()
                .map(Instruction::to_part)
                .into_iter()
                .collect()
        };
        match &self.instruction_alone {
            Some(parts) => parts.get_or_init(build),
            None => &self.claims().parts,
        }
    }

    pub(crate) fn withholding_text(&self, withholds: bool) -> Self {
        Self {
            instruction_alone: withholds.then(OnceLock::new),
            ..self.clone()
        }
    }
}
