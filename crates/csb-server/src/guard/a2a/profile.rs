//! What an agent's card says of how to call it, and the card that offers no way around the guard.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::http::{HeaderName, Uri};
use csb_envelope::json::Object;
use csb_envelope::{Did, EXTENSION_URI, Quoted};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Settings;
use super::agent::NoCard;
use super::reply::Version;
use crate::{Upstream, card};

const JSON_RPC: &str = "JSONRPC";

/// How long an agent that gave no card is called without one. It may only have been starting.
const NO_CARD_TIME: Duration = Duration::from_secs(10);

/// The members that say nothing of where to send a call. Signatures would no longer hold.
const KEPT: [&str; 13] = [
    "name",
    "description",
    "version",
    "protocolVersion",
    "provider",
    "documentationUrl",
    "iconUrl",
    "defaultInputModes",
    "defaultOutputModes",
    "skills",
    "security",
    "securityRequirements",
    "securitySchemes",
];

#[derive(Debug, Default, PartialEq)]
pub(super) struct Profile {
    /// The JSON-RPC interfaces that can be reached through the guard.
    interfaces: Vec<Interface>,
    /// Whether the card has an interface at the very path that the guard calls.
    pub(super) lists_endpoint: bool,
    pub(super) tenant: Option<String>,
    /// The headers in which the agent takes an API key.
    pub(super) key_headers: Vec<HeaderName>,
    pub(super) extensions: Vec<String>,
    /// What the agent needs and does not get, each with the flag that would mend it.
    advice: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
struct Interface {
    url: Uri,
    /// `None` for the main address of a 0.3 card.
    protocol_version: Option<Value>,
    tenant: Option<String>,
    /// Its path on the upstream's host, if it is not at the upstream's own.
    other_path: Option<String>,
}

impl Interface {
    fn all_in(card: &Value) -> Vec<Self> {
        let read = |it: &Value, protocol_version| {
            let tenant = it["tenant"]
                .as_str()
                .filter(|name| !name.is_empty())
                .map(String::from);
            Some(Self {
                url: it["url"].as_str()?.parse().ok()?,
                protocol_version,
                tenant,
                other_path: None,
            })
        };
        let listed =
            list(card, "/supportedInterfaces").filter(|it| it["protocolBinding"] == JSON_RPC);
        // A2A 0.3 has one main address, whose transport is JSON-RPC unless it says otherwise.
        let is_main = card.get("url").is_some()
            && card
                .get("preferredTransport")
                .is_none_or(|it| it == JSON_RPC);
        let main = (is_main.then_some(card))
            .or_else(|| list(card, "/additionalInterfaces").find(|it| it["transport"] == JSON_RPC));
        let listed = listed.filter_map(|it| read(it, Some(it["protocolVersion"].clone())));
        listed
            .chain(main.and_then(|main| read(main, None)))
            .collect()
    }

    fn version(&self) -> Version {
        match self
            .protocol_version
            .as_ref()
            .map(|version| version.as_str().unwrap_or_default())
        {
            Some(version) if !version.starts_with("0.") => Version::V10,
            _ => Version::V03,
        }
    }
}

impl Profile {
    /// `None` unless `card` has a JSON-RPC interface.
    pub(super) fn of(
        card: &Value,
        settings: &Settings,
        upstream: Option<&Upstream>,
    ) -> Option<Self> {
        let own_path = upstream
            .map_or(settings.path.as_str(), |it| it.endpoint.path())
            .trim_end_matches('/');
        let is_own = |it: &&Interface| it.url.path().trim_end_matches('/') == own_path;
        let is_own_host = |it: &&Interface| {
            upstream.is_some_and(|own| own.endpoint.authority() == it.url.authority())
        };
        let all = Interface::all_in(card);
        let own = all
            .iter()
            .filter(is_own)
            .find(is_own_host)
            .or_else(|| all.iter().find(is_own));
        let main = own.or(all.first())?;
        let mut profile = Self {
            lists_endpoint: own.is_some(),
            ..Self::default()
        };
        for interface in &all {
            let is_served = all
                .iter()
                .any(|it| it.url == main.url && it.version() == interface.version());
            let is_beside = upstream.is_some()
                && own.is_some()
                && interface.url.authority() == main.url.authority();
            if interface.url == main.url {
                profile.interfaces.push(interface.clone());
            } else if is_beside && !is_served {
                let other_path = Some(interface.url.path().into());
                profile.interfaces.push(Interface {
                    other_path,
                    ..interface.clone()
                });
            } else if !is_served {
                profile.advice.push(format!(
                    "the card has A2A {} at another address, which callers are not offered; guard that with its own --upstream",
                    interface.version().pick(["0.3", "1.0"])
                ));
            }
        }
        profile.choose_tenant(settings.tenant.as_ref());
        profile.read_needs(card, settings, upstream);
        Some(profile)
    }

    /// Nobody signs the tenant, so one guard serves one.
    fn choose_tenant(&mut self, given: Option<&String>) {
        let listed = Vec::from_iter(self.interfaces.iter().filter_map(|it| it.tenant.clone()));
        self.tenant = given.or(listed.first()).cloned();
        let tenant = self.tenant.as_ref();
        if given.is_none() && listed.iter().any(|other| Some(other) != tenant) {
            self.advice.push("the card has several tenants, and this guard serves the first; choose with --tenant".into());
        }
        self.interfaces
            .dedup_by(|a, b| (&a.url, &a.protocol_version) == (&b.url, &b.protocol_version));
    }

