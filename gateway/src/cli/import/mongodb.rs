//! The properties that only Debezium's MongoDB connector has, and those that mean something else there.

use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};

use super::Keys;
use super::classes::Class::{Carried, Combined, Obsolete, Renamed, Unsupported};
use super::classes::Kind::{Patterns, Text};
use super::classes::{Table, Words, set};
use super::connection::{self, ESCAPED_IN_NAMES};
use super::connector::{Connector, Property};
use super::properties::{FAILURES, PEM, TUNING};
use super::references::literal;

const NOT_READ: &str = "the MongoDB connector does not read it";
const DRIVER: &str = "logweir sets up its own connections";
const EXACT: &str = "`after` is the document as of its change, from a post-image or the row store";
const CONNECTION_STRING: &str = "mongodb.connection.string";
const FILTERS: &str = "snapshot.collection.filter.overrides";
const LISTS: [&str; 4] =
    ["database.include.list", "database.exclude.list", "collection.include.list", "collection.exclude.list"];

const CAPTURE_MODES: &Words = &[
    ("change_streams_update_full", "after"),
    ("change_streams_update_full_with_pre_image", "before after"),
    ("change_streams", ""),
    ("change_streams_with_pre_image", "before"),
];
const SCOPES: &Words = &[("deployment", ""), ("database", "database"), ("collection", "collection")];

/// It is applied before the table that all connectors share.
pub(super) const PROPERTIES: &Table = &[
    // The connection.
    (CONNECTION_STRING, Combined),
    ("mongodb.hosts", Combined),
    ("mongodb.user", Combined),
    ("mongodb.password", Combined),
    ("mongodb.authsource", Combined),
    (
        "mongodb.authentication.class",
        Unsupported(&["io.debezium.connector.mongodb.connection.DefaultMongoDbAuthProvider"]),
    ),
    ("mongodb.ssl.enabled", Combined),
    ("mongodb.ssl.invalid.hostname.allowed", Combined),
    ("mongodb.ssl.keystore", Combined),
    ("mongodb.ssl.truststore", Combined),
    ("mongodb.ssl.keystore.password", Obsolete(PEM)),
    ("mongodb.ssl.truststore.password", Obsolete(PEM)),
    ("mongodb.ssl.keystore.type", Obsolete(PEM)),
    ("mongodb.ssl.truststore.type", Obsolete(PEM)),
    ("mongodb.connect.timeout.ms", Obsolete(DRIVER)),
    ("mongodb.socket.timeout.ms", Obsolete(DRIVER)),
    ("mongodb.server.selection.timeout.ms", Obsolete(DRIVER)),
    ("mongodb.heartbeat.frequency.ms", Obsolete(DRIVER)),
    ("mongodb.poll.interval.ms", Obsolete(DRIVER)),
    ("mongodb.members.auto.discover", Obsolete(DRIVER)),
    ("mongodb.connection.mode", Obsolete("a sharded cluster is read through its router")),
    ("connect.backoff.initial.delay.ms", Obsolete(FAILURES)),
    ("connect.backoff.max.delay.ms", Obsolete(FAILURES)),
    ("connect.max.attempts", Obsolete(FAILURES)),
    // What is captured.
    ("collection.include.list", Carried("tables.include", Patterns)),
    ("collection.exclude.list", Carried("tables.exclude", Patterns)),
    ("collection.whitelist", Renamed("collection.include.list")),
    ("collection.blacklist", Renamed("collection.exclude.list")),
    ("filters.match.mode", Combined),
    ("field.exclude.list", Combined),
    ("field.blacklist", Renamed("field.exclude.list")),
    ("field.renames", Combined),
    ("capture.scope", Combined),
    ("capture.target", Combined),
    ("capture.start.op.time", Combined),
    ("cursor.pipeline", Unsupported(&[])),
    ("cursor.pipeline.order", Obsolete("there is no pipeline")),
    ("cursor.max.await.time.ms", Obsolete(TUNING)),
    ("cursor.oversize.handling.mode", Obsolete("an event of any size is read")),
    ("cursor.oversize.skip.threshold", Obsolete("an event of any size is read")),
    (FILTERS, Combined),
    ("initial.sync.max.threads", Obsolete(TUNING)),
    // The events.
    ("mongodb.name", Renamed("topic.prefix")),
    ("capture.mode", Combined),
    ("capture.mode.full.update.type", Obsolete(EXACT)),
    ("json.serialization.mode", Unsupported(&["legacy"])),
    ("sourceinfo.struct.maker", Unsupported(&["io.debezium.connector.mongodb.MongoDbSourceInfoStructMaker"])),
    // The other connectors'.
    ("table.include.list", Obsolete(NOT_READ)),
    ("table.exclude.list", Obsolete(NOT_READ)),
    ("message.key.columns", Obsolete(NOT_READ)),
    ("decimal.handling.mode", Obsolete(NOT_READ)),
    ("time.precision.mode", Obsolete(NOT_READ)),
    ("binary.handling.mode", Obsolete(NOT_READ)),
    ("include.schema.changes", Obsolete(NOT_READ)),
    ("include.query", Obsolete(NOT_READ)),
];

