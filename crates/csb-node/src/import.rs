use std::fmt;

use csb_envelope::json::{self, Document, Object};
use csb_envelope::{
    Code, Did, Digest, MAX_MESSAGE_BYTES, MappingTable, Quoted, Refusal, TrustList,
};
use csb_push::{Kind, Notice};
use csb_sig::{KeyStatement, Revocation, Token};
use csb_trust::Declaration;
use serde::Serialize;

use crate::confirmations::MAPPING_DECISION;
use crate::conflicts::{BALLOT, DECISION};
use crate::results::{RECEIPT, RESULT};
use crate::step::Step;
use crate::{Error, Node, TaskResult};

/// What [`Node::import`] or [`Node::pin`] made of its input. It displays as one line.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Imported {
    kind: String,
    summary: String,
    changed: bool,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<TaskResult>,
    /// The node that applied a token.
    #[serde(skip_serializing_if = "Option::is_none")]
    imported_by: Option<Did>,
    /// The SHA-256 of that token. By these two, its sender knows that it has arrived.
    #[serde(skip_serializing_if = "Option::is_none")]
    statement_hash: Option<Digest>,
}

impl Node {
    /// Takes in anything that [`import_signed`](Self::import_signed) does, and also the
    /// operator's own files: a mapping table, or a v0.8 trust list or certificate.
    ///
    /// Those two are unsigned and give authority, so never pass this what a peer sent.
    pub fn import(&self, text: &str) -> Result<Imported, Error> {
        self.take(text, true)
    }

    /// Takes in a signed statement, from anyone, since each proves itself: a revocation, endorsed
    /// document, key announcement, key revocation, trust declaration, mapping decision, ballot,
    /// Origin decision, result or receipt.
    ///
    /// It also takes the notice that carries one, by itself or as a webhook or WebSocket sent it.
    pub fn import_signed(&self, text: &str) -> Result<Imported, Error> {
        self.take(text, false)
    }

    fn take(&self, text: &str, from_operator: bool) -> Result<Imported, Error> {
        let _span = tracing::info_span!("import", node = %self.did()).entered();
        if text.len() > MAX_MESSAGE_BYTES {
            let reason = format!("the input is over the limit of {MAX_MESSAGE_BYTES} bytes");
            return Err(
                Refusal::new(Code::TooLarge, reason, "Split it into smaller files.").into(),
            );
        }
        // No token has a bracket, so JSON after a stray comment is reported as the JSON that it is.
        if text.contains(['{', '[']) {
            return self.take_json(text, from_operator);
        }
        // Mail and terminals fold a long token, and white space is never part of one.
        let mut words = text.split_whitespace();
        let first = words.clone().next().unwrap_or_default();
        let token = match first.parse::<Token>() {
            Ok(grant) if grant.kind() == Some("grant") => grant,
            Ok(_) if words.clone().nth(1).is_some_and(|next| next.contains('.')) => {
                return Err(Refusal::malformed(
                    "the text goes on after its first statement",
                    "Import each statement by itself.",
                )
                .into());
            }
            _ => words.by_ref().collect::<String>().parse()?,
        };
        self.take_token(&token)
    }

    /// Of a stranger's JSON, only a declaration that has passed its screening is built.
    fn take_json(&self, text: &str, from_operator: bool) -> Result<Imported, Error> {
        let document = Document::parse(text.as_bytes())?;
        if let Some((kind, statement)) = Notice::find_in(document.root()) {
            return self.take_notice(kind, statement.as_deref());
        }
        if !from_operator {
            Declaration::screen(&document, &*self.directory()?, self.now())?;
        }
        drop(document);
        let file = json::parse_trusted_object(text.as_bytes())?;
        self.write(|step| {
            if from_operator && !file.contains_key("trust_declaration") {
                return step.take_operators_file(&file);
            }
            step.take_declaration(&Declaration::from_json(&file)?)
        })
    }

    /// Only the statement counts: it proves itself, and the rest of a notice does not.
    fn take_notice(&self, kind: Kind, statement: Option<&str>) -> Result<Imported, Error> {
        match statement {
            Some(statement) => self.take_token(&statement.parse()?),
            None if kind == Kind::Test => {
                Ok(Imported::new("test", "a test notice arrived".into()).unchanged())
            }
            None => Err(Error::Refused(Refusal::malformed(
                format!("the `{kind}` notice carries no signed statement"),
                "Send it over a channel that its recipient reads, or let them poll for it.",
            ))),
        }
    }

    fn take_token(&self, token: &Token) -> Result<Imported, Error> {
        Ok(Imported {
            imported_by: Some(self.did().clone()),
            statement_hash: Some(Digest::of(token.as_str())),
            ..self.write(|step| step.take_statement(token))?
        })
    }
}

impl Step<'_> {
    pub(crate) fn take_statement(&mut self, token: &Token) -> Result<Imported, Refusal> {
        match token.kind() {
            Some(Revocation::KIND) => self.take_revocation(token),
            Some(kind @ (BALLOT | DECISION)) => self.take_choice(kind, token),
            Some(MAPPING_DECISION) => self.take_mapping_decision(token),
            Some(RESULT) => self.take_result(token),
            Some(RECEIPT) => self.take_receipt(token),
            _ if KeyStatement::of(token).is_some() => self.take_key_statement(token),
            kind => Err(Refusal::malformed(
                format!(
                    "a token whose `csb_use` is {} is not a statement to import",
                    Quoted::new(kind.unwrap_or("absent"))
                ),
                "Keep a grant to instruct or delegate with, and give an instruction to `admit`.",
            )),
        }
    }

    fn take_operators_file(&mut self, file: &Object) -> Result<Imported, Refusal> {
        let (reason, next_step) = if file.contains_key("scope_mapping") {
            return self.take_table(&MappingTable::from_json(file)?);
        } else if file.contains_key("verificationMethod") || file.contains_key("csb_domain") {
            (
                "it introduces keys that nobody here has signed for",
                "If you trust where it came from, pin it instead.",
            )
        } else if TrustList::recognises(file) {
            return Ok(self.take_trust_list(&TrustList::from_json(file)?));
        } else {
            (
                "the JSON has none of `trust_declaration`, `scope_mapping`, `trusts`, `delegations` and `delegation`",
                "Import a signed statement, a mapping table or a v0.8 trust list.",
            )
        };
        Err(Refusal::malformed(reason, next_step))
    }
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
        }
    }

    pub(crate) fn unchanged(mut self) -> Self {
        self.changed = false;
        self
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