    fn read_needs(&mut self, card: &Value, settings: &Settings, upstream: Option<&Upstream>) {
        for extension in list(card, "/capabilities/extensions") {
            let Some(uri) = extension["uri"]
                .as_str()
                .filter(|uri| *uri != EXTENSION_URI)
            else {
                continue;
            };
            if extension["required"] == true
                && !settings
                    .passed_metadata
                    .iter()
                    .any(|key| key.starts_with(uri))
            {
                self.advice.push(format!(
                    "the agent requires the extension {uri:?}, and gets no metadata for it, since nobody signs that; if it needs some, pass --danger-pass-metadata {uri:?}"
                ));
            }
            self.extensions.push(uri.into());
        }
        let schemes = card["securitySchemes"]
            .as_object()
            .into_iter()
            .flat_map(Object::values);
        for scheme in schemes {
            let key = scheme.get("apiKeySecurityScheme").unwrap_or(scheme);
            let place = key["location"]
                .as_str()
                .or(key["in"].as_str())
                .map(str::to_lowercase);
            let (Some(name), Some(upstream)) = (key["name"].as_str(), upstream) else {
                continue;
            };
            let (shown, passes_cookies) = (
                Quoted::new(name),
                upstream.passed_headers.iter().any(|it| it == "cookie"),
            );
            match place.as_deref() {
                Some("header") => self.key_headers.extend(name.parse::<HeaderName>()),
                Some("cookie") if !passes_cookies => {
                    self.advice.push(format!("the agent takes its key in the cookie {shown}; pass --pass-header Cookie"));
                }
                Some("query") if upstream.endpoint.query().is_none() => self.advice.push(format!(
                    "the agent takes its key in the query parameter {shown}, which is not passed on; put it in the URL of --upstream"
                )),
                _ => {}
            }
        }
    }

    /// Where calls of `version` go, if not to the upstream's own path.
    pub(super) fn path_for(&self, version: Version) -> Option<&str> {
        self.interfaces
            .iter()
            .find(|it| it.version() == version)?
            .other_path
            .as_deref()
    }

    /// The agent's `card` with only the interfaces that the guard serves, moved to `url` if there is one.
    pub(super) fn guarded_card(&self, card: &Value, executor: &Did, url: Option<&str>) -> Value {
        let members = card
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| KEPT.contains(&name.as_str()));
        let mut guarded: Object = members
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        let mut listed = Vec::new();
        for interface in &self.interfaces {
            let url = url.map_or_else(|| interface.url.to_string(), String::from);
            let Some(version) = &interface.protocol_version else {
                guarded.extend([
                    ("url".into(), url.into()),
                    ("preferredTransport".into(), JSON_RPC.into()),
                ]);
                continue;
            };
            let tenant = self
                .tenant
                .as_deref()
                .filter(|_| interface.version() == Version::V10);
            let members = [
                ("url", json!(url)),
                ("protocolBinding", json!(JSON_RPC)),
                ("protocolVersion", version.clone()),
            ];
            listed.push(Value::from_iter(
                members
                    .into_iter()
                    .chain(tenant.map(|name| ("tenant", json!(name)))),
            ));
        }
        if !listed.is_empty() {
            guarded.insert("supportedInterfaces".into(), listed.into());
        }
        let others = list(card, "/capabilities/extensions")
            .filter(|declared| declared["uri"] != EXTENSION_URI);
        let capabilities = json!({
            "streaming": card.pointer("/capabilities/streaming").is_some_and(|flag| flag == true),
            "pushNotifications": false,
            "extensions": Vec::from_iter(others.cloned().chain([card::extension(executor)])),
        });
        guarded.insert("capabilities".into(), capabilities);
        guarded.into()
    }
}

fn list<'a>(card: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    card.pointer(pointer)
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
}

/// The profile of one guard's agent, as last read.
#[derive(Default)]
pub(super) struct Profiles {
    known: Mutex<Known>,
    reading: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Known {
    profile: Option<Arc<Profile>>,
    /// When the agent last gave no card.
    missed_at: Option<Instant>,
    /// How often the card has been asked for.
    readings: u64,
}

impl Profiles {
    pub(super) fn known(&self) -> Arc<Profile> {
        self.lock().profile.clone().unwrap_or_default()
    }

    /// Runs `read` first if the card is not known. Calls that come meanwhile share that one try.
    pub(super) async fn get_or_read(&self, read: Option<impl Future>) -> Arc<Profile> {
        let is_settled = |it: &Known| {
            it.profile.is_some() || it.missed_at.is_some_and(|at| at.elapsed() < NO_CARD_TIME)
        };
        let readings = Some(self.lock())
            .filter(|known| !is_settled(known))
            .map(|known| known.readings);
        if let Some((read, readings)) = read.zip(readings) {
            let _turn = self.reading.lock().await;
            if self.lock().readings == readings {
                Box::pin(read).await;
            }
        }
        self.known()
    }

    /// Takes in what a reading found, and tells the operator what is new in that.
    pub(super) fn learn(&self, read: Result<&Arc<Profile>, &NoCard>, is_proxy: bool) {
        let mut known = self.lock();
        known.readings += 1;
        match read {
            Ok(profile) => {
                let old = known.profile.replace(profile.clone()).unwrap_or_default();
                for advice in profile
                    .advice
                    .iter()
                    .filter(|advice| !old.advice.contains(advice))
                {
                    tracing::warn!("{advice}");
                }
            }
            Err(NoCard::Unreached) => {}
            Err(NoCard::Silent) => known.missed_at = Some(Instant::now()),
            Err(problem) => {
                if known.missed_at.replace(Instant::now()).is_none() && is_proxy {
                    tracing::warn!(
                        "{problem}; say where it is with --upstream-card, or give --upstream-credential"
                    );
                }
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
