//! Queries and verification at 100,000 and 1,000,000 records, in a file.
//!
//! Criterion gives no percentiles or peak memory, so this times each call itself. It needs 2 GB
//! in the temporary directory.

use std::error::Error;
use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use csb_envelope::{DelegationRef, Did, Instruction, InstructionId, Level, Scopes, Timestamp};
use csb_mem::{AuditId, DataKey, DelegationStatus, EntryId, Event, EventKind, Reader};
use csb_store::{Checks, Query, Recall, Replica, Store};
use fastrand::Rng;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const AGENTS: u64 = 200;
const SCOPES: u64 = 50;
/// Delegations under way at once. Each has ten records.
const WAVE: u64 = 1000;
const START: u64 = 1_800_000_000_000;
const CALLS: usize = 5000;

fn main() -> Result<()> {
    let key = DataKey::from_bytes(&[7; 32]).ok_or("no key")?;
    if let Some(path) = std::env::var_os("CSB_BENCH_VERIFY") {
        return verify(&Store::open(Path::new(&path), &key)?);
    }
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("csb.db");
    let store = Store::create(&path, &key)?;
    let replica = Replica::new(store.clone(), ());
    for size in [100_000, 1_000_000] {
        let before = store.head()?.size();
        for wave in before / (WAVE * 10)..size / (WAVE * 10) {
            let records = (0..WAVE * 10)
                .map(|n| event(wave * WAVE + n % WAVE, n / WAVE))
                .collect::<Result<Vec<_>>>()?;
            replica.write(|_, ledger| {
                for (event, private) in records {
                    let at = Timestamp::from_millis(START + ledger.next_id().position() * 1000);
                    ledger.append(at, event, private);
                }
            })?;
        }
        let started = Instant::now();
        store.index()?;
        let megabytes = |name| {
            folder
                .path()
                .join(name)
                .metadata()
                .map(|file| file.len() / 1_000_000)
        };
        println!(
            "\n{size} records: ledger {} MB, views {} MB, indexed at {:.0} records/s",
            megabytes("csb.db")?,
            megabytes("csb.db-views")?,
            (size - before) as f64 / started.elapsed().as_secs_f64()
        );
        queries(&store, size)?;
        // A process of its own, so that its peak memory is the verifier's.
        Command::new(std::env::current_exe()?)
            .env("CSB_BENCH_VERIFY", &path)
            .status()?;
    }
    Ok(())
}

fn queries(store: &Store, size: u64) -> Result<()> {
    let (node, now) = (agent(0)?, Timestamp::from_millis(START + size * 1000));
    let recall = store.recall(Reader::new(&origin()?, &node, now));
    let outsider = store.recall(Reader::new(&agent(1)?, &node, now));
    let rng = &mut Rng::with_seed(7);
    let page = |recall: &Recall, query: Query| {
        assert_eq!(black_box(recall.entries(&query)?).items.len(), 50);
        Ok(())
    };

    let entry_id = |rng: &mut Rng| {
        Ok(EntryId::of(
            store
                .record(AuditId::new(rng.u64(1..=size)))?
                .ok_or("no record")?
                .leaf(),
        ))
    };
    // Drawn beforehand, so that reading them leaves nothing in SQLite's cache for the lookup.
    let mut ids = (0..CALLS)
        .map(|_| entry_id(rng))
        .collect::<Result<Vec<_>>>()?;
    measure("entry by id", CALLS, || {
        Ok(recall.entry(ids.pop().ok_or("no id")?)?.ok_or("no entry")?)
    })?;
    measure("delegation by id", CALLS, || {
        let found = recall.delegation(&delegation(rng.u64(..size / 10))?)?;
        Ok(found.ok_or("no delegation")?)
    })?;
    let grantee = |rng: &mut Rng| Query::new().grantee(&format!("agent-{}", rng.u64(..AGENTS)));
    let scope = |rng: &mut Rng| Query::new().scope(&format!("scope-{}", rng.u64(..SCOPES)));
    let time = |rng: &mut Rng| Timestamp::from_millis(START + rng.u64(size / 2..size) * 1000);
    measure("page by grantee", CALLS, || page(&recall, grantee(rng)))?;
    measure("page by scope and status", CALLS, || {
        page(&recall, scope(rng).status(DelegationStatus::Revoked))
    })?;
    measure("page by grantee, tag and time", CALLS, || {
        page(&recall, grantee(rng).tag("event:executed").until(time(rng)))
    })?;
    measure("page by scope, private hidden", CALLS, || {
        page(&outsider, scope(rng).until(time(rng)))
    })?;
    measure("page of delegations", CALLS, || {
        Ok(recall.delegations(&scope(rng).until(time(rng)))?)
    })?;
    let ten = Query::new().limit(10);
    measure("full text, every word", CALLS, || {
        Ok(recall.search(&format!("撤销 {}", rng.u64(..SCOPES)), &ten)?)
    })?;
    measure("full text, ranked", 20, || {
        Ok(recall.search("what did agent 7 deploy", &ten)?)
    })?;
    measure("stats", 20, || Ok(recall.stats(&Query::new())?))
}

