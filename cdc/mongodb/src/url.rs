//! MongoDB's connection strings. Their options count in any letter case, as in its drivers.

use std::path::PathBuf;
use std::time::Duration;

use capture::{DatabaseUrl, KeyError, TlsMode};
use change::Secret;

pub const PORT: u16 = 27017;
pub const SRV_SCHEME: &str = "mongodb+srv";

// The names of the URL's parameters, as they are kept.
pub const REPLICA_SET: &str = "replicaSet";
pub const AUTH_SOURCE: &str = "authSource";
pub const AUTH_MECHANISM: &str = "authMechanism";
pub const READ_PREFERENCE: &str = "readPreference";
pub const DIRECT_CONNECTION: &str = "directConnection";
/// Set for a URL whose hosts are in DNS.
pub const SRV_SERVICE: &str = "srvServiceName";

pub const SCRAM_SHA_1: &str = "SCRAM-SHA-1";
pub const SCRAM_SHA_256: &str = "SCRAM-SHA-256";
pub const X509: &str = "MONGODB-X509";

/// With no values, it takes any text.
const PARAMETERS: [(&str, &[&str]); 6] = [
    (REPLICA_SET, &[]),
    (AUTH_SOURCE, &[]),
    (AUTH_MECHANISM, &[SCRAM_SHA_256, SCRAM_SHA_1, X509]),
    (READ_PREFERENCE, &["primary", "primaryPreferred", "secondary", "secondaryPreferred", "nearest"]),
    (DIRECT_CONNECTION, &["true", "false"]),
    (SRV_SERVICE, &[]),
];

/// They are for writers and for pools, and a URL that is copied from an application has them.
const UNUSED: [&str; 22] = [
    "appname",
    "compressors",
    "heartbeatfrequencyms",
    "journal",
    "localthresholdms",
    "maxconnecting",
    "maxidletimems",
    "maxlifetimems",
    "maxpoolsize",
    "minpoolsize",
    "readconcernlevel",
    "retryreads",
    "retrywrites",
    "serverselectiontimeoutms",
    "sockettimeoutms",
    "srvmaxhosts",
    "timeoutms",
    "uuidrepresentation",
    "w",
    "waitqueuetimeoutms",
    "wtimeoutms",
    "zlibcompressionlevel",
];

const CONNECT_TIMEOUT_MAX: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct TlsWishes {
    is_on: Option<bool>,
    any_certificate: bool,
    any_name: bool,
}

pub fn parse(text: &str, password: Option<Secret>, example: &str) -> Result<DatabaseUrl, KeyError> {
    let refuse = |message: &str| Err(KeyError::new(&["url"], message));
    let mut tls = TlsWishes::default();
    let mut url =
        DatabaseUrl::parse_with(text, password, PORT, example, |url, name, text| set(url, &mut tls, name, text))?;
    if text.trim().split_once("://").is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case(SRV_SCHEME)) {
        if !matches!(&url.hosts[..], [host] if host.port == PORT) {
            return refuse("a `mongodb+srv` URL names one host, and no port");
        }
        url.parameters.entry(SRV_SERVICE).or_insert_with(|| "mongodb".to_owned());
        tls.is_on.get_or_insert(true);
    } else if url.parameters.contains_key(SRV_SERVICE) {
        return refuse("srvServiceName is for a `mongodb+srv` URL");
    }
    if url.user.is_empty() && !url.password.is_empty() {
        return refuse("there is a password, but the URL has no user; write it as mongodb://user@host");
    }
    // It is where applications have their logins, and holds none of their data.
    if let Some(admin) = url.database.take_if(|database| database == "admin") {
        url.parameters.entry(AUTH_SOURCE).or_insert(admin);
    }
    let has_files = url.tls.ca.is_some() || url.tls.cert.is_some();
    url.tls.mode = match tls.is_on.or((has_files || tls.any_certificate || tls.any_name).then_some(true)) {
        None => None,
        Some(false) => Some(TlsMode::Disabled),
        Some(true) if tls.any_certificate => Some(TlsMode::Required),
        Some(true) if tls.any_name => Some(TlsMode::VerifyCa),
        Some(true) => Some(TlsMode::VerifyIdentity),
    };
    Ok(url)
}

fn set(url: &mut DatabaseUrl, tls: &mut TlsWishes, name: &str, text: &str) -> Result<(), String> {
    let lower = name.to_ascii_lowercase();
    let flag = || text.to_ascii_lowercase().parse().map_err(|_| format!("the URL's {lower} must be true or false"));
    match lower.as_str() {
        "tls" | "ssl" => tls.is_on = Some(flag()?),
        "tlsinsecure" | "tlsallowinvalidcertificates" => tls.any_certificate |= flag()?,
        "tlsallowinvalidhostnames" | "sslinvalidhostnameallowed" => tls.any_name |= flag()?,
        "tlscafile" => url.tls.ca = Some(PathBuf::from(text)),
        "tlscertificatekeyfile" => (url.tls.cert, url.tls.key) = (Some(text.into()), Some(text.into())),
        "connecttimeoutms" => {
            let timeout = text.parse().map(Duration::from_millis).ok().filter(|it| *it <= CONNECT_TIMEOUT_MAX);
            let timeout = timeout.ok_or("the URL's connectTimeoutMS must be 0 to 3600000")?;
            url.connect_timeout = if timeout.is_zero() { CONNECT_TIMEOUT_MAX } else { timeout };
        }
        unused if UNUSED.contains(&unused) => {}
        _ => {
            let Some((name, values)) = PARAMETERS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
            else {
                let own = PARAMETERS.map(|(name, _)| name).join(", ");
                return Err(format!(
                    "the URL has an option that logweir does not follow; it takes {own}, tls, tlsCAFile, \
                     tlsCertificateKeyFile, tlsInsecure, tlsAllowInvalidHostnames and connectTimeoutMS"
                ));
            };
            let value = values.iter().copied().find(|value| value.eq_ignore_ascii_case(text));
            let value = value.or(values.is_empty().then_some(text));
            let value = value.ok_or_else(|| format!("the URL's {name} must be one of {}", values.join(", ")))?;
            url.parameters.insert(name, value.to_owned());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<DatabaseUrl, String> {
        parse(text, None, "example").map_err(|error| error.message)
    }

    #[test]
    fn a_url_copied_from_an_application_is_taken_and_tls_checks_the_name_unless_told_not_to() {
        let url = parsed("mongodb+srv://u:p%40@c0.example.net/admin?retryWrites=true&w=majority&appName=x").unwrap();
        assert_eq!((url.tls.mode, url.database.as_deref()), (Some(TlsMode::VerifyIdentity), None));
        assert_eq!((url.password.reveal(), url.parameter(AUTH_SOURCE)), ("p@", Some("admin")));
        let mode = |query| parsed(&format!("mongodb://a,b:1/app?REPLICASET=rs0{query}")).unwrap().tls.mode;
        let modes = ["", "&ssl=true", "&tlsCAFile=ca.pem", "&tls=true&tlsInsecure=true", "&tls=false"].map(mode);
        let full = Some(TlsMode::VerifyIdentity);
        assert_eq!(modes, [None, full, full, Some(TlsMode::Required), Some(TlsMode::Disabled)]);
    }

    #[test]
    fn an_option_that_is_not_followed_is_refused_without_its_value() {
        for query in ["tlsCertificateKeyFilePassword=hunter2", "authMechanism=hunter2", "tls=hunter2", "hunter2"] {
            assert!(!parsed(&format!("mongodb://h/?{query}")).unwrap_err().contains("hunter2"));
        }
    }
}
