//! The process's one bound on the memory of bodies whose senders have proved nothing yet.
//!
//! The memory is divided into lanes by the size of a body, so that large bodies neither take the
//! room of small ones nor queue in front of them. The lanes have 222 MiB together. That leaves
//! 34 of the stated 256 MiB for the read buffers of a [`Server`](crate::Server)'s connections.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use csb_envelope::{Code, MAX_MESSAGE_BYTES, Refusal};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use tokio::time::{Instant, sleep};

const MIB: usize = 1 << 20;

/// The longest body that counts as small. Any signed statement but a trust declaration fits.
pub(crate) const SMALL_BYTES: usize = 32 << 10;

/// How long a body waits for room before it is refused, and how often it looks.
const WAIT: Duration = Duration::from_secs(1);
const LOOK: Duration = Duration::from_millis(20);

// The two small lanes hold one body for each connection of a `Server`, so they refuse none.
static STATEMENTS: Lane = Lane::new(SMALL_BYTES, 18 * MIB, 8 * MIB, Duration::ZERO);
static SMALL: Lane = Lane::new(SMALL_BYTES, 18 * MIB, 32 * MIB, Duration::ZERO);
static MEDIUM: Lane = Lane::new(MIB / 2, 12 * MIB, 32 * MIB, Duration::from_secs(1));
static LARGE: Lane = Lane::new(
    MAX_MESSAGE_BYTES,
    56 * MIB,
    46 * MIB,
    Duration::from_secs(10),
);

/// What a body is for. Statements have a lane of their own, so that no flood of messages delays a
/// revocation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Statement,
    Other,
}

/// Bytes of a lane's memory, until it is dropped.
pub(crate) type Room = SemaphorePermit<'static>;

/// The memory for the bodies of one range of sizes.
pub(super) struct Lane {
    longest: usize,
    bodies_bytes: usize,
    bodies: Semaphore,
    parsing: Semaphore,
    /// How long a body may take to arrive before another can take its room.
    patience: Duration,
    /// The bodies that are waiting for their next bytes, oldest first.
    stalled: Mutex<Stalls>,
}

/// Dropping an entry frees the body's room, and tells its reader.
type Stalls = BTreeMap<Ticket, (Buffer, oneshot::Sender<()>)>;

/// When a body began, and a number that tells it from the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(Instant, u64);

impl Ticket {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(Instant::now(), NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Lane {
    const fn new(longest: usize, bodies: usize, parsing: usize, patience: Duration) -> Self {
        Self {
            longest,
            bodies_bytes: bodies,
            bodies: Semaphore::const_new(bodies),
            parsing: Semaphore::const_new(parsing),
            patience,
            stalled: Mutex::new(BTreeMap::new()),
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
    /// 300 times their size. The least stands for the thread that does the work.
    pub(super) async fn turn(&'static self, length: usize) -> Result<Room, Refusal> {
        let bytes = (10 * length + 6 * MIB).min(300 * length).max(MIB / 4);
        let turn = self.parsing.acquire_many(permits(bytes)).await;
        turn.map_err(|_| self.full())
    }

    /// Takes room for a body, from the slowest of the others if there is none free.
    async fn room(&'static self, bytes: usize) -> Result<Room, Refusal> {
        let deadline = Instant::now() + WAIT;
        loop {
            if let Ok(room) = self.bodies.try_acquire_many(permits(bytes)) {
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
        let oldest = stalled.first_entry();
        let slowest = oldest.filter(|entry| entry.key().0.elapsed() >= self.patience);
        slowest.map(|entry| entry.remove()).is_some()
    }

    fn stalled(&self) -> MutexGuard<'_, Stalls> {
        self.stalled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn full(&self) -> Refusal {
        Refusal::new(
            Code::RateLimit,
            format!(
                "the server is at its limit of {} MiB for unjudged bodies of up to {} bytes",
                self.bodies_bytes / MIB,
                self.longest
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
    paid: Option<(&'static Lane, Room)>,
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
            match &mut self.paid {
                Some((own, room)) if std::ptr::eq(*own, lane) => {
                    room.merge(
                        lane.room(capacity.saturating_sub(room.num_permits()))
                            .await?,
                    );
                }
                paid => *paid = Some((lane, lane.room(capacity).await?)),
            }
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(data);
        Ok(())
    }

    /// Awaits `next`, and lets another body take this one's room meanwhile.
    pub(super) async fn stall<T>(
        &mut self,
        ticket: Ticket,
        next: impl Future<Output = T>,
    ) -> Result<T, Refusal> {
        let Some(&(lane, _)) = self.paid.as_ref() else {
            return Ok(next.await);
        };
        let (sender, dropped) = oneshot::channel();
        let entry = (std::mem::take(self), sender);
        lane.stalled().insert(ticket, entry);
        let stalled = Stalled(lane, ticket);
        let next = tokio::select! {
            biased;
            next = next => next,
            _ = dropped => return Err(lane.full()),
        };
        *self = stalled.take().ok_or_else(|| lane.full())?;
        Ok(next)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Takes a body out of its lane's list, also when its caller hangs up.
struct Stalled(&'static Lane, Ticket);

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
