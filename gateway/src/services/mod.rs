//! What a journal's leader runs.

pub mod source;
