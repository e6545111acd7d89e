//! Stored batches as Kafka's record batches.
//!
//! `batches` renders blocks of changes, or of `produced` records. `scheduler` decides on which thread, and shares the
//! result through `cache`. `record` renders a single one.

mod batches;
mod cache;
pub mod produced;
mod record;
mod scheduler;

pub use self::batches::{Renderers, fill_batch};
pub use self::record::RenderedRecord;
pub use self::scheduler::{PartitionRenderer, RenderOutcome, RenderScheduler};
