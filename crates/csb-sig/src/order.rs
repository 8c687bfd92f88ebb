use std::fmt;
use std::sync::OnceLock;
use std::time::Duration;

use csb_envelope::json::Value;
use csb_envelope::{
    Authority, Carrier, CrossDomain, Did, Envelope, Instruction, InstructionId, Level, McpCall,
    Part, Refusal, SandboxLevel, Scopes, Timestamp,
};
use serde_json::json;

use crate::claims::{Claims, check_unexpired};
use crate::rules::Allowance;
use crate::secret_key::random_id;
use crate::{Chain, Grant, Identity, Invocation, Token};

/// An instruction that is yet to be signed.
///
/// By default it goes as an A2A 1.0 `SendMessage`, and stays live for 600 s. If a grant's rule needs
/// approval it has a day, or across domains the hour that §5.4.3 allows.
#[derive(Clone, Debug)]
pub struct Order {
    executor: Did,
    scopes: Scopes,
    level: Level,
    parts: Vec<Part>,
    call: Option<McpCall>,
    instruction: Option<Instruction>,
    lifetime: Option<Duration>,
    jti: Option<String>,
    caused_by: Option<InstructionId>,
    task_id: Option<String>,
    context_id: Option<String>,
    carrier: Carrier,
    sandbox: Option<SandboxLevel>,
    documents: Vec<String>,
}

/// What an order's signature covers. A call's arguments can be megabytes, so its request is written only once.
enum Unsigned<'a> {
    Call(&'a McpCall),
    Message(Box<Envelope>),
}

impl Order {
    /// An order to `executor`, within `scopes` and at `level`.
    pub fn new(executor: &Did, scopes: Scopes, level: Level) -> Self {
        Self {
            executor: executor.clone(),
            scopes,
            level,
            parts: Vec::new(),
            call: None,
            instruction: None,
            lifetime: None,
            jti: None,
            caused_by: None,
            task_id: None,
            context_id: None,
            carrier: Carrier::default(),
            sandbox: None,
            documents: Vec::new(),
        }
    }

    /// An order to make `call`, at `execute` and within the call's own scope.
    pub fn for_call(executor: &Did, call: &McpCall) -> Self {
        Self {
            call: Some(call.clone()),
            instruction: Some(call.instruction().clone()),
            carrier: Carrier::Mcp,
            ..Self::new(executor, call.scope().clone().into(), Level::Execute)
        }
    }

    /// Asks for `scopes`, in place of those that it had.
    #[must_use]
    pub fn with_scopes(mut self, scopes: Scopes) -> Self {
        self.scopes = scopes;
        self
    }

    /// Adds a text part.
    #[must_use]
    pub fn with_text(self, text: impl Into<String>) -> Self {
        self.with_part(Part::text(text))
    }

    /// Adds a part.
    #[must_use]
    pub fn with_part(mut self, part: Part) -> Self {
        self.parts.push(part);
        self
    }

    /// Says what is asked in a form that constraints and conflict rules can check.
    #[must_use]
    pub fn with_instruction(mut self, instruction: Instruction) -> Self {
        self.instruction = Some(instruction);
        self
    }

