//! The grant under which one machine signs and guards its own calls.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use csb_envelope::{Code, Did, Level, Refusal, Scopes};
use csb_node::{Error, Node};
use csb_sig::{Chain, Constraints, Grant, KeyRecord, Renewal, Terms};

const DAY: u64 = 24 * 3600;
const LIFETIME: Duration = Duration::from_secs(90 * DAY);

/// A key or a grant is replaced once it has less than this left.
const MARGIN: Duration = Duration::from_secs(30 * DAY);

/// An Origin's grant to an agent on the same machine, for calls that the Origin's own node guards. This is
/// what `csb mcp wrap` keeps.
///
/// The grant keeps its name through restarts, renewals and changes of its rules. So none of those
/// refills a budget, or undoes a revocation. Two processes must not change one at the same time.
#[derive(Clone, Debug)]
pub struct LocalGrant {
    origin: Node,
    agent: Node,
    file: PathBuf,
    rotates_origin: bool,
}

impl LocalGrant {
    /// The grant whose chain is, or is to be, in `file`.
    pub fn new(origin: Node, agent: Node, file: impl Into<PathBuf>) -> Self {
        Self {
            origin,
            agent,
            file: file.into(),
            rotates_origin: false,
        }
    }

    /// Also rotates the Origin's key before it ends. That suits only an Origin whose key no other machine has pinned.
    #[must_use]
    pub fn rotating_origin(mut self) -> Self {
        self.rotates_origin = true;
        self
    }

    /// The chain that has `rules`, which is signed now if there is none. One that is revoked stays so.
    pub fn with_rules(&self, rules: &Constraints) -> Result<Chain, Error> {
        let rules = rules.counted_at(self.origin.did())?;
        self.exchange_keys()?;
        match self.read()? {
            Some(chain) if chain.last().map(Grant::constraints) == Some(&rules) => Ok(chain),
            Some(chain) => match self
                .rotate_if_due()
                .and_then(|()| self.renew(&chain, &rules))
            {
                Err(error) if is_revoked(&error) => Ok(chain),
                outcome => outcome,
            },
            None => {
                self.rotate_if_due()?;
                let name = self
                    .agent
                    .did()
                    .as_str()
                    .rsplit(':')
                    .next()
                    .unwrap_or_default();
                self.keep(
                    self.origin
                        .grant(self.terms(rules)?.with_id(format!("mcp-{name}")))?,
                )
            }
        }
    }

    /// Rotates the keys and renews the grant, if they near their end. Call it at each start, and then hourly.
    pub fn renew_if_due(&self) -> Result<(), Error> {
        self.rotate_if_due()?;
        let key = latest_key(&self.origin, self.origin.did())?;
        let is_due = |grant: &&Grant| {
            grant.expires_at() < self.origin.now() + MARGIN
                || key.as_ref().is_some_and(|key| key.kid() != grant.kid())
        };
        let chain = self.read()?.unwrap_or_default();
        chain.last().filter(is_due).map_or(Ok(()), |grant| {
            self.renew(&chain, grant.constraints()).map(drop)
        })
    }

    /// Signs the grant with `rules` now. If it has been revoked or lost, this makes a new one, with full budgets.
    pub fn grant_again(&self, rules: &Constraints) -> Result<Chain, Error> {
        let rules = rules.counted_at(self.origin.did())?;
        self.exchange_keys()?;
        self.rotate_if_due()?;
        match self.read()?.map(|chain| self.renew(&chain, &rules)) {
            Some(Ok(chain)) => Ok(chain),
            Some(Err(error)) if !is_revoked(&error) => Err(error),
            _ => self.keep(self.origin.grant(self.terms(rules)?)?),
        }
    }

    fn terms(&self, rules: Constraints) -> Result<Terms, Refusal> {
        let scopes = Scopes::new(["tools/*", "resources", "prompts/*"])?;
        let terms =
            Terms::new(self.agent.did(), scopes, Level::Execute).with_audience(self.origin.did());
        Ok(terms.with_lifetime(LIFETIME).with_constraints(rules))
    }

    /// The earlier rules stay valid, but only this machine's signer holds them, and it uses the new.
    fn renew(&self, chain: &Chain, rules: &Constraints) -> Result<Chain, Error> {
        let renewal = Renewal::new()
            .with_lifetime(LIFETIME)
            .danger_with_constraints(rules.clone());
        self.keep(self.origin.wallet().renew(chain, renewal)?)
    }

    /// A key that has been revoked is left as it is, since somebody meant to stop its owner.
    fn rotate_if_due(&self) -> Result<(), Error> {
        for node in [&self.agent]
            .into_iter()
            .chain(self.rotates_origin.then_some(&self.origin))
        {
            let key = latest_key(&self.origin, node.did())?;
            if key.is_some_and(|key| {
                key.revoked_at().is_none() && key.ends_at() < node.now() + MARGIN
            }) {
                node.rotate_key()?;
                self.exchange_keys()?;
            }
        }
        Ok(())
    }

    /// Each pins the other, unless it has that one's keys. A pin takes a record, and lifts any caps.
    fn exchange_keys(&self) -> Result<(), Error> {
        for (node, other) in [(&self.origin, &self.agent), (&self.agent, &self.origin)] {
            let public = |key: KeyRecord| *key.public_key();
            if latest_key(node, other.did())?.map(public)
                != latest_key(other, other.did())?.map(public)
            {
                node.pin(&other.document()?)?;
            }
        }
        Ok(())
    }

    fn read(&self) -> Result<Option<Chain>, Refusal> {
        match fs::read_to_string(&self.file) {
            Ok(text) => text
                .parse()
                .map(Some)
                .map_err(|it: Refusal| it.within(self.file.display())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(unusable(&self.file, &error)),
        }
    }

    /// A signer that is running finds a renewal in the agent's wallet.
    fn keep(&self, chain: Chain) -> Result<Chain, Error> {
        let (text, partial) = (chain.to_string(), self.file.with_extension("partial"));
        let written =
            fs::write(&partial, &text).and_then(|()| fs::File::open(&partial)?.sync_all());
        written
            .and_then(|()| fs::rename(&partial, &self.file))
            .map_err(|error| unusable(&self.file, &error))?;
        self.agent.import(&text)?;
        Ok(chain)
    }
}

/// The newest key of `owner` that `node` knows.
fn latest_key(node: &Node, owner: &Did) -> Result<Option<KeyRecord>, Error> {
    let directory = node.directory()?;
    let keys = directory.principal(owner).map_or(&[][..], |it| it.keys());
    Ok(keys.iter().max_by_key(|key| key.since()).cloned())
}

fn is_revoked(error: &Error) -> bool {
    matches!(error.code(), Code::Revoked | Code::KeyRevoked)
}

fn unusable(file: &Path, error: &io::Error) -> Refusal {
    Refusal::new(
        Code::Unavailable,
        format!("{}: {error}", file.display()),
        "Check that file and its folder.",
    )
}
