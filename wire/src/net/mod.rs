//! Listeners, logins, permissions and limits, which HTTP and the streams between nodes use too.

pub(crate) mod access;
pub(crate) mod acl;
mod certificate_names;
pub(crate) mod limits;
pub(crate) mod listener;
pub(crate) mod login;
pub(crate) mod principal;
pub(crate) mod quota;
pub(crate) mod tls;
pub(crate) mod traffic;
