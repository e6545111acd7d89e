//! MySQL and MariaDB.

pub mod catalog;
pub mod rows;
pub mod values;
