//! Every property of Debezium's MySQL and MariaDB connectors, and of Connect around them, each in one class.
//! The PostgreSQL connector shares most of them.

use super::classes::Class::{Carried, Combined, Obsolete, Renamed, Unsupported};
use super::classes::Kind::{Choice, Flag, Patterns, Text};
use super::classes::{Table, Words};

pub(super) const TUNING: &str = "tuning of Debezium";
pub(super) const KAFKA: &str = "logweir is the broker, so there is no Kafka or Connect to set up";
pub(super) const DRIVER: &str = "logweir sets up its own connections, without JDBC";
pub(super) const PEM: &str = "certificates are PEM files, which have no password";

const HISTORY: &str = "table definitions and the position are kept in the bucket";
const SIGNALS: &str = "`logweir snapshot` starts a backfill, and `logweir status` follows it";
pub(super) const SNAPSHOTS: &str = "snapshots are read in chunks by key, and hold no long lock";
pub(super) const FAILURES: &str = "logweir retries a lost connection, and stops the source rather than skip an event";
pub(super) const MONITORING: &str = "metrics are at /metrics on the admin address";

/// Debezium's defaults, where ours differ.
pub(super) const DEFAULTS: &Words = &[
    ("bigint.unsigned.handling.mode", "long"),
    ("decimal.handling.mode", "precise"),
    ("include.schema.changes", "true"),
    ("skipped.operations", "t"),
];

pub(super) const NAME_MODES: &Words = &[("none", ""), ("avro", "avro"), ("avro_unicode", "avro-unicode")];
const DECIMAL_MODES: &Words = &[("precise", "precise"), ("double", "double"), ("string", "string")];
const UNSIGNED_MODES: &Words = &[("long", "long"), ("precise", "precise")];
const BINARY_MODES: &Words =
    &[("bytes", ""), ("base64", "base64"), ("base64-url-safe", "base64-url-safe"), ("hex", "hex")];
const TIME_MODES: &Words = &[
    ("adaptive_time_microseconds", ""),
    ("adaptive", "adaptive"),
    ("connect", "connect"),
    ("isostring", "isostring"),
    ("microseconds", "microseconds"),
    ("nanoseconds", "nanoseconds"),
];
const SOURCE_MAKERS: &[&str] = &[
    "io.debezium.connector.mysql.MySqlSourceInfoStructMaker",
    "io.debezium.connector.mariadb.MariaDbSourceInfoStructMaker",
];

