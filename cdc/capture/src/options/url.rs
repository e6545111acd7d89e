//! The URL of a server that has a login, for the connectors that want one. It may name several hosts.

use std::fmt;
use std::path::PathBuf;

use change::Secret;
use percent_encoding::percent_decode_str;
use serde::de::{Deserialize, IntoDeserializer, value};
use url::Url;

use crate::{KeyError, TlsMode, TlsOptions};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub port: u16,
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.contains(':') {
            true => write!(f, "[{}]:{}", self.name, self.port),
            false => write!(f, "{}:{}", self.name, self.port),
        }
    }
}

/// `scheme://user:password@host1:3306,host2:3306/database?ssl-mode=required`
#[derive(Clone, Debug, PartialEq)]
pub struct DatabaseUrl {
    pub user: String,
    pub password: Secret,
    /// In the order in which they are tried.
    pub hosts: Vec<Host>,
    pub database: Option<String>,
    pub tls: TlsOptions,
}

impl DatabaseUrl {
    /// See [`crate::Connector::parse_url`]. An error shows the `example`.
    pub fn parse(text: &str, password: Option<Secret>, default_port: u16, example: &str) -> Result<Self, KeyError> {
        let mut url = Self::parse_text(text, default_port, example).map_err(|cause| KeyError::new(&["url"], cause))?;
        if let Some(password) = password {
            if !url.password.is_empty() {
                return Err(KeyError::new(&["password"], "the URL has a password too; keep one of the two"));
            }
            url.password = password;
        }
        Ok(url)
    }

    /// For a server that takes the user's name for a database that is left out.
    pub fn database_or_user(&self) -> &str {
        self.database.as_deref().unwrap_or(&self.user)
    }

    pub fn shares_host_with(&self, other: &Self) -> bool {
        self.hosts.iter().any(|host| other.hosts.contains(host))
    }

    /// Errors quote nothing: in a mistyped URL, any part may be the password.
    fn parse_text(text: &str, port: u16, example: &str) -> Result<Self, String> {
        let escapes = "with any `/`, `?`, `#` or `%` in the password percent-encoded";
        let invalid = |what: &str| format!("the database URL has {what}; write it as {example}, {escapes}");
        let (_, rest) = text.trim().split_once("://").ok_or_else(|| invalid("no scheme"))?;
        let (credentials, rest) = rest.rsplit_once('@').ok_or_else(|| invalid("no user"))?;
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
        let decode = |part| percent_decode_str(part).decode_utf8().map_err(|_| invalid("an escape that is not UTF-8"));
        Ok(Self {
            user: decode(user)?.into_owned(),
            password: Secret::new(decode(password)?),
            hosts: hosts
                .split(',')
                .map(|text| host(text, port))
                .collect::<Option<_>>()
                .ok_or_else(|| invalid("a bad host or port"))?,
            database: Some(decode(database.trim_end_matches('/'))?.into_owned()).filter(|name| !name.is_empty()),
            tls: tls_parameters(query)?,
        })
    }
}

fn host(text: &str, default_port: u16) -> Option<Host> {
    let url = Url::parse(&format!("any://{}", text.trim())).ok()?;
    let name = url.host_str()?.trim_matches(['[', ']']).to_owned();
    (!name.is_empty()).then(|| Host { name, port: url.port().unwrap_or(default_port) })
}

fn tls_parameters(query: &str) -> Result<TlsOptions, String> {
    let mut tls = TlsOptions::default();
    for (name, text) in url::form_urlencoded::parse(query.as_bytes()) {
        match name.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "sslmode" => {
                let word = text.to_ascii_lowercase().replace('_', "-");
                let mode: Result<_, value::Error> = TlsMode::deserialize(word.into_deserializer());
                let modes = "disabled, preferred, required, verify-ca or verify-identity";
                tls.mode = Some(mode.map_err(|_| format!("the database URL's ssl-mode must be {modes}"))?);
            }
            "sslca" | "sslrootcert" => tls.ca = Some(PathBuf::from(&*text)),
            "sslcert" => tls.cert = Some(PathBuf::from(&*text)),
            "sslkey" => tls.key = Some(PathBuf::from(&*text)),
            _ => return Err("the database URL takes only the parameters ssl-mode, ssl-ca, ssl-cert and ssl-key".into()),
        }
    }
    Ok(tls)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<DatabaseUrl, KeyError> {
        DatabaseUrl::parse(text, None, 3306, "db://user@host")
    }

    #[test]
    fn several_hosts_and_an_awkward_password_are_read() {
        let url = parse("db://cdc:p@ss/w%3Fd@a,[::1]:3307/my%20app?ssl-mode=VERIFY_CA").unwrap();
        assert_eq!(url.password.reveal(), "p@ss/w?d");
        assert_eq!(url.hosts.iter().map(Host::to_string).collect::<Vec<_>>(), ["a:3306", "[::1]:3307"]);
        assert_eq!((url.database.as_deref(), url.tls.mode), (Some("my app"), Some(TlsMode::VerifyCa)));
        assert!(!format!("{url:?}").contains("p@ss"));
    }

    #[test]
    fn a_bad_url_never_shows_its_password() {
        for text in ["cdc:hunter2@db", "db://cdc:hunter2", "db://cdc:hunter2@db:x/app", "db://u@d?hunter2=1"] {
            assert!(!parse(text).unwrap_err().message.contains("hunter2"));
        }
    }
}
