//! The home, the agent and the grant that `csb mcp wrap` makes for itself.
//!
//! The home is both the Origin and the executor, so that approving, revoking and reading the ledger
//! need no second one. Each policy has an agent, whose own home is in the folder `mcp`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use csb::{Builder, Chain, Constraints, Grant, Node};
use csb_envelope::Digest;
use csb_server::mcp::{LocalGrant, Proxy};
use serde_json::json;

use super::reach::Protected;
use super::server::ServerArgs;
use crate::context::{Context, tell};
use crate::executors::shell_word;
use crate::voice::Voice;
use crate::{input, passphrase};

/// The Origin of a home that `wrap` has made. No other machine knows its key, so `wrap` may rotate that.
const OWN_ORIGIN: &str = "did:csb:local:origin:me";

const AGENTS: &str = "mcp";
const CHAIN: &str = "grant.jwt";
/// Names an agent's policy file, so that no other wrapped server may reach that either.
const POLICY_PATH: &str = "policy-path";

const RENEWAL_PERIOD: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub(crate) struct PolicyArgs {
    /// The rules, budgets and approvals, in TOML or JSON
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// The agent that calls under this policy; give one to keep its budgets if the file moves [default: from the file's path]
    #[arg(long, value_name = "NAME", value_parser = agent_name)]
    name: Option<String>,
}

/// A policy's homes. No other process sets this home up while it lasts.
struct Homes {
    origin: Node,
    agent: Node,
    grant: LocalGrant,
    _lock: Option<File>,
}

impl PolicyArgs {
    pub(super) fn wrap(&self, server: &ServerArgs, context: &Context) -> Result<(Node, Proxy)> {
        let (home, target) = (std::path::absolute(context.home()?)?, server.target()?);
        let rules = self.read(&home)?;
        let protected = Protected::new(policies_in(&home).chain([self.path()?, home.clone()]));
        protected
            .check_policy(&rules, &server.command)
            .map_err(|it| it.within(input::name(&self.policy)))?;

        // A host has no terminal to spare, so nothing here asks for a passphrase.
        let Homes {
            origin,
            agent,
            grant,
            _lock,
        } = self.open(&home, Node::builder())?;
        let csb = format!("csb --home {}", shell_word(&home.to_string_lossy()));
        let sign_now = format!(
            "{csb} mcp grant --policy {}{}",
            shell_word(&self.path()?.to_string_lossy()),
            self.name
                .as_ref()
                .map_or(String::new(), |it| format!(" --name {it}"))
        );
        let chain = grant.with_rules(&rules).with_context(|| {
            format!("the policy's grant must be signed in your own terminal, by `{sign_now}`")
        })?;
        renew(&grant, &sign_now);
        match origin.wallet().basis(&chain) {
            Ok(_) => context.advise(format_args!(
                "csb: guarding under the grant {}; see `{csb} audit log`",
                id_of(&chain)
            )),
            Err(ended) => tell(format_args!(
                "csb: each call will be refused, until you run `{sign_now}`: {ended}"
            )),
        }
        if rules
            .as_json()
            .get("rules")
            .and_then(|it| it.as_array())
            .into_iter()
            .flatten()
            .any(|it| it.get("approval").is_some())
            && !origin.has_passphrase()?
        {
            context.advise(format_args!("csb: a model with a shell could approve its own calls; prevent that with `{csb} key lock`"));
        }
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(RENEWAL_PERIOD);
                let _lock = lock(&home);
                renew(&grant, &sign_now);
            }
        });

        let proxy = Proxy::guarding(origin.clone(), target)
            .with_signer(agent.mcp_signer(origin.did(), &chain))
            .with_check(move |call| protected.check_call(call))
            .with_approval_command(move |id| format!("{csb} approve {id}"));
        Ok((origin, proxy))
    }

    pub(super) fn grant_again(&self, context: &Context) -> Result<()> {
        let home = std::path::absolute(context.home()?)?;
        let rules = self.read(&home)?;
        let homes = self.open(
            &home,
            Node::builder().with_passphrase(passphrase::on_demand()),
        )?;
        // The person is about to sign them, and a shell tool may have edited the file.
        let voice = Voice::of(&homes.origin)?;
        context.advise(
            rules
                .counted_at(homes.origin.did())?
                .describe(
                    voice.language,
                    &homes.origin.directory()?.aliases().collect(),
                )
                .join("\n"),
        );
        let chain = homes.grant.grant_again(&rules)?;
        let id = id_of(&chain);
        context.show(
            &json!({"delegation_id": id, "agent": homes.agent.did()}),
            format_args!("signed the grant {id}; have the host start the server again"),
        )
    }

    fn path(&self) -> Result<PathBuf> {
        if input::is_stdin(&self.policy) {
            bail!("standard input is the client's; give --policy a file");
        }
        Ok(std::path::absolute(&self.policy)?)
    }

    /// It makes no home, so that a policy which is refused leaves no key behind.
    fn read(&self, home: &Path) -> Result<Constraints> {
        let file = input::bulk(
            &self.path()?,
            csb::MAX_POLICY_BYTES,
            "Check that it is the right file.",
        )?;
        let node = if is_home(home) {
            Node::open(home)
        } else {
            Node::in_memory(OWN_ORIGIN)
        };
        Ok(csb::read_policy(file, &*node?.directory()?)
            .map_err(|it| it.within(input::name(&self.policy)))?)
    }

    fn open(&self, home: &Path, builder: Builder) -> Result<Homes> {
        let lock = lock(home);
        let origin = open_or_create(builder, home, OWN_ORIGIN)?;
        if !origin.did().is_origin() {
            bail!(
                "{} is the home of {}, which cannot grant; give --home an Origin's home, or a new folder",
                home.display(),
                origin.did()
            );
        }
        let (path, name) = (self.path()?, self.agent()?);
        let folder = home.join(AGENTS).join(&name);
        let agent = open_or_create(
            Node::builder(),
            &folder,
            &format!("{}:agent:{name}", origin.did().domain()),
        )?;
        fs::write(folder.join(POLICY_PATH), path.to_string_lossy().as_bytes())?;

        let mut grant = LocalGrant::new(origin.clone(), agent.clone(), folder.join(CHAIN));
        if origin.did().as_str() == OWN_ORIGIN {
            grant = grant.rotating_origin();
        }
        Ok(Homes {
            origin,
            agent,
            grant,
            _lock: lock,
        })
    }

    /// By default, the file's name and a hash of its place.
    fn agent(&self) -> Result<String> {
        if let Some(name) = &self.name {
            return Ok(name.clone());
        }
        // The file may be a link that each edit points elsewhere.
        let path = self.path()?;
        let path = path
            .parent()
            .unwrap_or(&path)
            .canonicalize()?
            .join(path.file_name().unwrap_or_default());
        let stem = path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        let stem = String::from_iter(stem.chars().filter(char::is_ascii_alphanumeric).take(24));
        let mark = Digest::of(path.as_os_str().as_encoded_bytes()).prefix();
        Ok(format!(
            "{}-{:08x}",
            if stem.is_empty() { "policy" } else { &stem },
            u32::from_be_bytes(mark)
        ))
    }
}

