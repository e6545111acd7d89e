//! How far a view that is delayed or conflated may be served.
//!
//! Records are released in their order: the first whose commit time is not yet due holds back all after it. A window
//! of conflation is due once it is over, and the source has read past it or fallen silent.
//!
//! The view ends at the first record that is not due by the clock. That leaves the source's progress out, which only the
//! process that saw it knows, so every node finds the same end, also after a restart.

use std::time::{Duration, SystemTime};

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use change::layout;
use ids::Offset;
use parking_lot::Mutex;
use tiered_storage::{Block, Partition, Read};

use super::ReadError;
use super::conflated::SPAN_OFFSETS;
use super::floors::Floor;
use super::view::View;
use crate::config::ViewConfig;
use crate::moment::epoch_us;

/// Records that come due within this time of one another are released together.
const TICK_US: i64 = 20_000;
/// How long changes of a window that is over may take to arrive. It is also the silence that ends a backlog.
const GRACE_US: i64 = 200_000;

#[derive(Clone, Copy)]
pub struct Bound {
    /// How far it may be served.
    pub until: Offset,
    /// The end that is stated. It is not below `until`.
    pub end: Offset,
    /// `None` if it moves only with the stored partition's end.
    pub moves_in: Option<Duration>,
}

#[derive(Default)]
pub struct Release(Mutex<Released>);

#[derive(Clone, Copy, Default)]
struct Released {
    /// These two never fall, even if the clock does.
    until: Offset,
    end: Offset,
    /// Nothing more is due before this time.
    held_until_us: i64,
}

pub fn micros(span: Duration) -> i64 {
    span.as_micros().try_into().unwrap_or(i64::MAX)
}

/// When the block's last change was read from the log.
pub fn last_captured_us(block: &Block) -> Option<i64> {
    let times = block.batch.column_by_name(layout::CAPTURED_AT)?;
    times.as_primitive_opt::<TimestampMicrosecondType>()?.values().last().copied()
}

/// Whether the view, or one under it, holds records back.
pub fn is_held(view: &View) -> bool {
    view.config.delay.is_some() || view.config.conflate.is_some() || view.parent.as_deref().is_some_and(is_held)
}

impl Release {
    /// Makes the next bound exact, which otherwise is up to a tick old.
    pub fn refresh(&self) {
        self.0.lock().held_until_us = i64::MIN;
    }

    /// The end as it was last found.
    pub fn known_end(&self) -> Offset {
        self.0.lock().end
    }

    pub async fn bound(&self, view: &View, stored: &Partition) -> Result<Bound, ReadError> {
        let end = stored.served_end();
        if !is_held(view) {
            return Ok(Bound { until: end, end, moves_in: None });
        }
        let now = epoch_us(SystemTime::now());
        let mut released = *self.0.lock();
        if released.until < end && now >= released.held_until_us {
            let (until, first_held, due_us) = match stored.offset_for_timestamp(cutoff(view, now)).await? {
                Some(held) => (held.offset, held.offset, due(view, held.timestamp)),
                None => (complete_end(view, stored, end, now).await?, end, now),
            };
            let is_handing_over = view.floor.lock().is_some_and(|kept| now < kept.handed_over_us);
            let held_until_us = if is_handing_over { now } else { due_us }.max(now + TICK_US);
            let mut shared = self.0.lock();
            *shared = Released { until: shared.until.max(until), end: shared.end.max(first_held), held_until_us };
            released = *shared;
        }
        let wait = Duration::from_micros(released.held_until_us.saturating_sub(now).max(0).cast_unsigned());
        let within = |offset: Offset| offset.max(stored.start_offset()).min(end);
        let moves_in = (released.until < end).then_some(wait);
        Ok(Bound { until: within(released.until), end: within(released.end), moves_in })
    }
}

/// Where the windows end that the source has read to their end, given that all records up to `end` are due.
async fn complete_end(view: &View, stored: &Partition, end: Offset, now: i64) -> Result<Offset, ReadError> {
    let Some(window) = view.config.conflate.map(micros) else { return Ok(end) };
    let Read::Block(last) = stored.read(end - 1).await? else { return Ok(end) };
    let (Some(captured), Some(committed)) = (last_captured_us(&last), last.timestamps()?.last()) else {
        return Ok(end);
    };
    if now.abs_diff(captured) >= GRACE_US.cast_unsigned() {
        return Ok(end);
    }
    // The source is reading a backlog, so more of this window may follow.
    let first = stored.offset_for_timestamp(floor(*committed, window)).await?.map_or(end, |first| first.offset);
    Ok(first.max(Offset(floor(end.0, SPAN_OFFSETS))))
}

fn floor(value: i64, step: i64) -> i64 {
    value.saturating_sub(value.rem_euclid(step.max(1)))
}

/// How long after its commit time, or after the end of its window, a record is due.
fn wait_us(config: &ViewConfig) -> i64 {
    config.delay.map_or(0, micros).max(config.conflate.map_or(0, |_| GRACE_US))
}

/// The earliest commit time that is not due at `now`.
fn cutoff(view: &View, now: i64) -> i64 {
    let base_us = view.parent.as_ref().map_or(now, |parent| cutoff(parent, now));
    cutoff_of(&view.config, base_us, *view.floor.lock(), now)
}

/// The same, given the cutoff of its base.
pub fn cutoff_of(config: &ViewConfig, base_us: i64, kept: Option<Floor>, now: i64) -> i64 {
    let own = floor(base_us.min(now.saturating_sub(wait_us(config))), config.conflate.map_or(1, micros));
    kept.map_or(own, |kept| own.max(kept.cutoff(now)))
}

/// When [`cutoff`] passes a commit time.
fn due(view: &View, committed: i64) -> i64 {
    let window = view.config.conflate.map_or(1, micros);
    let passed = floor(committed, window).saturating_add(window);
    let own = passed.saturating_add(wait_us(&view.config));
    view.parent.as_ref().map_or(own, |parent| own.max(due(parent, passed - 1)))
}
