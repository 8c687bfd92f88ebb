//! Granting, delegating, instructing and revoking.

mod limits;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use csb::Grant;
use csb::{
    Audience, Carrier, Chain, Delegation, DelegationRef, DelegationStatus, Instruction, Level,
    Node, Order, Part, Refusal, SandboxLevel, Scopes, Terms,
};
use csb_envelope::{Quoted, json, typed};
use serde_json::{Value, json};

use self::limits::Limits;
use crate::context::{Context, principal, require};
use crate::input;
use crate::output::{joined, table};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Grant authority, as an Origin; prints the chain to give to the holder
    Grant(TermsArgs),
    /// Pass on part of a grant that this home holds; prints the longer chain
    Delegate {
        /// The chain that this home holds
        #[arg(long, value_name = "FILE")]
        chain: PathBuf,
        #[command(flatten)]
        terms: TermsArgs,
    },
    /// Sign an instruction; prints the request, which must arrive within 5 s
    Instruct(OrderArgs),
    /// End a grant and all below it; prints the statement for executors to import
    Revoke {
        /// The grant's id, as `csb list` shows it
        #[arg(required_unless_present = "chain")]
        id: Option<String>,
        /// Who issued it, if this home has not seen the grant
        #[arg(long, value_name = "PRINCIPAL", requires = "id")]
        issuer: Option<String>,
        /// Revoke it although this home has no record of it, as after restoring an older backup
        #[arg(long, requires = "issuer")]
        unseen: bool,
        /// Revoke the last grant of this chain
        #[arg(long, value_name = "FILE", conflicts_with = "id")]
        chain: Option<PathBuf>,
    },
    /// List the grants that this home has issued or seen
    List,
}

#[derive(Args)]
pub(crate) struct Reach {
    /// A scope, such as docs, 'repo/*' or '*'; repeat it, or separate several with commas
    #[arg(long, required = true)]
    scope: Vec<String>,
    /// inform, request, execute or override [default: execute, or the chain's level if lower]
    #[arg(long, value_parser = Level::from_typed)]
    level: Option<Level>,
}

#[derive(Args)]
pub(crate) struct TermsArgs {
    /// Who is to hold it: a DID or an alias
    holder: String,
    #[command(flatten)]
    reach: Reach,
    /// How long it lasts, such as 30m, 24h or 7d [default: 24h, or until its parent ends]
    #[arg(long = "for", value_name = "DURATION", value_parser = input::duration)]
    lifetime: Option<Duration>,
    /// An executor or domain where it counts (repeatable) [default: the Origin's domain, or its parent's audience]
    #[arg(long, value_name = "AUDIENCE")]
    at: Vec<String>,
    /// Let the holder pass it on
    #[arg(long)]
    can_delegate: bool,
    /// Admit only this many instructions, at the one executor named by --at
    #[arg(long, value_name = "N", requires = "at")]
    max_uses: Option<u64>,
    /// Seal memories of it as private
    #[arg(long)]
    private: bool,
    /// A display name for the holder
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    limits: Limits,
    /// Its delegation_id, which this home must not have used before [default: a random one]
    #[arg(long)]
    id: Option<String>,
    /// Replace the grant with this id: it is revoked here, and at each executor that sees the new one
    #[arg(long, value_name = "ID")]
    supersedes: Option<String>,
    /// Who issued the superseded grant, if its id alone does not tell
    #[arg(long, value_name = "PRINCIPAL", requires = "supersedes")]
    issuer: Option<String>,
}

