//! A small client: commands over `OP_MSG`, logins, and the choice of a member.
//!
//! It is ours because the driver resumes cursors and moves between members by itself, where a reader must know of each
//! new server. The driver also cannot check a certificate as the other sources do, and brings a second library of
//! cryptography.

mod connection;
mod error;
mod login;
mod seed_list;
mod topology;

pub use self::connection::{Batch, Connection};
pub use self::error::{Error, codes};
pub use self::topology::{Hello, Server};
