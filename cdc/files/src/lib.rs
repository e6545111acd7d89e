//! Files as a source: each line of the files that a glob matches is a record.
//!
//! A glob has no order of its own, and a file can be truncated, so reading again need not give the same records. The
//! connector says so, and each step is then committed before it is served.
//!
//! | Module | Job |
//! |---|---|
//! | `options`, `pattern` | The source's keys, and its glob |
//! | `follow` | Finds the files through their rotations, and cuts them into lines |
//! | `records` | Makes lines rows, and the fields of JSON lines columns |
//! | `checkpoint`, `position` | What is stored, and how a line's place is written |
//! | `reader`, `check` | Runs the follower for the capture loop, and for `logweir check` |

mod check;
mod checkpoint;
mod follow;

mod options;
mod pattern;
mod position;
mod reader;
mod records;

use async_trait::async_trait;
use capture::{Connector, Finding, KeyError, Options, PositionSyntax, Reader, SourceError, Survey};
use change::Secret;
use change::state::State;
use events::format::dialect::Dialect;

use self::options::{FileReadOptions, FileRecordOptions};
use self::pattern::FilePattern;
use self::reader::FileReader;
use self::records::{FileDialect, Tables};

#[derive(Clone, Debug, PartialEq)]
pub struct Files;

#[async_trait]
impl Connector for Files {
    const NAME: &'static str = "file";
    const SCHEMES: &'static [&'static str] = &["file"];
    const EXAMPLE_URL: &'static str = "file:///var/log/app/*.log";
    const DIALECTS: &'static [&'static dyn Dialect] = &[&FileDialect];
    const POSITIONS: PositionSyntax = position::SYNTAX;
    const REPLAYS: bool = false;
    const IS_PINNED: bool = true;

    type Url = FilePattern;
    type RecordOptions = FileRecordOptions;
    type ReadOptions = FileReadOptions;

    fn parse_url(text: &str, _password: Option<Secret>) -> Result<FilePattern, KeyError> {
        FilePattern::from_url(text.trim()).map_err(|message| KeyError::new(&["url"], message))
    }

    /// That of the folder above the first wildcard.
    fn default_name(pattern: &FilePattern) -> String {
        let root = pattern.root();
        let name = pattern::split(&root).1.trim_start_matches('.');
        if name.is_empty() { "files" } else { name }.to_owned()
    }

    /// `columns` is not among them: a record's value is the whole line, so no field could be hidden.
    fn takes_shared_key(key: &str) -> bool {
        matches!(key, "snapshot" | "start" | "partitions" | "retention" | "topics")
    }

    fn check_options(options: &Options<Self>) -> Result<(), KeyError> {
        options::settings(options).map(drop)
    }

    fn reader(options: Options<Self>) -> Box<dyn Reader> {
        Box::new(FileReader::new(options))
    }

    async fn check(options: &Options<Self>, _state: &State) -> Vec<Finding> {
        check::check(options).await
    }

    /// It looks at no file, so every node of a cluster gives the same.
    async fn survey(options: &Options<Self>, state: &State) -> Result<Survey, SourceError> {
        Ok(Survey { tables: Tables::restore(options, state)?.all(), ..Survey::default() })
    }
}