#[derive(Args)]
pub(crate) struct OrderArgs {
    /// Who is to carry it out: a DID or an alias
    executor: String,
    /// The message's text; `-` reads it from standard input
    text: String,
    /// The chain that this home holds; an Origin needs none
    #[arg(long, value_name = "FILE")]
    chain: Option<PathBuf>,
    #[command(flatten)]
    reach: Reach,
    /// What is acted on, for rules and conflicts
    #[arg(long, requires = "action")]
    resource: Option<String>,
    /// What is done to it, such as update or stop
    #[arg(long, requires = "resource")]
    action: Option<String>,
    /// The action's arguments, such as '{"order":"ord-7","amount":120}'; rules take a number only without quotes
    #[arg(long, value_name = "JSON", requires = "action")]
    args: Option<String>,
    /// The action cannot be undone
    #[arg(long, requires = "action")]
    irreversible: bool,
    /// Add a data part
    #[arg(long, value_name = "JSON")]
    data: Option<String>,
    /// How long the instruction stays live [default: 10m; if a grant's rule needs approval 24h, or 1h across domains]
    #[arg(long = "for", value_name = "DURATION", value_parser = input::duration)]
    lifetime: Option<Duration>,
    /// The sender's own name for the instruction; give the same one again to retry without running twice
    #[arg(long)]
    jti: Option<String>,
    /// Bind it to an existing A2A task
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Bind it to an existing A2A context
    #[arg(long, value_name = "ID")]
    context: Option<String>,
    /// a2a-1.0, a2a-1.0-stream, a2a-0.3, a2a-0.3-stream, tasks-send or bare
    #[arg(long, default_value_t, value_parser = Carrier::from_typed)]
    carrier: Carrier,
    /// Ask another domain for a sandbox no looser than isolated, restricted or full
    #[arg(long, value_name = "LEVEL", value_parser = SandboxLevel::from_typed)]
    sandbox: Option<SandboxLevel>,
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Grant(terms) => terms.issue(&Chain::new(), context),
            Self::Delegate { chain, terms } => {
                require(
                    !(input::is_stdin(&chain) && terms.limits.reads_stdin()),
                    "--policy and --chain cannot both come from standard input",
                    "Give one of them as a file.",
                )?;
                terms.issue(&input::chain(Some(&chain))?, context)
            }
            Self::Instruct(order) => order.send(context),
            Self::Revoke {
                id,
                issuer,
                unseen,
                chain,
            } => {
                let chain = input::chain(chain.as_deref())?;
                let node = context.node()?;
                let token = match id {
                    Some(id) => {
                        let delegation = delegation(&node, &id, issuer.as_deref(), context)?;
                        match unseen {
                            true => node.revoke_unseen(&delegation)?,
                            false => node.revoke_by_id(&delegation)?,
                        }
                    }
                    None => node.revoke(&chain)?,
                };
                let reach = context.hand_on(&node);
                context.issue(&token, format_args!("revoked here; {reach}"))
            }
            Self::List => {
                let node = context.node()?;
                list(&node.view(node.did()).delegations()?, context)
            }
        }
    }
}

impl Reach {
    fn under(&self, chain: &Chain) -> Result<(Scopes, Level), Refusal> {
        let default = chain
            .last()
            .map_or(Level::Execute, Grant::level)
            .min(Level::Execute);
        let held = chain
            .last()
            .map_or(&[][..], |grant| grant.scopes().as_slice());
        let scopes =
            typed::scopes(&self.scope, held).map_err(|refusal| refusal.within("--scope"))?;
        Ok((scopes, self.level.unwrap_or(default)))
    }
}

impl TermsArgs {
    fn issue(self, parent: &Chain, context: &Context) -> Result<()> {
        let node = context.node()?;
        let (scopes, level) = self.reach.under(parent)?;
        let constraints = self.limits.read(&node)?;
        let named = |name: &String| {
            (name.parse::<Audience>()).or_else(|_| principal(&node, name).map(Audience::from))
        };
        let audience: Vec<_> = self.at.iter().map(named).collect::<Result<_>>()?;
        let inherited = parent.last().filter(|_| audience.is_empty());
        limits::check_counted(&constraints, inherited.map_or(&audience, Grant::audience))?;
        let mut terms = Terms::new(&principal(&node, &self.holder)?, scopes, level)
            .with_constraints(constraints);
        terms = audience.into_iter().fold(terms, Terms::with_audience);
        terms = self.lifetime.into_iter().fold(terms, Terms::with_lifetime);
        terms = self.max_uses.into_iter().fold(terms, Terms::with_max_uses);
        terms = self.name.into_iter().fold(terms, Terms::with_grantee);
        terms = if self.can_delegate {
            terms.can_delegate()
        } else {
            terms
        };
        terms = if self.private { terms.private() } else { terms };
        terms = self.id.into_iter().fold(terms, Terms::with_id);
        let old = (self.supersedes.as_deref())
            .map(|id| delegation(&node, id, self.issuer.as_deref(), context))
            .transpose()?;
        terms = old.iter().cloned().fold(terms, Terms::superseding);

        let chain = node.delegate(parent, terms).map_err(limits::explain_size)?;
        let grant = chain.last();
        if let Some(grant) = grant {
            let (id, holder) = (grant.id(), grant.holder());
            context.advise(format_args!(
                "{id}: {holder} may {} {} until {}",
                grant.level(),
                grant.scopes(),
                grant.expires_at()
            ));
            warn_of_early_end(&node, grant, context)?;
        }
        if let Some(old) = &old {
            let reach = context.hand_on(&node).or_by_hand("that holds at an executor once it has imported this chain, or seen an instruction under it");
            let effect = match old.issuer() == node.did() {
                true => "is revoked here",
                false => "ends if this home holds it or issued a grant above it",
            };
            context.advise(format_args!("{old} {effect}; {reach}"));
        }
        let value = json!({
            "delegation_id": grant.map(Grant::id), "expires_at": grant.map(Grant::expires_at),
            "supersedes": old, "grants": chain,
        });
        context.show(&value, &chain)
    }
}

