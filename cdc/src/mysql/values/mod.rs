//! Column values, from the binlog's forms and from `SELECT`, as the one value that the database holds.

pub mod charset;
