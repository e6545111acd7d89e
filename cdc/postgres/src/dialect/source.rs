//! The `source` block: as a batch stores it, and as an event has it.

use std::sync::LazyLock;

use arrow_schema::{DataType, Field, Fields};
use change::{ColumnBuilder, SourceValues};
use events::format::dialect::SourceValue::{Column, Namespace, Null, Pair, Table};
use events::format::dialect::{SourceBlock, SourceField, TransactionId};
use events::format::schema::Primitive::{Int64, String};

/// Where in the log a change is.
#[derive(Clone, Copy, Debug, Default)]
pub struct WalOrigin<'a> {
    pub tx_id: Option<u32>,
    /// The change's own LSN.
    pub lsn: u64,
    /// That of the commit before its transaction.
    pub previous_lsn: Option<u64>,
    /// The replication origin that made the change, and the LSN that it had there.
    pub replicated_from: Option<(&'a str, u64)>,
}

pub(super) fn stored_fields() -> Fields {
    static FIELDS: LazyLock<Fields> = LazyLock::new(|| {
        change::source_fields([
            Field::new("tx_id", DataType::UInt32, true),
            Field::new("lsn", DataType::UInt64, false),
            Field::new("previous_lsn", DataType::UInt64, true),
            Field::new("origin", DataType::Utf8, true),
            Field::new("origin_lsn", DataType::UInt64, true),
        ])
    });
    FIELDS.clone()
}

impl SourceValues for WalOrigin<'_> {
    #[inline]
    fn push(&self, columns: &mut [ColumnBuilder]) {
        let [tx_id, lsn, previous_lsn, origin, origin_lsn] = columns else { return };
        tx_id.push_option(self.tx_id);
        lsn.push(self.lsn);
        previous_lsn.push_option(self.previous_lsn);
        origin.push_text(self.replicated_from.map(|(name, _)| name));
        origin_lsn.push_option(self.replicated_from.map(|(_, lsn)| lsn));
    }
}

pub(super) const BLOCK: SourceBlock = SourceBlock {
    schema: None,
    time: None,
    sequence: Pair("previous_lsn", "lsn"),
    fields: &[
        SourceField::required("schema", String, Namespace),
        SourceField::required("table", String, Table),
        SourceField::optional("txId", Int64, Column("tx_id")),
        SourceField::optional("lsn", Int64, Column("lsn")),
        SourceField::optional("xmin", Int64, Null),
        SourceField::optional("origin", String, Column("origin")),
        SourceField::optional("origin_lsn", Int64, Column("origin_lsn")),
    ],
    repeated: &["tx_id", "origin", "origin_lsn"],
    // With the LSN of the commit, so unlike Debezium's it is the same throughout the transaction.
    transaction_id: TransactionId::Numbered { number: "tx_id", parse: commit_lsn, fallback: "lsn" },
    id_fields: &["lsn", "txId", "sequence"],
};

fn commit_lsn(position: &str) -> Option<u64> {
    let half = |digits| u64::from_str_radix(digits, 16).ok();
    let (high, low) = position.split_once('/')?;
    Some(half(high)? << 32 | half(low)?)
}
