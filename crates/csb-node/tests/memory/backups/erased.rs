//! What was erased or destroyed is in no file of the home, and no restore brings it back.

use std::fs;

use csb_envelope::Instruction;
use csb_mem::DataKey;
use csb_node::HostEventKind;
use csb_sig::Chain;
use csb_store::{Checks, Replica, State, Store};
use csb_table::{Key, Table, Tables};
use serde_json::Value;

use crate::{Cast, DAY, terms};

const SECRET: &str = "DE89370400440532013000";

/// The rows of a store's working state, whatever their types.
#[derive(Default)]
struct AnyRows(Tables);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct AnyKey(Vec<u8>);

impl Key for AnyKey {
    fn write(&self, bytes: &mut Vec<u8>) {
        bytes.extend(&self.0);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self(std::mem::take(bytes).into()))
    }
}

impl AnyRows {
    fn contain(&self, text: &str) -> bool {
        let mut ids = (b'a'..=b'z').flat_map(|letter| (0..64).map(move |number| (letter, number)));
        ids.any(|(letter, number)| {
            let table: Table<AnyKey, Value> = self.0.part(letter).table(number);
            table.iter().any(|(_, row)| row.to_string().contains(text))
        })
    }
}

impl State for AnyRows {
    type Earlier = ();

    fn attach(&mut self, tables: &Tables) {
        self.0 = tables.clone();
    }

    fn refresh(&mut self) {}

    fn upgrade(&mut self, (): ()) {}

    fn finish_upgrade(&mut self) {}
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
        let replica = Replica::new(store, AnyRows::default());
        replica.read(|state| state.contain(SECRET)).unwrap()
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

#[test]
fn a_destroyed_data_key_does_not_return_in_place_of_another_with_its_number() {
    let cast = Cast::new();
    let rotate = || cast.executor.ledger().rotate_data_key(cast.executor.now());
    cast.back_up("first");
    rotate().unwrap();
    cast.back_up("second");
    rotate().unwrap();

    cast.restore("first").unwrap();
    cast.restore("second").unwrap();

    assert_eq!(cast.files_with(&cast.data_key("second/csb.db")), [""; 0]);
    cast.executor.ledger().verify().unwrap();
}
