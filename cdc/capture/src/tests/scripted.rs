//! A connector for a database that a test scripts: one table, a log, and the ways in which they can fail.
//!
//! It uses only what `capture` gives every connector. The gateway's tests of the pipeline include this file too.

use std::collections::{BTreeMap, HashMap, VecDeque};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use async_trait::async_trait;
use capture::snapshot::{
    Backfill, ChunkSender, Cursor, Hold, Job, ScannedRows, Scanner, SnapshotSession, enqueue_initial, handle_request,
};
use capture::{
    AnyOptions, ChangeBuffer, Command, Connector, Finding, HeartbeatTimer, KeyError, LogPosition, NoOptions, Options,
    PositionSyntax, Reader, Request, Restart, Session, SessionEnd, SourceError, SourceOptions, Survey, decode, put,
};
use change::state::State;
use change::{Column, ColumnType, Content, Engine, Origin, RowBuilder, Secret, TableName, TableSchema, layout, notice};
use events::format::dialect::{self, Dialect};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

const ENGINE: Engine = Engine::new("scripted");
const CHECKPOINT: &str = "checkpoint";
/// What every row has in its third column.
pub const PIN: &str = "hunter2";

#[derive(Clone, Debug)]
pub enum Transaction {
    Change { id: String, before: Option<String>, after: Option<String> },
    Unreadable,
}

#[derive(Debug, Default)]
pub struct Script {
    /// The table `app.items`: each row's `id` and `value`.
    pub rows: BTreeMap<String, String>,
    /// The first has the position `log:1`.
    pub log: Vec<Transaction>,
    /// How many transactions the log has lost from its start.
    pub purged: usize,
    /// The server sends no more transactions than this.
    pub sent_max: Option<usize>,
    /// Snapshots may deliver so many more chunks. The next is read, and then held back.
    pub chunks_left: Option<usize>,
    pub restarts: u32,
    /// The next connections fail with these.
    pub failures: VecDeque<SourceError>,
    /// When each connection was tried.
    pub attempts: Vec<Instant>,
}

/// Clones are the same database.
#[derive(Clone, Debug, Default)]
pub struct Database(watch::Sender<Script>);

impl PartialEq for Database {
    fn eq(&self, other: &Self) -> bool {
        self.0.same_channel(&other.0)
    }
}

impl Database {
    pub fn edit(&self, edit: impl FnOnce(&mut Script)) {
        self.0.send_modify(edit);
    }

    pub fn script(&self) -> watch::Ref<'_, Script> {
        self.0.borrow()
    }

    pub fn set(&self, id: &str, value: &str) {
        self.write(id, Some(value.to_owned()));
    }

    pub fn delete(&self, id: &str) {
        self.write(id, None);
    }

    fn write(&self, id: &str, after: Option<String>) {
        self.edit(|script| {
            let before = script.rows.remove(id);
            script.rows.extend(after.clone().map(|value| (id.to_owned(), value)));
            script.log.push(Transaction::Change { id: id.to_owned(), before, after });
        });
    }

    pub fn options<const REPLAYS: bool>(&self, source: SourceOptions) -> AnyOptions {
        Scripted::<REPLAYS>::DIALECTS.iter().for_each(|own| dialect::register(*own));
        AnyOptions::new(Options::<Scripted<REPLAYS>> {
            source,
            url: self.clone(),
            records: NoOptions {},
            reading: NoOptions {},
        })
    }

    fn connect(&self) -> Result<(), SourceError> {
        let mut failure = None;
        self.edit(|script| {
            script.attempts.push(Instant::now());
            failure = script.failures.pop_front();
        });
        failure.map_or(Ok(()), Err)
    }

    fn transaction_after(&self, read: usize) -> Option<Transaction> {
        let script = self.script();
        script.log.get(read).filter(|_| script.sent_max.is_none_or(|most| read < most)).cloned()
    }

    async fn scan(&self, job: &Job, table: &TableSchema, chunk_rows: usize, out: &mut ChunkSender<usize>) {
        let mut last = match &job.cursor {
            Cursor::After { literals, .. } => literals[0].clone(),
            Cursor::Start | Cursor::Prefix { .. } => String::new(),
        };
        out.begin(job.id, table, table.key.clone()).unwrap();
        loop {
            let mut builder = RowBuilder::new(table);
            let rest: Vec<_> = self.script().rows.clone().into_iter().filter(|(id, _)| *id > last).collect();
            out.after = Some(self.script().log.len());
            for (id, value) in rest.iter().take(chunk_rows) {
                push_row(&mut builder, id, value);
                last.clone_from(id);
            }
            self.0.subscribe().wait_for(|script| script.chunks_left != Some(0)).await.map(drop).unwrap();
            self.edit(|script| script.chunks_left = script.chunks_left.map(|left| left - 1));
            let cursor = Cursor::After { order: 0, literals: vec![last.clone()] };
            let is_last = rest.len() <= chunk_rows;
            out.put(ScannedRows { rows: builder.finish().unwrap(), cursor, is_last }).await;
            if is_last {
                return;
            }
        }
    }
}

