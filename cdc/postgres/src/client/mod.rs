//! A connection to PostgreSQL, for queries and for replication, on the messages of `postgres-protocol`.
//!
//! It is ours because `tokio-postgres` has no replication connections, and the crates that do are clients apart. One
//! client serves both uses so that they share TLS, authentication and typed errors, and so that the log is decoded
//! straight from the socket's buffer, which is bounded in bytes.

mod channel_binding;
mod connect;
mod error;
mod frames;
mod parameters;
mod settings;

use std::time::Duration;

use bytes::{Bytes, BytesMut};
pub(super) use connect::{Endpoint, Mode};
pub(super) use error::{Error, ServerError};
pub(super) use frames::Frames;
pub(super) use parameters::{PARAMETERS, STANDBY_ATTRS, TARGET_SESSION_ATTRS};
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;
use serde::de::DeserializeOwned;
pub(super) use settings::{CATALOG_PATH, ROLES_PATH, VALUES_PATH};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, WriteHalf};

use super::pgoutput::{Input, Malformed};

/// For the queries about the catalog and the server, which are all quick.
const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for T {}

pub(super) type Row = Vec<Option<String>>;

pub(super) struct Client {
    pub frames: Frames,
    pub writer: WriteHalf<Box<dyn Socket>>,
}

/// The values of a row that a query gave.
pub(super) fn values(row: &[u8]) -> impl Iterator<Item = Result<Option<&[u8]>, Malformed>> {
    let mut input = Input(row);
    let count = input.array().map_or(0, u16::from_be_bytes);
    (0..count).map(move |_| input.sized())
}

pub(super) fn identifier(name: &str) -> String {
    postgres_protocol::escape::escape_identifier(name)
}

pub(super) fn qualified(table: &change::TableName) -> String {
    format!("{}.{}", identifier(&table.namespace), identifier(&table.table))
}

/// An array of numbers, as a parameter.
pub(super) fn array(numbers: impl IntoIterator<Item = u32>) -> String {
    format!("{{{}}}", numbers.into_iter().map(|number| number.to_string()).collect::<Vec<_>>().join(","))
}

impl Client {
    async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<(), Error> {
        let mut out = BytesMut::new();
        write(&mut out)?;
        self.writer.write_all(&out).await?;
        Ok(self.writer.flush().await?)
    }

    /// Sends statements without parameters, or a replication command.
    pub async fn start_command(&mut self, sql: &str) -> Result<(), Error> {
        self.send(|out| frontend::query(sql, out)).await
    }

    /// Sends one statement. Parameters and results are text.
    pub async fn start_query(&mut self, sql: &str, parameters: &[&str]) -> Result<(), Error> {
        self.send(|out| {
            frontend::parse("", sql, [], out)?;
            let put = |text: &&str, out: &mut BytesMut| {
                out.extend_from_slice(text.as_bytes());
                Ok(IsNull::No)
            };
            frontend::bind("", "", [], parameters, put, [], out).map_err(|_| std::io::ErrorKind::InvalidInput)?;
            frontend::execute("", 0, out)?;
            frontend::sync(out);
            Ok(())
        })
        .await
    }

    /// The next row of what was sent, for [`values`]. After `None` or a server's error the connection is free again.
    pub async fn next_row(&mut self) -> Result<Option<Bytes>, Error> {
        let mut failure = None;
        loop {
            match (self.frames.next().await, failure.take()) {
                (Ok((b'D', row)), None) => return Ok(Some(row)),
                (Ok((b'E', fields)), _) => failure = Some(ServerError::parse(&fields)),
                (Ok((b'Z', _)), None) => return Ok(None),
                (Ok((b'Z', _)) | Err(_), Some(failure)) => return Err(Error::Server(failure)),
                (Ok(_), earlier) => failure = earlier,
                (Err(error), None) => return Err(error),
            }
        }
    }

    async fn rows(&mut self) -> Result<Vec<Row>, Error> {
        let mut rows = Vec::new();
        while let Some(row) = self.next_row().await? {
            let text = |value: Option<&[u8]>| value.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
            rows.push(values(&row).map(|value| value.map(text)).collect::<Result<_, _>>()?);
        }
        Ok(rows)
    }

    /// It has no time limit: creating a slot waits for every open transaction.
    pub async fn command(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        self.start_command(sql).await?;
        self.rows().await
    }

    pub async fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Row>, Error> {
        let query = async {
            self.start_query(sql, parameters).await?;
            self.rows().await
        };
        tokio::time::timeout(QUERY_TIMEOUT, query).await.unwrap_or(Err(Error::Silent(QUERY_TIMEOUT)))
    }

    /// The rows of a query, with its columns as the fields of `T`.
    pub async fn select<T: DeserializeOwned>(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<T>, Error> {
        let rows = self.query(&format!("SELECT pg_catalog.to_json(answer) FROM ({sql}) answer"), parameters).await?;
        let parse = |row: Row| serde_json::from_str(row.first()?.as_deref()?).ok();
        Ok(rows.into_iter().map(parse).collect::<Option<_>>().ok_or(Malformed("an unexpected answer"))?)
    }

    pub async fn select_one<T: DeserializeOwned>(&mut self, sql: &str, parameters: &[&str]) -> Result<T, Error> {
        Ok(self.select(sql, parameters).await?.pop().ok_or(Malformed("an empty answer"))?)
    }

    /// Whether a query's first value is true.
    pub async fn holds(&mut self, sql: &str, parameters: &[&str]) -> Result<bool, Error> {
        Ok(self.query(sql, parameters).await?.first().and_then(|row| row.first()?.as_deref()) == Some("t"))
    }

    /// Says goodbye, which keeps a complaint out of the server's log.
    pub async fn close(mut self) {
        let terminate = |out: &mut BytesMut| {
            frontend::terminate(out);
            Ok(())
        };
        let _ = self.send(terminate).await;
    }
}
