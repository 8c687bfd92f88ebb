//! A store in a folder, and the events that a node would write to it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use csb_envelope::{DelegationRef, Did, Instruction, Level, Scopes, Timestamp};
use csb_mem::storage::Keyring;
use csb_mem::{AuditId, DataKey, Event, EventKind, Reader, TreeHead};
use csb_store::{Admin, Error, Query, Recall, Replica, State, Store};
use csb_table::{Table, Tables};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

pub(crate) const START: Timestamp = Timestamp::from_secs(1_800_000_000);
pub(crate) const DAY: Duration = Duration::from_secs(86_400);

pub(crate) struct Home {
    pub(crate) folder: TempDir,
    pub(crate) key: DataKey,
    pub(crate) store: Store,
    pub(crate) replica: Replica<Notes>,
}

impl Home {
    /// On the engine that the environment selects.
    pub(crate) fn new() -> Self {
        if std::env::var_os("CSB_TEST_POSTGRES_URL").is_none() {
            return Self::in_file();
        }
        #[cfg(feature = "postgres")]
        return Self::with(crate::server::create);
        #[cfg(not(feature = "postgres"))]
        panic!("CSB_TEST_POSTGRES_URL needs `--features postgres`");
    }

    /// For what only a file can show.
    pub(crate) fn in_file() -> Self {
        Self::with(|folder, key| Store::create(&folder.join("csb.db"), key).unwrap())
    }

