//! The properties that only Debezium's PostgreSQL connector has, and those that mean something else there.

use events::format::MONEY_MAX_DIGITS;
use serde_json::Value;

use super::Keys;
use super::classes::Class::{Carried, Combined, Obsolete, Renamed, Unsupported};
use super::classes::Kind::{Choice, Flag, Patterns, Text};
use super::classes::{Table, Words, set};
use super::connector::Connector;
use super::properties::{DRIVER, FAILURES, PEM, SNAPSHOTS, TUNING};

const NOT_READ: &str = "the PostgreSQL connector does not read it";
const SLOT: &str = "the slot is told a position once that is in the bucket, and one that has moved stops the source";

/// Debezium's defaults, where ours differ.
pub(super) const DEFAULTS: &Words = &[
    ("decimal.handling.mode", "precise"),
    ("include.unknown.datatypes", "false"),
    ("money.fraction.digits", "2"),
    ("publication.autocreate.mode", "all_tables"),
    ("publication.name", "dbz_publication"),
    ("publish.via.partition.root", "false"),
    ("skipped.operations", "t"),
    ("slot.name", "debezium"),
];

const TLS_MODES: &Words = &[
    ("disable", "disabled"),
    ("allow", "preferred"),
    ("prefer", "preferred"),
    ("require", "required"),
    ("verify-ca", "verify-ca"),
    ("verify-full", "verify-identity"),
];
const PUBLICATION_MODES: &Words =
    &[("all_tables", "all-tables"), ("filtered", "managed"), ("disabled", "existing"), ("no_tables", "existing")];
const TIME_MODES: &Words = &[
    ("adaptive", ""),
    ("adaptive_time_microseconds", "adaptive-time-microseconds"),
    ("connect", "connect"),
    ("isostring", "isostring"),
    ("microseconds", "microseconds"),
    ("nanoseconds", "nanoseconds"),
];

/// It is applied before the table that all connectors share.
pub(super) const PROPERTIES: &Table = &[
    // The connection.
    ("database.sslmode", Carried("tls.mode", Choice(TLS_MODES))),
    ("database.sslrootcert", Carried("tls.ca", Text)),
    ("database.sslcert", Carried("tls.cert", Text)),
    ("database.sslkey", Carried("tls.key", Text)),
    ("database.sslpassword", Obsolete(PEM)),
    ("database.sslfactory", Obsolete(DRIVER)),
    ("database.tcpKeepAlive", Obsolete(DRIVER)),
    ("database.connection.factory.class", Obsolete(DRIVER)),
    // The slot and the publication.
    ("plugin.name", Combined),
    ("slot.name", Combined),
    ("slot.failover", Carried("slot.failover", Flag(true))),
    ("slot.drop.on.stop", Obsolete("the slot stays until it is removed with a command, so that no change is lost")),
    ("slot.max.retries", Obsolete(FAILURES)),
    ("slot.retry.delay.ms", Obsolete(FAILURES)),
    ("slot.stream.params", Unsupported(&[])),
    ("publication.name", Combined),
    ("publication.autocreate.mode", Carried("publication.mode", Choice(PUBLICATION_MODES))),
    ("publish.via.partition.root", Carried("publication.via_root", Flag(true))),
    ("replica.identity.autoset.values", Combined),
    ("flush.lsn.source", Obsolete(SLOT)),
    ("lsn.flush.mode", Obsolete(SLOT)),
    ("lsn.flush.timeout.action", Obsolete(SLOT)),
    ("lsn.flush.timeout.ms", Obsolete(SLOT)),
    ("offset.mismatch.strategy", Obsolete(SLOT)),
    ("status.update.interval.ms", Obsolete(SLOT)),
    // What is captured.
    ("schema.include.list", Carried("schemas.include", Patterns)),
    ("schema.exclude.list", Carried("schemas.exclude", Patterns)),
    ("schema.whitelist", Renamed("schema.include.list")),
    ("schema.blacklist", Renamed("schema.exclude.list")),
    ("message.prefix.include.list", Carried("messages.include", Patterns)),
    ("message.prefix.exclude.list", Carried("messages.exclude", Patterns)),
    ("truncate.handling.mode", Combined),
    ("snapshot.isolation.mode", Obsolete(SNAPSHOTS)),
    // The events.
    ("time.precision.mode", Carried("format.times", Choice(TIME_MODES))),
    ("interval.handling.mode", Carried("format.intervals", Choice(&[("numeric", ""), ("string", "string")]))),
    ("hstore.handling.mode", Carried("format.hstore", Choice(&[("json", ""), ("map", "map")]))),
    ("include.unknown.datatypes", Carried("format.unknown_types", Choice(&[("false", "omit"), ("true", "binary")]))),
    ("money.fraction.digits", Combined),
    ("unavailable.value.placeholder", Carried("format.unavailable", Text)),
    ("toasted.value.placeholder", Renamed("unavailable.value.placeholder")),
    ("xmin.fetch.interval.ms", Unsupported(&["0"])),
    ("sourceinfo.struct.maker", Unsupported(&["io.debezium.connector.postgresql.PostgresSourceInfoStructMaker"])),
    ("schema.refresh.mode", Obsolete(TUNING)),
    // MySQL's.
    ("database.include.list", Obsolete(NOT_READ)),
    ("database.exclude.list", Obsolete(NOT_READ)),
    ("database.server.id", Obsolete(NOT_READ)),
    ("bigint.unsigned.handling.mode", Obsolete(NOT_READ)),
    ("include.query", Obsolete(NOT_READ)),
    ("include.schema.changes", Obsolete(NOT_READ)),
];

