//! Full-text search.

use std::collections::BTreeMap;

use csb_mem::{AuditId, Entry, Names};
use serde::Serialize;

use crate::error::Fallible;
use crate::query::invalid;
use crate::views::bits::Bits;
use crate::views::rows::Order;
use crate::views::select::Selector;
use crate::views::term::Field;
use crate::views::{Moment, words};
use crate::{Error, Query, Recall};

const MAX_QUESTION_CHARS: usize = 256;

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

impl Recall {
    /// Finds `text` in the entries that meet `query`, in English or Chinese whichever they are
    /// shown in. An alias finds its principal's entries.
    ///
    /// If some entries have every word, these are the newest of them. Otherwise they are the ones
    /// with the most and rarest words. There is one page, of `query`'s limit.
    pub fn search(&self, text: &str, query: &Query) -> Result<Vec<Hit>, Error> {
        let (limit, words) = (query.checked_limit()?, question(text, self.reader.names())?);
        let within = query.selector(&self.reader, (Field::Entry, ""))?;
        self.store.view(|moment| {
            let every_word = Selector::All(words.iter().cloned().chain([within.clone()]).collect());
            let exact = every_word.take(&moment.rows, Order::Descending, None, limit)?;
            if !exact.is_empty() {
                return self.hits(moment, exact.into_iter().map(|id| (1.0, id)));
            }
            let mut best = Best::new(limit);
            score_words(
                moment,
                [(words, 1.0)],
                &within.collect(&moment.rows)?,
                |id, share| {
                    if share > 0.0 {
                        best.offer(share, id);
                    }
                    Ok(())
                },
            )?;
            self.hits(moment, best.finish())
        })
    }

    pub(super) fn hits(
        &self,
        moment: &Moment<'_>,
        ranked: impl Iterator<Item = (f64, AuditId)>,
    ) -> Fallible<Vec<Hit>> {
        let hit = |(score, id)| Ok(self.entry_at(moment, id)?.map(|entry| Hit { score, entry }));
        ranked.filter_map(|found| hit(found).transpose()).collect()
    }
}

/// What each word of `text` matches. Aliases change, so they join the question, not the index.
pub(super) fn question(text: &str, names: &Names) -> Fallible<Vec<Selector>> {
    if text.chars().nth(MAX_QUESTION_CHARS).is_some() {
        return Err(invalid(format!(
            "the search is over {MAX_QUESTION_CHARS} characters long; shorten it"
        )));
    }
    let words = matches(text, names, &[Field::Word]);
    if words.is_empty() {
        return Err(invalid(
            "the search has no letter or digit in it; give a word to look for".into(),
        ));
    }
    Ok(words)
}

/// What each word of `text` matches as the name of a principal.
pub(super) fn principals(text: &str, names: &Names) -> Vec<Selector> {
    matches(text, names, &[Field::Grantor, Field::Grantee])
}

fn matches(text: &str, names: &Names, fields: &[Field]) -> Vec<Selector> {
    let ways = |word: String| {
        let ways = fields.iter().map(|field| Selector::either(*field, &word));
        (word.clone(), ways.collect())
    };
    let mut words: BTreeMap<String, Vec<Selector>> =
        words::of_question(text).into_iter().map(ways).collect();
    for (alias, did) in names.aliases() {
        words::of_text(alias, |word| {
            if let Some(ways) = words.get_mut(word) {
                ways.push(Selector::either(Field::Party, did.as_str()));
            }
        });
    }
    words.into_values().map(Selector::Any).collect()
}

/// Visits each of `entries` with its score: for each group of words, the group's worth times its share
/// of those that any entry has.
///
/// Words weigh as in BM25, counted among `entries` alone so that hidden ones sway no score.
pub(super) fn score_words(
    moment: &Moment<'_>,
    groups: impl IntoIterator<Item = (Vec<Selector>, f64)>,
    entries: &BTreeMap<u64, Bits>,
    mut visit: impl FnMut(AuditId, f64) -> Fallible<()>,
) -> Fallible<()> {
    let total: u64 = entries.values().map(Bits::len).sum();
    let mut weighted = Vec::new();
    for (words, worth) in groups {
        let mut group = Vec::new();
        for word in words {
            let (mut counter, mut found) = (word.clone(), 0);
            for (block, bits) in entries {
                found += counter
                    .bits(&moment.rows, Order::Ascending, *block)?
                    .and(bits)
                    .len();
            }
            let weight = (((total - found) as f64 + 0.5) / (found as f64 + 0.5)).ln_1p();
            group.extend((found > 0).then_some((word, weight)));
        }
        let whole: f64 = group.iter().map(|(_, weight)| weight).sum();
        weighted.extend(
            group
                .into_iter()
                .map(|(word, weight)| (word, worth * weight / whole)),
        );
    }
    for (block, bits) in entries {
        let matches = weighted.iter_mut().map(|(word, weight)| {
            Ok((word.bits(&moment.rows, Order::Ascending, *block)?, *weight))
        });
        let matches = matches.collect::<Fallible<Vec<_>>>()?;
        for position in bits.positions(*block) {
            let shares = matches.iter().filter(|(bits, _)| bits.contains(position));
            visit(AuditId::new(position), shares.map(|(_, share)| share).sum())?;
        }
    }
    Ok(())
}

/// Keeps the highest scores, and of equal ones the newest.
pub(super) struct Best {
    limit: usize,
    found: Vec<(f64, AuditId)>,
}

impl Best {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            found: Vec::new(),
        }
    }

    pub(super) fn offer(&mut self, score: f64, id: AuditId) {
        self.found.push((score, id));
        if self.found.len() >= self.limit * 2 + 1024 {
            self.trim();
        }
    }

    pub(super) fn finish(mut self) -> impl Iterator<Item = (f64, AuditId)> {
        self.trim();
        self.found.into_iter()
    }

    fn trim(&mut self) {
        self.found
            .sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
        self.found.truncate(self.limit);
    }
}