/// A grant ends with the key that signed it, whatever its own expiry says (§6.4.2).
fn warn_of_early_end(node: &Node, grant: &Grant, context: &Context) -> Result<()> {
    let directory = node.directory()?;
    let own = directory.principal(node.did()).into_iter();
    let live = own
        .flat_map(|own| own.keys())
        .filter(|key| key.state(node.now(), directory.policy()).is_live());
    let end = live.map(|key| key.ends_at()).max();
    if let Some(end) = end.filter(|end| *end < grant.expires_at()) {
        context.warn(format_args!(
            "it ends sooner, with this home's key, at {end}; issue it again after `csb key rotate`"
        ));
    }
    Ok(())
}

impl OrderArgs {
    fn send(self, context: &Context) -> Result<()> {
        let (node, chain, order) = self.read(context)?;
        let message = node.instruct(&chain, order)?;
        context.show(message.envelope(), &message)
    }

    pub(crate) fn read(self, context: &Context) -> Result<(Node, Chain, Order)> {
        require(
            self.text != "-" || !self.chain.as_deref().is_some_and(input::is_stdin),
            "the text and --chain cannot both come from standard input",
            "Give the chain as a file.",
        )?;
        let chain = input::chain(self.chain.as_deref())?;
        let text = match self.text.as_str() {
            "-" => input::decode(&input::bytes("-".as_ref())?)?,
            _ => self.text,
        };
        let node = context.node()?;
        let (scopes, level) = self.reach.under(&chain)?;
        let mut order = Order::new(&principal(&node, &self.executor)?, scopes, level)
            .with_text(text)
            .with_carrier(self.carrier);
        order = self.lifetime.into_iter().fold(order, Order::with_lifetime);
        if let Some(data) = &self.data {
            order = order.with_part(Part::data(object("--data", data)?));
        }
        if self.resource.is_some() {
            let args = self
                .args
                .as_deref()
                .map(|text| object("--args", text))
                .transpose()?;
            let claim = json!({"resource": self.resource, "action": self.action, "args": args, "irreversible": self.irreversible});
            order = order.with_instruction(Instruction::from_json(&claim)?);
        }
        order = self.jti.into_iter().fold(order, Order::with_jti);
        order = self.task.into_iter().fold(order, Order::with_task_id);
        order = self.context.into_iter().fold(order, Order::with_context_id);
        order = self.sandbox.into_iter().fold(order, Order::with_sandbox);
        Ok((node, chain, order))
    }
}

fn object(flag: &str, text: &str) -> Result<json::Object, Refusal> {
    json::parse_trusted_object(text.as_bytes()).map_err(|refusal| refusal.within(flag))
}

/// The grant called `id`. An unknown id needs its issuer, so that a typing slip cannot pass for done.
pub(crate) fn delegation(
    node: &Node,
    id: &str,
    issuer: Option<&str>,
    context: &Context,
) -> Result<DelegationRef> {
    let (id, known) = (id.trim(), node.delegations()?);
    let mut named = known
        .iter()
        .map(Delegation::reference)
        .filter(|known| known.id() == id);
    if let Some(issuer) = issuer {
        let given = DelegationRef::new(principal(node, issuer)?, id);
        if named.all(|known| known != given) {
            context.warn(format_args!(
                "this home has not seen the grant {given}; check its id and issuer"
            ));
        }
        return Ok(given);
    }
    let reason = match named.next() {
        Some(first) if named.all(|other| other == first) => return Ok(first),
        Some(_) => format!("several issuers have a grant called {}", Quoted::new(id)),
        None => format!("no grant called {} is known here", Quoted::new(id)),
    };
    Err(Refusal::malformed(
        reason,
        "Give a grant's id, as `csb list` shows it, or name its issuer with --issuer.",
    )
    .into())
}

fn list(known: &[Delegation], context: &Context) -> Result<()> {
    let value = |known: &Delegation| {
        let grant = known.grant();
        json!({
            "delegation_id": grant.id(), "issuer": known.reference().issuer(), "holder": grant.holder(),
            "chain": known.principals(), "scope": grant.scopes(), "level": grant.level(), "kind": grant.kind(),
            "status": known.status(), "blocked": known.is_blocked(), "issued_at": grant.issued_at(), "ends_at": known.ends_at(),
        })
    };
    let row = |known: &Delegation| {
        let grant = known.grant();
        [
            grant.id().into(),
            match known.status() {
                DelegationStatus::Active if known.is_blocked() => "blocked".into(),
                status => status.as_str().into(),
            },
            joined(
                known
                    .principals()
                    .iter()
                    .map(|did| did.as_str().trim_start_matches("did:csb:")),
                " > ",
            ),
            grant.level().to_string(),
            joined(grant.scopes(), ", "),
            known.ends_at().to_string(),
        ]
    };
    let text = table(
        ["ID", "STATUS", "CHAIN", "LEVEL", "SCOPE", "ENDS"],
        known.iter().map(row),
        "no grants",
    );
    context.show(&known.iter().map(value).collect::<Vec<Value>>(), text)
}
