//! How far a body has fallen behind a reasonable rate.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::Instant;

/// The least rate that counts as reasonable.
const BYTES_PER_SECOND: u32 = 32 << 10;

/// Since when the server has been waiting for a body. The slowest body sorts first.
///
/// At a reasonable rate, that is the time of its last frame. A slower frame makes up only for the
/// time that its bytes should have taken, so that a drip does not pass for progress.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pace {
    waiting_since: Instant,
    /// Tells the body from the others.
    number: u64,
}

impl Pace {
    pub(crate) fn start() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            waiting_since: Instant::now(),
            number: NEXT.fetch_add(1, Ordering::Relaxed),
        }
    }

    pub(super) fn count_frame(&mut self, bytes: usize) {
        let earned = Duration::from_secs(bytes as u64) / BYTES_PER_SECOND;
        self.waiting_since += earned.min(self.lag());
    }

    pub(super) fn lag(self) -> Duration {
        self.waiting_since.elapsed()
    }
}
