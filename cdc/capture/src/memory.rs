//! Sizes the buffers of readers, so that a hundred busy sources take little more memory than a few.
//!
//! Large buffers make one source fast. Where many are busy the cores are the limit, and small ones cost little. So
//! each kind of buffer has a pool, which those in use divide evenly. Nothing ever waits for a pool.

use std::sync::atomic::{AtomicUsize, Ordering};

/// The memory that the process has for one kind of buffer.
pub struct MemoryPool {
    total_bytes: usize,
    /// What each buffer may hold, however many there are. One that holds less takes no part in the division.
    min_bytes: usize,
    max_bytes: usize,
    users: AtomicUsize,
}

impl MemoryPool {
    pub const fn new(total_bytes: usize, min_bytes: usize, max_bytes: usize) -> Self {
        Self { total_bytes, min_bytes, max_bytes, users: AtomicUsize::new(0) }
    }

    /// What one buffer may hold now.
    pub fn share_bytes(&self) -> usize {
        (self.total_bytes / self.users.load(Ordering::Relaxed).max(1)).clamp(self.min_bytes, self.max_bytes)
    }
}

/// One buffer's part of a pool.
pub struct MemoryShare {
    pool: &'static MemoryPool,
    is_used: bool,
}

impl MemoryShare {
    pub fn of(pool: &'static MemoryPool) -> Self {
        Self { pool, is_used: false }
    }

    /// What the buffer may hold now. It counts as in use from here on.
    pub fn take(&mut self) -> usize {
        if !std::mem::replace(&mut self.is_used, true) {
            self.pool.users.fetch_add(1, Ordering::Relaxed);
        }
        self.pool.share_bytes()
    }

    #[inline]
    pub fn is_filled_by(&mut self, bytes: usize) -> bool {
        bytes >= self.pool.min_bytes && bytes >= self.take()
    }

    /// Leaves the pool to the others, unless the buffer has just held much and so is likely to again.
    pub fn note_emptied(&mut self, held_bytes: usize) {
        if held_bytes < self.pool.min_bytes && std::mem::take(&mut self.is_used) {
            self.pool.users.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl Drop for MemoryShare {
    fn drop(&mut self) {
        self.note_emptied(0);
    }
}

#[test]
fn buffers_in_use_divide_the_pool_within_its_bounds_and_quiet_ones_leave_it() {
    static POOL: MemoryPool = MemoryPool::new(1000, 20, 400);
    let mut shares: Vec<_> = (0..100).map(|_| MemoryShare::of(&POOL)).collect();
    assert!(shares.iter_mut().all(|share| !share.is_filled_by(19)));
    assert!(!shares[0].is_filled_by(399) && shares[0].is_filled_by(400));

    let sizes: Vec<_> = shares.iter_mut().map(MemoryShare::take).collect();
    assert_eq!([sizes[1], sizes[9], sizes[99]], [400, 100, 20]);
    shares.truncate(10);
    shares.iter_mut().for_each(|share| share.note_emptied(20));
    assert_eq!(POOL.share_bytes(), 100);
    shares[1..].iter_mut().for_each(|share| share.note_emptied(19));
    assert_eq!(POOL.share_bytes(), 400);
}
