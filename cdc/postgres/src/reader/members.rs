//! Keeps the publications and the set of captured tables in step with the database, and backfills what the log missed.
//!
//! The log has a table's changes only from the moment that it is published. The stream waits while tables are
//! published here, so each backfill is queued before any change that it could repeat.

use std::collections::{HashMap, HashSet};

use capture::snapshot::{Purpose, SnapshotSession, enqueue, enqueue_added};
use capture::{Session, SourceError, decode, put, shell_word};
use change::TableName;
use change::state::{State, StateChanges, entries};

use super::WalSession;
use super::missed::{Member, Missed, Observations};
use crate::Lsn;
use crate::client::{Error, array};
use crate::server::{Coverage, Inventory, Publication, Table, publish};
use crate::snapshot::Visible;
use crate::trigger::Trigger;

const PREFIX: &str = "members/";
/// How many tables one line of the status names.
const NAMES_MAX: usize = 1000;

pub(super) struct Members {
    by_oid: HashMap<u32, Member>,
    /// The captured ones.
    pub oids: HashMap<TableName, u32>,
    warnings: HashSet<String>,
    /// Whether this connection has given every table its topic.
    declared: bool,
    /// The place in the log from which the tables need another look.
    due: Option<Lsn>,
}

impl Members {
    pub fn restore(state: &State) -> Result<Self, SourceError> {
        let members =
            entries(state, PREFIX).map(|(key, value)| decode(key, value).map(|member: Member| (member.oid, member)));
        let by_oid: HashMap<_, _> = members.collect::<Result<_, _>>()?;
        Ok(Self { oids: captured(&by_oid), by_oid, warnings: HashSet::new(), declared: false, due: None })
    }

    pub fn is_due(&self, read: Lsn) -> bool {
        self.due.is_some_and(|due| due <= read)
    }

    /// The log has told of a table, which may be gone again before any look sees it.
    pub fn expect(&mut self, oid: u32) {
        if !self.by_oid.contains_key(&oid) {
            self.due = Some(Lsn(0));
        }
    }

    /// The log shows that a table's changes are not being captured here.
    pub fn note_absence(&mut self, oid: u32, changes: &mut StateChanges) {
        if let Some(member) = self.by_oid.get_mut(&oid).filter(|member| member.coverage != Coverage::Nothing) {
            member.was_absent = true;
            put(changes, format!("{PREFIX}{oid}"), member);
            self.due = Some(Lsn(0));
        }
    }
}

fn captured(members: &HashMap<u32, Member>) -> HashMap<TableName, u32> {
    members
        .values()
        .filter(|member| member.coverage != Coverage::Nothing)
        .map(|member| (member.name.clone(), member.oid))
        .collect()
}

fn listed<'a>(tables: impl Iterator<Item = &'a TableName>) -> Option<String> {
    let mut names: Vec<_> = tables.map(ToString::to_string).collect();
    names.sort();
    if names.len() > NAMES_MAX {
        let more = names.split_off(NAMES_MAX).len();
        names.push(format!("and {more} more"));
    }
    (!names.is_empty()).then(|| names.join(", "))
}

/// The rows that the log does not have.
#[derive(Default)]
struct Backfills {
    /// Tables that have just come to be published, whatever the snapshot mode.
    published: Vec<TableName>,
    /// Tables that the configuration has just come to select.
    selected: Vec<TableName>,
    attached: Vec<(TableName, Vec<u32>)>,
}

