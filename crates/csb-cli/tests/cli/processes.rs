//! Many processes on one home, and processes that are killed.

use std::io::{BufRead, BufReader};
use std::process::Child;

use serde_json::Value;

use crate::conflicts::Rivals;
use crate::world::{Home, Run, World, outcome, send, text};

const PROCESSES: usize = 12;

/// Starts every process before giving any its request, so that they race for the store.
fn race(executor: &Home, requests: &[String]) -> Vec<Child> {
    let start = |_| executor.command("--json admit -").spawn().unwrap();
    let mut children: Vec<_> = requests.iter().map(start).collect();
    for (child, request) in children.iter_mut().zip(requests) {
        send(child, request);
    }
    children
}

fn verdicts(children: Vec<Child>) -> Vec<Value> {
    let verdict = |child| Run::wait(child).verdict();
    children.into_iter().map(verdict).collect()
}

#[track_caller]
fn assert_one_admitted(executor: &Home, requests: &[String], others: &str) {
    let verdicts = verdicts(race(executor, requests));
    let mut outcomes: Vec<_> = verdicts.iter().map(outcome).collect();
    outcomes.sort_unstable();
    assert_eq!(
        outcomes,
        [vec!["admitted"], vec![others; requests.len() - 1]].concat()
    );
    executor.run("audit verify").ok();
}

#[test]
fn one_message_is_admitted_once() {
    let (_world, origin, agent, executor) = World::with_trio();
    let request = agent.instruct(&executor, &origin.grant(&agent, ""), "");
    assert_one_admitted(&executor, &vec![request; PROCESSES], "replayed");
}

#[test]
fn a_single_use_grant_is_used_once() {
    let (_world, origin, agent, executor) = World::with_trio();
    let chain = origin.grant(&agent, &format!("--max-uses 1 --at {}", executor.did));
    let requests = [(); PROCESSES].map(|()| agent.instruct(&executor, &chain, ""));
    assert_one_admitted(&executor, &requests, "used_up");
}

#[test]
fn retries_of_one_instruction_are_admitted_once() {
    let (_world, origin, agent, executor) = World::with_trio();
    let chain = origin.grant(&agent, "");
    let requests = [(); PROCESSES].map(|()| agent.instruct(&executor, &chain, "--jti job"));
    assert_one_admitted(&executor, &requests, "duplicate");
}

#[test]
fn of_many_inits_one_makes_the_home() {
    let world = World::new();
    let home = world.home("shared");
    let init = |number| home.command(&format!("--json init did:csb:home:agent:a{number}"));
    let children: Vec<_> = (0..PROCESSES)
        .map(|number| init(number).spawn().unwrap())
        .collect();
    let runs = children.into_iter().map(Run::wait);
    let mut made: Vec<_> = runs.filter(|run| run.status != Some(2)).collect();
    assert_eq!(made.len(), 1, "{made:?}");
    assert_eq!(made.remove(0).json(0)["did"], home.json("did")["id"]);
}

#[test]
fn opposed_instructions_are_never_both_live() {
    let rivals = Rivals::new();
    let options = ["", "--level request", "--irreversible"]
        .into_iter()
        .cycle();
    let pairs = options.take(PROCESSES / 2).enumerate();
    let requests: Vec<_> = pairs
        .flat_map(|(number, options)| rivals.requests(&format!("deploy/{number}"), options))
        .collect();
    for pair in verdicts(race(&rivals.executor, &requests)).chunks(2) {
        let is_live = |verdict: &&Value| {
            verdict["status"] != "refused"
                && outcome(&rivals.executor.recheck(verdict)) == "admitted"
        };
        assert_eq!(pair.iter().filter(is_live).count(), 1, "{pair:?}");
    }
}

#[test]
fn a_revocation_in_one_process_holds_at_once_in_the_others() {
    let (_world, origin, agent, executor) = World::with_trio();
    let chain = origin.grant(&agent, "");
    let request = || agent.instruct(&executor, &chain, "");
    // This process is a host that has had the home open all along.
    let host = csb::Node::open(&executor.path).unwrap();
    assert_eq!(host.admit(request()).status(), csb::Status::Admitted);

    executor.import(origin.feed("revoke --chain -", &chain).ok());
    assert_eq!(host.admit(request()).code(), Some(csb::Code::Revoked));
    assert_eq!(outcome(&executor.admit(request())), "revoked");
}

#[test]
fn every_printed_verdict_survives_a_kill() {
    let (_world, origin, agent, executor) = World::with_trio();
    let chain = origin.grant(&agent, "");
    let (mut printed, mut silent) = (Vec::new(), Vec::new());
    for round in 0..4 {
        let requests = [(); 8].map(|()| agent.instruct(&executor, &chain, ""));
        let mut children = race(&executor, &requests);
        let mut outputs: Vec<_> = children
            .iter_mut()
            .map(|child| BufReader::new(child.stdout.take().unwrap()))
            .collect();
        // The moment one has spoken, the others are somewhere between opening and closing the store.
        assert!(!outputs[round].fill_buf().unwrap().is_empty());
        children.iter_mut().for_each(|child| child.kill().unwrap());
        for ((mut child, output), request) in children.into_iter().zip(outputs).zip(requests) {
            child.wait().unwrap();
            match serde_json::from_reader::<_, Value>(output) {
                Ok(verdict) => printed.push((verdict, request)),
                Err(_) => silent.push(request),
            }
        }
        executor.run("audit verify").ok();
    }

    assert!(printed.len() >= 4);
    let host = csb::Node::open(&executor.path).unwrap();
    for (verdict, request) in &printed {
        assert_eq!(outcome(verdict), "admitted");
        let audit_id = text(&verdict["audit_id"]).parse().unwrap();
        let records = host.ledger().records(audit_id, 1).unwrap();
        let recorded = records[0].event().unwrap().unwrap().instruction_id.unwrap();
        assert_eq!(verdict["instruction_id"], recorded.to_string());
        assert_eq!(host.admit(request).code(), Some(csb::Code::Replayed));
    }
    // One that was killed before it spoke has committed everything or nothing.
    for request in silent {
        let again = host.admit(request);
        assert!(
            matches!(again.code(), None | Some(csb::Code::Replayed)),
            "{again}"
        );
        assert_ne!(again.status(), csb::Status::Duplicate);
    }
}
