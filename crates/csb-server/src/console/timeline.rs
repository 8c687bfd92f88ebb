//! What did my agents do? The executors' work, as one list.

use std::sync::Arc;

use csb_envelope::{Did, Timestamp};
use csb_mem::AuditId;
use csb_node::oversight::{Work, WorkPage, WorkQuery};
use serde::{Deserialize, Serialize};

use super::desk::Desk;
use super::merge::{Cursor, PAGE, Part};
use super::remote::Problem;
use super::seat::{Gap, Heard, Seat, gaps};

/// How many pages of one executor are read for a filter that has matched nothing yet.
const MAX_EMPTY_PAGES: usize = 3;

#[derive(Deserialize)]
pub(super) struct Wanted {
    #[serde(default)]
    query: WorkQuery,
    /// The one executor to ask.
    executor: Option<Did>,
    cursor: Option<Cursor<AuditId>>,
}

#[derive(Serialize)]
pub(super) struct Timeline {
    items: Vec<Line>,
    next: Option<Cursor<AuditId>>,
    gaps: Vec<Gap>,
}

/// One piece of work, by its executor's word.
#[derive(Serialize)]
pub(super) struct Line {
    executor: Did,
    keeps_text: bool,
    #[serde(flatten)]
    pub(super) work: Work,
}

impl Desk {
    pub(super) async fn timeline(self: &Arc<Self>, wanted: Wanted) -> Timeline {
        let cursor = wanted.cursor.unwrap_or_default();
        let query_for = |executor: &Did| {
            let mut query = wanted.query.clone();
            query.cursor = cursor.place_in(executor.as_str())?;
            Some(query).filter(|_| wanted.executor.as_ref().is_none_or(|only| only == executor))
        };
        let heard = self.gather(query_for, first_matches).await;
        let parts = heard.iter().filter_map(|heard| {
            let page = heard.value.as_ref()?;
            Some(Part {
                source: heard.executor.to_string(),
                items: lines(heard)
                    .take(PAGE)
                    .map(|it| (it.work.at, it.work.cursor, it))
                    .collect(),
                next: page.next,
                reached: page.reached.unwrap_or(Timestamp::MAX),
            })
        });
        let (items, next) = cursor.merge(parts.collect());
        Timeline {
            items,
            next,
            gaps: gaps(&heard),
        }
    }
}

/// The first page that has anything, if one comes soon.
pub(super) async fn first_matches(
    desk: Arc<Desk>,
    seat: Arc<Seat>,
    mut query: WorkQuery,
) -> Result<WorkPage, Problem> {
    let mut page = desk.ask(&seat, query.clone()).await?;
    for _ in 1..MAX_EMPTY_PAGES {
        if !page.items.is_empty() || page.next.is_none() {
            break;
        }
        query.cursor = page.next;
        page = desk.ask(&seat, query.clone()).await?;
    }
    Ok(page)
}

pub(super) fn lines(heard: &Heard<WorkPage>) -> impl Iterator<Item = Line> {
    heard.value.iter().flat_map(|page| {
        page.items.iter().map(|work| Line {
            executor: heard.executor.clone(),
            keeps_text: page.keeps_text,
            work: work.clone(),
        })
    })
}