fn table(source: &str) -> TableSchema {
    TableSchema {
        name: TableName::new("app", "items"),
        columns: ["id", "value", "pin"].map(|name| Column::new(name, ColumnType::Text, "TEXT")).into(),
        key: vec![0],
        ..notice::schema(ENGINE, source, Content::Rows)
    }
}

fn push_row(builder: &mut RowBuilder, id: &str, value: &str) {
    for (column, text) in builder.columns().iter_mut().zip([id, value, PIN]) {
        column.push_text(Some(text));
    }
    builder.end_row();
}

/// Each record of a batch in words: its operation, and then its new row or else its key, as `Create a 1 hunter2`.
pub fn describe(batch: &RecordBatch) -> Vec<String> {
    let before = layout::rows(batch, layout::BEFORE).unwrap();
    let after = layout::rows(batch, layout::AFTER).unwrap();
    let record = |(row, op)| {
        let columns = match arrow_array::Array::is_valid(&after.values, row) {
            true => after.values.columns(),
            false => &before.values.columns()[..1],
        };
        let values: Vec<_> = columns.iter().map(|column| column.as_string::<i32>().value(row)).collect();
        format!("{op:?} {}", values.join(" "))
    };
    layout::ops(batch).unwrap().enumerate().map(record).collect()
}

fn position(read: usize) -> String {
    format!("log:{read}")
}

fn split(position: &str) -> Option<(&str, u64)> {
    Some(("log", position.strip_prefix("log:")?.parse().ok()?))
}

fn number(position: &str) -> Result<usize, String> {
    split(position).map(|(_, number)| number as usize).ok_or_else(|| "that is no position".to_owned())
}

struct ScriptedDialect;

impl Dialect for ScriptedDialect {
    fn engine(&self) -> Engine {
        ENGINE
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Scripted<const REPLAYS: bool>;

#[async_trait]
impl<const REPLAYS: bool> Connector for Scripted<REPLAYS> {
    const NAME: &'static str = "scripted";
    const SCHEMES: &'static [&'static str] = &[];
    const EXAMPLE_URL: &'static str = "";
    const POSITIONS: PositionSyntax = PositionSyntax { split, names_stream: str::eq, expected: "log:1" };
    const DIALECTS: &'static [&'static dyn Dialect] = &[&ScriptedDialect];
    const REPLAYS: bool = REPLAYS;

    type Url = Database;
    type RecordOptions = NoOptions;
    type ReadOptions = NoOptions;

    fn parse_url(_: &str, _: Option<Secret>) -> Result<Database, KeyError> {
        Ok(Database::default())
    }

    fn default_name(_: &Database) -> String {
        "shop".to_owned()
    }

    fn reader(options: Options<Self>) -> Box<dyn Reader> {
        Box::new(options.url)
    }

    async fn check(_: &Options<Self>, _: &State) -> Vec<Finding> {
        Vec::new()
    }

    async fn survey(options: &Options<Self>, _: &State) -> Result<Survey, SourceError> {
        Ok(Survey { tables: vec![table(&options.source.name)], ..Survey::default() })
    }

    fn claim_digest(options: &Options<Self>) -> u64 {
        capture::digest(&options.source.reading.start)
    }
}

#[async_trait]
impl Reader for Database {
    async fn read(
        &mut self,
        buffer: &mut ChangeBuffer,
        requests: &mut mpsc::Receiver<Request>,
    ) -> Result<SessionEnd, SourceError> {
        let state = buffer.restore()?;
        let restart = buffer.capture_state.commands().restart.clone();
        let earlier = state.get(CHECKPOINT).map(|value| decode::<usize>(CHECKPOINT, value)).transpose()?;
        let stored = earlier.filter(|_| restart.is_none());
        if stored.is_none() {
            buffer.pass_horizon();
        }
        self.connect()?;
        if stored.is_some_and(|read| read < self.script().purged) {
            return Err(SourceError::gap(&buffer.options.name, "the log was purged"));
        }
        let horizon = self.script().log.len();
        let server = format!("start {}", self.script().restarts);
        buffer.bind(&server).await?;

        let table = table(&buffer.options.name);
        let options = buffer.options.clone();
        let (given, takes_snapshot) = Restart::beginning(restart.as_ref(), &options);
        let read = stored.or(given.and_then(|given| number(given).ok())).unwrap_or(horizon);
        if stored.is_none() {
            buffer.begin(&position(read), takes_snapshot);
        }
        buffer.declare_notices(ENGINE, "")?;
        buffer.declare(table.clone());
        buffer.capture_state.set_captured(&table.name, true);
        buffer.snapshots.set_key(&table.name, table.key.clone());
        let mut connection = Connection { buffer, database: self.clone(), table, read };
        if stored.is_none() && takes_snapshot {
            enqueue_initial(&mut connection, earlier.is_some()).await?;
        }
        connection.emit().await?;
        connection.stream(horizon, requests).await
    }

    fn show_stored(&mut self, _: &ChangeBuffer, _: &State) -> Result<(), SourceError> {
        Ok(())
    }

