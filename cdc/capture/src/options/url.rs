//! The URL of a server that has a login, for the connectors that want one. It may name several hosts.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use change::Secret;
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use serde::de::{Deserialize, IntoDeserializer, value};
use tokio::net::TcpStream;
use url::Url;

use crate::{KeyError, TlsMode, TlsOptions};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT_MAX_SECONDS: u64 = 3600;

/// A parameter that only one kind of database takes.
pub struct UrlParameter {
    pub name: &'static str,
    /// With none, it takes any text.
    pub values: &'static [&'static str],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub port: u16,
}

impl Host {
    pub const KEEPALIVE: Duration = Duration::from_secs(30);

    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        let url = Url::parse(&format!("any://{}", text.trim())).ok()?;
        let name = url.host_str()?.trim_matches(['[', ']']).to_owned();
        (!name.is_empty()).then(|| Self { name, port: url.port().unwrap_or(default_port) })
    }

    pub async fn connect(&self) -> io::Result<TcpStream> {
        let tcp = TcpStream::connect((self.name.as_str(), self.port)).await?;
        tcp.set_nodelay(true)?;
        socket2::SockRef::from(&tcp).set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(Self::KEEPALIVE))?;
        Ok(tcp)
    }

    pub fn server_name(&self) -> io::Result<ServerName<'static>> {
        ServerName::try_from(self.name.clone()).map_err(io::Error::other)
    }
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
    pub connect_timeout: Duration,
    /// By the names of the connector's [`UrlParameter`]s.
    pub parameters: BTreeMap<&'static str, String>,
}

impl DatabaseUrl {
    /// See [`crate::Connector::parse_url`]. An error shows the `example`.
    pub fn parse(
        text: &str,
        password: Option<Secret>,
        default_port: u16,
        example: &str,
        parameters: &[UrlParameter],
    ) -> Result<Self, KeyError> {
        let refused = |cause| KeyError::new(&["url"], cause);
        if text.contains("://") && !text.contains('@') {
            return Err(refused(invalid("no user", example)));
        }
        Self::parse_with(text, password, default_port, example, |url, name, text| url.set(name, text, parameters))
    }

    /// The same for a URL that need have no user, and whose parameters are all the connector's own. `set` takes each.
    pub fn parse_with(
        text: &str,
        password: Option<Secret>,
        default_port: u16,
        example: &str,
        mut set: impl FnMut(&mut Self, &str, &str) -> Result<(), String>,
    ) -> Result<Self, KeyError> {
        let refused = |cause| KeyError::new(&["url"], cause);
        let (mut url, query) = Self::parse_text(text, default_port, example).map_err(refused)?;
        for (name, text) in url::form_urlencoded::parse(query.as_bytes()) {
            set(&mut url, &name, &text).map_err(refused)?;
        }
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

    /// With its query. Errors quote nothing: in a mistyped URL, any part may be the password.
    fn parse_text<'a>(text: &'a str, port: u16, example: &str) -> Result<(Self, &'a str), String> {
        let invalid = |what: &str| invalid(what, example);
        let (_, rest) = text.trim().split_once("://").ok_or_else(|| invalid("no scheme"))?;
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
        let decode = |part| percent_decode_str(part).decode_utf8().map_err(|_| invalid("an escape that is not UTF-8"));
        let url = Self {
            user: decode(user)?.into_owned(),
            password: Secret::new(decode(password)?),
            hosts: hosts
                .split(',')
                .map(|text| Host::parse(text, port))
                .collect::<Option<_>>()
                .ok_or_else(|| invalid("a bad host or port"))?,
            database: Some(decode(database.trim_end_matches('/'))?.into_owned()).filter(|name| !name.is_empty()),
            tls: TlsOptions::default(),
            connect_timeout: CONNECT_TIMEOUT,
            parameters: BTreeMap::new(),
        };
        Ok((url, query))
    }

    fn set(&mut self, name: &str, text: &str, parameters: &[UrlParameter]) -> Result<(), String> {
        let plain = |name: &str| name.to_ascii_lowercase().replace(['-', '_'], "");
        let must_be = |name: &str, what: &str| format!("the database URL's {name} must be {what}");
        match plain(name).as_str() {
            "sslmode" => {
                let word = text.to_ascii_lowercase().replace('_', "-");
                let mode: Result<_, value::Error> = TlsMode::deserialize(word.into_deserializer());
                let modes = "disabled, preferred, required, verify-ca or verify-identity";
                self.tls.mode = Some(mode.map_err(|_| must_be("ssl-mode", modes))?);
            }
            "sslca" | "sslrootcert" => self.tls.ca = Some(PathBuf::from(text)),
            "sslcert" => self.tls.cert = Some(PathBuf::from(text)),
            "sslkey" => self.tls.key = Some(PathBuf::from(text)),
            "connecttimeout" => {
                let seconds = text.parse().ok().filter(|seconds| *seconds <= CONNECT_TIMEOUT_MAX_SECONDS);
                let range = format!("0 to {CONNECT_TIMEOUT_MAX_SECONDS} seconds");
                // The databases' own clients take 0 for no limit.
                self.connect_timeout =
                    Duration::from_secs(match seconds.ok_or_else(|| must_be("connect_timeout", &range))? {
                        0 => CONNECT_TIMEOUT_MAX_SECONDS,
                        seconds => seconds,
                    });
            }
            other => {
                let Some(UrlParameter { name, values }) = parameters.iter().find(|known| plain(known.name) == other)
                else {
                    let own: String = parameters.iter().map(|known| format!(", {}", known.name)).collect();
                    let shared = "ssl-mode, ssl-ca, ssl-cert, ssl-key, connect_timeout";
                    return Err(format!("the database URL takes only the parameters {shared}{own}"));
                };
                if !values.is_empty() && !values.contains(&text) {
                    return Err(must_be(name, &format!("one of {}", values.join(", "))));
                }
                self.parameters.insert(name, text.to_owned());
            }
        }
        Ok(())
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }
}

fn invalid(what: &str, example: &str) -> String {
    let escapes = "with any `/`, `?`, `#` or `%` in the password percent-encoded";
    format!("the database URL has {what}; write it as {example}, {escapes}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<DatabaseUrl, KeyError> {
        DatabaseUrl::parse(text, None, 3306, "db://user@host", &[])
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
