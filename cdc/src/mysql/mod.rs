//! MySQL and MariaDB.

pub mod catalog;
