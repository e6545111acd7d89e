//! Tells the trigger which tables a source selects, through a line of its publication's comment.

use capture::Problem;
use change::Pattern;
use postgres_protocol::escape::escape_literal;
use serde::{Deserialize, Serialize};

use crate::client::{Client, Error, identifier};
use crate::server::Server;
use crate::{Options, PublicationMode};

/// Starts the line.
pub(crate) const SELECTION: &str = "logweir: tables ";
/// The server's `\w` knows only ASCII in names.
const WORD: &str = r"\w\u0080-\U0010ffff";

#[derive(Serialize)]
struct Rule {
    of_schema: bool,
    include: bool,
    /// For `ILIKE`, which needs no compiling.
    plain: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    regex: Option<String>,
}

fn patterns(options: &Options) -> impl Iterator<Item = (bool, bool, &Pattern)> {
    let lists = [(true, &options.records.schemas), (false, &options.source.records.tables)].into_iter();
    let lists =
        lists.flat_map(|(of_schema, list)| [(of_schema, true, &list.include), (of_schema, false, &list.exclude)]);
    lists.flat_map(|(of_schema, include, list)| list.iter().map(move |pattern| (of_schema, include, pattern)))
}

fn rule((of_schema, include, pattern): (bool, bool, &Pattern)) -> Rule {
    let text = pattern.as_str();
    if text.replace(r"\.", "").chars().all(|c| c.is_alphanumeric() || "_-.".contains(c)) {
        let parts: Vec<_> = text.split(r"\.").map(|part| part.replace('_', r"\_").replace('.', "_")).collect();
        return Rule { of_schema, include, plain: parts.join("."), regex: None };
    }
    let plain = text.replace('\\', r"\\").replace('_', r"\_").replace('%', r"\%");
    // What the server cannot judge, the trigger leaves to the reader's next look.
    let regex = translate(text).map(|regex| format!("^(?:{regex})$")).or((!include).then(String::new));
    Rule { of_schema, include, plain, regex }
}

/// The same expression in the server's dialect, if it has only what both have.
fn translate(mut rest: &str) -> Option<String> {
    const OUTSIDE: [(&str, &str); 13] = [
        ("(?i)", ""),
        ("(?i:", "(?:"),
        ("(?:", "(?:"),
        ("(?=", "(?="),
        ("(?!", "(?!"),
        ("(?<=", "(?<="),
        ("(?<!", "(?<!"),
        (r"\b", r"\y"),
        (r"\B", r"\Y"),
        (r"\A", "^"),
        (r"\z", "$"),
        (r"\D", r"\D"),
        (r"\S", r"\S"),
    ];
    let mut out = String::new();
    let mut in_class = false;
    while let Some(first) = rest.chars().next() {
        if let Some((from, to)) = OUTSIDE.iter().find(|(from, _)| !in_class && rest.starts_with(from)) {
            out.push_str(to);
            rest = rest.strip_prefix(from)?;
            continue;
        }
        rest = rest.strip_prefix(first)?;
        let next = rest.chars().next();
        match (first, next, in_class) {
            ('\\', Some(escaped), _) => {
                match (escaped, in_class) {
                    ('w', true) => out.push_str(WORD),
                    ('w', false) => out.push_str(&format!("[{WORD}]")),
                    ('W', false) => out.push_str(&format!("[^{WORD}]")),
                    ('<' | '>', _) => return None,
                    ('d' | 's', _) => out.extend([first, escaped]),
                    _ if escaped.is_ascii_punctuation() => out.extend([first, escaped]),
                    _ => return None,
                }
                rest = rest.strip_prefix(escaped)?;
            }
            ('(', Some('?'), false) | ('*' | '+' | '?' | '}', Some('+'), false) | ('[', Some(']'), false) => {
                return None;
            }
            ('[', ..) if in_class => return None,
            ('&' | '-' | '~', Some(second), true) if second == first => return None,
            ('{', _, false) if !has_small_bounds(rest) => return None,
            _ => {
                in_class = if in_class { first != ']' } else { first == '[' };
                out.push(first);
            }
        }
    }
    Some(out)
}

/// The server counts repetitions up to 255.
fn has_small_bounds(rest: &str) -> bool {
    let bounds = rest.split_once('}').map_or("", |(bounds, _)| bounds);
    bounds.strip_suffix(',').unwrap_or(bounds).split(',').all(|bound| bound.parse::<u8>().is_ok())
}

pub(super) fn problems(options: &Options) -> Vec<Problem> {
    let is_managed = options.records.publication.mode == PublicationMode::Managed;
    let texts = patterns(options).map(|(.., pattern)| pattern.as_str());
    let problem = |text| {
        let cause =
            format!("PostgreSQL cannot match the pattern `{text}`, so the event trigger leaves new tables unpublished");
        Problem::new(cause, "write it without flags, named groups, back references and Unicode classes")
    };
    texts.filter(|text| is_managed && translate(text).is_none()).map(problem).collect()
}

/// It is written whether or not there is a trigger, so that one which an admin installs works from its first moment.
pub(super) async fn register(server: &Server, client: &mut Client) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Commented {
        comment: String,
    }
    const SQL: &str = "SELECT comment FROM pg_publication, obj_description(oid, 'pg_publication') comment \
        WHERE pubname = $1 AND pg_has_role(pubowner, 'USAGE') AND comment LIKE 'logweir: %'";
    let options = &server.endpoint.options;
    let rules: Vec<_> = match options.records.publication.mode {
        PublicationMode::Managed => patterns(options).map(rule).collect(),
        PublicationMode::AllTables => Vec::new(),
        PublicationMode::Existing => return Ok(()),
    };
    let [name, _] = options.records.publication_names();
    // One without an owner's mark is not the source's to change.
    let Some(Commented { comment }) = client.select(SQL, &[&name]).await?.pop() else { return Ok(()) };
    let line = format!("{SELECTION}{}", serde_json::to_string(&rules).unwrap_or_default());
    let line = (options.records.publication.trigger != Some(false)).then_some(line.as_str());
    let wanted = comment.lines().filter(|line| !line.starts_with(SELECTION)).chain(line).collect::<Vec<_>>().join("\n");
    if wanted != comment {
        client.command(&format!("COMMENT ON PUBLICATION {} IS {}", identifier(&name), escape_literal(&wanted))).await?;
    }
    Ok(())
}
