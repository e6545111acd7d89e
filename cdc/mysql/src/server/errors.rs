//! The driver's errors as advice.

use capture::{Host, SourceError, TLS_REMEDY};
use mysql_async::{DriverError, Error, IoError};

const DATABASE_DENIED: u16 = 1044;
const LOGIN_DENIED: u16 = 1045;
const SHUTTING_DOWN: u16 = 1053;
const HOST_DENIED: u16 = 1130;
const TABLE_DENIED: u16 = 1142;
const COLUMN_DENIED: u16 = 1143;
const LOCK_WAIT_TIMEOUT: u16 = 1205;
const PRIVILEGE_DENIED: u16 = 1227;
const UNREADABLE_LOG: u16 = 1236;
const LOGIN_DENIED_WITHOUT_PASSWORD: u16 = 1698;
const QUERY_TIMEOUT: u16 = 3024;
const TLS_REQUIRED: u16 = 3159;

fn code(error: &Error) -> Option<u16> {
    if let Error::Server(error) = error { Some(error.code) } else { None }
}

pub(crate) fn is_denied(error: &Error) -> bool {
    matches!(code(error), Some(DATABASE_DENIED | LOGIN_DENIED | TABLE_DENIED | COLUMN_DENIED | PRIVILEGE_DENIED))
}

/// A statement had to wait longer than it was allowed to.
pub(crate) fn is_timeout(error: &Error) -> bool {
    matches!(code(error), Some(LOCK_WAIT_TIMEOUT | QUERY_TIMEOUT))
}

/// The server cannot send its log from the position that was asked for.
pub(crate) fn is_unreadable_log(error: &Error) -> bool {
    code(error) == Some(UNREADABLE_LOG)
}

pub(super) fn is_tls(error: &Error) -> bool {
    match error {
        Error::Io(IoError::Io(error)) => error.kind() == std::io::ErrorKind::InvalidData,
        Error::Io(IoError::Tls(_)) => true,
        _ => false,
    }
}

/// Whether the connection was lost, or the server is stopping.
fn is_unreachable(error: &Error) -> bool {
    matches!(error, Error::Io(_) | Error::Driver(DriverError::ConnectionClosed)) || code(error) == Some(SHUTTING_DOWN)
}

/// Some of the driver's errors quote a packet or a row, which may hold anything.
fn describe(error: &Error) -> String {
    match error {
        Error::Server(error) => format!("{} (error {})", error.message, error.code),
        Error::Io(IoError::Io(error)) => error.to_string(),
        Error::Driver(
            DriverError::UnexpectedPacket { .. } | DriverError::FromRow { .. } | DriverError::FromValue { .. },
        ) => "the server sent something unexpected".to_owned(),
        other => other.to_string(),
    }
}

pub(super) fn connecting(error: &Error, user: &str, host: &Host) -> SourceError {
    let remedy = match (error, code(error)) {
        (_, Some(LOGIN_DENIED | LOGIN_DENIED_WITHOUT_PASSWORD | HOST_DENIED)) => format!(
            "check the user and the password, and `tls.mode` if the account or the server requires TLS; or create the \
             user: CREATE USER '{}'@'%' IDENTIFIED BY '...'",
            user.replace('\'', "''")
        ),
        (_, Some(TLS_REQUIRED)) => "set `tls.mode` to `required` or stricter".to_owned(),
        (Error::Driver(DriverError::NoClientSslFlagFromServer), _) => {
            "switch TLS on in the server, or set `tls.mode: disabled`".to_owned()
        }
        (Error::Driver(DriverError::CleartextPluginDisabled), _) => {
            "this account sends its password as it is, so set `tls.ca`, and `tls.mode` to `verify-ca` or stricter"
                .to_owned()
        }
        _ if is_tls(error) => TLS_REMEDY.to_owned(),
        (_, Some(_)) if !is_unreachable(error) => "see the server's log".to_owned(),
        _ => "check the host and the port, and that the server is running".to_owned(),
    };
    SourceError::environment(format!("cannot connect to {host}: {}", describe(error)), remedy)
}

pub(crate) fn driver_error(error: Error) -> SourceError {
    let remedy = match is_denied(&error) {
        true => "run `logweir check`, which prints the grants that are missing",
        false if is_unreachable(&error) => {
            "check that the server is running and can be reached; logweir tries again by itself"
        }
        false => "logweir tries again by itself. If this lasts, see the server's log, and run `logweir check`",
    };
    SourceError::environment(format!("the database failed: {}", describe(&error)), remedy)
}