fn measure<T>(name: &str, calls: usize, mut call: impl FnMut() -> Result<T>) -> Result<()> {
    let mut times: Vec<Duration> = Vec::new();
    for _ in 0..calls {
        let started = Instant::now();
        black_box(call()?);
        times.push(started.elapsed());
    }
    times.sort_unstable();
    println!(
        "  {name:<32} p50 {:>9.1?}  p99 {:>9.1?}",
        times[calls / 2],
        times[calls * 99 / 100]
    );
    Ok(())
}

fn verify(store: &Store) -> Result<()> {
    for (name, checks) in [
        ("verify", Checks::new()),
        ("verify --deep", Checks::new().deep()),
    ] {
        let started = Instant::now();
        let audit = store.audit(&checks)?;
        assert_eq!(audit.indexed, audit.head.size());
        let rate = audit.head.size() as f64 / started.elapsed().as_secs_f64();
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        println!(
            "  {name:<32} {rate:.0} records/s, peak {}",
            peak.unwrap_or("unknown").trim()
        );
    }
    Ok(())
}

/// The record `step` of delegation `number`: its grant, four tasks, and its end or a fifth task.
fn event(number: u64, step: u64) -> Result<(Event, bool)> {
    let mut rng = Rng::with_seed(number);
    let (holder, scope) = (
        agent(rng.u64(..AGENTS))?,
        format!("scope-{}", rng.u64(..SCOPES)),
    );
    let (private, fate) = (rng.u8(..10) == 0, rng.u8(..10));
    let token: String = std::iter::repeat_with(|| rng.alphanumeric())
        .take(640)
        .collect();
    let mut event = match (step, fate) {
        (0, _) => Event::new(EventKind::Granted)
            .with("kind", "scoped")
            .with_token(&token),
        (9, 0..2) => Event::new(EventKind::Revoked).with_token(&token),
        (9, 2..8) => Event::new(EventKind::Expired),
        _ => {
            let (task, is_new) = ((step - 1) / 2, step % 2 == 1);
            let mut event = match is_new {
                true => Event::new(EventKind::Admitted).with_token(&token),
                false => Event::new(EventKind::Completed),
            };
            event.instruction_id = Some(InstructionId::new(&holder, &format!("{number} {task}")));
            event.instruction = Some(Instruction::new(
                &format!("service/{}", (number + task) % 5000),
                "deploy",
            )?);
            event.with("msg_hash", &token[..43])
        }
    };
    (event.actor, event.delegations, event.chain) = (
        Some(holder.clone()),
        vec![delegation(number)?],
        vec![origin()?, holder],
    );
    (event.scope, event.level) = (Some(Scopes::new([scope])?), Some(Level::Execute));
    Ok((event, private))
}

fn origin() -> Result<Did> {
    Ok("did:csb:acme:origin:owner".parse()?)
}

fn agent(number: u64) -> Result<Did> {
    Ok(format!("did:csb:acme:agent:agent-{number}").parse()?)
}

fn delegation(number: u64) -> Result<DelegationRef> {
    Ok(DelegationRef::new(origin()?, &format!("del_{number:032x}")))
}
