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
    let members = Members::of(token.claims());
    let subject: Did = members.required("sub", json::parsed)?;
    let dated = token.read_claims(Dated::read)?.issued_at;
    let read = || members.required("document", |it| DidDocument::from_signed(json::object(it)?));
    let known = directory.principal(&subject);
    let is_first_word_on_own_key = known.is_some_and(|own| {
        let is_own = |key| own.keys.iter().any(|it| it.listed && it.key == key);
        directory.is_own(&subject)
            && own.endorsement.is_none()
            && read().is_ok_and(|document| document.methods.iter().any(|it| is_own(it.key)))
    });
    let is_stale = |known: &&Principal| {
        dated < known.as_of || (dated == known.as_of && known.endorsement.is_some())
    };
    let newer = known.filter(is_stale).filter(|_| !is_first_word_on_own_key);
    // An Origin's caps hold even where a pin, or another Origin's document, is newer. So do they
    // where its own last word has a date that only a wrong clock could give.
    let sets_caps = |known: &Principal| {
        let issuer = members.required("iss", |name| directory.resolve_issuer(json::name(name)?));
        let document = members.find("document");
        let is_later = |last| last < Some(dated) || last > Some(now + EarlyStatements::NEAR);
        document.is_some_and(|document| document.get("delegation").is_some())
            && issuer.is_ok_and(|issuer| is_later(known.caps_dated(&issuer)))
            && !known.is_unpinned()
    };
    // No statement puts a pinned Origin below another.
    let is_pinned_origin = known.is_some_and(|known| {
        kind == ADDITION && known.added_by.is_none() && known.keys.iter().any(|key| key.listed)
    });
    if newer.is_some_and(|known| !sets_caps(known))
        || (is_pinned_origin && !is_first_word_on_own_key)
    {
        return Ok(None);
    }

    let statement = Statement::verify(token, kind, directory, now)?;
    let (origin, document) = (statement.issuer(), read()?);
    if *document.did() != subject {
        return Err(Refusal::malformed(
            format!(
                "`sub` is {subject}, but the document is that of {}",
                document.did()
            ),
            "Set `sub` to the document's `id`.",
        ));
    }
    check_parties(origin, kind, &subject)?;
    check_rank(origin, &subject, is_first_word_on_own_key, directory)?;
    let mut principal = directory.principal_or_unknown(&subject);
    // An heir's caps replace those of the Origins that it follows.
    principal.change_caps(|all| {
        (all.origins)
            .retain(|setter, _| newer.is_some() || directory.heirs(setter).all(|it| it != origin));
    });
    principal.set_origins_caps(origin, dated, document.caps());
    if let Some(known) = newer {
        return Ok((principal != *known).then_some(principal));
    }
    check_not_removed(&principal, &document)?;
    principal.adopt_endorsed(&document, dated, directory.policy());
    principal.endorsement = Some(Endorsement {
        token: token.to_string(),
        by: statement.key().clone(),
    });
    if kind == ADDITION {
        principal.added_by = Some(origin.clone());
        principal.change_caps(|all| all.origins.retain(|setter, _| setter == origin));
    }
    Ok(Some(principal))
}

fn check_parties(origin: &Did, kind: &str, subject: &Did) -> Result<(), Refusal> {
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

/// Any Origin may bring in someone new. Only one that governs a known principal may change it.
fn check_rank(
    origin: &Did,
    subject: &Did,
    is_own: bool,
    directory: &Directory,
) -> Result<(), Refusal> {
    if subject.is_origin() {
        directory.check_in_office(origin, Timestamp::MAX)?;
        let line: Vec<_> = directory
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
    match is_own || directory.principal(subject).is_none() {
        true => Ok(()),
        false => directory.check_governs(origin, "change the document of", subject),
    }
}
