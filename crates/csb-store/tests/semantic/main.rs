//! Search with the real model, beside full text. `.ci/semantic` runs it, since it downloads 480 MB.
#![cfg(test)]
#![cfg(feature = "semantic")]

#[path = "../store/fixture.rs"]
#[expect(dead_code, reason = "shared with the other tests")]
mod fixture;
#[cfg(feature = "postgres")]
#[path = "../store/server.rs"]
mod server;

use std::path::PathBuf;
use std::time::Instant;

use csb_envelope::{DelegationRef, Did};
use csb_mem::{Embedder, Entry, EventKind, MiniLm, Names, Reader};
use csb_store::{Hit, Query, Recall};
use fastrand::Rng;

use self::fixture::{Home, START, did, doing, event};

const AGENTS: [(&str, &str); 8] = [
    ("ruolan", "若兰 🌸"),
    ("axuan", "阿轩 🔧"),
    ("moqiu", "墨丘 🧙"),
    ("zhouji", "舟楫 🚤"),
    ("jeason", "Jeason 💼"),
    ("xiaoman", "小满"),
    ("suyan", "苏砚"),
    ("nora", "Nora"),
];

/// A scope, and what is done under it.
const WORK: [(&str, &str, &str); 14] = [
    ("csb-protocol", "update", "spec/draft"),
    ("billing", "send", "statement"),
    ("database", "migrate", "schema"),
    ("recruiting", "schedule", "interview"),
    ("translation", "translate", "handbook"),
    ("security-review", "scan", "gateway"),
    ("deployment", "restart", "web"),
    ("customer-support", "answer", "ticket"),
    ("marketing", "publish", "campaign"),
    ("analytics", "refresh", "dashboard"),
    ("calendar", "move", "meeting"),
    ("差旅预订", "预订", "机票"),
    ("合同审核", "审阅", "协议书"),
    ("库存管理", "盘点", "仓库"),
];

fn model() -> MiniLm {
    let folder = std::env::var_os("CSB_MODEL").map_or_else(
        || PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("model"),
        PathBuf::from,
    );
    let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    MiniLm::from_hub(&hub, &folder, drop).unwrap()
}

/// One delegation for each agent and scope, some used, in conflict, revoked or expired.
fn corpus(home: &Home) {
    let rng = &mut Rng::with_seed(7);
    let mut pairs: Vec<_> = AGENTS
        .iter()
        .flat_map(|agent| WORK.map(|work| (agent.0, work)))
        .collect();
    pairs.extend(WORK.iter().step_by(2).map(|work| ("mingde", *work)));
    rng.shuffle(&mut pairs);
    for (number, (agent, (scope, action, resource))) in pairs.into_iter().enumerate() {
        let chain: [Did; 2] = match agent {
            "mingde" => [did("owner"), "did:csb:away:agent:mingde".parse().unwrap()],
            _ if rng.u8(..4) == 0 => ["did:csb:home:origin:qinglan".parse().unwrap(), did(agent)],
            _ => [did("yilan"), did(agent)],
        };
        let mut kinds = vec![EventKind::Granted];
        for _ in 0..rng.u8(1..=2) {
            kinds.extend([EventKind::Admitted, EventKind::Completed]);
        }
        kinds.extend((rng.u8(..4) == 0).then_some(EventKind::Conflict));
        kinds.extend([EventKind::Revoked, EventKind::Expired].get(rng.usize(..4)));
        for kind in kinds {
            let mut event = event(kind, "", agent, scope);
            event.delegations = vec![DelegationRef::new(
                chain[0].clone(),
                &format!("del_{number}"),
            )];
            (event.chain, event.cross_domain) = (chain.to_vec(), agent == "mingde");
            if matches!(
                kind,
                EventKind::Admitted | EventKind::Completed | EventKind::Conflict
            ) {
                event = doing(event, action, resource);
            }
            home.write(START, event, number % 10 == 0 && chain[0] == did("yilan"));
        }
    }
}

fn answers(entry: &Entry, label: &str) -> bool {
    let facts = &entry.metadata;
    label.split(' ').all(|condition| {
        let (name, values) = condition.split_once('=').unwrap();
        let fact = match name {
            "event" => facts.event.as_str(),
            "grantor" => facts.grantor.id(),
            "grantee" => facts.grantee.as_ref().unwrap().id(),
            "scope" => facts.scope[0].as_str(),
            _ => panic!("{name}"),
        };
        values.split('|').any(|value| value == fact)
    })
}

