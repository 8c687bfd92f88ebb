//! What the Origin has signed, and what came of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use csb_envelope::{DelegationRef, Did, Digest, InstructionId, Refusal, Timestamp, json};
use csb_node::oversight::WorkQuery;
use csb_node::{Error, Logged, StatementKind};
use csb_sig::Token;
use serde::{Deserialize, Serialize};

use super::answers::{self, Answer, Route, Subject};
use super::arrivals::Arrivals;
use super::desk::Desk;
use super::merge::{Cursor, PAGE, Part};
use super::seat::{Gap, gaps};
use super::timeline::{Line, lines};

/// How many of the log's statements are read for one page, or to find one by its hash.
const READ: usize = 1000;

const LOG: &str = "log";
const ANSWERS: &str = "answers";

#[derive(Deserialize)]
pub(super) struct Wanted {
    /// The hash of the one statement to give.
    id: Option<Digest>,
    /// Whether to give only those that have not arrived where they must.
    #[serde(default)]
    only_stuck: bool,
    cursor: Option<Cursor<String>>,
}

#[derive(Serialize)]
pub(super) struct History {
    items: Vec<Signed>,
    next: Option<Cursor<String>>,
    /// How the instructions stand that the items bear on.
    results: Vec<Line>,
    gaps: Vec<Gap>,
}

/// One statement.
#[derive(Serialize)]
pub(super) struct Signed {
    id: Digest,
    kind: String,
    at: Timestamp,
    claims: json::Object,
    token: String,
    /// The one executor that it is for.
    executor: Option<Did>,
    subjects: Vec<Subject>,
    /// Who holds the grant that it revokes.
    holder: Option<Did>,
    #[serde(flatten)]
    arrivals: Arrivals,
}

impl Desk {
    pub(super) async fn signed(self: &Arc<Self>, wanted: Wanted) -> Result<History, Refusal> {
        let reading = self.at_home(move |_, desk| match wanted.id {
            Some(id) => Ok((Vec::from_iter(desk.find_signed(id)?), None)),
            None if wanted.only_stuck => {
                let stuck = desk.stuck()?.into_iter().take(PAGE);
                Ok((
                    stuck
                        .map(|it| desk.of_logged(&it))
                        .collect::<Result<_, _>>()?,
                    None,
                ))
            }
            None => desk.signed_page(wanted.cursor.unwrap_or_default()),
        });
        let (items, next) = reading.await?;
        let query_for = |executor: &Did| {
            let for_it = items
                .iter()
                .filter(|it| it.executor.as_ref() == Some(executor));
            let ids: BTreeSet<InstructionId> =
                for_it.flat_map(|it| &it.subjects).map(|it| it.id).collect();
            let mut query = WorkQuery::default();
            query.instructions = ids.into_iter().collect();
            Some(query).filter(|it| !it.instructions.is_empty())
        };
        let heard = self.ask_all(query_for).await;
        Ok(History {
            results: heard.iter().flat_map(lines).collect(),
            gaps: gaps(&heard),
            items,
            next,
        })
    }

    /// The statement with this hash, if it is among the latest.
    pub(super) fn find_signed(&self, id: Digest) -> Result<Option<Signed>, Error> {
        if let Some(logged) = self.node().statements().with_hash(id)? {
            return self.of_logged(&logged).map(Some);
        }
        let answer = answers::latest(self.node())?
            .into_iter()
            .find(|it| it.id() == id);
        Ok(answer.and_then(|it| self.of_answer(it)))
    }

