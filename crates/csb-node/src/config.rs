//! What the operator sets in `config.toml`.

pub(crate) mod own_rules;
pub(crate) mod policy_file;
pub(crate) mod registry;
pub(crate) mod resources;
mod spelling;
pub(crate) mod text;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use csb_envelope::settings::{self, Mistake, Reader, Settings, value};
use csb_envelope::{
    Language, MAX_MESSAGE_BYTES, MESSAGE_BYTES_CEILING, Refusal, Resource, Scope, json,
};
use serde::{Deserialize, Deserializer};

use crate::config::own_rules::OwnRules;
use crate::config::registry::RegistryPolicy;
use crate::config::text::Text;

/// A node's numbers and tables. The defaults are the protocol's.
///
/// A home keeps it in `config.toml`, where every member is optional and an unknown one is an
/// error. A node that is open follows that file as it is edited, and admits nothing while it is mistaken.
///
/// What a table such as `[tokens]` takes can also stand at the top, as the protocol prints its blocks.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// The language of memory entries, and of notices unless their own settings name one.
    pub language: Language,
    /// Seals every delegation as private, whatever its grants say.
    pub private: bool,
    /// The scope that an instruction needs for a resource, by the longest prefix that matches.
    ///
    /// Once it lists anything, all else is refused, unless it has the catch-all key `*`.
    pub resources: BTreeMap<Resource, Scope>,
    /// The executor's own rules, budgets and approvals.
    pub policy: OwnRules,
    /// What one principal can make the node hold.
    pub quotas: Quotas,
    /// How long a follower goes on with no word from its registry.
    pub registry: RegistryPolicy,
    /// Clock tolerance, chain length, key lifetimes and nonces (DEL-006).
    pub tokens: csb_sig::Policy,
    /// Hop limits and the sandbox (DEL-005).
    pub domains: csb_trust::Policy,
    /// What counts as a conflict, and how one is settled (DEL-004).
    pub conflicts: csb_conflict::Policy,
    /// How long memories stay hot, and when they are erased (DEL-007).
    pub memory: csb_mem::Policy,
    /// Recipients, channels and peers for notices (DEL-008). A home keeps it in `notices.toml`.
    pub notices: csb_push::Config,
}

impl Config {
    /// Whether both set the same, leaving aside [`notices`](Self::notices), which has its own file.
    pub fn has_same_settings(&self, other: &Self) -> bool {
        let Self {
            language,
            private,
            resources,
            policy,
            quotas,
            registry,
            tokens,
            domains,
            conflicts,
            memory,
            notices: _,
        } = self;
        (language, private) == (&other.language, &other.private)
            && (resources, policy, quotas) == (&other.resources, &other.policy, &other.quotas)
            && (registry, tokens, domains) == (&other.registry, &other.tokens, &other.domains)
            && (conflicts, memory) == (&other.conflicts, &other.memory)
    }
}

impl Settings for Config {
    fn read(&mut self, file: &mut Reader<'_>) -> Result<(), Mistake> {
        for block in csb_push::Config::BLOCKS {
            let next_step = "Put it in notices.toml, or give its JSON to `csb import --settings`.";
            file.refuse(
                block,
                Refusal::malformed("it is a setting for notices", next_step),
            )?;
        }
        for name in ["rules", "budgets"] {
            let next_step = "Put it in the table `policy`, as in [[policy.rules]].";
            file.refuse(
                name,
                Refusal::malformed("it is part of a policy", next_step),
            )?;
        }
        file.set("language", &mut self.language, json::parsed)?;
        file.set("private", &mut self.private, value::flag)?;
        self.resources = file.members("resources", resources::entry)?;
        if let Some(policy) = file.whole("policy", OwnRules::read)? {
            self.policy = policy;
        }
        file.table_of("quotas", &mut self.quotas)?;
        file.table_of("registry", &mut self.registry)?;
        file.part("tokens", &mut self.tokens)?;
        file.part("domains", &mut self.domains)?;
        file.part("conflicts", &mut self.conflicts)?;
        file.part("memory", &mut self.memory)
    }
}

