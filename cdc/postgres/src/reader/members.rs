//! Keeps the publications and the set of captured tables in step with the database, and backfills what the log missed.
//!
//! The log has a table's changes only from the moment that it is published. The stream waits while tables are
//! published here, so each backfill is queued before any change that it could repeat.

use std::collections::{HashMap, HashSet};

use capture::snapshot::{Purpose, SnapshotSession, enqueue, enqueue_added};
use capture::{Cause, Session, SourceError, decode, put};
use change::TableName;
use change::state::{State, StateChanges, entries};

use super::WalSession;
use super::alterations::table_id;
use super::keeping::Keeping;
use super::missed::{Member, Missed, Observations};
use crate::client::{Error, array};
use crate::server::{Coverage, Inventory, Publication, Table, publish};
use crate::snapshot::Visible;
use crate::trigger::Trigger;
use crate::{Lsn, PublicationMode};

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

    pub fn look_soon(&mut self) {
        self.due = Some(Lsn(0));
    }

    pub fn name_of(&self, oid: u32) -> Option<&TableName> {
        self.by_oid.get(&oid).map(|member| &member.name)
    }

    /// Returns whether the row store was to keep other rows of the table so far.
    pub fn note_keeping(&mut self, oid: u32, keeping: Option<Keeping>, changes: &mut StateChanges) -> bool {
        let Some(member) = self.by_oid.get_mut(&oid).filter(|member| member.keeping != keeping) else { return false };
        member.keeping = keeping;
        put(changes, format!("{PREFIX}{oid}"), member);
        true
    }

    /// The log has told of a table, which may be gone again before any look sees it.
    pub fn expect(&mut self, oid: u32) {
        if !self.by_oid.contains_key(&oid) {
            self.look_soon();
        }
    }

    /// The log shows that a table's changes are not being captured here.
    pub fn note_absence(&mut self, oid: u32, changes: &mut StateChanges) {
        if let Some(member) = self.by_oid.get_mut(&oid).filter(|member| member.coverage != Coverage::Nothing) {
            member.was_absent = true;
            put(changes, format!("{PREFIX}{oid}"), member);
            self.look_soon();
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
        self.record_members(&inventory, members, &[]).await?;
        self.review_tables(&inventory, &HashSet::new()).await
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
        self.emit().await?;
        let attempt = self.identities.set(self.buffer, &mut self.client, &inventory).await?;
        if attempt.has_tried {
            inventory = Inventory::load(&self.server, &mut self.client).await?;
        }
        let mut failures = Vec::new();
        if inventory.tables.iter().any(|table| table.wanted != table.coverage) {
            failures = publish(&mut self.client, &inventory).await?;
            inventory = Inventory::load(&self.server, &mut self.client).await?;
        }
        let new = inventory
            .tables
            .iter()
            .map(|table| table.oid)
            .filter(|oid| !self.members.by_oid.contains_key(oid))
            .collect();
        let (members, mut backfills) = self.compare(&inventory, &widened).await?;
        self.record_members(&inventory, members, &failures).await?;
        backfills.published.retain(|table| !self.is_left_to_a_repair(table));
        backfills.selected.retain(|table| !self.is_left_to_a_repair(table));
        enqueue(self, backfills.published, Purpose::Backfill, None, true).await?;
        enqueue_added(self, backfills.selected).await?;
        for (table, partitions) in backfills.attached {
            let condition = format!("tableoid = ANY ('{}'::oid[])", array(partitions));
            enqueue(self, vec![table], Purpose::Backfill, Some(&condition), false).await?;
        }
        self.review_tables(&inventory, &new).await?;
        self.emit().await?;
        self.buffer.show_activity();
        Ok(failures.is_empty() && !attempt.has_failed)
    }

    /// Whether the table has taken another's place, so that only the differences between them need to be emitted.
    fn is_left_to_a_repair(&self, table: &TableName) -> bool {
        let has_key = self.schema(table).is_some_and(|schema| !schema.key.is_empty());
        has_key && self.buffer.awaits_repair(table, Cause::Replaced) && self.buffer.finds_missing_rows(table)
    }

    async fn compare(
        &mut self,
        inventory: &Inventory,
        widened: &HashSet<u32>,
    ) -> Result<(HashMap<u32, Member>, Backfills), SourceError> {
        let all_tables = inventory.publications.first().is_some_and(|publication| publication.all_tables);
        let is_managed = !all_tables && self.options.records.publication.mode == PublicationMode::Managed;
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
                was_given_full_identity: self.identities.has(table.oid),
                has_job: before.iter().any(|before| self.buffer.snapshots.jobs_of(&before.name).next().is_some()),
                places,
            };
            let mut member = Member::of(table);
            // Without the trigger only a look publishes a table, and one that was cut short has left no record of that.
            let is_from_a_look = observations.was_widened
                || before.is_none() && table.is_captured() && is_managed && inventory.trigger.is_none();
            let was_written = is_from_a_look && Member::is_new(before.as_ref()) && self.was_written(table).await?;
            // Without the trigger it can happen again, and so stays a warning.
            match inventory.trigger {
                Some(_) => late.extend(was_written.then(|| name.clone())),
                None => {
                    member.was_written_unpublished = was_written || before.iter().any(|b| b.was_written_unpublished)
                }
            }
            let missed = member.compare(table, before.as_ref(), &observations);
            self.follow_member(table, before.as_ref(), &mut member, &missed);
            match missed {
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
                self.buffer.request_repair(&table.name, Cause::Partitions);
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

    /// Asks for the repair that a rename needs, and drops the kept rows that missed changes have outdated.
    fn follow_member(&mut self, table: &Table, before: Option<&Member>, member: &mut Member, missed: &Missed) {
        let Some(before) = before.filter(|before| before.coverage != Coverage::Nothing && table.is_captured()) else {
            return;
        };
        let is_backfilled = matches!(missed, Missed::Rows | Missed::Changes);
        if is_backfilled && before.doubted_until.is_none() {
            self.buffer.rows.reset(table_id(table.oid), true);
            self.buffer.decide();
        } else {
            member.keeping = before.keeping;
        }
        if before.name != table.name && !is_backfilled {
            self.buffer.note_rename(&table.name, Some(table_id(table.oid)));
        }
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
            self.buffer.note_definition(&schema);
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