    /// The log has what commands signed too. The home's answers have the rest.
    fn signed_page(
        &self,
        cursor: Cursor<String>,
    ) -> Result<(Vec<Signed>, Option<Cursor<String>>), Error> {
        enum Found {
            Logged(Logged),
            Answer(Answer),
        }
        let (node, mut parts) = (self.node(), Vec::new());
        if let Some(place) = cursor.place_in(LOG) {
            let read = node
                .statements()
                .newest(place.and_then(|it| it.parse().ok()), READ)?;
            let last = read
                .get(READ - 1)
                .map(|it| (it.position().to_string(), it.at()));
            let acts = read.into_iter().filter(|it| self.is_an_act(it));
            let acts = acts.map(|it| (it.at(), it.position().to_string(), Found::Logged(it)));
            parts.push(part(LOG, acts, last));
        }
        if let Some(place) = cursor.place_in(ANSWERS) {
            let read = node
                .notes()
                .list::<Answer>(answers::PREFIX, place.as_deref(), 4 * PAGE)?;
            let last = read.get(4 * PAGE - 1).map(|(key, it)| (key.clone(), it.at));
            let unlogged = read
                .into_iter()
                .filter(|(_, it)| !matches!(it.route, Route::Log));
            parts.push(part(
                ANSWERS,
                unlogged.map(|(key, it)| (it.at, key, Found::Answer(it))),
                last,
            ));
        }
        let (found, next) = cursor.merge(parts);
        let items = found.into_iter().filter_map(|found| match found {
            Found::Logged(logged) => Some(self.of_logged(&logged)),
            Found::Answer(answer) => self.of_answer(answer).map(Ok),
        });
        Ok((items.collect::<Result<_, _>>()?, next))
    }

    fn is_an_act(&self, logged: &Logged) -> bool {
        use StatementKind::{
            Decision, KeyRevocation, MappingDecision, Resumption, Revocation, Suspension,
        };
        logged.signer() == self.origin()
            && matches!(
                logged.kind(),
                Decision | KeyRevocation | MappingDecision | Resumption | Revocation | Suspension
            )
    }

    fn of_logged(&self, logged: &Logged) -> Result<Signed, Error> {
        let (id, token) = (Digest::of(logged.text()), logged.token());
        let claims = token
            .as_ref()
            .map(|it| it.claims().clone())
            .unwrap_or_default();
        let claim = |name| claims.get(name).and_then(|it| it.as_str());
        let answer = self
            .node()
            .notes()
            .get::<Answer>(&answers::key(logged.at(), id))?;
        // A command has signed a decision of which the console kept nothing.
        let side = claim("side").and_then(|it| it.parse().ok());
        let side = Vec::from_iter(side.map(|id| Subject::new(id, None, None)));
        let reach = self.reach_of(logged)?;
        Ok(Signed {
            id,
            kind: logged.kind().to_string(),
            at: logged.at(),
            token: logged.text().into(),
            executor: claim("aud").and_then(|it| it.parse().ok()),
            subjects: answer.map_or(side, |it| it.subjects),
            holder: reach.holder.clone(),
            arrivals: self.arrivals(logged, &reach)?,
            claims,
        })
    }

    fn of_answer(&self, answer: Answer) -> Option<Signed> {
        let token: Token = answer.token.parse().ok()?;
        Some(Signed {
            id: answer.id(),
            kind: token.kind()?.into(),
            at: answer.at,
            claims: token.claims().clone(),
            holder: None,
            arrivals: self.arrival_of(&answer),
            token: answer.token,
            executor: Some(answer.executor),
            subjects: answer.subjects,
        })
    }
}

fn part<T>(
    source: &str,
    items: impl Iterator<Item = (Timestamp, String, T)>,
    last: Option<(String, Timestamp)>,
) -> Part<String, T> {
    let (next, reached) = last.unzip();
    Part {
        source: source.into(),
        items: items.collect(),
        next,
        reached: reached.unwrap_or_default(),
    }
}

/// The grant that the revocation `token` names.
pub(super) fn revoked_by(token: &Token) -> Option<DelegationRef> {
    let claim = |name| token.claims().get(name)?.as_str();
    Some(DelegationRef::new(
        claim("delegation_iss")?.parse().ok()?,
        claim("delegation_id")?,
    ))
}
