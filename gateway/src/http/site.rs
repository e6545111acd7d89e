//! Keeps other sites' pages from using a browser that can reach this address.
//!
//! A page on another origin can send a request, so one that changes something must come from no page or from the
//! console. A site can also point its own name at this address, and its page then looks like the console in all but
//! that name. So a page counts as the console only under a name that no stranger can own.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};

use super::ApiError;

pub struct Site {
    /// The names from `admin_hosts`, in lower case.
    pub hosts: Vec<String>,
    pub is_loopback: bool,
}

impl Site {
    /// `is_open` says that the request needs no login.
    pub(super) fn check(&self, method: &Method, headers: &HeaderMap, is_open: bool) -> Result<(), ApiError> {
        let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let (host, origin) = (text(header::HOST.as_str()), text(header::ORIGIN.as_str()));
        let is_change_by_page = !method.is_safe() && (origin.is_some() || text("sec-fetch-site").is_some());
        if is_change_by_page {
            let origin = origin.and_then(|origin| origin.parse::<Uri>().ok()?.into_parts().authority);
            // A proxy may have put another name in `Host`, but then the browser vouches for the origin.
            let is_same = match (text("sec-fetch-site"), &origin) {
                (Some(site), Some(_)) => site == "same-origin",
                (None, Some(origin)) => host.is_some_and(|host| origin == host),
                (_, None) => false,
            };
            if !is_same {
                return Err(ApiError(StatusCode::FORBIDDEN, "changes are not taken from another site's page".into()));
            }
            self.require_own(origin)?;
        }
        // Here being on this machine is all that lets a client in, so reading needs the same care.
        match host {
            Some(host) if is_open && self.is_loopback => self.require_own(host.parse().ok()),
            _ => Ok(()),
        }
    }

    fn require_own(&self, authority: Option<Authority>) -> Result<(), ApiError> {
        let is_own = |authority: Authority| {
            let name = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
            name.parse::<IpAddr>().is_ok()
                || !name.contains('.')
                || name.ends_with(".localhost")
                || self.hosts.contains(&name)
        };
        let text =
            "the request is addressed to a name that another site could own; if it is yours, add it to `admin_hosts`";
        authority.is_some_and(is_own).then_some(()).ok_or_else(|| ApiError(StatusCode::FORBIDDEN, text.into()))
    }
}
