//! Times csb and its peers interleaved, in units of F, one `verify_strict`.
//!
//! `--json` prints one object of the ratios. `--quick` leaves out the durable rows, which take minutes.
//! `--rules` times the rows on rules alone.

mod durable;
mod ours;
mod peers;
mod rounds;
mod rules;

use std::collections::BTreeMap;
use std::process::ExitCode;

type Figures = BTreeMap<&'static str, f64>;

const ROWS: &[(&str, &str)] = &[
    ("f_micros", "F, one verify_strict, in µs"),
    ("warm", "admit, chain seen before, in F"),
    ("cold", "admit, chain never seen, in F"),
    ("warm_precomputed", "warm, with precomputation"),
    ("cold_precomputed", "cold, with precomputation"),
    ("stateless", "Verifier, three signatures never seen, in F"),
    ("token", "one plain token, in F"),
    ("token_precomputed", "the same, with precomputation"),
    ("jsonwebtoken", "jsonwebtoken, one token, in F"),
    ("biscuit", "biscuit-auth, three blocks, in F"),
    ("tenuo", "tenuo, three warrants and a proof, in F"),
    ("tenuo_over_warm", "tenuo's time over warm"),
    ("tenuo_over_cold", "tenuo's time over cold"),
    ("biscuit_over_warm", "biscuit-auth's time over warm"),
    ("biscuit_over_cold", "biscuit-auth's time over cold"),
    (
        "biscuit_over_stateless",
        "biscuit-auth's time over Verifier's",
    ),
    (
        "warm_without_rules",
        "a warm admit with three arguments, in F",
    ),
    (
        "warm_with_rules",
        "the same under 30 rules and a budget, in F",
    ),
    ("rules_extra", "what the rules and the budget add, in F"),
    ("tenuo_with_rules", "tenuo on the same rules, in F"),
    ("two_threads", "warm rate, two threads over one"),
    ("two_threads_f", "the same for verify_strict alone"),
    ("tokens_per_second", "plain tokens a second on two threads"),
    (
        "tokens_per_second_precomputed",
        "the same, with precomputation",
    ),
    (
        "fdatasyncs_per_second",
        "raw appends with fdatasync, a second",
    ),
    ("durable_single", "one caller on SQLite, over that"),
    ("durable_group", "64 callers over one"),
    ("durable_per_second", "durable admits a second, 64 callers"),
    ("at_1m", "that at 1,000,000 records over 100,000"),
];

fn main() -> ExitCode {
    let flags: Vec<String> = std::env::args().skip(1).collect();
    let has = |flag: &str| flags.iter().any(|given| given == flag);
    if flags
        .iter()
        .any(|flag| !["--json", "--quick", "--rules"].contains(&flag.as_str()))
    {
        eprintln!("usage: compare [--json] [--quick] [--rules]");
        return ExitCode::from(2);
    }

    let mut figures = with_rules();
    if !has("--rules") {
        figures.extend(in_memory());
    }
    if !has("--rules") && !has("--quick") {
        figures.extend(durable::commits());
        figures.extend(durable::growth());
    }
    if has("--json") {
        println!("{}", serde_json::json!(figures));
        return ExitCode::SUCCESS;
    }
    for (key, what) in ROWS {
        let Some(&value) = figures.get(key) else {
            continue;
        };
        let decimals = if value < 100.0 { 2 } else { 0 };
        println!("{key:<30} {what:<44} {value:>8.decimals$}");
    }
    ExitCode::SUCCESS
}

fn with_rules() -> Figures {
    let unit = ours::unit("f", 1, ours::BATCH);
    let times = rounds::interleave(120, rules::cases().into_iter().chain([unit]).collect());
    let mut figures = Figures::from([
        ("f_micros", times.seconds("f") * 1e6),
        (
            "rules_extra",
            times.excess("warm_with_rules", "warm_without_rules", "f"),
        ),
    ]);
    for name in ["warm_without_rules", "warm_with_rules", "tenuo_with_rules"] {
        figures.insert(name, times.ratio(name, "f"));
    }
    figures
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
        "stateless",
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
        (
            "biscuit_over_stateless",
            times.ratio("biscuit", "stateless"),
        ),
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