    /// Sets how long the instruction stays live. The executor cuts it to the chain's end.
    #[must_use]
    pub fn with_lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }

    /// Sets the instruction's id. To retry without running twice, pass the first [`Message::jti`].
    #[must_use]
    pub fn with_jti(mut self, jti: impl Into<String>) -> Self {
        self.jti = Some(jti.into());
        self
    }

    /// Says which instruction the sender is carrying out. Verdicts, timelines and evidence show it,
    /// and it gives no authority.
    #[must_use]
    pub fn caused_by(mut self, instruction: InstructionId) -> Self {
        self.caused_by = Some(instruction);
        self
    }

    /// Binds the instruction to an existing task.
    #[must_use]
    pub fn with_task_id(mut self, id: impl Into<String>) -> Self {
        self.task_id = Some(id.into());
        self
    }

    /// Binds the instruction to an existing context.
    #[must_use]
    pub fn with_context_id(mut self, id: impl Into<String>) -> Self {
        self.context_id = Some(id.into());
        self
    }

    /// Chooses the form of the request.
    #[must_use]
    pub fn with_carrier(mut self, carrier: Carrier) -> Self {
        self.carrier = carrier;
        self
    }

    /// Asks an executor in another domain for a sandbox no looser than `level`.
    #[must_use]
    pub fn with_sandbox(mut self, level: SandboxLevel) -> Self {
        self.sandbox = Some(level);
        self
    }

    /// Sends along endorsed documents and key announcements, in the order to import them.
    #[must_use]
    pub fn with_documents(
        mut self,
        documents: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.documents.extend(documents.into_iter().map(Into::into));
        self
    }

    /// Who is to carry it out.
    pub fn executor(&self) -> &Did {
        &self.executor
    }

    /// The scopes and the level that it asks for.
    pub fn reach(&self) -> (&Scopes, Level) {
        (&self.scopes, self.level)
    }

    /// What it asks for, if it says so in a form that can be checked.
    pub fn instruction(&self) -> Option<&Instruction> {
        self.instruction.as_ref()
    }

    /// A dry run with no keys or state: checks the audience, expiry, scopes, level and constraints of
    /// `chain`, and says what its rules would ask.
    pub fn check_under(&self, chain: &Chain, now: Timestamp) -> Result<Allowance, Refusal> {
        chain.each(|grant| {
            grant.check_audience(&self.executor)?;
            check_unexpired(grant.expires_at(), now)
        })?;
        chain.check_reach(&self.scopes, self.level)?;
        chain.allow(self.instruction.as_ref(), &self.executor)
    }

    /// Whether other arguments could take its instruction past the scopes, level and rules of `chain`.
    pub fn may_pass_under(&self, chain: &Chain) -> bool {
        let may_allow = |grant: &Grant| {
            self.instruction()
                .is_none_or(|it| grant.constraints().may_allow(it))
        };
        chain.check_reach(&self.scopes, self.level).is_ok() && chain.grants().iter().all(may_allow)
    }

    /// How long it would stay live, if `chain` gave it `allowance`.
    pub fn lifetime_under(&self, chain: &Chain, allowance: &Allowance) -> Duration {
        let domain = self.executor.domain();
        let is_local =
            |grant: &Grant| grant.grantor().is_in(&domain) && grant.holder().is_in(&domain);
        self.lifetime
            .unwrap_or(Duration::from_secs(match allowance.quorums() {
                [] => 600,
                _ if chain.grants().iter().all(is_local) => 24 * 3600,
                _ => 3600,
            }))
    }

    /// Signs the order under `chain`, with a fresh nonce. It must arrive within 5 s.
    ///
    /// An order that the chain does not cover is refused here, as the executor would refuse it.
    pub fn sign(
        &self,
        sender: &Identity,
        chain: &Chain,
        now: Timestamp,
    ) -> Result<Message, Refusal> {
        chain.check_holder(sender.did())?;
        let allowance = self.check_under(chain, now)?;
        self.sign_lasting(self.lifetime_under(chain, &allowance), sender, chain, now)
    }

    /// Like [`sign`](Self::sign), even for an order that the chain does not cover, so that the executor
    /// records its refusal.
    pub fn sign_unchecked(
        &self,
        sender: &Identity,
        chain: &Chain,
        now: Timestamp,
    ) -> Result<Message, Refusal> {
        chain.check_holder(sender.did())?;
        let by_rules =
            || self.lifetime_under(chain, &self.check_under(chain, now).unwrap_or_default());
        self.sign_lasting(self.lifetime.unwrap_or_else(by_rules), sender, chain, now)
    }

    fn sign_lasting(
        &self,
        lifetime: Duration,
        sender: &Identity,
        chain: &Chain,
        now: Timestamp,
    ) -> Result<Message, Refusal> {
        let (id, call) = (random_id()?, self.call_to_sign()?);
        let unsigned = match call {
            Some(call) => Unsigned::Call(call),
            None => Unsigned::Message(self.message(&id)?.into()),
        };
        let (kind, msg_hash) = match &unsigned {
            Unsigned::Call(call) => (Invocation::MCP_KIND, call.digest()),
            Unsigned::Message(message) => (Invocation::KIND, Part::digest(message.parts())?),
        };

        let jti = self.jti.clone().map_or_else(random_id, Ok)?;
        let audience = [(&self.executor).into()];
        let parties = (sender.did(), sender.did());
        let mut claims = Claims::write(
            parties,
            &audience,
            (&self.scopes, self.level),
            (now, now + lifetime),
        )?;
        let own: [(&str, Option<Value>); 9] = [
            ("caused_by", self.caused_by.map(|id| id.to_string().into())),
            ("csb_use", Some(kind.into())),
            ("jti", Some(jti.as_str().into())),
            ("msg_hash", Some(msg_hash.to_string().into())),
            ("delegation_id", chain.last().map(|grant| grant.id().into())),
            (
                "delegation_iss",
                chain.last().map(|grant| grant.issuer().into()),
            ),
            (
                "instruction",
                (self.instruction.as_ref())
                    .filter(|_| call.is_none())
                    .map(|instruction| json!(instruction)),
            ),
            ("task_id", self.task_id.as_deref().map(Into::into)),
            ("context_id", self.context_id.as_deref().map(Into::into)),
        ];
        claims.extend(
            own.into_iter()
                .filter_map(|(name, value)| Some((name.into(), value?))),
        );
        let token = Token::sign(sender, claims)?;

        let grants = chain.grants().iter().map(|grant| grant.as_str());
        let authority = Authority::signed(grants, token.as_str()).with_documents(&self.documents);
        let source = sender.did().domain();
        let block = (!self.executor.is_in(&source) || self.sandbox.is_some()).then(|| {
            let block = CrossDomain::new(&source, &self.executor.domain());
            self.sandbox
                .into_iter()
                .fold(block, CrossDomain::with_sandbox_level)
        });
        let envelope = match unsigned {
            Unsigned::Call(call) => {
                Envelope::of_call(call, &id, Some((&authority, block.as_ref())))?
            }
            Unsigned::Message(message) => message.with_authority(&authority, block.as_ref())?,
        };
        Ok(Message {
            id: InstructionId::new(sender.did(), &jti),
            invocation: Invocation::read(&envelope)?,
            text: OnceLock::new(),
            envelope,
        })
    }

    /// The MCP call, unless the order has since been made to say more than that.
    fn call_to_sign(&self) -> Result<Option<&McpCall>, Refusal> {
        let is_only = |call: &McpCall| {
            self.carrier == Carrier::Mcp
                && self.parts.is_empty()
                && self.task_id.as_ref().or(self.context_id.as_ref()).is_none()
                && self.instruction() == Some(call.instruction())
        };
        match &self.call {
            Some(call) if !is_only(call) => Err(Refusal::malformed(
                "an order for an MCP call takes no other part, instruction, task or carrier",
                "Put all that it asks into the call.",
            )),
            call => Ok(call.as_ref()),
        }
    }

    fn message(&self, id: &str) -> Result<Envelope, Refusal> {
        let mut envelope = Envelope::new(self.carrier, id, &self.parts)?;
        if let Some(id) = &self.task_id {
            envelope = envelope.with_task_id(id)?;
        }
        if let Some(id) = &self.context_id {
            envelope = envelope.with_context_id(id)?;
        }
        Ok(envelope)
    }
}

/// A signed request, ready to send. It displays as JSON, and gives its bytes through `AsRef`.
#[derive(Clone, Debug)]
pub struct Message {
    id: InstructionId,
    invocation: std::sync::Arc<Invocation>,
    envelope: Envelope,
    /// Written when it is first read. A guard in the same process needs none.
    text: OnceLock<String>,
}

impl Message {
    /// The instruction's id, which the executor's verdict repeats.
    pub fn id(&self) -> InstructionId {
        self.id
    }

    /// The `jti` to keep for a retry.
    pub fn jti(&self) -> &str {
        self.invocation.jti()
    }

    /// The invocation that it carries.
    pub fn invocation(&self) -> &Invocation {
        &self.invocation
    }

    /// The request, for moving its message or authority into an A2A client's own types.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    fn text(&self) -> &str {
        self.text.get_or_init(|| self.envelope.to_string())
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        self.text().as_bytes()
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}