fn agent_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim().to_ascii_lowercase();
    let is_plain = (1..=40).contains(&name.len())
        && name
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    is_plain
        .then_some(name)
        .ok_or("give up to 40 ASCII letters, digits, `-` and `_`")
}

/// A host starts its servers together. Windows cannot lock a folder, and there the loser's first start fails.
fn lock(home: &Path) -> Option<File> {
    fs::create_dir_all(home).ok()?;
    File::open(home).ok().filter(|folder| folder.lock().is_ok())
}

fn is_home(folder: &Path) -> bool {
    folder.join("did").exists()
}

fn open_or_create(builder: Builder, home: &Path, did: &str) -> Result<Node, csb::Error> {
    if is_home(home) {
        builder.open(home)
    } else {
        builder.create(home, did)
    }
}

fn policies_in(home: &Path) -> impl Iterator<Item = PathBuf> {
    let agents = fs::read_dir(home.join(AGENTS))
        .into_iter()
        .flatten()
        .flatten();
    let paths = agents.filter_map(|agent| fs::read_to_string(agent.path().join(POLICY_PATH)).ok());
    paths.map(PathBuf::from).filter(|path| path.exists())
}

fn renew(grant: &LocalGrant, sign_now: &str) {
    if let Err(error) = grant.renew_if_due() {
        tell(format_args!(
            "csb: the grant ends soon, or has ended, and could not be renewed: {error} Run `{sign_now}`."
        ));
    }
}

fn id_of(chain: &Chain) -> &str {
    chain.last().map_or("", Grant::id)
}
