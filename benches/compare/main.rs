//! Times csb and its peers interleaved, in units of F, one `verify_strict`.
//!
//! `--json` prints one object of the ratios. `--quick` leaves out the durable rows, which take minutes.

mod durable;
mod ours;
mod peers;
mod rounds;

use std::collections::BTreeMap;
use std::process::ExitCode;

use crate::Target::{AtLeast, AtMost};

type Figures = BTreeMap<&'static str, f64>;

#[derive(Clone, Copy)]
enum Target {
    AtMost(f64),
    AtLeast(f64),
}

const ROWS: &[(&str, &str, Option<Target>)] = &[
    ("f_micros", "F, one verify_strict, in µs", None),
    ("warm", "admit, chain seen before, in F", Some(AtMost(1.3))),
    ("cold", "admit, chain never seen, in F", Some(AtMost(4.6))),
    (
        "warm_precomputed",
        "warm, with precomputation",
        Some(AtMost(0.85)),
    ),
    (
        "cold_precomputed",
        "cold, with precomputation",
        Some(AtMost(2.8)),
    ),
    ("token", "one plain token, in F", None),
    (
        "token_precomputed",
        "the same, with precomputation",
        Some(AtMost(0.7)),
    ),
    ("jsonwebtoken", "jsonwebtoken, one token, in F", None),
    ("biscuit", "biscuit-auth, three blocks, in F", None),
    ("tenuo", "tenuo, three warrants and a proof, in F", None),
    (
        "tenuo_over_warm",
        "tenuo's time over warm",
        Some(AtLeast(5.5)),
    ),
    ("tenuo_over_cold", "tenuo's time over cold", None),
    (
        "biscuit_over_warm",
        "biscuit-auth's time over warm",
        Some(AtLeast(3.5)),
    ),
    ("biscuit_over_cold", "biscuit-auth's time over cold", None),
    (
        "two_threads",
        "warm rate, two threads over one",
        Some(AtLeast(1.8)),
    ),
    ("two_threads_f", "the same for verify_strict alone", None),
    (
        "tokens_per_second",
        "plain tokens a second on two threads",
        None,
    ),
    (
        "tokens_per_second_precomputed",
        "the same, with precomputation",
        None,
    ),
    (
        "fdatasyncs_per_second",
        "raw appends with fdatasync, a second",
        None,
    ),
    (
        "durable_single",
        "one caller on SQLite, over that",
        Some(AtLeast(0.35)),
    ),
    ("durable_group", "64 callers over one", Some(AtLeast(3.0))),
    (
        "durable_per_second",
        "durable admits a second, 64 callers",
        None,
    ),
    (
        "at_1m",
        "that at 1,000,000 records over 100,000",
        Some(AtLeast(0.7)),
    ),
];

fn main() -> ExitCode {
    let flags: Vec<String> = std::env::args().skip(1).collect();
    let has = |flag: &str| flags.iter().any(|given| given == flag);
    if flags
        .iter()
        .any(|flag| flag != "--json" && flag != "--quick")
    {
        eprintln!("usage: compare [--json] [--quick]");
        return ExitCode::from(2);
    }

    let mut figures = in_memory();
    if !has("--quick") {
        figures.extend(durable::commits());
        figures.extend(durable::growth());
    }
    if has("--json") {
        println!("{}", serde_json::json!(figures));
        return ExitCode::SUCCESS;
    }
    for (key, what, target) in ROWS {
        let Some(&value) = figures.get(key) else {
            continue;
        };
        let judged = |sign, bound, is_met| {
            format!(
                "{sign} {bound:<4} {}",
                if is_met { "met" } else { "MISSED" }
            )
        };
        let target = target.map_or(String::new(), |target| match target {
            AtMost(bound) => judged('≤', bound, value <= bound),
            AtLeast(bound) => judged('≥', bound, value >= bound),
        });
        let decimals = if value < 100.0 { 2 } else { 0 };
        println!("{key:<30} {what:<42} {value:>8.decimals$}  {target}");
    }
    ExitCode::SUCCESS
}

fn in_memory() -> Figures {
    let times = rounds::interleave(
        60,
        ours::cases().into_iter().chain(peers::cases()).collect(),
    );
    let mut figures = Figures::new();
    for name in [
        "warm",
        "cold",
        "warm_precomputed",
        "cold_precomputed",
        "token",
        "token_precomputed",
        "jsonwebtoken",
        "biscuit",
        "tenuo",
    ] {
        figures.insert(name, times.ratio(name, "f"));
    }
    figures.extend([
        ("f_micros", times.seconds("f") * 1e6),
        ("tenuo_over_warm", times.ratio("tenuo", "warm")),
        ("tenuo_over_cold", times.ratio("tenuo", "cold")),
        ("biscuit_over_warm", times.ratio("biscuit", "warm")),
        ("biscuit_over_cold", times.ratio("biscuit", "cold")),
    ]);

    let times = rounds::interleave(20, ours::threaded_cases());
    figures.extend([
        ("two_threads", times.ratio("warm_on_one", "warm_on_two")),
        ("two_threads_f", times.ratio("f_on_one", "f_on_two")),
        ("tokens_per_second", times.seconds("token_on_two").recip()),
        (
            "tokens_per_second_precomputed",
            times.seconds("token_precomputed_on_two").recip(),
        ),
    ]);
    figures
}
