//! libpq's parameters in a URL, apart from those of TLS.

use capture::UrlParameter;

pub(super) const CHANNEL_BINDING: &str = "channel_binding";
pub(super) const APPLICATION_NAME: &str = "application_name";
pub(super) const OPTIONS: &str = "options";
pub(crate) const TARGET_SESSION_ATTRS: &str = "target_session_attrs";
/// Its values that ask for a standby.
pub(crate) const STANDBY_ATTRS: [&str; 3] = ["read-only", "standby", "prefer-standby"];

pub(crate) const PARAMETERS: &[UrlParameter] = &[
    UrlParameter { name: CHANNEL_BINDING, values: &["disable", "prefer", "require"] },
    UrlParameter { name: APPLICATION_NAME, values: &[] },
    UrlParameter { name: OPTIONS, values: &[] },
    UrlParameter {
        name: TARGET_SESSION_ATTRS,
        values: &["any", "read-write", "primary", "read-only", "standby", "prefer-standby"],
    },
];
