//! Views: topics that are computed from another when they are read, and share its partitions and offsets.
//!
//! `events::transform` says what a batch becomes. This module finds the batches, in any tier, and knows where a view
//! ends. A view reads its base only through a journal's read side, so any node can serve it.

mod conflated;
mod fleet;
mod floors;
pub mod layouts;
mod partition;
mod progress;
mod readable;
mod release;
mod rounds;
mod scan;
mod set;
mod stored;
mod view;

use std::collections::HashMap;

use arrow_schema::SchemaRef;

pub use self::fleet::Fleet;
pub use self::floors::{Floors, HANDOVER};
pub use self::readable::{ReadError, ReadablePartition, ReadableTopic};
pub use self::set::{ViewSet, ViewsPlan};
pub use self::stored::{newest_block, partitions};
pub use self::view::{View, view_id};

/// By topic, the schemas that its batches will have, given the tables as the database now has them.
pub type Upcoming = HashMap<String, Vec<SchemaRef>>;
