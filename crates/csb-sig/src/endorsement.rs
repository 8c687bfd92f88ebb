//! An Origin's word on another's document: the endorsement of an agent, or the addition of an Origin.

use csb_envelope::json::{self, Members};
use csb_envelope::{Code, Did, Refusal, Timestamp};

use crate::claims::Dated;
use crate::directory::check_not_removed;
use crate::lifecycle::ADDITION;
use crate::principal::Endorsement;
use crate::{DidDocument, Directory, EarlyStatements, Identity, Principal, Statement, Token};

pub(crate) fn sign(
    origin: &Identity,
    kind: &str,
    document: &DidDocument,
    now: Timestamp,
) -> Result<Token, Refusal> {
    check_parties(origin.did(), kind, document.did())?;
    document.caps().check_spelling()?;
    let claims = [
        ("sub", document.did().as_str().into()),
        ("document", document.to_json().into()),
    ];
    Statement::sign(origin, kind, claims, now)
}

/// Its subject as `token` leaves it, or `None` if the token is no news.
pub(crate) fn evaluate(
    token: &Token,
    kind: &str,
    directory: &Directory,
    now: Timestamp,
) -> Result<Option<Principal>, Refusal> {
    let word = Word::read(token, kind, directory)?;
    let known = directory.principal(&word.subject);
    if let Some(pinned) = known.filter(|it| kind == ADDITION && it.is_pinned()) {
        return word.rank_pinned(pinned, now);
    }
    let is_first_on_own_key = known.is_some_and(|own| {
        directory.is_own(&own.did) && own.endorsement.is_none() && word.lists_key_of(own)
    });
    if let Some(own) = known.filter(|_| is_first_on_own_key && !word.is_from_owner()) {
        return word.keep_to_send(own, now);
    }
    let newer = known.filter(|known| !is_first_on_own_key && word.is_older_than(known));
    if newer.is_some_and(|known| !word.sets_caps_of(known, now)) {
        return Ok(None);
    }

    let (statement, document) = word.verify(now)?;
    // Any Origin may bring in someone new.
    if known.is_some() {
        directory.check_governs(&statement, "change the document of", &word.subject)?;
    }
    let (origin, mut principal) = (
        statement.issuer(),
        directory.principal_or_unknown(&word.subject),
    );
    if let Some(known) = newer {
        principal.set_origins_caps(origin, word.dated, document.caps());
        return Ok((principal != *known).then_some(principal));
    }
    // An Origin's caps replace those of the Origins below it, and of those that it follows.
    principal.change_caps(|all| {
        all.origins
            .retain(|setter, _| directory.overseers(setter).all(|it| it != origin))
    });
    principal.set_origins_caps(origin, word.dated, document.caps());
    check_not_removed(&principal, &document)?;
    principal.adopt_endorsed(&document, word.dated, directory.policy());
    principal.endorsement = Some(word.signed_with(&statement));
    if kind == ADDITION {
        word.put_below(&mut principal, &statement, now);
    }
    Ok(Some(principal))
}

/// What a statement claims, which is enough to tell that it is no news.
struct Word<'a> {
    token: &'a Token,
    kind: &'a str,
    directory: &'a Directory,
    issuer: Option<Did>,
    subject: Did,
    dated: Timestamp,
}

impl<'a> Word<'a> {
    fn read(token: &'a Token, kind: &'a str, directory: &'a Directory) -> Result<Self, Refusal> {
        let members = Members::of(token.claims());
        Ok(Self {
            subject: members.required("sub", json::parsed)?,
            dated: token.read_claims(Dated::read)?.issued_at,
            issuer: (members.required("iss", |name| directory.resolve_issuer(json::name(name)?)))
                .ok(),
            token,
            kind,
            directory,
        })
    }

    fn document(&self) -> Result<DidDocument, Refusal> {
        Members::of(self.token.claims())
            .required("document", |it| DidDocument::from_signed(json::object(it)?))
    }

    fn lists_key_of(&self, known: &Principal) -> bool {
        let is_its = |key| known.keys.iter().any(|it| it.listed && it.key == key);
        (self.document()).is_ok_and(|document| document.methods.iter().any(|it| is_its(it.key)))
    }

    fn is_from_owner(&self) -> bool {
        (self.issuer.iter()).any(|it| self.directory.is_owner(it))
    }

    /// An owner's word is never older than that of an Origin with caps, which may only have come first.
    fn is_older_than(&self, known: &Principal) -> bool {
        let is_outranked = known
            .endorsed_by()
            .is_some_and(|it| !self.directory.is_owner(it))
            && self.is_from_owner();
        !is_outranked
            && (self.dated < known.as_of
                || (self.dated == known.as_of && known.endorsement.is_some()))
    }

