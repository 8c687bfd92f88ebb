//! A grant as the person has filled it in. Each mistake names its field, and the page words it.

mod rules;

use std::time::Duration;

use csb_envelope::{DelegationRef, Did, Language, Level, Refusal, Scope, Timestamp, typed};
use csb_node::{Error, Node};
use csb_sig::{Chain, Identity, SecretKey, Terms};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::rules::Limits;
use super::terms::{names, terms};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Draft {
    /// The page makes it up for each form, so that signing again gives the same grant.
    id: uuid::Uuid,
    language: Language,
    holder: Option<Did>,
    scopes: String,
    level: Level,
    /// How many of `unit`, which is in seconds.
    lasts: String,
    unit: u32,
    /// With none, the whole domain.
    #[serde(default)]
    audience: Vec<Did>,
    #[serde(default)]
    can_delegate: bool,
    #[serde(default)]
    max_uses: String,
    #[serde(default)]
    private: bool,
    #[serde(default)]
    limits: Limits,
}

/// What is wrong with one field.
#[derive(Serialize)]
pub(super) struct Fault {
    /// The field's name in the form, such as `rules.0.args.1.max`.
    field: String,
    /// A key among the page's words.
    problem: &'static str,
    /// The same in English, where the library has more to say.
    detail: Option<Refusal>,
}

type Checked<T> = Result<T, Fault>;

fn fault(field: impl Into<String>, problem: &'static str) -> Fault {
    Fault {
        field: field.into(),
        problem,
        detail: None,
    }
}

impl Fault {
    fn because(mut self, refusal: Refusal) -> Self {
        self.detail = Some(refusal);
        self
    }
}

impl Draft {
    /// The grant that [`sign`](Self::sign) would make, under a key that is thrown away. So the page
    /// shows what the signing code makes of the draft, and the Origin's key has signed nothing.
    pub(super) fn review(&self, node: &Node) -> Result<Value, Error> {
        let stand_in = Identity::new(node.did().clone(), SecretKey::generate()?);
        let rehearse = |terms| {
            Chain::grant(&stand_in, &terms, node.now())
                .map_err(|why| fault("", "refused").because(why))
        };
        let chain = match self.terms().and_then(rehearse) {
            Ok(chain) => chain,
            Err(fault) => return Ok(json!({"fault": fault})),
        };
        let directory = node.directory()?;
        let keys = directory
            .principal(node.did())
            .into_iter()
            .flat_map(|it| it.keys());
        let newest = keys
            .filter(|key| key.revoked_at().is_none())
            .max_by_key(|key| key.since());
        let key_ends_at = newest.map_or(Timestamp::MAX, |key| key.ends_at());
        let names = names(&directory);
        Ok(json!({"review": chain.last().map(|grant| json!({
            "terms": terms(grant, self.language, &names),
            "ends_at": key_ends_at.min(grant.expires_at()),
        }))}))
    }

    /// Signs it, unless that has been done, and gives the grant's name.
    pub(super) fn sign(&self, node: &Node) -> Result<Value, Error> {
        let name = DelegationRef::new(node.did().clone(), &self.id.to_string());
        if super::grants::named(&name, node)?.is_empty() {
            match self.terms() {
                Ok(terms) => _ = node.grant(terms)?,
                Err(fault) => return Ok(json!({"fault": fault})),
            }
        }
        Ok(json!({"name": name}))
    }

    fn terms(&self) -> Checked<Terms> {
        let holder = self
            .holder
            .as_ref()
            .ok_or_else(|| fault("holder", "required"))?;
        if self.scopes.trim().is_empty() {
            return Err(fault("scopes", "required"));
        }
        let scopes = typed::scopes(self.scopes.split_whitespace(), &[]);
        let scopes = scopes.map_err(|why| fault("scopes", "scopes").because(why))?;
        if self.level == Level::Override && !scopes.iter().any(Scope::is_global) {
            return Err(fault("level", "override"));
        }
        let seconds = count(&self.lasts, "lasts")?.checked_mul(self.unit.into());
        let seconds = seconds.filter(|it| (1..=100 * 365 * 24 * 3600).contains(it));
        let mut terms = Terms::new(holder, scopes, self.level)
            .with_id(self.id.to_string())
            .with_lifetime(Duration::from_secs(
                seconds.ok_or_else(|| fault("lasts", "too_long"))?,
            ));
        terms = self.audience.iter().fold(terms, Terms::with_audience);

        let only_executor = || match self.audience.as_slice() {
            [only] => Ok(only),
            _ => Err(fault("audience", "one_executor")),
        };
        if !self.max_uses.trim().is_empty() {
            terms = terms.with_max_uses(count(&self.max_uses, "max_uses")?);
            only_executor()?;
            if self.can_delegate {
                return Err(fault("can_delegate", "not_with_uses"));
            }
        }
        terms = terms.with_constraints(self.limits.constraints(holder, only_executor)?);
        terms = if self.can_delegate {
            terms.can_delegate()
        } else {
            terms
        };
        Ok(if self.private { terms.private() } else { terms })
    }
}

/// A whole number from 1.
fn count(text: &str, field: &str) -> Checked<u64> {
    let count = typed::count(&text.trim().into()).ok();
    count
        .filter(|it| *it > 0)
        .ok_or_else(|| fault(field, "count"))
}