/// Runs before the other parts of the import.
pub(super) fn carry(connector: &mut Connector, source: &mut Keys) {
    warn(connector);
    let publication = predecessor(connector, source);
    if let Some(digits) = connector.take("money.fraction.digits") {
        match connector.number(&digits).map(i64::try_into) {
            Some(Ok(count @ 0..=MONEY_MAX_DIGITS)) => set(source, "format.money_digits", count),
            Some(_) => drop(connector.fail::<()>(&digits.name, &format!("expected 0 to {MONEY_MAX_DIGITS}"))),
            None => {}
        }
    }
    let placeholder = "unavailable.value.placeholder";
    if connector.properties.get(placeholder).is_some_and(|text| text.trim().starts_with("hex:")) {
        connector.unsupported::<()>(placeholder, "logweir takes text");
    }
    let truncates = connector.take("truncate.handling.mode").filter(|mode| mode.is("include"));
    if let Some(skipped) = truncates.and(connector.properties.get_mut("skipped.operations")) {
        *skipped = skipped.split(',').filter(|operation| operation.trim() != "t").collect::<Vec<_>>().join(",");
    }
    set(source, "format.missing_values", "invented");
    connector.apply("", PROPERTIES, source);
    // An admin has chosen its tables, columns and rows. Reading it too changes nothing for the connector.
    if source.get("publication").is_some_and(|publication| publication["mode"] == "existing") {
        set(source, "publication.name", publication);
    }
}

/// The source gets a slot and publications of its own, and knows the connector's. Gives the name of that publication.
fn predecessor(connector: &mut Connector, source: &mut Keys) -> Value {
    const NAMES: &Table = &[
        ("slot.name", Carried("predecessor.slot", Text)),
        ("publication.name", Carried("predecessor.publication", Text)),
    ];
    let is_pgoutput = connector.take("plugin.name").is_some_and(|plugin| plugin.is("pgoutput"));
    let mut names = Keys::new();
    connector.apply("", NAMES, &mut names);
    let publication = names.get("predecessor").map(|it| it["publication"].clone()).unwrap_or_default();
    let mut note = "the source creates a slot of its own, and so can run beside the connector".to_owned();
    match is_pgoutput {
        true => source.append(&mut names),
        false => note.push_str(". It cannot go on from the connector's, whose plugin.name is not pgoutput"),
    }
    connector.notes.push(note);
    publication
}

fn warn(connector: &mut Connector) {
    let sets_identities = connector.take("replica.identity.autoset.values").is_some();
    let value = |name| connector.properties.get(name).map_or(String::new(), |value| value.trim().to_lowercase());
    let warnings = [
        (
            sets_identities,
            "replica.identity.autoset.values: logweir alters no table, so set the identity of new ones yourself",
        ),
        (
            [".pk8", ".der", ".p12", ".pfx"].iter().any(|extension| value("database.sslkey").ends_with(extension)),
            "database.sslkey is not a PEM file, which is what logweir reads: convert it with openssl, and change `tls.key`",
        ),
        (
            value("publication.autocreate.mode") == "all_tables",
            "publication.autocreate.mode=all_tables takes a superuser, and makes updates and deletes fail on tables \
             without a replica identity; `mode: managed` does neither. If an admin made the connector's publication, \
             name that one, with `mode: existing`",
        ),
        (
            value("decimal.handling.mode") == "precise",
            "decimal.handling.mode=precise gives null for a numeric's NaN and Infinity; `decimals: string` keeps them",
        ),
        (
            true,
            "a delete has made-up values in the NOT NULL columns that the log lacks, as with Debezium; \
             `missing_values: optional` gives null",
        ),
    ];
    connector.warnings.extend(warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()));
}