    fn with(create: impl FnOnce(&Path, &DataKey) -> Store) -> Self {
        let (folder, key) = (TempDir::new().unwrap(), DataKey::generate().unwrap());
        let store = create(folder.path(), &key);
        Self {
            replica: Replica::new(store.clone(), Notes::default()),
            folder,
            key,
            store,
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The store with connections of its own, as another process has it.
    pub(crate) fn reopen(&self) -> Store {
        #[cfg(feature = "postgres")]
        if let Some(server) = self.server("csb.db") {
            return server.open(&self.path("csb.db-views"), &self.key).unwrap();
        }
        Store::open(&self.path("csb.db"), &self.key).unwrap()
    }

    pub(crate) fn another(&self) -> Replica<Notes> {
        Replica::new(self.reopen(), Notes::default())
    }

    pub(crate) fn write(&self, at: Timestamp, event: Event, private: bool) -> AuditId {
        self.replica
            .write(|_, ledger| ledger.append(at, event, private))
            .unwrap()
    }

    pub(crate) fn recall(&self, reader: &str) -> Recall {
        self.store
            .recall(Reader::new(&did(reader), &did("exec"), START))
    }

    pub(crate) fn listed(&self, reader: &str, query: Query) -> Vec<u64> {
        let page = self.recall(reader).entries(&query).unwrap();
        page.items
            .iter()
            .map(|entry| entry.metadata.audit_ref.position())
            .collect()
    }

    pub(crate) fn sql(&self, file: &str, sql: &str) {
        #[cfg(feature = "postgres")]
        if let Some(server) = self.server(file) {
            return server.sql(sql);
        }
        Connection::open(self.path(file))
            .unwrap()
            .execute_batch(sql)
            .unwrap();
    }

    /// Makes a write such as `UPDATE ON ledger` fail `when` a condition holds, until it is mended.
    pub(crate) fn spoil(&self, write: &str, when: &str) {
        let body = if self.path("csb.db").exists() {
            "BEGIN SELECT RAISE(ABORT, 'cut'); END"
        } else {
            "EXECUTE FUNCTION cut()"
        };
        self.sql(
            "csb.db",
            &format!("CREATE TRIGGER cut BEFORE {write} FOR EACH ROW WHEN ({when}) {body}"),
        );
    }

    pub(crate) fn mend(&self, table: &str) {
        if self.path("csb.db").exists() {
            self.sql("csb.db", "DROP TRIGGER cut");
        } else {
            self.sql("csb.db", &format!("DROP TRIGGER cut ON {table}"));
        }
    }

    /// The server that stands in for `file`, if one does.
    #[cfg(feature = "postgres")]
    pub(crate) fn server(&self, file: &str) -> Option<crate::server::Schema> {
        (file == "csb.db" && !self.path(file).exists())
            .then(|| crate::server::Schema::of(self.folder.path()))
    }

    pub(crate) fn blobs(&self, file: &str, sql: &str) -> Vec<Vec<u8>> {
        #[cfg(feature = "postgres")]
        if let Some(server) = self.server(file) {
            return server.blobs(sql);
        }
        let connection = Connection::open(self.path(file)).unwrap();
        let mut sql = connection.prepare(sql).unwrap();
        sql.query_map([], |row| row.get(0))
            .unwrap()
            .map(Result::unwrap)
            .collect()
    }

    /// The data keys, as someone who has the store's key can open them.
    pub(crate) fn data_keys(&self) -> Keyring {
        let open = |sealed: &Vec<u8>| {
            (1..9).find_map(|number: u32| {
                let key = self
                    .key
                    .open(format!("data key {number}").as_bytes(), sealed);
                Some((number, DataKey::from_bytes(&key.ok()?)?))
            })
        };
        let rows = self.blobs("csb.db", "SELECT sealed FROM data_keys");
        rows.iter().map(|row| open(row).unwrap()).collect()
    }

    /// The first column of each row that `sql` gives, which is a number.
    pub(crate) fn numbers(&self, sql: &str) -> Vec<u64> {
        let sql =
            format!("WITH found (n) AS ({sql}) SELECT CAST(CAST(n AS TEXT) AS BLOB) FROM found");
        let parse = |text| String::from_utf8(text).unwrap().parse().unwrap();
        self.blobs("csb.db", &sql).into_iter().map(parse).collect()
    }

    pub(crate) fn number(&self, sql: &str) -> u64 {
        self.numbers(sql)[0]
    }

    /// Whether any file of the store, logs included, or any row on its server has `bytes` in it.
    pub(crate) fn holds(&self, bytes: impl AsRef<[u8]>) -> bool {
        #[cfg(feature = "postgres")]
        if self
            .server("csb.db")
            .is_some_and(|server| server.holds(bytes.as_ref()))
        {
            return true;
        }
        let (bytes, files) = (
            bytes.as_ref(),
            std::fs::read_dir(self.folder.path()).unwrap(),
        );
        let mut contents = files.map(|file| std::fs::read(file.unwrap().path()).unwrap());
        contents.any(|content| content.windows(bytes.len()).any(|window| window == bytes))
    }
}

/// Makes the store at `path` what `backup` is, with nothing carried over.
pub(crate) fn restore(backup: &Store, path: &Path, key: &DataKey) -> Result<TreeHead, Error> {
    let restored =
        Admin::of(&Store::at(path, key)?).restore_from(backup, START, |_| false, |it| Ok(it.head));
    restored.map(|(head, _)| head)
}

pub(crate) fn did(name: &str) -> Did {
    match name {
        "yilan" | "second" => format!("did:csb:home:origin:{name}"),
        "owner" => "did:csb:away:origin:owner".into(),
        _ => format!("did:csb:home:agent:{name}"),
    }
    .parse()
    .unwrap()
}

pub(crate) fn named(id: &str) -> DelegationRef {
    DelegationRef::new(did("yilan"), id)
}

/// An event of yilan's delegation `id`.
pub(crate) fn event(kind: EventKind, id: &str, holder: &str, scope: &str) -> Event {
    let mut event = Event::new(kind).by(&did(holder));
    (event.delegations, event.chain) = (vec![named(id)], vec![did("yilan"), did(holder)]);
    (event.scope, event.level) = (Scopes::new([scope]).ok(), Some(Level::Execute));
    event
}

pub(crate) fn doing(mut event: Event, action: &str, resource: &str) -> Event {
    event.instruction = Instruction::new(resource, action).ok();
    event
}

/// A list that only grows, and a map.
#[derive(Debug, Default)]
pub(crate) struct Notes {
    list: Table<u64, Note>,
    pub(crate) map: Table<String, String>,
    /// The map's version at the latest refresh.
    pub(crate) refreshed: u64,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Note(String);

impl Serialize for Note {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.as_str() {
            "unwritable" => Err(serde::ser::Error::custom("cannot be written")),
            text => serializer.serialize_str(text),
        }
    }
}

impl Notes {
    pub(crate) fn count(&self) -> u64 {
        self.list.iter().next_back().map_or(0, |(last, _)| last + 1)
    }

    pub(crate) fn add(&mut self, text: impl Into<String>) {
        self.list.insert(self.count(), Note(text.into()));
    }
}

impl State for Notes {
    type Earlier = String;

    fn attach(&mut self, tables: &Tables) {
        let part = tables.part(b'T');
        (self.list, self.map) = (part.table(0), part.table(1));
    }

    fn refresh(&mut self) {
        self.refreshed = self.map.version();
    }

    fn upgrade(&mut self, note: String) {
        self.add(note);
    }

    fn finish_upgrade(&mut self) {
        self.map.insert("upgraded".into(), self.count().to_string());
    }
}

pub(crate) fn notes(replica: &Replica<Notes>) -> Vec<String> {
    let all = |notes: &Notes| notes.list.iter().map(|(_, note)| note.0).collect();
    replica.read(all).unwrap()
}
