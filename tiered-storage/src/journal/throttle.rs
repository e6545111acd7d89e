//! Keeps a fast reader in the tail while the writer works through a backlog.
//!
//! A reader that falls out of the tail has every row read back and decompressed. Where cores are short, that takes the
//! time that it needs to catch up. So each read near the tail's start lengthens a pause before the next large append.
//! A slow reader causes little pause and is soon out of reach, a stalled one causes none, and small appends never wait.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ids::Offset;

use crate::Platform;

const LARGE_APPEND_BYTES: u64 = 512 << 10;
/// About as long as a fast consumer takes over one read.
const PAUSE_PER_READ_MS: u64 = 3;
/// However many readers there are, the writer is not held below this rate by its pauses alone.
const BYTES_PER_MS_MIN: u64 = 128 << 10;
/// How far behind the tail a reader can still be helped, in lengths of the tail.
const REACH: i64 = 4;

tokio::task_local! {
    static UNTHROTTLED: ();
}

/// No writer pauses for the reads that `work` makes.
pub async fn without_throttle<T>(work: impl Future<Output = T>) -> T {
    UNTHROTTLED.scope((), work).await
}

/// Counts the reads since the last pause.
#[derive(Default)]
pub(super) struct AppendThrottle(AtomicU64);

impl AppendThrottle {
    /// `tail` is the offsets that the reader's partition has in memory.
    pub fn note_read(&self, offset: Offset, tail: Range<Offset>) {
        let length = tail.end - tail.start;
        if (tail.start - REACH * length..tail.start + length / 3).contains(&offset) && UNTHROTTLED.try_get().is_err() {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn take_pause(&self, append_bytes: u64) -> Duration {
        let reads = if append_bytes >= LARGE_APPEND_BYTES { self.0.swap(0, Ordering::Relaxed) } else { 0 };
        Duration::from_millis(reads.saturating_mul(PAUSE_PER_READ_MS).min(append_bytes / BYTES_PER_MS_MIN))
    }

    pub async fn pause(&self, append_bytes: u64, platform: &Platform) {
        let pause = self.take_pause(append_bytes);
        if !pause.is_zero() {
            platform.sleep(pause).await;
        }
    }
}

#[test]
fn one_large_append_pauses_for_the_reads_near_the_start_of_the_tail() {
    let throttle = AppendThrottle::default();
    for (offsets, ms) in [(&[0, 599, 1033, 1100][..], 0), (&[600], 3), (&[600, 1032], 6), (&[1000; 50], 8)] {
        offsets.iter().for_each(|offset| throttle.note_read(Offset(*offset), Offset(1000)..Offset(1100)));
        let pauses = [1000, 1 << 20, 1 << 20].map(|bytes| throttle.take_pause(bytes).as_millis());
        assert_eq!(pauses, [0, ms, 0], "reads at {offsets:?}");
    }
}
