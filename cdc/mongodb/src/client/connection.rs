//! One connection, which runs one command at a time.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bson::{RawDocumentBuf, cstr, rawdoc};
use bytes::Bytes;
use capture::Host;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;

use super::error::Error;
use crate::cluster_time::ClusterTime;
use crate::elements::{Elements, Value};

const OP_MSG: u32 = 2013;
/// Its length, two ids, the operation, the flags, and the kind of its one section.
const HEADER_BYTES: usize = 21;
/// The server's own limit.
const MESSAGE_MAX_BYTES: usize = 48_000_000;
const MESSAGE_MAX_CHARS: usize = 400;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for T {}

pub struct Connection {
    socket: Box<dyn Socket>,
    last_id: u32,
    pub(super) read_preference: String,
    pub timeout: Duration,
}

#[derive(Clone)]
pub struct Reply(Bytes);

impl Reply {
    pub fn get(&self, name: &str) -> Option<Value<'_>> {
        self.at(&[name])
    }

    pub fn at(&self, path: &[&str]) -> Option<Value<'_>> {
        Value::document(&self.0).at(path)
    }

    pub fn operation_time(&self) -> Option<ClusterTime> {
        self.get("operationTime")?.time()
    }
}

/// Some of a cursor's documents.
#[derive(Clone)]
pub struct Batch {
    pub reply: Reply,
    documents: Bytes,
    /// Zero once it has no more.
    pub cursor: i64,
}

impl Batch {
    fn of(reply: Reply) -> Result<Self, Error> {
        let documents = reply.at(&["cursor", "nextBatch"]).or_else(|| reply.at(&["cursor", "firstBatch"]));
        let documents = reply.0.slice_ref(documents.ok_or(Error::Malformed)?.bytes);
        let cursor = reply.at(&["cursor", "id"]).and_then(Value::integer).ok_or(Error::Malformed)?;
        Ok(Self { reply, documents, cursor })
    }

    pub fn documents(&self) -> Elements<'_> {
        Elements::of(&self.documents)
    }

    pub fn size_bytes(&self) -> usize {
        self.documents.len()
    }

    /// The cursor's database and collection.
    fn namespace(&self) -> Result<(&str, &str), Error> {
        self.reply.at(&["cursor", "ns"]).and_then(|name| name.text()?.split_once('.')).ok_or(Error::Malformed)
    }
}

impl Connection {
    pub(super) async fn open(host: &Host, tls: Option<&Arc<ClientConfig>>) -> Result<Self, Error> {
        let tcp = host.connect().await?;
        let socket: Box<dyn Socket> = match tls {
            Some(config) => Box::new(
                TlsConnector::from(config.clone()).connect(host.server_name()?, tcp).await.map_err(Error::Tls)?,
            ),
            None => Box::new(tcp),
        };
        Ok(Self { socket, last_id: 0, read_preference: "primary".to_owned(), timeout: COMMAND_TIMEOUT })
    }

    /// After an error other than a refusal, the connection must not be used again.
    pub async fn command(&mut self, database: &str, mut command: RawDocumentBuf) -> Result<Reply, Error> {
        command.append(cstr!("$db"), database);
        if self.read_preference != "primary" {
            command.append(cstr!("$readPreference"), rawdoc! {"mode": self.read_preference.as_str()});
        }
        let reply =
            tokio::time::timeout(self.timeout, self.exchange(command.as_bytes())).await.map_err(io::Error::from)??;
        let failure = match reply.get("ok").and_then(Value::integer).ok_or(Error::Malformed)? {
            0 => Some(Value::document(&reply.0)),
            _ => reply.at(&["writeErrors", "0"]),
        };
        let Some(failure) = failure else { return Ok(reply) };
        let name = Elements::of(command.as_bytes()).next().map(|(name, _)| name).unwrap_or_default();
        Err(Error::Refused {
            code: failure.get("code").and_then(Value::integer).unwrap_or_default(),
            message: failure
                .get("errmsg")
                .and_then(Value::text)
                .unwrap_or_default()
                .chars()
                .take(MESSAGE_MAX_CHARS)
                .collect(),
            command: String::from_utf8_lossy(name).into_owned(),
            database: database.to_owned(),
        })
    }

    async fn exchange(&mut self, command: &[u8]) -> Result<Reply, Error> {
        self.last_id = self.last_id % i32::MAX as u32 + 1;
        let header = [(HEADER_BYTES + command.len()) as u32, self.last_id, 0, OP_MSG, 0].map(u32::to_le_bytes);
        self.socket.write_all(&[header.as_flattened(), &[0], command].concat()).await?;
        self.socket.flush().await?;

        let mut header = [0; HEADER_BYTES];
        self.socket.read_exact(&mut header).await?;
        let (&[length, _, answers, operation, _], [0]) = header.as_chunks() else { return Err(Error::Malformed) };
        let [length, answers, operation] = [length, answers, operation].map(u32::from_le_bytes);
        let length = length as usize;
        if (answers, operation) != (self.last_id, OP_MSG) || !(HEADER_BYTES..=MESSAGE_MAX_BYTES).contains(&length) {
            return Err(Error::Malformed);
        }
        let mut body = Vec::with_capacity(length - HEADER_BYTES);
        let mut rest = (&mut self.socket).take((length - HEADER_BYTES) as u64);
        while rest.limit() > 0 {
            if rest.read_buf(&mut body).await? == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
        }
        // A checksum may follow the document.
        body.truncate(body.first_chunk().map_or(0, |length| u32::from_le_bytes(*length) as usize));
        Ok(Reply(body.into()))
    }

    /// Runs a command that opens a cursor.
    pub async fn first_batch(&mut self, database: &str, command: RawDocumentBuf) -> Result<Batch, Error> {
        Batch::of(self.command(database, command).await?)
    }

    /// `options` are further fields of the `getMore`.
    pub async fn next_batch(
        &mut self,
        last: &Batch,
        options: &[(&'static bson::raw::CStr, i64)],
    ) -> Result<Batch, Error> {
        let (database, collection) = last.namespace()?;
        let mut command = rawdoc! {"getMore": last.cursor, "collection": collection};
        options.iter().for_each(|(name, value)| command.append(name, *value));
        self.first_batch(database, command).await
    }

    /// Frees the cursor, unless it has ended.
    pub async fn close_cursor(&mut self, last: &Batch) -> Result<(), Error> {
        if last.cursor != 0 {
            let (database, collection) = last.namespace()?;
            self.command(database, rawdoc! {"killCursors": collection, "cursors": [last.cursor]}).await?;
        }
        Ok(())
    }

    /// Visits all the documents that a command gives.
    pub async fn for_each(
        &mut self,
        database: &str,
        command: RawDocumentBuf,
        mut visit: impl FnMut(Value<'_>),
    ) -> Result<(), Error> {
        let mut batch = self.first_batch(database, command).await?;
        loop {
            let mut documents = batch.documents();
            while let Some((_, document)) = documents.read()? {
                visit(document);
            }
            if batch.cursor == 0 {
                return Ok(());
            }
            batch = self.next_batch(&batch, &[]).await?;
        }
    }
}