/// Runs before the other parts of the import.
pub(super) fn carry(connector: &mut Connector, source: &mut Keys) {
    if connector
        .take("filters.match.mode")
        .and_then(|mode| connector.choice(&mode, &[("regex", ""), ("literal", "literal")]))
        == Some("literal")
    {
        spell_lists_as_patterns(connector);
    }
    let database = scope(connector, source);
    if let Some(url) = url(connector, database.as_deref()) {
        set(source, "url", url);
    }
    connection::password(connector, "mongodb.password", source);
    tls(connector, source);
    fields(connector, source);
    filters(connector, source);
    start(connector, source);
    if let Some(sides) = connector.take("capture.mode").and_then(|mode| connector.choice(&mode, CAPTURE_MODES)) {
        if sides.contains("before") {
            set(source, "before", "full");
        }
        if !sides.contains("after") {
            set(source, "updates", "description");
        }
    }
    for name in connector.names_under("column.") {
        connector.take_template(&name);
        connector.ignore(&name, NOT_READ);
    }
    connector.apply("", PROPERTIES, source);
}

fn spell_lists_as_patterns(connector: &mut Connector) {
    for name in LISTS {
        if let Some(list) = connector.take(name) {
            let patterns: Vec<_> = list.entries().map(fancy_regex::escape).collect();
            connector.properties.insert(list.name.clone(), patterns.join(","));
        }
    }
}

/// The one database that the change stream is of, if any.
fn scope(connector: &mut Connector, source: &mut Keys) -> Option<String> {
    let scope = connector
        .take("capture.scope")
        .and_then(|scope| connector.choice(&scope, SCOPES))
        .filter(|scope| !scope.is_empty())?;
    let target = connector.require("capture.target")?;
    if scope == "database" {
        return Some(target.value);
    }
    let Some((database, _)) = target.value.split_once('.') else {
        return connector.fail(&target.name, "expected database.collection");
    };
    set(source, "tables.include", [literal(&fancy_regex::escape(&target.value))]);
    if let Some(list) = connector.take_template("collection.include.list") {
        connector.ignore(&list.name, "capture.target names the one collection");
    }
    Some(database.to_owned())
}

/// Debezium 1 and 2 listed the members, after the replica set's name and a slash.
fn connection_string(connector: &mut Connector) -> Option<Property> {
    let hosts =
        connector.take_template("mongodb.hosts").filter(|_| !connector.properties.contains_key(CONNECTION_STRING));
    let Some(hosts) = hosts else { return connector.require_template(CONNECTION_STRING) };
    let value = match hosts.value.split_once('/') {
        Some((replica_set, members)) => format!("mongodb://{members}/?replicaSet={replica_set}"),
        None => format!("mongodb://{}", hosts.value),
    };
    Some(Property { value, ..hosts })
}

