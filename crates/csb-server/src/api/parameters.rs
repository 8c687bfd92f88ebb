//! A request's path, query and members, with mistakes answered as refusals.

use std::str::FromStr;

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use csb_envelope::json::Object;
use csb_envelope::{Quoted, Refusal};

use crate::failure::Failure;

/// The most items in a page of any list.
pub(super) const MAX_LIMIT: usize = csb_store::Query::MAX_LIMIT;

/// The only parameter of a list whose pages have a fixed size.
pub(super) const CURSOR: &[(&str, &str)] = &[("cursor", "The `next` of the page before.")];

/// The `{id}` of the path.
pub(super) struct Id(pub(super) String);

impl Id {
    pub(super) fn parsed<T: FromStr<Err = Refusal>>(&self) -> Result<T, Refusal> {
        self.0.parse()
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Failure;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self, Failure> {
        let Path(id) = Path::from_request_parts(head, state)
            .await
            .map_err(unreadable)?;
        Ok(Self(id))
    }
}

/// The query's names and values, in order.
pub(super) struct Parameters(Vec<(String, String)>);

impl Parameters {
    /// Takes out the parameter `name`, which may be given once.
    pub(super) fn take(&mut self, name: &str) -> Result<Option<String>, Refusal> {
        let mut values = self.0.extract_if(.., |(given, _)| given == name);
        match (values.next(), values.next()) {
            (first, None) => Ok(first.map(|(_, value)| value)),
            _ => Err(Refusal::malformed(
                format!("`{name}` is given twice"),
                "Give it once.",
            )),
        }
    }

    /// Takes out `limit`, the size of a page.
    pub(super) fn take_limit(&mut self, default: usize) -> Result<usize, Refusal> {
        match self.take("limit")?.map_or(Ok(default), |it| number(&it))? {
            limit @ 1..=MAX_LIMIT => Ok(limit),
            limit => Err(Refusal::malformed(
                format!("a page of {limit} is not possible"),
                format!("Ask for 1 to {MAX_LIMIT}, and use the cursor for more."),
            )),
        }
    }

    /// Takes out `cursor`, the place where the page before ended.
    pub(super) fn take_cursor<T: FromStr>(&mut self) -> Result<Option<T>, Refusal> {
        let parse = |text: String| {
            text.parse().map_err(|_| {
                Refusal::malformed(
                    format!("{} is not a cursor of this list", Quoted::new(&text)),
                    "Pass the cursor that came with the page before, unchanged.",
                )
            })
        };
        self.take("cursor")?.map(parse).transpose()
    }

    /// Takes out `limit` and `cursor`, as a query of the ledger.
    pub(super) fn take_page(&mut self, default: usize) -> Result<csb_store::Query, Refusal> {
        let query = csb_store::Query::new().limit(self.take_limit(default)?);
        Ok(self
            .take_cursor()?
            .into_iter()
            .fold(query, csb_store::Query::after))
    }

    /// What has not been taken.
    pub(super) fn rest(self) -> Vec<(String, String)> {
        self.0
    }

    /// Refuses what has not been taken.
    pub(super) fn end(self) -> Result<(), Refusal> {
        self.0
            .first()
            .map_or(Ok(()), |(name, _)| Err(unknown(name)))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Parameters {
    type Rejection = Failure;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Failure> {
        let Query(pairs) = Query::try_from_uri(&head.uri).map_err(unreadable)?;
        Ok(Self(pairs))
    }
}

/// A misspelt filter must not pass for one that matched everything.
fn unknown(name: &str) -> Refusal {
    Refusal::malformed(
        format!("{} is not a parameter of this route", Quoted::new(name)),
        "See /openapi.json for those that are.",
    )
}

/// Refuses a member of `body` that is not `known`, so that a misspelt one is not ignored.
pub(super) fn check_members(
    body: &Object,
    what: &str,
    known: &[&str],
    shape: &'static str,
) -> Result<(), Refusal> {
    match body.keys().find(|name| !known.contains(&name.as_str())) {
        Some(name) => Err(Refusal::malformed(
            format!("{what} has no member {}", Quoted::new(name)),
            shape,
        )),
        None => Ok(()),
    }
}

pub(super) fn number<T: FromStr>(text: &str) -> Result<T, Refusal> {
    text.parse().map_err(|_| {
        Refusal::malformed(
            format!("{} is not a whole number", Quoted::new(text)),
            "Give digits only.",
        )
    })
}

fn unreadable<E>(_: E) -> Refusal {
    Refusal::malformed("the URL cannot be read", "Percent-encode it from UTF-8.")
}
