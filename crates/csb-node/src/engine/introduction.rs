//! Pinning another domain's introduction, with a record of each change.

use csb_envelope::{Domain, Refusal};
use csb_trust::{Introduced, Introduction};

use crate::engine::Engine;
use crate::engine::imported::Imported;
use crate::engine::statements::Came;

impl Engine<'_> {
    /// `domain` is the one that the operator expects.
    pub(crate) fn pin_domain(
        &mut self,
        domain: &Domain,
        introduction: &Introduction,
    ) -> Result<Imported, Refusal> {
        let mut warnings = Vec::new();
        let pinned = introduction.pin_with(domain, |item| {
            let imported = match item {
                Introduced::Origin(own) if *own.did() == self.state.did => return Ok(()),
                Introduced::Origin(document) => self.introduce(document),
                Introduced::Statement(token) => self.take_key_statement(token, Came::Now),
                Introduced::Declaration(declaration) => {
                    self.take_declaration(declaration, Came::Now)
                }
            };
            warnings.extend_from_slice(imported?.warnings());
            Ok(())
        })?;
        for origin in introduction.left_out(self.state.directory(), self.now) {
            if origin != self.state.did {
                self.withdraw_origin(&origin);
                warnings.push(format!("dropped {origin}, which the file leaves out; what it signed no longer counts here"));
            }
        }
        for refusal in &pinned.skipped_origins {
            warnings.push(format!("skipped an Origin: {refusal}"));
        }
        for refusal in &pinned.skipped_statements {
            warnings.push(format!("skipped a statement: {refusal}"));
        }
        let imported = Imported::new("csb_domain", pinned.to_string());
        Ok(warnings.into_iter().fold(imported, Imported::with_warning))
    }
}
