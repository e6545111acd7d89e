//! MongoDB, through change streams: replica sets and sharded clusters.
//!
//! | Module | Job |
//! |---|---|
//! | `connector`, `options`, `url` | The kind of source, its keys and its connection string |
//! | `client` | Connections, logins, and the choice of a member |
//! | `elements`, `spelling` | Walks BSON, and writes it as the JSON that is stored |
//! | `update` | An update's description, and the document that follows from it |
//! | `cluster_time`, `dialect` | Positions, and the `source` block |
//! | `collection` | Which collections are captured, and each one's table |
//! | `change_stream`, `event`, `token` | The cursor, and what it gives |
//! | `scan` | Reads collections, for snapshots |
//! | `reader` | Turns events into changes |
//! | `check` | What `logweir check` and `apply` find out |

mod change_stream;
mod check;
mod client;
mod cluster_time;
mod collection;
mod connector;
mod dialect;
mod elements;
mod event;
mod options;
mod reader;
mod scan;
mod spelling;
mod token;
mod update;
mod url;

pub use connector::MongoDb;

type Options = capture::Options<MongoDb>;
