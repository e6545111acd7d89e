//! JSON documents whose text is longer than `max_allowed_packet`.
//!
//! MySQL sends an empty string for one, and no session can raise that limit. It does send the document's parts, so
//! these are asked for, as many members at a time as fit, and are put together as the server would print them.

use capture::SourceError;
use change::TableName;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Value};
use serde_json::value::RawValue;

use crate::server::driver_error;
use crate::values::charset::Charset;
use crate::values::{SelectDecoder, hexadecimal, json};

/// The most that `max_allowed_packet` can be.
const TEXT_MAX_BYTES: usize = 1 << 30;

/// The JSON columns of a table.
pub(super) struct Documents<'a> {
    table: &'a TableName,
    /// Each one's place in a row, and its quoted name.
    columns: Vec<(usize, String)>,
}

fn is_withheld(row: &Row, place: usize) -> bool {
    matches!(row.as_ref(place), Some(Value::Bytes(text)) if text.is_empty())
}

impl<'a> Documents<'a> {
    pub fn new(table: &'a TableName, decoder: &SelectDecoder) -> Self {
        Self { table, columns: decoder.documents().collect() }
    }

    #[inline]
    pub fn is_incomplete(&self, row: &Row) -> bool {
        self.columns.iter().any(|(place, _)| is_withheld(row, *place))
    }

    /// The same as a condition. The first test spares the server the printing of small documents.
    pub fn incomplete_rows(&self) -> String {
        let term = |(_, name): &(usize, String)| {
            format!("JSON_STORAGE_SIZE({name}) * {} > @@max_allowed_packet AND LENGTH({name}) = 0", json::MAX_GROWTH)
        };
        self.columns.iter().map(term).collect::<Vec<_>>().join(" OR ")
    }

    /// Fills in what a row lacks. `from` ends a query for that row, in the transaction that read it.
    pub async fn complete(&self, conn: &mut Conn, row: &mut Row, from: &str) -> Result<(), SourceError> {
        for (place, column) in &self.columns {
            if is_withheld(row, *place) {
                let mut document = Document { conn, table: self.table, column, from, text: Vec::new() };
                document.write("$").await?;
                row.place(*place, Value::Bytes(document.text));
            }
        }
        Ok(())
    }
}

struct Document<'a> {
    conn: &'a mut Conn,
    table: &'a TableName,
    column: &'a str,
    from: &'a str,
    text: Vec<u8>,
}

impl Document<'_> {
    /// `None` if it is too long.
    async fn select(&mut self, expression: &str) -> Result<Option<String>, SourceError> {
        let sql = format!("SELECT {expression} {}", self.from);
        match self.conn.exec_first::<Row, _, _>(sql, ()).await.map_err(driver_error)?.as_ref().map(|row| row.as_ref(0))
        {
            Some(Some(Value::Bytes(text))) => Ok(Some(Charset::UTF8.text(text))),
            Some(Some(Value::Int(number))) => Ok(Some(number.to_string())),
            Some(_) => Ok(None),
            None => Err(row_is_gone(self.table)),
        }
    }

    fn too_long(&self) -> SourceError {
        SourceError::environment(
            format!(
                "the column {} of {} holds JSON that the server will not send, even in parts",
                self.column, self.table
            ),
            "raise the server's max_allowed_packet above the longest string in it; the snapshot then goes on",
        )
    }

    fn call(&self, function: &str, path: &str) -> String {
        format!("{function}({}, {})", self.column, hexadecimal("utf8mb4", path.as_bytes()))
    }

    /// Writes the value at a path, which is too long to be sent whole.
    async fn write(&mut self, path: &str) -> Result<(), SourceError> {
        let value = self.call("JSON_EXTRACT", path);
        match self.select(&format!("JSON_TYPE({value})")).await?.as_deref() {
            Some("ARRAY") => self.write_container(path, None, &value).await,
            Some("OBJECT") => {
                let values = self.call("JSON_EXTRACT", &format!("{path}.*"));
                self.write_container(path, Some(&self.call("JSON_KEYS", path)), &values).await
            }
            Some("STRING") => {
                let text = self.select(&format!("JSON_UNQUOTE({value})")).await?.ok_or_else(|| self.too_long())?;
                json::write_string(text.as_bytes(), &mut self.text);
                Ok(())
            }
            _ => Err(self.too_long()),
        }
    }

    /// `keys` and `values` are expressions for arrays. An array has no keys.
    async fn write_container(&mut self, path: &str, keys: Option<&str>, values: &str) -> Result<(), SourceError> {
        let count = self.select(&format!("JSON_LENGTH({values})")).await?;
        let count: usize = count.and_then(|count| count.parse().ok()).ok_or_else(|| row_is_gone(self.table))?;
        self.text.push(if keys.is_some() { b'{' } else { b'[' });
        let mut done = 0;
        let mut step = count.div_ceil(2);
        while done < count {
            step = step.min(count - done);
            let names = match keys {
                Some(keys) => self.elements(keys, done, step).await?,
                None => Some(Vec::new()),
            };
            match (names, self.elements(values, done, step).await?) {
                (Some(names), Some(members)) => {
                    for (at, member) in members.iter().enumerate() {
                        self.begin_member(done + at, names.get(at));
                        self.text.extend_from_slice(member.as_bytes());
                    }
                }
                _ if step > 1 => {
                    step /= 2;
                    continue;
                }
                (Some(names), None) => {
                    self.begin_member(done, names.first());
                    let leg = names.first().map_or_else(|| format!("[{done}]"), |name| format!(".{name}"));
                    Box::pin(self.write(&format!("{path}{leg}"))).await?;
                }
                (None, _) => return Err(self.too_long()),
            }
            if self.text.len() > TEXT_MAX_BYTES {
                let cause = format!("the column {} of {} holds JSON of more than 1 GiB", self.column, self.table);
                return Err(SourceError::data(cause, "correct the row, or leave the table out"));
            }
            done += step;
            step *= 2;
        }
        self.text.push(if keys.is_some() { b'}' } else { b']' });
        Ok(())
    }

    /// The texts of some elements of an array, unless they are too long together.
    async fn elements(&mut self, array: &str, first: usize, count: usize) -> Result<Option<Vec<String>>, SourceError> {
        let slice = self.select(&format!("JSON_EXTRACT({array}, '$[{first} to {}]')", first + count - 1)).await?;
        let elements = slice.as_deref().and_then(|text| serde_json::from_str::<Vec<&RawValue>>(text).ok());
        Ok(elements.map(|elements| elements.iter().map(|element| element.get().to_owned()).collect()))
    }

    fn begin_member(&mut self, index: usize, name: Option<&String>) {
        if index > 0 {
            self.text.extend_from_slice(b", ");
        }
        if let Some(name) = name {
            self.text.extend_from_slice(name.as_bytes());
            self.text.extend_from_slice(b": ");
        }
    }
}

/// Only a table without transactions can change between the queries.
pub(super) fn row_is_gone(table: &TableName) -> SourceError {
    SourceError::environment(format!("a row of {table} changed while it was read"), "nothing; it is read again")
}
