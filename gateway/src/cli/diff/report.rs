//! Counts the differences, and prints each kind with an example.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::ensure;

use super::digest::KEY;
use super::entry::{Entry, Location, NEW, OLD};
use super::read::Reader;
use super::topics::{Extent, Pair};
use crate::cli::admin::Admin;
use crate::cli::{say, table};

const SIDES: [&str; 2] = ["old", "logweir"];
const EXAMPLE_MAX_CHARS: usize = 200;
/// Each takes two fetches.
const EXAMPLES_MAX: usize = 1000;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    RecordOnlyOn(usize),
    RowOnlyOn(usize),
    Partition,
    Order,
    Field(Rc<str>),
    Schema { whose: &'static str, path: Rc<str>, texts: [Option<Rc<str>>; 2] },
}

/// A difference that the manual describes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    Cascade,
    Ddl,
    FilledValue,
    Ghost,
    JsonSpacing,
    NoKey,
    Null,
    OldRows,
    Repair,
    Transaction,
    Truncate,
}

/// A record of either side, or of both.
type Example = [Option<Location>; 2];

pub(super) struct Findings(Vec<TopicFindings>);

#[derive(Default)]
struct TopicFindings {
    records: [u64; 2],
    changes_compared: u64,
    rows_compared: u64,
    repeats: u64,
    /// Each with its count and an example.
    differences: BTreeMap<(Option<Reason>, Subject), (u64, Example)>,
}

impl Reason {
    fn text(self) -> &'static str {
        match self {
            Self::Cascade => "the rows of a cascade",
            Self::Ddl => "the table's definition has changed between the two records",
            Self::FilledValue => "a large value is filled in",
            Self::Ghost => "the last audit has found that the table no longer has them",
            Self::JsonSpacing => "JSON is spaced as SELECT gives it",
            Self::NoKey => "records without a key go to partition 0",
            Self::Null => "NULL is not replaced by the default",
            Self::OldRows => "the old row is as it was",
            Self::Repair => "a repair",
            Self::Transaction => "transactions are named and counted otherwise",
            Self::Truncate => "the deletes of a truncate",
        }
    }
}

impl Findings {
    pub fn new(topic_count: usize) -> Self {
        Self((0..topic_count).map(|_| TopicFindings::default()).collect())
    }

    pub fn count_record(&mut self, entry: &Entry) {
        self.0[entry.topic as usize].records[entry.side] += u64::from(!entry.is_late);
    }

    pub fn count_pair(&mut self, topic: u32, is_change: bool) {
        let topic = &mut self.0[topic as usize];
        *if is_change { &mut topic.changes_compared } else { &mut topic.rows_compared } += 1;
    }

    pub fn count_repeat(&mut self, topic: u32) {
        self.0[topic as usize].repeats += 1;
    }

    pub fn note(&mut self, topic: u32, subject: Subject, reason: Option<Reason>, example: Example) {
        self.0[topic as usize].differences.entry((reason, subject)).or_insert((0, example)).0 += 1;
    }

    /// Debezium keeps the rows that a cascade or a truncate has removed. Where that was before logweir began, only an
    /// audit can tell them from rows that logweir lacks.
    pub async fn excuse_ghosts(&mut self, topics: &[Pair], old: &Reader<'_>, admin: &Admin) {
        let unexplained = (None, Subject::RowOnlyOn(OLD));
        for (topic, found) in topics.iter().zip(&mut self.0) {
            let Some((_, [Some(at), _])) = found.differences.get(&unexplained) else { continue };
            if is_audited(old, &topic.name, *at, admin).await == Some(true)
                && let Some(ghosts) = found.differences.remove(&unexplained)
            {
                found.differences.insert((Some(Reason::Ghost), Subject::RowOnlyOn(OLD)), ghosts);
            }
        }
    }

    /// `subject` takes the entry's side.
    pub fn note_alone(&mut self, entry: &Entry, subject: fn(usize) -> Subject, reason: Option<Reason>) {
        self.note(
            entry.topic,
            subject(entry.side),
            reason,
            [OLD, NEW].map(|side| (side == entry.side).then_some(entry.at)),
        );
    }
}

/// Whether the last audit of the record's source has judged all of its table, and has found no table to differ.
async fn is_audited(old: &Reader<'_>, topic: &str, at: Location, admin: &Admin) -> Option<bool> {
    let field =
        async |name: &str| serde_json::from_str::<String>(&old.field(topic, at, &format!("source.{name}")).await?).ok();
    let table = format!("{}.{}", field("schema").await.or(field("db").await)?, field("table").await?);
    let audit = admin.get(&["v1", "sources", &field("name").await?, "audit"], &[]).await.ok()?;
    let judged = table::items(&audit["tables"]).iter().find(|it| it["table"] == table)?;
    Some(audit["tables_different"] == 0 && judged["outcome"] == "equal" && table::items(&judged["notes"]).is_empty())
}