    fn transaction_to_skip(&self, _: &State, text: &str) -> Result<String, String> {
        number(text).map(position)
    }

    fn check_command(&self, _: &State, command: &Command) -> Result<(), String> {
        if let Command::Rebind { position } = command { number(position).map(drop) } else { Ok(()) }
    }
}

struct Connection<'a> {
    buffer: &'a mut ChangeBuffer,
    database: Database,
    table: TableSchema,
    /// How many transactions have been read.
    read: usize,
}

impl Connection<'_> {
    async fn stream(
        &mut self,
        horizon: usize,
        requests: &mut mpsc::Receiver<Request>,
    ) -> Result<SessionEnd, SourceError> {
        let mut changes = self.database.0.subscribe();
        let mut heartbeats = HeartbeatTimer::new(&self.buffer.options);
        let mut backfill = Backfill::default();
        let halt = self.buffer.halt.clone();
        loop {
            if self.read >= horizon {
                self.buffer.pass_horizon();
            }
            let is_settled = self.buffer.is_settled();
            if is_settled && halt.is_cancelled() {
                return Ok(SessionEnd::Halted);
            }
            if is_settled {
                backfill.advance(self).await?;
            }
            if self.finish_if_done().await? {
                return Ok(SessionEnd::Done);
            }
            self.buffer.show_activity();
            if let Some(transaction) = self.database.transaction_after(self.read) {
                self.apply(transaction)?;
                self.emit().await?;
                continue;
            }
            tokio::select! {
                _ = changes.changed() => {}
                outcome = backfill.next() => outcome?,
                () = halt.cancelled(), if is_settled => {}
                () = heartbeats.next(), if is_settled => self.emit_heartbeat().await?,
                Some(request) = requests.recv() => if let Some(request) = handle_request(self, request).await? {
                    return Ok(SessionEnd::Request(request));
                },
            }
        }
    }

    fn apply(&mut self, transaction: Transaction) -> Result<(), SourceError> {
        self.read += 1;
        let position = position(self.read);
        let sequence = self.buffer.shared.positions.lock().advance(&position);
        if self.buffer.capture_state.commands().skip.contains(&position) {
            self.buffer.skipped(&position);
            return Ok(());
        }
        let Transaction::Change { id, before, after } = transaction else {
            return Err(self.buffer.stop(&position, None, "the transaction is unreadable"));
        };
        let origin = Origin::<()> { position: &position, sequence, ..Origin::default() };
        let builder_id = self.buffer.builder_id(&self.table)?;
        let builder = self.buffer.builder(builder_id)?;
        before.iter().for_each(|value| push_row(&mut builder.before, &id, value));
        after.iter().for_each(|value| push_row(&mut builder.after, &id, value));
        match (before, after) {
            (None, _) => builder.insert(&origin),
            (Some(_), Some(_)) => drop(builder.update(&origin)),
            (Some(_), None) => builder.delete(&origin),
        }
        Ok(())
    }
}

impl Session for Connection<'_> {
    fn buffer(&mut self) -> &mut ChangeBuffer {
        self.buffer
    }

    fn log_position(&self) -> LogPosition {
        LogPosition { position: position(self.read), source: Box::new(()) }
    }

    async fn emit(&mut self) -> Result<(), SourceError> {
        put(self.buffer.state_changes(), CHECKPOINT, &self.read);
        self.buffer.emit().await
    }

    async fn execute(&mut self, _: &str) -> Result<(), SourceError> {
        Err(SourceError::environment("it runs no statement", "remove it"))
    }
}

impl SnapshotSession for Connection<'_> {
    type Place = usize;
    type ConsistentRead = ();
    type Scan = Job;

    fn has_reached(&self, place: &usize) -> bool {
        self.read >= *place
    }

    async fn log_end(&mut self) -> Result<usize, SourceError> {
        Ok(self.read)
    }

    fn schema(&self, _: &TableName) -> Option<TableSchema> {
        Some(self.table.clone())
    }

    fn identity(&self, _: &TableName) -> Vec<usize> {
        self.table.key.clone()
    }

    async fn estimate(&mut self, _: &[TableName]) -> Result<HashMap<TableName, u64>, SourceError> {
        Ok(HashMap::new())
    }

    fn check_condition(&self, _: &str) -> Result<(), String> {
        Err("it takes no condition".to_owned())
    }

    async fn try_out(&mut self, _: Job) -> Result<(), SourceError> {
        Ok(())
    }

    async fn plan(&mut self, job: Job) -> Result<Option<Job>, SourceError> {
        Ok(Some(job))
    }

    fn scan(&self, jobs: Vec<Job>, _: Hold<()>, ends_snapshot: bool) -> Scanner<usize> {
        let database = self.database.clone();
        let table = self.table.clone();
        let chunk_rows = self.buffer.options.reading.snapshots.chunk_rows as usize;
        Scanner::start(false, |mut out| async move {
            for job in &jobs {
                database.scan(job, &table, chunk_rows, &mut out).await;
            }
            (out, Ok(ends_snapshot))
        })
    }
}
