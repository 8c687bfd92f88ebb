use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use csb_envelope::Code;
use csb_node::{Error, Node, Stage, Verdict};

use crate::blocking;
use crate::body::Received;

/// Upper bounds of the latency buckets, in seconds.
const BUCKETS: [f64; 10] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];

/// Counts since the process began. No label comes from a caller, so the series are bounded.
#[derive(Clone, Debug, Default)]
pub(crate) struct Metrics(Arc<Mutex<Counts>>);

#[derive(Debug, Default)]
struct Counts {
    verdicts: BTreeMap<(String, &'static str), u64>,
    responses: BTreeMap<u16, u64>,
    within: [u64; BUCKETS.len()],
    total_time: Duration,
}

/// The figures that are read from the store, and so are the same at every replica.
pub(crate) struct Stored {
    ledger_records: u64,
    held: usize,
    running: usize,
    unconfirmed_stops: usize,
}

impl Stored {
    pub(crate) fn read(node: &Node) -> Result<Self, Error> {
        let count = |stage| node.jobs().count(stage);
        Ok(Self {
            ledger_records: node.ledger().head()?.size(),
            held: count(Stage::Held)? + count(Stage::Ready)?,
            running: count(Stage::Running)?,
            unconfirmed_stops: count(Stage::StopUnconfirmed)?,
        })
    }
}

impl Metrics {
    /// Has `node` judge `request`, and counts the verdict.
    pub(crate) async fn admit(&self, node: &Node, request: Received) -> Verdict {
        let started = Instant::now();
        // The thread keeps the turn, since it goes on when the caller hangs up.
        let judge = move |node: &Node| node.admit_since(request.began(), request.bytes());
        let verdict = blocking::verdict(node, judge).await;
        self.count_verdict(&verdict, started.elapsed());
        verdict
    }

    pub(crate) fn count_verdict(&self, verdict: &Verdict, taken: Duration) {
        let labels = (
            verdict.status().to_string(),
            verdict.code().map_or("", Code::as_str),
        );
        let mut counts = self.counts();
        *counts.verdicts.entry(labels).or_default() += 1;
        counts.total_time += taken;
        for (count, bound) in counts.within.iter_mut().zip(BUCKETS) {
            *count += u64::from(taken.as_secs_f64() <= bound);
        }
    }

    pub(crate) fn count_response(&self, status: StatusCode) {
        *self.counts().responses.entry(status.as_u16()).or_default() += 1;
    }

    /// Prometheus's text format, version 0.0.4.
    pub(crate) fn render(&self, stored: Option<Stored>) -> String {
        let counts = self.counts();
        let mut text = String::new();
        let mut family = |name: &str, kind: &str, help: &str, rows: Vec<String>| {
            _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
            for row in rows {
                _ = writeln!(text, "{name}{row}");
            }
        };

        let rows = counts.verdicts.iter().map(|((status, code), count)| {
            format!("{{status=\"{status}\",code=\"{code}\"}} {count}")
        });
        family(
            "csb_verdicts_total",
            "counter",
            "Verdicts given.",
            rows.collect(),
        );

        let total: u64 = counts.verdicts.values().sum();
        let buckets = BUCKETS.iter().zip(counts.within);
        let rows = buckets
            .map(|(bound, count)| format!("_bucket{{le=\"{bound}\"}} {count}"))
            .chain([
                format!("_bucket{{le=\"+Inf\"}} {total}"),
                format!("_sum {}", counts.total_time.as_secs_f64()),
                format!("_count {total}"),
            ]);
        let help = "Time from a whole request to its recorded verdict.";
        family("csb_admit_seconds", "histogram", help, rows.collect());

        let responses = counts.responses.iter();
        let rows = responses.map(|(status, count)| format!("{{status=\"{status}\"}} {count}"));
        family(
            "csb_http_responses_total",
            "counter",
            "HTTP responses sent.",
            rows.collect(),
        );

        let rows = vec![format!(" {}", u8::from(stored.is_some()))];
        family(
            "csb_store_up",
            "gauge",
            "Whether the store can be read.",
            rows,
        );
        let rows = stored.iter().map(|it| format!(" {}", it.ledger_records));
        family(
            "csb_ledger_records",
            "gauge",
            "Records in the ledger.",
            rows.collect(),
        );
        let rows = stored.iter().flat_map(|it| {
            [("held", it.held), ("running", it.running)]
                .map(|(stage, count)| format!("{{stage=\"{stage}\"}} {count}"))
        });
        family(
            "csb_jobs",
            "gauge",
            "Instructions that guards hold, or that their agents run.",
            rows.collect(),
        );
        let rows = stored.iter().map(|it| format!(" {}", it.unconfirmed_stops));
        let help = "Instructions that have lost their authority, and that may still be running.";
        family("csb_unconfirmed_stops", "gauge", help, rows.collect());
        text
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
