//! `database.*`: the URL, the password and TLS.

use std::net::Ipv6Addr;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Keys;
use super::classes::{Kind, Words, set};
use super::connector::{Connector, Property};
use super::references::literal;
use crate::config::is_name_char;

pub(super) const HOLDS_PASSWORD: &str =
    "the output holds the database password; to keep it out of the file, write ${DB_PASSWORD} there";
/// The keys that take the place of a trust store and of a key store, with the extensions of their files.
pub(super) const TRUSTED: &Words = &[("tls.ca", "pem")];
pub(super) const OWN: &Words = &[("tls.cert", "cert.pem"), ("tls.key", "key.pem")];
pub(super) const ESCAPED_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
/// MySQL's words, then MariaDB's.
const TLS_MODES: &Words = &[
    ("disabled", "disabled"),
    ("preferred", "preferred"),
    ("required", "required"),
    ("verify_ca", "verify-ca"),
    ("verify_identity", "verify-identity"),
    ("disable", "disabled"),
    ("trust", "required"),
    ("verify-ca", "verify-ca"),
    ("verify-full", "verify-identity"),
];

pub(super) fn carry(connector: &mut Connector, source: &mut Keys) {
    if let Some(url) = url(connector) {
        set(source, "url", url);
    }
    password(connector, "database.password", source);
    if !connector.is_postgres() {
        tls(connector, source);
    }
}

pub(super) fn password(connector: &mut Connector, name: &str, source: &mut Keys) {
    // Not trimmed: a space is part of a password.
    if let Some(value) = connector.properties.remove(name).filter(|value| !value.is_empty()) {
        let password = Property { name: name.to_owned(), value };
        if !password.has_reference() {
            connector.notes.push(HOLDS_PASSWORD.to_owned());
        }
        set(source, "password", connector.template(&password, &password.value, literal));
    }
}

fn url(connector: &mut Connector) -> Option<String> {
    let (hosts, user) = (connector.require_template("database.hostname"), connector.require_template("database.user"));
    let database = connector.is_postgres().then(|| connector.require_template("database.dbname"));
    let port = match connector.take_template("database.port") {
        None if connector.is_postgres() => "5432".to_owned(),
        None => "3306".to_owned(),
        Some(port) if port.has_reference() || port.value.parse::<u16>().is_ok() => {
            connector.template(&port, &port.value, literal)
        }
        Some(port) => return connector.fail(&port.name, "expected a port, from 1 to 65535"),
    };
    let (hosts, user) = (hosts?, user?);
    let addresses = hosts.entries().map(|host| match host.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
        Ok(ip) => Some(format!("[{ip}]:{port}")),
        Err(_) if !hosts.has_reference() && !host.chars().all(is_name_char) => None,
        Err(_) => Some(format!("{}:{port}", connector.template(&hosts, host, literal))),
    });
    let Some(addresses) = addresses.collect::<Option<Vec<_>>>() else {
        return connector.fail(&hosts.name, "expected a host's name or IP address, with the port in database.port");
    };
    let mut escaped = |name: &Property| {
        connector.template(name, &name.value, |text| utf8_percent_encode(text, ESCAPED_IN_NAMES).to_string())
    };
    let (user, addresses) = (escaped(&user), addresses.join(","));
    Some(match database {
        Some(database) => format!("postgres://{user}@{addresses}/{}", escaped(&database?)),
        None => format!("mysql://{user}@{addresses}"),
    })
}

fn tls(connector: &mut Connector, source: &mut Keys) {
    let mode = connector.take("database.ssl.mode").and_then(|mode| connector.choice(&mode, TLS_MODES));
    if let Some(mode) = mode {
        set(source, "tls.mode", mode);
    }
    // Below these modes a store is not used, and is left to be listed as such.
    if mode.is_some_and(|mode| mode.starts_with("verify")) {
        pem_files(connector, "database.ssl.truststore", TRUSTED, source);
    }
    if mode != Some("disabled") {
        pem_files(connector, "database.ssl.keystore", OWN, source);
    }
}

/// Names the PEM files that take the place of a Java key store, beside it.
pub(super) fn pem_files(connector: &mut Connector, name: &str, files: &Words, source: &mut Keys) -> Option<()> {
    let store = connector.take_template(name)?;
    let path = connector.convert(&store, Kind::Text)?;
    let path = Path::new(path.as_str()?);
    let is_pem = path.extension().is_some_and(|extension| ["pem", "crt"].iter().any(|pem| extension == *pem));
    for (key, extension) in files {
        let file = if is_pem { path.to_owned() } else { path.with_extension(extension) };
        set(source, key, file.to_string_lossy());
        if !is_pem {
            connector.warnings.push(format!(
                "{name} is a Java key store, and logweir reads PEM: export it to {}, which `{key}` names \
                 (docs/guides/importing-connectors.md has the commands)",
                file.display()
            ));
        }
    }
    Some(())
}
