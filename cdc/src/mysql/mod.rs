//! MySQL and MariaDB.

pub mod catalog;
pub mod values;
