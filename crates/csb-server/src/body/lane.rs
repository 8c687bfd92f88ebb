//! The process's one bound on the memory of bodies whose senders have proved nothing yet.
//!
//! Bodies queue to be parsed in lanes, by their size, so that large ones do not delay small ones.
//! Until then they are held in pools, of which the small lanes have their own. Lanes and pools have
//! 222 MiB together. That leaves 34 of the stated 256 MiB for the read buffers of a
//! [`Server`](crate::Server)'s connections.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use csb_envelope::{Code, MESSAGE_BYTES_CEILING, Refusal};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use tokio::time::{Instant, sleep};

use super::Pace;

const MIB: usize = 1 << 20;

/// The longest body that counts as small. Any signed statement but a trust declaration fits.
pub(crate) const SMALL_BYTES: usize = 32 << 10;

/// How long a body waits for room before it is refused, and how often it looks.
const WAIT: Duration = Duration::from_secs(1);
const LOOK: Duration = Duration::from_millis(20);

// The two small pools hold one body for each connection of a `Server`, so they refuse none.
static STATEMENT_POOL: Pool = Pool::new(18 * MIB, Duration::ZERO);
static SMALL_POOL: Pool = Pool::new(18 * MIB, Duration::ZERO);
static SHARED_POOL: Pool = Pool::new(78 * MIB, WAIT);

static STATEMENTS: Lane = Lane::new(SMALL_BYTES, &STATEMENT_POOL, 8 * MIB);
static SMALL: Lane = Lane::new(SMALL_BYTES, &SMALL_POOL, 32 * MIB);
static MEDIUM: Lane = Lane::new(MIB / 2, &SHARED_POOL, 22 * MIB);
static LARGE: Lane = Lane::new(MESSAGE_BYTES_CEILING, &SHARED_POOL, 46 * MIB);

/// What a body is for. Statements have a lane of their own, so that no flood of messages delays a
/// revocation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Statement,
    Other,
}

/// Bytes of a lane's or a pool's memory, until it is dropped.
pub(crate) type Room = SemaphorePermit<'static>;

/// The memory for the bodies of one range of sizes.
pub(super) struct Lane {
    longest: usize,
    pool: &'static Pool,
    parsing: Semaphore,
    parsing_bytes: usize,
}

impl Lane {
    const fn new(longest: usize, pool: &'static Pool, parsing: usize) -> Self {
        Self {
            longest,
            pool,
            parsing: Semaphore::const_new(parsing),
            parsing_bytes: parsing,
        }
    }

    pub(super) fn of(length: usize, purpose: Purpose) -> &'static Self {
        match purpose {
            Purpose::Statement if length <= STATEMENTS.longest => &STATEMENTS,
            _ if length <= SMALL.longest => &SMALL,
            _ if length <= MEDIUM.longest => &MEDIUM,
            _ => &LARGE,
        }
    }

    /// Waits in turn for the memory that judging a body of `length` can take.
    ///
    /// That is 10 times its size, plus up to 6 MiB for the claims of its tokens, which take up to
    /// 300 times their size. The least stands for the thread that does the work. A body past
    /// the default limit takes the whole lane.
    pub(super) async fn turn(&'static self, length: usize) -> Result<Room, Refusal> {
        let bytes = (10 * length + 6 * MIB).min(300 * length).max(MIB / 4);
        let turn = self
            .parsing
            .acquire_many(permits(bytes.min(self.parsing_bytes)))
            .await;
        turn.map_err(|_| self.pool.full())
    }
}

/// The memory that holds bodies until they are judged.
struct Pool {
    bytes: usize,
    free: Semaphore,
    /// How far a body may lag before another can take its room.
    patience: Duration,
    /// The bodies that are waiting for their next bytes, slowest first.
    stalled: Mutex<Stalls>,
}

/// Dropping an entry frees the body's room, and tells its reader.
type Stalls = BTreeMap<Pace, (Buffer, oneshot::Sender<()>)>;

impl Pool {
    const fn new(bytes: usize, patience: Duration) -> Self {
        Self {
            bytes,
            free: Semaphore::const_new(bytes),
            patience,
            stalled: Mutex::new(BTreeMap::new()),
        }
    }

    /// Takes room for a body, from the slowest of the others if there is none free.
    async fn room(&'static self, bytes: usize) -> Result<Room, Refusal> {
        let deadline = Instant::now() + WAIT;
        loop {
            if let Ok(room) = self.free.try_acquire_many(permits(bytes)) {
                return Ok(room);
            }
            if self.drop_slowest() {
                continue;
            }
            if Instant::now() >= deadline {
                return Err(self.full());
            }
            sleep(LOOK).await;
        }
    }

    fn drop_slowest(&self) -> bool {
        let mut stalled = self.stalled();
        let slowest = stalled
            .first_entry()
            .filter(|entry| entry.key().lag() >= self.patience);
        slowest.map(|entry| entry.remove()).is_some()
    }

    fn stalled(&self) -> MutexGuard<'_, Stalls> {
        self.stalled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn full(&self) -> Refusal {
        Refusal::new(
            Code::RateLimit,
            format!(
                "the server is at its limit of {} MiB for unjudged bodies of this size",
                self.bytes / MIB
            ),
            "Wait a second, sign again, and send the body at once.",
        )
    }
}

fn permits(bytes: usize) -> u32 {
    u32::try_from(bytes).unwrap_or(u32::MAX)
}

/// A body's bytes so far, and the room that pays for them.
///
/// It grows only as bytes come, so a length that is merely declared takes nobody's room.
#[derive(Default)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    paid: Option<(&'static Pool, Room)>,
}

impl Buffer {
    /// Appends `data` to a body that is `declared` to be so long, or 0 if nobody has said.
    pub(super) async fn extend(
        &mut self,
        data: &[u8],
        declared: usize,
        purpose: Purpose,
    ) -> Result<(), Refusal> {
        let needed = self.bytes.len() + data.len();
        if needed > self.bytes.capacity() {
            let lane = Lane::of(needed.max(declared), purpose);
            let most = if needed <= declared {
                declared
            } else {
                lane.longest
            };
            let capacity = needed.next_power_of_two().min(most);
            let pool = lane.pool;
            match &mut self.paid {
                Some((own, room)) if std::ptr::eq(*own, pool) => {
                    let more = capacity.saturating_sub(room.num_permits());
                    room.merge(pool.room(more).await?);
                }
                paid => *paid = Some((pool, pool.room(capacity).await?)),
            }
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(data);
        Ok(())
    }

    /// Awaits `next`, and lets another body take this one's room meanwhile.
    pub(super) async fn stall<T>(
        &mut self,
        pace: Pace,
        next: impl Future<Output = T>,
    ) -> Result<T, Refusal> {
        let Some(&(pool, _)) = self.paid.as_ref() else {
            return Ok(next.await);
        };
        let (sender, dropped) = oneshot::channel();
        let entry = (std::mem::take(self), sender);
        pool.stalled().insert(pace, entry);
        let stalled = Stalled(pool, pace);
        let next = tokio::select! {
            biased;
            next = next => next,
            _ = dropped => return Err(pool.full()),
        };
        *self = stalled.take().ok_or_else(|| pool.full())?;
        Ok(next)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Takes a body out of its pool's list, also when its caller hangs up.
struct Stalled(&'static Pool, Pace);

impl Stalled {
    fn take(&self) -> Option<Buffer> {
        self.0.stalled().remove(&self.1).map(|(buffer, _)| buffer)
    }
}

impl Drop for Stalled {
    fn drop(&mut self) {
        self.take();
    }
}
