//! A conflict's type (§4.1) and severity (§4.2), and the rules that come before severity.

use csb_envelope::Level;
use serde::{Deserialize, Serialize};

use crate::outline::Reading;
use crate::{ConflictKind, Party, Rule, Severity, Side};

/// The ground for a severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Grade {
    Unopposed,
    Inform,
    Opposed,
    RivalOrigins,
    BothOverride,
    Boundary,
    Irreversible,
    Upheld,
    OutOfReach,
    HoldsOnlyPart,
}

impl Grade {
    /// The grade of two opposed instructions, from what they alone show.
    pub(super) fn of(newcomer: &Party, incumbent: &Party, kind: ConflictKind) -> Self {
        if kind == ConflictKind::Boundary {
            Self::Boundary
        } else if newcomer.origin() != incumbent.origin() && newcomer.hops() == incumbent.hops() {
            Self::RivalOrigins
        } else if newcomer.level().min(incumbent.level()) == Level::Override {
            Self::BothOverride
        } else if incumbent.instruction().is_irreversible() && newcomer.rank() >= incumbent.rank() {
            Self::Irreversible
        } else {
            Self::Opposed
        }
    }

    pub(crate) fn severity(self) -> Severity {
        match self {
            Self::Unopposed | Self::Inform => Severity::Low,
            Self::Opposed => Severity::Medium,
            Self::RivalOrigins
            | Self::BothOverride
            | Self::Boundary
            | Self::Irreversible
            | Self::Upheld
            | Self::OutOfReach
            | Self::HoldsOnlyPart => Severity::High,
        }
    }
}

pub(super) fn kind(newcomer: &Party, incumbent: &Party) -> ConflictKind {
    if !covers_scopes(newcomer, incumbent) && !covers_scopes(incumbent, newcomer) {
        ConflictKind::Boundary
    } else if newcomer.level() != incumbent.level() {
        ConflictKind::Level
    } else if newcomer.sender() == incumbent.sender() {
        ConflictKind::Time
    } else {
        ConflictKind::Instruction
    }
}

/// The two rules that no policy reorders, and that hold however grave the conflict.
pub(super) fn precedence(newcomer: &Party, incumbent: &Party) -> Option<(Rule, Side)> {
    let own = Party::is_local_origins_own;
    match Side::with_more(own(newcomer), own(incumbent)) {
        Some(side) => Some((Rule::LocalOrigin, side)),
        None if newcomer.hops() > incumbent.hops() => Some((Rule::NearerDomain, Side::Incumbent)),
        None => None,
    }
}

/// Whether the newcomer has shown authority over all that `incumbent` acts on.
///
/// An instruction ends whole, so a win on one leaf would free the others. A query may name only a
/// part, and another spelling or a resource further down may need a scope of its own.
pub(super) fn reaches(newcomer: &Party, incumbent: &Party) -> bool {
    let [own, other] = [newcomer, incumbent].map(|party| party.instruction().resource());
    if own == other || newcomer.is_local_origins_own() {
        return true;
    }
    let [own, other] = [own, other].map(Reading::of);
    let is_within = match own.query {
        Some(_) => (other.outline, other.query) == (own.outline, own.query),
        None => other.outline.is_within(&own.outline),
    };
    is_within && covers_scopes(newcomer, incumbent)
}

/// True also if either names no scopes.
fn covers_scopes(party: &Party, other: &Party) -> bool {
    let scopes = party.scopes().zip(other.scopes());
    scopes.is_none_or(|(own, other)| own == other || own.first_uncovered(other).is_none())
}
