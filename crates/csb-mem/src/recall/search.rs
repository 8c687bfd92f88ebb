//! Search by words and by meaning (§7.2.3).

use std::collections::BTreeMap;

use serde::Serialize;

use super::ENTRIES;
use crate::storage::facets::{dot, unit_vectors};
use crate::storage::{Facets, Field, Filter, Order, Space, View, words};
use crate::{AuditId, Embedder, Entry, Error, Names, Query, Reader, Recall};

const MAX_QUESTION_CHARS: usize = 256;

/// Chinese particles. A pair such as 的委 can be rare and yet says nothing, so ranking leaves them out.
const PARTICLES: [char; 4] = ['的', '了', '吗', '呢'];

/// What it adds to a score by meaning to involve all whom a question names. A sentence model hardly
/// tells one name from another, and the index does.
const NAME_WEIGHT: f64 = 1.0;

/// What it adds to have all of a question's words: enough to single out an id.
const WORD_WEIGHT: f64 = 0.2;

/// An entry that a search found.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Hit {
    /// How well it fits. Scores compare only within one search.
    pub score: f64,
    /// The entry.
    #[serde(flatten)]
    pub entry: Entry,
}

impl<V: View> Recall<V> {
    /// Finds `text` in the entries that meet `query`, in English or Chinese whichever they are
    /// shown in. An alias finds its principal's entries.
    ///
    /// If some entries have every word, these are the newest of them. Otherwise they are the ones
    /// with the most and rarest words. There is one page, of `query`'s limit.
    pub fn search(&self, text: &str, query: &Query) -> Result<Vec<Hit>, V::Error> {
        let (limit, words) = (query.checked_limit()?, words_of(text, self.reader.names())?);
        let within = query.filter(&self.reader, ENTRIES)?;
        let every_word = Filter::All(words.iter().cloned().chain([within.clone()]).collect());
        let exact = (self.view).find(every_word, Order::Descending, None, limit)?;
        if !exact.is_empty() {
            return self.best(exact.into_iter().map(|id| (1.0, id)).collect(), limit);
        }
        let telling = words_of(&text.replace(PARTICLES, " "), self.reader.names());
        let mut scored = self.score_words(&within, [(telling.unwrap_or(words), 1.0)])?;
        scored.retain(|(score, _)| *score > 0.0);
        self.best(scored, limit)
    }

    /// The entries that meet `query` and best answer `text`, by meaning and by words together.
    ///
    /// Each call embeds the scopes, actions and resources of those entries, each distinct text once.
    /// There is one page, of `query`'s limit.
    pub fn search_by_meaning(
        &self,
        text: &str,
        query: &Query,
        embedder: &dyn Embedder,
    ) -> Result<Vec<Hit>, V::Error> {
        let question = Question::new(text, query, &self.reader, embedder)?;
        let ids = self.all(query.filter(&self.reader, ENTRIES)?)?;
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let mut facets = Vec::new();
        for id in &ids {
            let record = self.view.load(*id)?;
            facets.push(record.map_or_else(Facets::default, |(_, event, _)| Facets::of(&event)));
        }
        let vectors = Space::new(embedder)?.place(&facets)?;
        let mut vectors: BTreeMap<_, _> = ids.into_iter().zip(vectors).collect();
        question.rank(self, |id| Ok(vectors.remove(&id)))
    }

    /// Each entry `within`, oldest first, with its score: for each group of words, the group's worth
    /// times the entry's share of those that any entry has.
    ///
    /// Words weigh as in BM25, counted among these entries alone so that hidden ones sway no score.
    fn score_words(
        &self,
        within: &Filter,
        groups: impl IntoIterator<Item = (Vec<Filter>, f64)>,
    ) -> Result<Vec<(f64, AuditId)>, V::Error> {
        let entries = self.all(within.clone())?.into_iter();
        let mut scored: Vec<_> = entries.map(|id| (0.0, id)).collect();
        for (words, worth) in groups {
            let (mut shares, mut whole) = (vec![0.0; scored.len()], 0.0);
            for word in words {
                let found = self.all(word.and(within.clone()))?;
                if found.is_empty() {
                    continue;
                }
                let others = scored.len().saturating_sub(found.len());
                let weight = ((others as f64 + 0.5) / (found.len() as f64 + 0.5)).ln_1p();
                whole += weight;
                let mut found = found.iter().peekable();
                for ((_, id), share) in scored.iter().zip(&mut shares) {
                    *share += found.next_if_eq(&id).map_or(0.0, |_| weight);
                }
            }
            for ((score, _), share) in scored.iter_mut().zip(shares) {
                if share > 0.0 {
                    *score += worth * share / whole;
                }
            }
        }
        Ok(scored)
    }

