//! What was erased or destroyed is in no file of the home, and no restore brings it back.

use std::fs;

use csb_envelope::Instruction;
use csb_mem::DataKey;
use csb_node::HostEventKind;
use csb_sig::Chain;
use csb_store::{Checks, Replica, State, Store};
use serde_json::Value;

use crate::{Cast, DAY, terms};

const SECRET: &str = "DE89370400440532013000";

/// Every change that a store's snapshot and journal would replay, as text.
#[derive(Default)]
struct Replayed(String);

impl State for Replayed {
    type Change = Value;

    fn reset(&mut self) {}

    fn apply(&mut self, change: Value) {
        self.0 += &change.to_string();
    }

    fn take_changes(&mut self) -> Vec<Value> {
        Vec::new()
    }

    fn snapshot(&self) -> impl Iterator<Item = Value> {
        std::iter::empty()
    }
}

impl Cast {
    fn with_short_retention() -> Self {
        let mut cast = Self::new();
        fs::write(cast.path("home/config.toml"), "[memory]\nretention = '2d'").unwrap();
        cast.executor = cast.builder().open(cast.path("home")).unwrap();
        cast
    }

    /// Leaves the secret in records, in a host event and in the notices of a conflict.
    fn pay(&self) -> [Chain; 2] {
        let asked = |action| {
            Instruction::new("pay", action)
                .unwrap()
                .with_arg("iban", SECRET)
        };
        let sides = [
            (&self.ruolan, asked("continue").irreversible()),
            (&self.axuan, asked("stop")),
        ];
        sides.map(|(holder, asked)| {
            let chain = self.grant(terms(holder, "docs").with_lifetime(DAY));
            let order = self
                .order_for(&chain, "edit", "readme")
                .with_instruction(asked);
            assert_eq!(self.send(holder, &chain, order).code(), None);
            chain
        })
    }

    /// The files of the home that hold `bytes`.
    fn files_with(&self, bytes: &[u8]) -> Vec<String> {
        let entries = fs::read_dir(self.path("home")).unwrap().map(Result::unwrap);
        let holds = |entry: &fs::DirEntry| {
            let content = fs::read(entry.path()).unwrap_or_default();
            content.windows(bytes.len()).any(|window| window == bytes)
        };
        let names = entries.filter(holds).map(|entry| entry.file_name());
        names.map(|name| name.into_string().unwrap()).collect()
    }

    fn state_has_secret(&self, file: &str) -> bool {
        let key = DataKey::from_bytes(&fs::read(self.path("home/store.key")).unwrap()).unwrap();
        let store = Store::open(&self.path("home").join(file), &key).unwrap();
        let replica = Replica::new(store, Replayed::default());
        replica.read(|state| state.0.contains(SECRET)).unwrap()
    }

    fn data_key(&self, file: &str) -> Vec<u8> {
        let store = rusqlite::Connection::open(self.path(file)).unwrap();
        let sql = "SELECT sealed FROM data_keys";
        store.query_row(sql, [], |row| row.get(0)).unwrap()
    }

    #[track_caller]
    fn assert_forgotten(&self) {
        assert_eq!(self.files_with(SECRET.as_bytes()), [""; 0]);
        assert!(!self.state_has_secret("csb.db"));
        self.executor.ledger().audit(&Checks::new().deep()).unwrap();
    }
}

#[test]
fn erasure_reaches_the_journal_host_events_and_notices() {
    let cast = Cast::with_short_retention();
    let node = &cast.executor;
    cast.pay().iter().for_each(|chain| cast.revoke(chain));
    let kinds =
        || -> Vec<HostEventKind> { node.events().unwrap().iter().map(|it| it.kind()).collect() };
    let shown = || {
        let [events, notices] = [
            serde_json::json!(node.events().unwrap()),
            serde_json::json!(node.notices().unwrap()),
        ];
        [events, notices].map(|value| value.to_string().contains(SECRET))
    };
    let before = kinds();
    assert_eq!(shown(), [true, true]);

    cast.clock.advance(2 * DAY);
    assert!(node.erase_due().unwrap() > 0);
    assert_eq!((shown(), kinds()), ([false, false], before));
    cast.assert_forgotten();
}

#[test]
fn erasure_reaches_the_stores_that_restores_replaced() {
    let cast = Cast::with_short_retention();
    cast.back_up("before");
    cast.pay();
    cast.back_up("after");
    for backup in ["after", "before"] {
        cast.restore(backup).unwrap();
    }
    fs::write(cast.path("home/csb.db-replaced-3"), SECRET.repeat(999)).unwrap();
    fs::create_dir(cast.path("home/csb.db-restoring")).unwrap();
    fs::write(cast.path("home/csb.db-restoring/draft"), SECRET).unwrap();
    assert!(cast.state_has_secret("csb.db-replaced-1"));

    cast.clock.advance(4 * DAY);
    cast.executor.erase_due().unwrap();
    cast.assert_forgotten();
    assert!(!cast.state_has_secret("csb.db-replaced-1"));
    assert!(!cast.path("home/csb.db-restoring").exists());
}

#[test]
fn a_restore_brings_back_nothing_that_was_erased() {
    let cast = Cast::with_short_retention();
    cast.back_up("before");
    cast.pay();
    cast.back_up("after");
    cast.clock.advance(4 * DAY);
    cast.executor.erase_due().unwrap();
    // The second time, the ledger that knew of the erasure has itself been replaced.
    for backup in ["after", "before", "after"] {
        cast.restore(backup).unwrap();
        cast.assert_forgotten();
    }
}

#[test]
fn a_destroyed_data_key_is_in_no_replaced_store_and_no_restore_brings_it_back() {
    let cast = Cast::new();
    cast.back_up("backup");
    let old = cast.data_key("backup/csb.db");
    cast.restore("backup").unwrap();
    assert!(cast.files_with(&old).contains(&"csb.db-replaced-1".into()));

    cast.executor
        .ledger()
        .rotate_data_key(cast.executor.now())
        .unwrap();
    assert_eq!(cast.files_with(&old), [""; 0]);
    cast.restore("backup").unwrap();
    assert_eq!(cast.files_with(&old), [""; 0]);
    cast.executor.ledger().verify().unwrap();
}