pub(super) const CONNECTOR: &Table = &[
    // The connection.
    ("connector.class", Combined),
    ("database.hostname", Combined),
    ("database.port", Combined),
    ("database.user", Combined),
    ("database.password", Combined),
    ("database.ssl.mode", Combined),
    ("database.ssl.keystore", Combined),
    ("database.ssl.truststore", Combined),
    ("database.ssl.keystore.password", Obsolete(PEM)),
    ("database.ssl.truststore.password", Obsolete(PEM)),
    ("database.server.id", Obsolete("logweir picks a replica id of its own, so that it can run beside the connector")),
    ("database.server.id.offset", Obsolete(TUNING)),
    ("database.dbname", Obsolete("the MySQL connector does not read it")),
    ("database.initial.statements", Obsolete(DRIVER)),
    ("database.jdbc.driver", Obsolete(DRIVER)),
    ("database.protocol", Obsolete(DRIVER)),
    ("database.query.timeout.ms", Obsolete(DRIVER)),
    ("connector.adapter", Obsolete(DRIVER)),
    ("connect.timeout.ms", Obsolete(DRIVER)),
    ("connect.keep.alive", Obsolete(DRIVER)),
    ("connect.keep.alive.interval.ms", Obsolete(DRIVER)),
    ("connection.validation.timeout.ms", Obsolete(DRIVER)),
    ("binlog.net.read.timeout", Obsolete(DRIVER)),
    ("binlog.net.write.timeout", Obsolete(DRIVER)),
    ("use.nongraceful.disconnect", Obsolete(DRIVER)),
    // What is captured.
    ("database.include.list", Carried("databases.include", Patterns)),
    ("database.exclude.list", Carried("databases.exclude", Patterns)),
    ("table.include.list", Carried("tables.include", Patterns)),
    ("table.exclude.list", Carried("tables.exclude", Patterns)),
    ("column.include.list", Carried("columns.include", Patterns)),
    ("column.exclude.list", Carried("columns.exclude", Patterns)),
    ("database.whitelist", Renamed("database.include.list")),
    ("database.blacklist", Renamed("database.exclude.list")),
    ("table.whitelist", Renamed("table.include.list")),
    ("table.blacklist", Renamed("table.exclude.list")),
    ("column.whitelist", Renamed("column.include.list")),
    ("column.blacklist", Renamed("column.exclude.list")),
    ("column.mask.with.<length>.chars", Combined),
    ("column.truncate.to.<length>.chars", Combined),
    ("column.mask.hash.<algorithm>.with.salt.<salt>", Combined),
    ("message.key.columns", Combined),
    ("skipped.operations", Combined),
    ("tombstones.on.delete", Carried("tombstones", Flag(true))),
    ("skip.messages.without.change", Carried("skip_unchanged", Flag(false))),
    ("include.query", Carried("include_query", Flag(false))),
    ("table.ignore.builtin", Unsupported(&["true"])),
    ("gtid.source.includes", Combined),
    ("gtid.source.excludes", Combined),
    ("gtid.source.filter.dml.events", Combined),
    ("gtid.ignore.on.recovery", Obsolete(HISTORY)),
    ("gtid.new.channel.position", Obsolete(HISTORY)),
    // The events.
    ("decimal.handling.mode", Carried("format.decimals", Choice(DECIMAL_MODES))),
    ("bigint.unsigned.handling.mode", Carried("format.unsigned_bigint", Choice(UNSIGNED_MODES))),
    ("time.precision.mode", Carried("format.times", Choice(TIME_MODES))),
    ("binary.handling.mode", Carried("format.binary", Choice(BINARY_MODES))),
    ("schema.name.adjustment.mode", Carried("format.schema_names", Choice(NAME_MODES))),
    ("field.name.adjustment.mode", Carried("format.field_names", Choice(NAME_MODES))),
    ("sanitize.field.names", Combined),
    ("column.propagate.source.type", Carried("format.source_types.columns", Patterns)),
    ("datatype.propagate.source.type", Carried("format.source_types.types", Patterns)),
    ("enable.time.adjuster", Obsolete("a year is always the one that the database holds")),
    ("extended.headers.enabled", Obsolete("the `__debezium.context` headers are never emitted")),
    ("unavailable.value.placeholder", Obsolete("MySQL's rows are always whole")),
    ("include.schema.comments", Unsupported(&["false"])),
    ("source.struct.version", Unsupported(&["v2"])),
    ("sourceinfo.struct.maker", Unsupported(SOURCE_MAKERS)),
    (
        "transaction.metadata.factory",
        Unsupported(&["io.debezium.pipeline.txmetadata.DefaultTransactionMetadataFactory"]),
    ),
    ("converters", Combined),
    ("post.processors", Combined),
    ("transforms", Combined),
    ("predicates", Combined),
    ("key.converter", Combined),
    ("key.converter.schemas.enable", Combined),
    ("value.converter", Combined),
    ("value.converter.schemas.enable", Combined),
    ("header.converter", Unsupported(&["org.apache.kafka.connect.storage.SimpleHeaderConverter"])),
    // Topics.
    ("topic.prefix", Combined),
    ("database.server.name", Renamed("topic.prefix")),
    ("topic.naming.strategy", Combined),
    ("topic.delimiter", Carried("topic_names.delimiter", Text)),
    ("topic.transaction", Carried("topic_names.transaction_suffix", Text)),
    ("transaction.topic", Combined),
    ("topic.heartbeat.prefix", Carried("topic_names.heartbeat_prefix", Text)),
    ("heartbeat.topics.prefix", Renamed("topic.heartbeat.prefix")),
    ("topic.heartbeat.name", Carried("topic_names.heartbeat", Text)),
    ("heartbeat.interval.ms", Combined),
    ("heartbeat.action.query", Combined),
    ("provide.transaction.metadata", Carried("transaction_topic", Flag(false))),
    ("include.schema.changes", Carried("schema_change_topic", Flag(false))),
    ("topic.creation.groups", Combined),
    ("topic.creation.default.partitions", Combined),
    ("topic.creation.enable", Obsolete(KAFKA)),
    ("topic.cache.size", Obsolete(TUNING)),
    // Snapshots.
    ("snapshot.mode", Combined),
    ("snapshot.mode.configuration.based.snapshot.data", Combined),
    ("snapshot.mode.configuration.based.start.stream", Combined),
    ("snapshot.mode.configuration.based.snapshot.on.data.error", Combined),
    ("snapshot.mode.configuration.based.snapshot.schema", Obsolete(HISTORY)),
    ("snapshot.mode.configuration.based.snapshot.on.schema.error", Obsolete(HISTORY)),
    ("snapshot.mode.custom.name", Combined),
    ("snapshot.include.collection.list", Carried("snapshots.tables.include", Patterns)),
    ("snapshot.select.statement.overrides", Combined),
    ("snapshot.query.mode", Unsupported(&["select_all"])),
    ("snapshot.query.mode.custom.name", Combined),
    ("snapshot.new.tables", Obsolete("a table that is added to the configuration is always backfilled")),
    ("snapshot.delay.ms", Obsolete(SNAPSHOTS)),
    ("snapshot.fetch.size", Obsolete(SNAPSHOTS)),
    ("snapshot.lock.timeout.ms", Obsolete(SNAPSHOTS)),
    ("snapshot.locking.mode", Obsolete(SNAPSHOTS)),
    ("snapshot.locking.mode.custom.name", Obsolete(SNAPSHOTS)),
    ("snapshot.max.threads", Obsolete(SNAPSHOTS)),
    ("snapshot.max.threads.multiplier", Obsolete(SNAPSHOTS)),
    ("snapshot.tables.order.by.row.count", Obsolete(SNAPSHOTS)),
    ("legacy.snapshot.max.threads", Obsolete(SNAPSHOTS)),
    ("min.row.count.to.stream.results", Obsolete(SNAPSHOTS)),
    ("streaming.delay.ms", Obsolete(SNAPSHOTS)),
    ("incremental.snapshot.allow.schema.changes", Obsolete(SIGNALS)),
    ("incremental.snapshot.chunk.size", Obsolete(SIGNALS)),
    ("incremental.snapshot.watermarking.strategy", Obsolete(SIGNALS)),
    ("read.only", Obsolete(SIGNALS)),
    // Failures.
    ("event.converting.failure.handling.mode", Obsolete(FAILURES)),
    ("event.deserialization.failure.handling.mode", Obsolete(FAILURES)),
    ("event.processing.failure.handling.mode", Obsolete(FAILURES)),
    ("inconsistent.schema.handling.mode", Obsolete(FAILURES)),
    ("retriable.restart.connector.wait.ms", Obsolete(FAILURES)),
    // Debezium's and Connect's own workings.
    ("name", Obsolete(KAFKA)),
    ("tasks.max", Obsolete(KAFKA)),
    ("tasks.max.enforce", Obsolete(KAFKA)),
    ("config.action.reload", Obsolete(KAFKA)),
    ("connector.plugin.version", Obsolete(KAFKA)),
    ("exactly.once.support", Obsolete(KAFKA)),
    ("transaction.boundary", Obsolete(KAFKA)),
    ("transaction.boundary.interval.ms", Obsolete(KAFKA)),
    ("binlog.buffer.size", Obsolete(TUNING)),
    ("ddl.parser.type", Obsolete(TUNING)),
    ("ddl.parser.mode", Obsolete(TUNING)),
    ("executor.shutdown.timeout.ms", Obsolete(TUNING)),
    ("guardrail.collections.limit.action", Obsolete(TUNING)),
    ("guardrail.collections.max", Obsolete(TUNING)),
    ("max.batch.size", Obsolete(TUNING)),
    ("max.queue.size", Obsolete(TUNING)),
    ("max.queue.size.in.bytes", Obsolete(TUNING)),
    ("poll.dispatch.interval.ms", Obsolete(TUNING)),
    ("poll.interval.ms", Obsolete(TUNING)),
    ("query.fetch.size", Obsolete(TUNING)),
    ("queue.provider.type", Obsolete(TUNING)),
    ("resolve.create.table.like.schema", Obsolete(HISTORY)),
    ("custom.metric.tags", Obsolete(MONITORING)),
    ("custom.sanitize.pattern", Obsolete("secrets are never logged")),
    ("statistics.metrics.enabled", Obsolete(MONITORING)),
];

/// Whatever starts like this no longer applies, for the reason beside it.
pub(super) const PLUMBING: &Words = &[
    ("schema.history.", HISTORY),
    ("database.history", HISTORY),
    ("offset.", HISTORY),
    ("offsets.", HISTORY),
    ("producer.", KAFKA),
    ("consumer.", KAFKA),
    ("admin.", KAFKA),
    ("config.providers", KAFKA),
    ("header.converter.", KAFKA),
    ("errors.", FAILURES),
    ("signal.", SIGNALS),
    ("notification.", SIGNALS),
    ("driver.", DRIVER),
    ("openlineage.", MONITORING),
    ("internal.", TUNING),
    ("memory.management.", TUNING),
    ("transforms.", "the transform is not named in `transforms`"),
    ("predicates.", "no transform uses the predicate"),
    ("topic.creation.", "the group is not named in `topic.creation.groups`"),
    ("snapshot.select.statement.overrides.", "the table is not named in `snapshot.select.statement.overrides`"),
];
