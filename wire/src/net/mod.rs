//! Listeners, logins, permissions and limits, which HTTP and the streams between nodes use too.

pub(crate) mod access;
mod certificate_names;
pub(crate) mod limits;
pub(crate) mod listener;
pub(crate) mod login;
pub(crate) mod quota;
pub(crate) mod tls;
pub(crate) mod traffic;
