//! RocksDB as a source: the write-ahead log of a database that another process writes.
//!
//! Its files are only ever opened for reading, and are parsed here, so RocksDB is not linked. A write reaches the log
//! before it is synced, and a crash of the machine can take it back. So each step is committed before it is served.
//!
//! | Module | Job |
//! |---|---|
//! | `connector`, `options` | The kind of source, and its keys |
//! | `format` | Parses logs, write batches, the manifest, tables and blobs |
//! | `folder` | Finds and opens a database's files |
//! | `wal` | Follows the logs, and gives the writes that have committed |
//! | `sorted` | Entries in the order of their keys, in bounded memory |
//! | `contents` | A column family at one sequence number, for snapshots |
//! | `table` | What a column family is as a table |
//! | `reader` | Turns writes into changes |
//! | `check` | What `logweir check` and `apply` find out |

mod check;
mod connector;
mod contents;
mod folder;
mod format;
mod options;
mod reader;
mod sorted;
mod table;
mod wal;

pub use connector::RocksDb;

type Options = capture::Options<RocksDb>;