/// Reads TOML, or the same settings as one JSON object, and reports a mistake with its line.
impl FromStr for Config {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let text = Text::parse(text)?;
        text.check_values_in(&["policy"])?;
        settings::read(&text.to_object()?).map_err(|mistake| text.locate(mistake))
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        settings::deserialize(deserializer)
    }
}

/// Bounds on what a node keeps in its working state. Past one, the answer is `rate_limit`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quotas {
    /// Unexpired instructions per sender: 1,000,000.
    pub instructions: usize,
    /// Unexpired grants per issuer: 100,000.
    pub grants: usize,
    /// Revocations per principal: 200,000. Past it they still count, but the node takes no new
    /// grant whose chain includes that principal.
    pub revocations: usize,
    /// Revocations per principal of grants that the node has not seen: 100,000.
    pub unseen_revocations: usize,
    /// Suspensions and resumptions per Origin: 200,000. A registry also keeps this many of each
    /// principal's statements that change nothing there, such as decisions for other executors.
    pub statements: usize,
    /// Ids of a sender's past instructions, kept while their grants live so that none runs twice:
    /// 10,000,000.
    pub spent_ids: usize,
    /// Unacknowledged host events about one sender's instructions: 100,000. None is dropped. Past
    /// the quota, that sender's new instructions are refused.
    pub host_events: usize,
    /// The longest message, in bytes: 4 MiB. It can be up to 32 MiB.
    pub message_bytes: usize,
    /// Messages of one sender that are kept because they need approval, or wait at a guard: 1,000.
    pub kept_messages: usize,
    /// The bytes of those messages together: 64 MiB.
    pub kept_bytes: usize,
    /// The bytes of all the text that `memory.keep_text` keeps: 1 GiB. Past it, the oldest goes.
    pub text_bytes: usize,
    /// How long after its expiry an instruction can still be rechecked and reported on: 1 h. A
    /// sender at its quota gives up its expired ones sooner.
    pub retry_window: Duration,
}

impl Default for Quotas {
    fn default() -> Self {
        Self {
            instructions: 1_000_000,
            grants: 100_000,
            revocations: 200_000,
            unseen_revocations: 100_000,
            statements: 200_000,
            spent_ids: 10_000_000,
            host_events: 100_000,
            message_bytes: MAX_MESSAGE_BYTES,
            text_bytes: 1 << 30,
            kept_messages: 1000,
            kept_bytes: 64 << 20,
            retry_window: Duration::from_secs(3600),
        }
    }
}

csb_envelope::read_as_settings!(Quotas);

impl Settings for Quotas {
    fn read(&mut self, file: &mut Reader<'_>) -> Result<(), Mistake> {
        for (name, quota) in [
            ("instructions", &mut self.instructions),
            ("grants", &mut self.grants),
            ("revocations", &mut self.revocations),
            ("unseen_revocations", &mut self.unseen_revocations),
            ("statements", &mut self.statements),
            ("spent_ids", &mut self.spent_ids),
            ("host_events", &mut self.host_events),
            ("kept_messages", &mut self.kept_messages),
            ("kept_bytes", &mut self.kept_bytes),
            ("text_bytes", &mut self.text_bytes),
        ] {
            file.set(name, quota, value::count)?;
        }
        file.set("message_bytes", &mut self.message_bytes, message_bytes)?;
        file.set("retry_window", &mut self.retry_window, value::duration)
    }
}

/// A small number is more likely meant as MiB than as a limit that no signed message meets.
fn message_bytes(number: &json::Value) -> Result<usize, Refusal> {
    const LEAST: usize = 64 << 10;
    match value::count(number)? {
        bytes @ LEAST..=MESSAGE_BYTES_CEILING => Ok(bytes),
        _ => Err(Refusal::malformed(
            format!("it is not from {LEAST} to {MESSAGE_BYTES_CEILING} bytes"),
            "Give it in bytes, such as 8388608 for 8 MiB.",
        )),
    }
}