impl WalSession<'_> {
    /// At a beginning: takes the tables as they are published, with nothing to make up for.
    pub(super) async fn adopt_members(&mut self) -> Result<(), SourceError> {
        Trigger::prepare(&self.server, &mut self.client).await?;
        let inventory = Inventory::load(&self.server, &mut self.client).await?;
        let members = inventory.tables.iter().map(|table| (table.oid, Member::of(table))).collect();
        self.record_members(&inventory, members, &[]).await
    }

    /// Returns false if some table could not be published as it should be, so that it is worth trying again.
    pub(super) async fn sync_members(&mut self) -> Result<bool, SourceError> {
        if !self.members.declared {
            Trigger::prepare(&self.server, &mut self.client).await?;
        }
        let mut inventory = match Inventory::load(&self.server, &mut self.client).await {
            // DDL on one table must not hold up the stream of all.
            Err(error) if error.is_lock_timeout() => return Ok(false),
            inventory => inventory?,
        };
        // A table that someone else took out, and that is put back here, has missed changes too.
        let widened: HashSet<_> =
            inventory.tables.iter().filter(|table| table.wanted > table.coverage).map(|t| t.oid).collect();
        let mut failures = Vec::new();
        if inventory.tables.iter().any(|table| table.wanted != table.coverage) {
            failures = publish(&mut self.client, &inventory).await?;
            inventory = Inventory::load(&self.server, &mut self.client).await?;
        }
        let (members, backfills) = self.compare(&inventory, &widened).await?;
        self.record_members(&inventory, members, &failures).await?;
        enqueue(self, backfills.published, Purpose::Backfill, None, true).await?;
        enqueue_added(self, backfills.selected).await?;
        for (table, partitions) in backfills.attached {
            let condition = format!("tableoid = ANY ('{}'::oid[])", array(partitions));
            enqueue(self, vec![table], Purpose::Backfill, Some(&condition), false).await?;
        }
        self.emit().await?;
        self.buffer.show_activity();
        Ok(failures.is_empty())
    }

    async fn compare(
        &mut self,
        inventory: &Inventory,
        widened: &HashSet<u32>,
    ) -> Result<(HashMap<u32, Member>, Backfills), SourceError> {
        let all_tables = inventory.publications.first().is_some_and(|publication| publication.all_tables);
        let has_new =
            inventory.tables.iter().any(|t| t.is_captured() && Member::is_new(self.members.by_oid.get(&t.oid)));
        let places = match inventory.trigger.is_some() && has_new {
            true => Some((self.checkpoint.next, Visible::default().end(&mut self.client).await?)),
            false => None,
        };
        let mut members = HashMap::new();
        let mut backfills = Backfills::default();
        let mut left = vec![];
        let mut late = vec![];
        for table in &inventory.tables {
            let before = self.members.by_oid.get(&table.oid).cloned();
            let name = table.name.clone();
            let observations = Observations {
                was_widened: widened.contains(&table.oid) && table.coverage == table.wanted,
                was_born_published: all_tables || self.relations.timelines.was_born_in(table.oid, &table.entries),
                has_job: before.iter().any(|before| self.buffer.snapshots.jobs_of(&before.name).next().is_some()),
                places,
            };
            let mut member = Member::of(table);
            let was_written =
                observations.was_widened && Member::is_new(before.as_ref()) && self.was_written(table).await?;
            // Without the trigger it can happen again, and so stays a warning.
            match inventory.trigger {
                Some(_) => late.extend(was_written.then(|| name.clone())),
                None => {
                    member.was_written_unpublished = was_written || before.iter().any(|b| b.was_written_unpublished)
                }
            }
            match member.compare(table, before.as_ref(), &observations) {
                Missed::Nothing => {}
                Missed::Rows => backfills.published.push(name),
                Missed::Changes => {
                    backfills.published.extend(table.is_captured().then(|| name.clone()));
                    left.push(name);
                }
                Missed::Selected => backfills.selected.push(name),
                Missed::Partitions(partitions) => backfills.attached.push((name, partitions)),
            }
            let had = before.iter().flat_map(|before| &before.partitions);
            if table.is_captured() && had.into_iter().any(|oid| !table.partitions.contains_key(oid)) {
                self.warn_of_lost_partition(table);
            }
            members.insert(table.oid, member);
        }
        let consequence = "a backfill gives the present rows, but not the changes of that time";
        if let Some(names) = listed(left.iter()) {
            self.buffer.capture_state.record(format!("{names} left the publication: once back, {consequence}"));
        }
        if let Some(names) = listed(late.iter()) {
            self.buffer.capture_state.record(format!("{names} had been written before being published: {consequence}"));
        }
        Ok((members, backfills))
    }

    /// Whether a table has ever had a row. Its files show that at once, and its statistics also after a vacuum.
    async fn was_written(&mut self, table: &Table) -> Result<bool, Error> {
        const SQL: &str = "SELECT bool_or(pg_stat_get_tuples_inserted(oid) > 0 OR pg_relation_size(oid) > 0) \
            FROM pg_class WHERE oid = ANY ($1::oid[])";
        match self.client.holds(SQL, &[&array(table.partitions.keys().copied().chain([table.oid]))]).await {
            Err(error) if error.is_lock_timeout() => Ok(true),
            outcome => outcome,
        }
    }

    fn warn_of_lost_partition(&self, table: &Table) {
        let [source, name] = [self.buffer.options.name.as_str(), &table.name.to_string()].map(shell_word);
        let text = format!(
            "a partition of {} was detached or dropped, for which the server logs no rows. To bring the topic into \
             line, run `logweir snapshot {source} {name} --deletes`",
            table.name
        );
        self.buffer.shared.warn(&format!("moved/{}", table.name), text);
    }

    async fn record_members(
        &mut self,
        inventory: &Inventory,
        now: HashMap<u32, Member>,
        failures: &[(TableName, String)],
    ) -> Result<(), SourceError> {
        self.update_timelines(inventory).await?;
        self.members.due = now.values().filter_map(|member| member.doubted_until).min();
        let before = std::mem::replace(&mut self.members.by_oid, now.clone());
        for oid in before.keys().filter(|oid| !now.contains_key(oid)) {
            self.buffer.state_changes().push((format!("{PREFIX}{oid}"), None));
            self.buffer.decide();
        }
        let mut changed = Vec::new();
        for member in now.values().filter(|member| before.get(&member.oid) != Some(member)) {
            put(self.buffer.state_changes(), format!("{PREFIX}{}", member.oid), member);
            changed.push(member.name.clone());
        }
        self.members.oids = captured(&now);
        for name in
            self.buffer.capture_state.captured().iter().chain(self.members.oids.keys()).cloned().collect::<Vec<_>>()
        {
            self.buffer.capture_state.set_captured(&name, self.members.oids.contains_key(&name));
        }
        if !std::mem::replace(&mut self.members.declared, true) {
            changed = self.members.oids.keys().cloned().collect();
        }
        self.describe(&changed).await?;
        for schema in changed.iter().filter_map(|name| self.schema(name)).collect::<Vec<_>>() {
            self.buffer.declare(schema);
        }
        self.show_problems(inventory, failures);
        Ok(())
    }

    fn show_problems(&mut self, inventory: &Inventory, failures: &[(TableName, String)]) {
        let problems = inventory.tables.iter().flat_map(|table| table.problems.iter().cloned());
        let problems = problems.chain(inventory.publications.first().and_then(Publication::problem));
        let failed = failures
            .iter()
            .map(|(table, why)| format!("the publication of {table} could not be changed, and is tried again: {why}"));
        let written = self.members.by_oid.values().filter(|member| member.was_written_unpublished);
        let written = listed(written.map(|member| &member.name)).map(|names| {
            format!(
                "{names}: written before it was published, so a backfill gives its rows, but not its first changes. To \
                 prevent that, have an admin install the event trigger that `logweir check` prints"
            )
        });
        let texts: HashSet<_> = problems.map(|problem| problem.to_string()).chain(failed).chain(written).collect();
        self.members.warnings.difference(&texts).for_each(|text| self.buffer.shared.clear_warning(text));
        texts.difference(&self.members.warnings).for_each(|text| self.buffer.shared.warn(text, text.clone()));
        self.members.warnings = texts;
    }
}
