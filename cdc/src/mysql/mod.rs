//! MySQL and MariaDB.

pub mod catalog;
pub mod ddl;
pub mod rows;
pub mod values;
