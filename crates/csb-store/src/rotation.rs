use csb_envelope::Timestamp;
use csb_mem::{Event, EventKind};

use crate::error::Fallible;
use crate::views::rows::in_views;
use crate::views::vectors;
use crate::{Error, Store, journal, ledger, state};

impl Store {
    /// Seals everything under a new data key, destroys the older ones, and returns its number.
    ///
    /// Replicas go on committing meanwhile, and need not reopen; queries wait. If it is cut short,
    /// both keys stay in use until it is run again. It fails, and must be run again, if a long read
    /// keeps the old key in a file.
    pub fn rotate_data_key(&self, now: Timestamp) -> Result<u32, Error> {
        let number = self.seal_under_new_key(now)?;
        self.index()?;
        self.scrub_copies(|replaced| replaced.seal_under_new_key(now).map(drop))?;
        self.empty_logs()?;
        Ok(number)
    }

    pub(crate) fn seal_under_new_key(&self, now: Timestamp) -> Fallible<u32> {
        // The lock on the views keeps out restores, other rotations and new vectors. It does not
        // reach other machines, where a rotation does no harm: each pass seals under the newest key
        // of its moment, and only keys older than this one are destroyed.
        let views = in_views(|| self.views.write())?;
        let (number, rotated) = self.write(|transaction, keys| {
            let number = keys
                .newest()?
                .0
                .checked_add(1)
                .ok_or_else(|| Error::unavailable("it has run out of key numbers"))?;
            self.keys.add(transaction, number)?;
            let event = Event::new(EventKind::Key)
                .with("what", "data_key_rotated")
                .with("number", number);
            Ok((
                number,
                ledger::append_alone(transaction, &*self.keys.ring(transaction)?, now, event)?,
            ))
        })?;

        // Every later commit is under the new key, so each pass ends where the rotation began.
        let mut position = 0;
        while position < rotated.size() {
            self.report("sealing", position, rotated.size());
            position = self
                .write(|transaction, keys| ledger::reseal(transaction, keys, position))?
                .unwrap_or(u64::MAX);
        }
        let (mut step, latest) = (0, self.read(journal::latest)?);
        while step < latest.step {
            step = self
                .write(|transaction, keys| journal::reseal(transaction, keys, step))?
                .unwrap_or(u64::MAX);
        }
        let mut next = Some(0);
        let end = latest.layout.map_or(u64::MAX, |layout| layout.last_page);
        while let Some(place) = next.filter(|place| *place < end) {
            next = self.write(|transaction, keys| state::reseal(transaction, keys, place))?;
        }
        vectors::reseal(&views, &self.read(|_, keys| Ok(keys.clone()))?)?;
        in_views(|| views.commit())?;
        self.report("sealing", rotated.size(), rotated.size());

        self.write(|transaction, keys| {
            if !ledger::extends(transaction, rotated, journal::head(transaction, keys)?)? {
                return Err(Error::Invalid(
                    "a backup was restored during the rotation; rotate again".into(),
                )
                .into());
            }
            transaction.execute("DELETE FROM data_keys WHERE number < ?1", &[number.into()])
        })?;
        Ok(number)
    }
}
