use std::fmt;

use csb_envelope::json::Value;
use csb_envelope::{Did, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Conflict, Rule, Side, Stage, Wording};

/// The record of a settled conflict.
///
/// Its JSON is §4.6's `{"conflict_log": {…}}`, with more members that hold both sides, each step
/// and any ballots. `Display` tells the same story over several lines, safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ConflictLog {
    #[serde(rename = "conflict_log")]
    record: Record,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "ConflictRecord")
)]
struct Record {
    #[serde(flatten)]
    conflict: Conflict,
    winner: Option<Side>,
    resolution_method: Method,
    resolution_detail: String,
    decision_chain: Vec<Rule>,
    timestamp: Timestamp,
    resolved_by: String,
}

/// Who settled a conflict.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Resolver<'a> {
    Rules,
    Vote,
    Origin(&'a Did),
}

impl Resolver<'_> {
    pub(crate) fn method(self) -> Method {
        match self {
            Self::Rules => Method::Rule,
            Self::Vote => Method::Vote,
            Self::Origin(_) => Method::Origin,
        }
    }
}

impl ConflictLog {
    pub(crate) fn new(
        mut conflict: Conflict,
        winner: Option<Side>,
        resolver: Resolver<'_>,
        now: Timestamp,
    ) -> Self {
        conflict.stage = Stage::Settled;
        let resolved_by = match resolver {
            Resolver::Rules => "规则引擎",
            Resolver::Vote => "共识投票",
            Resolver::Origin(origin) => origin.as_str(),
        };
        let record = Record {
            winner,
            resolution_method: resolver.method(),
            resolution_detail: Wording::PLAIN.resolution(&conflict, winner, resolver.method()),
            decision_chain: conflict.steps.iter().map(|step| step.rule()).collect(),
            timestamp: now,
            resolved_by: resolved_by.into(),
            conflict,
        };
        Self { record }
    }

    /// The log as §4.6 prints it. Its serde form is the same.
    pub fn to_json(&self) -> Value {
        serde_json::json!(self)
    }

    /// The conflict, with its sides and its whole decision chain.
    pub fn conflict(&self) -> &Conflict {
        &self.record.conflict
    }

    /// The side that prevailed. `None` if both went ahead, or one ended before a ruling.
    pub fn winner(&self) -> Option<Side> {
        self.record.winner
    }

    /// How it was settled.
    pub fn method(&self) -> Method {
        self.record.resolution_method
    }

    /// The outcome and its ground in one line, safe to print. The wording may change.
    pub fn detail(&self) -> &str {
        &self.record.resolution_detail
    }

    /// When it was settled.
    pub fn settled_at(&self) -> Timestamp {
        self.record.timestamp
    }

    /// The deciding Origin's DID, or the protocol's name for the rule engine or the vote.
    pub fn resolved_by(&self) -> &str {
        &self.record.resolved_by
    }
}

impl fmt::Display for ConflictLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conflict = self.conflict();
        writeln!(f, "{}: {conflict}", conflict.id)?;
        let mut against = None;
        for step in &conflict.steps {
            if conflict.incumbent_count > 1 && step.against() != against {
                against = step.against();
                match against {
                    Some(incumbent) => writeln!(f, " against {incumbent}")?,
                    None => writeln!(f, " against all")?,
                }
            }
            writeln!(f, "  {step}")?;
        }
        write!(f, "{}: {}", self.settled_at(), self.detail())
    }
}

/// §4.6's `resolution_method`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Method {
    /// By the arbiter alone.
    Rule,
    /// By the agents' vote.
    Vote,
    /// By an Origin's decision.
    Origin,
}
