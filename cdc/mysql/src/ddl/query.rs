//! A query event: a statement, and the session settings that decide what it means.

use std::borrow::Cow;

use super::lexer::{Lexer, Token};
use super::text::decode;
use crate::catalog::SqlDialect;
use crate::dialect::Flavor;
use crate::values::input::little_endian;

#[derive(Debug, thiserror::Error)]
#[error("a query event is shorter than its own lengths say")]
pub struct MalformedQuery;

/// It is not `Debug`, because the statement can hold a password.
pub struct Query<'a> {
    pub thread: u32,
    /// The session's default database, or empty.
    pub database: Cow<'a, str>,
    /// Not zero for a statement that failed after it had changed something.
    pub error_code: u16,

    pub(crate) sql: &'a [u8],
    pub(crate) session: Session<'a>,
    /// MariaDB's two-phase `ALTER` is logged at its start and again at its end. Only a commit changes the table.
    pub(super) takes_effect: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Session<'a> {
    pub flavor: Flavor,
    pub version: u32,
    pub client_charset: &'static str,
    pub server_charset: &'static str,
    /// Its id, or zero.
    pub server_collation: u16,
    pub time_zone: &'a str,
    pub explicit_timestamp_defaults: bool,
    /// The server printed the statement, so it implies nothing that it does not say.
    pub is_printed: bool,
    sql_mode: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Mode {
    RealAsFloat,
    AnsiQuotes,
    NoBackslashEscapes,
    Oracle,
    Mssql,
    Maxdb,
    EmptyStringIsNull,
    RoundFractions,
}

impl Session<'_> {
    pub fn is_mariadb(&self) -> bool {
        self.flavor == Flavor::Mariadb
    }

    pub fn has(&self, mode: Mode) -> bool {
        let bit = |number: u32| self.sql_mode >> number & 1 == 1;
        match mode {
            Mode::RealAsFloat => bit(0),
            Mode::AnsiQuotes => bit(2),
            Mode::NoBackslashEscapes => bit(NO_BACKSLASH_ESCAPES_BIT),
            Mode::Oracle => self.is_mariadb() && bit(9),
            Mode::Mssql => self.is_mariadb() && bit(10),
            Mode::Maxdb => self.is_mariadb() && bit(12),
            Mode::EmptyStringIsNull => self.is_mariadb() && bit(32),
            // MariaDB has TIME_ROUND_FRACTIONAL, and MySQL has TIME_TRUNCATE_FRACTIONAL.
            Mode::RoundFractions if self.is_mariadb() => bit(34),
            Mode::RoundFractions => !bit(32),
        }
    }
}

const MARIADB_EXPLICIT_TIMESTAMP_DEFAULTS: u64 = 1 << 24;
/// Older servers do not log that flag.
const MARIADB_LOGS_TIMESTAMP_DEFAULTS_SINCE: u32 = 101_000;
const NO_BACKSLASH_ESCAPES_BIT: u32 = 20;
const CREATE_SELECT_ENDING: &[u8] = b" START TRANSACTION";
const GENERATED_KEY: &[u8] = b"(\n  `my_row_id` bigint unsigned NOT NULL AUTO_INCREMENT /*!80023 INVISIBLE */,";
/// More than `CREATE TABLE IF NOT EXISTS` and the longest qualified name.
const MAX_OPENING_BYTES: usize = 1024;
const START_ALTER: u64 = 2;
const COMMIT_ALTER: u64 = 4;
const ROLLBACK_ALTER: u64 = 8;
const TOO_MANY_DATABASES: u64 = 254;

impl<'a> Query<'a> {
    /// `body` is the event without its header and checksum.
    pub fn parse(body: &'a [u8], dialect: &SqlDialect) -> Result<Self, MalformedQuery> {
        Self::read(Fields(body), dialect).ok_or(MalformedQuery)
    }

    /// A statement as the server prints it for a session in UTC with no SQL mode.
    pub(crate) fn printed(database: &'a str, sql: &'a [u8], dialect: &SqlDialect) -> Self {
        let session = Session {
            flavor: dialect.flavor,
            version: dialect.version,
            client_charset: "utf8mb4",
            server_charset: "utf8mb4",
            server_collation: 0,
            time_zone: "+00:00",
            explicit_timestamp_defaults: true,
            is_printed: true,
            sql_mode: 0,
        };
        let database = Cow::Borrowed(database);
        Self { thread: 0, database, error_code: 0, sql, session, takes_effect: true }
    }

