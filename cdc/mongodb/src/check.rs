//! What `logweir check` and `apply` find out of a MongoDB source. It changes nothing.

use std::collections::HashSet;

use bson::rawdoc;
use capture::{Finding, Problem, Severity, SourceError, Survey};
use change::Pattern;
use events::document::DEPTH_MAX;
use events::route::ColumnOptions;

use crate::Options;
use crate::change_stream::{Extras, Start, Watch};
use crate::client::{Connection, Error, Hello, Server};
use crate::collection::{Collection, Listing, Table};
use crate::elements::{ARRAY, Value};

/// A rule is looked for in the first and the last documents of so many collections.
const SAMPLED_DOCUMENTS: i32 = 100;
const SAMPLED_COLLECTIONS: usize = 1000;
const NAMES_MAX: usize = 10;

pub async fn check(options: &Options) -> Vec<Finding> {
    match warnings(options).await {
        Ok(problems) => problems.into_iter().map(|problem| Finding { severity: Severity::Warning, problem }).collect(),
        Err(error) => vec![Finding::from(&error)],
    }
}

async fn warnings(options: &Options) -> Result<Vec<Problem>, SourceError> {
    let (_, mut connection) = Server::find(options).await?;
    let listing = Listing::read(options, &mut connection).await?;
    let now = Hello::ask(&mut connection).await?.time()?;
    let cursor = Watch::new(options, &listing).open(&mut connection, Start::At(now), Extras::default()).await?;
    connection.close_cursor(&cursor).await?;
    let nothing = listing.selected.is_empty().then(|| {
        Problem::new(
            "no collection is selected",
            "correct the URL's database, `databases` or `tables`, unless they are yet to come",
        )
    });
    Ok(nothing.into_iter().chain(unwatchable(&listing)).collect())
}

pub fn unwatchable(listing: &Listing) -> Option<Problem> {
    let names: Vec<_> = listing.unwatchable.iter().take(NAMES_MAX).map(ToString::to_string).collect();
    (!names.is_empty()).then(|| {
        let cause = format!(
            "a change stream says nothing of views and time series, so these have no topic: {}",
            names.join(", ")
        );
        Problem::new(cause, "leave them out with `tables.exclude`")
    })
}

pub async fn survey(options: &Options) -> Result<Survey, SourceError> {
    let (_, mut connection) = Server::find(options).await?;
    let listing = Listing::read(options, &mut connection).await?;
    let table = |collection| Table::new(options, collection, &ColumnOptions::default(), 0).schema;
    Ok(Survey {
        tables: listing.selected.iter().map(table).collect(),
        left_out: listing.left_out,
        warnings: Vec::new(),
    })
}

/// The rules that match no field of some sample documents. A misspelt one would store what was meant to be hidden.
pub async fn unmatched_rules<'a>(
    rules: &'a ColumnOptions,
    collections: &[Collection],
    connection: &mut Connection,
) -> Result<Vec<&'a Pattern>, Error> {
    let mut unmatched: Vec<_> = rules.hiding().chain(&rules.include).collect();
    // Those that rules spell out come first.
    let is_named = |collection: &&Collection| {
        let mut words = unmatched.iter().flat_map(|pattern| pattern.words());
        words.any(|word| change::words(&collection.name.table).any(|own| own.eq_ignore_ascii_case(word)))
    };
    let (named, others): (Vec<_>, Vec<_>) = collections.iter().partition(is_named);
    for collection in named.into_iter().chain(others).take(SAMPLED_COLLECTIONS) {
        for direction in [1, -1] {
            if unmatched.is_empty() {
                return Ok(unmatched);
            }
            let find = rawdoc! {"find": collection.name.table.as_str(), "sort": {"_id": direction}, "limit": SAMPLED_DOCUMENTS, "singleBatch": true};
            let mut paths = HashSet::new();
            connection
                .for_each(&collection.name.namespace, find, |document| note_paths(document, "", 0, &mut paths))
                .await?;
            let names = collection.former_names.iter().chain([&collection.name]);
            let whole: Vec<_> = names.flat_map(|name| paths.iter().map(move |path| format!("{name}{path}"))).collect();
            unmatched.retain(|pattern| !whole.iter().any(|name| pattern.matches(name)));
        }
    }
    Ok(unmatched)
}

fn note_paths(value: Value<'_>, path: &str, depth: usize, paths: &mut HashSet<String>) {
    for (name, inner) in value.elements().filter(|_| depth < DEPTH_MAX) {
        if value.kind == ARRAY {
            note_paths(inner, path, depth + 1, paths);
        } else {
            let path = format!("{path}.{}", String::from_utf8_lossy(name));
            note_paths(inner, &path, depth + 1, paths);
            paths.insert(path);
        }
    }
}
