//! The facts about a server that decide what its statements mean.

use std::collections::HashMap;

use change::TableName;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::charset;
use super::zone::SystemZone;
use crate::dialect::Flavor;
use crate::values;

#[derive(Clone, Debug)]
pub struct SqlDialect {
    pub flavor: Flavor,
    /// As versioned comments spell it: 8.4.2 is 80402.
    pub version: u32,
    /// Whether `lower_case_table_names` is on.
    pub folds_names: bool,
    pub(crate) explicit_timestamp_defaults: bool,
    pub(super) default_engine: String,
    pub(super) system_zone: SystemZone,
    utf8_means: &'static str,
    /// By id: the character set, and the rest of the name.
    collations: HashMap<u16, (&'static str, Option<String>)>,
    default_collations: HashMap<String, String>,
}

/// MariaDB lists the collations that suit several character sets only here.
const MARIADB_ALL_COLLATIONS_SINCE: u32 = 101_000;
const MYSQL_GENERATED_KEYS_SINCE: u32 = 80_030;

impl SqlDialect {
    /// A server with default settings, in UTC, whose collations are not known.
    pub fn new(flavor: Flavor, version: u32) -> Self {
        Self {
            flavor,
            version,
            folds_names: false,
            explicit_timestamp_defaults: true,
            default_engine: "innodb".to_owned(),
            system_zone: SystemZone::default(),
            utf8_means: "utf8mb3",
            collations: HashMap::new(),
            default_collations: HashMap::new(),
        }
    }

    pub async fn read(conn: &mut Conn) -> Result<Self, mysql_async::Error> {
        values::charset::learn(conn).await?;
        let settings = "SELECT VERSION(), @@lower_case_table_names, @@global.explicit_defaults_for_timestamp, \
                        LOWER(@@global.default_storage_engine), CHARSET(CONVERT('' USING utf8)), @@system_time_zone";
        let (version, folding, explicit_timestamp_defaults, default_engine, utf8, zone): (
            String,
            u8,
            _,
            _,
            String,
            String,
        ) = conn.query_first(settings).await?.unwrap_or_default();
        let flavor = if version.contains("MariaDB") { Flavor::Mariadb } else { Flavor::Mysql };
        let numbers = version.split(['.', '-']).take(3).map(|number| number.parse::<u8>().unwrap_or(0));
        let version = numbers.fold(0, |sum, number| sum * 100 + u32::from(number));
        let table = match flavor {
            Flavor::Mariadb if version >= MARIADB_ALL_COLLATIONS_SINCE => "COLLATION_CHARACTER_SET_APPLICABILITY",
            _ => "COLLATIONS",
        };
        let mut dialect = Self {
            folds_names: folding != 0,
            explicit_timestamp_defaults,
            default_engine,
            system_zone: if zone == "UTC" { SystemZone::default() } else { SystemZone::read(conn).await? },
            utf8_means: charset::interned(&utf8).unwrap_or("utf8mb3"),
            ..Self::new(flavor, version)
        };
        dialect.read_collations(conn, table).await?;
        Ok(dialect)
    }

    async fn read_collations(&mut self, conn: &mut Conn, table: &str) -> Result<(), mysql_async::Error> {
        let all = format!(
            "SELECT ID, CHARACTER_SET_NAME, COLLATION_NAME FROM information_schema.{table} WHERE ID IS NOT NULL"
        );
        for (id, name, collation) in conn.query::<(u16, String, String), _>(all).await? {
            let rules = charset::rules(&collation);
            self.collations.extend(charset::interned(&self.charset_name(&name)).map(|name| (id, (name, rules))));
        }
        let defaults = "SELECT CHARACTER_SET_NAME, DEFAULT_COLLATE_NAME FROM information_schema.CHARACTER_SETS";
        for (name, collation) in conn.query::<(String, String), _>(defaults).await? {
            let name = self.charset_name(&name);
            self.default_collations.extend(charset::rules(&collation).map(|rules| (name, rules)));
        }
        Ok(())
    }

    /// The character set of a collation, by the id that the log gives.
    pub fn charset_of(&self, collation: u16) -> Option<&'static str> {
        self.collations.get(&collation).map(|(charset, _)| *charset)
    }

    pub(super) fn rules_of(&self, collation: u16) -> Option<String> {
        self.collations.get(&collation)?.1.clone()
    }

    /// The collation of text that names only its character set.
    pub(super) fn default_collation(&self, charset: &str) -> Option<String> {
        self.default_collations.get(charset).cloned()
    }

    /// The name of a table or a database, as table maps spell it.
    pub fn fold(&self, name: &str) -> String {
        if !self.folds_names {
            return name.to_owned();
        }
        // Servers map one character to one, with no regard to its neighbours.
        name.chars().filter_map(|character| character.to_lowercase().next()).collect()
    }

    pub fn fold_table(&self, name: &TableName) -> TableName {
        TableName::new(self.fold(&name.namespace), self.fold(&name.table))
    }

    /// Whether the server has generated primary keys, which a setting can hide from `SHOW CREATE TABLE`.
    pub(super) fn hides_generated_keys(&self) -> bool {
        self.flavor == Flavor::Mysql && self.version >= MYSQL_GENERATED_KEYS_SINCE
    }

    pub(crate) fn charset_name(&self, typed: &str) -> String {
        if typed.eq_ignore_ascii_case("utf8") { self.utf8_means.to_owned() } else { typed.to_ascii_lowercase() }
    }
}