    /// The entries with the highest scores, and of equal ones the newest.
    fn best(&self, mut scored: Vec<(f64, AuditId)>, limit: usize) -> Result<Vec<Hit>, V::Error> {
        let order =
            |a: &(f64, AuditId), b: &(f64, AuditId)| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1));
        if scored.len() > limit {
            scored.select_nth_unstable_by(limit, order);
            scored.truncate(limit);
        }
        scored.sort_unstable_by(order);
        let hit = |(score, id)| Ok(self.entry_at(id)?.map(|entry| Hit { score, entry }));
        let hits = scored
            .into_iter()
            .filter_map(|found| hit(found).transpose());
        hits.collect()
    }
}

/// A search by meaning that has been checked and embedded, for a database that keeps each entry's
/// vector. Making it runs the model, and ranking does not, so no lock need be held over the model.
#[derive(Clone, Debug)]
pub struct Question {
    query: Query,
    words: Vec<Filter>,
    principals: Vec<Filter>,
    vector: Vec<f32>,
}

impl Question {
    /// Asks `text` of the entries that meet `query`, with the aliases that `reader` has.
    pub fn new(
        text: &str,
        query: &Query,
        reader: &Reader,
        embedder: &dyn Embedder,
    ) -> Result<Self, Error> {
        query.checked_limit()?;
        Ok(Self {
            query: query.clone(),
            words: words_of(text, reader.names())?,
            principals: matches(text, reader.names(), &[Field::Grantor, Field::Grantee]),
            vector: unit_vectors(embedder, &[text])?.pop().unwrap_or_default(),
        })
    }

    /// The best answers that `recall` can see. `vector_of` gives what [`Space::place`] made of an
    /// entry. One with no vector is scored by its words alone.
    pub fn rank<V: View>(
        self,
        recall: &Recall<V>,
        mut vector_of: impl FnMut(AuditId) -> Result<Option<Vec<f32>>, V::Error>,
    ) -> Result<Vec<Hit>, V::Error> {
        let within = self.query.filter(&recall.reader, ENTRIES)?;
        let groups = [(self.words, WORD_WEIGHT), (self.principals, NAME_WEIGHT)];
        let mut scored = recall.score_words(&within, groups)?;
        for (score, id) in &mut scored {
            *score += f64::from(dot(&vector_of(*id)?.unwrap_or_default(), &self.vector));
        }
        recall.best(scored, self.query.checked_limit()?)
    }
}

/// What each word of `text` matches. Aliases change, so they join the question, not the index.
fn words_of(text: &str, names: &Names) -> Result<Vec<Filter>, Error> {
    if text.chars().nth(MAX_QUESTION_CHARS).is_some() {
        return Err(Error::invalid(format_args!(
            "the search is over {MAX_QUESTION_CHARS} characters long; shorten it"
        )));
    }
    let words = matches(text, names, &[Field::Word]);
    if words.is_empty() {
        return Err(Error::invalid(
            "the search has no letter or digit in it; give a word to look for",
        ));
    }
    Ok(words)
}

fn matches(text: &str, names: &Names, fields: &[Field]) -> Vec<Filter> {
    let ways = |word: String| {
        let ways = fields.iter().map(|field| Filter::either(*field, &word));
        (word.clone(), ways.collect())
    };
    let mut words: BTreeMap<String, Vec<Filter>> =
        words::of_question(text).into_iter().map(ways).collect();
    for (alias, did) in names.aliases() {
        words::of_text(alias, |word| {
            if let Some(ways) = words.get_mut(word) {
                ways.push(Filter::either(Field::Party, did.as_str()));
            }
        });
    }
    words.into_values().map(Filter::Any).collect()
}
