//! Makes lines rows. With `lines: json` their fields are columns too.
//!
//! A field's column is text whatever its values are, and is never dropped. So the table gets a new version only for a
//! new field, at most [`FIELDS_MAX`] times. A filter finds any other field in the line itself.

use std::borrow::Cow;

use capture::{BuilderId, ChangeBuffer, Options, SourceError, put};
use change::json_line::{self, Member};
use change::state::State;
use change::{Column, ColumnBuilder, ColumnType, Content, Engine, Origin, PlainRecords, TableName, TableSchema};
use events::format::dialect::Dialect;
use indexmap::IndexSet;

use crate::Files;
use crate::checkpoint::{self, FIELDS_KEY};
use crate::follow::{Chunk, Line};
use crate::options::LineFormat;
use crate::position::Position;

const ENGINE: Engine = Engine::new("file");

/// Each column costs a few bytes in every row, also in those that lack its field.
const FIELDS_MAX: usize = 64;
const FIELD_NAME_BYTES_MAX: usize = 128;

// The places of the columns that both tables begin with.
const LINE: usize = 0;
const BYTES: usize = 1;
const PATH: usize = 2;
const OFFSET: usize = 3;
const UNTERMINATED: usize = 4;
/// Where the fields follow, or a rejected line's reason.
const EXTRA: usize = 5;

pub(crate) struct FileDialect;

impl Dialect for FileDialect {
    fn engine(&self) -> Engine {
        ENGINE
    }
}

pub(crate) struct Tables {
    source: String,
    format: LineFormat,
    fields: IndexSet<String>,
    lines_builder: Option<BuilderId>,
    rejected_builder: Option<BuilderId>,
}

/// A line on its way to a table.
struct Row<'a> {
    line: Line<'a>,
    /// `None` if the line is not UTF-8.
    text: Option<&'a str>,
    path: &'a str,
}

impl Tables {
    pub fn restore(options: &Options<Files>, state: &State) -> Result<Self, SourceError> {
        let format = options.records.lines;
        let fields = checkpoint::get(state, FIELDS_KEY)?.filter(|_| format == LineFormat::Json).unwrap_or_default();
        Ok(Self { source: options.source.name.clone(), format, fields, lines_builder: None, rejected_builder: None })
    }

    pub fn all(&self) -> Vec<TableSchema> {
        let rejected = (self.format == LineFormat::Json).then(|| self.rejected());
        [self.lines()].into_iter().chain(rejected).collect()
    }

    fn lines(&self) -> TableSchema {
        let json_column = (self.format == LineFormat::Json).then_some(LINE);
        self.table("lines", self.fields.iter().map(String::as_str), PlainRecords { json_column, ..plain_records() })
    }

    fn rejected(&self) -> TableSchema {
        let mut plain = PlainRecords { topic_suffix: Some("rejected".to_owned()), ..plain_records() };
        plain.headers.push(("reason".to_owned(), EXTRA));
        self.table("rejected", ["__reason"].into_iter(), plain)
    }