#[test]
#[ignore = "downloads the model"]
fn the_real_model_answers_questions_in_both_languages() {
    let (home, model) = (Home::new(), model());

    // Padding must change no vector, and the two languages must share one space.
    let texts = [
        "The permission was revoked.",
        "权限已被撤销。",
        "A long sentence about the weather in spring, which is often mild.",
    ];
    let (all, alone) = (
        model.embed(&texts).unwrap(),
        model.embed(&texts[..1]).unwrap(),
    );
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let cosine = |a: &[f32], b: &[f32]| dot(a, b) / (dot(a, a) * dot(b, b)).sqrt();
    assert_eq!(all[0].len(), 384);
    assert!(
        cosine(&all[0], &alone[0]) > 0.9999
            && cosine(&all[0], &all[1]) > 0.8
            && cosine(&all[0], &all[2]) < 0.3
    );

    corpus(&home);
    let mut aliases = AGENTS.map(|(id, alias)| (alias, did(id))).to_vec();
    aliases.extend([
        ("一澜", did("yilan")),
        ("青岚", "did:csb:home:origin:qinglan".parse().unwrap()),
    ]);
    let names: Names = aliases.iter().map(|(alias, did)| (*alias, did)).collect();
    let started = Instant::now();
    let embedded = home.store.embed(&model).unwrap();
    println!("embedded {embedded} entries in {:.1?}", started.elapsed());
    let recall = home
        .store
        .recall(Reader::new(&did("yilan"), &did("exec"), START).with_names(names));
    let entries = recall.entries(&Query::new().limit(1000)).unwrap().items;
    assert!(entries.len() >= 500);

    let [by_words, by_meaning] =
        recall_at_5(include_str!("questions.tsv"), &recall, &entries, &model);
    assert!(by_meaning > 0.8 && by_meaning > by_words);
    let [by_words, by_meaning] =
        recall_at_5(include_str!("held-out.tsv"), &recall, &entries, &model);
    assert!(by_meaning > 0.7 && by_meaning > by_words);
}

/// By full text, and by meaning.
fn recall_at_5(table: &str, recall: &Recall, entries: &[Entry], model: &MiniLm) -> [f64; 2] {
    let questions: Vec<_> = table
        .lines()
        .filter_map(|line| line.split_once('\t'))
        .collect();
    assert_eq!(questions.len(), 30);
    let (five, mut by_words, mut by_meaning) = (Query::new().limit(5), 0.0, 0.0);
    for (question, label) in questions {
        // The share of the answers that five places could hold.
        let possible = entries
            .iter()
            .filter(|entry| answers(entry, label))
            .count()
            .min(5);
        assert!(possible > 0, "{question}");
        let share = |hits: Vec<Hit>| {
            hits.iter().filter(|hit| answers(&hit.entry, label)).count() as f64 / possible as f64
        };
        let words = share(recall.search(question, &five).unwrap());
        let meaning = share(recall.search_by_meaning(question, &five, model).unwrap());
        println!("{words:.1} {meaning:.1} {question}");
        (by_words, by_meaning) = (by_words + words / 30.0, by_meaning + meaning / 30.0);
    }
    println!(
        "recall@5 over {} entries: full text {by_words:.2}, by meaning {by_meaning:.2}",
        entries.len()
    );
    [by_words, by_meaning]
}

#[test]
fn a_folder_without_the_model_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let fault = MiniLm::from_folder(folder.path(), drop)
        .unwrap_err()
        .to_string();
    assert!(
        fault.contains("config.json") && fault.contains("the folder needs"),
        "{fault}"
    );
}

#[test]
fn a_download_that_is_not_the_published_file_is_not_kept() {
    use std::io::{BufRead, BufReader, Write};
    let (hub, folder) = (
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let address = format!("http://{}/", hub.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let (mut stream, _) = hub.accept().unwrap();
        let request: Vec<_> = BufReader::new(&stream)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        stream
            .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
            .unwrap();
        request
    });
    let fault = MiniLm::from_hub(&address, folder.path(), drop)
        .unwrap_err()
        .to_string();
    assert!(fault.contains("it is not the published file"), "{fault}");
    assert!(server.join().unwrap()[0].starts_with(&format!("GET /{}/resolve/", MiniLm::MODEL)));
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}
