//! `csb serve` under load, while it is killed and while its disk is full. `.ci/crashes` runs these.

mod commands;
mod load;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use self::load::{Answered, Load, Random};
use crate::serving::Served;
use crate::world::{Home, Running, World};

const CLIENTS: usize = 4;

/// Each home takes its share of the kills, so that some come while its state is small.
const HOMES: u64 = 5;
const KILLS_EACH: usize = 40;

#[test]
#[ignore = "slow; .ci/crashes runs it"]
fn two_hundred_kills_lose_nothing_and_admit_nothing_twice() {
    let (mut answers, mut cut_off, mut with_pages) = (0, 0, 0);
    for seed in 0..HOMES {
        let world = World::new();
        let home = world.home("home:agent:exec");
        let (mut load, mut random) = (Mutex::new(Load::new(&home, seed)), Random(seed));
        for round in 0..KILLS_EACH {
            if round % 8 == 7 {
                let _starting = Running(home.command(Served::LINE).spawn().unwrap());
                thread::sleep(Duration::from_micros(random.below(60_000)));
            }
            let served = Served::start(&home);
            // Only now that the server has recovered the store is it looked at.
            with_pages += usize::from(has_pages(&home));

            let (count, delay) = (random.below(12), random.below(15_000));
            cut_off += drive(&served, &load, |answered| {
                answered.iter().nth(usize::try_from(count).unwrap());
                thread::sleep(Duration::from_micros(delay));
                served.kill();
            });
        }
        let load = load.get_mut().unwrap();
        answers += load.check(&home, &Served::start(&home));
    }
    println!(
        "{answers} answers, {cut_off} calls cut off, {with_pages} kills of a store with pages"
    );
    assert!(with_pages > 0);
}

#[test]
#[ignore = "slow; .ci/crashes runs it"]
fn a_killed_guard_cancels_every_revoked_task_and_runs_none_twice() {
    crate::killed_guards::check(40, |_| {});
}

/// Has the clients call until the server is gone, and returns how many calls got no answer.
fn drive(served: &Served, load: &Mutex<Load>, kill: impl FnOnce(mpsc::Receiver<()>)) -> usize {
    let (tell, answered) = mpsc::channel();
    thread::scope(|scope| {
        for tell in vec![tell; CLIENTS] {
            scope.spawn(move || {
                loop {
                    let call = load.lock().unwrap().next_call();
                    let answer = call.make(served);
                    match load.lock().unwrap().note(call, answer) {
                        Answered::Yes => _ = tell.send(()),
                        Answered::No => break,
                        Answered::Unavailable => panic!("the store is unavailable"),
                    }
                }
            });
        }
        kill(answered);
    });
    load.lock().unwrap().unanswered()
}

/// Whether the state has outgrown the journal's tail, so that commits write pages.
fn has_pages(home: &Home) -> bool {
    let store = rusqlite::Connection::open(home.path.join("csb.db")).unwrap();
    store
        .prepare("SELECT 1 FROM pages")
        .unwrap()
        .exists([])
        .unwrap()
}

#[test]
#[ignore = "needs the small disk that .ci/crashes mounts"]
fn a_full_disk_gives_unavailable_and_service_resumes() {
    let disk = PathBuf::from(std::env::var_os("CSB_TEST_SMALL_DISK").unwrap());
    let (path, ballast) = (disk.join("home"), disk.join("ballast"));
    let home = Home {
        path,
        did: "did:csb:home:agent:exec".into(),
    };
    let (mut load, mut random) = (Load::new(&home, 0), Random(0));
    let (mut served, mut refused) = (Served::start(&home), 0);
    let call = |load: &mut Load, served: &Served| {
        let call = load.next_call();
        let answer = call.make(served);
        load.note(call, answer)
    };
    for round in 0..12 {
        // What is left free decides where in a commit or a checkpoint space runs out.
        let mut file = File::create(&ballast).unwrap();
        let full = io::copy(&mut io::repeat(1).take(256 << 20), &mut file).unwrap_err();
        assert_eq!(full.kind(), ErrorKind::StorageFull);
        let free = random.below(100) * 4096 * (round % 3);
        file.set_len(file.metadata().unwrap().len() - free).unwrap();
        drop(file);

        let mut answers = (0..1000).map(|_| call(&mut load, &served));
        assert_eq!(
            answers.find(|it| *it != Answered::Yes),
            Some(Answered::Unavailable)
        );
        // A commit may still fit in what the one that failed has left allocated.
        let more: Vec<_> = answers.take(8).collect();
        assert!(!more.contains(&Answered::No));
        refused += 1 + more
            .iter()
            .filter(|it| **it == Answered::Unavailable)
            .count();
        assert!((0..100).any(|_| load.admit_by_command(&home) == Answered::Unavailable));

        let is_killed = round % 4 == 3;
        if is_killed {
            served.kill();
        }
        fs::remove_file(&ballast).unwrap();
        if is_killed {
            served = Served::start(&home);
        }
        for _ in 0..20 {
            assert_eq!(call(&mut load, &served), Answered::Yes);
        }
    }
    let answers = load.check(&home, &served);
    println!("{answers} answers, {refused} unavailable");
}
