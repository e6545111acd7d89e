//! What `logweir check` and `apply` find out of a RocksDB source. It changes nothing.

use capture::{CaptureState, Finding, Problem, Severity, SourceError, Survey};
use change::state::State;

use crate::folder::Folder;
use crate::format::manifest::Family;
use crate::{Options, contents, table};

async fn blocking<T: Send + 'static>(
    options: &Options,
    work: fn(&Options) -> Result<T, SourceError>,
) -> Result<T, SourceError> {
    let options = options.clone();
    let failed = |error| SourceError::data(format!("the check ended: {error}"), "report this as a bug");
    tokio::task::spawn_blocking(move || work(&options)).await.map_err(failed)?
}

pub async fn check(options: &Options) -> Vec<Finding> {
    match blocking(options, warnings).await {
        Ok(problems) => problems.into_iter().map(|problem| Finding { severity: Severity::Warning, problem }).collect(),
        Err(error) => vec![Finding::from(&error)],
    }
}

fn warnings(options: &Options) -> Result<Vec<Problem>, SourceError> {
    let folder = Folder::find(options)?;
    let mut manifest = folder.manifest()?;
    contents::end_of(&folder, &mut manifest)?;
    let mut count = 0;
    for (_, family) in manifest.version.live_families().filter(|(_, family)| table::is_selected(options, &family.name))
    {
        require_support(family)?;
        family.tables.keys().next_back().map(|number| folder.table(*number)).transpose()?;
        count += 1;
    }
    let nothing = (count == 0)
        .then(|| Problem::new("no column family is selected", "correct `tables`, unless they are yet to come"));
    Ok(nothing.into_iter().chain(lacking_archive(&folder)).collect())
}

pub fn lacking_archive(folder: &Folder) -> Option<Problem> {
    let cause =
        "the database deletes each log once it has flushed it, so a pause of the gateway can cost a new snapshot";
    (!folder.archives).then(|| Problem::new(cause, "open it with `WAL_ttl_seconds` or `WAL_size_limit_MB`"))
}

pub fn require_support(family: &Family) -> Result<(), SourceError> {
    if !family.has_timestamps() {
        return Ok(());
    }
    let cause =
        format!("the keys of the column family {} have timestamps, so a topic could not follow them", family.name);
    Err(SourceError::data(cause, "leave it out with `tables.exclude`"))
}

/// A node that does not have the folder gives the column families that the source has captured.
pub async fn survey(options: &Options, state: &State) -> Result<Survey, SourceError> {
    let listed = blocking(options, |options| {
        let manifest = Folder::find(options)?.manifest()?;
        Ok(manifest
            .version
            .live_families()
            .map(|(_, family)| table::name_of(options, &family.name))
            .collect::<Vec<_>>())
    });
    let captured = CaptureState::restore(state)?.captured().clone();
    let names =
        listed.await.or_else(|error| if captured.is_empty() { Err(error) } else { Ok(Vec::from_iter(captured)) })?;
    let (selected, left_out): (Vec<_>, _) =
        names.into_iter().partition(|name| table::is_selected(options, &name.table));
    Ok(Survey { tables: selected.iter().map(table::schema_of).collect(), left_out, warnings: Vec::new() })
}