impl TopicFindings {
    fn outcome(&self, topic: &Pair) -> &'static str {
        match self.differences.first_key_value() {
            _ if self.mismatch(topic).is_some() => "different",
            Some(((None, _), _)) => "different",
            Some(_) => "as documented",
            None if self.changes_compared + self.rows_compared == 0 => "nothing to compare",
            None => "equal",
        }
    }

    /// How the topic differs as a whole.
    fn mismatch(&self, topic: &Pair) -> Option<String> {
        let has_nothing_in_common =
            self.changes_compared + self.rows_compared == 0 && !topic.sides.iter().any(Extent::is_trimmed);
        match (topic.sides.each_ref().map(|side| side.offsets.len()), self.records) {
            (_, [0, 0]) | ([0, _], _) => None,
            ([_, 0], _) => Some("logweir has no such topic".to_owned()),
            ([old, new], _) if old != new => Some(format!("{old} partitions on the old broker, and {new} in logweir")),
            (_, [(1..), (1..)]) if has_nothing_in_common => Some("no record is on both sides".to_owned()),
            _ => None,
        }
    }
}

pub(super) async fn print(findings: &Findings, topics: &[Pair], readers: [Reader<'_>; 2]) -> anyhow::Result<ExitCode> {
    let all = || topics.iter().zip(&findings.0);
    let rows = all().map(|(topic, found)| {
        let counts =
            [found.records[OLD], found.records[NEW], found.changes_compared, found.rows_compared, found.repeats];
        let [old, new, changes, rows, repeats] = counts.map(|count| count.to_string());
        [printable(&topic.name), found.outcome(topic).to_owned(), old, new, changes, rows, repeats]
    });
    table::print(["TOPIC", "OUTCOME", "OLD ", "LOGWEIR ", "CHANGES COMPARED ", "ROWS COMPARED ", "REPEATS "], rows)?;
    let mut examples_left = EXAMPLES_MAX;
    for (topic, found) in all() {
        let name = printable(&topic.name);
        if let Some(mismatch) = found.mismatch(topic) {
            say(&format!("\n{name}: {mismatch}"))?;
        }
        for ((reason, subject), (count, example)) in &found.differences {
            let documented = reason.map(|reason| format!(" (documented: {})", reason.text())).unwrap_or_default();
            say(&format!("\n{name}: {}: {count}{documented}", printable(&title(subject))))?;
            for (side, at) in
                example.iter().enumerate().filter_map(|(side, at)| Some((side, (*at)?))).filter(|_| examples_left > 0)
            {
                let shown = match subject {
                    Subject::Schema { texts, .. } => texts[side].as_deref().map(str::to_owned),
                    Subject::Field(name) => readers[side].field(&topic.name, at, name).await,
                    _ => readers[side].field(&topic.name, at, KEY).await.map(|key| format!("key {key}")),
                };
                let shown = shown.map_or_else(|| "none".to_owned(), |text| printable(&text));
                say(&format!("  {:8}partition {}, offset {}: {shown}", SIDES[side], at.partition, at.offset))?;
            }
            if reason.is_none() && *subject == Subject::RowOnlyOn(OLD) {
                say("  if a cascade or a truncate has removed them, run `logweir audit`, and then this again")?;
            }
            examples_left = examples_left.saturating_sub(1);
        }
    }
    let count = |outcome| all().filter(|(topic, found)| found.outcome(topic) == outcome).count();
    ensure!(
        count("nothing to compare") < topics.len(),
        "the two have no change or row in common; let both read the same server while it is written to"
    );
    let different = count("different");
    say(&format!("\n{different} of {} topics differ", topics.len()))?;
    Ok(ExitCode::from(u8::from(different > 0)))
}

fn title(subject: &Subject) -> String {
    let place = |side: &usize| if *side == OLD { "on the old broker" } else { "in logweir" };
    match subject {
        Subject::RecordOnlyOn(side) => format!("records only {}", place(side)),
        Subject::RowOnlyOn(side) => format!("rows only {}", place(side)),
        Subject::Partition => "records in another partition".to_owned(),
        Subject::Order => "records in another order".to_owned(),
        Subject::Field(name) => format!("{name} differs"),
        Subject::Schema { whose, path, .. } if path.is_empty() => format!("the {whose}'s schema differs"),
        Subject::Schema { whose, path, .. } => format!("the {whose}'s schema differs at {path}"),
    }
}

fn printable(text: &str) -> String {
    let cut = text.char_indices().nth(EXAMPLE_MAX_CHARS).map(|(end, _)| format!("{}…", &text[..end]));
    table::text(&cut.as_deref().unwrap_or(text).into())
}
