//! The `source` block: as a batch stores it, and as an event has it.

use std::sync::LazyLock;

use arrow_schema::{DataType, Field, Fields};
use change::{ColumnBuilder, STATEMENT_FIELD, SourceValues};
use events::format::dialect::SourceValue::{Column, Null, PositionIf, Table};
use events::format::dialect::{SourceBlock, SourceField, TransactionId};
use events::format::schema::Primitive::{Int32, Int64, String};

use crate::position::FilePosition;

/// Where in the binlog a change is.
#[derive(Clone, Copy, Debug, Default)]
pub struct BinlogOrigin<'a> {
    /// Whether the change's position is its own GTID.
    pub has_gtid: bool,
    pub server_id: u32,
    pub file: &'a str,
    pub pos: u64,
    /// Its place among the rows of its event.
    pub row: u32,
    pub thread: Option<u32>,
    pub query: Option<&'a str>,
}

pub(super) fn stored_fields() -> Fields {
    static FIELDS: LazyLock<Fields> = LazyLock::new(|| {
        change::source_fields([
            Field::new("has_gtid", DataType::Boolean, false),
            Field::new("server_id", DataType::UInt32, false),
            Field::new("file", DataType::Utf8, false),
            Field::new("pos", DataType::UInt64, false),
            Field::new("row", DataType::UInt32, false),
            Field::new("thread", DataType::UInt32, true),
            Field::new(STATEMENT_FIELD, DataType::Utf8, true),
        ])
    });
    FIELDS.clone()
}

impl SourceValues for BinlogOrigin<'_> {
    #[inline]
    fn push(&self, columns: &mut [ColumnBuilder]) {
        let [has_gtid, server_id, file, pos, row, thread, query] = columns else { return };
        has_gtid.push(u8::from(self.has_gtid));
        server_id.push(self.server_id);
        file.push_bytes(self.file.as_bytes());
        pos.push(self.pos);
        row.push(self.row);
        thread.push_option(self.thread);
        query.push_text(self.query);
    }

    #[inline]
    fn text_bytes(&self) -> usize {
        self.file.len() + self.query.map_or(0, str::len)
    }
}

/// For a record that is made between transactions.
impl SourceValues for FilePosition {
    fn push(&self, columns: &mut [ColumnBuilder]) {
        BinlogOrigin { file: &self.file, pos: self.offset, ..BinlogOrigin::default() }.push(columns);
    }

    fn text_bytes(&self) -> usize {
        self.file.len()
    }
}

pub(super) const BLOCK: SourceBlock = SourceBlock {
    schema: None,
    time: None,
    sequence: Null,
    fields: &[
        SourceField::optional("table", String, Table),
        SourceField::required("server_id", Int64, Column("server_id")),
        SourceField::optional("gtid", String, PositionIf("has_gtid")),
        SourceField::required("file", String, Column("file")),
        SourceField::required("pos", Int64, Column("pos")),
        SourceField::required("row", Int32, Column("row")),
        SourceField::optional("thread", Int64, Column("thread")),
        SourceField::optional("query", String, Column(STATEMENT_FIELD)),
    ],
    repeated: &["pos", "server_id", "has_gtid", "thread", "file", STATEMENT_FIELD],
    transaction_id: TransactionId::Position,
    id_fields: &["file", "pos"],
};
