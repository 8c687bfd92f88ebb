//! A schema of the server at `CSB_TEST_POSTGRES_URL`, and a way to reach behind the store's back.

use std::path::Path;

use csb_mem::DataKey;
use csb_store::{Error, Postgres, Store};
use postgres::{Client, NoTls};

/// What the tests' SQL uses of SQLite's.
const LIKE_SQLITE: &str = "
    CREATE DOMAIN blob AS bytea;
    CREATE FUNCTION hex(bytea) RETURNS text RETURN encode($1, 'hex');
    CREATE FUNCTION unhex(text) RETURNS bytea RETURN decode($1, 'hex');
    CREATE FUNCTION zeroblob(int) RETURNS bytea RETURN decode(repeat('00', $1), 'hex');
    CREATE FUNCTION cut() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'cut'; END $$";

pub(crate) fn create(folder: &Path, key: &DataKey) -> Store {
    let schema = Schema::of(folder);
    let store = Store::create_postgres(&schema.place(), &folder.join("csb.db-views"), key).unwrap();
    schema.sql(LIKE_SQLITE);
    store
}

pub(crate) struct Schema {
    url: String,
    name: String,
}

impl Schema {
    pub(crate) fn of(folder: &Path) -> Self {
        let name = folder.file_name().unwrap().to_str().unwrap();
        Self {
            url: std::env::var("CSB_TEST_POSTGRES_URL").unwrap(),
            name: name.replace('.', "").to_lowercase(),
        }
    }

    pub(crate) fn place(&self) -> Postgres {
        Postgres::new(&self.url)
            .unwrap()
            .with_schema(&self.name)
            .unwrap()
    }

    pub(crate) fn open(&self, views: &Path, key: &DataKey) -> Result<Store, Error> {
        Store::open_postgres(&self.place(), views, key)
    }

    pub(crate) fn client(&self) -> Client {
        let mut client = Client::connect(self.url.split('?').next().unwrap(), NoTls).unwrap();
        client
            .batch_execute(&format!("SET search_path = {}", self.name))
            .unwrap();
        client
    }

    pub(crate) fn sql(&self, sql: &str) {
        self.client().batch_execute(sql).unwrap();
    }

    pub(crate) fn blobs(&self, sql: &str) -> Vec<Vec<u8>> {
        let rows = self.client().query(sql, &[]).unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    }

    pub(crate) fn holds(&self, bytes: &[u8]) -> bool {
        let values = self.blobs(
            "SELECT leaf || coalesce(payload, '') FROM ledger UNION ALL SELECT changes FROM journal
             UNION ALL SELECT sealed FROM pages UNION ALL SELECT sealed FROM data_keys",
        );
        values
            .iter()
            .any(|value| value.windows(bytes.len()).any(|window| window == bytes))
    }
}
