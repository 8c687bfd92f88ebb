//! The devices that may act as this principal in its console.

use csb_envelope::json::{self, Members};
use csb_envelope::{Digest, Timestamp};
use csb_sig::{Principal, Statement, Token};
use serde::Serialize;
use serde_json::json;

use crate::error::Error;
use crate::node::Node;

/// The `csb_use` of a pairing.
const PAIRING: &str = "pairing";

/// What the keys of the pairings begin with, among the node's notes.
const PREFIX: &str = "csb/device/";

/// A node's paired devices, from [`Node::devices`]. The node keeps only the hash of each one's secret.
///
/// A pairing is signed, so whoever can write to the store and cannot use the key adds none. It outlasts a
/// rotation, and ends when the key that signed it is revoked. A restore ends them all, so that none comes back.
#[derive(Clone, Copy, Debug)]
pub struct Devices<'a>(&'a Node);

/// One paired device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Device {
    /// The hash of its secret.
    pub id: Digest,
    /// What its owner calls it.
    pub name: String,
    /// When it was paired.
    pub paired_at: Timestamp,
}

impl Node {
    /// The devices that are paired with this node.
    pub fn devices(&self) -> Devices<'_> {
        Devices(self)
    }
}

impl Devices<'_> {
    /// Pairs the device that has `secret`, which must be random and of at least 128 bits.
    pub fn pair(self, name: &str, secret: &str) -> Result<(), Error> {
        let id = Digest::of(secret);
        let claims = [("device", json!(id)), ("name", json!(name))];
        let pairing = Statement::sign(&self.0.identity()?, PAIRING, claims, self.0.now())?;
        self.0.notes().put(&key(id), &pairing.as_str())
    }

    /// The paired device that has `secret`.
    pub fn find(self, secret: &str) -> Result<Option<Device>, Error> {
        let (id, own) = (Digest::of(secret), self.0.own_principal()?);
        let pairing = self.0.notes().get::<String>(&key(id))?;
        Ok(pairing
            .and_then(|it| read(&it, &own))
            .filter(|it| it.id == id))
    }

    /// Every paired device, oldest first.
    pub fn list(self) -> Result<Vec<Device>, Error> {
        let (own, pairings) = (self.0.own_principal()?, self.pairings()?);
        let mut devices = Vec::from_iter(pairings.iter().filter_map(|(_, it)| read(it, &own)));
        devices.sort_by_key(|device| device.paired_at);
        Ok(devices)
    }

    /// Unpairs one device. Its next request is refused, in every process.
    pub fn unpair(self, id: Digest) -> Result<(), Error> {
        self.0.notes().remove([key(id)])
    }

    /// Unpairs every device.
    pub fn unpair_all(self) -> Result<(), Error> {
        let pairings = self.pairings()?.into_iter();
        self.0.notes().remove(pairings.map(|(key, _)| key))
    }

    fn pairings(self) -> Result<Vec<(String, String)>, Error> {
        self.0.notes().list(PREFIX, None, usize::MAX)
    }
}

fn key(id: Digest) -> String {
    format!("{PREFIX}{id}")
}

/// `None` unless a key of `own` that is not revoked has signed `pairing`.
fn read(pairing: &str, own: &Principal) -> Option<Device> {
    let token: Token = pairing.parse().ok()?;
    let mut keys = own.keys().iter().filter(|key| key.revoked_at().is_none());
    let is_signed = keys.any(|key| token.check_signature(key.public_key()).is_ok());
    let members =
        (is_signed && token.kind() == Some(PAIRING)).then(|| Members::of(token.claims()))?;
    Some(Device {
        id: members.required("device", json::parsed).ok()?,
        name: members.required("name", json::text).ok()?.into(),
        paired_at: members.required("iat", json::seconds).ok()?,
    })
}
