//! Search by meaning, with a model of three words. `tests/semantic` has the real one.

use csb_mem::{Embedder, EventKind, Policy};
use csb_store::{Admin, Checks, Error, Query};

use crate::fixture::{Home, START, event};

struct Toy<F>(&'static str, F);

impl<F: Fn(&mut Vec<Vec<f32>>) + Send + Sync> Embedder for Toy<F> {
    fn name(&self) -> &str {
        self.0
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, csb_mem::Error> {
        let meanings = [["payroll", "wages"], ["docs", "manual"], ["deploy", "ship"]];
        let vector = |text: &&str| {
            meanings
                .map(|words| f32::from(u8::from(words.iter().any(|word| text.contains(word)))))
                .into()
        };
        let mut vectors = texts.iter().map(vector).collect();
        self.1(&mut vectors);
        Ok(vectors)
    }
}

pub(crate) fn toy(name: &'static str) -> impl Embedder {
    Toy(name, |_: &mut _| ())
}

fn home() -> Home {
    let home = Home::new();
    for scope in ["payroll", "docs", "deploy"] {
        home.write(
            START,
            event(EventKind::Granted, scope, "ruolan", scope),
            scope == "payroll",
        );
    }
    home
}

fn ask(home: &Home, reader: &str, text: &str) -> Vec<u64> {
    let hits = home
        .recall(reader)
        .search_by_meaning(text, &Query::new(), &toy("toy"))
        .unwrap();
    hits.iter()
        .filter(|hit| hit.score > 0.5)
        .map(|hit| hit.entry.metadata.audit_ref.position())
        .collect()
}

#[test]
fn it_finds_what_the_words_miss_within_the_seals() {
    let home = home();
    assert!(
        home.recall("yilan")
            .search("wages", &Query::new())
            .unwrap()
            .is_empty()
    );
    assert_eq!(
        (ask(&home, "yilan", "wages"), ask(&home, "axuan", "wages")),
        (vec![1], vec![])
    );
    assert!(!home.holds([1.0_f32, 0.0, 0.0].map(f32::to_le_bytes).concat()));
    home.write(
        START,
        event(EventKind::Admitted, "docs", "ruolan", "docs"),
        false,
    );
    assert_eq!(ask(&home, "axuan", "the manual"), [4, 2]);
}

#[test]
fn vectors_are_made_once_and_follow_rotation_and_erasure() {
    let (home, policy) = (home(), Policy::default());
    assert_eq!(home.store.embed(&toy("earlier")), Ok(3));
    assert_eq!(home.store.embed(&toy("toy")), Ok(3));
    home.store.rotate_data_key(START).unwrap();
    assert_eq!(home.store.embed(&toy("toy")), Ok(0));
    assert_eq!(ask(&home, "yilan", "ship"), [3]);

    home.write(
        START,
        event(EventKind::Revoked, "deploy", "ruolan", "deploy"),
        false,
    );
    assert_eq!(
        Admin::of(&home.store).erase_due(&policy, START + policy.retention),
        Ok(2)
    );
    assert_eq!(
        home.blobs("csb.db-views", "SELECT sealed FROM vectors")
            .len(),
        2
    );
    home.store.audit(&Checks::new()).unwrap();
    home.sql("csb.db-views", "DELETE FROM vectors WHERE position = 2");
    assert_eq!(
        home.store.verify(),
        Err(Error::ViewDamaged(
            "the embedding of record log_2 was edited or removed".into()
        ))
    );
}

#[test]
fn commits_and_queries_go_on_while_the_model_runs() {
    for home in [home(), {
        let store = csb_store::Store::in_memory().unwrap();
        Home {
            replica: csb_store::Replica::new(store.clone(), Default::default()),
            store,
            ..Home::new()
        }
    }] {
        let busy = Toy("toy", |_: &mut _| {
            let id = home.write(
                START,
                event(EventKind::Admitted, "docs", "ruolan", "docs"),
                false,
            );
            assert!(home.recall("yilan").step(id).unwrap().is_some());
        });
        assert!(
            !home
                .recall("yilan")
                .search_by_meaning("manual", &Query::new(), &busy)
                .unwrap()
                .is_empty()
        );
        home.store.verify().unwrap();
    }
}

#[test]
fn a_model_that_misbehaves_stores_nothing() {
    let home = home();
    let faults: [fn(&mut Vec<Vec<f32>>); 3] = [
        |all| drop(all.pop()),
        |all| all[0].push(1.0),
        |all| all[0][0] = f32::NAN,
    ];
    for fault in faults {
        assert!(matches!(
            home.store.embed(&Toy("toy", fault)),
            Err(Error::Memory(_))
        ));
    }
    assert_eq!(home.store.embed(&toy("toy")), Ok(3));
}