/// The connection string's own database is where the user logs in, while in a source's URL it is what is captured.
fn url(connector: &mut Connector, database: Option<&str>) -> Option<String> {
    let mut given = connection_string(connector)?;
    let user = connector.take_template("mongodb.user");
    let auth_source = connector.take_template("mongodb.authsource");
    if !given.value.starts_with("mongodb") && given.has_reference() {
        if user.is_none() && database.is_none() {
            return Some(whole_variable(connector, &given));
        }
        given = connector.resolved(given)?;
    }
    let text = connector.template(&given, &given.value, literal);
    let Some((scheme, rest)) = text.split_once("://") else {
        return connector.fail(&given.name, "expected mongodb://host:port/?replicaSet=name");
    };
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (login, address) = address.rsplit_once('@').unwrap_or(("", address));
    let (hosts, login_database) = address.split_once('/').unwrap_or((address, ""));
    if login.split_once(':').is_some_and(|(_, password)| !password.starts_with("${")) {
        connector.notes.push(connection::HOLDS_PASSWORD.to_owned());
    }

    let escape = |text: &str| utf8_percent_encode(text, ESCAPED_IN_NAMES).to_string();
    let mut escaped = |property: Property| connector.template(&property, &property.value, escape);
    let own_source = Some(login_database.to_owned()).filter(|name| !name.is_empty() && user.is_none());
    let auth_source = own_source.or(auth_source.filter(|_| user.is_some()).map(&mut escaped));
    let login = user.map_or_else(|| login.to_owned(), escaped);
    let mut options: Vec<_> = query.split(['&', ';']).filter(|option| !option.is_empty()).map(str::to_owned).collect();
    if !query.to_ascii_lowercase().contains("authsource=") {
        options.extend(auth_source.map(|name| format!("authSource={name}")));
    }
    let at = if login.is_empty() { "" } else { "@" };
    let mark = if options.is_empty() { "" } else { "?" };
    Some(format!("{scheme}://{login}{at}{hosts}/{}{mark}{}", escape(database.unwrap_or_default()), options.join("&")))
}

fn whole_variable(connector: &mut Connector, given: &Property) -> String {
    let template = connector.template(given, &given.value, literal);
    let name = template.trim_matches(['$', '{', '}']).split(':').next().unwrap_or_default();
    connector.stand_ins.insert(name.to_owned(), "mongodb://user@host".to_owned());
    connector.warnings.push(format!(
        "if {name} names a database other than admin, only that one is captured; to log in there and capture others, \
         write it as `authSource`"
    ));
    template
}

fn tls(connector: &mut Connector, source: &mut Keys) {
    let takes_any_name = connector.take_flag("mongodb.ssl.invalid.hostname.allowed") == Some(true);
    if connector.take_flag("mongodb.ssl.enabled") == Some(true) {
        set(source, "tls.mode", if takes_any_name { "verify-ca" } else { "verify-identity" });
    }
    connection::pem_files(connector, "mongodb.ssl.truststore", connection::TRUSTED, source);
    connection::pem_files(connector, "mongodb.ssl.keystore", connection::OWN, source);
}

/// `database.collection.path`, where the first two may have a `*`, for which `any` stands.
fn field_pattern(connector: &mut Connector, list: &Property, field: &str, any: &str) -> Option<String> {
    let parts: Vec<_> = field.trim().splitn(3, '.').map(fancy_regex::escape).collect();
    let [database, collection, path] = &parts[..] else {
        return connector.fail(&list.name, "expected database.collection.field");
    };
    Some(literal(&format!(r"{}\.{}\.{path}", database.replace(r"\*", "[^.]*"), collection.replace(r"\*", any))))
}

fn fields(connector: &mut Connector, source: &mut Keys) {
    if let Some(list) = connector.take("field.exclude.list") {
        // A collection's name may have dots. So this also hides a nested field of that name, and never too little.
        let patterns: Vec<_> =
            list.entries().filter_map(|field| field_pattern(connector, &list, field, ".*")).collect();
        set(source, "columns.exclude", patterns);
        set(source, "columns.keys", "clear");
    }
    if let Some(list) = connector.take("field.renames") {
        let rename = |entry: &str| match entry.split_once(':') {
            Some((field, to)) => {
                Some(json!({ "field": field_pattern(connector, &list, field, "[^.]*")?, "to": literal(to.trim()) }))
            }
            None => connector.fail(&list.name, "expected database.collection.field:name"),
        };
        set(source, "rename_fields", list.entries().filter_map(rename).collect::<Vec<_>>());
    }
}

fn filters(connector: &mut Connector, source: &mut Keys) -> Option<()> {
    let collections = connector.take(FILTERS)?;
    let filter = |collection: &str| {
        let query = connector.require_template(&format!("{FILTERS}.{collection}"))?;
        let condition = connector.convert(&query, Text)?;
        Some(json!({ "tables": literal(&fancy_regex::escape(collection)), "where": condition }))
    };
    set(source, "snapshots.filters", collections.entries().filter_map(filter).collect::<Vec<Value>>());
    Some(())
}

/// A timestamp's 64 bits as one number, or -1.
fn start(connector: &mut Connector, source: &mut Keys) -> Option<()> {
    let time =
        connector.take("capture.start.op.time").and_then(|time| connector.number(&time)).filter(|time| *time >= 0)?;
    set(source, "start", format!("{}:{}", time >> 32, time as u32));
    Some(())
}
