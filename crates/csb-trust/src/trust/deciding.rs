//! Signing mapping decisions, and taking them in. Only the newest on a scope counts.

use csb_envelope::{Domain, MappingFunctions, Refusal, Scope, Timestamp};
use csb_sig::{Directory, EarlyStatements, Identity, Token};

use crate::decision::check_origin;
use crate::decisions::History;
use crate::held::MILLISECOND;
use crate::{Confirmation, MappingDecision, Trust, VerifiedDecision};

/// What [`Trust::decide`] did with a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decided {
    /// Whether it has become the newest on its scope. If so, assess the open instructions again.
    pub is_new: bool,
    /// Whether the scope stands as it says. If not, it has lapsed or a newer one counts.
    pub is_in_force: bool,
}

/// What [`Trust::drop_discredited`] took away.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dropped {
    /// The domains whose declarations fell.
    pub declarations: Vec<Domain>,
    /// The scopes whose confirmations fell, each with its domain.
    pub confirmations: Vec<(Domain, Scope)>,
}

impl Trust {
    /// Signs `decision` as an Origin, dated so that it follows the last one on its scope that was
    /// signed or taken in here. It counts only where it is then given to [`decide`](Self::decide).
    pub fn sign_decision(
        &mut self,
        origin: &Identity,
        decision: &MappingDecision,
        now: Timestamp,
    ) -> Result<Token, Refusal> {
        let (source, scope) = (decision.source_domain(), decision.scope());
        // The clock may have gone back since the last decision. A decline counts at any date, so
        // it is dated after that one. A confirmation cannot be, so it names that date.
        let history = self.decisions.history(source, scope);
        let last = history.decided.max(history.signed);
        let ahead = last.filter(|date| *date > now);
        let rank = ahead.map_or(now, |date| date + MILLISECOND);
        let token = match decision.target() {
            Some(_) => decision.sign(origin, now, ahead)?,
            None => decision.sign(origin, rank, None)?,
        };
        self.decisions
            .edit(source, scope, |history| history.signed = Some(rank));
        Ok(token)
    }

    /// Takes in the Origin's signed decision, unless a newer one on its scope counts.
    ///
    /// A confirmation is refused if the table in force does not give its target, or if it is dated
    /// ahead. One that is dated far ahead counts as made at `now` if it comes again.
    pub fn decide(
        &mut self,
        verified: &VerifiedDecision,
        functions: &MappingFunctions,
        now: Timestamp,
    ) -> Result<Decided, Refusal> {
        let decision = &verified.decision;
        let (source, scope) = (decision.source_domain(), decision.scope());
        check_origin(
            verified.signer.owner(),
            &self.local,
            "decide a mapping here",
        )?;
        let dated = self.date_if_newest(verified, now)?;
        if dated.is_some() {
            if let Some(target) = decision.target() {
                self.confirm(source, scope, target, functions, now)?;
            } else if !self.withdraw_confirmation(source, scope) && !verified.is_awaited {
                decision.check_spelling()?;
            }
            self.decisions.edit(source, scope, |history| {
                let signer = decision.target().map(|_| verified.signer.clone());
                history.once_declined |= signer.is_some() && history.is_declined();
                (history.decided, history.confirmed_by) = (dated, signer);
                history.has_fallen = false;
            });
        } else if decision.target().is_none()
            && !self.decisions.history(source, scope).is_declined()
        {
            // It came after a newer confirmation, and holds if that lapses, as it would have in order.
            self.decisions
                .edit(source, scope, |history| history.once_declined = true);
        }
        let in_force = self.digest_for(source, now);
        let confirmed = self.confirmation(source, scope);
        let confirmed = confirmed.filter(|given| Some(given.table()) == in_force);
        Ok(Decided {
            is_new: dated.is_some(),
            is_in_force: confirmed.as_ref().map(Confirmation::target) == decision.target(),
        })
    }

    /// The scopes of `source` that the Origin has declined, and that so map only while a
    /// [confirmation](Self::confirmation) is in force.
    pub fn declined(&self, source: &Domain) -> Vec<Scope> {
        self.decisions.declined(source)
    }

    /// Drops each declaration and confirmation whose key is revoked in `directory`, or was unpinned
    /// along with all its successors. Call it whenever an Origin's keys change.
    ///
    /// The date of each stays, so that importing an older one cannot restore it.
    pub fn drop_discredited(&mut self, directory: &Directory) -> Dropped {
        let declarations = self.drop_declarations(|signer| directory.is_discredited(signer));
        let fallen = self.decisions.all().filter(|(_, history)| {
            (history.confirmed_by.as_ref()).is_some_and(|key| directory.is_discredited(key))
        });
        let confirmations: Vec<_> = fallen
            .map(|(source, history)| (source, history.scope))
            .collect();
        for (source, scope) in &confirmations {
            self.withdraw_confirmation(source, scope);
            self.decisions.edit(source, scope, |history| {
                (history.confirmed_by, history.has_fallen) = (None, !history.once_declined);
            });
        }
        Dropped {
            declarations,
            confirmations,
        }
    }

    /// The date to keep for `verified`, or `None` if a newer decision on its scope counts.
    fn date_if_newest(
        &mut self,
        verified: &VerifiedDecision,
        now: Timestamp,
    ) -> Result<Option<Timestamp>, Refusal> {
        let decision = &verified.decision;
        let (source, scope) = (decision.source_domain(), decision.scope());
        let History {
            decided,
            has_fallen,
            ..
        } = self.decisions.history(source, scope);
        let far_ahead = now + EarlyStatements::NEAR;
        let mut early = self.decisions.early.get();
        let rank = early.date_of(verified.digest, verified.issued_at);
        let mut dated = rank;
        if rank > far_ahead {
            dated = early.arrive(verified.digest, verified.issued_at, now);
            self.decisions.early.set(early);
        }

        if decision.target().is_none() {
            // Other signers date in whole seconds. Of two with one date, the one that declines counts.
            let takes_back = self.confirmation(source, scope).is_some();
            let is_newest =
                has_fallen || decided < Some(rank) || (decided == Some(rank) && takes_back);
            // Where the last date is far ahead already, a confirmation must name the later one.
            let last = decided.unwrap_or_default();
            let kept = if last > far_ahead {
                rank
            } else {
                dated.max(last)
            };
            return Ok(is_newest.then_some(kept));
        }
        verified.too_early.clone().map_or(Ok(()), Err)?;
        Ok(match verified.replaces {
            Some(replaced) if decided > Some(now) && decided <= Some(replaced) => {
                Some(replaced + MILLISECOND)
            }
            _ => (decided < Some(dated)).then_some(dated),
        })
    }
}
