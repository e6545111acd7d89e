//! libpq's parameters in a URL, apart from those of TLS.

use capture::UrlParameter;

pub(super) const CHANNEL_BINDING: &str = "channel_binding";
pub(super) const APPLICATION_NAME: &str = "application_name";
pub(super) const OPTIONS: &str = "options";

pub(crate) const PARAMETERS: &[UrlParameter] = &[
    UrlParameter { name: CHANNEL_BINDING, values: &["disable", "prefer", "require"] },
    UrlParameter { name: APPLICATION_NAME, values: &[] },
    UrlParameter { name: OPTIONS, values: &[] },
    // A source always reads the primary, which each of these allows.
    UrlParameter { name: "target_session_attrs", values: &["any", "read-write", "primary"] },
];