    /// An Origin's caps hold even where a pin, or another Origin's document, is newer. So do they
    /// where its own last word has a date that only a wrong clock could give. A newer word from above ends them.
    fn sets_caps_of(&self, known: &Principal, now: Timestamp) -> bool {
        let is_later = |last| last < Some(self.dated) || last > Some(now + EarlyStatements::NEAR);
        let is_overruled = |issuer| {
            self.directory
                .overseers(issuer)
                .any(|it| Some(it) == known.endorsed_by())
        };
        (self.token.claims().get("document"))
            .is_some_and(|document| document.get("delegation").is_some())
            && (self.issuer.iter()).any(|it| is_later(known.caps_dated(it)) && !is_overruled(it))
            && !known.is_unpinned()
    }

    fn verify(&self, now: Timestamp) -> Result<(Statement<'a>, DidDocument), Refusal> {
        let (statement, subject) = (
            Statement::verify(self.token, self.kind, self.directory, now)?,
            &self.subject,
        );
        let (origin, document) = (statement.issuer(), self.document()?);
        if document.did() != subject {
            return Err(Refusal::malformed(
                format!(
                    "`sub` is {subject}, but the document is that of {}",
                    document.did()
                ),
                "Set `sub` to the document's `id`.",
            ));
        }
        check_parties(origin, self.kind, subject)?;
        if self.kind == ADDITION {
            self.directory.check_in_office(origin, self.dated)?;
            let line: Vec<_> = self
                .directory
                .with_sponsors(origin)
                .map(Principal::did)
                .collect();
            if line.contains(&subject) || line.len() >= Directory::MAX_RANKS {
                return Err(Refusal::new(
                    Code::UntrustedRoot,
                    format!(
                        "{origin} cannot add {subject}: it is below that Origin, or too far below a pinned one"
                    ),
                    "Have an Origin nearer the top add it.",
                ));
            }
        }
        Ok((statement, document))
    }

    fn signed_with(&self, statement: &Statement<'_>) -> Endorsement {
        Endorsement {
            token: self.token.to_string(),
            by: statement.key().clone(),
        }
    }

    /// An Origin with caps has no say over the directory's own keys, but peers may need its word.
    fn keep_to_send(&self, own: &Principal, now: Timestamp) -> Result<Option<Principal>, Refusal> {
        let kept = own.to_send.as_ref().and_then(|it| it.parse::<Token>().ok());
        if kept.is_some_and(|it| {
            it.read_claims(Dated::read)
                .is_ok_and(|kept| kept.issued_at >= self.dated)
        }) {
            return Ok(None);
        }
        self.verify(now)?;
        let mut own = own.clone();
        own.to_send = Some(self.token.to_string());
        Ok(Some(own))
    }

    /// An addition gives a pinned Origin its place and its caps, so that the order of the two makes no
    /// difference. Its keys stay the operator's.
    fn rank_pinned(
        &self,
        pinned: &Principal,
        now: Timestamp,
    ) -> Result<Option<Principal>, Refusal> {
        if pinned.last_capped_at() >= Some(self.dated) || !self.lists_key_of(pinned) {
            return Ok(None);
        }
        let ((statement, document), directory) = (self.verify(now)?, self.directory);
        // Every Origin is pinned in its own home, and must learn its place there too.
        let is_vouched = |it: &Principal| it.endorsed_by().or(it.adder()) == Some(&pinned.did);
        if !directory.is_own(&pinned.did)
            || pinned.addition.is_some()
            || directory.principals().any(is_vouched)
        {
            directory.check_governs(&statement, "add", &self.subject)?;
        }
        let mut principal = pinned.for_change();
        principal.set_origins_caps(statement.issuer(), self.dated, document.caps());
        self.put_below(&mut principal, &statement, now);
        Ok(Some(principal))
    }

    fn put_below(&self, principal: &mut Principal, addition: &Statement<'_>, now: Timestamp) {
        let (adder, directory) = (addition.issuer(), self.directory);
        for former in directory
            .superiors(&self.subject)
            .take_while(|it| *it != adder)
        {
            // An addition that is signed again keeps an early date.
            let until = directory.left_at(former).unwrap_or(self.dated.max(now));
            principal.former_adders.retain(|(did, _)| did != former);
            principal.former_adders.push((former.clone(), until));
        }
        principal.addition = Some(self.signed_with(addition));
        principal.change_caps(|all| all.origins.retain(|setter, _| setter == adder));
    }
}

fn check_parties(origin: &Did, kind: &str, subject: &Did) -> Result<(), Refusal> {
    if subject.is_worker() {
        return Err(Refusal::new(
            Code::UntrustedRoot,
            format!("{subject} is a worker's name, which only a grant can bind to a key"),
            "Give the agent another DID.",
        ));
    }
    let is_addition = kind == ADDITION;
    if origin.is_origin()
        && origin != subject
        && subject.is_origin() == is_addition
        && subject.is_in(&origin.domain())
    {
        return Ok(());
    }
    let (verb, next_step) = match is_addition {
        true => (
            "add",
            "Only an Origin adds, and only another Origin of its own domain. Endorse an agent.",
        ),
        false => (
            "endorse",
            "Only an Origin endorses, and only the agents of its own domain. Bring in an Origin with `csb origin add`.",
        ),
    };
    Err(Refusal::new(
        Code::UntrustedRoot,
        format!("{origin} cannot {verb} {subject}"),
        next_step,
    ))
}
