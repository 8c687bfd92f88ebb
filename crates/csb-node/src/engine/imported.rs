use std::fmt;

use csb_envelope::{Did, Digest};
use serde::Serialize;

use crate::engine::task_result::TaskResult;

/// What [`import`](crate::Node::import) or [`pin`](crate::Node::pin) made of its input. It displays as one line.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Imported {
    kind: String,
    summary: String,
    changed: bool,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<TaskResult>,
    /// The node that applied a signed statement.
    #[serde(skip_serializing_if = "Option::is_none")]
    imported_by: Option<Did>,
    /// The SHA-256 of its text. By these two, its sender knows that it has arrived.
    #[serde(skip_serializing_if = "Option::is_none")]
    statement_hash: Option<Digest>,
    /// The node's signed word of that, if the sender gave a nonce.
    #[serde(skip_serializing_if = "Option::is_none")]
    word: Option<String>,
    /// The key statements that the sender may need to check `word`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    documents: Vec<String>,
}

impl Imported {
    pub(crate) fn new(kind: &str, summary: String) -> Self {
        Self {
            kind: kind.into(),
            summary,
            changed: true,
            warnings: Vec::new(),
            result: None,
            imported_by: None,
            statement_hash: None,
            word: None,
            documents: Vec::new(),
        }
    }

    /// Names the node `by` that applied `statement`.
    pub(crate) fn acknowledging(self, by: &Did, statement: &str) -> Self {
        Self {
            imported_by: Some(by.clone()),
            statement_hash: Some(Digest::of(statement)),
            ..self
        }
    }

    pub(crate) fn statement_hash(&self) -> Option<Digest> {
        self.statement_hash
    }

    pub(crate) fn with_word(self, word: String, documents: Vec<String>) -> Self {
        Self {
            word: Some(word),
            documents,
            ..self
        }
    }

    pub(crate) fn unchanged(mut self) -> Self {
        self.changed = false;
        self
    }

    /// Both this and the `next` statement, as one.
    pub(crate) fn and(mut self, mut next: Self) -> Self {
        next.summary = format!("{}; {}", self.summary, next.summary);
        next.changed |= self.changed;
        self.warnings.append(&mut next.warnings);
        Self {
            warnings: self.warnings,
            ..next
        }
    }

    pub(crate) fn with_warning(mut self, warning: String) -> Self {
        self.warnings.push(warning);
        self
    }

    pub(crate) fn with_result(mut self, result: TaskResult) -> Self {
        self.result = Some(result);
        self
    }

    /// What it was: a statement's `csb_use`, `trust_declaration`, `scope_mapping`, `trust_list`,
    /// `document`, `csb_domain`, or `test` for a test notice.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// False if the node already had it, or something newer.
    pub fn changed(&self) -> bool {
        self.changed
    }

    /// What the operator should know, such as the entries that were skipped.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// What an executor's result says.
    pub fn result(&self) -> Option<&TaskResult> {
        self.result.as_ref()
    }
}

impl fmt::Display for Imported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}",
            self.summary,
            if self.changed {
                ""
            } else {
                " (nothing changed)"
            }
        )
    }
}
