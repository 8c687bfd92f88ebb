//! Checking a long declaration's signature before its values are built.

use csb_envelope::json::{self, Document, Members, Object, Raw};
use csb_envelope::{Domain, MAX_MESSAGE_BYTES, Refusal, Timestamp};
use csb_sig::Directory;
use serde_json::json;

use super::{Declaration, SIGNATURE, WRAPPER, signature, too_large};

/// The most that is built from a declaration's file without a signature over it.
const MAX_UNSIGNED_BYTES: usize = 16 << 10;

impl Declaration {
    /// Refuses `document` unless it is a declaration that is short, or that an Origin in
    /// `directory` has signed.
    ///
    /// Reading and verifying a declaration makes several copies of its values. Call this first on
    /// what a stranger sent. What passes must still be read and [verified](Self::verify).
    pub fn screen(
        document: &Document<'_>,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let root = document.root();
        let Some((_, inner)) = root.members().find(|(name, _)| name == WRAPPER) else {
            return Err(Refusal::malformed(
                "it is not a signed statement",
                "Have the executor's operator import it.",
            ));
        };
        if root.source().len() <= MAX_UNSIGNED_BYTES {
            return Ok(());
        }
        document.check_density()?;
        let declaration = if inner.is_null() {
            root
        } else {
            inner.object()?
        };
        let [domain, proof] = declaration.pick(["from_domain", SIGNATURE]);
        let proof_bytes = proof.get().map_or(0, |proof| proof.source().len());
        if root.source().len() - declaration.source().len() + proof_bytes > MAX_UNSIGNED_BYTES {
            return Err(too_large(format!(
                "the file has over {MAX_UNSIGNED_BYTES} bytes that its signature does not cover"
            )));
        }

        let head = Object::from_iter([
            (SIGNATURE.into(), json!(proof.get())),
            ("from_domain".into(), json!(domain.get().map(Raw::shallow))),
        ]);
        let (key_id, signature) = Members::of(&head).required(SIGNATURE, signature)?;
        let domain: Domain = Members::of(&head).required("from_domain", json::parsed)?;
        let signed = declaration
            .canonical_without(SIGNATURE, MAX_MESSAGE_BYTES)
            .ok_or_else(|| {
                too_large(format!("the declaration is over {MAX_MESSAGE_BYTES} bytes"))
            })?;
        let signer = directory.verify_origin(&domain, key_id, &signed, &signature, now);
        signer.map_err(|refusal| refusal.within("trust declaration"))?;
        Ok(())
    }
}
