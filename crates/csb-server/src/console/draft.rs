//! A grant as the person has typed it.

use std::time::Duration;

use csb_envelope::{Audience, Level, Refusal, Resource, json, typed};
use csb_node::{Error, Node};
use csb_sig::{Chain, Constraints, Identity, SecretKey, Terms};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Draft {
    holder: String,
    scope: Vec<String>,
    level: Level,
    seconds: u64,
    #[serde(default)]
    audience: Vec<String>,
    #[serde(default)]
    can_delegate: bool,
    max_uses: Option<u64>,
    #[serde(default)]
    private: bool,
    resource: Option<String>,
    constraints: Option<String>,
}

impl Draft {
    /// The grant that [`sign`](Self::sign) would make, under a key that is thrown away. So the page
    /// shows what the signing code makes of the draft, and the Origin's key has signed nothing.
    pub(super) fn rehearse(self, node: &Node) -> Result<Chain, Error> {
        let stand_in = Identity::new(node.did().clone(), SecretKey::generate()?);
        Ok(Chain::grant(&stand_in, &self.terms(node)?, node.now())?)
    }

    pub(super) fn sign(self, node: &Node) -> Result<Chain, Error> {
        node.grant(self.terms(node)?)
    }

    fn terms(self, node: &Node) -> Result<Terms, Error> {
        let directory = node.directory()?;
        let mut terms = Terms::new(
            &directory.resolve(&self.holder)?,
            typed::scopes(&self.scope, &[])?,
            self.level,
        )
        .with_lifetime(Duration::from_secs(self.seconds))
        .with_constraints(self.constraints()?);
        for name in &self.audience {
            terms = terms.with_audience(
                name.parse::<Audience>()
                    .or_else(|_| directory.resolve(name).map(Audience::from))?,
            );
        }
        terms = self.max_uses.into_iter().fold(terms, Terms::with_max_uses);
        terms = if self.can_delegate {
            terms.can_delegate()
        } else {
            terms
        };
        Ok(if self.private { terms.private() } else { terms })
    }

    fn constraints(&self) -> Result<Constraints, Refusal> {
        let given = self.constraints.as_deref().unwrap_or("{}");
        let given = json::parse_object(given.as_bytes())
            .map_err(|refusal| refusal.within("the conditions"))?;
        let constraints = Constraints::from_json(&given)?;
        match &self.resource {
            Some(_) if given.contains_key("resource") => Err(Refusal::malformed(
                "the resource is limited both in its own field and in the conditions",
                "Keep one of the two.",
            )),
            Some(prefix) => {
                Ok(constraints.prefix("resource", prefix.parse::<Resource>()?.as_str()))
            }
            None => Ok(constraints),
        }
    }
}
