//! Where and when a change was made.

use crate::column::ColumnBuilder;

/// `S` holds what only the change's database knows. A reader gives its own type, so that no row costs a dynamic call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin<'a, S = &'a dyn SourceValues> {
    pub committed_at_us: i64,
    pub captured_at_us: i64,
    pub position: &'a str,
    pub sequence: u64,
    pub snapshot: Option<SnapshotMark>,
    /// How many events its transaction had before it: in all, and of its table. `None` without transaction metadata.
    pub events_before: Option<(u64, u64)>,
    pub source: S,
}

impl<'a, S: SourceValues> Origin<'a, S> {
    /// The same without the type of its `source`.
    pub fn erased(&'a self) -> Origin<'a> {
        let Self { committed_at_us, captured_at_us, position, sequence, snapshot, events_before, .. } = *self;
        Origin { committed_at_us, captured_at_us, position, sequence, snapshot, events_before, source: &self.source }
    }
}

/// One change's values for the fields that its [`Engine`](crate::Engine) has in the `source` column.
pub trait SourceValues: Send + Sync {
    /// Appends a value to each column, in the order of the fields. If one is left out, finishing the batch fails.
    fn push(&self, columns: &mut [ColumnBuilder]);

    /// The length of its texts, which counts towards the size of a batch.
    fn text_bytes(&self) -> usize {
        0
    }
}

/// For an engine that has no fields of its own.
impl SourceValues for () {
    fn push(&self, _: &mut [ColumnBuilder]) {}
}

impl<S: SourceValues + ?Sized> SourceValues for &S {
    fn push(&self, columns: &mut [ColumnBuilder]) {
        S::push(self, columns);
    }

    fn text_bytes(&self) -> usize {
        S::text_bytes(self)
    }
}

/// Debezium's `source.snapshot`, for a record that is not from the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotMark {
    Inside,
    First,
    FirstInTable,
    LastInTable,
    Last,
    Incremental,
}

impl SnapshotMark {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Inside => "true",
            Self::First => "first",
            Self::FirstInTable => "first_in_data_collection",
            Self::LastInTable => "last_in_data_collection",
            Self::Last => "last",
            Self::Incremental => "incremental",
        }
    }
}