    fn table<'a>(&self, name: &str, extra: impl Iterator<Item = &'a str>, plain: PlainRecords) -> TableSchema {
        let text = |name: &str| Column::new(name, ColumnType::Text, "TEXT");
        let common = [
            text("__line"),
            Column::new("__bytes", ColumnType::Binary, "BLOB"),
            text("__path"),
            Column::new("__offset", ColumnType::UInt64, "BIGINT UNSIGNED"),
            text("__unterminated"),
        ];
        TableSchema {
            engine: ENGINE,
            content: Content::Rows,
            source: self.source.clone(),
            name: TableName::new(&self.source, name),
            id: None,
            columns: common.into_iter().chain(extra.map(text)).collect(),
            key: Vec::new(),
            database: String::new(),
            partial_before: false,
            plain: Some(plain),
            documents: None,
        }
    }

    /// Adds a row for each line, and returns the position of the last.
    pub fn push(&mut self, buffer: &mut ChangeBuffer, chunk: &Chunk, now_us: i64) -> Result<String, SourceError> {
        let first_offset = chunk.lines().next().map_or(0, |line| line.offset);
        let mut position = Position::new(chunk.number, &chunk.path, first_offset).to_string();
        let offset_start = position.rfind(':').map_or(0, |colon| colon + 1);
        // Within a file a sequence rises as the offset does, so the index needs only the first line and the last.
        let first_sequence = buffer.shared.positions.lock().advance(&position);
        let (mut members, mut values) = (Vec::new(), Vec::new());
        for line in chunk.lines() {
            position.truncate(offset_start);
            position.push_str(itoa::Buffer::new().format(line.offset));
            let origin = Origin {
                committed_at_us: now_us,
                captured_at_us: now_us,
                position: &position,
                sequence: first_sequence + (line.offset - first_offset),
                snapshot: None,
                events_before: None,
                source: (),
            };
            let row = Row { text: simdutf8::basic::from_utf8(line.bytes).ok(), line, path: &chunk.path };
            let builder_id = self.choose_table(buffer, row.text, &mut members, &mut values)?;
            let builder = buffer.builder(builder_id)?;
            row.write(builder.after.columns(), &values);
            builder.after.end_row();
            builder.insert(&origin);
        }
        buffer.shared.positions.lock().advance(&position);
        Ok(position)
    }

    /// Also sets `values` to those of that table's extra columns. `members` is only room to work in.
    fn choose_table<'a>(
        &mut self,
        buffer: &mut ChangeBuffer,
        text: Option<&'a str>,
        members: &mut Vec<Member<'a>>,
        values: &mut Vec<Option<Cow<'a, str>>>,
    ) -> Result<BuilderId, SourceError> {
        values.clear();
        if self.format == LineFormat::Json {
            if let Err(reason) = parse(text, members) {
                values.push(Some(reason.into()));
                let builder_id = self.rejected_builder.map_or_else(|| buffer.builder_id(&self.rejected()), Ok)?;
                return Ok(*self.rejected_builder.insert(builder_id));
            }
            let known = self.fields.len();
            values.resize(known, None);
            for Member { name, value } in members.drain(..) {
                match self.fields.get_index_of(&*name) {
                    Some(index) => values[index] = value,
                    None if self.admits(&name) => {
                        self.fields.insert(name.into_owned());
                        values.push(value);
                    }
                    None => {}
                }
            }
            if self.fields.len() > known {
                put(buffer.state_changes(), FIELDS_KEY, &self.fields);
                buffer.forget(&self.lines().name)?;
                self.lines_builder = None;
            }
        }
        let builder_id = self.lines_builder.map_or_else(|| buffer.builder_id(&self.lines()), Ok)?;
        Ok(*self.lines_builder.insert(builder_id))
    }

    /// Whether a new field gets a column. Most readers of Parquet cannot tell names apart by their letter case.
    fn admits(&self, name: &str) -> bool {
        self.fields.len() < FIELDS_MAX
            && (1..=FIELD_NAME_BYTES_MAX).contains(&name.len())
            && !name.starts_with("__")
            && !name.contains(|c: char| c == '.' || c.is_control())
            && !self.fields.iter().any(|field| field.eq_ignore_ascii_case(name))
    }
}

fn plain_records() -> PlainRecords {
    let headers = [("path", PATH), ("offset", OFFSET), ("unterminated", UNTERMINATED)];
    let headers = headers.map(|(name, column)| (name.to_owned(), column)).into();
    PlainRecords { value: vec![BYTES, LINE], headers, topic_suffix: None, json_column: None }
}

/// The error is the reason for the line's rejection.
fn parse<'a>(text: Option<&'a str>, members: &mut Vec<Member<'a>>) -> Result<(), String> {
    let text = text.ok_or("the line is not UTF-8")?;
    json_line::parse(text, members).map_err(|error| match error {
        _ if text.trim().is_empty() => "the line is empty".to_owned(),
        _ if error.is_data() => match serde_json::from_str::<serde::de::IgnoredAny>(text) {
            Ok(_) => "the line is JSON, but not an object".to_owned(),
            Err(error) => syntax_reason(&error),
        },
        _ => syntax_reason(&error),
    })
}

fn syntax_reason(error: &serde_json::Error) -> String {
    format!("the line is not JSON: {error}").replace("at line 1 column", "at byte")
}

impl Row<'_> {
    fn write(&self, columns: &mut [ColumnBuilder], extra: &[Option<Cow<'_, str>>]) {
        let Some(([line, bytes, path, offset, unterminated], rest)) = columns.split_first_chunk_mut::<EXTRA>() else {
            return;
        };
        // Filters see such a line too, with a mark for each byte that is not text.
        let text = self.text.map_or_else(|| String::from_utf8_lossy(self.line.bytes), Cow::Borrowed);
        line.push_bytes(text.as_bytes());
        push_optional(bytes, self.text.is_none().then_some(self.line.bytes));
        path.push_bytes(self.path.as_bytes());
        offset.push(self.line.offset);
        push_optional(unterminated, self.line.is_unterminated.then_some(b"true"));
        for (column, value) in rest.iter_mut().zip(extra) {
            push_optional(column, value.as_deref().map(str::as_bytes));
        }
    }
}

#[inline]
fn push_optional(column: &mut ColumnBuilder, value: Option<&[u8]>) {
    match value {
        Some(value) => column.push_bytes(value),
        None => column.push_null(),
    }
}
