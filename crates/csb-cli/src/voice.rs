//! The home's language, and what it calls other principals.

use anyhow::Result;
use csb::push::Naming;
use csb::{Did, Language, Node};

/// Says things in the language of the home's own principal, and calls others by their names.
pub(crate) struct Voice {
    pub(crate) language: Language,
    naming: Naming,
    own: Did,
}

impl Voice {
    pub(crate) fn of(node: &Node) -> Result<Self> {
        let own = node.did().clone();
        Ok(Self {
            language: node.config().notices.language_of(&own),
            naming: Naming::new(own.domain(), node.directory()?.aliases().collect()),
            own,
        })
    }

    pub(crate) fn say<T>(&self, english: T, chinese: T) -> T {
        match self.language {
            Language::Chinese => chinese,
            _ => english,
        }
    }

    pub(crate) fn name(&self, principal: &Did) -> String {
        self.naming.name(principal, &self.own)
    }

    /// Its name, and then its DID.
    pub(crate) fn full_name(&self, principal: &Did) -> String {
        format!("{} ({principal})", self.name(principal))
    }
}
