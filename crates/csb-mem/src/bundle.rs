mod allowances;
mod answer;
mod evidence;
mod instructions;
mod invocation;
mod signatures;
mod spending;
mod verify;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use csb_envelope::{DelegationRef, Digest, json};
use csb_sig::{Identity, Statement};
use serde::{Deserialize, Serialize};

pub use self::evidence::{DecidingRule, Evidence, InstructionEvidence, KeyBasis, SignedAnswer};
use crate::record::SALT_BYTES;
use crate::{Checkpoint, Error, EventKind, Leaf, Proof, Record};

/// How far a signer's clock may have been from the node's. A bundle does not say what the node allowed.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(3600);

/// One delegation's story, which anyone who has the public keys can [`verify`](Self::verify).
///
/// It holds the delegation's records, the grants above it and its signers' key records, each with
/// a proof that leads to a signed checkpoint. A signed manifest says that none is missing. Its
/// text form is JSON.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Bundle {
    csb_bundle: u32,
    delegation: DelegationRef,
    checkpoint: String,
    manifest: String,
    records: Vec<Exhibit>,
}

impl Bundle {
    /// The longest bundle: 256 MiB.
    pub const MAX_BYTES: usize = 256 << 20;

    const FORMAT: u32 = 1;
    const MANIFEST: &str = "bundle";

    /// Signs `records`, whose proofs lead to `checkpoint`, as all there is on `delegation`.
    pub fn sign(
        node: &Identity,
        delegation: &DelegationRef,
        checkpoint: &Checkpoint,
        mut records: Vec<Exhibit>,
    ) -> Result<Self, Error> {
        // Leaves begin with their flags, so their text does not sort by id.
        records.sort_by_cached_key(|exhibit| exhibit.leaf().map(|leaf| leaf.id()));
        let mut bundle = Self {
            csb_bundle: Self::FORMAT,
            delegation: delegation.clone(),
            checkpoint: checkpoint.token().to_string(),
            manifest: String::new(),
            records,
        };
        let claims = [("contents", bundle.contents()?.to_string().into())];
        let manifest = Statement::sign(node, Self::MANIFEST, claims, checkpoint.signed_at());
        bundle.manifest = manifest.map_err(Error::system)?.to_string();
        check_size(bundle.to_string().len() + 1)?;
        Ok(bundle)
    }

    /// The delegation that it claims to be about.
    pub fn delegation(&self) -> &DelegationRef {
        &self.delegation
    }

    /// What the manifest signs: the hash of the JCS of `[delegation, checkpoint, records]`.
    fn contents(&self) -> Result<Digest, Error> {
        let canonical = json::canonical(&(&self.delegation, &self.checkpoint, &self.records));
        canonical.map(Digest::of).map_err(Error::unproven)
    }
}

fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes <= Bundle::MAX_BYTES {
        return Ok(());
    }
    Err(Error::unproven(format_args!(
        "the bundle has {bytes} bytes, over the limit of {}",
        Bundle::MAX_BYTES
    )))
}

impl FromStr for Bundle {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Header {
            csb_bundle: u32,
        }

        check_size(text.len())?;
        let unreadable = |error: serde_json::Error| {
            let (line, column) = (error.line(), error.column());
            Error::unproven(format_args!(
                "this is not a whole bundle (line {line}, column {column}); use the JSON file as it was exported"
            ))
        };
        match serde_json::from_str::<Header>(text)
            .map_err(unreadable)?
            .csb_bundle
        {
            Self::FORMAT => serde_json::from_str(text).map_err(unreadable),
            format => Err(Error::unproven(format_args!(
                "the bundle has format {format}, and this release reads {}; upgrade csb",
                Self::FORMAT
            ))),
        }
    }
}

impl fmt::Display for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string_pretty(self).map_err(|_| fmt::Error)?)
    }
}

/// Leaves out the records, which may be private.
impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bundle")
            .field("delegation", &self.delegation)
            .finish_non_exhaustive()
    }
}

/// One record in a [`Bundle`], with its inclusion proof.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Exhibit {
    leaf: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    salt: Option<String>,
    /// The event's JSON as text, since the leaf commits to its exact bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    event: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    withheld: Option<EventKind>,
    proof: Proof,
}

impl Exhibit {
    /// Shows `record`. Of one that tells of other delegations
    /// it shows only the leaf and the kind.
    pub fn new(record: &Record, proof: Proof) -> Result<Self, Error> {
        let mut exhibit = Self::sealed(record.leaf(), proof);
        let payload = record
            .payload()
            .and_then(|payload| payload.split_at_checked(SALT_BYTES));
        match record.event()?.zip(payload) {
            Some((event, _)) if event.concerns_others() => exhibit.withheld = Some(event.kind),
            Some((_, (salt, event))) => {
                exhibit.salt = Some(URL_SAFE_NO_PAD.encode(salt));
                exhibit.event = Some(String::from_utf8_lossy(event).into());
            }
            None => {}
        }
        Ok(exhibit)
    }

    /// Shows only that there is a record.
    pub fn sealed(leaf: &Leaf, proof: Proof) -> Self {
        Self {
            leaf: URL_SAFE_NO_PAD.encode(leaf.to_bytes()),
            salt: None,
            event: None,
            withheld: None,
            proof,
        }
    }

    fn leaf(&self) -> Option<Leaf> {
        Leaf::from_bytes(&URL_SAFE_NO_PAD.decode(&self.leaf).ok()?)
    }

    fn record(&self) -> Result<Record, Error> {
        let leaf = self
            .leaf()
            .ok_or_else(|| Error::unproven("a record's leaf cannot be read"))?;
        let payload = self.event.as_ref().map(|event| {
            let salt = self
                .salt
                .as_ref()
                .and_then(|salt| URL_SAFE_NO_PAD.decode(salt).ok());
            [&salt.unwrap_or_default(), event.as_bytes()].concat()
        });
        Record::from_parts(leaf, payload)
    }
}
