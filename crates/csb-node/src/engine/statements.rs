//! Taking in signed statements, which prove themselves, and the operator's own files.

pub(crate) mod approvals;
pub(crate) mod choices;
mod keys;
pub(crate) mod mappings;
pub(crate) mod results;
pub(crate) mod revocations;
mod trust;

use csb_envelope::json::Object;
use csb_envelope::{MappingTable, Quoted, Refusal, Timestamp, TrustList, settings};
use csb_mem::EventKind;
use csb_sig::{Approval, Directory, KeyStatement, Revocation, Statement, Token};
use serde_json::json;

use crate::config::Config;
use crate::engine::Engine;
use crate::engine::imported::Imported;
use crate::engine::statements::choices::{BALLOT, DECISION};
use crate::engine::statements::mappings::MAPPING_DECISION;
use crate::engine::statements::results::{RECEIPT, RESULT};

/// Checks the signature of a statement, as [`Engine::take_statement`] first does. It needs no step,
/// so a forgery is refused with no lock held.
pub(crate) fn screen(token: &Token, directory: &Directory, now: Timestamp) -> Result<(), Refusal> {
    match token.kind() {
        Some(Revocation::KIND) => Revocation::verify(token, directory, now).map(drop),
        Some(kind @ (MAPPING_DECISION | Approval::KIND)) => {
            Statement::verify_any_date(token, kind, directory, now).map(drop)
        }
        Some(kind @ (BALLOT | DECISION | RESULT | RECEIPT)) => {
            Statement::verify(token, kind, directory, now).map(drop)
        }
        _ if KeyStatement::of(token).is_some() => {
            KeyStatement::evaluate(token, directory, now).map(drop)
        }
        _ => Err(not_a_statement(token)),
    }
}

/// A mapping table, with or without its wrapper.
fn is_table(file: &Object) -> bool {
    file.contains_key("scope_mapping")
        || file.contains_key("source_domain") && file.contains_key("rules")
}

fn not_a_statement(token: &Token) -> Refusal {
    Refusal::malformed(
        format!(
            "a token whose `csb_use` is {} is not a statement to import",
            Quoted::new(token.kind().unwrap_or("absent"))
        ),
        "Keep a grant to instruct or delegate with, and give an instruction to `admit`.",
    )
}

impl Engine<'_> {
    pub(crate) fn take_statement(&mut self, token: &Token) -> Result<Imported, Refusal> {
        match token.kind() {
            Some(Revocation::KIND) => self.take_revocation(token),
            Some(kind @ (BALLOT | DECISION)) => self.take_choice(kind, token),
            Some(MAPPING_DECISION) => self.take_mapping_decision(token),
            Some(Approval::KIND) => self.take_approval(token),
            Some(RESULT) => self.take_result(token),
            Some(RECEIPT) => self.take_receipt(token),
            _ if KeyStatement::of(token).is_some() => self.take_key_statement(token),
            _ => Err(not_a_statement(token)),
        }
    }

    pub(crate) fn take_operators_file(&mut self, file: &Object) -> Result<Imported, Refusal> {
        let (reason, next_step) = if is_table(file) {
            return self.take_table(&MappingTable::from_json(file)?);
        } else if file.contains_key("verificationMethod") || file.contains_key("csb_domain") {
            (
                "it introduces keys that nobody here has signed for",
                "If you trust where it came from, pin it instead.",
            )
        } else if TrustList::recognises(file) {
            return Ok(self.take_trust_list(&TrustList::from_json(file)?));
        } else if file.keys().any(|name| settings::knows::<Config>(name)) {
            (
                "it holds settings, which a node reads from its configuration",
                "Give it to `csb import --settings`, or parse it as a `Config` for `Builder::with_config`.",
            )
        } else {
            (
                "the JSON has none of `trust_declaration`, `scope_mapping`, `trusts`, `delegations` and `delegation`",
                "Import a signed statement, a mapping table or a v0.8 trust list. Give settings to `csb import --settings`.",
            )
        };
        Err(Refusal::malformed(reason, next_step))
    }

    pub(crate) fn take_trust_list(&mut self, list: &TrustList) -> Imported {
        self.change_settings(|settings| list.merge_into(&mut settings.local_entries));
        self.note(EventKind::Setting, "local_entries", |event| {
            event.with("entries", json!(list.entries()))
        });
        let summary = format!(
            "took {} local entries, which count only for peers in legacy mode",
            list.entries().len()
        );
        let skipped = list
            .damaged()
            .iter()
            .map(|refusal| format!("skipped {}", refusal.reason()));
        skipped.fold(Imported::new("trust_list", summary), Imported::with_warning)
    }
}