    /// The text of `range`, without the connection strings of federated tables, which hold passwords.
    pub(crate) fn publishable_text(&self, range: std::ops::Range<usize>) -> String {
        let sql = self.sql.get(range).unwrap_or_default();
        let piece = |range| decode(self.session.client_charset, sql.get(range).unwrap_or_default());
        let mut lexer = Lexer::new(sql, self.session);
        let mut text = String::new();
        let mut copied = 0;
        let mut secret_follows = false;
        loop {
            let (token, span) = lexer.next();
            match token {
                Token::End => return (text + &piece(copied..sql.len())).trim().to_owned(),
                Token::Symbol(b'=') => {}
                Token::Text(_) if secret_follows => {
                    text = text + &piece(copied..span.start) + "'***'";
                    copied = span.end;
                    secret_follows = false;
                }
                _ => secret_follows = token.is_any(&["CONNECTION", "REMOTE_PASSWORD", "OPTION_LIST"]),
            }
        }
    }

    fn read(mut fields: Fields<'a>, dialect: &SqlDialect) -> Option<Self> {
        let thread = fields.number(4)? as u32;
        fields.take(4)?;
        let database_length = fields.number(1)?;
        let error_code = fields.number(2)? as u16;
        let settings_length = fields.number(2)?;
        let mut settings = Fields(fields.take(settings_length)?);
        let database = String::from_utf8_lossy(fields.take(database_length)?);
        fields.take(1)?;
        let mut query = Self { thread, database, error_code, ..Self::printed("", fields.0, dialect) };
        query.session.time_zone = "SYSTEM";
        query.session.is_printed = false;
        // Settings have no lengths of their own, so a new kind ends the list. Servers put new kinds last.
        while query.read_setting(&mut settings, dialect).is_some() {}
        // MySQL prints these itself, with backslashes whatever the session's mode.
        let has_generated_key =
            || query.sql.windows(GENERATED_KEY.len()).take(MAX_OPENING_BYTES).any(|text| text == GENERATED_KEY);
        if query.sql.ends_with(CREATE_SELECT_ENDING) || (query.sql.starts_with(b"CREATE ") && has_generated_key()) {
            query.session.sql_mode &= !(1 << NO_BACKSLASH_ESCAPES_BIT);
            query.session.is_printed = true;
        }
        Some(query)
    }

    fn read_setting(&mut self, fields: &mut Fields<'a>, dialect: &SqlDialect) -> Option<()> {
        let session = &mut self.session;
        match fields.number(1)? {
            0 => {
                let flags = fields.number(4)?;
                if session.is_mariadb() {
                    session.explicit_timestamp_defaults = match session.version {
                        MARIADB_LOGS_TIMESTAMP_DEFAULTS_SINCE.. => flags & MARIADB_EXPLICIT_TIMESTAMP_DEFAULTS != 0,
                        _ => dialect.explicit_timestamp_defaults,
                    };
                }
            }
            1 => session.sql_mode = fields.number(8)?,
            4 => {
                let client = fields.number(2)? as u16;
                let _ = fields.number(2)?;
                let server = fields.number(2)? as u16;
                let charset = |collation| dialect.charset_of(collation).unwrap_or("utf8mb4");
                session.client_charset = charset(client);
                session.server_charset = charset(server);
                session.server_collation = server;
            }
            5 => session.time_zone = str::from_utf8(fields.counted(1)?).ok()?,

            16 => session.explicit_timestamp_defaults = fields.number(1)? != 0,
            130 => {
                let flags = fields.number(1)?;
                self.takes_effect = flags & (START_ALTER | ROLLBACK_ALTER) == 0;
                fields.take(if flags & (COMMIT_ALTER | ROLLBACK_ALTER) == 0 { 0 } else { 8 })?;
            }
            code => fields.skip_setting(code)?,
        }
        Some(())
    }
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    fn number(&mut self, length: u64) -> Option<u64> {
        self.take(length).map(little_endian)
    }

    fn counted(&mut self, item_bytes: u64) -> Option<&'a [u8]> {
        let count = self.number(1)?;
        self.take(count * item_bytes)
    }

    fn skip_setting(&mut self, code: u64) -> Option<()> {
        match code {
            19 | 20 => self.take(1),
            7 | 8 | 18 => self.take(2),
            13 | 128 => self.take(3),
            3 | 10 => self.take(4),
            9 | 17 | 129 => self.take(8),
            6 => self.counted(1),
            11 => self.counted(1).and_then(|_user| self.counted(1)),
            131 => self.counted(4),
            12 => {
                let count = self.number(1)?;
                for _ in 0..if count == TOO_MANY_DATABASES { 0 } else { count } {
                    self.take(self.0.iter().position(|&byte| byte == 0)? as u64 + 1)?;
                }
                return Some(());
            }
            _ => None,
        }
        .map(drop)
    }
}

impl Query<'_> {
    /// Whether it is a `GRANT` that names the user.
    pub(crate) fn grants_to(&self, user: &str) -> bool {
        let is_grant = self.sql.trim_ascii_start().get(..5).is_some_and(|word| word.eq_ignore_ascii_case(b"GRANT"));
        is_grant && String::from_utf8_lossy(self.sql).contains(user)
    }
}
