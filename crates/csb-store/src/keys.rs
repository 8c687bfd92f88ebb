//! The data keys, each sealed under the store's own key.

use std::sync::{Arc, Mutex, PoisonError};

use csb_mem::DataKey;
use csb_mem::storage::Keyring;
use zeroize::Zeroizing;

use crate::Error;
use crate::engine::{Scan, Transaction, Value};
use crate::error::Fallible;

pub(crate) const KEYS: Scan = Scan {
    sql: "SELECT number, sealed FROM data_keys WHERE number > ?1 ORDER BY number",
    key: 0,
    page: 256,
};

type Rows = Vec<(u32, Vec<u8>)>;

#[derive(Debug)]
pub(crate) struct Keys {
    own: DataKey,
    /// The rows as last seen, and what they opened to.
    opened: Mutex<(Rows, Arc<Keyring>)>,
}

impl Keys {
    pub(crate) fn new(own: DataKey) -> Self {
        Self {
            own,
            opened: Mutex::default(),
        }
    }

    /// The store's own key.
    pub(crate) fn own(&self) -> &DataKey {
        &self.own
    }

    /// The keys as of `transaction`. Every transaction asks, so a rotation reaches every replica.
    pub(crate) fn ring(&self, transaction: &Transaction) -> Fallible<Arc<Keyring>> {
        let rows = sealed(transaction)?;
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        if rows.is_empty() {
            return Err(Error::Damaged("its data keys were removed".into()).into());
        }
        if opened.0 != rows {
            let open = |(number, sealed): &(u32, Vec<u8>)| {
                let bytes = Zeroizing::new(self.own.open(&context(*number), sealed).ok()?);
                Some((*number, DataKey::from_bytes(&bytes)?))
            };
            let ring = rows
                .iter()
                .map(open)
                .collect::<Option<Keyring>>()
                .ok_or(Error::WrongKey)?;
            *opened = (rows, Arc::new(ring));
        }
        Ok(opened.1.clone())
    }

    /// Makes the data key `number`.
    pub(crate) fn add(&self, transaction: &Transaction, number: u32) -> Fallible<()> {
        let sealed = self
            .own
            .seal(&context(number), DataKey::generate()?.as_bytes())?;
        transaction.execute(
            "INSERT INTO data_keys VALUES (?1, ?2)",
            &[number.into(), sealed.into()],
        )
    }
}

/// Each data key's number, and the key as it is stored.
pub(crate) fn sealed(transaction: &Transaction) -> Fallible<Rows> {
    let mut rows = Rows::new();
    transaction.scan(&KEYS, Value::FIRST, None, |row| {
        rows.push((row.integer(0)?, row.bytes(1)?.into()));
        Ok(())
    })?;
    Ok(rows)
}

fn context(number: u32) -> Vec<u8> {
    format!("data key {number}").into_bytes()
}
