//! Keeps a fast reader in the tail while the writer works through a backlog.
//!
//! A reader that falls out of the tail has every row read back and decompressed. Where cores are short, that takes the
//! time that it needs to catch up. So each read near the tail's start makes one large append pause. A slow reader
//! causes few pauses and is soon out of reach, a stalled one causes none, and small appends never wait.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const LARGE_APPEND_BYTES: u64 = 512 << 10;
/// About as long as it takes to decode a large append.
const PAUSE: Duration = Duration::from_millis(3);
/// How far behind the tail a reader can still be helped, in lengths of the tail.
const REACH: i64 = 4;

#[derive(Default)]
pub(super) struct Stragglers(AtomicBool);

impl Stragglers {
    /// `tail` is the offsets that the reader's partition has in memory.
    pub fn note_read(&self, offset: i64, tail: Range<i64>) {
        let length = tail.end - tail.start;
        if (tail.start - REACH * length..tail.start + length / 3).contains(&offset) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    pub async fn give_way(&self, append_bytes: u64) {
        if append_bytes >= LARGE_APPEND_BYTES && self.0.swap(false, Ordering::Relaxed) {
            tokio::time::sleep(PAUSE).await;
        }
    }
}

#[tokio::test]
async fn one_large_append_pauses_for_a_read_near_the_start_of_the_tail() {
    use futures::FutureExt;

    let stragglers = Stragglers::default();
    let pauses = |bytes| stragglers.give_way(bytes).now_or_never().is_none();
    for (offset, is_near) in [(0, false), (599, false), (600, true), (1032, true), (1033, false), (1100, false)] {
        stragglers.note_read(offset, 1000..1100);
        assert_eq!([pauses(1000), pauses(1 << 20), pauses(1 << 20)], [false, is_near, false], "offset {offset}");
    }
}
