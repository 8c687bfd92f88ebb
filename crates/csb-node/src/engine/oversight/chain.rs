use csb_envelope::{Did, Refusal, Timestamp};
use csb_sig::{Chain, Directory, Link};
use serde::{Deserialize, Serialize};

/// A chain as it was signed, so that its reader need not take anyone's word for its terms.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SignedChain {
    /// The grants, root first.
    pub grants: Vec<String>,
    /// Key statements for its principals, which the reader may lack.
    pub documents: Vec<String>,
}

impl SignedChain {
    /// `chain`, with the key statements that `directory` has for it.
    pub fn new(chain: &Chain, directory: &Directory, now: Timestamp) -> Self {
        let renewers = chain.grants().iter().filter_map(|it| it.renewed_by());
        let signers: Vec<Did> = chain
            .principals()
            .into_iter()
            .chain(renewers.cloned())
            .collect();
        Self {
            grants: chain.grants().iter().map(ToString::to_string).collect(),
            documents: directory.documents_for(&signers, now),
        }
    }

    /// The grants, read but not verified.
    pub fn read(&self) -> Result<Chain, Refusal> {
        match self.grants.as_slice() {
            [] => Ok(Chain::new()),
            grants => grants.join("\n").parse(),
        }
    }
}

/// Checks each signature of `chain`, and that each grant follows from the one above. The error has
/// the place of the grant at fault.
pub(super) fn verify(
    chain: &Chain,
    directory: &Directory,
    now: Timestamp,
) -> Result<Vec<Link>, (usize, Refusal)> {
    let mut links: Vec<Link> = Vec::new();
    for (place, grant) in chain.grants().iter().enumerate() {
        let link = Link::verify(grant, directory, now).map_err(|why| (place, why))?;
        (link.check_follows(links.last().map(Link::grant))).map_err(|why| (place, why))?;
        links.push(link);
    }
    Ok(links)
}
